"""Test whether two stored runs differ."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from foldline.learn.selection import RankingOverlap, compute_overlap
from foldline.learn.splitters import merge_groups
from foldline.learn.statistics import PairedComparison
from foldline.learn.tasks.base import HeldOutPredictions, Task
from foldline.learn.tasks.registry import get_task
from foldline.schemas.arrays import Int64Array
from foldline.schemas.errors import InputError
from foldline.storage.runs import Run


def compare_runs(first: Run, second: Run) -> PairedComparison | RankingOverlap:
    """Compare two runs.

    Parameters
    ----------
    first, second : Run
        Two evaluations of the same task, or runs that ranked features.

    Returns
    -------
    PairedComparison or RankingOverlap
        For evaluations, the task's paired test of the first run's metric, on the proteins that both predicted.
        Proteins count as dependent if either run says so.
    """
    if "rank" in (first["kind"], second["kind"]):
        return compare_rankings(first, second)
    task_names = [_get_task_name(first), _get_task_name(second)]
    if task_names[0] != task_names[1]:
        raise InputError(f"the runs have different tasks, {' and '.join(task_names)}, so they cannot be paired")
    task = get_task(task_names[0])
    first_proteins = first.tables["predictions"].drop_duplicates("id").set_index("id")
    second_proteins = second.tables["predictions"].drop_duplicates("id").set_index("id")
    ids = first_proteins.index.intersection(second_proteins.index)
    if ids.empty:
        raise InputError("the two runs tested no protein in common, so they cannot be paired")
    first_proteins = first_proteins.loc[ids]
    second_proteins = second_proteins.loc[ids]
    differing_count = sum(map(_labels_differ, _get_true_labels(first_proteins), _get_true_labels(second_proteins)))
    if differing_count:
        counts = f"{differing_count:,} of their {len(ids):,}"
        raise InputError(f"the two runs give {counts} shared proteins different true labels")
    clusters = pd.Series(merge_groups(_get_clusters(first_proteins), _get_clusters(second_proteins)), ids)
    metric = first.info.get("metric", task.default_metric)
    return task.compare_predictions(metric, _read_shared(task, first, clusters), _read_shared(task, second, clusters))


def compare_rankings(first: Run, second: Run) -> RankingOverlap:
    """Test the overlap of two runs' top features, as many as ``first`` selected, with Fisher's exact test."""
    if "ranking" not in first.tables or "ranking" not in second.tables:
        raise InputError("only runs that ranked features can be compared by their rankings")
    first_features = first.tables["ranking"]["feature"].tolist()
    second_features = second.tables["ranking"]["feature"].tolist()
    if set(first_features).isdisjoint(second_features):
        raise InputError("the two rankings have no feature in common")
    return compute_overlap(first_features, second_features, first.info.get("top") or first["parameters"]["top"])


def _get_task_name(run: Run) -> str:
    """Runs of release 0.1 record no task, and those of the window SVM count each chain's ``scored`` residues."""
    fallback = "residue-classification" if "scored" in run.tables["predictions"] else "classification"
    return str(run.info.get("task", fallback))


def _get_true_labels(proteins: pd.DataFrame) -> pd.Series:
    return proteins["label" if "label" in proteins else "true"]


def _labels_differ(first: Any, second: Any) -> bool:
    """Compare two true labels, which in a per-residue regression are arrays with NaN for unknown residues."""
    return not np.array_equal(first, second, equal_nan=True) if isinstance(first, np.ndarray) else bool(first != second)


def _get_clusters(proteins: pd.DataFrame) -> Int64Array:
    return proteins["group"].to_numpy(np.int64) if "group" in proteins else np.arange(len(proteins))


def _read_shared(task: Task, run: Run, clusters: pd.Series) -> HeldOutPredictions:
    """Return the run's predictions of the proteins in the index of ``clusters``, with those clusters."""
    protein_indices = clusters.index.get_indexer(run.tables["predictions"]["id"])
    entries = np.flatnonzero(protein_indices >= 0)
    predictions = task.read_predictions(run.info, run.tables).take(entries)
    return replace(predictions, clusters=clusters.to_numpy()[protein_indices[entries]])
