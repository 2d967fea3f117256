"""Missing values, as R, pandas, databases and spreadsheets write them."""

import re
from collections.abc import Sequence

MISSING_VALUES = frozenset(
    [
        *("", "NA", "N/A", "n/a", "NaN", "nan", "-NaN", "-nan", "<NA>", "NaT", "NULL", "null", "\\N"),
        *("#N/A", "#N/A N/A", "#NA", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"),
    ]
)
NUMBER_PATTERN = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")

_MISSING_AMONG_NUMBERS = frozenset(["None", "-", "?", "."])  # among words, these may be classes


def find_missing_values(cells: Sequence[str]) -> set[str]:
    """Return the distinct cells of a column that stand for a missing value.

    Parameters
    ----------
    cells : sequence of str
        The column.

    Returns
    -------
    set of str

    Examples
    --------
    >>> sorted(find_missing_values(["1.5", "2", "NA", "None"])), sorted(find_missing_values(["SP", "NA", "None"]))
    (['NA', 'None'], ['NA'])
    """
    distinct_cells = set(cells)
    missing = distinct_cells & MISSING_VALUES
    placeholders = distinct_cells & _MISSING_AMONG_NUMBERS
    others = distinct_cells - missing - placeholders
    if placeholders and len(others) > 1 and all(map(NUMBER_PATTERN.fullmatch, others)):
        missing |= placeholders
    return missing
