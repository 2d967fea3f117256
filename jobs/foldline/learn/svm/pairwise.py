"""Pairwise squared distances or dot products, computed once and shared by all fits on a feature matrix."""

import threading
import uuid
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.arrays import Float32Array, Int64Array

MAX_DENSE_ROWS = 20_000
"""The largest row count whose pairwise matrix is held in memory (1.6 GB). LIBSVM fits larger sets."""
_BLOCK_ROWS = 256


def compute_pairwise(points: NDArray[Any], others: NDArray[Any] | None = None, *, linear: bool = False) -> Float32Array:
    """Compute squared Euclidean distances or dot products, in double precision.

    Parameters
    ----------
    points
        Points × features.
    others
        A second set of points. By default, ``points`` itself.
    linear
        Compute dot products instead of squared distances.

    Returns
    -------
    ndarray
        ``len(points)`` × ``len(others)``, in single precision.
    """
    right = np.asarray(points if others is None else others, np.float64)
    right_norms = np.einsum("ij,ij->i", right, right)
    pairwise = np.empty((len(points), len(right)), np.float32)
    for start in range(0, len(points), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        columns = slice(rows.stop if others is None else None)
        left = np.asarray(points[rows], np.float64)  # by block, or each prediction task would copy a whole model
        block = left @ right[columns].T
        if not linear:
            block *= -2
            block += np.einsum("ij,ij->i", left, left)[:, None] + right_norms[columns]
            np.maximum(block, 0, out=block)
        pairwise[rows, columns] = block
        if others is None:
            pairwise[columns, rows] = pairwise[rows, columns].T
    return pairwise


@dataclass(eq=False)
class PairwiseCache:
    """A feature matrix with its lazily computed pairwise matrices. Thread-safe and picklable."""

    matrix: NDArray[Any]
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Identifies the matrix across processes."""
    _matrices: dict[bool, Float32Array] = field(default_factory=dict)
    _lock: Any = field(default_factory=threading.Lock)

    @property
    def is_dense(self) -> bool:
        """Whether a pairwise matrix fits in memory."""
        return len(self.matrix) <= MAX_DENSE_ROWS

    def get_pairwise(self, linear: bool) -> Float32Array:
        """Return ``compute_pairwise(matrix, linear=linear)``, computing it on the first call."""
        with self._lock:
            if linear not in self._matrices:
                self._matrices[linear] = compute_pairwise(self.matrix, linear=linear)
            return self._matrices[linear]

    def __reduce__(self) -> tuple[Any, ...]:
        return PairwiseCache, (self.matrix, self.token, self._matrices)

    def __sizeof__(self) -> int:
        return self.matrix.nbytes + sum(pairwise.nbytes for pairwise in list(self._matrices.values()))


@dataclass(frozen=True, eq=False)
class PairwiseRows:
    """A view of some rows of a feature matrix. All views of one matrix share its pairwise distances.

    Indexing by rows gives another view, so a cross-validation splitter copies no features. An estimator that does not
    know this class reads it as an array.

    Examples
    --------
    >>> rows = PairwiseRows.from_matrix(np.arange(6.0).reshape(3, 2))
    >>> subset = rows[[2, 0]]
    >>> subset.cache is rows.cache, np.asarray(subset).tolist()
    (True, [[4.0, 5.0], [0.0, 1.0]])
    """

    cache: PairwiseCache
    indices: Int64Array

    @classmethod
    def from_matrix(cls, matrix: NDArray[Any]) -> Self:
        """Create the view of all rows of ``matrix``, with an empty cache."""
        return cls(PairwiseCache(matrix), np.arange(len(matrix)))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indices), self.cache.matrix.shape[1]

    @property
    def ndim(self) -> int:
        return 2

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.cache.matrix.dtype

    def precompute(self, linear: bool = False) -> Self:
        """Fill the cache now, so that copies sent to other workers include the pairwise matrix. Returns this view."""
        if self.cache.is_dense:
            self.cache.get_pairwise(linear)
        return self

    def take(self, indices: Any, axis: int = 0) -> Self:
        """Return the view of the rows at ``indices``. ``axis`` must be 0."""
        if axis != 0:
            raise IndexError(f"PairwiseRows can be indexed by rows only, not along axis {axis}")
        return type(self)(self.cache, np.atleast_1d(self.indices[indices]))

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, key: Any) -> Self:
        rows = key
        if isinstance(key, tuple):
            rows, *columns = key
            if columns not in ([Ellipsis], [slice(None)]):
                raise IndexError(f"PairwiseRows can be indexed by rows only, not by {key!r}")
        return self.take(rows)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.cache.matrix[self.indices], dtype)

    def __dask_tokenize__(self) -> tuple[str, bytes]:
        return self.cache.token, self.indices.tobytes()

    def __sizeof__(self) -> int:
        """Report the cache's size: Dask moves a task to its data only if the data is large."""
        return self.cache.__sizeof__()
