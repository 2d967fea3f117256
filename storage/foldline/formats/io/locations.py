"""The files at a path, a glob pattern or a URL."""

import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from foldline.formats.io.pipes import wrap_pipe
from foldline.formats.io.urls import remove_secrets, split_credentials
from foldline.schemas.errors import FoldlineError, InputError

Location = str | os.PathLike[str]

STANDARD_INPUT = "standard input"
SYSTEM_FILE_PATTERN = re.compile(r"(^|/)(\.[^./]|__MACOSX/|~\$|Thumbs\.db$|desktop\.ini$)")
"""Matches the files that operating systems and editors leave in directories and archives."""

_FETCH_BATCH_SIZE = 64
_MAX_PREFETCH_BYTES = 2 << 20
_CHAIN_SEPARATOR = re.compile(r"::(?=\w+://)")
_PASSWORD_PROTOCOLS = ("ftp", "sftp", "ssh", "smb")


@dataclass(frozen=True)
class InMemoryFile:
    """Pasted text or uploaded bytes, to be read like a file.

    Attributes
    ----------
    name : str
        The name in messages. As for a file, its extension helps to detect the format.
    content : str or bytes
        Text, or bytes in any supported format, which may be compressed.
    max_bytes : int or None
        The limit on the decompressed size.
    """

    name: str
    content: str | bytes = field(repr=False)
    max_bytes: int | None = None


class FileEntry(NamedTuple):
    """A file that has been listed but not opened.

    Attributes
    ----------
    source : str
        Its name in messages.
    open_stream : callable
        Returns a context manager for its bytes.
    is_member : bool
        It is in a directory that was named, so it may be unrelated to the job.
    location : str or None
        Where another process can open it. None for a pipe, a download or a file in memory.
    size : int
        Its size in bytes, if ``location`` is set.
    """

    source: str
    open_stream: Callable[[], Any]
    is_member: bool = False
    location: str | None = None
    size: int = 0


def format_location(location: Location | InMemoryFile) -> str:
    """Format a location for messages and lineage, without a URL's credentials or query string.

    Parameters
    ----------
    location : path-like or InMemoryFile
        A path, a URL, or ``-`` for standard input.

    Returns
    -------
    str

    Examples
    --------
    >>> format_location("https://me:secret@host/a.fa?token=secret")
    'https://host/a.fa'
    """
    if isinstance(location, InMemoryFile):
        return location.name
    path = os.fspath(location)
    if "://" in path:
        addresses = [split_credentials(url)[0] for url in _CHAIN_SEPARATOR.split(path)]
        return "::".join(addresses).partition("?")[0]
    return STANDARD_INPUT if path == "-" else path


def list_files(location: Location | InMemoryFile) -> Iterator[FileEntry]:
    """List the files at a location, in a fixed order. Each page of an HTTP reply is one file.

    Parameters
    ----------
    location : path-like or InMemoryFile
        A file, directory, glob pattern or URL, or ``-`` for standard input.

    Yields
    ------
    FileEntry
    """
    source = format_location(location)
    if isinstance(location, InMemoryFile):
        content = location.content
        data = content.encode(errors="replace") if isinstance(content, str) else content
        yield FileEntry(source, partial(io.BytesIO, data))
        return
    path = os.fspath(location)
    if path == "-":
        yield FileEntry(source, partial(nullcontext, wrap_pipe(sys.stdin.buffer)))
    elif os.path.exists(path) and not os.path.isdir(path):
        if os.path.isfile(path) and not path.startswith(("/dev/std", "/dev/fd/", "/proc/")):
            yield FileEntry(source, partial(open, path, "rb"), False, os.path.abspath(path), os.path.getsize(path))
        else:
            yield FileEntry(source, partial(_open_pipe, path))
    elif path.lower().startswith(("http://", "https://")):
        yield from _list_pages(path, source)
    else:
        yield from _list_file_system(path, source)


@contextmanager
def open_location(location: str) -> Iterator[Any]:
    """Open the ``location`` of a :class:`FileEntry` for random access.

    Parameters
    ----------
    location : str
        An absolute path or an fsspec URL, which is never expanded as a pattern.

    Yields
    ------
    file-like
    """
    if "://" in location:
        import fsspec

        file_system, path = fsspec.url_to_fs(location, use_listings_cache=False)
        open_stream = partial(file_system.open, path, "rb")
    else:
        open_stream = partial(open, location, "rb")
    with open_stream() as stream:
        yield stream


