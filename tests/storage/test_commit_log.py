import json
import shutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from foldline.schemas.errors import DamagedFileError, StoreError
from foldline.storage.commit_log import (
    CHECKPOINT_INTERVAL,
    REPLICA_DIRECTORY,
    Change,
    CommitLog,
    Entry,
    get_manifest_path,
)
from foldline.storage.object_store import ObjectStore


def open_commit_log(url):
    return CommitLog(ObjectStore(url))


def increment_counter(url, commit_count):
    commit_log = open_commit_log(url)
    for _ in range(commit_count):
        commit_log.commit(lambda catalog: [Change("counts", "n", Entry({"n": catalog.commit_number + 1}))])


def test_concurrent_processes_lose_no_commit(tmp_path):
    with ProcessPoolExecutor(4, get_context("spawn")) as pool:
        list(pool.map(increment_counter, [str(tmp_path)] * 4, [30] * 4))
    catalog = open_commit_log(tmp_path).read_catalog()
    assert catalog.commit_number == catalog["counts"]["n"].info["n"] == 120
    assert not list((tmp_path / "staging").iterdir())


def test_a_checkpoint_equals_the_replayed_manifests(tmp_path):
    increment_counter(tmp_path, CHECKPOINT_INTERVAL + 2)
    (checkpoint,) = (tmp_path / "log/checkpoints").iterdir()
    expected = open_commit_log(tmp_path).read_catalog()
    assert open_commit_log(tmp_path).read_catalog_at(7)["counts"]["n"].info == {"n": 7}
    checkpoint.write_bytes(checkpoint.read_bytes().replace(b'"n": 100', b'"n": 101'))
    assert open_commit_log(tmp_path).read_catalog() == expected


def test_a_manifest_is_plain_json_and_an_altered_one_is_never_used(tmp_path):
    increment_counter(tmp_path, 3)
    manifest = tmp_path / get_manifest_path(2)
    assert json.loads(manifest.read_text())["changes"] == [["counts", "n", {"info": {"n": 2}, "files": {}}]]
    manifest.write_text(manifest.read_text().replace('"n": 2', '"n": 9'))
    assert open_commit_log(tmp_path).read_catalog_at(2)["counts"]["n"].info == {"n": 2}
    shutil.rmtree(tmp_path / REPLICA_DIRECTORY)
    with pytest.raises(DamagedFileError, match=r"000000000002\.json is damaged"):
        open_commit_log(tmp_path).read_catalog()
    manifest.unlink()
    with pytest.raises(DamagedFileError, match=r"000000000002\.json is missing"):
        open_commit_log(tmp_path).read_catalog()


def test_the_number_of_a_deleted_manifest_is_not_reused(tmp_path):
    increment_counter(tmp_path, 3)
    (tmp_path / get_manifest_path(3)).unlink()
    increment_counter(tmp_path, 1)
    assert open_commit_log(tmp_path).read_catalog()["counts"]["n"].info == {"n": 4}


def test_a_newer_format_is_refused(tmp_path):
    increment_counter(tmp_path, 1)
    (tmp_path / "foldline.json").write_text('{"format": 99}')
    with pytest.raises(StoreError, match=r"format 99.*upgrade foldline"):
        open_commit_log(tmp_path).read_catalog()


def test_a_directory_with_other_files_does_not_become_a_store(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(StoreError, match="not a store"):
        increment_counter(tmp_path, 1)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_reading_creates_nothing(tmp_path):
    assert open_commit_log(tmp_path / "none").read_catalog().commit_number == 0
    assert not (tmp_path / "none").exists()
