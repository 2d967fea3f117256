"""Banded local alignment with traceback, and the sequence identity that defines homologs."""

import math

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.kernels import kernel
from foldline.schemas.proteins import UNKNOWN_CODE
from foldline.search.encoding import EncodedSequences
from foldline.search.smith_waterman import GAP_EXTEND, GAP_OPEN, LAMBDA, SUBSTITUTION_SCORES, K

MAX_PAIR_EVALUE = 1e-7
MIN_COVERAGE = 0.8
"""The aligned span counts as at least this fraction of the shorter sequence."""
MIN_MATCH_COUNT = 20
"""More identical residues than an expression tag has outside its histidines."""
NEAR_COPY_IDENTITY = 0.8
"""Pairs with this fraction of the longer sequence identical need no significance test."""
BAND_MARGIN = 12
WIDE_BAND_MARGIN = 96
MIN_FULL_COVERAGE = 0.9
WIDENING_TOLERANCE = 0.02
"""The band is widened for an alignment under ``MIN_FULL_COVERAGE`` whose identity is this close to the threshold."""


@kernel()
def align_in_band(
    sequences: EncodedSequences, query: int, target: int, min_diagonal: int, max_diagonal: int
) -> tuple[int, NDArray[np.int64]]:
    """Find the optimal local alignment within a band of diagonals (Gotoh 1982).

    Parameters
    ----------
    sequences : EncodedSequences
        Holds both sequences.
    query, target : int
        Indices into ``sequences``.
    min_diagonal, max_diagonal : int
        Inclusive bounds on the target position minus the query position. They are clipped to the matrix.

    Returns
    -------
    score : int
        The raw BLOSUM62 score.
    pairs : numpy.ndarray
        One row per aligned residue pair, in ascending order: its two positions in ``sequences.codes``.
    """
    query_start = sequences.starts[query]
    target_start = sequences.starts[target]
    query_codes = sequences.codes[query_start : query_start + sequences.lengths[query]]
    target_codes = sequences.codes[target_start : target_start + sequences.lengths[target]]
    min_diagonal = max(min_diagonal, 1 - len(query_codes))
    width = max(0, min(max_diagonal, len(target_codes) - 1) - min_diagonal + 1)

    scores, best_score, best_row = _fill_band(query_codes, target_codes, min_diagonal, width)

    pairs = np.empty((min(len(query_codes), len(target_codes)), 2), np.int64)
    first_pair = len(pairs)
    row = best_row
    column = 0
    while scores[row, column] != best_score:
        column += 1
    while scores[row, column] > 0:
        target_position = row - 1 + min_diagonal + column
        substitution_score = SUBSTITUTION_SCORES[query_codes[row - 1], target_codes[target_position]]
        if scores[row, column] == scores[row - 1, column] + substitution_score:
            first_pair -= 1
            pairs[first_pair, 0] = query_start + row - 1
            pairs[first_pair, 1] = target_start + target_position
            row -= 1
            continue
        for gap_length in range(1, width):
            score_before_gap = scores[row, column] + GAP_OPEN + gap_length * GAP_EXTEND
            if gap_length <= column and scores[row, column - gap_length] == score_before_gap:
                column -= gap_length
                break
            is_in_band = gap_length < row and column + gap_length < width
            if is_in_band and scores[row - gap_length, column + gap_length] == score_before_gap:
                row -= gap_length
                column += gap_length
                break
    return best_score, pairs[first_pair:]


@kernel()
def _fill_band(
    query_codes: NDArray[np.uint8], target_codes: NDArray[np.uint8], min_diagonal: int, width: int
) -> tuple[NDArray[np.int32], int, int]:
    """Return the score matrix, its maximum, and the first row that has it.

    Cell (row, column) ends at query position ``row - 1``, on the diagonal ``min_diagonal + column``. Each row takes
    three loops, so that the compiler vectorizes the second; unsigned indices spare numba's check for negative ones.
    """
    scores = np.zeros((len(query_codes) + 1, width + 1), np.int32)
    vertical_gaps = np.zeros((2, width + 1), np.int32)
    matches = np.empty(width, np.int32)
    one = np.uint64(1)
    best_score = 0
    best_row = 0
    for row in range(1, len(query_codes) + 1):
        target_offset = row - 1 + min_diagonal
        first_column = np.uint64(max(0, -target_offset))
        stop_column = np.uint64(max(0, min(width, len(target_codes) - target_offset)))
        query_code = query_codes[row - 1]
        for column in range(first_column, stop_column):
            matches[column] = SUBSTITUTION_SCORES[query_code, target_codes[np.uint64(target_offset) + column]]

        parity = row & 1
        row_maximum = np.int32(0)
        for column in range(first_column, stop_column):
            opened_gap = np.int32(scores[row - 1, column + one] - GAP_OPEN)
            vertical_gap = np.int32(max(vertical_gaps[1 - parity, column + one], opened_gap) - GAP_EXTEND)
            vertical_gaps[parity, column] = vertical_gap
            score = max(np.int32(scores[row - 1, column] + matches[column]), vertical_gap, np.int32(0))
            scores[row, column] = score
            row_maximum = max(row_maximum, score)

        if row_maximum > GAP_OPEN + GAP_EXTEND:
            horizontal_gap = 0
            for column in range(first_column, stop_column):
                score = scores[row, column]
                scores[row, column] = max(score, horizontal_gap)
                horizontal_gap = max(horizontal_gap, score - GAP_OPEN) - GAP_EXTEND
        if row_maximum > best_score:
            best_score = int(row_maximum)
            best_row = row
    return scores, best_score, best_row


