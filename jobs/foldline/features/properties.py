"""Published properties of the amino acids, as tables indexed by residue code."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import numpy as np

from foldline.features.arrays import Array
from foldline.schemas.alphabets import AMINO_ACIDS


@cache
def _read_table(name: str) -> dict[str, list[float]]:
    text = (files("foldline.features") / "data" / f"{name}.tsv").read_text("ascii")
    lines = [line for line in text.splitlines() if not line.startswith("#")]
    table = {}
    for line in lines[1:]:  # after the header
        key, *cells = line.split()
        table[key] = [float(cell) for cell in cells]
    return table


def append_unknown_row(table: Array) -> Array:
    """Return ``table``, which has a row per amino acid, with their mean appended as the row of an unknown residue."""
    return np.vstack([table, table.mean(axis=0)])


def standardize_scales(table: Array) -> Array:
    """Standardize each scale over the twenty amino acids.

    Parameters
    ----------
    table
        Residue codes × scales.

    Returns
    -------
    numpy.ndarray
        Columns with mean 0 and variance 1, and 0 for an unknown residue.
    """
    standard_rows = table[: len(AMINO_ACIDS)]
    standardized = (standard_rows - standard_rows.mean(axis=0)) / standard_rows.std(axis=0)
    return np.vstack([standardized, np.zeros(table.shape[1])])


def load_scales(names: Sequence[str]) -> Array:
    """Load amino-acid scales.

    Parameters
    ----------
    names
        Rows of ``data/scales.tsv``.

    Returns
    -------
    numpy.ndarray
        Residue codes × scales.
    """
    return append_unknown_row(np.array([_read_table("scales")[name] for name in names]).T)


@cache
def load_squared_distances(name: str) -> Array:
    """Load a matrix of distances between amino acids, squared.

    Parameters
    ----------
    name
        ``"grantham"`` or ``"schneider-wrede"``.

    Returns
    -------
    numpy.ndarray
        Residue codes × residue codes.
    """
    squares = np.array(list(_read_table(name).values())) ** 2
    return np.ascontiguousarray(append_unknown_row(append_unknown_row(squares).T).T)


def get_group_indices(groups: Sequence[str]) -> Array:
    """Map residue codes to groups.

    Parameters
    ----------
    groups
        A partition of the twenty amino acids, as strings of letters.

    Returns
    -------
    numpy.ndarray
        The index of each code's group, and ``len(groups)`` for an unknown residue.
    """
    indices = np.full(len(AMINO_ACIDS) + 1, len(groups), np.uint8)
    for index, group in enumerate(groups):
        indices[[AMINO_ACIDS.index(letter) for letter in group]] = index
    return indices
