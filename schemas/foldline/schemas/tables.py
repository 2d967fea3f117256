"""The Arrow layout of the store's segments and datasets."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from foldline.schemas.alphabets import INPUT_KINDS, InputKind
from foldline.schemas.proteins import Proteins
from foldline.schemas.user_features import decode_feature_vectors, encode_feature_vectors

DIGEST_TYPE = pa.binary(16)

# Per-residue arrays are stored as their little-endian bytes: Parquet lists are many times slower to write and read.
_RESIDUE_ARRAYS: dict[InputKind, dict[str, tuple[str, tuple[int, ...]]]] = {
    "pssm": {"scores": ("i1", (20,)), "percentages": ("u1", (20,))},
    "ss": {"ss": ("<f4", (3,))},
    "dssp": {"dssp": ("u1", ())},
}


def get_pointer_columns(kind: InputKind) -> tuple[str, str]:
    """Return the dataset columns with the segment (int64) and row (int32) of the input ``kind``, null if missing."""
    return f"_{kind}_segment", f"_{kind}_row"


DATASET_COLUMNS = pa.schema([("id", pa.string()), ("description", pa.string()), ("length", pa.int32())])
"""The first columns of every dataset. The labels, as strings, and the pointers follow."""
RESERVED_COLUMNS = frozenset(DATASET_COLUMNS.names).union(*map(get_pointer_columns, INPUT_KINDS))


def build_segment_table(kind: InputKind, proteins: Proteins, origin: str | Sequence[str] = "") -> pa.Table:
    """Encode one input of a batch as the rows of a segment.

    Parameters
    ----------
    kind : str
        The input kind.
    proteins : Proteins
        The batch, with that input.
    origin : str or sequence of str, optional
        What produced the input: one value, or one for each protein.

    Returns
    -------
    pyarrow.Table
        ``digest`` (of all other columns), ``sequence``, the input's own columns and, except for sequences, ``origin``.
    """

    def split_by_protein(values: Any, value_type: pa.DataType) -> pa.Array:
        values = np.ascontiguousarray(values)
        buffers = [None, pa.py_buffer(proteins.offsets * values[:1].nbytes), pa.py_buffer(values)]
        return pa.Array.from_buffers(value_type, len(proteins), buffers)

    columns = {"sequence": split_by_protein(proteins.residues, pa.large_string())}
    for name, (dtype, _) in _RESIDUE_ARRAYS.get(kind, {}).items():
        columns[name] = split_by_protein(np.asarray(getattr(proteins, name), dtype), pa.large_binary())
    if kind == "go":
        columns["go"] = pa.array([" ".join(terms) for terms in proteins.go or ()], pa.large_string())
    if kind == "features":
        columns["features"] = pa.array(map(encode_feature_vectors, proteins.features or ()), pa.large_binary())
    if kind != "sequence":
        origins = [origin] * len(proteins) if isinstance(origin, str) else origin
        columns["origin"] = pa.array(origins, pa.large_string())

    cells = [column.view(pa.large_binary()).to_pylist() for column in columns.values()]
    rows = cells[0] if len(cells) == 1 else map(b"\0".join, zip(*cells, strict=True))
    return pa.table({"digest": compute_digests(rows), **columns})


def compute_digests(contents: Iterable[bytes]) -> pa.Array:
    """Return the XXH3-128 digest of each of ``contents``, as an array of ``DIGEST_TYPE``."""
    digests = b"".join(map(xxhash.xxh3_128_digest, contents))
    return pa.Array.from_buffers(DIGEST_TYPE, len(digests) // DIGEST_TYPE.byte_width, [None, pa.py_buffer(digests)])


def decode_segment_table(kind: InputKind, table: pa.Table) -> Proteins:
    """Decode ``table``, which has rows of a segment of the input ``kind``: the inverse of ``build_segment_table``."""
    inputs: dict[str, Any] = {}
    for name, (dtype, shape) in _RESIDUE_ARRAYS.get(kind, {}).items():
        inputs[name] = flatten_binary(table[name])[1].view(dtype).reshape(-1, *shape)
    if kind == "go":
        inputs["go"] = [terms.split() for terms in table["go"].to_pylist()]
    if kind == "features":
        inputs["features"] = list(map(decode_feature_vectors, table["features"].to_pylist()))
    return Proteins(*flatten_binary(table["sequence"]), **inputs)


def flatten_binary(column: pa.ChunkedArray) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    """Return the offsets, from 0, and the concatenated bytes of a string or binary ``column``."""
    array = column.cast(pa.large_binary()).combine_chunks()
    _, offset_buffer, data = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[array.offset : array.offset + len(array) + 1]
    return offsets - offsets[0], np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]]


def numpy_to_arrow(values: NDArray[Any]) -> pa.Array:
    """Wrap the numeric vector ``values``. Unlike ``pyarrow.array``, this does not import pandas, which is slow."""
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, data])


def arrow_to_numpy(column: pa.ChunkedArray, null_value: int = 0) -> Any:
    """Return a numeric ``column`` as a read-only vector, with ``null_value`` for nulls, without importing pandas."""
    filled = column.fill_null(null_value) if column.null_count else column
    return np.from_dlpack(filled.combine_chunks()) if len(filled) else np.asarray(filled)


def encode_row_ranges(rows: NDArray[Any]) -> list[list[int]]:
    """Encode the ascending row numbers ``rows`` as half-open ranges.

    Examples
    --------
    >>> encode_row_ranges(np.array([0, 1, 2, 7]))
    [[0, 3], [7, 8]]
    """
    if not len(rows):
        return []
    boundaries = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist(), len(rows)]
    return [[int(rows[start]), int(rows[stop - 1]) + 1] for start, stop in pairwise(boundaries)]


def decode_row_ranges(ranges: Sequence[Sequence[int]]) -> NDArray[np.int64]:
    """Return the row numbers in ``ranges``: the inverse of ``encode_row_ranges``."""
    return np.concatenate([np.empty(0, np.int64), *(np.arange(start, stop) for start, stop in ranges)])
