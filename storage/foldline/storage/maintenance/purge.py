"""Removal of the sequences, other inputs, features and predictions that no dataset refers to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from foldline.schemas.alphabets import INPUT_KINDS, InputKind
from foldline.schemas.tables import (
    DIGEST_TYPE,
    arrow_to_numpy,
    compute_digests,
    decode_row_ranges,
    encode_row_ranges,
)
from foldline.storage.commit_log import Catalog, Change, Entry
from foldline.storage.dataset_layout import list_part_files
from foldline.storage.datasets import DATASETS_SECTION, get_table_pointers
from foldline.storage.features import EXTRACTORS_SECTION, FEATURE_SECTION_PREFIX
from foldline.storage.key_index import SEQUENCE_INDEX_SECTION
from foldline.storage.maintenance.compaction import (
    PART_SECTION_PREFIXES,
    group_entries_by_file,
    restage_segments,
    rewrite_parts,
)
from foldline.storage.models import is_removed_model
from foldline.storage.object_store import ObjectStore, StoredFile
from foldline.storage.parquet import read_table
from foldline.storage.predictions import PREDICTORS_SECTION
from foldline.storage.segments import (
    FILE_ORIGIN,
    NO_SEGMENT,
    PURGES_SECTION,
    Segment,
    describe_segment,
    get_segment_section,
)
from foldline.storage.store import Store

_CACHE_SECTION_PREFIX = "derived/"

RowMasks = dict[int, NDArray[np.bool_]]
"""For each segment id, which of its rows are kept."""


@dataclass
class PurgeCounts:
    """The number of rows that a purge removed."""

    sequences: int = 0
    inputs: int = 0
    features: int = 0
    predictions: int = 0


@dataclass
class _PurgePlan:
    """The changes of a purge, and what they assume of the catalog."""

    catalog: Catalog
    kept_rows: RowMasks
    changes: list[Change] = field(default_factory=list)
    counts: PurgeCounts = field(default_factory=PurgeCounts)


def purge_unreferenced_rows(store: Store) -> PurgeCounts:
    """Drop from the catalog, in one commit, everything that no version of any dataset refers to.

    Files with both kinds of rows are rewritten. A profile or other input that foldline computed is kept as long as its
    sequence is. The purge starts again if another writer commits a dataset that refers to a row that it would drop.

    Parameters
    ----------
    store : Store
        The store.

    Returns
    -------
    PurgeCounts
    """
    with store.object_store.open_staging_scope() as object_store:
        plan: _PurgePlan | None = None

        def build_changes(catalog: Catalog) -> list[Change]:
            nonlocal plan
            if plan is None or not _is_still_valid(object_store, plan, catalog):
                plan = _plan_purge(object_store, catalog)
            if not plan.changes:
                return []
            return [*plan.changes, Change(PURGES_SECTION, "last", Entry({"commit": catalog.commit_number + 1}))]

        store.commit_log.commit(build_changes)
    assert plan is not None
    return plan.counts


def _plan_purge(object_store: ObjectStore, catalog: Catalog) -> _PurgePlan:
    kept_rows = _mark_referenced_rows(object_store, catalog, _list_dataset_files(catalog))
    _mark_computed_inputs(object_store, catalog, kept_rows)
    plan = _PurgePlan(catalog, kept_rows)
    for kind in INPUT_KINDS:
        _purge_segments(object_store, plan, kind)
    if plan.counts.sequences:
        _drop_dependent_entries(plan)
    _purge_predictors(plan)
    dropped_sections = {
        change.key for change in plan.changes if change.section == PREDICTORS_SECTION and not change.entry
    }
    for section in catalog.sections:
        if section.startswith(PART_SECTION_PREFIXES):
            _purge_parts(object_store, plan, section, {} if section in dropped_sections else kept_rows)
    return plan


def _is_still_valid(object_store: ObjectStore, plan: _PurgePlan, catalog: Catalog) -> bool:
    """Return whether the commits between the plan's catalog and ``catalog`` leave the plan correct."""
    if catalog[SEQUENCE_INDEX_SECTION] != plan.catalog[SEQUENCE_INDEX_SECTION]:
        return False
    if any(catalog[section].get(key) != plan.catalog[section].get(key) for section, key, _ in plan.changes):
        return False
    new_files = _list_dataset_files(catalog) - _list_dataset_files(plan.catalog)
    referenced_rows = _mark_referenced_rows(object_store, catalog, new_files)
    shared_segments = referenced_rows.keys() & plan.kept_rows.keys()
    return not any((referenced_rows[segment] & ~plan.kept_rows[segment]).any() for segment in shared_segments)


