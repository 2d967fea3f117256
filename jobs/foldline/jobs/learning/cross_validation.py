"""Fit a recipe within folds: preprocessing, grid search, calibration and the final fit, each as Dask tasks."""

import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import dask
import numpy as np

from foldline.jobs.learning import fold_tasks
from foldline.jobs.learning.fold_tasks import FittedRecipe
from foldline.jobs.learning.grids import TOP, Tuning, choose_best_point
from foldline.jobs.learning.plans import CvFold
from foldline.jobs.learning.problems import ESTIMATOR_STEP, RANK_STEP, SCALE_STEP, TOP_STEP, Problem
from foldline.jobs.runner import Runner
from foldline.learn.calibration import MIN_CALIBRATION_SAMPLES
from foldline.learn.jackknife import JackknifePredictor
from foldline.learn.splitters import Split
from foldline.learn.steps import Steps
from foldline.learn.svm.pairwise import MAX_DENSE_ROWS
from foldline.learn.tasks.base import Prediction
from foldline.schemas.arrays import Int64Array

Result = TypeVar("Result")

MAX_FOLD_BYTES = 2.5e9
"""The memory that concurrent folds may hold on one worker. One fold always runs."""
_FOLD_TASK_OPTIONS: dict[str, Any] = {"priority": 1, "optimize_graph": False}
"""A fold's own tasks run before queued grid searches, so that the next fold's search is queued in time."""


@dataclass(frozen=True, eq=False)
class SharedFeatures:
    """A handle to ``PreparedFeatures`` on the workers: the output of a pipeline's first steps for the sorted rows."""

    prepared: Any
    step_count: int
    rows: Int64Array


@dataclass(frozen=True, eq=False)
class FoldResult:
    """The result of one fold.

    Attributes
    ----------
    predictions : list of Prediction
        Each target's prediction of the test rows; empty if the fold has none.
    tuning : Tuning
    ranked_columns : ndarray of int
        The columns that vary in training, best first if the recipe ranks them.
    fitted : FittedRecipe, optional
        The model, if it was requested.
    """

    predictions: list[Prediction]
    tuning: Tuning
    ranked_columns: Int64Array
    fitted: FittedRecipe | None = None


