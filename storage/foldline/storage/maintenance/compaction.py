"""Merging of a store's small files, concurrently with readers and writers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from foldline.schemas.errors import DamagedFileError
from foldline.schemas.tables import arrow_to_numpy, numpy_to_arrow
from foldline.storage.commit_log import Catalog, Change, Entry
from foldline.storage.features import FEATURE_SECTION_PREFIX, stage_feature_file
from foldline.storage.object_store import ObjectStore, StoredFile
from foldline.storage.parquet import read_table
from foldline.storage.parts import LOCATION_FIELDS, describe_parts
from foldline.storage.predictions import NAMESPACES, stage_prediction_parts
from foldline.storage.segments import stage_segment_file
from foldline.storage.store import Store

SEGMENT_SECTION_PREFIX = "segments/"
PART_SECTION_PREFIXES = (FEATURE_SECTION_PREFIX, *(f"{namespace}/" for namespace in NAMESPACES))

# A lookup verifies a whole file, so the parts of one segment are merged further than those of unrelated segments.
_MAX_SINGLE_SEGMENT_BYTES = 32_000_000
_MAX_SHARED_FILE_BYTES = 1_000_000


def merge_small_files(store: Store) -> tuple[int, int]:
    """Merge small files of segments, features and predictions. The replaced files stay until garbage collection.

    Parameters
    ----------
    store : Store
        The store.

    Returns
    -------
    input_count, output_count : int
        The number of files that were merged, and the number that replaced them.
    """
    input_count = 0
    output_count = 0
    with store.object_store.open_staging_scope() as object_store:
        for section, entries in store.commit_log.read_catalog().sections.items():
            if not section.startswith((SEGMENT_SECTION_PREFIX, *PART_SECTION_PREFIXES)):
                continue
            entries_by_file = group_entries_by_file(entries)
            for files in _plan_merges(entries_by_file):
                old_entries = {key: entry for file in files for key, entry in entries_by_file[file].items()}
                try:
                    changes = _stage_merge(object_store, section, old_entries, files)
                except DamagedFileError:
                    if _are_unchanged(store.commit_log.read_catalog(), section, old_entries):
                        raise
                    continue  # a concurrent purge has replaced a file
                if changes:
                    store.commit_log.commit(partial(_require_unchanged, section, old_entries, changes))
                    input_count += len(files)
                    output_count += 1
    return input_count, output_count


def group_entries_by_file(entries: Mapping[str, Entry]) -> dict[StoredFile, dict[str, Entry]]:
    """Group the ``entries`` of segments or parts by the file that contains them."""
    entries_by_file: dict[StoredFile, dict[str, Entry]] = defaultdict(dict)
    for key, entry in entries.items():
        entries_by_file[entry.files["table"]][key] = entry
    return entries_by_file


def rewrite_parts(
    object_store: ObjectStore, section: str, old_entries: Mapping[str, Entry], table: pa.Table
) -> list[Change]:
    """Replace some parts with one file.

    Parameters
    ----------
    object_store : ObjectStore
        The store's files.
    section : str
        The parts' catalog section.
    old_entries : mapping of str to Entry
        The parts to replace.
    table : pyarrow.Table
        The rows to keep, in any order. Concurrent jobs may have stored a row twice.

    Returns
    -------
    list of Change
    """
    changes = [Change(section, key, None) for key in old_entries]
    if not len(table):
        return changes
    if not section.startswith(FEATURE_SECTION_PREFIX):
        return changes + stage_prediction_parts(object_store, section, table)
    locations = np.stack([arrow_to_numpy(table["segment"]), arrow_to_numpy(table["row"])], axis=1)
    table = table.take(numpy_to_arrow(np.unique(locations, axis=0, return_index=True)[1]))
    file = stage_feature_file(object_store, section, table)
    return changes + describe_parts(section, file, table, _merge_metadata(old_entries.values()))


def restage_segments(
    object_store: ObjectStore, section: str, entries: Mapping[str, Entry], tables: Sequence[pa.Table]
) -> list[Change]:
    """Stage ``tables``, the rows of the segments that ``entries`` of ``section`` describe, as one file."""
    file = stage_segment_file(object_store, section, pa.concat_tables(tables))
    changes = []
    start = 0
    for (key, entry), table in zip(entries.items(), tables, strict=True):
        changes.append(Change(section, key, replace(entry, info={**entry.info, "start": start}, files={"table": file})))
        start += len(table)
    return changes


def _merge_metadata(entries: Iterable[Entry]) -> dict[str, Any]:
    """Combine the parts' other fields, such as ``backend``, joining distinct values with commas."""
    values_by_field: dict[str, set[str]] = defaultdict(set)
    for entry in entries:
        for name in entry.info.keys() - LOCATION_FIELDS:
            values_by_field[name].update(entry.info[name].split(","))
    return {name: ",".join(sorted(values)) for name, values in values_by_field.items()}


def _plan_merges(entries_by_file: Mapping[StoredFile, Mapping[str, Entry]]) -> Iterator[list[StoredFile]]:
    """Yield the groups of files that should each become one file."""
    files_by_segment: dict[object, list[StoredFile]] = defaultdict(list)
    for file, entries in entries_by_file.items():
        key, entry = next(iter(entries.items()))
        files_by_segment[entry.info.get("segment", key)].append(file)
    segment_groups = []
    for files in files_by_segment.values():
        segment_groups.extend(_pack_groups([[file] for file in files], _MAX_SINGLE_SEGMENT_BYTES))
    for group in _pack_groups(sorted(segment_groups, key=_sum_sizes), _MAX_SHARED_FILE_BYTES):
        if len(group) > 1:
            yield group


def _pack_groups(groups: Iterable[list[StoredFile]], max_bytes: int) -> list[list[StoredFile]]:
    """Join consecutive groups of files as long as they fit in ``max_bytes``."""
    packed_groups: list[list[StoredFile]] = []
    last_size = 0
    for group in groups:
        size = _sum_sizes(group)
        if packed_groups and last_size + size <= max_bytes:
            packed_groups[-1].extend(group)
            last_size += size
        else:
            packed_groups.append(list(group))
            last_size = size
    return packed_groups


def _sum_sizes(files: Sequence[StoredFile]) -> int:
    return sum(file.size for file in files)


def _stage_merge(
    object_store: ObjectStore, section: str, entries: Mapping[str, Entry], files: Sequence[StoredFile]
) -> list[Change]:
    tables = {file: read_table(object_store, file) for file in files}
    if section.startswith(SEGMENT_SECTION_PREFIX):
        rows = [tables[item.files["table"]].slice(item.info["start"], item.info["rows"]) for item in entries.values()]
        return restage_segments(object_store, section, entries, rows)
    if any(table.schema != tables[files[0]].schema for table in tables.values()):
        return []  # format 1 stored per-residue features as lists
    return rewrite_parts(object_store, section, entries, pa.concat_tables(tables.values()))


def _are_unchanged(catalog: Catalog, section: str, entries: Mapping[str, Entry]) -> bool:
    return all(catalog[section].get(key) == entry for key, entry in entries.items())


def _require_unchanged(
    section: str, old_entries: Mapping[str, Entry], changes: list[Change], catalog: Catalog
) -> list[Change]:
    """Return ``changes``, or none if another writer has changed one of the entries that they replace."""
    return changes if _are_unchanged(catalog, section, old_entries) else []
