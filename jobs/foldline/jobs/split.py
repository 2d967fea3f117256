"""The ``split`` job: divide a dataset into stratified parts that share no homology cluster."""

import logging
from contextlib import suppress
from typing import TypedDict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array

from foldline.jobs.homology import get_cluster_ids
from foldline.jobs.runner import Runner
from foldline.learn.tasks.registry import get_task, infer_task
from foldline.schemas.errors import InputError
from foldline.schemas.options.homology import SplitOptions
from foldline.storage.datasets import Dataset
from foldline.storage.store import Store

SPLIT_LABEL = "split"
MAX_SILENT_DEVIATION = 0.05
"""A part whose fraction differs from the requested one by more than this gets a warning."""

logger = logging.getLogger("foldline")


class SplitSummary(TypedDict):
    """The result of ``split``."""

    dataset: str
    """The reference of the version that has the label."""
    identity: float
    target: str | None
    """The label that the parts are stratified by."""
    proteins: dict[str, int]
    """The number of proteins in each part."""
    clusters: dict[str, int]
    """The number of homology clusters in each part."""


def split_dataset(store: Store, runner: Runner, options: SplitOptions) -> SplitSummary:
    """Assign whole homology clusters to parts, and commit a version with the label ``split``.

    Parameters
    ----------
    store : Store
        The dataset's store.
    runner : Runner
        Runs the clustering.
    options : SplitOptions
        The dataset, the fractions, the identity threshold and the label to stratify by.

    Returns
    -------
    SplitSummary
    """
    dataset = store.datasets.open(options.dataset)
    if dataset.version != store.datasets.get_entry(dataset.name).info["version"]:
        raise InputError(f"{dataset.reference} is an old version, which cannot change", hint="leave out the @")
    fractions = options.parse_fractions()
    target, strata = _select_strata(dataset, options)
    cluster_ids = get_cluster_ids(store, runner, dataset, options.identity)
    cluster_sizes = np.bincount(cluster_ids)
    if len(cluster_sizes) < len(fractions):
        raise InputError(
            f"{dataset.reference} has too few homology clusters for {len(fractions)} parts: "
            f"{len(cluster_sizes)} at {100 * options.identity:g}% identity",
            hint="raise `identity`, or ingest a label named split that holds your own division",
        )
    part_by_cluster = assign_clusters(cluster_ids, strata, np.array(list(fractions.values())), options.seed)
    parts = part_by_cluster[cluster_ids]
    labels = pa.array(list(fractions)).take(parts)
    replaced_labels = [name for name in dataset.labels if name.lower() == SPLIT_LABEL]

    def add_label(latest: Dataset | None) -> pa.Table:
        if latest is None or latest.checksum != dataset.checksum:
            raise InputError(f"{dataset.name} changed while it was being split", hint="run the command again")
        return latest.table.drop_columns(replaced_labels).append_column(SPLIT_LABEL, labels)

    committed = store.datasets.commit_version(dataset.name, add_label)
    if replaced_labels and committed.version != dataset.version:
        logger.warning("Replaced the label %s; %s still has its previous values", SPLIT_LABEL, dataset.reference)
    protein_counts = dict(zip(fractions, np.bincount(parts).tolist(), strict=True))
    if any(abs(protein_counts[name] / len(dataset) - fractions[name]) > MAX_SILENT_DEVIATION for name in fractions):
        logger.warning(
            "The parts differ from `fractions`, because clusters stay whole and the largest has %s of the %s proteins",
            f"{cluster_sizes.max():,}",
            f"{len(dataset):,}",
        )
    return SplitSummary(
        dataset=committed.reference,
        identity=options.identity,
        target=target,
        proteins=protein_counts,
        clusters=dict(zip(fractions, np.bincount(part_by_cluster).tolist(), strict=True)),
    )


def assign_clusters(
    cluster_ids: NDArray[np.int64], strata: NDArray[np.int64], fractions: NDArray[np.float64], seed: int
) -> NDArray[np.int64]:
    """Assign clusters to parts greedily, from the largest to the smallest.

    Each cluster goes to the part where it adds least to the chi-squared distance between the parts' counts and the
    requested ones, summed over the strata and the total. For one stratum this is Sainte-Laguë apportionment.

    Parameters
    ----------
    cluster_ids : numpy.ndarray
        Each protein's cluster, numbered from 0. There are at least as many clusters as parts.
    strata : numpy.ndarray
        Each protein's stratum, a non-negative integer.
    fractions : numpy.ndarray
        The positive fraction of the proteins that each part should get.
    seed : int
        Orders the clusters of equal size.

    Returns
    -------
    numpy.ndarray
        Each cluster's part. No part is empty.
    """
    # Strata that are too small to reach every part are pooled, or all of them would go to the largest part.
    is_rare = np.bincount(strata)[strata] * fractions.min() < 0.5
    total_column = 0
    columns = np.concatenate([np.full(len(strata), total_column), np.where(is_rare, 1, strata + 2)])
    counts = csr_array((np.ones(len(columns)), (np.tile(cluster_ids, 2), columns)))
    weights = 1 / np.outer(fractions, np.maximum(counts.sum(axis=0), 1))
    cluster_sizes = np.bincount(cluster_ids)
    order = np.random.default_rng(seed).permutation(len(cluster_sizes))
    order = order[np.argsort(-cluster_sizes[order], kind="stable")]

    assigned_counts = np.zeros(weights.shape)
    part_by_cluster = np.empty(len(cluster_sizes), np.int64)
    for remaining_count, cluster in zip(range(len(order), 0, -1), order.tolist(), strict=True):
        entries = slice(counts.indptr[cluster], counts.indptr[cluster + 1])
        cluster_columns = counts.indices[entries]
        cluster_counts = counts.data[entries]
        costs = (
            (2 * assigned_counts[:, cluster_columns] + cluster_counts) * weights[:, cluster_columns]
        ) @ cluster_counts
        if remaining_count <= len(fractions):
            is_empty = assigned_counts[:, total_column] == 0
            if remaining_count <= is_empty.sum():
                costs[~is_empty] = np.inf
        part = costs.argmin()
        part_by_cluster[cluster] = part
        assigned_counts[part, cluster_columns] += cluster_counts
    return part_by_cluster


def _select_strata(dataset: Dataset, options: SplitOptions) -> tuple[str | None, NDArray[np.int64]]:
    """Return the label to stratify by, if any, and each protein's stratum."""
    if options.target is not None:
        return options.target, _compute_strata(dataset, options.target, options.task)
    labels = [name for name in dataset.labels if name.lower() != SPLIT_LABEL]
    if len(labels) == 1:
        with suppress(InputError):  # the label is no target, such as a note
            return labels[0], _compute_strata(dataset, labels[0], options.task)
    return None, np.zeros(len(dataset), np.int64)


def _compute_strata(dataset: Dataset, label: str, task_name: str | None) -> NDArray[np.int64]:
    """Return the strata that cross-validation balances for ``label``. Proteins without a value form stratum 0."""
    column = dataset.get_label(label)
    has_value = np.asarray(column.is_valid())
    values = column.drop_null().to_pylist()
    lengths = dataset.lengths[has_value].astype(np.int64)
    task = get_task(task_name) if task_name else infer_task(label, values, lengths, preferred="regression")
    strata = np.zeros(len(dataset), np.int64)
    strata[has_value] = task.get_strata(task.encode_target(label, values, lengths)) + 1
    return strata
