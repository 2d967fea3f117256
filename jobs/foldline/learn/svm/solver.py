"""SMO with second-order working-set selection (Fan, Chen and Lin 2005), from any feasible starting point.

The variables are ``beta = y * alpha``, which sum to zero, with ``gradient = y - K @ beta``. The decision value of a
point ``x`` is ``K_x @ beta + bias``.
"""

import numpy as np

from foldline.schemas.arrays import Float32Array, Float64Array
from foldline.schemas.errors import FoldlineError
from foldline.schemas.kernels import kernel

MAX_ITERATIONS = 20_000_000
_INDEX_MASK = (1 << 20) - 1
_INT64_MIN = -(1 << 63)
_INT64_MAX = (1 << 63) - 1


class ConvergenceError(FoldlineError):
    """The solver reached ``MAX_ITERATIONS``."""

    def __str__(self) -> str:
        return f"the SVM did not converge in {MAX_ITERATIONS:,} iterations; scale the features, or lower C"


@kernel(inline="always")
def _encode_sort_key(value: float) -> int:
    """Map a float to an integer of the same order: LLVM vectorises integer maxima, but not floating-point maxima."""
    bits = np.float64(value).view(np.int64)
    return int(bits ^ ((bits >> 63) & _INT64_MAX))


@kernel(inline="always")
def _decode_sort_key(key: int) -> float:
    return float(np.int64(key ^ ((key >> 63) & _INT64_MAX)).view(np.float64))


@kernel()
def solve_dual(
    gram: Float32Array, lower: Float64Array, upper: Float64Array, beta: Float64Array, gradient: Float64Array, tol: float
) -> float:
    """Optimise ``beta`` and update its ``gradient``, both in place.

    Parameters
    ----------
    gram
        The kernel matrix of the training points.
    lower, upper
        The box constraints of ``beta``.
    beta
        A feasible starting point.
    gradient
        ``y - gram @ beta`` at the starting point.
    tol
        The largest violation of the optimality conditions at which the solver stops.

    Returns
    -------
    float
        The bias.

    Examples
    --------
    >>> beta = np.zeros(2)
    >>> lower = np.array([0.0, -9.0])
    >>> solve_dual(np.eye(2, dtype=np.float32), lower, lower + 9, beta, np.array([1.0, -1.0]), 1e-3)
    0.0
    >>> beta.tolist()
    [1.0, -1.0]
    """
    size = len(beta)
    diagonal = np.empty(size, np.float32)
    # Added to the gradient, these mask the variables that cannot decrease or cannot increase.
    lower_mask = np.empty(size, np.float32)
    upper_mask = np.empty(size, np.float32)
    for k in range(size):
        diagonal[k] = gram[k, k]
        lower_mask[k] = 0 if beta[k] > lower[k] else np.inf
        upper_mask[k] = 0 if beta[k] < upper[k] else -np.inf
    i = 0
    j = 0
    step = 0.0
    for _ in range(MAX_ITERATIONS):
        # The low bits of a key hold the index, so one reduction gives both the maximum and its index.
        row_i = gram[i]
        row_j = gram[j]
        max_key = _INT64_MIN
        min_key = _INT64_MAX
        for k in range(size):
            updated = gradient[k] - step * (np.float64(row_i[k]) - np.float64(row_j[k]))
            gradient[k] = updated
            max_key = max(max_key, (_encode_sort_key(updated + upper_mask[k]) & ~_INDEX_MASK) | k)
            min_key = min(min_key, _encode_sort_key(updated + lower_mask[k]))
        i = max_key & _INDEX_MASK
        max_gradient = gradient[i] + upper_mask[i]
        min_gradient = _decode_sort_key(min_key)
        if not max_gradient - min_gradient >= tol:
            return _compute_bias(lower, upper, beta, gradient, max_gradient, min_gradient)

        row_i = gram[i]
        diagonal_i = diagonal[i]
        gain_key = 0
        for k in range(size):
            violation = np.float32(max_gradient - gradient[k]) - lower_mask[k]
            curvature = max(diagonal_i + diagonal[k] - row_i[k] - row_i[k], np.float32(1e-12))
            gain = np.float32(violation * abs(violation) / curvature)
            gain_key = max(gain_key, (int(np.int64(gain.view(np.int32))) << 32) | k)
        j = gain_key & _INDEX_MASK

        pair_curvature = max(np.float64(diagonal_i) + np.float64(diagonal[j]) - 2.0 * row_i[j], 1e-12)
        max_increase = upper[i] - beta[i]
        max_decrease = beta[j] - lower[j]
        step = min((max_gradient - gradient[j]) / pair_curvature, max_increase, max_decrease)
        beta[i] = upper[i] if step == max_increase else beta[i] + step
        beta[j] = lower[j] if step == max_decrease else beta[j] - step
        for k in (i, j):
            lower_mask[k] = 0 if beta[k] > lower[k] else np.inf
            upper_mask[k] = 0 if beta[k] < upper[k] else -np.inf
    raise ConvergenceError


@kernel(inline="always")
def _compute_bias(
    lower: Float64Array,
    upper: Float64Array,
    beta: Float64Array,
    gradient: Float64Array,
    max_gradient: float,
    min_gradient: float,
) -> float:
    total = 0.0
    free_count = 0
    for k in range(len(beta)):
        if lower[k] < beta[k] < upper[k]:
            total += gradient[k]
            free_count += 1
    return total / free_count if free_count else (max_gradient + min_gradient) / 2


@kernel()
def make_bounds(signs: Float64Array, positive_cost: float, negative_cost: float) -> tuple[Float64Array, Float64Array]:
    """Build the box constraints of ``beta``.

    Parameters
    ----------
    signs
        1 or -1 for each point.
    positive_cost, negative_cost
        C of the points of each sign.

    Returns
    -------
    lower, upper : ndarray
    """
    lower = np.zeros(len(signs))
    upper = np.zeros(len(signs))
    for k in range(len(signs)):
        if signs[k] > 0:
            upper[k] = positive_cost
        else:
            lower[k] = -negative_cost
    return lower, upper
