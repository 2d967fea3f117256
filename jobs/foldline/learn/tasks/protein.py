"""The base class of tasks with one value per protein, whose recipes are scikit-learn pipelines."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from foldline.learn import metrics
from foldline.learn.fitted import OutputType
from foldline.learn.tasks.base import HeldOutPredictions, Prediction, Target, Task
from foldline.schemas.arrays import Float64Array
from foldline.schemas.errors import InputError, NotFoundError

if TYPE_CHECKING:
    import pyarrow as pa


class ProteinTask(Task):
    """A task whose estimator gives each protein a row of scores.

    Attributes
    ----------
    output_type : {"classes", "labels", "values"}
        What the columns of the scores are.
    metric_names : sequence of str
        The task's own metrics. scikit-learn's scorer names are accepted besides.
    """

    output_type: ClassVar[OutputType]
    metric_names: ClassVar[Sequence[str]]

    @abstractmethod
    def predict_from_scores(self, scores: Float64Array, slope: float | None) -> Prediction:
        """Convert an estimator's ``scores`` to a prediction, with the calibration ``slope`` if it needs one."""

    def fit_calibration(self, scores: Float64Array, expected: NDArray[Any]) -> float | None:
        """Return the slope that calibrates held-out ``scores``, or None if the task has no probabilities."""
        return None

    @abstractmethod
    def get_output_fields(self, name: str, classes: Sequence[str]) -> list[pa.Field]:
        """Return the columns that a trained model predicts for the target ``name``."""

    @abstractmethod
    def format_prediction(self, prediction: Prediction, classes: Sequence[str]) -> list[Any]:
        """Return the values of each column of ``get_output_fields``."""

    def score_prediction(self, metric: str, expected: NDArray[Any], prediction: Prediction) -> float:
        """Return one metric of a ``prediction`` of the ``expected`` values, or NaN if it is undefined."""
        return metrics.compute_score(metric, expected, prediction.values, prediction.probabilities)

    def score_for_tuning(self, metric: str, expected: NDArray[Any], scores: Float64Array, slope: float | None) -> float:
        """Return the metric of one candidate's ``scores`` on one inner fold, negated if lower is better."""
        if slope is not None and metric not in metrics.LABEL_METRICS:
            slope = self.fit_calibration(scores, expected)  # uncalibrated probabilities would favour a scale of scores
        score = self.score_prediction(metric, expected, self.predict_from_scores(scores, slope))
        return -score if metric in metrics.LOSS_METRICS else score

    def compute_score(self, metric: str, predictions: HeldOutPredictions) -> float:
        prediction = Prediction(predictions.predicted, predictions.probabilities)
        return self.score_prediction(metric, predictions.expected, prediction)

    def check_metric(self, metric: str, target: Target) -> None:
        if metric in self.metric_names:
            return
        from sklearn.metrics import get_scorer_names

        from foldline.learn.scorers import apply_scorer

        choices = [*self.metric_names, *get_scorer_names()]
        if metric not in choices or (metric == "accuracy" and self.output_type == "values"):
            other_choices = [name for name in choices if name != metric]
            raise NotFoundError.from_choices(f"{self.name} metric", metric, other_choices)
        expected = target.values[target.is_known]
        probabilities = None
        if self.output_type == "classes":
            expected = np.arange(len(target.classes))
            probabilities = np.eye(len(expected))
        elif self.output_type == "labels":
            probabilities = expected * 1.0
        try:
            with metrics.ignore_metric_warnings():
                apply_scorer(metric, expected, expected, probabilities)
        except ValueError as error:
            raise InputError(f"the metric {metric} does not apply to {target.name}: {error}") from None
