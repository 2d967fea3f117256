"""Tables of ids, labels and sequences, read as text: TSV, CSV, xlsx, Parquet, DataFrames and mappings."""

import re
import statistics
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, islice, pairwise
from typing import Any

from foldline.formats.column_names import (
    ID_NAMES,
    KEY_NAMES,
    POSSIBLE_ID_NAMES,
    ROW_INDEX_NAMES,
    ROW_NUMBER_NAMES,
    Patterns,
    find_columns,
)
from foldline.formats.delimited_text import MAX_TITLE_ROWS, Row, iter_text_rows
from foldline.formats.io.archives import ZIP_MAGIC, open_zip
from foldline.formats.io.documents import Document
from foldline.formats.missing_values import NUMBER_PATTERN
from foldline.formats.unsupported import check_supported
from foldline.formats.variants import is_variant
from foldline.schemas.errors import FoldlineError, InputError, format_names

TABLE_SUFFIXES = (".tsv", ".csv", ".tab", ".xlsx", ".parquet", ".pq")
PARQUET_MAGIC = b"PAR1"
PANDAS_INDEX = "__index_level_0__"
CLUSTER_COLUMNS = ["cluster", "id"]
"""The names that a headerless table of cluster representatives and members gets."""
BATCH_ROWS = 5_000

_COMMENT_PREFIXES = ("#", "```")
_RESIDUES = re.compile(r"[AC-IK-NP-TV-Y]{2,}\*?")
_MIN_HEADERLESS_SEQUENCE_LENGTH = 12


@dataclass(frozen=True)
class Table:
    """A batch of a table's rows.

    Attributes
    ----------
    source : str
        The file's name in messages.
    columns : dict of str to list of str
        The cells by column name. An empty cell is ``""``.
    lines : list of int
        Each row's line number.
    errors : list of InputError
        One for each row that was left out.
    """

    source: str
    columns: dict[str, list[str]]
    lines: list[int]
    errors: list[InputError]

    def resolve_column(self, name: str, parameter: str) -> str:
        """Return the column that the user gave as ``parameter``, by name or else by number from 1."""
        names = list(self.columns)
        matches = [column for column in names if column == name] or [
            column for column in names if column.casefold() == name.casefold()
        ]
        if len(matches) == 1:
            return matches[0]
        if name.isdecimal() and 1 <= int(name) <= len(names):
            return names[int(name) - 1]
        cause = f"`{parameter}` is {name!r}, but the columns are {format_names(map(repr, names), 20)}"
        raise InputError(cause, source=self.source)

    def list_data_columns(self) -> list[str]:
        """Return the names of the columns, except a leading row index as pandas and R write it."""
        names = list(self.columns)
        while names and _is_row_index(names[0], self.columns[names[0]]):
            del names[0]
        return names

    def find_id_column(self) -> str:
        """Return the column with a name such as ``id`` or ``accession``, or else the first that is no row index."""
        names = self.list_data_columns() or list(self.columns)
        return [*find_columns(names, [*ID_NAMES, *POSSIBLE_ID_NAMES]), *names][0]

    def get_other_columns(self, *excluded: str | None) -> dict[str, list[str]]:
        """Return the named columns, except the row index and ``excluded``."""
        return {name: self.columns[name] for name in self.list_data_columns() if name and name not in excluded}


def is_binary_table(document: Document) -> bool:
    """Return whether a file is an xlsx workbook or Parquet."""
    return document.head.startswith((ZIP_MAGIC, PARQUET_MAGIC))


def has_column(document: Document, patterns: Patterns) -> bool:
    """Return whether a text file has a header of several columns, one of whose names matches ``patterns``."""
    lines = document.get_preview().split("\n", MAX_TITLE_ROWS)[:MAX_TITLE_ROWS]
    rows = (re.split(r"[\t,;]", line) for line in lines)
    return any(len(cells) > 1 and find_columns(cells, patterns) for cells in rows)


