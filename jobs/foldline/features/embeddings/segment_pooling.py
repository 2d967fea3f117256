"""Pool hidden states by predicted secondary structure.

A mean over all residues mixes the helices with the strands and discards their order, and both distinguish folds.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from foldline.encoders.batch import EncodedBatch, RowSelection
from foldline.schemas.alphabets import SS3
from foldline.schemas.arrays import Float32Array

OUTPUT_LAYER_COUNT = 4
POOLING_LAYERS = {"mean": (1, 3), "helix": (3,), "strand": (0, 1, 3), "halfturn": (1,), "turn": (1,)}
"""Each pooling, and the indices of the encoder's output layers to which it is applied."""
MAX_LAG = 71
PSEUDOCOUNT_RESIDUES = 5  # shrinks the mean of a few residues towards the baseline

_POOLING_INDICES = [index for index, layers in enumerate(POOLING_LAYERS.values()) for _ in layers]
_LAYER_INDICES = [layer for layers in POOLING_LAYERS.values() for layer in layers]


def pool_segments(batch: EncodedBatch, selections: Sequence[tuple[RowSelection, Float32Array]]) -> Float32Array:
    """Reduce chains or domains to one vector each.

    Parameters
    ----------
    batch
        The hidden states of ``OUTPUT_LAYER_COUNT`` layers.
    selections
        For each chain or domain, its rows of ``batch`` and their probabilities of ``SS3``, residues × 3.

    Returns
    -------
    numpy.ndarray
        A row per selection, with the columns of ``list_pooled_columns``.
    """
    pooled_width = len(_LAYER_INDICES) * batch.channel_count // OUTPUT_LAYER_COUNT
    vectors = np.empty((len(selections), pooled_width + len(SS3) ** 2 * MAX_LAG + 1), np.float32)
    sums = batch.pool_rows([(rows, _compute_weights(probabilities)) for rows, probabilities in selections])
    for vector, pooled, (_, probabilities) in zip(vectors, sums, selections, strict=True):
        by_layer = pooled.reshape(len(POOLING_LAYERS), OUTPUT_LAYER_COUNT, -1)
        vector[:pooled_width] = by_layer[_POOLING_INDICES, _LAYER_INDICES].ravel()
        vector[pooled_width:-1] = _compute_pair_frequencies(probabilities).ravel()
        vector[-1] = np.log(len(probabilities))
    return vectors


def list_pooled_columns(output_layers: Sequence[int], hidden_size: int) -> list[str]:
    """List the columns of ``pool_segments``.

    Parameters
    ----------
    output_layers
        The numbers of the encoder's output layers.
    hidden_size
        The width of each.

    Returns
    -------
    list of str
        The column names.
    """
    names = []
    for pooling, layer_indices in POOLING_LAYERS.items():
        for layer_index in layer_indices:
            names += [f"{pooling}{output_layers[layer_index]}_{unit}" for unit in range(hidden_size)]
    for first_state in SS3:
        for second_state in SS3:
            names += [f"{first_state}{second_state}_{lag}" for lag in range(1, MAX_LAG + 1)]
    return [*names, "log_length"]


def _compute_weights(probabilities: Float32Array) -> Float32Array:
    """Return each residue's weight in each of ``POOLING_LAYERS``, as poolings × residues."""
    helix = probabilities[:, SS3.index("H")]
    strand = probabilities[:, SS3.index("E")]
    uniform = np.full_like(helix, 1 / len(helix))
    strand_phase = np.pi * (strand.cumsum() - strand / 2) / (strand.sum() + 1e-3)  # from 0 to pi along the strands
    strand_weights = _subtract_baseline(strand, strand, uniform)
    strand_mean = uniform + strand_weights
    return np.stack(
        [
            uniform,
            _subtract_baseline(helix, helix, uniform),
            strand_weights,
            _subtract_baseline(np.cos(strand_phase) * strand, strand, strand_mean),
            _subtract_baseline(np.cos(2 * strand_phase) * strand, strand, strand_mean),
        ]
    )


def _subtract_baseline(
    weights: Float32Array, state_probabilities: Float32Array, baseline: Float32Array
) -> Float32Array:
    """Return the weights that average, over a state's residues, their difference from the ``baseline`` pooling."""
    return np.asarray((weights - weights.sum() * baseline) / (state_probabilities.sum() + PSEUDOCOUNT_RESIDUES))


def _compute_pair_frequencies(probabilities: Float32Array) -> Float32Array:
    """Return first state × (second state, lag): the square root of the frequency of that pair at that distance."""
    length = len(probabilities)
    padded = np.zeros((len(SS3), length - 1 + MAX_LAG), probabilities.dtype)
    padded[:, : length - 1] = probabilities[1:].T
    lagged = sliding_window_view(padded, length, axis=1).reshape(-1, length)
    return np.asarray(np.sqrt(probabilities.T @ lagged.T / length))