@contextmanager
def translate_read_errors(source: str, url: str = "") -> Iterator[None]:
    """Convert the errors of decompressors and remote file systems to ``InputError``.

    Parameters
    ----------
    source : str
        The file's name in messages.
    url : str, optional
        The URL as typed, whose secrets are removed from the message.
    """
    try:
        yield
    except (FoldlineError, MemoryError):
        raise
    except FileNotFoundError:
        raise InputError("there is no such file", source=source) from None
    except Exception as error:
        cause = remove_secrets(str(getattr(error, "strerror", None) or error), url)
        # A traceback prints the chained error, which may repeat the URL.
        raise InputError(f"it cannot be read: {cause}", source=source) from (None if "://" in source else error)


@contextmanager
def _open_pipe(path: str) -> Iterator[Any]:
    with open(path, "rb") as stream:
        yield wrap_pipe(stream)


def _list_pages(url: str, source: str) -> Iterator[FileEntry]:
    from foldline.formats.io.downloads import iter_pages

    with translate_read_errors(source, url):
        for page_number, body in enumerate(iter_pages(url), 1):
            page_source = source if page_number == 1 else f"{source}#page={page_number}"
            yield FileEntry(page_source, partial(nullcontext, body))


def _list_file_system(path: str, source: str) -> Iterator[FileEntry]:
    import fsspec

    protocol = path.partition("://")[0]
    _check_credentials(path, source)
    with translate_read_errors(source, path):
        file_system, root = fsspec.url_to_fs(path, use_listings_cache=False)
        is_directory = bool(path) and file_system.isdir(root)
        sources = {}
        if is_directory:
            details = file_system.find(root, detail=True)
            for name in sorted(details):
                relative_name = name.removeprefix(root).lstrip("/")
                if not name.endswith("/") and not SYSTEM_FILE_PATTERN.search(relative_name):
                    sources[name] = f"{source.rstrip('/')}/{relative_name}"
        elif path and file_system.isfile(root):
            details = {root: file_system.info(root)}
            sources[root] = source
        else:
            details = file_system.glob(root, detail=True) if path else {}
            sources = {name: name for name in sorted(details) if file_system.isfile(name)}
        if not sources:
            raise InputError("the directory is empty" if is_directory else "there is no such file", source=source)
        sizes = {name: details[name]["size"] or 0 for name in sources}
        for name, open_stream in zip(sources, _iter_openers(file_system, sizes), strict=True):
            if "file" in file_system.protocol:
                location = name
            elif protocol in _PASSWORD_PROTOCOLS or protocol == "memory" or "::" in path:
                location = None
            else:
                location = file_system.unstrip_protocol(name)
            yield FileEntry(sources[name], open_stream, is_directory, location, sizes[name])


def _check_credentials(url: str, source: str) -> None:
    """Reject a password that fsspec would parse as part of a host or bucket name, and so send to the network."""
    for link in _CHAIN_SEPARATOR.split(url):
        protocol = link.partition("://")[0]
        credentials = split_credentials(link)[1]
        if ":" in credentials and protocol not in _PASSWORD_PROTOCOLS:
            hint = "give the credentials in that protocol's environment variables or configuration file"
            raise InputError(f"a URL of the protocol {protocol!r} cannot hold a password", source=source, hint=hint)
        if re.search(r"[/?#]", credentials):
            raise InputError(f"a password in a {protocol} URL cannot contain '/', '?' or '#'", source=source)


def _iter_openers(file_system: Any, sizes: dict[str, int]) -> Iterator[Callable[[], Any]]:
    """Yield a function that opens each file. Small remote files are fetched in batches, to save round trips."""
    names = list(sizes)
    if "file" in file_system.protocol:
        for name in names:
            yield partial(open, name, "rb")
        return
    for start in range(0, len(names), _FETCH_BATCH_SIZE):
        batch = names[start : start + _FETCH_BATCH_SIZE]
        small_names = [name for name in batch if sizes[name] < _MAX_PREFETCH_BYTES]
        results = file_system.cat_ranges(small_names, None, None, on_error="return")
        contents = dict(zip(small_names, results, strict=True))
        for name in batch:
            data = contents.get(name)
            yield partial(io.BytesIO, data) if isinstance(data, bytes) else partial(file_system.open, name, "rb")
