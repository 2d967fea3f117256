"""DSSP's classic output (Kabsch and Sander 1983), as ``mkdssp --output-format dssp`` still writes it."""

import re
from collections.abc import Iterator

import numpy as np

from foldline.formats.io.documents import Block
from foldline.formats.state_strings import normalize_states
from foldline.formats.tracks import Track, derive_candidate_ids
from foldline.schemas.errors import InputError

TABLE_START = "  #  RESIDUE AA STRUCTURE"

_ROW = re.compile(
    r"[ 0-9]{5}(?P<number> *-?[0-9]+)(?<=^.{10}).(?P<chain>.) (?P<residue>[A-Za-z])  (?P<state>[HGIEBTSP ]).{17}"
)
_RESIDUE_TOTAL = re.compile(r"^ *([0-9]{1,5})[ 0-9]*TOTAL NUMBER OF RESIDUES", re.MULTILINE)
_LONG_CHAIN_ID_COLUMNS = slice(149, 163)

_Residue = tuple[int, str, str]
"""A consecutive number, the residue's letter and its state."""


def read_dssp(block: Block) -> Iterator[Track]:
    """Read a DSSP file.

    Parameters
    ----------
    block : Block
        The complete file.

    Yields
    ------
    Track
        One for each chain, whose candidate ids join the file's name and the chain's.
    """
    head, separator, table = block.text.partition(TABLE_START)
    if not separator:
        hint = "run mkdssp with --output-format dssp"
        raise InputError("it is truncated or is no DSSP file: its table is missing", source=block.source, hint=hint)
    chains = _parse_table(Block(block.source, table.partition("\n")[2], block.line + head.count("\n") + 1))
    residue_count = sum(map(len, chains.values()))
    declared_total = _RESIDUE_TOTAL.search(head)
    if not residue_count or (declared_total and residue_count < int(declared_total[1])):
        raise InputError(f"it is truncated after {residue_count:,} residues", source=block.source)

    stems = derive_candidate_ids(block.source)
    for chain_id, residues in chains.items():
        numbers, letters, states = zip(*residues, strict=True)
        names = tuple(stem + joiner + chain_id for stem in stems for joiner in ("", "_", ":", "."))
        yield Track(
            block.source,
            (*names, *stems) if len(chains) == 1 else names,
            re.sub("[a-z]", "C", "".join(letters)).encode(),  # a lower-case letter is a bridged cysteine
            {"dssp": np.frombuffer(normalize_states("".join(states).replace(" ", "C")).encode(), np.uint8)},
            rank=-len(residues),  # where a file's name matches several of its chains, the longest is meant
            numbers=np.array(numbers),
            shared_name=stems[-1],
        )


def _parse_table(table: Block) -> dict[str, list[_Residue]]:
    chains: dict[str, list[_Residue]] = {}
    number = 0
    previous_author_number = 0
    follows_break = False
    for line, text in enumerate(table.text.split("\n"), table.line):
        if not text.strip():
            continue
        if text[13:14] == "!":
            follows_break = True
            continue
        row = _ROW.match(text)
        if not row:
            raise InputError("the row is truncated or is not DSSP's", source=table.source, line=line)
        # The authors' numbers can skip or repeat, so they serve only to estimate the size of a chain break.
        author_number = int(row["number"])
        number += max(author_number - previous_author_number, 2) if follows_break else 1
        previous_author_number = author_number
        follows_break = False
        chain_id = row["chain"].strip()
        if chain_id == ">":
            chain_id = (text[_LONG_CHAIN_ID_COLUMNS].split() or [chain_id])[-1]
        chains.setdefault(chain_id, []).append((number, row["residue"], row["state"]))
    return chains
