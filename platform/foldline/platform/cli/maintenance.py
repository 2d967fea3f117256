"""Commands that query and maintain the store."""

import sys
from dataclasses import replace
from itertools import groupby
from typing import Annotated, Any

import typer

from foldline.platform.cli.options import declare_command
from foldline.platform.cli.output import JsonFlag, get_workspace, print_fields, print_json, print_table
from foldline.platform.workspace import Workspace
from foldline.schemas.options.store import CompactOptions, QueryOptions, VerifyOptions

_MAX_LISTED_COLUMNS = 4

commands = typer.Typer()
store_commands = typer.Typer(no_args_is_help=True, help="Inspect, verify and compact the store.")
commands.add_typer(store_commands, name="store")


@commands.command("query")
@declare_command(QueryOptions)
def run_query(
    workspace: Workspace,
    options: QueryOptions,
    list_tables: Annotated[bool, typer.Option("--tables", help="List the tables and their columns.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run read-only SQL over datasets, labels, features, runs, predictions and models."""
    if list_tables:
        frame = workspace.tables()
        if not as_json:
            frame["columns"] = frame["columns"].map(_abbreviate_columns)
        print_table(frame, options.output, json_key="tables" if as_json else None)
    elif options.output is None and (as_json or sys.stdout.isatty()):
        print_table(workspace.query(options), json_key="rows" if as_json else None)
    else:
        workspace.query(replace(options, output=options.output or "-"))


@store_commands.command("info")
def show_store_info(context: typer.Context, as_json: JsonFlag = False) -> None:
    """Show sizes, and what each dataset, run and model was made from."""
    fields: dict[str, Any] = dict(get_workspace(context).store_info())
    if not as_json:
        for row in fields.pop("sections"):
            fields[row["section"]] = f"{row['bytes'] / 1e6:,.2f} MB in {row['files']:,} files  {row['holds']}".rstrip()
        for row in fields.pop("lineage"):
            fields[f"{row.pop('section')}: {row.pop('name')}"] = row
    print_fields(fields, as_json)


@store_commands.command("verify")
@declare_command(VerifyOptions)
def verify_store(workspace: Workspace, options: VerifyOptions, as_json: JsonFlag = False) -> None:
    """Check every file against its checksum, and exit with 1 if damage remains."""
    result = workspace.verify_store(options)
    if as_json:
        print_json(result)
    else:
        for item in result["damaged"]:
            print(f"{'repaired' if item['repaired'] else 'damaged'}: {item['file']}; {item['remedy']}")
        print(f"{result['files']:,} files checked, {len(result['damaged']):,} damaged")
    raise typer.Exit(0 if result["ok"] else 1)


@store_commands.command("compact")
@declare_command(CompactOptions)
def compact_store(workspace: Workspace, options: CompactOptions, as_json: JsonFlag = False) -> None:
    """Merge small files, and delete those that were replaced or never committed."""
    print_fields(workspace.compact_store(options), as_json)


def _abbreviate_columns(columns: list[str]) -> str:
    """Show a family's many columns as its first and last."""
    parts = []
    for _, group in groupby(columns, lambda name: name.partition("_")[0]):
        names = list(group)
        if len(names) > _MAX_LISTED_COLUMNS:
            parts.append(f"{names[0]} … {names[-1]} ({len(names)})")
        else:
            parts.extend(names)
    return ", ".join(parts)
