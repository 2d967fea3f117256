"""The extraction job: map extractors over a Dask DataFrame of protein partitions, and commit their features.

A local job of at most ``MAX_EAGER_PARTITIONS`` partitions runs the same tasks directly on the threads, because
importing ``dask.dataframe`` would take longer than the job.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from foldline.features.computation import (
    compute_features,
    get_resources,
    group_by_forward_pass,
    list_encoders,
    uses_encoder,
)
from foldline.jobs.extraction_plan import ExtractorGroup, Partition, iter_missing_rows, plan_partitions
from foldline.jobs.runner import Runner
from foldline.schemas.families import TERMS_SETTING, Extractor
from foldline.schemas.proteins import Proteins
from foldline.schemas.tables import decode_segment_table
from foldline.storage.commit_log import Change
from foldline.storage.datasets import Dataset
from foldline.storage.features import EXTRACTORS_SECTION, stage_extractor_metadata, stage_feature_part
from foldline.storage.object_store import ObjectStore
from foldline.storage.periodic_commits import PeriodicCommitter
from foldline.storage.store import Store

if TYPE_CHECKING:
    import pandas as pd

COMMIT_INTERVAL_SECONDS = 5
MAX_EAGER_PARTITIONS = 64


@dataclass(frozen=True)
class ExtractionResult:
    """What an extraction stored.

    Parameters
    ----------
    extractors
        The extractors as they are stored, with their vocabularies.
    computed_counts
        For each, the number of proteins that had to be computed.
    """

    extractors: list[Extractor]
    computed_counts: list[int]


class _StagedPartition(NamedTuple):
    changes: list[Change]
    cost: float


@dataclass(frozen=True, eq=False)
class _PartitionExtractor:
    """The function that is mapped over the partitions. It computes their features and stages them as Parquet."""

    object_store: ObjectStore
    groups: list[ExtractorGroup]
    device: str
    _token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> str:
        return self._token

    def __call__(self, frame: pd.DataFrame) -> pd.DataFrame:
        import pandas as pd
        import pyarrow as pa

        extractors = self.groups[frame["group"].iloc[0]]
        proteins = decode_segment_table(extractors[0].family.input, pa.Table.from_pandas(frame, nthreads=1))
        staged = self.stage_features(extractors, int(frame["segment"].iloc[0]), frame["row"].to_numpy(), proteins)
        return pd.DataFrame([staged])

    def stage_features(
        self, extractors: ExtractorGroup, segment_id: int, rows: NDArray[Any], proteins: Proteins
    ) -> _StagedPartition:
        changes = []
        for step in group_by_forward_pass(extractors):
            for extractor, values in zip(step, compute_features(step, proteins, self.device), strict=True):
                encoders = list_encoders([extractor], self.device)
                metadata = {"backend": encoders[0].backend} if encoders else None
                changes.append(
                    stage_feature_part(
                        self.object_store, extractor, segment_id, rows, values, proteins.offsets, metadata
                    )
                )
        return _StagedPartition(changes, _estimate_cost(extractors, len(proteins.residues)))


def extract_features(
    store: Store, runner: Runner, dataset: Dataset, extractors: Sequence[Extractor]
) -> ExtractionResult:
    """Compute and store the features that a dataset's proteins lack.

    Finished partitions are committed every few seconds, so a failed or interrupted job keeps them.

    Parameters
    ----------
    store
        The store that holds the dataset.
    runner
        Where the partitions are computed.
    dataset
        The proteins, which must all have the extractors' inputs.
    extractors
        The features to store. A vocabulary that is not fixed yet is collected from the dataset.

    Returns
    -------
    ExtractionResult
        The stored extractors, and how many proteins each computed.
    """
    for extractor in extractors:
        dataset.require_input(extractor.family.input, extractor.spec)
    extractors = [_collect_vocabulary(store, runner, dataset, extractor) for extractor in extractors]
    missing = list(iter_missing_rows(store, dataset, extractors))
    # Resolving the device may import PyTorch, so it is done only if an embedding is missing.
    device = runner.device if any(uses_encoder(rows.extractors[0]) for rows in missing) else "cpu"
    partitions = plan_partitions(missing, runner.core_count, device)
    if partitions:
        _compute_and_commit(store, runner, partitions, device)
    computed_counts = dict.fromkeys(extractors, 0)
    for partition in partitions:
        for extractor in partition.extractors:
            computed_counts[extractor] += len(partition.rows)
    return ExtractionResult(extractors, [computed_counts[extractor] for extractor in extractors])


def _compute_partitions(
    store: Store,
    runner: Runner,
    partitions: Sequence[Partition],
    device: str,
    callback: Callable[[_StagedPartition], None],
) -> None:
    """Stage each partition's features, and pass its ``_StagedPartition`` to ``callback`` when it is ready."""
    groups = list(dict.fromkeys(partition.extractors for partition in partitions))
    extract_partition = _PartitionExtractor(store.object_store, groups, device)

    if runner.client is None and len(partitions) <= MAX_EAGER_PARTITIONS:

        def run_task(partition: Partition) -> _StagedPartition:
            proteins = partition.segment.read_proteins(partition.rows)
            return extract_partition.stage_features(
                partition.extractors, partition.segment.id, partition.rows, proteins
            )

        for staged in Runner(runner.threads).map(run_task, partitions, title=""):
            callback(staged)
        return

    import dask
    import dask.dataframe as dd
    import pandas as pd

    group_indices = [groups.index(partition.extractors) for partition in partitions]
    protein_meta = pd.DataFrame({"segment": [0], "row": [0], "group": [0], "sequence": [""]})
    staged_meta = pd.DataFrame([_StagedPartition([], 0.0)])
    with dask.config.set({"dataframe.convert-string": False}):
        proteins = dd.from_map(_read_partition, partitions, group_indices, meta=protein_meta, enforce_metadata=False)
        staged_features = proteins.map_partitions(extract_partition, meta=staged_meta, enforce_metadata=False)
    resources = [get_resources(group, device) for group in groups]
    runner.compute_partitions(
        staged_features,
        lambda frame: callback(_StagedPartition(*frame.iloc[0])),
        [resources[index] for index in group_indices],
    )


