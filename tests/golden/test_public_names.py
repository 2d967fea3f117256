"""Every public name of release 0.1.0, used as its manual describes."""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
from sklearn.pipeline import make_pipeline

from foldline.jobs.learning.recipes import load_recipe
from foldline.jobs.transformer import FeatureTransformer
from foldline.learn.motifs.estimator import MotifCounter
from foldline.learn.svm.estimators import SVMRFE, SVMClassifier
from foldline.platform import FoldlineError, Workspace
from foldline.platform.cli.main import app
from foldline.schemas.families import Family, Parameter
from foldline.schemas.kernels import kernel
from foldline.schemas.proteins import Proteins
from tests.golden.record_interface import describe_commands, describe_methods
from tests.support.proteins import make_random_proteins

INTERFACE = json.loads(Path(__file__).with_name("interface-0.1.0.json").read_text())
PROTEINS = {
    protein_id: sequence + "KW"[index % 2] * 30
    for index, (protein_id, sequence) in enumerate(make_random_proteins(20).items())
}
LABELS = {protein_id: sequence[-1] for protein_id, sequence in PROTEINS.items()}


@kernel()
def count_residue(residues, offsets, letter):
    counts = np.zeros((len(offsets) - 1, 1))
    for index in range(len(counts)):
        counts[index, 0] = np.sum(residues[offsets[index] : offsets[index + 1]] == letter)
    return counts


COUNT = Family(
    name="count",
    version=1,
    input="sequence",
    summary="The count of one residue.",
    reference="",
    columns=lambda residue: [residue],
    compute=lambda proteins, residue: count_residue(proteins.residues, proteins.offsets, ord(residue)),
    parameters={"residue": Parameter("A", "The letter to count.")},
)


@pytest.mark.parametrize("name", INTERFACE["methods"])
def test_a_released_method_accepts_its_arguments(name):
    expected = INTERFACE["methods"][name]
    actual = describe_methods(Workspace)[name]
    assert actual["positional"][: len(expected["positional"])] == expected["positional"]
    assert actual["variadic"] >= expected["variadic"]
    assert set(actual["positional"] + actual["keywords"]) >= set(expected["keywords"])
    assert set(actual["required"]) <= set(expected["required"])
    assert inspect.getdoc(getattr(Workspace, name))


def test_every_released_command_has_its_flags():
    commands = describe_commands(typer.main.get_command(app))
    missing = {name: set(flags) - set(commands[name]) for name, flags in INTERFACE["commands"].items()}
    assert {name: flags for name, flags in missing.items() if flags} == {}


def test_a_run_of_a_custom_family_and_an_overridden_recipe(workspace):
    workspace.ingest("set", PROTEINS, labels=LABELS)
    recipe = load_recipe("default").override({"estimator.C": 8, "grid": {}})
    run = workspace.evaluate("set", "label", recipe=recipe, features=[COUNT.bind(residue="K")], cv=2)
    assert run.accuracy == run.info["accuracy"] == 1
    assert run.confusion.to_numpy().tolist() == [[10, 0], [0, 10]]
    assert len(run.tables["predictions"]) == len(PROTEINS)
    with pytest.raises(FoldlineError):
        workspace.evaluate("absent")


def test_the_estimators_compose_in_a_pipeline():
    sequences = list(PROTEINS.values())
    labels = list(LABELS.values())
    for first_step in (FeatureTransformer("aac"), MotifCounter()):
        pipeline = make_pipeline(first_step, SVMRFE(2), SVMClassifier(C=4, probability=True))
        assert pipeline.fit(sequences, labels).score(sequences, labels) == 1


def test_proteins_are_ragged_arrays():
    proteins = Proteins.from_sequences(["MKK", "AK"])
    assert proteins.lengths.tolist() == [3, 2]
    assert COUNT.bind(residue="K").compute(proteins).tolist() == [[2], [1]]


def test_the_node_module_runs():
    process = subprocess.run([sys.executable, "-m", "foldline.platform.clusters.node", "--help"], capture_output=True)
    assert process.returncode == 0, process.stderr
