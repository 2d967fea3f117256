"""Concurrent writers, a full disk and a server outage, on a disk and on S3."""

import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from foldline.platform import Workspace
from foldline.schemas.errors import StoreError
from foldline.storage.object_store import ObjectStore
from tests.faults import steps
from tests.support.proteins import assert_dataset_equals, make_random_proteins, write_fasta
from tests.support.s3 import on_disk_and_s3

GROUP_ID = 60_000


@on_disk_and_s3
def test_exactly_one_exclusive_create_wins(store_url):
    object_store = ObjectStore(store_url)
    contents = [b"%d" % writer_number for writer_number in range(6)]
    race_count = 15 if object_store.is_local else 3  # a contended put can take seconds on the test server
    with ThreadPoolExecutor(6) as pool:
        for race_number in range(race_count):
            outcomes = list(pool.map(object_store.create_exclusive, [f"log/{race_number}"] * 6, contents))
            assert outcomes.count(True) == 1
            assert object_store.read_bytes(f"log/{race_number}") == contents[outcomes.index(True)]


@on_disk_and_s3
def test_four_writers_that_ingest_overlapping_datasets_and_purge(process_context, store_url):
    with ProcessPoolExecutor(4, process_context) as pool:
        list(pool.map(steps.run_writer, [store_url] * 4, range(4), [dict(os.environ)] * 4))
    workspace = Workspace(store_url, progress=False)
    assert workspace.verify_store()["damaged"] == []
    for writer_number in range(4):
        assert workspace.extract(f"own{writer_number}", "aac")["computed"] == 0
        assert_dataset_equals(workspace, f"own{writer_number}", steps.get_writer_proteins(writer_number))
    common_ids = workspace.dataset("common")["id"]
    assert sorted(common_ids) == sorted(steps.ALL_PROTEINS)
    assert_dataset_equals(workspace, "common", {id: steps.ALL_PROTEINS[id] for id in common_ids})


def test_all_steps_on_s3_equal_those_on_a_disk(s3, tmp_path):
    urls = [s3.create_store_url(), str(tmp_path)]
    for url in urls:
        workspace = Workspace(url, progress=False)
        steps.initialize_store(workspace)
        for run_step in steps.STEPS.values():
            run_step(workspace)
        assert workspace.verify_store()["damaged"] == []
    assert steps.read_contents(urls[0]) == steps.read_contents(urls[1])


def test_an_s3_server_that_stops_and_restarts(s3):
    workspace = Workspace(s3.create_store_url(), progress=False)
    workspace.ingest("set", steps.INITIAL_PROTEINS)
    s3.stop()
    try:
        with pytest.raises(StoreError, match="the store at s3://"):
            workspace.ingest("set", steps.ALL_PROTEINS)
    finally:
        s3.start()
    assert_dataset_equals(workspace, "set", steps.INITIAL_PROTEINS)
    workspace.ingest("set", steps.ALL_PROTEINS)
    assert_dataset_equals(workspace, "set", steps.ALL_PROTEINS)


def test_a_full_disk(unshare_command, tmp_path):
    proteins = make_random_proteins(1500)
    write_fasta(tmp_path / "in.fasta", proteins)
    script = """
        mkdir disk && mount -t tmpfs -o size=400k tmpfs disk
        foldline() { "$0" -m foldline.platform --store disk/store "$@"; }
        foldline ingest set in.fasta
        foldline extract set --features dpc,aac 2>message || echo $? >status
        cp -r disk/store store
    """
    subprocess.run([*unshare_command, "sh", "-ec", script, sys.executable], cwd=tmp_path, check=True)
    assert (tmp_path / "status").read_text() == "1\n"
    (message,) = (tmp_path / "message").read_text().splitlines()
    assert "No space left on device" in message
    workspace = Workspace(tmp_path / "store", progress=False)
    assert workspace.verify_store()["damaged"] == []
    assert_dataset_equals(workspace, "set", proteins)


def update_store(url, proteins):
    workspace = Workspace(url, progress=False)
    workspace.ingest("set", proteins)
    workspace.extract("set", "aac")
    workspace.compact_store(grace_hours=0)


def write_as_user(user_id, user_name, url):
    update_store(f"{url}-imports-{user_id}", steps.INITIAL_PROTEINS)  # imports code that other users may not read
    os.environ["LOGNAME"] = user_name
    os.setgroups([GROUP_ID])
    os.setgid(user_id)
    os.setuid(user_id)
    os.umask(0o077)
    update_store(url, steps.get_writer_proteins(user_id % 2))


def test_two_users_of_one_group_share_a_store(require_dependency, process_context):
    require_dependency(os.geteuid() == 0, "root, to act as two users")
    with TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        store_path = Path(directory, "store")
        store_path.mkdir()
        os.chown(store_path, 0, GROUP_ID)
        store_path.chmod(0o2770)
        for user_id, user_name in ((60_002, "ada"), (60_003, "ben")):
            with ProcessPoolExecutor(1, process_context) as pool:
                pool.submit(write_as_user, user_id, user_name, str(store_path)).result()
        workspace = Workspace(store_path, progress=False)
        assert list(workspace.datasets(all_versions=True)["user"]) == ["ada", "ben"]
        assert_dataset_equals(workspace, "set", steps.get_writer_proteins(0) | steps.get_writer_proteins(1))
        assert {path.stat().st_mode & 0o067 for path in store_path.rglob("*")} == {0o060}
