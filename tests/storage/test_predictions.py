import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from foldline.schemas.errors import StoreError
from foldline.storage import predictions, segments
from foldline.storage.predictions import StoredPredictions
from tests.support.proteins import make_random_proteins
from tests.support.samples import format_ss2_sample

RANGES_TYPE = pa.list_(pa.struct([("start", pa.int32()), ("end", pa.int32())]))
DOMAINS_TYPE = pa.list_(pa.struct([("ranges", RANGES_TYPE), ("fold", pa.string())]))
SCHEMA = pa.schema([("prefix", pa.string()), ("domains", DOMAINS_TYPE)])
PROTEINS = make_random_proteins(30)


def predict_sequence(sequence):
    """No domain, or a discontinuous one and a continuous one, depending on the length."""
    domains = [
        {"ranges": [{"start": 1, "end": 4}, {"start": 11, "end": 15}], "fold": "c.1"},
        {"ranges": [{"start": 5, "end": 10}], "fold": "a.4"},
    ]
    return {"prefix": sequence[:5], "domains": domains if len(sequence) % 2 else []}


def store_predictions(stored, dataset):
    """Predict what is missing, in batches that cross segments, and return the number of proteins computed."""
    rows = stored.find_missing_rows(dataset)
    for start in range(0, len(rows), 7):
        batch = pickle.loads(pickle.dumps(stored.plan_batch(dataset.take(rows[start : start + 7]))))
        outputs = list(map(predict_sequence, batch.read_proteins().sequences()))
        stored.commit(batch.stage_table(pa.Table.from_pylist(outputs, SCHEMA)))
    return len(rows)


@pytest.fixture
def stored(workspace, monkeypatch):
    monkeypatch.setitem(segments.SEGMENT_RESIDUES, "sequence", 400)
    monkeypatch.setattr(predictions, "BATCH_ROWS", 8)
    workspace.ingest("set", PROTEINS, labels=pd.DataFrame({"id": list(PROTEINS), "class": ["a", "b"] * 15}))
    return StoredPredictions(workspace.store, "0123", "toy@1", SCHEMA)


def test_each_sequence_is_predicted_once_and_read_in_dataset_order(workspace, stored):
    assert store_predictions(stored, workspace.store.datasets.open("set")) == 30
    sequences = [*np.random.default_rng(0).choice(list(PROTEINS.values()), 20).tolist(), "MKVLAAGW", "MKVLAAGW"]
    workspace.ingest("other", {f"q{index}": sequence for index, sequence in enumerate(sequences)})
    dataset = workspace.store.datasets.open("other")
    with pytest.raises(StoreError, match="of 2 proteins are not stored"):
        list(stored.read_batches(dataset))
    assert store_predictions(stored, dataset) == 1
    workspace.compact_store(grace_hours=0)
    assert store_predictions(stored, dataset) == 0
    tables = list(stored.read_batches(dataset))
    assert list(map(len, tables)) == [8, 8, 6]
    assert pa.concat_tables(tables).to_pylist() == list(map(predict_sequence, sequences))
    assert list(stored.read_batches(dataset.take([]))) == []
    assert len(StoredPredictions(workspace.store, "4567", "toy@2", SCHEMA).find_missing_rows(dataset)) == len(
        set(sequences)
    )


def test_another_input_makes_another_prediction(workspace, tmp_path):
    sequence = PROTEINS["p0"]
    stored = StoredPredictions(workspace.store, "0123", "toy@1", SCHEMA, ["ss"])
    text = format_ss2_sample(sequence)
    computed_counts = []
    for name, ss2_text in [("first", text), ("same", text), ("different", text.replace("0.", "0.0", 1))]:
        (tmp_path / "p0.ss2").write_text(ss2_text)
        workspace.ingest(name, {"p0": sequence}, ss=tmp_path / "p0.ss2")
        computed_counts.append(store_predictions(stored, workspace.store.datasets.open(name)))
    assert computed_counts == [1, 0, 1]
    workspace.ingest("bare", {"p0": sequence})
    assert workspace.query("SELECT count(*) FROM protein_predictions").iloc[0, 0] == 4


def test_predictions_and_domains_join_to_labels_in_sql(workspace, stored):
    assert workspace.query("SELECT * FROM domain_predictions").empty
    store_predictions(stored, workspace.store.datasets.open("set"))
    workspace.ingest("set", {"unpredicted": "MKVLAAGW"})
    result = workspace.query("SELECT id, prefix, model, version FROM protein_predictions WHERE dataset = 'set'")
    assert sorted(result.to_numpy().tolist()) == sorted([id, chain[:5], "toy@1", 2] for id, chain in PROTEINS.items())
    assert workspace.query("SELECT count(*) FROM protein_predictions WHERE model = 'toy@1'").iloc[0, 0] == 30

    sql = "SELECT id FROM domain_predictions JOIN 'set' USING (id) WHERE fold = 'c.1' AND class = 'a'"
    expected_ids = [id for id, chain in list(PROTEINS.items())[::2] if len(chain) % 2]
    assert sorted(workspace.query(sql)["id"]) == sorted(expected_ids) != []
    sql = "SELECT DISTINCT domain, first_residue, last_residue, length, fold FROM domain_predictions ORDER BY domain"
    assert workspace.query(sql).to_numpy().tolist() == [[1, 1, 15, 9, "c.1"], [2, 5, 10, 6, "a.4"]]


def test_a_purge_keeps_the_predictions_of_kept_sequences_readable(workspace, stored):
    store_predictions(stored, workspace.store.datasets.open("set"))
    kept = dict(list(PROTEINS.items())[::3])
    workspace.ingest("kept", kept)
    partitions = stored.plan_partitions(workspace.store.datasets.open("kept"))
    workspace.remove_dataset("set")
    assert workspace.compact_store(purge=True)["purged_predictions"] == 20
    prefixes = [prefix for partition in partitions for prefix in partition.read()["prefix"].to_pylist()]
    assert prefixes == [sequence[:5] for sequence in kept.values()]
