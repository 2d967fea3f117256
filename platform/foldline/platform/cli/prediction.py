"""The ``predict`` command."""

from __future__ import annotations

import logging
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

import typer

from foldline.platform.cli.options import declare_command
from foldline.platform.cli.output import JsonFlag, print_table
from foldline.platform.workspace import Workspace
from foldline.schemas.errors import InputError
from foldline.schemas.options.predict import PredictOptions

if TYPE_CHECKING:
    import pandas as pd

    from foldline.jobs.predict.results import Predictions

commands = typer.Typer()
logger = logging.getLogger("foldline")

_WIDE_TERMINAL_COLUMNS = 100


@commands.command("predict")
@declare_command(PredictOptions)
def run_predict(workspace: Workspace, options: PredictOptions, as_json: JsonFlag = False) -> None:
    """Predict each protein's class, fold, domains and secondary structure, or a trained model's target."""
    if not options.output and (options.format or not (as_json or sys.stdout.isatty())):
        options = replace(options, output=("-",))
    if as_json and "-" in options.output:
        raise InputError("--json and another format cannot both go to standard output", hint="name a file with -o")
    if as_json:
        _print_json_rows(workspace.iter_predictions(options))
    elif options.output:
        for _ in workspace.iter_predictions(options):
            pass
    else:
        frame = workspace.predict(options)
        if "domains" in frame and "fold_name" in frame and len(frame):
            _print_structure_summary(frame)
        else:
            print_table(frame)


def _print_json_rows(batches: Iterator[Predictions]) -> None:
    """Print ``{"predictions": [...]}`` with one row per line, as the batches arrive."""
    from foldline.formats.table_output import format_rows

    first_batch = next(batches)  # an invalid option or input prints nothing
    stream = sys.stdout.buffer
    stream.write(b'{"predictions": [')
    separator = b"\n"
    for batch in chain([first_batch], batches):
        stream.write(separator + b",\n".join(format_rows(batch.to_table(), "jsonl").splitlines()))
        stream.flush()
        separator = b",\n"
    stream.write(b"\n]}\n")


def _print_structure_summary(frame: pd.DataFrame) -> None:
    """Print those columns of a built-in model that fit the terminal, one protein per line."""
    summary = frame[["id", "length"]].copy()
    for name in ("class", "fold"):
        padded_calls = frame[name].str.ljust(frame[name].str.len().max())
        summary[name] = padded_calls + frame[f"{name}_confidence"].map(" {:.2f}".format)
    terminal_width = shutil.get_terminal_size().columns
    if terminal_width >= _WIDE_TERMINAL_COLUMNS:
        for name, state in (("helix", "H"), ("strand", "E")):
            summary[name] = (frame["ss3"].str.count(state) / frame["length"]).map("{:4.0%}".format)
    column_widths = [max(len(str(cell)) for cell in (name, *summary[name])) for name in summary]
    free_width = terminal_width - sum(width + 2 for width in column_widths)
    if free_width >= len("fold_name"):
        summary["fold_name"] = [_truncate_text(name, free_width) for name in frame["fold_name"]]
    print_table(summary)
    logger.info("For each residue's state and the domains, add --report out.html or -o out.tsv")


def _truncate_text(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"
