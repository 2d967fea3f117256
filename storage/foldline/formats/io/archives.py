"""Decompression and archives: streamed within limits, and never unpacked to disk."""

import bz2
import gzip
import io
import logging
import lzma
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from foldline.formats.io.locations import SYSTEM_FILE_PATTERN, translate_read_errors
from foldline.schemas.errors import InputError

MAX_MEMBERS = 2_000_000
MAX_NESTING_DEPTH = 4
MAX_EXPANSION_RATIO = 200
EXPANSION_ALLOWANCE_BYTES = 32 << 20
MAX_BUFFERED_BYTES = 1 << 30
"""The limit on a file that needs random access but comes from a pipe, a download or an archive."""
CHUNK_BYTES = 256 << 10
ZIP_MAGIC = b"PK\3\4"

_MIN_HEAD_BYTES = 16 << 10
_ZIP_NAME_OFFSET = 30
_OFFICE_MEMBERS = (b"[Content_Types].xml", b"_rels/", b"docProps/", b"xl/", b"word/", b"mimetype")
_ZIP_DOCUMENT_SUFFIXES = (".xlsx", ".docx", ".ods", ".odt", ".npz")

logger = logging.getLogger("foldline")


def _open_zstandard(stream: Any) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(stream, "zstd")


_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": _open_zstandard,
    # pzstd starts with a skippable frame, which has 16 magic numbers.
    **{bytes([0x50 + variant]) + b"\x2a\x4d\x18": _open_zstandard for variant in range(16)},
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
}
_COMPRESSION_MAGIC = tuple(_DECOMPRESSORS)


class UnpackedFile(NamedTuple):
    """A file that is neither compressed nor an archive. ``stream`` continues after ``head``."""

    source: str
    head: bytes
    stream: Any
    is_member: bool


@dataclass
class ExpansionLimiter:
    """Enforces the limits on one file, including everything that is packed in it."""

    source: str
    max_bytes: int | None = None
    stored_bytes: int = 0
    expanded_bytes: int = 0
    member_count: int = 0

    def add_stored_bytes(self, size: int) -> None:
        """Count bytes that were read from the file itself."""
        self.stored_bytes += size

    def add_expanded_bytes(self, size: int) -> None:
        """Count bytes that a decompressor produced."""
        self.expanded_bytes += size
        if self.max_bytes is not None and self.expanded_bytes > self.max_bytes:
            raise InputError(f"it expands to more than the limit of {self.max_bytes:,} bytes", source=self.source)
        if self.expanded_bytes > EXPANSION_ALLOWANCE_BYTES + MAX_EXPANSION_RATIO * self.stored_bytes:
            cause = f"it expands to more than {MAX_EXPANSION_RATIO} times its size"
            raise InputError(cause, source=self.source, hint="if it is valid, decompress it first")

    def add_members(self, count: int) -> None:
        """Count an archive's members."""
        self.member_count += count
        if self.member_count > MAX_MEMBERS:
            raise InputError(f"it holds more than {MAX_MEMBERS:,} files", source=self.source, hint="split it")


def unpack_stream(source: str, stream: Any, is_member: bool, max_bytes: int | None = None) -> Iterator[UnpackedFile]:
    """Remove all layers of compression and archiving, which are detected by content.

    Parameters
    ----------
    source : str
        The file's name in messages.
    stream : file-like
        Its bytes.
    is_member : bool
        It was listed in a directory.
    max_bytes : int, optional
        A limit on the decompressed size.

    Yields
    ------
    UnpackedFile
        Each must be read before the next is requested.
    """
    limiter = ExpansionLimiter(source, max_bytes)
    counted_stream = _CountingReader(source, stream, limiter.add_stored_bytes, stream.seekable())
    yield from _unpack_layers(source, counted_stream, is_member, limiter, depth=0)


def is_packed(head: bytes, source: str) -> bool:
    """Return whether a file that starts with ``head`` is compressed or an archive."""
    return head.startswith(_COMPRESSION_MAGIC) or _is_zip_archive(head, source) or _is_tar_archive(head)


def make_seekable(source: str, head: bytes, stream: Any) -> Any:
    """Return a seekable stream of all of a file's bytes, buffering them in memory if necessary.

    Parameters
    ----------
    source : str
        The file's name in messages.
    head : bytes
        What has been read from ``stream``.
    stream : file-like
        The remainder.

    Returns
    -------
    file-like
    """
    if stream.seekable():
        stream.seek(0)
        return stream
    buffer = io.BytesIO()
    chunk = head
    while chunk:
        buffer.write(chunk)
        if buffer.tell() > MAX_BUFFERED_BYTES:
            raise InputError("it is over 1 GB, too large to read from a pipe or archive", source=source)
        chunk = stream.read(CHUNK_BYTES)
    buffer.seek(0)
    return buffer


def open_zip(stream: Any, source: str, max_bytes: int | None = None) -> zipfile.ZipFile:
    """Open a zip file, after checking its declared sizes against the limits.

    Parameters
    ----------
    stream : file-like
        A seekable stream.
    source : str
        The file's name in messages.
    max_bytes : int, optional
        A limit on the decompressed size.

    Returns
    -------
    zipfile.ZipFile
    """
    archive = zipfile.ZipFile(stream)
    limiter = ExpansionLimiter(source, max_bytes)
    limiter.add_stored_bytes(sum(entry.compress_size for entry in archive.infolist()))
    limiter.add_expanded_bytes(sum(entry.file_size for entry in archive.infolist()))
    return archive


