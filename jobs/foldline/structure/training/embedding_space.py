"""Pool labelled domains, and fit the projection, the locator and the class head on them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from foldline.encoders.network import ResidualNetwork
from foldline.features.embeddings.segment_pooling import pool_segments
from foldline.structure.hierarchy import SCOPE_CLASSES, SCOPE_LEVELS, get_ancestor
from foldline.structure.intervals import SuperfamilyLocator, list_residues
from foldline.structure.projection import LdaProjection, normalize_rows
from foldline.structure.residue_head import convert_logits, reduce_to_ss3
from foldline.structure.training.datasets import ChainRecord
from foldline.structure.training.hidden_states import HiddenStateCache
from foldline.structure.training.networks import NetworkConfig, ResidualModule, fit_network

VIEW_COUNT = 2
MAX_CROP_FRACTION = 0.2
PROJECTION_SHRINKAGE = 0.7
LOCATOR_SHRINKAGE = 0.2
CLASS_HEAD_NOISE = 0.7
DECOY_REPEAT_COUNT = 3
"""Decoys are few, so each counts this many times in an epoch of the class head."""


@dataclass(frozen=True, eq=False)
class PooledDomains:
    """Domains and decoys, reduced to rows of fixed length.

    Attributes
    ----------
    families : numpy.ndarray
        Each one's SCOPe family, or an empty string for a decoy.
    chain_sequences : numpy.ndarray
        The sequence that each was embedded in.
    lengths : numpy.ndarray
        Each one's number of residues.
    views : numpy.ndarray
        Domains × ``VIEW_COUNT`` × the columns of ``pool_segments``: the whole domain, and a random crop of it.
    means : numpy.ndarray
        Domains × channels mean hidden states.
    """

    families: NDArray[np.str_]
    chain_sequences: NDArray[np.object_]
    lengths: NDArray[np.int64]
    views: NDArray[np.float16]
    means: NDArray[np.float16]

    def __len__(self) -> int:
        return len(self.families)

    @property
    def is_decoy(self) -> NDArray[np.bool_]:
        """Whether each one has no fold."""
        return np.asarray(self.families == "")

    @cached_property
    def superfamilies(self) -> NDArray[np.str_]:
        """Each one's SCOPe superfamily."""
        return np.array([get_ancestor(family, len(SCOPE_LEVELS)) for family in self.families.tolist()])

    def select_domains(self, is_selected: NDArray[np.bool_]) -> Self:
        """Return the domains for which ``is_selected`` is true."""
        return type(self)(*(getattr(self, field.name)[is_selected] for field in fields(self)))


def pool_chains(cache: HiddenStateCache, residue_head: ResidualNetwork, chains: Sequence[ChainRecord]) -> PooledDomains:
    """Pool the known domains of chains.

    Parameters
    ----------
    cache : HiddenStateCache
        Holds the chains' hidden states.
    residue_head : ResidualNetwork
        Predicts the secondary structure by which they are pooled.
    chains : sequence of ChainRecord
        The chains.

    Returns
    -------
    PooledDomains
        The domains of all chains, in order.
    """
    generator = np.random.default_rng(0)
    lengths = []
    views = []
    means = []
    for chain in chains:
        batch = cache.read_batch(chain.sequence)
        ss3_probabilities = reduce_to_ss3(convert_logits(batch.apply_network(residue_head)))
        for ranges in chain.domains:
            residues = list_residues(ranges)
            head_length, tail_length = (generator.uniform(0, MAX_CROP_FRACTION, 2) * len(residues)).astype(int)
            selections = residues, residues[head_length : len(residues) - tail_length]
            lengths.append(len(residues))
            views.append(
                pool_segments(batch, [(rows, ss3_probabilities[rows]) for rows in selections]).astype(np.float16)
            )
            means.append(batch.get_hidden_states()[residues].mean(axis=0).astype(np.float16))
    return PooledDomains(
        families=np.array([label for chain in chains for label in chain.labels]),
        chain_sequences=np.array([chain.sequence for chain in chains for _ in chain.labels], object),
        lengths=np.array(lengths),
        views=np.stack(views),
        means=np.stack(means),
    )


def fit_projection(domains: PooledDomains, dimension: int) -> LdaProjection:
    """Fit the at most ``dimension`` directions that best separate the superfamilies of ``domains``."""
    is_domain = ~domains.is_decoy
    rows = domains.views[is_domain].reshape(-1, domains.views.shape[2])
    labels = np.repeat(domains.superfamilies[is_domain], VIEW_COUNT)
    return LdaProjection.fit(rows, labels, dimension, PROJECTION_SHRINKAGE)


def fit_locator(domains: PooledDomains, dimension: int) -> SuperfamilyLocator:
    """Fit a projection of mean hidden states to ``dimension`` directions, and the superfamilies' centroids in it."""
    is_domain = ~domains.is_decoy
    means = domains.means[is_domain]
    labels, groups = np.unique(domains.superfamilies[is_domain], return_inverse=True)
    projection = LdaProjection.fit(means, labels[groups], dimension, LOCATOR_SHRINKAGE)
    vector_sums = np.zeros((len(labels), projection.matrix.shape[1]), np.float32)
    np.add.at(vector_sums, groups, projection.transform(means))
    log_lengths = np.bincount(groups, np.log(domains.lengths[is_domain])) / np.bincount(groups)
    return SuperfamilyLocator(projection, normalize_rows(vector_sums), np.exp(log_lengths).astype(np.float32))


def fit_class_head(domains: PooledDomains, width: int) -> ResidualNetwork:
    """Fit a network with ``width`` hidden units to the SCOPe classes of ``domains``. Decoys are the last class."""
    class_labels = [*SCOPE_CLASSES, ""]
    classes = torch.tensor([class_labels.index(family[:1]) for family in domains.families.tolist()])
    examples = np.repeat(np.arange(len(domains)), np.where(domains.is_decoy, DECOY_REPEAT_COUNT, 1))
    views = torch.from_numpy(domains.views)

    def compute_loss(module: ResidualModule, indices: NDArray[np.int64]) -> torch.Tensor:
        rows = torch.from_numpy(examples[indices])
        inputs = views[rows, torch.randint(VIEW_COUNT, rows.shape)].float()
        inputs.addcdiv_(torch.randn_like(inputs), module.scale, value=CLASS_HEAD_NOISE)
        return torch.nn.functional.cross_entropy(module(inputs), classes[rows])

    config = NetworkConfig(
        width=width, epoch_count=7, batch_size=384, learning_rate=2e-3, weight_decay=0.5, dropout=0.5
    )
    sample = domains.views[::5, 0].astype(np.float32)
    return fit_network(sample, len(class_labels), len(examples), compute_loss, config)
