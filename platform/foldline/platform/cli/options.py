"""Derive a command's arguments and flags from its options model."""

import inspect
import logging
import re
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from foldline.schemas.options.base import Declaration, Options

Command = Callable[..., None]

_PARAMETER_REFERENCE = re.compile(r"`(\w+)(?:=([^`]+))?`")
_flag_names: set[str] = set()
"""The options that the running command has as flags."""


def translate_parameter_names(message: str) -> str:
    """Spell the parameters that a message names in backticks as the running command's flags.

    Parameters
    ----------
    message : str
        An error or log message from a layer that knows only Python names.

    Returns
    -------
    str
        The message, with `` `device=cpu` `` as ``--device cpu``.
    """

    def format_flag(match: re.Match[str]) -> str:
        name, value = match.groups()
        if name not in _flag_names:
            return match[0]
        flag = name.replace("_", "-")
        if value in (None, "True"):
            return f"--{flag}"
        return f"--no-{flag}" if value == "False" else f"--{flag} {value}"

    return _PARAMETER_REFERENCE.sub(format_flag, message)


class FlagFormatter(logging.Formatter):
    """Formats log messages with :func:`translate_parameter_names`."""

    def format(self, record: logging.LogRecord) -> str:
        return translate_parameter_names(super().format(record))


def declare_command(model: type[Options], *, pass_context: bool = False) -> Callable[[Command], Command]:
    """Turn ``command(workspace, options, ...)`` into a Typer command that parses the fields of ``model``.

    Parameters after ``options``, such as ``--json``, concern only the command line and are declared as usual in Typer.

    Parameters
    ----------
    model : type of Options
        The operation's options model.
    pass_context : bool, default False
        Pass Typer's context in place of the workspace.

    Returns
    -------
    callable
        The decorator, to be applied below ``@commands.command()``.
    """
    declarations = {name: item for name, item in model.get_declarations().items() if item.cli}

    def decorate_command(command: Command) -> Command:
        @wraps(command)
        def run_command(context: typer.Context, **values: Any) -> None:
            _flag_names.update(name for name, declaration in declarations.items() if declaration.cli == "option")
            options = model(**{name: values.pop(name) for name in declarations})
            command(context if pass_context else context.obj, options, **values)

        parameters = [inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)]
        parameters.extend(_build_parameter(name, declaration) for name, declaration in declarations.items())
        for parameter in list(inspect.signature(command).parameters.values())[2:]:
            annotation = parameter.annotation
            if isinstance(annotation, str):
                annotation = inspect.get_annotations(command, eval_str=True)[parameter.name]
            parameters.append(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY, annotation=annotation))
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run_command

    return decorate_command


def _build_parameter(name: str, declaration: Declaration) -> inspect.Parameter:
    value_type: Any = declaration.value_types[0] if len(declaration.value_types) == 1 else str
    metavar = declaration.metavar or "|".join(declaration.choices) or None
    default = declaration.default
    if declaration.multiple:
        value_type = list[value_type]
        if isinstance(default, tuple):
            default = list(default) or None
    if declaration.cli == "argument":
        typer_info = typer.Argument(help=declaration.help, metavar=metavar)
    else:
        flags = declaration.flags
        has_negative_form = value_type is bool and default is not False  # Typer then adds --no-NAME
        if not flags and not has_negative_form:
            flags = [f"--{name.replace('_', '-')}"]
        typer_info = typer.Option(
            *flags, help=declaration.help, metavar=metavar, envvar=declaration.environment_variable
        )
    annotation = Annotated[value_type | None, typer_info]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
