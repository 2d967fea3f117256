"""The profile of the first sequence of an alignment: A3M, aligned FASTA or Stockholm."""

import re
import string
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foldline.formats.fasta import split_records
from foldline.formats.frequencies import compute_profile
from foldline.formats.io.documents import Block, get_suffix
from foldline.formats.tracks import Track, derive_candidate_ids
from foldline.schemas.alphabets import MAX_RESIDUES, PSSM_COLUMNS
from foldline.schemas.errors import InputError

_HHSUITE_ANNOTATIONS = ("ss_", "sa_", "aa_", "Consensus")
_SYMBOL_COUNT = 21  # the amino acids, and one code for gaps and other letters
_CODES = np.array([PSSM_COLUMNS.find(chr(byte)) % _SYMBOL_COUNT for byte in range(256)], np.uint8)
_INSERTIONS = (string.ascii_lowercase + ".").encode()
_MAX_CHUNK_CELLS = 1 << 20


class _Row(NamedTuple):
    id: str
    letters: bytes
    line: int


def read_a3m(block: Block) -> Iterator[Track]:
    """Read A3M or aligned FASTA.

    Parameters
    ----------
    block : Block
        The complete file. Lower-case letters and dots are insertions, unless the rows have one length with them.

    Yields
    ------
    Track
    """
    rows = []
    for record in split_records(block):
        if not record.id.startswith(_HHSUITE_ANNOTATIONS):
            body = re.sub(r"(?m)^#.*", "", record.body) if "#" in record.body else record.body
            rows.append(_Row(record.id, _encode_letters(body), record.line))
    if len({len(row.letters) for row in rows}) > 1:
        rows = [row._replace(letters=row.letters.translate(None, _INSERTIONS)) for row in rows]
    if len({len(row.letters) for row in rows}) > 1 and get_suffix(block.source) != ".a3m":
        cause = "these are sequences, not a profile or an alignment"
        raise InputError(cause, source=block.source, hint="see `foldline profile`")
    yield _build_track(block.source, derive_candidate_ids(block.source), rows)


def read_stockholm(block: Block) -> Iterator[Track]:
    """Read Stockholm alignments, whose rows may be interleaved.

    Parameters
    ----------
    block : Block
        One or more alignments.

    Yields
    ------
    Track
    """
    pieces: dict[str, list[str]] = {}
    first_lines: dict[str, int] = {}
    alignments = []
    for line, text in enumerate(block.text.split("\n"), block.line):
        words = text.split()
        if words == ["//"]:
            alignments.append(
                [_Row(name, _encode_letters("".join(pieces[name])), first_lines[name]) for name in pieces]
            )
            pieces = {}
            first_lines = {}
        elif words and not words[0].startswith("#"):
            pieces.setdefault(words[0], []).extend(words[1:])
            first_lines.setdefault(words[0], line)
    if pieces or not alignments:
        raise InputError("the alignment is truncated: it does not end with //", source=block.source)
    names = derive_candidate_ids(block.source) if len(alignments) == 1 and block.line == 1 else ()
    for rows in alignments:
        yield _build_track(block.source, names, rows)


def compute_alignment_profile(rows: NDArray[np.uint8]) -> dict[str, NDArray[Any]]:
    """Compute the profile of an alignment's columns.

    Sequences get position-based weights (Henikoff and Henikoff 1994). Gaps and non-standard letters are not counted.

    Parameters
    ----------
    rows : ndarray of uint8
        Upper-case ASCII letters, sequences × columns.

    Returns
    -------
    dict of str to ndarray
        The fields ``scores`` and ``percentages`` of ``Proteins``.

    Examples
    --------
    >>> rows = np.array([list(b"AR"), list(b"A-"), list(b"RR")], np.uint8)
    >>> compute_alignment_profile(rows)["percentages"][:, :2].tolist()
    [[56, 44], [0, 100]]
    """
    width = rows.shape[1]
    chunk_rows = max(_MAX_CHUNK_CELLS // width, 1)

    def iter_bin_indices() -> Iterator[NDArray[np.int64]]:
        for start in range(0, len(rows), chunk_rows):
            yield _CODES[rows[start : start + chunk_rows]] + _SYMBOL_COUNT * np.arange(width)

    counts = np.zeros((width, _SYMBOL_COUNT))
    for bins in iter_bin_indices():
        counts += np.bincount(bins.ravel(), minlength=counts.size).reshape(counts.shape)
    counts[:, -1] = 0
    distinct_counts = (counts > 0).sum(axis=1)
    bin_weights = np.divide(1, counts * distinct_counts[:, None], out=np.zeros_like(counts), where=counts > 0).ravel()
    observed = np.zeros_like(counts)
    for bins in iter_bin_indices():
        cell_weights = bin_weights[bins]
        row_weights = cell_weights.sum(axis=1) / np.maximum((cell_weights > 0).sum(axis=1), 1)
        observed += np.bincount(bins.ravel(), row_weights.repeat(width), observed.size).reshape(observed.shape)
    # As in PSI-BLAST, the diversity is the mean number of distinct residues per column, at most a column's depth.
    return compute_profile(observed[:, :-1], np.minimum(distinct_counts.mean(), counts.sum(axis=1)))


def _encode_letters(text: str) -> bytes:
    return text.encode("ascii", "replace").translate(None, string.whitespace.encode())


def _build_track(source: str, names: tuple[str, ...], rows: Sequence[_Row]) -> Track:
    if not rows:
        raise InputError("the alignment has no sequences", source=source)
    width = len(rows[0].letters)
    for row in rows:
        if len(row.letters) != width:
            cause = f"it has {len(row.letters):,} aligned columns and the first sequence {width:,}"
            raise InputError(cause, source=source, line=row.line, record=row.id, hint="is the file truncated?")
        invalid_letters = row.letters.translate(None, string.ascii_letters.encode() + b"-.~*")
        if invalid_letters:
            cause = f"{chr(invalid_letters[0])!r} is not a residue"
            raise InputError(cause, source=source, line=row.line, record=row.id)
    matrix = np.frombuffer(b"".join(row.letters for row in rows).upper(), np.uint8).reshape(len(rows), width)
    matrix = matrix[:, (matrix[0] >= ord("A")) & (matrix[0] <= ord("Z"))]
    if not 0 < matrix.shape[1] <= MAX_RESIDUES:
        raise InputError(f"its first sequence must have from 1 to {MAX_RESIDUES:,} residues", source=source)
    return Track(source, names, matrix[0].tobytes(), compute_alignment_profile(matrix), rank=3, shared_name=rows[0].id)
