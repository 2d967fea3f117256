"""Survey a dataset for its report: redundancy, conflicting labels, homologs across splits, and a 2-D map."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from foldline.jobs.homology import get_cluster_ids
from foldline.jobs.learning.official_splits import read_official_split
from foldline.jobs.runner import Runner
from foldline.jobs.similarity.domain_index import DomainEmbedder, DomainVectors, open_index
from foldline.schemas.errors import format_names
from foldline.schemas.labels import parse_numeric_label
from foldline.schemas.options.homology import DEFAULT_IDENTITY
from foldline.schemas.proteins import UNKNOWN_CODE, Proteins
from foldline.storage.datasets import Dataset
from foldline.storage.store import Store

MAX_MAP_POINTS = 5000
MIN_TSNE_POINTS = 10
MAX_TSNE_DIMENSIONS = 50
MAX_VALUE_LENGTH = 40
"""Longer label values, such as per-residue strings, are truncated in the tables."""


@dataclass(frozen=True, eq=False)
class ProteinMap:
    """A 2-D projection of some of a dataset's proteins.

    Attributes
    ----------
    rows : numpy.ndarray
        Their rows in the dataset, ascending.
    coordinates : numpy.ndarray
        Proteins × 2.
    method : {"t-SNE", "PCA"}
        The projection.
    model : str or None
        The built-in model whose embeddings were projected, or None for amino-acid composition.
    """

    rows: NDArray[np.int64]
    coordinates: NDArray[np.float64]
    method: str
    model: str | None


@dataclass(frozen=True, eq=False)
class DatasetSurvey:
    """What a dataset's report shows.

    Attributes
    ----------
    dataset : Dataset
        The proteins and their labels.
    identity : float
        The threshold of ``cluster_ids``.
    sequence_ids, cluster_ids : numpy.ndarray
        Each protein's distinct sequence and homology cluster, numbered from 0.
    conflicts : pandas.DataFrame
        A row per label and sequence whose copies have different values: ``label``, ``values`` and ``proteins``.
    split_label : str or None
        The label that divides the proteins into training, validation and test parts.
    shared_clusters : pandas.DataFrame
        A row per cluster with members in several parts: ``cluster``, and the ids in each part.
    held_out_count, leaked_count : int
        The number of validation and test proteins, and of those whose cluster has a training protein.
    protein_map : ProteinMap
        The map.
    """

    dataset: Dataset
    identity: float
    sequence_ids: NDArray[np.int64]
    cluster_ids: NDArray[np.int64]
    conflicts: pd.DataFrame
    split_label: str | None
    shared_clusters: pd.DataFrame
    held_out_count: int
    leaked_count: int
    protein_map: ProteinMap


def survey_dataset(store: Store, runner: Runner, dataset: Dataset) -> DatasetSurvey:
    """Compute what a dataset's report shows. No language model is run.

    Parameters
    ----------
    store : Store
        The dataset's store.
    runner : Runner
        Runs the clustering.
    dataset : Dataset
        At least one protein.

    Returns
    -------
    DatasetSurvey
    """
    proteins = store.read_proteins(dataset)
    sequence_ids, _ = pd.factorize(np.array(proteins.sequences(), object))
    cluster_ids = get_cluster_ids(store, runner, dataset, DEFAULT_IDENTITY)
    split_label, parts = _read_split(dataset)
    is_held_out = np.isin(parts, ["validation", "test"])
    is_leaked = is_held_out & np.isin(cluster_ids, cluster_ids[parts == "train"])
    return DatasetSurvey(
        dataset=dataset,
        identity=DEFAULT_IDENTITY,
        sequence_ids=sequence_ids,
        cluster_ids=cluster_ids,
        conflicts=_find_conflicts(dataset, sequence_ids, split_label),
        split_label=split_label,
        shared_clusters=_find_shared_clusters(dataset, cluster_ids, parts),
        held_out_count=int(is_held_out.sum()),
        leaked_count=int(is_leaked.sum()),
        protein_map=_project_proteins(store, dataset, proteins),
    )


def _read_split(dataset: Dataset) -> tuple[str | None, NDArray[np.object_]]:
    """Find a label with a training part and another part, preferably one named split. Return each protein's part."""
    parts = np.full(len(dataset), "", object)
    for label in sorted(dataset.labels, key=lambda name: name.lower() != "split"):
        split = read_official_split(dataset, label)
        if len(split.train) and len(split.validation) + len(split.test):
            parts[split.train] = "train"
            parts[split.validation] = "validation"
            parts[split.test] = "test"
            return label, parts
    return None, parts


