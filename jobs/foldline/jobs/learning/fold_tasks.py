"""The tasks that workers run for one fold, apart from its grid search. Each takes the ``Problem`` first."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldline.jobs.learning.problems import DISTANCE_STEP, TOP_STEP, Problem
from foldline.learn.estimators import TaskEstimator
from foldline.learn.fitted import FittedEstimator
from foldline.learn.jackknife import JackknifePredictor
from foldline.learn.preprocessing import Preprocessor, Samples
from foldline.learn.splitters import Split
from foldline.learn.steps import Steps, export_preprocessor, transform_samples
from foldline.learn.tasks.base import Prediction
from foldline.schemas.arrays import Float64Array, Int64Array

GridPoint = dict[str, Any]
HeldOutScores = list[tuple[Float64Array, NDArray[Any]]]
"""For each target, the scores of some held-out rows and their true values."""


@dataclass(frozen=True, eq=False)
class PreparedFeatures:
    """The first ``steps`` of a pipeline, fitted, and their output ``matrix`` for the problem's sorted ``rows``."""

    steps: Steps
    rows: Int64Array
    matrix: Any

    def take(self, rows: Int64Array) -> Any:
        """Return the part of ``matrix`` for these rows of the problem."""
        return self.matrix if len(rows) == len(self.rows) else self.matrix[np.searchsorted(self.rows, rows)]

    def __sizeof__(self) -> int:
        return int(getattr(self.matrix, "nbytes", None) or self.matrix.__sizeof__())


@dataclass(frozen=True, eq=False)
class FittedRecipe:
    """A fitted pipeline as plain arrays: the shared preprocessing, and an estimator per target."""

    preprocessor: Preprocessor
    estimators: list[FittedEstimator]

    def compute_scores(self, samples: Samples) -> list[Float64Array]:
        """Return each target's scores of ``samples``."""
        matrix = self.preprocessor.transform(samples)
        return [estimator.compute_scores(matrix) for estimator in self.estimators]


def wrap_samples(problem: Problem) -> PreparedFeatures:
    """Return the problem's samples, with no step applied."""
    return PreparedFeatures([], np.arange(len(problem.samples)), problem.samples)


def fit_steps(
    problem: Problem,
    prepared: PreparedFeatures,
    *,
    point: GridPoint,
    train: Int64Array,
    rows: Int64Array,
    step_count: int = -1,
) -> PreparedFeatures:
    """Fit the transformers that follow those of ``prepared``.

    Parameters
    ----------
    problem : Problem
    prepared : PreparedFeatures
        The output of the earlier steps, for at least ``rows``.
    point : dict
        The grid point.
    train : ndarray of int
        The rows to fit on, which are among ``rows``.
    rows : ndarray of int
        The rows to transform.
    step_count : int
        The number of the pipeline's steps that the result includes. By default, all but the estimator.

    Returns
    -------
    PreparedFeatures
    """
    steps = problem.pipelines.create_pipeline(point).steps[len(prepared.steps) : step_count]
    y = problem.pipelines.targets[0].values[train]
    for name, step in steps:
        if name == DISTANCE_STEP:
            matrix = step.fit_transform(prepared.take(rows))  # distances among all rows, which involve no labels
        elif len(rows) == len(train):
            matrix = step.fit_transform(prepared.take(train), y)
        else:
            matrix = step.fit(prepared.take(train), y).transform(prepared.take(rows))
        prepared = PreparedFeatures([*prepared.steps, (name, step)], rows, matrix)
    return prepared


def score_split(
    problem: Problem, prepared: PreparedFeatures, *, point: GridPoint, split: Split, fitted_steps: Steps = ()
) -> HeldOutScores:
    """Fit on a split's training rows and score its test rows, for calibration.

    ``fitted_steps`` are the steps after those of ``prepared`` that a grid search already fitted on this split.
    """
    train, test = split
    rows = np.union1d(train, test)
    if fitted_steps:
        matrix = transform_samples(fitted_steps, prepared.take(rows))
        prepared = PreparedFeatures([*prepared.steps, *fitted_steps], rows, matrix)
    prepared = fit_steps(problem, prepared, point=point, train=train, rows=rows)
    results = []
    for index, target in enumerate(problem.pipelines.targets):
        estimator = _fit_estimator(problem, prepared, point, train, index)
        known_rows = test[target.is_known[test]]
        scores = np.empty((0, estimator.output_count))
        if len(known_rows):
            scores = estimator.compute_path_scores(prepared.take(known_rows))[0]
        results.append((scores, target.values[known_rows]))
    return results


def fit_slopes(problem: Problem, *split_scores: HeldOutScores, point: GridPoint) -> list[float | None]:
    """Return each target's calibration slope, from the results of ``score_split``."""
    pipelines = problem.pipelines
    slopes: list[float | None] = []
    for index, target in enumerate(pipelines.targets):
        estimator = pipelines.create_estimator([point], index)
        if not estimator.needs_calibration:
            slopes.append(None)
            continue
        scores = [np.empty((0, estimator.output_count)), *(result[index][0] for result in split_scores)]
        expected = [target.values[:0], *(result[index][1] for result in split_scores)]
        slopes.append(pipelines.task.fit_calibration(np.concatenate(scores), np.concatenate(expected)))
    return slopes


def fit_recipe(
    problem: Problem, prepared: PreparedFeatures, slopes: Sequence[float | None], *, point: GridPoint, train: Int64Array
) -> FittedRecipe:
    """Fit each target's estimator on ``train``, given the output of all transformers."""
    estimators = []
    for index, slope in enumerate(slopes):
        estimator = _fit_estimator(problem, prepared, point, train, index)
        estimators.append(replace(estimator.export_estimator(), slope=slope))
    return FittedRecipe(export_preprocessor(prepared.steps), estimators)


def predict_rows(problem: Problem, fitted: FittedRecipe, *, rows: Int64Array) -> list[Prediction]:
    """Return each target's prediction of ``rows``."""
    task = problem.pipelines.task
    all_scores = zip(fitted.compute_scores(problem.samples[rows]), fitted.estimators, strict=True)
    return [task.predict_from_scores(scores, estimator.slope) for scores, estimator in all_scores]


def fit_jackknife(
    problem: Problem, prepared: PreparedFeatures, *, point: GridPoint, target_index: int
) -> JackknifePredictor:
    """Return the leave-one-out predictor of the rows that have one target, given the output of all transformers."""
    target = problem.pipelines.targets[target_index]
    rows = np.flatnonzero(target.is_known)
    predictor = JackknifePredictor(problem.pipelines.create_estimator([point], target_index))
    return predictor.fit(prepared.take(rows), target.values[rows])


def get_matrix(problem: Problem, prepared: PreparedFeatures) -> Any:
    """Return the output of the prepared steps."""
    return prepared.matrix


def list_ranked_columns(problem: Problem, prepared: PreparedFeatures) -> Int64Array:
    """Return the columns that vary in training, best first if the steps rank them."""
    return export_preprocessor([step for step in prepared.steps if step[0] != TOP_STEP]).columns


def _fit_estimator(
    problem: Problem, prepared: PreparedFeatures, point: GridPoint, train: Int64Array, target_index: int
) -> TaskEstimator:
    target = problem.pipelines.targets[target_index]
    rows = train[target.is_known[train]]
    return problem.pipelines.create_estimator([point], target_index).fit(prepared.take(rows), target.values[rows])
