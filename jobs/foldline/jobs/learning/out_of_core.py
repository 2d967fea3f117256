"""Fit kernel ridge regression on more proteins than a kernel matrix, or the driver's memory, can hold.

A random sample of a fold's training proteins is fitted like any small problem, which gives the preprocessing, the
grid point, the calibration and the landmarks. The workers then stream all training proteins from the store through
``NystroemRidge``.
"""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import dask
import numpy as np
from numpy.typing import NDArray

from foldline.jobs.learning.cross_validation import CrossValidator, FoldResult
from foldline.jobs.learning.distribution import fit_incrementally
from foldline.jobs.learning.fold_tasks import FittedRecipe
from foldline.jobs.learning.plans import CvFold
from foldline.jobs.learning.problems import PipelineFactory, Problem
from foldline.jobs.learning.stored_features import StoredFeatures
from foldline.jobs.matrices import MatrixPartition
from foldline.learn.fitted import FittedEstimator
from foldline.learn.kernel_model import KernelModel
from foldline.learn.kernel_ridge import MAX_LANDMARKS, NystroemRidge
from foldline.learn.preprocessing import Preprocessor, Samples
from foldline.learn.tasks.base import Prediction
from foldline.schemas.arrays import Float32Array, Float64Array, Int64Array

MIN_STRATUM_ROWS = 8
FOLD_BYTES = 900_000_000
"""An estimate of the memory that one fold holds: its normal equations, and the blocks that are read ahead."""


@dataclass(frozen=True, eq=False)
class OutOfCoreValidator:
    """Fits folds whose features stay in the store. Its methods are thread-safe.

    Attributes
    ----------
    scheduler : callable
        From ``Runner.open_scheduler``.
    groups : ndarray of int
        The groups that inner folds keep whole.
    """

    scheduler: Callable[..., Any]
    features: StoredFeatures
    pipelines: PipelineFactory
    groups: Int64Array

    def fit_fold(self, fold: CvFold, *, keep_model: bool = False) -> FoldResult:
        """Fit on a fold's training rows and predict its test rows, as ``CrossValidator.fit_fold`` does."""
        rows = sample_training_rows(fold, self.pipelines)
        problem = Problem(self.pipelines.take(rows), self.features.read_samples(rows))
        validator = CrossValidator(self.features.job.runner, self.scheduler, problem, self.groups[rows])
        validation = np.flatnonzero(np.isin(rows, fold.validation))
        result = validator.fit_fold(CvFold(np.arange(len(rows)), rows[:0], validation=validation), keep_model=True)
        assert result.fitted is not None

        point = problem.grid.points[result.tuning.chosen_index]
        estimators = []
        for index in range(len(self.pipelines.targets)):
            estimators.append(self._refit_estimator(result.fitted, index, point, fold.train))
        fitted = replace(result.fitted, estimators=estimators)
        predictions = self._predict_rows(fitted, fold.test) if len(fold.test) else []
        return FoldResult(predictions, result.tuning, result.ranked_columns, fitted if keep_model else None)

    def _refit_estimator(
        self, fitted: FittedRecipe, target_index: int, point: dict[str, Any], train: Int64Array
    ) -> FittedEstimator:
        """Fit one target on all of ``train``, including any class that the sample lacked."""
        sample_fit = fitted.estimators[target_index]
        if sample_fit.model is None:
            return sample_fit
        target = self.pipelines.targets[target_index]
        rows = train[target.is_known[train]]
        blocks = []
        for partition, partition_rows in self.features.plan_partitions(rows):
            blocks.append(_delay_call(_read_block, partition, fitted.preprocessor, target.values[partition_rows]))
        estimator = self.pipelines.create_estimator([point], target_index)
        ridge = NystroemRidge(sample_fit.model, estimator.estimator.alphas[0], estimator.output_count)
        X_blocks = [dask.delayed(itemgetter(0))(block) for block in blocks]
        y_blocks = [dask.delayed(itemgetter(1))(block) for block in blocks]
        ridge = fit_incrementally(self.scheduler, ridge, X_blocks, y_blocks)
        model: KernelModel = ridge.solve_model()

        constant = estimator.create_constant_estimator(target.values[rows])
        columns = constant.model_columns
        model = replace(model, weights=model.weights[:, columns], intercepts=model.intercepts[columns])
        return replace(constant, model=model, slope=sample_fit.slope)

    def _predict_rows(self, fitted: FittedRecipe, rows: Int64Array) -> list[Prediction]:
        partitions = self.features.plan_partitions(rows)
        model = dask.delayed(self.features.job.runner.broadcast(fitted), f"model-{uuid.uuid4().hex}", traverse=False)
        tasks = [dask.delayed(partial(_score_partition, partition))(model) for partition, _ in partitions]
        results = dask.compute(*tasks, scheduler=self.scheduler)
        order = np.argsort(np.concatenate([partition_rows for _, partition_rows in partitions]))
        predictions = []
        for index, estimator in enumerate(fitted.estimators):
            scores = np.concatenate([result[index] for result in results])[order]
            predictions.append(self.pipelines.task.predict_from_scores(scores, estimator.slope))
        return predictions


def sample_training_rows(fold: CvFold, pipelines: PipelineFactory) -> Int64Array:
    """Draw at most ``MAX_LANDMARKS`` of a fold's training rows.

    Parameters
    ----------
    fold : CvFold
        Its validation rows make up at most a third of the sample.
    pipelines : PipelineFactory
        The seed, and the target. Each stratum gets a few rows first, so that a rare class has landmarks too.

    Returns
    -------
    ndarray of int
        The rows, sorted.
    """
    generator = np.random.default_rng([pipelines.seed, fold.repeat, fold.number])
    validation = generator.permutation(fold.validation)[: MAX_LANDMARKS // 3]
    candidates = generator.permutation(np.setdiff1d(fold.train, fold.validation))
    strata = pipelines.task.get_strata(pipelines.targets[0])[candidates]
    order = np.argsort(strata, kind="stable")
    ranks_in_stratum = np.empty(len(candidates), np.int64)
    ranks_in_stratum[order] = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
    priority = np.argsort(np.minimum(ranks_in_stratum, MIN_STRATUM_ROWS), kind="stable")
    return np.union1d(validation, candidates[priority[: MAX_LANDMARKS - len(validation)]])


def _delay_call(function: Callable[..., Any], *constants: Any) -> Any:
    """Return the task ``function(*constants)``, without Dask inspecting or hashing the constants."""
    task = dask.delayed(partial(function, *constants), name=function.__name__, traverse=False)
    return task(dask_key_name=f"{function.__name__.strip('_')}-{uuid.uuid4().hex}")


def _read_block(
    partition: MatrixPartition, preprocessor: Preprocessor, y: NDArray[Any]
) -> tuple[Float32Array, NDArray[Any]]:
    return preprocessor.transform(Samples(partition.read())), y


def _score_partition(partition: MatrixPartition, fitted: FittedRecipe) -> list[Float64Array]:
    return fitted.compute_scores(Samples(partition.read()))
