"""Evaluate and fit a recipe whose target has one value per protein."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from foldline.jobs.learning.assessment import assess_folds, assess_secondary_target
from foldline.jobs.learning.cross_validation import CrossValidator, FoldResult, run_concurrently
from foldline.jobs.learning.grids import TOP, Grid
from foldline.jobs.learning.job import LearningJob, concatenate_lengths, convert_to_json
from foldline.jobs.learning.plans import CvFold, ValidationPlan
from foldline.jobs.learning.problems import PipelineFactory, Problem
from foldline.jobs.learning.result_tables import tabulate_rankings, tabulate_tuning
from foldline.jobs.learning.stored_features import StoredFeatures, store_features
from foldline.jobs.learning.trainer import FittedModel
from foldline.learn.serialization import serialize_estimators
from foldline.learn.skops_files import dump_estimator
from foldline.learn.svm.pairwise import MAX_DENSE_ROWS
from foldline.learn.tasks.base import Assessment, Target
from foldline.learn.tasks.protein import ProteinTask
from foldline.schemas.errors import InputError
from foldline.schemas.families import Extractor
from foldline.schemas.recipes import KERNEL_RIDGE
from foldline.storage.datasets import Dataset

MAX_EXACT_RIDGE_ROWS = 5000
"""The most proteins that ``kernel-ridge`` fits exactly, at a cost that is cubic in their number."""

logger = logging.getLogger("foldline")


class ProteinTrainer:
    """The ``Trainer`` of every ``ProteinTask``.

    Parameters
    ----------
    job : LearningJob
    """

    def __init__(self, job: LearningJob) -> None:
        assert isinstance(job.task, ProteinTask)
        self.job = job
        self.pipelines = PipelineFactory(job.recipe, job.task, _read_targets(job), job.validation.seed)
        self.pipelines.validate_recipe()
        self._holdout_results: dict[CvFold, FoldResult] = {}

    @cached_property
    def features(self) -> StoredFeatures:
        return store_features(self.job)

    @property
    def extractors(self) -> list[Extractor]:
        return self.features.extractors

    @property
    def dataset(self) -> Dataset:
        return self.features.datasets[0]

    @cached_property
    def grid(self) -> Grid:
        return Grid.from_recipe(self.job.recipe, sum(len(extractor.columns) for extractor in self.extractors))

    @cached_property
    def problem(self) -> Problem:
        """The problem with all rows in memory."""
        samples = self.features.read_samples(np.arange(len(self.job.target.values)))
        if not self.job.recipe.steps and not np.ptp(samples.features[: len(self.dataset)], axis=0).any():
            raise InputError(
                f"every protein of {self.dataset.name} has the same features, so there is nothing to learn"
            )
        return Problem(self.pipelines, samples)

    def exceeds_exact_ridge(self, folds: Sequence[CvFold]) -> bool:
        """Return whether the estimator is ``kernel-ridge``, and one of ``folds`` is too large to fit it exactly."""
        row_count = max(len(fold.train) for fold in folds)
        return self.job.recipe.estimator.name == KERNEL_RIDGE and row_count > MAX_EXACT_RIDGE_ROWS

    def check_storable(self) -> None:
        """Raise InputError now, and not after training, if a model file could not hold the estimator."""
        if self.job.recipe.estimator.instance is not None:
            dump_estimator(self.job.recipe.estimator.instance)

    def cross_validate(self, plan: ValidationPlan) -> Assessment:
        job = self.job
        as_published = job.validation.as_published
        # A single fold is an official split, whose model `fit` may be asked for next.
        results = self._fit_folds(plan.folds, plan, "Testing", keep_model=len(plan.folds) == 1)
        if len(plan.folds) == 1:
            self._holdout_results[plan.folds[0]] = results[0]
        assessment = assess_folds(job, plan, [result.predictions[0] for result in results])
        info = assessment.info
        for index, target in enumerate(self.pipelines.targets[1:], 1):
            metrics = assess_secondary_target(job, plan, target, [result.predictions[index] for result in results])
            if metrics is not None:
                info.setdefault("also", {})[target.name] = metrics

        independent_results = results[:1] if as_published else results
        point, tables = tabulate_tuning(self.grid, [result.tuning for result in independent_results], job.recipe.metric)
        supervised_steps = [f"{step.name} are found" for step in job.recipe.steps]
        if job.recipe.selection:
            rankings = [result.ranked_columns for result in independent_results]
            tables |= tabulate_rankings(job.recipe, self.extractors, rankings, point[TOP])
            supervised_steps.append("features are ranked")
        if "grid" in tables:
            supervised_steps.append("parameters are tuned")
        if any(not len(result.ranked_columns) for result in results):
            info["notes"].append("In some folds every feature was constant, so the prediction is constant too.")
        info |= {
            "protocol": f"{plan.description} {self._describe_fitting(supervised_steps, plan)}",
            "optimistic": as_published and bool(supervised_steps),
            "estimator": self._describe_estimator(plan.folds, plan),
            "parameters": self._get_parameters(point),
        }
        return Assessment(info, assessment.tables | tables)

    def fit(self, fold: CvFold, plan: ValidationPlan) -> FittedModel:
        result = self._holdout_results.get(fold) or self._fit_folds([fold], plan, "Training", keep_model=True)[0]
        assert result.fitted is not None
        targets = self.pipelines.targets
        info = {
            "targets": [target.name for target in targets],
            "classes": {target.name: target.classes for target in targets},
            "steps": [step.name for step in self.job.recipe.steps],
            "estimator": self._describe_estimator([fold], plan),
        }
        arrays = serialize_estimators(result.fitted.preprocessor, result.fitted.estimators)
        return FittedModel(self._get_parameters(self.grid.points[result.tuning.chosen_index]), arrays, info)

    def _fit_folds(
        self, folds: Sequence[CvFold], plan: ValidationPlan, title: str, keep_model: bool
    ) -> list[FoldResult]:
        runner = self.job.runner
        fit_fold: Callable[..., FoldResult]
        is_out_of_core = self._is_out_of_core(folds, plan)
        # Features are extracted and read before the scheduler limits this process's BLAS threads.
        source = self.features if is_out_of_core else self.problem
        with runner.open_scheduler() as scheduler:
            if isinstance(source, StoredFeatures):
                from foldline.jobs.learning import out_of_core

                fit_fold = out_of_core.OutOfCoreValidator(scheduler, source, self.pipelines, plan.groups).fit_fold
                fold_bytes = out_of_core.FOLD_BYTES
            else:
                validator = CrossValidator(runner, scheduler, source, plan.groups)
                fit_fold = partial(
                    validator.fit_fold, is_jackknife=plan.is_jackknife, **self._fit_once(validator, plan)
                )
                fold_bytes = validator.fold_bytes
            calls = [partial(fit_fold, fold, keep_model=keep_model) for fold in folds]
            return run_concurrently(runner, calls, title, fold_bytes)

    def _fit_once(self, validator: CrossValidator, plan: ValidationPlan) -> dict[str, Any]:
        """Fit what all folds share on all rows, and return it as arguments of ``fit_fold``."""
        as_published = self.job.validation.as_published
        if not as_published and not self._scales_once(plan):
            return {}
        rows = validator.raw_features.rows
        with self.job.runner.progress("Preparing features", None):
            features = validator.share_features(rows, rows)
        if not as_published or len(self.grid.points) == 1:
            return {"features": features}
        with self.job.runner.progress("Tuning", None):
            tuning, _ = validator.search_grid(features, [(fold.train, fold.test) for fold in plan.folds])
        return {"features": features, "tuning": tuning}

    def _scales_once(self, plan: ValidationPlan) -> bool:
        """Whether a jackknife uses one feature matrix, because no step reads labels or learns a vocabulary."""
        has_vocabulary = any(extractor.family.vocabulary for extractor in self.extractors)
        return plan.is_jackknife and not self.pipelines.has_supervised_steps and not has_vocabulary

    def _is_out_of_core(self, folds: Sequence[CvFold], plan: ValidationPlan) -> bool:
        if not self.exceeds_exact_ridge(folds):
            return False
        if not (plan.is_jackknife or self.job.validation.as_published or self.job.recipe.steps):
            return True
        if len(self.job.target.values) > MAX_DENSE_ROWS:
            cause = f"the jackknife, `as_published` and fitted steps take at most {MAX_DENSE_ROWS:,} proteins"
            raise InputError(f"with the estimator {KERNEL_RIDGE}, {cause}")
        return False

    def _describe_estimator(self, folds: Sequence[CvFold], plan: ValidationPlan) -> str:
        name = self.job.recipe.estimator.name
        return f"{name} (Nystroem approximation, out of core)" if self._is_out_of_core(folds, plan) else name

    def _get_parameters(self, point: dict[str, Any]) -> dict[str, Any]:
        estimator = self.job.recipe.estimator
        instance_parameters = {} if estimator.instance is None else estimator.instance.get_params(deep=False)
        set_parameters = {name: value for name, value in instance_parameters.items() if value is not None}
        return convert_to_json({**set_parameters, **estimator.parameters, **point})

    def _describe_fitting(self, supervised_steps: list[str], plan: ValidationPlan) -> str:
        """Say which rows each fitted step saw."""
        steps = " and ".join(supervised_steps)
        scales_once = self._scales_once(plan)
        if self.job.validation.as_published and supervised_steps:
            return f"As published, {steps} on all the data, test proteins included, so the score is optimistic."
        shared_scaling = "Scaling, which sees no labels, is fitted once on all proteins."
        if plan.is_jackknife and (supervised_steps or not scales_once):
            steps = steps or "vocabularies are fitted"
            by_block = f"For each of {len(plan.folds)} blocks of proteins, {steps} on the others."
            return f"{by_block} {shared_scaling}" if scales_once else by_block
        if scales_once or self.job.validation.as_published:
            return shared_scaling
        rows = (
            "a random sample of the training proteins"
            if self._is_out_of_core(plan.folds, plan)
            else "the training proteins alone"
        )
        return " and ".join(["Scaling is fitted", *supervised_steps]) + f" on {rows}."


def _read_targets(job: LearningJob) -> list[Target]:
    """Return the job's target, followed by those of the recipe's ``also`` that every dataset has."""
    targets = [job.target]
    for name in dict.fromkeys(job.recipe.also):
        if name == job.target.name:
            continue
        if not all(name in one.labels and one.get_label(name).null_count < len(one) for one in job.datasets):
            logger.info("There is no label %r, so it is not predicted", name)
            continue
        labels = []
        for dataset in job.datasets:
            labels += dataset.get_label(name).to_pylist()
        targets.append(job.task.encode_target(name, labels, concatenate_lengths(job.datasets)))
    return targets
