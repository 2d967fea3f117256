"""Round large weight matrices to int8 with a coarse step, so that they compress to a few bits per value."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldline.encoders.network import ARRAY_KEYS, STEP_SUFFIX, ResidualNetwork

MIN_QUANTIZED_SIZE = 10_000
DEFAULT_RELATIVE_STEP = 0.1


def quantize_array(
    key: str, array: NDArray[np.float32], relative_step: float = DEFAULT_RELATIVE_STEP
) -> dict[str, NDArray[Any]]:
    """Convert an array to its stored form. Vectors and small matrices are kept exactly.

    Parameters
    ----------
    key : str
        The array's key in the file.
    array : numpy.ndarray
        The weights.
    relative_step : float
        The rounding step, as a fraction of each column's root mean square.

    Returns
    -------
    dict of str to numpy.ndarray
        The array under ``key``, and the steps of a quantized one under ``key + STEP_SUFFIX``.
    """
    if array.ndim < 2 or array.size <= MIN_QUANTIZED_SIZE:
        return {key: array}
    step = relative_step * np.sqrt(np.mean(array**2, axis=-2, keepdims=True))
    step = np.maximum(step, np.abs(array).max(axis=-2, keepdims=True) / 127)
    return {key: np.ascontiguousarray(np.rint(array / step), np.int8), key + STEP_SUFFIX: step}


def dequantize_array(arrays: Mapping[str, NDArray[Any]], key: str) -> NDArray[np.float32]:
    """Read the array that :func:`quantize_array` stored under ``key``."""
    return np.asarray(arrays[key] * arrays.get(key + STEP_SUFFIX, 1), np.float32)


def quantize_network(prefix: str, network: ResidualNetwork) -> dict[str, NDArray[Any]]:
    """Convert a network to the arrays that ``ResidualNetwork.from_arrays`` reads with ``prefix``."""
    weights = (network.shift, network.scale, network.first, network.convolutions, network.last)
    arrays: dict[str, NDArray[Any]] = {}
    for key, array in zip(ARRAY_KEYS, weights, strict=True):
        arrays.update(quantize_array(prefix + key, array))
    return arrays
