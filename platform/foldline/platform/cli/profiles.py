"""The command that computes profiles, predicted secondary structure and GO terms."""

from typing import Any

import typer

from foldline.platform.cli.options import declare_command
from foldline.platform.cli.output import JsonFlag, print_fields
from foldline.platform.workspace import Workspace
from foldline.schemas.options.profile import ProfileOptions

commands = typer.Typer()


@commands.command("profile")
@declare_command(ProfileOptions)
def profile_dataset(workspace: Workspace, options: ProfileOptions, as_json: JsonFlag = False) -> None:
    """Add PSSMs, transferred GO terms or predicted secondary structure to a dataset."""
    fields: dict[str, Any] = dict(workspace.profile(options))
    if not as_json:
        for kind, counts in fields.pop("origins").items():
            fields[kind] = [f"{count:,} by {origin}" for origin, count in counts.items()]
    print_fields(fields, as_json)
