"""Stored model outputs, keyed by the content of a protein's inputs and by the model's fingerprint.

Segments are deduplicated by digest, so a segment id and row stand for one sequence or input. Outputs are therefore
stored as parts of the sequence's segment, with a key that also covers the other inputs that the model reads.
"""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from foldline.schemas.alphabets import INPUT_KINDS, InputKind
from foldline.schemas.errors import DamagedFileError, StoreError
from foldline.schemas.proteins import Proteins, split_into_batches
from foldline.schemas.tables import arrow_to_numpy, decode_row_ranges, numpy_to_arrow
from foldline.storage.commit_log import Catalog, Change, CommitLog, Entry, make_audit_fields
from foldline.storage.datasets import Dataset
from foldline.storage.object_store import ObjectStore
from foldline.storage.parquet import read_table, stage_table
from foldline.storage.parts import count_part_rows, describe_parts, group_parts_by_segment, is_file_listed
from foldline.storage.segments import NO_SEGMENT, Pointers
from foldline.storage.store import ProteinRead, Store

PREDICTORS_SECTION = "predictors"
"""By the section of its parts: each model's name, input kinds and output schema."""
PREDICTIONS_NAMESPACE = "predictions"
NAMESPACES = (PREDICTIONS_NAMESPACE, "search-index")
INPUT_KEY_COLUMN = "_key"
BATCH_ROWS = 65_536
BATCH_RESIDUES = 4_000_000

_KEY_COLUMNS = ["_segment", "_row", INPUT_KEY_COLUMN]
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class PredictionBatch:
    """Proteins to predict. It is picklable, so a worker can read them and stage their outputs."""

    object_store: ObjectStore
    section: str
    protein_read: ProteinRead
    pointers: Pointers
    keys: NDArray[np.uint64]

    def __len__(self) -> int:
        return len(self.keys)

    def read_proteins(self) -> Proteins:
        """Read the proteins, with every input that the model requires."""
        return self.protein_read.read()

    def stage_table(self, table: pa.Table) -> list[Change]:
        """Stage the model's outputs.

        Parameters
        ----------
        table : pyarrow.Table
            One row for each protein, in order.

        Returns
        -------
        list of Change
            To pass to :meth:`StoredPredictions.commit`.
        """
        key_arrays = [numpy_to_arrow(values) for values in (*self.pointers, self.keys)]
        schema = pa.schema([*zip(_KEY_COLUMNS, [array.type for array in key_arrays], strict=True), *table.schema])
        keyed_table = pa.Table.from_arrays([*key_arrays, *table.columns], schema=schema)
        return stage_prediction_parts(self.object_store, self.section, keyed_table)