def _list_dataset_files(catalog: Catalog) -> set[StoredFile]:
    return {file for entry in catalog[DATASETS_SECTION].values() for file in list_part_files(catalog, entry)}


def _mark_referenced_rows(object_store: ObjectStore, catalog: Catalog, dataset_files: Iterable[StoredFile]) -> RowMasks:
    masks = {}
    for kind in INPUT_KINDS:
        for key, entry in catalog[get_segment_section(kind)].items():
            masks[int(key)] = np.zeros(entry.info["rows"], bool)
    for file in dataset_files:
        table = read_table(object_store, file)
        for kind in INPUT_KINDS:
            pointers = get_table_pointers(table, kind)
            for segment, positions in pointers.group_by_segment():
                if segment != NO_SEGMENT:
                    masks[segment][pointers.rows[positions]] = True
    return masks


def _mark_computed_inputs(object_store: ObjectStore, catalog: Catalog, kept_rows: RowMasks) -> None:
    """Keep the computed inputs of kept sequences: they are a cache, and a running job may be about to use them."""
    candidates = []
    for kind in INPUT_KINDS[1:]:
        for key, entry in catalog[get_segment_section(kind)].items():
            if set(entry.info["origins"]) - {FILE_ORIGIN} and not kept_rows[int(key)].all():
                table = Segment.from_catalog(object_store, catalog, kind, int(key)).read_table()
                rows = np.flatnonzero(~kept_rows[int(key)] & np.asarray(pc.not_equal(table["origin"], FILE_ORIGIN)))
                sequences = table["sequence"].take(rows).cast(pa.large_binary()).to_pylist()
                candidates.append((int(key), rows, compute_digests(sequences)))
    if not candidates:
        return
    kept_digests = []
    for key in catalog[get_segment_section("sequence")]:
        if kept_rows[int(key)].any():
            table = Segment.from_catalog(object_store, catalog, "sequence", int(key)).read_table()
            kept_digests.extend(table["digest"].filter(kept_rows[int(key)]).chunks)
    candidate_digests = pa.concat_arrays([digests for _, _, digests in candidates])
    all_digests = pa.chunked_array(kept_digests, DIGEST_TYPE)
    matches = all_digests.filter(pc.is_in(all_digests, candidate_digests)).combine_chunks()
    is_kept = np.asarray(pc.is_in(candidate_digests, matches))
    start = 0
    for segment, rows, _ in candidates:
        kept_rows[segment][rows] = is_kept[start : start + len(rows)]
        start += len(rows)


def _purge_segments(object_store: ObjectStore, plan: _PurgePlan, kind: InputKind) -> None:
    """Drop the segments with no kept row, and blank the other rows in the rest, which keep their row numbers."""
    section = get_segment_section(kind)
    for file, entries in group_entries_by_file(plan.catalog[section]).items():
        purged_count = 0
        for key, entry in entries.items():
            purged_count += int((~plan.kept_rows[int(key)]).sum()) - len(
                decode_row_ranges(entry.info.get("purged", []))
            )
        if not purged_count:
            continue
        if kind == "sequence":
            plan.counts.sequences += purged_count
        else:
            plan.counts.inputs += purged_count
        kept_keys = [key for key in entries if plan.kept_rows[int(key)].any()]
        plan.changes.extend(Change(section, key, None) for key in entries if key not in kept_keys)
        if not kept_keys:
            continue
        file_table = read_table(object_store, file)
        new_entries = {}
        tables = []
        for key in kept_keys:
            info = entries[key].info
            is_kept = plan.kept_rows[int(key)]
            table = _blank_rows(file_table.slice(info["start"], info["rows"]), is_kept)
            new_entries[key] = Entry({**describe_segment(table), "purged": encode_row_ranges(np.flatnonzero(~is_kept))})
            tables.append(table)
        plan.changes.extend(restage_segments(object_store, section, new_entries, tables))


