"""A small case of each paper's recipe, from FASTA to prediction, with real programs computing the inputs."""

import shutil
from typing import NamedTuple

import pandas as pd
import pytest

from foldline.jobs.learning.recipes import load_recipe
from foldline.platform import Workspace
from tests.support.mutations import mutate_sequence
from tests.support.proteins import make_random_proteins, write_fasta
from tests.support.structures import ingest_chains, make_structured_chains

CLASSES = {"a.1": "all-alpha", "a.2": "all-alpha", "b.1": "all-beta"}
ANCESTORS = dict(zip(CLASSES, make_random_proteins(3, seed=3, lengths=(50, 60)).values(), strict=True))


class Study(NamedTuple):
    workspace: Workspace
    database_path: str
    query_path: str


def make_homologs(seeds, identity=0.7):
    homologs = {}
    for index, (fold, ancestor) in enumerate(ANCESTORS.items()):
        homologs |= {f"{fold}-{seed}": mutate_sequence(ancestor, identity, 10 * seed + index) for seed in seeds}
    return homologs


@pytest.fixture(scope="module")
def study(tmp_path_factory, require_dependency):
    """A workspace with the dataset ``set``, the database of its profiles, and a FASTA file of new proteins."""
    require_dependency(shutil.which("psiblast"), "BLAST+")
    directory = tmp_path_factory.mktemp("papers")
    sequences = make_homologs(range(6))
    terms = {fold: f"GO:000000{number}" for number, fold in enumerate(ANCESTORS, 1)}
    database = {f"{name} {terms[name[:3]]}": sequence for name, sequence in make_homologs(range(10, 16), 0.8).items()}
    labels = pd.DataFrame(
        [(name, name[:3], CLASSES[name[:3]], "test" if name[-1] in "45" else "train") for name in sequences],
        columns=["id", "fold", "class", "split"],
    )
    with Workspace(directory / "store", progress=False) as workspace:
        workspace.ingest("set", write_fasta(directory / "set.fasta", sequences), labels=labels)
        database_path = str(write_fasta(directory / "db.fasta", database))
        workspace.profile("set", database_path, program="psiblast", iterations=1, make="pssm,go")
        yield Study(workspace, database_path, write_fasta(directory / "new.fasta", make_homologs([20], 0.9)))


@pytest.mark.parametrize(
    ("recipe", "families"), [("pssm-spine-s", ["pssm-s", "spine-s"]), ("pssp-rfe", ["pssm-lpc", "profeat", "go"])]
)
def test_svm_recipe_predicts_from_sequences_alone(study, recipe, families):
    run = study.workspace.evaluate("set", "fold", recipe=recipe, cv="split", identity=0.9)
    assert run["features"] == families
    assert run.accuracy == 1
    study.workspace.train("set", "fold", recipe=recipe, name=recipe, folds=0, identity=0.9)
    predictions = study.workspace.predict(study.query_path, model=recipe, db=study.database_path)
    assert predictions["fold"].tolist() == list(ANCESTORS)


def test_fold_forest_predicts_fold_and_class_with_or_without_prosite(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FOLDLINE_PROSITE", raising=False)
    run = study.workspace.evaluate("set", "fold", recipe="fold-forest", cv="split")
    assert run["features"] == ["aac", "segment-acc", "ss-counts"]
    assert run.accuracy == run["also"]["class"]["accuracy"] == 1

    pattern = "-".join(ANCESTORS["b.1"][:2])
    (tmp_path / "prosite.dat").write_text(f"ID   PAIR; PATTERN.\nAC   PS99999;\nPA   {pattern}.\n//\n")
    recipe = load_recipe("fold-forest").override({"estimator.n_estimators": 50})
    assert study.workspace.train("set", "fold", recipe=recipe, name="forest", folds=0)["features"][-1] == "prosite"
    (tmp_path / "prosite.dat").unlink()  # the model file includes its patterns
    predictions = study.workspace.predict(study.query_path, model="forest")
    assert dict(zip(predictions["fold"], predictions["class"], strict=True)) == CLASSES


def test_window_svms_predict_structure_from_the_command_line(workspace, cli, tmp_path):
    ingest_chains(workspace, tmp_path, "chains", *make_structured_chains())
    sequences, structures = make_structured_chains(3, seed=1)
    assert workspace.train("chains", recipe="ss-svm-rules", name="ss")["metrics"]["q3"] > 0.7
    cli("predict", write_fasta(tmp_path / "new.fasta", sequences), "--model", "ss", "-o", "predictions.tsv")
    predictions = pd.read_csv(tmp_path / "predictions.tsv", sep="\t", dtype=str)
    assert list(predictions)[:4] == ["id", "length", "ss3", "ss3_confidence"]
    pairs = list(zip("".join(predictions["ss3"]), "".join(structures.values()), strict=True))
    assert sum(predicted == expected for predicted, expected in pairs) > 0.7 * len(pairs)


def test_structure_features_from_sequences_alone_use_probabilities_not_one_hot_states(study):
    study.workspace.profile("set", make="ss")
    store = study.workspace.store
    probabilities = store.read_proteins(store.datasets.open("set"), "ss").ss
    assert probabilities.sum(axis=1) == pytest.approx(1, abs=0.01)
    assert (probabilities.max(axis=1) < 0.99).mean() > 0.5
