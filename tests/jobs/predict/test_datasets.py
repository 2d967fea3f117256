"""Predictions of a dataset are stored by sequence and model."""

import pandas as pd
import pytest

from foldline.platform import Workspace
from foldline.structure.predictor import BuiltinPredictor
from tests.support.pages import UBIQUITIN
from tests.support.proteins import make_random_proteins

PROTEINS = {"ubiquitin": UBIQUITIN, "copy": UBIQUITIN, **make_random_proteins(3)}


@pytest.fixture
def computed_sequences(monkeypatch):
    sequences = []
    predict_batch = BuiltinPredictor.predict_batch

    def record_batch(predictor, proteins):
        sequences.extend(proteins.sequences())
        return predict_batch(predictor, proteins)

    monkeypatch.setattr(BuiltinPredictor, "predict_batch", record_batch)
    return sequences


def test_a_sequence_is_predicted_once_across_versions_and_datasets(workspace, computed_sequences):
    workspace.ingest("set", PROTEINS)
    first_result = workspace.predict("set", model="fast")
    assert sorted(computed_sequences) == sorted(set(PROTEINS.values()))
    computed_sequences.clear()

    pd.testing.assert_frame_equal(workspace.predict("set", model="fast"), first_result)
    workspace.ingest("set", {"new": "MKWVTFISLL"})
    workspace.ingest("other", {"renamed": UBIQUITIN})
    assert list(workspace.predict("set", model="fast")["id"]) == [*PROTEINS, "new"]
    assert list(workspace.predict("other", model="fast")["fold"]) == ["d.15"]
    assert computed_sequences == ["MKWVTFISLL"]
    pd.testing.assert_frame_equal(workspace.predict(PROTEINS, model="fast"), first_result)


def test_process_workers_store_predictions_that_sql_joins_to_labels(store_url, process_client):
    with Workspace(store_url, process_client, progress=False) as workspace:
        workspace.ingest("set", PROTEINS, labels={"ubiquitin": "human", "copy": "mouse"})
        frame = workspace.predict("set", model="fast")
        proteins = workspace.query("SELECT id, ss3 FROM protein_predictions")
        domains = workspace.query(
            "SELECT label FROM domain_predictions JOIN \"set\" USING (id) WHERE fold = 'd.15' ORDER BY label"
        )
    assert dict(proteins.to_numpy()) == dict(frame[["id", "ss3"]].to_numpy())
    assert list(domains["label"]) == ["human", "mouse"]
