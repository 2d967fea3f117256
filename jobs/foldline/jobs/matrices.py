"""A dataset's stored features as matrices: whole, or in partitions that workers read."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foldline.jobs.runner import Runner
from foldline.schemas.errors import InputError
from foldline.schemas.families import Extractor
from foldline.schemas.proteins import compute_offsets, split_into_batches
from foldline.storage.datasets import Dataset
from foldline.storage.features import FeatureIndex, FeatureSlice
from foldline.storage.store import Store

PARTITION_VALUES = 16_000_000

_MIN_READS_FOR_THREADS = 5  # starting threads would cost a small lookup more than they save


class MatrixRead(NamedTuple):
    """A slice of stored features, and the columns of the matrix that it fills."""

    feature_slice: FeatureSlice
    columns: slice

    def read_values(self) -> NDArray[np.float32]:
        """Read the slice as a matrix."""
        return self.feature_slice.read_values(self.columns.stop - self.columns.start)


@dataclass(frozen=True, eq=False)
class MatrixPartition:
    """The feature matrix of some of a dataset's proteins. It is small and picklable, so a worker can read it.

    Attributes
    ----------
    positions : numpy.ndarray
        The proteins' rows in the dataset.
    offsets : numpy.ndarray
        The first matrix row of each protein, and then the number of rows.
    """

    positions: NDArray[np.int64]
    offsets: NDArray[np.int64]
    reads: Sequence[MatrixRead]
    width: int
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> str:
        return self.token  # otherwise Dask pickles each partition to name its task

    def read(self) -> NDArray[np.float32]:
        """Read the matrix. It may be read-only."""
        if len(self.reads) == 1:
            return self.reads[0].read_values()
        return fill_matrix(Runner(), self.offsets, self.reads, self.width)


def is_per_residue(extractors: Sequence[Extractor]) -> bool:
    """Return whether ``extractors`` give a row for each residue. They must all agree."""
    specs = {extractor.family.per_residue: extractor.spec for extractor in extractors}
    if len(specs) > 1:
        cause = f"{specs[True]} has a row per residue and {specs[False]} a row per protein"
        raise InputError(cause, hint="request them separately")
    return True in specs


def get_row_offsets(dataset: Dataset, extractors: Sequence[Extractor]) -> NDArray[np.int64]:
    """Return the first row of each protein of ``dataset`` in the matrix of ``extractors``, and the number of rows."""
    return compute_offsets(dataset.lengths) if is_per_residue(extractors) else np.arange(len(dataset) + 1)


def get_matrix_rows(offsets: NDArray[np.int64], positions: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the matrix rows of the proteins at ``positions``, given the ``offsets`` of :func:`get_row_offsets`."""
    counts = offsets[positions + 1] - offsets[positions]
    return np.repeat(offsets[positions] - compute_offsets(counts)[:-1], counts) + np.arange(counts.sum())


def plan_reads(store: Store, dataset: Dataset, extractors: Sequence[Extractor]) -> list[MatrixRead]:
    """Plan the reads that fill a dataset's matrix.

    Parameters
    ----------
    store : Store
        The store.
    dataset : Dataset
        The proteins.
    extractors : sequence of Extractor
        Extractors whose features are stored for all of them.

    Returns
    -------
    list of MatrixRead
        In order of their first matrix row.
    """
    return _plan_reads(dataset, extractors, _open_feature_indexes(store, extractors))


def read_matrix(store: Store, runner: Runner, dataset: Dataset, extractors: Sequence[Extractor]) -> NDArray[np.float32]:
    """Read a dataset's stored features into memory.

    Parameters
    ----------
    store, dataset, extractors
        As for :func:`plan_reads`.
    runner : Runner
        Gives the number of threads.

    Returns
    -------
    numpy.ndarray
        The rows in the dataset's order, and the columns of ``get_column_names(extractors)``.
    """
    width = sum(len(extractor.columns) for extractor in extractors)
    return fill_matrix(runner, get_row_offsets(dataset, extractors), plan_reads(store, dataset, extractors), width)


