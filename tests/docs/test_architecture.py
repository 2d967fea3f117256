"""The architecture page's extractor, task type and encoder, each installed as the one file of a plug-in."""

import io
import json
import re
import tomllib

import pandas as pd
import pytest

from tests.conftest import ROOT
from tests.support.proteins import make_random_proteins

PAGE = (ROOT / "docs/architecture.md").read_text("utf-8")
PROTEINS = {
    protein_id: sequence + "K" * 3 * index
    for index, (protein_id, sequence) in enumerate(make_random_proteins(20).items())
}


@pytest.fixture
def plugin_environment(tmp_path):
    """The environment of a process in which the page's code and entry points are installed as ``my_package``."""
    (tmp_path / "my_package.py").write_text("\n\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)))
    (entry_point_table,) = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
    lines = []
    for group, entry_points in tomllib.loads(entry_point_table)["project"]["entry-points"].items():
        lines.append(f"[{group}]")
        lines.extend(f"{name} = {target}" for name, target in entry_points.items())
    metadata_directory = tmp_path / "my_package-1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: my_package\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text("\n".join(lines))
    return {"PYTHONPATH": str(tmp_path)}


def read_table(process):
    return pd.read_csv(io.StringIO(process.stdout), sep="\t")


def test_the_extractor_and_the_encoder(cli, workspace, plugin_environment):
    workspace.ingest("set", {"a": "MKKV", "b": "MDEKLLLW"})
    frame = read_table(cli("export", "set", "-f", "fraction,one-hot-mean", env=plugin_environment))
    assert list(frame["fraction_DE"]) == [0, 0.25]
    assert list(frame["one_hot_mean_K"]) == [0.5, 0.125]


def test_the_task_type_trains_and_predicts_on_the_extractor(cli, workspace, plugin_environment):
    labels = {protein_id: round(10 * sequence.count("K") / len(sequence)) for protein_id, sequence in PROTEINS.items()}
    workspace.ingest("set", PROTEINS, labels=labels)
    arguments = ("--task", "count", "--features", "fraction:residues=K", "--folds", "2", "--name", "counts", "--json")
    metrics = json.loads(cli("train", "set", *arguments, env=plugin_environment).stdout)["metrics"]
    predictions = read_table(cli("predict", "set", "--model", "counts", env=plugin_environment))["label"]
    assert metrics["metric"] == "rmse"
    assert predictions.dtype.kind == "i"
    assert (predictions - list(labels.values())).abs().max() <= 1
