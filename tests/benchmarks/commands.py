"""Every command, from a cold shell and through its ``Workspace`` method, on 1, 1,000 and 100,000 proteins.

python -m tests.benchmarks.commands swissprot.fasta [SIZE...] [--baseline PYTHON]

A command and its method each get a separate store, so both do the same work. Cells are seconds: command / method.
``--baseline`` names the interpreter of another foldline installation, whose command is timed in place of the method.
"""

import argparse
import shlex
import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import NamedTuple

from foldline.platform import Workspace
from tests.benchmarks.timing import (
    measure_command,
    measure_seconds,
    print_markdown_table,
    read_sequences,
    write_scaled_fasta,
)

ALL_SIZES = (1, 1000, 100_000)
QUERY = "SELECT id FROM demo WHERE dpc_CC > 0.01"


class Step(NamedTuple):
    command_line: str
    method: Callable | None
    sizes: tuple = ALL_SIZES


def bind_method(name, /, *arguments, **keywords):
    return lambda workspace: getattr(workspace, name)(*arguments, **keywords)


def make_learning_step(operation, **options):
    options = {"target": "charge", "features": "aac,ctdc", **options}
    flags = " ".join(f"--{name} {value}" for name, value in options.items())
    return Step(f"{operation} demo {flags}", bind_method(operation, "demo", **options), (1000,))


STEPS = [
    Step("--help", None, (1,)),
    Step("features", bind_method("features"), (1,)),
    Step("predict in.fasta", bind_method("predict", "in.fasta"), (1,)),
    Step("predict in.fasta --model fast", bind_method("predict", "in.fasta", model="fast"), (1,)),
    Step("ingest demo in.fasta --labels in.tsv", bind_method("ingest", "demo", "in.fasta", labels="in.tsv")),
    Step("datasets list", bind_method("datasets")),
    Step("datasets show demo", bind_method("describe_dataset", "demo")),
    Step("extract demo -f aac,dpc,ctdc", bind_method("extract", "demo", "aac,dpc,ctdc")),
    Step("export demo -f aac,dpc -o out.parquet", bind_method("export", "demo", "aac,dpc", "out.parquet")),
    Step("export demo -f aac,dpc -o out.tsv", bind_method("export", "demo", "aac,dpc", "out.tsv")),
    Step(f'query "{QUERY}"', bind_method("query", QUERY)),
    make_learning_step("evaluate"),
    make_learning_step("rank"),
    make_learning_step("train", name="m"),
    Step("predict in.fasta --model m", bind_method("predict", "in.fasta", model="m"), (1000,)),
    Step("models list", bind_method("models"), (1000,)),
    Step("models export m -o m.foldline", bind_method("export_model", "m", "m.foldline"), (1000,)),
    Step("models import m.foldline --name n", bind_method("import_model", "m.foldline", "n"), (1000,)),
    Step("runs list", bind_method("runs"), (1000,)),
    Step("jobs list", bind_method("jobs"), (1,)),
    Step("schedule list", bind_method("schedules"), (1,)),
    Step("store info", bind_method("store_info")),
    Step("store verify", bind_method("verify_store")),
    Step("store compact", bind_method("compact_store")),
]


def write_inputs(fasta, count):
    write_scaled_fasta(fasta, count, "in.fasta")
    lines = ["id\tcharge"]
    for index, sequence in enumerate(read_sequences("in.fasta")):
        lines.append(f"p{index}\t{'acidic' if sequence.count(b'E') > sequence.count(b'K') else 'basic'}")
    Path("in.tsv").write_text("\n".join(lines) + "\n")


def measure_step(step, workspace, baseline):
    arguments = shlex.split(step.command_line)
    times = [measure_command(".", *arguments)[0]]
    if baseline:
        times.append(measure_command(".", "--store", "baseline", *arguments, python=baseline)[0])
    elif step.method:
        times.append(measure_seconds(partial(step.method, workspace))[0])
    return " / ".join(f"{seconds:.2f}" for seconds in times)


def measure_steps(fasta, count, baseline):
    with tempfile.TemporaryDirectory() as directory, chdir(directory), Workspace("api", progress=False) as workspace:
        write_inputs(fasta, count)
        return [measure_step(step, workspace, baseline) if count in step.sizes else "" for step in STEPS]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("fasta", type=lambda path: Path(path).absolute())
    parser.add_argument("sizes", nargs="*", type=int, default=ALL_SIZES)
    parser.add_argument("--baseline")
    arguments = parser.parse_args()
    measure_steps(arguments.fasta, 1, arguments.baseline)  # loads the libraries, as a long-running process has them
    columns = [measure_steps(arguments.fasta, count, arguments.baseline) for count in arguments.sizes]
    names = [f"`{step.command_line}`" for step in STEPS]
    print_markdown_table(["Command", *map("{:,}".format, arguments.sizes)], zip(names, *columns, strict=True))


if __name__ == "__main__":
    main()
