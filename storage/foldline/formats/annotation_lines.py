"""Per-residue annotation lines that follow the sequence in a FASTA record, as in three-line FASTA."""

import re
from itertools import accumulate, groupby

from foldline.schemas.alphabets import SS8

MIN_ANNOTATED_LENGTH = 5
MAX_ANNOTATION_SYMBOLS = 12

_ALPHABETS = [
    frozenset(letters + "-._?")
    for letters in (
        "HGIEBTSCLPX",  # secondary structure
        "IOMSLTPBHU",  # signal peptides and membrane topology
        "DOX",  # disorder
    )
]
_NOT_LETTER = re.compile(r"[^A-Za-z]")


def split_annotations(body: str) -> tuple[str, list[str]]:
    """Separate a record's sequence from annotation strings of the same length.

    Parameters
    ----------
    body : str
        The lines below a FASTA header. The sequence and each annotation may be wrapped.

    Returns
    -------
    sequence : str
        The lines of the sequence; all of ``body`` if it has no annotation.
    annotations : list of str

    Examples
    --------
    >>> split_annotations("MKVLAAGW\\nCCHHHHCC\\n")
    ('MKVLAAGW', ['CCHHHHCC'])
    """
    lines = ["".join(line.split()) for line in body.split("\n") if line.strip()]
    if len(lines) < 2:
        return body, []
    ends = list(accumulate(map(len, lines)))
    text = "".join(lines)
    for part_count in (2, 3, 4):
        length, remainder = divmod(len(text), part_count)
        if remainder or length < MIN_ANNOTATED_LENGTH or not set(range(length, len(text), length)) <= set(ends):
            continue
        sequence, *annotations = (text[start : start + length] for start in range(0, len(text), length))
        if all(map(is_annotation, annotations)) and not _NOT_LETTER.search(sequence) and not is_annotation(sequence):
            return "\n".join(lines[: ends.index(length) + 1]), annotations
    return body, []


def is_secondary_structure(text: str) -> bool:
    """Return whether a string is DSSP states, although their letters are also amino acids.

    Examples
    --------
    >>> is_secondary_structure("CCCHHHHHHHHTTCCEEEEECC"), is_secondary_structure("HHHHHHEEEEEEGGGGSGGGGS")
    (True, False)
    """
    symbols = set(text)
    has_states = len(text) >= 20 and "CC" in text and ("HHH" in text or "EEE" in text) and symbols <= set(SS8 + "?")
    return has_states and 2 * sum(1 for _ in groupby(text)) <= len(text)


def is_annotation(text: str) -> bool:
    """Return whether a string consists of per-residue states: few symbols, in runs.

    Parameters
    ----------
    text : str
        A string without spaces.

    Returns
    -------
    bool
    """
    symbols = set(text.upper())
    if len(symbols) > MAX_ANNOTATION_SYMBOLS:
        return False
    run_count = sum(1 for _ in groupby(text))
    if any(symbols <= alphabet for alphabet in _ALPHABETS):
        return run_count <= 0.75 * len(text) or symbols <= set("HEC")
    if 2 * len(_NOT_LETTER.findall(text)) > len(text):
        return True
    return len(text) >= 10 and len(symbols) <= 8 and 3 * run_count <= len(text)
