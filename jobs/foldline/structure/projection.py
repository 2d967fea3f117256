"""Linear discriminant analysis, which maps embeddings to a space where homologs have a high cosine similarity."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class LdaProjection:
    """The affine map ``(rows - shift) * scale @ matrix``.

    Attributes
    ----------
    shift, scale : numpy.ndarray
        The mean and the reciprocal standard deviation of each input column.
    matrix : numpy.ndarray
        Input columns × discriminant directions.
    """

    shift: NDArray[np.float32]
    scale: NDArray[np.float32]
    matrix: NDArray[np.float32]

    @classmethod
    def fit(cls, rows: NDArray[Any], labels: NDArray[np.str_], dimension: int, shrinkage: float) -> Self:
        """Find the directions that best separate the labels.

        Parameters
        ----------
        rows : numpy.ndarray
            Samples × columns.
        labels : numpy.ndarray
            Each sample's superfamily.
        dimension : int
            The maximum number of directions.
        shrinkage : float
            The multiple of its mean diagonal that is added to the diagonal of the within-class scatter matrix.

        Returns
        -------
        LdaProjection
        """
        from scipy.linalg import cholesky, eigh, solve_triangular

        order = np.argsort(labels, kind="stable")
        data = rows[order].astype(np.float32)
        shift = data.mean(axis=0)
        data -= shift
        scale = 1 / np.sqrt(np.einsum("ij,ij->j", data, data) / len(data) + np.float32(1e-6))
        data *= scale
        data /= np.sqrt(np.einsum("ij,ij->i", data, data))[:, None]
        groups = np.split(data, find_run_starts(labels[order])[1:])
        # The fourth root weights large superfamilies above small ones, but less than in proportion to their size.
        between = np.stack([group.mean(axis=0) * len(group) ** 0.25 for group in groups], axis=1)
        for group in groups:
            group -= group.mean(axis=0)
        within = data.T @ data
        within[np.diag_indices(len(within))] += shrinkage * within.trace() / len(within)
        factor = cholesky(within, lower=True, overwrite_a=True)
        between = solve_triangular(factor, between, lower=True)
        eigenvalues, eigenvectors = eigh(between.T @ between, driver="evd")
        largest = slice(-min(dimension, len(groups) - 1, len(between)), None)
        directions = between @ eigenvectors[:, largest] / np.sqrt(eigenvalues[largest])
        return cls(shift, scale, solve_triangular(factor, directions, lower=True, trans="T"))

    def transform(self, rows: NDArray[Any]) -> NDArray[np.float32]:
        """Project rows to unit vectors.

        Parameters
        ----------
        rows : numpy.ndarray
            Samples × columns.

        Returns
        -------
        numpy.ndarray
            Samples × directions.
        """
        return normalize_rows(self.standardize_rows(rows) @ self.matrix)

    def standardize_rows(self, rows: NDArray[Any]) -> NDArray[np.float32]:
        """Apply the part of the map that precedes :attr:`matrix`."""
        return np.asarray((rows - self.shift) * self.scale, np.float32)


def normalize_rows(rows: NDArray[Any]) -> NDArray[np.float32]:
    """Scale each row to unit length. A row of zeros stays zero."""
    return np.asarray(rows / (np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None] + 1e-12), np.float32)


def find_run_starts(values: NDArray[Any]) -> NDArray[np.int64]:
    """Return the index at which each run of equal values starts.

    Examples
    --------
    >>> find_run_starts(np.array(list("aabccc"))).tolist()
    [0, 2, 3]
    """
    is_start = np.ones(len(values), bool)
    is_start[1:] = values[1:] != values[:-1]
    return np.flatnonzero(is_start)
