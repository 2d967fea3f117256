"""Locating homologs, and splitting chains into domains."""

from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.schemas.proteins import Proteins
from foldline.structure.homologs import find_homologs
from foldline.structure.intervals import (
    MAX_DOMAIN_LENGTH,
    MIN_DOMAIN_LENGTH,
    CandidateIntervals,
    SuperfamilyLocator,
    propose_cuts,
)
from foldline.structure.projection import LdaProjection
from foldline.structure.residue_head import DOMAIN_START, IN_DOMAIN, OUTPUT_COUNT
from foldline.structure.segmentation import ChainSegmenter, find_best_tiling
from tests.structure.indexes import make_random_index

LOCATOR = SuperfamilyLocator(LdaProjection(np.zeros(2), np.ones(2), np.eye(2)), np.eye(2), np.ones(2))
INDEX = make_random_index(60)
HOST, GUEST = INDEX.proteins.take([4, 7]).sequences()


def make_intervals(probabilities, homolog_intervals=()):
    cuts = propose_cuts(probabilities, homolog_intervals)
    means = np.random.default_rng(0).standard_normal((len(cuts) - 1, 2), np.float32)
    return CandidateIntervals(LOCATOR, probabilities, cuts, means)


def search_index(sequence):
    return find_homologs(INDEX, Proteins.from_sequences([sequence]).codes)


def split_chain(sequence, excluded=None):
    """Segment by homologs alone: both networks reject every interval."""

    def reject_intervals(features):
        return np.full((len(features), 1), -9, np.float32)

    probabilities = np.zeros((len(sequence), OUTPUT_COUNT), np.float32)
    probabilities[:, IN_DOMAIN] = 1
    homologs = search_index(sequence)
    intervals = make_intervals(probabilities, homologs.close_intervals)
    segmenter = ChainSegmenter(intervals, reject_intervals, homologs, excluded or "-" * len(sequence))
    return segmenter.find_domains(reject_intervals)


@given(st.integers(0, 2**32))
def test_the_tiling_is_optimal(seed):
    generator = np.random.default_rng(seed)
    probabilities = np.zeros((100, OUTPUT_COUNT), np.float32)
    probabilities[generator.integers(5, 95, 3), DOMAIN_START] = 1
    intervals = make_intervals(probabilities)
    gains = generator.normal(size=len(intervals))
    tilings = []
    for count in range(5):
        for subset in combinations(range(len(intervals)), count):
            if all(intervals.stops[first] <= intervals.starts[second] for first, second in pairwise(subset)):
                tilings.append(list(subset))
    assert find_best_tiling(intervals, gains) == max(tilings, key=lambda tiling: gains[tiling].sum())


@pytest.mark.parametrize("length", [MIN_DOMAIN_LENGTH, MAX_DOMAIN_LENGTH, MAX_DOMAIN_LENGTH + 1, 5000])
def test_a_chain_without_likely_cuts_has_intervals(length):
    intervals = make_intervals(np.zeros((length, OUTPUT_COUNT), np.float32))
    assert (intervals.starts[0], intervals.stops[-1]) == (0, length)
    assert np.isfinite(intervals.compute_features()).all()


def test_each_copy_of_a_mutated_homolog_is_located():
    mutant = "".join("W" if index % 12 == 11 else letter for index, letter in enumerate(HOST))
    length = len(HOST)
    homologs = search_index("HHHHHH" + mutant + "GS" * 20 + mutant)
    assert homologs.close == [((6, 6 + length),), ((46 + length, 46 + 2 * length),)]
    assert homologs.remote[0].weight == 1


@pytest.mark.parametrize("sequence", [HOST[:30], HOST[::-1], "M", "X" * 50])
def test_fragments_and_unrelated_chains_have_no_close_homolog(sequence):
    assert search_index(sequence).close == []
    assert split_chain(sequence) == []


def test_a_domain_is_joined_around_an_inserted_one():
    host, guest = split_chain(HOST[:50] + GUEST + HOST[50:])
    np.testing.assert_allclose(host, [(0, 50), (50 + len(GUEST), len(HOST) + len(GUEST))], atol=3)
    np.testing.assert_allclose(guest, [(50, 50 + len(GUEST))], atol=3)


@pytest.mark.parametrize(
    ("excluded", "expected"),
    [
        ("S" * 20, ((20, len(HOST)),)),
        ("D" * 8, ((8, len(HOST)),)),
        ("-" * 20 + "D" * 10, ((0, len(HOST)),)),
        ("-" * 20 + "D" * 35, ((0, 20), (55, len(HOST)))),
    ],
)
def test_signal_peptides_and_disorder_belong_to_no_domain(excluded, expected):
    assert split_chain(HOST, excluded.ljust(len(HOST), "-")) == [expected]
