"""A new task type takes one file: here, this one."""

import numpy as np
import pytest

from foldline.jobs.learning.comparison import compare_runs
from foldline.learn.tasks.base import Prediction
from foldline.learn.tasks.regression import RegressionTask
from foldline.platform import Workspace
from tests.support.classification import ingest_labelled, make_labelled_proteins


@pytest.fixture
def count_task():
    class CountTask(RegressionTask):
        """Regression whose predictions are non-negative integers."""

        name = "count"
        default_metric = "rmse"

        def predict_from_scores(self, scores, slope):
            return Prediction(np.maximum(scores[:, 0].round(), 0))

    return CountTask


def test_custom_task_is_evaluated_trained_and_applied_on_workers(store_url, process_client, count_task):
    sequences, _ = make_labelled_proteins(60)
    counts = {id: sequence.count("W") for id, sequence in sequences.items()}
    with Workspace(store_url, process_client, progress=False) as workspace:
        ingest_labelled(workspace, "set", sequences, tryptophans=counts)
        run = workspace.evaluate("set", task="count", features="aac", cv=2)
        assert (run["task"], run["metric"]) == ("count", "rmse")
        assert run["score"] < 0.5 * np.std(list(counts.values()))
        assert compare_runs(run, run)["difference"] == 0
        workspace.train("set", task="count", features="aac", name="counts", folds=0)
        predicted = workspace.predict(sequences=sequences, model="counts")["tryptophans"]
    assert list(predicted) == list(counts.values())
