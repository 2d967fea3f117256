import json
import os
import shutil
import time

import pandas as pd
import pytest

from foldline.platform import Workspace
from foldline.schemas.errors import DamagedFileError, NotFoundError
from tests.support.proteins import assert_dataset_equals, compute_composition, make_random_proteins

RECIPE = {"features": ["aac"], "estimator": {"name": "svm"}}


def ingest_in_steps(workspace, step_count=6):
    """Leave one segment, and two feature files, for each step."""
    proteins = {}
    for step in range(step_count):
        proteins |= make_random_proteins(5, seed=step, prefix=f"s{step}_")
        workspace.ingest("set", proteins)
        workspace.read_features("set", "aac", ids=[f"s{step}_3"])
        workspace.extract("set", "aac")
    return proteins


def backdate_files(directory, hours):
    for path in directory.rglob("*"):
        os.utime(path, (time.time() - hours * 3600,) * 2)


def flip_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 1
    path.write_bytes(data)


def truncate_file(path):
    os.truncate(path, 100)


def test_compaction_leaves_fewer_files_and_the_same_data(workspace, tmp_path):
    proteins = ingest_in_steps(workspace)
    result = workspace.compact_store(grace_hours=0)
    assert (result["merged_files"], result["merged_into"], result["removed_files"]) == (18, 2, 18)
    reopened = Workspace(tmp_path / "store")
    assert reopened.extract("set", "aac")["computed"] == 0
    assert_dataset_equals(reopened, "set", proteins)
    assert reopened.compact_store(grace_hours=0)["merged_files"] == 0
    reopened.ingest("again", proteins)
    assert reopened.extract("again", "aac")["computed"] == 0
    assert reopened.verify_store()["ok"]


def test_a_running_reader_and_writer_keep_their_files(workspace, tmp_path):
    proteins = ingest_in_steps(workspace)
    object_store = workspace.store.object_store
    abandoned_file = object_store.stage_bytes(b"left by a killed job", "features/x", ".parquet")
    backdate_files(tmp_path / "store", 48)
    lazy_frame = workspace.read_features("set", "aac", form="dask")
    pending_file = object_store.stage_bytes(b"about to be committed", "features/x", ".parquet")
    assert workspace.compact_store()["removed_files"] == 1
    assert object_store.read_bytes(abandoned_file.staging_path) is None
    assert object_store.is_intact(pending_file)
    assert lazy_frame.compute().iloc[:, 1:].to_numpy() == pytest.approx(compute_composition(proteins))
    backdate_files(tmp_path / "store", 48)
    assert workspace.compact_store()["removed_files"] == 19
    assert_dataset_equals(workspace, "set", proteins)


def test_compaction_deletes_only_files_of_the_store(workspace, tmp_path):
    ingest_in_steps(workspace, 2)
    store_path = tmp_path / "store"
    nested_proteins = make_random_proteins(3, seed=9)
    nested_workspaces = [Workspace(store_path / name, progress=False) for name in ("nested", "derived")]
    for nested in nested_workspaces:
        nested.ingest("set", nested_proteins)
    segment_path = next((store_path / "segments/sequence").iterdir())
    names = ["reports/run.html", "datasets/set/notes.txt", "staging/mine.txt", "log/checkpoints/0-notes.txt"]
    user_paths = [store_path / name for name in [*names, f"backup/sequence/{segment_path.name}"]]
    for path in user_paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    assert workspace.compact_store(grace_hours=0, purge=True)["removed_files"] == 6
    assert all(path.exists() for path in user_paths)
    for nested in nested_workspaces:
        assert_dataset_equals(nested, "set", nested_proteins)


def test_compaction_on_a_case_insensitive_disk(workspace, tmp_path):
    """Such a disk stores and lists the files of `demo` in the existing directory `Demo`, as a symbolic link does."""
    proteins = make_random_proteins(3, seed=1)
    workspace.ingest("Demo", make_random_proteins(3))
    (tmp_path / "store/datasets/demo").symlink_to("Demo")
    workspace.ingest("demo", proteins)
    workspace.remove_dataset("Demo")
    workspace.compact_store(grace_hours=0)
    assert len(list((tmp_path / "store/datasets/Demo").iterdir())) == 1
    assert_dataset_equals(Workspace(tmp_path / "store", progress=False), "demo", proteins)


