"""Commands for datasets and their features."""

import logging
from typing import Annotated, Any

import typer

from foldline.platform.cli.options import declare_command
from foldline.platform.cli.output import DatasetName, JsonFlag, get_workspace, print_fields, print_json, print_table
from foldline.platform.workspace import Workspace
from foldline.schemas.options.store import ExportOptions, ExtractOptions

commands = typer.Typer()
dataset_commands = typer.Typer(no_args_is_help=True, help="List, show and remove datasets.")
commands.add_typer(dataset_commands, name="datasets")
logger = logging.getLogger("foldline")


@dataset_commands.command("list")
def list_datasets(
    context: typer.Context,
    all_versions: Annotated[bool, typer.Option("--all", help="List old versions too.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the datasets."""
    print_table(get_workspace(context).datasets(all_versions=all_versions), json_key="datasets" if as_json else None)


@dataset_commands.command("show")
def show_dataset(
    context: typer.Context,
    dataset: DatasetName,
    report: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.html",
            help="Also write an HTML report: lengths, labels, redundancy, homologs across splits, and a map.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a dataset's size, versions, inputs and labels."""
    fields: dict[str, Any] = dict(get_workspace(context).describe_dataset(dataset))
    if not as_json:
        for label, counts in fields.pop("classes").items():
            fields[f"label {label}"] = counts
    print_fields(fields, as_json)
    if report is not None:
        get_workspace(context).report_dataset(dataset, report)


@dataset_commands.command("remove")
def remove_dataset(context: typer.Context, dataset: DatasetName) -> None:
    """Remove one version, or every version of a name."""
    logger.info("Removed %s", ", ".join(get_workspace(context).remove_dataset(dataset)))


@commands.command("features")
def list_families(context: typer.Context, as_json: JsonFlag = False) -> None:
    """List the feature families, with their sizes and inputs."""
    print_table(get_workspace(context).features(), json_key="features" if as_json else None)


@commands.command("extract")
@declare_command(ExtractOptions)
def extract_features(workspace: Workspace, options: ExtractOptions, as_json: JsonFlag = False) -> None:
    """Compute and store the features that a dataset still lacks."""
    summary = workspace.extract(options)
    if as_json:
        print_json(summary)
        return
    for family in summary["families"]:
        print("{features}: {size:,} features; {computed:,} proteins computed, {reused:,} reused".format_map(family))


@commands.command("export")
@declare_command(ExportOptions)
def export_dataset(workspace: Workspace, options: ExportOptions) -> None:
    """Write a dataset's features, or its sequences and labels, for other tools."""
    workspace.export(options)
