"""TOML, in which users write recipes, experiments, jobs and cluster profiles."""

import tomllib
from typing import Any

from foldline.formats.io.documents import read_text
from foldline.formats.io.locations import Location, format_location
from foldline.schemas.errors import InputError


def read_toml(path: Location) -> dict[str, Any]:
    """Read a TOML file.

    Parameters
    ----------
    path : path-like
        A file or URL.

    Returns
    -------
    dict
        Its top-level table.
    """
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"this is not TOML: {error}", source=format_location(path)) from None
