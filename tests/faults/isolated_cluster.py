"""A scheduler, two workers and an S3 server, each in its own network namespace, with no shared data directory.

Run as ``python -m tests.faults.isolated_cluster DIRECTORY`` in new user, mount, PID and network namespaces. The
bridge that it creates there has no route to any other network, and all processes end with it.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from distributed import Client, WorkerPlugin

from foldline.jobs.ingest import batches, shuffle
from foldline.jobs.inputs import splits
from foldline.platform import Workspace
from tests.support.proteins import make_random_proteins, write_fasta
from tests.support.s3 import S3Server

ADDRESSES = {"s3": "10.77.0.2", "scheduler": "10.77.0.3", "worker1": "10.77.0.4", "worker2": "10.77.0.5"}
DRIVER_ADDRESS = "10.77.0.1"
SCHEDULER_URL = f"tcp://{ADDRESSES['scheduler']}:8786"
# Dask accepts no TCP timeout below 11 s.
FAILURE_TIMEOUTS = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "11s", "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "5s"}
RECIPE = {"features": ["aac"], "estimator": {"name": "svm"}}


class DisconnectDuringShuffle(WorkerPlugin):
    """Take the link of ``worker2`` down when it starts to move rows for a shuffle."""

    def setup(self, worker):
        self.is_armed = worker.name == "worker2"

    def transition(self, key, start, finish, **_):
        if self.is_armed and finish == "executing" and "shuffle" in str(key):
            self.is_armed = False
            run_ip("link", "set", "eth0", "down")


def run_ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


def run_pipeline(workspace, directory):
    """Ingest, extract, train and predict in several partitions, and return the results."""
    proteins = make_random_proteins(90)
    proteins |= {f"copy{index}": proteins[f"p{index}"] for index in range(10)}
    labels = pd.DataFrame({"id": list(proteins), "class": ["a", "b"] * 50})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(splits, "SPLIT_BYTES", 1500)
        patch.setattr(batches, "BATCH_BYTES", 2000)
        patch.setattr(shuffle, "PARTITION_ROWS", 40)
        workspace.ingest("set", write_fasta(directory / "in.fasta", proteins), labels=labels)
    workspace.extract("set", "aac,dpc")
    workspace.train("set", "class", recipe=RECIPE, name="model", folds=2)
    return {
        "predictions": workspace.predict("set", model="model").to_csv(),
        "table": workspace.query("SELECT * FROM 'set' ORDER BY id").to_csv(),
        "models": workspace.query("SELECT name, version, accuracy FROM models").to_csv(),
        "damaged": workspace.verify_store()["damaged"],
    }


def create_network():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == [], "not a new namespace"
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)  # where `ip` records named namespaces
    run_ip("link", "set", "lo", "up")
    run_ip("link", "add", "bridge0", "up", "type", "bridge")
    run_ip("address", "add", f"{DRIVER_ADDRESS}/24", "dev", "bridge0")
    for node, address in ADDRESSES.items():
        run_ip("netns", "add", node)
        run_ip("link", "add", node, "type", "veth", "peer", "name", "eth0", "netns", node)
        run_ip("link", "set", node, "master", "bridge0", "up")
        run_ip("-netns", node, "address", "add", f"{address}/24", "dev", "eth0")
        run_ip("-netns", node, "link", "set", "eth0", "up")
        run_ip("-netns", node, "link", "set", "lo", "up")


def start_node(node, directory, module, *arguments):
    """Start a Dask process to which ``directory``, with the input and the S3 server's data, is an empty disk."""
    script = 'mount -t tmpfs tmpfs "$0" && cd "$0" && exec "$@"'
    command = [sys.executable, "-m", module, "--host", ADDRESSES[node], "--no-dashboard", *arguments]
    environment = {**os.environ, **FAILURE_TIMEOUTS, "TMPDIR": str(directory)}
    subprocess.Popen(["ip", "netns", "exec", node, "sh", "-c", script, directory, *command], env=environment)


def main(directory):
    create_network()
    (directory / "s3").mkdir()
    launcher_path = directory / "weed"
    launcher_path.write_text(f'#!/bin/sh\nexec ip netns exec s3 "{shutil.which("weed")}" "$@"\n')
    launcher_path.chmod(0o755)
    server = S3Server(launcher_path, directory / "s3", ADDRESSES["s3"])
    for name in list(os.environ):
        if name.startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.update(server.environment)
    start_node("scheduler", directory, "distributed.cli.dask_scheduler")
    for node in ("worker1", "worker2"):
        options = ["--name", node, "--nthreads", "1", "--no-nanny", "--death-timeout", "120"]
        start_node(node, directory, "distributed.cli.dask_worker", *options, SCHEDULER_URL)
    server.start()
    with Client(SCHEDULER_URL, timeout=120) as client:
        client.wait_for_workers(2, timeout=120)
        assert list(client.run(os.path.exists, str(launcher_path)).values()) == [False, False]
        client.register_plugin(DisconnectDuringShuffle())
        with Workspace(server.create_store_url(), client, progress=False) as workspace:
            results = run_pipeline(workspace, directory)
        worker_names = [worker["name"] for worker in client.scheduler_info()["workers"].values()]
    (directory / "results.json").write_text(json.dumps({"results": results, "workers": worker_names}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
