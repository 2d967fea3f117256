"""Segments: immutable partitions of sequences or other inputs, in which each distinct content is stored once."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from foldline.schemas.alphabets import InputKind
from foldline.schemas.errors import DamagedFileError, StoreError
from foldline.schemas.proteins import Proteins, split_into_batches
from foldline.schemas.tables import arrow_to_numpy, decode_segment_table, numpy_to_arrow
from foldline.storage.commit_log import Catalog, Change, CommitLog, Entry, list_changed_files
from foldline.storage.object_store import ObjectStore, StoredFile
from foldline.storage.parquet import read_table, stage_table

SEGMENT_RESIDUES: dict[str, int] = {
    "sequence": 1_000_000,
    "pssm": 250_000,
    "ss": 500_000,
    "go": 1_000_000,
    "dssp": 1_000_000,
    "features": 250_000,
}
"""The maximum number of residues in a segment, by input kind."""
NO_SEGMENT = -1
FILE_ORIGIN = "file"
"""The origin of an input that was ingested, not computed."""
PURGES_SECTION = "purges"
"""Changes with every purge, so that a writer can tell whether the rows that it reuses may have been deleted."""
_PURGED_MESSAGE = "was deleted by `foldline store compact --purge` after its dataset was removed"


class Pointers(NamedTuple):
    """The segment id and row of some proteins' inputs. The id is ``NO_SEGMENT`` where a protein has none."""

    segments: NDArray[np.int64]
    rows: NDArray[np.int32]

    @classmethod
    def create_empty(cls, count: int) -> "Pointers":
        """Return pointers for ``count`` proteins that lack the input."""
        return cls(np.full(count, NO_SEGMENT, np.int64), np.zeros(count, np.int32))

    def take(self, index: Any) -> "Pointers":
        """Return the pointers that the NumPy ``index`` selects."""
        return Pointers(self.segments[index], self.rows[index])

    def group_by_segment(self) -> Iterator[tuple[int, NDArray[np.int64]]]:
        """Yield each segment id with the ascending positions that point into it, in order of first use."""
        encoded = numpy_to_arrow(self.segments).dictionary_encode()
        code_type = np.min_scalar_type(len(encoded.dictionary))  # NumPy sorts narrow integers in linear time
        codes = arrow_to_numpy(pa.chunked_array([encoded.indices])).astype(code_type)
        groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes)))
        return zip(encoded.dictionary.to_pylist(), groups, strict=False)


@dataclass(frozen=True)
class Segment:
    """A segment's address, with which a worker reads it without the catalog.

    Compaction may move a segment to another file, and a purge may blank some rows; its id and row numbers never change.

    Attributes
    ----------
    start : int
        Its first row in ``file``, which small segments share after compaction.
    """

    object_store: ObjectStore
    kind: InputKind
    id: int
    file: StoredFile
    start: int
    row_count: int

    @classmethod
    def from_catalog(cls, object_store: ObjectStore, catalog: Catalog, kind: InputKind, id: int) -> "Segment":
        """Look up the segment ``id`` of the input ``kind`` in ``catalog``."""
        entry = catalog[get_segment_section(kind)].get(str(id))
        if entry is None:
            raise StoreError(f"the {kind} segment {id} {_PURGED_MESSAGE}")
        return cls(object_store, kind, id, entry.files["table"], entry.info["start"], entry.info["rows"])

    def read_table(self, rows: NDArray[Any] | None = None) -> pa.Table:
        """Read the segment.

        Parameters
        ----------
        rows : numpy.ndarray, optional
            The row numbers to return, in this order. Default: all, including those that a purge has blanked.

        Returns
        -------
        pyarrow.Table
        """
        try:
            table = read_table(self.object_store, self.file).slice(self.start, self.row_count)
        except DamagedFileError:
            catalog = CommitLog(self.object_store).read_catalog()
            current = Segment.from_catalog(self.object_store, catalog, self.kind, self.id)
            if current.file == self.file:
                raise
            return current.read_table(rows)
        if rows is None:
            return table
        if not np.array_equal(rows, np.arange(len(table))):
            table = table.take(numpy_to_arrow(rows))
        if not get_sequence_lengths(table).all():
            raise StoreError(f"a row of the {self.kind} segment {self.id} {_PURGED_MESSAGE}")
        return table

    def read_proteins(self, rows: NDArray[Any] | None = None) -> Proteins:
        """Read ``rows``, as for :meth:`read_table`, as a batch of proteins."""
        return decode_segment_table(self.kind, self.read_table(rows))


