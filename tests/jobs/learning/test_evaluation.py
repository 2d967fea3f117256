import json

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV, LeaveOneOut, PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC

from foldline.jobs.learning.comparison import compare_runs
from foldline.jobs.learning.job import create_job
from foldline.jobs.learning.plans import create_plan
from foldline.jobs.learning.trainer_factory import create_trainer
from foldline.learn.splitters import create_splits
from foldline.platform import Workspace
from foldline.schemas.errors import FoldlineError
from foldline.schemas.options.learning import EvaluateOptions
from foldline.storage.runs import RunRepository
from tests.support.classification import ingest_labelled, make_labelled_proteins
from tests.support.proteins import compute_composition

SEQUENCES, LABELS = make_labelled_proteins(bias=1.7)
X = compute_composition(SEQUENCES)
Y = np.array(list(LABELS.values()))
FIXED = {"features": "aac", "scaling": "minmax", "estimator": {"C": 4, "gamma": 0.5, "tol": 1e-7}}
TUNED = {**FIXED, "grid": {"C": [0.25, 4, 64], "gamma": [0.02, 0.5]}, "inner_folds": 3}
RFE = {"features": "dpc", "selection": {"top": [10, 40]}, "estimator": {"C": 4}, "inner_folds": 2}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("learning"), progress=False) as workspace:
        split = {id: "Train" if index < 60 else "test" for index, id in enumerate(LABELS)}
        family = {id: f"f{index % 7}" for index, id in enumerate(LABELS)}
        part = {id: ("training", "dev", "TEST")[(index >= 45) + (index >= 60)] for index, id in enumerate(LABELS)}
        ingest_labelled(workspace, "set", SEQUENCES, kind=LABELS, split=split, family=family, part=part)
        yield workspace


@pytest.mark.parametrize(
    ("recipe", "reference"),
    [
        (FIXED, make_pipeline(MinMaxScaler(), SVC(C=4, gamma=0.5, tol=1e-7))),
        (
            {"features": "aac", "estimator": {"name": "RandomForestClassifier", "n_estimators": 5}},
            make_pipeline(StandardScaler(), RandomForestClassifier(5, random_state=0)),
        ),
        ({"features": "aac", "estimator": {"name": "sklearn.svm.SVC"}}, make_pipeline(StandardScaler(), SVC())),
    ],
)
def test_fold_predictions_equal_scikit_learn(workspace, recipe, reference):
    run = workspace.evaluate("set", "kind", recipe=recipe, cv=4)
    held_out = run.tables["predictions"]
    expected = cross_val_predict(reference, X, Y, cv=PredefinedSplit(held_out["fold"]))
    assert list(held_out["id"]) == list(LABELS)
    assert list(held_out["predicted"]) == list(expected)
    assert run.accuracy == run["score"] == pytest.approx(np.mean(expected == Y))
    assert (run["task"], run["metric"]) == ("classification", "accuracy")
    assert np.trace(run.confusion) == np.sum(expected == Y)
    np.testing.assert_allclose(run.tables["scores"].sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("estimator", "reference"),
    [(FIXED["estimator"], SVC(C=4, gamma=0.5, tol=1e-7)), ({"name": "KNeighborsClassifier"}, KNeighborsClassifier())],
)
def test_jackknife_equals_leave_one_out(workspace, estimator, reference):
    run = workspace.evaluate("set", "kind", recipe={**FIXED, "estimator": estimator}, cv="jackknife")
    expected = cross_val_predict(reference, MinMaxScaler().fit_transform(X), Y, cv=LeaveOneOut())
    assert list(run.tables["predictions"]["predicted"]) == list(expected)
    assert "once on all proteins" in run["protocol"]


@pytest.mark.parametrize(
    ("name", "metric", "scoring"),
    [
        ("svm", "accuracy", "accuracy"),
        ("svm", "mcc", "matthews_corrcoef"),
        ("svm", "f1_weighted", "f1_weighted"),
        ("SVC", "accuracy", "accuracy"),
    ],
)
def test_grid_scores_equal_scikit_learn(workspace, name, metric, scoring):
    recipe = {**TUNED, "estimator": {"name": name, "tol": 1e-7}, "inner_folds": 7}  # folds of unequal size
    run = workspace.evaluate("set", "kind", recipe=recipe, cv="split", metric=metric)
    inner_splits = create_splits(np.arange(60), np.unique(Y, return_inverse=True)[1], np.arange(90), 7, 0)
    scaled = MinMaxScaler().fit(X[:60]).transform(X)
    reference = GridSearchCV(SVC(tol=1e-7), TUNED["grid"], cv=inner_splits, scoring=scoring).fit(scaled[:60], Y[:60])
    np.testing.assert_allclose(run.tables["grid"]["score"], reference.cv_results_["mean_test_score"])
    assert run["parameters"].items() >= reference.best_params_.items()
    assert list(run.tables["predictions"]["predicted"]) == list(reference.predict(scaled[60:]))
    assert run["score"] == pytest.approx(reference.score(scaled[60:], Y[60:]))
    assert run["score_interval"][0] < run["score"] < run["score_interval"][1]


