"""Job scripts, and the handling of each batch system's output, with shell scripts in place of its commands."""

import os

import pytest

from foldline.platform import Workspace
from foldline.platform.clusters.batch_systems import BatchJob, submit_batch_job
from foldline.platform.clusters.launchers import BatchLauncher
from foldline.platform.submission.launch import create_driver_template
from foldline.schemas.clusters import BatchProfile
from foldline.schemas.errors import ClusterError
from tests.support.job_specs import INGEST, write_spec


@pytest.fixture
def mock_command(tmp_path, monkeypatch):
    """``mock_command(name, body)`` puts a shell script on the PATH. All calls are appended to ``calls.log``."""
    directory = tmp_path / "bin"
    directory.mkdir()
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")

    def write_command(name, body=""):
        (directory / name).write_text(f'#!/bin/sh\necho "{name} $*" >> {tmp_path}/calls.log\n{body}\n')
        (directory / name).chmod(0o755)

    return write_command


def create_template(directory, kind, **settings):
    profile = BatchProfile.parse({"kind": kind, "workers": 1, **settings})
    (directory / "credentials.pem").write_text("the key")
    return BatchLauncher(profile, "tls://127.0.0.1:1", directory / "credentials.pem").create_template("worker-1")


@pytest.mark.parametrize(
    ("kind", "directives"),
    [
        ("slurm", ["#SBATCH -p long", "#SBATCH -A lab", "--cpus-per-task=4", "-t 02:30:01", "#SBATCH --gres=gpu:2"]),
        ("pbs", ["#PBS -q long", "#PBS -A lab", "ncpus=4:mem=3815MB:ngpus=2", "walltime=02:30:01", "#PBS -V"]),
        ("sge", ["#$ -q long", "#$ -P lab", "h_rt=02:30:01", "#$ -V", "#$ -l gpu=2"]),
        ("lsf", ["#BSUB -q long", '#BSUB -P "lab"', "#BSUB -n 4", "#BSUB -W 02:31\n", '#BSUB -gpu "num=2"']),
    ],
)
def test_each_batch_system_gets_its_directives_and_no_key(tmp_path, kind, directives):
    settings = {"cores": 4, "gpus": 2, "queue": "long", "account": "lab", "walltime": "02:30:01"}
    script = create_template(tmp_path, kind, prologue=["module load blast"], **settings).job_script()
    for expected in [*directives, "module load blast", "credentials.pem --processes 4 --gpus 2"]:
        assert expected in script
    assert "the key" not in script


def test_a_gpu_directive_replaces_the_default_one(tmp_path):
    script = create_template(tmp_path, "slurm", gpus=1, directives=["--gres=gpu:a100:1"]).job_script()
    assert [line for line in script.splitlines() if "gres" in line] == ["#SBATCH --gres=gpu:a100:1"]


def test_the_driver_inherits_the_options_but_not_the_size_of_the_workers(tmp_path):
    options = {"shebang": "#!/bin/bash -l", "job_directives_skip": ["--mem"], "job_cpu": 64}
    options["job_extra_directives"] = ["--qos=long"]
    profile = BatchProfile.parse({"kind": "slurm", "workers": 1, "gpus": 1, "options": options})
    script = create_driver_template(profile, "1234", tmp_path / "plan.json").job_script()
    for expected in ("#!/bin/bash -l\n", "--qos=long", "--cpus-per-task=1\n", f"--output={tmp_path}/driver.log"):
        assert expected in script
    assert "#SBATCH --mem" not in script
    assert "--gres" not in script


