"""Regression, multi-label targets, mutational scans, large datasets, and users' own estimators and families."""

import importlib.util
import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score, f1_score, r2_score, roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler
from sklearn.svm import SVC

from foldline.jobs.learning import out_of_core, protein_trainer, recipes, stored_features
from foldline.jobs.learning.comparison import compare_runs
from foldline.jobs.learning.plans import CvFold
from foldline.jobs.learning.problems import PipelineFactory
from foldline.learn.tasks.registry import get_task
from foldline.platform import Workspace
from foldline.schemas.alphabets import AMINO_ACIDS
from foldline.schemas.errors import FoldlineError
from foldline.schemas.families import Family, Parameter
from tests.support.classification import ingest_labelled, make_labelled_proteins
from tests.support.proteins import compute_composition

SEQUENCES, CLASSES = make_labelled_proteins(120, bias=2)
X = compute_composition(SEQUENCES)
VALUES = {id: 50 + 1.5 * sequence.count("A") - 0.7 * sequence.count("D") for id, sequence in SEQUENCES.items()}
Y = np.array(list(VALUES.values()))
LABEL_SETS = {id: ";".join(["any", *(c for c in "ADF" if seq.count(c) > 5)]) for id, seq in SEQUENCES.items()}
SPLIT = {id: "train" if index < 90 else "test" for index, id in enumerate(SEQUENCES)}
TEST_SEQUENCES = dict(list(SEQUENCES.items())[90:])


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("tasks"), progress=False) as workspace:
        temperatures = {id: 40 + index % 21 for index, id in enumerate(SEQUENCES)}
        labels = {"kind": CLASSES, "value": VALUES, "sites": LABEL_SETS, "tm": temperatures, "split": SPLIT}
        ingest_labelled(workspace, "set", SEQUENCES, **labels)
        yield workspace


def get_folds(run):
    return PredefinedSplit(run.tables["predictions"]["fold"])


def test_kernel_ridge_equals_scikit_learn(workspace):
    recipe = {"features": "aac", "estimator": {"name": "kernel-ridge", "alpha": 0.1, "gamma": 0.02}}
    run = workspace.evaluate("set", "value", recipe=recipe, cv=3)
    expected = np.empty(len(Y))
    for train, test in get_folds(run).split():
        reference = make_pipeline(StandardScaler(), KernelRidge(0.1, kernel="rbf", gamma=0.02))
        expected[test] = reference.fit(X[train], Y[train] - Y[train].mean()).predict(X[test]) + Y[train].mean()
    np.testing.assert_allclose(run.tables["predictions"]["predicted"], expected, atol=1e-3)
    assert (run["task"], run["metric"]) == ("regression", "spearman")
    assert run["score"] == run["spearman"] == pytest.approx(spearmanr(Y, expected).statistic, abs=1e-4)
    assert run["r2"] == pytest.approx(r2_score(Y, expected), abs=1e-4)
    assert run["rmse"] == pytest.approx(np.sqrt(np.mean((Y - expected) ** 2)), abs=1e-4)
    assert run["pearson"] == pytest.approx(np.corrcoef(Y, expected)[0, 1], abs=1e-4)
    assert run["score_interval"][0] < run["score"] < run["score_interval"][1]


@pytest.mark.parametrize(
    ("estimator", "reference"),
    [
        ({"C": 2, "gamma": 0.03, "tol": 1e-7}, SVC(C=2, gamma=0.03, tol=1e-7)),
        ({"name": "LogisticRegression"}, LogisticRegression()),
    ],
)
@pytest.mark.filterwarnings("ignore:Label .* is present in all")
def test_multilabel_equals_one_versus_rest(workspace, estimator, reference):
    run = workspace.evaluate("set", "sites", recipe={"features": "aac", "estimator": estimator}, cv=3)
    binarizer = MultiLabelBinarizer()
    indicators = binarizer.fit_transform([labels.split(";") for labels in LABEL_SETS.values()])
    pipeline = make_pipeline(StandardScaler(), OneVsRestClassifier(reference))
    expected = cross_val_predict(pipeline, X, indicators, cv=get_folds(run))
    assert list(run.tables["predictions"]["predicted"]) == list(map(";".join, binarizer.inverse_transform(expected)))
    assert (run["task"], run["classes"]) == ("multilabel", ["A", "D", "F", "any"])
    assert run["score"] == run["f1"] == pytest.approx(f1_score(indicators, expected, average="macro"))
    probabilities = run.tables["scores"].iloc[:, :3]
    assert run["auc"] == pytest.approx(roc_auc_score(indicators[:, :3], probabilities))
    assert run["average_precision"] == pytest.approx(average_precision_score(indicators[:, :3], probabilities))


