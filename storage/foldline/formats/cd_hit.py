"""CD-HIT's cluster files (``.clstr``)."""

import re
from collections.abc import Iterator

from foldline.formats.io.documents import Document
from foldline.formats.tables import CLUSTER_COLUMNS, Table
from foldline.schemas.errors import InputError

TRUNCATED_ID_LENGTH = 19
"""CD-HIT cuts ids to this length, unless it is run with ``-d 0``."""

_CLUSTER_START = ">Cluster"
_MEMBER = re.compile(r"[0-9]+\s+[0-9]+(?:aa|nt), >(.+?)\.\.\. (?:\*|at .*)")


def is_cd_hit(document: Document) -> bool:
    """Return whether a file is a CD-HIT cluster file."""
    return re.match(r"\s*>Cluster [0-9]+\s+0\s+[0-9]+(aa|nt), >", document.get_preview()) is not None


def read_cd_hit(document: Document) -> Iterator[Table]:
    """Read a CD-HIT cluster file.

    Parameters
    ----------
    document : Document
        The file.

    Yields
    ------
    Table
        Batches with the columns ``cluster`` (its number) and ``id``.
    """
    for block in document.iter_blocks(_CLUSTER_START):
        table = Table(block.source, {name: [] for name in CLUSTER_COLUMNS}, [], [])
        cluster = ""
        for line, text in enumerate(map(str.strip, block.text.split("\n")), block.line):
            member = _MEMBER.fullmatch(text)
            if member:
                table.columns["cluster"].append(cluster)
                table.columns["id"].append(member[1])
                table.lines.append(line)
            elif text.startswith(_CLUSTER_START):
                cluster = text.removeprefix(_CLUSTER_START).strip()
            elif text:
                cause = f"{text[:60]!r} is not a member of a CD-HIT cluster"
                table.errors.append(InputError(cause, source=block.source, line=line))
        yield table
