import getpass
import json
import os
import shutil
import signal
import time
from pathlib import Path

import pandas as pd
import pytest

from foldline.platform import FoldlineError, Workspace
from foldline.platform.liveness import HEARTBEAT_TIMEOUT_SECONDS, create_process_record, find_local_process
from foldline.platform.submission.steps import JobStep, list_step_operations
from foldline.storage.jobs import JobRepository
from tests.docs.test_commands import run_page
from tests.support.job_specs import BLOCKING_STEP, EXTRACT, INGEST, PREDICT, TRAIN, is_step_running, write_spec
from tests.support.polling import wait_until

UNLABELLED_INGEST = INGEST.replace('labels = "set.tsv"', "")
FAILING_TRAIN = TRAIN.replace('"class"', '"clas"')


def run_job(workspace, spec_path):
    return workspace.job(workspace.submit(spec_path)["id"], wait=True)


def test_the_example_runs_as_the_manual_says(cli, examples, tmp_path):
    shutil.copytree(examples, tmp_path / "examples")
    run_page("docs/clusters.md", tmp_path)
    environment = {"FOLDLINE_STORE": str(tmp_path / "foldline-store")}
    record = json.loads(cli("jobs", "status", "last", "--json", env=environment).stdout)
    log = Workspace(environment["FOLDLINE_STORE"]).job_log(record["id"])
    assert (record["state"], record["user"], log[-5:]) == ("done", getpass.getuser(), "Done\n"), log
    assert record["steps"][3]["result"]["model"] == "example@1"
    assert len(pd.read_table(tmp_path / "examples/example-predictions.tsv")) == 5
    assert "already ended" in cli("jobs", "cancel", record["id"], env=environment, status=2).stderr
    wait_until(lambda: not os.path.exists(record["folder"]))


def test_waiting_prints_the_log_once_and_exits_1_on_failure(cli, tmp_path):
    (tmp_path / "set.fasta").write_text(">a\nMK8V\n")
    result = cli("submit", write_spec(tmp_path, UNLABELLED_INGEST), "--wait", "--json", status=1)
    assert (json.loads(result.stdout)["state"], result.stderr.count("Step 1 of 1, ingest")) == ("failed", 1)


def test_a_dead_driver_shows_as_failed_and_a_resubmission_runs_the_remaining_steps(job_workspace, tmp_path):
    spec_path = write_spec(tmp_path, INGEST, BLOCKING_STEP, EXTRACT)
    first_job = job_workspace.submit(spec_path)
    wait_until(lambda: is_step_running(job_workspace, first_job["id"], 2))
    assert os.getsid(first_job["driver"]["pid"]) != os.getsid(0)  # so a logout does not reach it
    os.kill(first_job["driver"]["pid"], signal.SIGKILL)
    record = job_workspace.job(first_job["id"], wait=True)
    assert (record["state"], [step["state"] for step in record["steps"]]) == ("failed", ["done", "failed", "waiting"])
    assert "driver died" in record["error"]
    assert "Step 2 of 3" in job_workspace.job_log(first_job["id"])

    (tmp_path / "pipe.fasta").unlink()
    (tmp_path / "pipe.fasta").write_text(">x\nMKVLAAGIV\n")
    second_job = run_job(job_workspace, spec_path)
    assert second_job["state"] == "done"
    assert [step.get("by_job") for step in second_job["steps"]] == [first_job["id"], None, None]

    assert job_workspace.remove_jobs(first_job["id"], "last") == [first_job["id"], second_job["id"]]
    assert job_workspace.jobs().empty
    assert not os.path.exists(record["folder"])
    assert not [path for path in Path(job_workspace.store_url, "live").rglob("*") if path.is_file()]


@pytest.mark.parametrize("change", ["file", "dataset"])
def test_a_step_runs_again_if_its_input_or_its_result_changed(job_workspace, tmp_path, change):
    spec_path = write_spec(tmp_path, INGEST, FAILING_TRAIN)
    record = run_job(job_workspace, spec_path)
    assert (record["state"], record["steps"][0]["state"]) == ("failed", "done")
    assert "did you mean 'class'" in record["error"]
    if change == "file":
        (tmp_path / "set.tsv").write_text("id\tclass\ns1p0\tb\n")
    else:
        job_workspace.ingest("set", {"other": "MKVLAAGIV"}, replace=True)
    assert "by_job" not in job_workspace.submit(spec_path)["steps"][0]