@pytest.mark.parametrize(
    ("target", "recipe", "min_score"),
    [("kind", "default", 0.7), ("value", "regression", 0.95), ("sites", "multilabel", 0.8)],
)
def test_default_recipe_trains_predicts_and_scores(workspace, target, recipe, min_score):
    run = workspace.evaluate("set", target, features="aac", cv="split")
    model = workspace.train("set", target, features="aac", name=target)
    assert run["recipe"] == model["recipe"] == recipe
    assert model["metrics"]["score"] == run["score"] > min_score
    scored = workspace.evaluate("set", model=target, cv="split")
    assert (scored["task"], scored["n"], scored["homologs_in_training"]) == (run["task"], 30, 0)
    assert scored["score"] == pytest.approx(run["score"])
    assert scored.info.get("auc") == pytest.approx(run.info.get("auc"))
    assert compare_runs(run, scored)["difference"] == pytest.approx(0)
    json.dumps(scored.summary(), allow_nan=False)

    predicted = workspace.predict(sequences=TEST_SEQUENCES, model=target, probabilities=True)
    pd.testing.assert_series_equal(
        predicted[target], run.tables["predictions"]["predicted"], check_names=False, check_dtype=False
    )
    for class_name in model["classes"][target]:
        probabilities = predicted[f"{target}_probability_{class_name}"]
        np.testing.assert_allclose(probabilities, run.tables["scores"][class_name], atol=1e-3)


def test_evaluate_model_counts_homologs_in_training(workspace, tmp_path):
    workspace.train("set", "kind", recipe={"features": "aac"}, name="classes", folds=0)
    run = workspace.evaluate("set", model="classes")
    assert (run["n"], run["homologs_in_training"], run["unrelated"]["n"]) == (120, 90, 30)
    assert "90 of them had a homolog in training" in run["protocol"]
    with Workspace(tmp_path / "other", progress=False) as other:
        ingest_labelled(
            other, "set", TEST_SEQUENCES, label={id: CLASSES[id].replace("c", "z") for id in TEST_SEQUENCES}
        )
        run = other.evaluate("set", "label", model=workspace.export_model("classes", tmp_path / "classes.foldline"))
    assert run["homologs_in_training"] is None
    assert run["classes"] == ["a", "b", "c", "z"]
    assert "does not know these classes, which count as errors: z" in run["notes"][0]


def test_loss_metric_is_minimised_and_compared(workspace):
    recipe = {"features": "aac", "estimator": {"name": "Ridge"}, "grid": {"alpha": [1e4, 1]}, "metric": "rmse"}
    tuned = workspace.evaluate("set", "value", recipe=recipe, cv=3)
    assert tuned["parameters"] == {"alpha": 1}
    assert tuned.tables["grid"]["score"][0] > tuned.tables["grid"]["score"][1] > 0
    underfitted_recipe = {**recipe, "grid": {"alpha": [1e4]}}
    underfitted = workspace.evaluate("set", "value", recipe=underfitted_recipe, cv=2, repeats=2)
    comparison = compare_runs(underfitted, tuned)
    assert comparison["difference"] == pytest.approx(underfitted["rmse"] - tuned["rmse"])
    assert comparison["difference_interval"][0] > 0
    assert comparison["p_value"] < 0.001
    with pytest.raises(FoldlineError, match="different tasks"):
        compare_runs(tuned, workspace.evaluate("set", "kind", recipe={"features": "aac"}, cv=2))


