"""The parameter values that a recipe's tuning tries."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from foldline.schemas.arrays import Float64Array
from foldline.schemas.recipes import Recipe

TOP = "top"
"""The grid axis of the number of selected features."""


@dataclass(frozen=True, eq=False)
class Tuning:
    """The index of the chosen grid point and, if there was a search, the scores as inner folds × points."""

    chosen_index: int = 0
    scores: Float64Array | None = None


@dataclass(frozen=True, eq=False)
class Grid:
    """Grid points in scikit-learn's order, so that ties are broken as it does. ``top`` is the outermost axis.

    Examples
    --------
    >>> Grid.from_recipe(Recipe.parse({"grid": {"gamma": [1, 2], "C": [3, 4]}})).group_by_path("C")
    [[0, 2], [1, 3]]
    """

    axes: dict[str, list[Any]]
    points: list[dict[str, Any]]

    @classmethod
    def from_recipe(cls, recipe: Recipe, feature_count: int | None = None) -> "Grid":
        """Return the grid of ``recipe``, with ``top`` limited to ``feature_count``, the number of stored features."""
        axes = {name: recipe.grid[name] for name in sorted(recipe.grid)}
        if recipe.selection:
            max_top = feature_count if feature_count and not recipe.steps else max(recipe.selection.top)
            axes = {TOP: sorted({min(top, max_top) for top in recipe.selection.top}), **axes}
        return cls(axes, [dict(zip(axes, values, strict=True)) for values in product(*axes.values())])

    def group_by_path(self, path_parameter: str | None) -> list[list[int]]:
        """Return the point indices of each candidate: the points that differ only in ``path_parameter``."""
        if path_parameter not in self.axes:
            return [[index] for index in range(len(self.points))]
        indices = np.arange(len(self.points)).reshape([len(values) for values in self.axes.values()])
        indices = np.moveaxis(indices, list(self.axes).index(path_parameter), -1)
        return list(indices.reshape(-1, indices.shape[-1]).tolist())


def choose_best_point(scores: Float64Array) -> Tuning:
    """Choose the first point with the highest mean of ``scores``, over the folds in which the metric is defined."""
    scores = scores[~np.isnan(scores).all(axis=1)]
    if not len(scores):
        return Tuning()
    return Tuning(int(np.nan_to_num(scores.mean(axis=0).round(12), nan=-np.inf).argmax()), scores)


def get_estimator_parameters(point: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters of ``point`` that belong to the estimator."""
    return {name: value for name, value in point.items() if name != TOP}
