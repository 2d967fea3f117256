"""A fitted kernel ridge model as plain arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from foldline.learn.target_transform import TargetTransform
from foldline.schemas.arrays import Float32Array, Float64Array

BLOCK_ROWS = 4096
_LANDMARKS_KEY = "landmarks"
_WEIGHTS_KEY = "weights"
_INTERCEPTS_KEY = "intercepts"
_GAMMA_KEY = "gamma"
_TRANSFORM_KEY = "target_transform"


def compute_rbf_kernel(points: NDArray[Any], landmarks: Float32Array, gamma: float) -> Float32Array:
    """Compute ``exp(-gamma * squared distance)`` in single precision.

    Parameters
    ----------
    points : ndarray of shape (sample_count, feature_count)
    landmarks : ndarray of shape (landmark_count, feature_count)
    gamma : float

    Returns
    -------
    ndarray of shape (sample_count, landmark_count)
    """
    centre = landmarks.mean(axis=0)  # unscaled features with a large mean would cancel catastrophically
    left = np.asarray(points, np.float32) - centre
    right = landmarks - centre
    exponents: Float32Array = left @ right.T
    exponents *= 2
    exponents -= np.einsum("ij,ij->i", left, left)[:, None]
    exponents -= np.einsum("ij,ij->i", right, right)
    exponents *= np.float32(gamma)
    np.clip(exponents, -30, 0, out=exponents)  # products of smaller kernel values would be slow subnormal numbers
    np.exp(exponents, out=exponents)
    return exponents


@dataclass(frozen=True, eq=False)
class KernelModel:
    """Scores points as ``kernel(points, landmarks) @ weights + intercepts``, with an RBF kernel.

    Attributes
    ----------
    landmarks : ndarray of shape (landmark_count, feature_count)
    weights : ndarray of shape (landmark_count, output_count)
    intercepts : ndarray of shape (output_count,)
    gamma : float
    target_transform : TargetTransform, optional
        The transform of a numeric target that the model was fitted to, and that its scores are mapped back through.
    """

    landmarks: Float32Array
    weights: Float64Array
    intercepts: Float64Array
    gamma: float
    target_transform: TargetTransform | None = None

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], feature_count: int, output_count: int) -> Self:
        """Load the result of ``to_arrays``. Raises ValueError if the arrays do not have these dimensions."""
        landmarks = arrays[_LANDMARKS_KEY].astype(np.float32, copy=False).reshape(-1, feature_count)
        weights = arrays[_WEIGHTS_KEY].astype(np.float64).reshape(len(landmarks), output_count)
        intercepts = arrays[_INTERCEPTS_KEY].astype(np.float64).reshape(output_count)
        transform = None
        if _TRANSFORM_KEY in arrays:
            transform = TargetTransform(*arrays[_TRANSFORM_KEY].astype(np.float64).reshape(2, -1))
        return cls(landmarks, weights, intercepts, float(arrays[_GAMMA_KEY]), transform)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the arrays under their keys in a model file."""
        arrays: dict[str, NDArray[Any]] = {
            _LANDMARKS_KEY: self.landmarks,
            _WEIGHTS_KEY: self.weights,
            _INTERCEPTS_KEY: self.intercepts,
            _GAMMA_KEY: np.asarray(self.gamma),
        }
        if self.target_transform is not None:
            arrays[_TRANSFORM_KEY] = np.stack([self.target_transform.values, self.target_transform.levels])
        return arrays

    def compute_scores(self, points: NDArray[Any]) -> Float64Array:
        """Return the scores of ``points``, with a column per output."""
        scores = np.empty((len(points), len(self.intercepts)))
        for start in range(0, len(points), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            scores[rows] = compute_rbf_kernel(points[rows], self.landmarks, self.gamma) @ self.weights
        scores += self.intercepts
        return scores if self.target_transform is None else self.target_transform.invert(scores)
