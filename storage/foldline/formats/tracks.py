"""The result of every per-residue reader: arrays, with the evidence of which protein they describe."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from foldline.formats.io.documents import get_file_name
from foldline.schemas.alphabets import MAX_RESIDUES
from foldline.schemas.errors import InputError

_INNER_SUFFIX = re.compile(r"[._](fasta|faa|fas?|seq|txt|ascii|pssm|ss[238]?|dssp|pdb|cif)$", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Track:
    """A profile or a secondary structure of one chain.

    Attributes
    ----------
    source : str
        The file's name in messages.
    names : tuple of str
        Candidates for the protein's id, the most likely first.
    sequence : bytes or None
        The residues that the file gives, in upper case.
    arrays : mapping of str to ndarray
        Per-residue fields of ``Proteins``.
    line : int or None
        The first line, in a file of several tracks.
    rank : int
        Of several files for one protein, the lowest is used: a program's own table before what is derived from it.
    position : int or None
        Set if ``sequence`` is only a consensus: the protein's key in an MMseqs2 database.
    numbers : ndarray or None
        Set if residues may be missing, as in a crystal: numbers that increase by 1 between bonded residues.
    shared_name : str or None
        A candidate id that the file's other chains have too.
    """

    source: str
    names: tuple[str, ...]
    sequence: bytes | None
    arrays: Mapping[str, NDArray[Any]]
    line: int | None = None
    rank: int = 0
    position: int | None = None
    numbers: NDArray[Any] | None = None
    shared_name: str | None = None

    def __post_init__(self) -> None:
        if not 0 < len(self) <= MAX_RESIDUES:
            raise self.make_error(f"it has {len(self):,} residues, and must have from 1 to {MAX_RESIDUES:,}")

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def make_error(self, cause: str, hint: str = "") -> InputError:
        """Build an error that names this track's file and line."""
        return InputError(cause, source=self.source, line=self.line, hint=hint)


def derive_candidate_ids(source: str) -> tuple[str, ...]:
    """Return the ids for which a file's name may stand.

    Parameters
    ----------
    source : str
        The file's path.

    Returns
    -------
    tuple of str
        The name with more and more of its extensions removed.

    Examples
    --------
    >>> derive_candidate_ids("set.tar/NP_1.2.fasta.pssm.gz")
    ('NP_1.2.fasta', 'NP_1.2')
    """
    file_name = get_file_name(source)
    names = [file_name.rpartition(".")[0] or file_name]
    while _INNER_SUFFIX.search(names[-1], 1):
        names.append(_INNER_SUFFIX.sub("", names[-1]))
    return tuple(names)
