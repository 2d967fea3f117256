"""Classify the sources of a command that accepts files or a dataset."""

from __future__ import annotations

import os
import stat
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from foldline.formats.io.locations import format_location
from foldline.schemas.errors import InputError, NotFoundError

if TYPE_CHECKING:
    from foldline.storage.store import Store


def find_source_dataset(store: Store, sources: Sequence[Any]) -> str | None:
    """Return ``NAME@VERSION`` of the dataset that a single source names, if any.

    Parameters
    ----------
    store : Store
        The store, which need not exist.
    sources : sequence
        A command's sources. A file takes precedence over a dataset of the same name; a directory does not.
    """
    if len(sources) != 1 or not isinstance(sources[0], str):
        return None
    name = sources[0]
    if name == "-" or any(character in name for character in "/\\*") or os.path.isfile(name):
        return None
    dataset_names = {entry.info["name"] for entry in store.datasets.list_versions()}
    if name.partition("@")[0] in dataset_names:
        return store.datasets.resolve_reference(name)
    if dataset_names and not os.path.exists(name) and "." not in name:
        raise NotFoundError.from_choices("file or dataset", name, dataset_names)
    return None


def is_pipe(source: Any) -> bool:
    """Return whether ``source`` is standard input or a named pipe."""
    if not isinstance(source, str):
        return False
    return source == "-" or (os.path.exists(source) and stat.S_ISFIFO(os.stat(source).st_mode))


def check_no_input_is_overwritten(input_paths: Sequence[str], output_paths: Sequence[str]) -> None:
    """Raise ``InputError`` if an output is also an input.

    Parameters
    ----------
    input_paths, output_paths : sequence of str
        Files or URLs.
    """
    input_files = ["/dev/stdin" if path == "-" else path for path in input_paths]
    for target in output_paths:
        is_same_url = "://" in target and target in input_paths
        is_same_file = os.path.isfile(target) and any(
            os.path.isfile(path) and os.path.samefile(path, target) for path in input_files
        )
        if is_same_url or is_same_file:
            cause = "is one of the inputs, and would be lost"
            raise InputError(cause, source=format_location(target), hint="name another output")
