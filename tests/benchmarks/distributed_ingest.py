"""Ingest on workers: time, memory and the driver's share of the CPU time, and the cost of adding one protein.

python -m tests.benchmarks.distributed_ingest swissprot.fasta DIRECTORY PROTEINS:WORKERS... [--python PYTHON]

0 workers means threads. The generated inputs stay in DIRECTORY. --python measures another installation.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.benchmarks.timing import print_markdown_table, write_scaled_fasta

HEADER = ["Proteins", "Workers", "Seconds", "Peak, MB", "CPU, s", "Driver's share", "One more, s", "One more, kB"]
POLL_SECONDS = 0.1


class Usage(NamedTuple):
    seconds: float
    peak_megabytes: float
    """Of the largest single process."""
    driver_cpu_seconds: float
    worker_cpu_seconds: float


def measure_process_tree(directory, *arguments, python=sys.executable):
    """Run one command in ``directory``, and sample the memory and CPU time of each of its processes."""
    start = time.perf_counter()
    command = [python, "-m", "foldline.platform", "-q", *map(str, arguments)]
    driver = psutil.Popen(command, cwd=directory, stdout=subprocess.DEVNULL)
    peak_bytes = 0
    cpu_seconds = {driver.pid: 0.0}
    while True:
        try:
            for process in [driver, *driver.children(recursive=True)]:
                peak_bytes = max(peak_bytes, process.memory_info().rss)
                cpu_seconds[process.pid] = sum(process.cpu_times()[:2])
        except psutil.NoSuchProcess:
            pass
        try:
            assert driver.wait(POLL_SECONDS) == 0, arguments
            break
        except psutil.TimeoutExpired:
            continue
    driver_seconds = cpu_seconds.pop(driver.pid)
    return Usage(time.perf_counter() - start, peak_bytes / 1e6, driver_seconds, sum(cpu_seconds.values(), 0.0))


def measure_store_size(directory):
    return sum(path.stat().st_size for path in Path(directory, "foldline-store").rglob("*") if path.is_file())


def measure_ingest(arguments, protein_count, worker_count):
    input_path = (arguments.directory / f"{protein_count}.fasta").resolve()
    if not input_path.exists():
        write_scaled_fasta(arguments.fasta, protein_count, input_path)
    cluster = ["--cluster", worker_count] if worker_count else []
    with tempfile.TemporaryDirectory(dir=arguments.directory) as directory:
        usage = measure_process_tree(directory, *cluster, "ingest", "set", input_path, python=arguments.python)
        Path(directory, "one.fasta").write_text(">one\nMKVLAAGIWHHHHHHEDYKDDDDK\n")
        initial_size = measure_store_size(directory)
        append_usage = measure_process_tree(directory, "ingest", "set", "one.fasta", python=arguments.python)
        added_kilobytes = (measure_store_size(directory) - initial_size) / 1000
    cpu_seconds = usage.driver_cpu_seconds + usage.worker_cpu_seconds
    driver_share = f"{usage.driver_cpu_seconds / cpu_seconds:.1%}"
    measurements = [usage.seconds, usage.peak_megabytes, cpu_seconds, driver_share, append_usage.seconds]
    return [f"{protein_count:,}", worker_count, *measurements, added_kilobytes]


if __name__ == "__main__":
    os.environ.pop("FOLDLINE_STORE", None)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fasta", type=Path)
    parser.add_argument("directory", type=Path)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--python", default=sys.executable)
    parsed = parser.parse_args()
    print_markdown_table(HEADER, (measure_ingest(parsed, *map(int, run.split(":"))) for run in parsed.runs))
