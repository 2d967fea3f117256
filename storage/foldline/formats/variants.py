"""Amino-acid substitutions such as ``A24G:L31P``, applied to a wild-type sequence."""

import re

from foldline.formats.peptide_notation import THREE_LETTER_CODES
from foldline.schemas.errors import InputError

_WILD_TYPE = re.compile(r"_?wt|wild[ _-]?type|p\.\(?=\)?", re.IGNORECASE)
_SEPARATORS = re.compile(r"[\s:;,/+|_]+|(?<=[A-Za-z])-(?=[A-Z])")
_CHANGE = re.compile(r"([A-Z](?:[a-z]{2})?)([0-9]{1,6})([A-Z](?:[a-z]{2})?|[=*-]|del|dup|fs.*|ins.*|delins.*)")


def is_variant(text: str) -> bool:
    """Return whether text names a variant, or the wild type.

    Examples
    --------
    >>> is_variant("A24G:L31P"), is_variant("p.Ala24Gly"), is_variant("WT"), is_variant("P69905")
    (True, True, True, False)
    """
    return bool(_WILD_TYPE.fullmatch(text)) or all(map(_CHANGE.fullmatch, _split_changes(text)))


def apply_variant(wild_type: bytes, variant: str) -> bytes:
    """Apply substitutions to a sequence.

    Parameters
    ----------
    wild_type : bytes
        Upper-case letters.
    variant : str
        Substitutions in one-letter or HGVS three-letter notation, with positions from 1; or ``WT``.

    Returns
    -------
    bytes

    Raises
    ------
    InputError
        If a change is no substitution, or contradicts the wild type.

    Examples
    --------
    >>> apply_variant(b"MKVL", "K2A:L4P"), apply_variant(b"MKVL", "p.[Lys2Ala;Val3=]")
    (b'MAVP', b'MAVL')
    """
    if _WILD_TYPE.fullmatch(variant):
        return wild_type
    sequence = bytearray(wild_type)
    positions = set()
    for change in _split_changes(variant):
        match = _CHANGE.fullmatch(change)
        if not match:
            raise InputError(
                f"{variant[:60]!r} is not a variant", hint="write it as A24G:L31P, or WT for the wild type"
            )
        original = THREE_LETTER_CODES.get(match[1].upper(), match[1])
        position = int(match[2])
        replacement = original if match[3] == "=" else THREE_LETTER_CODES.get(match[3].upper(), match[3])
        if not re.fullmatch("[A-Z]", replacement):
            raise InputError(f"{change} is not a substitution", hint="give stops and indels as complete sequences")
        if not 1 <= position <= len(wild_type):
            raise InputError(f"{change} is outside the wild type's positions 1 to {len(wild_type):,}")
        if chr(wild_type[position - 1]) != original:
            cause = f"{change} contradicts the wild type, which has {chr(wild_type[position - 1])} at {position}"
            raise InputError(cause, hint="positions count from 1")
        if position in positions:
            raise InputError(f"{variant[:60]!r} changes position {position} twice")
        positions.add(position)
        sequence[position - 1] = ord(replacement)
    return bytes(sequence)


def _split_changes(variant: str) -> list[str]:
    return [change.removeprefix("p.").strip("[]()") for change in _SEPARATORS.split(variant.strip())]