@pytest.mark.parametrize("damage", [flip_bit, truncate_file, os.remove])
def test_damaged_features_are_reported_never_read_and_recomputed(workspace, tmp_path, damage):
    proteins = make_random_proteins(20)
    workspace.ingest("set", proteins)
    workspace.extract("set", "aac")
    (path,) = (tmp_path / "store/features").glob("*/*.parquet")
    damage(path)
    for read in (
        lambda: workspace.read_features("set", "aac"),
        lambda: workspace.export("set", "aac", tmp_path / "out.tsv"),
        lambda: workspace.query("SELECT aac_A FROM 'set'"),
    ):
        with pytest.raises(DamagedFileError, match=path.name):
            read()
    assert not (tmp_path / "out.tsv").exists()
    result = workspace.verify_store()
    assert not result["ok"]
    assert [os.path.basename(item["file"]) for item in result["damaged"]] == [path.name]
    assert workspace.verify_store(repair=True)["ok"]
    assert_dataset_equals(workspace, "set", proteins)
    assert workspace.verify_store()["damaged"] == []


@pytest.mark.parametrize("damage", [truncate_file, os.remove])
def test_a_damaged_newest_manifest_is_reported_and_restored(workspace, tmp_path, damage):
    proteins = make_random_proteins(12)
    workspace.ingest("set", proteins, labels=pd.DataFrame({"id": list(proteins), "class": ["a", "b"] * 6}))
    workspace.train("set", "class", recipe=RECIPE, name="model", folds=2)
    expected = workspace.predict(proteins, model="model")
    manifest_path = max((tmp_path / "store/log").glob("*.json"))
    damage(manifest_path)
    reopened = Workspace(tmp_path / "store", progress=False)
    pd.testing.assert_frame_equal(reopened.predict(proteins, model="model"), expected)
    result = reopened.verify_store()
    assert not result["ok"]
    assert [item["file"] for item in result["damaged"]] == [f"log/{manifest_path.name}"]
    assert reopened.verify_store(repair=True)["ok"]
    assert reopened.verify_store()["damaged"] == []
    assert len(Workspace(tmp_path / "store", progress=False).models()) == 1


def test_a_truncated_newest_manifest_without_a_replica_is_undone(workspace, tmp_path):
    proteins = make_random_proteins(3)
    workspace.ingest("set", proteins)
    workspace.ingest("lost", proteins)
    shutil.rmtree(tmp_path / "store/log/replicas")
    truncate_file(max((tmp_path / "store/log").glob("*.json")))
    reopened = Workspace(tmp_path / "store", progress=False)
    with pytest.raises(DamagedFileError, match="store verify --repair"):
        reopened.datasets()
    assert not reopened.verify_store()["ok"]
    assert [item["remedy"] for item in reopened.verify_store(repair=True)["damaged"]] == ["its commit was undone"]
    assert reopened.datasets()["name"].tolist() == ["set"]
    assert_dataset_equals(reopened, "set", proteins)


def test_a_damaged_segment_is_repaired_by_ingesting_again(workspace, tmp_path, cli):
    proteins = make_random_proteins(20)
    workspace.ingest("set", proteins)
    flip_bit(next((tmp_path / "store/segments/sequence").iterdir()))
    assert "ingest the sources again and remove set@1" in cli("store", "verify", "--repair", status=1).stdout
    workspace.ingest("set", proteins)
    assert_dataset_equals(workspace, "set", proteins)
    workspace.remove_dataset("set@1")
    assert workspace.verify_store(repair=True)["ok"]


def test_info_and_compact_commands(workspace, cli):
    with pytest.raises(NotFoundError, match="no store"):
        workspace.verify_store()
    ingest_in_steps(workspace, 1)
    assert "aac, from sequence" in cli("store", "info").stdout
    result = json.loads(cli("store", "compact", "--purge", "--json").stdout)
    assert (result["merged_files"], result["purged_sequences"]) == (2, 0)