def test_ambiguous_task_must_be_named(workspace):
    with pytest.raises(FoldlineError, match=r"21 different values.*`task=classification` or `task=regression`"):
        workspace.evaluate("set", "tm", features="aac")
    assert workspace.evaluate("set", "tm", features="aac", task="regression", cv=2)["task"] == "regression"
    classifier = {"features": "aac", "estimator": {"C": 2}}
    assert len(workspace.evaluate("set", "tm", recipe=classifier, cv=2)["classes"]) == 21
    with pytest.raises(FoldlineError, match="svm is a classifier"):
        workspace.evaluate("set", "value", recipe=classifier)


@pytest.mark.parametrize("method", ["svm-rfe", "f-score"])
def test_rank_covers_regression(workspace, method):
    run = workspace.rank("set", "value", features="aac", method=method, cv=3)
    assert list(run.tables["ranking"]["feature"][:2]) == ["aac_A", "aac_D"]
    assert (run["task"], run["metric"]) == ("regression", "spearman")
    assert run["best_score"] > 0.95


def test_mutational_scan_is_held_out_by_variant_or_position(workspace):
    generator = np.random.default_rng(0)
    wild_type = SEQUENCES["p0"]
    position_effects = generator.normal(size=12)
    variants = {}
    fitness = {}
    for position, effect in enumerate(position_effects):
        for index, residue in enumerate(AMINO_ACIDS.replace(wild_type[position], "")):
            variants[f"{position}{residue}"] = wild_type[:position] + residue + wild_type[position + 1 :]
            fitness[f"{position}{residue}"] = effect + 0.01 * index
    ingest_labelled(workspace, "scan", variants, fitness=fitness)

    model = workspace.train("scan", name="scan", folds=3)
    assert (model["recipe"], model["features"]) == ("mutational-scan", ["positions"])
    assert "held out by variant" in model["metrics"]["protocol"]
    assert model["metrics"]["score_interval"][0] > 0.9
    by_position = workspace.evaluate("scan", groups="position", cv=3)
    held_out = by_position.tables["predictions"]
    assert held_out.groupby(held_out["id"].str[:-1])["fold"].nunique().max() == 1
    assert "held out by position" in by_position["protocol"]
    assert by_position["score_interval"][0] < 0.2
    assert workspace.train("scan", name="scan", features="aac", folds=0)["recipe"] == "regression"


@pytest.mark.parametrize(("target", "tolerance"), [("kind", 0.1), ("value", 0.03), ("sites", 0.1)])
def test_large_datasets_are_fitted_out_of_core(workspace, monkeypatch, target, tolerance):
    exact = workspace.evaluate("set", target, features="aac", cv="split")
    monkeypatch.setattr(recipes, "MAX_DEFAULT_SVM_ROWS", 100)
    monkeypatch.setattr(protein_trainer, "MAX_EXACT_RIDGE_ROWS", 80)
    monkeypatch.setattr(out_of_core, "MAX_LANDMARKS", 60)
    monkeypatch.setattr(stored_features, "PARTITION_VALUES", 20 * 8)
    monkeypatch.setattr(protein_trainer.ProteinTrainer, "problem", None)  # the whole matrix must never be read
    model = workspace.train("set", target, features="aac", name="large")
    assert model["estimator"] == "kernel-ridge (Nystroem approximation, out of core)"
    assert model["metrics"]["score"] > exact["score"] - tolerance
    assert len(model.arrays["target0/kernel_ridge/landmarks"]) == 60
    assert workspace.evaluate("set", model="large", cv="split")["score"] == pytest.approx(model["metrics"]["score"])


def test_landmarks_include_rare_classes(monkeypatch):
    monkeypatch.setattr(out_of_core, "MAX_LANDMARKS", 50)
    task = get_task("classification")
    target = task.encode_target("kind", ["common"] * 9997 + ["rare"] * 3, np.ones(10_000))
    fold = CvFold(np.arange(10_000), np.arange(0))
    rows = out_of_core.sample_training_rows(fold, PipelineFactory(recipes.load_recipe("default"), task, [target], 0))
    assert np.bincount(target.values[rows]).tolist() == [47, 3]


