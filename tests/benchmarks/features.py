"""Feature extraction on one core, with the store's writes counted, beside the peers.

    taskset -c 0 python -m tests.benchmarks.features sequence PEERS_PYTHON --fasta swissprot.fasta
    taskset -c 0 python -m tests.benchmarks.features pssm PEERS_PYTHON

The first takes the first 100,000 distinct proteins of a FASTA file, the second EDD's profiles. PEERS_PYTHON runs
``feature_peers.py``. The peers' times leave out reading and writing; the command's includes starting Python.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from itertools import islice
from pathlib import Path

from foldline.features.pssm import possum
from foldline.formats.prosite import read_prosite
from foldline.platform import Workspace
from foldline.schemas.alphabets import AMINO_ACIDS
from tests.benchmarks.timing import DATA, REFERENCE, measure_seconds, print_markdown_table

PROTEIN_COUNT = 100_000
TEN_FAMILIES = ["aac", "dpc", "ctdc", "ctdt", "ctdd", "moran", "geary", "nmbroto", "qsorder", "apaac"]


def ingest_sequences(workspace, fasta, directory):
    """Ingest the proteins, and return a file with a sample of the proteins that the peers accept."""
    records = Path(fasta).read_text().split("\n>")[: 2 * PROTEIN_COUNT]
    sequences = list(islice(dict.fromkeys("".join(record.split("\n")[1:]) for record in records), PROTEIN_COUNT))
    workspace.ingest("set", {f"p{row}": sequence for row, sequence in enumerate(sequences)}, skip_invalid=True)
    valid_sequences = [
        sequence for sequence in sequences[::20] if len(sequence) > 40 and set(sequence) <= set(AMINO_ACIDS)
    ]
    (directory / "sample").write_text("\n".join(valid_sequences))
    return directory / "sample"


def ingest_profiles(workspace, directory):
    workspace.ingest("set", DATA / "fold/edd.fasta", pssm=DATA / "fold/edd.pssm.tar.xz")
    (directory / "sample").mkdir()
    with tarfile.open(DATA / "fold/edd.pssm.tar.xz") as archive:
        for row, member in enumerate(islice((member for member in archive if member.isfile()), 0, None, 10)):
            (directory / "sample" / str(row)).write_bytes(archive.extractfile(member).read())
    return directory / "sample"


def measure_fuzzpro_rate(directory):
    """The rate of EMBOSS fuzzpro on five real patterns, under the spec that scans for them."""
    paths = sorted((REFERENCE / "formats/prosite").glob("ps00*"))
    patterns = [read_prosite(path.read_text(), "")[0].text.strip(".") for path in paths]
    (directory / "foldline.txt").write_text("\n".join(patterns))
    (directory / "fuzzpro.txt").write_text("".join(f">p{row}\n{pattern}\n" for row, pattern in enumerate(patterns)))
    sample = (directory / "sample").read_text().split()
    (directory / "sample.fasta").write_text("".join(f">s{row}\n{sequence}\n" for row, sequence in enumerate(sample)))
    command = ["fuzzpro", "-auto", "-sequence", "sample.fasta", "-pattern", "@fuzzpro.txt", "-outfile", "hits"]
    seconds, _ = measure_seconds(lambda: subprocess.run(command, cwd=directory, check=True, capture_output=True))
    return {f"prosite:file={directory}/foldline.txt": len(sample) / seconds}


def time_extraction(directory, features, command=False, repeats=1):
    """The seconds to extract into a store that holds only the dataset."""
    store = directory / "copy"
    times = []
    arguments = [sys.executable, "-m", "foldline.platform", "--store", store, "extract", "set", "--features", features]
    for _ in range(repeats):
        shutil.copytree(directory / "store", store, copy_function=os.link)
        if command:
            times.append(measure_seconds(lambda: subprocess.run(arguments, check=True, capture_output=True))[0])
        else:
            with Workspace(store, progress=False) as workspace:
                times.append(measure_seconds(lambda: workspace.extract("set", features))[0])
        shutil.rmtree(store)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=["sequence", "pssm"])
    parser.add_argument("peers_python")
    parser.add_argument("--fasta")
    options = parser.parse_args()
    is_pssm = options.kind == "pssm"
    headline_families = [family.name for family in possum.FAMILIES] if is_pssm else TEN_FAMILIES
    peer_name = "pssmpro" if is_pssm else "protlearn"

    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        with Workspace(directory / "store", progress=False) as workspace:
            sample = (
                ingest_profiles(workspace, directory)
                if is_pssm
                else ingest_sequences(workspace, options.fasta, directory)
            )
            lengths = workspace.dataset("set")["length"]
        script = Path(__file__).with_name("feature_peers.py")
        peers = json.loads(subprocess.check_output([options.peers_python, "-I", script, options.kind, sample]))
        if not is_pssm:
            peers["fuzzpro"] = measure_fuzzpro_rate(directory)
        count = len(lengths)
        peer_rate = 1 / sum(1 / peers[peer_name][name] for name in headline_families)
        print(f"{count:,} proteins of mean length {lengths.mean():.0f}; rates are proteins per second.\n")

        def format_total_row(interface, command):
            seconds = time_extraction(directory, ",".join(headline_families), command)
            return [
                f"All {len(headline_families)}, by {interface}",
                seconds,
                count / seconds,
                peer_rate,
                count / seconds / peer_rate,
            ]

        def format_family_row(name):
            best_rate, tool = max((rates[name], tool) for tool, rates in peers.items() if name in rates)
            api, command = (count / time_extraction(directory, name, command) for command in (False, True))
            return [
                f"`{name.partition(':')[0]}`",
                api,
                command,
                f"{tool} {best_rate:,.0f}",
                api / best_rate,
                command / best_rate,
            ]

        time_extraction(directory, headline_families[-1])  # the Python API is timed with its libraries loaded
        print_markdown_table(
            ["Families", "Seconds", "Rate", peer_name, "Ratio"],
            [format_total_row("the command", True), format_total_row("the API", False)],
        )
        print()
        names = dict.fromkeys(name for rates in peers.values() for name in rates)
        print_markdown_table(
            ["Family", "API", "Command", "Best peer", "API ratio", "Command ratio"], map(format_family_row, names)
        )


if __name__ == "__main__":
    main()
