import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from foldline.learn.motifs.estimator import MotifCounter
from foldline.schemas.alphabets import AMINO_ACIDS
from foldline.schemas.errors import InputError

MOTIFS = {"a": ["WHDKCF", "GNYEMPRT", "QFCLAHWDIS"], "b": ["MYPEHTC", "KWGNDAFRV", "CIQSYH"]}


def make_sequences(motifs, rng, count=20, mutation_rate=0.1):
    """Make random sequences of about 150 residues, each with a mutated copy of every motif."""

    def draw_residues(length):
        return "".join(rng.choice(list(AMINO_ACIDS), length))

    def mutate_motif(motif):
        return "".join(draw_residues(1) if rng.random() < mutation_rate else residue for residue in motif)

    sequences = []
    for _ in range(count):
        segments = [draw_residues(rng.integers(10, 60)) + mutate_motif(motif) for motif in rng.permutation(motifs)]
        sequences.append("".join(segments) + draw_residues(20))
    return sequences


def count_sites_naively(sequence, scores, width, threshold):
    site_count = 0
    for start in range(len(sequence) - width + 1):
        window = sequence[start : start + width]
        if window and "X" not in window:
            score = sum(scores[column, AMINO_ACIDS.index(residue)] for column, residue in enumerate(window))
            site_count += score > threshold
    return site_count


@pytest.mark.parametrize("seed", range(3))
def test_inserted_motifs_are_recovered_and_counted_in_new_sequences(seed):
    rng = np.random.default_rng(seed)
    sequences = make_sequences(MOTIFS["a"], rng) + make_sequences(MOTIFS["b"], rng)
    counter = MotifCounter().fit(sequences, ["a"] * 20 + ["b"] * 20)
    consensus = counter.get_consensus_sequences()
    for expected, discovered in zip(MOTIFS.values(), (consensus[:3], consensus[3:]), strict=True):
        for motif in expected:  # by chance, a column beside a motif may appear conserved
            assert any(motif in candidate and len(candidate) <= len(motif) + 1 for candidate in discovered)
    assert counter.get_feature_names_out().tolist() == [f"motif_{name}_{rank}" for name in "ab" for rank in (1, 2, 3)]
    counts = counter.transform(make_sequences(MOTIFS["a"], rng, count=50)).mean(axis=0)
    assert counts[:3] == pytest.approx(1, abs=0.2)
    assert counts[3:].max() < 0.2


def test_motif_in_half_of_many_sequences_is_discovered_from_sampled_seeds():
    rng = np.random.default_rng(0)
    sequences = make_sequences(["GNYEMPRT"], rng, 200) + make_sequences([""], rng, 200)
    assert MotifCounter(per_class=1).fit(sequences, [0] * 400).get_consensus_sequences() == ["GNYEMPRT"]


def test_pipeline_learns_true_labels_and_not_shuffled_labels():
    rng = np.random.default_rng(0)
    sequences = make_sequences(MOTIFS["a"], rng, 30) + make_sequences(MOTIFS["b"], rng, 30)
    labels = np.repeat([0, 1], 30)
    pipeline = make_pipeline(MotifCounter(), DecisionTreeClassifier(random_state=0))
    assert cross_val_score(pipeline, sequences, labels, cv=3).mean() > 0.9
    assert cross_val_score(pipeline, sequences, rng.permutation(labels), cv=3).mean() < 0.7


@pytest.mark.parametrize(
    "convert",
    [
        pd.Series,
        lambda sequences: pd.DataFrame({"protein": sequences}),
        lambda sequences: pd.DataFrame({"id": range(len(sequences)), "sequence": sequences}),
        lambda sequences: np.array(sequences)[:, None],
        iter,
    ],
)
def test_tables_and_iterators_give_the_counts_of_a_list(convert):
    sequences = make_sequences(["GNYEMPRT"], np.random.default_rng(0), 8)
    expected = MotifCounter(per_class=1).fit_transform(sequences, [0] * 8)
    counter = MotifCounter(per_class=1).fit(convert(sequences), [0] * 8)
    assert expected.any()
    np.testing.assert_array_equal(counter.transform(convert(sequences)), expected)


@pytest.mark.parametrize(
    ("sequences", "message"),
    [("ACDEF", "single string"), (pd.DataFrame({"a": ["AC"], "b": ["DE"]}), "one column"), (["AC", None], "row 1")],
)
def test_input_that_is_not_a_column_of_sequences_is_rejected(sequences, message):
    with pytest.raises(InputError, match=message):
        MotifCounter().fit(["ACDEFGHIKL"], [0]).transform(sequences)


@given(st.lists(st.text("AWCX", min_size=1, max_size=30), min_size=1, max_size=6))
def test_counts_match_a_naive_scan(sequences):
    counter = MotifCounter().fit(sequences, [index % 2 for index in range(len(sequences))])
    assert np.isfinite(counter.motifs_["scores"]).all()
    assert set(counter.motifs_["widths"]) <= {0, 6, 7, 8, 9, 10}
    motifs = list(zip(*counter.motifs_.values(), strict=True))
    for sequence, counts in zip(sequences, counter.transform(sequences).tolist(), strict=True):
        assert counts == [count_sites_naively(sequence, *motif) for motif in motifs]


def test_invalid_widths_are_rejected():
    with pytest.raises(InputError, match="min_width <= max_width"):
        MotifCounter(min_width=8, max_width=6).fit(["ACDEFGHIKL"], [0])


def test_damaged_motifs_are_rejected_before_the_compiled_scan():
    counter = MotifCounter().fit(["ACDEFGHIKL"], [0])
    counter.motifs_["scores"] = counter.motifs_["scores"][:, :, :5]
    with pytest.raises(InputError, match="damaged"):
        counter.transform(["WWWWWWWWYYYY"])
