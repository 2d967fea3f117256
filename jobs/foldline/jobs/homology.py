"""Homology clusters: the connected components of homologous pairs, stored once per set of sequences."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from foldline.jobs.runner import Runner
from foldline.schemas.options.homology import DEFAULT_IDENTITY, validate_identity
from foldline.schemas.proteins import Proteins
from foldline.storage.commit_log import Change, Entry
from foldline.storage.datasets import Dataset
from foldline.storage.parquet import read_table, stage_table
from foldline.storage.store import Store

CLUSTERS_SECTION = "derived/homology"
METHOD_VERSION = 2
"""Part of the key of stored clusters. Increment it whenever the method's results change."""

RowSelection = Sequence[int] | NDArray[Any]


@dataclass(frozen=True, eq=False)
class HomologyClusters:
    """The cluster of each protein of one set, and optionally of a second set that was clustered with it.

    No list of pairs is kept, because near-copies would make it quadratic.
    """

    components: NDArray[np.int64]
    other_components: NDArray[np.int64] | None = None

    def get_cluster_ids(self) -> NDArray[np.int64]:
        """Return each protein's cluster, numbered from 0 in order of first appearance."""
        _, first_rows, inverse = np.unique(self.components, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(first_rows))[inverse]

    def has_homolog(self, among: RowSelection | None = None) -> NDArray[np.bool_]:
        """Test for each protein whether another member of its cluster is among some rows.

        Parameters
        ----------
        among : array_like, optional
            Row indices or a mask, of the second set if there is one. Default: all its rows.

        Returns
        -------
        numpy.ndarray
            A flag per protein of the first set.

        Examples
        --------
        >>> HomologyClusters(np.array([0, 0, 1])).has_homolog([0, 2]).tolist()
        [False, True, False]
        """
        candidates = self.components if self.other_components is None else self.other_components
        is_selected = np.full(len(candidates), among is None)
        if among is not None and len(among):
            is_selected[among] = True
        cluster_sizes = np.bincount(candidates[is_selected], minlength=self.components.max(initial=0) + 1)
        self_counts = is_selected if self.other_components is None else 0
        return np.asarray(cluster_sizes[self.components] > self_counts)

    def take(self, rows: RowSelection) -> "HomologyClusters":
        """Return the clusters of these ``rows`` of the first set."""
        return replace(self, components=self.components[rows])


def get_cluster_ids(
    store: Store, runner: Runner, dataset: Dataset, identity: float = DEFAULT_IDENTITY
) -> NDArray[np.int64]:
    """Return each protein's cluster, numbered from 0. The parameters are those of :func:`cluster_dataset`."""
    return cluster_dataset(store, runner, dataset, identity).get_cluster_ids()


def cluster_dataset(
    store: Store, runner: Runner, dataset: Dataset, identity: float = DEFAULT_IDENTITY, other: Dataset | None = None
) -> HomologyClusters:
    """Cluster a dataset, or read its stored clusters. Ids, labels, order and duplicates do not affect the result.

    Parameters
    ----------
    store : Store
        The dataset's store, which keeps the result.
    runner : Runner
        Runs the comparisons.
    dataset : Dataset
        The proteins.
    identity : float, default 0.4
        The minimum sequence identity of homologs.
    other : Dataset, optional
        A second set, such as the training set of ``dataset``. The union of both is clustered.

    Returns
    -------
    HomologyClusters
    """
    validate_identity(identity)
    sequence_sets = [store.read_proteins(part).sequences() for part in (dataset, other) if part is not None]
    distinct_sequences = sorted(set().union(*sequence_sets))
    digest = xxhash.xxh3_128_hexdigest(" ".join(distinct_sequences).encode())
    key = f"v{METHOD_VERSION}-{float(identity)}-{digest}"
    entry = store.commit_log.read_catalog()[CLUSTERS_SECTION].get(key)
    if entry is not None:
        components = np.asarray(read_table(store.object_store, entry.files["table"])["group"])
    else:
        components = _compute_components(runner, distinct_sequences, identity)
        file = stage_table(store.object_store, pa.table({"group": components}), CLUSTERS_SECTION)
        store.commit_log.commit([Change(CLUSTERS_SECTION, key, Entry({"identity": identity}, {"table": file}))])
    return _expand_components(distinct_sequences, components, sequence_sets)


def cluster_proteins(
    runner: Runner, proteins: Proteins, identity: float = DEFAULT_IDENTITY, other: Proteins | None = None
) -> HomologyClusters:
    """Cluster proteins without a store.

    Parameters
    ----------
    runner : Runner
        Runs the comparisons.
    proteins : Proteins
        The proteins.
    identity : float, default 0.4
        The minimum sequence identity of homologs.
    other : Proteins, optional
        A second set. The union of both is clustered.

    Returns
    -------
    HomologyClusters
    """
    validate_identity(identity)
    sequence_sets = [part.sequences() for part in (proteins, other) if part is not None]
    distinct_sequences = sorted(set().union(*sequence_sets))
    components = _compute_components(runner, distinct_sequences, identity)
    return _expand_components(distinct_sequences, components, sequence_sets)


def _compute_components(runner: Runner, sequences: list[str], identity: float) -> NDArray[np.int64]:
    if len(sequences) < 2:
        return np.arange(len(sequences))
    from foldline.jobs.single_linkage import link_homologs

    return link_homologs(runner, sequences, float(identity))


def _expand_components(
    distinct_sequences: list[str], components: NDArray[np.int64], sequence_sets: list[list[str]]
) -> HomologyClusters:
    component_by_sequence = dict(zip(distinct_sequences, components.tolist(), strict=True))
    components_by_set = []
    for sequences in sequence_sets:
        components_by_set.append(np.array([component_by_sequence[sequence] for sequence in sequences], np.int64))
    return HomologyClusters(*components_by_set)
