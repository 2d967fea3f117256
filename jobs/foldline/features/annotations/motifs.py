"""Count matches of PROSITE patterns, and score weighted motifs."""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from string import ascii_uppercase

import numpy as np

from foldline.features.arrays import Array
from foldline.features.declarations import PROFILE_BLOCK_RESIDUES, iter_blocks
from foldline.features.series import get_protein_indices
from foldline.schemas.proteins import Proteins, compute_offsets

PatternElements = Sequence[tuple[str, int, int]]
"""Each element's letters (``<`` and ``>`` are the termini, ``^`` negates), and its minimum and maximum repeats."""

SCORE_UNITS_PER_BIT = 32
PSEUDOCOUNT = 0.1  # as in FIMO

_FIRST_SYMBOL = ord("<")  # each character from here to Z is one bit of a 31-bit mask


@cache
def _compute_symbol_mask(letters: str) -> int:
    symbols = set(ascii_uppercase) - set(letters) if letters.startswith("^") else set(letters)
    return sum(1 << (ord(symbol) - _FIRST_SYMBOL) for symbol in symbols)


def count_pattern_hits(proteins: Proteins, patterns: Sequence[PatternElements]) -> Array:
    """Count the distinct substrings of each chain that match each pattern.

    Parameters
    ----------
    proteins
        The chains.
    patterns
        The parsed patterns.

    Returns
    -------
    numpy.ndarray
        Proteins × patterns.

    Examples
    --------
    >>> pattern = [("A", 1, 1), ("^", 0, 1), ("C", 1, 1)]
    >>> count_pattern_hits(Proteins.from_sequences(["ACC", "CA"]), [pattern]).tolist()
    [[2.0], [0.0]]
    """
    from foldline.features.annotations.pattern_kernel import count_matches

    elements = np.array([(_compute_symbol_mask(letters), *repeats) for letters, *repeats in chain(*patterns)])
    pattern_offsets = compute_offsets([len(pattern) for pattern in patterns])
    counts = np.zeros((len(proteins), len(patterns)), np.float32)
    for rows, block in iter_blocks(proteins, PROFILE_BLOCK_RESIDUES):
        text_offsets = block.offsets + 2 * np.arange(len(block) + 1)
        text = np.zeros(text_offsets[-1], np.uint8)  # each chain is enclosed in < and >
        text[np.arange(len(block.residues)) + 2 * get_protein_indices(block) + 1] = block.residues - _FIRST_SYMBOL
        text[text_offsets[1:] - 1] = ord(">") - _FIRST_SYMBOL
        protein_indices = np.repeat(np.arange(len(block)), np.diff(text_offsets))
        count_matches(text, protein_indices, elements, pattern_offsets, counts[rows])
    return counts


def compute_motif_scores(probabilities: Array, site_count: float, background: Array) -> Array:
    """Convert a motif's probabilities to integer log-odds scores.

    Parameters
    ----------
    probabilities
        Width × 20.
    site_count
        The number of sites from which they were estimated.
    background
        The frequency of each amino acid.

    Returns
    -------
    numpy.ndarray
        Width × 20, in ``SCORE_UNITS_PER_BIT``.
    """
    background = np.maximum(background, 1e-6)
    odds = (probabilities * site_count / background + PSEUDOCOUNT) / (site_count + PSEUDOCOUNT)
    return np.asarray(np.rint(np.log2(odds) * SCORE_UNITS_PER_BIT), np.int64)


def compute_score_threshold(scores: Array, background: Array, p_value: float) -> int:
    """Compute a motif's score threshold from the exact null distribution (Staden 1989).

    Parameters
    ----------
    scores
        Width × alphabet integer scores.
    background
        The frequency of each letter.
    p_value
        The maximum probability that a random window reaches the threshold.

    Returns
    -------
    int
        The smallest such score.

    Examples
    --------
    >>> compute_score_threshold(np.array([[0, 3], [1, 2]]), np.array([0.5, 0.5]), 0.25)
    5
    """
    row_minima = scores.min(axis=1, keepdims=True)
    distribution = np.ones(1)
    for row in scores - row_minima:
        convolved = np.zeros(len(distribution) + row.max())
        for score, probability in zip(row, background, strict=True):
            convolved[score : score + len(distribution)] += probability * distribution
        distribution = convolved
    return int(row_minima.sum() + np.count_nonzero(np.cumsum(distribution[::-1]) > p_value))