@kernel()
def compute_identity(
    sequences: EncodedSequences, query: int, target: int, score: int, pairs: NDArray[np.int64]
) -> float:
    """Compute the identity of an alignment, or 0 if chance or low complexity could explain it.

    Parameters
    ----------
    sequences : EncodedSequences
        Holds both sequences.
    query, target : int
        Indices into ``sequences``.
    score, pairs
        The result of ``align_in_band``.

    Returns
    -------
    float
        Identical residues over the aligned span, which counts as at least ``MIN_COVERAGE`` of the shorter sequence.
    """
    match_count = count_matches(sequences, pairs)
    informative_match_count = 0
    for index in range(len(pairs)):
        query_code = sequences.codes[pairs[index, 0]]
        target_code = sequences.codes[pairs[index, 1]]
        if sequences.is_informative[pairs[index, 0]] and sequences.is_informative[pairs[index, 1]]:
            informative_match_count += query_code == target_code
        else:
            score -= max(0, SUBSTITUTION_SCORES[query_code, target_code])
    shorter_length = min(sequences.lengths[query], sequences.lengths[target])
    longer_length = max(sequences.lengths[query], sequences.lengths[target])
    evalue = K * shorter_length * longer_length * math.exp(-LAMBDA * max(score, 0))
    is_significant = evalue <= MAX_PAIR_EVALUE and informative_match_count >= MIN_MATCH_COUNT
    if not is_significant and match_count < NEAR_COPY_IDENTITY * longer_length:
        return 0.0
    return float(match_count / max(_get_span(pairs), MIN_COVERAGE * shorter_length))


@kernel()
def are_homologs(
    sequences: EncodedSequences, query: int, target: int, min_diagonal: int, max_diagonal: int, min_identity: float
) -> bool:
    """Align two sequences around their seed hits, and test their identity.

    The band is widened once if the alignment is similar enough but too short, as when it ends at a long gap.

    Parameters
    ----------
    sequences : EncodedSequences
        Holds both sequences.
    query, target : int
        Indices into ``sequences``.
    min_diagonal, max_diagonal : int
        The range of the seed hits' diagonals.
    min_identity : float
        The threshold for ``compute_identity``.

    Returns
    -------
    bool
        Whether the identity is at least ``min_identity``.
    """
    shorter_length = min(sequences.lengths[query], sequences.lengths[target])
    for margin in (BAND_MARGIN, WIDE_BAND_MARGIN):
        score, pairs = align_in_band(sequences, query, target, min_diagonal - margin, max_diagonal + margin)
        identity = compute_identity(sequences, query, target, score, pairs)
        if identity >= min_identity:
            return True
        match_count = count_matches(sequences, pairs)
        if match_count < MIN_MATCH_COUNT:
            return False
        span = _get_span(pairs)
        if span >= MIN_FULL_COVERAGE * shorter_length or match_count < (min_identity - WIDENING_TOLERANCE) * span:
            return False
    return False


@kernel()
def count_matches(sequences: EncodedSequences, pairs: NDArray[np.int64]) -> int:
    """Count the identical standard residues among the aligned ``pairs`` of ``sequences``."""
    match_count = 0
    for index in range(len(pairs)):
        code = sequences.codes[pairs[index, 0]]
        match_count += (code == sequences.codes[pairs[index, 1]]) & (code < UNKNOWN_CODE)
    return match_count


@kernel()
def _get_span(pairs: NDArray[np.int64]) -> int:
    """The length of the aligned region in the sequence where it is shorter."""
    return int(min(pairs[-1, 0] - pairs[0, 0], pairs[-1, 1] - pairs[0, 1]) + 1)
