"""Datasets: versioned tables of ids and labels that point into segments."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from foldline.schemas.alphabets import INPUT_KINDS, InputKind
from foldline.schemas.errors import InputError, NotFoundError, StoreError, format_names
from foldline.schemas.proteins import split_into_batches
from foldline.schemas.tables import arrow_to_numpy, decode_row_ranges, get_pointer_columns
from foldline.storage.commit_log import Catalog, Change, CommitLog, Entry, make_audit_fields
from foldline.storage.dataset_layout import (
    DATASET_FILES_SECTION,
    DatasetLayout,
    build_dataset_schema,
    compute_checksum,
    conform_table,
    describe_layout,
    get_label_names,
    list_file_keys,
    list_part_files,
    normalize_table,
    read_layout,
    stage_layout,
)
from foldline.storage.object_store import ObjectStore, StoredFile
from foldline.storage.parquet import read_table
from foldline.storage.segments import NO_SEGMENT, Pointers, get_segment_section

DATASETS_SECTION = "datasets"
COUNTERS_SECTION = "dataset-counters"
"""The last version and file number of each name. They outlive a removal, so NAME@VERSION never has two meanings."""
SLICE_ROWS = 4_000_000
"""The most rows of a dataset's table that a job which streams it holds at once."""

_MISSING_INPUT_HINTS = {
    "pssm": "make profiles with `foldline profile {name} --db DATABASE`, or add yours with `foldline ingest {name} "
    "--pssm FILES`",
    "ss": "add predictions with `foldline ingest {name} --ss FILES`",
    "go": "add annotations with `foldline ingest {name} --go FILE`",
    "dssp": "add true secondary structure with `foldline ingest {name} --dssp FILES`",
    "features": "add your features with `foldline ingest {name} --features-file NAME=FILE`",
}


def validate_name(category: str, name: str) -> str:
    """Refuse a name that cannot be a directory, or the part of a reference before ``@``.

    Parameters
    ----------
    category : str
        What is named, such as ``dataset``, for the error message.
    name : str
        The name.

    Returns
    -------
    str
        ``name``.
    """
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
        hint = "use up to 100 letters, digits, '.', '_', '+' and '-'"
        raise InputError(f"{name!r} cannot name a {category}", hint=hint)
    return name


@dataclass(frozen=True, eq=False)
class Dataset:
    """One version of a dataset, or a selection of its rows.

    Attributes
    ----------
    checksum : str
        Of the whole version: equal checksums imply equal content.
    table : pyarrow.Table
        ``id``, ``description``, ``length``, the labels as strings, and the pointers to each input.
    """

    name: str
    version: int
    checksum: str
    table: pa.Table

    def __len__(self) -> int:
        return len(self.table)

    @property
    def reference(self) -> str:
        """``NAME@VERSION``."""
        return f"{self.name}@{self.version}"

    @property
    def labels(self) -> list[str]:
        """The names of the labels."""
        return get_label_names(self.table)

    @cached_property
    def lengths(self) -> NDArray[np.int32]:
        """The length of each protein."""
        return np.asarray(arrow_to_numpy(self.table["length"]))

    def get_label(self, name: str) -> pa.ChunkedArray:
        """Return the strings of the label ``name``, null where a protein has none."""
        if name not in self.labels:
            raise NotFoundError.from_choices(f"label of {self.name} named", name, self.labels)
        return self.table[name]

    def take(self, rows: Sequence[int] | NDArray[Any]) -> "Dataset":
        """Return the proteins at ``rows``, in that order."""
        return replace(self, table=self.table.take(pa.array(rows, pa.int64())))

    def select_ids(self, ids: Sequence[str]) -> "Dataset":
        """Return the proteins with these ``ids``, in that order."""
        requested_ids = pa.array(ids, pa.string())
        rows = np.flatnonzero(pc.is_in(self.table["id"], requested_ids))
        index = pc.index_in(requested_ids, self.table["id"].take(rows))
        if index.null_count:
            missing_ids = requested_ids.filter(index.is_null()).to_pylist()
            raise NotFoundError(f"{self.reference} has no protein {format_names(missing_ids)}")
        return self.take(rows[np.asarray(index)])

    def get_pointers(self, kind: InputKind) -> Pointers:
        """Return the location of each protein's input ``kind``."""
        return get_table_pointers(self.table, kind)

    def require_input(self, kind: InputKind, needed_by: str) -> Pointers:
        """Return the pointers to an input that every protein must have.

        Parameters
        ----------
        kind : str
            The input kind.
        needed_by : str
            What requires it, for the error message.

        Returns
        -------
        Pointers
        """
        pointers = self.get_pointers(kind)
        is_missing = pointers.segments == NO_SEGMENT
        if is_missing.any():
            ids = self.table["id"].filter(is_missing).to_pylist()
            raise InputError(
                f"{needed_by} needs the input '{kind}', which {len(ids):,} of the {len(self):,} proteins of "
                f"{self.reference} lack ({format_names(ids)})",
                hint=_MISSING_INPUT_HINTS[kind].format(name=self.name),
            )
        return pointers


