import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from foldline.jobs.ingest import matching
from foldline.platform import Workspace
from foldline.schemas.errors import InputError, NotFoundError, StoreError
from foldline.schemas.proteins import Proteins
from foldline.schemas.tables import build_segment_table
from foldline.storage import segments
from foldline.storage.maintenance import purge
from foldline.storage.models import ModelRegistry
from foldline.storage.runs import Run, RunRepository
from tests.support.proteins import assert_dataset_equals, compute_composition, make_random_proteins
from tests.support.samples import format_pssm

PROTEINS = make_random_proteins(30)
KEPT = dict(list(PROTEINS.items())[:20:3])
MODEL_INFO = {"target": "class", "dataset": "set@1", "recipe": "default", "n": 4, "metrics": {}}
RECIPE = {"features": ["aac"], "estimator": {"name": "svm"}}


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    monkeypatch.setitem(segments.SEGMENT_RESIDUES, "sequence", 400)
    monkeypatch.setattr(matching, "INDEX_MIN_ROWS", 5)


def find_stored_ids(store_path):
    """Search every file, as bytes and as a decoded table, for the sequences of PROTEINS."""
    contents = []
    for path in store_path.rglob("*"):
        if path.is_file():
            contents.append(path.read_bytes().decode("latin-1"))
            if path.suffix == ".parquet":
                contents.append(str(pq.read_table(path).to_pydict()))
    text = "".join(contents)
    return [id for id, sequence in PROTEINS.items() if sequence in text]


def measure_size(store_path):
    return sum(path.stat().st_size for path in store_path.rglob("*") if path.is_file())


def test_no_sequence_remains_after_removing_everything_and_purging(workspace, tmp_path):
    (tmp_path / "pssm").mkdir()
    for id, sequence in PROTEINS.items():
        (tmp_path / f"pssm/{id}.pssm").write_text(format_pssm(sequence))
    labels = pd.DataFrame({"id": list(PROTEINS), "class": ["a", "b"] * 15})
    workspace.ingest("set", PROTEINS, labels=labels, pssm=tmp_path / "pssm")
    workspace.extract("set", "aac-pssm")
    workspace.evaluate("set", "class", recipe=RECIPE, cv=2)
    workspace.train("set", "class", recipe=RECIPE, name="model", folds=2)
    workspace.predict("set", model="model")
    workspace.compact_store()
    store_path = tmp_path / "store"
    assert find_stored_ids(store_path) == list(PROTEINS)

    workspace.remove_dataset("set")
    ModelRegistry(workspace.store).remove_versions("model")
    RunRepository(workspace.store).remove_runs(["last"])
    initial_size = measure_size(store_path)
    result = workspace.compact_store(purge=True)
    assert (result["purged_sequences"], result["purged_inputs"], result["purged_features"]) == (30, 30, 60)
    assert result["freed_bytes"] == initial_size - measure_size(store_path) > 0
    assert find_stored_ids(store_path) == []
    remaining_paths = [path.relative_to(store_path) for path in store_path.rglob("*") if path.is_file()]
    assert {path.parts[0] for path in remaining_paths} == {"foldline.json", "log"}
    workspace.ingest("set", KEPT)
    assert_dataset_equals(workspace, "set", KEPT)


def test_a_purge_keeps_exactly_the_referenced_rows_and_running_readers_find_them(workspace, tmp_path):
    workspace.ingest("set", PROTEINS)
    workspace.extract("set", "aac")
    workspace.ingest("kept", KEPT)
    store = workspace.store
    lazy_frame = workspace.read_features("kept", "aac", form="dask")
    kept_read = store.plan_protein_read(store.datasets.open("kept"))
    removed_read = store.plan_protein_read(store.datasets.open("set").select_ids(["p1"]))
    workspace.remove_dataset("set")

    result = workspace.compact_store(purge=True)
    assert (result["purged_sequences"], result["purged_features"]) == (23, 23)
    assert find_stored_ids(tmp_path / "store") == list(KEPT)
    assert kept_read.read().sequences() == list(KEPT.values())
    assert lazy_frame.compute().iloc[:, 1:].to_numpy() == pytest.approx(compute_composition(KEPT))
    with pytest.raises(StoreError, match="was deleted by `foldline store compact --purge`"):
        removed_read.read()
    assert workspace.compact_store(purge=True)["purged_sequences"] == 0
    workspace.ingest("set", PROTEINS)
    assert workspace.extract("set", "aac")["computed"] == 23
    assert_dataset_equals(workspace, "set", PROTEINS)
    assert workspace.verify_store()["damaged"] == []


def test_a_purge_spares_rows_that_a_concurrent_ingest_starts_to_use(workspace, tmp_path, monkeypatch):
    workspace.ingest("set", PROTEINS)
    workspace.remove_dataset("set")
    plan_purge = purge._plan_purge

    def plan_and_lose_race(*arguments):
        monkeypatch.setattr(purge, "_plan_purge", plan_purge)
        plan = plan_purge(*arguments)
        Workspace(workspace.store_url, progress=False).ingest("kept", KEPT)
        return plan

    monkeypatch.setattr(purge, "_plan_purge", plan_and_lose_race)
    assert workspace.compact_store(purge=True)["purged_sequences"] == 23
    assert find_stored_ids(tmp_path / "store") == list(KEPT)
    assert_dataset_equals(workspace, "kept", KEPT)


def test_computed_inputs_live_as_long_as_their_sequences(workspace, tmp_path):
    workspace.ingest("kept", KEPT)
    proteins = Proteins.from_sequences(PROTEINS.values(), ss=np.ones((sum(map(len, PROTEINS.values())), 3)))
    writer = workspace.store.create_segment_writer("ss")
    writer.add_rows(build_segment_table("ss", proteins, "a predictor"))
    workspace.store.commit_log.commit(writer.finish()[1])
    assert workspace.compact_store(purge=True)["purged_inputs"] == 23
    assert find_stored_ids(tmp_path / "store") == list(KEPT)


def test_removing_model_versions(workspace):
    models = ModelRegistry(workspace.store)
    for _ in range(3):
        models.add_version("m", MODEL_INFO, {}, promote=True)
    with pytest.raises(InputError, match="m@3 is the current version"):
        models.remove_versions("m@3")
    assert models.remove_versions("m@2") == ["m@2"]
    assert models.rollback_promotion("m") == 1
    assert models.remove_versions("m") == ["m@1", "m@3"]
    with pytest.raises(NotFoundError, match="there is no model 'm'"):
        models.get_entry("m")
    assert models.add_version("m", MODEL_INFO, {}, promote=False) == 4
    assert models.get_current_version("m") is None


def test_removing_runs_is_all_or_nothing(workspace):
    runs = RunRepository(workspace.store)
    run_ids = [runs.save_run(Run({"kind": "evaluate"})).id for _ in range(3)]
    for unknown_reference in ("", "last~3", "x"):
        with pytest.raises(NotFoundError, match="there is no run"):
            runs.remove_runs([run_ids[0], unknown_reference])
    assert runs.remove_runs(["last~2", "last", run_ids[0]]) == [run_ids[0], run_ids[2]]
    assert [info["id"] for info in runs.list_runs()] == [run_ids[1]]
