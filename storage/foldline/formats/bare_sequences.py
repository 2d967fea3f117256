"""Sequences without FASTA headers, as users paste them: one or several, each optionally below a name."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from foldline.formats.annotation_lines import split_annotations
from foldline.formats.fasta import COMMENT_PATTERN
from foldline.formats.io.documents import Block
from foldline.formats.peptide_notation import convert_notation
from foldline.formats.records import ParseOptions, SequenceRecords
from foldline.formats.residues import SequenceContext, is_prose, parse_sequence
from foldline.schemas.errors import InputError

_STANDARD_WRAP_WIDTHS = (60, 70, 80)
_MAX_GENE_SYMBOL_LENGTH = 6
_LONG_SEQUENCE = re.compile(r"[A-Z]{20}|[a-z]{25}|[A-Za-z]{10}\s+[A-Za-z]{10}\s")
_NAME_AND_SEQUENCE = re.compile(r"(\S{1,30}?):?\s+([A-Z]{20,}\*?)")
_NUMBERED_LINE = re.compile(r"[0-9]+\s+[A-Za-z]+(\s+[A-Za-z]+)*\*?(\s+[0-9]+)?|([A-Za-z]{10}\s+)*[A-Za-z]+\s+[0-9]+")
_LISTING_LINE = re.compile(r"ORIGIN|//|[0-9\s]+")

_Line = tuple[int, str]


@dataclass
class _Entry:
    """A name, if there is one, and the lines below it."""

    name: str
    line: int
    lines: list[_Line] = field(default_factory=list)


def parse_bare_sequences(block: Block, options: ParseOptions = ParseOptions()) -> SequenceRecords:  # noqa: B008
    """Parse text that has no FASTA header.

    Lines are one sequence if they are numbered, wrapped at a regular width or below one name. Otherwise each line
    is a sequence.

    Parameters
    ----------
    block : Block
        The complete text.
    options : ParseOptions, optional
        How to read ambiguous sequences.

    Returns
    -------
    SequenceRecords
        A sequence without a name has an empty id.

    Examples
    --------
    >>> records = parse_bare_sequences(Block("text", "GLFDIVKK\\nKWKLFKKI\\n\\nmagainin_2\\nGIGKFLHSAKKF"))
    >>> records.ids, records.sequences
    (['', '', 'magainin_2'], [b'GLFDIVKK', b'KWKLFKKI', b'GIGKFLHSAKKF'])
    """
    records = SequenceRecords(block.source)
    context = SequenceContext(is_protein=options.is_protein)
    annotations_by_row = {}
    for entry in _iter_entries(block):
        for index, lines in enumerate(_group_lines(entry) or [[]]):
            record_id, description, *_ = [*entry.name.split(None, 1), "", ""] if index == 0 else ["", ""]
            line = entry.line if index == 0 else lines[0][0]
            try:
                if not lines:
                    # Without a sequence below it, the line is no name. Its own error says what is wrong with it.
                    record_id = ""
                    lines = [(entry.line, entry.name)]
                    description = ""
                _check_one_sequence_per_line(lines)
                text, annotations = split_annotations(_join_lines(lines))
                sequence = parse_sequence(text, context, records.notices, entry.name, lines[0][0])
            except InputError as error:
                records.append_error(error, record_id, line)
                continue
            if len(lines) > 1 and not annotations:
                records.notices["Sequences without a header, joined from several lines"] += 1
            if annotations:
                annotations_by_row[len(records)] = {"annotation": annotations[0]}
            records.append_record(record_id.rstrip(","), description, sequence, line)
    records.set_labels(annotations_by_row)
    return records


def _iter_entries(block: Block) -> Iterator[_Entry]:
    """Split the text at names, at blank lines, and where a numbered listing starts again."""
    all_lines = [line.strip() for line in COMMENT_PATTERN.sub("", block.text).split("\n")]
    lines = [(number, line) for number, line in enumerate(all_lines, block.line) if line]
    entry = None
    for index, (number, line) in enumerate(lines):
        next_line = lines[index + 1][1] if index + 1 < len(lines) else ""
        previous_number, previous_line = entry.lines[-1] if entry and entry.lines else (number, "")
        named_sequence = _NAME_AND_SEQUENCE.fullmatch(line)
        if named_sequence and not _NUMBERED_LINE.fullmatch(line) and not _LONG_SEQUENCE.search(named_sequence[1]):
            new_entry = _Entry(named_sequence[1], number, [(number, named_sequence[2])])
        elif _is_name(line, previous_line if previous_number == number - 1 else "", next_line):
            new_entry = _Entry(line.rstrip(":"), number)
        elif entry is None or _starts_sequence(line, entry, has_blank_line=number > previous_number + 1):
            new_entry = _Entry("", number, [(number, line)])
        else:
            entry.lines.append((number, line))
            continue
        if entry:
            yield entry
        entry = new_entry
    if entry:
        yield entry


def _is_name(line: str, previous_line: str, next_line: str) -> bool:
    if _LONG_SEQUENCE.search(line) or _LISTING_LINE.fullmatch(line):
        return False
    if _NUMBERED_LINE.fullmatch(line) and (line[0].isdigit() or _NUMBERED_LINE.fullmatch(previous_line)):
        return False
    try:
        if convert_notation(line, Counter()) != line:
            return False
    except InputError:
        return False
    if re.search(r"[^A-Za-z*.\s-]", line):
        # One stray character among residues is a mistyped sequence.
        return not re.fullmatch(r"[A-Z]{4,}[^A-Za-z\s_|][A-Z]{4,}", line)
    if _count_letters(previous_line) in _STANDARD_WRAP_WIDTHS and line.isupper() == previous_line.isupper():
        return False  # the end of a wrapped sequence
    are_gene_symbols = max(map(len, line.split())) <= _MAX_GENE_SYMBOL_LENGTH and len(line.split()) < 4
    return (are_gene_symbols and len(next_line.partition(" ")[0]) >= 30) or is_prose(line, next_line)


def _starts_sequence(line: str, entry: _Entry, has_blank_line: bool) -> bool:
    if not entry.lines:
        return False
    has_residues = any(not _LISTING_LINE.fullmatch(text) for _, text in entry.lines[:3])
    if line == "ORIGIN" or re.match(r"1\s+[A-Za-z]", line):
        return has_residues
    previous_line = entry.lines[-1][1]
    if previous_line.endswith(("*", "//")):
        return line != "//"
    is_listing = _NUMBERED_LINE.fullmatch(line) or _LISTING_LINE.fullmatch(line)
    # Some editors put a blank line after each line of a wrapped sequence.
    return has_blank_line and not is_listing and _count_letters(previous_line) not in _STANDARD_WRAP_WIDTHS


def _group_lines(entry: _Entry) -> list[list[_Line]]:
    """Divide an entry's lines into sequences."""
    texts = [text for _, text in entry.lines]
    if len(texts) < 2:
        return [entry.lines] if texts else []
    is_listing = any(_NUMBERED_LINE.fullmatch(text) or _LISTING_LINE.fullmatch(text) for text in texts[:2])
    if is_listing or split_annotations("\n".join(texts[:9]))[1]:
        return [entry.lines]
    widths = list(map(_count_letters, texts))
    is_grouped = re.match(r"[A-Za-z]{10}\s", texts[0]) is not None
    is_regular = len(set(widths[:-1])) == 1 and widths[-1] <= widths[0]
    if _are_separate_proteins(texts):
        return [[line] for line in entry.lines]
    if is_regular and (entry.name or is_grouped or _has_wrapped_widths(widths)):
        return [entry.lines]
    groups: list[list[_Line]] = []
    wrap_width = 0
    for line, width in zip(entry.lines, widths, strict=True):
        if width <= wrap_width:
            groups[-1].append(line)
            wrap_width = wrap_width if width == wrap_width else 0
        else:
            groups.append([line])
            wrap_width = width if width in _STANDARD_WRAP_WIDTHS else 0
    return groups


