import numpy as np
import pytest
from sklearn import metrics

from foldline.learn.tasks.base import HeldOutPredictions
from foldline.learn.tasks.registry import get_task, infer_task
from foldline.schemas.errors import InputError

CLASSIFICATION = get_task("residue-classification")
REGRESSION = get_task("residue-regression")


def make_predictions(task, protein_count=40, cluster_size=1):
    """Return noisy predictions whose error rate differs between clusters of identical proteins."""
    rng = np.random.default_rng(0)
    labels = []
    predicted = []
    for _ in range(protein_count // cluster_size):
        values = rng.integers(2 if task is CLASSIFICATION else 6, size=30)
        noisy = np.where(rng.random(30) < rng.random(), values, rng.permutation(values))
        labels += [";".join(["?", *map(str, values[1:])])] * cluster_size
        predicted += [noisy] * cluster_size
    target = task.encode_target("y", labels, np.full(protein_count, 30))
    rows = np.arange(protein_count)
    return HeldOutPredictions(target, rows, rows // cluster_size, np.concatenate(predicted).astype(target.values.dtype))


@pytest.mark.parametrize(
    ("labels", "lengths", "expected"),
    [
        (["0010", "011000", "01"], [4, 6, 2], "residue-classification"),
        (["0;0;1", "1;0;0;1;1"], [3, 5], "residue-classification"),
        (["1.5;999.0;2", "0.1;-3"], [3, 2], "residue-regression"),
        (["positive", "negative", "positive"], [8, 8, 8], "classification"),
        (["0.125", "0.250", "1.375"], [5, 5, 5], "regression"),
        (["a;b", "b", "a;c"], [2, 30, 40], "multilabel"),
    ],
)
def test_task_is_inferred_from_the_label(labels, lengths, expected):
    assert infer_task("y", labels, np.array(lengths)).name == expected


def test_separated_digits_are_ambiguous():
    with pytest.raises(InputError, match="ambiguous"):
        infer_task("y", ["1;5;9", "3;3;2;8;1"], np.array([3, 5]))


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("999.0;2.5;-999;16", [np.nan, 2.5, np.nan, 16]),
        ("nan;NA;;?", [np.nan] * 4),
        ("999;1200;3;9999", [999, 1200, 3, np.nan]),
    ],
)
def test_missing_values_are_recognised(label, expected):
    target = REGRESSION.encode_target("y", [label, None], np.array([4, 2]))
    np.testing.assert_array_equal(target.values, [*expected, np.nan, np.nan])
    np.testing.assert_array_equal(target.is_known, ~np.isnan(target.values))


@pytest.mark.parametrize(
    ("task", "label", "message"),
    [
        (CLASSIFICATION, "0101", "has 4 for a protein of 3"),
        (REGRESSION, "1;2", "has 2 for a protein of 3"),
        (REGRESSION, "1;high;2", "high"),
        (REGRESSION, "1;inf;2", "infinite"),
    ],
)
def test_invalid_labels_are_rejected(task, label, message):
    with pytest.raises(InputError, match=message):
        task.encode_target("y", [label], np.array([3]))


@pytest.mark.parametrize(
    ("metric", "function"),
    [
        ("accuracy", metrics.accuracy_score),
        ("balanced-accuracy", metrics.balanced_accuracy_score),
        ("mcc", metrics.matthews_corrcoef),
        ("f1", metrics.f1_score),
    ],
)
def test_classification_metrics_match_scikit_learn_on_the_known_residues(metric, function):
    predictions = make_predictions(CLASSIFICATION)
    is_known = predictions.target.is_known
    expected = function(predictions.expected[is_known], predictions.predicted[is_known])
    assert CLASSIFICATION.compute_score(metric, predictions) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("task", "metric"),
    [(CLASSIFICATION, "accuracy"), *((REGRESSION, name) for name in ("spearman", "pearson", "rmse", "r2"))],
)
def test_weighted_bootstrap_equals_rescoring_the_resampled_residues(task, metric):
    predictions = make_predictions(task, cluster_size=2)
    statistic = task.create_bootstrap_statistic(metric, predictions)
    for entries in np.random.default_rng(1).integers(40, size=(5, 40)):
        assert statistic(entries) == pytest.approx(task.compute_score(metric, predictions.take(entries)))


@pytest.mark.parametrize(("task", "metric"), [(CLASSIFICATION, "accuracy"), (REGRESSION, "spearman")])
def test_copies_of_a_protein_do_not_narrow_the_interval(task, metric):
    distinct = task.summarize_score(metric, make_predictions(task, 8))
    copied = task.summarize_score(metric, make_predictions(task, 400, cluster_size=50))
    assert copied["n"] == 50 * distinct["n"] == 400 * 29
    assert copied["score_interval"] == pytest.approx(distinct["score_interval"])
    assert np.ptp(distinct["score_interval"]) > 0.15
