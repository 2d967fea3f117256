"""Rows of CSV, TSV and other delimited text, whose delimiter is detected."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from foldline.formats.column_names import KEY_NAMES, find_columns
from foldline.formats.io.documents import MAX_RECORD_BYTES, Document
from foldline.schemas.errors import InputError

MAX_TITLE_ROWS = 50

Row = tuple[int, list[str]]
"""A row's first line number, and its cells."""

_DELIMITERS = "\t,;| "
_RARE_DELIMITERS = "| "  # these occur inside ids and labels more often than between them
_EXCEL_DELIMITER_HINT = re.compile(r'"?sep=."?\s*')
_QUOTED_CELL = re.compile(r'"([^"]|"")*+"\s*')
_LITERAL_QUOTE_CELL = re.compile(r'"\s*|"[^"]*"\s*[^"\s].*')
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+([eE][-+]?[0-9]+)?")


def iter_text_rows(document: Document) -> Iterator[Row]:
    """Read delimited text. Cells are trimmed, and in a file with semicolons a decimal comma becomes a point.

    Parameters
    ----------
    document : Document
        The file.

    Yields
    ------
    Row
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    lines = chain.from_iterable(io.StringIO(block.text) for block in document.iter_blocks("", MAX_RECORD_BYTES))
    sample = list(islice(lines, 4 * MAX_TITLE_ROWS))
    if sample and _EXCEL_DELIMITER_HINT.fullmatch(sample[0]):
        sample[0] = "\n"
    delimiter = max(_DELIMITERS, key=lambda candidate: _score_delimiter(sample, candidate))
    for line, cells in _parse_rows(chain(sample, lines), delimiter, document.source):
        if delimiter == ";":
            cells = [cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell for cell in cells]
        yield line, cells


def _parse_rows(lines: Iterable[str], delimiter: str, source: str) -> Iterator[Row]:
    row_lines: list[str] = []

    def iter_lines() -> Iterator[str]:
        for text in lines:
            row_lines.append(text)
            yield _escape_literal_quotes(text) if delimiter == "\t" and len(row_lines) == 1 and '"' in text else text

    line = 1
    try:
        for cells in csv.reader(iter_lines(), delimiter=delimiter, skipinitialspace=True, strict=True):
            if len(row_lines) > 1 and _are_complete_rows(row_lines, delimiter, len(cells)):
                raise csv.Error("it would join several rows into one")
            yield line, [cell.strip() for cell in cells]
            line += len(row_lines)
            row_lines.clear()
    except csv.Error as error:
        raise InputError(f"a quotation mark is misplaced or not closed ({error})", source=source, line=line) from None


def _escape_literal_quotes(line: str) -> str:
    """Most programs write TSV without quoting, so a ditto mark or a cell such as ``"Toy" kinase`` is literal."""
    cells = line.removesuffix("\n").split("\t")
    for index, cell in enumerate(cells):
        if _LITERAL_QUOTE_CELL.fullmatch(cell):
            cells[index] = '"' + cell.replace('"', '""') + '"'
        elif cell.startswith('"') and not _QUOTED_CELL.fullmatch(cell):
            return line  # a quoted cell that holds a tab or a line break
    return "\t".join(cells) + "\n"


def _are_complete_rows(lines: Sequence[str], delimiter: str, cell_count: int) -> bool:
    """Return whether each line of a multi-line row would be a row of the same width without its quotes."""
    if cell_count < 2 or delimiter == " ":
        return False
    return all(line.count(delimiter) == cell_count - 1 and not line.startswith(delimiter) for line in lines)


def _score_delimiter(lines: Sequence[str], delimiter: str) -> tuple[bool, bool, float]:
    """Prefer a delimiter that splits most rows, reveals a known column name, and gives rows of equal width."""
    rows = [row for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if "".join(row).strip()]
    split_rows = [row for row in rows if len(row) > 1]
    has_header = any(find_columns(row, KEY_NAMES) for row in split_rows[:MAX_TITLE_ROWS])
    modal_count = max(Counter(map(len, split_rows)).values(), default=0)
    splits_majority = 2 * len(split_rows) > len(rows)
    is_rare = delimiter in _RARE_DELIMITERS
    if is_rare and not splits_majority:
        return False, False, -1
    return splits_majority and not is_rare, has_header and modal_count > 1, modal_count / max(len(rows), 1)
