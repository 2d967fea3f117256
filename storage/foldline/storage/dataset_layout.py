"""The files of a dataset version. Versions share the files that they do not change."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from foldline.schemas.alphabets import INPUT_KINDS
from foldline.schemas.tables import (
    DATASET_COLUMNS,
    RESERVED_COLUMNS,
    decode_row_ranges,
    encode_row_ranges,
    get_pointer_columns,
)
from foldline.storage.commit_log import Catalog, Change, Entry
from foldline.storage.key_index import IndexFile
from foldline.storage.object_store import ObjectStore, StoredFile
from foldline.storage.parquet import read_table, stage_table

DATASET_FILES_SECTION = "dataset-files"
"""By ``NAME/NUMBER``: the parts and id index files of all versions. A version lists their numbers as ranges."""
PART_ROWS = 131_072
MAX_COALESCED_BYTES = 48_000
"""Small parts are merged up to this size, which bounds what appending one protein rewrites."""


@dataclass(frozen=True)
class DatasetPart:
    """A file with consecutive rows of a dataset.

    Attributes
    ----------
    value_counts : mapping of str to int
        The number of non-null values in each label and segment pointer column that the file has.
    """

    file: StoredFile
    row_count: int
    residue_count: int
    value_counts: Mapping[str, int]


@dataclass(frozen=True)
class DatasetLayout:
    """The files of one version.

    Attributes
    ----------
    parts : tuple of DatasetPart
        In row order. A part may lack columns, which are then null.
    labels : tuple of str
        The label columns, in order.
    id_index : tuple of IndexFile
        Maps the ids of the first ``indexed_part_count`` parts to their part numbers and rows.
    """

    parts: tuple[DatasetPart, ...] = ()
    labels: tuple[str, ...] = ()
    id_index: tuple[IndexFile, ...] = ()
    indexed_part_count: int = 0

    @property
    def row_count(self) -> int:
        """The number of proteins."""
        return sum(part.row_count for part in self.parts)

    @property
    def residue_count(self) -> int:
        """The total length of the proteins."""
        return sum(part.residue_count for part in self.parts)

    def count_values(self, column: str) -> int:
        """Return the number of non-null values in a label or segment pointer ``column``."""
        return sum(part.value_counts.get(column, 0) for part in self.parts)

    def count_inputs(self) -> dict[str, int]:
        """Return the number of proteins that have each input, for the inputs that any protein has."""
        counts = {kind: self.count_values(get_pointer_columns(kind)[0]) for kind in INPUT_KINDS}
        return {kind: count for kind, count in counts.items() if count}

    def iter_tables(self, object_store: ObjectStore) -> Iterator[pa.Table]:
        """Read the parts from ``object_store`` one by one, each with all of the version's columns."""
        schema = build_dataset_schema(self.labels, list(self.count_inputs()))
        for part in self.parts:
            yield conform_table(read_table(object_store, part.file), schema)


def get_label_names(table: pa.Table) -> list[str]:
    """Return the names of the label columns of a dataset's ``table``."""
    return [name for name in table.column_names if name not in RESERVED_COLUMNS]


def build_dataset_schema(labels: Sequence[str], input_kinds: Sequence[Any]) -> pa.Schema:
    """Return the canonical schema of a dataset with these ``labels`` and ``input_kinds``."""
    fields = [*DATASET_COLUMNS, *(pa.field(name, pa.string()) for name in labels)]
    for kind in INPUT_KINDS:
        if kind in input_kinds:
            segment_column, row_column = get_pointer_columns(kind)
            fields.append(pa.field(segment_column, pa.int64()))
            fields.append(pa.field(row_column, pa.int32()))
    return pa.schema(fields)


