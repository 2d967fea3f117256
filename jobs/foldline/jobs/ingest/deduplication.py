"""Partitioned deduplication of an ingest's sequences, and the digest index that it uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from foldline.jobs.ingest import matching
from foldline.jobs.ingest.batches import RecordBatch
from foldline.jobs.ingest.matching import MATCH_SCHEMA, StoredKeys, convert_batch_group, match_keys, stage_index
from foldline.jobs.ingest.shuffle import TableSource, TemporaryTable, run_tasks, shuffle_tables
from foldline.jobs.runner import Runner
from foldline.schemas.tables import arrow_to_numpy, numpy_to_arrow
from foldline.storage.commit_log import Catalog, Change
from foldline.storage.key_index import (
    KEY_SCHEMA,
    SEQUENCE_INDEX_SECTION,
    build_key_table,
    describe_sequence_index_run,
    read_sequence_index,
)
from foldline.storage.object_store import ObjectStore
from foldline.storage.segments import (
    PURGES_SECTION,
    Pointers,
    Segment,
    get_segment_section,
    locate_ordinals,
    read_digests,
    stage_segments,
)
from foldline.storage.store import Store

MAX_INDEX_RUNS = 8
"""Compaction merges the index if it has more runs than this, because a lookup reads one file of each."""

_SEGMENTS_PER_TASK = 64
_SECTION = get_segment_section("sequence")


@dataclass(frozen=True, eq=False)
class BatchLocations:
    """The means to find, on a worker, where the sequences of one batch are stored.

    Attributes
    ----------
    matches : TemporaryTable
        The batch's records that repeat a sequence, with ``MATCH_SCHEMA``.
    new_segments : TemporaryTable
        For every batch: a bitmap of the records whose sequences it wrote, and the ids and sizes of its segments.
    """

    batch_number: int
    row_count: int
    matches: TemporaryTable
    new_segments: TemporaryTable

    def read_pointers(self) -> Pointers:
        """Return the location of each record's sequence."""
        matches = self.matches.read()
        repeated_rows = arrow_to_numpy(matches["row"])
        pointers = Pointers(
            np.full(self.row_count, convert_batch_group(self.batch_number), np.int64),
            np.arange(self.row_count, dtype=np.int32),
        )
        pointers.segments[repeated_rows] = arrow_to_numpy(matches["target_group"])
        pointers.rows[repeated_rows] = arrow_to_numpy(matches["target_row"])
        new_segments = self.new_segments.read()
        for group, positions in pointers.group_by_segment():
            if group < 0:
                (batch,) = new_segments.slice(convert_batch_group(group), 1).to_pylist()
                ordinals = np.cumsum(np.unpackbits(np.frombuffer(batch["bitmap"], np.uint8)), dtype=np.int64) - 1
                located = locate_ordinals(batch["ids"], batch["row_counts"], ordinals[pointers.rows[positions]])
                pointers.segments[positions] = located.segments
                pointers.rows[positions] = located.rows
        return pointers


class StagedSequences(NamedTuple):
    """The changes that commit an ingest's new segments and index files, and the locations of each batch's sequences."""

    changes: list[Change]
    locations: list[BatchLocations]


class _StagedBatch(NamedTuple):
    changes: list[Change]
    bitmap: bytes
    matches: TemporaryTable


def stage_sequences(
    runner: Runner, object_store: ObjectStore, catalog: Catalog, batches: Sequence[RecordBatch]
) -> StagedSequences:
    """Stage as segments the sequences that a store lacks, each once.

    Parameters
    ----------
    runner : Runner
        Where the tasks run.
    object_store : ObjectStore
        A staging scope.
    catalog : Catalog
        The store's content. The result is valid until the next purge.
    batches : sequence of RecordBatch
        The records.

    Returns
    -------
    StagedSequences
    """
    index_files, indexed_ids = read_sequence_index(catalog)
    unindexed_sources = _plan_digest_reads(_list_segments(object_store, catalog, indexed_ids))
    excluded_ids: set[int] = set()
    while True:
        stored_keys = StoredKeys(index_files, unindexed_sources, excluded_ids, is_optional=True)
        matches = match_keys(runner, object_store, batches, "digest", stored_keys)
        # A sequence in a damaged segment is stored again, which repairs the datasets that are ingested again.
        damaged_ids = _find_damaged_segments(runner, object_store, catalog, matches.stored_groups & indexed_ids)
        if not damaged_ids:
            break
        excluded_ids |= damaged_ids

    reducers = [partial(_stage_batch, object_store, batch.sequences) for batch in batches]
    staged_batches = shuffle_tables(runner, matches.sources, MATCH_SCHEMA, reducers, "Storing sequences")
    new_segments = TemporaryTable.create(object_store, _describe_new_segments(staged_batches))
    locations = [
        BatchLocations(batch.number, batch.row_count, staged.matches, new_segments)
        for batch, staged in zip(batches, staged_batches, strict=True)
    ]
    changes = [change for staged in staged_batches for change in staged.changes]
    changes += _stage_index_run(runner, object_store, catalog.apply_changes(catalog.commit_number, changes))
    return StagedSequences(changes, locations)


