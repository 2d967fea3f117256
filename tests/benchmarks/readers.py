"""Reading PSSMs beside pssmpro, and FASTA beside Biopython, on one core. Needs ``pip install pssmpro``.

python -m tests.benchmarks.readers swissprot.fasta
"""

import sys
import tarfile
import tempfile
from pathlib import Path

from Bio import SeqIO
from Bio.SeqIO.FastaIO import SimpleFastaParser

from foldline.formats.io.documents import read_text
from foldline.formats.pssm import read_psiblast
from foldline.jobs.inputs.records import load_records
from foldline.jobs.runner import Runner
from foldline.platform import Workspace
from tests.benchmarks.timing import DATA, measure_command, measure_seconds, print_markdown_table


def ingest_into_new_store(*sources, **inputs):
    with tempfile.TemporaryDirectory() as store, Workspace(store, threads=1, progress=False) as workspace:
        return workspace.ingest("set", *sources, **inputs)


def run_command(*arguments):
    with tempfile.TemporaryDirectory() as directory:
        measure_command(directory, "--threads", 1, "--store", "store", *arguments)


def compare_rates(unit, count, methods):
    """Time each method, given as a function and a number of repeats. The first is the peer's."""
    rates = {name: count / measure_seconds(function, repeats)[0] for name, (function, repeats) in methods.items()}
    peer_rate = next(iter(rates.values()))
    rows = ([name, rate, rate / peer_rate] for name, rate in rates.items())
    print_markdown_table([f"{count:,} {unit}", "Per second", "Ratio"], rows)


def benchmark_profiles():
    from pssmpro.features import read_pssm_matrix

    fasta = DATA / "fold/edd.fasta"
    with tempfile.TemporaryDirectory() as directory, tarfile.open(DATA / "fold/edd.pssm.tar.xz") as archive:
        archive.extractall(directory, filter="data")
        paths = sorted(map(str, Path(directory).iterdir()))
        methods = {
            "pssmpro, `read_pssm_matrix`": (lambda: [len(read_pssm_matrix(path)) for path in paths], 2),
            "foldline, file to arrays": (lambda: [len(read_psiblast(read_text(path), path)) for path in paths], 3),
            "foldline, also checked and joined": (lambda: load_records(Runner(1), fasta, pssm=directory), 3),
            "`Workspace.ingest`, also stored": (lambda: ingest_into_new_store(fasta, pssm=directory), 2),
            "`foldline ingest`, with start-up": (lambda: run_command("ingest", "set", fasta, "--pssm", directory), 1),
        }
        compare_rates("PSSMs", len(paths), methods)


def benchmark_sequences(fasta):
    def parse_with_simple_parser():
        with open(fasta) as lines:
            return list(SimpleFastaParser(lines))

    methods = {
        "Biopython, `SeqIO.parse`": (lambda: [(record.id, record.seq) for record in SeqIO.parse(fasta, "fasta")], 1),
        "Biopython, `SimpleFastaParser`": (parse_with_simple_parser, 1),
        "foldline, cleaned and checked": (lambda: load_records(Runner(1), fasta), 2),
        "`Workspace.ingest`, also stored": (lambda: ingest_into_new_store(fasta), 1),
    }
    compare_rates("proteins", Path(fasta).read_bytes().count(b"\n>") + 1, methods)


if __name__ == "__main__":
    benchmark_profiles()
    benchmark_sequences(sys.argv[1])
