"""The sliding window of residues around each residue."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from foldline.features.arrays import Array
from foldline.features.column_names import combine_names, number_names
from foldline.features.declarations import get_summary
from foldline.features.series import get_protein_indices
from foldline.schemas.alphabets import AMINO_ACIDS
from foldline.schemas.families import Family, Parameter
from foldline.schemas.proteins import UNKNOWN_CODE, Proteins


def get_window_codes(proteins: Proteins, size: int) -> Array:
    """Get the residue codes of each residue's window.

    Parameters
    ----------
    proteins
        The chains.
    size
        The window length. The central residue is at index ``size // 2``.

    Returns
    -------
    numpy.ndarray
        Residues × ``size``, with ``UNKNOWN_CODE`` past a chain's ends.

    Examples
    --------
    >>> get_window_codes(Proteins.from_sequences(["AC", "D"]), 3).tolist()
    [[20, 0, 1], [0, 1, 20], [20, 2, 20]]
    """
    window_starts = np.arange(len(proteins.residues)) + size * get_protein_indices(proteins)
    padded_codes = np.full(len(window_starts) + size * (len(proteins) + 1), UNKNOWN_CODE, np.uint8)
    padded_codes[window_starts + size // 2] = proteins.codes
    return np.asarray(sliding_window_view(padded_codes, size)[window_starts])


def encode_windows(proteins: Proteins, size: int) -> Array:
    """One-hot windows, a row per residue.

    For each position from `i − ⌊size/2⌋` on, 1 for the amino acid there. An even window has one more position before
    its residue than after it. Positions past the chain's ends are all 0.
    """
    one_hot = np.eye(UNKNOWN_CODE + 1, UNKNOWN_CODE, dtype=np.float32)
    return one_hot.take(get_window_codes(proteins, size), axis=0).reshape(-1, size * UNKNOWN_CODE)


def _list_columns(size: int) -> list[str]:
    preceding = number_names("before", size // 2)[::-1]
    following = number_names("after", (size - 1) // 2)
    return combine_names([*preceding, "here", *following], AMINO_ACIDS)


FAMILIES = [
    Family(
        name="window",
        version=1,
        input="sequence",
        summary=get_summary(encode_windows),
        reference="Qian and Sejnowski 1988, J Mol Biol 202:865",
        columns=_list_columns,
        compute=encode_windows,
        parameters={"size": Parameter(12, "the residues in a window", bounds=(1, 101))},
        per_residue=True,
    )
]
