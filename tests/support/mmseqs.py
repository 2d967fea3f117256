"""MMseqs2 as an independent reference, for tests and benchmarks of clustering and search."""

import gzip
import subprocess
import tempfile
from pathlib import Path

import pandas as pd
from Bio.SeqIO.FastaIO import SimpleFastaParser

from tests.support.proteins import write_fasta

HIT_COLUMNS = ["query", "target", "fident", "qcov", "tcov", "evalue"]


def read_fasta(path):
    """Return the upper-case sequences of a plain or gzipped FASTA file, by header."""
    with (gzip.open if str(path).endswith(".gz") else open)(path, "rt") as stream:
        return {header: sequence.upper() for header, sequence in SimpleFastaParser(stream)}


def search_with_mmseqs(queries, targets, *options):
    """Run ``mmseqs easy-search``, and return ``HIT_COLUMNS`` with queries and targets as list indices."""
    with tempfile.TemporaryDirectory() as directory:
        write_fasta(Path(directory, "queries"), dict(enumerate(queries)))
        write_fasta(Path(directory, "targets"), dict(enumerate(targets)))
        command = ["mmseqs", "easy-search", "queries", "targets", "hits", "work", "--threads", "2", "-v", "1"]
        command += ["--format-output", ",".join(HIT_COLUMNS), *map(str, options)]
        subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
        return pd.read_csv(Path(directory, "hits"), sep="\t", names=HIT_COLUMNS)
