"""Stratified cross-validation folds that keep groups whole.

scikit-learn's ``StratifiedGroupKFold`` loops over all groups in Python and refuses classes smaller than the fold count.
"""

import numpy as np

from foldline.schemas.arrays import Int64Array

Split = tuple[Int64Array, Int64Array]
"""Training rows and test rows."""


def assign_folds(y: Int64Array, groups: Int64Array, count: int, seed: int | list[int]) -> Int64Array:
    """Assign each row to a fold.

    Groups are visited in random order, larger first. Each goes to the fold that has the fewest rows of its strata.

    Parameters
    ----------
    y : ndarray of int
        Each row's stratum, from 0.
    groups : ndarray of int
        Each row's group.
    count : int
        The number of folds. With fewer groups than this, each group is a fold.
    seed : int or list of int
        The seed of the random order.

    Returns
    -------
    ndarray of int
        Each row's fold, from 0.

    Examples
    --------
    >>> np.bincount(assign_folds(np.arange(12) % 2, np.arange(12) // 2, 3, seed=0)).tolist()
    [4, 4, 4]
    """
    _, group_indices, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
    fold_count = min(count, len(group_sizes))
    row_weights = 1 / np.bincount(y)[y]
    group_order = np.random.default_rng(seed).permutation(len(group_sizes))
    group_order = group_order[np.argsort(-group_sizes[group_order], kind="stable")]
    rows_by_group = np.argsort(group_indices, kind="stable")
    group_ends = np.cumsum(group_sizes)

    stratum_counts = np.zeros((y.max() + 1, fold_count))
    fold_sizes = np.zeros(fold_count)
    folds = np.empty(len(y), np.int64)
    size_weight = 0.5 / len(y) ** 2  # ties go to the smallest fold, so that none stays empty
    for group in group_order[group_sizes[group_order] > 1]:
        rows = rows_by_group[group_ends[group] - group_sizes[group] : group_ends[group]]
        costs = (row_weights[rows, None] * stratum_counts[y[rows]]).sum(axis=0) + size_weight * fold_sizes
        fold = costs.argmin()
        folds[rows] = fold
        np.add.at(stratum_counts[:, fold], y[rows], 1)
        fold_sizes[fold] += len(rows)

    # Groups of one row are assigned a stratum at a time, without a loop over the rows.
    singletons = rows_by_group[group_ends[group_order[group_sizes[group_order] == 1]] - 1]
    for stratum in np.unique(y[singletons]):
        rows = singletons[y[singletons] == stratum]
        slot_costs = stratum_counts[stratum] + fold_sizes / (len(y) + 1) + np.arange(len(rows))[:, None]
        folds[rows] = np.argsort(slot_costs, axis=None, kind="stable")[: len(rows)] % fold_count
        fold_sizes += np.bincount(folds[rows], minlength=fold_count)
    return folds


def create_splits(
    rows: Int64Array, y: Int64Array, groups: Int64Array, count: int, seed: int | list[int]
) -> list[Split]:
    """Split some rows into cross-validation folds.

    Parameters
    ----------
    rows : ndarray of int
        The rows to split, as indices into ``y`` and ``groups``.
    y, groups, count, seed
        As in ``assign_folds``.

    Returns
    -------
    list of tuple
        The training rows and test rows of each fold; empty if ``rows`` are all in one group.
    """
    folds = assign_folds(y[rows], groups[rows], count, seed)
    if not folds.any():
        return []
    return [(rows[folds != fold], rows[folds == fold]) for fold in range(folds.max() + 1)]


def merge_groups(first: Int64Array, second: Int64Array) -> Int64Array:
    """Join two groupings of the same rows, so that rows that share a group in either share one in the result.

    Parameters
    ----------
    first, second : ndarray of int
        Each row's non-negative group.

    Returns
    -------
    ndarray of int
        Each row's merged group, from 0.

    Examples
    --------
    >>> merge_groups(np.array([0, 0, 1, 2]), np.array([0, 1, 1, 2])).tolist()
    [0, 0, 0, 1]
    """
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    offset = first.max() + 1
    node_count = offset + second.max() + 1
    edges = coo_matrix((np.ones(len(first), bool), (first, offset + second)), (node_count, node_count))
    _, components = connected_components(edges, directed=False)
    return np.unique(components[first], return_inverse=True)[1]
