"""Sums along a chain, of a profile's columns or of residue properties, from which most families are built."""

from collections.abc import Iterable
from itertools import product

import numpy as np

from foldline.features.arrays import Array, divide_or_zero
from foldline.schemas.errors import InputError
from foldline.schemas.proteins import Proteins


def require_input(matrix: Array | None, description: str) -> Array:
    """Copy an optional input of a batch to the layout that the kernels take.

    Parameters
    ----------
    matrix
        A field of ``Proteins``.
    description
        What the field holds, for the error that is raised if it is None.

    Returns
    -------
    numpy.ndarray
        A writable, C-ordered float64 copy.
    """
    if matrix is None:
        raise InputError(f"these features need {description}, which the proteins do not have")
    return np.array(matrix, np.float64, order="C")


def get_log_odds(proteins: Proteins) -> Array:
    """Return a float64 copy of the PSSM scores of ``proteins``, residues × 20."""
    return require_input(proteins.scores, "a PSSM")


def get_ss_probabilities(proteins: Proteins) -> Array:
    """Return a float64 copy of the predicted secondary structure of ``proteins``, residues × 3."""
    return require_input(proteins.ss, "predicted secondary structure")


def get_protein_indices(proteins: Proteins) -> Array:
    """Return, for each residue of ``proteins``, the index of its protein."""
    return np.repeat(np.arange(len(proteins)), proteins.lengths)


def sum_by_group(values: Array, groups: Array, group_count: int) -> Array:
    """Sum rows by group.

    Parameters
    ----------
    values
        Rows × columns.
    groups
        The group index of each row.
    group_count
        The number of groups.

    Returns
    -------
    numpy.ndarray
        Groups × columns.
    """
    from foldline.features import kernels

    sums = np.zeros((group_count, values.shape[1]))
    kernels.accumulate_groups(np.ascontiguousarray(values, np.float64), groups, sums)
    return sums


def sum_columns(proteins: Proteins, values: Array) -> Array:
    """Sum ``values`` (residues × columns) over each of ``proteins``."""
    return sum_by_group(values, get_protein_indices(proteins), len(proteins))


def average_columns(proteins: Proteins, values: Array) -> Array:
    """Average ``values`` (residues × columns) over each of ``proteins``."""
    return divide_or_zero(sum_columns(proteins, values), proteins.lengths[:, None])


def list_column_pairs(column_count: int) -> list[tuple[int, int]]:
    """Return all ordered pairs of ``column_count`` column indices. The second varies fastest."""
    return list(product(range(column_count), range(column_count)))


def compute_lagged_means(
    offsets: Array,
    values: Array,
    lags: Iterable[int],
    *,
    rows: Array | None = None,
    pairs: list[tuple[int, int]] | None = None,
    centered: bool = False,
    differences: bool = False,
) -> Array:
    """Average ``x[i] * y[i + lag]`` over each chain, for pairs of columns ``x`` and ``y``.

    Parameters
    ----------
    offsets
        The boundaries of the chains.
    values
        Residues × columns, or a table that ``rows`` indexes.
    lags
        Consecutive lags. One that is at least a chain's length gives 0.
    rows
        Each residue's row of ``values``.
    pairs
        The column indices of ``x`` and ``y``. By default each column is paired with itself.
    centered
        Whether to subtract each chain's column means first.
    differences
        Whether to average ``(x[i] - y[i + lag]) ** 2`` instead.

    Returns
    -------
    numpy.ndarray
        Chains × pairs × lags.

    Examples
    --------
    >>> compute_lagged_means(np.array([0, 3]), np.array([[1.0], [2.0], [4.0]]), [1, 2, 3]).tolist()
    [[[5.0, 4.0, 0.0]]]
    """
    from foldline.features import kernels

    lag_array = np.array(list(lags), np.int64)
    column_pairs = np.array(pairs or [(column, column) for column in range(values.shape[1])], np.int64)
    row_indices = np.arange(len(values)) if rows is None else rows.astype(np.int64)
    values = np.ascontiguousarray(values, np.float64)
    sums = np.zeros((len(offsets) - 1, len(column_pairs), len(lag_array)))
    kernels.sum_lagged_products(values, row_indices, offsets, column_pairs, lag_array[0], centered, differences, sums)
    sums /= np.maximum(np.diff(offsets)[:, None, None] - lag_array, 1)
    return sums
