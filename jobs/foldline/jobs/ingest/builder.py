"""The construction and commit of a dataset's next version, from parsed records and from what is joined to them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from foldline.jobs.ingest.batches import LABEL_PREFIX, ParsedInput, parse_splits
from foldline.jobs.ingest.deduplication import StagedSequences, stage_sequences
from foldline.jobs.ingest.id_join import MergeResult, extend_id_index, merge_records
from foldline.jobs.ingest.shuffle import run_tasks
from foldline.jobs.ingest.upsert import Conflict
from foldline.jobs.inputs.splits import Split
from foldline.jobs.runner import Runner
from foldline.schemas.alphabets import InputKind
from foldline.schemas.errors import DamagedFileError, InputError, NotFoundError, StoreError
from foldline.schemas.proteins import Proteins
from foldline.schemas.tables import build_segment_table
from foldline.storage.commit_log import Catalog, Change, Entry, list_changed_files
from foldline.storage.dataset_layout import (
    DatasetLayout,
    conform_table,
    has_equal_content,
    normalize_table,
    read_layout,
    stage_layout,
)
from foldline.storage.datasets import (
    Dataset,
    check_inputs_exist,
    describe_version,
    find_newest_version,
    get_table_pointers,
    replace_pointers,
    validate_name,
)
from foldline.storage.segments import FILE_ORIGIN, NO_SEGMENT, PURGES_SECTION, Pointers, SegmentWriter
from foldline.storage.store import Store

_FILES_PER_PUBLISH_TASK = 32


@dataclass(frozen=True)
class BuildResult:
    """A dataset after an ingest.

    Attributes
    ----------
    changed : bool
        A new version was committed.
    null_counts : dict of str to int
        For each label, the proteins that lack it.
    added_count, repeated_count, changed_sequence_count : int
        The new ids, the records that equal an earlier one, and the stored ids that now have another sequence.
    dropped_inputs : dict of str to int
        By input kind, the proteins that lost it because their sequence changed.
    """

    reference: str
    version: int
    changed: bool
    protein_count: int
    residue_count: int
    labels: list[str]
    null_counts: dict[str, int]
    added_count: int
    repeated_count: int
    changed_sequence_count: int
    dropped_inputs: dict[str, int]


class DatasetBuilder:
    """Builds a dataset's next version. Use it as a context manager, which deletes what was staged and not committed.

    Sequences are parsed, deduplicated and merged on the workers. The driver loads the dataset's rows only for joins,
    through :meth:`load_draft`. If another writer changes the dataset or purges the store first, the affected steps
    are repeated from the parsed records.

    Parameters
    ----------
    store : Store
        The store.
    runner : Runner
        Where the tasks run.
    name : str
        The dataset's name.
    replace : bool
        Start from an empty dataset instead of the newest version.
    report_errors : callable
        ``report_errors(*errors, suggest_skipping=True)`` raises the first error, or records them as skipped.
    """

    def __init__(
        self, store: Store, runner: Runner, name: str, *, replace: bool, report_errors: Callable[..., None]
    ) -> None:
        self._store = store
        self._runner = runner
        self._name = validate_name("dataset", name)
        self._replace = replace
        self._report_errors = report_errors
        self._catalog = store.commit_log.read_catalog()
        self._resources = ExitStack()
        self._object_store = self._resources.enter_context(store.object_store.open_staging_scope())
        self._parsed = ParsedInput()
        self._sequences: StagedSequences | None = None
        self._merged: MergeResult | None = None
        self._draft: Dataset | None = None
        self._draft_merge: MergeResult | None = None
        self._joined_labels: dict[str, pa.Array] = {}
        self._joined_inputs: dict[InputKind, tuple[Pointers, NDArray[np.bool_]]] = {}
        self._input_changes: list[Change] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._resources.close()

    @property
    def record_count(self) -> int:
        """The number of valid records that were read."""
        return sum(batch.row_count for batch in self._parsed.batches)

    @property
    def ingested_label_names(self) -> list[str]:
        """The labels that came with the sequences."""
        return self._parsed.label_names

    @property
    def notices(self) -> Counter[str]:
        """The sum of the parsers' notices."""
        return self._parsed.notices

    def add_sequences(self, splits: Iterable[Split]) -> None:
        """Read the records of ``splits``, and merge them into the dataset. Call it at most once, and first."""
        self._parsed = parse_splits(self._runner, self._object_store, splits, self._report_errors)
        if self._parsed.batches:
            for conflict in self._merge(self._store.commit_log.read_catalog()).conflicts:
                self._report_errors(self._convert_to_error(conflict), suggest_skipping=False)

    def load_draft(self) -> Dataset:
        """Return the next version so far: the stored proteins, and then the new ones. Other methods take its rows."""
        if self._draft is None:
            self._draft_merge = self._merged or self._merge(self._catalog)
            self._draft = Dataset(self._name, 0, "", self._read_table(self._draft_merge.layout))
        return self._draft

    def read_sequences(self) -> list[bytes]:
        """Return the sequence of each row of the draft."""
        return list(map(str.encode, self.read_inputs("sequence", np.arange(len(self.load_draft()))).sequences()))

    def read_inputs(self, kind: InputKind, rows: Sequence[int] | NDArray[Any]) -> Proteins:
        """Read the input ``kind`` that the draft's ``rows`` had before any :meth:`set_inputs`. All must have one."""
        draft = self.load_draft()
        catalog = self._catalog.apply_changes(0, self._sequences.changes if self._sequences else ())
        return self._store.plan_protein_read(draft.take(rows), [kind], "ingest", catalog).read()

    def get_ingested_labels(self) -> dict[str, list[str | None]]:
        """Return the labels that came with this ingest's sequences, by row of the draft."""
        draft = self.load_draft()
        labels = {}
        if self._parsed.label_names:
            records = self._read_ingested_records()
            for name in self._parsed.label_names:
                labeled_ids = records["id"].filter(records[LABEL_PREFIX + name].is_valid())
                is_ingested = pc.is_in(draft.table["id"], labeled_ids.combine_chunks())
                labels[name] = pc.if_else(is_ingested, draft.table[name], None).to_pylist()
        return labels

    def set_labels(self, labels: Mapping[str, Sequence[str | None]]) -> None:
        """Set ``labels``, whose values are by row of the draft. None, or a list that ends early, keeps a value."""
        row_count = len(self.load_draft())
        for name, values in labels.items():
            column = pa.concat_arrays([pa.array(values, pa.string()), pa.nulls(row_count - len(values), pa.string())])
            self._joined_labels[name] = pc.coalesce(column, self._joined_labels.get(name, column))

    def set_inputs(
        self, kind: InputKind, batches: Iterable[tuple[Any, Proteins]], default_rows: Sequence[int] = ()
    ) -> None:
        """Give proteins an input. Call it at most once for each kind.

        Parameters
        ----------
        kind : str
            The input kind.
        batches : iterable of (rows, Proteins)
            Rows of the draft, and their inputs.
        default_rows : sequence of int, optional
            Rows that take the input only if they have none yet.
        """
        row_count = len(self.load_draft())
        writer = SegmentWriter(self._object_store, self._store.commit_log.read_catalog(), kind)
        added_rows = [np.empty(0, np.int64)]
        for rows, proteins in batches:
            writer.add_rows(build_segment_table(kind, proteins, FILE_ORIGIN))
            added_rows.append(np.asarray(rows, np.int64))
        added_pointers, changes = writer.finish()
        pointers = Pointers.create_empty(row_count)
        pointers.segments[np.concatenate(added_rows)] = added_pointers.segments
        pointers.rows[np.concatenate(added_rows)] = added_pointers.rows
        is_default = np.zeros(row_count, bool)
        is_default[np.asarray(default_rows, np.int64)] = True
        self._joined_inputs[kind] = (pointers, is_default)
        self._input_changes.extend(changes)

    def commit(self, sources: Sequence[str]) -> BuildResult:
        """Commit the next version atomically, unless it equals the newest.

        Parameters
        ----------
        sources : sequence of str
            The input files, for the version's lineage.

        Returns
        -------
        BuildResult
        """
        version: _PreparedVersion | None = None

        def build_changes(catalog: Catalog) -> list[Change]:
            nonlocal version
            if version is None or not self._is_current(catalog):
                version = self._prepare_version(catalog)
            if not version.is_changed:
                return []
            return [*version.changes, *describe_version(catalog, self._name, version.layout, sources=list(sources))]

        entry = find_newest_version(self._store.commit_log.commit(build_changes), self._name)
        assert entry is not None
        assert version is not None
        assert self._merged is not None
        layout = version.layout
        return BuildResult(
            reference=f"{self._name}@{entry.info['version']}",
            version=entry.info["version"],
            changed=version.is_changed,
            protein_count=layout.row_count,
            residue_count=layout.residue_count,
            labels=list(layout.labels),
            null_counts={label: layout.row_count - layout.count_values(label) for label in layout.labels},
            added_count=self._merged.added_count,
            repeated_count=self._merged.repeated_count,
            changed_sequence_count=self._merged.changed_sequence_count,
            dropped_inputs=version.dropped_inputs,
        )

    def _is_current(self, catalog: Catalog) -> bool:
        """Return whether neither a purge nor a change of this dataset has been committed since the last merge."""
        has_same_base = find_newest_version(catalog, self._name) == find_newest_version(self._catalog, self._name)
        return has_same_base and catalog[PURGES_SECTION] == self._catalog[PURGES_SECTION]

    def _merge(self, catalog: Catalog) -> MergeResult:
        """Merge the records into the dataset as ``catalog`` has it, repeating only the steps that are out of date."""
        if self._merged is not None and self._is_current(catalog):
            return self._merged
        batches = self._parsed.batches
        if batches and (self._sequences is None or catalog[PURGES_SECTION] != self._catalog[PURGES_SECTION]):
            self._sequences = stage_sequences(self._runner, self._object_store, catalog, batches)
        self._catalog = catalog
        entry = None if self._replace else find_newest_version(catalog, self._name)
        base = DatasetLayout() if entry is None else read_layout(self._object_store, catalog, entry)
        if self._sequences is not None:
            locations = self._sequences.locations
            self._merged = merge_records(self._runner, self._object_store, self._name, base, self._parsed, locations)
        elif entry is None:
            raise NotFoundError(f"there is no dataset {self._name!r}; to create a dataset, give its sequences too")
        else:
            self._merged = MergeResult(base)
        return self._merged

    def _prepare_version(self, catalog: Catalog) -> "_PreparedVersion":
        merged = self._merge(catalog)
        layout = merged.layout
        changes = [*(self._sequences.changes if self._sequences else ()), *self._input_changes]
        dropped_rows = dict(merged.dropped_rows)
        if self._joined_labels or self._joined_inputs:
            merged_table = self.load_draft().table if merged is self._draft_merge else self._read_table(layout)
            table = self._apply_joins(merged_table)
            check_inputs_exist(catalog.apply_changes(0, changes), table)
            layout = stage_layout(self._object_store, self._name, table, layout, merged_table)
            for kind, rows in dropped_rows.items():
                dropped_rows[kind] = rows[get_table_pointers(table, kind).segments[rows] == NO_SEGMENT]
        dropped_inputs: dict[str, int] = {kind: len(rows) for kind, rows in dropped_rows.items() if len(rows)}
        if self._equals_newest_version(catalog, layout):
            return _PreparedVersion(layout, [], dropped_inputs, is_changed=False)
        layout = extend_id_index(self._runner, self._object_store, self._name, layout)
        return _PreparedVersion(layout, self._publish_on_workers(changes), dropped_inputs, is_changed=True)

    def _equals_newest_version(self, catalog: Catalog, layout: DatasetLayout) -> bool:
        entry = find_newest_version(catalog, self._name)
        if entry is None or entry.info["proteins"] != layout.row_count:
            return False
        try:
            return has_equal_content(self._object_store, read_layout(self._object_store, catalog, entry), layout)
        except DamagedFileError:
            return False

    def _apply_joins(self, table: pa.Table) -> pa.Table:
        """Apply the joined labels and inputs to ``table``: the draft, or its successor after a concurrent commit."""
        draft = self.load_draft()
        if table is draft.table:
            draft_rows = pa.array(np.arange(len(table)))
        else:
            draft_rows = pc.index_in(table["id"], draft.table["id"].combine_chunks())
            self._check_sequences_unchanged(table, draft_rows)
        for name, values in self._joined_labels.items():
            column = values.take(draft_rows)
            if name in table.column_names:
                table = table.set_column(table.column_names.index(name), name, pc.coalesce(column, table[name]))
            else:
                table = table.append_column(name, column)
        index = np.asarray(draft_rows.fill_null(-1))
        for kind, (pointers, is_default) in self._joined_inputs.items():
            old = get_table_pointers(table, kind)
            new = pointers.take(index)
            keeps_old = (index < 0) | (new.segments == NO_SEGMENT) | (is_default[index] & (old.segments != NO_SEGMENT))
            segments = np.where(keeps_old, old.segments, new.segments)
            table = replace_pointers(table, kind, Pointers(segments, np.where(keeps_old, old.rows, new.rows)))
        return normalize_table(table)

    def _check_sequences_unchanged(self, table: pa.Table, draft_rows: pa.ChunkedArray) -> None:
        """Refuse to apply joins to proteins that another writer has removed, or given another sequence."""
        draft = self.load_draft()
        is_ingested = np.asarray(pc.is_in(table["id"], self._read_ingested_records()["id"].combine_chunks()))
        rows = np.flatnonzero(np.asarray(draft_rows.is_valid()) & ~is_ingested)
        old = draft.get_pointers("sequence").take(np.asarray(draft_rows.take(rows)))
        new = get_table_pointers(table, "sequence").take(rows)
        has_all_rows = len(draft_rows) - draft_rows.null_count == len(draft)
        if not (has_all_rows and np.array_equal(old.segments, new.segments) and np.array_equal(old.rows, new.rows)):
            raise StoreError(f"another writer changed the sequences of {self._name} meanwhile; run this command again")

    def _read_table(self, layout: DatasetLayout) -> pa.Table:
        return pa.concat_tables(layout.iter_tables(self._object_store)).combine_chunks()

    def _read_ingested_records(self) -> pa.Table:
        names = ["id", *(LABEL_PREFIX + name for name in self._parsed.label_names)]
        schema = pa.schema([(name, pa.string()) for name in names])
        tables = [conform_table(batch.records.read(), schema) for batch in self._parsed.batches]
        return pa.concat_tables([schema.empty_table(), *tables])

    def _publish_on_workers(self, changes: list[Change]) -> list[Change]:
        """Publish many files of a remote store in parallel, where each costs a copy, and not in the commit."""
        files = list(list_changed_files(changes))
        if self._object_store.is_local or len(files) <= _FILES_PER_PUBLISH_TASK:
            return changes
        self._store.commit_log.write_format_marker()  # a directory with files and no marker is refused as a store
        starts = range(0, len(files), _FILES_PER_PUBLISH_TASK)
        groups = [files[start : start + _FILES_PER_PUBLISH_TASK] for start in starts]
        run_tasks(self._runner, [partial(self._object_store.publish_files, group) for group in groups], "Publishing")
        published_changes = []
        for section, key, entry in changes:
            assert entry is not None
            published_files = {role: replace(file, staging_path="") for role, file in entry.files.items()}
            published_changes.append(Change(section, key, Entry(entry.info, published_files)))
        return published_changes

    def _convert_to_error(self, conflict: Conflict) -> InputError:
        source = self._parsed.source_names[conflict.origin.source]
        first_source = self._parsed.source_names[conflict.first_origin.source]
        first_line = f"line {conflict.first_origin.line}"
        if conflict.label is not None:
            value, first_value = conflict.values
            cause = f"{conflict.label} is {value!r} here, but {first_value!r} for the same protein in {first_source}"
            return InputError(f"{cause}, {first_line}", source=source, line=conflict.origin.line)
        location = first_line if first_source == source else f"{first_source}, {first_line}"
        return InputError(
            f"this id has another sequence at {location}",
            source=source,
            line=conflict.origin.line,
            record=conflict.id,
            hint="give each protein an id of its own",
        )


@dataclass(frozen=True)
class _PreparedVersion:
    layout: DatasetLayout
    changes: list[Change]
    dropped_inputs: dict[str, int]
    is_changed: bool
