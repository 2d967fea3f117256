"""Atomic output to a file or URL: it appears complete or not at all. ``-`` is standard output."""

from __future__ import annotations

import os
import signal
import stat
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, cast

from foldline.formats.io.locations import format_location
from foldline.schemas.errors import FoldlineError, InfrastructureError, InputError

OutputPath = str | os.PathLike[str]
TABLE_FORMATS = ("tsv", "csv", "jsonl", "parquet")
_FORMAT_ALIASES = {"": "tsv", "txt": "tsv", "tab": "tsv", "ndjson": "jsonl", "pq": "parquet", "svm": "libsvm"}
_GZIP_LEVEL = 3
_temporary_paths: set[str] = set()


def infer_output_format(target: OutputPath, formats: Sequence[str] = TABLE_FORMATS) -> str:
    """Return the format that an output's extension names, and check that the output can be written.

    Call it before long work starts.

    Parameters
    ----------
    target : str or path
        A file, a URL or ``-``. A trailing ``.gz`` is ignored.
    formats : sequence of str, optional
        The accepted formats.

    Returns
    -------
    str
        One of ``formats``.
    """
    name = os.fspath(target)
    extension = os.path.splitext(name.lower().removesuffix(".gz"))[1][1:]
    output_format = _FORMAT_ALIASES.get(extension, extension)
    if output_format not in formats:
        hint = f"end the name in .{', .'.join(formats)}"
        raise InputError("cannot tell the format", source=format_location(name), hint=hint)
    check_writable(name)
    return output_format


def check_writable(target: OutputPath) -> None:
    """Raise ``InputError`` if an output could not be written. Nothing is created.

    Parameters
    ----------
    target : str or path
        A file, a URL or ``-``. Missing parent directories are accepted; a missing bucket is not.
    """
    name = os.fspath(target).removeprefix("file://")
    if name == "-" or _is_stream(name):
        return
    if "://" in name:
        _open_filesystem(name)
        return
    if os.path.isdir(name):
        raise InputError("is a directory", source=name, hint="name a file")
    ancestor = next(parent for parent in Path(os.path.realpath(name)).parents if os.path.lexists(parent))
    if not ancestor.is_dir():
        raise InputError(f"{ancestor} is a file, not a directory", source=name)
    if not os.access(ancestor, os.W_OK):
        raise InputError(f"the directory {ancestor} is not writable", source=name)


@contextmanager
def open_output(target: OutputPath) -> Iterator[BinaryIO]:
    """Open an output, which replaces any previous content only when the block ends without an error.

    Parameters
    ----------
    target : str or path
        A file, a URL or ``-``. Missing directories are created. A name that ends in ``.gz`` is compressed.

    Yields
    ------
    binary file
    """
    name = os.fspath(target).removeprefix("file://")
    if name == "-":
        sys.stdout.flush()
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    open_target = _open_remote_file if "://" in name else _open_local_file
    with open_target(name) as stream:
        if name.lower().endswith(".gz"):
            import gzip

            with gzip.GzipFile("", "wb", _GZIP_LEVEL, stream) as compressed_stream:
                yield cast(BinaryIO, compressed_stream)
        else:
            yield stream


def _is_stream(name: str) -> bool:
    """Whether ``name`` is a pipe or device, such as /dev/stdout, which cannot be replaced by a rename."""
    if name.startswith(("/dev/std", "/dev/fd/")):
        return True
    return os.path.exists(name) and not os.path.isfile(name) and not os.path.isdir(name)


@contextmanager
def _open_local_file(name: str) -> Iterator[BinaryIO]:
    if _is_stream(name):
        with open(name, "wb") as stream:
            yield stream
        return
    check_writable(name)
    path = os.path.realpath(name)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with _reserve_temporary_path(path) as temporary_path:
        with open(temporary_path, "xb") as stream:
            with suppress(FileNotFoundError):  # a private file stays private
                os.chmod(temporary_path, stat.S_IMODE(os.stat(path).st_mode))
            yield stream
        os.replace(temporary_path, path)


@contextmanager
def _open_remote_file(url: str) -> Iterator[BinaryIO]:
    """Spool to a local file and upload it on success: closing an fsspec file would commit a partial upload."""
    filesystem, path = _open_filesystem(url)
    with _reserve_temporary_path(os.path.join(tempfile.gettempdir(), "foldline")) as spool_path:
        with open(spool_path, "xb", opener=partial(os.open, mode=0o600)) as stream:
            yield stream
        with _translate_remote_errors(url):
            if filesystem.async_impl:  # object stores, where an upload is atomic
                filesystem.put_file(spool_path, path)
                return
            temporary_path = f"{path}.{uuid.uuid4().hex[:8]}.part"
            try:
                filesystem.put_file(spool_path, temporary_path)
                filesystem.mv(temporary_path, path)
            finally:
                with suppress(OSError):
                    filesystem.rm_file(temporary_path)


def _open_filesystem(url: str) -> tuple[Any, str]:
    """Return a URL's fsspec file system and path, after checking that its bucket exists."""
    import fsspec

    source = format_location(url)
    if url.startswith(("http://", "https://")):
        raise InputError("an HTTP address cannot be written to", source=source, hint="name a file or an object store")
    try:
        filesystem, path = fsspec.url_to_fs(url, use_listings_cache=False)
    except (ValueError, ImportError) as error:
        raise InputError(str(error), source=source) from None
    if filesystem.async_impl:
        bucket = path.partition("/")[0]
        with _translate_remote_errors(url), suppress(PermissionError):  # the right to write needs no right to list
            try:
                filesystem.info(bucket)
            except FileNotFoundError:
                raise InputError(f"the bucket {bucket!r} does not exist", source=source) from None
    return filesystem, path


@contextmanager
def _translate_remote_errors(url: str) -> Iterator[None]:
    try:
        yield
    except FoldlineError:
        raise
    except Exception as error:  # each fsspec implementation raises its own types
        raise InfrastructureError(f"{format_location(url)}: cannot be written: {error}") from error


@contextmanager
def _reserve_temporary_path(path: str) -> Iterator[str]:
    """Yield an unused path next to ``path``. Its file is removed when the block ends, and on SIGTERM."""
    directory, name = os.path.split(path)
    temporary_path = os.path.join(directory, f".{name[:100]}.{uuid.uuid4().hex[:8]}.part")
    is_main_thread = threading.current_thread() is threading.main_thread()
    handles_signal = is_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    _temporary_paths.add(temporary_path)
    if handles_signal:
        signal.signal(signal.SIGTERM, _clean_up_and_terminate)
    try:
        yield temporary_path
    finally:
        Path(temporary_path).unlink(missing_ok=True)
        _temporary_paths.discard(temporary_path)
        if handles_signal:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _clean_up_and_terminate(signal_number: int, frame: object) -> None:
    for temporary_path in list(_temporary_paths):
        Path(temporary_path).unlink(missing_ok=True)
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)
