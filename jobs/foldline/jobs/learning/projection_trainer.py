"""The trainer of per-residue tasks, which never holds the feature matrix.

The workers read the stored features three times, partition by partition, for up to ``FOLDS_PER_PASS`` folds at once:

1. dask-ml's ``Incremental`` accumulates the moments from which the first stage, a ridge regression, is solved.
2. A sample of the training proteins is projected, out of fold, and the second stage is fitted on the result.
3. The test proteins are predicted.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from typing import Any, NamedTuple

import dask
import numpy as np
from numpy.typing import NDArray

from foldline.features.registry import parse_features
from foldline.jobs.learning.assessment import assess_folds
from foldline.jobs.learning.distribution import fit_incrementally
from foldline.jobs.learning.grids import Grid
from foldline.jobs.learning.job import LearningJob, convert_to_json
from foldline.jobs.learning.plans import CvFold, ValidationPlan
from foldline.jobs.learning.stored_features import StoredFeatures, store_features
from foldline.jobs.learning.trainer import FittedModel
from foldline.jobs.matrices import MatrixPartition, get_matrix_rows
from foldline.jobs.runner import Runner
from foldline.learn.estimators import EstimatorFactory
from foldline.learn.residues.blocks import BlockPlan, plan_blocks
from foldline.learn.residues.model import ResidueModel, count_outputs
from foldline.learn.residues.ridge import LabelledResidues, MomentAccumulator, Moments, merge_moments
from foldline.learn.residues.stacking import ContextTrainer, FirstStage, ProjectedSample, fit_first_stage
from foldline.learn.svm.pairwise import MAX_DENSE_ROWS
from foldline.learn.target_transform import TargetTransform
from foldline.learn.tasks.base import Assessment, Prediction
from foldline.learn.tasks.residue import ResidueTask
from foldline.schemas.arrays import Float32Array, Int64Array
from foldline.schemas.errors import InputError
from foldline.schemas.families import Extractor
from foldline.schemas.proteins import Proteins, compute_offsets
from foldline.schemas.recipes import SVM
from foldline.schemas.residue_recipes import PROJECTION_STEP, ProjectionParameters
from foldline.storage.datasets import Dataset

FOLDS_PER_PASS = 10
SHARD_COUNT = 4
"""The number of ``Incremental`` fits that run in parallel. It is fixed, so that sums do not depend on the cluster."""
MOMENT_PARTITION_VALUES = 24_000_000
"""Larger than other partitions, because each updates the Gram matrix of every block."""
MAX_FEATURES = 5120
"""Each block of proteins has a Gram matrix of this size squared: 105 MB."""
MAX_SAMPLE_RESIDUES = 200_000
"""The size of the second stage's training sample, with one or two outputs. It is smaller with more."""


Transforms = Sequence[TargetTransform | None]
"""The target's transform in each fold, or ``[None]`` if no fold has one."""


class _Partition(NamedTuple):
    """Some proteins, whose features a worker reads from the store."""

    matrix: MatrixPartition
    rows: Int64Array
    proteins: Proteins


@dataclass(frozen=True, eq=False)
class _LazyMatrix:
    """Read on conversion to an array. As a task of its own, Dask would read all partitions ahead of the fit."""

    partition: MatrixPartition

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.partition.read(), dtype)


class _FoldFit(NamedTuple):
    model: ResidueModel
    parameters: dict[str, Any]


