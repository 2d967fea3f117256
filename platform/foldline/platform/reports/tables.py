"""A DataFrame as the data of a sortable, searchable table in a report."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

MAX_TABLE_ROWS = 50_000
DEFAULT_DIGITS = 3
_HEADINGS = {
    "mcc": "MCC",
    "auc": "AUC",
    "rmse": "RMSE",
    "n": "Count",
    "fold": "Test fold",
    "low": "95% low",
    "high": "95% high",
}


def format_heading(name: str) -> str:
    """Return the heading of the column or table ``name``."""
    return _HEADINGS.get(name, name[:1].upper() + name[1:].replace("_", " "))


def build_table_section(
    name: str,
    frame: pd.DataFrame,
    title: str,
    noun: str = "row",
    note: str = "",
    digits: Mapping[str, int] | None = None,
) -> dict[str, Any]:
    """Describe a table for the macro ``render_tables`` of ``components.html``.

    Parameters
    ----------
    name
        The section's id is ``table-NAME``.
    frame
        The rows. Only the first ``MAX_TABLE_ROWS`` are embedded, and the note says so.
    title, note
        The heading, and the text below it.
    noun
        What one row is, for the count.
    digits
        Decimals by column, for the floating-point columns that do not take ``DEFAULT_DIGITS``.

    Returns
    -------
    dict
    """
    if len(frame) > MAX_TABLE_ROWS:
        note += f" The first {MAX_TABLE_ROWS:,} of {len(frame):,} rows are shown."
    columns = {}
    column_digits: list[int | None] = []
    for index, (column_name, values) in enumerate(frame.head(MAX_TABLE_ROWS).items()):
        decimals = None
        if values.dtype.kind == "f":
            decimals = (digits or {}).get(str(column_name), _choose_digits(values))
            values = values.astype(float).round(decimals)  # once, and as the command line does
        elif values.dtype.kind in "iu":
            decimals = 0
        elif values.dtype.kind == "b":
            values = values.map({True: "yes", False: "no"})
        columns[index] = values
        column_digits.append(decimals)
    data = {
        "columns": [format_heading(str(column_name)) for column_name in frame.columns],
        "digits": column_digits,
        "rows": json.loads(pd.DataFrame(columns).to_json(orient="values", double_precision=15)),
        "noun": noun,
    }
    return {"name": name, "title": title, "note": note, "data": data}


def _choose_digits(values: pd.Series) -> int:
    """``DEFAULT_DIGITS``, or more for a column whose values are all tiny, such as molar affinities."""
    magnitude = values.abs().max()
    if not 0 < magnitude < 0.01:
        return DEFAULT_DIGITS
    return min(15, DEFAULT_DIGITS - 1 - int(np.floor(np.log10(magnitude))))