def _find_conflicts(dataset: Dataset, sequence_ids: NDArray[np.int64], split_label: str | None) -> pd.DataFrame:
    duplicate_rows = np.flatnonzero(np.bincount(sequence_ids)[sequence_ids] > 1)
    duplicates = dataset.take(duplicate_rows)
    records = []
    for label in dataset.labels:
        if label == split_label:
            continue
        numbers = parse_numeric_label(dataset.get_label(label))  # so that 1 and 1.0 are one value
        texts = duplicates.get_label(label)
        columns = {
            "sequence": sequence_ids[duplicate_rows],
            "id": duplicates.table["id"].to_pandas(),
            "text": texts.to_pandas(),
            "value": (texts if numbers is None else numbers.take(duplicate_rows)).to_pandas(),
        }
        frame = pd.DataFrame(columns).dropna()
        is_conflicting = frame.groupby("sequence")["value"].transform("nunique") > 1
        for _, copies in frame[is_conflicting].groupby("sequence"):
            values = [text[:MAX_VALUE_LENGTH] for text in copies.drop_duplicates("value")["text"]]
            records.append((label, format_names(values), format_names(copies["id"])))
    return pd.DataFrame(records, columns=["label", "values", "proteins"])


def _find_shared_clusters(dataset: Dataset, cluster_ids: NDArray[np.int64], parts: NDArray[np.object_]) -> pd.DataFrame:
    frame = pd.DataFrame({"cluster": cluster_ids + 1, "part": parts, "id": dataset.table["id"].to_pandas()})
    frame = frame[frame["part"] != ""]
    frame = frame[frame.groupby("cluster")["part"].transform("nunique") > 1]
    ids = frame.groupby(["cluster", "part"])["id"].agg(lambda ids: format_names(ids, max_count=4)).unstack("part")
    part_names = [name for name in ("train", "validation", "test") if name in ids.columns]
    return ids[part_names].reset_index()


def _project_proteins(store: Store, dataset: Dataset, proteins: Proteins) -> ProteinMap:
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    rows = np.sort(np.random.default_rng(0).permutation(len(dataset))[:MAX_MAP_POINTS])
    model, vectors = _read_embeddings(store, dataset.take(rows))
    if vectors is None:
        vectors = np.sqrt(_compute_composition(proteins.take(rows)))
    distinct_vectors, indices = np.unique(vectors, axis=0, return_inverse=True)
    if len(distinct_vectors) == 1:
        return ProteinMap(rows, np.zeros((len(rows), 2)), "PCA", model)
    dimension_count = min(MAX_TSNE_DIMENSIONS, *distinct_vectors.shape)
    components = PCA(dimension_count, random_state=0).fit_transform(distinct_vectors)
    if len(components) < MIN_TSNE_POINTS:
        return ProteinMap(rows, components[indices, :2], "PCA", model)
    tsne = TSNE(perplexity=min(30, len(components) // 4), max_iter=500, angle=0.8, random_state=0)
    with threadpool_limits(1):  # the layout would otherwise depend on the thread count
        coordinates = tsne.fit_transform(components)
    return ProteinMap(rows, coordinates[indices], "t-SNE", model)


def _read_embeddings(store: Store, dataset: Dataset) -> tuple[str | None, NDArray[Any] | None]:
    """Return the mean of each protein's domain vectors, from the first model whose search index covers ``dataset``."""
    for model in ("default", "fast"):
        index = open_index(store, DomainEmbedder.from_name(model))
        if len(index.find_missing_rows(dataset)):
            continue
        blocks = []
        for domains in map(DomainVectors.from_table, index.read_batches(dataset)):
            _, starts, counts = np.unique(domains.rows, return_index=True, return_counts=True)
            blocks.append(np.add.reduceat(domains.normalize_vectors(), starts) / counts[:, None])
        return model, np.concatenate(blocks)
    return None, None


def _compute_composition(proteins: Proteins) -> NDArray[np.float64]:
    counts = np.zeros((len(proteins), UNKNOWN_CODE + 1))
    np.add.at(counts, (np.repeat(np.arange(len(proteins)), proteins.lengths), proteins.codes), 1)
    return counts / proteins.lengths[:, None]
