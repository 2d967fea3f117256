"""Exact leave-one-out decision values, each warm-started from the fit on all points."""

import numpy as np

from foldline.learn.svm.class_pairs import add_votes, compute_pair_gram, select_pair
from foldline.learn.svm.kernel_matrix import fill_kernel_row
from foldline.learn.svm.solver import make_bounds, solve_dual
from foldline.schemas.arrays import Float32Array, Float64Array, Int64Array
from foldline.schemas.kernels import kernel


@kernel()
def count_jackknife_votes(
    pairwise: Float32Array,
    rows: Int64Array,
    offsets: Int64Array,
    gamma: float,
    costs: Float64Array,
    tol: float,
    buffer: Float32Array,
    test_indices: Int64Array,
    votes: Int64Array,
    min_margins: Float64Array,
) -> None:
    """Count the votes for each of the points ``rows[test_indices]`` from the SVMs fitted without it.

    The other arguments are as in ``class_pairs``. A class whose only member is left out loses all its pairs.
    """
    class_count = len(offsets) - 1
    test_count = len(test_indices)
    margins = np.empty(test_count)
    cross_kernel = np.empty((len(rows), test_count), np.float32)
    columns = np.empty(test_count, np.int64)
    for t in range(test_count):
        columns[t] = rows[test_indices[t]]
    for k in range(len(rows)):
        fill_kernel_row(pairwise[rows[k]], columns, gamma, cross_kernel[k])
    for a in range(class_count):
        for b in range(a + 1, class_count):
            indices, signs = select_pair(offsets, a, b)
            gram = compute_pair_gram(pairwise, rows, indices, gamma, buffer)
            lower, upper = make_bounds(signs, costs[a], costs[b])
            beta = np.zeros(len(signs))
            gradient = signs.copy()
            bias = solve_dual(gram, lower, upper, beta, gradient, tol)
            has_free_vector = False
            for t in range(test_count):
                margins[t] = bias
            for k in range(len(beta)):
                has_free_vector |= lower[k] < beta[k] < upper[k]
                if beta[k] != 0:
                    weight = beta[k]
                    row = cross_kernel[indices[k]]
                    for t in range(test_count):
                        margins[t] += weight * row[t]
            for t in range(test_count):
                code = a if test_indices[t] < offsets[a + 1] else b
                if not offsets[code] <= test_indices[t] < offsets[code + 1]:
                    continue
                k = test_indices[t] - offsets[code] + (0 if code == a else offsets[a + 1] - offsets[a])
                if offsets[code + 1] - offsets[code] == 1:
                    margins[t] = -signs[k] * np.inf
                elif beta[k] != 0 or not has_free_vector:  # without a free vector, any point may determine the bias
                    margins[t] = _refit_without(k, gram, signs, lower, upper, beta.copy(), gradient.copy(), tol)
            add_votes(margins, a, b, votes, min_margins)


@kernel(inline="always")
def _refit_without(
    excluded: int,
    gram: Float32Array,
    signs: Float64Array,
    lower: Float64Array,
    upper: Float64Array,
    beta: Float64Array,
    gradient: Float64Array,
    tol: float,
) -> float:
    """Move a point's weight to its nearest unsaturated neighbours, resume, and return its decision value."""
    saved_lower = lower[excluded]
    saved_upper = upper[excluded]
    sign = signs[excluded]
    excluded_row = gram[excluded]
    lower[excluded] = 0.0
    upper[excluded] = 0.0
    while beta[excluded] != 0:
        neighbor_index = -1
        min_distance = np.inf
        for k in range(len(beta)):
            distance = gram[k, k] - 2 * excluded_row[k]
            if distance < min_distance and k != excluded and (beta[k] < upper[k] if sign > 0 else beta[k] > lower[k]):
                neighbor_index = k
                min_distance = distance
        if neighbor_index < 0:  # the remaining weight is rounding error
            beta[excluded] = 0.0
            break
        bound = upper[neighbor_index] if sign > 0 else lower[neighbor_index]
        saturates = abs(bound - beta[neighbor_index]) <= abs(beta[excluded])
        transfer = bound - beta[neighbor_index] if saturates else beta[excluded]
        beta[neighbor_index] = bound if saturates else beta[neighbor_index] + transfer
        beta[excluded] -= transfer
        neighbor_row = gram[neighbor_index]
        for k in range(len(beta)):
            gradient[k] -= transfer * (np.float64(neighbor_row[k]) - np.float64(excluded_row[k]))
    bias = solve_dual(gram, lower, upper, beta, gradient, tol)
    lower[excluded] = saved_lower
    upper[excluded] = saved_upper
    return float(sign - gradient[excluded] + bias)