def _read_partition(partition: Partition, group_index: int) -> pd.DataFrame:
    """Read a row per protein: its stored inputs as Arrow columns, its location, and its group of extractors."""
    import pandas as pd

    table = partition.segment.read_table(partition.rows)
    frame: pd.DataFrame = table.to_pandas(types_mapper=pd.ArrowDtype, use_threads=False)
    return frame.assign(segment=partition.segment.id, row=partition.rows, group=group_index)


def _compute_and_commit(store: Store, runner: Runner, partitions: Sequence[Partition], device: str) -> None:
    extractors = {extractor.key: extractor for extractor in chain(*(partition.extractors for partition in partitions))}
    declared_keys = store.commit_log.read_catalog()[EXTRACTORS_SECTION]
    new_extractors = [extractor for key, extractor in extractors.items() if key not in declared_keys]
    store.commit_log.commit([stage_extractor_metadata(store.object_store, extractor) for extractor in new_extractors])

    subject = partitions[0].extractors[0].spec if len(extractors) == 1 else f"{len(extractors)} families"
    total_cost = sum(_estimate_cost(partition.extractors, partition.residue_count) for partition in partitions)
    with (
        runner.progress(f"Extracting {subject}", total_cost) as advance,
        PeriodicCommitter(store.commit_log.commit, COMMIT_INTERVAL_SECONDS) as committer,
    ):

        def handle_partition(staged: _StagedPartition) -> None:
            committer.add_changes(staged.changes)
            advance(staged.cost)

        _compute_partitions(store, runner, partitions, device, handle_partition)


def _estimate_cost(extractors: ExtractorGroup, residue_count: int) -> float:
    """Return a partition's weight in the progress report: a slower family has a smaller ``batch_residues``."""
    return sum(residue_count / extractor.family.batch_residues for extractor in extractors)


def _collect_vocabulary(store: Store, runner: Runner, dataset: Dataset, extractor: Extractor) -> Extractor:
    list_terms = extractor.family.vocabulary
    if list_terms is None or TERMS_SETTING in extractor.settings:
        return extractor

    def list_segment_terms(location: tuple[Any, ...]) -> set[str]:
        segment, rows, _ = location
        return set(list_terms(segment.read_proteins(rows)))

    locations = list(store.locate_inputs(dataset, extractor.family.input, extractor.spec))
    term_sets = runner.map(list_segment_terms, locations, title=f"Listing {extractor.spec}")
    return extractor.with_terms(chain.from_iterable(term_sets))
