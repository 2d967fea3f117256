"""The partitioned join by id of an ingest's records with a dataset's newest version, and the id index that it uses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from foldline.jobs.ingest import matching
from foldline.jobs.ingest.batches import LABEL_PREFIX, ParsedInput, RecordBatch
from foldline.jobs.ingest.deduplication import BatchLocations
from foldline.jobs.ingest.matching import MATCH_SCHEMA, StoredKeys, convert_batch_group, match_keys, stage_index
from foldline.jobs.ingest.shuffle import PARTITION_COLUMN, TableSource, TemporaryTable, shuffle_tables
from foldline.jobs.ingest.upsert import Conflict, UpsertResult, build_new_part, update_part
from foldline.jobs.runner import Runner
from foldline.schemas.alphabets import InputKind
from foldline.schemas.proteins import compute_offsets
from foldline.schemas.tables import DATASET_COLUMNS, arrow_to_numpy, get_pointer_columns, numpy_to_arrow
from foldline.storage.dataset_layout import DatasetLayout, coalesce_small_parts, conform_table, get_dataset_directory
from foldline.storage.key_index import build_key_table, hash_ids
from foldline.storage.object_store import ObjectStore, StoredFile
from foldline.storage.parquet import read_table

_SEGMENT_COLUMN, _ROW_COLUMN = get_pointer_columns("sequence")
_ROUTED_FIELDS = [
    *DATASET_COLUMNS,
    pa.field("digest", pa.binary()),  # the shuffle cannot restore a fixed-size type from pandas metadata
    pa.field(_SEGMENT_COLUMN, pa.int64()),
    pa.field(_ROW_COLUMN, pa.int32()),
    pa.field("order", pa.int64()),
    pa.field("source", pa.int32()),
    pa.field("line", pa.int64()),
    pa.field("target_row", pa.int32()),
]


@dataclass
class MergeResult:
    """The files of the merged dataset, and what the merge found. The fields are those of ``UpsertResult``.

    ``conflicts`` are in input order, and ``dropped_rows`` are rows of the whole dataset.
    """

    layout: DatasetLayout
    added_count: int = 0
    conflicts: list[Conflict] = field(default_factory=list)
    repeated_count: int = 0
    changed_sequence_count: int = 0
    dropped_rows: dict[InputKind, NDArray[np.int64]] = field(default_factory=dict)


def merge_records(
    runner: Runner,
    object_store: ObjectStore,
    name: str,
    base: DatasetLayout,
    parsed: ParsedInput,
    locations: Sequence[BatchLocations],
) -> MergeResult:
    """Merge records into a dataset. Stored proteins keep their order, and new ones follow.

    Only the parts that have one of the records' ids are read and rewritten.

    Parameters
    ----------
    runner : Runner
        Where the tasks run.
    object_store : ObjectStore
        A staging scope.
    name : str
        The dataset's name.
    base : DatasetLayout
        Its current files.
    parsed : ParsedInput
        The records.
    locations : sequence of BatchLocations
        Their stored sequences.

    Returns
    -------
    MergeResult
    """
    stored_keys = StoredKeys(base.id_index, _plan_unindexed_reads(object_store, base))
    matches = match_keys(runner, object_store, parsed.batches, "id_hash", stored_keys)
    updated_parts = sorted(matches.stored_groups)
    schema = pa.schema(
        [*_ROUTED_FIELDS, *(pa.field(LABEL_PREFIX + label, pa.string()) for label in parsed.label_names)]
    )
    routers = [
        partial(_route_batch, object_store, batch, batch_locations, schema, updated_parts)
        for batch, batch_locations in zip(parsed.batches, locations, strict=True)
    ]
    routed_batches = shuffle_tables(runner, matches.sources, MATCH_SCHEMA, routers, "Joining by id")

    writers: list[Callable[[pa.Table], UpsertResult]] = []
    writers.extend(partial(update_part, object_store, name, base.parts[number]) for number in updated_parts)
    writers.extend(partial(build_new_part, object_store, name, first_records) for first_records, _ in routed_batches)
    sources = [TableSource(repeats.read, repeats.row_count) for _, repeats in routed_batches]
    results = shuffle_tables(runner, sources, schema, writers, "Writing the dataset")

    merged = MergeResult(base)
    parts = list(base.parts)
    part_offsets = compute_offsets([part.row_count for part in parts])
    for number, result in zip(updated_parts, results, strict=False):
        assert result.part is not None
        parts[number] = result.part
        for kind, rows in result.dropped_rows.items():
            earlier_rows = merged.dropped_rows.get(kind, np.empty(0, np.int64))
            merged.dropped_rows[kind] = np.concatenate([earlier_rows, part_offsets[number] + rows])
    parts.extend(result.part for result in results[len(updated_parts) :] if result.part is not None)
    layout = replace(base, parts=tuple(parts), labels=tuple(dict.fromkeys([*base.labels, *parsed.label_names])))
    merged.added_count = layout.row_count - base.row_count
    if merged.added_count:
        layout = coalesce_small_parts(object_store, name, layout, len(base.parts) - 1)
    merged.layout = layout
    merged.conflicts = sorted((item for result in results for item in result.conflicts), key=lambda item: item.origin)
    merged.repeated_count = sum(result.repeated_count for result in results)
    merged.changed_sequence_count = sum(result.changed_sequence_count for result in results)
    return merged


def extend_id_index(runner: Runner, object_store: ObjectStore, name: str, layout: DatasetLayout) -> DatasetLayout:
    """Index the ids of a dataset's unindexed parts, if they have enough rows.

    Parameters
    ----------
    runner, object_store, name
        As for :func:`merge_records`.
    layout : DatasetLayout
        The dataset's files.

    Returns
    -------
    DatasetLayout
    """
    sources = _plan_unindexed_reads(object_store, layout)
    if sum(source.row_count for source in sources) < matching.INDEX_MIN_ROWS:
        return layout
    index_files = stage_index(runner, object_store, get_dataset_directory(name), sources)
    return replace(layout, id_index=(*layout.id_index, *index_files), indexed_part_count=len(layout.parts))


def _plan_unindexed_reads(object_store: ObjectStore, layout: DatasetLayout) -> list[TableSource]:
    return [
        TableSource(partial(_read_id_keys, object_store, part.file, number), part.row_count)
        for number, part in enumerate(layout.parts)
        if number >= layout.indexed_part_count
    ]


def _read_id_keys(object_store: ObjectStore, file: StoredFile, part_number: int) -> pa.Table:
    ids = read_table(object_store, file, ["id"])["id"].to_pylist()
    return build_key_table(pa.chunked_array([hash_ids(ids)]), part_number)


def _route_batch(
    object_store: ObjectStore,
    batch: RecordBatch,
    locations: BatchLocations,
    schema: pa.Schema,
    updated_parts: Sequence[int],
    matches: pa.Table,
) -> tuple[TemporaryTable, TemporaryTable]:
    """Divide a batch into the records that are the first with their id, and the others, which go to their target.

    The targets are numbered with ``updated_parts`` first, and then the batches.
    """
    records = batch.records.read()
    splits = arrow_to_numpy(records["split"])
    repeated_rows = arrow_to_numpy(matches["row"])
    target_rows = np.arange(len(records), dtype=np.int32)
    target_rows[repeated_rows] = arrow_to_numpy(matches["target_row"])
    pointers = locations.read_pointers()
    new_columns = {
        _SEGMENT_COLUMN: pointers.segments,
        _ROW_COLUMN: pointers.rows,
        "order": (batch.number << 32) + np.arange(len(records)),
        "source": np.array(batch.source_numbers)[splits],
        "line": arrow_to_numpy(records["line"]) + np.array(batch.line_offsets)[splits],
        "target_row": target_rows,
    }
    records = records.drop_columns("line")
    for column, values in new_columns.items():
        records = records.append_column(column, numpy_to_arrow(values))
    records = conform_table(records, schema)

    groups = arrow_to_numpy(matches["target_group"])
    targets = np.where(
        groups >= 0, np.searchsorted(updated_parts, groups), len(updated_parts) + convert_batch_group(groups)
    )
    repeats = records.take(numpy_to_arrow(repeated_rows))
    repeats = repeats.append_column(PARTITION_COLUMN, numpy_to_arrow(targets.astype(np.int32)))
    if len(repeats):
        records = records.take(numpy_to_arrow(np.delete(np.arange(len(records)), repeated_rows)))
    return TemporaryTable.create(object_store, records), TemporaryTable.create(object_store, repeats)
