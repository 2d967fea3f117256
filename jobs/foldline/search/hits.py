"""The request and result types of an external search program."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.proteins import UNKNOWN_CODE, Proteins

MAX_HITS_PER_ROUND = 500
"""PSI-BLAST's default."""


@dataclass(frozen=True)
class SearchRequest:
    """The parameters of one search. ``database`` is in the program's own format, and ``timeout`` is in seconds."""

    database: Path
    evalue: float
    iterations: int
    threads: int
    timeout: float


@dataclass
class QueryHits:
    """One query's homologs. A program returns a PSSM or an alignment, or neither if there is no hit."""

    headers: list[str] = field(default_factory=list)
    pssm: str | None = None
    alignment: NDArray[np.uint8] | None = None
    """ASCII rows: the query, then each hit without its insertions."""


def mask_nonstandard_residues(sequence: str) -> str:
    """Replace with X the letters that the programs treat differently.

    Parameters
    ----------
    sequence : str
        An upper-case sequence.

    Returns
    -------
    str

    Examples
    --------
    >>> mask_nonstandard_residues("MUKB")
    'MXKX'
    """
    protein = Proteins.from_sequences([sequence])
    return np.where(protein.codes == UNKNOWN_CODE, np.uint8(ord("X")), protein.residues).tobytes().decode()
