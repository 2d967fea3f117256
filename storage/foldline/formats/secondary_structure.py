"""Predicted secondary structure from PSIPRED, S4PRED, SPINE-X, SPIDER and NetSurfP, in ``SS3`` order."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from foldline.formats.io.documents import Block
from foldline.formats.tracks import Track, derive_candidate_ids
from foldline.schemas.alphabets import SS3
from foldline.schemas.errors import InputError

_BANNER = "# PSIPRED"
_DATA_ROW = re.compile(r"^[ \t]*[0-9]+[ \t]+\S[ \t]", re.MULTILINE)
_PROBABILITY_COLUMN = re.compile(r"(?:p_|p\(|p\(3-|q3\(|p\[q3_)([hec])[)\]]?")
_PSIPRED_COLUMNS = ("n", "aa", "ss", "p_c", "p_h", "p_e")


def read_vertical(block: Block) -> Iterator[Track]:
    """Read tables with a row per residue.

    Parameters
    ----------
    block : Block
        One or more tables. A header names the columns; without one they are PSIPRED's.

    Yields
    ------
    Track
    """
    for section, names in _iter_sections(block):
        header, body = _split_header(section)
        cells = body.text.split()
        try:
            sequence, probabilities = _parse_cells(header, cells)
        except ValueError:
            raise _describe_invalid_row(header, body) from None
        # PSIPRED's first pass (.ss) has no banner, and ranks below its second (.ss2).
        rank = int(header is _PSIPRED_COLUMNS and not section.text.startswith("#"))
        row_ids = cells[:: len(header)] if header[0] == "id" else [""] * len(sequence)
        start = 0
        for record_id, rows in groupby(row_ids):
            stop = start + len(list(rows))
            chain_names = (record_id.lstrip(">"),) if record_id else names
            yield Track(block.source, chain_names, sequence[start:stop], {"ss": probabilities[start:stop]}, rank=rank)
            start = stop


def read_horizontal(block: Block) -> Iterator[Track]:
    """Read PSIPRED's ``.horiz`` format.

    The confidence digit is ten times the margin of the most probable state. The other two states get equal
    probabilities.

    Parameters
    ----------
    block : Block
        One or more predictions.

    Yields
    ------
    Track
    """
    for section, names in _iter_sections(block):
        confidence = _join_rows(section.text, "Conf")
        states = _join_rows(section.text, "Pred")
        sequence = _join_rows(section.text, "AA")
        if not len(confidence) == len(states) == len(sequence):
            cause = "its Conf, Pred and AA lines differ in length, so it is truncated"
            raise InputError(cause, source=block.source, line=section.line)
        if not re.fullmatch(r"[0-9]+ [HEC]+ [A-Za-z*]+", f"{confidence} {states} {sequence}"):
            cause = "Conf must hold digits, Pred the letters H, E and C, and AA residues"
            raise InputError(cause, source=block.source, line=section.line)
        margin = (np.frombuffer(confidence.encode(), np.uint8)[:, None] - ord("0") + 0.5) / 10
        one_hot = np.frombuffer(states.encode(), np.uint8)[:, None] == np.frombuffer(SS3.encode(), np.uint8)
        probabilities = ((1 - margin) / 3 + margin * one_hot).astype(np.float32)
        yield Track(block.source, names, sequence.upper().replace("*", "X").encode(), {"ss": probabilities}, rank=2)


def _join_rows(text: str, row_name: str) -> str:
    return "".join(re.findall(rf"^[ \t]*{row_name}: *(\S*)", text, re.MULTILINE))


def _iter_sections(block: Block) -> Iterator[tuple[Block, tuple[str, ...]]]:
    """Yield each protein's text and candidate ids. S4PRED writes many proteins to one file, without names."""
    title, *parts = block.text.split(_BANNER)
    names = derive_candidate_ids(block.source) if len(parts) < 2 and block.line == 1 else ()
    line = block.line + (title.count("\n") if parts else 0)
    for text in [_BANNER + part for part in parts] or [title]:
        yield Block(block.source, text, line), names
        line += text.count("\n")


def _split_header(section: Block) -> tuple[Sequence[str], Block]:
    text = section.text.replace(",", " , ")  # commas stay as cells, so that an empty cell is detected
    first_row = _DATA_ROW.search(text)
    header: Sequence[str] = _PSIPRED_COLUMNS
    body_start = first_row.start() if first_row else len(text)
    for line in re.finditer(r".+", text[:body_start]):
        cells = line[0].lower().split()
        if any(map(_PROBABILITY_COLUMN.fullmatch, cells)):
            if cells[0] == ",":
                cells.insert(0, "n")
            elif cells[:2] == ["#", "index"]:
                del cells[0]
            header = cells
            body_start = line.end()
            break
    if not text[body_start:].strip():
        raise InputError("it holds no rows of predicted structure", source=section.source, line=section.line)
    return header, Block(section.source, text[body_start:], section.line + text.count("\n", 0, body_start))


def _parse_cells(header: Sequence[str], cells: list[str]) -> tuple[bytes, NDArray[np.float32]]:
    matches = enumerate(map(_PROBABILITY_COLUMN.fullmatch, header))
    state_columns = {match[1].upper(): index for index, match in matches if match}
    residue_column = next((index for index, name in enumerate(header) if name in ("aa", "seq", "residue")), None)
    if len(state_columns) != 3 or residue_column is None:
        raise ValueError("the header must name the residue and the probabilities of H, E and C")
    width = len(header)
    if len(cells) % width:
        raise ValueError(f"the row has {len(cells)} fields, not {width}: the file is truncated or of another format")
    sequence = "".join(cells[residue_column::width]).encode("ascii", "replace").upper().replace(b"*", b"X")
    with suppress(ValueError):
        values = np.array([list(map(float, cells[state_columns[state] :: width])) for state in SS3]).T
        if sequence.isalpha() and len(sequence) == len(values) and values.min() >= 0 and values.max() <= 1.001:
            return sequence, values.astype(np.float32, order="C")
    raise ValueError("the row must hold a residue and three probabilities from 0 to 1")


def _describe_invalid_row(header: Sequence[str], body: Block) -> InputError:
    for line, text in enumerate(body.text.split("\n"), body.line):
        try:
            if text.strip():
                _parse_cells(header, text.split())
        except ValueError as error:
            return InputError(str(error), source=body.source, line=line)
    raise AssertionError("an invalid table must have an invalid row")