def test_a_predict_step_runs_again_after_a_promotion(job_workspace, tmp_path):
    job_workspace.ingest("set", tmp_path / "set.fasta", labels=tmp_path / "set.tsv")
    for promote in (True, False):
        job_workspace.train("set", "class", name="m", features="aac", folds=0, promote=promote)
    spec_path = write_spec(tmp_path, PREDICT, FAILING_TRAIN)
    first_job = run_job(job_workspace, spec_path)
    assert first_job["steps"][0]["result"] == {"proteins": 45, "output": ["out.tsv"]}
    unchanged_job = job_workspace.cancel_job(job_workspace.submit(spec_path)["id"])
    assert unchanged_job["steps"][0]["by_job"] == first_job["id"]
    job_workspace.promote_model("m@2")
    assert "by_job" not in run_job(job_workspace, spec_path)["steps"][0]
    assert set(pd.read_table(tmp_path / "out.tsv")["model"]) == {"m@2"}


def test_a_running_job_shows_its_progress_and_can_be_cancelled_but_not_removed(job_workspace, cli, tmp_path):
    job_id = job_workspace.submit(write_spec(tmp_path, BLOCKING_STEP))["id"]
    (operation, *_) = wait_until(lambda: job_workspace.job(job_id)["steps"][0].get("progress"))
    assert f"running, {operation['title']}: 0:00:" in cli("jobs", "status").stdout
    assert "cancel it first" in cli("jobs", "remove", job_id, status=2).stderr
    record = job_workspace.cancel_job(job_id[:5])
    assert (record["state"], record["cancelled_by"]) == ("cancelled", getpass.getuser())
    assert find_local_process(record["driver"]) is None
    assert job_workspace.job_log(job_id).endswith("Cancelled\n")


def test_a_job_is_followed_and_cancelled_without_user_ids(job_workspace, tmp_path, monkeypatch):
    job_id = job_workspace.submit(write_spec(tmp_path, BLOCKING_STEP))["id"]
    wait_until(lambda: is_step_running(job_workspace, job_id, 1))
    monkeypatch.delattr(os, "getuid")  # as on Windows, which names the user in a variable
    monkeypatch.setenv("USERNAME", "someone")
    wait_until(lambda: "Step 1 of 1" in job_workspace.job_log(job_id))
    assert job_workspace.cancel_job(job_id)["state"] == "cancelled"


def test_a_job_on_a_cluster_writes_a_performance_report(job_workspace, tmp_path):
    settings = 'cluster = 1\nperformance_report = "dask.html"'
    record = run_job(job_workspace, write_spec(tmp_path, settings, INGEST, EXTRACT))
    assert record["state"] == "done", job_workspace.job_log(record["id"])
    page = (tmp_path / "dask.html").read_text("utf-8")
    assert "Task Stream" in page
    assert "number of tasks: 0" not in page
    assert 'src="https://cdn.bokeh.org' not in page


def test_a_job_on_s3_is_logged_and_stopped_through_the_store_alone(s3, tmp_path):
    (tmp_path / "set.fasta").write_text(">x\nMKVLAAGIV\n")
    with Workspace(s3.create_store_url()) as workspace:
        record = workspace.submit(write_spec(tmp_path, UNLABELLED_INGEST, BLOCKING_STEP))
        jobs = JobRepository(workspace.store.commit_log)
        try:
            wait_until(lambda: is_step_running(workspace, record["id"], 2))
            jobs.update_record(record["id"], state="cancelled")  # all that another machine can do
            wait_until(lambda: find_local_process(record["driver"]) is None)
        finally:
            workspace.cancel_job(record["id"])
        assert "dataset set@1" in jobs.get_runtime_files(record["id"]).read_log()
        assert jobs.get_runtime_files(record["id"]).read_heartbeat_time() > 0