def read_table(document: Document) -> Iterator[Table]:
    """Read a table in batches. Titles above the header, and empty rows, are skipped.

    Parameters
    ----------
    document : Document
        Delimited text, an xlsx workbook or Parquet.

    Yields
    ------
    Table
        Nothing if the file has no rows below its header.
    """
    check_supported(document)
    iter_rows = {ZIP_MAGIC: _iter_sheet_rows, PARQUET_MAGIC: _iter_parquet_rows}.get(document.head[:4], iter_text_rows)
    try:
        yield from _iter_batches(document.source, iter_rows(document), has_header=iter_rows is _iter_parquet_rows)
    except (FoldlineError, MemoryError):
        raise
    except Exception as error:  # openpyxl and pyarrow raise many types for a corrupt file
        raise InputError(f"it cannot be read as a table: {error}", source=document.source) from error


def convert_to_table(data: Any, value_name: str) -> Iterator[Table]:
    """Convert a Python object to a table, in batches.

    Parameters
    ----------
    data : DataFrame, Series or mapping
        A mapping or Series goes from id to a value, or to a mapping of columns.
    value_name : str
        The name of the column of plain values.

    Yields
    ------
    Table
    """
    source = f"the {type(data).__name__}"
    if hasattr(data, "to_frame"):
        has_ids = data.index.name or type(data.index).__name__ != "RangeIndex"
        name = value_name if value_name == "sequence" else data.name or value_name
        data = data.to_frame(name).rename_axis("id" if has_ids else None)
    if hasattr(data, "columns"):
        has_id_column = find_columns(map(str, data.columns), ID_NAMES)
        if data.index.name or (data.index.dtype.kind != "i" and not has_id_column):
            is_numeric_id = data.index.dtype.kind == "i" and not find_columns([str(data.index.name)], ROW_INDEX_NAMES)
            index_name = "id" if is_numeric_id and not has_id_column else data.index.name or "id"
            data = data.reset_index(names=index_name, allow_duplicates=True)
        names = list(data.columns)
        rows = data.astype(object).where(data.notna(), None).itertuples(index=False)
    else:
        rows_by_id = {key: row if isinstance(row, Mapping) else {value_name: row} for key, row in data.items()}
        names = ["id", *dict.fromkeys(chain.from_iterable(rows_by_id.values()))]
        rows = ([key, *map(row.get, names[1:])] for key, row in rows_by_id.items())
    return _iter_batches(source, _format_rows(names, rows), has_header=True)


def format_cell(cell: Any) -> str:
    """Convert a typed cell to the text that a spreadsheet would show. A missing value is empty."""
    if cell is None:
        return ""
    if isinstance(cell, float):  # a column of integers becomes floats as soon as one is missing
        return "" if cell != cell else str(cell).removesuffix(".0")
    if isinstance(cell, datetime):
        return str(cell).removesuffix(" 00:00:00")
    if isinstance(cell, list) or getattr(cell, "ndim", 0) == 1:
        return ";".join(format_cell(item) or "nan" for item in cell)
    return cell.decode() if isinstance(cell, bytes) else str(cell).strip()


def _is_row_index(name: str, cells: Sequence[str]) -> bool:
    has_index_name = bool(find_columns([name], ROW_INDEX_NAMES))
    if not has_index_name and not find_columns([name], ROW_NUMBER_NAMES):
        return False
    if not all(cell.isdecimal() and len(cell) < 19 for cell in cells):
        return False
    return has_index_name or all(int(second) == int(first) + 1 for first, second in pairwise(cells))