def get_segment_section(kind: InputKind) -> str:
    """Return the catalog section and directory of the segments of the input ``kind``."""
    return f"segments/{kind}"


def get_sequence_lengths(table: pa.Table) -> NDArray[np.int64]:
    """Return the length of the sequence in each row of a segment's ``table``."""
    return np.asarray(arrow_to_numpy(pc.binary_length(table["sequence"])), np.int64)


def read_digests(segments: Sequence[Segment]) -> Iterator[tuple[Segment, pa.ChunkedArray]]:
    """Yield each of ``segments`` with its digests. Damaged ones are skipped, so that ingesting again repairs them."""
    file = None
    digests = None
    for segment in segments:
        if segment.file != file:
            file = segment.file
            try:
                digests = read_table(segment.object_store, file, ["digest"])["digest"]
            except DamagedFileError:
                digests = None
        if digests is not None:
            yield segment, digests.slice(segment.start, segment.row_count)


def stage_segment_file(object_store: ObjectStore, section: str, table: pa.Table) -> StoredFile:
    """Stage ``table``, which has the rows of one or more segments, as a file of ``section``."""
    return stage_table(object_store, table, section, use_dictionary=["segment", "origin"], write_statistics=["segment"])


def describe_segment(table: pa.Table) -> dict[str, Any]:
    """Return the catalog metadata of the segment whose rows are ``table``."""
    lengths = get_sequence_lengths(table)
    info: dict[str, Any] = {"start": 0, "rows": len(table), "residues": int(lengths.sum())}
    if "origin" in table.column_names:
        info["origins"] = sorted(pc.unique(table["origin"].filter(lengths > 0)).to_pylist())
    return info


def stage_segments(object_store: ObjectStore, kind: InputKind, table: pa.Table) -> list[Change]:
    """Stage rows as new segments.

    Parameters
    ----------
    object_store : ObjectStore
        The store's files.
    kind : str
        The input kind.
    table : pyarrow.Table
        Distinct rows, as from ``build_segment_table``.

    Returns
    -------
    list of Change
        One change for each segment, in row order. Its key is the segment's id.
    """
    section = get_segment_section(kind)
    changes = []
    for batch in split_into_batches(get_sequence_lengths(table), SEGMENT_RESIDUES[kind]):
        segment_id = secrets.randbits(53)  # 53 bits are exact in every JSON reader and as a float
        rows = table[batch]
        rows = rows.add_column(0, "row", numpy_to_arrow(np.arange(len(rows), dtype=np.int32)))
        rows = rows.add_column(0, "segment", numpy_to_arrow(np.full(len(rows), segment_id, np.int64)))
        file = stage_segment_file(object_store, section, rows)
        changes.append(Change(section, str(segment_id), Entry(describe_segment(rows), {"table": file})))
    return changes


def locate_ordinals(segment_ids: Sequence[int], row_counts: Sequence[int], ordinals: NDArray[Any]) -> Pointers:
    """Convert row numbers that count through consecutive segments to pointers.

    Parameters
    ----------
    segment_ids, row_counts : sequence of int
        The segments and their sizes.
    ordinals : numpy.ndarray
        The row numbers, from 0.

    Returns
    -------
    Pointers

    Examples
    --------
    >>> locate_ordinals([70, 80], [2, 3], np.array([4, 0]))
    Pointers(segments=array([80, 70]), rows=array([2, 0], dtype=int32))
    """
    starts = np.cumsum([0, *row_counts])
    index = np.searchsorted(starts, ordinals, side="right") - 1
    return Pointers(np.array(segment_ids, np.int64)[index], (ordinals - starts[index]).astype(np.int32))


