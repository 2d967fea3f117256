"""Decoding of secondary structure, topology and disorder."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.schemas.alphabets import SS3, SS8, SS8_TO_SS3
from foldline.structure.residue_head import decode_secondary_structure, detect_coiled_coil
from foldline.structure.topology import (
    MIN_DISORDER_LENGTH,
    TOPOLOGY_LABELS,
    count_membrane_segments,
    decode_disorder,
    decode_topology,
)

SEEDS = st.integers(0, 2**32)


def make_probabilities(states, alphabet, certainty=0.99):
    is_state = np.equal.outer(list(states), list(alphabet))
    return np.where(is_state, certainty, (1 - certainty) / (len(alphabet) - 1)).astype(np.float32)


@given(SEEDS, st.integers(1, 60))
def test_secondary_structure_has_no_short_helix_and_reduces_to_three_states(seed, length):
    probabilities = np.random.default_rng(seed).dirichlet(np.full(8, 0.3), length).astype(np.float32)
    structure = decode_secondary_structure(probabilities)
    assert structure.ss8.translate(SS8_TO_SS3) == structure.ss3
    assert len(structure.confidence) == length
    assert all(len(helix) >= 3 for helix in re.findall("H+", structure.ss3))


@pytest.mark.parametrize(("states", "expected"), [("CCHCC", "CCCCC"), ("CHCHC", "CHHHC"), ("EHHHE", "EHHHE")])
def test_a_short_helix_is_removed_or_extended_at_minimum_cost(states, expected):
    probabilities = make_probabilities(states, SS8)
    probabilities[:, SS8.index("C")] += 0.01
    probabilities[2, SS8.index("H")] += 0.2
    assert decode_secondary_structure(probabilities).ss3 == expected


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ("S" * 20 + "2" * 30, "S" * 20 + "-" * 30),
        ("S" * 3 + "1" * 30, "-" * 33),
        ("S" * 15 + "22" + "h" * 20 + "111", "S" * 15 + "oo" + "H" * 20 + "iii"),
        ("11" + "H" * 20 + "22" + "h" * 20 + "1", "ii" + "H" * 20 + "oo" + "H" * 20 + "i"),
        ("1" + ("B" * 8 + "22" + "b" * 8 + "11") * 4, "i" + ("B" * 8 + "oo" + "B" * 8 + "ii") * 4),
        ("1" * 20 + "B" * 8 + "2" * 20, "-" * 48),
        ("1" * 20 + "HHH" + "1" * 20, "-" * 43),
        ("S", "-"),
    ],
)
def test_topology_follows_the_grammar(states, expected):
    assert decode_topology(make_probabilities(states, TOPOLOGY_LABELS)) == expected


@pytest.mark.parametrize(("states", "expected"), [("C" * 20 + "H" * 150, True), (("H" * 40 + "CC") * 4, False)])
def test_a_coiled_coil_consists_of_long_helices(states, expected):
    assert detect_coiled_coil(make_probabilities(states, SS3)) == expected


def test_helices_with_a_wrong_orientation_are_not_fused():
    topology = decode_topology(make_probabilities("11" + ("H" * 20 + "22") * 7, TOPOLOGY_LABELS))
    assert count_membrane_segments(topology) == 7


@given(SEEDS, st.integers(1, 40))
def test_sides_alternate_and_disorder_avoids_membrane_segments(seed, run_count):
    generator = np.random.default_rng(seed)
    runs = generator.dirichlet(np.full(len(TOPOLOGY_LABELS), 0.2), run_count).astype(np.float32)
    probabilities = np.repeat(runs, generator.integers(1, 15, run_count), axis=0)
    topology = decode_topology(probabilities)
    assert len(topology) == len(probabilities)
    assert re.fullmatch(r"S*(-+|[ioH]+|[ioB]+)", topology)
    assert not re.search(r"io|oi|i[HB]+i|o[HB]+o", topology)
    disorder = decode_disorder(generator.random(len(topology)), topology)
    assert all(state not in "SHB" for state, flag in zip(topology, disorder, strict=True) if flag == "D")
    assert all(len(run) >= MIN_DISORDER_LENGTH for run in re.findall("D+", disorder))
