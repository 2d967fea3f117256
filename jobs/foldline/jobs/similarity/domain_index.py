"""The domains of proteins with their embedding vectors, and a dataset's index of them in the store."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from foldline.jobs.predict.datasets import store_predictions
from foldline.jobs.runner import Runner
from foldline.schemas.proteins import Proteins
from foldline.storage.datasets import Dataset
from foldline.storage.predictions import PredictionPartition, StoredPredictions
from foldline.storage.store import Store
from foldline.structure.predictor import BuiltinPredictor

INDEX_SCHEMA = pa.schema([("bounds", pa.list_(pa.list_(pa.int32()))), ("vectors", pa.binary())])
"""A row per protein. Each domain has the 0-based, half-open bounds of its ranges, and one int8 vector."""

logger = logging.getLogger("foldline")


class DomainEmbedder(BuiltinPredictor):
    """A built-in model that outputs each protein's domains and their vectors, with ``INDEX_SCHEMA``."""

    @property
    def output_schema(self) -> pa.Schema:
        return INDEX_SCHEMA

    def predict_batch(self, proteins: Proteins) -> pa.Table:
        bounds: list[list[list[int]]] = [[] for _ in range(len(proteins))]
        vectors = [b""] * len(proteins)
        for domain in self.embed_domains(proteins):
            bounds[domain.chain_index].append(np.ravel(domain.ranges).tolist())
            vectors[domain.chain_index] += quantize_vector(domain.query.vector).tobytes()
        return pa.table([bounds, vectors], schema=INDEX_SCHEMA)


@dataclass(frozen=True, eq=False)
class DomainVectors:
    """The domains of some proteins.

    Attributes
    ----------
    rows : numpy.ndarray
        Each domain's protein, in ascending order.
    bounds : pyarrow.ListArray
        Each domain's start and stop positions, alternating.
    vectors : numpy.ndarray
        Domains × dimensions, in int8. Only a vector's direction is meaningful.
    """

    rows: NDArray[np.int64]
    bounds: pa.ListArray
    vectors: NDArray[np.int8]

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        """Flatten a non-empty ``table`` that has ``INDEX_SCHEMA``."""
        bounds = table["bounds"].combine_chunks()
        rows = np.asarray(bounds.value_parent_indices(), np.int64)
        vectors = np.frombuffer(b"".join(table["vectors"].to_pylist()), np.int8)
        return cls(rows, bounds.flatten(), vectors.reshape(len(rows), -1))

    def normalize_vectors(self) -> NDArray[np.float32]:
        """Return the vectors at unit length."""
        vectors = self.vectors.astype(np.float32)
        vectors /= np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1)[:, None]
        return vectors


def quantize_vector(vector: NDArray[np.float32]) -> NDArray[np.int8]:
    """Scale ``vector`` to the range of int8, and round it."""
    return np.asarray(np.rint(vector * (127 / max(np.abs(vector).max(), 1e-12))), np.int8)


def open_index(store: Store, embedder: DomainEmbedder) -> StoredPredictions:
    """Return the domains that ``embedder`` has stored in ``store``. They are keyed by sequence."""
    return StoredPredictions(store, embedder.fingerprint, embedder.reference, INDEX_SCHEMA, namespace="search-index")


def update_index(store: Store, runner: Runner, embedder: DomainEmbedder, dataset: Dataset) -> StoredPredictions:
    """Embed the sequences of a dataset that the store's index lacks. An interrupted update resumes.

    Parameters
    ----------
    store : Store
        The dataset's store.
    runner : Runner
        Runs the model.
    embedder : DomainEmbedder
        The model.
    dataset : Dataset
        The proteins.

    Returns
    -------
    StoredPredictions
        The index, which covers ``dataset``.
    """
    index = open_index(store, embedder)
    missing = dataset.take(index.find_missing_rows(dataset))
    if len(missing):
        logger.info("Adding %s sequences of %s to the search index", f"{len(missing):,}", dataset.reference)
        store_predictions(store, runner, embedder, missing, index)
    return index


def read_partition(partition: PredictionPartition) -> DomainVectors:
    """Read the domains of one ``partition`` of an index, with their proteins' rows in the dataset."""
    domains = DomainVectors.from_table(partition.read())
    return DomainVectors(partition.positions[domains.rows], domains.bounds, domains.vectors)


def format_bounds(bounds: Sequence[int]) -> str:
    """Format a domain's ``bounds`` as 1-based, inclusive ranges.

    Examples
    --------
    >>> format_bounds([0, 50, 120, 180])
    '1-50,121-180'
    """
    return ",".join(f"{start + 1}-{stop}" for start, stop in zip(bounds[::2], bounds[1::2], strict=True))