class ProjectionTrainer:
    """Fits a ridge projection out of core, and the recipe's estimator on the sequence context of its result.

    Parameters
    ----------
    job
        A job whose task is a ``ResidueTask``.
    """

    def __init__(self, job: LearningJob) -> None:
        assert isinstance(job.task, ResidueTask)
        self.job = job
        recipe = job.recipe
        for key in ("optional_features", "selection", "also"):
            if getattr(recipe, key):
                raise InputError(f"a per-residue task takes no {key}, but the recipe {recipe.name} has one")
        if [step.name for step in recipe.steps] not in ([], [PROJECTION_STEP]):
            raise InputError(f"the only step of a per-residue recipe is {PROJECTION_STEP}")
        step_parameters = recipe.steps[0].parameters if recipe.steps else {}
        self._projection_parameters = ProjectionParameters.parse(step_parameters, f"the step {PROJECTION_STEP}")
        self._requested_extractors = _parse_residue_features(job)

        classes = job.target.classes
        factory = EstimatorFactory(recipe.estimator, "classes" if classes else "values", classes, job.validation.seed)
        grid_points = Grid.from_recipe(recipe).points
        for point in grid_points:
            factory.validate_point(point)
        score_residues = job.task.create_residue_scorer(recipe.metric, job.target)
        self._context_trainer = ContextTrainer(factory, grid_points, recipe.metric, score_residues)
        self._last_fit: tuple[CvFold, _FoldFit] | None = None

    @property
    def extractors(self) -> Sequence[Extractor]:
        return self._features.extractors

    @property
    def dataset(self) -> Dataset:
        return self._features.datasets[0]

    def cross_validate(self, plan: ValidationPlan) -> Assessment:
        """Fit and test each fold of ``plan``."""
        predictions = []
        parameters = []
        for folds in _batch_folds(plan.folds):
            fits = self._fit_folds(folds, plan.groups)
            predictions += self._predict_folds(folds, [fit.model for fit in fits])
            parameters += [fit.parameters for fit in fits]
            self._last_fit = folds[-1], fits[-1]
        assessment = assess_folds(self.job, plan, predictions)
        modal_parameters = Counter(map(repr, parameters)).most_common(1)[0][0]
        info = {
            "protocol": f"{plan.description.removeprefix('Stratified ')} Chains are never split, and both stages are "
            "tuned and fitted on the training proteins alone.",
            "optimistic": False,
            "parameters": next(values for values in parameters if repr(values) == modal_parameters),
        }
        return Assessment(assessment.info | info, assessment.tables)

    def fit(self, fold: CvFold, plan: ValidationPlan) -> FittedModel:
        """Fit on ``fold.train``, unless ``cross_validate`` has just done so."""
        if self._last_fit is not None and self._last_fit[0] is fold:
            fit = self._last_fit[1]
        else:
            (fit,) = self._fit_folds([fold], plan.groups)
        return FittedModel(fit.parameters, fit.model.to_arrays())

    @cached_property
    def _features(self) -> StoredFeatures:
        return store_features(self.job, self._requested_extractors)

    @cached_property
    def _proteins(self) -> Proteins:
        return Proteins.concat([self.job.store.read_proteins(dataset) for dataset in self.job.datasets])

    def _get_residues(self, rows: Int64Array) -> Int64Array:
        return get_matrix_rows(self._proteins.offsets, rows)

    def _plan_partitions(self, rows: Int64Array, max_values: int | None = None) -> list[_Partition]:
        return [
            _Partition(matrix, partition_rows, self._proteins.take(partition_rows))
            for matrix, partition_rows in self._features.plan_partitions(rows, max_values)
        ]

    def _fit_folds(self, folds: Sequence[CvFold], groups: Int64Array) -> list[_FoldFit]:
        job = self.job
        has_labels = np.logical_or.reduceat(job.target.is_known, self._proteins.offsets[:-1])
        training_rows = [fold.train[has_labels[fold.train]] for fold in folds]
        if not all(map(len, training_rows)):
            raise InputError(f"a fold has no training residue with a known {job.target.name}")
        validation_rows = [fold.validation[has_labels[fold.validation]] for fold in folds]
        block_plan = plan_blocks(training_rows, validation_rows, groups, job.recipe.inner_folds, job.validation.seed)
        transforms = self._fit_transforms(training_rows)
        first_stages = self._fit_first_stages(block_plan, transforms)

        samples = self._project_samples(block_plan.blocks, first_stages, min(map(len, training_rows)))
        samples = map(_transform_sample, samples, cycle(transforms))
        results = job.runner.map(self._context_trainer.fit_context_model, samples, title="Training", total=len(folds))
        fits = []
        for (context_model, point), first_stage, transform in zip(results, first_stages, cycle(transforms)):
            parameters = {"projection_alpha": first_stage.alpha, **job.recipe.estimator.parameters, **point}
            model = ResidueModel(first_stage.projection, context_model, transform)
            fits.append(_FoldFit(model, convert_to_json(parameters)))
        return fits

    def _fit_transforms(self, training_rows: Sequence[Int64Array]) -> Transforms:
        """For Spearman's correlation, fit each fold's map from the target to its ranks among the training residues."""
        if self.job.recipe.metric != "spearman":
            return [None]
        target = self.job.target
        transforms = []
        for rows in training_rows:
            residues = self._get_residues(rows)
            transforms.append(TargetTransform.from_target(target.values[residues[target.is_known[residues]]], "rank"))
        return transforms

    def _fit_first_stages(self, block_plan: BlockPlan, transforms: Transforms) -> list[FirstStage]:
        partitions = self._plan_partitions(np.flatnonzero(block_plan.blocks >= 0), MOMENT_PARTITION_VALUES)
        shift = np.asarray(partitions[0].matrix.read().mean(axis=0))
        moments = self._accumulate_moments(partitions, block_plan.blocks, transforms, shift)

        def fit_fold(fold_index: int) -> FirstStage:
            encoding = fold_index % len(transforms)
            selected = {block: sums.select_encoding(encoding, len(transforms)) for block, sums in moments.items()}
            return fit_first_stage(block_plan.inner_folds[fold_index], selected, shift, self._projection_parameters)

        # The moments are on the driver, and solving takes less time than sending them to the workers.
        local_runner = Runner(min(self.job.runner.threads, SHARD_COUNT), progress=self.job.runner.progress)
        return list(local_runner.map(fit_fold, range(len(block_plan.inner_folds)), title="Solving"))

    def _accumulate_moments(
        self, partitions: Sequence[_Partition], blocks: Int64Array, transforms: Transforms, shift: Float32Array
    ) -> dict[int, Moments]:
        runner = self.job.runner
        shard_size = math.ceil(len(partitions) / SHARD_COUNT)
        shards = [partitions[start : start + shard_size] for start in range(0, len(partitions), shard_size)]
        moments: dict[int, Moments] = {}
        with runner.open_scheduler() as scheduler, runner.progress("Reading features", len(partitions)) as advance:

            def fit_shard(shard: Sequence[_Partition]) -> dict[int, Moments]:
                X_blocks = [dask.delayed(_LazyMatrix(partition.matrix), traverse=False) for partition in shard]
                labels = [self._get_labels(partition, blocks, transforms) for partition in shard]
                y_blocks = [dask.delayed(partition_labels, traverse=False) for partition_labels in labels]
                accumulator = fit_incrementally(scheduler, MomentAccumulator(shift), X_blocks, y_blocks)
                advance(len(shard))
                return dict(accumulator.moments_)

            pool = ThreadPoolExecutor(min(SHARD_COUNT, runner.core_count))
            try:
                for shard_moments in pool.map(fit_shard, shards):
                    merge_moments(moments, shard_moments)
            finally:
                pool.shutdown(wait=False, cancel_futures=True)  # an interrupt must not wait for the running shards
        return moments

    def _get_labels(self, partition: _Partition, blocks: Int64Array, transforms: Transforms) -> LabelledResidues:
        target = self.job.target
        residues = self._get_residues(partition.rows)
        outputs = target.values[residues, None]
        if target.classes:
            outputs = outputs == np.arange(len(target.classes))[-count_outputs(len(target.classes)) :]
        encodings = [_apply_transform(outputs, transform).astype(np.float32) for transform in transforms]
        return LabelledResidues(partition.proteins, encodings, target.is_known[residues], blocks[partition.rows])

    def _sample_rows(self, rows: Int64Array, training_count: int) -> Int64Array:
        """Draw proteins from ``rows``, of which each fold trains on ``training_count``, for the second stage."""
        max_residues = MAX_SAMPLE_RESIDUES / max(1, len(self.job.target.classes) / 2)
        if self.job.recipe.estimator.name == SVM:
            max_residues = 0.9 * MAX_DENSE_ROWS
        shuffled = np.random.default_rng(self.job.validation.seed).permutation(rows)
        starts = compute_offsets(self._proteins.lengths[shuffled])[:-1]
        # Extra proteins ensure that every fold has some, even if all are longer than the limit.
        count = max(np.searchsorted(starts, max_residues * len(rows) / training_count), 4 * FOLDS_PER_PASS)
        return np.sort(shuffled[:count])

    def _project_samples(
        self, blocks: Int64Array, first_stages: Sequence[FirstStage], training_count: int
    ) -> Iterator[ProjectedSample]:
        runner = self.job.runner
        partitions = self._plan_partitions(self._sample_rows(np.flatnonzero(blocks >= 0), training_count))
        items = [(partition, blocks[partition.rows]) for partition in partitions]
        projected = list(runner.map(_project_partition, items, runner.broadcast(first_stages), title="Projecting"))
        sample_rows = np.concatenate([partition.rows for partition in partitions])
        for fold_index, first_stage in enumerate(first_stages):
            rows = sample_rows[np.isin(blocks[sample_rows], list(first_stage.out_of_fold))]
            order = np.argsort(rows)
            matrix = np.concatenate([by_fold[fold_index] for by_fold in projected])
            proteins = self._proteins.take(rows[order])
            residues = self._get_residues(rows[order])
            yield ProjectedSample(
                proteins=proteins,
                projected=matrix[get_matrix_rows(compute_offsets(self._proteins.lengths[rows]), order)],
                values=self.job.target.values[residues],
                is_known=self.job.target.is_known[residues],
                is_tuning=np.repeat(np.isin(blocks[rows[order]], first_stage.tuning_blocks), proteins.lengths),
            )

    def _predict_folds(self, folds: Sequence[CvFold], models: Sequence[ResidueModel]) -> list[Prediction]:
        runner = self.job.runner
        fold_indices = np.full(len(self._proteins), -1)
        for fold_index, fold in enumerate(folds):
            fold_indices[fold.test] = fold_index
        partitions = self._plan_partitions(np.flatnonzero(fold_indices >= 0))
        items = [(partition, fold_indices[partition.rows]) for partition in partitions]
        parts = runner.map(_predict_partition, items, runner.broadcast(models), title="Testing")
        prediction = Prediction.concat(list(parts))

        rows = np.concatenate([partition.rows for partition in partitions])
        offsets = compute_offsets(self._proteins.lengths[rows])
        order = np.argsort(rows)
        positions = [order[np.searchsorted(rows[order], fold.test)] for fold in folds]
        return [_take_residues(prediction, get_matrix_rows(offsets, one)) for one in positions]


