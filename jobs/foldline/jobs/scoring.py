"""Score fitted models on a labelled dataset. Nothing is fitted."""

import logging
import time
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from foldline.jobs.homology import cluster_dataset
from foldline.jobs.learning import job as learning_job
from foldline.jobs.learning.assessment import assess_folds
from foldline.jobs.learning.job import LearningJob, ValidationConfig
from foldline.jobs.learning.models import Model
from foldline.jobs.learning.official_splits import read_official_split
from foldline.jobs.learning.plans import CvFold, ValidationPlan, create_grouping
from foldline.jobs.learning.prediction import create_predictor
from foldline.jobs.learning.trained_predictor import TrainedPredictor
from foldline.jobs.predict.datasets import predict_dataset
from foldline.jobs.predict.loading import open_predictor
from foldline.jobs.runner import Runner
from foldline.learn.tasks.base import Prediction, Target, Task
from foldline.learn.tasks.class_tables import get_probability_column
from foldline.learn.tasks.registry import get_task, infer_task
from foldline.schemas.arrays import BoolArray
from foldline.schemas.errors import InputError, NotFoundError, format_names
from foldline.schemas.options.learning import SPLIT, EvaluateOptions
from foldline.schemas.predictors import COLUMN_ROLE_KEY, Predictor
from foldline.schemas.recipes import Recipe
from foldline.storage.datasets import Dataset
from foldline.storage.runs import Run
from foldline.storage.store import Store

MISSING_PREDICTION = "unassigned"

logger = logging.getLogger("foldline")


def evaluate_model(store: Store, runner: Runner, options: EvaluateOptions) -> Run:
    """Score ``options.model`` on a dataset's labelled proteins or, with a split, on those marked test.

    Parameters
    ----------
    store : Store
    runner : Runner
    options : EvaluateOptions

    Returns
    -------
    Run
        The run, not yet stored. ``homologs_in_training`` counts the proteins with a homolog in the model's training
        set, and is None if this store does not hold that set.
    """
    start_time = time.perf_counter()
    predictor = open_predictor(store, str(options.model))
    model = predictor.model if isinstance(predictor, TrainedPredictor) else None
    dataset = learning_job.open_dataset(store, options.dataset)
    name = options.target or (model.target if model else learning_job.choose_target(dataset, options))
    column = _choose_output_column(predictor, model, name)
    if options.cv == SPLIT:
        dataset = _select_test_rows(dataset, options.split_column or SPLIT)
    dataset, labels = learning_job.select_labelled(store, dataset, name, options.exclude)
    task = _choose_task(model, options, name, labels, dataset)
    classes = model["classes"].get(column, ()) if model else ()
    target = learning_job.encode_target(task, name, labels, [dataset], classes)
    trained_metric = model["recipe_spec"].get("metric") if model and "task" in model.info else None
    metric = options.metric or trained_metric or task.get_default_metric(target)
    task.check_metric(metric, target)

    outputs = _predict_outputs(store, runner, predictor, dataset, column, options.db)
    target, prediction = _encode_outputs(task, target, outputs, column, dataset)
    is_scan = learning_job.detect_mutational_scan(store, dataset)
    config = ValidationConfig.from_options(options)
    job = LearningJob(store, runner, [dataset], task, target, Recipe.parse({"metric": metric}), config, is_scan)
    has_homolog = _find_training_homologs(job, model) if model else None
    rows = np.arange(len(dataset))
    fold = CvFold(rows[:0], rows, unrelated=None if has_homolog is None else ~has_homolog)
    clusters = create_grouping(job).clusters
    plan = ValidationPlan(f"model {predictor.reference}", "", [fold], clusters, clusters)
    assessment = assess_folds(job, plan, [prediction])
    info = {
        "kind": "evaluate",
        "dataset": dataset.reference,
        "dataset_checksum": dataset.checksum,
        "target": name,
        "model": predictor.reference,
        "recipe": model["recipe"] if model else predictor.reference,
        "features": model["features"] if model else [],
        **assessment.info,
        "homologs_in_training": None if has_homolog is None else int(has_homolog.sum()),
        "protocol": _describe_scoring(job, predictor, has_homolog),
        "optimistic": False,
        "parameters": model["parameters"] if model else {},
        "notes": _list_label_notes(predictor, target, labels, outputs[column], classes),
    }
    for note in info["notes"]:
        logger.warning(note)
    return Run({**info, "seconds": round(time.perf_counter() - start_time, 3)}, assessment.tables)


def predict_labels(model: Model, store: Store, runner: Runner, dataset: Dataset, db: str | None = None) -> list[str]:
    """Return a model's prediction of its target for each protein of ``dataset``, written as a label would be."""
    outputs = _predict_outputs(store, runner, create_predictor(model), dataset, model.target, db)
    return _format_labels(outputs[model.target])


