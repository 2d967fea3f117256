"""What the benchmarks share: the reference data's location, timers, scaled inputs and a Markdown table."""

import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

REFERENCE = Path(os.environ.get("FOLDLINE_TEST_DATA", Path(__file__).parents[3] / "shared"))
DATA = REFERENCE / "data"
AMINO_ACID_CODES = np.frombuffer(b"ACDEFGHIKLMNPQRSTVWY", np.uint8)


def measure_seconds(function, repeats=1):
    """Return the shortest wall time of ``function()``, and its last result."""
    shortest_time = float("inf")
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        shortest_time = min(shortest_time, time.perf_counter() - start)
    return shortest_time, result


def measure_command(directory, *arguments, python=sys.executable):
    """Return the seconds and peak megabytes of one ``foldline`` command, run in ``directory`` by ``python``."""
    command = ["/usr/bin/time", "-f%M", "-o", "peak", python, "-m", "foldline.platform", "-q", *map(str, arguments)]
    seconds, _ = measure_seconds(lambda: subprocess.run(command, cwd=directory, stdout=subprocess.DEVNULL, check=True))
    return seconds, float(Path(directory, "peak").read_text()) / 1024


def read_sequences(fasta):
    """Return the sequences of a FASTA file, as bytes."""
    return [record.partition(b"\n")[2].replace(b"\n", b"") for record in Path(fasta).read_bytes().split(b"\n>")]


def write_scaled_fasta(fasta, count, path):
    """Write ``count`` proteins: those of ``fasta``, then copies of them with five substitutions."""
    generator = np.random.default_rng(0)
    sequences = read_sequences(fasta)
    lengths = np.array([len(sequence) for sequence in sequences])
    offsets = np.cumsum([0, *lengths])
    with open(path, "wb") as stream:
        for first_index in range(0, count, len(sequences)):
            residues = np.frombuffer(b"".join(sequences), np.uint8).copy()
            if first_index:
                positions = offsets[:-1] + generator.integers(lengths, size=(5, len(lengths)))
                residues[positions] = AMINO_ACID_CODES[generator.integers(20, size=positions.shape)]
            text = residues.tobytes()
            records = zip(range(first_index, count), itertools.pairwise(offsets.tolist()), strict=False)
            stream.writelines(b">p%d\n%s\n" % (index, text[start:stop]) for index, (start, stop) in records)


def print_markdown_table(header, rows):
    """Print rows as a Markdown table, each as soon as it is available."""
    _print_row(header)
    print("|" + "---|" * len(header))
    for row in rows:
        _print_row(row)


def _print_row(cells):
    print("|", " | ".join(map(_format_cell, cells)), "|", flush=True)


def _format_cell(cell):
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:,.0f}" if cell >= 1000 else f"{cell:.3g}"
