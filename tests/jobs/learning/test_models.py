import io
import json
import re
import shlex
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import BaggingClassifier
from sklearn.tree import DecisionTreeClassifier
from typer.testing import CliRunner

from foldline.platform import Workspace
from foldline.platform.cli.main import app
from foldline.schemas.errors import FoldlineError, StoreError
from foldline.storage.models import ModelRegistry, pack_model
from foldline.storage.store import Store
from tests.support.classification import ingest_labelled, make_labelled_proteins
from tests.support.mutations import mutate_sequence
from tests.support.proteins import write_fasta

SEQUENCES, LABELS = make_labelled_proteins(60, ["01", "1.0", "=b"], bias=2.5)
NEW, NEW_LABELS = make_labelled_proteins(30, ["01", "1.0", "=b"], bias=2.5, seed=1)
SVM = {"features": "aac"}
FOREST = {"features": "aac", "estimator": {"name": "RandomForestClassifier", "n_estimators": 9, "max_depth": 3}}


@pytest.fixture
def workspace(workspace):
    ingest_labelled(workspace, "set", SEQUENCES, kind=LABELS)
    return workspace


@pytest.mark.parametrize(
    "recipe",
    [
        {"features": "aac,gaac", "selection": {"top": [6, 12]}, "grid": {"C": [1, 8]}, "inner_folds": 2},
        {"features": "aac", "estimator": {"kernel": "linear", "class_weight": {"01": 2}}},
        FOREST,
        {"features": "aac", "estimator": {"name": "RidgeClassifier"}, "grid": {"alpha": np.logspace(0, 1, 2)}},
        {"features": "aac", "estimator": {"name": "LogisticRegression", "C": float("inf")}},
        {"features": "aac", "steps": [{"name": "motifs", "per_class": 1}], "inner_folds": 2},
        {"features": "aac", "estimator": {"name": "GradientBoostingClassifier", "n_estimators": 3}},
    ],
    ids=["rfe", "linear", "forest", "ridge", "logistic", "motifs", "boosting"],
)
def test_model_file_reproduces_the_evaluated_predictions(workspace, tmp_path, recipe):
    ingest_labelled(workspace, "new", NEW, kind=NEW_LABELS)
    tested = workspace.evaluate("set", recipe=recipe, test="new").tables["predictions"]
    workspace.train("set", name="m", recipe=recipe, folds=0)
    path = workspace.export_model("m", tmp_path / "m.foldline")
    predicted = workspace.predict(sequences=NEW, model=path)
    assert list(predicted) == ["id", "length", "kind", "kind_confidence", "model"]
    assert list(predicted["kind"]) == list(tested["predicted"])
    np.testing.assert_allclose(predicted["kind_confidence"], tested["confidence"], atol=6e-4)
    pd.testing.assert_frame_equal(predicted, workspace.predict("new", model=path))


def test_secondary_target_and_vocabulary(workspace, process_client):
    terms = {"01": "GO:0000001", "1.0": "GO:0000002", "=b": "GO:0000003"}
    go = {id: [terms[label], f"GO:{9000 + index:07}"] for index, (id, label) in enumerate(LABELS.items())}
    coarse = {id: "x" if label == "01" else "y" for id, label in list(LABELS.items())[5:]}
    ingest_labelled(workspace, "annotated", SEQUENCES, go=go, kind=LABELS, coarse=coarse)
    recipe = {"features": "go", "scaling": "none", "also": ["coarse", "absent"], "estimator": {"C": 10}}
    model = workspace.train("annotated", "kind", name="m", recipe=recipe)
    assert (model["metrics"]["accuracy"], model["metrics"]["also"]["coarse"]["accuracy"]) == (1, 1)
    assert (model["metrics"]["n"], model["metrics"]["also"]["coarse"]["n"]) == (60, 55)

    new_terms = {"first": ["GO:0000001", "GO:7777777"], "second": ["GO:0000003"]}
    with Workspace(workspace.store_url, process_client, progress=False) as cluster:
        predicted = cluster.predict(sequences=dict.fromkeys(new_terms, "MKV"), go=new_terms, model="m")
    assert predicted[["kind", "coarse"]].to_numpy().tolist() == [["01", "x"], ["=b", "y"]]
    with pytest.raises(FoldlineError, match="go"):
        workspace.predict(sequences=NEW, model="m")


