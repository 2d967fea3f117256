"""Application of an ingest's records to one part of a dataset."""

import contextlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from foldline.jobs.ingest.batches import LABEL_PREFIX
from foldline.jobs.ingest.shuffle import TemporaryTable
from foldline.schemas.alphabets import INPUT_KINDS, InputKind
from foldline.schemas.errors import DamagedFileError
from foldline.schemas.labels import labels_are_equal
from foldline.schemas.tables import arrow_to_numpy, compute_digests, get_pointer_columns, numpy_to_arrow
from foldline.storage.commit_log import CommitLog
from foldline.storage.dataset_layout import DatasetPart, normalize_table, stage_part
from foldline.storage.datasets import get_table_pointers, replace_pointers
from foldline.storage.object_store import ObjectStore
from foldline.storage.parquet import read_table
from foldline.storage.segments import NO_SEGMENT, Pointers, Segment

_SEGMENT_COLUMN, _ROW_COLUMN = get_pointer_columns("sequence")


class RecordOrigin(NamedTuple):
    """A record's position in the whole input, its file's number, and its line."""

    order: int
    source: int
    line: int


class Conflict(NamedTuple):
    """A record that contradicts an earlier one with its id: in a label's two ``values``, or else in the sequence."""

    origin: RecordOrigin
    first_origin: RecordOrigin
    id: str
    label: str | None = None
    values: tuple[str, ...] = ()


@dataclass
class UpsertResult:
    """A part after the upsert, or None if it has no rows, and what happened to it.

    Attributes
    ----------
    repeated_count : int
        The records that equal an earlier one in id and sequence.
    changed_sequence_count : int
        The stored proteins that now have another sequence.
    dropped_rows : dict
        By input kind: the rows that lost this input because their sequence changed.
    """

    part: DatasetPart | None = None
    conflicts: list[Conflict] = field(default_factory=list)
    repeated_count: int = 0
    changed_sequence_count: int = 0
    dropped_rows: dict[InputKind, NDArray[np.int64]] = field(default_factory=dict)


def build_new_part(object_store: ObjectStore, name: str, records: TemporaryTable, repeats: pa.Table) -> UpsertResult:
    """Stage a batch's new proteins as a part.

    Parameters
    ----------
    object_store : ObjectStore
        A staging scope.
    name : str
        The dataset's name.
    records : TemporaryTable
        The records that are the first with their id.
    repeats : pyarrow.Table
        The later records with those ids.

    Returns
    -------
    UpsertResult
    """
    result = UpsertResult()
    if records.row_count:
        table = records.read()
        if len(repeats):
            table = _combine_repeats(pa.concat_tables([table, repeats]), result)
        result.part = stage_part(object_store, name, _convert_to_dataset_rows(table))
    return result


def update_part(object_store: ObjectStore, name: str, part: DatasetPart, records: pa.Table) -> UpsertResult:
    """Apply records to the stored proteins that have their ids.

    A missing description or label keeps the stored one. A new sequence drops the protein's other inputs.

    Parameters
    ----------
    object_store : ObjectStore
        A staging scope.
    name : str
        The dataset's name.
    part : DatasetPart
        The stored part.
    records : pyarrow.Table
        The records, with their rows in the part as ``target_row``.

    Returns
    -------
    UpsertResult
    """
    result = UpsertResult()
    records = _combine_repeats(records, result)
    rows = arrow_to_numpy(records["target_row"])
    old_table = normalize_table(read_table(object_store, part.file))
    record_index = np.full(len(old_table), -1)
    record_index[rows] = np.arange(len(rows))
    updates = _convert_to_dataset_rows(records).take(pa.array(record_index, mask=record_index < 0))

    columns = dict(zip(old_table.column_names, old_table.columns, strict=True))
    for column in updates.column_names:
        values = updates[column]
        if column == "description":
            values = pc.if_else(pc.equal(values, ""), None, values)
        if column in columns:
            columns[column] = pc.coalesce(values, columns[column])
        elif values.null_count < len(values):
            columns[column] = values
    table = pa.table(columns)

    changed_rows = _find_changed_sequences(object_store, old_table, records)
    result.changed_sequence_count = len(changed_rows)
    for kind in INPUT_KINDS[1:]:
        pointers = get_table_pointers(table, kind)
        stale_rows = changed_rows[pointers.segments[changed_rows] != NO_SEGMENT]
        if len(stale_rows):
            result.dropped_rows[kind] = stale_rows
            segments = pointers.segments.copy()
            segments[stale_rows] = NO_SEGMENT
            table = replace_pointers(table, kind, Pointers(segments, pointers.rows))
    result.part = part if normalize_table(table).equals(old_table) else stage_part(object_store, name, table)
    return result


