"""A partitioned join on 128-bit keys, which finds the records that repeat a stored row or an earlier record.

A key's location is a group and a row. A stored row's group is its segment id or part number. A record's group is
negative, and encodes its batch.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from foldline.jobs.ingest import shuffle
from foldline.jobs.ingest.batches import RecordBatch
from foldline.jobs.ingest.shuffle import PARTITION_COLUMN, TableSource, TemporaryTable, shuffle_tables
from foldline.jobs.runner import Runner
from foldline.schemas.errors import DamagedFileError
from foldline.schemas.tables import arrow_to_numpy, numpy_to_arrow
from foldline.storage.key_index import (
    KEY_SCHEMA,
    IndexFile,
    build_key_table,
    is_in_sorted,
    look_up_keys,
    stage_index_files,
)
from foldline.storage.object_store import ObjectStore

MATCH_SCHEMA = pa.schema([("row", pa.int32()), ("target_group", pa.int64()), ("target_row", pa.int32())])
"""A record's row in its batch, and the location of the first occurrence of its key."""
INDEX_MIN_ROWS = 100_000
"""Fewer unindexed rows than this are scanned, so a small ingest writes no index file."""


@dataclass(frozen=True)
class StoredKeys:
    """The keys that a store has already.

    Attributes
    ----------
    index_files : sequence of IndexFile
        The indexed keys.
    unindexed_sources : sequence of TableSource
        The others, with ``KEY_SCHEMA``.
    excluded_groups : collection of int
        Groups whose keys must not match.
    is_optional : bool
        A missed match costs only space, so a damaged index file is skipped.
    """

    index_files: Sequence[IndexFile] = ()
    unindexed_sources: Sequence[TableSource] = ()
    excluded_groups: Collection[int] = ()
    is_optional: bool = False


@dataclass(frozen=True)
class Matches:
    """Tables with ``MATCH_SCHEMA``, partitioned by batch, and the stored groups that they point to."""

    sources: list[TableSource]
    stored_groups: set[int]


def convert_batch_group(value: Any) -> Any:
    """Convert ``value``, batch numbers or their groups, to the other. The function is its own inverse."""
    return -1 - value


def match_keys(
    runner: Runner, object_store: ObjectStore, batches: Sequence[RecordBatch], column: str, stored_keys: StoredKeys
) -> Matches:
    """Find each record whose key occurs in the store or earlier in the input.

    Parameters
    ----------
    runner : Runner
        Where the tasks run.
    object_store : ObjectStore
        A staging scope.
    batches : sequence of RecordBatch
        The records.
    column : {"id_hash", "digest"}
        The key.
    stored_keys : StoredKeys
        The store's keys of that kind.

    Returns
    -------
    Matches
    """
    sources = [TableSource(partial(_read_keys, batch.keys, column, batch.number), batch.row_count) for batch in batches]
    sources = _partition_by_key([*sources, *stored_keys.unindexed_sources])
    partition_count = _count_partitions(sources)
    reducers = []
    for partition in range(partition_count):
        index_files = [
            index_file
            for index_file in stored_keys.index_files
            if _get_partition(index_file.first, partition_count) <= partition
            and partition <= _get_partition(index_file.last, partition_count)
        ]
        partition_keys = StoredKeys(index_files, (), stored_keys.excluded_groups, stored_keys.is_optional)
        reducers.append(partial(_match_partition, object_store, partition_keys))
    results = shuffle_tables(runner, sources, KEY_SCHEMA, reducers, "Finding duplicates")
    match_sources = [TableSource(table.read, table.row_count) for table, _ in results]
    return Matches(match_sources, {group for _, groups in results for group in groups})


def stage_index(
    runner: Runner, object_store: ObjectStore, directory: str, sources: Sequence[TableSource]
) -> list[IndexFile]:
    """Sort the keys of ``sources`` on ``runner``, and stage them through ``object_store`` in ``directory``."""
    sources = _partition_by_key(sources)
    reducers = [partial(stage_index_files, object_store, directory)] * _count_partitions(sources)
    results = shuffle_tables(runner, sources, KEY_SCHEMA, reducers, "Indexing")
    return [index_file for index_files in results for index_file in index_files]


def _read_keys(keys: TemporaryTable, column: str, batch_number: int) -> pa.Table:
    return build_key_table(keys.read()[column], convert_batch_group(batch_number))


def _count_partitions(sources: Sequence[TableSource]) -> int:
    return max(1, math.ceil(sum(source.row_count for source in sources) / shuffle.PARTITION_ROWS))


def _get_partition(high: Any, partition_count: int) -> Any:
    """Divide the keys into equal ranges by their first 32 bits."""
    return (high >> 32) * partition_count >> 32


def _partition_by_key(sources: Sequence[TableSource]) -> list[TableSource]:
    partition_count = _count_partitions(sources)
    return [TableSource(partial(_read_partitioned, source, partition_count), source.row_count) for source in sources]


def _read_partitioned(source: TableSource, partition_count: int) -> pa.Table:
    keys = source.read()
    partitions = _get_partition(arrow_to_numpy(keys["high"]), partition_count)
    return keys.append_column(PARTITION_COLUMN, numpy_to_arrow(partitions.astype(np.int32)))


def _match_partition(
    object_store: ObjectStore, stored_keys: StoredKeys, keys: pa.Table
) -> tuple[TemporaryTable, list[int]]:
    tables = [keys]
    if stored_keys.index_files:
        record_highs = np.sort(arrow_to_numpy(keys["high"])[arrow_to_numpy(keys["group"]) < 0])
        for index_file in stored_keys.index_files:
            try:
                tables.extend(look_up_keys(object_store, [index_file], record_highs))
            except DamagedFileError:
                if not stored_keys.is_optional:
                    raise
    keys = pa.concat_tables(tables)
    highs, lows, groups, rows = (arrow_to_numpy(keys[name]) for name in KEY_SCHEMA.names)

    # Most keys are unique, so only those that share their high half are sorted on all columns.
    sorted_highs = np.sort(highs)
    is_candidate = is_in_sorted(highs, sorted_highs[1:][sorted_highs[1:] == sorted_highs[:-1]])
    index = np.flatnonzero(is_candidate & ~np.isin(groups, list(stored_keys.excluded_groups)))
    # Stored rows sort first, and then the records in input order.
    index = index[np.lexsort((rows[index], np.abs(groups[index]), groups[index] < 0, lows[index], highs[index]))]
    is_first = np.ones(len(index), bool)
    is_first[1:] = (np.diff(highs[index]) != 0) | (np.diff(lows[index]) != 0)
    targets = index[is_first][np.cumsum(is_first) - 1]
    is_match = ~is_first & (groups[index] < 0)
    index = index[is_match]
    targets = targets[is_match]

    columns = [rows[index], groups[targets], rows[targets], convert_batch_group(groups[index]).astype(np.int32)]
    matches = pa.table(list(map(numpy_to_arrow, columns)), [*MATCH_SCHEMA.names, PARTITION_COLUMN])
    target_groups = np.unique(groups[targets])
    return TemporaryTable.create(object_store, matches), target_groups[target_groups >= 0].tolist()
