"""Every task besides classification, from a submitted job to the server."""

import json

import pandas as pd
import pytest
from fastapi.testclient import TestClient

from foldline.platform import Workspace
from foldline.platform.server.access import AccessPolicy
from foldline.platform.server.routes import create_app
from foldline.platform.server.service import PredictionService
from tests.support.job_specs import write_spec
from tests.support.pages import TASKS_BY_LABEL, UBIQUITIN, add_task_labels, make_labelled_proteins

FASTA = f">ubiquitin\n{UBIQUITIN}\n>single\nM\n"


def format_step(operation, **options):
    lines = [f"{name} = {json.dumps(value)}" for name, value in {"run": operation, **options}.items()]
    return "\n".join(["[[steps]]", *lines])


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Runs one job that evaluates, trains and predicts each task."""
    directory = tmp_path_factory.mktemp("tasks")
    add_task_labels(make_labelled_proteins(8)).to_csv(directory / "set.csv", index=False)
    (directory / "new.fasta").write_text(FASTA)
    steps = [format_step("ingest", dataset="set", fasta="set.csv")]
    for target, task in TASKS_BY_LABEL.items():
        options = {"dataset": "set", "target": target, "features": "window:size=3" if "residue" in task else "aac"}
        steps.append(format_step("evaluate", cv=2, **options))
        steps.append(format_step("train", name=target, folds=0, **options))
        steps.append(format_step("predict", fasta="new.fasta", model=target, output=f"{target}.tsv"))
    with Workspace(directory / "store", progress=False) as workspace:
        job = workspace.job(workspace.submit(write_spec(directory, *steps))["id"], wait=True)
        assert job["state"] == "done", workspace.job_log(job["id"])
    return directory


@pytest.mark.parametrize(("target", "task"), TASKS_BY_LABEL.items())
def test_the_server_predicts_what_the_job_wrote(directory, target, task):
    with Workspace(directory / "store", progress=False) as workspace:
        assert workspace.runs(target=target)["task"].tolist() == [task]
        service = PredictionService(workspace.store, workspace.runner, [target], 1000, 8)
        client = TestClient(create_app(service, AccessPolicy()), "http://localhost")
        request = {"fasta": FASTA, "model": target}
        assert client.post("/api/predict?format=tsv", json=request).text == (directory / f"{target}.tsv").read_text()
        response = pd.DataFrame(client.post("/api/predict", json=request).json()["predictions"])
    assert response["id"].tolist() == ["ubiquitin", "single"]
    if "residue" in task:
        tracks = response[target].str.split(";") if task == "residue-regression" else response[target]
        assert tracks.map(len).tolist() == [len(UBIQUITIN), 1]