@pytest.mark.parametrize(
    ("kind", "command", "output", "expected"),
    [
        ("slurm", "sbatch", "Submitted batch job 12", BatchJob("slurm", "12")),
        ("slurm", "sbatch", "2 notices\nSubmitted batch job 12 on cluster far", BatchJob("slurm", "12", "far")),
        ("slurm", "sbatch", "12;far", BatchJob("slurm", "12", "far")),
        ("pbs", "qsub", "12.server", BatchJob("pbs", "12.server")),
        ("sge", "qsub", 'Your job 12 ("w") has been submitted', BatchJob("sge", "12")),
        ("lsf", "bsub", "Job <12> is submitted to queue <q1>.", BatchJob("lsf", "12")),
    ],
)
def test_a_submission_returns_the_job_or_the_cause_of_its_refusal(
    tmp_path, mock_command, kind, command, output, expected
):
    mock_command(command, f"echo '{output}'")
    assert submit_batch_job(kind, create_template(tmp_path, kind)) == expected
    mock_command(command, "echo 'No such queue. Job not submitted.' >&2; exit 255")
    with pytest.raises(ClusterError, match=f"{command} refused the job: No such queue"):
        submit_batch_job(kind, create_template(tmp_path, kind))


@pytest.mark.parametrize(
    ("kind", "command", "script", "expected"),
    [
        ("slurm", "squeue", "echo RUNNING None", (False, "", False)),
        ("slurm", "squeue", "echo PENDING Resources", (False, "Resources", False)),
        ("slurm", "squeue", "echo PENDING QOSMaxCpuPerJobLimit", (False, "QOSMaxCpuPerJobLimit", True)),
        ("slurm", "squeue", "echo 'CLUSTER: far'", (True, "", False)),
        ("slurm", "squeue", "echo Unable to contact slurm controller; exit 1", (None, "", False)),
        ("slurm", "squeue", "exit 1", (None, "", False)),
        ("pbs", "qstat", "echo '  comment = Can Never Run: ncpus'", (False, "Can Never Run: ncpus", True)),
        ("pbs", "qstat", "echo qstat: Unknown Job Id 1; exit 153", (True, "", False)),
        ("sge", "qstat", "echo 'error reason  1: no directory'", (False, "error reason 1: no directory", True)),
        ("lsf", "bjobs", "echo 'PEND Job slot limit reached;'", (False, "Job slot limit reached;", False)),
        ("lsf", "bjobs", "echo 'EXIT -'", (True, "", False)),
    ],
)
def test_a_status_has_the_pending_reason(mock_command, kind, command, script, expected):
    mock_command(command, script)
    status = BatchJob(kind, "1").get_status()
    assert (status.has_ended, status.reason, status.is_blocked) == expected


def test_a_job_on_another_slurm_cluster_is_queried_and_cancelled_there(
    job_workspace, write_profiles, mock_command, tmp_path
):
    mock_command("sbatch", "echo Submitted batch job 12 on cluster far")
    mock_command("squeue", 'echo "CLUSTER: far"; case "$*" in *--jobs*) echo PENDING Priority;; esac')
    mock_command("scancel")
    write_profiles(
        f'[clusters.a]\nkind = "slurm"\nworkers = 1\ndirectives = ["--clusters=far"]\nshared_directory = "{tmp_path}"'
    )
    job_id = job_workspace.submit(write_spec(tmp_path, 'cluster = "a"', INGEST))["id"]
    assert job_workspace.job(job_id)["pending_reason"] == "Priority"
    assert job_workspace.cancel_job(job_id)["state"] == "cancelled"
    BatchJob("slurm", "13", "far").cancel()
    calls = [line.split() for line in (tmp_path / "calls.log").read_text().splitlines()[1:]]
    assert {(call[0], call[1]) for call in calls} == {("squeue", "--clusters=far"), ("scancel", "--clusters=far")}


def test_the_scheduler_takes_the_host_and_the_workers_the_interface(write_profiles, tmp_path):
    profile = f'[clusters.a]\nkind = "slurm"\nmaximum = 1\nshared_directory = "{tmp_path}"\n'
    write_profiles(profile + 'host = "127.0.0.1"\ninterface = "ib9"')
    with Workspace(cluster="a") as workspace:
        assert workspace.runner.client.scheduler.address.startswith("tls://127.0.0.1:")
    assert "--interface ib9" in create_template(tmp_path, "slurm", host="127.0.0.1", interface="ib9").job_script()
    write_profiles(profile + 'interface = "ib9"')
    with pytest.raises(ClusterError, match=r"cannot start a scheduler: 'ib9' is not a valid network interface"):
        Workspace(cluster="a").runner.client.close()
