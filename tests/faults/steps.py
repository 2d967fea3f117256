"""The operations on a store that the fault tests run in other processes, and a summary of their results."""

import itertools
import os
import signal
import sys

import dask.dataframe  # noqa: F401  (imported once, before the processes fork)
import dask_ml.model_selection  # noqa: F401
import pandas as pd

import foldline.jobs.learning.training  # noqa: F401
from foldline.jobs import extract
from foldline.jobs.ingest import matching
from foldline.platform import Workspace
from foldline.storage import segments
from tests.support.proteins import make_random_proteins

INITIAL_PROTEINS = make_random_proteins(12)
ALL_PROTEINS = INITIAL_PROTEINS | make_random_proteins(24, seed=1, prefix="q")
CONFIDENTIAL_PROTEINS = make_random_proteins(3, seed=2, prefix="secret")
RECIPE = {"features": ["aac"], "estimator": {"name": "svm"}}
FILE_SYSTEM_EVENTS = ("os.chmod", "os.rename", "os.link", "os.remove")


def ingest_labeled(workspace, proteins):
    labels = pd.DataFrame({"id": list(proteins), "class": ["a", "b"] * (len(proteins) // 2)})
    workspace.ingest("set", proteins, labels=labels)


def initialize_store(workspace):
    """Leave a dataset and a model, and unreferenced sequences in the dataset's segment."""
    workspace.ingest("removed", CONFIDENTIAL_PROTEINS | INITIAL_PROTEINS)
    workspace.extract("removed", "aac")
    workspace.remove_dataset("removed")
    ingest_labeled(workspace, INITIAL_PROTEINS)
    workspace.train("set", "class", recipe=RECIPE, name="model", folds=2)


def train_second_version(workspace):
    if len(workspace.models("model")) < 2:
        workspace.train("set", "class", recipe=RECIPE, name="model", folds=2, promote=False)


STEPS = {
    "ingest": lambda workspace: ingest_labeled(workspace, ALL_PROTEINS),
    "extract": lambda workspace: workspace.extract("set", "aac,dpc"),
    "train": train_second_version,
    "promote": lambda workspace: workspace.promote_model("model@2"),
    "compact": lambda workspace: workspace.compact_store(grace_hours=0),
    "purge": lambda workspace: workspace.compact_store(grace_hours=0, purge=True),
}


def use_small_files():
    segments.SEGMENT_RESIDUES["sequence"] = 700
    matching.INDEX_MIN_ROWS = 10
    extract.COMMIT_INTERVAL_SECONDS = 0


def run_step(url, step, kill_point=None):
    """Run a step, and ``kill -9`` this process at its change number ``kill_point`` to the store's files."""
    use_small_files()
    change_numbers = itertools.count(1)

    def count_change(event, arguments):
        if event in FILE_SYSTEM_EVENTS and str(arguments[0]).startswith(url) and next(change_numbers) == kill_point:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count_change)
    STEPS[step](Workspace(url, progress=False))


def read_contents(url):
    """Return all that a user can see, without writing to the store."""
    workspace = Workspace(url, progress=False)
    return {
        "table": workspace.query("SELECT * FROM 'set' ORDER BY id").to_csv(),
        "datasets": workspace.query("SELECT name, version, proteins FROM datasets").to_csv(),
        "models": workspace.query("SELECT name, version, current, accuracy FROM models").to_csv(),
        "predictions": workspace.predict(ALL_PROTEINS, model="model").to_csv(),
    }


def run_writer(url, writer_number, environment):
    """Write a dataset that overlaps those of other writers, and part of a common one, and purge meanwhile."""
    os.environ.update(environment)
    use_small_files()
    workspace = Workspace(url, progress=False)
    workspace.ingest(f"removed{writer_number}", ALL_PROTEINS | CONFIDENTIAL_PROTEINS)
    workspace.remove_dataset(f"removed{writer_number}")
    for name in (f"own{writer_number}", "common"):
        workspace.ingest(name, get_writer_proteins(writer_number))
        workspace.compact_store(purge=True)
        workspace.extract(name, "aac")


def get_writer_proteins(writer_number):
    return dict(list(ALL_PROTEINS.items())[6 * writer_number : 6 * writer_number + 18])
