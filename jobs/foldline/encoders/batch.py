"""An encoder's output, and the operations that reduce it on the device that holds it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from foldline.encoders.network import ResidualNetwork
from foldline.schemas.arrays import Float32Array, Int64Array

RowSelection = slice | Int64Array
"""Rows of a batch: a slice with explicit ``start`` and ``stop``, or row indices."""


class EncodedBatch:
    """The hidden states of several chains, concatenated.

    Every method takes and returns NumPy arrays. A GPU back end overrides them, so that only their small results are
    copied to the host.

    Parameters
    ----------
    offsets
        Chain ``i`` is rows ``offsets[i]:offsets[i + 1]``.
    hidden_states
        Residues × channels.
    attention_means
        Chains × layers × hidden size: the mean output of the attention heads, if the model provides it.
    """

    def __init__(self, offsets: Int64Array, hidden_states: Any, attention_means: Any = None) -> None:
        self.offsets = offsets
        self._hidden_states = hidden_states
        self._attention_means = attention_means

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def chain_slices(self) -> list[slice]:
        """The rows of each chain."""
        return [slice(start, stop) for start, stop in pairwise(self.offsets.tolist())]

    @property
    def channel_count(self) -> int:
        """The number of columns of the hidden states."""
        return int(self._hidden_states.shape[1])

    def get_hidden_states(self) -> Float32Array:
        """Return the hidden states as residues × channels."""
        return np.asarray(self._hidden_states, np.float32)

    def get_attention_means(self) -> Float32Array:
        """Return the mean output of the attention heads as chains × layers × hidden size."""
        if self._attention_means is None:
            raise ValueError("this batch was created without attention_means")
        return np.asarray(self._attention_means, np.float32)

    def apply_network(self, network: ResidualNetwork) -> Float32Array:
        """Apply a per-residue network to every chain. Its convolutions do not cross chain boundaries.

        Parameters
        ----------
        network
            A network with one input per channel.

        Returns
        -------
        numpy.ndarray
            Residues × outputs logits.
        """
        logits = np.empty((self.offsets[-1], network.last.shape[1]), np.float32)
        for rows in self.chain_slices:  # BLAS rounds by matrix shape, and a chain's result must not depend on the batch
            logits[rows] = network(self._hidden_states[rows])
        return logits

    def average_chains(self) -> Float32Array:
        """Return the mean hidden state of each chain as chains × channels."""
        return self.average_intervals(self.offsets[:-1], self.offsets[1:])

    def average_intervals(
        self, starts: Int64Array, stops: Int64Array, projection: Float32Array | None = None
    ) -> Float32Array:
        """Average the hidden states over intervals of rows.

        Parameters
        ----------
        starts, stops
            Non-empty half-open intervals, as row indices of the batch.
        projection
            Channels × dimensions: a constant matrix by which the means are multiplied.

        Returns
        -------
        numpy.ndarray
            Intervals × channels, or intervals × dimensions.
        """
        means = np.empty((len(starts), self.channel_count), np.float32)
        for mean, start, stop in zip(means, starts.tolist(), stops.tolist(), strict=True):
            self._hidden_states[start:stop].mean(axis=0, dtype=np.float32, out=mean)
        return means if projection is None else means @ projection

    def pool_rows(self, poolings: Sequence[tuple[RowSelection, Float32Array]]) -> list[Float32Array]:
        """Compute weighted sums of the hidden states.

        Parameters
        ----------
        poolings
            Pairs of selected rows and their weights, as sums × selected rows.

        Returns
        -------
        list of numpy.ndarray
            For each pair, sums × channels.
        """
        return [weights @ self._hidden_states[rows] for rows, weights in poolings]

    def multiply(self, left: Float32Array, constant: Float32Array) -> Float32Array:
        """Compute a matrix product on this batch's device.

        Parameters
        ----------
        left
            The left operand.
        constant
            The right operand. A GPU keeps its copy for as long as this object lives, so pass the same object again.

        Returns
        -------
        numpy.ndarray
            ``left @ constant``.
        """
        return left @ constant
