"""The origin of a protein's input: a database search, or a description such as a file format."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from foldline.schemas.errors import InputError, NotFoundError

SEARCH_PROGRAMS = ("psiblast", "mmseqs")
DEFAULT_EVALUE = 0.001
DEFAULT_ITERATIONS = 3
MAX_EVALUE = 10
MAX_ITERATIONS = 10

_TEXT_ONLY_SEARCH = re.compile(
    r"(psiblast|mmseqs) iterations=(\d\d?) evalue=(\d+\.\d+|[\d.]+e-\d+) db=([\w.+-]*)@([0-9a-f]{16})(?:; no hits.*)?"
)
"""How version 0.1 recorded a search, in stores and model files."""


@dataclass(frozen=True)
class SearchProvenance:
    """Everything that determines the result of a database search. It holds no path.

    Attributes
    ----------
    program : {"psiblast", "mmseqs"}
        The search program.
    iterations : int
        The maximum number of rounds.
    evalue : float
        The inclusion threshold.
    database_name : str
        The database's file name, for messages. It is ignored in comparisons.
    database_fingerprint : str
        A digest of the database's content.
    """

    program: str
    iterations: int
    evalue: float
    database_name: str = field(compare=False)
    database_fingerprint: str

    def __post_init__(self) -> None:
        if self.program not in SEARCH_PROGRAMS:
            raise NotFoundError.from_choices("search program", self.program, SEARCH_PROGRAMS)
        if not 1 <= self.iterations <= MAX_ITERATIONS:
            raise InputError(f"`iterations` must be from 1 to {MAX_ITERATIONS}, not {self.iterations}")
        if not 0 < self.evalue <= MAX_EVALUE:
            raise InputError(f"`evalue` must be above 0 and at most {MAX_EVALUE}, not {self.evalue:g}")

    def __str__(self) -> str:
        database = re.sub(r"[^\w.+-]", "_", self.database_name) + "@" + self.database_fingerprint
        return f"{self.program} iterations={self.iterations} evalue={float(self.evalue)} db={database}"


Origin = SearchProvenance | str


def dump_origin(origin: Origin) -> str | dict[str, Any]:
    """Serialize an origin.

    Parameters
    ----------
    origin : SearchProvenance or str
        The origin.

    Returns
    -------
    str or dict
        A JSON value that :func:`load_origin` reads.
    """
    if isinstance(origin, str):
        return origin
    return {
        "program": origin.program,
        "iterations": origin.iterations,
        "evalue": origin.evalue,
        "database": origin.database_name,
        "fingerprint": origin.database_fingerprint,
    }


def load_origin(value: str | Mapping[str, Any]) -> Origin:
    """Deserialize an origin.

    Parameters
    ----------
    value : str or mapping
        The result of :func:`dump_origin`, or the text that version 0.1 stored.

    Returns
    -------
    SearchProvenance or str
        A value that describes no valid search is returned as text.

    Examples
    --------
    >>> load_origin("mmseqs iterations=3 evalue=0.001 db=sp.fa@0123456789abcdef").iterations
    3
    """
    if isinstance(value, str):
        match = _TEXT_ONLY_SEARCH.fullmatch(value)
        if match is None:
            return value
        values = list(match.groups())
    else:
        values = [value.get(key) for key in ("program", "iterations", "evalue", "database", "fingerprint")]
    program, iterations, evalue, database_name, fingerprint = map(str, values)
    try:
        return SearchProvenance(program, int(iterations), float(evalue), database_name, fingerprint)
    except (ValueError, NotFoundError):
        return str(value)
