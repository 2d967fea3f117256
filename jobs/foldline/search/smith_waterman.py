"""Smith-Waterman scores from StringZilla's SIMD aligner, and their Karlin-Altschul statistics."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import stringzilla
import stringzillas
from numpy.typing import NDArray

from foldline.schemas.substitution import BLOSUM62

GAP_OPEN = 11
GAP_EXTEND = 1
"""A gap of ``n`` residues costs ``GAP_OPEN + n * GAP_EXTEND``, as in BLAST."""
LAMBDA = 0.267
K = 0.041
"""The Karlin-Altschul parameters of BLOSUM62 with these gap costs."""

_CODE_COUNT = 32
SUBSTITUTION_SCORES = np.pad(BLOSUM62, (0, _CODE_COUNT - len(BLOSUM62)), constant_values=-1)
"""BLOSUM62 indexed by ``Proteins.codes``. An unknown residue scores -1 against every residue."""
_BYTE_TO_CODE = np.arange(256, dtype=np.uint8) % _CODE_COUNT


def compute_alignment_scores(query: NDArray[np.uint8], targets: Sequence[NDArray[np.uint8]]) -> NDArray[np.int64]:
    """Compute the optimal local alignment score of one query against each target.

    Targets fill the SIMD lanes, so 16 targets cost about as much as one. Safe to call from several threads.

    Parameters
    ----------
    query
        Residue codes, as in ``Proteins.codes``.
    targets
        The residue codes of each target.

    Returns
    -------
    numpy.ndarray
        One raw BLOSUM62 score per target.

    Examples
    --------
    >>> tryptophans = np.full(3, 18, np.uint8)
    >>> compute_alignment_scores(tryptophans, [tryptophans, tryptophans[:1]]).tolist()
    [33, 11]
    """
    if len(targets) == 0:
        return np.empty(0, np.int64)
    aligner = stringzillas.SmithWatermanScores(_BYTE_TO_CODE, SUBSTITUTION_SCORES, -GAP_OPEN - GAP_EXTEND, -GAP_EXTEND)
    query_strings = stringzilla.Strs([query.tobytes()])
    target_strings = stringzilla.Strs([target.tobytes() for target in targets])
    scores = aligner(query_strings, target_strings, stringzillas.DeviceScope(cpu_cores=1))
    return np.asarray(scores[0], np.int64)


def to_bit_scores(raw_scores: NDArray[Any]) -> NDArray[np.float64]:
    """Convert raw alignment scores to bits.

    Parameters
    ----------
    raw_scores
        Scores from ``compute_alignment_scores``.

    Returns
    -------
    numpy.ndarray
        Bit scores of the same shape.
    """
    return np.asarray((LAMBDA * raw_scores - math.log(K)) / math.log(2), np.float64)


def compute_evalues(raw_scores: NDArray[Any], query_length: Any, target_residue_count: Any) -> NDArray[np.float64]:
    """Compute the expected number of chance alignments that score at least ``raw_scores``.

    Parameters
    ----------
    raw_scores
        Scores from ``compute_alignment_scores``.
    query_length
        The number of residues in the query.
    target_residue_count
        The number of residues in the whole database, or in each target for pairwise E-values.

    Returns
    -------
    numpy.ndarray
        E-values of the same shape as ``raw_scores``.
    """
    return np.asarray(np.exp2(-to_bit_scores(raw_scores)) * query_length * target_residue_count, np.float64)
