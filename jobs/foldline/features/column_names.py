"""Build the column names of feature families."""

import re
from collections.abc import Iterable
from itertools import product

MAX_IDENTIFIER_LENGTH = 100


def convert_to_identifiers(names: Iterable[str]) -> list[str]:
    """Convert names from a user's file to column names.

    Parameters
    ----------
    names
        Any text.

    Returns
    -------
    list of str
        ASCII letters, digits and underscores, distinct even when case is ignored, as SQL does.

    Examples
    --------
    >>> convert_to_identifiers(["a-1", "A.1", "α"])
    ['a_1', 'A_1_2', '__3']
    """
    identifiers: dict[str, str] = {}
    for number, name in enumerate(names, 1):
        identifier = re.sub(r"\W", "_", name[:MAX_IDENTIFIER_LENGTH], flags=re.ASCII)
        while identifier.lower() in identifiers or not identifier.strip("_"):
            identifier += f"_{number}"
        identifiers[identifier.lower()] = identifier
    return list(identifiers.values())


def combine_names(*axes: Iterable[object]) -> list[str]:
    """Name the columns of a flattened array.

    Parameters
    ----------
    *axes
        The labels along each axis. The last axis varies fastest.

    Returns
    -------
    list of str
        The labels of each element, joined with underscores.

    Examples
    --------
    >>> combine_names("AB", number_names("lag", 2))
    ['A_lag1', 'A_lag2', 'B_lag1', 'B_lag2']
    """
    return ["_".join(map(str, labels)) for labels in product(*axes)]


def number_names(prefix: str, last: int, first: int = 1) -> list[str]:
    """Return ``prefix`` followed by each integer from ``first`` to ``last``, inclusive."""
    return [f"{prefix}{number}" for number in range(first, last + 1)]
