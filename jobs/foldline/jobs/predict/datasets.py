"""Predict a dataset, storing each result so that it is never computed twice."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from foldline.jobs.predict.loading import select_device
from foldline.jobs.predict.results import Predictions
from foldline.jobs.predict.streaming import split_for_runner
from foldline.jobs.runner import Runner
from foldline.storage.periodic_commits import PeriodicCommitter
from foldline.storage.predictions import PredictionBatch, StoredPredictions

if TYPE_CHECKING:
    from foldline.jobs.matrices import MatrixPartition
    from foldline.schemas.predictors import Predictor
    from foldline.storage.commit_log import Change
    from foldline.storage.datasets import Dataset
    from foldline.storage.store import Store

COMMIT_INTERVAL_SECONDS = 10
MAX_FEATURE_VALUES = 8_000_000
"""The size of the feature matrix that one task reads."""

logger = logging.getLogger("foldline")


@dataclass(frozen=True, eq=False)
class _PredictionTask:
    """What a worker reads: some proteins and, for a model on stored features, their matrix."""

    batch: PredictionBatch
    features: MatrixPartition | None = None


def predict_dataset(
    store: Store, runner: Runner, predictor: Predictor, dataset: Dataset, db: str | None = None
) -> Iterator[Predictions]:
    """Compute and store the predictions that a dataset still lacks, then read all of them back.

    Parameters
    ----------
    store : Store
        The dataset's store.
    runner : Runner
        Where the batches run. Each task reads its own proteins and features, and stages its own result.
    predictor : Predictor
        The model.
    dataset : Dataset
        A version of a dataset, or some of its rows.
    db : str, optional
        A database to search for required inputs that the dataset lacks.

    Yields
    ------
    Predictions
        Batches in the dataset's order.
    """
    if predictor.required_inputs:
        from foldline.jobs.profiles.inputs import backfill_inputs

        origins = [origin for origins in predictor.required_inputs.values() for origin in origins]
        kinds = predictor.required_inputs
        dataset = backfill_inputs(store, runner, dataset, kinds, db, origins, predictor.stored_extractors)
    stored = StoredPredictions(
        store,
        predictor.fingerprint,
        model=predictor.reference,
        schema=predictor.output_schema,
        input_kinds=("sequence", *predictor.required_inputs),
    )
    missing_rows = stored.find_missing_rows(dataset)
    if len(missing_rows):
        store_predictions(store, runner, predictor, dataset.take(missing_rows), stored)
    else:
        stored.commit([])  # records the model's name, if an identical model made the predictions
    reused_count = len(dataset) - len(missing_rows)
    logger.info(
        "%s: %s proteins predicted, %s reused", dataset.reference, f"{len(missing_rows):,}", f"{reused_count:,}"
    )
    start = 0
    for outputs in stored.read_batches(dataset):
        rows = dataset.take(np.arange(start, start + len(outputs)))
        descriptions = rows.table["description"].fill_null("").to_pylist()
        yield Predictions(predictor, rows.table["id"].to_pylist(), descriptions, store.read_proteins(rows), outputs)
        start += len(outputs)


def store_predictions(
    store: Store, runner: Runner, predictor: Predictor, dataset: Dataset, stored: StoredPredictions
) -> None:
    """Predict every row of a dataset, committing finished batches so that an interruption keeps them.

    Parameters
    ----------
    store, runner, predictor
        As for :func:`predict_dataset`.
    dataset : Dataset
        The rows that ``stored`` lacks.
    stored : StoredPredictions
        Where the results go.
    """
    if not predictor.stored_extractors:
        predictor = select_device(predictor, runner)
    tasks = _plan_tasks(store, runner, predictor, dataset, stored)
    results = runner.map(
        _run_task,
        tasks,
        runner.broadcast(predictor),
        title="Predicting",
        total=len(dataset),
        weight=lambda task: len(task.batch),
        resources=None if predictor.stored_extractors else predictor.resources,
    )
    with PeriodicCommitter(stored.commit, COMMIT_INTERVAL_SECONDS) as committer:
        for changes in results:
            committer.add_changes(changes)


def _plan_tasks(
    store: Store, runner: Runner, predictor: Predictor, dataset: Dataset, stored: StoredPredictions
) -> Iterator[_PredictionTask]:
    if not predictor.stored_extractors:
        row_ranges = split_for_runner(dataset.lengths, predictor, runner.core_count)
        return (
            _PredictionTask(stored.plan_batch(dataset.take(np.arange(rows.start, rows.stop)))) for rows in row_ranges
        )
    from foldline.jobs.extract import extract_features
    from foldline.jobs.matrices import plan_matrix_partitions

    extractors = extract_features(store, runner, dataset, predictor.stored_extractors).extractors
    partitions = plan_matrix_partitions(store, dataset, extractors, MAX_FEATURE_VALUES)
    return (_PredictionTask(stored.plan_batch(dataset.take(item.positions)), item) for item in partitions)


def _run_task(task: _PredictionTask, predictor: Predictor) -> list[Change]:
    proteins = task.batch.read_proteins()
    if task.features is None:
        return task.batch.stage_table(predictor.predict_batch(proteins))
    return task.batch.stage_table(predictor.predict_features(proteins, task.features.read()))
