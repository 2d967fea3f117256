"""The RBF kernel of one-hot windows, computed from the count of their matching positions.

A window is a row of residue codes, in which ``UNKNOWN_CODE`` stands for twenty zeros. The squared distance of two
windows is a small integer: the number of their known residues, minus twice the number of matching positions.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from foldline.schemas.arrays import Float32Array, Float64Array, UInt8Array
from foldline.schemas.kernels import kernel
from foldline.schemas.proteins import UNKNOWN_CODE

_NO_MATCH_CODE = 255
_TILE_SIZE = 2048
"""The number of windows whose codes and partial sums fit in the L1 cache."""
_POSITIONS_PER_PASS = 4
_ROUNDING_CONSTANT = np.float32(1.5 * 2**23 + 127)
"""Adding it to a float32 rounds it to an integer, and leaves that in the low bits as a biased exponent."""
_EXP2_COEFFICIENTS = tuple(np.float32(math.log(2) ** order / math.factorial(order)) for order in range(6, -1, -1))


class TransposedWindows(NamedTuple):
    """Windows in the layout in which many are compared with one other window at once."""

    codes: UInt8Array
    """Positions × windows."""
    known_counts: UInt8Array

    @classmethod
    def from_windows(cls, windows: UInt8Array) -> Self:
        """Transpose ``windows``, which is windows × positions."""
        return cls(np.ascontiguousarray(_pad_windows(windows, UNKNOWN_CODE).T), _count_known(windows))


def compute_gram(windows: UInt8Array, gamma: float) -> Float32Array:
    """Compute the kernel matrix of a set of windows.

    Parameters
    ----------
    windows
        Windows × positions.
    gamma
        The RBF kernel's coefficient.

    Returns
    -------
    ndarray
        Windows × windows.
    """
    gram = np.zeros((len(windows), len(windows)), np.float32)
    codes, known_counts = TransposedWindows.from_windows(windows)
    _fill_gram(codes, known_counts, _pad_windows(windows, _NO_MATCH_CODE), _convert_gamma(gamma), gram)
    return gram


def compute_weighted_sums(
    queries: TransposedWindows, windows: UInt8Array, weights: Float64Array | Float32Array, gamma: float
) -> Float64Array:
    """Compute the product of a kernel block and a vector, without holding the block.

    Parameters
    ----------
    queries
        The windows of the block's rows.
    windows
        The windows of its columns.
    weights
        One weight for each of ``windows``.
    gamma
        The RBF kernel's coefficient.

    Returns
    -------
    ndarray
        One sum for each of ``queries``.
    """
    sums = np.zeros(len(queries.known_counts))
    padded = _pad_windows(windows, _NO_MATCH_CODE)
    _add_weighted_rows(*queries, padded, _count_known(windows), weights.astype(np.float32), _convert_gamma(gamma), sums)
    return sums


def _count_known(windows: UInt8Array) -> UInt8Array:
    return np.asarray((windows != UNKNOWN_CODE).sum(axis=1), np.uint8)


def _pad_windows(windows: UInt8Array, unknown_code: int) -> UInt8Array:
    """Pad to complete passes. The two operands use different codes for an unknown residue, so that it never matches."""
    width = math.ceil(windows.shape[1] / _POSITIONS_PER_PASS) * _POSITIONS_PER_PASS
    padded = np.full((len(windows), width), unknown_code, np.uint8)
    padded[:, : windows.shape[1]] = np.where(windows == UNKNOWN_CODE, unknown_code, windows)
    return padded


def _convert_gamma(gamma: float) -> np.float32:
    """Return the factor by which a squared distance becomes a base-2 exponent."""
    return np.float32(-min(gamma, 100) / math.log(2))


@kernel(inline="always")
def _compute_exp2(exponent: Any) -> Any:
    """Compute 2 ** exponent in float32, to within 3e-7. It vectorises, and is three times as fast as a table."""
    exponent = max(exponent, np.float32(-60))
    shifted = np.float32(exponent + _ROUNDING_CONSTANT)
    fraction = exponent - (shifted - _ROUNDING_CONSTANT)
    series = np.float32(0)
    for coefficient in _EXP2_COEFFICIENTS:
        series = series * fraction + coefficient
    return series * np.int32(shifted.view(np.int32) << 23).view(np.float32)


@kernel(inline="always")
def _fill_distances(
    codes: UInt8Array,
    known_counts: UInt8Array,
    start: int,
    stop: int,
    window: UInt8Array,
    window_known_count: int,
    out: UInt8Array,
) -> None:
    tile_counts = known_counts[start:stop]
    for k in range(len(tile_counts)):
        out[k] = tile_counts[k] + window_known_count
    for position in range(0, len(window), _POSITIONS_PER_PASS):
        row_0 = codes[position, start:stop]
        row_1 = codes[position + 1, start:stop]
        row_2 = codes[position + 2, start:stop]
        row_3 = codes[position + 3, start:stop]
        code_0 = window[position]
        code_1 = window[position + 1]
        code_2 = window[position + 2]
        code_3 = window[position + 3]
        for k in range(len(tile_counts)):
            out[k] -= 2 * ((row_0[k] == code_0) + (row_1[k] == code_1) + (row_2[k] == code_2) + (row_3[k] == code_3))


@kernel(fastmath={"contract"})
def _fill_gram(
    codes: UInt8Array, known_counts: UInt8Array, windows: UInt8Array, factor: np.float32, gram: Float32Array
) -> None:
    size = len(known_counts)
    distances = np.empty(size, np.uint8)
    for row in range(size):
        _fill_distances(codes, known_counts, 0, size, windows[row], known_counts[row], distances)
        for column in range(size):
            gram[row, column] = _compute_exp2(np.float32(distances[column]) * factor)


@kernel(fastmath={"contract"})
def _add_weighted_rows(
    codes: UInt8Array,
    known_counts: UInt8Array,
    windows: UInt8Array,
    window_known_counts: UInt8Array,
    weights: Float32Array,
    factor: np.float32,
    sums: Float64Array,
) -> None:
    distances = np.empty(_TILE_SIZE, np.uint8)
    partial_sums = np.zeros(_TILE_SIZE, np.float32)
    for start in range(0, len(known_counts), _TILE_SIZE):
        stop = min(start + _TILE_SIZE, len(known_counts))
        for row in range(len(windows)):
            _fill_distances(codes, known_counts, start, stop, windows[row], window_known_counts[row], distances)
            weight = weights[row]
            for index in range(stop - start):
                partial_sums[index] += weight * _compute_exp2(np.float32(distances[index]) * factor)
            if row % 32 == 31 or row == len(windows) - 1:  # limits the accumulation of float32 rounding errors
                for index in range(stop - start):
                    sums[start + index] += partial_sums[index]
                    partial_sums[index] = 0
