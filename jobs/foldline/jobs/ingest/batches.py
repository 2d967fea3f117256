"""The first pass of an ingest: workers parse splits of the input, and leave the records in temporary tables."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldline.formats.records import SequenceRecords
from foldline.jobs.ingest.shuffle import TemporaryTable
from foldline.jobs.inputs.splits import Split
from foldline.jobs.runner import Runner
from foldline.schemas.errors import InputError
from foldline.schemas.tables import compute_digests, numpy_to_arrow
from foldline.storage.key_index import hash_ids
from foldline.storage.object_store import ObjectStore

BATCH_BYTES = 32 << 20
LABEL_PREFIX = "label:"
"""Starts the name of a label's column in a table of records, so that it cannot collide with another column."""

_SPLIT_OVERHEAD_BYTES = 1000


@dataclass(frozen=True, eq=False)
class RecordBatch:
    """The valid records of some consecutive splits, a row for each in every table.

    Attributes
    ----------
    number : int
        The batch's position in the input.
    keys : TemporaryTable
        ``id_hash`` and ``digest``.
    records : TemporaryTable
        ``id``, ``description``, ``length``, ``digest``, ``split`` (its index in the batch), ``line`` and the labels.
    sequences : TemporaryTable
        ``digest`` and ``sequence``.
    source_numbers, line_offsets : list of int
        For each split: its file's index in ``ParsedInput.source_names``, and the number of the file's earlier lines.
    """

    number: int
    keys: TemporaryTable
    records: TemporaryTable
    sequences: TemporaryTable
    source_numbers: list[int]
    line_offsets: list[int]

    @property
    def row_count(self) -> int:
        """The number of records."""
        return self.keys.row_count


@dataclass
class ParsedInput:
    """All valid records of an ingest, their files and label names, and what the parsers reinterpreted."""

    batches: list[RecordBatch] = field(default_factory=list)
    source_names: list[str] = field(default_factory=list)
    label_names: list[str] = field(default_factory=list)
    notices: Counter[str] = field(default_factory=Counter)


class _SplitSummary(NamedTuple):
    source: str
    continues_previous: bool
    line_count: int
    errors: list[InputError]


class _TaskResult(NamedTuple):
    tables: tuple[TemporaryTable, TemporaryTable, TemporaryTable]
    splits: list[_SplitSummary]
    label_names: list[str]
    notices: Counter[str]


def parse_splits(
    runner: Runner, object_store: ObjectStore, splits: Iterable[Split], report_errors: Callable[..., None]
) -> ParsedInput:
    """Parse an ingest's input on the workers.

    Parameters
    ----------
    runner : Runner
        Where the tasks run.
    object_store : ObjectStore
        A staging scope, for the temporary tables.
    splits : iterable of Split
        The input, in order. The driver reads those that a worker cannot, such as a file on the driver's own disk.
    report_errors : callable
        Called with the errors of each split's invalid records, in order. It may raise.

    Returns
    -------
    ParsedInput
    """
    parsed = ParsedInput()
    line_offset = 0
    for result in runner.map(_try_parse_batch, _group_splits(splits), object_store, title="Reading sequences"):
        if not isinstance(result, _TaskResult):
            result = _parse_batch(result, object_store)
        source_numbers = []
        line_offsets = []
        for split in result.splits:
            if not split.continues_previous:
                line_offset = 0
            if parsed.source_names[-1:] != [split.source]:
                parsed.source_names.append(split.source)
            for error in split.errors:
                error.line = error.line and error.line + line_offset
            report_errors(*split.errors)
            source_numbers.append(len(parsed.source_names) - 1)
            line_offsets.append(line_offset)
            line_offset += split.line_count
        parsed.label_names = list(dict.fromkeys([*parsed.label_names, *result.label_names]))
        parsed.notices.update(result.notices)
        if result.tables[0].row_count:
            parsed.batches.append(RecordBatch(len(parsed.batches), *result.tables, source_numbers, line_offsets))
    return parsed


def _group_splits(splits: Iterable[Split]) -> Iterator[list[Split]]:
    group = []
    size = 0
    for split in splits:
        group.append(split)
        size += split.size + _SPLIT_OVERHEAD_BYTES
        if size >= BATCH_BYTES:
            yield group
            group = []
            size = 0
    if group:
        yield group


def _try_parse_batch(splits: list[Split], object_store: ObjectStore) -> _TaskResult | list[Split]:
    """Parse a batch, or return its splits if one cannot be read here. The driver then reads them, or raises."""
    try:
        return _parse_batch(splits, object_store)
    except InputError:
        return splits


def _parse_batch(splits: Sequence[Split], object_store: ObjectStore) -> _TaskResult:
    tables: list[pa.Table] = []
    summaries = []
    label_names: dict[str, None] = {}
    notices: Counter[str] = Counter()
    for split_number, split in enumerate(splits):
        records = split.read()
        summaries.append(_SplitSummary(records.source, split.continues_previous, records.line_count, records.errors))
        notices.update(records.notices)
        if records.ids or not tables:
            tables.append(_convert_to_table(records, split_number))
            label_names.update(dict.fromkeys(records.labels))
    table = pa.concat_tables(tables, promote_options="default")
    keys = TemporaryTable.create(object_store, table.select(["id_hash", "digest"]))
    record_table = TemporaryTable.create(object_store, table.drop_columns(["id_hash", "sequence"]))
    sequences = TemporaryTable.create(object_store, table.select(["digest", "sequence"]))
    return _TaskResult((keys, record_table, sequences), summaries, list(label_names), notices)


def _convert_to_table(records: SequenceRecords, split_number: int) -> pa.Table:
    sequences = pa.array(records.sequences, pa.large_binary())
    columns = {
        "id": pa.array(records.ids, pa.string()),
        "description": pa.array(records.descriptions, pa.string()),
        "length": pc.binary_length(sequences).cast(pa.int32()),
        "digest": compute_digests(records.sequences),
        "split": numpy_to_arrow(np.full(len(sequences), split_number, np.int32)),
        "line": pa.array(records.lines, pa.int64()),
        "id_hash": hash_ids(records.ids),
        "sequence": sequences.view(pa.large_string()),
    }
    for name, values in records.labels.items():
        column = pa.array(values, pa.string())
        columns[LABEL_PREFIX + name] = pc.if_else(pc.equal(column, ""), None, column)
    return pa.table(columns)
