"""The groupings of a dataset's proteins that validation uses: for its folds, and for its intervals."""

import logging
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from foldline.jobs.homology import HomologyClusters, cluster_dataset
from foldline.jobs.learning import variants
from foldline.jobs.runner import Runner
from foldline.learn.splitters import merge_groups
from foldline.schemas.arrays import Int64Array
from foldline.schemas.errors import InputError
from foldline.storage.datasets import Dataset
from foldline.storage.store import Store

HOMOLOGY = "homology"
VARIANT = "variant"
POSITION = "position"

logger = logging.getLogger("foldline")


@dataclass(frozen=True, eq=False)
class Grouping:
    """Groups one dataset's proteins. Each grouping is computed on first use.

    Attributes
    ----------
    requested : str or None
        The option ``groups``: a label, ``homology``, ``variant`` or ``position``. A label of the same name wins.
    identity : float
        The sequence identity from which proteins are homologs.
    is_mutational_scan : bool
        Whether the proteins are variants of one sequence, and so all homologs of each other.
    """

    store: Store
    runner: Runner
    dataset: Dataset
    requested: str | None
    identity: float
    is_mutational_scan: bool

    @property
    def method(self) -> str | None:
        """``homology``, ``variant`` or ``position``; None if the folds follow a label."""
        if self.requested is None:
            return VARIANT if self.is_mutational_scan else HOMOLOGY
        if self.requested in (HOMOLOGY, VARIANT, POSITION) and self.requested not in self.dataset.labels:
            return self.requested
        return None

    @property
    def description(self) -> str:
        """What ``fold_groups`` keeps together, as a noun phrase."""
        descriptions = {
            HOMOLOGY: f"identical and homologous sequences ({self.identity * 100:g}% identity or more)",
            VARIANT: "identical sequences",
            POSITION: "variants of the same position",
            None: f"identical sequences and proteins with the same {self.requested}",
        }
        return descriptions[self.method]

    @cached_property
    def homology(self) -> HomologyClusters:
        """The homology clusters."""
        return cluster_dataset(self.store, self.runner, self.dataset, self.identity)

    @cached_property
    def identical_sequences(self) -> Int64Array:
        """A group for each distinct sequence."""
        return variants.group_identical_sequences(self.store.read_proteins(self.dataset))

    @cached_property
    def fold_groups(self) -> Int64Array:
        """The groups that no fold may divide."""
        if self.method == HOMOLOGY:
            return self.homology.get_cluster_ids()
        if self.method == VARIANT:
            return self.identical_sequences
        if self.method is None:
            return merge_groups(self._read_label_groups(str(self.requested)), self.identical_sequences)
        if not self.is_mutational_scan:
            raise InputError(f"`groups=position` needs variants of one protein, which {self.dataset.name} is not")
        return variants.group_by_position(self.store.read_proteins(self.dataset))

    @property
    def tuning_groups(self) -> Int64Array:
        """The groups of the inner folds. If all proteins are one group, only their copies stay together."""
        return self.fold_groups if self.fold_groups.any() else self.identical_sequences

    @cached_property
    def clusters(self) -> Int64Array:
        """The clusters within which predictions are not independent."""
        if self.is_mutational_scan or self.method == HOMOLOGY:
            return self.fold_groups
        merged = merge_groups(self.fold_groups, self.homology.get_cluster_ids())
        # Within one protein family, the user's groups are the only units that an interval can be based on.
        return merged if 2 * np.bincount(merged).max() <= len(merged) else self.fold_groups

    def _read_label_groups(self, name: str) -> Int64Array:
        label = self.dataset.get_label(name)
        groups = np.asarray(pc.index_in(label, pc.unique(label.drop_null())).fill_null(-1), np.int64)
        if label.null_count:
            logger.warning("%d proteins have no %s; each is its own group", label.null_count, name)
        is_missing = groups < 0
        return np.where(is_missing, groups.max() + np.cumsum(is_missing), groups)
