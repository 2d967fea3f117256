"""Format per-residue predictions for other tools: PSIPRED's ``.ss2``, FASTA of states, and GFF3."""

import re
import string
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.alphabets import SS3

_SS2_COLUMN_INDICES = [SS3.index(state) for state in "CHE"]
_GFF3_SEQID_SAFE = ".:^*$@!+_?-|"
_GFF3_VALUE_SAFE = " " + "".join(character for character in string.punctuation if character not in ";=%&,")
_MAX_FILE_NAME_LENGTH = 200


@dataclass(frozen=True)
class Gff3Feature:
    """A feature of a protein.

    Attributes
    ----------
    type : str
        Its Sequence Ontology term.
    id_prefix : str
        The part of its ``ID`` between the protein's id and a running number.
    ranges : sequence of (int, int)
        Its 1-based inclusive ranges, which share one ``ID``.
    score : float, optional
        Its confidence.
    attributes : mapping, optional
        Further attributes. Empty ones are omitted.
    """

    type: str
    id_prefix: str
    ranges: Sequence[tuple[int, int]]
    score: float | None = None
    attributes: Mapping[str, str | None] = field(default_factory=dict)


class UniqueNames:
    """Makes a stream of names unique by numbering the repeats.

    Parameters
    ----------
    ignore_case : bool
        Treat names that differ only in case as equal, as some file systems do.

    Examples
    --------
    >>> list(map(UniqueNames(ignore_case=True).reserve_name, ["a", "A", "a_2"]))
    ['a', 'A_2', 'a_2_2']
    """

    def __init__(self, ignore_case: bool) -> None:
        self._get_key = str.lower if ignore_case else str
        self._use_counts: Counter[str] = Counter()

    def reserve_name(self, name: str) -> str:
        """Return ``name``, with a numeric suffix if an earlier call returned it.

        Parameters
        ----------
        name : str
            The requested name.
        """
        key = self._get_key(name)
        unique_name = name
        while self._get_key(unique_name) in self._use_counts:
            self._use_counts[key] += 1
            unique_name = f"{name}_{self._use_counts[key]}"
        self._use_counts[self._get_key(unique_name)] = 1
        return unique_name


def make_file_name(protein_id: str) -> str:
    """Return a file name for an id that is never a path, a hidden file or an option.

    Parameters
    ----------
    protein_id : str
        Any text.

    Examples
    --------
    >>> list(map(make_file_name, ["../x", "sp|P1|A", "-rf"]))
    ['_._x', 'sp_P1_A', '_rf']
    """
    return re.sub(r"^[.-]|[^\w.+-]|^$", "_", protein_id, flags=re.ASCII)[:_MAX_FILE_NAME_LENGTH]


def format_ss2(protein_id: str, sequence: str, states: str, probabilities: NDArray[Any], model: str) -> str:
    """Format one protein in PSIPRED's vertical format.

    Parameters
    ----------
    protein_id, sequence, states : str
        The id, and the residue and three-state secondary structure at each position.
    probabilities : numpy.ndarray
        Residues × 3, in ``SS3`` order, which differs from the file's.
    model : str
        The model's name and version, for the header.

    Examples
    --------
    >>> print(format_ss2("P1", "MK", "CH", np.array([[0, 0, 1], [0.75, 0.05, 0.2]]), "m@1"), end="")
    # PSIPRED VFORMAT (foldline m@1) P1
    <BLANKLINE>
       1 M C   1.000  0.000  0.000
       2 K H   0.200  0.750  0.050
    """
    thousandths = np.rint(probabilities.astype(np.float32) * 1000).astype(int)
    probability_columns = _get_probability_texts()[thousandths.T[_SS2_COLUMN_INDICES]]
    lines = [f"# PSIPRED VFORMAT (foldline {_join_whitespace(model)}) {_join_whitespace(protein_id)}\n\n"]
    rows = zip(sequence, states, *probability_columns, strict=True)
    for position, (residue, state, coil, helix, strand) in enumerate(rows, 1):
        lines.append(f"{position:4} {residue} {state}   {coil}  {helix}  {strand}\n")
    return "".join(lines)


def format_fasta_record(protein_id: str, description: str, letters: str) -> str:
    """Format one FASTA record, with its letters on one line.

    Parameters
    ----------
    protein_id, description : str
        The header. Line breaks in it become spaces.
    letters : str
        The residues or states.

    Examples
    --------
    >>> format_fasta_record("P1", "a kinase", "CHHC")
    '>P1 a kinase\\nCHHC\\n'
    """
    header = _join_whitespace(f"{protein_id} {description}")
    return f">{header}\n{letters}\n"


def format_gff3_header(model: str) -> str:
    """Return the first lines of a GFF3 file.

    Parameters
    ----------
    model : str
        The model's name and version.
    """
    return f"##gff-version 3\n#!model {_join_whitespace(model)}\n"


def format_gff3_record(protein_id: str, length: int, features: Sequence[Gff3Feature]) -> str:
    """Format one protein's features as GFF3.

    Parameters
    ----------
    protein_id : str
        An id that is unique in the file.
    length : int
        The number of residues.
    features : sequence of Gff3Feature
        The features.

    Examples
    --------
    >>> feature = Gff3Feature("polypeptide_domain", "domain", [(2, 80)], 0.9, {"Name": "a;b"})
    >>> format_gff3_record("P1", 90, [feature]).splitlines()[-1]
    'P1\\tfoldline\\tpolypeptide_domain\\t2\\t80\\t0.9\\t.\\t.\\tID=P1_domain1;Name=a%3Bb'
    """
    seqid = quote(protein_id, _GFF3_SEQID_SAFE)
    lines = [f"##sequence-region {seqid} 1 {length}\n"]
    feature_counts: Counter[str] = Counter()
    for feature in features:
        feature_counts[feature.id_prefix] += 1
        pairs = {"ID": f"{protein_id}_{feature.id_prefix}{feature_counts[feature.id_prefix]}", **feature.attributes}
        attributes = ";".join(f"{key}={_escape_gff3_value(value)}" for key, value in pairs.items() if value)
        score = "." if feature.score is None else f"{feature.score:g}"
        for start, end in feature.ranges:
            lines.append(f"{seqid}\tfoldline\t{feature.type}\t{start}\t{end}\t{score}\t.\t.\t{attributes}\n")
    return "".join(lines)


@lru_cache(maxsize=4096)  # names of classes and folds recur
def _escape_gff3_value(value: str) -> str:
    return quote(value, _GFF3_VALUE_SAFE)


@cache
def _get_probability_texts() -> NDArray[np.object_]:
    return np.array([f"{value / 1000:.3f}" for value in range(1001)], object)


def _join_whitespace(text: str) -> str:
    return " ".join(text.split())