@dataclass(frozen=True, eq=False)
class PredictionPartition:
    """The stored outputs of a dataset's proteins in one segment. It is picklable, so a worker can read them.

    Attributes
    ----------
    positions : numpy.ndarray
        The proteins' rows in the dataset, ascending.
    rows, keys : numpy.ndarray
        Their rows in the segment, and their input keys.
    has_inputs : numpy.ndarray
        False for a protein that lacks one of the model's inputs; it matches the newest output for its sequence.
    """

    object_store: ObjectStore
    section: str
    schema: pa.Schema
    segment: int
    parts: Sequence[Entry]
    positions: NDArray[np.int64]
    rows: NDArray[np.int32]
    keys: NDArray[np.uint64]
    has_inputs: NDArray[np.bool_]

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Read ``columns``, or all outputs, with a row for each position. All must be stored."""
        positions, table = self.read_available(columns)
        if len(positions) < len(self.positions):
            missing_count = len(self.positions) - len(positions)
            raise StoreError(f"the outputs in {self.section} of {missing_count:,} proteins are not stored")
        return table

    def read_available(self, columns: Sequence[str] | None = None) -> tuple[NDArray[np.int64], pa.Table]:
        """Read the outputs that are stored.

        Parameters
        ----------
        columns : sequence of str, optional
            The output columns to read. Default: all.

        Returns
        -------
        positions : numpy.ndarray
            The dataset rows that have outputs.
        table : pyarrow.Table
            Their outputs.
        """
        names = self.schema.names if columns is None else list(columns)
        schema = pa.schema([self.schema.field(name) for name in names])
        tables = self._read_parts([*_KEY_COLUMNS[1:], *names])
        if not tables:
            return self.positions[:0], schema.empty_table()
        table = pa.concat_tables(tables)
        index = _find_last(arrow_to_numpy(table[INPUT_KEY_COLUMN]), self.keys)
        if not self.has_inputs.all():
            index = np.where(self.has_inputs, index, _find_last(arrow_to_numpy(table["_row"]), self.rows))
        is_stored = index >= 0
        outputs = table.take(numpy_to_arrow(index[is_stored])).select(names)
        return self.positions[is_stored], outputs.cast(schema) if names else outputs

    def _read_parts(self, columns: Sequence[str]) -> list[pa.Table]:
        is_requested = np.zeros(self.rows.max() + 1, bool)
        is_requested[self.rows] = True
        tables = []
        for entry in self.parts:
            if not any(is_requested[start:stop].any() for start, stop in entry.info["rows"]):
                continue
            file = entry.files["table"]
            try:
                table = read_table(self.object_store, file, columns)
            except DamagedFileError:
                catalog = CommitLog(self.object_store).read_catalog()
                if is_file_listed(catalog, self.section, file):
                    raise
                parts = group_parts_by_segment(catalog, self.section).get(self.segment, [])
                return replace(self, parts=parts)._read_parts(columns)
            tables.append(table.slice(entry.info["start"], count_part_rows(entry)))
        return tables


class StoredPredictions:
    """One model's stored outputs.

    Parameters
    ----------
    store : Store
        The store.
    fingerprint : str
        A hexadecimal digest of everything but the inputs that determines the outputs.
    model : str
        The model's name and version, for SQL.
    schema : pyarrow.Schema
        The output columns.
    input_kinds : sequence of str, optional
        The inputs that the model reads. The sequence always counts.
    namespace : str, default "predictions"
        One of ``NAMESPACES``. Only the default appears in SQL.
    """

    def __init__(
        self,
        store: Store,
        fingerprint: str,
        model: str,
        schema: pa.Schema,
        input_kinds: Sequence[InputKind] = ("sequence",),
        namespace: str = PREDICTIONS_NAMESPACE,
    ) -> None:
        if namespace not in NAMESPACES:
            raise ValueError(f"namespace must be one of {NAMESPACES}, not {namespace!r}")
        self.store = store
        self.section = f"{namespace}/{fingerprint}"
        self.model = model
        self.schema = schema
        self.input_kinds = [kind for kind in INPUT_KINDS if kind == "sequence" or kind in input_kinds]

    def find_missing_rows(self, dataset: Dataset) -> NDArray[np.int64]:
        """Find the proteins that have no stored output.

        Parameters
        ----------
        dataset : Dataset
            The proteins, with all of the model's inputs.

        Returns
        -------
        numpy.ndarray
            Rows of ``dataset``, one for each distinct content, in the order of the store's segments.
        """
        for kind in self.input_kinds:
            dataset.require_input(kind, f"the model {self.model}")
        missing_positions = [np.empty(0, np.int64)]
        for partition in self.plan_partitions(dataset):
            if len(self.input_kinds) == 1:  # the catalog lists the stored rows
                ranges = [row_range for entry in partition.parts for row_range in entry.info["rows"]]
                is_stored = np.isin(partition.rows, decode_row_ranges(ranges))
            else:
                is_stored = np.isin(partition.positions, partition.read_available([])[0])
            index = np.flatnonzero(~is_stored)
            index = index[np.unique(partition.keys[index], return_index=True)[1]]
            missing_positions.append(partition.positions[index[np.argsort(partition.rows[index], kind="stable")]])
        return np.concatenate(missing_positions)

    def plan_batch(self, dataset: Dataset) -> PredictionBatch:
        """Describe the proteins of ``dataset``, typically a few from ``Dataset.take``, as the input of one task."""
        protein_read = self.store.plan_protein_read(dataset, self.input_kinds, f"the model {self.model}")
        pointers = dataset.get_pointers("sequence")
        keys, _ = self._compute_keys(dataset)
        return PredictionBatch(self.store.object_store, self.section, protein_read, pointers, keys)

    def commit(self, changes: Sequence[Change]) -> None:
        """Commit ``changes`` from :meth:`PredictionBatch.stage_table`, and record the model's name."""

        def build_changes(catalog: Catalog) -> list[Change]:
            entry = catalog[PREDICTORS_SECTION].get(self.section)
            if entry is None and not changes:
                return []
            model_names = entry.info["models"] if entry else []
            if self.model in model_names:
                return list(changes)
            info = {
                "models": [*model_names, self.model],  # retraining may give an identical model a second name
                "inputs": self.input_kinds,
                "schema": base64.b64encode(self.schema.serialize()).decode(),
                **make_audit_fields(),
            }
            return [Change(PREDICTORS_SECTION, self.section, Entry(info)), *changes]

        self.store.commit_log.commit(build_changes)

    def plan_partitions(self, dataset: Dataset) -> list[PredictionPartition]:
        """Divide ``dataset`` into partitions, one for each segment of its sequences."""
        catalog = self.store.commit_log.read_catalog()
        return self._plan_partitions(dataset, group_parts_by_segment(catalog, self.section))

    def read_batches(self, dataset: Dataset) -> Iterator[pa.Table]:
        """Yield the outputs of ``dataset`` in its order, in tables of bounded size. All must be stored."""
        parts_by_segment = group_parts_by_segment(self.store.commit_log.read_catalog(), self.section)
        for batch in split_into_batches(dataset.lengths, BATCH_RESIDUES, BATCH_ROWS):
            partitions = self._plan_partitions(replace(dataset, table=dataset.table[batch]), parts_by_segment)
            table = pa.concat_tables([partition.read() for partition in partitions])
            order = np.argsort(np.concatenate([partition.positions for partition in partitions]))
            yield table.take(numpy_to_arrow(order))

    def _plan_partitions(self, dataset: Dataset, parts_by_segment: dict[int, list[Entry]]) -> list[PredictionPartition]:
        pointers = dataset.get_pointers("sequence")
        keys, has_inputs = self._compute_keys(dataset)
        return [
            PredictionPartition(
                self.store.object_store,
                self.section,
                self.schema,
                segment,
                parts_by_segment.get(segment, []),
                positions,
                pointers.rows[positions],
                keys[positions],
                has_inputs[positions],
            )
            for segment, positions in pointers.group_by_segment()
        ]

    def _compute_keys(self, dataset: Dataset) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]:
        """Hash the sequence's row with the pointers to the other inputs, and tell which proteins have them all."""
        keys = dataset.get_pointers("sequence").rows.astype(np.uint64)
        has_inputs = np.ones(len(dataset), bool)
        for kind in self.input_kinds[1:]:
            pointers = dataset.get_pointers(kind)
            keys = (keys * _HASH_MULTIPLIER ^ pointers.segments.astype(np.uint64)) * _HASH_MULTIPLIER
            keys += pointers.rows.astype(np.uint64)
            has_inputs &= pointers.segments != NO_SEGMENT
        return keys, has_inputs


