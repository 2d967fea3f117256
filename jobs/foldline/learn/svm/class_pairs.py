"""Compiled loops over the binary SVMs of all class pairs.

``rows`` selects the training points from a pairwise matrix, sorted by class: class ``c`` is
``rows[offsets[c]:offsets[c + 1]]``. ``alpha[c, i]`` is the weight of point ``i`` against class ``c``. For ``a < b``, a
positive decision value, which includes ``bias[a, b]``, votes for class ``a``.
"""

import numpy as np

from foldline.learn.svm.kernel_matrix import fill_kernel_row
from foldline.learn.svm.solver import make_bounds, solve_dual
from foldline.schemas.arrays import Float32Array, Float64Array, Int64Array
from foldline.schemas.kernels import kernel


@kernel()
def select_pair(offsets: Int64Array, a: int, b: int) -> tuple[Int64Array, Float64Array]:
    """Return the indices of the points of classes ``a`` and ``b``, and their signs (1 for ``a``)."""
    positive_count = offsets[a + 1] - offsets[a]
    size = positive_count + offsets[b + 1] - offsets[b]
    indices = np.empty(size, np.int64)
    signs = np.empty(size)
    for k in range(size):
        indices[k] = offsets[a] + k if k < positive_count else offsets[b] + k - positive_count
        signs[k] = 1.0 if k < positive_count else -1.0
    return indices, signs


@kernel()
def compute_pair_gram(
    pairwise: Float32Array, rows: Int64Array, indices: Int64Array, gamma: float, buffer: Float32Array
) -> Float32Array:
    """Return the kernel matrix of the points ``rows[indices]``, as a view of ``buffer``."""
    size = len(indices)
    gram = buffer[: size * size].reshape(size, size)
    columns = np.empty(size, np.int64)
    for k in range(size):
        columns[k] = rows[indices[k]]
    for k in range(size):
        fill_kernel_row(pairwise[columns[k]], columns, gamma, gram[k])
    return gram


@kernel()
def fit_pair_paths(
    pairwise: Float32Array,
    rows: Int64Array,
    offsets: Int64Array,
    gamma: float,
    costs: Float64Array,
    tol: float,
    buffer: Float32Array,
    alpha: Float64Array,
    bias: Float64Array,
) -> None:
    """Fill ``alpha[s]`` and ``bias[s]`` for each row ``s`` of ``costs`` (ascending), warm-started from ``s - 1``."""
    class_count = len(offsets) - 1
    for a in range(class_count):
        for b in range(a + 1, class_count):
            indices, signs = select_pair(offsets, a, b)
            gram = compute_pair_gram(pairwise, rows, indices, gamma, buffer)
            beta = np.zeros(len(signs))
            gradient = signs.copy()
            for s in range(len(costs)):
                if s:
                    factor = costs[s, a] / costs[s - 1, a]
                    _rescale_solution(signs, beta, gradient, costs[s - 1, a], costs[s - 1, b], factor)
                lower, upper = make_bounds(signs, costs[s, a], costs[s, b])
                for k in range(len(beta)):
                    beta[k] = min(max(beta[k], lower[k]), upper[k])
                bias[s, a, b] = solve_dual(gram, lower, upper, beta, gradient, tol)
                for k in range(len(beta)):
                    alpha[s, b if signs[k] > 0 else a, indices[k]] = abs(beta[k])


@kernel(inline="always")
def _rescale_solution(
    signs: Float64Array,
    beta: Float64Array,
    gradient: Float64Array,
    positive_cost: float,
    negative_cost: float,
    factor: float,
) -> None:
    """Scale the solution with C if most support vectors are at their bound, because they will stay at it."""
    bounded_count = 0
    free_count = 0
    for k in range(len(beta)):
        if beta[k] == positive_cost or beta[k] == -negative_cost:
            bounded_count += 1
        elif beta[k] != 0:
            free_count += 1
    if bounded_count > free_count:
        for k in range(len(beta)):
            is_bounded = beta[k] == positive_cost or beta[k] == -negative_cost
            beta[k] *= factor * (1 + 1e-15) if is_bounded else factor  # the caller clips it to the new bound exactly
            gradient[k] = signs[k] + factor * (gradient[k] - signs[k])


@kernel()
def add_votes(margins: Float64Array, a: int, b: int, votes: Int64Array, min_margins: Float64Array) -> None:
    """Update ``votes`` and ``min_margins`` (classes × points) with the decision values of the pair ``a``, ``b``."""
    for code, sign in ((a, 1.0), (b, -1.0)):
        class_votes = votes[code]
        class_margins = min_margins[code]
        for t in range(len(margins)):
            class_votes[t] += (margins[t] > 0) == (sign > 0)
            class_margins[t] = sign * margins[t] if sign * margins[t] < class_margins[t] else class_margins[t]


@kernel(fastmath={"contract"})
def count_path_votes(
    cross_kernel: Float32Array,
    offsets: Int64Array,
    alpha: Float64Array,
    bias: Float64Array,
    votes: Int64Array,
    min_margins: Float64Array,
) -> None:
    """Apply ``add_votes`` for all pairs at each step of a path. ``cross_kernel`` is training × test points.

    A pair passes through all steps while its rows are in the CPU cache, and adds only the weights that changed.
    """
    class_count = len(offsets) - 1
    point_count = cross_kernel.shape[1]
    sums = np.empty(point_count)
    margins = np.empty(point_count)
    for a in range(class_count):
        for b in range(a + 1, class_count):
            for t in range(point_count):
                sums[t] = 0.0
            for s in range(len(alpha)):
                for code, opponent, sign in ((a, b, 1.0), (b, a, -1.0)):
                    for i in range(offsets[code], offsets[code + 1]):
                        weight = sign * (alpha[s, opponent, i] - (alpha[s - 1, opponent, i] if s else 0.0))
                        if weight != 0:
                            row = cross_kernel[i]
                            for t in range(point_count):
                                sums[t] += weight * row[t]
                for t in range(point_count):
                    margins[t] = sums[t] + bias[s, a, b]
                add_votes(margins, a, b, votes[s], min_margins[s])
