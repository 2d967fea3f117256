"""Kernel ridge regression with an RBF kernel, for numeric targets, classes and labels.

Classes and labels are fitted as targets of +1 and -1, which makes it a least-squares SVM. One factorization serves all
outputs, so the cost hardly grows with the number of classes.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from sklearn.base import BaseEstimator

from foldline.learn.kernel_model import BLOCK_ROWS, KernelModel, compute_rbf_kernel
from foldline.learn.svm.estimators import resolve_gamma
from foldline.learn.svm.pairwise import PairwiseRows
from foldline.learn.target_transform import TargetTransform
from foldline.schemas.arrays import Float32Array, Float64Array

MAX_LANDMARKS = 4096
_INITIAL_JITTER = 1e-6
"""The fraction of the mean diagonal entry that absorbs the rounding error of single-precision sums."""


class KernelRidgePath(BaseEstimator):  # type: ignore[misc]
    """Exact kernel ridge regression at several penalties, which share one kernel matrix.

    Parameters
    ----------
    alphas : sequence of float
        The L2 penalties.
    gamma : float or str
        As in ``SVMClassifier``, but ``scale`` is one over the sum of the features' variances, which does not depend on
        their means.
    target_transform : {"none", "rank", "log"}
        Fit the ranks or the shifted logarithms of a numeric target. Predictions are mapped back to its units.

    Attributes
    ----------
    model_ : KernelModel
        The fit at the first penalty.
    """

    def __init__(
        self, alphas: Sequence[float] = (1.0,), *, gamma: float | str = "scale", target_transform: str = "none"
    ) -> None:
        self.alphas = alphas
        self.gamma = gamma
        self.target_transform = target_transform

    def fit(self, X: Any, y: NDArray[Any]) -> Self:
        """Fit the path.

        Parameters
        ----------
        X : ndarray or PairwiseRows
            Samples × features.
        y : ndarray
            Floats, class indices from 0, or a boolean matrix with a column per label.

        Returns
        -------
        KernelRidgePath
        """
        self.points_ = X if isinstance(X, PairwiseRows) else PairwiseRows.from_matrix(np.asarray(X))
        self.gamma_ = _resolve_gamma(self.gamma, self.points_)
        self.transform_ = TargetTransform.from_target(y, self.target_transform) if y.dtype.kind == "f" else None
        targets = encode_outputs(y, int(y.max()) + 1)
        if self.transform_ is not None:
            targets = self.transform_.apply(targets)
        means = targets.mean(axis=0)
        self.intercepts_ = _lower_label_thresholds(means) if y.ndim == 2 else means
        kernel = self._compute_kernel(self.points_)
        self.weights_ = [_solve_penalized(kernel, alpha, targets - means) for alpha in self.alphas]
        return self

    @property
    def model_(self) -> KernelModel:
        landmarks = np.asarray(self.points_, np.float32)
        return KernelModel(landmarks, self.weights_[0], self.intercepts_, self.gamma_, self.transform_)

    def compute_path_scores(self, X: Any) -> list[Float64Array]:
        """Return the scores of ``X``, samples × outputs, at each penalty."""
        kernel = self._compute_kernel(X).astype(np.float64)
        path_scores = [kernel @ weights + self.intercepts_ for weights in self.weights_]
        if self.transform_ is None:
            return path_scores
        return [self.transform_.invert(scores) for scores in path_scores]

    def _compute_kernel(self, X: Any) -> Float32Array:
        """Return the kernel between ``X`` and the training points, from their shared distances if they have any."""
        cache = self.points_.cache
        if not isinstance(X, PairwiseRows) or X.cache.token != cache.token:
            return compute_rbf_kernel(np.asarray(X), np.asarray(self.points_, np.float32), self.gamma_)
        kernel: Float32Array = cache.get_pairwise(False)[X.indices].take(self.points_.indices, axis=1)
        kernel *= np.float32(-self.gamma_)
        np.maximum(kernel, -30, out=kernel)
        np.exp(kernel, out=kernel)
        return kernel

    def __sizeof__(self) -> int:
        """Count the training data, so that Dask scores a fitted path on the worker that holds it."""
        return self.points_.__sizeof__() if hasattr(self, "points_") else 0


class NystroemRidge(BaseEstimator):  # type: ignore[misc]
    """Kernel ridge regression restricted to the span of some landmarks, fitted one block of samples at a time.

    ``partial_fit`` adds a block to the normal equations, so memory does not grow with the number of samples and one
    pass gives the exact solution.

    Parameters
    ----------
    template : KernelModel
        The landmarks, gamma and target transform; usually an exact fit on a sample.
    alpha : float
        The L2 penalty.
    output_count : int
        The number of classes or labels; 1 for a numeric target.
    """

    def __init__(self, template: KernelModel, alpha: float, output_count: int) -> None:
        self.template = template
        self.alpha = alpha
        self.output_count = output_count

    def fit(self, X: NDArray[Any], y: NDArray[Any]) -> Self:
        """Discard earlier blocks, then call ``partial_fit``."""
        self._initialize_sums()
        return self.partial_fit(X, y)

    def partial_fit(self, X: NDArray[Any], y: NDArray[Any]) -> Self:
        """Add a block of samples. The parameters are those of ``KernelRidgePath.fit``."""
        template = self.template
        targets = encode_outputs(y, self.output_count)
        if template.target_transform is not None:
            targets = template.target_transform.apply(targets)
        if not hasattr(self, "sample_count_"):
            self._initialize_sums()
        for start in range(0, len(X), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            kernel = compute_rbf_kernel(X[rows], template.landmarks, template.gamma)
            kernel -= self.kernel_shift_
            self.kernel_products_ += kernel.T @ kernel
            self.target_products_ += kernel.T @ targets[rows].astype(np.float32)
            self.kernel_sums_ += kernel.sum(axis=0, dtype=np.float64)
        self.target_sums_ += targets.sum(axis=0)
        self.sample_count_ += len(X)
        self.is_multilabel_ = y.ndim == 2
        return self

    def solve_model(self) -> KernelModel:
        """Solve the normal equations of all blocks so far."""
        template = self.template
        kernel_means = self.kernel_sums_ / self.sample_count_
        target_means = self.target_sums_ / self.sample_count_
        covariance = self.kernel_products_ - np.outer(self.kernel_sums_, kernel_means)
        jitter = _INITIAL_JITTER * (float(covariance.diagonal().mean()) + self.alpha)
        covariance += self.alpha * compute_rbf_kernel(template.landmarks, template.landmarks, template.gamma)
        weights = _solve_penalized(
            covariance, jitter, self.target_products_ - np.outer(self.kernel_sums_, target_means)
        )
        intercepts = _lower_label_thresholds(target_means) if self.is_multilabel_ else target_means
        intercepts = intercepts - (kernel_means + self.kernel_shift_) @ weights
        return KernelModel(template.landmarks, weights, intercepts, template.gamma, template.target_transform)

    def _initialize_sums(self) -> None:
        landmarks = self.template.landmarks
        # Kernel columns are nearly centred before they are multiplied, which keeps single precision sufficient.
        sample = landmarks[:: max(1, len(landmarks) // 256)]
        self.kernel_shift_ = compute_rbf_kernel(sample, landmarks, self.template.gamma).mean(axis=0)
        self.kernel_products_ = np.zeros((len(landmarks), len(landmarks)))
        self.target_products_ = np.zeros((len(landmarks), self.output_count))
        self.kernel_sums_ = np.zeros(len(landmarks))
        self.target_sums_ = np.zeros(self.output_count)
        self.sample_count_ = 0

    def __sizeof__(self) -> int:
        return self.template.landmarks.nbytes + 8 * len(self.template.landmarks) ** 2


def encode_outputs(y: NDArray[Any], class_count: int) -> Float64Array:
    """Return a column of floats as it is, and classes or labels as columns of +1 and -1.

    >>> encode_outputs(np.array([1, 0]), 2).tolist()
    [[-1.0, 1.0], [1.0, -1.0]]
    """
    if y.dtype.kind == "f":
        return np.asarray(y, np.float64).reshape(len(y), 1)
    is_member = y if y.ndim == 2 else y[:, None] == np.arange(class_count)
    return np.where(is_member, 1.0, -1.0)


def _lower_label_thresholds(target_means: Float64Array) -> Float64Array:
    """Return intercepts that predict a rare label from a probability halfway between its frequency and one half.

    Least squares estimates the probability itself, which for a rare label would almost never reach one half.
    """
    return np.asarray(target_means - np.minimum(target_means, 0) / 2)


def _resolve_gamma(gamma: float | str, points: PairwiseRows) -> float:
    if gamma != "scale":
        return resolve_gamma(gamma, points)
    total_variance = float(np.asarray(points).var(axis=0, dtype=np.float64).sum())
    return 1 / total_variance if total_variance else 1.0


def _solve_penalized(matrix: NDArray[Any], penalty: float, targets: Float64Array) -> Float64Array:
    """Solve ``(matrix + penalty * I) @ weights = targets``, raising the penalty if rounding left it indefinite."""
    while True:
        penalized = matrix.copy()
        penalized.flat[:: len(matrix) + 1] += penalty
        try:
            factor = cho_factor(penalized.T, lower=True, overwrite_a=True, check_finite=False)
        except LinAlgError:
            if penalty > 1e12:
                raise
            penalty *= 10
        else:
            return np.asarray(cho_solve(factor, targets.astype(matrix.dtype), check_finite=False), np.float64)