def test_builtin_model_is_scored_on_a_label(workspace, examples):
    workspace.ingest("demo", examples / "labelled.fasta", labels=examples / "labelled.tsv")
    sample = workspace.store.datasets.open("demo").take([0, 1, 2])
    run = workspace.evaluate(sample, "class", model="fast")
    held_out = run.tables["predictions"]
    sequences = dict(zip(held_out["id"], workspace.store.read_proteins(sample).sequences(), strict=True))
    assert list(held_out["predicted"]) == list(workspace.predict(sequences=sequences, model="fast")["class"])
    assert run.accuracy == np.mean(held_out["label"] == held_out["predicted"]) > 0
    assert (run["homologs_in_training"], run["auc"]) == (None, None)


def test_many_classes_use_one_versus_rest(workspace, monkeypatch):
    monkeypatch.setattr(recipes, "MAX_ONE_VERSUS_ONE_CLASSES", 2)
    run = workspace.evaluate("set", "kind", features="aac", cv="split")
    assert run["parameters"]["multiclass"] == "one-versus-rest"
    assert "multiclass" not in run.tables["grid"]


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosting_libraries_can_be_evaluated_but_not_stored(workspace, require_dependency, library):
    require_dependency(importlib.util.find_spec(library), library)
    module = importlib.import_module(library)
    options = {"n_estimators": 5, "n_jobs": 1, "random_state": 0}
    estimator = (
        module.XGBClassifier(**options) if library == "xgboost" else module.LGBMClassifier(verbose=-1, **options)
    )
    run = workspace.evaluate("set", "kind", features="aac", estimator=estimator, cv=3)
    codes = np.unique(list(CLASSES.values()), return_inverse=True)[1]
    expected = cross_val_predict(make_pipeline(StandardScaler(), clone(estimator)), X, codes, cv=get_folds(run))
    assert np.mean(run.tables["predictions"]["predicted"] == np.array(list("abc"))[expected]) > 0.9
    assert run["estimator"].startswith(library)
    with pytest.raises(FoldlineError, match="cannot be stored in a model file, which never uses pickle"):
        workspace.train("set", "kind", features="aac", estimator=estimator, name="boosted")


def test_pipeline_is_tuned_and_stored(workspace):
    pipeline = make_pipeline(PCA(), ExtraTreesRegressor(5))
    recipe = {"features": "aac", "estimator": pipeline, "grid": {"pca__n_components": [1, 12]}, "inner_folds": 2}
    model = workspace.train("set", "value", recipe=recipe, name="pipeline", metric="neg_mean_absolute_error")
    assert model["parameters"]["pca__n_components"] == 12
    assert not hasattr(pipeline[0], "components_")
    scored = workspace.evaluate("set", model="pipeline", cv="split")
    assert scored["score"] == pytest.approx(model["metrics"]["score"], abs=1e-4)
    with pytest.raises(FoldlineError, match="needs a classifier"):
        workspace.evaluate("set", "kind", features="aac", estimator=Ridge())


def test_bound_family_can_be_evaluated_ranked_and_trained(workspace):
    def compute_fractions(proteins, residues):
        return np.array([[one.count(letter) / len(one) for letter in residues] for one in proteins.sequences()])

    parameters = {"residues": Parameter("W", "The letters to count.")}
    family = Family("letters", 1, "sequence", "", "", lambda residues: list(residues), compute_fractions, parameters)
    features = [family.bind(residues="WAD")]
    assert workspace.evaluate("set", "value", features=features, cv=2)["score"] > 0.95
    assert workspace.rank("set", "value", features=features, cv=2).tables["ranking"]["feature"][0] == "letters_A"
    model = workspace.train("set", "value", features=features, name="letters", folds=0)
    assert model["recipe_spec"]["features"] == ["letters:residues=WAD"]
    assert spearmanr(workspace.predict(sequences=TEST_SEQUENCES, model="letters")["value"], Y[90:]).statistic > 0.95