def test_validation_rows_tune_and_then_train(workspace):
    run = workspace.evaluate("set", "kind", recipe=TUNED, split_column="part")
    scaled = MinMaxScaler().fit(X[:60]).transform(X)
    validation_split = [(np.arange(45), np.arange(45, 60))]
    reference = GridSearchCV(SVC(tol=1e-7), TUNED["grid"], cv=validation_split).fit(scaled[:60], Y[:60])
    np.testing.assert_allclose(run.tables["grid"]["score"], reference.cv_results_["mean_test_score"])
    assert list(run.tables["predictions"]["predicted"]) == list(reference.predict(scaled[60:]))
    assert "15 validation proteins tune" in run["protocol"]


def test_random_labels_score_chance_unless_as_published(workspace):
    sequences, labels = make_labelled_proteins(120, "ab", bias=1, seed=5)
    ingest_labelled(workspace, "noise", sequences, kind=labels)
    nested = workspace.evaluate("noise", recipe=RFE)
    published = workspace.evaluate("noise", recipe=RFE, as_published=True)
    assert nested["accuracy_interval"][0] < 0.5 < nested["accuracy_interval"][1]
    assert published.accuracy > 0.85
    assert (nested["optimistic"], published["optimistic"]) == (False, True)
    assert "optimistic" in published["protocol"]


@pytest.mark.parametrize("cv", ["jackknife", "split"])
def test_held_out_label_does_not_affect_prediction(workspace, cv):
    """With the same folds and a protein's label changed, its probabilities must not change."""
    estimator = {"class_weight": "balanced", "tol": 1e-8}
    recipe = {**TUNED, "estimator": estimator, "selection": {"top": [5, 12]}, "inner_folds": 2}
    options = EvaluateOptions(dataset="set", target="kind", recipe=recipe, cv=cv)
    job = create_job(workspace.store, workspace.runner, options)
    plan = create_plan(job)
    probabilities = []
    for class_index in (0, 1):
        job.target.values[-1] = class_index
        probabilities.append(create_trainer(job).cross_validate(plan).tables["scores"].iloc[-1])
    np.testing.assert_allclose(*probabilities, atol=1e-5)


def test_label_groups_and_repeats(workspace):
    run = workspace.evaluate("set", "kind", recipe=FIXED, groups="family", cv=3, repeats=2)
    held_out = run.tables["predictions"].assign(family=np.tile(np.arange(90) % 7, 2))
    assert held_out.groupby(["repeat", "family"])["fold"].nunique().max() == 1
    assert list(held_out["fold"][:90]) != list(held_out["fold"][90:])
    assert run["n"] == run.tables["per_class"]["n"].sum() == 90
    assert workspace.evaluate("set", "kind", recipe=FIXED, groups="family", cv="jackknife")["cv"] == "grouped 7-fold"


@pytest.mark.parametrize("cv", [None, "jackknife"])
def test_singleton_class_and_missing_label(workspace, cv, caplog):
    sequences, labels = make_labelled_proteins(40, ["01", "run"], bias=4)
    labels["p0"] = "1.0"
    del labels["p1"]
    sequences = {id: sequence.replace("W", "Y") for id, sequence in sequences.items()}  # a constant feature
    ingest_labelled(workspace, "irregular", sequences, kind=labels)
    run = RunRepository(workspace.store).open_run(workspace.evaluate("irregular", features="aac", cv=cv).id)
    assert (run["n"], run["classes"]) == (39, ["01", "1.0", "run"])
    assert "1 proteins of irregular have no kind" in caplog.text
    assert "count as errors: 1.0" in run["notes"][0]
    assert run.accuracy > 0.9
    assert list(run.tables["scores"]) == run["classes"]
    assert np.isfinite(run.tables["scores"]).all(axis=None)
    assert run.tables["scores"]["1.0"][0] == 0
    json.dumps(run.summary(), allow_nan=False)