def rebuild_sequence_index(store: Store, runner: Runner) -> None:
    """Index the segments of ``store`` that a purge or repair left out, and merge many runs into one, on ``runner``."""
    catalog = store.commit_log.read_catalog()
    run_keys = list(catalog[SEQUENCE_INDEX_SECTION])
    changes = [Change(SEQUENCE_INDEX_SECTION, key, None) for key in run_keys] if len(run_keys) > MAX_INDEX_RUNS else []
    with store.object_store.open_staging_scope() as object_store:
        changes += _stage_index_run(runner, object_store, catalog.apply_changes(catalog.commit_number, changes))
        store.commit_log.commit(lambda current: changes if current[PURGES_SECTION] == catalog[PURGES_SECTION] else [])


def _stage_index_run(runner: Runner, object_store: ObjectStore, catalog: Catalog) -> list[Change]:
    """Index the segments that no run covers, if they have enough rows."""
    segments = _list_segments(object_store, catalog, read_sequence_index(catalog)[1])
    if sum(segment.row_count for segment in segments) < matching.INDEX_MIN_ROWS:
        return []
    index_files = stage_index(runner, object_store, SEQUENCE_INDEX_SECTION, _plan_digest_reads(segments))
    return [describe_sequence_index_run(index_files, [segment.id for segment in segments])] if index_files else []


def _list_segments(object_store: ObjectStore, catalog: Catalog, excluded_ids: set[int]) -> list[Segment]:
    segment_ids = [segment_id for segment_id in map(int, catalog[_SECTION]) if segment_id not in excluded_ids]
    return [Segment.from_catalog(object_store, catalog, "sequence", segment_id) for segment_id in segment_ids]


def _plan_digest_reads(segments: Sequence[Segment]) -> list[TableSource]:
    sources = []
    for start in range(0, len(segments), _SEGMENTS_PER_TASK):
        group = segments[start : start + _SEGMENTS_PER_TASK]
        sources.append(TableSource(partial(_read_digest_keys, group), sum(segment.row_count for segment in group)))
    return sources


def _read_digest_keys(segments: Sequence[Segment]) -> pa.Table:
    tables = [build_key_table(digests, segment.id) for segment, digests in read_digests(segments)]
    keys = pa.concat_tables([KEY_SCHEMA.empty_table(), *tables])
    is_purged = (arrow_to_numpy(keys["high"]) == 0) & (arrow_to_numpy(keys["low"]) == 0)
    return keys.filter(~is_purged) if is_purged.any() else keys


def _find_damaged_segments(runner: Runner, object_store: ObjectStore, catalog: Catalog, ids: set[int]) -> set[int]:
    """Return those of the segments ``ids`` that are damaged, or that a repair has dropped."""
    missing_ids = {segment_id for segment_id in ids if str(segment_id) not in catalog[_SECTION]}
    segments = [Segment.from_catalog(object_store, catalog, "sequence", segment_id) for segment_id in ids - missing_ids]
    starts = range(0, len(segments), _SEGMENTS_PER_TASK)
    tasks = [partial(_list_damaged_ids, segments[start : start + _SEGMENTS_PER_TASK]) for start in starts]
    return missing_ids.union(*run_tasks(runner, tasks, "Verifying stored sequences"))


def _list_damaged_ids(segments: Sequence[Segment]) -> list[int]:
    return [segment.id for segment in segments if not segment.object_store.is_intact(segment.file)]


def _stage_batch(object_store: ObjectStore, sequences: TemporaryTable, matches: pa.Table) -> _StagedBatch:
    is_new = np.ones(sequences.row_count, bool)
    is_new[arrow_to_numpy(matches["row"])] = False
    changes = []
    if is_new.any():
        table = sequences.read()
        new_rows = table if is_new.all() else table.take(numpy_to_arrow(np.flatnonzero(is_new)))
        changes = stage_segments(object_store, "sequence", new_rows)
    return _StagedBatch(changes, np.packbits(is_new).tobytes(), TemporaryTable.create(object_store, matches))


def _describe_new_segments(staged_batches: Sequence[_StagedBatch]) -> pa.Table:
    rows = []
    for staged in staged_batches:
        segment_ids = [int(change.key) for change in staged.changes]
        row_counts = [change.entry.info["rows"] for change in staged.changes if change.entry]
        rows.append({"bitmap": staged.bitmap, "ids": segment_ids, "row_counts": row_counts})
    fields = [("bitmap", pa.large_binary()), ("ids", pa.list_(pa.int64())), ("row_counts", pa.list_(pa.int64()))]
    return pa.Table.from_pylist(rows, pa.schema(fields))
