"""A dataset as one SQL table of its labels, sequences and stored features."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from foldline.schemas.alphabets import InputKind
from foldline.schemas.labels import make_unique_names, parse_numeric_label
from foldline.schemas.tables import DATASET_COLUMNS, numpy_to_arrow
from foldline.storage.commit_log import Catalog, Entry
from foldline.storage.datasets import Dataset
from foldline.storage.features import EXTRACTORS_SECTION, MAX_NAMED_COLUMNS, FeatureIndex
from foldline.storage.segments import Pointers, Segment
from foldline.storage.sql.view import View, read_concurrently
from foldline.storage.store import Store

POSITION_COLUMN = "_position"


@dataclass(frozen=True)
class _FeatureColumns:
    """One family's columns in a view. ``column_numbers`` maps each name to its number in the family."""

    kind: InputKind
    feature_index: FeatureIndex
    value_type: pa.DataType
    column_numbers: dict[str, int]

    def read(self, pointers: Pointers, requested_names: set[str]) -> dict[str, Any]:
        """Read the requested columns for some proteins, null where a protein has no features."""
        numbers = {name: number for name, number in self.column_numbers.items() if name in requested_names}
        slices = list(self.feature_index.plan_slices(pointers, complete=False))
        if not slices:
            return dict.fromkeys(numbers, pa.nulls(len(pointers.rows), self.value_type))
        tables = [item.read_table(list(numbers.values())) for item in slices]
        table = pa.concat_tables(tables, promote_options="permissive")
        index = np.full(len(pointers.rows), -1)
        index[np.concatenate([item.positions for item in slices])] = np.arange(len(table))
        if not np.array_equal(index, np.arange(len(index))):
            table = table.take(pa.array(index, mask=index < 0))
        return {name: column.cast(self.value_type) for name, column in zip(numbers, table.columns, strict=True)}


def build_dataset_view(store: Store, dataset: Dataset, *, positions: bool = False) -> View:
    """Build a view with a row for each protein.

    Parameters
    ----------
    store : Store
        The store.
    dataset : Dataset
        The proteins.
    positions : bool, default False
        Add ``POSITION_COLUMN``, each protein's row in ``dataset``.

    Returns
    -------
    View
        ``id``, ``description``, ``length``, the labels, ``sequence``, and each stored feature or null.
    """
    catalog = store.commit_log.read_catalog()
    base_table = dataset.table.select(DATASET_COLUMNS.names)
    if positions:
        base_table = base_table.append_column(POSITION_COLUMN, numpy_to_arrow(np.arange(len(dataset))))
    column_names = make_unique_names(dataset.labels, base_table.column_names, "label_")
    for label, name in zip(dataset.labels, column_names, strict=True):
        numbers = parse_numeric_label(dataset.table[label])
        base_table = base_table.append_column(name, dataset.table[label] if numbers is None else numbers)
    (sequence_column,) = make_unique_names(["sequence"], base_table.column_names, "_")
    families = _list_feature_columns(store, catalog, dataset, [*base_table.column_names, sequence_column])
    fields = [*base_table.schema, pa.field(sequence_column, pa.large_string())]
    for family in families:
        fields.extend(pa.field(name, family.value_type) for name in family.column_numbers)

    def scan(columns: Sequence[str]) -> Iterator[pa.Table]:
        requested_names = set(columns)
        used_families = [family for family in families if requested_names & family.column_numbers.keys()]
        selected = base_table.select(
            [name for name in base_table.column_names if name in requested_names] or ["length"]
        )
        if not used_families and sequence_column not in requested_names:
            return iter([selected])
        sequence_pointers = dataset.get_pointers("sequence")
        pointers_by_kind = {family.kind: dataset.get_pointers(family.kind) for family in used_families}

        def read_segment(group: tuple[int, NDArray[np.int64]]) -> pa.Table:
            segment_id, rows = group
            table = selected.take(numpy_to_arrow(rows))
            arrays = dict(zip(table.column_names, table.columns, strict=True))
            if sequence_column in requested_names:
                segment = Segment.from_catalog(store.object_store, catalog, "sequence", segment_id)
                arrays[sequence_column] = segment.read_table(sequence_pointers.rows[rows])["sequence"]
            for family in used_families:
                arrays.update(family.read(pointers_by_kind[family.kind].take(rows), requested_names))
            return pa.table(arrays)

        return read_concurrently(read_segment, list(sequence_pointers.group_by_segment()))

    return View(pa.schema(fields), scan)


def _list_feature_columns(
    store: Store, catalog: Catalog, dataset: Dataset, reserved_names: Sequence[str]
) -> list[_FeatureColumns]:
    used_names = list(reserved_names)
    families = []
    for entry, feature_index in _select_extractors(store, catalog, dataset):
        info = entry.info
        if info["per_residue"] or info["width"] > MAX_NAMED_COLUMNS:
            names = [info["family"].replace("-", "_")]
            value_type = pa.list_(pa.float32())
        else:
            names = json.loads(store.object_store.read_verified(entry.files["details"]))["columns"]
            value_type = pa.float32()
        parameters = info["spec"].removeprefix(info["family"])
        # A label keeps its name, so that extracting features cannot change the meaning of a query.
        names = make_unique_names([name + parameters for name in names], used_names, "feature_")
        used_names.extend(names)
        column_numbers = {name: number for number, name in enumerate(names)}
        families.append(_FeatureColumns(info["input"], feature_index, value_type, column_numbers))
    return families


def _select_extractors(store: Store, catalog: Catalog, dataset: Dataset) -> list[tuple[Entry, FeatureIndex]]:
    """For each spec that was extracted for these proteins, choose its newest and most complete features."""
    best_by_spec: dict[str, tuple[Entry, FeatureIndex]] = {}
    best_ranks: dict[str, tuple[int, int]] = {}
    rows_by_kind: dict[str, dict[int, NDArray[np.int32]]] = {}
    for key, entry in catalog[EXTRACTORS_SECTION].items():
        kind = entry.info["input"]
        if kind not in rows_by_kind:
            pointers = dataset.get_pointers(kind)
            rows_by_kind[kind] = {segment: pointers.rows[index] for segment, index in pointers.group_by_segment()}
        feature_index = FeatureIndex(store.object_store, catalog, key)
        stored_count = 0
        for segment in rows_by_kind[kind].keys() & feature_index.parts_by_segment.keys():
            stored_count += int((~feature_index.find_missing_rows(segment, rows_by_kind[kind][segment])).sum())
        spec = entry.info["spec"]
        rank = (entry.info["version"], stored_count)
        if stored_count and rank >= best_ranks.get(spec, rank):
            best_ranks[spec] = rank
            best_by_spec[spec] = (entry, feature_index)
    return list(best_by_spec.values())
