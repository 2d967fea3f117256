"""The ``train`` job: fit a recipe, and measure the same procedure on held-out proteins."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from foldline.jobs.learning.job import LearningJob, create_job, record_provenance
from foldline.jobs.learning.models import Model, serialize_extractor
from foldline.jobs.learning.official_splits import read_official_split
from foldline.jobs.learning.plans import CvFold, ValidationPlan, create_grouping, plan_grouped_folds, plan_holdout
from foldline.jobs.learning.protein_trainer import ProteinTrainer
from foldline.jobs.learning.trainer_factory import create_trainer
from foldline.jobs.runner import Runner
from foldline.schemas.errors import InputError, format_names
from foldline.schemas.options.learning import SPLIT, TrainOptions
from foldline.storage.commit_log import make_audit_fields
from foldline.storage.models import validate_model_name
from foldline.storage.runs import Run
from foldline.storage.store import Store

FAST_FOLD_COUNT = 5
SLOW_FOLD_COUNT = 3
"""Three folds cost about as much as the final fit. Each trains on fewer proteins, so their score errs low."""
MAX_FAST_ROWS = 2000
RESERVED_TARGETS = ("id", "length", "model")
"""The columns that every table of predictions has."""

logger = logging.getLogger("foldline")


def train_model(store: Store, runner: Runner, options: TrainOptions) -> Model:
    """Train a model.

    Proteins that the dataset's split marks as test are left out and give the model's metrics. Without any, the metrics
    come from a nested, grouped cross-validation.

    Parameters
    ----------
    store : Store
    runner : Runner
    options : TrainOptions

    Returns
    -------
    Model
        The model, not yet stored.
    """
    validate_model_name(options.name)
    job = create_job(store, runner, options)
    if job.target.name in RESERVED_TARGETS:
        raise InputError(f"predictions have a column {job.target.name!r} of their own", hint="rename the label")
    trainer = create_trainer(job)
    if isinstance(trainer, ProteinTrainer):
        trainer.check_storable()
    split_column = options.split_column or SPLIT
    fold = _select_training_rows(job, options, split_column)
    plan = _plan_measurement(job, fold, options.folds)
    metrics: dict[str, Any] = {}
    if plan.folds:
        assessment = trainer.cross_validate(plan)
        for note in assessment.info["notes"]:
            logger.warning(note)
        summary = Run(assessment.info, assessment.tables).summary()
        metrics = {key: value for key, value in summary.items() if key not in ("classes", "confusion")}
    # The model of an official split is the one that was just tested, which the trainer may still hold.
    fitted = trainer.fit(plan.folds[0] if plan.name == SPLIT else replace(fold, test=fold.test[:0]), plan)
    info = {
        "metrics": metrics,
        **make_audit_fields(),
        **record_provenance(job, trainer.dataset, trainer.extractors),
        "n": len(fold.train),
        "excluded": list(options.exclude),
        "held_out_split": split_column if len(fold.test) else None,
        "targets": [job.target.name],
        "classes": {job.target.name: job.target.classes},
        "extractors": [serialize_extractor(extractor) for extractor in trainer.extractors],
        "inputs": sorted({extractor.family.input for extractor in trainer.extractors}) or ["sequence"],
        "parameters": fitted.parameters,
        **fitted.info,
    }
    return Model(info, fitted.arrays)


def _select_training_rows(job: LearningJob, options: TrainOptions, split_column: str) -> CvFold:
    """Return all rows as training rows, apart from those that the dataset's split marks as test."""
    dataset = job.datasets[0]
    rows = np.arange(len(dataset))
    if options.split_column is None and (SPLIT not in dataset.labels or job.target.name == SPLIT):
        return CvFold(rows, rows[:0])
    split = read_official_split(dataset, split_column)
    if options.split_column is not None and not len(split.test) + len(split.validation):
        raise InputError(f"the label {split_column} marks no validation or test protein: {format_names(split.values)}")
    test = rows[:0] if options.all_rows else split.test
    if len(test) == len(rows):
        raise InputError(
            f"the label {split_column} marks every protein as test", hint="set `all_rows` to train on them"
        )
    if len(test):
        logger.info("Leaving out the %s proteins marked test; `all_rows` trains on them too", f"{len(test):,}")
    return CvFold(np.setdiff1d(rows, test), test, validation=split.validation)


def _plan_measurement(job: LearningJob, fold: CvFold, fold_count: int | None) -> ValidationPlan:
    """Plan the validation that gives the model's metrics. It has no folds if ``fold_count`` is 0."""
    grouping = create_grouping(job)
    if fold_count == 0:
        return ValidationPlan("none", "Not measured.", [], grouping.tuning_groups, grouping.tuning_groups)
    if len(fold.test):
        return plan_holdout(grouping, fold)
    is_slow = len(fold.train) > MAX_FAST_ROWS or job.recipe.steps or job.recipe.selection or job.task.per_residue
    return plan_grouped_folds(job, grouping, fold_count or (SLOW_FOLD_COUNT if is_slow else FAST_FOLD_COUNT))
