"""Array operations with which families assemble their results."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def divide_or_zero(numerator: Array, denominator: Array) -> Array:
    """Return ``numerator / denominator``, with 0 wherever ``denominator`` is 0."""
    return np.asarray(numerator / np.where(denominator == 0, np.inf, denominator) + 0.0)  # adding 0 turns -0 into 0


def concatenate_features(*blocks: Array) -> Array:
    """Flatten each of ``blocks`` to a row per protein, and concatenate their columns."""
    return np.hstack([block.reshape(len(block), -1) for block in blocks])