def test_versions_promotion_and_rollback(workspace, tmp_path):
    first = workspace.train("set", name="m", recipe=SVM, promote=False)
    assert first["metrics"]["cv"] == "grouped 5-fold"
    with pytest.raises(FoldlineError, match="models promote m@1"):
        workspace.model("m")
    assert workspace.promote_model("m") == "m@1"
    assert workspace.train("set", name="m", recipe=FOREST, folds=0).reference == workspace.model("m").reference == "m@2"
    assert workspace.import_model(workspace.export_model("m@1", tmp_path / "file")).reference == "m@3"
    assert list(workspace.models()["current"]) == [False, True, False]
    with pytest.raises(StoreError, match="changed to 2"):
        ModelRegistry(workspace.store).promote_version("m@3", expected_version=1)
    assert [workspace.promote_model("m@3"), workspace.rollback_model("m"), workspace.rollback_model("m")] == [
        "m@3",
        "m@2",
        "m@1",
    ]
    with pytest.raises(FoldlineError, match="no earlier promotion"):
        workspace.rollback_model("m")
    for name in ("default", "../m"):
        with pytest.raises(FoldlineError, match="name"):
            workspace.train("set", name=name, recipe=SVM)


def test_concurrent_writers_each_get_a_version(workspace):
    model = workspace.train("set", name="m", recipe=SVM, folds=0)

    def add_version(_):
        return ModelRegistry(Store(workspace.store_url)).add_version("m", model.info, model.arrays, promote=True)

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(add_version, range(8))) == list(range(2, 10))
    assert workspace.model("m").reference == "m@9"