def _parse_residue_features(job: LearningJob) -> list[Extractor]:
    extractors = parse_features(job.recipe.features, job.store.list_user_feature_names(job.datasets[0]))
    for extractor in extractors:
        if not extractor.family.per_residue:
            cause = f"{extractor.spec} has a row per protein, and the task {job.task.name} needs a row per residue"
            raise InputError(cause, hint="use `features=esm2-residues` or `features=window`")
    feature_count = sum(len(extractor.columns) for extractor in extractors)
    if feature_count > MAX_FEATURES:
        raise InputError(f"a per-residue task takes at most {MAX_FEATURES:,} features, not {feature_count:,}")
    return extractors


def _batch_folds(folds: Sequence[CvFold]) -> Iterator[list[CvFold]]:
    """Yield folds of one repeat at a time, whose test sets are therefore disjoint."""
    for repeat in sorted({fold.repeat for fold in folds}):
        repeat_folds = [fold for fold in folds if fold.repeat == repeat]
        for start in range(0, len(repeat_folds), FOLDS_PER_PASS):
            yield repeat_folds[start : start + FOLDS_PER_PASS]


def _apply_transform(values: NDArray[Any], transform: TargetTransform | None) -> NDArray[Any]:
    return values if transform is None else transform.apply(values)


def _transform_sample(sample: ProjectedSample, transform: TargetTransform | None) -> ProjectedSample:
    return sample._replace(values=_apply_transform(sample.values, transform))