def _iter_sheet_rows(document: Document) -> Iterator[Row]:
    """Read the first visible sheet that has a known column name, or else the first that has a table."""
    import openpyxl

    stream = document.open_seekable()
    open_zip(stream, document.source, document.max_bytes).close()
    with warnings.catch_warnings(action="ignore"):  # about styles
        workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True)

    def iter_rows(sheet: Any) -> Iterator[Row]:
        sheet.reset_dimensions()  # some programs record a wrong size
        return enumerate((list(map(format_cell, row)) for row in sheet.iter_rows(values_only=True)), 1)

    def score_sheet(sheet: Any) -> tuple[bool, bool]:
        rows = [cells for _, cells in islice(iter_rows(sheet), MAX_TITLE_ROWS) if sum(map(bool, cells)) > 1]
        return any(find_columns(cells, KEY_NAMES) for cells in rows), bool(rows)

    return iter_rows(max((sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"), key=score_sheet))


def _iter_parquet_rows(document: Document) -> Iterator[Row]:
    import pyarrow.parquet as pq

    file = pq.ParquetFile(document.open_seekable(), page_checksum_verification=True)
    if document.max_bytes is not None:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        if sum(group.total_byte_size for group in groups) > document.max_bytes:
            cause = f"it expands to more than the limit of {document.max_bytes:,} bytes"
            raise InputError(cause, source=document.source)
    names = file.schema_arrow.names
    if PANDAS_INDEX in names:  # as to_csv would write it: first, and with no name
        names.insert(0, names.pop(names.index(PANDAS_INDEX)))
    batches = file.iter_batches(BATCH_ROWS, columns=names, use_threads=False)
    rows = chain.from_iterable(zip(*(batch[name].to_pylist() for name in names), strict=True) for batch in batches)
    return _format_rows(["" if name == PANDAS_INDEX else name for name in names], rows)


def _format_rows(names: Sequence[Any], rows: Iterable[Iterable[Any]]) -> Iterator[Row]:
    return enumerate(list(map(format_cell, row)) for row in chain([names], rows))


def _is_data_row(row: Row) -> bool:
    cells = row[1]
    return any(cells[1:]) or (any(cells) and not cells[0].startswith(_COMMENT_PREFIXES))


def _iter_batches(source: str, all_rows: Iterator[Row], has_header: bool) -> Iterator[Table]:
    """Find the header and divide the rows below it. With ``has_header``, the header is known to be the first row."""
    rows = filter(_is_data_row, all_rows)
    sample = list(islice(rows, MAX_TITLE_ROWS))
    if not sample:
        return
    sample = sample[0 if has_header else _find_header_index([cells for _, cells in sample]) :]
    header_line, header = sample[0]
    generated_names = None if has_header else _name_headerless_columns([cells for _, cells in sample])
    body = sample if generated_names else sample[1:]
    if generated_names:
        header = generated_names
    elif len(body) > 1 and all(len(cells) == len(header) + 1 and cells[-1] for _, cells in body):
        header = ["", *header]  # R omits the name of the row names
    # Spreadsheets pad a table with empty columns. Only the first column that holds something may lack a name.
    first_index = min(next(index for index, cell in enumerate(cells) if cell) for _, cells in sample)
    layout = _Layout(source, header, header_line, first_index)
    remaining_rows = chain(body, rows)
    for batch in iter(lambda: list(islice(remaining_rows, BATCH_ROWS)), []):
        yield layout.build_table(batch)


class _Layout:
    """Which cell of a row belongs to which column."""

    def __init__(self, source: str, header: list[str], header_line: int, first_index: int) -> None:
        self._source = source
        self._names = _clean_header(header)
        for name, count in Counter(self._names).items():
            if name and count > 1:
                raise InputError(f"two columns are named {name!r}", source=source, line=header_line)
        self._indices = {name: index for index, name in enumerate(self._names) if name or index == first_index}
        self._unnamed_indices = [index for index in range(len(header)) if index not in self._indices.values()]
        key_names = find_columns(self._names, KEY_NAMES) or list(filter(None, self._names))
        self._key_name = next(iter(key_names), "")
        self._key_cells = {self._key_name, header[self._names.index(self._key_name)]}
        self._order: list[int] | None = None

    def build_table(self, rows: list[Row]) -> Table:
        width = len(self._names)
        valid_rows = []
        lines = []
        errors = []
        for line, cells in rows:
            if len(cells) < width:
                cells += [""] * (width - len(cells))
            if not self._key_cells.isdisjoint(cells) and self._apply_repeated_header(cells, line):
                continue
            if self._order:
                cells = [cells[index] for index in self._order] + cells[width:]
            if self._unnamed_indices or len(cells) > width:
                stray_cells = [cells[index] for index in self._unnamed_indices] + cells[width:]
                if any(stray_cells):
                    cause = f"{next(filter(None, stray_cells))[:60]!r} is in no named column"
                    hint = "name the column, or quote the cell that holds the delimiter"
                    errors.append(InputError(cause, source=self._source, line=line, hint=hint))
                    continue
            valid_rows.append(cells)
            lines.append(line)
        columns = {name: [cells[index] for cells in valid_rows] for name, index in self._indices.items()}
        return Table(self._source, columns, lines, errors)

    def _apply_repeated_header(self, cells: list[str], line: int) -> bool:
        """Where tables were concatenated, read the rows below each header in that header's order."""
        names = _clean_header(cells)
        if sorted(names) == sorted(self._names):
            is_reordered = names != self._names
            indices = sorted(range(len(names)), key=names.__getitem__)
            ranks = sorted(range(len(names)), key=self._names.__getitem__)
            order = [index for _, index in sorted(zip(ranks, indices, strict=True))]
            self._order = order if is_reordered else None
            return True
        has_other_name = len(set(filter(None, names)).intersection(self._names)) > 1
        is_key_repeated = len(names) > 1 and names[self._indices.get(self._key_name, 0)] == self._key_name
        if has_other_name or (is_key_repeated and find_columns([self._key_name], ID_NAMES)):
            cause = f"a second header has other columns: {format_names(filter(None, names))}"
            raise InputError(cause, source=self._source, line=line, hint="give each table as a file of its own")
        return False


def _clean_header(cells: list[str]) -> list[str]:
    return [cells[0].lstrip("# \ufeff"), *cells[1:]]


def _find_header_index(rows: Sequence[list[str]]) -> int:
    """Return the first row that has a known column name, or else the first that is as wide as most."""
    filled_counts = [sum(map(bool, cells)) for cells in rows]
    usual_count = max(statistics.multimode(filled_counts))
    for index, cells in enumerate(rows):
        if filled_counts[index] >= max(usual_count - 1, 2) and find_columns(cells, KEY_NAMES):
            return index
    for index, cells in enumerate(rows):
        has_unnamed_ids = not cells[0] or (len(cells) == usual_count - 1 and " " not in "".join(cells))
        if filled_counts[index] + has_unnamed_ids >= usual_count:
            return index
    return 0


def _name_headerless_columns(rows: Sequence[list[str]]) -> list[str] | None:
    """Return column names if the first row is data: a cluster's member, a sequence or a variant."""
    first_row = rows[0]
    if find_columns(first_row, KEY_NAMES):
        return None
    if all(len(cells) > 1 and not any(cells[2:]) for cells in rows):
        pairs = {(cells[0], cells[1]) for cells in rows}
        representatives = [cells[0] for cells in rows if cells[0] != rows[-1][0]] or [first_row[0]]
        if all((representative, representative) in pairs for representative in representatives):
            return CLUSTER_COLUMNS
    has_number = any(map(NUMBER_PATTERN.fullmatch, first_row))
    for index, cell in enumerate(first_row):
        is_sequence = _RESIDUES.fullmatch(cell) and (
            len(cell) >= _MIN_HEADERLESS_SEQUENCE_LENGTH or len(first_row) == 1 or has_number
        )
        cells_below = [cells[index] for cells in rows[1:] if index < len(cells)]
        is_like_column = not cells_below or any(_RESIDUES.fullmatch(text) or is_variant(text) for text in cells_below)
        is_variant_cell = is_variant(cell) and (len(first_row) == 1 or has_number or re.search("[0-9]", cell))
        if (is_sequence or is_variant_cell) and is_like_column:
            return [f"column_{number}" for number in range(1, len(first_row) + 1)]
    return None