def test_damaged_and_foreign_files_are_refused(workspace, tmp_path):
    import skops.io

    svm = workspace.train("set", name="m", recipe=SVM, folds=0)
    forest = workspace.train("set", name="m", recipe=FOREST, folds=0)
    valid_file = pack_model(svm.info, svm.arrays)

    def replace_member(name, data):
        buffer = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(valid_file)) as old, zipfile.ZipFile(buffer, "w") as new:
            for member in old.namelist():
                new.writestr(member, data if member == name else old.read(member))
        return buffer.getvalue()

    pickled = io.BytesIO()
    np.save(pickled, np.array([Fraction(1, 2)]))
    without_svm = {name: array for name, array in svm.arrays.items() if "machine" not in name}
    foreign = np.frombuffer(skops.io.dumps(Fraction), np.uint8)
    left = np.zeros_like(forest.arrays["target0/forest/left"])
    # This tree reads beyond the model's 20 columns.
    wide_tree = DecisionTreeClassifier().fit(np.diag(np.arange(30) > 26)[-3:], range(3))
    tree = np.frombuffer(skops.io.dumps(BaggingClassifier().set_params(estimator=wide_tree)), np.uint8)
    outdated_extractors = [{**svm["extractors"][0], "version": 0}]
    for data, message in [
        (b">p1\nMKV\n", "not a foldline model"),
        (valid_file[: len(valid_file) // 2], "damaged"),
        (valid_file[:-3000] + bytes([valid_file[-3000] ^ 1]) + valid_file[-2999:], "damaged"),
        (replace_member("scale.npy", pickled.getvalue()), "allow_pickle"),
        (replace_member("model.json", json.dumps({**svm.info, "format": 2})), "upgrade foldline"),
        (pack_model({**svm.info, "metrics": 1}, svm.arrays), "does not state its metrics"),
        (pack_model({**svm.info, "steps": ["decimal"]}, svm.arrays), "no fitted step 'decimal'"),
        (pack_model({**svm.info, "extractors": outdated_extractors}, svm.arrays), "version 0 of the features aac"),
        (pack_model(svm.info, {**without_svm, "target0/skops": foreign}), r"may not hold fractions\.Fraction"),
        (pack_model(svm.info, {**svm.arrays, "target0/machine/starts": np.array([0, 9, 99, 999])}), "SVM"),
        (pack_model(svm.info, {**without_svm, "target0/skops": tree}), "nodes are inconsistent"),
        (pack_model(svm.info, {**svm.arrays, "columns": svm.arrays["columns"] + 1}), "out of range"),
        (pack_model(forest.info, {**forest.arrays, "target0/forest/left": left}), "inconsistent"),
    ]:
        path = tmp_path / "bad.foldline"
        path.write_bytes(data)
        with pytest.raises(FoldlineError, match=message):
            workspace.import_model(path, "bad")
    assert set(workspace.models()["name"]) == {"m"}


@pytest.fixture
def invoke_cli(tmp_path, monkeypatch):
    """Run a command line in this process, which saves the time of the imports."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FOLDLINE_STORE", str(tmp_path / "store"))

    def invoke_command(line):
        result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return invoke_command


def test_model_moves_to_another_store(workspace, invoke_cli, cli, tmp_path):
    (tmp_path / "r.toml").write_text('features = ["aac"]\n')
    run = json.loads(invoke_cli("foldline evaluate set --recipe r.toml --cv 3 --json -o held.tsv"))
    assert (run["n"], run["cv"], run["recipe"]) == (60, "3-fold", "r")
    assert len((tmp_path / "held.tsv").read_text().splitlines()) == 61
    assert "95% interval" in invoke_cli("foldline train set --recipe r.toml --name m")
    invoke_cli("foldline models export m -o m.foldline")
    imported = json.loads(invoke_cli("foldline --store elsewhere models import m.foldline --json"))
    assert (imported["model"], imported["dataset"]) == ("m@1", "set@1")
    result = cli("--store", "elsewhere", "predict", write_fasta(tmp_path / "new.fasta", NEW), "--model", "m")
    table = pd.read_csv(io.StringIO(result.stdout), sep="\t", dtype=str)
    assert (table["kind"].str.lstrip("'") == list(NEW_LABELS.values())).mean() > 0.8


def test_models_and_runs_can_be_removed(workspace, invoke_cli):
    for _ in range(2):
        workspace.train("set", name="m", recipe=SVM, folds=0)
    assert json.loads(invoke_cli("foldline models remove m@1 --json")) == {"removed": ["m@1"]}
    assert workspace.remove_model("m") == ["m@2"]
    assert workspace.models().empty
    runs = [workspace.evaluate("set", recipe=SVM, cv=2) for _ in range(2)]
    assert workspace.remove_runs(runs[0].id) == [runs[0].id]
    assert list(workspace.runs()["id"]) == [runs[1].id]


def test_documented_commands_run(invoke_cli, tmp_path, examples):
    shutil.copytree(examples, tmp_path / "examples")
    for line in re.findall(r"^foldline .*", (examples.parent / "docs/evaluation.md").read_text(), re.MULTILINE):
        invoke_cli(line)
    assert len((tmp_path / "ranking.tsv").read_text().splitlines()) == 1 + 20 + 39
    assert json.loads(invoke_cli("foldline models list --json"))["models"][0]["current"]
    assert "demo@1" in invoke_cli("foldline models show demo")


def test_profiles_are_searched_for_training_and_prediction(workspace, tmp_path, require_dependency, monkeypatch):
    require_dependency(shutil.which("psiblast") and shutil.which("mmseqs"), "PSI-BLAST and MMseqs2")
    monkeypatch.setenv("FOLDLINE_CACHE", str(tmp_path / "cache"))
    sequences, labels = make_labelled_proteins(6, "ab", bias=5)
    db = write_fasta(tmp_path / "db.fasta", {id: mutate_sequence(sequence, 0.7) for id, sequence in sequences.items()})
    ingest_labelled(workspace, "small", sequences, kind=labels)
    model = workspace.train("small", name="m", recipe={"features": "pssm-aac"}, db=db, folds=0)
    assert (model["dataset"], list(model["origins"])) == ("small@1", ["pssm"])
    predicted = workspace.predict(sequences=list(sequences.values())[:2], model="m")
    assert list(predicted["kind"]) == ["a", "b"]
