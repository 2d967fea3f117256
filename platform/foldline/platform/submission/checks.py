"""Checks that jobs and schedules run when they are stored, so that a mistake does not surface hours later."""

import glob
import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from foldline.features.registry import parse_features
from foldline.jobs.learning.recipes import load_recipe
from foldline.schemas.errors import NotFoundError


def expand_path(pattern: str) -> list[Path]:
    """Return the existing local paths that a path or a glob pattern refers to."""
    pattern = os.path.expanduser(pattern)
    return [Path(pattern)] if os.path.exists(pattern) else sorted(map(Path, glob.glob(pattern)))


def list_database_files(database: str) -> list[Path]:
    """Return the local files of a sequence database, which share its path as their prefix."""
    return sorted(map(Path, glob.glob(glob.escape(os.path.expanduser(database)) + "*")))


def check_input_paths(paths: Iterable[str]) -> None:
    """Raise ``NotFoundError`` for the first local path that matches nothing. URLs are not checked."""
    for path in paths:
        if "://" not in path and not expand_path(path):
            raise NotFoundError(f"there is no file {os.path.abspath(path)}")


def check_database(database: str) -> None:
    """Raise ``NotFoundError`` if ``database`` is a path without files. BLAST looks a bare name up in ``$BLASTDB``."""
    if os.sep in database and not list_database_files(database):
        raise NotFoundError(f"there is no database {os.path.abspath(database)}")


def check_recipe(
    recipe: str | None, features: Sequence[str] | None, metric: str | None, user_features: Collection[str]
) -> None:
    """Load a recipe with its overrides, and validate its feature families.

    Parameters
    ----------
    recipe
        A recipe's name or path. None selects ``default``.
    features
        Replaces the recipe's features, unless empty.
    metric
        Replaces the recipe's tuning metric.
    user_features
        The names of the user's feature tables, which are valid families too.
    """
    loaded = load_recipe(recipe or "default", features or None, metric)
    if loaded.residues is None:
        parse_features(loaded.features, user_features)
