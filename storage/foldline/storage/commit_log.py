"""The commit log: numbered manifests, each created exclusively, whose replay gives the store's catalog."""

import contextlib
import getpass
import json
import logging
import math
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

import xxhash

from foldline.schemas.errors import DamagedFileError, StoreError
from foldline.storage.object_store import STAGING_DIRECTORY, ObjectStore, StoredFile

STORE_FORMAT = 2
MARKER_PATH = "foldline.json"
LOG_DIRECTORY = "log"
REPLICA_DIRECTORY = "log/replicas"
CHECKPOINT_DIRECTORY = "log/checkpoints"
CHECKPOINT_INTERVAL = 100

logger = logging.getLogger("foldline")


@dataclass(frozen=True)
class Entry:
    """One item of the catalog.

    Attributes
    ----------
    info : mapping
        Its metadata: small, and serializable as JSON.
    files : mapping of str to StoredFile
        Its files, by role.
    """

    info: Mapping[str, Any]
    files: Mapping[str, StoredFile] = field(default_factory=dict)


class Change(NamedTuple):
    """Set a key of a catalog section to ``entry``, or delete the key if ``entry`` is None."""

    section: str
    key: str
    entry: Entry | None


@dataclass(frozen=True)
class Catalog:
    """The content of a store after one commit. ``catalog[section]`` keeps its keys in order of first commit."""

    commit_number: int = 0
    sections: Mapping[str, Mapping[str, Entry]] = field(default_factory=dict)

    def __getitem__(self, section: str) -> Mapping[str, Entry]:
        return self.sections.get(section, {})

    def list_entries(self) -> list[tuple[str, str, Entry]]:
        """Return every entry with its section and key."""
        return [(section, key, entry) for section, entries in self.sections.items() for key, entry in entries.items()]

    def apply_changes(self, commit_number: int, changes: Iterable[Change]) -> "Catalog":
        """Return a new catalog with ``changes`` applied, numbered ``commit_number``."""
        modified_sections: dict[str, dict[str, Entry]] = {}
        for section, key, entry in changes:
            if section not in modified_sections:
                modified_sections[section] = dict(self[section])
            if entry is None:
                modified_sections[section].pop(key, None)
            else:
                modified_sections[section][key] = entry
        sections = {**self.sections, **modified_sections}
        return Catalog(commit_number, {name: entries for name, entries in sections.items() if entries})


def make_audit_fields() -> dict[str, str]:
    """Return the current time and user, as the fields ``created`` and ``user`` of an entry."""
    try:
        user = getpass.getuser()
    except (ImportError, KeyError, OSError):  # a container's user may have no name, and Windows has no pwd module
        user = "unknown"
    return {"created": datetime.now(UTC).isoformat(timespec="seconds"), "user": user}


def list_changed_files(changes: Iterable[Change]) -> set[StoredFile]:
    """Return the files of the entries that ``changes`` set."""
    return {file for change in changes if change.entry for file in change.entry.files.values()}


