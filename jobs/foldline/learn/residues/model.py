"""A fitted two-stage per-residue model, and its arrays in a model file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from foldline.learn.calibration import predict_from_scores
from foldline.learn.fitted import FittedEstimator
from foldline.learn.residues.context import TARGET_BLOCKS, build_context_features
from foldline.learn.serialization import add_prefix, deserialize_estimator, select_prefix, serialize_estimator
from foldline.learn.target_transform import TargetTransform
from foldline.learn.tasks.base import Prediction
from foldline.schemas.arrays import Float32Array, Float64Array
from foldline.schemas.proteins import Proteins

_ESTIMATOR_PREFIX = "target0"


class LinearProjection(NamedTuple):
    """An affine map of per-residue features."""

    weights: Float32Array
    """Features × columns."""
    intercept: Float32Array

    def project_features(self, features: Float32Array) -> Float32Array:
        """Return ``features @ weights + intercept``."""
        return np.asarray(features @ self.weights + self.intercept)


def join_projections(projections: Sequence[LinearProjection]) -> LinearProjection:
    """Return the projection with the columns of all ``projections``, in order."""
    weights = np.hstack([projection.weights for projection in projections])
    return LinearProjection(weights, np.concatenate([projection.intercept for projection in projections]))


def count_outputs(class_count: int) -> int:
    """Return the first stage's number of outputs: one for a regression or for two classes, else one per class."""
    return class_count if class_count > 2 else 1


@dataclass(frozen=True, eq=False)
class ContextModel:
    """The second stage: an estimator on the standardised result of ``build_context_features``.

    For a regression, the estimator predicts the residual of the first stage.
    """

    offset: Float32Array
    scale: Float32Array
    estimator: FittedEstimator
    threshold: float = 0.5
    """With two classes, the probability of the second above which it is predicted."""

    def predict_context(self, context: Float32Array) -> Prediction:
        """Predict residues from their context features."""
        return self.convert_scores(self.compute_scores(context))

    def compute_scores(self, context: Float32Array) -> Float64Array:
        """Return the uncalibrated class scores, or the predicted values as one column."""
        with threadpool_limits(1, "openmp"):  # the limit is per thread, and each task has one core
            scores = self.estimator.compute_scores((context - self.offset) / self.scale)
        return scores + context[:, :1] if self.estimator.output_type == "values" else scores

    def convert_scores(self, scores: Float64Array) -> Prediction:
        """Apply the calibration and the threshold to the result of ``compute_scores``."""
        if self.estimator.output_type == "values":
            return Prediction(scores[:, 0].astype(np.float32))
        class_indices, probabilities = predict_from_scores(scores, self.estimator.slope)
        if scores.shape[1] == 2:
            class_indices = (probabilities[:, 1] > self.threshold).astype(np.int64)
        return Prediction(class_indices.astype(np.int8), probabilities)


@dataclass(frozen=True, eq=False)
class ResidueModel:
    """A projection of the per-residue features, followed by a ``ContextModel``."""

    projection: LinearProjection
    context_model: ContextModel
    target_transform: TargetTransform | None = None
    """The transform of a numeric target that both stages were fitted on."""

    def predict_residues(self, features: Float32Array, proteins: Proteins) -> Prediction:
        """Predict every residue.

        Parameters
        ----------
        features
            Residues × features.
        proteins
            The chains of those residues.

        Returns
        -------
        Prediction
        """
        output_count = count_outputs(len(self.context_model.estimator.default_scores))
        context = build_context_features(self.projection.project_features(features), proteins, output_count)
        prediction = self.context_model.predict_context(context)
        if self.target_transform is None:
            return prediction
        return Prediction(self.target_transform.invert(prediction.values).astype(np.float32))

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the model's arrays. The keys are part of the model file format."""
        arrays: dict[str, NDArray[Any]] = {
            "projection/weights": self.projection.weights,
            "projection/intercept": self.projection.intercept,
            "offset": self.context_model.offset,
            "scale": self.context_model.scale,
            "threshold": np.asarray(self.context_model.threshold),
            **add_prefix(_ESTIMATOR_PREFIX, serialize_estimator(self.context_model.estimator)),
        }
        if self.target_transform is not None:
            arrays["target_transform"] = np.array([self.target_transform.values, self.target_transform.levels])
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], feature_count: int, class_count: int) -> Self:
        """Invert ``to_arrays``.

        Parameters
        ----------
        arrays
            The arrays of a model file.
        feature_count
            The number of per-residue features.
        class_count
            The number of classes; 0 for a regression.

        Returns
        -------
        ResidueModel

        Raises
        ------
        KeyError, TypeError, ValueError
            If an array is missing or inconsistent.
        """
        weights = arrays["projection/weights"].astype(np.float32)
        intercept = arrays["projection/intercept"].astype(np.float32)
        output_count = count_outputs(class_count)
        if weights.shape != (feature_count, *intercept.shape) or intercept.size < TARGET_BLOCKS * output_count:
            raise ValueError(f"the projection {weights.shape} does not match the features and the classes")
        context_width = build_context_features(intercept[None], Proteins.from_sequences(["M"]), output_count).shape[1]
        estimator = deserialize_estimator(
            select_prefix(_ESTIMATOR_PREFIX, arrays),
            context_width,
            "classes" if class_count else "values",
            max(1, class_count),
        )
        context_model = ContextModel(
            offset=arrays["offset"].astype(np.float32).reshape(context_width),
            scale=arrays["scale"].astype(np.float32).reshape(context_width),
            estimator=estimator,
            threshold=float(arrays["threshold"]),
        )
        transform = None
        if "target_transform" in arrays and not class_count:
            transform = TargetTransform(*arrays["target_transform"].astype(np.float64).reshape(2, -1))
        return cls(LinearProjection(weights, intercept), context_model, transform)
