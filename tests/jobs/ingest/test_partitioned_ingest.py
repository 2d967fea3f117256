"""Ingest with tiny batches, partitions and index thresholds, so that a few proteins take the paths of millions."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from foldline.jobs.ingest import batches, builder, matching, shuffle
from foldline.jobs.inputs import splits
from foldline.platform import Workspace
from foldline.schemas.errors import InputError
from foldline.storage import dataset_layout, key_index, segments
from foldline.storage.object_store import ObjectStore
from tests.support.proteins import assert_dataset_equals, make_random_proteins, write_fasta
from tests.support.samples import format_ss2_sample

SEQUENCES = list(make_random_proteins(60, lengths=(20, 40)).values())


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr(splits, "SPLIT_BYTES", 300)
    monkeypatch.setattr(batches, "BATCH_BYTES", 2500)
    monkeypatch.setattr(shuffle, "PARTITION_ROWS", 30)
    monkeypatch.setattr(shuffle, "LOCAL_PARTITION_COUNT", 1000)
    monkeypatch.setattr(matching, "INDEX_MIN_ROWS", 25)
    monkeypatch.setattr(key_index, "INDEX_FILE_ROWS", 10)
    monkeypatch.setattr(dataset_layout, "MAX_COALESCED_BYTES", 5000)
    monkeypatch.setitem(segments.SEGMENT_RESIDUES, "sequence", 200)


def count_stored_sequences(workspace):
    return sum(entry.info["rows"] for entry in workspace.store.commit_log.read_catalog()["segments/sequence"].values())


def check_random_ingests(workspace, directory, seed, ingest_count):
    """Compare with a dictionary: stored ids keep their order, a new sequence replaces, and a missing label keeps."""
    random = np.random.default_rng(seed)
    expected = {}
    ingested_sequences = set()
    for number in range(ingest_count):
        ids = [f"p{index}" for index in random.integers(90, size=random.choice([1, 10, 70]) if number else 70)]
        sequences = {id: str(random.choice(SEQUENCES)) for id in ids}
        classes = {id: str(random.choice(["a", "b"])) for id in ids}
        records = [(id, classes[id] if random.random() < 0.5 else None) for id in ids]
        path = directory / f"{number}.fasta"
        path.write_text(
            "".join(f">{id}{f' TARGET={label}' if label else ''}\n{sequences[id]}\n" for id, label in records)
        )
        summary = workspace.ingest("set", path)

        assert summary["added"] == len(sequences.keys() - expected.keys())
        assert summary["repeated"] == len(ids) - len(sequences)
        assert summary["new_sequences"] == sum(id in expected and expected[id][0] != sequences[id] for id in sequences)
        for id, label in records:
            expected[id] = (sequences[id], label or expected.get(id, (None, None))[1])
        ingested_sequences.update(sequences.values())
        frame = workspace.dataset("set", sequences=True)
        labels = frame["target"].astype(object).where(frame["target"].notna(), None)
        assert list(zip(frame["id"], zip(frame["sequence"], labels, strict=True), strict=True)) == list(
            expected.items()
        )
        assert count_stored_sequences(workspace) == len(ingested_sequences)
    assert not workspace.ingest("set", path)["changed"]
    assert workspace.verify_store()["damaged"] == []
    assert os.listdir(Path(workspace.store_url, "staging")) == []


@pytest.mark.parametrize("seed", range(3))
def test_random_ingests_equal_a_dictionary(workspace, tmp_path, seed):
    check_random_ingests(workspace, tmp_path, seed, ingest_count=6)


def test_the_dask_shuffle_on_threads(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle, "LOCAL_PARTITION_COUNT", 0)
    check_random_ingests(workspace, tmp_path, seed=3, ingest_count=1)


def test_the_dask_shuffle_on_process_workers(store_url, process_client, tmp_path, monkeypatch):
    task_names = set()
    submit_graph = process_client.get

    def record_graph(graph, *arguments, **keywords):
        task_names.update(map(str, graph.__dask_graph__() if hasattr(graph, "__dask_graph__") else graph))
        return submit_graph(graph, *arguments, **keywords)

    monkeypatch.setattr(process_client, "get", record_graph)
    with Workspace(store_url, process_client, progress=False) as workspace:
        check_random_ingests(workspace, tmp_path, seed=4, ingest_count=1)
    assert any("shuffle-barrier" in name for name in task_names)


def test_errors_have_the_absolute_line_number(workspace, tmp_path):
    proteins = make_random_proteins(50)
    path = write_fasta(tmp_path / "in.fasta", proteins)
    path.write_text(path.read_text() + ">p30\nMKVLAAGW\n>bad\nMK8V\n")
    with pytest.raises(InputError, match="line 104, record 'bad'"):
        workspace.ingest("set", path)
    assert not [path for path in tmp_path.glob("store/**/*") if path.is_file()]
    summary = workspace.ingest("set", path, skip_invalid=True)
    assert "line 101, record 'p30': this id has another sequence at line 61" in summary["skipped"][1]
    assert_dataset_equals(workspace, "set", proteins)


def test_adding_a_protein_reads_and_writes_a_few_files(workspace, tmp_path, monkeypatch):
    proteins = make_random_proteins(300)
    workspace.ingest("set", write_fasta(tmp_path / "in.fasta", proteins))
    old_paths = set((tmp_path / "store").rglob("*.parquet"))
    read_paths = []
    read_verified = ObjectStore.read_verified

    def record_read(object_store, file):
        read_paths.append(file.path)
        return read_verified(object_store, file)

    with monkeypatch.context() as patch:
        patch.setattr(ObjectStore, "read_verified", record_read)
        assert workspace.ingest("set", {"new": "MKVLAAGW"})["proteins"] == 301
    assert len(old_paths) > 100
    assert len(read_paths) <= 2
    assert len(set((tmp_path / "store").rglob("*.parquet")) - old_paths) == 2
    assert_dataset_equals(workspace, "set", proteins | {"new": "MKVLAAGW"})


def test_a_remote_stores_files_are_published_in_parallel(tmp_path, monkeypatch):
    monkeypatch.setattr(builder, "_FILES_PER_PUBLISH_TASK", 4)
    workspace = Workspace(f"memory://{tmp_path.name}", progress=False)
    proteins = make_random_proteins(40)
    workspace.ingest("set", proteins)
    assert_dataset_equals(workspace, "set", proteins)
    assert workspace.store.object_store.list_files("staging") == {}
    assert workspace.verify_store()["damaged"] == []


def test_many_small_appends_leave_few_parts(workspace, monkeypatch):
    monkeypatch.setattr(dataset_layout, "MAX_COALESCED_BYTES", 48_000)
    for index, sequence in enumerate(SEQUENCES[:8]):
        workspace.ingest("set", {f"p{index}": sequence})
    catalog = workspace.store.commit_log.read_catalog()
    assert len(dataset_layout.list_part_files(catalog, catalog["datasets"]["set@8"])) == 1


def test_replacing_with_equal_content_makes_no_version(workspace, tmp_path):
    proteins = make_random_proteins(60)
    workspace.ingest("set", dict(list(proteins.items())[:33]))
    workspace.ingest("set", proteins)
    assert not workspace.ingest("set", write_fasta(tmp_path / "in.fasta", proteins), replace=True)["changed"]
    assert workspace.ingest("set", dict(reversed(proteins.items())), replace=True)["changed"]


@pytest.mark.parametrize("pattern", ["segments/sequence/*", "sequence-index/*", "datasets/set/_*"])
def test_damaged_segments_and_indexes_are_repaired(workspace, tmp_path, pattern):
    proteins = make_random_proteins(60)
    workspace.ingest("set", proteins)
    os.truncate(next((tmp_path / "store").glob(pattern)), 50)
    workspace.verify_store(repair=True)
    workspace.ingest("set", proteins | {"new": "MKVLAAGW"})
    assert_dataset_equals(workspace, "set", proteins | {"new": "MKVLAAGW"})
    workspace.remove_dataset("set@1")
    assert workspace.verify_store(repair=True)["ok"]


def test_the_driver_reads_a_file_that_workers_cannot(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_try_parse_batch", lambda batch_splits, object_store: batch_splits)
    proteins = make_random_proteins(60)
    workspace.ingest("set", write_fasta(tmp_path / "in.fasta", proteins))
    assert_dataset_equals(workspace, "set", proteins)


def run_before_commit(monkeypatch, action):
    """Run ``action`` once, after the next ingest has staged everything and before it commits."""
    commit = builder.DatasetBuilder.commit

    def commit_late(self, sources):
        monkeypatch.setattr(builder.DatasetBuilder, "commit", commit)
        action()
        return commit(self, sources)

    monkeypatch.setattr(builder.DatasetBuilder, "commit", commit_late)


def test_a_purge_during_an_ingest_that_reuses_its_rows(workspace, monkeypatch):
    proteins = make_random_proteins(60)
    workspace.ingest("old", proteins)
    workspace.remove_dataset("old")
    other = Workspace(workspace.store_url, progress=False)
    run_before_commit(monkeypatch, lambda: other.compact_store(purge=True))
    workspace.ingest("set", proteins, labels=pd.DataFrame({"id": ["p3"], "class": ["a"]}))
    assert_dataset_equals(workspace, "set", proteins)
    assert workspace.dataset("set", where="class = 'a'")["id"].tolist() == ["p3"]


def test_joins_follow_their_ids_when_another_writer_commits_first(workspace, tmp_path, monkeypatch):
    first = make_random_proteins(30)
    second = make_random_proteins(30, seed=1, prefix="q")
    (tmp_path / "p1.ss2").write_text(format_ss2_sample(first["p1"]))
    other = Workspace(workspace.store_url, progress=False)
    run_before_commit(monkeypatch, lambda: other.ingest("set", second))
    workspace.ingest("set", first, labels=pd.DataFrame({"id": ["p3"], "class": ["a"]}), ss=tmp_path / "p1.ss2")
    assert_dataset_equals(workspace, "set", second | first)
    assert workspace.dataset("set", where="class = 'a'")["id"].tolist() == ["p3"]
    dataset = workspace.store.datasets.open("set")
    assert workspace.store.read_proteins(dataset.select_ids(["p1"]), "ss").sequences() == [first["p1"]]
