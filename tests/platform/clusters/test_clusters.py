import asyncio
import os
import signal
import socket
import ssl
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Client, Security
from distributed.comm import connect

from foldline.encoders.devices import GPU_RESOURCE
from foldline.jobs.runner import ignore_progress
from foldline.platform import FoldlineError, Workspace
from foldline.platform.clusters import open_runner
from foldline.platform.clusters.cores import count_usable_cores
from foldline.platform.clusters.node import NODE_MODULE
from foldline.platform.clusters.profiles import find_profile
from foldline.schemas.errors import ClusterError, InputError
from tests.support.polling import wait_until

SCRIPT = """
import os, sys, psutil
from foldline.platform import Workspace

workspace = Workspace(cluster=int(sys.argv[1]) or None)
pids = list(workspace.runner.map(lambda _: os.getpid(), range(4), title="test"))
for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
    print(process.pid, *(c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"), flush=True)
print("dask" in sys.modules, os.getpid() in pids, flush=True)
"""
BLOCKING_COMMAND = """
import subprocess, typer
from foldline.platform.cli.main import app, main

@app.command()
def block(context: typer.Context):
    list(context.obj.runner.map(subprocess.run, [["sleep", "600"]], title="test"))

main()
"""


def run_script(directory, worker_count, last_line=""):
    """Return the listening addresses by process id, the script's last output line, and its standard error."""
    (directory / "script.py").write_text(SCRIPT + last_line)
    command = [sys.executable, "script.py", str(worker_count)]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    *process_lines, flags = (line.split() for line in result.stdout.splitlines())
    return {int(pid): hosts for pid, *hosts in process_lines}, flags, result.stderr


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def open_workspace_runner(cluster):
    return Workspace(cluster=cluster).runner


def test_the_default_opens_no_port_and_loads_no_dask(tmp_path):
    hosts_by_pid, flags, stderr = run_script(tmp_path, 0)
    assert (list(hosts_by_pid.values()), flags, stderr) == ([[]], ["False", "True"], "")


def test_a_plain_script_gets_workers_with_one_loopback_port_each_and_leaves_none(tmp_path):
    hosts_by_pid, flags, stderr = run_script(tmp_path, 2)
    assert (list(hosts_by_pid.values()), flags, stderr) == ([["127.0.0.1"]] * 3, ["True", "False"], "")
    assert not any(map(is_running, hosts_by_pid))


def test_workers_end_when_their_driver_is_killed(tmp_path):
    hosts_by_pid, _, _ = run_script(tmp_path, 1, "os.kill(os.getpid(), 9)")
    assert len(hosts_by_pid) == 2
    wait_until(lambda: not any(map(is_running, hosts_by_pid)))