def _convert_to_dataset_rows(records: pa.Table) -> pa.Table:
    label_columns = [name for name in records.column_names if name.startswith(LABEL_PREFIX)]
    names = ["id", "description", "length", _SEGMENT_COLUMN, _ROW_COLUMN]
    label_names = [name.removeprefix(LABEL_PREFIX) for name in label_columns]
    return records.select([*names, *label_columns]).rename_columns([*names, *label_names])


def _combine_repeats(records: pa.Table, result: UpsertResult) -> pa.Table:
    """Reduce the records to the first for each target row, with labels that it lacks filled from the later ones."""
    order = np.lexsort((arrow_to_numpy(records["order"]), arrow_to_numpy(records["target_row"])))
    records = records.take(numpy_to_arrow(order))
    is_first = np.diff(arrow_to_numpy(records["target_row"]), prepend=-1) != 0
    if is_first.all():
        return records
    protein_index = np.cumsum(is_first) - 1
    first_rows = np.flatnonzero(is_first)
    first_digests = records["digest"].take(first_rows[protein_index])
    has_same_sequence = np.asarray(pc.equal(records["digest"], first_digests))
    result.repeated_count = int(has_same_sequence.sum()) - len(first_rows)
    for row in np.flatnonzero(~has_same_sequence).tolist():
        result.conflicts.append(_describe_conflict(records, row, int(first_rows[protein_index[row]])))

    combined = records.take(first_rows)
    for index, column in enumerate(records.column_names):
        if not column.startswith(LABEL_PREFIX):
            continue
        values = records[column]
        labeled_rows = np.flatnonzero(has_same_sequence & np.asarray(values.is_valid()))
        chosen_rows = np.full(len(first_rows), -1)
        labeled_proteins, first_index = np.unique(protein_index[labeled_rows], return_index=True)
        chosen_rows[labeled_proteins] = labeled_rows[first_index]
        combined = combined.set_column(index, column, values.take(pa.array(chosen_rows, mask=chosen_rows < 0)))
        reference_rows = chosen_rows[protein_index[labeled_rows]]
        is_different = np.asarray(pc.not_equal(values.take(labeled_rows), values.take(reference_rows)), bool)
        for row, first_row in zip(
            labeled_rows[is_different].tolist(), reference_rows[is_different].tolist(), strict=True
        ):
            pair = (values[row].as_py(), values[first_row].as_py())
            if not labels_are_equal(*pair):
                conflict = _describe_conflict(records, row, first_row)
                result.conflicts.append(conflict._replace(label=column.removeprefix(LABEL_PREFIX), values=pair))
    return combined


def _describe_conflict(records: pa.Table, row: int, first_row: int) -> Conflict:
    def get_origin(index: int) -> RecordOrigin:
        return RecordOrigin(*(records[name][index].as_py() for name in RecordOrigin._fields))

    return Conflict(get_origin(row), get_origin(first_row), records["id"][row].as_py())


def _find_changed_sequences(object_store: ObjectStore, old_table: pa.Table, records: pa.Table) -> NDArray[np.int64]:
    """Return the rows of ``old_table`` whose sequence differs from that of their record."""
    rows = arrow_to_numpy(records["target_row"]).astype(np.int64)
    old_pointers = get_table_pointers(old_table, "sequence").take(rows)
    new_pointers = get_table_pointers(records, "sequence")
    moved = np.flatnonzero((old_pointers.segments != new_pointers.segments) | (old_pointers.rows != new_pointers.rows))
    if not len(moved):
        return moved
    # Other pointers need not mean another sequence: concurrent writers can each store one, as does a repair.
    old_digests = _read_sequence_digests(object_store, old_table.take(rows[moved]))
    new_digests = records["digest"].take(moved).to_pylist()
    return np.asarray(rows[moved][[old != new for old, new in zip(old_digests, new_digests, strict=True)]])


def _read_sequence_digests(object_store: ObjectStore, table: pa.Table) -> list[Any]:
    """Digest each row's sequence. Every input includes it, so where one segment is damaged, another may have it."""
    catalog = CommitLog(object_store).read_catalog()
    digests = np.full(len(table), None)
    for kind in INPUT_KINDS:
        pointers = get_table_pointers(table, kind)
        unknown_rows = np.flatnonzero((pointers.segments != NO_SEGMENT) & ~digests.astype(bool))
        for segment_id, index in pointers.take(unknown_rows).group_by_segment():
            rows = unknown_rows[index]
            with contextlib.suppress(DamagedFileError):
                segment_table = Segment.from_catalog(object_store, catalog, kind, segment_id).read_table(
                    pointers.rows[rows]
                )
                sequences = segment_table["sequence"].cast(pa.large_binary()).to_pylist()
                digests[rows] = np.array(compute_digests(sequences).to_pylist(), object)
    return list(digests)
