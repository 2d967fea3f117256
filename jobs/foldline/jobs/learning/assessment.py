"""Compute a run's metrics and tables from the predictions of its folds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from foldline.jobs.learning.job import LearningJob
from foldline.jobs.learning.plans import ValidationPlan
from foldline.learn.tasks.base import Assessment, HeldOutPredictions, Prediction, Target
from foldline.schemas.errors import format_names


def assess_folds(job: LearningJob, plan: ValidationPlan, predictions: Sequence[Prediction]) -> Assessment:
    """Assess the held-out predictions of all folds together.

    Parameters
    ----------
    job : LearningJob
    plan : ValidationPlan
    predictions : sequence of Prediction
        For each fold, the prediction of its test rows, in order.

    Returns
    -------
    Assessment
        The task's metrics and tables, with ``task``, ``metric``, ``n``, ``score``, ``score_interval``, ``cv``,
        ``notes`` and, where homologs can cross folds, ``unrelated``. Entries are ordered by repeat, then by row.
    """
    fold_indices = np.repeat(np.arange(len(plan.folds)), [len(fold.test) for fold in plan.folds])
    repeats = np.array([fold.repeat for fold in plan.folds])[fold_indices]
    fold_numbers = np.array([fold.number for fold in plan.folds])[fold_indices]
    held_out = _concatenate_folds(job.target, plan, predictions)
    order = np.lexsort((held_out.rows, repeats))
    held_out = held_out.take(order)

    metric = job.recipe.metric
    assessment = job.task.assess_predictions(held_out)
    info = {"task": job.task.name, "metric": metric, **job.task.summarize_score(metric, held_out), **assessment.info}
    info |= {"cv": plan.name, "notes": _list_notes(job, plan)}
    table = assessment.tables["predictions"]
    table.insert(0, "id", np.array(job.ids, object)[held_out.rows])
    table.insert(1, "repeat", repeats[order])
    table.insert(2, "fold", held_out.rows if plan.is_jackknife else fold_numbers[order])
    table["group"] = held_out.clusters
    unrelated_masks = [fold.unrelated for fold in plan.folds if fold.unrelated is not None]
    if unrelated_masks:
        is_unrelated = np.concatenate(unrelated_masks)[order]
        table["unrelated"] = is_unrelated
        summary = job.task.summarize_score(metric, held_out.take(np.flatnonzero(is_unrelated)))
        info["unrelated"] = {"identity": job.validation.identity, **summary}
    return Assessment(info, assessment.tables)


def assess_secondary_target(
    job: LearningJob, plan: ValidationPlan, target: Target, predictions: Sequence[Prediction]
) -> dict[str, Any] | None:
    """Return the metrics of one of a recipe's ``also`` targets, or None if no tested protein has it."""
    held_out = _concatenate_folds(target, plan, predictions)
    held_out = held_out.take(np.flatnonzero(target.is_known[held_out.rows]))
    if not len(held_out.rows):
        return None
    info = job.task.summarize_score(job.recipe.metric, held_out) | job.task.assess_predictions(held_out).info
    return {key: value for key, value in info.items() if key != "classes"}


def _concatenate_folds(target: Target, plan: ValidationPlan, predictions: Sequence[Prediction]) -> HeldOutPredictions:
    rows = np.concatenate([fold.test for fold in plan.folds])
    prediction = Prediction.concat(predictions)
    return HeldOutPredictions(target, rows, plan.clusters[rows], prediction.values, prediction.probabilities)


def _list_notes(job: LearningJob, plan: ValidationPlan) -> list[str]:
    notes = []
    untrained_classes = _find_untrained_classes(job.target, plan)
    if untrained_classes:
        names = format_names(untrained_classes)
        notes.append(f"These classes had no training protein when they were tested, and count as errors: {names}.")
    largest_group_size = int(np.bincount(plan.groups).max())
    if len(plan.folds) > 1 and largest_group_size > max(1, len(plan.groups) / 2):
        counts = f"{largest_group_size:,} of the {len(plan.groups):,}"
        notes.append(f"One group holds {counts} proteins, so its fold trains on few.")
    return notes


def _find_untrained_classes(target: Target, plan: ValidationPlan) -> list[str]:
    if not target.classes or target.offsets is not None:
        return []

    def count_members(rows: Any) -> Any:
        values = target.values[rows]
        return values.sum(axis=0) if values.ndim == 2 else np.bincount(values, minlength=len(target.classes))

    is_untrained = np.zeros(len(target.classes), bool)
    if plan.is_jackknife:
        is_untrained = count_members(slice(None)) == 1
    else:
        for fold in plan.folds:
            is_untrained |= (count_members(fold.test) > 0) & (count_members(fold.train) == 0)
    return [target.classes[index] for index in np.flatnonzero(is_untrained)]
