"""Secondary structure as a string with a letter per residue."""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Literal

import numpy as np

from foldline.formats.fasta import split_records
from foldline.formats.io.documents import Block
from foldline.formats.tables import Table
from foldline.formats.tracks import Track, derive_candidate_ids
from foldline.schemas.alphabets import SS3, SS8, SS8_TO_SS3, UNSCORED
from foldline.schemas.errors import InputError

StateKind = Literal["ss", "dssp"]

_SYNONYMS = str.maketrans("LP-~._X", "CCCCCC" + UNSCORED)  # P is polyproline, which older DSSP calls coil
_INVALID_STATE = {"ss": re.compile(f"[^{SS8}]"), "dssp": re.compile(f"[^{SS8}{UNSCORED}]")}
_PDB_RECORD_ID = re.compile(r"(\w+):(\w+):(sequence|secstr|disorder)")


def normalize_states(text: str) -> str:
    """Convert programs' spellings of states to the letters of ``SS8``.

    Examples
    --------
    >>> normalize_states("hh-L PX")
    'HHCCC?'
    """
    return "".join(text.split()).encode("ascii", "xmlcharrefreplace").decode().upper().translate(_SYNONYMS)


def starts_with_states(text: str) -> bool:
    """Return whether the first record of FASTA-style text is a string of states, or ends in one."""
    record = next(split_records(Block("", text)), None)
    if record is None:
        return False
    states = normalize_states(record.body)
    ends_in_states = bool(states) and not _INVALID_STATE["dssp"].search(states, len(states) // 2)
    return ends_in_states or record.id.endswith(":sequence")


def read_state_strings(block: Block, kind: StateKind) -> Iterator[Track | InputError]:
    """Read FASTA-style strings, or one bare string in a file that is named for its protein.

    Parameters
    ----------
    block : Block
        Complete records. Each string may follow its sequence, as in S4PRED's output.
    kind : {"ss", "dssp"}
        Whether the states are predicted, and become probabilities of 0 and 1, or true.

    Yields
    ------
    Track or InputError
    """
    for record_id, description, body, line in split_records(block):
        names = (record_id,) if record_id else derive_candidate_ids(block.source)
        if description:
            names = (f"{record_id} {description}", record_id)
        pdb_record = _PDB_RECORD_ID.fullmatch(record_id)
        if pdb_record:
            if pdb_record[3] != "secstr":
                continue
            names = tuple(pdb_record[1] + separator + pdb_record[2] for separator in ("", "_", ":"))
            body = body.replace(" ", "C")  # in the PDB's ss.txt, a space is coil
        try:
            yield _build_track(body, kind, block.source, names, line)
        except InputError as error:
            yield error.with_traceback(None)


def read_state_column(table: Table, kind: StateKind) -> Iterator[Track | InputError]:
    """Read the one column of a table that holds strings of states.

    Parameters
    ----------
    table : Table
        A batch of rows.
    kind : {"ss", "dssp"}
        Whether the states are predicted or true.

    Yields
    ------
    Track or InputError
    """
    id_column = table.find_id_column()
    columns = [
        cells
        for cells in table.get_other_columns(id_column).values()
        if max(map(len, cells), default=0) > 1 and not _INVALID_STATE[kind].search(normalize_states("".join(cells)))
    ]
    if len(columns) != 1:
        cause = f"it has {len(columns)} columns that hold only states of secondary structure, and needs one"
        raise InputError(cause, source=table.source, line=next(iter(table.lines), None))
    yield from table.errors
    for record_id, text, line in zip(table.columns[id_column], columns[0], table.lines, strict=True):
        if text:
            yield _build_track(text, kind, table.source, (record_id,), line)


def _build_track(text: str, kind: StateKind, source: str, names: tuple[str, ...], line: int) -> Track:
    letters = "".join(text.split())
    states = normalize_states(text)
    sequence = None
    invalid_state = _INVALID_STATE[kind].search(states)
    if invalid_state:
        length, remainder = divmod(len(states), 2)
        if remainder or _INVALID_STATE[kind].search(states, length) or not _starts_with_sequence(text, length):
            cause = f"{letters[invalid_state.start()]!r} is not a state of secondary structure"
            raise InputError(cause, source=source, line=line, record=names[-1], hint=f"use {SS3} or {SS8}")
        sequence = letters[:length].upper().encode()
        states = states[length:]
    if kind == "dssp":
        return Track(source, names, sequence, {"dssp": np.frombuffer(states.encode(), np.uint8)}, line, rank=1)
    codes = np.frombuffer(states.translate(SS8_TO_SS3).encode(), np.uint8)
    one_hot = codes[:, None] == np.frombuffer(SS3.encode(), np.uint8)
    return Track(source, names, sequence, {"ss": one_hot.astype(np.float32)}, line, rank=3)


def _starts_with_sequence(text: str, length: int) -> bool:
    """Return whether the first lines of ``text`` hold exactly ``length`` letters."""
    lines = ["".join(line.split()) for line in text.split("\n")]
    return length in accumulate(map(len, lines)) and re.fullmatch("[A-Za-z]+", "".join(lines)[:length]) is not None