def _take_residues(prediction: Prediction, residues: Int64Array) -> Prediction:
    probabilities = None if prediction.probabilities is None else prediction.probabilities[residues]
    return Prediction(prediction.values[residues], probabilities)


def _project_partition(item: tuple[_Partition, Int64Array], first_stages: Sequence[FirstStage]) -> list[Float32Array]:
    """Return, for each fold, the out-of-fold projection of the partition's proteins that it trains on."""
    partition, protein_blocks = item
    features = partition.matrix.read()
    residue_blocks = np.repeat(protein_blocks, partition.proteins.lengths)
    projected = np.empty((len(first_stages), len(features), len(first_stages[0].projection.intercept)), np.float32)
    for block in np.unique(protein_blocks).tolist():
        residues = np.flatnonzero(residue_blocks == block)
        block_features = features[residues]
        for fold_index, first_stage in enumerate(first_stages):
            if block in first_stage.out_of_fold:
                projected[fold_index, residues] = first_stage.out_of_fold[block].project_features(block_features)
    return [
        matrix[np.isin(residue_blocks, list(first_stage.out_of_fold))]
        for matrix, first_stage in zip(projected, first_stages, strict=True)
    ]


def _predict_partition(item: tuple[_Partition, Int64Array], models: Sequence[ResidueModel]) -> Prediction:
    """Predict each protein with the model of the fold that tests it."""
    partition, fold_indices = item
    features = partition.matrix.read()
    parts = []
    residue_order = []
    for fold_index in np.unique(fold_indices).tolist():
        rows = np.flatnonzero(fold_indices == fold_index)
        residues = get_matrix_rows(partition.proteins.offsets, rows)
        parts.append(models[fold_index].predict_residues(features[residues], partition.proteins.take(rows)))
        residue_order.append(residues)
    return _take_residues(Prediction.concat(parts), np.argsort(np.concatenate(residue_order)))
