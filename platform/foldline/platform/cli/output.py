"""Flags that many commands share, and the printing of results."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from foldline.platform.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Output = Annotated[
    str | None,
    typer.Option("--output", "-o", metavar="FILE", help="Write here, in the format that the extension names."),
]
DatasetName = Annotated[str, typer.Argument(metavar="DATASET", help="NAME, or NAME@VERSION for an old version.")]

MAX_TERMINAL_ROWS = 200


def get_workspace(context: typer.Context) -> Workspace:
    """Return the workspace that the global options opened.

    Parameters
    ----------
    context : typer.Context
        The running command's context.
    """
    workspace: Workspace = context.obj
    return workspace


def print_json(value: Mapping[str, Any]) -> None:
    """Print one JSON object, indented on a terminal.

    Parameters
    ----------
    value : mapping
        The object.
    """
    print(json.dumps(value, ensure_ascii=False, indent=2 if sys.stdout.isatty() else None))


def print_fields(fields: Mapping[str, Any], as_json: bool = False) -> None:
    """Print one name and value per line.

    Parameters
    ----------
    fields : mapping
        The values by name.
    as_json : bool, default False
        Print a JSON object instead.
    """
    if as_json:
        print_json(fields)
        return
    width = max(map(len, fields), default=0)
    for name, value in fields.items():
        print(f"{name:<{width}}  {_format_value(value)}")


def print_table(frame: pd.DataFrame, output: str | None = None, *, json_key: str | None = None) -> None:
    """Print a table, aligned on a terminal and as TSV in a pipe.

    Parameters
    ----------
    frame : pandas.DataFrame
        The table.
    output : str, optional
        Write it to this file instead.
    json_key : str, optional
        Print a JSON object instead, with the rows under this key.
    """
    from foldline.formats.table_output import write_frame

    if output is not None:
        write_frame(frame, output)
    elif json_key:
        print_json({json_key: json.loads(frame.to_json(orient="records", date_format="iso"))})
    elif sys.stdout.isatty():
        _print_aligned_table(frame)
    else:
        write_frame(frame, "-")


def _print_aligned_table(frame: pd.DataFrame) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for name, dtype in frame.dtypes.items():
        table.add_column(Text(str(name)), justify="right" if dtype.kind in "iuf" else "left")
    for row in frame.head(MAX_TERMINAL_ROWS).itertuples(index=False):
        table.add_row(*(Text(_format_value(value)) for value in row))
    Console().print(table)
    if len(frame) > MAX_TERMINAL_ROWS:
        print(f"... and {len(frame) - MAX_TERMINAL_ROWS:,} more rows; use -o FILE or a pipe for all", file=sys.stderr)


def _format_value(value: Any) -> str:
    """Format a value for a terminal, with control characters escaped."""
    if value is None:
        return ""
    if isinstance(value, Mapping):
        return ", ".join(f"{name}: {_format_value(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_value, value))
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.4g}"
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(value))
