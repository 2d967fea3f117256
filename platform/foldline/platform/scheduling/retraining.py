"""One tick's work: read the sources again and, if they changed, train a candidate and compare it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from foldline.jobs.homology import cluster_dataset, get_cluster_ids
from foldline.jobs.learning.job import detect_mutational_scan
from foldline.jobs.learning.models import Model, open_model
from foldline.jobs.learning.recipes import load_recipe
from foldline.jobs.scoring import predict_labels
from foldline.learn.tasks.base import Task
from foldline.learn.tasks.registry import get_task, infer_task
from foldline.platform.scheduling.fingerprints import compute_fingerprint
from foldline.platform.scheduling.holdout import select_holdout
from foldline.platform.scheduling.promotion_policy import ModelSummary, PromotionDecision, decide_promotion
from foldline.schemas.errors import InputError, NotFoundError
from foldline.schemas.options.schedule import ScheduleOptions
from foldline.storage.datasets import Dataset
from foldline.storage.models import ModelRegistry
from foldline.storage.object_store import StoredFile
from foldline.storage.parquet import read_table, stage_table
from foldline.storage.schedules import DECISIONS_SECTION, ScheduleRepository
from foldline.storage.store import Store

if TYPE_CHECKING:
    from foldline.platform.workspace import Workspace

HOLDOUT_FILE_KEY = "held_out"
HOLDOUT_COLUMNS = ["id", "label", "earlier", "current", "candidate"]


class TrainingHistory(NamedTuple):
    """The dataset version that a model was trained on, and the ids that were held out of it."""

    dataset: Dataset
    holdout_ids: list[str]


@dataclass(frozen=True)
class RetrainingResult:
    """The ``fields`` of a decision, with at least ``outcome`` and ``reason``, and its staged ``files``."""

    fields: dict[str, Any]
    files: dict[str, StoredFile] = field(default_factory=dict)


def retrain_model(workspace: Workspace, schedule: ScheduleOptions) -> RetrainingResult:
    """Train and assess a candidate. Nothing is promoted: the caller commits the decision and its promotion together.

    Parameters
    ----------
    workspace
        Ingests and trains.
    schedule
        The sources, the recipe and the holdout settings.

    Returns
    -------
    RetrainingResult
    """
    store = workspace.store
    recipe = load_recipe(schedule.recipe, schedule.features or None, schedule.metric)
    current = _open_current_model(store, schedule)
    history = _read_history(store, current) if current else None
    dataset = store.datasets.open(workspace.ingest(schedule.create_ingest_options())["dataset"])

    fingerprint = compute_fingerprint(dataset, recipe, schedule)
    decisions = [entry.info for entry in ScheduleRepository(store.commit_log).list_decisions(schedule.name)]
    models_by_fingerprint = {one["fingerprint"]: one["candidate"] for one in decisions if "fingerprint" in one}
    if current and history and current.reference not in models_by_fingerprint.values():  # it was trained manually
        current_recipe = load_recipe(current.info["recipe_spec"])
        models_by_fingerprint[compute_fingerprint(history.dataset, current_recipe, schedule)] = current.reference
    if fingerprint in models_by_fingerprint:
        reason = f"{models_by_fingerprint[fingerprint]} was trained on this data and recipe"
        return RetrainingResult({"outcome": "unchanged", "reason": reason})

    proteins = _describe_proteins(workspace, dataset, history, schedule)
    task = _choose_task(proteins, current, schedule)
    target = task.encode_target(schedule.target, proteins["label"].tolist(), proteins["length"].to_numpy(np.int64))
    proteins["stratum"] = task.get_strata(target)
    proteins["is_holdout"] = select_holdout(proteins, schedule.holdout, schedule.min_judges)
    training_set = dataset.take(proteins.index[~proteins["is_holdout"]].to_numpy())
    candidate = workspace.train(schedule.create_train_options(dataset=training_set, task=task.name))

    decision = PromotionDecision(True, "there was no model yet", {})
    if current is not None:
        # The policy reads only these predictions.
        rows = proteins.index[proteins["is_holdout"] | proteins["earlier"].isna()].to_numpy()
        for name, model in (("current", current), ("candidate", candidate)):
            if len(rows):
                labels = predict_labels(model, store, workspace.runner, dataset.take(rows), schedule.db)
                proteins.loc[rows, name] = labels
        current_summary = _summarize_model(current, history.dataset, task) if history else None
        candidate_summary = _summarize_model(candidate, dataset, task)
        if current_summary and candidate_summary:
            decision = decide_promotion(task, proteins, current_summary, candidate_summary, schedule.min_judges)
        else:
            reference = candidate.reference if current_summary else current.reference
            decision = PromotionDecision(False, f"the store lacks the data or the metrics of {reference}", {})

    fields = {
        "outcome": "promoted" if decision.should_promote else "kept",
        "reason": decision.reason,
        "current": current.reference if current else None,
        "candidate": candidate.reference,
        "dataset": dataset.reference,
        "trained_on": len(training_set),
        "held_out": len(proteins) - len(training_set),
        "figures": decision.metrics,
        "fingerprint": fingerprint,
    }
    holdout = proteins.loc[proteins["is_holdout"], HOLDOUT_COLUMNS].astype("str")
    table = pa.Table.from_pandas(holdout, preserve_index=False).replace_schema_metadata()
    return RetrainingResult(fields, {HOLDOUT_FILE_KEY: stage_table(store.object_store, table, DECISIONS_SECTION)})


def _open_current_model(store: Store, schedule: ScheduleOptions) -> Model | None:
    version = ModelRegistry(store).get_current_version(schedule.model)
    if version is None:
        return None
    model = open_model(store, f"{schedule.model}@{version}")
    hint = "use another `model` name"
    if model.target != schedule.target:
        raise InputError(f"{model.reference} predicts {model.target!r}, not {schedule.target!r}", hint=hint)
    if schedule.task not in (None, model.task_name):
        raise InputError(f"the task of {model.reference} is {model.task_name}, not {schedule.task}", hint=hint)
    return model


def _choose_task(proteins: pd.DataFrame, current: Model | None, schedule: ScheduleOptions) -> Task:
    name = current.task_name if current else schedule.task
    if name is not None:
        return get_task(name)
    return infer_task(schedule.target, proteins["label"].tolist(), proteins["length"].to_numpy(np.int64))


def _read_history(store: Store, model: Model) -> TrainingHistory | None:
    """None if the model's dataset is not in this store."""
    try:
        dataset = store.datasets.open(model.info["dataset"])
    except NotFoundError:
        return None
    if dataset.checksum != model.info["dataset_checksum"]:  # an imported model's dataset of the same name
        return None
    for decision in ScheduleRepository(store.commit_log).list_decisions():
        if decision.info.get("candidate") == model.reference:
            holdout = read_table(store.object_store, decision.files[HOLDOUT_FILE_KEY])
            return TrainingHistory(dataset, holdout["id"].to_pylist())
    return TrainingHistory(dataset, [])


