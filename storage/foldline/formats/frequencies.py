"""Conversion between amino-acid frequencies and half-bit log-odds, for profiles that have only one of the two.

Pseudocounts follow Altschul et al. (1997), Nucleic Acids Res. 25:3389. Columns are in ``PSSM_COLUMNS`` order.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldline.schemas import substitution
from foldline.schemas.alphabets import AMINO_ACIDS, PSSM_COLUMNS

PSEUDOCOUNT_WEIGHT = 10

_COLUMN_ORDER = [AMINO_ACIDS.index(letter) for letter in PSSM_COLUMNS]
BLOSUM62 = substitution.BLOSUM62[np.ix_(_COLUMN_ORDER, _COLUMN_ORDER)]
# Robinson and Robinson (1991), per 10,000 residues
BACKGROUND = (
    np.array([780, 513, 449, 536, 192, 426, 629, 738, 220, 514, 902, 574, 224, 386, 520, 712, 584, 133, 322, 644]) / 1e4
)


def _compute_frequencies(scores: NDArray[Any]) -> NDArray[np.float64]:
    odds = BACKGROUND * np.exp2(scores / 2)
    return np.asarray(odds / odds.sum(axis=1)[:, None])


_SUBSTITUTION_PROBABILITIES = _compute_frequencies(BLOSUM62)


def compute_percentages(scores: NDArray[Any]) -> NDArray[np.uint8]:
    """Convert log-odds to the frequencies that they stand for.

    Parameters
    ----------
    scores : ndarray
        Half-bit log-odds, residues × 20.

    Returns
    -------
    ndarray of uint8
        Integer percentages.

    Examples
    --------
    >>> compute_percentages(np.zeros((1, 20)))[0, :4].tolist()
    [8, 5, 4, 5]
    """
    return np.rint(100 * _compute_frequencies(scores)).astype(np.uint8)


def compute_profile(observed: NDArray[Any], diversity: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Convert observed frequencies to a profile, with pseudocounts.

    Parameters
    ----------
    observed : ndarray
        Weighted counts or frequencies, residues × 20.
    diversity : ndarray
        The number of independent observations at each residue.

    Returns
    -------
    dict of str to ndarray
        The fields ``scores`` and ``percentages`` of ``Proteins``.
    """
    totals = observed.sum(axis=1, keepdims=True)
    frequencies = observed / np.where(totals > 0, totals, 1)
    weights = np.maximum(diversity - 1, 0)[:, None]
    pseudocounts = PSEUDOCOUNT_WEIGHT * frequencies @ _SUBSTITUTION_PROBABILITIES
    smoothed = (weights * frequencies + pseudocounts) / (weights + PSEUDOCOUNT_WEIGHT)
    scores = 2 * np.log2(np.where(totals > 0, smoothed, BACKGROUND) / BACKGROUND)
    return {"scores": np.rint(scores).astype(np.int8), "percentages": np.rint(100 * frequencies).astype(np.uint8)}
