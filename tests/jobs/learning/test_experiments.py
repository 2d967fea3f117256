import json

import pytest

from foldline.jobs.learning.experiments import list_builtin_experiments, load_experiment, plan_trials
from foldline.schemas.errors import FoldlineError
from tests.support.classification import ingest_labelled, make_labelled_proteins

RECIPE = {"features": ["aac"], "estimator": {"name": "svm"}}


@pytest.fixture
def dataset(workspace):
    sequences, labels = make_labelled_proteins(45)
    return ingest_labelled(workspace, "data", sequences, kind=labels)


def test_each_row_of_a_sweep_is_a_stored_run_equal_to_evaluate(workspace, dataset):
    sweep = {"gap": [0, 1], "cv": [3, "jackknife"]}
    experiment = {"recipe": RECIPE, "fixed": {"features": ["cksaap:gap={gap}"]}, "sweep": sweep}
    table = workspace.experiment(experiment, dataset, settings={"estimator.C": 8})
    assert table[["gap", "cv"]].to_numpy().tolist() == [[0, "3"], [0, "jackknife"], [1, "3"], [1, "jackknife"]]
    for row in table.itertuples():
        recipe = {"features": [f"cksaap:gap={row.gap}"], "estimator": {"C": 8}}
        assert row.accuracy == workspace.evaluate(dataset, recipe=recipe, cv=row.cv).accuracy
        assert workspace.run(row.run)["experiment"] == {"name": "custom", "gap": row.gap, "cv": row.cv}


def test_features_are_added_and_dropped_one_at_a_time(workspace, dataset):
    experiment = {"recipe": RECIPE, "add": ["aac", "dpc"], "drop": ["aac", "dpc"], "fixed": {"cv": 2}}
    table = workspace.experiment(experiment, dataset)
    assert {row.variant: workspace.run(row.run)["features"] for row in table.itertuples()} == {
        "aac": ["aac"],
        "+dpc": ["aac", "dpc"],
        "all": ["aac", "dpc"],
        "-aac": ["dpc"],
        "-dpc": ["aac"],
    }


def test_builtin_experiments_collect_their_tables(workspace, dataset):
    fast_settings = {"features": ["aac"], "grid": {}, "selection.top": 10}
    settings = {**fast_settings, "selection.top": [1, 5, 20], "cv": 2}
    curves = workspace.experiment("top-k", dataset, target="kind", settings=settings)
    assert curves.groupby("selection.method")["top"].agg(list).to_dict() == {
        "svm-rfe": [1, 5, 20],
        "f-score": [1, 5, 20],
    }
    sequences, labels = make_labelled_proteins(3, seed=1, length=2000)
    ingest_labelled(workspace, "case-study", sequences, kind=labels)
    cases = workspace.experiment("case-study", dataset, target="kind", settings=fast_settings)
    assert dict(zip(cases["id"], cases["predicted"], strict=True)) == labels
    roc = workspace.experiment({"recipe": RECIPE, "table": "roc", "fixed": {"cv": 2}}, dataset)
    assert set(roc[roc["label"].isna()]["auc"]) == {workspace.run("last")["auc"]}


def test_every_builtin_experiment_is_valid_and_its_runs_differ():
    for name, run_count in list_builtin_experiments()[["name", "runs"]].to_numpy():
        trials = [repr(trial.options) for trial in plan_trials(load_experiment(name))]
        assert len(set(trials)) == len(trials) == run_count > 0, name


@pytest.mark.parametrize(
    ("experiment", "settings", "message"),
    [
        ({"swep": {}}, {}, "did you mean 'sweep'"),
        ({"sweep": {"repeat": [1, 2]}}, {}, "no setting 'repeat'; did you mean 'repeats'"),
        ({"add": ["aac", "dcp"]}, {}, "no feature family 'dcp'"),
        ({"sweep": {"cv": [2, 1]}}, {}, "number of folds from 2 up"),
        ({"sweep": {"cv": [2, 3]}}, {"cv": 5}, "sweeps cv"),
        ({"add": ["aac", "dpc"]}, {"features": "ctd"}, "sweeps features"),
        ({}, {"features.x": 1}, "set the entire features"),
        ({"sweep": {"seed": {"from": 1, "to": 5000}}}, {}, "the limit is 1,000"),
    ],
)
def test_invalid_setting_is_reported_before_any_run(workspace, dataset, experiment, settings, message):
    with pytest.raises(FoldlineError, match=message):
        workspace.experiment({"recipe": RECIPE, **experiment}, dataset, settings=settings)
    assert workspace.runs().empty


def test_command_resolves_a_recipe_path_relative_to_the_experiment_file(workspace, dataset, cli, tmp_path):
    directory = tmp_path / "study"
    directory.mkdir()
    (directory / "recipe.toml").write_text('features = ["aac"]')
    (directory / "costs.toml").write_text('recipe = "recipe.toml"\n[sweep]\nestimator.C = [0.01, 10]')
    result = cli(
        "experiment", "study/costs.toml", dataset, "--cv", 3, "--set", "scaling=minmax", "--set", "seed=7", "--json"
    )
    rows = json.loads(result.stdout)["results"]
    assert [(row["estimator.C"], row["protocol"]) for row in rows] == [(0.01, "3-fold"), (10, "3-fold")]
    run = workspace.run(rows[1]["run"])
    assert (run["recipe_spec"]["scaling"], run["seed"], run["parameters"]["C"]) == ("minmax", 7, 10)
    assert "case-study" in workspace.experiments()["name"].tolist()
