"""Print a release's ``Workspace`` signatures and command-line flags as JSON. Run it with the release's interpreter."""

import inspect
import json

import typer

from foldline.platform import Workspace
from foldline.platform.cli.main import app


def describe_methods(cls):
    methods = {}
    for name, method in inspect.getmembers(cls, inspect.isfunction):
        if name.startswith("_") and name != "__init__":
            continue
        parameters = inspect.signature(method).parameters.values()
        named = [item for item in parameters if item.kind in (item.POSITIONAL_OR_KEYWORD, item.KEYWORD_ONLY)]
        methods[name] = {
            "positional": [item.name for item in named if item.kind == item.POSITIONAL_OR_KEYWORD],
            "keywords": [item.name for item in named if item.kind == item.KEYWORD_ONLY],
            "required": [item.name for item in named if item.default is item.empty],
            "variadic": any(item.kind == item.VAR_POSITIONAL for item in parameters),
        }
    return methods


def describe_commands(command, path="foldline"):
    spellings = [flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)]
    commands = {path: [flag for flag in spellings if flag.startswith("-")]}
    for name, subcommand in getattr(command, "commands", {}).items():
        commands |= describe_commands(subcommand, f"{path} {name}")
    return commands


if __name__ == "__main__":
    print(
        json.dumps({"methods": describe_methods(Workspace), "commands": describe_commands(typer.main.get_command(app))})
    )
