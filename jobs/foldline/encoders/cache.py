"""The user's cache directory, for converted models and checkpoints. Everything in it can be regenerated."""

import getpass
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from foldline.schemas.errors import InputError

CACHE_VARIABLE = "FOLDLINE_CACHE"


def get_default_cache_directory() -> Path:
    """Return the directory that is searched first. It may be missing or read-only."""
    return Path(os.environ.get(CACHE_VARIABLE) or user_cache_path("foldline")).expanduser()


def is_writable(directory: Path) -> bool:
    """Create a directory if necessary, and test whether files can be created in it.

    Parameters
    ----------
    directory
        The directory to test.

    Returns
    -------
    bool
        Whether a temporary file could be created.
    """
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
        return True
    return False


def get_cache_directory() -> Path:
    """Return a writable cache directory: the default or, if that is read-only, a private temporary directory."""
    default_directory = get_default_cache_directory()
    if is_writable(default_directory):
        return default_directory
    user_id = os.getuid() if hasattr(os, "getuid") else None  # Windows has no user ids, and a per-user temp directory
    private_directory = Path(tempfile.gettempdir()) / f"foldline-{getpass.getuser() if user_id is None else user_id}"
    private_directory.mkdir(mode=0o700, exist_ok=True)
    if user_id not in (None, private_directory.lstat().st_uid):
        raise InputError(
            f"the cache directory {default_directory} is not writable",
            hint=f"set {CACHE_VARIABLE} to a writable directory",
        )
    return private_directory


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Write a file under a temporary name, and rename it if no exception is raised.

    Parameters
    ----------
    path
        The final path.

    Yields
    ------
    pathlib.Path
        The temporary path to write to.
    """
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as directory:
        temporary_path = Path(directory) / path.name
        yield temporary_path
        temporary_path.replace(path)
