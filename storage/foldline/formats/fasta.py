"""FASTA files of proteins."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from foldline.formats.annotation_lines import (
    MAX_ANNOTATION_SYMBOLS,
    is_annotation,
    is_secondary_structure,
    split_annotations,
)
from foldline.formats.header_labels import extract_header_labels
from foldline.formats.io.documents import Block, get_suffix
from foldline.formats.records import ParseOptions, SequenceRecords
from foldline.formats.residues import (
    MAX_SHORT_PEPTIDE_LENGTH,
    SequenceContext,
    is_prose,
    parse_plain_sequence,
    parse_sequence,
)
from foldline.schemas.errors import InputError

NUCLEOTIDE_SUFFIXES = (".fna", ".ffn", ".frn")
COMMENT_PATTERN = re.compile(r"^[^\S\n]*([;#]|```).*", re.MULTILINE)
HEADER_PATTERN = re.compile(r"^(?:[^\S\n]|\ufeff)*>", re.MULTILINE)

_SAMPLED_RECORD_COUNT = 3
_INDENTED_HEADER = re.compile(r"^(?:[^\S\n]|\ufeff)+>", re.MULTILINE)
_HEADING = re.compile(r"\s*(fold|type|class|(super)?family|group|cluster)\s*\(\s*\d+\s*\)", re.IGNORECASE)
_SEQUENCE_LINE = re.compile(
    r"""^[^\S\n]*(?:[0-9]+[^\S\n]+)?(
        [AC-IK-NP-TV-Y]{3,} | [ac-ik-np-tv-y]{12,} | [A-Z]{30,} | [a-z]{30,}
        | (?:[AC-IK-NP-Z][^\S\n]*){16,} | (?:[ac-ik-np-z][^\S\n]*){20,}
        | (?:[A-Z]{10}[^\S\n]+)+[A-Z]{1,10} | (?:[a-z]{10}[^\S\n]+)+[a-z]{1,10}
    )\*?(?:[^\S\n]+[0-9]+)?[^\S\n]*$""",
    re.MULTILINE | re.VERBOSE,
)


class RawRecord(NamedTuple):
    """A FASTA record whose body has not been interpreted."""

    id: str
    description: str
    body: str
    line: int


def split_records(block: Block) -> Iterator[RawRecord]:
    """Split FASTA-style text into records. A title above the first is skipped.

    Parameters
    ----------
    block : Block
        The text.

    Yields
    ------
    RawRecord
        Text with no header, and a sequence above the first header, have an empty id.
    """
    preamble, parts = _split_at_headers(block.text)
    orphan_line = _find_orphan_line(preamble, has_records=bool(parts))
    if orphan_line is not None:
        yield RawRecord("", "", preamble, block.line + orphan_line)
    line = block.line + preamble.count("\n")
    for part in parts:
        header, _, body = part.partition("\n")
        record_id, description, *_ = [*header.split(None, 1), "", ""]
        yield RawRecord(record_id, description.rstrip(), body, line)
        line += part.count("\n") + 1


def parse_fasta(block: Block, options: ParseOptions = ParseOptions()) -> SequenceRecords:  # noqa: B008
    """Parse FASTA text, including labels in its headers and annotation lines below its sequences.

    Parameters
    ----------
    block : Block
        Complete records.
    options : ParseOptions, optional
        How to read ambiguous sequences.

    Returns
    -------
    SequenceRecords

    Examples
    --------
    >>> records = parse_fasta(Block("a.fasta", "My proteins\\n> P1 a kinase\\nmk-v*l\\nA*\\n>P2\\nMK8"))
    >>> records.ids, records.descriptions, records.sequences
    (['P1'], ['a kinase'], [b'MKVXLA'])
    >>> print(*records.errors)
    a.fasta, line 6, record 'P2': the digit '8' in 'MK8' is not a residue
    """
    records = SequenceRecords(block.source)
    preamble, parts = _split_at_headers(block.text)
    orphan_line = _find_orphan_line(preamble, has_records=bool(parts))
    if orphan_line is not None:
        records.append_error(_make_missing_id_error(), "", block.line + orphan_line)
    parser = _IrregularRecordParser(records, parts, options)
    is_annotated = any(map(_may_be_annotated, parts[:_SAMPLED_RECORD_COUNT]))
    line = block.line + preamble.count("\n")
    for part in parts:
        header, _, body = part.partition("\n")
        words = header.split(None, 1)
        sequence = parse_plain_sequence(body)
        # A line break in the middle of the body may separate a sequence from its annotation.
        middle = (len(body) - 1) >> 1
        if (
            sequence
            and words
            and not is_annotated
            and (body[middle] != "\n" or len(set(body[middle:].strip())) > MAX_ANNOTATION_SYMBOLS + 1)
        ):
            records.ids.append(words[0])
            records.descriptions.append(words[1].rstrip() if len(words) == 2 else "")
            records.sequences.append(sequence)
            records.lines.append(line)
            # All that was removed from a body that ends in a letter is its line breaks.
            line += (len(body) - len(sequence) if body[-1].isalpha() else body.count("\n")) + 2
        else:
            parser.parse_record(header, body, line)
            line += part.count("\n") + 1
    records.line_count = line - block.line - 1 if parts else block.text.count("\n")
    records.set_labels(parser.annotations_by_row)
    extract_header_labels(records)
    return records


def _split_at_headers(text: str) -> tuple[str, list[str]]:
    """Return the text above the first header, after one added line break, and each record without its ``>``."""
    text = "\n" + text
    preamble, *parts = text.split("\n>")
    if ">" in preamble or any(">" in part[part.find("\n") :] for part in parts if ">" in part):
        preamble, *parts = _INDENTED_HEADER.sub(">", text).split("\n>")
    return preamble, parts


def _find_orphan_line(preamble: str, has_records: bool) -> int | None:
    """Return the index of the first line above the first header that is data and not a title."""
    match = _SEQUENCE_LINE.search(preamble)
    if not match and not has_records:
        match = re.search(r"\S", preamble)
    return preamble.count("\n", 1, match.start()) if match else None


def _may_be_annotated(part: str) -> bool:
    body = part.partition("\n")[2]
    lines = body.split()
    return bool(split_annotations(body)[1]) or _ends_in_annotation(lines) or is_secondary_structure("".join(lines))


def _ends_in_annotation(lines: list[str]) -> bool:
    return len(lines) == 2 and len(lines[1]) >= 10 and is_annotation(lines[1]) and not is_annotation(lines[0])


def _make_missing_id_error() -> InputError:
    return InputError("this record has no id", hint="a FASTA record starts with a line such as '>P69905'")


class _IrregularRecordParser:
    """Parses the records of a block that are not plain. The block's other records resolve what is ambiguous."""

    def __init__(self, records: SequenceRecords, parts: list[str], options: ParseOptions) -> None:
        self.annotations_by_row: dict[int, dict[str, str]] = {}
        self._records = records
        self._parts = parts
        self._options = options

    def parse_record(self, header: str, body: str, line: int) -> None:
        """Append the record, or else its error."""
        record_id, description, *_ = [*header.split(None, 1), "", ""]
        try:
            if not record_id:
                raise _make_missing_id_error()
            is_states = record_id.endswith((":secstr", ":disorder")) or is_secondary_structure("".join(body.split()))
            if is_states and not self._options.is_protein:
                hint = "give it as `ss`, `dssp` or `residue_labels`, or set `molecule=protein` if it is a protein"
                raise InputError("this is a string of per-residue states, not a protein", hint=hint)
            if get_suffix(self._records.source) in NUCLEOTIDE_SUFFIXES:
                header += " DNA"
            body, annotations = self._split_annotations(body)
            sequence = parse_plain_sequence(body)
            if not sequence:
                body = self._remove_heading(COMMENT_PATTERN.sub("", body), line + 1)
                sequence = parse_sequence(body, self._get_context(body), self._records.notices, header, line + 1)
        except InputError as error:
            self._records.append_error(error, record_id, line)
            return
        if annotations:
            names = ["annotation", *(f"annotation_{number}" for number in range(2, len(annotations) + 1))]
            self.annotations_by_row[len(self._records)] = dict(zip(names, annotations, strict=True))
            self._records.notices["Records with a per-residue line, read as the label 'annotation'"] += 1
        self._records.append_record(record_id, description.rstrip(), sequence, line)

    def _split_annotations(self, body: str) -> tuple[str, list[str]]:
        sequence_text, annotations = split_annotations(body)
        lines = body.split()
        if annotations:
            # A wrapped sequence may end in a low-complexity line of full width.
            is_wrapped = len(lines[0]) in self._wrap_widths and not re.search(r"[^A-Za-z.-]", annotations[0])
            return (body, []) if is_wrapped else (sequence_text, annotations)
        if _ends_in_annotation(lines) and (
            len(lines[1]) > len(lines[0]) or is_secondary_structure(lines[1]) or self._is_mostly_annotated
        ):
            raise InputError(f"the annotation line has {len(lines[1]):,} symbols for {len(lines[0]):,} residues")
        return body, []

    def _remove_heading(self, body: str, first_line: int) -> str:
        """Report a last line such as ``FOLD(2)``. It belongs to no record, so the record above it is valid."""
        lines = body.split("\n")
        last_index = max((index for index, line in enumerate(lines) if re.search(r"\w", line)), default=0)
        last_line = lines[last_index].strip()
        above = "".join(line.strip() for line in lines[:last_index])
        is_words = (" " in last_line or last_line.istitle()) and not last_line.isupper()
        is_text = is_words and above.isupper() and " " not in above and is_prose(last_line, above)
        if not above or not (is_text or _HEADING.match(last_line)):
            return body
        cause = f"{last_line[:60]!r} stands between records, and is neither a header nor a sequence"
        self._records.append_error(InputError(cause), "", first_line + last_index)
        return "\n".join(lines[:last_index])

    def _get_context(self, body: str) -> SequenceContext:
        return SequenceContext(
            is_protein=self._options.is_protein,
            is_aligned="." in body and self._is_aligned,
            allows_short_peptides=len(body) < 10 and self._allows_short_peptides,
        )

    @cached_property
    def _bodies(self) -> list[str]:
        return [part.partition("\n")[2] for part in self._parts]

    @cached_property
    def _multiline_bodies(self) -> list[tuple[int, bool]]:
        """For each body of several lines: the width of its first line, and whether it ends in annotations."""
        bodies = (body for body in self._bodies if "\n" in body.strip())
        return [(len(body.split()[0]), bool(split_annotations(body)[1])) for body in bodies]

    @cached_property
    def _is_mostly_annotated(self) -> bool:
        return 2 * sum(is_annotated for _, is_annotated in self._multiline_bodies) >= len(self._multiline_bodies) > 0

    @cached_property
    def _wrap_widths(self) -> set[int]:
        annotated_count = sum(is_annotated for _, is_annotated in self._multiline_bodies)
        if self._is_mostly_annotated and annotated_count > 1:
            return set()
        return {width for width, is_annotated in self._multiline_bodies if not is_annotated and width >= 50}

    @cached_property
    def _is_aligned(self) -> bool:
        rows = ["".join(body.split()) for body in self._bodies]
        text = "\n".join(rows)
        if len(set(map(len, rows))) > 1 or "*" in text or all(re.search(r"[A-Z]\.$", row) for row in rows):
            return False
        return len(rows) > 2 or "-" in text or ".." in text

    @cached_property
    def _allows_short_peptides(self) -> bool:
        others = [text for text in map(str.strip, self._bodies) if text not in ("", "NA", "NAN")]
        return not others or min(map(len, others)) <= MAX_SHORT_PEPTIDE_LENGTH
