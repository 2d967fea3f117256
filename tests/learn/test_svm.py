import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_selection import RFE
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, LeaveOneOut, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from foldline.learn.svm import pairwise
from foldline.learn.svm.elimination import rank_by_elimination
from foldline.learn.svm.estimators import SVMRFE, PairwiseStep, SVMClassifier, SVMFeatureRanker, SVMPathClassifier
from foldline.learn.svm.kernel_matrix import fill_kernel_row
from foldline.learn.svm.model import SvmModel
from foldline.learn.svm.pairwise import PairwiseRows
from tests.support.classification import make_blobs

TOLERANCE = 1e-7
STRATEGIES = ["one-versus-one", "one-versus-rest"]


@pytest.mark.parametrize("estimator", [SVMClassifier(probability=True), SVMRFE()], ids=["svm", "rfe"])
def test_estimators_pass_the_scikit_learn_checks(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@given(
    seed=st.integers(0, 10_000),
    class_count=st.integers(2, 5),
    C=st.sampled_from([0.05, 1, 30]),
    kernel=st.sampled_from(["rbf", "linear"]),
    gamma=st.sampled_from(["scale", "auto", 0.03]),
    class_weight=st.sampled_from([None, "balanced", {0: 3.0}]),
)
def test_predictions_match_libsvm(seed, class_count, **parameters):
    X, y = make_blobs(143, 8, class_count, seed)
    actual = SVMClassifier(tol=TOLERANCE, **parameters).fit(X[:43], y[:43])
    expected = SVC(tol=TOLERANCE, decision_function_shape="ovo", **parameters).fit(X[:43], y[:43])
    margins = expected.decision_function(X)
    is_decisive = np.abs(margins).reshape(len(X), -1).min(axis=1) > 1e-3
    assert is_decisive.mean() > 0.8
    np.testing.assert_array_equal(actual.predict(X)[is_decisive], expected.predict(X)[is_decisive])
    if class_count == 2:
        np.testing.assert_allclose(actual.decision_function(X), margins, atol=2e-3)


def test_one_versus_rest_scores_match_scikit_learn():
    X, y = make_blobs(70, 10, 5)
    parameters = {"C": 3.0, "gamma": 0.05, "tol": TOLERANCE}
    estimator = SVMClassifier(multiclass="one-versus-rest", **parameters)
    reference = OneVsRestClassifier(SVC(**parameters))
    expected = reference.fit(X[:50], y[:50]).decision_function(X[50:])
    np.testing.assert_allclose(estimator.fit(X[:50], y[:50]).compute_scores(X[50:]), expected, atol=1e-3)
    for index, scores in enumerate(estimator.jackknife_scores(X, y, range(8))):
        reference.fit(np.delete(X, index, axis=0), np.delete(y, index))
        np.testing.assert_allclose(scores, reference.decision_function(X[[index]])[0], atol=1e-3)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("label_count", [1, 3])
def test_multilabel_scores_match_one_svc_per_label(class_weight, label_count):
    X, _ = make_blobs(80)
    indicators = X[:, :label_count] + X[:, -1:] > 0.8
    parameters = {"gamma": 0.1, "class_weight": class_weight, "tol": TOLERANCE}
    path = SVMPathClassifier([4, 1], **parameters).fit(X[:60], indicators[:60])
    references = [SVC(C=4, **parameters).fit(X[:60], column) for column in indicators[:60].T]
    expected = np.column_stack([reference.decision_function(X) for reference in references])
    np.testing.assert_allclose(path.compute_path_scores(X)[0], expected, atol=1e-3)
    model = SvmModel.from_arrays(path.model_.to_arrays(), X.shape[1], label_count)
    np.testing.assert_allclose(model.compute_scores(X), expected, atol=1e-3)


@pytest.mark.parametrize(
    "parameters",
    [
        {"C": 500, "gamma": 0.05},
        {"C": 0.01, "gamma": 0.05},  # every support vector is at its bound
        {"C": 1, "kernel": "linear"},
        {"C": 0.5, "gamma": 0.1, "class_weight": "balanced"},
    ],
)
def test_jackknife_equals_refitting(parameters):
    X, y = make_blobs(61, 8, 4, 1, 0.5)
    y[0] = 4  # a class of one sample
    y[1:8] = 0  # classes of unequal size
    X[9] = X[10]
    expected = cross_val_predict(SVC(tol=TOLERANCE, **parameters), X, y, cv=LeaveOneOut())
    np.testing.assert_array_equal(SVMClassifier(tol=TOLERANCE, **parameters).jackknife(X, y), expected)


def test_jackknife_does_not_modify_a_fitted_estimator():
    X, y = make_blobs()
    estimator = SVMClassifier().fit(X, np.array(list("abc"))[y])
    expected = estimator.predict(X)
    assert set(estimator.jackknife(X[:, :3], X[:, 0] > 0)) == {False, True}
    assert estimator.classes_.tolist() == list("abc")
    assert estimator.n_features_in_ == X.shape[1]
    np.testing.assert_array_equal(estimator.predict(X), expected)


@pytest.mark.parametrize("multiclass", STRATEGIES)
def test_path_equals_separate_fits(multiclass):
    X, y = make_blobs(120, 8, 3, 2, 0.4)
    rows = PairwiseRows.from_matrix(X)
    costs = [8, 0.03, 512, 0.1, 1, 1]
    parameters = {"gamma": 0.02, "tol": TOLERANCE, "multiclass": multiclass}
    path = SVMPathClassifier(costs, **parameters).fit(rows[:80], y[:80])
    expected = [SVMClassifier(cost, **parameters).fit(X[:80], y[:80]).compute_scores(X[80:]) for cost in costs]
    np.testing.assert_allclose(path.compute_path_scores(rows[80:]), expected, atol=1e-3)
    np.testing.assert_allclose(path.compute_path_scores(X[80:]), expected, atol=1e-3)


def test_grid_search_on_row_views_computes_distances_once(monkeypatch):
    X, y = make_blobs()
    search = GridSearchCV(SVMClassifier(), {"gamma": [0.01, 0.1], "C": [1, 10]}, cv=3)
    expected = search.fit(X, y).cv_results_["mean_test_score"]
    rows = pickle.loads(pickle.dumps(PairwiseRows.from_matrix(X).precompute()))
    monkeypatch.delattr(pairwise, "compute_pairwise")
    np.testing.assert_array_equal(search.fit(rows, y).cv_results_["mean_test_score"], expected)


def test_pipeline_steps_do_not_change_the_scores():
    X, y = make_blobs()
    pipeline = make_pipeline(SVMFeatureRanker(), PairwiseStep(), SVMClassifier()).fit(X[:60], y[:60])
    expected = SVMClassifier().fit(X[:60], y[:60]).decision_function(X[60:])
    np.testing.assert_allclose(pipeline.decision_function(X[60:]), expected, atol=5e-3)
    np.testing.assert_array_equal(np.argsort(pipeline[0].order_) + 1, SVMRFE(1).fit(X[:60], y[:60]).ranking_)


@pytest.mark.parametrize(("class_count", "step"), [(2, 1), (4, 1), (3, 7)])
def test_rfe_ranking_matches_scikit_learn(class_count, step):
    X, y = make_blobs(70, 40, class_count, 3, 0.4)
    expected = RFE(SVC(kernel="linear", tol=TOLERANCE), n_features_to_select=1, step=step).fit(X, y).ranking_
    actual = SVMRFE(1, step=step, tol=TOLERANCE).fit(X, y).ranking_
    assert sorted(actual) == list(range(1, 41))
    assert list(expected[np.argsort(actual)]) == sorted(expected)


def test_fractional_step_ranks_informative_features_first_and_a_constant_last():
    X, y = make_blobs(100, 300, 2, 0, 0)
    X[:, [17, 230]] += 3 * y[:, None]
    X[:, 5] = 1
    order = rank_by_elimination(X, y, step=0.2)
    assert set(order[:2]) == {17, 230}
    assert order[-1] == 5


@pytest.mark.parametrize("multiclass", STRATEGIES)
@pytest.mark.parametrize("class_count", [2, 4])
def test_libsvm_fits_the_same_model_above_the_dense_limit(monkeypatch, multiclass, class_count):
    X, y = make_blobs(60, 8, class_count)
    estimator = SVMClassifier(gamma=0.1, class_weight={1: 3.0}, tol=TOLERANCE, multiclass=multiclass)
    expected = estimator.fit(X, y).compute_scores(X)
    expected_jackknife = estimator.jackknife_scores(X, y, [3, 4])
    monkeypatch.setattr(pairwise, "MAX_DENSE_ROWS", 10)
    monkeypatch.delattr(pairwise, "compute_pairwise")
    np.testing.assert_allclose(estimator.fit(X, y).compute_scores(X), expected, atol=1e-4)
    np.testing.assert_allclose(estimator.jackknife_scores(X, y, [3, 4]), expected_jackknife, atol=1e-4)
    assert estimator.model_.is_one_vs_rest == (multiclass == "one-versus-rest")


def test_probabilities_are_calibrated_and_agree_with_predictions():
    X, y = make_blobs(3500, 8, 4, 0, 0.55)
    estimator = SVMClassifier(probability=True).fit(X[:500], y[:500])
    probabilities = estimator.predict_proba(X[500:])
    predicted = estimator.predict(X[500:])
    np.testing.assert_array_equal(probabilities.argmax(axis=1), predicted)
    assert probabilities.max(axis=1).mean() == pytest.approx((predicted == y[500:]).mean(), abs=0.05)
    assert log_loss(y[500:], probabilities) < 0.75 * np.log(4)


@pytest.mark.parametrize(
    ("key", "value"), [("starts", np.array([0, 900, 1, 2])), ("alpha", np.zeros((3, 1))), ("vectors", np.zeros(4))]
)
def test_inconsistent_model_arrays_are_rejected(key, value):
    arrays = SVMClassifier().fit(*make_blobs()).model_.to_arrays()
    assert set(arrays) == {"vectors", "starts", "alpha", "bias", "gamma", "against_rest"}
    with pytest.raises(ValueError, match="SVM"):
        SvmModel.from_arrays({**arrays, key: value}, 8, 3)


def test_kernel_is_exact_to_single_precision():
    distances = np.linspace(0, 50, 1001, dtype=np.float32)
    values = np.empty(1001, np.float32)
    fill_kernel_row(distances, np.arange(1001), 1.1, values)
    np.testing.assert_allclose(values, np.exp(-1.1 * distances.astype(float)), rtol=1.3e-7)