def get_table_pointers(table: pa.Table, kind: InputKind) -> Pointers:
    """Return the pointers to the input ``kind`` in a dataset's ``table``."""
    segment_column, row_column = get_pointer_columns(kind)
    if segment_column not in table.column_names:
        return Pointers.create_empty(len(table))
    return Pointers(arrow_to_numpy(table[segment_column], NO_SEGMENT), arrow_to_numpy(table[row_column]))


def replace_pointers(table: pa.Table, kind: InputKind, pointers: Pointers) -> pa.Table:
    """Return a dataset's ``table`` with ``pointers`` as the locations of the input ``kind``."""
    is_missing = pointers.segments == NO_SEGMENT
    for name, values, value_type in zip(get_pointer_columns(kind), pointers, (pa.int64(), pa.int32()), strict=True):
        if name in table.column_names:
            table = table.drop_columns(name)
        if not is_missing.all():
            table = table.append_column(name, pa.array(values, value_type, mask=is_missing))
    return table


def check_inputs_exist(catalog: Catalog, table: pa.Table) -> None:
    """Raise a ``StoreError`` if a dataset's ``table`` points to a row that was purged from ``catalog``."""
    for kind in INPUT_KINDS:
        pointers = get_table_pointers(table, kind)
        entries = catalog[get_segment_section(kind)]
        for segment_id, positions in pointers.group_by_segment():
            if segment_id == NO_SEGMENT:
                continue
            entry = entries.get(str(segment_id))
            if (
                entry is None
                or np.isin(pointers.rows[positions], decode_row_ranges(entry.info.get("purged", []))).any()
            ):
                raise StoreError(f"a concurrent purge deleted {kind} inputs that this command reused; run it again")


def find_newest_version(catalog: Catalog, name: str) -> Entry | None:
    """Return the entry in ``catalog`` of the newest version of the dataset ``name``, or None."""
    for entry in reversed(list(catalog[DATASETS_SECTION].values())):
        if entry.info["name"] == name:
            return entry
    return None


def describe_version(catalog: Catalog, name: str, layout: DatasetLayout, **metadata: Any) -> list[Change]:
    """Build the changes that add a dataset's next version.

    Parameters
    ----------
    catalog : Catalog
        The catalog that the changes apply to.
    name : str
        The dataset's name.
    layout : DatasetLayout
        The version's files.
    **metadata
        Further fields of the version's entry, such as ``sources``.

    Returns
    -------
    list of Change
    """
    counter = catalog[COUNTERS_SECTION].get(name, Entry({})).info
    version = counter.get("version", 0) + 1
    file_count = counter.get("files", 0)
    layout_info, file_changes = describe_layout(catalog, name, layout, find_newest_version(catalog, name), file_count)
    info = {
        "name": name,
        "version": version,
        "proteins": layout.row_count,
        "residues": layout.residue_count,
        "labels": list(layout.labels),
        "inputs": layout.count_inputs(),
        **make_audit_fields(),
        **metadata,
        "layout": layout_info,
    }
    return [
        *file_changes,
        Change(DATASETS_SECTION, f"{name}@{version}", Entry(info)),
        Change(COUNTERS_SECTION, name, Entry({"version": version, "files": file_count + len(file_changes)})),
    ]


