from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.learn.residue_metrics import compute_q3, compute_q8, compute_sov
from foldline.schemas.errors import InputError


def list_segments(states):
    runs = groupby(range(len(states)), key=states.__getitem__)
    return [(state, set(positions)) for state, positions in runs]


def compute_sov_naively(expected, predicted):
    total = 0
    total_length = 0
    for state, segment in list_segments(expected):
        overlapping = [other for name, other in list_segments(predicted) if name == state and segment & other]
        total_length += len(segment) * max(1, len(overlapping))
        for other in overlapping:
            delta = min(len(segment ^ other), len(segment & other), len(segment) // 2, len(other) // 2)
            total += len(segment) * (len(segment & other) + delta) / len(segment | other)
    return total / total_length


@given(st.lists(st.tuples(st.sampled_from("HHHEC"), st.sampled_from("HHHEC")), min_size=1, max_size=40))
def test_sov_matches_its_formula(pairs):
    expected, predicted = map("".join, zip(*pairs, strict=True))
    assert compute_sov([expected], [predicted]) == pytest.approx(compute_sov_naively(expected, predicted))
    assert compute_sov([expected], [expected]) == 1


def test_sov_distinguishes_a_contiguous_helix_from_a_fragmented_one_of_equal_q3():
    expected = ["CHHHHHHHHHHC"]
    fragmented = ["CHCHCHCHCHCC"]
    contiguous = ["CCCHHHHHCCCC"]
    assert compute_q3(expected, fragmented) == compute_q3(expected, contiguous) == 7 / 12
    assert compute_sov(expected, fragmented) == pytest.approx(0.125)
    assert compute_sov(expected, contiguous) == pytest.approx(0.632, abs=5e-4)


def test_unscored_residues_are_ignored_and_chains_are_pooled():
    expected = ["??HGI?EB", "TSC"]
    predicted = ["EEHHHHEE", "CCH"]
    assert compute_q8(expected, predicted) == 2 / 8
    assert compute_q3(expected, predicted) == 7 / 8
    assert compute_sov(expected, predicted) == compute_sov(["HHH", "EE", "CCC"], ["HHH", "EE", "CCH"])


@pytest.mark.parametrize("metric", [compute_q3, compute_q8, compute_sov])
def test_mismatched_or_unscored_chains_are_rejected(metric):
    with pytest.raises(InputError, match="length"):
        metric(["HH", "E"], ["H", "HE"])
    with pytest.raises(InputError, match="no residue"):
        metric(["??"], ["HH"])
