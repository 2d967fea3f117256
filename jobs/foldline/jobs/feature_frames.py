"""A dataset's proteins and stored features as tables: pandas, Arrow, or a lazy Dask DataFrame."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from foldline.features.registry import FeatureSpecs, parse_features
from foldline.jobs.extract import extract_features
from foldline.jobs.matrices import (
    PARTITION_VALUES,
    MatrixPartition,
    is_per_residue,
    plan_matrix_partitions,
    read_matrix,
)
from foldline.jobs.runner import Runner
from foldline.jobs.selection import list_names, select_labels, select_proteins
from foldline.schemas.errors import InputError
from foldline.schemas.families import Extractor, get_column_names
from foldline.schemas.options.store import ExtractOptions
from foldline.schemas.proteins import compute_offsets
from foldline.schemas.store_results import ExtractedFamily, ExtractionSummary
from foldline.storage.datasets import Dataset
from foldline.storage.features import matrix_to_columns
from foldline.storage.store import Store


def extract_dataset(store: Store, runner: Runner, options: ExtractOptions) -> ExtractionSummary:
    """Store the features that ``options`` name, computing the missing ones on ``runner``, and count them."""
    reference = store.datasets.resolve_reference(options.dataset)
    info = store.datasets.get_entry(reference).info
    user_features = []
    if "features" in info["inputs"]:
        user_features = store.list_user_feature_names(store.datasets.open(reference))
    extractors = parse_features(options.features, user_features)
    has_vocabulary = any(extractor.family.vocabulary for extractor in extractors)  # it spans the whole dataset
    computed_counts = np.zeros(len(extractors), np.int64)
    for dataset in [store.datasets.open(reference)] if has_vocabulary else store.datasets.iter_slices(reference):
        extraction = extract_features(store, runner, dataset, extractors)
        extractors = extraction.extractors
        computed_counts += extraction.computed_counts
    families: list[ExtractedFamily] = [
        {
            "features": extractor.spec,
            "size": len(extractor.columns),
            "computed": computed_count,
            "reused": info["proteins"] - computed_count,
            "key": extractor.key,
        }
        for extractor, computed_count in zip(extractors, computed_counts.tolist(), strict=True)
    ]
    computed_count = int(computed_counts.max())
    return {"dataset": reference, "proteins": info["proteins"], "computed": computed_count, "families": families}


def read_feature_frame(
    store: Store,
    runner: Runner,
    reference: str,
    features: FeatureSpecs,
    ids: Iterable[str] | None,
    where: str | None,
    labels: Iterable[str],
    form: str,
) -> Any:
    """Read features as a table, extracting those that are missing.

    Parameters
    ----------
    store : Store
        The store.
    runner : Runner
        Where missing features are extracted.
    reference, features, ids, where
        As for :func:`extract_selection`.
    labels : iterable of str
        The labels to include.
    form : {"pandas", "arrow", "dask"}
        The type of the result.

    Returns
    -------
    pandas.DataFrame, pyarrow.Table or dask.dataframe.DataFrame
    """
    if form not in ("pandas", "arrow", "dask"):
        raise InputError(f"form must be 'pandas', 'arrow' or 'dask', not {form!r}")
    dataset, extractors = extract_selection(store, runner, store.datasets.open(reference), features, ids, where)
    names = get_column_names(extractors)
    label_table = select_labels(dataset, list_names(labels), ["id", *get_position_columns(extractors), *names])
    if form == "dask":
        return _build_dask_frame(store, dataset, extractors, label_table)
    keys = build_key_table(dataset, extractors, label_table)
    values = read_matrix(store, runner, dataset, extractors)
    return _build_pandas_frame(keys, values, names) if form == "pandas" else build_feature_table(keys, values, names)


def extract_selection(
    store: Store, runner: Runner, dataset: Dataset, features: FeatureSpecs, ids: Iterable[str] | None, where: str | None
) -> tuple[Dataset, list[Extractor]]:
    """Select proteins, and make sure that their features are stored.

    Parameters
    ----------
    store : Store
        The store.
    runner : Runner
        Where missing features are extracted.
    dataset : Dataset
        The whole dataset.
    features : str or sequence
        The feature specs.
    ids, where
        As for ``select_proteins``. ``where`` may refer to the features.

    Returns
    -------
    dataset : Dataset
        The selected proteins.
    extractors : list of Extractor
        With vocabularies from the whole dataset, so that every selection has the same columns.
    """
    extractors = parse_features(features, store.list_user_feature_names(dataset))
    is_per_residue(extractors)
    if ids is None or where is not None or any(extractor.family.vocabulary for extractor in extractors):
        extractors = extract_features(store, runner, dataset, extractors).extractors
        return select_proteins(store, dataset, ids, where), extractors
    selection = select_proteins(store, dataset, ids, where)
    return selection, extract_features(store, runner, selection, extractors).extractors


def get_position_columns(extractors: Sequence[Extractor]) -> list[str]:
    """Return the name of the column of residue numbers, if ``extractors`` give a row for each residue."""
    return ["position"] if is_per_residue(extractors) else []


def build_key_table(dataset: Dataset, extractors: Sequence[Extractor], labels: dict[str, pa.ChunkedArray]) -> pa.Table:
    """Build the columns that identify each row of a matrix.

    Parameters
    ----------
    dataset : Dataset
        The proteins.
    extractors : sequence of Extractor
        The matrix's extractors.
    labels : dict
        From ``select_labels``.

    Returns
    -------
    pyarrow.Table
        ``id``, ``position`` (from 1) for per-residue features, and the labels.
    """
    keys = pa.table({"id": dataset.table["id"], **labels})
    return _repeat_for_residues(keys, compute_offsets(dataset.lengths)) if is_per_residue(extractors) else keys


def build_feature_table(keys: pa.Table, values: NDArray[np.float32], names: Sequence[str]) -> pa.Table:
    """Join the table ``keys`` and the matrix ``values``, whose columns have these ``names``."""
    return pa.Table.from_arrays([*keys.columns, *matrix_to_columns(values)], [*keys.column_names, *names])


def _repeat_for_residues(keys: pa.Table, offsets: NDArray[np.int64]) -> pa.Table:
    protein_rows = np.repeat(np.arange(len(keys)), np.diff(offsets))
    positions = np.arange(len(protein_rows)) - offsets[protein_rows] + 1
    return keys.take(protein_rows).add_column(1, "position", pa.array(positions, pa.int32()))


def _build_pandas_frame(keys: pa.Table, values: NDArray[np.float32], names: Sequence[str]) -> Any:
    import pandas as pd

    frame = pd.DataFrame(values, columns=list(names), copy=not values.flags.writeable)
    for index, name in enumerate(keys.column_names):
        frame.insert(index, name, keys[name].to_pandas())
    return frame


def _build_dask_frame(
    store: Store, dataset: Dataset, extractors: Sequence[Extractor], labels: dict[str, pa.ChunkedArray]
) -> Any:
    """Build a frame in the store's order, in which each task reads only its own files."""
    import dask
    import dask.dataframe as dd

    names = get_column_names(extractors)
    per_residue = is_per_residue(extractors)
    keys = pa.table({"id": dataset.table["id"], **labels})
    empty_partition = MatrixPartition(np.empty(0, np.int64), np.zeros(1, np.int64), [], len(names))
    partitions = plan_matrix_partitions(store, dataset, extractors, PARTITION_VALUES if per_residue else math.inf)
    partitions = partitions or [empty_partition]
    partition_keys = [keys.take(partition.positions) for partition in partitions]
    meta = _read_frame_partition(empty_partition, keys.slice(0, 0), names, per_residue)
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(
            _read_frame_partition,
            partitions,
            partition_keys,
            args=[names, per_residue],
            meta=meta,
            enforce_metadata=False,
        )


def _read_frame_partition(partition: MatrixPartition, keys: pa.Table, names: Sequence[str], per_residue: bool) -> Any:
    return _build_pandas_frame(
        _repeat_for_residues(keys, partition.offsets) if per_residue else keys, partition.read(), names
    )