@pytest.mark.parametrize("cv", [None, "jackknife", 2])
def test_three_proteins_can_be_evaluated(workspace, cv):
    sequences, labels = make_labelled_proteins(3, "ab", bias=9)
    ingest_labelled(workspace, "tiny", sequences, kind=labels)
    run = workspace.evaluate("tiny", recipe={**RFE, "grid": {"C": [1, 2]}}, cv=cv)
    assert run["n"] == 3
    assert run.tables["predictions"]["predicted"][1] == "a"
    assert np.isfinite(run.tables["scores"]).all(axis=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "knd"}, "did you mean 'kind'"),
        ({"target": None}, "`target`; choose from kind, family"),
        ({"exclude": ["a", "b"]}, "only the class 'c'"),
        ({"exclude": ["a", "b", "c"]}, "no protein of set has a kind"),
        ({"exclude": "d"}, "no kind to exclude named 'd'"),
        ({"cv": 1}, "must be jackknife, split, or a number"),
        ({"cv": 91}, "90 proteins cannot make 91 folds"),
        ({"cv": "jackknife", "repeats": 2}, "only k-fold"),
        ({"cv": 3, "split_column": "part"}, "two protocols"),
        ({"split_column": "family"}, "must have both train and test"),
        ({"groups": "position"}, "needs variants of one protein"),
        ({"identity": 40}, "40% is 0.4"),
        ({"metric": "acuracy"}, "did you mean 'accuracy'"),
        ({"metric": "roc_auc"}, "roc_auc does not apply to kind"),
        ({"task": "regresion"}, "did you mean 'regression'"),
        ({"task": "regression"}, "needs finite numbers, but kind has the value 'a'"),
        ({"model": "fast"}, "cannot be combined with `features`"),
        ({"features": "pssm-s"}, "needs the input 'pssm'"),
        ({"features": "window"}, "a row per residue"),
        ({"report": "out.txt"}, r"\.html"),
    ],
)
def test_invalid_options_are_refused(workspace, options, message):
    with pytest.raises(FoldlineError, match=message):
        workspace.evaluate("set", **{"target": "kind", "features": "aac", **options})


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "one group"), ({"cv": 5}, "same features"), ({"target": "unique"}, "90 different values")],
)
def test_datasets_with_nothing_to_learn_are_refused(workspace, options, message):
    copies = dict.fromkeys(LABELS, SEQUENCES["p0"])
    ingest_labelled(workspace, "same", copies, kind=LABELS, unique={id: id for id in LABELS})
    with pytest.raises(FoldlineError, match=message):
        workspace.evaluate("same", **{"target": "kind", "features": "aac", **options})


def test_runs_are_paired_by_id(workspace):
    svm = workspace.evaluate("set", "kind", recipe=FIXED)
    dummy_recipe = {"features": "aac", "estimator": {"name": "DummyClassifier"}}
    dummy = workspace.evaluate("set", "kind", recipe=dummy_recipe, cv=3, repeats=2)
    comparison = compare_runs(dummy, svm)
    assert comparison["difference"] == pytest.approx(svm.accuracy - dummy.accuracy)
    assert comparison["p_value"] < 0.001
    assert compare_runs(svm, workspace.evaluate("set", "kind", recipe=FIXED, cv="split"))["n"] == 30
    with pytest.raises(FoldlineError, match="different true labels"):
        compare_runs(svm, workspace.evaluate("set", "family", recipe=FIXED, cv=2))


@pytest.mark.parametrize(("method", "other_method"), [("svm-rfe", "f-score"), ("f-score", "svm-rfe")])
def test_rank_finds_the_informative_features(workspace, method, other_method):
    sequences, labels = make_labelled_proteins(90, "ab", bias=3, length=200)
    ingest_labelled(workspace, "separable", sequences, kind=labels)
    run = workspace.rank("separable", features="aac,ctriad", method=method, top=4, against=other_method, cv=4)
    ranking = run.tables["ranking"]
    assert len(ranking) == 363
    assert len(set(ranking["feature"][:4]) & {"aac_A", "aac_C", "aac_D", "aac_E"}) >= 3
    assert run.tables["families"].set_index("family")["selected"]["aac"] >= 3
    assert list(run.tables["top_k"]["top"]) == [1, 2, 4, 5, 10, 20, 50, 100, 200, 363]
    assert run["best_score"] > 0.95
    assert run["stability"] > 0.5
    assert run["overlap"]["p_value"] < 0.001
    assert compare_runs(run, run)["shared"] == 4


@pytest.mark.parametrize("options", [{"cv": "split"}, {"cv": 3, "as_published": True}])
def test_rank_with_a_single_ranking_has_no_stability(workspace, options):
    run = workspace.rank("set", "kind", features="aac", top=[2, 6], **options)
    assert list(run.tables["top_k"]["top"]) == [2, 6]
    assert run["stability"] is None
    assert list(run.tables["ranking"]["mean_rank"]) == list(range(1, 21))