def conform_table(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Select and cast the columns of ``table`` to ``schema``. Those that it lacks are null."""
    names = set(table.column_names)
    columns = []
    for field in schema:
        columns.append(table[field.name].cast(field.type) if field.name in names else pa.nulls(len(table), field.type))
    return pa.Table.from_arrays(columns, schema=schema)


def normalize_table(table: pa.Table) -> pa.Table:
    """Give a dataset's ``table`` the canonical column order and types, so that equal content gives equal files."""
    input_kinds = []
    for kind in INPUT_KINDS:
        segment_column = get_pointer_columns(kind)[0]
        if segment_column in table.column_names and table[segment_column].null_count < len(table):
            input_kinds.append(kind)
    return conform_table(table, build_dataset_schema(get_label_names(table), input_kinds)).combine_chunks()


def describe_part(file: StoredFile, table: pa.Table) -> DatasetPart:
    """Count the rows, residues and values of ``table``, which is the content of ``file``."""
    counted_columns = [*get_label_names(table), *(get_pointer_columns(kind)[0] for kind in INPUT_KINDS)]
    value_counts = {name: len(table) - table[name].null_count for name in counted_columns if name in table.column_names}
    return DatasetPart(file, len(table), pc.sum(table["length"]).as_py() or 0, value_counts)


def stage_part(object_store: ObjectStore, name: str, table: pa.Table) -> DatasetPart:
    """Stage ``table`` as one part of the dataset ``name``."""
    table = normalize_table(table)
    dictionary_columns = [*get_label_names(table), *(get_pointer_columns(kind)[0] for kind in INPUT_KINDS)]
    file = stage_table(
        object_store, table, get_dataset_directory(name), row_group_size=PART_ROWS, use_dictionary=dictionary_columns
    )
    return describe_part(file, table)


def get_dataset_directory(name: str) -> str:
    """Return the directory of the files of the dataset ``name``."""
    return f"datasets/{name}"


def stage_layout(
    object_store: ObjectStore, name: str, table: pa.Table, base: DatasetLayout, base_table: pa.Table | None
) -> DatasetLayout:
    """Stage a whole table as a dataset's files.

    Parameters
    ----------
    object_store : ObjectStore
        The store's files.
    name : str
        The dataset's name.
    table : pyarrow.Table
        The new content.
    base : DatasetLayout
        The files of ``base_table``. If ``table`` starts with the same ids, their unchanged parts and index are reused.
    base_table : pyarrow.Table or None
        The previous content, if any.

    Returns
    -------
    DatasetLayout
    """
    parts = []
    start = 0
    if base_table is not None and table["id"][: len(base_table)].cast(pa.string()).equals(base_table["id"]):
        for part in base.parts:
            rows = normalize_table(table.slice(start, part.row_count))
            is_unchanged = rows.equals(normalize_table(base_table.slice(start, part.row_count)))
            parts.append(part if is_unchanged else stage_part(object_store, name, rows))
            start += part.row_count
    else:
        base = DatasetLayout()
    for offset in range(start, len(table), PART_ROWS):
        parts.append(stage_part(object_store, name, table.slice(offset, PART_ROWS)))
    if not parts:
        parts.append(stage_part(object_store, name, table))
    return replace(base, parts=tuple(parts), labels=tuple(get_label_names(table)))


def coalesce_small_parts(object_store: ObjectStore, name: str, layout: DatasetLayout, start: int) -> DatasetLayout:
    """Merge adjacent small parts, so that many small appends do not leave as many files.

    Parameters
    ----------
    object_store : ObjectStore
        The store's files.
    name : str
        The dataset's name.
    layout : DatasetLayout
        Its files.
    start : int
        The number of the first part that may be merged. Indexed parts never are.

    Returns
    -------
    DatasetLayout
    """
    start = max(start, layout.indexed_part_count)
    groups: list[list[DatasetPart]] = []
    group_size = 0
    for part in layout.parts[start:]:
        if groups and group_size + part.file.size <= MAX_COALESCED_BYTES:
            groups[-1].append(part)
            group_size += part.file.size
        else:
            groups.append([part])
            group_size = part.file.size
    parts = list(layout.parts[:start])
    for group in groups:
        if len(group) == 1:
            parts.extend(group)
        else:
            tables = DatasetLayout(tuple(group), layout.labels).iter_tables(object_store)
            parts.append(stage_part(object_store, name, pa.concat_tables(tables)))
    return replace(layout, parts=tuple(parts))


def has_equal_content(object_store: ObjectStore, first: DatasetLayout, second: DatasetLayout) -> bool:
    """Return whether the layouts ``first`` and ``second`` have the same rows, however they are divided into parts."""
    summaries = [(item.labels, item.row_count, item.residue_count, item.count_inputs()) for item in (first, second)]
    if summaries[0] != summaries[1]:
        return False
    if [part.file.checksum for part in first.parts] == [part.file.checksum for part in second.parts]:
        return True
    second_tables = second.iter_tables(object_store)
    pending = next(second_tables)
    for table in first.iter_tables(object_store):
        while len(pending) < len(table):
            pending = pa.concat_tables([pending, next(second_tables)])
        if not table.equals(pending[: len(table)]):
            return False
        pending = pending[len(table) :]
    return True


def compute_checksum(files: Sequence[StoredFile]) -> str:
    """Return a checksum of the content of a version whose parts are ``files``."""
    if len(files) == 1:
        return files[0].checksum
    return xxhash.xxh3_128_hexdigest("".join(file.checksum for file in files).encode())


def list_file_keys(version_entry: Entry) -> list[str]:
    """Return the keys in ``DATASET_FILES_SECTION`` of the version that ``version_entry`` describes."""
    if "layout" not in version_entry.info:
        return []
    numbers = decode_row_ranges(version_entry.info["layout"]["files"]).tolist()
    return [f"{version_entry.info['name']}/{number}" for number in numbers]


def list_part_files(catalog: Catalog, version_entry: Entry) -> list[StoredFile]:
    """Return the part files of a version in row order. In format 1, ``version_entry`` itself has the only one."""
    if "layout" not in version_entry.info:
        return [version_entry.files["table"]]
    return [entry.files["table"] for entry in _list_part_entries(catalog, version_entry)]


def read_layout(object_store: ObjectStore, catalog: Catalog, version_entry: Entry) -> DatasetLayout:
    """Return the layout of the version that ``version_entry`` of ``catalog`` describes."""
    labels = tuple(version_entry.info["labels"])
    if "layout" not in version_entry.info:
        file = version_entry.files["table"]
        return DatasetLayout((describe_part(file, read_table(object_store, file)),), labels)
    parts = tuple(
        DatasetPart(entry.files["table"], entry.info["rows"], entry.info["residues"], entry.info["values"])
        for entry in _list_part_entries(catalog, version_entry)
    )
    id_index = []
    for key in list_file_keys(version_entry):
        entry = catalog[DATASET_FILES_SECTION].get(key)
        if entry is None:  # a repair dropped a damaged index file; the next ingest rebuilds the index
            return DatasetLayout(parts, labels)
        if "index" in entry.files:
            id_index.append(IndexFile.from_json(entry.files["index"], entry.info["range"]))
    return DatasetLayout(parts, labels, tuple(id_index), version_entry.info["layout"]["indexed_parts"])


def describe_layout(
    catalog: Catalog, name: str, layout: DatasetLayout, base_entry: Entry | None, next_number: int
) -> tuple[dict[str, Any], list[Change]]:
    """Register a layout's files in the catalog.

    Parameters
    ----------
    catalog : Catalog
        The current catalog.
    name : str
        The dataset's name.
    layout : DatasetLayout
        The files of the new version.
    base_entry : Entry or None
        The previous version, whose file entries are reused.
    next_number : int
        The first unused file number of this dataset. Each returned change takes one.

    Returns
    -------
    info : dict
        The ``layout`` field of the version's entry.
    changes : list of Change
        The entries of the files that the previous version lacks.
    """
    entries = []
    for position, part in enumerate(layout.parts):
        info = {"part": position, "rows": part.row_count, "residues": part.residue_count, "values": part.value_counts}
        entries.append(Entry(info, {"table": part.file}))
    for index_file in layout.id_index:
        entries.append(Entry({"range": index_file.format_range()}, {"index": index_file.file}))

    existing_numbers = {}
    for key in list_file_keys(base_entry) if base_entry else ():
        if key in catalog[DATASET_FILES_SECTION]:
            existing_numbers[_get_identity(catalog[DATASET_FILES_SECTION][key])] = int(key.rpartition("/")[2])
    numbers = []
    changes: list[Change] = []
    for entry in entries:
        number = existing_numbers.get(_get_identity(entry))
        if number is None:
            number = next_number + len(changes)
            changes.append(Change(DATASET_FILES_SECTION, f"{name}/{number}", entry))
        numbers.append(number)
    return {"files": encode_row_ranges(np.sort(numbers)), "indexed_parts": layout.indexed_part_count}, changes


def _get_identity(file_entry: Entry) -> tuple[Any, ...]:
    return file_entry.info.get("part"), *file_entry.files.values()


def _list_part_entries(catalog: Catalog, version_entry: Entry) -> list[Entry]:
    entries = map(catalog[DATASET_FILES_SECTION].get, list_file_keys(version_entry))
    part_entries = [entry for entry in entries if entry is not None and "table" in entry.files]
    return sorted(part_entries, key=lambda entry: entry.info["part"])
