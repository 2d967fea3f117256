"""The start-up cost of a cluster, a job and a schedule: ``python -m tests.benchmarks.clusters``."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.timing import measure_seconds, print_markdown_table

FOLDLINE_SCRIPT = """
from foldline.platform import Workspace
with Workspace(cluster={}) as workspace:
    assert list(workspace.runner.map(abs, [-1, -2], title="")) == [1, 2]
"""
DASK_SCRIPT = """
from distributed import Client, LocalCluster
with LocalCluster(n_workers=2, threads_per_worker=1, security=True, dashboard_address=None) as cluster:
    with Client(cluster) as client:
        assert client.gather(client.map(abs, [-1, -2])) == [1, 2]
"""
JOB_SPEC = """
steps = [{run = "ingest", dataset = "a", fasta = "a.fasta"}, {run = "extract", dataset = "a", features = "aac"}]
"""


def measure_rows(directory):
    def measure_python(*arguments, repeats=1):
        command = [sys.executable, *arguments]
        seconds, _ = measure_seconds(
            lambda: subprocess.run(command, cwd=directory, check=True, capture_output=True), repeats
        )
        return seconds

    def measure_foldline(*arguments):
        return measure_python("-m", "foldline.platform", *arguments)

    scripts = {
        "threads": FOLDLINE_SCRIPT.format(None),
        "two processes": FOLDLINE_SCRIPT.format(2),
        "Dask's LocalCluster": DASK_SCRIPT,
    }
    for name, script in scripts.items():
        yield f"Start, run two tasks and stop: {name}", measure_python("-c", script, repeats=2)
    (directory / "a.fasta").write_text(">a\nMKVLAAGIV\n")
    (directory / "job.toml").write_text(JOB_SPEC)
    yield "`foldline submit`", measure_foldline("submit", "job.toml")
    measure_foldline("jobs", "status", "--wait")
    yield "`foldline jobs status`", measure_foldline("jobs", "status")
    measure_foldline("schedule", "add", "s", "a.fasta", "--cron", "@yearly", "--target", "class")
    yield "`foldline schedule run`, nothing due", measure_foldline("schedule", "run")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        print_markdown_table(["From a cold shell", "Seconds"], measure_rows(Path(temporary_directory)))
