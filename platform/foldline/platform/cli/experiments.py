"""The command ``experiment``."""

from typing import TYPE_CHECKING

import typer

from foldline.platform.cli.options import declare_command
from foldline.platform.cli.output import JsonFlag, Output, print_table
from foldline.schemas.options.experiments import ExperimentOptions

if TYPE_CHECKING:
    from foldline.platform import Workspace

commands = typer.Typer()


@commands.command("experiment")
@declare_command(ExperimentOptions)
def run_experiment(
    workspace: "Workspace", options: ExperimentOptions, output: Output = None, as_json: JsonFlag = False
) -> None:
    """Run a sweep or an ablation, such as one of the papers', on each dataset."""
    from foldline.formats.io.output import infer_output_format

    if output is not None:
        infer_output_format(output)
    if options.experiment is None:
        print_table(workspace.experiments(), output, json_key="experiments" if as_json else None)
    else:
        print_table(workspace.experiment(options), output, json_key="results" if as_json else None)
