import itertools
import os
import shutil
import signal
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from distributed import WorkerPlugin

from foldline.platform import Workspace
from tests.faults import steps
from tests.storage import released_stores
from tests.support.proteins import assert_dataset_equals


def run_in_process(process_context, *arguments):
    process = process_context.Process(target=steps.run_step, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def iter_killed_stores(process_context, store_path, directory, step, stride):
    """Yield copies of a store in which a step was killed at every ``stride``-th change, until it completes."""
    for kill_point in itertools.count(1, stride):
        url = str(shutil.copytree(store_path, directory / str(kill_point)))
        exit_code = run_in_process(process_context, url, step, kill_point)
        if exit_code == 0:
            assert kill_point > 3
            return
        assert exit_code == -signal.SIGKILL
        yield url


@pytest.fixture(scope="module")
def reference_stores(process_context, tmp_path_factory):
    """For each step, a store before the step and after it."""
    before = tmp_path_factory.mktemp("start")
    steps.initialize_store(Workspace(before, progress=False))
    stores = {}
    for step in steps.STEPS:
        after = shutil.copytree(before, tmp_path_factory.mktemp(step), dirs_exist_ok=True)
        assert run_in_process(process_context, str(after), step) == 0
        stores[step] = (before, after)
        before = after
    return stores


@pytest.mark.parametrize(
    ("step", "stride"), [("ingest", 2), ("extract", 5), ("train", 3), ("promote", 2), ("compact", 5), ("purge", 3)]
)
def test_a_killed_driver_loses_nothing_and_a_rerun_finishes(process_context, reference_stores, tmp_path, step, stride):
    before, after = reference_stores[step]
    expected = steps.read_contents(after)
    for url in iter_killed_stores(process_context, before, tmp_path, step, stride):
        workspace = Workspace(url, progress=False)
        assert workspace.verify_store()["damaged"] == []
        assert_dataset_equals(workspace, "set@1", steps.INITIAL_PROTEINS)
        steps.STEPS[step](workspace)
        assert steps.read_contents(url) == expected, url
        if step == "purge":
            tables = map(pq.read_table, Path(url, "segments/sequence").iterdir())
            sequences = {sequence for table in tables for sequence in table["sequence"].to_pylist()}
            assert sequences == {"", *steps.ALL_PROTEINS.values()}
            assert not os.listdir(Path(url, "staging"))


def test_a_killed_migration_from_format_1_loses_nothing(process_context, tmp_path):
    shutil.unpack_archive(released_stores.ARCHIVE_DIRECTORY / "format-1.zip", tmp_path / "released")
    formats = set()
    for url in iter_killed_stores(process_context, tmp_path / "released", tmp_path, "ingest", stride=2):
        workspace = Workspace(url, progress=False)
        formats.add(workspace.store_info()["format"])
        assert workspace.verify_store()["damaged"] == []
        assert_dataset_equals(workspace, "set@1", released_stores.PROTEINS)
        steps.STEPS["ingest"](workspace)
        assert_dataset_equals(workspace, "set", released_stores.PROTEINS | {"later": "MKVW"} | steps.ALL_PROTEINS)
    assert formats == {1, 2}


class KillOnce(WorkerPlugin):
    """``kill -9`` the first worker that starts a task while the marker file exists."""

    def __init__(self, marker_path):
        self.marker_path = marker_path

    def transition(self, key, start, finish, **_):
        if finish == "executing":
            try:
                os.remove(self.marker_path)
            except FileNotFoundError:
                return
            os.kill(os.getpid(), signal.SIGKILL)


def test_killed_workers_change_no_result(reference_stores, tmp_path):
    url = shutil.copytree(reference_stores["ingest"][0], tmp_path / "store")
    marker_path = tmp_path / "marker"
    with Workspace(url, cluster=2, progress=False) as workspace:
        workspace.runner.client.register_plugin(KillOnce(str(marker_path)))
        for step in ("ingest", "extract", "train"):
            marker_path.touch()
            steps.STEPS[step](workspace)
            assert not marker_path.exists(), f"no worker was killed during {step}"
    assert steps.read_contents(url) == steps.read_contents(reference_stores["train"][1])
