"""HH-suite's hidden Markov models (``.hhm``), whose match emissions are a profile."""

import re
from collections.abc import Iterator

import numpy as np

from foldline.formats.frequencies import compute_profile
from foldline.formats.io.documents import Block
from foldline.formats.tracks import Track, derive_candidate_ids
from foldline.schemas.alphabets import PSSM_COLUMNS
from foldline.schemas.errors import InputError

_NUMBER = r"[ \t]+(?:\*|[0-9]{1,6})"
_MATCH_STATE = re.compile(
    rf"^([A-Za-z-]) +[0-9]+((?:{_NUMBER}){{20}})[ \t0-9]*\n(?:{_NUMBER}){{7}}({_NUMBER})", re.MULTILINE
)


def read_hhm(block: Block) -> Iterator[Track]:
    """Read HHM models as profiles.

    An emission is -1000 log2 of a frequency, and ``*`` is zero. Each state's diversity (Neff) sets its pseudocounts.

    Parameters
    ----------
    block : Block
        One or more models.

    Yields
    ------
    Track
    """
    models = block.text.split("\nHHsearch")
    names = derive_candidate_ids(block.source) if len(models) == 1 and block.line == 1 else ()
    for text in models:
        name = _find_field(text, "NAME")
        length = _find_field(text, "LENG")
        table_header = _find_field(text, "HMM")
        column_order = table_header[1].split() if table_header else []
        if not (name and length and table_header and sorted(column_order) == sorted(PSSM_COLUMNS)):
            cause = "it is truncated or is no HHM: NAME, LENG or the HMM table is missing"
            raise InputError(cause, source=block.source)
        states = _MATCH_STATE.findall(text, table_header.end())
        if not states or length[1].split()[:1] != [str(len(states))]:
            cause = f"it is truncated or corrupt: it has {len(states)} match states, and LENG is {length[1][:20]!r}"
            raise InputError(cause, source=block.source)
        letters, emissions, diversities = zip(*states, strict=True)
        bits = np.array(" ".join(emissions).replace("*", "inf").split(), float).reshape(-1, 20) / 1000
        frequencies = np.exp2(-bits[:, [column_order.index(letter) for letter in PSSM_COLUMNS]])
        diversity = np.array(" ".join(diversities).replace("*", "0").split(), float) / 1000
        sequence = "".join(letters).upper().replace("-", "X").encode()
        profile = compute_profile(frequencies, diversity)
        yield Track(block.source, names, sequence, profile, rank=2, shared_name=name[1].partition(" ")[0])


def _find_field(text: str, key: str) -> re.Match[str] | None:
    return re.search(rf"^{key}[ \t]+(.*)", text, re.MULTILINE)