def fill_matrix(
    runner: Runner, offsets: NDArray[np.int64], reads: Sequence[MatrixRead], width: int
) -> NDArray[np.float32]:
    """Execute planned reads in this process.

    Parameters
    ----------
    runner : Runner
        Gives the number of threads.
    offsets : numpy.ndarray
        From :func:`get_row_offsets`.
    reads : sequence of MatrixRead
        From :func:`plan_reads`.
    width : int
        The number of columns.

    Returns
    -------
    numpy.ndarray
    """
    matrix = np.empty((offsets[-1], width), np.float32)

    def execute_read(read: MatrixRead) -> None:
        matrix[get_matrix_rows(offsets, read.feature_slice.positions), read.columns] = read.read_values()

    if len(reads) >= _MIN_READS_FOR_THREADS and runner.threads > 1:
        list(Runner(runner.threads, progress=runner.progress).map(execute_read, reads, title="Reading features"))
    else:
        for read in reads:
            execute_read(read)
    return matrix


def plan_matrix_partitions(
    store: Store, dataset: Dataset, extractors: Sequence[Extractor], max_values: float = PARTITION_VALUES
) -> list[MatrixPartition]:
    """Divide a dataset's matrix into partitions that each read few files.

    Parameters
    ----------
    store, dataset, extractors
        As for :func:`plan_reads`.
    max_values : float, optional
        The maximum size of a partition. A protein is never divided.

    Returns
    -------
    list of MatrixPartition
        They cover each protein once, in the order of the stored files.
    """
    width = sum(len(extractor.columns) for extractor in extractors)
    row_counts = np.diff(get_row_offsets(dataset, extractors))
    max_rows = min(max(1.0, max_values / max(width, 1)), float(row_counts.sum()))
    feature_indexes = _open_feature_indexes(store, extractors)
    pointers = dataset.require_input(extractors[0].family.input, extractors[0].spec)

    partitions = []
    groups: list[list[NDArray[np.int64]]] = []
    group_row_count = 0
    last_segment = None
    for feature_slice in feature_indexes[0].plan_slices(pointers):
        for batch in split_into_batches(row_counts[feature_slice.positions], max_rows, len(dataset)):
            positions = feature_slice.positions[batch]
            row_count = int(row_counts[positions].sum())
            if feature_slice.segment != last_segment or group_row_count + row_count > max_rows:
                groups.append([])
                group_row_count = 0
            groups[-1].append(positions)
            group_row_count += row_count
            last_segment = feature_slice.segment
    for group in groups:
        positions = np.sort(np.concatenate(group))
        reads = _plan_reads(dataset.take(positions), extractors, feature_indexes)
        partitions.append(MatrixPartition(positions, compute_offsets(row_counts[positions]), reads, width))
    return partitions


def _open_feature_indexes(store: Store, extractors: Sequence[Extractor]) -> list[FeatureIndex]:
    catalog = store.commit_log.read_catalog()
    return [FeatureIndex(store.object_store, catalog, extractor.key) for extractor in extractors]


def _plan_reads(
    dataset: Dataset, extractors: Sequence[Extractor], feature_indexes: Sequence[FeatureIndex]
) -> list[MatrixRead]:
    column_ranges = pairwise(compute_offsets([len(extractor.columns) for extractor in extractors]).tolist())
    reads: list[MatrixRead] = []
    for extractor, feature_index, (start, stop) in zip(extractors, feature_indexes, column_ranges, strict=True):
        pointers = dataset.require_input(extractor.family.input, extractor.spec)
        reads.extend(MatrixRead(item, slice(start, stop)) for item in feature_index.plan_slices(pointers))
    return sorted(reads, key=lambda read: read.feature_slice.positions[0])
