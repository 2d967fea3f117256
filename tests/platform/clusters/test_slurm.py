import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from distributed import WorkerPlugin

from foldline.platform import Workspace
from foldline.schemas.errors import ClusterError
from tests.conftest import ROOT
from tests.support.job_specs import BLOCKING_STEP, EVALUATE, EXTRACT, INGEST, TRAIN, is_step_running, write_spec
from tests.support.polling import wait_until
from tests.support.slurm import list_queue

pytestmark = pytest.mark.usefixtures("slurm")

ON_SLURM = 'cluster = "slurm"'
MIN_EXPIRED_WORKERS = 5


@pytest.fixture
def write_slurm_profile(write_profiles, tmp_path):
    def write_profile(settings):
        defaults = f'kind = "slurm"\nhost = "127.0.0.1"\nwalltime = "10"\nshared_directory = "{tmp_path}/shared"'
        write_profiles(f"[clusters.slurm]\n{defaults}\n{settings}")

    return write_profile


def create_wall_time_plugin(max_tasks, marker_directory):
    """End each worker's Slurm job during its task ``max_tasks + 1``, and create a file for each such job.

    Slurm's shortest wall time is a minute. ``scancel`` sends the same signals, and counting tasks is deterministic.
    """

    class ExpiringExecutor(ThreadPoolExecutor):
        task_count = 0

        def submit(self, function, *arguments, **keywords):
            self.task_count += 1
            if self.task_count > max_tasks:
                return super().submit(self.cancel_current_job)
            return super().submit(function, *arguments, **keywords)

        def cancel_current_job(self):
            (marker_directory / os.environ["SLURM_JOB_ID"]).touch()
            time.sleep(0.3)  # a wall time rarely falls between a task's end and the transfer of its result
            subprocess.run(["scancel", os.environ["SLURM_JOB_ID"]])
            time.sleep(600)

    class WallTimePlugin(WorkerPlugin):
        def setup(self, worker):
            worker.executors["default"] = ExpiringExecutor(1)

    marker_directory.mkdir()
    return WallTimePlugin()


def extract_features(workspace):
    workspace.extract("set", "aac")
    return workspace.read_features("set", "aac")


def search_grid(workspace):
    recipe = {"features": "gaac", "inner_folds": 2, "grid": {"gamma": [step / 100 for step in range(1, 81)]}}
    model = workspace.train("set", "class", name="m", recipe=recipe, folds=0)
    return pd.DataFrame({name: [array.tobytes()] for name, array in model.arrays.items()})


@pytest.mark.parametrize("operation", [extract_features, search_grid])
def test_work_outlasts_five_workers_in_turn(job_workspace, write_slurm_profile, tmp_path, monkeypatch, operation):
    write_slurm_profile("workers = 1")
    if operation is extract_features:
        monkeypatch.setattr("foldline.jobs.extraction_plan.get_batch_residues", lambda *_: 200)
    with Workspace(tmp_path / "reference", "slurm", progress=False) as reference:
        client = reference.runner.client
        workspace = Workspace(job_workspace.store_url, client, progress=False)
        for one in (reference, workspace):
            one.ingest("set", tmp_path / "set.fasta", labels=tmp_path / "set.tsv")

        def count_executed_tasks():
            return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

        initial_count = count_executed_tasks()
        expected = operation(reference)
        tasks_per_worker = (count_executed_tasks() - initial_count - 1) // MIN_EXPIRED_WORKERS
        client.register_plugin(create_wall_time_plugin(tasks_per_worker, tmp_path / "expired"))
        with workspace:
            pd.testing.assert_frame_equal(operation(workspace), expected, check_exact=True)
    assert len(os.listdir(tmp_path / "expired")) >= MIN_EXPIRED_WORKERS
    wait_until(lambda: not list_queue())


