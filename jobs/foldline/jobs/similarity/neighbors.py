"""Exact nearest-neighbour search by cosine similarity, over the partitions of an index."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from foldline.jobs.runner import Runner
from foldline.jobs.similarity.domain_index import read_partition
from foldline.storage.predictions import PredictionPartition

MAX_PARTITIONS_PER_TASK = 64
TARGET_BLOCK_SIZE = 2048
"""Targets per matrix product. With 1,000 queries the similarities take 8 MB, which stays in the cache."""


class Neighbors(NamedTuple):
    """Pairs of a query and a target domain, by query and then by descending similarity."""

    queries: NDArray[np.int64]
    """Row indices of the query matrix."""
    rows: NDArray[np.int64]
    """The dataset rows of the targets' proteins."""
    similarities: NDArray[np.float32]
    bounds: pa.ListArray
    """The bounds of the target domains."""


def find_neighbors(
    runner: Runner, partitions: Sequence[PredictionPartition], queries: NDArray[np.float32], neighbor_count: int
) -> Neighbors:
    """Compare each query with every domain of an index. Workers read their own partitions.

    Parameters
    ----------
    runner : Runner
        Runs the comparisons.
    partitions : sequence of PredictionPartition
        At least one partition of the index.
    queries : numpy.ndarray
        Queries × dimensions unit vectors.
    neighbor_count : int
        The number of neighbours per query.

    Returns
    -------
    Neighbors
        The nearest ``neighbor_count`` domains of each query, or all if there are fewer. Ties go to the lower row.
    """
    task_size = min(MAX_PARTITIONS_PER_TASK, -(-len(partitions) // runner.core_count))
    tasks = [partitions[start : start + task_size] for start in range(0, len(partitions), task_size)]
    shared_queries = runner.broadcast(queries)
    nearest: list[Neighbors] = []
    for result in runner.map(_search_partitions, tasks, shared_queries, neighbor_count, title="Searching", weight=len):
        nearest = [_merge_neighbors([*nearest, result], neighbor_count)]
    return nearest[0]


def _search_partitions(
    partitions: Sequence[PredictionPartition], queries: NDArray[np.float32], neighbor_count: int
) -> Neighbors:
    """Keep only similarities that reach each query's current last neighbour, and merge those occasionally."""
    thresholds = np.full(len(queries), -np.inf, np.float32)
    candidates = []
    candidate_count = 0
    for partition in partitions:
        domains = read_partition(partition)
        vectors = domains.normalize_vectors()
        for start in range(0, len(vectors), TARGET_BLOCK_SIZE):
            similarities = queries @ vectors[start : start + TARGET_BLOCK_SIZE].T
            block_size = similarities.shape[1]
            if block_size > neighbor_count and np.isneginf(thresholds[0]):
                thresholds = np.partition(similarities, -neighbor_count, axis=1)[:, -neighbor_count].copy()
            query_indices, columns = np.divmod(np.flatnonzero(similarities >= thresholds[:, None]), block_size)
            targets = start + columns
            values = similarities[query_indices, columns]
            candidates.append(Neighbors(query_indices, domains.rows[targets], values, domains.bounds.take(targets)))
            candidate_count += len(targets)
            if candidate_count > 2 * len(queries) * neighbor_count:
                nearest = _merge_neighbors(candidates, neighbor_count)
                thresholds = nearest.similarities[neighbor_count - 1 :: neighbor_count]
                candidates = [nearest]
                candidate_count = len(nearest.queries)
    return _merge_neighbors(candidates, neighbor_count)


def _merge_neighbors(parts: Sequence[Neighbors], neighbor_count: int) -> Neighbors:
    """Keep the best ``neighbor_count`` pairs of each query."""
    queries = np.concatenate([part.queries for part in parts])
    rows = np.concatenate([part.rows for part in parts])
    similarities = np.concatenate([part.similarities for part in parts])
    bounds = pa.concat_arrays([part.bounds for part in parts])
    order = np.lexsort((rows, -similarities, queries))
    sorted_queries = queries[order]
    ranks = np.arange(len(order)) - np.searchsorted(sorted_queries, sorted_queries)
    selected = order[ranks < neighbor_count]
    return Neighbors(queries[selected], rows[selected], similarities[selected], bounds.take(selected))
