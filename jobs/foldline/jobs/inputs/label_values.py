"""The stored form of labels' names and values."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from foldline.formats.missing_values import find_missing_values
from foldline.schemas.errors import InputError


def normalize_labels(columns: Mapping[str, Sequence[str]], notices: Counter[str]) -> dict[str, list[str]]:
    """Empty the cells that are missing values, and give text that looks the same one spelling.

    Parameters
    ----------
    columns : mapping of str to sequence of str
        The cells by label.
    notices : Counter of str
        Receives the number of cells that were read as missing.

    Returns
    -------
    dict of str to list of str
    """
    normalized = {}
    for name, cells in columns.items():
        missing_values = find_missing_values(cells) - {""}
        for value in sorted(missing_values):
            notices[f"Values {value!r} of the label {name!r}, read as missing"] += cells.count(value)
        normalized[name] = ["" if cell in missing_values else _normalize_text(cell) for cell in cells]
    return normalized


def rename_reserved_labels(columns: Mapping[str, list[str]], renamed: dict[str, str]) -> dict[str, list[str]]:
    """Prefix the labels that are named like a dataset's own columns, such as ``Length``, with ``label_``.

    Parameters
    ----------
    columns : mapping of str to list of str
        The cells by label.
    renamed : dict of str to str
        Receives each new name.

    Returns
    -------
    dict of str to list of str
    """
    from foldline.schemas.tables import RESERVED_COLUMNS  # it imports pyarrow

    stored_columns = {}
    for name, cells in columns.items():
        stored_name = name
        while stored_name.lower() in RESERVED_COLUMNS or (stored_name != name and stored_name in columns):
            stored_name = f"label_{stored_name}"
            renamed[name] = stored_name
        stored_columns[stored_name] = cells
    return stored_columns


def check_label_names(new_names: Iterable[str], stored_names: Iterable[str], source: str) -> None:
    """Reject a new label whose name differs from another's only in case, which SQL cannot tell apart.

    Parameters
    ----------
    new_names : iterable of str
        The labels that are being ingested.
    stored_names : iterable of str
        The labels that the dataset has.
    source : str
        The files' names, for the error.
    """
    stored_names = list(stored_names)
    spellings = {name.lower(): name for name in stored_names}
    for name in new_names:
        if name not in stored_names and spellings.setdefault(name.lower(), name) != name:
            cause = f"the labels {spellings[name.lower()]!r} and {name!r} differ only in case, which SQL ignores"
            raise InputError(cause, source=source, hint="rename one of the columns")


@lru_cache(4096)  # which also makes a million equal labels share one string
def _normalize_text(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).replace("\xa0", " ")
