"""dask-ml runs grid search, SVM-RFE, the jackknife and incremental fits on process workers."""

import time

import numpy as np
import pandas as pd
import pytest
from dask.utils import key_split
from distributed import get_task_stream, get_worker
from sklearn.dummy import DummyClassifier

from foldline.jobs.learning import out_of_core, protein_trainer
from foldline.jobs.runner import Runner
from foldline.platform import Workspace
from foldline.schemas.errors import FoldlineError
from tests.support.classification import ingest_labelled, make_labelled_proteins
from tests.support.polling import wait_until

SVM = {"features": "aac", "estimator": {"C": 4, "gamma": 0.05}, "inner_folds": 2}
GRID = {"C": [0.25, 4, 64], "gamma": [0.01, 0.05]}
FOREST = {"features": "aac", "estimator": {"name": "ExtraTreesClassifier", "n_estimators": 3}, "inner_folds": 2}

# Each case: the operation, its options, and how often each of dask-ml's tasks must run on a worker.
# `Incremental` has a task `fit` for its initial model, and one for each block.
CASES = {
    "svm-grid": ("evaluate", {"recipe": {**SVM, "grid": GRID}, "cv": 2}, {"taskestimator-fit-score": 2 * 2 * 2}),
    "forest-grid": (
        "evaluate",
        {"recipe": {**FOREST, "grid": {"max_depth": [1, 2, 3]}}, "cv": 2},
        {"taskestimator-fit-score": 2 * 2 * 3},
    ),
    "svm-rfe-grid": (
        "evaluate",
        {"recipe": {**SVM, "grid": GRID, "selection": {"top": [5, 12]}}, "cv": 2},
        {"featureranker-fit-transform": 2 * 2, "pairwisestep-fit-transform": 2 * 2 * 2, "taskestimator-fit": 16},
    ),
    "rank": ("rank", {"recipe": SVM, "top": [2, 5, 9], "cv": 3}, {"featureranker-fit-transform": 3, "score": 9}),
    "jackknife": ("evaluate", {"recipe": SVM, "cv": "jackknife"}, {"predict": 10}),
    "out-of-core": ("evaluate", {"recipe": "large-dataset", "features": "aac", "cv": 2}, {"fit": 2 * 2}),
}


@pytest.fixture(scope="module")
def store_url(tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("distribution"), progress=False) as workspace:
        sequences, labels = make_labelled_proteins(bias=1.7)
        ingest_labelled(workspace, "set", sequences, kind=labels)
        workspace.evaluate("set", recipe=SVM, cv=2)  # stores the features and the homology clusters
        return workspace.store_url


def run_operation(store_url, runner, operation, options):
    workspace = Workspace(store_url)
    workspace.runner = runner
    return getattr(workspace, operation)("set", **options)


@pytest.mark.parametrize("case", CASES)
def test_dask_ml_tasks_run_on_workers_with_the_local_results(store_url, process_client, case, monkeypatch):
    monkeypatch.setattr(protein_trainer, "MAX_EXACT_RIDGE_ROWS", 40)
    monkeypatch.setattr(out_of_core, "MAX_LANDMARKS", 30)
    operation, options, expected_counts = CASES[case]
    with get_task_stream(process_client) as task_stream:
        distributed_run = run_operation(store_url, Runner(1, process_client), operation, options)
    task_names = [key_split(task["key"]) for task in task_stream.data]
    assert {name: task_names.count(name) for name in expected_counts} == expected_counts, set(task_names)
    for runner in (Runner(1), Runner(3)):
        local_run = run_operation(store_url, runner, operation, options)
        assert list(local_run.tables) == list(distributed_run.tables)
        for name, table in local_run.tables.items():
            pd.testing.assert_frame_equal(table, distributed_run.tables[name], check_exact=True)


def test_search_releases_each_score_as_it_arrives(store_url, process_client):
    """Dask recomputes a held result when its worker leaves, so a search that held all would outlast no worker."""

    class HeldResultCounter(DummyClassifier):
        def fit(self, X, y):
            worker = get_worker()
            held_count = sum("fit-score" in str(key) for key in list(worker.data))
            worker.log_event("held-scores", held_count)
            time.sleep(0.02)  # a fit that takes longer than the release of a result
            return super().fit(X, y)

    recipe = {"features": "aac", "estimator": HeldResultCounter(), "grid": {"random_state": range(40)}}
    options = {"recipe": {**recipe, "inner_folds": 2}, "test": "set"}
    run_operation(store_url, Runner(1, process_client), "evaluate", options)
    wait_until(lambda: len(process_client.get_events("held-scores")) > 80)
    assert np.median([count for _, count in process_client.get_events("held-scores")]) < 8


def test_failed_fit_ends_the_search(store_url, process_client):
    recipe = {"features": "aac", "estimator": {"name": "MultinomialNB"}, "grid": {"alpha": [1, 2]}}
    for runner in (Runner(2), Runner(1, process_client)):
        with pytest.raises(FoldlineError, match=r"MultinomialNB could not be fitted.*Negative"):
            run_operation(store_url, runner, "evaluate", {"recipe": recipe, "cv": 2})