def _describe_proteins(
    workspace: Workspace, dataset: Dataset, history: TrainingHistory | None, schedule: ScheduleOptions
) -> pd.DataFrame:
    """The input of ``select_holdout`` and ``decide_promotion``: the labelled proteins, indexed by dataset row."""
    store = workspace.store
    # The variants of one protein are a single homology cluster, so they are held out by variant.
    is_scan = detect_mutational_scan(store, dataset)
    if is_scan:
        clusters = np.unique(_get_sequence_keys(dataset), return_inverse=True)[1]
    else:
        clusters = get_cluster_ids(store, workspace.runner, dataset, schedule.identity)
    proteins = _read_labels(dataset, schedule.target).assign(
        length=dataset.lengths,
        cluster=clusters,
        is_seen=False,
        was_held_out=False,
        earlier=None,
        current=None,
        candidate=None,
    )
    if history is not None:
        earlier_labels = _read_labels(history.dataset, schedule.target).set_index("id")["label"]
        training_rows = np.flatnonzero(earlier_labels.notna() & ~earlier_labels.index.isin(history.holdout_ids))
        if is_scan:
            proteins["is_seen"] = np.isin(
                _get_sequence_keys(dataset), _get_sequence_keys(history.dataset)[training_rows]
            )
        else:
            homology = cluster_dataset(store, workspace.runner, dataset, schedule.identity, history.dataset)
            proteins["is_seen"] = homology.has_homolog(training_rows)
        proteins["was_held_out"] = proteins["id"].isin(history.holdout_ids)
        proteins["earlier"] = proteins["id"].map(earlier_labels)
    return proteins.dropna(subset="label")


def _read_labels(dataset: Dataset, target: str) -> pd.DataFrame:
    frame: pd.DataFrame = pa.table({"id": dataset.table["id"], "label": dataset.get_label(target)}).to_pandas()
    return frame


def _get_sequence_keys(dataset: Dataset) -> NDArray[Any]:
    """A key for each protein that is equal for equal sequences, which the store holds once."""
    pointers = dataset.get_pointers("sequence")
    return np.rec.fromarrays(list(pointers))


def _summarize_model(model: Model, dataset: Dataset, task: Task) -> ModelSummary | None:
    """None if the model's training measured no score. ``dataset`` is its sources, including the holdout set."""
    metrics = model.info["metrics"]
    # A classifier is compared by accuracy, whichever metric tuned it.
    key = task.default_metric if f"{task.default_metric}_interval" in metrics else "score"
    if metrics.get(key) is None or not metrics.get(f"{key}_interval"):
        return None
    is_labelled = dataset.get_label(model.target).is_valid().to_numpy()
    return ModelSummary(
        classes=model.info["classes"].get(model.target, []),
        sequence_count=len(np.unique(_get_sequence_keys(dataset)[is_labelled])),
        metric=metrics["metric"] if key == "score" else key,
        score=metrics[key],
        interval=metrics[f"{key}_interval"],
    )
