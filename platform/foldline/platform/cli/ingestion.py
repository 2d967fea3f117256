"""The ``ingest`` command."""

import typer

from foldline.platform.cli.options import declare_command
from foldline.platform.cli.output import JsonFlag, print_json
from foldline.platform.workspace import Workspace
from foldline.schemas.options.inputs import IngestOptions

commands = typer.Typer()


@commands.command("ingest")
@declare_command(IngestOptions)
def ingest_files(workspace: Workspace, options: IngestOptions, as_json: JsonFlag = False) -> None:
    """Store proteins, labels and profiles as the next version of a dataset.

    Each input is a file, directory, archive or URL, compressed or not, and its option may be repeated. An existing
    dataset is added to and updated by id. Without sequence files, the other inputs are joined to its proteins.
    """
    summary = workspace.ingest(options)
    if as_json:
        print_json(summary)
