"""Users' own features, by id: Parquet, delimited text, xlsx, NumPy's ``.npz`` and HDF5."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldline.formats.io.archives import ZIP_MAGIC, open_zip
from foldline.formats.io.documents import Document
from foldline.formats.tables import BATCH_ROWS, PANDAS_INDEX, PARQUET_MAGIC, Table, format_cell, read_table
from foldline.schemas.errors import FoldlineError, InputError

FEATURE_SUFFIXES = (".npz", ".h5", ".hdf5", ".hdf")

_HDF5_MAGIC = b"\x89HDF"
_ID_ARRAYS = ("ids", "id", "names", "keys", "accessions")
_NAME_ARRAYS = ("columns", "feature_names", "features")
_MATRIX_ARRAYS = ("X", "embeddings", "features", "values")


@dataclass(frozen=True)
class FeatureBatch:
    """Some rows of a file of features.

    Attributes
    ----------
    table : Table
        The columns that were read as text, among which are the ids.
    arrays : dict of str to ndarray
        The columns that were read as numbers: a vector for one feature, or a matrix for numbered ones.
    is_pooled : bool
        The file has a vector per residue, and these are their means.
    """

    table: Table
    arrays: dict[str, NDArray[Any]]
    is_pooled: bool = False


def read_feature_file(document: Document) -> Iterator[FeatureBatch]:
    """Read a file of features in batches.

    An ``.npz`` or HDF5 file holds either ``ids`` and a matrix, or an array for each id, as biotrainer and UniProt
    write it.

    Parameters
    ----------
    document : Document
        The file.

    Yields
    ------
    FeatureBatch
    """
    try:
        if document.head.startswith(_HDF5_MAGIC):
            yield from _read_hdf5(document)
        elif document.head.startswith(ZIP_MAGIC) and b".npy" in document.head[:1024]:
            stream = document.open_seekable()
            open_zip(stream, document.source, document.max_bytes).close()
            stream.seek(0)
            with np.load(stream, allow_pickle=False) as arrays:
                yield from read_arrays(document.source, arrays)
        elif document.head.startswith(PARQUET_MAGIC):
            yield from _read_parquet(document)
        else:
            for table in read_table(document):
                yield FeatureBatch(table, {})
    except (FoldlineError, MemoryError):
        raise
    except Exception as error:  # h5py, NumPy and pyarrow raise many types for a corrupt file
        raise InputError(f"it cannot be read as features: {error}", source=document.source) from error


def read_arrays(source: str, arrays: Mapping[Any, Any]) -> Iterator[FeatureBatch]:
    """Read features from named arrays: ``ids`` and a matrix, or an array for each id.

    Parameters
    ----------
    source : str
        The file's name in messages.
    arrays : mapping of str to array-like
        The arrays, which may be loaded lazily.

    Yields
    ------
    FeatureBatch
    """
    id_name = next((name for name in _ID_ARRAYS if name in arrays), None)
    if id_name is None:
        yield from _read_vectors(source, ((format_cell(key), arrays[key]) for key in arrays))
        return
    ids = _read_strings(arrays[id_name])
    matrices = {name: arrays[name] for name in arrays}
    matrices = {name: array for name, array in matrices.items() if np.shape(array)[:-1] == (len(ids),)}
    matrix_names = [name for name in _MATRIX_ARRAYS if name in matrices][:1] or list(matrices)
    if len(matrix_names) != 1:
        cause = f"it has {len(matrices)} matrices with a row for each of its {len(ids):,} ids"
        raise InputError(cause, source=source, hint="name the matrix of features X")
    matrix = matrices[matrix_names[0]]
    width = np.shape(matrix)[1]
    name_array = next((name for name in _NAME_ARRAYS if name in arrays and np.shape(arrays[name]) == (width,)), None)
    column_names = _read_strings(arrays[name_array]) if name_array else []
    for start in range(0, len(ids), BATCH_ROWS):
        values = np.asarray(matrix[start : start + BATCH_ROWS])
        columns = dict(zip(column_names, values.T, strict=True)) if len(set(column_names)) == width else {"": values}
        yield FeatureBatch(_build_id_table(source, ids[start : start + BATCH_ROWS]), columns)


def _read_hdf5(document: Document) -> Iterator[FeatureBatch]:
    import h5py

    with h5py.File(document.open_seekable(), "r") as file:
        names: list[str] = []
        file.visit(names.append)  # it follows no link to another file; an id that contains "/" is a nested group

        def iter_datasets() -> Iterator[tuple[str, Any]]:
            for name in names:
                item = file[name]
                if isinstance(item, h5py.Dataset):
                    if item.external or item.is_virtual:
                        raise InputError("its values are in another file", source=document.source, record=name)
                    yield name, item

        if any(name in names for name in _ID_ARRAYS):
            yield from read_arrays(document.source, dict(iter_datasets()))
        else:
            # biotrainer numbers its datasets, and keeps each id in an attribute.
            vectors = ((format_cell(item.attrs.get("original_id", name)), item) for name, item in iter_datasets())
            yield from _read_vectors(document.source, vectors)


def _read_vectors(source: str, arrays: Iterator[tuple[str, Any]]) -> Iterator[FeatureBatch]:
    width = None
    while True:
        vectors = []
        ids = []
        is_pooled = False
        for record_id, array in islice(arrays, BATCH_ROWS):
            values = np.asarray(array)
            if values.dtype.kind not in "biuf" or values.ndim > 2 or not values.size:
                raise InputError("the features must be a vector of numbers", source=source, record=record_id)
            is_pooled = is_pooled or (values.ndim == 2 and len(values) > 1)
            vector = np.atleast_2d(values).mean(axis=0, dtype=np.float64)
            width = width or len(vector)
            if len(vector) != width:
                cause = f"it has {len(vector):,} features, and the first protein has {width:,}"
                raise InputError(cause, source=source, record=record_id)
            ids.append(record_id)
            vectors.append(vector)
        if not ids:
            return
        yield FeatureBatch(_build_id_table(source, ids), {"": np.stack(vectors)}, is_pooled)


def _read_parquet(document: Document) -> Iterator[FeatureBatch]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = pq.ParquetFile(document.open_seekable(), page_checksum_verification=True)
    for batch in file.iter_batches(BATCH_ROWS, use_threads=False):
        text_columns = {}
        arrays = {}
        for name in sorted(batch.schema.names, key=lambda name: name != PANDAS_INDEX):
            column = batch[name]
            if pa.types.is_floating(column.type):
                arrays[name] = column.to_numpy(zero_copy_only=False)
            elif pa.types.is_nested(column.type):
                arrays[name] = np.stack(column.to_numpy(zero_copy_only=False))
            else:
                text_columns["" if name == PANDAS_INDEX else name] = list(map(format_cell, column.to_pylist()))
        yield FeatureBatch(Table(document.source, text_columns, [0] * len(batch), []), arrays)


def _read_strings(array: Any) -> list[str]:
    return list(map(format_cell, np.asarray(array).tolist()))


def _build_id_table(source: str, ids: list[str]) -> Table:
    return Table(source, {"id": ids}, [0] * len(ids), [])
