"""Jobs that read a large dataset in slices give the results of reading it whole."""

import pandas as pd
import pytest

from foldline.storage import dataset_layout, datasets
from tests.support.proteins import make_random_proteins


@pytest.fixture
def proteins(workspace, monkeypatch):
    """Ingest a dataset of three parts, of which the last repeats a sequence of the first."""
    monkeypatch.setattr(dataset_layout, "MAX_COALESCED_BYTES", 0)
    monkeypatch.setattr(datasets, "SLICE_ROWS", 4)
    proteins = {name: sequence[:30] for name, sequence in make_random_proteins(6).items()}
    proteins["copy"] = next(iter(proteins.values()))
    for part in (slice(0, 2), slice(2, 4), slice(4, 7)):
        workspace.ingest("set", dict(list(proteins.items())[part]))
    return proteins


def test_slices_are_consecutive_rows_of_one_version(workspace, proteins):
    slices = workspace.store.datasets.iter_slices("set")
    first_slice = next(slices)
    workspace.ingest("set", {"later": "MKV"})
    ids = [dataset.table["id"].to_pylist() for dataset in (first_slice, *slices)]
    assert ids == [list(proteins)[:4], list(proteins)[4:]]


def test_extraction_computes_each_sequence_once(workspace, proteins):
    summary = workspace.extract("set", "aac")
    assert (summary["dataset"], summary["proteins"], summary["computed"]) == ("set@3", 7, 6)
    assert summary["families"][0]["reused"] == 1
    assert workspace.extract("set", "aac")["computed"] == 0


def test_predictions_keep_the_order_of_the_dataset(workspace, proteins):
    pd.testing.assert_frame_equal(workspace.predict("set", model="fast"), workspace.predict(proteins, model="fast"))
