"""Linear SVM-RFE (Guyon et al. 2002). Eliminating a feature downdates each Gram matrix, and the solver resumes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldline.learn.svm.class_pairs import select_pair
from foldline.learn.svm.multiclass import OneVsOneProblem
from foldline.learn.svm.pairwise import MAX_DENSE_ROWS, compute_pairwise
from foldline.learn.svm.solver import make_bounds, solve_dual
from foldline.schemas.arrays import Float32Array, Float64Array, Int64Array
from foldline.schemas.errors import InputError
from foldline.schemas.kernels import kernel

REPACK_FRACTION = 0.75
"""The matrix is repacked, and the Gram matrices are recomputed, when this fraction of its columns remains."""


def rank_by_elimination(
    matrix: NDArray[Any], y: NDArray[Any], *, C: float = 1.0, step: float = 1, tol: float = 1e-3, keep: int = 1
) -> Int64Array:
    """Rank all features by recursive elimination.

    A feature's importance is its squared weight, summed over the one-versus-one linear SVMs.

    Parameters
    ----------
    matrix
        Samples × features.
    y
        Each sample's class.
    C, tol
        The linear SVMs' cost and tolerance.
    step
        The number of features eliminated in each round or, below 1, the fraction of the remaining ones.
    keep
        The last ``keep`` features are ordered by importance, without further fits.

    Returns
    -------
    ndarray
        Column indices, best first.

    Examples
    --------
    >>> y = np.arange(40) % 2
    >>> matrix = np.random.default_rng(0).normal(size=(40, 5)) + np.outer(y, [0, 0, 0, 9, 0])
    >>> rank_by_elimination(matrix, y)[0].item()
    3
    """
    if len(y) > MAX_DENSE_ROWS:
        raise InputError(f"SVM-RFE takes at most {MAX_DENSE_ROWS:,} proteins, not {len(y):,}", hint="rank by f-score")
    problem = OneVsOneProblem.from_labels(np.arange(len(y)), y)
    # Centring does not change the weights, and preserves their precision in a single-precision Gram matrix.
    points = (matrix[problem.rows] - matrix.mean(axis=0, dtype=np.float64)).astype(np.float32)
    pairs = np.transpose(np.triu_indices(len(problem.classes), 1)).copy()
    pair_sizes = problem.class_sizes[pairs].sum(axis=1)
    beta_offsets = np.concatenate([[0], np.cumsum(pair_sizes)])
    gram_offsets = np.concatenate([[0], np.cumsum(pair_sizes**2)])
    betas = np.zeros(beta_offsets[-1])
    grams = np.empty(gram_offsets[-1], np.float32)
    remaining = np.arange(points.shape[1])
    eliminated = []
    while len(remaining):
        columns = _eliminate_columns(
            points,
            compute_pairwise(points, linear=True),
            problem.offsets,
            pairs,
            beta_offsets,
            gram_offsets,
            betas,
            grams,
            float(C),
            float(step),
            tol,
            int(len(remaining) * REPACK_FRACTION),
            keep,
        )
        eliminated.append(remaining[columns])
        retained = np.delete(np.arange(len(remaining)), columns)
        remaining = remaining[retained]
        points = points.take(retained, axis=1)
    return np.concatenate([remaining, *eliminated])[::-1].copy()


@kernel()
def _eliminate_columns(
    points: Float32Array,
    full_gram: Float32Array,
    offsets: Int64Array,
    pairs: Int64Array,
    beta_offsets: Int64Array,
    gram_offsets: Int64Array,
    betas: Float64Array,
    grams: Float32Array,
    cost: float,
    step: float,
    tol: float,
    max_remaining: int,
    keep: int,
) -> Int64Array:
    """Eliminate columns until at most ``max_remaining`` remain, and return them in the order of elimination."""
    column_count = points.shape[1]
    gradients = np.empty(len(betas))
    applied_betas = np.zeros(len(betas))
    weights = np.zeros((len(pairs), column_count))
    importance = np.zeros(column_count)
    order = np.empty(column_count, np.int64)
    eliminated_count = 0
    downdated_count = 0
    while column_count - eliminated_count > max_remaining:
        for p in range(len(pairs)):
            indices, signs = select_pair(offsets, pairs[p, 0], pairs[p, 1])
            size = len(indices)
            span = slice(beta_offsets[p], beta_offsets[p + 1])
            gram = grams[gram_offsets[p] : gram_offsets[p + 1]].reshape(size, size)
            beta = betas[span]
            gradient = gradients[span]
            pair_weights = weights[p]
            if eliminated_count == 0:
                for i in range(size):
                    gradient[i] = signs[i]
                    for k in range(size):
                        gram[i, k] = full_gram[indices[i], indices[k]]
                        gradient[i] -= gram[i, k] * beta[k]
            column = np.empty(size, np.float32)
            for feature in order[downdated_count:eliminated_count]:
                for i in range(size):
                    column[i] = points[indices[i], feature]
                    gradient[i] += points[indices[i], feature] * pair_weights[feature]
                for i in range(size):
                    row = gram[i]
                    factor = column[i]
                    for k in range(size):
                        row[k] -= factor * column[k]
            lower, upper = make_bounds(signs, cost, cost)
            solve_dual(gram, lower, upper, beta, gradient, tol)
            _update_weights(points, indices, beta, applied_betas[span], pair_weights)
        for f in range(column_count):
            importance[f] = 0.0
        for p in range(len(pairs)):
            for f in range(column_count):
                importance[f] += weights[p, f] ** 2
        for feature in order[:eliminated_count]:
            importance[feature] = np.inf
        remaining_count = column_count - eliminated_count
        downdated_count = eliminated_count
        round_size = remaining_count
        if remaining_count > keep:
            round_size = min(max(1, int(step if step >= 1 else step * remaining_count)), remaining_count - keep)
        for _ in range(round_size):
            min_index = 0
            for f in range(column_count):
                if importance[f] < importance[min_index]:
                    min_index = f
            order[eliminated_count] = min_index
            importance[min_index] = np.inf
            eliminated_count += 1
    return order[:eliminated_count]


@kernel(fastmath={"contract"})
def _update_weights(
    points: Float32Array, indices: Int64Array, beta: Float64Array, applied_beta: Float64Array, weights: Float64Array
) -> None:
    """Update ``weights`` from ``applied_beta`` to ``beta``. The loop is memory-bound, so it adds four rows at once."""
    rows = np.zeros(len(beta) + 3, np.int64)
    deltas = np.zeros(len(beta) + 3)
    changed_count = 0
    for i in range(len(beta)):
        if beta[i] != applied_beta[i]:
            rows[changed_count] = indices[i]
            deltas[changed_count] = beta[i] - applied_beta[i]
            applied_beta[i] = beta[i]
            changed_count += 1
    for k in range(0, changed_count, 4):
        row_0 = points[rows[k]]
        row_1 = points[rows[k + 1]]
        row_2 = points[rows[k + 2]]
        row_3 = points[rows[k + 3]]
        delta_0 = deltas[k]
        delta_1 = deltas[k + 1]
        delta_2 = deltas[k + 2]
        delta_3 = deltas[k + 3]
        for f in range(len(weights)):
            weights[f] += delta_0 * row_0[f] + delta_1 * row_1[f] + delta_2 * row_2[f] + delta_3 * row_3[f]