def test_a_driver_on_another_host_is_alive_while_it_sends_heartbeats(workspace):
    jobs = JobRepository(workspace.store.commit_log)
    driver = {**create_process_record(), "place": "other-host", "seen": time.time() - 2 * HEARTBEAT_TIMEOUT_SECONDS}
    assert set(driver) == {"place", "pid", "born", "seen"}  # as stores hold them
    jobs.add_record({"id": "remote", "state": "running", "steps": [], "driver": driver})
    assert workspace.job("remote")["state"] == "failed"
    jobs.get_runtime_files("remote").write_heartbeat()
    assert workspace.job("remote")["state"] == "running"


def test_no_secret_reaches_the_store(job_workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("LAB_API_TOKEN", "variable-secret")
    step = UNLABELLED_INGEST.replace("set.fasta", "file://me:url-secret@/variable-secret.fa?token=query-secret")
    assert run_job(job_workspace, write_spec(tmp_path, step))["state"] == "failed"
    content = "".join(path.read_text() for path in Path(job_workspace.store_url).rglob("*") if path.is_file())
    assert "Failed: " in content
    assert "-secret" not in content


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ([], "steps: this key is required"),
        (["[[steps]]\ndataset = 'a'"], "step 1: the key 'run' is required"),
        ([INGEST, "[[steps]]\nrun = 'serve'"], r"step 2 \(serve\): there is no operation 'serve'"),
        ([INGEST.replace("labels", "lables")], "did you mean 'labels'"),
        ([INGEST.replace("set.tsv", "missing.tsv")], r"step 1 \(ingest\): there is no file .*missing.tsv"),
        ([EXTRACT], r"step 1 \(extract\): there is no dataset 'set'"),
        ([INGEST, EXTRACT.replace("aac", "acc,aaac")], "no feature family"),
        ([INGEST, TRAIN + "recipe = 'unknown'"], "no recipe or file 'unknown'"),
        ([INGEST, TRAIN + "db = 'missing/swissprot'"], "there is no database"),
        ([INGEST, TRAIN.replace('"m"', '"a/b"')], "a/b"),
        ([PREDICT], "no model"),
        ([INGEST, TRAIN, PREDICT.replace("out.tsv", "-")], "no standard input or output"),
        ([INGEST, TRAIN, PREDICT.replace('output = "out.tsv"', "")], "the result would be lost"),
        (["[[steps]]\nrun = 'predict'\noutput = 'a.tsv'"], "either 'fasta' or 'dataset'"),
        (["cluster = 'big'", INGEST], "'big' is not a cluster"),
        (["performance_report = 'dask.html'", INGEST], "needs a Dask scheduler"),
    ],
)
def test_an_invalid_spec_is_refused_before_anything_is_stored(job_workspace, tmp_path, sections, message):
    with pytest.raises(FoldlineError, match=message):
        job_workspace.submit(write_spec(tmp_path, *sections))
    assert not os.path.exists(job_workspace.store_url)


def test_every_operation_that_does_work_is_a_step():
    expected = {"ingest", "profile", "extract", "export", "evaluate", "rank", "train", "predict", "experiment"}
    assert expected | {"search", "cluster", "split", "query", "verify_store", "compact_store"} <= set(
        list_step_operations()
    )


@pytest.mark.parametrize("operation", ["evaluate", "rank", "train"])
def test_a_learning_step_accepts_a_database(operation):
    table = {"run": operation, "dataset": "set", "db": "swissprot"} | ({"name": "m"} if operation == "train" else {})
    assert JobStep.parse(table).get_option("db") == "swissprot"


def test_a_step_may_read_what_an_earlier_step_writes(job_workspace, tmp_path):
    export = '[[steps]]\nrun = "export"\ndataset = "set"\noutput = "out/copy.fasta"\nwhere = "class = \'a\'"'
    ingest = '[[steps]]\nrun = "ingest"\ndataset = "copy"\nfasta = "out/copy.fasta"'
    record = run_job(job_workspace, write_spec(tmp_path, INGEST, export, ingest))
    assert record["steps"][2]["result"]["proteins"] == 15, record
