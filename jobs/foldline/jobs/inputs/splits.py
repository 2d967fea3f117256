"""Sequence files as splits: parts that can be read independently, in this process or on a worker."""

import io
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import xxhash

from foldline.formats.bare_sequences import parse_bare_sequences
from foldline.formats.fasta import HEADER_PATTERN, parse_fasta
from foldline.formats.flat_files import read_uniprot_xml
from foldline.formats.io.archives import CHUNK_BYTES
from foldline.formats.io.documents import MAX_RECORD_BYTES, Block, Document, get_stem, unpack_entry
from foldline.formats.io.locations import FileEntry, InMemoryFile, list_files, open_location, translate_read_errors
from foldline.formats.records import ParseOptions, SequenceRecords
from foldline.formats.sequence_formats import FASTA, SequenceFormat, TextFormat, detect_sequence_format
from foldline.formats.sequence_tables import parse_sequence_tables
from foldline.formats.tables import convert_to_table, read_table
from foldline.jobs.inputs.label_values import normalize_labels, rename_reserved_labels
from foldline.jobs.inputs.reader import InputReader, is_file_source
from foldline.schemas.errors import InputError

SPLIT_BYTES = 4 << 20

_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")
_RECORD_BOUNDARY = b"\n>"
_FINGERPRINT_BYTES = 16 << 10


class Split(ABC):
    """A part of a sequence file. It can be pickled.

    Attributes
    ----------
    size : int
        The approximate size of its input, in bytes.
    continues_previous : bool
        Its line numbers count from its own start. The file's are greater by the ``line_count`` of the splits
        since the last one that does not continue.
    """

    size: int
    continues_previous: bool = False

    @abstractmethod
    def read(self) -> SequenceRecords:
        """Parse the records, with their labels in stored form."""


@dataclass
class _ParsedSplit(Split):
    """Records of a format that must be read in sequence, such as a table."""

    records: SequenceRecords

    def __post_init__(self) -> None:
        self.size = sum(map(len, self.records.sequences))

    def read(self) -> SequenceRecords:
        return self.records


@dataclass
class _TextSplit(Split):
    """A block of text that the driver has read, and decompressed, but not parsed."""

    block: Block
    parse: Callable[[Block, ParseOptions], SequenceRecords]
    options: ParseOptions
    constant_labels: Mapping[str, str]

    def __post_init__(self) -> None:
        self.size = len(self.block.text)

    def read(self) -> SequenceRecords:
        return _finalize_labels(self.parse(self.block, self.options), self.constant_labels)


