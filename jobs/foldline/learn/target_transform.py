"""Monotonic transforms of a skewed numeric target, such as the fitness of variants of which most are inactive."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from foldline.schemas.arrays import Float64Array

KNOT_COUNT = 257
LOG_OFFSET = 0.03
"""The value to which a target's minimum is shifted before the logarithm, as a fraction of its median above that."""
TAIL_FRACTION = 0.1
"""The fraction of the transformed range whose mean slope continues beyond each end."""


@dataclass(frozen=True, eq=False)
class TargetTransform:
    """A strictly increasing, piecewise linear map from a target's ``values`` to the ``levels`` that a model fits."""

    values: Float64Array
    levels: Float64Array

    def __post_init__(self) -> None:
        if len(self.values) < 2 or not (np.diff([self.values, self.levels]) > 0).all():
            raise ValueError("the target transform is not strictly increasing")

    @classmethod
    def from_target(cls, y: Float64Array, method: str) -> Self | None:
        """Fit a transform, with knots at the quantiles of a target.

        Parameters
        ----------
        y : ndarray
            The training values.
        method : {"none", "rank", "log"}

        Returns
        -------
        TargetTransform or None
            None for the method ``none``, or if ``y`` is constant.
        """
        quantiles = np.quantile(y, np.linspace(0, 1, KNOT_COUNT))
        values, first_indices, counts = np.unique(quantiles, return_index=True, return_counts=True)
        if method == "none" or len(values) < 2:
            return None
        if method == "rank":
            return cls(values, (first_indices + (counts - 1) / 2) / (KNOT_COUNT - 1))
        scale = np.median(y[y > values[0]]) - values[0]
        levels, indices = np.unique(np.log((values - values[0]) / scale + LOG_OFFSET), return_index=True)
        return cls(values[indices], levels)

    def apply(self, values: Float64Array) -> Float64Array:
        """Map target values to levels. Values outside the training range are clipped to it."""
        return np.asarray(np.interp(values, self.values, self.levels))

    def invert(self, levels: Float64Array) -> Float64Array:
        """Map predicted levels to target values, extrapolating linearly so that no two predictions tie."""
        tail_width = TAIL_FRACTION * (self.levels[-1] - self.levels[0])
        inner_levels = [self.levels[0] + tail_width, self.levels[-1] - tail_width]
        lower_value, upper_value = np.interp(inner_levels, self.levels, self.values)
        below = np.minimum(levels - self.levels[0], 0) * (lower_value - self.values[0]) / tail_width
        above = np.maximum(levels - self.levels[-1], 0) * (self.values[-1] - upper_value) / tail_width
        return np.asarray(np.interp(levels, self.levels, self.values) + below + above)
