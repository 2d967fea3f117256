"""Byte-level access to a store: staged writes, verified reads, and the exclusive create that commits depend on."""

import contextlib
import copy
import math
import os
import posixpath
import random
import stat
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, Self

import fsspec
import xxhash
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from foldline.schemas.errors import DamagedFileError, StoreError

STAGING_DIRECTORY = "staging"

_CREATE_RETRY_DELAYS = (0.1, 0.4, 1.6)  # S3 may reject all of several concurrent conditional puts
_probe_lock = threading.Lock()
_probed_urls: set[str] = set()


@dataclass(frozen=True)
class StoredFile:
    """An immutable file.

    Attributes
    ----------
    path : str
        Its path below the store's root. No path is ever used twice, so deleting a file cannot race with a writer.
    size : int
        Its size in bytes.
    checksum : str
        The XXH3-128 of its content, in hexadecimal.
    staging_path : str
        Its path until it is published; empty afterwards.
    """

    path: str
    size: int
    checksum: str
    staging_path: str = field(default="", compare=False)


class FileStatus(NamedTuple):
    """A file's size in bytes, and its modification time in seconds since the epoch."""

    size: int
    modified_time: float


class ObjectStore:
    """The root directory of a store. Instances are small and picklable, so tasks carry them.

    Parameters
    ----------
    url : str or path-like
        A local path or an fsspec URL.
    """

    def __init__(self, url: str | os.PathLike[str]) -> None:
        url = os.fspath(url)
        try:
            self.filesystem, self.root = fsspec.url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise StoreError(f"cannot open the store at {url}: {error}") from error
        self.is_local = isinstance(self.filesystem, LocalFileSystem)
        self.url: str = self.root if self.is_local else url
        self._staging_prefix = ""

    def get_full_path(self, path: str) -> str:
        """Return the file system's path for ``path``, which is relative to the store's root."""
        return posixpath.join(self.root, path)

    @contextlib.contextmanager
    def open_staging_scope(self) -> Iterator[Self]:
        """Yield a copy of this object whose unpublished files, from any process, are deleted on exit."""
        scope = copy.copy(self)
        scope._staging_prefix = f"{uuid.uuid4().hex[:8]}-"
        is_new_directory = self.is_local and not os.path.exists(self.root)
        try:
            yield scope
        finally:
            with contextlib.suppress(StoreError):  # compaction deletes what an unreachable store keeps
                for name in self.list_names(STAGING_DIRECTORY):
                    if name.startswith(scope._staging_prefix):
                        self.delete_file(f"{STAGING_DIRECTORY}/{name}")
                if is_new_directory and self.list_names("") == [STAGING_DIRECTORY]:  # a failed first write
                    with contextlib.suppress(OSError):
                        os.rmdir(self.get_full_path(STAGING_DIRECTORY))
                        os.rmdir(self.root)

    def stage_bytes(self, data: Any, directory: str, suffix: str, prefix: str = "", *, sync: bool = True) -> StoredFile:
        """Write a file to the staging directory. A commit that lists the file moves it into ``directory``.

        Parameters
        ----------
        data : bytes-like
            The content.
        directory : str
            The file's final directory.
        suffix, prefix : str
            The end and the start of its name.
        sync : bool, default True
            Flush it to disk. Only a file that is never committed may omit this.

        Returns
        -------
        StoredFile
        """
        checksum = xxhash.xxh3_128_hexdigest(data)
        with self._open_for_writing():
            staging_path = self._write_staged(data, sync)
        path = f"{directory}/{prefix}{checksum}-{uuid.uuid4().hex[:8]}{suffix}"
        return StoredFile(path, len(data), checksum, staging_path)

    def publish_files(self, files: Iterable[StoredFile]) -> None:
        """Move the staged ones among ``files`` to their final paths."""
        staged_files = [file for file in files if file.staging_path]
        directories = {posixpath.dirname(file.path) for file in staged_files}
        with self._open_for_writing():
            for directory in directories:
                self._make_directory(directory)
            for file in staged_files:
                target = self.get_full_path(file.path)
                try:
                    self._move_file(self.get_full_path(file.staging_path), target)
                except FileNotFoundError:
                    if not self.filesystem.exists(target):  # otherwise this is a retry of a worker's task
                        raise
            for directory in directories:
                self._sync_directory(directory)

    def read_verified(self, file: StoredFile) -> bytes:
        """Return the content of ``file``, or raise ``DamagedFileError`` if it is missing or its checksum differs."""
        data = self.read_bytes(file.staging_path) if file.staging_path else None
        if data is None:
            data = self.read_bytes(file.path)
        if data is not None and xxhash.xxh3_128_hexdigest(data) == file.checksum:
            return data
        problem = "missing" if data is None else "damaged: its checksum differs"
        raise DamagedFileError(f"{self.url}/{file.path} is {problem}; run `foldline store verify --repair`")

    def is_intact(self, file: StoredFile) -> bool:
        """Return whether ``file`` exists and matches its checksum."""
        try:
            self.read_verified(file)
        except DamagedFileError:
            return False
        return True

    def read_bytes(self, path: str) -> bytes | None:
        """Return the unverified content of the file at ``path``, or None if there is none."""
        with self._translate_errors("read"):
            try:
                return bytes(self.filesystem.cat_file(self.get_full_path(path)))
            except FileNotFoundError:
                return None

    def create_exclusive(self, path: str, data: bytes) -> bool:
        """Create a file atomically, unless it exists.

        Parameters
        ----------
        path : str
            The file's path.
        data : bytes
            Its content.

        Returns
        -------
        bool
            Whether the file now contains ``data``.
        """
        delays = [] if self.is_local else list(_CREATE_RETRY_DELAYS)
        with self._open_for_writing():
            while True:
                try:
                    self._create_file(path, data, sync=True)
                    return True
                except OSError:
                    # A put or an NFS link can succeed and still report an error, so read the file back.
                    stored_data = self.read_bytes(path)
                    if stored_data is not None:
                        return stored_data == data
                    if not delays:
                        raise
                    time.sleep(delays.pop(0) * random.uniform(0.5, 1.5))

    def replace_file(self, path: str, data: bytes, *, sync: bool = True) -> None:
        """Write a mutable file atomically: a reader sees the old content or the new.

        Parameters
        ----------
        path : str
            The file's path.
        data : bytes
            Its content.
        sync : bool, default True
            Flush it to disk.
        """
        directory = posixpath.dirname(path)
        with self._open_for_writing():
            if not self.is_local:
                self.filesystem.pipe_file(self.get_full_path(path), data)
                return
            self._make_directory(directory)
            os.replace(self.get_full_path(self._write_staged(data, sync)), self.get_full_path(path))
            if sync:
                self._sync_directory(directory)

    def list_names(self, directory: str) -> list[str]:
        """Return the sorted names in ``directory``; none if it does not exist."""
        with self._translate_errors("read"):
            try:
                paths = self.filesystem.ls(self.get_full_path(directory), detail=False)
            except FileNotFoundError:
                return []
        return sorted(map(posixpath.basename, paths))

    def list_files(self, directory: str = "") -> dict[str, FileStatus]:
        """Return the status of every regular file below ``directory``, by path."""
        with self._translate_errors("read"):
            details = self.filesystem.find(self.get_full_path(directory), detail=True)
        return {
            posixpath.relpath(path, self.root): FileStatus(info["size"], _get_modified_time(info))
            for path, info in details.items()
            if info["type"] == "file"
        }

    def delete_file(self, path: str) -> None:
        """Delete the file at ``path``, if there is one."""
        with self._translate_errors("write to"), contextlib.suppress(FileNotFoundError):
            self.filesystem.rm_file(self.get_full_path(path))

    @contextlib.contextmanager
    def _open_for_writing(self) -> Iterator[None]:
        """Check the location before this process first writes to it, and translate the errors of a write."""
        with self._translate_errors("write to"):
            with _probe_lock:
                if self.url not in _probed_urls:
                    self._check_bucket_exists()
                    self._check_exclusive_create()
                    _probed_urls.add(self.url)
            yield

    def _check_bucket_exists(self) -> None:
        """Refuse a missing bucket, which some servers would create on the first put."""
        if self.is_local or isinstance(self.filesystem, MemoryFileSystem):
            return
        bucket = self.root.partition("/")[0]
        try:
            if bucket:
                self.filesystem.info(bucket)
        except PermissionError:
            return  # it exists, and the credentials are limited to a prefix
        except FileNotFoundError:
            raise StoreError(
                f"the bucket {bucket!r} of {self.url} does not exist; check its name or create it"
            ) from None

    def _check_exclusive_create(self) -> None:
        """Refuse a location on which concurrent commits would overwrite each other."""
        # fsspec's generic implementation tests for the file and then writes it, which is not atomic.
        # An asynchronous file system binds its own implementation to the instance.
        is_emulated = getattr(self.filesystem.pipe_file, "__func__", None) is fsspec.AbstractFileSystem.pipe_file
        if (is_emulated and not self.is_local) or not self._probe_exclusive_create():
            raise StoreError(
                f"cannot write to the store at {self.url}: it does not support exclusive create, so concurrent writers "
                "would lose commits; use a file system with hard links, or an S3 server that honors If-None-Match"
            )

    def _probe_exclusive_create(self) -> bool:
        """Create a file twice, and return whether the second attempt failed and left the file unchanged."""
        path = self._make_staging_path()
        try:
            self._create_file(path, b"first", sync=False)
            try:
                self._create_file(path, b"second", sync=False)
            except OSError:
                return self.read_bytes(path) == b"first"
            return False
        finally:
            self.delete_file(path)

    def _create_file(self, path: str, data: bytes, sync: bool) -> None:
        """Create a file, or raise an ``OSError`` if it exists."""
        if not self.is_local:
            self.filesystem.pipe_file(self.get_full_path(path), data, mode="create")
            return
        directory = posixpath.dirname(path)
        staging_path = self._write_staged(data, sync)
        try:
            self._make_directory(directory)
            os.link(self.get_full_path(staging_path), self.get_full_path(path))
            if sync:
                self._sync_directory(directory)
        finally:
            self.delete_file(staging_path)

    def _move_file(self, source: str, target: str) -> None:
        if self.is_local:
            with contextlib.suppress(PermissionError):
                os.utime(source)  # compaction's grace period starts now
            os.replace(source, target)
        else:
            self.filesystem.cp_file(source, target)
            self.filesystem.rm_file(source)

    def _make_staging_path(self) -> str:
        return f"{STAGING_DIRECTORY}/{self._staging_prefix}{uuid.uuid4().hex}"

    def _write_staged(self, data: Any, sync: bool) -> str:
        staging_path = self._make_staging_path()
        full_path = self.get_full_path(staging_path)
        if not self.is_local:
            self.filesystem.pipe_file(full_path, bytes(data))
            return staging_path
        self._make_directory(STAGING_DIRECTORY)
        try:
            with open(full_path, "xb") as stream:
                self._inherit_permissions(full_path, 0o666)
                stream.write(data)
                if sync:
                    stream.flush()
                    os.fsync(stream.fileno())
        except BaseException:
            self.delete_file(staging_path)
            raise
        return staging_path

    def _make_directory(self, directory: str) -> None:
        full_path = self.get_full_path(directory)
        if not self.is_local or os.path.isdir(full_path):
            return
        if not directory:
            os.makedirs(self.root, exist_ok=True)
            return
        parent = posixpath.dirname(directory)
        self._make_directory(parent)
        with contextlib.suppress(FileExistsError):
            os.mkdir(full_path)
            self._inherit_permissions(full_path, 0o2777)
            self._sync_directory(parent)

    def _inherit_permissions(self, full_path: str, mask: int) -> None:
        """Apply the root directory's permissions regardless of the umask, so that a group can share a store."""
        with contextlib.suppress(PermissionError):  # some mounts have no file modes
            os.chmod(full_path, stat.S_IMODE(os.stat(self.root).st_mode) & mask & ~stat.S_IWOTH)

    def _sync_directory(self, directory: str) -> None:
        if not self.is_local or os.name != "posix":
            return
        descriptor = os.open(self.get_full_path(directory), os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    @contextlib.contextmanager
    def _translate_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except Exception as error:
            if self.is_local and not isinstance(error, OSError):  # remote clients raise their own types
                raise
            raise StoreError(f"cannot {action} the store at {self.url}: {error}") from error


def _get_modified_time(info: dict[str, Any]) -> float:
    """Read the time from any file system's listing. A file of unknown age counts as new."""
    timestamp = info.get("mtime") or info.get("LastModified") or info.get("last_modified") or math.inf
    return timestamp.timestamp() if isinstance(timestamp, datetime) else float(timestamp)