def list_stored_predictions(store: Store) -> list[StoredPredictions]:
    """Return the outputs that ``predict`` has stored in ``store``: the newest for each model name."""
    predictions_by_model = {}
    for section, entry in store.commit_log.read_catalog()[PREDICTORS_SECTION].items():
        namespace, _, fingerprint = section.partition("/")
        if namespace == PREDICTIONS_NAMESPACE:
            schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(entry.info["schema"])))
            for model in entry.info["models"]:
                predictions_by_model[model] = StoredPredictions(store, fingerprint, model, schema, entry.info["inputs"])
    return list(predictions_by_model.values())


def stage_prediction_parts(object_store: ObjectStore, section: str, table: pa.Table) -> list[Change]:
    """Stage ``table``, which has the key columns and the outputs, as a file of ``section``, each key once."""
    segments, rows, keys = (arrow_to_numpy(table[name]) for name in _KEY_COLUMNS)
    order = np.lexsort((keys, rows, segments))
    is_first = np.ones(len(order), bool)
    is_first[1:] = (np.diff(segments[order]) != 0) | (np.diff(keys[order]) != 0)
    table = table.take(numpy_to_arrow(order[is_first]))
    file = stage_table(object_store, table, section, write_statistics=False)
    return describe_parts(section, file, table)


def _find_last(values: NDArray[Any], queries: NDArray[Any]) -> NDArray[np.int64]:
    """Return the last index in ``values`` of each of ``queries``, or -1."""
    order = np.argsort(values, kind="stable")
    index = order[np.searchsorted(values[order], queries, side="right") - 1]
    return np.where(values[index] == queries, index, -1)
