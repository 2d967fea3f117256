"""Position-specific scoring matrices, as PSI-BLAST (``-out_ascii_pssm``) and MMseqs2 (``profile2pssm``) print them."""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foldline.formats.frequencies import compute_percentages
from foldline.formats.tracks import Track, derive_candidate_ids
from foldline.schemas.alphabets import MAX_RESIDUES, PSSM_COLUMNS
from foldline.schemas.errors import InputError
from foldline.schemas.kernels import kernel

_MMSEQS_START = "Query profile of sequence"
_COLUMN_HEADER = re.compile(
    r"^[ \t]*(?:Pos\s+Cns\s+)?((?:[A-Z][ \t]+){19}(?:(?:[A-Z][ \t]+){20})?[A-Z])[ \t]*$", re.MULTILINE
)
_FOOTER = re.compile(r"\s*K\s+Lambda")

_TAB = ord("\t")
_NEWLINE = ord("\n")
_SPACE = ord(" ")
_STOP = ord("*")
_MINUS = ord("-")
_ZERO = ord("0")
_NINE = ord("9")
_LOWER_A = ord("a")
_LOWER_Z = ord("z")
_LOWER_CASE_BIT = 32


class _Matrix(NamedTuple):
    sequence: bytes
    arrays: dict[str, NDArray[Any]]
    remainder: str
    """The text after the last valid row."""


def read_psiblast(text: str, source: str) -> Track:
    """Read PSI-BLAST's table, of either width. A sign separates numbers too, so ``-10-11`` is two.

    Parameters
    ----------
    text : str
        The complete file.
    source : str
        Its name in messages, which also gives the candidate ids.

    Returns
    -------
    Track
    """
    if "PssmWithParameters" in text[:100] or text.startswith("0\\x80"):
        hint = "run psiblast with -out_ascii_pssm, not -out_pssm"
        raise InputError("this is an ASN.1 checkpoint, not a PSSM table", source=source, hint=hint)
    sequence, arrays, remainder = _read_matrix(text, source, line=1, first_number=1)
    # Only the footer shows that no rows were lost. Without it, the join must compare the protein's length.
    is_footer = _FOOTER.match(remainder) or "K Lambda".startswith(" ".join(remainder.split()))
    if not is_footer:
        raise _describe_invalid_row(text, remainder, len(sequence), source, 1)
    if "Last position-specific" in remainder:
        raise InputError("it holds more than one PSSM", source=source, hint="give each protein a file of its own")
    return Track(source, derive_candidate_ids(source), sequence, arrays)


def read_mmseqs(text: str, source: str, line: int = 1) -> list[Track]:
    """Read MMseqs2's profiles, which have a consensus in place of the query and a database key in place of its id.

    Parameters
    ----------
    text : str
        Complete profiles.
    source : str
        The file's name in messages.
    line : int, default 1
        The number of the first line.

    Returns
    -------
    list of Track
    """
    title, *parts = text.split(_MMSEQS_START)
    line += title.count("\n")
    names = derive_candidate_ids(source) if len(parts) == 1 and line == 1 else ()
    tracks = []
    for part in parts:
        key = re.match(r" +([0-9]{1,18})\s", part)
        if not key:
            raise InputError("the profile has no number", source=source, line=line)
        consensus, arrays, remainder = _read_matrix(part, source, line, first_number=0)
        if remainder.strip():
            raise _describe_invalid_row(part, remainder, len(consensus), source, line)
        tracks.append(Track(source, names, consensus, arrays, line, rank=1, position=int(key[1])))
        line += part.count("\n")
    return tracks


def _read_matrix(text: str, source: str, line: int, first_number: int) -> _Matrix:
    header = _COLUMN_HEADER.search(text, 0, 4096)
    columns = "".join(header[1].split()) if header else ""
    if not header or set(columns) != set(PSSM_COLUMNS) or columns[20:] not in ("", columns[:20]):
        cause = "it is truncated or is no PSSM: the row of 20 amino acids is missing" if text.strip() else "it is empty"
        raise InputError(cause, source=source, line=line)
    data = np.frombuffer(text.encode("ascii", "replace") + b"\n", np.uint8)
    max_rows = min(len(data) // (2 * len(columns)), MAX_RESIDUES) + 1
    letters = np.empty(max_rows, np.uint8)
    values = np.empty((max_rows, len(columns)), np.int8)
    row_count, end = _scan_rows(data, header.end(), first_number, letters, values)
    if row_count > MAX_RESIDUES:
        raise InputError(f"it has more rows than the limit of {MAX_RESIDUES:,}", source=source, line=line)
    if not row_count:
        raise _describe_invalid_row(text, text[end:], 0, source, line)
    matrices = values[:row_count].reshape(row_count, -1, 20).swapaxes(0, 1)
    if columns[:20] != PSSM_COLUMNS:
        matrices = matrices[..., [columns.index(letter) for letter in PSSM_COLUMNS]]
    scores = matrices[0].copy()
    percentages = matrices[1].astype(np.uint8) if len(matrices) == 2 else compute_percentages(scores)
    if percentages.max() > 100:
        row = int(percentages.max(axis=1).argmax())
        raise InputError(f"row {row + 1} has a percentage outside 0 to 100", source=source)
    sequence = letters[:row_count].tobytes().upper().replace(b"*", b"X").replace(b"-", b"X")
    return _Matrix(sequence, {"scores": scores, "percentages": percentages}, text[end:])


def _describe_invalid_row(text: str, remainder: str, valid_row_count: int, source: str, line: int) -> InputError:
    line += text.count("\n", 0, len(text) - len(remainder.lstrip()))
    row, _, later_rows = remainder.strip().partition("\n")
    if not later_rows:
        cause = f"the PSSM is truncated in row {valid_row_count + 1}"
        return InputError(cause, source=source, line=line, hint="compute it again")
    cause = f"expected row {valid_row_count + 1} of the PSSM, not {' '.join(row.split())[:60]!r}"
    return InputError(cause, source=source, line=line)


@kernel()
def _scan_rows(data: Any, start: int, first_number: int, letters: Any, values: Any) -> tuple[int, int]:
    """Parse rows of a number, a letter and scores, up to the first invalid one. Return their count and their end.

    ``data`` must end in a line break. Unsigned indices avoid numba's check for negative ones.
    """
    one = np.uint64(1)
    size = np.uint64(len(data))
    index = np.uint64(start)
    for row in range(len(letters)):
        row_start = int(np.int64(index))
        while index < size and data[index] <= _SPACE:
            index += one
        if index == size:
            return row, row_start
        number = 0
        while _ZERO <= data[index] <= _NINE and number < 1 << 30:
            number = 10 * number + data[index] - _ZERO
            index += one
        while data[index] == _SPACE or data[index] == _TAB:
            index += one
        letter = data[index]
        is_residue = _LOWER_A <= letter | _LOWER_CASE_BIT <= _LOWER_Z or letter in (_STOP, _MINUS)
        if number != row + first_number or not is_residue:
            return row, row_start
        letters[row] = letter
        index += one
        for column in range(values.shape[1]):
            while data[index] == _SPACE or data[index] == _TAB:
                index += one
            is_negative = data[index] == _MINUS
            index += np.uint64(is_negative)
            value = int(data[index]) - _ZERO
            if not 0 <= value <= 9:
                return row, row_start
            index += one
            while _ZERO <= data[index] <= _NINE:
                value = min(10 * value + data[index] - _ZERO, 127)
                index += one
            values[row, column] = -value if is_negative else value
        if data[index] > _SPACE:
            return row, row_start
        while data[index] != _NEWLINE:
            index += one
    return len(letters), int(np.int64(index))
