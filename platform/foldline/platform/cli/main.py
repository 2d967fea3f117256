"""The ``foldline`` command: global options, and the exit status of errors."""

import errno
import gc
import logging
import os
import sys
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

from foldline.platform import __version__
from foldline.platform.cli import (
    builtin,
    data,
    experiments,
    homology,
    ingestion,
    learning,
    maintenance,
    operations,
    prediction,
    profiles,
    reporting,
)
from foldline.platform.cli.options import FlagFormatter, declare_command, translate_parameter_names
from foldline.platform.workspace import Workspace
from foldline.schemas.errors import FoldlineError, InfrastructureError
from foldline.schemas.options.runtime import RuntimeOptions

EXIT_FAILURE = 1
EXIT_INVALID_INPUT = 2
EXIT_INTERRUPTED = 130

_GLOBAL_FLAGS = ("-q", "--quiet")
_GLOBAL_OPTIONS = ("--store", "--cluster", "--threads", "--device")
_INVALID_PATH_ERRORS = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.EEXIST, errno.ENAMETOOLONG)
_COMMAND_MODULES = (
    prediction,
    ingestion,
    profiles,
    data,
    learning,
    experiments,
    homology,
    operations,
    reporting,
    maintenance,
    builtin,
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for module in _COMMAND_MODULES:
    app.add_typer(module.commands)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"foldline {__version__}")
        raise typer.Exit


@app.callback()
@declare_command(RuntimeOptions, pass_context=True)
def open_workspace(
    context: typer.Context,
    runtime: RuntimeOptions,
    store: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The store's path or URL. Default: $FOLDLINE_STORE, or ./foldline-store."),
    ] = None,
    cluster: Annotated[
        str | None,
        typer.Option(
            metavar="SPEC",
            help="A number of process workers, a scheduler's address, or a profile from foldline.toml. "
            "Default: threads in this process.",
        ),
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress or summaries.")] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Predict a protein's structural class, fold and secondary structure, and build such predictors."""
    logging.getLogger("foldline").setLevel(logging.WARNING if quiet else logging.INFO)
    workspace = Workspace(store, cluster, threads=runtime.threads, device=runtime.device, progress=not quiet)
    context.obj = context.with_resource(workspace)


def move_global_options_first(arguments: list[str]) -> list[str]:
    """Reorder a command line so that global options precede the command, as the parser requires.

    Parameters
    ----------
    arguments : list of str
        The command line, without the program's name.

    Examples
    --------
    >>> move_global_options_first("evaluate demo --cluster 2 --json -q --store=s -- -q".split())
    ['--cluster', '2', '-q', '--store=s', 'evaluate', 'demo', '--json', '--', '-q']
    """
    global_arguments: list[str] = []
    other_arguments: list[str] = []
    index = 0
    while index < len(arguments) and arguments[index] != "--":
        name, separator, _ = arguments[index].partition("=")
        if name in _GLOBAL_OPTIONS and not separator and index + 1 < len(arguments):
            global_arguments += arguments[index : index + 2]
            index += 1
        elif name in _GLOBAL_FLAGS or (name in _GLOBAL_OPTIONS and separator):
            global_arguments.append(arguments[index])
        else:
            other_arguments.append(arguments[index])
        index += 1
    return global_arguments + other_arguments + arguments[index:]


def get_exit_status(error: BaseException) -> int:
    """Return 2 if the input or the options caused ``error``, and 1 for a failure of the machine, store or cluster.

    Parameters
    ----------
    error : BaseException
        The error that ended a command.
    """
    if isinstance(error, InfrastructureError):
        return EXIT_FAILURE
    if isinstance(error, FoldlineError):
        return EXIT_INVALID_INPUT
    if isinstance(error, OSError) and error.errno in _INVALID_PATH_ERRORS:
        return EXIT_INVALID_INPUT
    return EXIT_FAILURE


def main() -> None:
    """Run the command line."""
    gc.set_threshold(100_000)  # importing the numerical libraries would trigger hundreds of collections
    handler = logging.StreamHandler()
    handler.setFormatter(FlagFormatter())
    logger = logging.getLogger("foldline")
    logger.addHandler(handler)
    logger.propagate = False
    try:
        app(move_global_options_first(sys.argv[1:]), prog_name="foldline")
    except (FoldlineError, OSError, MemoryError) as error:
        message = translate_parameter_names(str(error) or "out of memory")
        _exit_immediately(message, get_exit_status(error))
    except SystemExit as exit_request:
        if exit_request.code != EXIT_INTERRUPTED:
            raise
        _exit_immediately("stopped; finished work is kept, and the same command does the rest", EXIT_INTERRUPTED)
    finally:
        gc.freeze()  # as would their shutdown


def _exit_immediately(message: str, status: int) -> NoReturn:
    """Exit without waiting for tasks that are still running in threads."""
    print(f"foldline: {message}", file=sys.stderr, flush=True)
    with suppress(OSError):  # standard output may be what failed
        sys.stdout.flush()
    os._exit(status)
