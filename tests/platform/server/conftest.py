import os

import pytest

from foldline.platform import Workspace
from tests.support.pages import add_task_labels, make_labelled_proteins, run_server


@pytest.fixture(scope="session")
def served_workspace(tmp_path_factory):
    """A store with the classifier ``kinds`` and the regression model ``charge``."""
    with Workspace(tmp_path_factory.mktemp("served") / "store", progress=False) as workspace:
        workspace.ingest("set", add_task_labels(make_labelled_proteins()))
        workspace.train("set", "kind", name="kinds", features="aac", folds=0)
        workspace.train("set", "charge", name="charge", features="aac", folds=0)
        yield workspace


@pytest.fixture(scope="session")
def server_url(served_workspace):
    options = ["--model", "fast", "--model", "kinds", "--model", "charge", "--max-residues", 1000]
    environment = {**os.environ, "FOLDLINE_TOKEN": ""}
    with run_server("--store", served_workspace.store_url, "serve", *options, env=environment) as url:
        yield url
