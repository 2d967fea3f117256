"""The state of one pass over users' files: its options, and what it skipped or reinterpreted."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from foldline.formats.io.documents import BLOCK_BYTES, Block
from foldline.formats.io.locations import InMemoryFile, Location, format_location
from foldline.formats.records import ParseOptions
from foldline.formats.tables import Table
from foldline.jobs.runner import Runner
from foldline.schemas.errors import InputError, format_names

Source = Location | InMemoryFile | Mapping[Any, Any] | Any
"""A path, URL or ``-``; an ``InMemoryFile``; a mapping by id; a pandas DataFrame or Series; or a list of these."""
Result = TypeVar("Result")
ParseTask = tuple[Callable[[Any], Result], Block | Table]

_FILE_OVERHEAD_BYTES = 1000

logger = logging.getLogger("foldline")


def flatten_sources(sources: Source) -> list[Any]:
    """List the sources in an argument.

    Parameters
    ----------
    sources : Source
        None, one source, or nested lists of sources.

    Returns
    -------
    list
    """
    if sources is None:
        return []
    if is_file_source(sources) or hasattr(sources, "items"):
        return [sources]
    if isinstance(sources, bytes) or hasattr(sources, "read") or not isinstance(sources, Iterable):
        raise InputError(f"cannot read a {type(sources).__name__}", hint="give a path, a DataFrame or a mapping by id")
    return [source for item in sources for source in flatten_sources(item)]


def is_file_source(source: Any) -> bool:
    """Return whether a source is read as bytes, unlike a DataFrame or a mapping."""
    return isinstance(source, str | os.PathLike | InMemoryFile)


def describe_source(source: Any) -> str:
    """Name a source for messages and lineage, without a URL's secrets."""
    return format_location(source) if is_file_source(source) else f"the {type(source).__name__}"


def describe_sources(sources: Iterable[Any]) -> str:
    """Name the first few sources for a message."""
    return format_names(map(describe_source, sources), 3)


@dataclass
class InputReader:
    """Collects the outcome of reading, and runs parsers on the workers.

    Attributes
    ----------
    runner : Runner
        Runs the parsers.
    skip_invalid : bool
        List invalid records, instead of raising the first one's error.
    parse_options : ParseOptions
        How to read ambiguous files.
    skipped : list of str
        The error of each record that was skipped.
    ignored_files : list of str
        Members of directories and archives that have no requested format.
    notices : Counter of str
        How often each interpretation was made that the user should be told of.
    renamed_labels : dict of str to str
        The stored name of each label whose own name is reserved.
    """

    runner: Runner
    skip_invalid: bool = False
    parse_options: ParseOptions = field(default_factory=ParseOptions)
    skipped: list[str] = field(default_factory=list)
    ignored_files: list[str] = field(default_factory=list)
    notices: Counter[str] = field(default_factory=Counter)
    renamed_labels: dict[str, str] = field(default_factory=dict)

    def report_errors(self, *errors: InputError, suggest_skipping: bool = True) -> None:
        """Raise the first error or, with ``skip_invalid``, log them all.

        Parameters
        ----------
        *errors : InputError
            The errors of invalid records.
        suggest_skipping : bool, default True
            Mention ``skip_invalid`` in the error. Turn it off where skipping would discard valid data.
        """
        if errors and not self.skip_invalid:
            if len(errors) > 1:
                suggestion = f"`skip_invalid` would leave out this and at least {len(errors) - 1:,} more"
            else:
                suggestion = "`skip_invalid` leaves it out"
            if suggest_skipping:
                errors[0].hint = "; ".join(filter(None, (errors[0].hint, suggestion)))
            raise errors[0]
        for error in errors:
            self.skipped.append(str(error))
            logger.warning("Left out: %s", error)

    def log_notices(self) -> None:
        """Log what was reinterpreted or ignored."""
        for notice, count in self.notices.items():
            logger.info("%s: %s", notice, f"{count:,}")
        if self.ignored_files:
            names = format_names((name.rpartition("/")[2] for name in self.ignored_files), 3)
            logger.info("Files of other kinds, skipped: %s (%s)", f"{len(self.ignored_files):,}", names)

    def run_parsers(self, tasks: Iterable[ParseTask[Result]], title: str) -> Iterator[list[Result]]:
        """Run each parser on its part of a file, on the workers. Small files share a task.

        Parameters
        ----------
        tasks : iterable of tuple
            Each parser with its argument.
        title : str
            The title of the progress bar.

        Yields
        ------
        list
            The results of consecutive tasks.
        """
        return self.runner.map(_run_bundle, _bundle_tasks(tasks), title=title)


def _bundle_tasks(tasks: Iterable[ParseTask[Result]]) -> Iterator[list[ParseTask[Result]]]:
    bundle = []
    size = 0
    for parser, part in tasks:
        bundle.append((parser, part))
        size += len(part.text) + _FILE_OVERHEAD_BYTES if isinstance(part, Block) else BLOCK_BYTES
        if size >= BLOCK_BYTES:
            yield bundle
            bundle = []
            size = 0
    if bundle:
        yield bundle


def _run_bundle(bundle: list[ParseTask[Result]]) -> list[Result]:
    return [parser(part) for parser, part in bundle]
