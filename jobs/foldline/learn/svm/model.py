"""A fitted multiclass SVM as plain arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from foldline.learn.svm.kernel_matrix import compute_kernel_block
from foldline.learn.svm.multiclass import OneVsOneProblem, OneVsRestProblem
from foldline.learn.svm.pairwise import compute_pairwise
from foldline.schemas.arrays import Float32Array, Float64Array, Int64Array

_BLOCK_ROWS = 512


@dataclass(frozen=True, eq=False)
class SvmModel:
    """Support vectors sorted by class, with ``alpha`` and ``bias`` as in ``multiclass``."""

    support_vectors: NDArray[np.floating[Any]]
    offsets: Int64Array
    """Class ``c`` has ``support_vectors[offsets[c]:offsets[c + 1]]``."""
    alpha: Float64Array
    bias: Float64Array
    gamma: float
    """0 for the linear kernel."""
    is_one_vs_rest: bool = False

    def __post_init__(self) -> None:
        """Check the shapes and offsets, because the compiled loops do not check bounds."""
        min_classes = 1 if self.is_one_vs_rest else 2
        if self.support_vectors.ndim != 2 or self.offsets.ndim != 1 or self.class_count < min_classes:
            raise ValueError(f"an SVM needs a matrix of support vectors, and offsets of {min_classes} or more classes")
        vector_count = len(self.support_vectors)
        if self.offsets[0] != 0 or self.offsets[-1] != vector_count or (self.offsets[1:] < self.offsets[:-1]).any():
            raise ValueError(f"the SVM's class offsets must ascend from 0 to {vector_count}")
        if self.alpha.shape != (self.class_count, vector_count) or self.bias.shape != (self.class_count,) * 2:
            raise ValueError(
                f"the SVM's alpha {self.alpha.shape} and bias {self.bias.shape} do not match its "
                f"{self.class_count} classes and {vector_count} support vectors"
            )

    @property
    def class_count(self) -> int:
        return len(self.offsets) - 1

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the model's arrays. The keys are part of the model file format."""
        return {
            "vectors": self.support_vectors,
            "starts": self.offsets,
            "alpha": self.alpha,
            "bias": self.bias,
            "gamma": np.asarray(self.gamma),
            "against_rest": np.asarray(self.is_one_vs_rest),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], feature_count: int, class_count: int) -> Self:
        """Invert ``to_arrays``.

        Parameters
        ----------
        arrays
            The arrays of a model file.
        feature_count, class_count
            The dimensions that the model must have.

        Returns
        -------
        SvmModel

        Raises
        ------
        KeyError, TypeError, ValueError
            If an array is missing or inconsistent.
        """
        model = cls(
            support_vectors=arrays["vectors"].astype(np.float32, copy=False),
            offsets=arrays["starts"].astype(np.int64, casting="safe"),
            alpha=np.ascontiguousarray(arrays["alpha"], np.float64),
            bias=np.ascontiguousarray(arrays["bias"], np.float64),
            gamma=float(arrays["gamma"]),
            is_one_vs_rest=bool(arrays.get("against_rest")),
        )
        if model.support_vectors.shape[1] != feature_count or model.class_count != class_count:
            raise ValueError(f"the SVM does not match its {feature_count} features and {class_count} classes")
        return model

    def compute_scores(self, points: NDArray[Any]) -> Float64Array:
        """Score new points.

        Parameters
        ----------
        points
            Points × features.

        Returns
        -------
        ndarray
            Points × classes. The class with the highest score is the prediction.
        """
        scores = np.empty((len(points), self.class_count))
        for start in range(0, len(points), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            scores[block] = self.score_kernel(compute_cross_kernel(self.support_vectors, points[block], self.gamma))
        return scores

    def score_kernel(self, cross_kernel: Float32Array) -> Float64Array:
        """Return ``compute_scores`` from the kernel block of support vectors × points."""
        problem_type = OneVsRestProblem if self.is_one_vs_rest else OneVsOneProblem
        return np.asarray(problem_type.compute_scores(cross_kernel, self.offsets, self.alpha[None], self.bias[None])[0])


def compute_cross_kernel(training_points: NDArray[Any], points: NDArray[Any], gamma: float) -> Float32Array:
    """Return the kernel block of ``training_points`` × ``points``; ``gamma`` is 0 for the linear kernel."""
    pairwise = compute_pairwise(training_points, points, linear=not gamma)
    return compute_kernel_block(pairwise, np.arange(len(training_points)), np.arange(len(points)), gamma)