def test_ctrl_c_stops_the_workers_without_a_traceback(tmp_path):
    (tmp_path / "block.py").write_text(BLOCKING_COMMAND)
    driver = subprocess.Popen(
        [sys.executable, "block.py", "--cluster", "1", "block"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job would ignore it
    )
    process = psutil.Process(driver.pid)
    wait_until(lambda: any(child.name() == "sleep" for child in process.children(recursive=True)))
    pids = [child.pid for child in process.children(recursive=True)]
    os.killpg(driver.pid, signal.SIGINT)
    _, stderr = driver.communicate()
    assert driver.returncode == 130
    assert [line.partition(";")[0] for line in stderr.splitlines() if "so far" not in line] == ["foldline: stopped"]
    wait_until(lambda: not any(map(is_running, pids)))


def test_a_client_without_the_credentials_cannot_connect(process_client):
    async def request_identity(address):
        comm = await connect(address, timeout=60, **process_client.security.get_connection_args("client"))
        await comm.write({"op": "identity"})
        return await comm.read()

    anonymous_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anonymous_context.check_hostname = False
    anonymous_context.verify_mode = ssl.CERT_NONE
    for address in (process_client.scheduler.address, *process_client.nthreads()):
        assert asyncio.run(request_identity(address))["type"].startswith("Private")
        port = int(address.rpartition(":")[2])
        handshake = b""  # Dask sends its handshake to every client that it accepts
        with suppress(ssl.SSLError, ConnectionError), socket.create_connection(("127.0.0.1", port)) as connection:
            handshake = anonymous_context.wrap_socket(connection).recv(1)
        assert handshake == b""

    address = process_client.scheduler.address
    with pytest.raises(InputError, match="needs credentials"):
        open_workspace_runner(address)
    with pytest.raises(OSError, match="certificate does not match"):
        Client(address, security=Security.temporary(), timeout=1, set_as_default=False)
    with pytest.raises(OSError, match=r"Timed out|closed"):
        Client(address.replace("tls", "tcp"), timeout=1, set_as_default=False)


def test_a_profile_with_the_credentials_connects_from_a_running_event_loop(process_client, write_profiles):
    pem_path = Path(process_client.security.tls_ca_file)
    assert (pem_path.stat().st_mode & 0o777, pem_path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    keys = "\n".join(f'{key} = "{pem_path}"' for key in ("tls_ca", "tls_cert", "tls_key"))
    address = process_client.scheduler.address
    write_profiles(f'[clusters.lab]\nkind = "scheduler"\ntimeout = 60\naddress = "{address}"\n{keys}')

    async def run_notebook_cell():
        with Workspace(cluster="lab") as workspace:
            return list(workspace.runner.map(abs, [-1, -2], title="test"))

    assert asyncio.run(run_notebook_cell()) == [1, 2]
    assert len(process_client.nthreads()) == 2


def test_an_unreachable_scheduler_exits_with_status_1(write_profiles, cli, examples):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}"
        write_profiles(f'[clusters.a]\nkind = "scheduler"\ntimeout = 1\naddress = "{address}"')
        result = cli("--cluster", "a", "ingest", "set", examples / "proteins.fasta", status=1)
    assert f"cannot connect to the scheduler at {address}" in result.stderr


def test_an_adaptive_cluster_grows_from_zero_replaces_a_worker_and_shrinks(write_profiles, tmp_path):
    def crash_once(number, values):
        if not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return number * values.sum()

    write_profiles('[clusters.elastic]\nkind = "local"\nmaximum = 1\nidle_seconds = 0.5')
    with Workspace(cluster="elastic", progress=False) as workspace:
        runner = workspace.runner
        assert runner.client.nthreads() == {}
        assert list(runner.map(crash_once, [1, 2, 3], runner.broadcast(np.ones(10)), title="test")) == [10, 20, 30]
        wait_until(lambda: runner.client.nthreads() == {})


def test_a_task_that_kills_every_worker_is_an_error():
    with Workspace(cluster=1, progress=False) as workspace:
        runner = workspace.runner
        runner.client.run_on_scheduler(lambda dask_scheduler: setattr(dask_scheduler, "allowed_failures", 0))
        assert list(runner.map(os.getenv, ["ORT_DISABLE_TELEMETRY"], title="test")) == ["1"]
        with pytest.raises(ClusterError, match="more memory or a longer wall time"):
            list(runner.map(os._exit, [1], title="test"))


@contextmanager
def run_node(client, *arguments, **environment):
    command = [sys.executable, "-m", NODE_MODULE, client.scheduler.address, *arguments]
    command += ["--credentials", client.security.tls_ca_file]
    with subprocess.Popen(command, env=os.environ | environment, start_new_session=True) as node:
        try:
            wait_until(client.nthreads)
            yield
        finally:
            os.killpg(node.pid, signal.SIGKILL)


def test_a_worker_of_another_version_is_refused_whenever_it_joins(write_profiles, tmp_path):
    (tmp_path / "foldline-0.0.1.dist-info").mkdir()
    (tmp_path / "foldline-0.0.1.dist-info/METADATA").write_text(
        "Metadata-Version: 2.1\nName: foldline\nVersion: 0.0.1\n"
    )
    write_profiles('[clusters.elastic]\nkind = "local"\nmaximum = 1')
    with Workspace(cluster="elastic") as workspace, run_node(workspace.runner.client, PYTHONPATH=str(tmp_path)):
        with pytest.raises(ClusterError, match=r"the worker at tls://\S+ has foldline 0\.0\.1, and this is foldline"):
            list(workspace.runner.map(time.sleep, [0], title="test"))
        with pytest.raises(ClusterError, match=r"has foldline 0\.0\.1"):
            open_workspace_runner(workspace.runner.client)


def test_one_process_owns_each_gpu_and_cpu_tasks_run_beside_it(write_profiles):
    write_profiles('[clusters.elastic]\nkind = "local"\nmaximum = 1')
    with Workspace(cluster="elastic") as workspace:
        client = workspace.runner.client
        with run_node(client, "--processes", "2", "--gpus", "1", CUDA_VISIBLE_DEVICES="5,7"):
            wait_until(lambda: len(client.nthreads()) == 2)
            assert sorted(client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values()) == ["", "5"]
            with open_runner(client, ignore_progress) as runner:
                assert (runner.device, runner.gpu_worker_count) == ("cuda", 1)
                names = ["CUDA_VISIBLE_DEVICES"] * 4
                assert set(runner.map(os.getenv, names, title="test", resources={GPU_RESOURCE: 0.25})) == {"5"}


def test_cuda_on_a_profile_without_gpus_is_refused(write_profiles):
    write_profiles('[clusters.a]\nkind = "slurm"\nmaximum = 1\nhost = "127.0.0.1"')
    with pytest.raises(InputError, match="set gpus"), open_runner("a", ignore_progress, device="cuda"):
        pass


def test_workers_that_cannot_start_are_explained(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "none")  # Python refuses to start
    with pytest.raises(ClusterError, match="workers end before they join"):
        open_workspace_runner(1)


@pytest.mark.parametrize(
    ("cluster", "settings", "message"),
    [
        ("0", "", "greater than or equal to 1"),
        ("host:8786", "", "not a scheduler's address"),
        ("big", "", "'big' is not a cluster"),
        ("slrum", '[clusters.slurm]\nkind = "slurm"\nworkers = 1', "did you mean 'slurm'"),
        ("a", '[clusters.a]\nkind = "slurm"\nworkers = 1\nwall_time = "1"', "did you mean 'clusters.a.slurm.walltime'"),
        ("a", '[clusters.a]\nkind = "slurm"', "give either 'workers', or 'maximum'"),
        ("a", '[clusters.a]\nkind = "slurm"\nworkers = 1\ngpus = 2', r"'gpus' \(2\) is above 'cores' \(1\)"),
        ("a", '[clusters.a]\nkind = "local"\nminimum = 3\nmaximum = 2', r"'minimum' \(3\) is above"),
        ("a", '[clusters.a]\nkind = "condor"', "'condor' is not one of"),
        ("a", '[clusters.a]\nkind = "pbs"\nworkers = 1\nmemory = "lots"', "memory: 'lots'"),
        ("a", "[clusters.a", "not TOML"),
    ],
)
def test_an_invalid_cluster_is_refused(write_profiles, cluster, settings, message):
    write_profiles(settings)
    with pytest.raises(FoldlineError, match=message):
        find_profile(cluster)


CGROUP_V1_FILES = {
    "proc/self/cgroup": "3:cpu,cpuacct:/docker/1",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "50000",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
}


@pytest.mark.parametrize(
    ("files", "slurm_cpus", "omp_threads", "expected_count"),
    [
        ({}, "", "", 64),
        ({}, "6", "0", 6),
        ({}, "6", "4,2", 4),
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/b/cpu.max": "max 100000"}, "", "", 64),
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "250000 100000"}, "6", "", 3),
        (CGROUP_V1_FILES, "", "", 1),
    ],
)
def test_the_core_count_is_the_lowest_limit(tmp_path, monkeypatch, files, slurm_cpus, omp_threads, expected_count):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", slurm_cpus)
    monkeypatch.setenv("OMP_NUM_THREADS", omp_threads)
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text + "\n")
    assert count_usable_cores(tmp_path) == expected_count
