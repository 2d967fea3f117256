"""Sorted index files that map 128-bit keys to rows, so that a lookup reads few files however large the store is.

Two indexes use them: sequence digest to segment and row, and the hash of a protein's id to dataset part and row.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from foldline.schemas.tables import arrow_to_numpy, compute_digests, numpy_to_arrow
from foldline.storage.commit_log import Catalog, Change, Entry
from foldline.storage.object_store import ObjectStore, StoredFile
from foldline.storage.parquet import read_table, stage_table

SEQUENCE_INDEX_SECTION = "sequence-index"
"""Each entry is one sorted run: the index files of the segments that it lists."""
KEY_SCHEMA = pa.schema([("high", pa.uint64()), ("low", pa.uint64()), ("group", pa.int64()), ("row", pa.int32())])
"""The two halves of a key, and its location: a segment id or part number, and a row."""
INDEX_FILE_ROWS = 131_072


@dataclass(frozen=True)
class IndexFile:
    """A file of keys, sorted by their high halves, which range from ``first`` to ``last`` inclusive."""

    file: StoredFile
    first: int
    last: int

    @classmethod
    def from_json(cls, file: StoredFile, key_range: Sequence[str]) -> "IndexFile":
        """Combine ``file`` with a ``key_range`` from :meth:`format_range`."""
        return cls(file, int(key_range[0], 16), int(key_range[1], 16))

    def format_range(self) -> list[str]:
        """Return the range in hexadecimal, because 64-bit integers are not exact in every JSON reader."""
        return [f"{self.first:x}", f"{self.last:x}"]


def hash_ids(ids: Iterable[str]) -> pa.Array:
    """Return the 128-bit hash of each of ``ids``."""
    return compute_digests(map(str.encode, ids))


def build_key_table(digests: pa.ChunkedArray, group: int) -> pa.Table:
    """Build the keys of the consecutive rows of one group.

    Parameters
    ----------
    digests : pyarrow.ChunkedArray
        16 bytes for each row.
    group : int
        The value of the ``group`` column.

    Returns
    -------
    pyarrow.Table
        With ``KEY_SCHEMA``.
    """
    if not len(digests):
        return KEY_SCHEMA.empty_table()
    array = digests.combine_chunks()
    halves = np.frombuffer(array.buffers()[1], "<u8", 2 * len(array), 16 * array.offset).reshape(-1, 2)
    columns = [
        halves[:, 0],
        halves[:, 1],
        np.full(len(halves), group, np.int64),
        np.arange(len(halves), dtype=np.int32),
    ]
    return pa.Table.from_arrays(list(map(numpy_to_arrow, columns)), schema=KEY_SCHEMA)


def stage_index_files(object_store: ObjectStore, directory: str, keys: pa.Table) -> list[IndexFile]:
    """Sort ``keys``, which have ``KEY_SCHEMA``, and stage them as files of ``directory``."""
    keys = keys.take(numpy_to_arrow(np.argsort(arrow_to_numpy(keys["high"]))))
    index_files = []
    for start in range(0, len(keys), INDEX_FILE_ROWS):
        table = keys.slice(start, INDEX_FILE_ROWS)
        # Parquet readers skip names that start with "_", so a dataset's directory stays readable as one table.
        file = stage_table(object_store, table, directory, "_", use_dictionary=["group"], write_statistics=False)
        index_files.append(IndexFile(file, table["high"][0].as_py(), table["high"][-1].as_py()))
    return index_files


def look_up_keys(
    object_store: ObjectStore, index_files: Sequence[IndexFile], sorted_highs: NDArray[np.uint64]
) -> list[pa.Table]:
    """Find the indexed keys that may equal some given keys.

    Parameters
    ----------
    object_store : ObjectStore
        The store's files.
    index_files : sequence of IndexFile
        The index. Only files whose range includes a given key are read.
    sorted_highs : numpy.ndarray
        The high halves of the given keys, in ascending order.

    Returns
    -------
    list of pyarrow.Table
        The index rows whose high half is among ``sorted_highs``.
    """
    matches = []
    for index_file in index_files:
        start = np.searchsorted(sorted_highs, np.uint64(index_file.first), side="left")
        stop = np.searchsorted(sorted_highs, np.uint64(index_file.last), side="right")
        if start < stop:
            table = read_table(object_store, index_file.file)
            matches.append(table.filter(is_in_sorted(arrow_to_numpy(table["high"]), sorted_highs[start:stop])))
    return matches


def is_in_sorted(values: NDArray[Any], sorted_values: NDArray[Any]) -> NDArray[np.bool_]:
    """Return which ``values`` occur in the ascending array ``sorted_values``."""
    if not len(sorted_values):
        return np.zeros(len(values), bool)
    index = np.minimum(np.searchsorted(sorted_values, values), len(sorted_values) - 1)
    return np.asarray(sorted_values[index] == values)


def read_sequence_index(catalog: Catalog) -> tuple[list[IndexFile], set[int]]:
    """Return the files of the sequence index in ``catalog``, and the ids of the segments that they cover."""
    index_files = []
    segment_ids: set[int] = set()
    for entry in catalog[SEQUENCE_INDEX_SECTION].values():
        segment_ids.update(entry.info["segments"])
        for file, key_range in zip(entry.files.values(), entry.info["ranges"], strict=True):
            index_files.append(IndexFile.from_json(file, key_range))
    return index_files, segment_ids


def describe_sequence_index_run(index_files: Sequence[IndexFile], segment_ids: Sequence[int]) -> Change:
    """Return the change that adds ``index_files``, which cover ``segment_ids``, to the sequence index."""
    info = {"segments": list(segment_ids), "ranges": [index_file.format_range() for index_file in index_files]}
    files = {str(number): index_file.file for number, index_file in enumerate(index_files)}
    return Change(SEQUENCE_INDEX_SECTION, index_files[0].file.checksum, Entry(info, files))