def _has_wrapped_widths(widths: list[int]) -> bool:
    """Return whether full lines and a shorter last one are too unlikely a coincidence for separate sequences."""
    width = widths[0]
    if widths[-1] == width:
        return False
    if len(widths) == 2:
        return width in (50, 100, 120)
    return width >= 50 or width in (30, 40)


def _are_separate_proteins(texts: list[str]) -> bool:
    """Recognize lines that only look wrapped: variants of one protein, or proteins that each start with Met."""
    match_count = sum(first == second for first, second in zip(texts[0], texts[1], strict=False))
    are_variants = len(texts[0]) == len(texts[1]) and 2 * match_count > len(texts[0])
    return are_variants or (len(texts[0]) == len(texts[-1]) and all(text[0] == "M" for text in texts))


def _check_one_sequence_per_line(lines: list[_Line]) -> None:
    for number, text in lines:
        widths = list(map(len, text.split()))
        is_wrapped = len(set(widths[:-1])) == 1 and widths[0] % 10 == 0 and widths[-1] <= widths[0]
        if sum(width >= 15 for width in widths) > 1 and not is_wrapped:
            raise InputError("the line holds several sequences", line=number, hint="give each a line of its own")


def _count_letters(text: str) -> int:
    return len(text) - text.count(" ")


def _join_lines(lines: list[_Line]) -> str:
    """Join lines, restoring the blank ones, so that an error names the right line."""
    texts = dict(lines)
    return "\n".join(texts.get(number, "") for number in range(lines[0][0], lines[-1][0] + 1))
