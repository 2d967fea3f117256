import re
import subprocess
import sys

import duckdb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldline.features.declarations import SEQUENCE_BLOCK_RESIDUES
from foldline.features.descriptors import FAMILIES
from foldline.features.registry import parse_features
from foldline.schemas.alphabets import AMINO_ACIDS, MAX_RESIDUES, OTHER_RESIDUES
from foldline.schemas.errors import InputError
from foldline.schemas.proteins import Proteins
from tests.features import formulas
from tests.features.formulas import Chain, create_batch

FIXED_WIDTH_FAMILIES = [family for family in FAMILIES if family.vocabulary is None]
each_family = pytest.mark.parametrize("family", FIXED_WIDTH_FAMILIES, ids=lambda family: family.name)
fewer_examples = settings(max_examples=settings.default.max_examples // 4)


def create_chain(sequence, seed=0, max_score=9, one_hot=False):
    random = np.random.default_rng(seed)
    length = len(sequence)
    ss = np.eye(3)[random.integers(3, size=length)] if one_hot else random.dirichlet([1, 1, 1], length)
    percentages = random.integers(101, size=(length, 20)) * (random.random((length, 20)) < 0.5)
    return Chain(sequence, random.integers(-max_score, max_score + 1, (length, 20)), percentages, ss.astype(np.float32))


def create_random_sequence(length, seed, letters=AMINO_ACIDS + "X"):
    return "".join(np.random.default_rng(seed).choice(list(letters), length))


def compute_values(features, *chains):
    (extractor,) = parse_features(features)
    return extractor.compute(
        create_batch([create_chain(chain) if isinstance(chain, str) else chain for chain in chains])
    )


def assert_follows_formula(extractor, chains):
    formula = getattr(formulas, "compute_" + extractor.family.name.replace("-", "_"))
    expected = np.vstack([np.array(formula(chain, **extractor.settings), float) for chain in chains])
    np.testing.assert_allclose(extractor.compute(create_batch(chains)), expected, rtol=2e-7, atol=1e-9)


seeds = st.integers(0, 1000)
sequences = st.builds(
    create_random_sequence, st.integers(1, 70), seeds, st.sampled_from([AMINO_ACIDS + OTHER_RESIDUES, "AK"])
)
chains = st.builds(create_chain, sequences, seeds, st.sampled_from([9, 1]), st.booleans())


def create_value_strategy(parameter):
    if parameter.choices:
        return st.sampled_from(parameter.choices)
    low, high = parameter.bounds
    return st.integers(low, min(high, 6)) if isinstance(parameter.default, int) else st.floats(low, 0.2)


@each_family
@fewer_examples
@given(data=st.data(), chain_list=st.lists(chains, min_size=1, max_size=2))
def test_follows_its_formula(family, data, chain_list):
    arguments = {name: data.draw(create_value_strategy(parameter)) for name, parameter in family.parameters.items()}
    assert_follows_formula(family.bind(**arguments), chain_list)


@each_family
def test_nonstandard_residues_and_short_chains_follow_the_formula_too(family):
    all_coil = create_chain("MKVLA")
    all_coil.ss[:] = [0, 0, 1]
    flat = create_chain("W" * 7, max_score=0)
    typical = create_chain(create_random_sequence(45, 1))
    assert_follows_formula(
        family.bind(), [*map(create_chain, ["MKXULOBZJ", "MK", "A", "XXX"]), all_coil, flat, typical]
    )


@pytest.fixture(scope="module")
def large_batch():
    """More rows than fit in a block, with a chain longer than a block."""
    lengths = [*np.random.default_rng(0).integers(1, 40, 300), SEQUENCE_BLOCK_RESIDUES // 6, 1, 333, 2]
    return create_batch(
        [create_chain(create_random_sequence(length, seed), seed) for seed, length in enumerate(lengths)]
    )


@each_family
def test_values_do_not_depend_on_the_batch(family, large_batch):
    extractor = family.bind()
    batch_values = extractor.compute(large_batch)
    row_offsets = large_batch.offsets if family.per_residue else np.arange(len(large_batch) + 1)
    for row in [0, 1, 2, 100, 255, 256, 299, 300, 301, 302, 303]:
        assert (
            extractor.compute(large_batch.take([row])).tobytes()
            == batch_values[row_offsets[row] : row_offsets[row + 1]].tobytes()
        )
    assert extractor.compute(large_batch.take([])).shape == (0, len(extractor.columns))


def test_the_longest_chain_and_the_extreme_scores_give_finite_values():
    extreme_chain = create_chain(create_random_sequence(MAX_RESIDUES, 0), max_score=127)
    extreme_chain.scores[:, :2] = [-128, 127]
    proteins = create_batch([extreme_chain])
    for extractor in parse_features("profeat,ctriad,pssm-s,pssm-lpc,tpc,dp-pssm,segment-acc"):
        assert np.isfinite(extractor.compute(proteins)).all()


def test_a_nonstandard_residue_keeps_its_position_and_is_in_no_count():
    assert compute_values("aac", "AXC")[0, :2].tolist() == [0.5, 0.5]
    assert not compute_values("dpc", "AXC").any()
    assert compute_values("cksaap:gap=1", "AXC")[0].nonzero()[0].tolist() == [401]
    assert np.array_equal(compute_values("profeat", "MKXULOBZJ"), compute_values("profeat", "MKXXLXXXX"))


def test_undefined_values_are_zero():
    assert not compute_values("moran", "MK")[0].reshape(8, 30)[:, 1:].any()
    assert not compute_values("geary", "A", "WWWWWWW").any()
    charge = compute_values("ctdd", "AKAK")[0].reshape(13, 3, 5)[10]
    assert charge.tolist() == [[50, 50, 50, 50, 100], [25, 25, 25, 25, 75], [0] * 5]
    assert compute_values("ss-content", Chain("MKV", ss=np.array([[0, 0, 1]] * 3))).tolist() == [[0, 0, 1, 0, 0, 1]]


def test_sizes_match_the_papers():
    sizes = {"pssm-s": 520, "spine-s": 78, "pssm-lpc": 1040, "profeat": 1080, "segment-acc": 144, "ss-content": 6}
    assert {extractor.spec: len(extractor.columns) for extractor in parse_features(list(sizes))} == sizes


def test_columns_are_distinct_sql_identifiers():
    columns = [column.lower() for family in FAMILIES for column in family.bind().columns]
    assert len(set(columns)) == len(columns)
    assert all(re.fullmatch(r"[a-z]\w*", column, re.ASCII) for column in columns)
    assert not {word for (word,) in duckdb.sql("SELECT keyword_name FROM duckdb_keywords()").fetchall()} & set(columns)


@pytest.mark.parametrize(
    ("features", "column", "expected"),
    [
        ("cksaap", "cksaap_AD_gap1", 1),
        ("ctriad", "ctriad_g1_g7_g6", 1),
        ("ctdt", "ctdt_charge_t23", 0.5),
        ("ctdd", "ctdd_charge_g3_first", 100),
        ("profeat", "profeat_ctd_charge_p25_g2", 100 / 3),
        ("pssm-composition", "pssm_composition_C_R", 21 / 3),
        ("dpc-pssm", "dpc_pssm_R_A", (1 * 20 + 21 * 40) / 2),
        ("pssm-cc", "pssm_cc_lag2_R_A", -400),
        ("smoothed-pssm:window=1", "smoothed_pssm_row2_N", 22),
        ("spine-s", "spine_s_sd_H_last50", 2),
        ("window:size=2", "window_here_A", 1),
    ],
)
def test_a_column_holds_what_its_name_says(features, column, expected):
    chain = Chain("ACD", np.arange(60).reshape(3, 20), ss=np.eye(3))
    position = parse_features(features)[0].columns.index(column)
    assert compute_values(features, chain)[0, position] == pytest.approx(expected)


@pytest.mark.parametrize("features", ["pssm-s", "tri-gram-pssm", "spine-s"])
def test_a_missing_input_is_never_read_as_zeros(features):
    with pytest.raises(InputError, match="which the proteins do not have"):
        parse_features(features)[0].compute(Proteins.from_sequences(["MKV"]))


def test_listing_families_and_counting_residues_import_nothing_heavy():
    script = """
import sys
from foldline.features.registry import iter_families, parse_features
from foldline.schemas.proteins import Proteins
list(iter_families())
[extractor.compute(Proteins.from_sequences(["MKV"])) for extractor in parse_features("aac,dpc,ctdc")]
assert not {"numba", "sklearn", "scipy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