def _choose_output_column(predictor: Predictor, model: Model | None, name: str) -> str:
    """Return the output that is compared with the label ``name``: its namesake, or else a trained model's target."""
    columns = [field.name for field in predictor.output_schema if COLUMN_ROLE_KEY not in (field.metadata or {})]
    if model is not None:
        return name if name in model["targets"] else model.target
    if name not in columns:
        raise NotFoundError.from_choices(f"output of the model {predictor.reference} named", name, columns)
    return name


def _choose_task(model: Model | None, options: EvaluateOptions, name: str, labels: list[str], dataset: Dataset) -> Task:
    if model is not None:
        if options.task not in (None, model.task_name):
            raise InputError(f"the task of {model.reference} is {model.task_name}, not {options.task}")
        return get_task(model.task_name)
    if options.task is not None:
        return get_task(options.task)
    return infer_task(name, labels, learning_job.concatenate_lengths([dataset]))


def _select_test_rows(dataset: Dataset, column: str) -> Dataset:
    split = read_official_split(dataset, column)
    if not len(split.test):
        raise InputError(f"the label {column} marks no protein as test, but has {format_names(split.values)}")
    return dataset.take(split.test)


def _predict_outputs(
    store: Store, runner: Runner, predictor: Predictor, dataset: Dataset, column: str, db: str | None = None
) -> pa.Table:
    """Return the output ``column`` of each protein, with its class probabilities."""
    prefix = get_probability_column(column, "")
    names = [name for name in predictor.output_schema.names if name == column or name.startswith(prefix)]
    batches = predict_dataset(store, runner, predictor, dataset, db)
    return pa.concat_tables(batch.outputs.select(names) for batch in batches)


def _format_labels(column: pa.ChunkedArray) -> list[str]:
    labels = []
    for value in column.to_pylist():
        if isinstance(value, list):
            labels.append(";".join(map(str, value)))
        else:
            labels.append(MISSING_PREDICTION if value is None else str(value))
    return labels


def _encode_outputs(
    task: Task, target: Target, outputs: pa.Table, column: str, dataset: Dataset
) -> tuple[Target, Prediction]:
    """Encode a model's outputs as its target is. The target gains any class that only the predictions have."""
    lengths = learning_job.concatenate_lengths([dataset])
    predicted = task.encode_target(column, _format_labels(outputs[column]), lengths, target.classes)
    probabilities = None
    if outputs.num_columns > 1:
        probabilities = np.zeros((len(dataset), len(predicted.classes)), np.float32)
        available_names = set(outputs.column_names)
        for index, class_name in enumerate(predicted.classes):
            probability_column = get_probability_column(column, class_name)
            if probability_column in available_names:
                probabilities[:, index] = outputs[probability_column].to_numpy()
    return replace(target, classes=predicted.classes), Prediction(predicted.values, probabilities)


def _find_training_homologs(job: LearningJob, model: Model) -> BoolArray | None:
    """Return whether each protein has a homolog in the model's training set; None if the store lacks that set."""
    try:
        dataset = job.store.datasets.open(model["dataset"])
    except NotFoundError:
        return None
    if dataset.checksum != model.info.get("dataset_checksum"):  # an imported model, and another dataset of that name
        return None
    excluded = {None, *model.info.get("excluded", ())}
    is_trained = np.array(
        [label not in excluded for label in learning_job.read_labels(job.store, dataset, model.target)]
    )
    if model.info.get("held_out_split"):
        is_trained[read_official_split(dataset, model["held_out_split"]).test] = False
    training_set = dataset.take(np.flatnonzero(is_trained))
    return cluster_dataset(job.store, job.runner, job.datasets[0], job.validation.identity, training_set).has_homolog()


def _describe_scoring(job: LearningJob, predictor: Predictor, has_homolog: BoolArray | None) -> str:
    dataset = job.datasets[0]
    sentence = f"Scored {predictor.reference} on {len(dataset):,} proteins of {dataset.reference}; nothing was fitted."
    if has_homolog is None:
        return f"{sentence} This store does not hold its training set, which may overlap with them."
    identity = f"{job.validation.identity * 100:g}% identity or more"
    return f"{sentence} {int(has_homolog.sum()):,} of them had a homolog in training ({identity})."


def _list_label_notes(
    predictor: Predictor, target: Target, labels: list[str], predicted: pa.ChunkedArray, model_classes: Any
) -> list[str]:
    if model_classes and len(target.classes) > len(model_classes):
        unknown_classes = format_names(target.classes[len(model_classes) :])
        return [f"{predictor.reference} does not know these classes, which count as errors: {unknown_classes}."]
    predicted_labels = set(_format_labels(predicted))
    if not model_classes and target.classes and target.offsets is None and predicted_labels.isdisjoint(labels):
        examples = format_names(sorted(predicted_labels))
        return [f"No prediction equals any label. Check their spelling: {predictor.reference} predicts {examples}."]
    return []