def test_a_job_on_slurm_gives_the_results_of_a_local_run(job_workspace, write_slurm_profile, tmp_path):
    write_slurm_profile("maximum = 1\ncores = 2")
    job_id = job_workspace.submit(write_spec(tmp_path, ON_SLURM, INGEST, EXTRACT, EVALUATE, TRAIN))["id"]
    wait_until(lambda: {name for name, *_ in list_queue()} == {f"foldline-{job_id}", f"foldline-{job_id}-worker"})
    with Workspace(tmp_path / "local", progress=False) as local:
        local.ingest("set", tmp_path / "set.fasta", labels=tmp_path / "set.tsv")
        local_run = local.evaluate("set", "class", features="aac", cv=3)
        local_model = local.train("set", "class", features="aac", name="m", folds=2)
        record = job_workspace.job(job_id, wait=True)
        assert record["state"] == "done", job_workspace.job_log(job_id)
        pd.testing.assert_frame_equal(job_workspace.read_features("set", "aac"), local.read_features("set", "aac"))

    slurm_run = job_workspace.run(record["steps"][2]["result"]["run"])
    assert len(local_run.tables["grid"]) > 1
    for name in ("predictions", "scores", "grid"):
        pd.testing.assert_frame_equal(slurm_run.tables[name], local_run.tables[name], check_exact=True)
    slurm_arrays = job_workspace.model("m").arrays
    assert slurm_arrays.keys() == local_model.arrays.keys()
    for name, array in local_model.arrays.items():
        assert slurm_arrays[name].tobytes() == array.tobytes()
    wait_until(lambda: not list_queue() and not os.listdir(tmp_path / "shared"))


@pytest.mark.parametrize("is_driver_killed", [False, True])
def test_cancel_leaves_nothing_in_the_queue(job_workspace, write_slurm_profile, tmp_path, is_driver_killed):
    write_slurm_profile('workers = 2\nqueue = "closed"\ndriver = {queue = "debug"}')  # the workers stay pending
    record = job_workspace.submit(write_spec(tmp_path, ON_SLURM, BLOCKING_STEP))
    wait_until(lambda: is_step_running(job_workspace, record["id"], 1) and len(list_queue()) == 3)
    if is_driver_killed:
        subprocess.run(["scancel", "--batch", "--signal=KILL", record["driver"]["slurm"]], check=True)
        assert job_workspace.job(record["id"], wait=True)["state"] == "failed"
    assert job_workspace.cancel_job(record["id"])["state"] == "cancelled"
    assert list_queue() == []
    assert "Step 1 of 1" in job_workspace.job_log(record["id"])
    assert not os.path.exists(record["folder"])


def test_a_refused_job_is_explained(job_workspace, write_slurm_profile, tmp_path):
    write_slurm_profile('workers = 1\nqueue = "nowhere"')
    with pytest.raises(ClusterError, match=r"sbatch refused the job: .*invalid partition"):
        job_workspace.submit(write_spec(tmp_path, ON_SLURM, INGEST))
    assert job_workspace.job("last")["state"] == "failed"


def test_a_job_that_can_never_start_shows_the_reason(job_workspace, write_slurm_profile, tmp_path, monkeypatch):
    monkeypatch.setattr("foldline.platform.clusters.launchers.BatchLauncher.poll_interval_seconds", 0.1)
    write_slurm_profile('workers = 1\nqueue = "short"')  # its time limit is one minute
    with Workspace(cluster="slurm") as workspace, pytest.raises(ClusterError, match="never start: Partition"):
        list(workspace.runner.map(abs, [1], title="test"))
    job_id = job_workspace.submit(write_spec(tmp_path, ON_SLURM, INGEST))["id"]
    reason = wait_until(lambda: job_workspace.job(job_id).get("pending_reason"))
    assert re.fullmatch("Partition(TimeLimit|Config); it can never start as submitted", reason)
    assert next(job_workspace.follow_job(job_id)).startswith("Pending on Slurm: Partition")


def test_workers_that_fail_in_their_prologue_are_explained(write_slurm_profile, monkeypatch):
    monkeypatch.setattr("foldline.platform.clusters.launchers.BatchLauncher.poll_interval_seconds", 0.1)
    write_slurm_profile('workers = 3\nprologue = ["echo no such module; exit 1"]')
    with Workspace(cluster="slurm") as workspace, pytest.raises(ClusterError, match="wrote: no such module"):
        list(workspace.runner.map(abs, [1], title="test"))
    wait_until(lambda: not list_queue())


def test_the_batch_script_predicts(job_workspace, tmp_path):
    job_workspace.ingest("set", tmp_path / "set.fasta", labels=tmp_path / "set.tsv")
    job_workspace.train("set", "class", features="aac", name="m", folds=0)
    environment = {**os.environ, "FOLDLINE_STORE": job_workspace.store_url}
    environment["PATH"] = os.path.dirname(sys.executable) + os.pathsep + environment["PATH"]
    command = ["sbatch", ROOT / "deploy/slurm/predict.sbatch", "set.fasta", "out.tsv", "--model", "m"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    wait_until(lambda: not list_queue())
    assert len(pd.read_table(tmp_path / "out.tsv")) == 45
