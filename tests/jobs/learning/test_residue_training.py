"""The per-residue tasks from ingest to prediction. One-hot windows stand in for embeddings, except in one test."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import f1_score

from foldline.jobs.learning import projection_trainer, stored_features
from foldline.jobs.learning.recipes import load_recipe
from foldline.platform import Workspace
from foldline.schemas.errors import FoldlineError
from tests.support.classification import ingest_labelled
from tests.support.mutations import mutate_sequence
from tests.support.proteins import make_random_proteins, write_fasta
from tests.support.structures import ingest_chains, make_structured_chains

FAST = {"features": ["window:size=5"], "estimator.max_iter": 15, "estimator.learning_rate": 0.3}
RECIPES = {
    "site": load_recipe("residue-classification").override(FAST),
    "order": load_recipe("residue-regression").override(FAST),
}


def compute_order(sequence):
    """Return a per-residue value: the count of hydrophobic residues in a window of five."""
    return np.convolve([residue in "AVILMF" for residue in sequence], np.ones(5), "same")


def compute_sites(sequence):
    """Return a rare per-residue class: a cysteine or histidine."""
    return "".join("1" if residue in "CH" else "0" for residue in sequence)


def ingest_tracks(workspace, name="tracks", count=40, seed=0):
    rng = np.random.default_rng(seed)
    sequences = make_random_proteins(count, seed=seed, lengths=(40, 70))
    labels = {"order": {}, "site": {}, "split": {}}
    for index, (protein_id, sequence) in enumerate(sequences.items()):
        values = compute_order(sequence) + rng.normal(0, 0.3, len(sequence))
        values[rng.random(len(sequence)) < 0.1] = 999
        labels["order"][protein_id] = ";".join(map(str, values.round(3)))
        labels["site"][protein_id] = "??" + compute_sites(sequence)[2:]
        labels["split"][protein_id] = ["train", "train", "train", "val", "test"][index % 5]
    return ingest_labelled(workspace, name, sequences, **labels)


def test_regression_is_evaluated_trained_and_predicted(workspace, cli, tmp_path):
    name = ingest_tracks(workspace)
    run = workspace.evaluate(name, "order", recipe=RECIPES["order"], cv=3)
    table = run.tables["predictions"]
    expected = np.concatenate(table["label"].tolist())
    predicted = np.concatenate(table["predicted"].tolist())
    assert (run["task"], run["metric"]) == ("residue-regression", "spearman")
    assert np.nanmax(expected) < 10
    assert run["n"] == np.isfinite(expected).sum() < len(expected)
    assert run["score"] == pytest.approx(spearmanr(expected, predicted, nan_policy="omit")[0], abs=1e-4)
    assert 0.85 < run["score_interval"][0] < run["score"] < run["score_interval"][1]
    assert run["r2"] > 0.7
    assert workspace.evaluate(name, "order", recipe=RECIPES["order"], cv=3, metric="rmse")["score"] < 0.45

    model = workspace.train(name, "order", recipe=RECIPES["order"], name="order")
    assert model["n"] == 32
    assert model["metrics"]["score"] > 0.85
    sequences = make_random_proteins(3, seed=5) | {"single": "M"}
    cli("predict", write_fasta(tmp_path / "new.fasta", sequences), "--model", "order", "-o", "order.tsv")
    tracks = pd.read_csv(tmp_path / "order.tsv", sep="\t", dtype=str)["order"].str.split(";")
    assert list(map(len, tracks)) == list(map(len, sequences.values()))
    errors = np.array(tracks[0], float) - compute_order(next(iter(sequences.values())))
    assert np.abs(errors).mean() < 0.4


def test_binary_classification_reports_the_positive_class_and_predicts_tracks(workspace):
    name = ingest_tracks(workspace)
    run = workspace.evaluate(name, "site", recipe=RECIPES["site"], cv="split")
    table = run.tables["predictions"]
    expected = np.array(list("".join(table["label"])))
    predicted = np.array(list("".join(table["predicted"])))[expected != "?"]
    assert (run["task"], run["metric"], run["chains"]) == ("residue-classification", "f1", 8)
    assert run["score"] == run["f1"] == pytest.approx(f1_score(expected[expected != "?"], predicted, pos_label="1"))
    assert min(run["f1"], run["auc"], run["average_precision"], run["mcc"]) > 0.95

    workspace.train(name, "site", recipe=RECIPES["site"], name="site", folds=0)
    sequences = make_random_proteins(4, seed=5)
    predictions = workspace.predict(sequences, model="site", probabilities=True)
    assert predictions["site"].tolist() == list(map(compute_sites, sequences.values()))
    assert predictions["site_probabilities"][0].count(";") + 1 == 2 * predictions["length"][0]
    assert workspace.evaluate(ingest_tracks(workspace, "new", 5, seed=7), "site", model="site")["score"] > 0.95


def test_threshold_is_tuned_for_a_rare_class(workspace):
    rng = np.random.default_rng(0)
    sequences = make_random_proteins(80, lengths=(60, 80))
    sites = {
        protein_id: "".join(str(int(residue == "C" and rng.random() < 0.35)) for residue in sequence)
        for protein_id, sequence in sequences.items()
    }
    name = ingest_labelled(workspace, "rare", sequences, site=sites)
    tuned = workspace.evaluate(name, recipe=RECIPES["site"], cv=2)
    untuned = workspace.evaluate(name, recipe=RECIPES["site"].override({"metric": "accuracy"}), cv=2)
    assert tuned["f1"] > 0.35 > untuned["f1"]


def test_true_structure_is_a_target_of_any_recipe_and_runs_are_compared(workspace, tmp_path):
    name = ingest_chains(workspace, tmp_path, "chains", *make_structured_chains(30))
    recipe = RECIPES["site"].override({"estimator": RidgeClassifier(), "grid": {"alpha": [1e9, 1]}})
    tuned = workspace.evaluate(name, "ss3", recipe=recipe, cv=3)
    constant = workspace.evaluate(name, "ss3", recipe=recipe.override({"grid": {"alpha": [1e9]}}), cv=3)
    assert tuned["classes"] == list("HEC")
    assert tuned["parameters"]["alpha"] == 1
    assert tuned["score"] == tuned["q3"] > 0.75
    comparison = workspace.compare_runs(constant.id, tuned.id)
    assert comparison["difference"] == pytest.approx(tuned["score"] - constant["score"])
    assert comparison["p_value"] < 0.001


@pytest.mark.parametrize("target", ["site", "order"])
def test_random_targets_on_near_copies_score_chance(workspace, target):
    rng = np.random.default_rng(0)
    sequences = {}
    labels = {}
    for parent_id, parent in make_random_proteins(10, lengths=(30, 40)).items():
        values = rng.integers(2, size=len(parent)) if target == "site" else rng.normal(size=len(parent))
        for index in range(5):
            sequences[f"{parent_id}-{index}"] = mutate_sequence(parent, 0.95, index)
            labels[f"{parent_id}-{index}"] = ";".join(map(str, values))
    name = ingest_labelled(workspace, "copies", sequences, y=labels)
    recipe = RECIPES[target].override({"features": ["window:size=9"]})
    metric = "mcc" if target == "site" else "spearman"
    assert workspace.evaluate(name, recipe=recipe, cv=5)[metric] > 0.5
    assert abs(workspace.evaluate(name, recipe=recipe)[metric]) < 0.15


def test_masked_residues_are_neither_trained_on_nor_scored(workspace):
    sequences = make_random_proteins(12)
    labels = {protein_id: "1" * 10 + compute_sites(sequence)[10:] for protein_id, sequence in sequences.items()}
    masks = {protein_id: "0" * 10 + "1" * (len(sequence) - 10) for protein_id, sequence in sequences.items()}
    name = ingest_labelled(workspace, "masked", sequences, site=labels, mask=masks)
    run = workspace.evaluate(name, recipe=RECIPES["site"], cv=2)
    assert run["n"] == "".join(masks.values()).count("1")
    assert run["score"] > 0.9


@pytest.mark.parametrize("cv", ["split", 4])
def test_test_labels_do_not_influence_the_predictions(workspace, cv):
    name = ingest_tracks(workspace)
    table = workspace.evaluate(name, "order", recipe=RECIPES["order"], cv=cv).tables["predictions"].query("fold == 0")
    reversed_labels = [";".join(map(str, track[::-1] * 50)) for track in table["label"]]
    workspace.ingest(name, labels=pd.DataFrame({"id": table["id"], "order": reversed_labels}))
    changed = workspace.evaluate(name, "order", recipe=RECIPES["order"], cv=cv).tables["predictions"].query("fold == 0")
    assert changed["rmse"].min() > 10 * table["rmse"].max()
    np.testing.assert_array_equal(np.concatenate(list(changed["predicted"])), np.concatenate(list(table["predicted"])))


def test_process_workers_read_partitions_and_give_the_same_run(workspace, process_client, monkeypatch):
    name = ingest_tracks(workspace)
    options = {"recipe": RECIPES["order"], "test": ingest_tracks(workspace, "new", 6, seed=3)}
    single_partition = workspace.evaluate(name, "order", **options)
    monkeypatch.setattr(projection_trainer, "MOMENT_PARTITION_VALUES", 20_000)
    monkeypatch.setattr(stored_features, "PARTITION_VALUES", 20_000)
    local = workspace.evaluate(name, "order", **options)
    distributed = Workspace(workspace.store_url, process_client, progress=False).evaluate(name, "order", **options)
    assert distributed["score"] == local["score"] == pytest.approx(single_partition["score"], abs=0.01)
    assert workspace.compare_runs(local.id, distributed.id)["difference"] == 0


def test_single_protein_trains_and_jackknife_tests_each_protein(workspace):
    workspace.train(ingest_tracks(workspace, "one", 1), "order", recipe=RECIPES["order"], name="one", folds=0)
    assert workspace.predict({"query": "MKVLA"}, model="one")["order"][0].count(";") == 4
    run = workspace.evaluate(ingest_tracks(workspace, "few", 12), "order", recipe=RECIPES["order"], cv="jackknife")
    assert run.tables["predictions"]["fold"].nunique() == 12
    assert run["score"] > 0.7


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": ["aac"]}, "row per protein"),
        ({"selection": {"top": 5}}, "selection"),
        ({"steps": [{"name": "motifs"}]}, "ridge-projection"),
        ({"steps": [{"name": "ridge-projection", "alpha": 0}]}, "greater than 0"),
        ({"estimator.max_dept": 3}, "max_depth"),
        ({"metric": "f1"}, "metric"),
    ],
)
def test_invalid_recipe_is_rejected(workspace, changes, message):
    with pytest.raises(FoldlineError, match=message):
        workspace.evaluate(ingest_tracks(workspace, count=5), "order", recipe=RECIPES["order"].override(changes), cv=2)


def test_default_recipe_runs_on_embeddings_from_the_command_line(workspace, cli):
    name = ingest_tracks(workspace, count=15)
    result = cli("evaluate", name, "--target", "site", "--features", "esm2-residues:8M", "--cv", "split", "--json")
    summary = json.loads(result.stdout)
    assert (summary["task"], summary["recipe"]) == ("residue-classification", "residue-classification")
    assert summary["score"] > 0.9


@pytest.mark.parametrize("target", ["site", "order"])
def test_tracks_reach_reports_sql_and_model_files(workspace, tmp_path, target):
    name = ingest_tracks(workspace, count=10)
    run = workspace.evaluate(name, target, recipe=RECIPES[target], cv="split", report=tmp_path / "run.html")
    assert run.tables["predictions"]["id"][0] in (tmp_path / "run.html").read_text("utf-8")
    assert workspace.query("select task, score from runs").to_numpy().tolist() == [[run["task"], run["score"]]]

    model = workspace.train(name, target, recipe=RECIPES[target], name="tracks")
    assert model["metrics"]["score"] == run["score"]
    assert workspace.evaluate(name, model="tracks", cv="split")["score"] == pytest.approx(run["score"], abs=1e-4)
    predictions = workspace.predict(name, model="tracks", report=tmp_path / "predictions.html")
    stored = workspace.query(f'select id, length, len("{target}") as track_length from protein_predictions')
    assert sorted(stored["id"]) == sorted(predictions["id"])
    assert stored["track_length"].tolist() == stored["length"].tolist()
