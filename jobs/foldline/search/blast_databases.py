"""Find the files that make up a BLAST protein database, following alias files and ``$BLASTDB``."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from foldline.schemas.errors import InputError

_CONTENT_SUFFIX = re.compile(r"(\.\d+)?\.(psq|phr|pal)")
_QUOTED_OR_BARE_WORD = re.compile(r'"([^"]*)"|(\S+)')
_SUBSET_KEYS = ("GILIST", "OIDLIST", "SEQIDLIST", "TILIST", "TAXIDLIST")
"""Alias keys that name a file which selects a subset of the sequences."""


def find_blast_database(name: Path, directory: Path) -> Path | None:
    """Resolve a database's name as BLAST does.

    Parameters
    ----------
    name : pathlib.Path
        The database's name or path, without an extension.
    directory : pathlib.Path
        Where to look first, before the directories in ``$BLASTDB``.

    Returns
    -------
    pathlib.Path or None
        The absolute path, or None if there is no such database.
    """
    search_path = [Path(entry) for entry in os.environ.get("BLASTDB", "").split(os.pathsep) if entry]
    for parent in (directory, *search_path):
        path = Path(os.path.abspath(Path(parent, name)))
        if _list_volume_files(path):
            return path
    return None


def list_blast_files(path: Path) -> list[Path]:
    """List every file that determines a database's content.

    Parameters
    ----------
    path : pathlib.Path
        The database's absolute path, without an extension.

    Returns
    -------
    list of pathlib.Path
        Its sequence, header and alias files, then those of the databases and subset lists that its aliases name.
        Empty if ``path`` is not a BLAST protein database.
    """
    files = _list_volume_files(path)
    for file in files:  # the list grows as aliases are expanded
        if file.suffix == ".pal":
            files.extend(member for member in _iter_alias_members(file) if member not in files)
    return files


def _list_volume_files(path: Path) -> list[Path]:
    candidates = sorted(path.parent.glob(glob.escape(path.name) + ".*"))
    return [file for file in candidates if _CONTENT_SUFFIX.fullmatch(file.name.removeprefix(path.name))]


def _iter_alias_members(alias: Path) -> Iterable[Path]:
    for line in os.fsdecode(alias.read_bytes()).splitlines():
        words = [quoted or bare for quoted, bare in _QUOTED_OR_BARE_WORD.findall(line)]
        for name in words[1:]:
            if words[0] == "DBLIST":
                member = find_blast_database(Path(name), alias.parent)
                if member is None:
                    raise InputError(f"DBLIST names the database {name!r}, which does not exist", source=str(alias))
                yield from _list_volume_files(member)
            elif words[0] in _SUBSET_KEYS and (alias.parent / name).is_file():
                yield alias.parent / name
