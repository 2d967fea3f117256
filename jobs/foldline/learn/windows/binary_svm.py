"""A binary SVM on windows, fitted by decomposition (Joachims 1999), so that memory is linear in the residue count.

Each iteration solves the working set of the few hundred points that violate the optimality conditions most, and then
updates the gradient of all points.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from foldline.learn.svm.solver import solve_dual
from foldline.learn.windows.kernel import TransposedWindows, compute_gram, compute_weighted_sums
from foldline.schemas.arrays import Float32Array, Float64Array, Int64Array, UInt8Array

WORKING_SET_SIZE = 512


class BinaryWindowSvm(NamedTuple):
    """Training windows with their signed weights."""

    windows: UInt8Array
    weights: Float64Array | Float32Array
    bias: float
    gamma: float

    def compute_margins(self, windows: UInt8Array) -> Float64Array:
        """Return the decision value of each of ``windows``."""
        is_support = self.weights != 0
        queries = TransposedWindows.from_windows(windows)
        sums = compute_weighted_sums(queries, self.windows[is_support], self.weights[is_support], self.gamma)
        return sums + self.bias


def fit_path(
    windows: UInt8Array,
    signs: Float64Array,
    costs: Sequence[float],
    gamma: float,
    tol: float = 1e-3,
    initial_weights: Float64Array | None = None,
) -> Iterator[tuple[BinaryWindowSvm, Float64Array]]:
    """Fit an SVM at each value of C, warm-started from the previous one.

    Parameters
    ----------
    windows
        Windows × positions.
    signs
        1 or -1 for each window.
    costs
        The values of C, in ascending order.
    gamma
        The RBF kernel's coefficient.
    tol
        The solver's tolerance.
    initial_weights
        A starting point: weights that sum to 0 and whose magnitude is at most ``costs[0]``.

    Yields
    ------
    svm : BinaryWindowSvm
    margins : ndarray
        Its decision values on ``windows``.
    """
    queries = TransposedWindows.from_windows(windows)
    weights = np.zeros(len(signs)) if initial_weights is None else initial_weights.copy()
    gradient = signs - compute_weighted_sums(queries, windows[weights != 0], weights[weights != 0], gamma)
    for cost in costs:
        lower = np.minimum(cost * signs, 0.0)
        upper = np.maximum(cost * signs, 0.0)
        while True:
            increasable = np.where(weights < upper, gradient, -np.inf)
            decreasable = np.where(weights > lower, gradient, np.inf)
            max_gradient = increasable.max(initial=-np.inf)
            min_gradient = decreasable.min(initial=np.inf)
            if max_gradient - min_gradient < tol:
                break
            rows = np.union1d(_select_smallest(-increasable), _select_smallest(decreasable))
            solution = weights[rows]
            # The points outside the working set will move the optimum, so an exact solution would be wasted.
            subproblem_tol = max(tol / 2, (max_gradient - min_gradient) / 4)
            gram = compute_gram(windows[rows], gamma)
            solve_dual(gram, lower[rows], upper[rows], solution, gradient[rows], subproblem_tol)
            deltas = solution - weights[rows]
            gradient -= compute_weighted_sums(queries, windows[rows[deltas != 0]], deltas[deltas != 0], gamma)
            weights[rows] = solution
        is_free = (lower < weights) & (weights < upper)
        finite_bounds = [bound for bound in (max_gradient, min_gradient) if np.isfinite(bound)]
        bias = float(gradient[is_free].mean() if is_free.any() else np.mean(finite_bounds or 0))
        yield BinaryWindowSvm(windows, weights.copy(), bias, gamma), signs - gradient + bias


def _select_smallest(values: Float64Array) -> Int64Array:
    count = WORKING_SET_SIZE // 2
    return np.argpartition(values, count)[:count] if len(values) > count else np.arange(len(values))
