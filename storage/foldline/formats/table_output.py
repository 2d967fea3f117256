"""Write tables as TSV, CSV, JSON Lines or Parquet."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from foldline.formats.io.output import OutputPath, infer_output_format, open_output

if TYPE_CHECKING:
    import pandas as pd


def write_frame(frame: pd.DataFrame, target: OutputPath, format: str | None = None) -> None:
    """Write a DataFrame without its index.

    Parameters
    ----------
    frame : pandas.DataFrame
        The table.
    target : str or path
        A file, a URL or ``-``.
    format : str, optional
        One of ``TABLE_FORMATS``. Default: the extension of ``target``.
    """
    write_tables([pa.Table.from_pandas(frame, preserve_index=False)], target, format)


def write_tables(
    tables: Iterable[pa.Table],
    target: OutputPath,
    format: str | None = None,
    map_function: Callable[[Any, Iterable[Any]], Iterable[Any]] = map,
) -> None:
    """Write tables of one schema as one output.

    Parameters
    ----------
    tables : iterable of pyarrow.Table
        At least one table.
    target : str or path
        A file, a URL or ``-``.
    format : str, optional
        One of ``TABLE_FORMATS``. Default: the extension of ``target``.
    map_function : callable, optional
        An order-preserving ``map``, which may format the tables in parallel.
    """
    format = format or infer_output_format(target)
    remaining_tables = iter(tables)
    first_table = next(remaining_tables)
    all_tables = chain([first_table], remaining_tables)
    with open_output(target) as stream:
        if format == "parquet":
            with open_parquet_writer(stream, first_table.schema) as writer:
                for table in all_tables:
                    writer.write_table(table)
            return
        stream.write(format_header(first_table.column_names, format))
        stream.writelines(map_function(partial(format_rows, format=format), all_tables))


def open_parquet_writer(stream: BinaryIO, schema: pa.Schema) -> Any:
    """Return a ``pyarrow.parquet.ParquetWriter`` with the settings of foldline's outputs.

    Parameters
    ----------
    stream : binary file
        The output.
    schema : pyarrow.Schema
        The schema of the tables to be written.
    """
    import pyarrow.parquet as pq

    return pq.ParquetWriter(stream, schema, compression="lz4", use_dictionary=False)


def format_header(column_names: Sequence[str], format: str, spreadsheet: bool = False) -> bytes:
    """Return the header line of a text table. JSON Lines has none.

    Parameters
    ----------
    column_names : sequence of str
        The names.
    format : {"tsv", "csv", "jsonl"}
        The format.
    spreadsheet : bool, default False
        As for :func:`format_lines`.
    """
    if format == "jsonl":
        return b""
    header = pa.Table.from_arrays([[name] for name in column_names], list(column_names))
    return format_rows(header, format, spreadsheet)


def format_rows(table: pa.Table, format: str, spreadsheet: bool = False) -> bytes:
    """Return a table's rows as text.

    Parameters
    ----------
    table : pyarrow.Table
        The rows.
    format : {"tsv", "csv", "jsonl"}
        The format.
    spreadsheet : bool, default False
        As for :func:`format_lines`.
    """
    return join_lines(format_lines(table, format, spreadsheet))


def format_lines(table: pa.Table, format: str, spreadsheet: bool = False) -> pa.Array | pa.ChunkedArray:
    """Return one string per row, without a line end. Delimited text is quoted only where necessary.

    Parameters
    ----------
    table : pyarrow.Table
        The rows.
    format : {"tsv", "csv", "jsonl"}
        The format.
    spreadsheet : bool, default False
        Prefix an apostrophe to text that a spreadsheet would evaluate as a formula. CSV always does.

    Examples
    --------
    >>> format_lines(pa.table({"id": ["=1+1", "a,b"], "label": ["-1", None]}), "csv").to_pylist()
    ["'=1+1,-1", '"a,b",']
    """
    if format == "jsonl":
        return _format_json_lines(table)
    separator = "\t" if format == "tsv" else ","
    cells = [_format_cells(column, separator, spreadsheet or format == "csv") for column in table.columns]
    return pc.binary_join_element_wise(*cells, separator, null_handling="replace")


def join_lines(lines: pa.Array | pa.ChunkedArray) -> bytes:
    """Concatenate strings, each followed by a newline.

    Parameters
    ----------
    lines : pyarrow.Array or pyarrow.ChunkedArray
        The strings.
    """
    return b"\n".join([*lines.cast(pa.large_binary()).to_pylist(), b""])


_BINARY_TYPE_TESTS = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary, pa.types.is_interval)


def _format_cells(column: pa.ChunkedArray, separator: str, spreadsheet: bool) -> pa.ChunkedArray:
    data_type = column.type
    if pa.types.is_floating(data_type) or pa.types.is_integer(data_type):
        return column.cast(pa.string())
    if pa.types.is_nested(data_type) or any(is_type(data_type) for is_type in _BINARY_TYPE_TESTS):
        column = pa.array([_format_object(value) for value in column.to_pylist()], pa.string())
    text = column.cast(pa.string())
    if spreadsheet:
        is_formula = pc.match_substring_regex(text, r"^\s*[=+\-@]")
        is_number = pc.match_substring_regex(text, r"^[+-]?[\d.]*([eE][+-]?\d+)?$")
        text = pc.if_else(pc.and_not(is_formula, is_number), pc.binary_join_element_wise("'", text, ""), text)
    needs_quotes = pc.match_substring_regex(text, '[,;"\t\r\n]' if separator == "," else '^"|[\t\r\n]')
    quoted_text = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, quoted_text, text)


def _format_object(value: Any) -> str | None:
    if value is None:
        return None
    return value.hex() if isinstance(value, bytes) else json.dumps(value, ensure_ascii=False, default=str)


def _format_json_lines(table: pa.Table) -> pa.Array:
    for index, column in enumerate(table.columns):
        if pa.types.is_floating(column.type):
            finite_values = pc.if_else(pc.is_finite(column), column, None)  # JSON has no NaN
            shortest_values = finite_values.cast(pa.string()).cast(pa.float64())  # float32's 0.1 stays 0.1
            table = table.set_column(index, table.column_names[index], shortest_values)
    return pa.array([json.dumps(row, ensure_ascii=False, default=str) for row in table.to_pylist()], pa.large_string())
