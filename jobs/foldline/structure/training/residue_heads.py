"""Fit the three per-residue heads."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foldline.encoders.network import ResidualNetwork
from foldline.schemas.alphabets import SS8
from foldline.structure.residue_head import (
    DOMAIN_END,
    DOMAIN_START,
    IN_DOMAIN,
    OUTPUT_COUNT,
    SS8_COUNT,
    SS8_TO_SS3_MATRIX,
    UNRESOLVED,
    apply_sigmoid,
)
from foldline.structure.topology import TOPOLOGY_LABELS
from foldline.structure.training.datasets import ChainRecord, DisorderRecord
from foldline.structure.training.hidden_states import HiddenStateCache
from foldline.structure.training.networks import NetworkConfig, fit_residue_network, sum_binary_losses

BOUNDARY_SPREAD = 2.5
"""The standard deviation, in residues, of the target around a curated domain boundary."""
BOUNDARY_WEIGHT = 3
DISORDER_Z_SCORE = 8
"""CheZOD's threshold between disordered and ordered residues."""
DISORDER_Z_SCALE = 2

TOPOLOGY_CONFIG = NetworkConfig(
    width=32, convolution_count=4, epoch_count=6, batch_size=4, learning_rate=1.5e-3, weight_decay=0.3, dropout=0.2
)
DISORDER_CONFIG = NetworkConfig(
    width=16, convolution_count=3, epoch_count=4, batch_size=6, learning_rate=5e-4, weight_decay=1, dropout=0.2
)


def fit_structure_head(
    cache: HiddenStateCache, chains: Sequence[ChainRecord], width: int, epoch_count: int = 3
) -> ResidualNetwork:
    """Fit the head for secondary structure, unresolved residues and domain boundaries.

    Parameters
    ----------
    cache : HiddenStateCache
        Holds the chains' hidden states.
    chains : sequence of ChainRecord
        Chains with DSSP labels, domains or linkers. What a chain lacks does not enter the loss.
    width : int
        The width of the hidden layers.
    epoch_count : int
        The number of passes over the chains.

    Returns
    -------
    ResidualNetwork
    """
    config = NetworkConfig(
        width=width,
        convolution_count=4,
        epoch_count=epoch_count,
        batch_size=6,
        learning_rate=1.2e-3,
        weight_decay=0.1,
        dropout=0.125,
    )
    targets = [build_structure_targets(chain) for chain in chains]
    return fit_residue_network(cache, [chain.sequence for chain in chains], targets, _compute_structure_loss, config)


def fit_topology_head(cache: HiddenStateCache, chains: Sequence[ChainRecord]) -> ResidualNetwork:
    """Fit the head for ``TOPOLOGY_LABELS`` to chains with TMbed labels, whose hidden states ``cache`` holds."""
    targets = [_encode_one_hot(chain.states, TOPOLOGY_LABELS) for chain in chains]

    def compute_loss(logits: Tensor, one_hot: Tensor) -> Tensor:
        return torch.nn.functional.cross_entropy(logits, one_hot)

    return fit_residue_network(cache, [chain.sequence for chain in chains], targets, compute_loss, TOPOLOGY_CONFIG)


def fit_disorder_head(cache: HiddenStateCache, records: Sequence[DisorderRecord]) -> ResidualNetwork:
    """Fit the head for disorder to a logistic function of Z-scores, for chains whose hidden states ``cache`` holds."""
    targets = [apply_sigmoid((DISORDER_Z_SCORE - record.z_scores[:, None]) / DISORDER_Z_SCALE) for record in records]
    sequences = [record.sequence for record in records]
    return fit_residue_network(cache, sequences, targets, sum_binary_losses, DISORDER_CONFIG)


def build_structure_targets(chain: ChainRecord) -> NDArray[np.float32]:
    """Return a chain's residues × ``OUTPUT_COUNT`` targets. Unknown states are all zero, other unknowns are NaN."""
    targets = np.full((len(chain.sequence), OUTPUT_COUNT), np.nan, np.float32)
    targets[:, :SS8_COUNT] = 0
    if chain.states:
        targets[:, :SS8_COUNT] = _encode_one_hot(chain.states, SS8)
        is_resolved = np.isin(list(chain.states), list(SS8))
        targets[:, UNRESOLVED] = ~is_resolved
        is_interior = np.maximum.accumulate(is_resolved) & np.maximum.accumulate(is_resolved[::-1])[::-1]
        targets[~is_interior, IN_DOMAIN:] = 0
    for start, stop in chain.linkers:
        targets[start:stop, IN_DOMAIN:] = 0
    parts = [part for domain in chain.domains for part in domain]
    for start, stop in parts:
        targets[start:stop, IN_DOMAIN:] = 1, 0, 0
    positions = np.arange(len(targets))
    for start, stop in parts:
        for column, boundary in ((DOMAIN_START, start), (DOMAIN_END, stop - 1)):
            density = np.exp(-0.5 * ((positions - boundary) / BOUNDARY_SPREAD) ** 2)
            targets[density > 0.05, column] = density[density > 0.05]
    return targets


def _encode_one_hot(states: str, alphabet: str) -> NDArray[np.float32]:
    return np.asarray(np.equal.outer(list(states), list(alphabet)), np.float32)


def _compute_structure_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Sum the cross-entropies of the eight states, of the three that they reduce to, and of the other outputs."""
    reduction = torch.from_numpy(SS8_TO_SS3_MATRIX)
    log_probabilities = logits[:, :SS8_COUNT].log_softmax(dim=1)
    ss3_log_probabilities = (log_probabilities.exp() @ reduction + 1e-12).log()
    loss = -(targets[:, :SS8_COUNT] * log_probabilities).sum()
    loss = loss - (targets[:, :SS8_COUNT] @ reduction * ss3_log_probabilities).sum()
    loss = loss + sum_binary_losses(logits[:, UNRESOLVED:DOMAIN_START], targets[:, UNRESOLVED:DOMAIN_START])
    return loss + BOUNDARY_WEIGHT * sum_binary_losses(logits[:, DOMAIN_START:], targets[:, DOMAIN_START:])
