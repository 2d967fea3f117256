"""Deletion of the files that a store wrote and no longer uses. No other file is ever deleted."""

import posixpath
import re
import time
import unicodedata
from collections.abc import Iterable, Mapping

from foldline.storage.commit_log import (
    CHECKPOINT_DIRECTORY,
    MARKER_PATH,
    Catalog,
    get_manifest_path,
    list_changed_files,
)
from foldline.storage.datasets import DATASETS_SECTION
from foldline.storage.object_store import STAGING_DIRECTORY, FileStatus
from foldline.storage.predictions import NAMESPACES
from foldline.storage.store import Store

_FLAT_DIRECTORIES = ("decisions", "sequence-index")
_NESTED_DIRECTORIES = ("datasets", "derived", "features", "models", "runs", "segments", *NAMESPACES)
_STORED_FILE_PATTERN = re.compile(
    rf"({'|'.join(_FLAT_DIRECTORIES)}|({'|'.join(_NESTED_DIRECTORIES)})/[^/]+)"
    r"/_?[0-9a-f]{32}(-[0-9a-f]{8})?\.(parquet|json|foldline)"
    rf"|{STAGING_DIRECTORY}/([0-9a-f]{{8}}-)?[0-9a-f]{{32}}"
)
_CHECKPOINT_PATTERN = re.compile(rf"{CHECKPOINT_DIRECTORY}/[0-9]{{12}}\.json")
_CACHE_DIRECTORY = "derived/"


def delete_unused_files(store: Store, grace_seconds: float, *, include_recent: bool = False) -> tuple[int, int]:
    """Delete the store's files that nothing has used or written within a grace period.

    Parameters
    ----------
    store : Store
        The store.
    grace_seconds : float
        The grace period. It must exceed the age of the oldest running job.
    include_recent : bool, default False
        Also delete files that commits have dropped within the grace period. Running readers of segments, features and
        predictions then find their rows in the files that replaced them. Uncommitted files are still spared.

    Returns
    -------
    file_count, byte_count : int
        What was deleted.
    """
    object_store = store.object_store
    cutoff = time.time() - grace_seconds
    statuses = object_store.list_files()  # before the catalog is read, so that no committed file can look unused
    catalog = store.commit_log.read_catalog()
    used_paths = _normalize_paths(file.path for _, _, entry in catalog.list_entries() for file in entry.files.values())
    recent_paths = _list_recently_used_paths(store, catalog, statuses, cutoff)
    if catalog.commit_number:
        store.commit_log.write_checkpoint(catalog)

    nested_stores = tuple(posixpath.dirname(path) + "/" for path in statuses if path.endswith(f"/{MARKER_PATH}"))
    checkpoints = sorted(filter(_CHECKPOINT_PATTERN.fullmatch, statuses))
    deleted_paths = [path for path in checkpoints[:-1] if statuses[path].modified_time <= cutoff]
    for path, status in statuses.items():
        normalized_path = _normalize_path(path)
        if normalized_path in used_paths or path.startswith(nested_stores) or not _STORED_FILE_PATTERN.fullmatch(path):
            continue
        if normalized_path in recent_paths:
            # A reader of a cache cannot find a replacement, and may be running as long as any dataset exists.
            is_expired = include_recent and not (path.startswith(_CACHE_DIRECTORY) and catalog[DATASETS_SECTION])
        else:
            is_expired = status.modified_time <= cutoff
        if is_expired:
            deleted_paths.append(path)
    for path in deleted_paths:
        object_store.delete_file(path)
    return len(deleted_paths), sum(statuses[path].size for path in deleted_paths)


def _list_recently_used_paths(
    store: Store, catalog: Catalog, statuses: Mapping[str, FileStatus], cutoff: float
) -> set[str]:
    """List the files of every catalog since ``cutoff``: a reader that started since then has one of those."""
    oldest_number = catalog.commit_number
    while oldest_number:
        status = statuses.get(get_manifest_path(oldest_number))
        if status is not None and status.modified_time <= cutoff:
            break
        oldest_number -= 1
    entries = store.commit_log.read_catalog_at(oldest_number).list_entries()
    files = {file for _, _, entry in entries for file in entry.files.values()}
    for number in range(oldest_number + 1, catalog.commit_number + 1):
        files.update(list_changed_files(store.commit_log.read_changes(number)))
    return _normalize_paths(file.path for file in files)


def _normalize_paths(paths: Iterable[str]) -> set[str]:
    return set(map(_normalize_path, paths))


def _normalize_path(path: str) -> str:
    """Map all spellings that a file system may treat as one path, by case, Unicode form or trailing dots, to one."""
    return re.sub(r"\.+/", "/", unicodedata.normalize("NFKD", path).casefold())
