"""Verification of a store's manifests and files, and repair of what can be restored or recomputed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from foldline.schemas.alphabets import INPUT_KINDS
from foldline.schemas.errors import DamagedFileError
from foldline.schemas.store_results import DamagedFile, VerificationResult
from foldline.storage.commit_log import (
    CHECKPOINT_DIRECTORY,
    LOG_DIRECTORY,
    REPLICA_DIRECTORY,
    Catalog,
    Change,
    CommitLog,
    encode_manifest,
    get_manifest_path,
    has_valid_checksum,
)
from foldline.storage.dataset_layout import DATASET_FILES_SECTION, list_part_files
from foldline.storage.datasets import DATASETS_SECTION
from foldline.storage.features import EXTRACTORS_SECTION
from foldline.storage.key_index import SEQUENCE_INDEX_SECTION
from foldline.storage.maintenance.compaction import PART_SECTION_PREFIXES, SEGMENT_SECTION_PREFIX
from foldline.storage.object_store import ObjectStore, StoredFile
from foldline.storage.segments import get_segment_section
from foldline.storage.store import Store

MapFunction = Callable[[Callable[[StoredFile], bool], list[StoredFile]], Iterable[bool]]

_DERIVED_SECTION_PREFIXES = (*PART_SECTION_PREFIXES, EXTRACTORS_SECTION, SEQUENCE_INDEX_SECTION, "derived/")
_REPAIR_REMEDY = "run `foldline store verify --repair`"


def verify_store(store: Store, repair: bool, map_function: MapFunction = map) -> VerificationResult:
    """Check every manifest and file against its checksum.

    Parameters
    ----------
    store : Store
        The store.
    repair : bool
        Restore damaged manifests from their replicas, and drop the damaged files that can be computed again.
    map_function : callable, optional
        Applies the check to the files, possibly in parallel.

    Returns
    -------
    VerificationResult
    """
    commit_log = CommitLog(store.object_store)
    commit_log.read_format()
    manifest_count, damaged_files = _verify_manifests(commit_log, repair)
    try:
        catalog = commit_log.read_catalog()
    except DamagedFileError:
        if not damaged_files:
            raise
        return {"ok": False, "files": manifest_count, "damaged": damaged_files}

    owners: dict[StoredFile, list[tuple[str, str, str]]] = defaultdict(list)
    for section, key, entry in catalog.list_entries():
        for role, file in entry.files.items():
            owners[file].append((section, key, role))
    checks = map_function(store.object_store.is_intact, list(owners))
    failed_files = [file for file, is_intact in zip(owners, checks, strict=True) if not is_intact]
    if failed_files:  # a concurrent purge may have replaced and deleted them
        catalog = commit_log.read_catalog()
        current_files = {file for _, _, entry in catalog.list_entries() for file in entry.files.values()}
        failed_files = [file for file in failed_files if file in current_files]

    changes: list[Change] = []
    for file in failed_files:
        remedy = _find_manual_remedy(store, catalog, file, owners[file])
        if remedy is None and repair:
            changes.extend(Change(section, key, None) for section, key, _ in owners[file])
            damaged_files.append(
                {"file": file.path, "repaired": True, "remedy": "it is computed again when next needed"}
            )
        else:
            damaged_files.append({"file": file.path, "repaired": False, "remedy": remedy or _REPAIR_REMEDY})
    commit_log.commit(changes)
    is_ok = all(item["repaired"] for item in damaged_files)
    return {"ok": is_ok, "files": len(owners) + manifest_count, "damaged": damaged_files}


def _verify_manifests(commit_log: CommitLog, repair: bool) -> tuple[int, list[DamagedFile]]:
    """Check the manifests up to the highest number that any manifest, replica or checkpoint has."""
    object_store = commit_log.object_store
    checkpoint_number = max(commit_log.list_commit_numbers(CHECKPOINT_DIRECTORY), default=0)
    replica_numbers = commit_log.list_commit_numbers(REPLICA_DIRECTORY)
    last_number = max([checkpoint_number, *replica_numbers, *commit_log.list_commit_numbers(LOG_DIRECTORY)])
    damaged_files: list[DamagedFile] = []
    for number in range(1, last_number + 1):
        path = get_manifest_path(number)
        replica_path = get_manifest_path(number, REPLICA_DIRECTORY)
        manifest = _read_intact_manifest(object_store, path)
        if manifest is not None:
            if repair and _read_intact_manifest(object_store, replica_path) is None:
                object_store.replace_file(replica_path, manifest)
            continue
        replacement = _read_intact_manifest(object_store, replica_path)
        outcome = "it was restored from its replica"
        if replacement is None and (number == last_number or number <= checkpoint_number):
            # No later manifest depends on it, or a checkpoint has its changes.
            replacement = encode_manifest([])
            outcome = "a checkpoint has its changes" if number <= checkpoint_number else "its commit was undone"
        if replacement is None:
            damaged_files.append({"file": path, "repaired": False, "remedy": "restore it from a backup"})
            continue
        if repair:
            object_store.replace_file(path, replacement)
            object_store.replace_file(replica_path, replacement)
        damaged_files.append({"file": path, "repaired": repair, "remedy": outcome if repair else _REPAIR_REMEDY})
    return last_number, damaged_files


def _read_intact_manifest(object_store: ObjectStore, path: str) -> bytes | None:
    manifest = object_store.read_bytes(path)
    return manifest if manifest is not None and has_valid_checksum(manifest) else None


def _find_manual_remedy(
    store: Store, catalog: Catalog, file: StoredFile, owners: Sequence[tuple[str, str, str]]
) -> str | None:
    """Say what the user must do about a damaged file, or return None if its entries can simply be dropped."""
    section, _, role = owners[0]
    keys = [key for _, key, _ in owners]
    if section.startswith(_DERIVED_SECTION_PREFIXES) or (section == DATASET_FILES_SECTION and role == "index"):
        return None
    if section.startswith(SEGMENT_SECTION_PREFIX):
        references = _find_referring_datasets(store, catalog, section, keys)
    elif section in (DATASETS_SECTION, DATASET_FILES_SECTION):
        references = [
            key for key, entry in catalog[DATASETS_SECTION].items() if file in list_part_files(catalog, entry)
        ]
    else:
        return f"restore it from a backup, or remove {', '.join(keys)} from the {section}"
    if not references:
        return None
    return f"restore it from a backup, or ingest the sources again and remove {', '.join(references)}"


def _find_referring_datasets(store: Store, catalog: Catalog, section: str, keys: Sequence[str]) -> list[str]:
    """List the dataset versions that point into the segments ``keys``, or are too damaged to tell."""
    kind = next(kind for kind in INPUT_KINDS if get_segment_section(kind) == section)
    references = []
    for reference in catalog[DATASETS_SECTION]:
        try:
            segments = store.datasets.open(reference).get_pointers(kind).segments
        except DamagedFileError:
            references.append(reference)
            continue
        if np.isin(segments, list(map(int, keys))).any():
            references.append(reference)
    return references