class CommitLog:
    """Reads a store's catalog and commits changes to it, concurrently with other processes.

    Every manifest has a replica, which reveals the loss of the newest manifest and replaces a damaged one.

    Parameters
    ----------
    object_store : ObjectStore
        The store's files.
    """

    def __init__(self, object_store: ObjectStore) -> None:
        self.object_store = object_store
        self._catalog: Catalog | None = None
        self._has_current_format = False
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return CommitLog, (self.object_store,)

    def read_catalog(self) -> Catalog:
        """Return the current catalog. That of a store that does not exist is empty."""
        with self._lock:
            catalog = self._catalog
            known_number = 0
            if catalog is None:
                self.read_format()
                known_number = max(self.list_commit_numbers(LOG_DIRECTORY), default=0)
                catalog = self._read_newest_checkpoint()
            changes: list[Change] = []
            number = catalog.commit_number
            while (next_changes := self._read_commit(number + 1, is_required=number < known_number)) is not None:
                changes.extend(next_changes)
                number += 1
            self._catalog = catalog.apply_changes(number, changes) if number > catalog.commit_number else catalog
            return self._catalog

    def commit(self, changes: Sequence[Change] | Callable[[Catalog], Sequence[Change]]) -> Catalog:
        """Apply changes atomically.

        Parameters
        ----------
        changes : sequence of Change, or callable
            The changes, or a function that computes them from the current catalog. The function is called again
            whenever another writer commits first, so its checks still hold when its changes are applied. To commit
            nothing, it returns no changes or raises.

        Returns
        -------
        Catalog
            The catalog after the commit.
        """
        published_files: set[StoredFile] = set()
        while True:
            catalog = self.read_catalog()
            pending_changes = changes(catalog) if callable(changes) else changes
            files = list_changed_files(pending_changes)
            if not pending_changes:
                break
            self.write_format_marker()
            new_files = {file for file in files - published_files if file.staging_path}
            self.object_store.publish_files(new_files)
            published_files.update(new_files)
            new_catalog = self._try_commit(catalog, pending_changes)
            if new_catalog is not None:
                catalog = new_catalog
                break
        with contextlib.suppress(StoreError):
            for file in published_files - files:  # from attempts that lost a race
                self.object_store.delete_file(file.path)
        return catalog

    def write_checkpoint(self, catalog: Catalog) -> None:
        """Store ``catalog`` whole, so that readers need not replay the manifests up to it."""
        path = get_manifest_path(catalog.commit_number, CHECKPOINT_DIRECTORY)
        self.object_store.create_exclusive(path, encode_manifest(catalog.list_entries()))

    def read_changes(self, commit_number: int) -> list[Change]:
        """Return the changes of the commit ``commit_number``."""
        return self._read_commit(commit_number, is_required=True) or []

    def read_catalog_at(self, commit_number: int) -> Catalog:
        """Return the catalog as it was after the commit ``commit_number``."""
        checkpoint = self._read_newest_checkpoint(commit_number)
        changes: list[Change] = []
        for number in range(checkpoint.commit_number + 1, commit_number + 1):
            changes.extend(self.read_changes(number))
        return checkpoint.apply_changes(commit_number, changes)

    def list_commit_numbers(self, directory: str) -> list[int]:
        """Return the sorted numbers of the manifests, replicas or checkpoints in ``directory``."""
        names = self.object_store.list_names(directory)
        return [int(name[:12]) for name in names if name[:12].isdecimal() and name[12:] == ".json"]

    def read_format(self) -> int | None:
        """Return the store's format, or None if the store does not exist. Refuse what this version cannot open."""
        url = self.object_store.url
        marker = self.object_store.read_bytes(MARKER_PATH)
        if marker is None:
            names = {name for name in self.object_store.list_names("") if not name.startswith(".")}
            if MARKER_PATH not in names and names - {STAGING_DIRECTORY, "lost+found"}:
                raise StoreError(f"{url} contains other files and is not a store; name a new or empty directory")
            return None
        try:
            version = int(json.loads(marker)["format"])
        except (ValueError, KeyError, TypeError):
            raise DamagedFileError(f"{url}/{MARKER_PATH} is damaged; restore it from a backup") from None
        if version > STORE_FORMAT:
            raise StoreError(
                f"the store at {url} has format {version}, and this foldline reads up to {STORE_FORMAT}; "
                "upgrade foldline"
            )
        return version

    def write_format_marker(self) -> None:
        """Create the store, or migrate it. Format 2 extends format 1, so this one atomic write is the migration."""
        if self._has_current_format:
            return
        marker = json.dumps({"format": STORE_FORMAT}).encode()
        if self.read_format() is None:
            self.object_store.create_exclusive(MARKER_PATH, marker)
        if self.read_format() != STORE_FORMAT:
            self.object_store.replace_file(MARKER_PATH, marker)
        self._has_current_format = True

    def _try_commit(self, catalog: Catalog, changes: Sequence[Change]) -> Catalog | None:
        """Create the manifest that follows ``catalog``. Return the new catalog, or None if another writer won."""
        number = catalog.commit_number + 1
        manifest = encode_manifest(changes)
        if not self.object_store.create_exclusive(get_manifest_path(number), manifest):
            return None
        catalog = catalog.apply_changes(number, decode_manifest(manifest))
        with contextlib.suppress(StoreError):  # the commit is complete without these
            self.object_store.replace_file(get_manifest_path(number, REPLICA_DIRECTORY), manifest, sync=False)
            if number % CHECKPOINT_INTERVAL == 0:
                self.write_checkpoint(catalog)
        return catalog

    def _read_commit(self, number: int, is_required: bool) -> list[Change] | None:
        """Read a manifest, or else its replica. Return None if neither exists, unless ``is_required``."""
        path = get_manifest_path(number)
        manifest = self.object_store.read_bytes(path)
        if manifest is not None and has_valid_checksum(manifest):
            return decode_manifest(manifest)
        replica = self.object_store.read_bytes(get_manifest_path(number, REPLICA_DIRECTORY))
        if manifest is None and replica is None and not is_required:
            return None
        manifest = self.object_store.read_bytes(path)  # a writer may have created both since the first read
        if manifest is not None and has_valid_checksum(manifest):
            return decode_manifest(manifest)
        problem = "missing" if manifest is None else "damaged"
        message = f"the manifest {self.object_store.url}/{path} is {problem}; run `foldline store verify --repair`"
        if replica is None or not has_valid_checksum(replica):
            raise DamagedFileError(message)
        logger.warning("Using a replica: %s", message)
        return decode_manifest(replica)

    def _read_newest_checkpoint(self, max_number: float = math.inf) -> Catalog:
        """Read the newest intact checkpoint. A damaged one is skipped, because the manifests have its content."""
        for number in reversed(self.list_commit_numbers(CHECKPOINT_DIRECTORY)):
            if number <= max_number:
                data = self.object_store.read_bytes(get_manifest_path(number, CHECKPOINT_DIRECTORY))
                if data is not None and has_valid_checksum(data):
                    return Catalog().apply_changes(number, decode_manifest(data))
        return Catalog()


