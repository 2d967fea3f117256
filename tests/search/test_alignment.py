import numpy as np
import pytest
from Bio.Align import PairwiseAligner
from hypothesis import given
from hypothesis import strategies as st

from foldline.schemas.proteins import Proteins
from foldline.search.alignment import align_in_band, are_homologs, compute_identity
from foldline.search.encoding import encode_sequences
from foldline.search.smith_waterman import (
    GAP_EXTEND,
    GAP_OPEN,
    SUBSTITUTION_SCORES,
    compute_alignment_scores,
    compute_evalues,
    to_bit_scores,
)
from tests.support.mutations import mutate_sequence
from tests.support.proteins import make_random_proteins

A, B = make_random_proteins(2, lengths=(200, 201)).values()
MOSTLY_REPEATS = "".join(A[start : start + 18] + "QP" * 40 for start in range(0, 180, 18))
TAG = "MGSSHHHHHHSSGLVPRGSHM"
FULL_BAND = (-10_000, 10_000)
BIOPYTHON_ALIGNER = PairwiseAligner(
    mode="local",
    substitution_matrix=SUBSTITUTION_SCORES.astype(float),
    open_gap_score=-GAP_OPEN - GAP_EXTEND,
    extend_gap_score=-GAP_EXTEND,
)


def encode_sequence(sequence):
    return Proteins.from_sequences([sequence]).codes


def score_pairs(sequences, pairs):
    """Score an alignment from its aligned positions."""
    gap_lengths = np.diff(pairs, axis=0).ravel() - 1
    gap_cost = (GAP_OPEN + GAP_EXTEND * gap_lengths[gap_lengths > 0]).sum()
    return SUBSTITUTION_SCORES[sequences.codes[pairs[:, 0]], sequences.codes[pairs[:, 1]]].sum() - gap_cost


@given(st.text("ACDWYKX", min_size=1, max_size=60), st.text("ACDWYKX", min_size=1, max_size=60))
def test_both_aligners_match_biopython(query, target):
    expected = BIOPYTHON_ALIGNER.score(*(encode_sequence(sequence).astype(np.int32) for sequence in (query, target)))
    assert compute_alignment_scores(encode_sequence(query), [encode_sequence(target)]).tolist() == [expected]
    sequences = encode_sequences([query, target])
    score, pairs = align_in_band(sequences, 0, 1, *FULL_BAND)
    assert score == expected
    assert score_pairs(sequences, pairs) == expected


@given(st.integers(0, 1000), st.integers(-30, 30), st.integers(0, 20))
def test_a_banded_alignment_stays_in_its_band(seed, min_diagonal, width):
    sequences = encode_sequences([A, mutate_sequence(A, 0.6, seed, indels=6)])
    score, pairs = align_in_band(sequences, 0, 1, min_diagonal, min_diagonal + width)
    diagonals = (pairs - sequences.starts) @ [-1, 1]
    assert min_diagonal <= diagonals.min() <= diagonals.max() <= min_diagonal + width
    assert score == score_pairs(sequences, pairs)


def test_scores_of_many_targets_none_and_beyond_16_bits():
    targets = [encode_sequence(mutate_sequence(A, 0.5, seed, indels=3)[seed:]) for seed in range(40)]
    expected = [BIOPYTHON_ALIGNER.score(encode_sequence(A).astype(np.int32), row.astype(np.int32)) for row in targets]
    assert compute_alignment_scores(encode_sequence(A), targets).tolist() == expected
    assert compute_alignment_scores(encode_sequence(A), []).tolist() == []
    assert compute_alignment_scores(encode_sequence("W" * 3100), [encode_sequence("W" * 3100)]).tolist() == [34_100]


def test_statistics_match_blast():
    """BLAST reports a raw score of 100 as 43.1 bits."""
    assert to_bit_scores(np.array([100])) == pytest.approx(43.1, abs=0.05)
    assert compute_evalues(np.array([100]), 200, 1000) == pytest.approx(200_000 * 2**-43.13, rel=0.01)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        pytest.param(A, mutate_sequence(A, 0.7), 0.7, id="substitutions"),
        pytest.param(A, A[:100] + B[:60] + A[100:], 1, id="an inserted domain"),
        pytest.param(A, A[50:90], 1, id="a fragment"),
        pytest.param(A, A[:100] + B[:100], 0.625, id="a shared half counts against 80% of the chain"),
        pytest.param(A[:15], A[:7] + "W" + A[8:15], 14 / 15, id="near-copies of a peptide"),
        pytest.param("Q" * 60, "Q" * 30 + "A" + "Q" * 29, 59 / 60, id="near-copies of a repeat"),
        pytest.param(MOSTLY_REPEATS, MOSTLY_REPEATS[:200] + "W" + MOSTLY_REPEATS[201:], 1, id="mostly repeats"),
        pytest.param(A, A[50:62], 0, id="a peptide within a protein"),
        pytest.param(A[:30] + "Q" * 80, B[:70] + "Q" * 80, 0, id="a shared repeat"),
        pytest.param(TAG + A[:20], TAG + B, 0, id="a shared tag"),
        pytest.param("X" * 80 + A[:20], "X" * 80 + B[:20], 0, id="unknown residues"),
        pytest.param(A, B, 0, id="unrelated"),
        pytest.param("W", "P", 0, id="no alignment"),
    ],
)
def test_identity(first, second, expected):
    sequences = encode_sequences([first, second])
    for query, target in [(0, 1), (1, 0)]:
        score, pairs = align_in_band(sequences, query, target, *FULL_BAND)
        assert compute_identity(sequences, query, target, score, pairs) == pytest.approx(expected, abs=0.02)


def test_the_band_is_widened_across_a_long_insertion():
    sequences = encode_sequences([A, A[:100] + B[:60] + A[100:]])
    assert are_homologs(sequences, 0, 1, 0, 0, 0.95)
