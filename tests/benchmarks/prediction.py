"""Memory of streamed prediction, the reuse of a dataset's stored predictions, and speed beside another release.

python -m tests.benchmarks.prediction streaming swissprot.fasta
python -m tests.benchmarks.prediction dataset proteome.faa [MODEL]
python -m tests.benchmarks.prediction release proteome.faa PYTHON
"""

import sys
import tempfile
from pathlib import Path

from tests.benchmarks.timing import measure_command, print_markdown_table, read_sequences, write_scaled_fasta

EXAMPLES = Path(__file__).parents[2] / "examples"


def benchmark_streaming(directory, fasta):
    measure_command(directory, "ingest", "demo", EXAMPLES / "labelled.fasta", "--labels", EXAMPLES / "labelled.tsv")
    measure_command(directory, "train", "demo", "--target", "class", "--features", "aac,ctdc", "--name", "m")
    rows = []
    for count in (200_000, 2_000_000):
        write_scaled_fasta(fasta, count, directory / "in.fasta")
        rows.append([f"{count:,}", *measure_command(directory, "predict", "in.fasta", "--model", "m", "-o", "out.tsv")])
    print_markdown_table(["Proteins", "Seconds", "Peak, MB"], rows)


def benchmark_dataset(directory, fasta, model="default"):
    sequences = read_sequences(fasta)
    with open(directory / "more.fasta", "wb") as stream:
        for index, sequence in enumerate(sequences[::100]):
            stream.write(b">new%d\nMG%s\n" % (index, sequence))
    arguments = ("predict", "proteome", "--model", model, "-o", "out.tsv")
    measure_command(directory, "ingest", "proteome", fasta)
    rows = [["First time", *measure_command(directory, *arguments)]]
    rows.append(["Again", *measure_command(directory, *arguments)])
    measure_command(directory, "ingest", "proteome", "more.fasta")
    rows.append(["After adding 1%", *measure_command(directory, *arguments)])
    print_markdown_table([f"{len(sequences):,} proteins, `{model}`", "Seconds", "Peak, MB"], rows)


def benchmark_release(directory, fasta, other_python):
    """Alternate between this installation and that of ``other_python``, and keep the shorter of two times."""
    sequences = read_sequences(fasta)
    rows = []
    for model, count in (("fast", 1), ("fast", 100), ("default", 1), ("default", 24)):
        records = [b">p%d\n%s\n" % item for item in enumerate(sequences[:count])]
        (directory / "in.fasta").write_bytes(b"".join(records))
        arguments = ("predict", "in.fasta", "--model", model)
        times = [measure_command(directory, *arguments, python=path)[0] for path in [sys.executable, other_python] * 2]
        rows.append([model, count, min(times[::2]), min(times[1::2])])
    print_markdown_table(["Model", "Proteins", "Seconds", "The other release"], rows)


if __name__ == "__main__":
    benchmarks = {"streaming": benchmark_streaming, "dataset": benchmark_dataset, "release": benchmark_release}
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmarks[sys.argv[1]](Path(temporary_directory), Path(sys.argv[2]).absolute(), *sys.argv[3:])
