"""The command that trains a built-in model."""

import typer

from foldline.platform.cli.options import declare_command
from foldline.platform.cli.output import print_table
from foldline.platform.workspace import Workspace
from foldline.schemas.options.builtin import TrainBuiltinOptions

commands = typer.Typer()


@commands.command("train-builtin")
@declare_command(TrainBuiltinOptions)
def train_builtin(workspace: Workspace, options: TrainBuiltinOptions) -> None:
    """Train a built-in model from the public data sets, and print its held-out metrics."""
    print_table(workspace.train_builtin(options))
