"""Commands for stored evaluations and rankings."""

from typing import Annotated

import typer

from foldline.platform.cli.output import JsonFlag, Output, get_workspace, print_fields, print_json, print_table
from foldline.schemas.errors import InputError, NotFoundError

JSON_ONLY_FIELDS = ("recipe_spec", "fingerprints", "dataset_checksum", "versions")

commands = typer.Typer()
run_commands = typer.Typer(no_args_is_help=True, help="List, show, compare and remove stored evaluations and rankings.")
commands.add_typer(run_commands, name="runs")

_RUN_HELP = "An id, a prefix of it, last, or last~1 for the one before."
RunId = Annotated[str, typer.Argument(metavar="RUN", help=_RUN_HELP)]


@run_commands.command("list")
def list_runs(
    context: typer.Context,
    dataset: Annotated[str | None, typer.Argument(metavar="[DATASET]", help="Only the runs on this dataset.")] = None,
    target: Annotated[str | None, typer.Option(metavar="COLUMN", help="Only the runs on this label.")] = None,
    output: Output = None,
    as_json: JsonFlag = False,
) -> None:
    """List the runs, oldest first."""
    print_table(get_workspace(context).runs(dataset, target), output, json_key="runs" if as_json else None)


@run_commands.command("show")
def show_run(
    context: typer.Context,
    run_id: RunId = "last",
    table: Annotated[
        str | None, typer.Option(metavar="NAME", help="Print one of its tables, such as predictions or per_class.")
    ] = None,
    output: Output = None,
    report: Annotated[str | None, typer.Option(metavar="FILE.html", help="Write its report.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a run's metrics or one of its tables, or write its report again."""
    workspace = get_workspace(context)
    run = workspace.run(run_id)
    if table is not None and table not in run.tables:
        raise NotFoundError.from_choices("table", table, run.tables)
    if output is not None and table is None:
        raise InputError("-o writes one table", hint=f"add --table with one of {', '.join(run.tables)}")
    if report is not None:
        workspace.report(run, report)
    if table is not None:
        print_table(run.tables[table], output, json_key=table if as_json else None)
    elif as_json:
        print_json(run.summary())
    else:
        fields = {key: value for key, value in run.info.items() if key not in JSON_ONLY_FIELDS}
        fields = {key: value for key, value in fields.items() if value not in (None, [], {})}
        print_fields({**fields, "tables": list(run.tables)})
        if "per_class" in run.tables:
            print()
            print_table(run.tables["per_class"].filter(regex="(?<!_low)(?<!_high)$").round(3))


@run_commands.command("compare")
def compare_runs(
    context: typer.Context, first: RunId = "last~1", second: RunId = "last", as_json: JsonFlag = False
) -> None:
    """Test whether two evaluations differ on the proteins that they share, or how far two rankings overlap."""
    print_fields(get_workspace(context).compare_runs(first, second), as_json)


@run_commands.command("remove")
def remove_runs(
    context: typer.Context,
    run_ids: Annotated[list[str], typer.Argument(metavar="RUN...", help=_RUN_HELP)],
    as_json: JsonFlag = False,
) -> None:
    """Remove runs. `foldline store compact` frees their space."""
    print_fields({"removed": get_workspace(context).remove_runs(*run_ids)}, as_json)
