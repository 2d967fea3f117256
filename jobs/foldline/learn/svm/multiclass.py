"""Reductions to binary SVMs: one-versus-one, one-versus-rest, and one SVM for each label of a multi-label target."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from foldline.learn.svm.class_pairs import count_path_votes, fit_pair_paths
from foldline.learn.svm.jackknife import count_jackknife_votes
from foldline.learn.svm.kernel_matrix import compute_kernel_block
from foldline.learn.svm.solver import make_bounds, solve_dual
from foldline.schemas.arrays import BoolArray, Float32Array, Float64Array, Int64Array

TIE_BREAK = 1e-6


@dataclass(frozen=True, eq=False)
class MulticlassProblem(ABC):
    """Training points sorted by class, as the compiled loops take them.

    In all methods ``gamma`` is 0 for the linear kernel, and ``costs`` holds C for each class; for a path it is
    steps × classes, in ascending order.
    """

    rows: Int64Array
    """The points' indices in the feature matrix and its pairwise matrix."""
    offsets: Int64Array
    """Class ``c`` is ``rows[offsets[c]:offsets[c + 1]]``."""
    order: Int64Array
    """The permutation that sorted the points."""
    classes: NDArray[Any]

    @classmethod
    def from_labels(cls, rows: Int64Array, labels: NDArray[Any]) -> Self:
        """Sort the points ``rows`` by their ``labels``, which has one entry for each."""
        classes, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        order = np.argsort(codes, kind="stable")
        return cls(rows[order], np.concatenate([[0], np.cumsum(counts)]), order, classes)

    @property
    def class_sizes(self) -> Int64Array:
        return np.diff(self.offsets)

    @property
    def codes(self) -> Int64Array:
        """The index in ``classes`` of each of ``rows``."""
        return np.repeat(np.arange(len(self.classes)), self.class_sizes)

    def compute_class_weights(
        self, class_weight: str | Mapping[Any, float] | None, excluded_code: int | None = None
    ) -> Float64Array:
        """Compute each class's multiplier of C.

        Parameters
        ----------
        class_weight
            ``"balanced"``, weights by label, or None.
        excluded_code
            A class of which one point is left out, and so not counted by ``"balanced"``.

        Returns
        -------
        ndarray
        """
        if class_weight == "balanced":
            sizes = self.class_sizes - (np.arange(len(self.classes)) == excluded_code)
            return np.asarray(sizes.sum() / (np.count_nonzero(sizes) * np.maximum(sizes, 1)))
        weights = class_weight if isinstance(class_weight, Mapping) else {}
        return np.array([weights.get(label, 1.0) for label in self.classes.tolist()], np.float64)

    @abstractmethod
    def fit_path(
        self, pairwise: Float32Array, gamma: float, costs: Float64Array, tol: float
    ) -> tuple[Float64Array, Float64Array]:
        """Return ``alpha`` (steps × classes × points) and ``bias`` (steps × classes × classes)."""

    @abstractmethod
    def fit_with_libsvm(
        self, matrix: NDArray[Any], gamma: float, costs: Float64Array, tol: float
    ) -> tuple[Float64Array, Float64Array]:
        """Return ``alpha`` and ``bias`` of one step, without holding a pairwise matrix."""

    @abstractmethod
    def compute_jackknife_scores(
        self, pairwise: Float32Array, gamma: float, costs: Float64Array, tol: float, test_indices: Int64Array
    ) -> Float64Array:
        """Return the leave-one-out scores (points × classes) of the points ``rows[test_indices]``."""

    @staticmethod
    @abstractmethod
    def compute_scores(
        cross_kernel: Float32Array, offsets: Int64Array, alpha: Float64Array, bias: Float64Array
    ) -> Float64Array:
        """Return steps × test points × classes from a path's solution and a training × test kernel block."""


