"""Stored features: one directory of parts for each extractor."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from foldline.schemas.errors import DamagedFileError, StoreError
from foldline.schemas.families import Extractor
from foldline.schemas.tables import decode_row_ranges, flatten_binary, numpy_to_arrow
from foldline.storage.commit_log import Catalog, Change, CommitLog, Entry
from foldline.storage.object_store import ObjectStore, StoredFile
from foldline.storage.parquet import stage_table
from foldline.storage.parts import describe_parts, group_parts_by_segment, is_file_listed
from foldline.storage.segments import Pointers

EXTRACTORS_SECTION = "extractors"
FEATURE_SECTION_PREFIX = "features/"
MAX_NAMED_COLUMNS = 1100  # a wider family is one list column, because Parquet's cost per column would dominate

_KEY_COLUMNS = ["segment", "row"]
_VALUES_COLUMN = "values"
_ROW_GROUP_ROWS = 4096  # each row group costs as much to read as a thousand more rows
_TRANSPOSE_ROWS = 128  # a strip of this height stays in the CPU cache


def get_feature_section(key: str) -> str:
    """Return the catalog section and directory of the extractor with this ``key``."""
    return FEATURE_SECTION_PREFIX + key


def stage_extractor_metadata(object_store: ObjectStore, extractor: Extractor) -> Change:
    """Stage the settings and column names of ``extractor`` in ``object_store``, and return its catalog entry."""
    family = extractor.family
    details = json.dumps({"settings": extractor.settings, "columns": extractor.columns}).encode()
    # Parquet readers skip names that start with "_".
    file = object_store.stage_bytes(details, get_feature_section(extractor.key), ".json", prefix="_")
    info = {
        "family": family.name,
        "version": family.version,
        "spec": extractor.spec,
        "input": family.input,
        "width": len(extractor.columns),
        "per_residue": family.per_residue,
    }
    return Change(EXTRACTORS_SECTION, extractor.key, Entry(info, {"details": file}))


def stage_feature_part(
    object_store: ObjectStore,
    extractor: Extractor,
    segment: int,
    rows: NDArray[Any],
    values: NDArray[np.float32],
    offsets: NDArray[np.int64],
    metadata: Mapping[str, str] | None = None,
) -> Change:
    """Stage the features of some rows of one segment.

    Parameters
    ----------
    object_store : ObjectStore
        The store's files.
    extractor : Extractor
        What computed the features.
    segment : int
        The id of the segment.
    rows : numpy.ndarray
        Its rows, in ascending order.
    values : numpy.ndarray
        A row for each protein or, for a per-residue family, for each residue.
    offsets : numpy.ndarray
        The first residue of each protein, and then the number of residues.
    metadata : mapping of str to str, optional
        Recorded in the manifest, such as the encoder's back end.

    Returns
    -------
    Change
    """
    width = values.shape[1]
    if extractor.family.per_residue:
        data = np.ascontiguousarray(values, "<f4")
        buffers = [None, pa.py_buffer(offsets * width * data.itemsize), pa.py_buffer(data)]
        names = [_VALUES_COLUMN]
        columns = [pa.Array.from_buffers(pa.large_binary(), len(rows), buffers)]
    elif width > MAX_NAMED_COLUMNS:
        names = [_VALUES_COLUMN]
        columns = [pa.FixedSizeListArray.from_arrays(numpy_to_arrow(values.ravel()), width)]
    else:
        names = extractor.columns
        columns = matrix_to_columns(values)
    arrays = [numpy_to_arrow(np.full(len(rows), segment, np.int64)), numpy_to_arrow(rows.astype(np.int32)), *columns]
    fields = [pa.field(name, array.type, False) for name, array in zip(_KEY_COLUMNS + names, arrays, strict=True)]
    table = pa.Table.from_arrays(arrays, schema=pa.schema(fields))
    section = get_feature_section(extractor.key)
    return describe_parts(section, stage_feature_file(object_store, section, table), table, metadata)[0]


def stage_feature_file(object_store: ObjectStore, section: str, table: pa.Table) -> StoredFile:
    """Stage ``table``, which has one or more parts, as a file of ``section``."""
    return stage_table(
        object_store,
        table,
        section,
        row_group_size=_ROW_GROUP_ROWS,
        use_dictionary=False,
        write_statistics=_KEY_COLUMNS,
        store_schema=False,
    )


def matrix_to_columns(values: NDArray[np.float32]) -> list[pa.Array]:
    """Return the columns of the matrix ``values`` as Arrow arrays."""
    row_count, column_count = values.shape
    transposed = np.empty((column_count, row_count), np.float32)
    for start in range(0, row_count, _TRANSPOSE_ROWS):
        transposed[:, start : start + _TRANSPOSE_ROWS] = values[start : start + _TRANSPOSE_ROWS].T
    flat = numpy_to_arrow(transposed.ravel())
    return [flat.slice(index * row_count, row_count) for index in range(column_count)]


@dataclass(frozen=True)
class FeatureSlice:
    """The rows of one part that a job needs. It is picklable, so a worker can read them.

    Attributes
    ----------
    key : str
        The extractor's key.
    segment : int
        The id of the part's segment.
    rows, file_rows, positions : numpy.ndarray
        For each protein: its row in the segment, its row in ``file``, and its position in the job's dataset.
    """

    object_store: ObjectStore
    key: str
    file: StoredFile
    segment: int
    rows: NDArray[Any]
    file_rows: NDArray[np.int64]
    positions: NDArray[np.int64]

    def read_table(self, columns: Sequence[int] | None = None) -> pa.Table:
        """Read the feature columns numbered ``columns``, or all. A wide or per-residue family has one list column."""
        table, index = self._read_span(columns)
        if index is not None:
            table = table.take(numpy_to_arrow(index))
        if not pa.types.is_binary(table.column(0).type):
            return table
        offsets, data = flatten_binary(table.column(0))
        lists = pa.LargeListArray.from_arrays(numpy_to_arrow(offsets // 4), numpy_to_arrow(data.view("<f4")))
        return pa.table({_VALUES_COLUMN: lists})

    def read_values(self, width: int) -> NDArray[np.float32]:
        """Read a matrix of ``width`` columns, with a row for each protein or, in a per-residue family, each residue."""
        if not width:
            return np.empty((len(self.rows), 0), np.float32)
        table, index = self._read_span(None)
        if table.column_names != [_VALUES_COLUMN]:
            matrix = np.asarray(table.combine_chunks().to_batches()[0].to_tensor())
            return matrix if index is None else matrix[index]
        column = table.column(0) if index is None else table.column(0).take(numpy_to_arrow(index))
        if pa.types.is_binary(column.type):
            return flatten_binary(column)[1].view("<f4").reshape(-1, width)
        return np.asarray(column.combine_chunks().flatten()).reshape(-1, width)

    def _read_span(self, columns: Sequence[int] | None) -> tuple[pa.Table, NDArray[np.int64] | None]:
        """Decode only the row groups with requested rows. Return them, and the index of those rows unless all are."""
        try:
            data = self.object_store.read_verified(self.file)
        except DamagedFileError:
            catalog = CommitLog(self.object_store).read_catalog()
            if is_file_listed(catalog, get_feature_section(self.key), self.file):
                raise
            return self._read_relocated(catalog, columns)
        reader = pq.ParquetReader()  # ParquetFile lists the columns in Python, which takes longer than reading one
        reader.open(pa.BufferReader(data))
        group_size = reader.metadata.row_group(0).num_rows
        groups, group_index = np.unique(self.file_rows // group_size, return_inverse=True)
        index = group_index * group_size + self.file_rows % group_size
        file_columns = None if columns is None else [len(_KEY_COLUMNS) + column for column in columns]
        table = reader.read_row_groups(groups.tolist(), file_columns, use_threads=False)[index.min() : index.max() + 1]
        if columns is None:
            table = table.drop_columns(_KEY_COLUMNS)
        index -= index.min()
        return table, None if np.array_equal(index, np.arange(len(table))) else index

    def _read_relocated(self, catalog: Catalog, columns: Sequence[int] | None) -> tuple[pa.Table, NDArray[np.int64]]:
        """Read the rows from the files that replaced ``file`` in a compaction or purge."""
        pointers = Pointers(np.full(len(self.rows), self.segment, np.int64), self.rows)
        slices = list(FeatureIndex(self.object_store, catalog, self.key).plan_slices(pointers))
        table = pa.concat_tables([item.read_table(columns) for item in slices], promote_options="permissive")
        return table, np.argsort(np.concatenate([item.positions for item in slices]))


class FeatureIndex:
    """Which rows of which segments have stored features of one extractor.

    Parameters
    ----------
    object_store : ObjectStore
        The store's files.
    catalog : Catalog
        Its catalog.
    key : str
        The extractor's key.
    """

    def __init__(self, object_store: ObjectStore, catalog: Catalog, key: str) -> None:
        self.object_store = object_store
        self.key = key
        self.parts_by_segment = group_parts_by_segment(catalog, get_feature_section(key))

    def find_missing_rows(self, segment: int, rows: NDArray[Any]) -> NDArray[np.bool_]:
        """Return which of these ``rows`` of ``segment`` have no features yet."""
        is_stored = np.zeros(rows.max() + 1, bool)
        for entry in self.parts_by_segment.get(segment, ()):
            for start, stop in entry.info["rows"]:
                is_stored[start:stop] = True
        return np.asarray(~is_stored[rows])

    def plan_slices(self, pointers: Pointers, *, complete: bool = True) -> Iterator[FeatureSlice]:
        """Plan the reads that give each protein its features once.

        Parameters
        ----------
        pointers : Pointers
            The proteins' inputs.
        complete : bool, default True
            Raise a ``StoreError`` if a protein has no features. Otherwise no slice includes it.

        Yields
        ------
        FeatureSlice
        """
        for segment, positions in pointers.group_by_segment():
            for entry in self.parts_by_segment.get(segment, ()):
                stored_rows = decode_row_ranges(entry.info["rows"])
                rows = pointers.rows[positions]
                index = np.minimum(np.searchsorted(stored_rows, rows), len(stored_rows) - 1)
                is_match = stored_rows[index] == rows
                if is_match.any():
                    file = entry.files["table"]
                    file_rows = entry.info["start"] + index[is_match]
                    yield FeatureSlice(
                        self.object_store, self.key, file, segment, rows[is_match], file_rows, positions[is_match]
                    )
                    positions = positions[~is_match]
            if complete and len(positions):
                raise StoreError(f"the features {self.key} of {len(positions):,} proteins are not stored; extract them")
