"""Plan an extraction: find the stored proteins whose features are missing, and divide them into partitions."""

import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foldline.features.computation import get_batch_residues, uses_encoder
from foldline.schemas.arrays import BoolArray
from foldline.schemas.families import Extractor
from foldline.schemas.proteins import split_into_batches
from foldline.storage.datasets import Dataset
from foldline.storage.features import FeatureIndex
from foldline.storage.segments import Segment
from foldline.storage.store import Store

MAX_TASK_VALUES = 16_000_000  # of one extractor, which bounds a task's memory and the size of a stored part
MIN_PARTITIONS_PER_CORE = 4
MAX_PARTITION_SUBDIVISION = 8

ExtractorGroup = tuple[Extractor, ...]
"""Extractors that one task computes: it reads their input once, and runs each encoder once."""


class MissingRows(NamedTuple):
    """The sorted ``rows`` of a ``segment``, with their ``lengths``, for which all of ``extractors`` are missing."""

    segment: Segment
    rows: NDArray[Any]
    lengths: NDArray[Any]
    extractors: ExtractorGroup


@dataclass(frozen=True, eq=False)
class Partition:
    """The proteins of one task.

    Parameters
    ----------
    segment, rows
        Where they are stored. ``rows`` is sorted.
    extractors
        The extractors whose features they lack.
    residue_count
        Their total length.
    """

    segment: Segment
    rows: NDArray[Any]
    extractors: ExtractorGroup
    residue_count: int
    _token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> str:
        return self._token  # otherwise Dask pickles every partition to name the graph


def plan_partitions(missing: Sequence[MissingRows], core_count: int, device: str) -> list[Partition]:
    """Divide missing rows into tasks.

    Parameters
    ----------
    missing
        The result of ``iter_missing_rows``.
    core_count
        The number of concurrent tasks. A small job gets smaller partitions, so that it uses every core.
    device
        Where encoders run, which determines their batch size.

    Returns
    -------
    list of Partition
        The proteins of each task.
    """
    total_residues = sum(int(lengths.sum()) for _, _, lengths, _ in missing)
    balanced_residues = total_residues / (MIN_PARTITIONS_PER_CORE * core_count)
    partitions = []
    for segment, rows, lengths, group in missing:
        max_residues = min(get_batch_residues(group, device), *map(_get_max_residues, group))
        runs_on_gpu = device == "cuda" and uses_encoder(group[0])
        if not runs_on_gpu:
            max_residues = int(np.clip(balanced_residues, max_residues / MAX_PARTITION_SUBDIVISION, max_residues))
        max_rows = MAX_TASK_VALUES // max(1, *(len(extractor.columns) for extractor in group))
        for batch in split_into_batches(lengths, max_residues, max_rows):
            partitions.append(Partition(segment, rows[batch], group, int(lengths[batch].sum())))
    return partitions


def iter_missing_rows(store: Store, dataset: Dataset, extractors: Sequence[Extractor]) -> Iterator[MissingRows]:
    """Find the features that the store lacks for a dataset.

    Parameters
    ----------
    store
        The store that holds the dataset.
    dataset
        The proteins. Those with identical inputs are listed once.
    extractors
        Extractors whose vocabularies are fixed.

    Yields
    ------
    MissingRows
        Rows with the extractors of similar cost that lack them. Embedding families are always grouped together.
    """
    catalog = store.commit_log.read_catalog()
    indexes = {extractor: FeatureIndex(store.object_store, catalog, extractor.key) for extractor in extractors}
    extractors_by_class = defaultdict(list)
    for extractor in extractors:
        task_class = (
            None if uses_encoder(extractor) else min(extractor.family.batch_residues, _get_max_residues(extractor))
        )
        extractors_by_class[extractor.family.input, task_class].append(extractor)

    for (kind, _), members in extractors_by_class.items():
        for segment, dataset_rows, positions in store.locate_inputs(dataset, kind, "extraction"):
            rows, first_occurrences = np.unique(dataset_rows, return_index=True)
            lengths = dataset.lengths[positions[first_occurrences]]
            is_missing = np.array([indexes[member].find_missing_rows(segment.id, rows) for member in members])
            for member_mask, row_mask in _group_equal_columns(is_missing):
                group = tuple(members[index] for index in np.flatnonzero(member_mask))
                yield MissingRows(segment, rows[row_mask], lengths[row_mask], group)


def _group_equal_columns(matrix: BoolArray) -> Iterator[tuple[BoolArray, BoolArray]]:
    """Yield each distinct non-zero column of a matrix, with the mask of the columns that equal it."""
    is_pending = matrix.any(axis=0)
    while is_pending.any():
        column = matrix[:, is_pending.argmax()]
        is_equal = (matrix == column[:, None]).all(axis=0)
        yield column, is_equal
        is_pending &= ~is_equal


def _get_max_residues(extractor: Extractor) -> int:
    """Return the residue limit that keeps a per-residue extractor's result within ``MAX_TASK_VALUES``."""
    return MAX_TASK_VALUES // max(1, len(extractor.columns) if extractor.family.per_residue else 1)
