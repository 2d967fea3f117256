"""A fitted estimator of any type, behind one scoring method. This module does not import scikit-learn."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.arrays import Float64Array, Int64Array
from foldline.schemas.errors import InputError

OutputType = Literal["classes", "labels", "values"]
"""What the columns of a score matrix are: exclusive classes, independent labels, or one predicted value."""


@dataclass(frozen=True, eq=False)
class FittedEstimator:
    """A fitted model that gives some columns of a score matrix, and constants for the other columns.

    Attributes
    ----------
    model : object or None
        One of foldline's models, which have ``compute_scores``; a scikit-learn estimator; or None if nothing could be
        fitted, as with one class or no features.
    output_type : {"classes", "labels", "values"}
    model_columns : ndarray of int
        The columns that ``model`` gives.
    default_scores : ndarray
        The score of every column that it does not give: minus infinity for a class without training samples.
    slope : float or None
        The inverse temperature that turns scores into probabilities; None if they already are, or are values.
    """

    model: Any
    output_type: OutputType
    model_columns: Int64Array
    default_scores: Float64Array
    slope: float | None = None

    def compute_scores(self, matrix: Any) -> Float64Array:
        """Score preprocessed features.

        Parameters
        ----------
        matrix : array-like of shape (sample_count, feature_count)

        Returns
        -------
        ndarray of shape (sample_count, len(default_scores))
        """
        if self.model is None:
            return np.tile(self.default_scores, (len(matrix), 1))
        name = type(self.model).__name__
        try:
            if hasattr(self.model, "get_params"):
                scores = self._call_estimator(np.asarray(matrix))
            else:
                scores = self.model.compute_scores(np.asarray(matrix))
        except (ValueError, TypeError, AttributeError, IndexError) as error:
            raise InputError(f"{name} could not predict: {error}") from None
        if np.isnan(scores).any():
            raise InputError(f"{name} predicted NaN", hint="check its parameters and the scaling")
        return self.expand_scores(scores)

    def expand_scores(self, scores: NDArray[Any]) -> Float64Array:
        """Return the full score matrix, given the ``scores`` of ``model_columns``."""
        if len(self.model_columns) == len(self.default_scores):
            return np.asarray(scores, np.float64)
        expanded = np.tile(self.default_scores, (len(scores), 1))
        expanded[:, self.model_columns] = scores
        return expanded

    def _call_estimator(self, matrix: NDArray[Any]) -> Any:
        estimator = self.model
        if self.output_type == "values":
            return np.reshape(estimator.predict(matrix), (len(matrix), 1))
        if self.output_type == "labels":
            method = getattr(estimator, "predict_proba", None) or estimator.decision_function
            # A single label is a binary problem, with a column for the negative class before its own.
            return method(matrix).reshape(len(matrix), -1)[:, -len(self.model_columns) :]
        if hasattr(estimator, "predict_proba"):
            return estimator.predict_proba(matrix)
        is_predicted = estimator.predict(matrix)[:, None] == estimator.classes_
        if not hasattr(estimator, "decision_function"):
            return is_predicted * 1.0
        scores = estimator.decision_function(matrix).astype(np.float64)
        if scores.ndim == 1:
            scores = np.column_stack([-scores, scores])
        # SVC predicts by votes, which can disagree with its decision function.
        return np.where(is_predicted, scores.max(axis=1, keepdims=True) + 1e-9, scores)
