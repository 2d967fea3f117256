"""The projection, the reference index, candidates and the reranker."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.structure.candidates import CANDIDATE_COUNT, Candidates, DomainQuery, find_candidates
from foldline.structure.hierarchy import UNASSIGNED, get_ancestor
from foldline.structure.projection import LdaProjection, normalize_rows
from foldline.structure.quantization import dequantize_array, quantize_array
from foldline.structure.reranker import CandidateReranker
from tests.structure.indexes import make_random_index

INDEX = make_random_index(180)
LABELS = ["a.1.1", "a.1.2", "a.2.1", "b.1.1"]


def make_noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def query_index(index, *, sequence_of, vector_of, segment_count=0):
    codes = INDEX.proteins.take([sequence_of]).codes
    query = DomainQuery(codes, INDEX.vectors[vector_of], np.full(8, 1 / 8, np.float32), segment_count)
    seed_targets = index.seed_table.find_hits(codes).rank_targets([(0, len(codes))])
    return find_candidates(index, query, index.compute_similarities(query.vector[None])[0], seed_targets, 32)


def classify_logits(logits, fits_topology=(True,) * 4):
    candidates = Candidates(LABELS, np.arange(4), np.array(logits, np.float32), np.array(fits_topology))
    return CandidateReranker(lambda features: features, 0.8).classify_domain(candidates, np.array(list("wxyz")))


def test_the_projection_separates_labels_despite_shared_noise_and_quantization():
    groups = np.arange(1200) % 40
    rows = make_noise(1200, 300) * 0.3 + make_noise(1200, 3, seed=1) @ make_noise(3, 300, seed=2)
    rows += make_noise(40, 300, seed=3)[groups] * 0.2
    fitted = LdaProjection.fit(rows[:1000], groups[:1000].astype(str), 39, 0.2)
    arrays = quantize_array("matrix", fitted.matrix)
    assert arrays["matrix"].dtype == np.int8
    vectors = LdaProjection(fitted.shift, fitted.scale, dequantize_array(arrays, "matrix")).transform(rows)

    def compute_accuracy(vectors):
        return np.mean(groups[(vectors[1000:] @ vectors[:1000].T).argmax(axis=1)] == groups[1000:])

    assert compute_accuracy(vectors) > 0.95 > compute_accuracy(normalize_rows(rows))


def test_search_skips_removed_domains_and_vectors():
    index = INDEX.select_vectors(INDEX.ids != "d5").select_domains(INDEX.ids != "d2")
    indices, similarities = index.search(INDEX.vectors[[9, 5, 2]], k=500)
    assert indices.shape == (3, 178)
    assert index.ids[indices[0, 0]] == "d9"
    assert similarities[0, 0] == pytest.approx(1, abs=0.02)
    assert similarities[1:].max() < 0.6
    assert (np.diff(similarities) <= 0).all()


def test_candidates_come_from_both_the_embedding_and_the_alignment():
    index = INDEX.select_vectors(INDEX.labels != INDEX.labels[100])
    candidates = query_index(index, sequence_of=100, vector_of=31)
    nearest_domains = dict(zip(candidates.labels, candidates.nearest_domains, strict=True))
    assert len(nearest_domains) == CANDIDATE_COUNT
    assert nearest_domains[INDEX.labels[100]] == 100
    assert nearest_domains[INDEX.labels[31]] == 31
    assert np.isfinite(candidates.features).all()


def test_an_index_of_one_domain_gives_one_candidate():
    assert query_index(INDEX.select_domains(INDEX.ids == "d0"), sequence_of=9, vector_of=9).labels == ["a.10.0"]


@pytest.mark.parametrize(
    ("segment_count", "sequence_of", "expected"), [(7, 100, True), (6, 100, True), (4, 100, False), (4, 31, True)]
)
def test_only_a_significant_alignment_overrides_the_topology(segment_count, sequence_of, expected):
    index = make_random_index(180, membrane_segment_counts=np.full(180, 7, np.int8))
    candidates = query_index(index, sequence_of=sequence_of, vector_of=31, segment_count=segment_count)
    assert candidates.fits_topology[candidates.labels.index(INDEX.labels[31])] == expected


@pytest.mark.parametrize(
    ("high_outcomes", "expected"),
    [
        ([(1, 2)], ["a", "a.1", "a.1.2"]),
        ([(0, 2), (1, 2)], ["a", "a.1", UNASSIGNED]),
        ([(0, 2), (2, 2)], ["a", UNASSIGNED, UNASSIGNED]),
        ([(3, 0)], ["b", UNASSIGNED, UNASSIGNED]),
        ([], [UNASSIGNED] * 3),
    ],
)
def test_the_call_is_at_the_deepest_reliable_level(high_outcomes, expected):
    logits = np.full((4, 3), -9)
    for outcome in high_outcomes:
        logits[outcome] = 9
    result = classify_logits(logits)
    assert [result.get_call(depth) for depth in (1, 2, 3)] == expected


def test_a_fold_that_contradicts_the_topology_is_not_called():
    logits = np.array([[2, -9, 9], [-9] * 3, [-9] * 3, [-9] * 3])
    assert classify_logits(logits).nearest_domain == "w"
    assert classify_logits(logits, [False, True, True, True]).depth == 1


@given(st.integers(0, 2**32))
def test_no_label_is_more_probable_than_its_parent(seed):
    result = classify_logits(make_noise(4, 3, seed=seed) * 5)
    probabilities = {label: probability for ranking in result.rankings for label, probability in ranking}
    assert result.domain_probability <= 1 + 1e-9
    for label, probability in probabilities.items():
        assert probability <= probabilities[get_ancestor(label, max(label.count("."), 1))] + 1e-9
    for depth in range(1, result.depth):
        assert get_ancestor(result.get_call(result.depth), depth) == result.get_call(depth)
