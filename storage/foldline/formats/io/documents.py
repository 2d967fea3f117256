"""Files as text, in blocks of complete records."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import webencodings

from foldline.formats.io.archives import CHUNK_BYTES, make_seekable, unpack_stream
from foldline.formats.io.locations import (
    FileEntry,
    InMemoryFile,
    Location,
    format_location,
    list_files,
    translate_read_errors,
)
from foldline.schemas.errors import InputError

BLOCK_BYTES = 2 << 20
MAX_RECORD_BYTES = 16 << 20
"""The limit on one FASTA record or one line of a table."""
MAX_DOCUMENT_BYTES = 128 << 20
"""The limit on text that cannot be split into records, such as one alignment."""

_PREVIEW_BYTES = 16 << 10
_PACKAGING_SUFFIXES = re.compile(r"(\.(gz|bgz|bz2|xz|zst))*(#page=[0-9]+)?$", re.IGNORECASE)
_ENTRY_TERMINATOR = re.compile(r"^\0(?!\0)", re.MULTILINE)


class Block(NamedTuple):
    """Complete records of a file, as text whose first line has the number ``line``. It can be sent to a worker."""

    source: str
    text: str
    line: int = 1


@dataclass
class Document:
    """One decompressed file. It can be read once, before the next is requested.

    Attributes
    ----------
    source : str
        Its name in messages.
    head : bytes
        Its first bytes.
    stream : file-like
        The bytes after ``head``.
    is_member : bool
        It is in a directory or archive, so it may be unrelated to the job.
    max_bytes : int or None
        A limit on the decompressed size of a format with internal compression.
    """

    source: str
    head: bytes
    stream: Any
    is_member: bool = False
    max_bytes: int | None = None

    @property
    def suffix(self) -> str:
        """The file name's extension, in lower case, ignoring those of compression."""
        return get_suffix(self.source)

    def get_preview(self) -> str:
        """Return the text that the file starts with, for format detection."""
        return self._preview

    @cached_property
    def _preview(self) -> str:
        text: str = webencodings.decode(self.head[:_PREVIEW_BYTES], "utf-8")[0]
        return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text

    def open_seekable(self) -> Any:
        """Return a seekable stream of all the bytes, for a format that needs random access."""
        return make_seekable(self.source, self.head, self.stream)

    def iter_blocks(self, record_start: str | None = None, max_bytes: int = MAX_DOCUMENT_BYTES) -> Iterator[Block]:
        """Read the text in blocks of about ``BLOCK_BYTES``, or less where the writer of a pipe pauses.

        Parameters
        ----------
        record_start : str, optional
            What the first line of a record starts with. Blocks begin only at such lines. Without it, the text is
            one block.
        max_bytes : int, optional
            The limit on one record.

        Yields
        ------
        Block
            At least one, even for an empty file.
        """
        separator = None if record_start is None else "\n" + record_start
        block_size = min(BLOCK_BYTES, max_bytes // 2)
        pieces: list[str] = []
        size = 0
        line = 1
        for piece, is_paused in self._iter_text():
            if separator and (is_paused or size > block_size):
                # The separator may span two pieces.
                piece = "".join(pieces[-1:]) + piece
                del pieces[-1:]
                boundary = piece.rfind(separator) + 1
                if boundary:
                    text = "".join([*pieces, piece[:boundary]])
                    yield Block(self.source, text, line)
                    line += text.count("\n")
                    pieces = []
                    piece = piece[boundary:]
                size = sum(map(len, pieces))
            pieces.append(piece)
            size += len(piece)
            if size > max_bytes:
                if separator:
                    text = "".join(pieces)
                    line += text.count("\n", 0, text.rfind(separator) + 1)
                cause = f"one record is over the limit of {max_bytes >> 20} MB"
                raise InputError(cause, source=self.source, line=line, hint="is this the right file?")
        yield Block(self.source, "".join(pieces), line)

    def _iter_text(self) -> Iterator[tuple[str, bool]]:
        """Yield decoded pieces, each with whether the stream is a pipe that has no more data for now."""
        chunks = chain([self.head], iter(partial(self.stream.read, CHUNK_BYTES), b""))
        newline_decoder = io.IncrementalNewlineDecoder(None, translate=True)
        for piece in webencodings.iter_decode(chunks, "utf-8", errors="backslashreplace")[0]:
            if "\0" in piece:
                piece = _ENTRY_TERMINATOR.sub("", piece)  # MMseqs2 and ffindex end each database entry with one
            if "\0" in piece:
                raise InputError("it is not UTF-8 text: it holds zero bytes", source=self.source)
            yield newline_decoder.decode(piece), getattr(self.stream, "is_paused", False)
        yield newline_decoder.decode("", final=True), False


def get_file_name(source: str) -> str:
    """Return a file's name, without its directories and its compression suffixes.

    Examples
    --------
    >>> get_file_name("set.tar/a/P1.pssm.gz")
    'P1.pssm'
    """
    return _PACKAGING_SUFFIXES.sub("", source.replace("\\", "/").rpartition("/")[2], count=1)


def get_suffix(source: str) -> str:
    """Return a file's extension in lower case, ignoring its compression suffixes.

    Examples
    --------
    >>> get_suffix("P1.PSSM.gz")
    '.pssm'
    """
    return os.path.splitext(get_file_name(source))[1].lower()


def get_stem(source: str) -> str:
    """Return a file's name without its extensions of format and compression, as one word.

    Examples
    --------
    >>> get_stem("data/my train.csv.gz")
    'my_train'
    """
    return "_".join(os.path.splitext(get_file_name(source))[0].split())


def iter_documents(location: Location | InMemoryFile) -> Iterator[Document]:
    """Open each file at a location, in a fixed order, including the members of archives.

    Parameters
    ----------
    location : path-like or InMemoryFile
        A file, directory, glob pattern or URL, or ``-`` for standard input.

    Yields
    ------
    Document
    """
    max_bytes = location.max_bytes if isinstance(location, InMemoryFile) else None
    url = location if isinstance(location, str) else ""
    for entry in list_files(location):
        yield from unpack_entry(entry, url, max_bytes)


def unpack_entry(entry: FileEntry, url: str = "", max_bytes: int | None = None) -> Iterator[Document]:
    """Open one listed file, or each member if it is an archive.

    Parameters
    ----------
    entry : FileEntry
        The file.
    url : str, optional
        The URL as typed, whose secrets are removed from messages.
    max_bytes : int, optional
        A limit on the decompressed size.

    Yields
    ------
    Document
    """
    with translate_read_errors(entry.source, url), entry.open_stream() as stream:
        for unpacked in unpack_stream(entry.source, stream, entry.is_member, max_bytes):
            yield Document(*unpacked, max_bytes)


def read_text(location: Location | InMemoryFile) -> str:
    """Read a single file as text.

    Parameters
    ----------
    location : path-like or InMemoryFile
        A file or URL, which may be compressed.

    Returns
    -------
    str
        The text, with ``\\n`` as line ends.
    """
    with closing(iter_documents(location)) as documents:  # type: ignore[type-var]
        document = next(documents, None)
        text = None if document is None else next(document.iter_blocks()).text
        if text is None or next(documents, None) is not None:
            raise InputError("it must be a single file", source=format_location(location))
    return text