class DatasetRepository:
    """The datasets of a store.

    Parameters
    ----------
    object_store : ObjectStore
        The store's files.
    commit_log : CommitLog
        Its commit log.
    """

    def __init__(self, object_store: ObjectStore, commit_log: CommitLog) -> None:
        self.object_store = object_store
        self.commit_log = commit_log
        self._cached_dataset: Dataset | None = None

    def list_versions(self, name: str | None = None) -> list[Entry]:
        """Return every version, oldest first, of the dataset ``name`` or of all datasets."""
        return _list_versions(self.commit_log.read_catalog(), name)

    def get_entry(self, reference: str) -> Entry:
        """Return the entry of ``reference``: ``NAME@VERSION``, or ``NAME`` for the newest version."""
        return _get_entry(self.commit_log.read_catalog(), reference)

    def resolve_reference(self, reference: str) -> str:
        """Return ``reference`` as ``NAME@VERSION``, which later commits do not change."""
        return "{name}@{version}".format_map(self.get_entry(reference).info)

    def open(self, reference: str) -> Dataset:
        """Read the version that ``reference`` names: ``NAME@VERSION``, or ``NAME`` for the newest."""
        catalog = self.commit_log.read_catalog()
        return self._read_version(catalog, _get_entry(catalog, reference))

    def iter_slices(self, reference: str) -> Iterator[Dataset]:
        """Read the version that ``reference`` names as consecutive selections of about ``SLICE_ROWS`` rows at most."""
        catalog = self.commit_log.read_catalog()
        entry = _get_entry(catalog, reference)
        if entry.info["proteins"] <= SLICE_ROWS:
            yield self._read_version(catalog, entry)
            return
        parts = read_layout(self.object_store, catalog, entry).parts
        files = [part.file for part in parts]
        checksum = compute_checksum(files)
        for batch in split_into_batches(np.array([part.row_count for part in parts]), SLICE_ROWS):
            yield Dataset(entry.info["name"], entry.info["version"], checksum, self._read_parts(entry, files[batch]))

    def commit_version(
        self,
        name: str,
        edit: Callable[[Dataset | None], pa.Table],
        other_changes: Sequence[Change] = (),
        **metadata: Any,
    ) -> Dataset:
        """Commit an edited table as a dataset's next version, unless it equals the newest.

        Parameters
        ----------
        name : str
            The dataset's name.
        edit : callable
            Maps the newest version, or None, to the new table. It is called again if another writer changes this
            dataset first, so that neither change is lost.
        other_changes : sequence of Change, optional
            Committed in the same transaction, such as the segments that the new table points to.
        **metadata
            Further fields of the version's entry.

        Returns
        -------
        Dataset
            The newest version after the commit.
        """
        validate_name("dataset", name)
        drafts: dict[int, tuple[pa.Table, DatasetLayout | None]] = {}

        def stage_draft(catalog: Catalog, base_entry: Entry | None) -> tuple[pa.Table, DatasetLayout | None]:
            if base_entry is None:
                table = normalize_table(edit(None))
                return table, stage_layout(self.object_store, name, table, DatasetLayout(), None)
            base = self._read_version(catalog, base_entry)
            table = normalize_table(edit(base))
            if table.equals(base.table):
                return table, None
            base_layout = read_layout(self.object_store, catalog, base_entry)
            return table, stage_layout(self.object_store, name, table, base_layout, base.table)

        def build_changes(catalog: Catalog) -> list[Change]:
            base_entry = find_newest_version(catalog, name)
            base_version = base_entry.info["version"] if base_entry else 0
            if base_version not in drafts:
                drafts[base_version] = stage_draft(catalog, base_entry)
            table, layout = drafts[base_version]
            if layout is None:
                return list(other_changes)
            check_inputs_exist(catalog.apply_changes(catalog.commit_number, other_changes), table)
            return [*other_changes, *describe_version(catalog, name, layout, **metadata)]

        new_catalog = self.commit_log.commit(build_changes)
        return self._read_version(new_catalog, _get_entry(new_catalog, name))

    def remove(self, reference: str) -> list[str]:
        """Remove ``NAME@VERSION``, or all versions of ``NAME``, and return the references of what was removed."""
        removed_references: list[str] = []

        def build_changes(catalog: Catalog) -> list[Change]:
            versions = _list_versions(catalog, reference.partition("@")[0])
            removed = [_get_entry(catalog, reference)] if "@" in reference else versions
            removed_references[:] = ["{name}@{version}".format_map(entry.info) for entry in removed]
            file_keys = {key for entry in removed for key in list_file_keys(entry)}
            for entry in versions if "@" in reference else ():
                if entry is not removed[0]:
                    file_keys.difference_update(list_file_keys(entry))
            changes = [Change(DATASETS_SECTION, key, None) for key in removed_references]
            changes.extend(Change(DATASET_FILES_SECTION, key, None) for key in sorted(file_keys))
            return changes

        self.commit_log.commit(build_changes)
        return removed_references

    def _read_version(self, catalog: Catalog, entry: Entry) -> Dataset:
        info = entry.info
        files = list_part_files(catalog, entry)
        identity = (info["name"], info["version"], compute_checksum(files))
        dataset = self._cached_dataset
        if dataset is None or (dataset.name, dataset.version, dataset.checksum) != identity:
            dataset = Dataset(*identity, self._read_parts(entry, files))
            self._cached_dataset = dataset
        return dataset

    def _read_parts(self, entry: Entry, files: Sequence[StoredFile]) -> pa.Table:
        schema = build_dataset_schema(entry.info["labels"], list(entry.info["inputs"]))
        tables = [conform_table(read_table(self.object_store, file), schema) for file in files]
        return pa.concat_tables(tables).combine_chunks()


def _list_versions(catalog: Catalog, name: str | None) -> list[Entry]:
    entries = list(catalog[DATASETS_SECTION].values())
    matches = [entry for entry in entries if name in (None, entry.info["name"])]
    if name is not None and not matches:
        raise NotFoundError.from_choices("dataset", name, {entry.info["name"] for entry in entries})
    return matches


def _get_entry(catalog: Catalog, reference: str) -> Entry:
    name, separator, version = reference.partition("@")
    entries = {str(entry.info["version"]): entry for entry in _list_versions(catalog, name)}
    if not separator:
        return entries[next(reversed(entries))]
    if version not in entries:
        raise NotFoundError(f"{name} has no version {version!r}; it has {format_names(reversed(entries))}")
    return entries[version]
