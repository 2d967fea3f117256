"""Writers of feature matrices for NumPy, HDF5 and LIBSVM, a block of rows at a time."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from foldline.formats.io.output import OutputPath, open_output
from foldline.formats.table_output import join_lines
from foldline.schemas.proteins import compute_offsets

HDF5_ID_ATTRIBUTE = "original_id"


class ProteinFeatures(NamedTuple):
    """One protein's vector, or residues × features matrix, and its labels."""

    id: str
    values: NDArray[np.float32]
    labels: Mapping[str, str]


def write_npz(
    blocks: Iterable[NDArray[np.float32]],
    shape: tuple[int, int],
    other_arrays: Mapping[str, NDArray[Any]],
    target: OutputPath,
) -> None:
    """Write an archive that ``numpy.load`` reads without pickle.

    Parameters
    ----------
    blocks : iterable of numpy.ndarray
        Consecutive rows of the matrix, which is stored as ``X``.
    shape : tuple of int
        The shape of the whole matrix.
    other_arrays : mapping of str to numpy.ndarray
        The archive's other members.
    target : str or path
        The output.
    """
    with open_output(target) as stream, zipfile.ZipFile(stream, "w") as archive:
        with archive.open("X.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": shape})
            for block in blocks:
                member.write(block.tobytes())
        for name, array in other_arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def write_hdf5(proteins: Iterable[ProteinFeatures], column_names: Sequence[str], target: OutputPath) -> None:
    """Write one HDF5 dataset for each protein, the layout of biotrainer's and UniProt's embedding files.

    A dataset is named by its protein's id, with ``_`` for each ``/``. Its attributes are the exact id, as
    ``original_id``, and the labels. The file's attribute ``columns`` names the features.

    Parameters
    ----------
    proteins : iterable of ProteinFeatures
        The proteins, in order.
    column_names : sequence of str
        The names of the features.
    target : str or path
        The output.
    """
    import h5py

    with tempfile.TemporaryFile(prefix="foldline-export-") as seekable_file:
        with h5py.File(seekable_file, "w", track_order=True) as hdf5_file:
            hdf5_file.attrs.create("columns", list(column_names), dtype=h5py.string_dtype())
            used_names = {"."}
            for protein in proteins:
                name = protein.id.replace("/", "_")
                while name in used_names:
                    name += "_"
                used_names.add(name)
                dataset = hdf5_file.create_dataset(name, data=protein.values)
                dataset.attrs.update({HDF5_ID_ATTRIBUTE: protein.id, **protein.labels})
        seekable_file.seek(0)
        with open_output(target) as stream:
            shutil.copyfileobj(seekable_file, stream)


def format_libsvm_lines(values: NDArray[np.float32], labels: pa.Array) -> bytes:
    """Format rows as ``label index:value ...``, with indices from 1 and without zeros.

    Parameters
    ----------
    values : numpy.ndarray
        The matrix.
    labels : pyarrow.Array
        The label of each row, as text.

    Returns
    -------
    bytes

    Examples
    --------
    >>> format_libsvm_lines(np.array([[0, 0.5], [0, 0]], np.float32), pa.array(["1", "2"]))
    b'1 2:0.5\\n2\\n'
    """
    is_nonzero = values != 0
    prefixes = pa.array([f" {index + 1}:" for index in range(values.shape[1])], pa.string())
    numbers = pa.array(values[is_nonzero]).cast(pa.string())
    pairs = pc.binary_join_element_wise(prefixes.take(is_nonzero.nonzero()[1]), numbers, "")
    rows = pc.binary_join(pa.LargeListArray.from_arrays(compute_offsets(is_nonzero.sum(axis=1)), pairs), "")
    return join_lines(pc.binary_join_element_wise(labels, rows, ""))
