"""Select and align the candidate hits of query domains, in a dataset or among reference domains."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from foldline.jobs.runner import Runner
from foldline.jobs.similarity.domain_index import DomainEmbedder, format_bounds
from foldline.jobs.similarity.neighbors import find_neighbors
from foldline.search.smith_waterman import compute_alignment_scores
from foldline.storage.datasets import Dataset
from foldline.storage.predictions import PredictionPartition
from foldline.storage.store import Store
from foldline.structure.hierarchy import get_ancestor
from foldline.structure.reference_index import ReferenceIndex

REFERENCE_NAMES = ("scope", "cath")
QUERIES_PER_TASK = 64


@dataclass(frozen=True, eq=False)
class QueryDomains:
    """Each query domain's residue codes, and its unit vector."""

    codes: Sequence[NDArray[np.uint8]]
    vectors: NDArray[np.float32]


class SearchTarget(Protocol):
    """What is searched."""

    @property
    def residue_count(self) -> int:
        """The total length of the targets, for E-values."""

    def find_candidates(self, runner: Runner, queries: QueryDomains, count: int) -> pd.DataFrame:
        """Select about ``count`` targets for each of ``queries``, and align them on ``runner``.

        Returns
        -------
        pandas.DataFrame
            A row per pair: ``query_domain`` and ``target_row`` (indices), ``similarity`` (NaN without an embedding),
            ``alignment_score``, ``target_length``, ``domain_length`` and ``target_range``.
        """

    def describe_rows(self, rows: NDArray[np.int64]) -> pd.DataFrame:
        """Return the ``id`` and the labels of the targets at ``rows``."""


@dataclass(frozen=True, eq=False)
class DatasetTarget:
    """A dataset, with the partitions of its index."""

    store: Store
    dataset: Dataset
    partitions: Sequence[PredictionPartition]

    @property
    def residue_count(self) -> int:
        return int(self.dataset.lengths.sum())

    def find_candidates(self, runner: Runner, queries: QueryDomains, count: int) -> pd.DataFrame:
        """Align each query with the whole chains of its neighbours, so that their domain boundaries do not matter."""
        neighbors = find_neighbors(runner, self.partitions, queries.vectors, count)
        distinct_rows, target_indices = np.unique(neighbors.rows, return_inverse=True)
        proteins = self.store.read_proteins(self.dataset.take(distinct_rows))
        target_codes = np.split(proteins.codes, proteins.offsets[1:-1])
        pairs = []
        for codes, indices in zip(queries.codes, target_indices.reshape(len(queries.codes), -1), strict=True):
            pairs.append((codes, [target_codes[index] for index in indices]))
        tasks = [pairs[start : start + QUERIES_PER_TASK] for start in range(0, len(pairs), QUERIES_PER_TASK)]
        bounds = neighbors.bounds.to_pylist()
        return pd.DataFrame(
            {
                "query_domain": neighbors.queries,
                "target_row": neighbors.rows,
                "similarity": neighbors.similarities,
                "alignment_score": np.concatenate(list(runner.map(_align_queries, tasks, title="Aligning"))),
                "target_length": proteins.lengths[target_indices],
                "domain_length": [sum(positions[1::2]) - sum(positions[::2]) for positions in bounds],
                "target_range": list(map(format_bounds, bounds)),
            }
        )

    def describe_rows(self, rows: NDArray[np.int64]) -> pd.DataFrame:
        frame: pd.DataFrame = self.dataset.take(rows).table.select(["id", *self.dataset.labels]).to_pandas()
        return frame


@dataclass(frozen=True)
class ReferenceTarget:
    """The reference domains that a model holds for one of ``REFERENCE_NAMES``. Each worker loads its own copy."""

    embedder: DomainEmbedder
    name: str

    @property
    def index(self) -> ReferenceIndex:
        model = self.embedder.load_model()
        return model.scope if self.name == "scope" else model.cath

    @property
    def residue_count(self) -> int:
        return int(self.index.lengths.sum())

    def find_candidates(self, runner: Runner, queries: QueryDomains, count: int) -> pd.DataFrame:
        starts = range(0, len(queries.codes), QUERIES_PER_TASK)
        tasks = []
        for start in starts:
            rows = slice(start, start + QUERIES_PER_TASK)
            tasks.append(QueryDomains(queries.codes[rows], queries.vectors[rows]))
        frames = list(runner.map(self._search_batch, tasks, count, title="Searching"))
        for start, frame in zip(starts, frames, strict=True):
            frame["query_domain"] += start
        return pd.concat(frames, ignore_index=True)

    def describe_rows(self, rows: NDArray[np.int64]) -> pd.DataFrame:
        hierarchy = self.index.hierarchy
        superfamilies = self.index.labels[rows].tolist()
        columns = {"id": self.index.ids[rows].tolist()}
        for depth in (hierarchy.depth, hierarchy.fold_depth):
            level = hierarchy.levels[depth - 1]
            columns[level] = [get_ancestor(label, depth) for label in superfamilies]
            columns[f"{level}_name"] = list(map(hierarchy.get_name, columns[level]))
        return pd.DataFrame(columns, dtype="str")

    def _search_batch(self, queries: QueryDomains, count: int) -> pd.DataFrame:
        return search_reference_index(self.index, queries, count)


def search_reference_index(index: ReferenceIndex, queries: QueryDomains, count: int) -> pd.DataFrame:
    """Select reference domains by embedding and by seeds, and align them. Seeds also find those without an embedding.

    Parameters
    ----------
    index : ReferenceIndex
        The reference domains.
    queries : QueryDomains
        At least one domain.
    count : int
        The number of candidates that each of the two methods selects.

    Returns
    -------
    pandas.DataFrame
        As for :meth:`SearchTarget.find_candidates`.
    """
    frames = []
    all_similarities = index.compute_similarities(queries.vectors)
    for query_domain, (codes, similarities) in enumerate(zip(queries.codes, all_similarities, strict=True)):
        similarities[~index.has_vector] = np.nan
        by_embedding = np.argsort(-similarities, kind="stable")[: min(count, len(index.vector_indices))]
        by_seeds = index.seed_table.find_hits(codes).rank_targets([(0, len(codes))]).indices[:count]
        rows = np.union1d(by_embedding, by_seeds)
        columns = {
            "query_domain": query_domain,
            "target_row": rows,
            "similarity": similarities[rows],
            "alignment_score": index.align_domains(codes, rows),
            "target_length": index.lengths[rows],
        }
        frames.append(pd.DataFrame(columns))
    candidates = pd.concat(frames, ignore_index=True)
    lengths = candidates["target_length"]
    return candidates.assign(domain_length=lengths, target_range="1-" + lengths.astype(str))


def _align_queries(pairs: Sequence[tuple[NDArray[np.uint8], Sequence[NDArray[np.uint8]]]]) -> NDArray[np.int64]:
    return np.concatenate([compute_alignment_scores(query, targets) for query, targets in pairs])