class SegmentWriter:
    """Stages, in one process, the rows that a store lacks. Memory holds only digests and about one segment.

    Call :meth:`add_rows` any number of times, then :meth:`finish`, and commit its changes.

    Parameters
    ----------
    object_store : ObjectStore
        The store's files.
    catalog : Catalog
        The catalog whose rows are reused.
    kind : str
        The input kind.
    """

    def __init__(self, object_store: ObjectStore, catalog: Catalog, kind: InputKind) -> None:
        self.object_store = object_store
        self.kind = kind
        self._changes: list[Change] = []
        self._pending_tables: list[pa.Table] = []
        self._pending_residue_count = 0
        self._segment_ids: list[int] = []
        self._row_counts: list[int] = []
        # An ordinal numbers the rows through all segments, in the order of _segment_ids.
        self._ordinal_by_digest: dict[bytes, int] = {}
        self._added_ordinals = [np.empty(0, np.int64)]
        self._next_ordinal = 0
        keys = catalog[get_segment_section(kind)]
        segments = [Segment.from_catalog(object_store, catalog, kind, int(key)) for key in keys]
        for segment, digests in read_digests(segments):
            for ordinal, digest in enumerate(digests.to_pylist(), self._next_ordinal):
                self._ordinal_by_digest.setdefault(digest, ordinal)
            self._segment_ids.append(segment.id)
            self._row_counts.append(segment.row_count)
            self._next_ordinal += segment.row_count

    def add_rows(self, table: pa.Table) -> None:
        """Add the rows of ``table``, which comes from ``build_segment_table``."""
        ordinals = []
        new_rows = []
        for row, digest in enumerate(table["digest"].to_pylist()):
            ordinal = self._ordinal_by_digest.setdefault(digest, self._next_ordinal)
            ordinals.append(ordinal)
            if ordinal == self._next_ordinal:
                new_rows.append(row)
                self._next_ordinal += 1
        self._added_ordinals.append(np.array(ordinals, np.int64))
        if not new_rows:
            return
        new_table = table if len(new_rows) == len(table) else table.take(new_rows)
        self._pending_tables.append(new_table)
        self._pending_residue_count += int(get_sequence_lengths(new_table).sum())
        if self._pending_residue_count > SEGMENT_RESIDUES[self.kind]:
            self._stage_full_segments()

    def finish(self) -> tuple[Pointers, list[Change]]:
        """Stage the remaining rows.

        Returns
        -------
        pointers : Pointers
            The location of each added row, in the order of addition.
        changes : list of Change
            The changes that commit the new segments.
        """
        if self._pending_tables:
            self._stage_rows(pa.concat_tables(self._pending_tables))
            self._pending_tables = []
        ordinals = np.concatenate(self._added_ordinals)
        return locate_ordinals(self._segment_ids, self._row_counts, ordinals), self._changes

    def discard_staged(self) -> None:
        """Delete the staged files."""
        for file in list_changed_files(self._changes):
            self.object_store.delete_file(file.staging_path)

    def _stage_full_segments(self) -> None:
        table = pa.concat_tables(self._pending_tables)
        lengths = get_sequence_lengths(table)
        last_batch = split_into_batches(lengths, SEGMENT_RESIDUES[self.kind])[-1]
        self._stage_rows(table[: last_batch.start])
        self._pending_tables = [table[last_batch]]
        self._pending_residue_count = int(lengths[last_batch].sum())

    def _stage_rows(self, table: pa.Table) -> None:
        for change in stage_segments(self.object_store, self.kind, table):
            assert change.entry is not None
            self._changes.append(change)
            self._segment_ids.append(int(change.key))
            self._row_counts.append(change.entry.info["rows"])
