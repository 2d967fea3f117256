"""Fit a ``ResidualNetwork`` with PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from foldline.encoders.network import ResidualNetwork
from foldline.structure.training.hidden_states import HiddenStateCache

WARMUP_FRACTION = 0.03
STANDARDIZATION_CHAIN_COUNT = 60


@dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    """The shape of a network, and the settings of its AdamW optimizer."""

    width: int
    convolution_count: int = 0
    epoch_count: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.05
    dropout: float = 0


class ResidualModule(nn.Module):
    """The trainable form of ``ResidualNetwork``.

    Parameters
    ----------
    sample : numpy.ndarray
        Input rows, which set the standardization.
    output_count : int
        The number of logits.
    config : NetworkConfig
        The shape and the dropout rate.
    """

    def __init__(self, sample: NDArray[np.float32], output_count: int, config: NetworkConfig) -> None:
        super().__init__()
        self.shift = torch.from_numpy(sample.mean(axis=0))
        self.scale = torch.from_numpy(1 / (sample.std(axis=0) + np.float32(1e-3)))
        self.first = nn.Linear(sample.shape[1], config.width)
        self.convolutions = nn.ModuleList(
            nn.Linear(3 * config.width, config.width) for _ in range(config.convolution_count)
        )
        self.last = nn.Linear(config.width, output_count)
        self.activation = nn.Sequential(nn.ReLU(), nn.Dropout(config.dropout))

    def forward(self, inputs: Tensor, chain_indices: Tensor | None = None) -> Tensor:
        """Compute the logits. A network with convolutions needs ``chain_indices``, the chain of each row."""
        weight = self.first.weight * self.scale
        hidden = nn.functional.linear(inputs, weight, self.first.bias - weight @ self.shift)
        for level, convolution in enumerate(self.convolutions):
            assert chain_indices is not None
            activations = self.activation(hidden)
            previous_rows = _shift_rows(activations, chain_indices, 2**level)
            next_rows = _shift_rows(activations, chain_indices, -(2**level))
            hidden = hidden + convolution(torch.cat([previous_rows, activations, next_rows], dim=1))
        logits: Tensor = self.last(self.activation(hidden))
        return logits

    def export_network(self) -> ResidualNetwork:
        """Copy the weights to NumPy, for inference without PyTorch."""
        width = self.first.out_features
        convolutions = np.array([_stack_weights(layer) for layer in self.convolutions], np.float32)
        return ResidualNetwork(
            self.shift.numpy(),
            self.scale.numpy(),
            _stack_weights(self.first),
            convolutions.reshape(-1, 3 * width + 1, width),
            _stack_weights(self.last),
        )


def fit_network(
    sample: NDArray[np.float32],
    output_count: int,
    example_count: int,
    compute_loss: Callable[[ResidualModule, NDArray[np.int64]], Tensor],
    config: NetworkConfig,
) -> ResidualNetwork:
    """Minimize a loss from a fixed seed, with a learning rate that warms up and then decays linearly.

    Parameters
    ----------
    sample : numpy.ndarray
        Input rows, which set the standardization.
    output_count : int
        The number of logits.
    example_count : int
        The size of the training set.
    compute_loss : callable
        Takes the module and the indices of a mini-batch.
    config : NetworkConfig
        The hyperparameters.

    Returns
    -------
    ResidualNetwork
    """
    generator = np.random.default_rng(0)
    batches = []
    for _ in range(config.epoch_count):
        batches += np.array_split(generator.permutation(example_count), -(-example_count // config.batch_size))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        module = ResidualModule(sample, output_count, config)
        optimizer = torch.optim.AdamW(
            module.parameters(), config.learning_rate, betas=(0.9, 0.99), weight_decay=config.weight_decay, fused=True
        )
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / (WARMUP_FRACTION * len(batches)), 1 - step / len(batches))
        )
        for indices in batches:
            optimizer.zero_grad()
            torch.autograd.backward(compute_loss(module, indices))
            optimizer.step()
            scheduler.step()
    return module.export_network()


def fit_binary_classifier(
    features: NDArray[np.float32], targets: NDArray[Any], config: NetworkConfig
) -> ResidualNetwork:
    """Fit one logit by cross-entropy.

    Parameters
    ----------
    features : numpy.ndarray
        Examples × features.
    targets : numpy.ndarray
        Each example's target, from 0 to 1.
    config : NetworkConfig
        The hyperparameters.

    Returns
    -------
    ResidualNetwork
    """

    def compute_loss(module: ResidualModule, indices: NDArray[np.int64]) -> Tensor:
        logits = module(torch.from_numpy(features[indices]))[:, 0]
        return nn.functional.binary_cross_entropy_with_logits(logits, torch.from_numpy(targets[indices]).float())

    return fit_network(features, 1, len(features), compute_loss, config)


def fit_residue_network(
    cache: HiddenStateCache,
    sequences: Sequence[str],
    targets: Sequence[NDArray[np.float32]],
    compute_loss: Callable[[Tensor, Tensor], Tensor],
    config: NetworkConfig,
) -> ResidualNetwork:
    """Fit a network to per-residue targets.

    Parameters
    ----------
    cache : HiddenStateCache
        Holds the hidden states of ``sequences``.
    sequences : sequence of str
        The training chains. ``config.batch_size`` counts chains.
    targets : sequence of numpy.ndarray
        Each chain's residues × outputs.
    compute_loss : callable
        Takes the logits and the targets of a mini-batch's residues.
    config : NetworkConfig
        The hyperparameters.

    Returns
    -------
    ResidualNetwork
    """

    def compute_batch_loss(module: ResidualModule, indices: NDArray[np.int64]) -> Tensor:
        hidden_states = torch.cat([torch.from_numpy(cache.read_states(sequences[index])) for index in indices])
        chain_indices = np.repeat(indices, [len(sequences[index]) for index in indices])
        logits = module(hidden_states.float(), torch.from_numpy(chain_indices))
        return compute_loss(logits, torch.from_numpy(np.concatenate([targets[index] for index in indices])))

    stride = max(1, len(sequences) // STANDARDIZATION_CHAIN_COUNT)
    sample = np.concatenate([cache.read_states(sequence) for sequence in sequences[::stride]], dtype=np.float32)
    return fit_network(sample, targets[0].shape[1], len(sequences), compute_batch_loss, config)


def sum_binary_losses(logits: Tensor, targets: Tensor) -> Tensor:
    """Sum the binary cross-entropy over the targets that are not NaN."""
    is_known = ~targets.isnan()
    return nn.functional.binary_cross_entropy_with_logits(logits[is_known], targets[is_known], reduction="sum")


def _shift_rows(rows: Tensor, chain_indices: Tensor, shift: int) -> Tensor:
    """Move rows ``shift`` positions down, with zeros where they would come from another chain."""
    sources = torch.arange(len(rows)) - shift
    is_valid = (sources >= 0) & (sources < len(rows)) & (chain_indices.roll(shift) == chain_indices)
    return rows.roll(shift, dims=0) * is_valid[:, None]


def _stack_weights(layer: Any) -> NDArray[np.float32]:
    return np.vstack([layer.weight.detach().numpy().T, layer.bias.detach().numpy()])