def _blank_rows(table: pa.Table, is_kept: NDArray[np.bool_]) -> pa.Table:
    for index, column in enumerate(table.schema):
        if column.name not in ("segment", "row"):
            blank: Any = bytes(DIGEST_TYPE.byte_width) if column.name == "digest" else ""
            table = table.set_column(index, column, pc.if_else(is_kept, table[index], pa.scalar(blank, column.type)))
    return table


def _drop_dependent_entries(plan: _PurgePlan) -> None:
    """Drop the index runs with purged digests, and the caches, whose keys do not tell which sequences they cover."""
    changed_segments = {int(change.key) for change in plan.changes if change.section == get_segment_section("sequence")}
    for key, entry in plan.catalog[SEQUENCE_INDEX_SECTION].items():
        if changed_segments.intersection(entry.info["segments"]):
            plan.changes.append(Change(SEQUENCE_INDEX_SECTION, key, None))
    is_empty = not plan.catalog[DATASETS_SECTION]
    for section, key, _ in plan.catalog.list_entries():
        if section.startswith(_CACHE_SECTION_PREFIX) or (is_empty and section == EXTRACTORS_SECTION):
            plan.changes.append(Change(section, key, None))


def _purge_predictors(plan: _PurgePlan) -> None:
    """Drop the names of removed models from the stored predictions, and the entries that have no name left."""
    for section, entry in plan.catalog[PREDICTORS_SECTION].items():
        models = [model for model in entry.info["models"] if not is_removed_model(plan.catalog, model)]
        if models != entry.info["models"]:
            new_entry = replace(entry, info={**entry.info, "models": models}) if models else None
            plan.changes.append(Change(PREDICTORS_SECTION, section, new_entry))


def _purge_parts(object_store: ObjectStore, plan: _PurgePlan, section: str, kept_rows: RowMasks) -> None:
    for file, entries in group_entries_by_file(plan.catalog[section]).items():
        is_kept = _get_kept_file_rows(entries, kept_rows)
        if is_kept.all():
            continue
        if section.startswith(FEATURE_SECTION_PREFIX):
            plan.counts.features += int((~is_kept).sum())
        else:
            plan.counts.predictions += int((~is_kept).sum())
        if not is_kept.any():
            plan.changes.extend(Change(section, key, None) for key in entries)
            continue
        table = read_table(object_store, file)
        segments = arrow_to_numpy(table.column(0))
        rows = arrow_to_numpy(table.column(1))
        is_kept = np.zeros(len(table), bool)
        for segment in kept_rows.keys() & set(np.unique(segments).tolist()):
            is_kept[segments == segment] = kept_rows[segment][rows[segments == segment]]
        plan.changes.extend(rewrite_parts(object_store, section, entries, table.filter(is_kept)))


def _get_kept_file_rows(entries: Mapping[str, Entry], kept_rows: RowMasks) -> NDArray[np.bool_]:
    """Tell from the catalog which rows of the parts ``entries`` are kept."""
    masks = []
    for entry in entries.values():
        rows = decode_row_ranges(entry.info["rows"])
        segment = entry.info["segment"]
        masks.append(kept_rows[segment][rows] if segment in kept_rows else np.zeros(len(rows), bool))
    return np.concatenate(masks)