def get_manifest_path(commit_number: int, directory: str = LOG_DIRECTORY) -> str:
    """Return the path of a commit's manifest, or of its replica or checkpoint in ``directory``."""
    return f"{directory}/{commit_number:012}.json"


def encode_manifest(changes: Iterable[tuple[str, str, Entry | None]]) -> bytes:
    """Serialize ``changes`` as one JSON object, whose first line has the checksum of the rest."""
    rows = []
    for section, key, entry in changes:
        if entry is None:
            rows.append([section, key, None])
        else:
            files = {role: [file.path, file.size, file.checksum] for role, file in entry.files.items()}
            rows.append([section, key, {"info": entry.info, "files": files}])  # type: ignore[list-item]
    # The id distinguishes a writer's manifest from that of another writer with the same changes.
    document = json.dumps({"id": uuid.uuid4().hex, **make_audit_fields(), "changes": rows})
    body = document.removeprefix("{").encode()
    return _format_checksum_line(body) + b"\n" + body


def has_valid_checksum(manifest: bytes) -> bool:
    """Return whether the first line of ``manifest`` matches the rest."""
    first_line, _, body = manifest.partition(b"\n")
    return first_line == _format_checksum_line(body)


def decode_manifest(manifest: bytes) -> list[Change]:
    """Return the changes in ``manifest``, whose checksum is valid."""
    changes = []
    for section, key, value in json.loads(manifest)["changes"]:
        entry = None
        if value is not None:
            entry = Entry(value["info"], {role: StoredFile(*fields) for role, fields in value["files"].items()})
        changes.append(Change(section, key, entry))
    return changes


def _format_checksum_line(body: bytes) -> bytes:
    return b'{"checksum": "%s",' % xxhash.xxh3_128_hexdigest(body).encode()