class OneVsOneProblem(MulticlassProblem):
    """One SVM for each pair of classes, with ``alpha`` and ``bias`` as in ``class_pairs``.

    A class's score is its smallest margin against another class.
    """

    def fit_path(
        self, pairwise: Float32Array, gamma: float, costs: Float64Array, tol: float
    ) -> tuple[Float64Array, Float64Array]:
        alpha, bias = _allocate_solution(self, len(costs))
        fit_pair_paths(pairwise, self.rows, self.offsets, gamma, costs, tol, self._allocate_buffer(), alpha, bias)
        return alpha, bias

    def fit_with_libsvm(
        self, matrix: NDArray[Any], gamma: float, costs: Float64Array, tol: float
    ) -> tuple[Float64Array, Float64Array]:
        class_count = len(self.classes)
        codes = self.codes
        (alpha,), (bias,) = _allocate_solution(self, 1)
        svc = _fit_svc(matrix[self.rows], codes, gamma, costs, tol)
        opponents = np.arange(class_count - 1)[:, None]
        alpha[opponents + (opponents >= codes[svc.support_]), svc.support_] = np.abs(svc.dual_coef_)
        bias[np.triu_indices(class_count, 1)] = svc.intercept_ * (-1 if class_count == 2 else 1)
        return alpha, bias

    def compute_jackknife_scores(
        self, pairwise: Float32Array, gamma: float, costs: Float64Array, tol: float, test_indices: Int64Array
    ) -> Float64Array:
        votes = np.zeros((len(self.classes), len(test_indices)), np.int64)
        min_margins = np.full(votes.shape, np.inf)
        buffer = self._allocate_buffer()
        count_jackknife_votes(
            pairwise, self.rows, self.offsets, gamma, costs, tol, buffer, test_indices, votes, min_margins
        )
        return _convert_votes(votes, min_margins)

    @staticmethod
    def compute_scores(
        cross_kernel: Float32Array, offsets: Int64Array, alpha: Float64Array, bias: Float64Array
    ) -> Float64Array:
        votes = np.zeros((*alpha.shape[:2], cross_kernel.shape[1]), np.int64)
        min_margins = np.full(votes.shape, np.inf)
        count_path_votes(cross_kernel, offsets, alpha, bias, votes, min_margins)
        return np.stack(list(map(_convert_votes, votes, min_margins)))

    def _allocate_buffer(self) -> Float32Array:
        """Allocate memory for the kernel matrix of the largest pair."""
        return np.empty(int(np.sort(self.class_sizes)[-2:].sum()) ** 2, np.float32)


class OneVsRestProblem(MulticlassProblem):
    """One SVM for each class against all others, which is more accurate with many small classes.

    ``alpha[c, i]`` is the signed weight of point ``i`` in the SVM of class ``c``, and ``bias[c, c]`` is its bias.
    """

    def fit_path(
        self, pairwise: Float32Array, gamma: float, costs: Float64Array, tol: float
    ) -> tuple[Float64Array, Float64Array]:
        gram = compute_kernel_block(pairwise, self.rows, self.rows, gamma)
        alpha, bias = _allocate_solution(self, len(costs))
        for code in range(len(self.classes)):
            signs = np.where(self._get_members(code), 1.0, -1.0)
            beta = np.zeros(len(signs))
            gradient = signs.copy()
            for step, step_costs in enumerate(costs):  # C ascends, so the previous solution is feasible
                lower, upper = make_bounds(signs, *self._get_binary_costs(step_costs, code))
                bias[step, code, code] = solve_dual(gram, lower, upper, beta, gradient, tol)
                alpha[step, code] = beta
        return alpha, bias

    def fit_with_libsvm(
        self, matrix: NDArray[Any], gamma: float, costs: Float64Array, tol: float
    ) -> tuple[Float64Array, Float64Array]:
        (alpha,), (bias,) = _allocate_solution(self, 1)
        points = np.asarray(matrix[self.rows], np.float64)
        for code in range(len(self.classes)):
            is_member = self._get_members(code).astype(np.int64)
            svc = _fit_svc(points, is_member, gamma, self._get_binary_costs(costs, code)[::-1], tol)
            alpha[code, svc.support_] = svc.dual_coef_[0]
            bias[code, code] = svc.intercept_[0]
        return alpha, bias

    def compute_jackknife_scores(
        self, pairwise: Float32Array, gamma: float, costs: Float64Array, tol: float, test_indices: Int64Array
    ) -> Float64Array:
        scores = np.empty((len(test_indices), len(self.classes)))
        for code in range(len(self.classes)):
            binary = OneVsOneProblem.from_labels(self.rows, ~self._get_members(code))
            sorted_indices = np.argsort(binary.order)[test_indices]
            binary_costs = self._get_binary_costs(costs, code)
            scores[:, code] = binary.compute_jackknife_scores(pairwise, gamma, binary_costs, tol, sorted_indices)[:, 0]
        return scores

    @staticmethod
    def compute_scores(
        cross_kernel: Float32Array, offsets: Int64Array, alpha: Float64Array, bias: Float64Array
    ) -> Float64Array:
        margins = alpha @ cross_kernel.astype(np.float64)
        return np.asarray(margins.transpose(0, 2, 1) + bias.diagonal(axis1=1, axis2=2)[:, None])

    def _get_members(self, code: int) -> BoolArray:
        return np.asarray(self.codes == code)

    def _get_binary_costs(self, costs: Float64Array, code: int) -> Float64Array:
        """Return C of one class, and the mean C of the other classes."""
        return np.array([costs[code], np.delete(costs, code).mean()])