class CrossValidator:
    """Fits the folds of one problem, which is sent to the workers once. Its methods are thread-safe.

    Parameters
    ----------
    runner : Runner
    scheduler : callable
        From ``runner.open_scheduler``.
    problem : Problem
    groups : ndarray of int
        The groups that inner folds keep whole.
    """

    def __init__(self, runner: Runner, scheduler: Callable[..., Any], problem: Problem, groups: Int64Array) -> None:
        self.runner = runner
        self.scheduler = scheduler
        self.problem = problem
        self.groups = groups
        self.pipelines = problem.pipelines
        self.grid = problem.grid
        self._strata = self.pipelines.task.get_strata(self.pipelines.targets[0])
        self._step_names = [name for name, _ in self.pipelines.create_pipeline(self.grid.points[0]).steps]
        self._problem = dask.delayed(runner.broadcast(problem), name=f"problem-{uuid.uuid4().hex}", traverse=False)
        self.raw_features = SharedFeatures(self._call(fold_tasks.wrap_samples), 0, np.arange(len(problem.samples)))

    @property
    def fold_bytes(self) -> int:
        """An estimate of the memory that one fold holds while it runs."""
        row_count, feature_count = self.problem.samples.shape
        distance_bytes = 4 * min(row_count, MAX_DENSE_ROWS) ** 2 if self.pipelines.path_parameter else 0
        return distance_bytes + 12 * row_count * feature_count

    def share_features(self, train: Int64Array, rows: Int64Array) -> SharedFeatures:
        """Fit the leading steps that no grid point changes on ``train``, and keep their output for ``rows``.

        The output stays on the workers until the handle is dropped.
        """
        step_count = len(self._step_names) - 1
        if len(self.grid.axes.get(TOP, ())) > 1:
            step_count = self._step_names.index(TOP_STEP)
        options = {"point": self.grid.points[0], "train": train, "rows": rows, "step_count": step_count}
        task = self._call(fold_tasks.fit_steps, self.raw_features.prepared, **options)
        (prepared,) = dask.persist(task, scheduler=self.runner.client or self.scheduler, **_FOLD_TASK_OPTIONS)
        return SharedFeatures(prepared, step_count, rows)

    def rank_columns(self, features: SharedFeatures) -> Int64Array:
        """Return the columns of ``features`` that vary in training, best first."""
        columns: Int64Array = self._compute(self._call(fold_tasks.list_ranked_columns, features.prepared))[0]
        return columns

    def rank_rows(self, rows: Int64Array) -> Int64Array:
        """Rank the columns on ``rows``, and return those that vary, best first."""
        step_count = self._step_names.index(RANK_STEP) + 1
        options = {"point": self.grid.points[0], "train": rows, "rows": rows, "step_count": step_count}
        prepared = self._call(fold_tasks.fit_steps, self.raw_features.prepared, **options)
        return self.rank_columns(SharedFeatures(prepared, step_count, rows))

    def search_grid(self, features: SharedFeatures, splits: Sequence[Split]) -> tuple[Tuning, list[Steps]]:
        """Score every grid point on every split, fitting the steps that follow those of ``features`` in each.

        Returns
        -------
        tuning : Tuning
        fitted_steps : list
            For each split, the steps that no grid point changes and that the search fitted.
        """
        from foldline.jobs.learning import distribution

        pipeline = self.pipelines.create_pipeline(self.grid.points[0])[features.step_count :]
        paths = self.grid.group_by_path(self.pipelines.path_parameter)
        candidates = []
        for path in paths:
            points = [self.grid.points[index] for index in path]
            estimator = self.pipelines.create_estimator(points).estimator
            candidate = {"estimator": estimator} if len(pipeline) == 1 else {f"{ESTIMATOR_STEP}__estimator": estimator}
            if TOP_STEP in pipeline.named_steps:
                candidate[f"{TOP_STEP}__count"] = points[0][TOP]
            candidates.append(candidate)
        last_shared_step = RANK_STEP if self.pipelines.recipe.selection else SCALE_STEP
        result = distribution.search_grid(
            self.scheduler,
            pipeline if len(pipeline) > 1 else pipeline[0],  # dask-ml fits and scores a lone estimator in one task
            candidates,
            self._call(fold_tasks.get_matrix, features.prepared),
            self.pipelines.targets[0].values[features.rows],
            [(np.searchsorted(features.rows, train), np.searchsorted(features.rows, test)) for train, test in splits],
            distribution.PathScorer(self.pipelines.task, self.pipelines.recipe.metric),
            path_length=len(paths[0]),
            shared_step_count=max(0, self._step_names.index(last_shared_step) + 1 - features.step_count),
        )
        scores = np.empty((len(splits), len(self.grid.points)))
        scores[:, paths] = result.scores
        return choose_best_point(scores), result.fitted_steps

    def fit_fold(
        self,
        fold: CvFold,
        *,
        is_jackknife: bool = False,
        features: SharedFeatures | None = None,
        tuning: Tuning | None = None,
        keep_model: bool = False,
    ) -> FoldResult:
        """Tune, calibrate and fit on a fold's training rows, and predict its test rows.

        Parameters
        ----------
        fold : CvFold
        is_jackknife : bool
            Fit the estimator on all rows but the one that it predicts.
        features, tuning : optional
            Steps that are already fitted, and a grid point that is already chosen.
        keep_model : bool
            Return the fitted model too.

        Returns
        -------
        FoldResult
        """
        rows = self.raw_features.rows if is_jackknife else fold.train
        if features is None:
            # Steps that read no labels are fitted once per outer fold, so all inner folds share one distance matrix.
            is_supervised = self.pipelines.has_supervised_steps
            features = self.raw_features if is_supervised else self.share_features(fold.train, rows)
        tuning, slopes = self._tune_and_calibrate(fold, features, tuning)
        point = self.grid.points[tuning.chosen_index]
        prepared = self._call(fold_tasks.fit_steps, features.prepared, point=point, train=fold.train, rows=rows)
        columns = self._call(fold_tasks.list_ranked_columns, prepared)
        if is_jackknife:
            return self._run_jackknife(fold.test, prepared, slopes, columns, tuning)
        fitted = self._call(fold_tasks.fit_recipe, prepared, slopes, point=point, train=fold.train)
        predictions = self._call(fold_tasks.predict_rows, fitted, rows=fold.test) if len(fold.test) else []
        predictions, columns, fitted = self._compute(predictions, columns, fitted if keep_model else None)
        return FoldResult(predictions, tuning, columns, fitted)

    def _tune_and_calibrate(self, fold: CvFold, features: SharedFeatures, tuning: Tuning | None) -> tuple[Tuning, Any]:
        """Choose a grid point on inner folds, and return it with the task that fits its calibration slopes."""
        pipelines = self.pipelines
        splits = fold.create_inner_splits(self._strata, self.groups, pipelines.recipe.inner_folds, pipelines.seed)
        fitted_steps: list[Steps] = [[] for _ in splits]
        if tuning is None and len(self.grid.points) > 1 and splits:
            tuning, fitted_steps = self.search_grid(features, splits)
        tuning = tuning or Tuning()
        point = self.grid.points[tuning.chosen_index]
        split_scores = []
        held_out_count = 0
        needs_calibration = pipelines.create_estimator([point]).needs_calibration
        for split, steps in zip(splits, fitted_steps, strict=True):
            if not needs_calibration or held_out_count >= MIN_CALIBRATION_SAMPLES:
                break
            options = {"point": point, "split": split, "fitted_steps": steps}
            split_scores.append(self._call(fold_tasks.score_split, features.prepared, **options))
            held_out_count += len(split[1])
        return tuning, self._call(fold_tasks.fit_slopes, *split_scores, point=point)

    def _run_jackknife(self, test: Int64Array, prepared: Any, slopes: Any, columns: Any, tuning: Tuning) -> FoldResult:
        point = self.grid.points[tuning.chosen_index]
        block_rows = JackknifePredictor(self.pipelines.create_estimator([point])).block_rows
        blocks = []
        for index, target in enumerate(self.pipelines.targets):
            predictor = self._call(fold_tasks.fit_jackknife, prepared, point=point, target_index=index)
            indices = np.searchsorted(np.flatnonzero(target.is_known), test[target.is_known[test]])
            blocks.append(self._predict_in_blocks(predictor, indices, block_rows) if len(indices) else [])
        blocks, slopes, columns = self._compute(blocks, slopes, columns)
        predictions = []
        for target, target_blocks, slope in zip(self.pipelines.targets, blocks, slopes, strict=True):
            scores = np.zeros((len(test), max(1, len(target.classes))))  # rows without this target are never scored
            if target_blocks:
                scores[target.is_known[test]] = np.concatenate(target_blocks)
            predictions.append(self.pipelines.task.predict_from_scores(scores, slope))
        return FoldResult(predictions, tuning, columns)

    def _predict_in_blocks(self, predictor: Any, indices: Int64Array, block_rows: int) -> list[Any]:
        if self.runner.client is None and len(indices) <= block_rows:
            return [predictor.predict(indices[:, None])]  # importing dask-ml would take longer than this one block
        from foldline.jobs.learning.distribution import predict_in_blocks

        return predict_in_blocks(predictor, indices, block_rows)

    def _call(self, function: Callable[..., Any], /, *dependencies: Any, **constants: Any) -> Any:
        """Return the task ``function(problem, *dependencies, **constants)``. Dask does not inspect the constants."""
        task = dask.delayed(partial(function, **constants), name=function.__name__, traverse=False)
        return task(self._problem, *dependencies, dask_key_name=f"{function.__name__}-{uuid.uuid4().hex}")

    def _compute(self, *tasks: Any) -> list[Any]:
        return list(dask.compute(*tasks, scheduler=self.scheduler, **_FOLD_TASK_OPTIONS))


def run_concurrently(
    runner: Runner, calls: Sequence[Callable[[], Result]], title: str, call_bytes: int
) -> list[Result]:
    """Run driver-side calls that each wait for Dask tasks, as many at once as keep the cores busy and fit in memory.

    Parameters
    ----------
    runner : Runner
    calls : sequence of callable
    title : str
        The title of the progress report.
    call_bytes : int
        The memory that one call holds on the workers.

    Returns
    -------
    list
        The results, in order.
    """
    worker_count = 1 if runner.client is None else max(1, len(runner.client.nthreads()))
    concurrency = min(2 * runner.core_count, int(worker_count * MAX_FOLD_BYTES / (call_bytes + 1)))
    pool = ThreadPoolExecutor(max(1, concurrency))
    try:
        with runner.progress(title, len(calls) if len(calls) > 1 else None) as advance:
            futures = [pool.submit(call) for call in calls]
            for future in as_completed(futures):
                future.result()
                advance(1)
            return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
