"""A store: segments, datasets and features over one commit log."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.alphabets import InputKind
from foldline.schemas.errors import NotFoundError
from foldline.schemas.proteins import Proteins
from foldline.storage.commit_log import Catalog, CommitLog
from foldline.storage.datasets import Dataset, DatasetRepository
from foldline.storage.object_store import ObjectStore
from foldline.storage.segments import NO_SEGMENT, Segment, SegmentWriter


class SegmentRows(NamedTuple):
    """The ``rows`` of ``segment`` that belong to the proteins at ``positions`` of a dataset."""

    segment: Segment
    rows: NDArray[Any]
    positions: NDArray[Any]


@dataclass(frozen=True, eq=False)
class ProteinRead:
    """The locations of some proteins' inputs, for each input kind. It is picklable, so a worker can read them."""

    locations: Sequence[Sequence[SegmentRows]]

    def read(self) -> Proteins:
        """Read the proteins with all of their inputs, in the order of the dataset."""
        batches = [_read_in_order(locations) for locations in self.locations]
        inputs = {}
        for batch in batches[1:]:
            for field in fields(batch):
                if getattr(batch, field.name) is not None:
                    inputs[field.name] = getattr(batch, field.name)
        return replace(batches[0], **inputs)


class Store:
    """The store at a path or URL. The first commit creates it.

    Any other stored item, such as a run or a model, is an ``Entry`` in a catalog section of its own: stage its files
    with ``object_store.stage_bytes``, and commit it with ``commit_log.commit``.

    Parameters
    ----------
    url : str or path-like
        A local path or an fsspec URL.
    """

    def __init__(self, url: str | os.PathLike[str]) -> None:
        self.object_store = ObjectStore(url)
        self.commit_log = CommitLog(self.object_store)
        self.datasets = DatasetRepository(self.object_store, self.commit_log)

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.object_store.url,)

    def check_exists(self) -> None:
        """Raise a ``NotFoundError`` if nothing was ever written to the store."""
        if self.commit_log.read_format() is None and not self.object_store.list_names(""):
            raise NotFoundError(f"there is no store at {self.object_store.url}; `foldline ingest` starts one")

    def create_segment_writer(self, kind: InputKind) -> SegmentWriter:
        """Return a writer of new rows of the input ``kind``."""
        return SegmentWriter(self.object_store, self.commit_log.read_catalog(), kind)

    def locate_inputs(
        self, dataset: Dataset, kind: InputKind, needed_by: str, catalog: Catalog | None = None
    ) -> Iterator[SegmentRows]:
        """Find the segments that contain one input of a dataset's proteins.

        Parameters
        ----------
        dataset : Dataset
            The proteins, which must all have the input.
        kind : str
            The input kind.
        needed_by : str
            What requires the input, for the error message.
        catalog : Catalog, optional
            Where to look the segments up. Default: the current catalog.

        Yields
        ------
        SegmentRows
            One for each segment, in order of first use.
        """
        catalog = catalog or self.commit_log.read_catalog()
        pointers = dataset.require_input(kind, needed_by)
        for segment_id, positions in pointers.group_by_segment():
            segment = Segment.from_catalog(self.object_store, catalog, kind, segment_id)
            yield SegmentRows(segment, pointers.rows[positions], positions)

    def plan_protein_read(
        self,
        dataset: Dataset,
        kinds: Sequence[InputKind] = ("sequence",),
        needed_by: str = "this job",
        catalog: Catalog | None = None,
    ) -> ProteinRead:
        """Locate a dataset's proteins, without reading them.

        Parameters
        ----------
        dataset : Dataset
            The proteins, typically one batch from ``Dataset.take``.
        kinds : sequence of str
            The inputs to read. Every input includes the sequence.
        needed_by, catalog
            As for :meth:`locate_inputs`.

        Returns
        -------
        ProteinRead
        """
        catalog = catalog or self.commit_log.read_catalog()
        read_kinds: list[InputKind] = [kind for kind in kinds if kind != "sequence"] or ["sequence"]
        return ProteinRead([list(self.locate_inputs(dataset, kind, needed_by, catalog)) for kind in read_kinds])

    def read_proteins(self, dataset: Dataset, kind: InputKind = "sequence", needed_by: str = "this job") -> Proteins:
        """Read the input ``kind`` of all of ``dataset`` into memory. Large jobs use :meth:`plan_protein_read`."""
        return self.plan_protein_read(dataset, [kind], needed_by).read()

    def list_user_feature_names(self, dataset: Dataset) -> list[str]:
        """Return the names of the user's feature tables that the first protein of ``dataset`` with any has."""
        rows = np.flatnonzero(dataset.get_pointers("features").segments != NO_SEGMENT)[:1]
        vectors = self.read_proteins(dataset.take(rows), "features").features if len(rows) else None
        return sorted(vectors[0]) if vectors else []


def _read_in_order(locations: Sequence[SegmentRows]) -> Proteins:
    if not locations:
        return Proteins.from_sequences([])
    proteins = Proteins.concat([location.segment.read_proteins(location.rows) for location in locations])
    order = np.argsort(np.concatenate([location.positions for location in locations]))
    return proteins if (np.diff(order) == 1).all() else proteins.take(order)