@dataclass(frozen=True, eq=False)
class MultilabelProblem(OneVsRestProblem):
    """One SVM for each column of an indicator matrix. Each label has two costs: with the label, and without it."""

    indicators: BoolArray
    """Points × labels."""

    @classmethod
    def from_labels(cls, rows: Int64Array, labels: NDArray[Any]) -> Self:
        """Create the problem of the points ``rows`` from their indicator matrix ``labels``."""
        label_count = labels.shape[1]
        offsets = np.array([0, *[len(rows)] * label_count])
        return cls(rows, offsets, np.arange(len(rows)), np.arange(label_count), labels.astype(bool))

    def compute_class_weights(
        self, class_weight: str | Mapping[Any, float] | None, excluded_code: int | None = None
    ) -> Float64Array:
        """Return labels × 2 multipliers of C. A mapping gives the weight of each label's positive points."""
        if class_weight == "balanced":
            sizes = np.column_stack([self.indicators.sum(axis=0), (~self.indicators).sum(axis=0)])
            return np.asarray(len(self.rows) / (2 * np.maximum(sizes, 1)))
        return np.column_stack([super().compute_class_weights(class_weight), np.ones(len(self.classes))])

    def _get_members(self, code: int) -> BoolArray:
        return self.indicators[:, code]

    def _get_binary_costs(self, costs: Float64Array, code: int) -> Float64Array:
        return np.asarray(costs[code])


def _allocate_solution(problem: MulticlassProblem, step_count: int) -> tuple[Float64Array, Float64Array]:
    class_count = len(problem.classes)
    alpha = np.zeros((step_count, class_count, len(problem.rows)))
    bias = np.zeros((step_count, class_count, class_count))
    return alpha, bias


def _fit_svc(points: NDArray[Any], codes: Int64Array, gamma: float, costs: Float64Array, tol: float) -> Any:
    from sklearn.svm import SVC

    kernel_parameters = {"gamma": gamma} if gamma else {"kernel": "linear"}
    return SVC(class_weight=dict(enumerate(costs)), tol=tol, cache_size=1000, **kernel_parameters).fit(points, codes)


def _convert_votes(votes: Int64Array, min_margins: Float64Array) -> Float64Array:
    """Return points × classes of minimum margins, adjusted so that the maximum is LIBSVM's choice by votes.

    A class that wins all its pairs has the only positive score. Otherwise the class with most votes is raised above
    the others.
    """
    scores = min_margins.T.copy()
    winners = votes.argmax(axis=0)
    mismatches = np.flatnonzero(scores.argmax(axis=1) != winners)
    scores[mismatches, winners[mismatches]] = scores[mismatches].max(axis=1) + TIE_BREAK
    return scores
