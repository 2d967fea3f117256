import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from foldline.learn import metrics

class_pairs = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=2, max_size=40).map(np.array)


@given(class_pairs)
def test_per_class_metrics_equal_binary_metrics(pairs):
    expected, predicted = pairs.T
    counts = metrics.compute_confusion_matrix(expected, predicted, 4)
    table = metrics.compute_per_class_metrics(np.diag(counts), counts.sum(axis=1), counts.sum(axis=0), len(pairs))
    with warnings.catch_warnings(action="ignore"):
        for index in range(4):
            is_member = expected == index
            is_predicted = predicted == index
            mcc = reference.matthews_corrcoef(is_member, is_predicted)
            assert np.nan_to_num(table["mcc"][index]) == pytest.approx(mcc)
            assert table["sensitivity"][index] == pytest.approx(is_predicted[is_member].mean(), nan_ok=True)
            assert table["specificity"][index] == pytest.approx((~is_predicted)[~is_member].mean(), nan_ok=True)


@given(class_pairs)
def test_named_metrics_equal_their_scorers(pairs):
    scorers = {"balanced-accuracy": "balanced_accuracy", "mcc": "matthews_corrcoef", "f1": "f1_macro"}
    for metric, scorer in scorers.items():
        assert metrics.compute_score(metric, *pairs.T) == pytest.approx(metrics.compute_score(scorer, *pairs.T))
    assert metrics.compute_score("accuracy", *pairs.T) == reference.accuracy_score(*pairs.T)


def test_curve_areas_with_ties():
    generator = np.random.default_rng(0)
    is_positive = generator.random(200) < 0.3
    scores = (generator.normal(size=200) + is_positive).round(1)
    curves = metrics.compute_binary_curves(is_positive, scores)
    assert curves.auc == pytest.approx(reference.roc_auc_score(is_positive, scores))
    assert curves.average_precision == pytest.approx(reference.average_precision_score(is_positive, scores))


@pytest.mark.parametrize("label_count", [2, 3])
def test_scorers_read_multilabel_probabilities(label_count):
    generator = np.random.default_rng(0)
    expected = generator.random((50, label_count)) < 0.5
    probabilities = (generator.random(expected.shape) + 0.3 * expected) / 1.3
    score = metrics.compute_score("roc_auc", expected, probabilities > 0.5, probabilities)
    assert score == pytest.approx(reference.roc_auc_score(expected, probabilities))


def test_undefined_metrics_are_nan():
    constant = np.ones(5)
    assert np.isnan(metrics.compute_score("spearman", constant, np.arange(5.0)))
    assert np.isnan(metrics.compute_score("rmse", constant[:0], constant[:0]))
    assert np.isnan(metrics.compute_score("auc", np.zeros(5, int), np.zeros(5, int), np.ones((5, 2))))
