import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from foldline.features.sequence.windows import encode_windows, get_window_codes
from foldline.learn.windows.binary_svm import fit_path
from foldline.learn.windows.kernel import TransposedWindows, compute_gram, compute_weighted_sums
from foldline.learn.windows.rules import SYMBOLS, find_rules
from foldline.schemas.proteins import Proteins
from tests.support.proteins import make_random_proteins

GAMMA = 0.0833


@given(
    st.lists(st.text("ACWX", min_size=1, max_size=40), min_size=1, max_size=4),
    st.sampled_from([1, 5, 12, 101]),
    st.sampled_from([1e-4, GAMMA, 3.0, 1e30]),
)
def test_kernel_equals_the_rbf_kernel_of_one_hot_windows(sequences, size, gamma):
    proteins = Proteins.from_sequences(sequences)
    codes = get_window_codes(proteins, size)
    expected = rbf_kernel(encode_windows(proteins, size).astype(float), gamma=gamma)
    np.testing.assert_allclose(compute_gram(codes, gamma), expected, atol=5e-7)
    weights = np.linspace(-1, 2, len(codes))
    sums = compute_weighted_sums(TransposedWindows.from_windows(codes), codes, weights, gamma)
    np.testing.assert_allclose(sums, expected @ weights, atol=1e-4)


def test_each_svm_of_a_path_matches_libsvm():
    proteins = Proteins.from_sequences(make_random_proteins(30, lengths=(80, 90)).values())
    codes = get_window_codes(proteins, 12)
    one_hot = encode_windows(proteins, 12).astype(float)
    is_flipped = np.random.default_rng(0).random(len(codes)) < 0.2
    signs = np.where((codes[:, 5].astype(int) + codes[:, 7] < 16) ^ is_flipped, 1.0, -1.0)
    train = slice(2200)
    costs = [0.2, 1, 4]
    kernel = rbf_kernel(one_hot, one_hot[train], gamma=GAMMA)
    for cost, (svm, training_margins) in zip(costs, fit_path(codes[train], signs[train], costs, GAMMA), strict=True):
        expected = SVC(C=cost, kernel="precomputed").fit(kernel[train], signs[train]).decision_function(kernel)
        np.testing.assert_allclose(svm.compute_margins(codes), expected, atol=5e-3)
        np.testing.assert_allclose(training_margins, expected[train], atol=5e-3)


@pytest.mark.parametrize(("signs", "margin"), [([1.0, 1.0], 1), ([-1.0], -1), ([], 0)])
def test_svm_is_constant_with_one_class_or_no_samples(signs, margin):
    ((svm, _),) = fit_path(np.zeros((len(signs), 3), np.uint8), np.array(signs), [1], 0.1)
    assert svm.compute_margins(np.ones((2, 3), np.uint8)).tolist() == [margin] * 2


def test_generating_rule_is_recovered_with_its_laplace_probability():
    windows = np.random.default_rng(0).integers(21, size=(4000, 5)).astype(np.uint8)
    is_positive = np.isin(SYMBOLS[windows[:, 2]], list("AEL")) & ~np.isin(SYMBOLS[windows[:, 4]], list("GP"))
    (rule,) = find_rules(windows, is_positive, max_depth=3, min_leaf_size=10)
    assert str(rule) == "i in AEL and i+2 not in GP"
    assert rule.probability == (is_positive.sum() + 1) / (is_positive.sum() + 2)
    assert (rule.match_windows(windows) == is_positive).all()
    assert find_rules(windows, np.zeros(4000, bool), max_depth=3, min_leaf_size=10) == []