@dataclass
class _ByteRangeSplit(Split):
    """The records of an uncompressed FASTA file whose ``>`` lies in the bytes from ``start`` to ``stop``."""

    source: str
    location: str
    start: int
    stop: int
    fingerprint: tuple[int, int]
    """The file's size and the hash of its first bytes, because a worker may have another file at that path."""
    options: ParseOptions
    constant_labels: Mapping[str, str]

    def __post_init__(self) -> None:
        self.size = self.stop - self.start
        self.continues_previous = self.start > 0

    def read(self) -> SequenceRecords:
        with translate_read_errors(self.source), open_location(self.location) as stream:
            head = stream.read(_FINGERPRINT_BYTES)
            if (stream.seek(0, os.SEEK_END), xxhash.xxh3_64_intdigest(head)) != self.fingerprint:
                raise InputError("it changed while it was being read", source=self.source)
            data = self._read_records(stream)
        block = next(Document(self.source, data, io.BytesIO()).iter_blocks())
        return _finalize_labels(parse_fasta(block, self.options), self.constant_labels)

    def _read_records(self, stream: Any) -> bytes:
        stream.seek(max(self.start - 1, 0))
        data: bytes = stream.read(self.stop - max(self.start - 1, 0))
        if self.start:
            boundary = data.find(_RECORD_BOUNDARY)
            if boundary < 0:
                return b""
            data = data[boundary + 1 :]
        range_size = len(data)
        chunks: Iterator[bytes] = iter(lambda: stream.read(CHUNK_BYTES // 4), b"")
        for chunk in chunks:
            search_start = len(data) - 1
            data += chunk
            boundary = data.find(_RECORD_BOUNDARY, search_start)
            if boundary >= 0:
                return data[: boundary + 1]
            if len(data) - range_size > MAX_RECORD_BYTES:
                cause = f"the record at byte {self.stop:,} is over the limit of {MAX_RECORD_BYTES >> 20} MB"
                raise InputError(cause, source=self.source, hint="is this the right file?")
        return data


def iter_splits(
    reader: InputReader,
    sources: Iterable[Any],
    *,
    byte_ranges: bool = True,
    constant_labels: Mapping[str, str] | None = None,
    for_storage: bool = True,
) -> Iterator[Split]:
    """Divide sequence files into splits, lazily and in order.

    Parameters
    ----------
    reader : InputReader
        Gives the options, and receives the ignored files.
    sources : iterable
        Paths, URLs, in-memory files, mappings and DataFrames.
    byte_ranges : bool, default True
        Let a split of a large FASTA file read its own bytes. Otherwise each split carries its text.
    constant_labels : mapping of str to str, optional
        Labels to give to every record.
    for_storage : bool, default True
        Keep labels, and generate ids that are unique across files for records that have none. Otherwise such ids
        stay empty, and memory does not grow with the input.

    Yields
    ------
    Split
    """
    planner = _SplitPlanner(reader, byte_ranges, dict(constant_labels or {}), for_storage)
    for source in sources:
        if is_file_source(source):
            yield from planner.iter_file_splits(source)
        else:
            tables = convert_to_table(source, "variant" if reader.parse_options.wild_type else "sequence")
            yield from map(planner.wrap_records, parse_sequence_tables(tables, reader.parse_options))


@dataclass
class _SplitPlanner:
    reader: InputReader
    byte_ranges: bool
    constant_labels: dict[str, str]
    for_storage: bool
    id_counts: Counter[str] = field(default_factory=Counter)

    def iter_file_splits(self, source: Any) -> Iterator[Split]:
        """An annotation pipeline's directory has the same proteins in several formats, so FASTA and tables go first.

        Its other members are read, in a second pass, only if it has neither.
        """
        can_reopen = isinstance(source, InMemoryFile) or (os.fspath(source) != "-" and not _is_pipe(source))
        deferred_files = []
        has_primary_file = False
        for entry, document, sequence_format in self._iter_documents(source):
            if sequence_format is None:
                self.reader.ignored_files.append(document.source)
            elif document.is_member and can_reopen and sequence_format not in (FASTA, "table"):
                deferred_files.append(document.source)
            else:
                has_primary_file = True
                yield from self._iter_document_splits(entry, document, sequence_format)
        if has_primary_file or not deferred_files:
            self.reader.ignored_files += deferred_files
            return
        stems = set()
        for entry, document, sequence_format in self._iter_documents(source):
            if sequence_format is None:
                continue
            stem = document.source.rpartition("/")[0], get_stem(document.source)
            if stem in stems:  # AlphaFold DB has each model as both mmCIF and PDB
                self.reader.ignored_files.append(document.source)
            else:
                stems.add(stem)
                yield from self._iter_document_splits(entry, document, sequence_format)

    def wrap_records(self, records: SequenceRecords) -> Split:
        if not self.for_storage:
            records.labels = {}
            return _ParsedSplit(records)
        self._generate_ids(records)
        records.labels = rename_reserved_labels(records.labels, self.reader.renamed_labels)
        return _ParsedSplit(_finalize_labels(records, self.constant_labels))

    def _iter_documents(self, source: Any) -> Iterator[tuple[FileEntry, Document, SequenceFormat | None]]:
        max_bytes = source.max_bytes if isinstance(source, InMemoryFile) else None
        for entry in list_files(source):
            for document in unpack_entry(entry, source if isinstance(source, str) else "", max_bytes):
                yield entry, document, detect_sequence_format(document, self.reader.parse_options)

    def _iter_document_splits(
        self, entry: FileEntry, document: Document, sequence_format: SequenceFormat
    ) -> Iterator[Split]:
        options = self.reader.parse_options
        if sequence_format == "uniprot-xml":
            yield from map(self.wrap_records, read_uniprot_xml(document))
        elif not isinstance(sequence_format, TextFormat):
            yield from map(self.wrap_records, parse_sequence_tables(read_table(document), options))
        elif self.byte_ranges and sequence_format == FASTA and entry.location and _has_byte_ranges(entry, document):
            fingerprint = (entry.size, xxhash.xxh3_64_intdigest(document.head[:_FINGERPRINT_BYTES]))
            for start in range(0, entry.size, SPLIT_BYTES):
                stop = min(start + SPLIT_BYTES, entry.size)
                yield _ByteRangeSplit(
                    entry.source, entry.location, start, stop, fingerprint, options, self.constant_labels
                )
        else:
            for block in document.iter_blocks(sequence_format.record_start, sequence_format.max_record_bytes):
                if (
                    sequence_format == FASTA
                    and not block.text.startswith(">")
                    and not HEADER_PATTERN.search(block.text)
                ):
                    yield self.wrap_records(parse_bare_sequences(block, options))
                else:
                    yield _TextSplit(block, sequence_format.parse, options, self.constant_labels)

    def _generate_ids(self, records: SequenceRecords) -> None:
        """Derive ids from the file's name and the sequence, so that ingesting an edited file updates its proteins."""
        prefix = records.id_prefix or get_stem(records.source).removeprefix("the_")
        for row, record_id in enumerate(records.ids):
            if record_id and not records.id_prefix:
                continue
            generated_id = f"{prefix}_{record_id or xxhash.xxh3_64_hexdigest(records.sequences[row])}"
            self.id_counts[generated_id] += 1
            count = self.id_counts[generated_id]
            records.ids[row] = generated_id if count == 1 else f"{generated_id}_{count}"


def _is_pipe(path: Any) -> bool:
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _has_byte_ranges(entry: FileEntry, document: Document) -> bool:
    """Return whether a FASTA file is large, uncompressed, and has record boundaries that can be found in its bytes."""
    is_uncompressed = document.stream.seekable()
    has_boundaries = _RECORD_BOUNDARY in document.head and not document.head.startswith(_UTF16_MARKS)
    return bool(is_uncompressed and has_boundaries and entry.size > SPLIT_BYTES)


def _finalize_labels(records: SequenceRecords, constant_labels: Mapping[str, str]) -> SequenceRecords:
    records.labels = normalize_labels(records.labels, records.notices)
    for name, value in constant_labels.items():
        other_values = set(records.labels.get(name, ())) - {"", value}
        if other_values:
            cause = f"`set_label` makes {name} {value!r}, but the file gives it as {min(other_values)!r}"
            raise InputError(cause, source=records.source, hint="choose another name")
        records.labels[name] = [value] * len(records)
    return records
