"""Arrow tables as Parquet files of a store."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from foldline.storage.object_store import ObjectStore, StoredFile


def stage_table(
    object_store: ObjectStore, table: pa.Table, directory: str, prefix: str = "", **options: Any
) -> StoredFile:
    """Stage a table as a Parquet file.

    Parameters
    ----------
    object_store : ObjectStore
        The store's files.
    table : pyarrow.Table
        The table.
    directory : str
        The file's directory after the commit.
    prefix : str, optional
        The start of its name.
    **options
        Keywords of ``pyarrow.parquet.write_table``.

    Returns
    -------
    StoredFile
    """
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **{"compression": "lz4", "write_page_checksum": True, **options})
    return object_store.stage_bytes(sink.getvalue(), directory, ".parquet", prefix)


def read_table(object_store: ObjectStore, file: StoredFile, columns: Sequence[str] | None = None) -> pa.Table:
    """Verify a whole Parquet file, and decode it.

    Parameters
    ----------
    object_store : ObjectStore
        The store's files.
    file : StoredFile
        The file.
    columns : sequence of str, optional
        The columns to decode. Default: all.

    Returns
    -------
    pyarrow.Table
    """
    return pq.ParquetFile(pa.BufferReader(object_store.read_verified(file))).read(columns, use_threads=False)