def _is_tar_archive(head: bytes) -> bool:
    return head[257:263] in (b"ustar\0", b"ustar ")


def _is_zip_archive(head: bytes, source: str) -> bool:
    """Office documents and NumPy's ``.npz`` are zip files too, but have readers of their own."""
    if not head.startswith(ZIP_MAGIC) or source.lower().endswith(_ZIP_DOCUMENT_SUFFIXES):
        return False
    name_length = int.from_bytes(head[26:28], "little")
    first_name = head[_ZIP_NAME_OFFSET : _ZIP_NAME_OFFSET + name_length]
    return not (first_name.startswith(_OFFICE_MEMBERS) or first_name.endswith(b".npy"))


def _read_head(stream: Any) -> bytes:
    """Read enough to detect the format. One complete FASTA record is enough, so that a slow pipe is not awaited."""
    head: bytes = stream.read(CHUNK_BYTES)
    while len(head) < _MIN_HEAD_BYTES and not (head.lstrip().startswith(b">") and b"\n>" in head.lstrip()):
        chunk = stream.read(CHUNK_BYTES)
        if not chunk:
            break
        head += chunk
    return head


def _unpack_layers(
    source: str, stream: Any, is_member: bool, limiter: ExpansionLimiter, depth: int
) -> Iterator[UnpackedFile]:
    head = _read_head(stream)
    if not is_packed(head, source):
        yield UnpackedFile(source, head, stream, is_member)
        return
    if depth == MAX_NESTING_DEPTH:
        raise InputError(f"it is packed more than {MAX_NESTING_DEPTH} layers deep", source=source)
    with translate_read_errors(source):
        for magic, open_decompressor in _DECOMPRESSORS.items():
            if head.startswith(magic):
                decompressor = open_decompressor(PrefixedReader(head, stream))
                decompressed = _CountingReader(source, decompressor, limiter.add_expanded_bytes)
                yield from _unpack_layers(source, decompressed, is_member, limiter, depth + 1)
                return
        is_zip = _is_zip_archive(head, source)
        iter_members = _iter_zip_members if is_zip else _iter_tar_members
        for name, member in iter_members(source, head, stream, limiter):
            if SYSTEM_FILE_PATTERN.search(name):
                continue
            member_source = f"{source}/{name.encode(errors='replace').decode().removeprefix('./')}"
            member_stream = _CountingReader(member_source, member, limiter.add_expanded_bytes if is_zip else None)
            yield from _unpack_layers(member_source, member_stream, True, limiter, depth + 1)


def _iter_zip_members(source: str, head: bytes, stream: Any, limiter: ExpansionLimiter) -> Iterator[tuple[str, Any]]:
    with open_zip(make_seekable(source, head, stream), source) as archive:
        limiter.add_members(len(archive.infolist()))
        for entry in archive.infolist():
            if not entry.is_dir():
                with archive.open(entry) as member:
                    yield entry.filename, member


def _iter_tar_members(source: str, head: bytes, stream: Any, limiter: ExpansionLimiter) -> Iterator[tuple[str, Any]]:
    complete_stream: Any = PrefixedReader(head, stream)
    with tarfile.open(fileobj=complete_stream, mode="r|", bufsize=1 << 15) as archive:
        for entry in iter(archive.next, None):
            limiter.add_members(1)
            archive.members.clear()  # type: ignore[attr-defined]  # TarFile would keep every header in memory
            if entry.isfile() and not entry.issparse():
                yield entry.name, archive.extractfile(entry)
            elif not entry.isdir():
                logger.warning("%s: skipped %r, which is not a regular file", source, entry.name)
        # tarfile takes a missing or corrupt header for the end of the archive, after which only zeros are valid.
        is_complete = archive.fileobj.tell() == archive.offset + tarfile.BLOCKSIZE
        for chunk in iter(lambda: archive.fileobj.read(CHUNK_BYTES), b""):
            is_complete = is_complete and not chunk.strip(b"\0")
    if not is_complete:
        raise InputError("the archive is truncated or corrupt", source=source)


class _CountingReader(io.BufferedIOBase):
    """Reports the size of each read to a callback, and names the file when a read fails."""

    def __init__(
        self, source: str, stream: Any, count_bytes: Callable[[int], None] | None, is_seekable: bool = False
    ) -> None:
        self._source = source
        self._stream = stream
        self._count_bytes = count_bytes
        self._is_seekable = is_seekable

    @property
    def is_paused(self) -> bool:
        return bool(getattr(self._stream, "is_paused", False))

    def read(self, size: int | None = -1) -> bytes:
        with translate_read_errors(self._source):
            data: bytes = self._stream.read(size)
        if self._count_bytes:
            self._count_bytes(len(data))
        return data

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._is_seekable

    def seek(self, offset: int, whence: int = 0) -> int:
        return int(self._stream.seek(offset, whence))


class PrefixedReader(io.BufferedIOBase):
    """A stream with the bytes that were already read from it put back. Only its last read is short."""

    def __init__(self, head: bytes, stream: Any) -> None:
        self._head = io.BytesIO(head)
        self._stream = stream

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        data = self._head.read(size)
        if size is None or size < 0:
            return data + bytes(self._stream.read())
        while len(data) < size:
            chunk = self._stream.read(size - len(data))
            if not chunk:
                break
            data += chunk
        return data
