"""Extract a learning job's features into the store, and read them back by row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foldline.jobs.extract import extract_features
from foldline.jobs.learning.job import LearningJob
from foldline.jobs.learning.recipes import resolve_extractors
from foldline.jobs.matrices import MatrixPartition, plan_matrix_partitions, read_matrix
from foldline.learn.preprocessing import Samples
from foldline.schemas.alphabets import INPUT_KINDS, InputKind
from foldline.schemas.arrays import Int64Array
from foldline.schemas.families import Extractor
from foldline.schemas.proteins import Proteins
from foldline.storage.datasets import Dataset
from foldline.storage.segments import NO_SEGMENT

SEARCHED_INPUTS = ("pssm", "go")
"""The inputs that a database search can supply."""
PARTITION_VALUES = 8_000_000


@dataclass(frozen=True, eq=False)
class StoredFeatures:
    """The features of a job's proteins, which are all in the store.

    Attributes
    ----------
    datasets : list of Dataset
        The job's datasets, with the inputs that were made for them.
    extractors : list of Extractor
        The features, with the vocabularies of the first dataset.
    """

    job: LearningJob
    datasets: list[Dataset]
    extractors: list[Extractor]

    def read_samples(self, rows: Int64Array) -> Samples:
        """Read the features of sorted ``rows`` and, if the recipe has fitted steps, their sequences."""
        store = self.job.store
        datasets = [dataset for dataset, _ in self._select_rows(rows)]
        matrices = [read_matrix(store, self.job.runner, dataset, self.extractors) for dataset in datasets]
        proteins = None
        if self.job.recipe.steps:
            proteins = Proteins.concat([store.read_proteins(dataset) for dataset in datasets])
        return Samples(matrices[0] if len(matrices) == 1 else np.concatenate(matrices), proteins)

    def plan_partitions(
        self, rows: Int64Array, max_values: int | None = None
    ) -> list[tuple[MatrixPartition, Int64Array]]:
        """Divide sorted ``rows`` into partitions that any worker can read, each with the rows that it holds."""
        max_values = max_values or PARTITION_VALUES
        partitions = []
        for dataset, dataset_rows in self._select_rows(rows):
            for partition in plan_matrix_partitions(self.job.store, dataset, self.extractors, max_values):
                partitions.append((partition, dataset_rows[partition.positions]))
        return partitions

    def _select_rows(self, rows: Int64Array) -> list[tuple[Dataset, Int64Array]]:
        """Return the part of each dataset that is among ``rows``, with those rows."""
        parts = []
        start = 0
        for dataset in self.datasets:
            dataset_rows = rows[(rows >= start) & (rows < start + len(dataset))]
            if len(dataset_rows):
                is_complete = len(dataset_rows) == len(dataset)
                parts.append((dataset if is_complete else dataset.take(dataset_rows - start), dataset_rows))
            start += len(dataset)
        return parts


def store_features(job: LearningJob, extractors: Sequence[Extractor] | None = None) -> StoredFeatures:
    """Make the inputs and extract the features that a job's proteins still lack.

    Parameters
    ----------
    job : LearningJob
    extractors : sequence of Extractor, optional
        By default, the recipe's features with a row per protein.

    Returns
    -------
    StoredFeatures
    """
    if extractors is None:
        inputs = [kind for kind in INPUT_KINDS if all(_has_input(dataset, kind) for dataset in job.datasets)]
        user_features = job.store.list_user_feature_names(job.datasets[0])
        extractors = resolve_extractors(job.recipe, [*inputs, *(SEARCHED_INPUTS if job.db else ())], user_features)
    datasets = [_backfill_inputs(job, dataset, extractors) for dataset in job.datasets]
    for dataset in datasets:
        extractors = extract_features(job.store, job.runner, dataset, extractors).extractors
    return StoredFeatures(job, datasets, list(extractors))


def _backfill_inputs(job: LearningJob, dataset: Dataset, extractors: Sequence[Extractor]) -> Dataset:
    kinds = {extractor.family.input for extractor in extractors} - {"sequence"}
    if not kinds or (job.db is None and all(_has_input(dataset, kind) for kind in kinds)):
        return dataset
    from foldline.jobs.profiles.inputs import backfill_inputs

    return backfill_inputs(job.store, job.runner, dataset, kinds, job.db, extractors=extractors)


def _has_input(dataset: Dataset, kind: InputKind) -> bool:
    return bool((dataset.get_pointers(kind).segments != NO_SEGMENT).all())
