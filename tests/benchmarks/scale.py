"""Time and peak memory of whole commands at ten times the size, and the scheduler's cost for a task.

python -m tests.benchmarks.scale swissprot.fasta [proteins|profiles|scheduler|rows]
"""

import io
import itertools
import os
import pickle
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from tests.benchmarks.timing import DATA, measure_command, measure_seconds, print_markdown_table, write_scaled_fasta


def write_profiles(count, directory):
    """Write EDD's profiles, each copy with other scores in its first row, so that none is a duplicate."""
    with tarfile.open(DATA / "fold/edd.pssm.tar.xz") as archive:
        profiles = [archive.extractfile(member).read().split(b"\n") for member in archive if member.isfile()]
    with tarfile.open(directory / "profiles.tar", "w") as archive, open(directory / "profiles.fasta", "wb") as fasta:
        for number, lines in zip(range(count), itertools.cycle(profiles), strict=False):
            rows = [index for index, line in enumerate(lines) if line[:5].strip().isdigit()]
            cells = lines[rows[0]].split()
            cells[2:4] = (b"%d" % digit for digit in divmod(number // len(profiles), 10))
            first_row = b"%5s %s  " % (cells[0], cells[1]) + b"".join(b" %3s" % cell for cell in cells[2:])
            text = b"\n".join([*lines[: rows[0]], first_row, *lines[rows[0] + 1 :]])
            member = tarfile.TarInfo(f"p{number}.pssm")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
            fasta.write(b">p%d\n%s\n" % (number, b"".join(lines[row][6:7] for row in rows)))


def compare_sizes(sizes, write_input, commands):
    results = []
    for count in sizes:
        with tempfile.TemporaryDirectory() as directory:
            write_input(count, Path(directory))
            results.append([measure_command(directory, *arguments) for arguments in commands.values()])
    rows = [
        [name, small_seconds, large_seconds, large_seconds / small_seconds, peak_megabytes]
        for name, (small_seconds, _), (large_seconds, peak_megabytes) in zip(commands, *results, strict=True)
    ]
    print_markdown_table(["Command", *(f"{count:,}, s" for count in sizes), "Ratio", "Peak, MB"], rows)


def write_peptides(count, path):
    """Write ``count`` distinct peptides with descriptions, which make a large table of ids at little other cost."""
    digits = str.maketrans("0123456789", "ACDEFGHIKL")
    with open(path, "w") as stream:
        for index in range(count):
            stream.write(f">peptide{index} a description of typical length, number {index}\n")
            stream.write(f"M{index:09}W\n".translate(digits))


def measure_rows(fasta):
    """Show that the memory of ``extract`` stops growing once a dataset has more than one slice."""
    rows = []
    for count in (4_000_000, 12_000_000):
        with tempfile.TemporaryDirectory() as directory:
            write_peptides(count, Path(directory, "in.fasta"))
            measure_command(directory, "ingest", "set", "in.fasta")
            rows.append([f"{count:,}", *measure_command(directory, "extract", "set", "--features", "gaac")])
    print_markdown_table(["Peptides", "`extract`, s", "Peak, MB"], rows)


def measure_proteins(fasta):
    commands = {
        "`ingest`": ["ingest", "set", "in.fasta"],
        "`extract` aac, dpc": ["extract", "set", "--features", "aac,dpc"],
        "`export` to Parquet": ["export", "set", "--features", "aac,dpc", "-o", "out.parquet"],
        "`query`": ["query", "SELECT id FROM 'set' WHERE dpc_CC > 0.01"],
    }
    compare_sizes(
        (100_000, 1_000_000), lambda count, path: write_scaled_fasta(fasta, count, path / "in.fasta"), commands
    )


def measure_profiles(_):
    commands = {
        "`ingest --pssm` one tar": ["ingest", "set", "profiles.fasta", "--pssm", "profiles.tar"],
        "`extract` pssm-s": ["extract", "set", "--features", "pssm-s"],
    }
    compare_sizes((10_000, 100_000), write_profiles, commands)


def measure_scheduler(_):
    """Extract in tasks of one protein, so that all the time is overhead."""
    import cloudpickle

    from foldline.platform import Workspace
    from foldline.schemas.families import Family
    from tests.support.proteins import make_random_proteins

    family = Family("length", 1, "sequence", "", "", lambda: ["n"], lambda p: p.lengths[:, None], batch_residues=1)
    task_count = 2000
    graph_sizes = []
    with tempfile.TemporaryDirectory() as directory, Workspace(directory, cluster=2, progress=False) as workspace:
        workspace.ingest("set", make_random_proteins(task_count))
        workspace.extract("set", "aac")
        client = workspace.runner.client
        compute_partitions = workspace.runner.compute_partitions

        def record_graph_size(frame, *arguments, **keywords):
            graph_sizes.append(len(cloudpickle.dumps(frame.optimize().__dask_graph__(), pickle.HIGHEST_PROTOCOL)))
            compute_partitions(frame, *arguments, **keywords)

        workspace.runner.compute_partitions = record_graph_size
        initial_cpu_seconds = client.run_on_scheduler(time.thread_time)
        wall_seconds, _ = measure_seconds(lambda: workspace.extract("set", [family.bind()]))
        cpu_seconds = client.run_on_scheduler(time.thread_time) - initial_cpu_seconds
        manifest_bytes = sum(path.stat().st_size for path in Path(directory, "log").glob("*.json"))
    totals = [1000 * cpu_seconds, 1000 * wall_seconds, graph_sizes[0], manifest_bytes]
    print_markdown_table(
        ["Per task", "Scheduler, ms", "Wall, ms", "Graph, bytes", "Manifest, bytes"],
        [["`extract`", *(total / task_count for total in totals)]],
    )


BENCHMARKS = {
    "proteins": measure_proteins,
    "profiles": measure_profiles,
    "scheduler": measure_scheduler,
    "rows": measure_rows,
}

if __name__ == "__main__":
    os.environ.pop("FOLDLINE_STORE", None)
    for benchmark in sys.argv[2:] or BENCHMARKS:
        BENCHMARKS[benchmark](sys.argv[1])
