"""Peptides as chemists write them: three-letter codes and end groups."""

import re
from collections import Counter

from foldline.schemas.errors import InputError

THREE_LETTER_CODES = dict(
    zip(
        "ALA CYS ASP GLU PHE GLY HIS ILE LYS LEU MET ASN PRO GLN ARG SER THR VAL TRP TYR "  # noqa: SIM905
        "SEC PYL ASX GLX XLE XAA".split(),
        "ACDEFGHIKLMNPQRSTVWYUOBZJX",
        strict=True,
    )
)
"""Written out because importing Biopython's table would slow the start of every command."""

_MIN_DISTINCT_CODES = 4
_MAX_GROUP_LENGTH = 12
_DASH = r"\s*[-\u2010-\u2015]\s*"
_UNAMBIGUOUS_N_GROUP = re.compile(
    rf"(H[2₂]N|NH[2₂]|Ac|[Aa]cetyl|Fmoc|Boc|[Bb]iotin(yl)?|[Ff]ormyl|Myr|Pal){_DASH}|Ac(?=[A-Z]{{3}})"
)
_AMBIGUOUS_N_GROUP = re.compile(rf"(H|AC|ACE){_DASH}")  # also residues before an alignment gap
_C_GROUP = re.compile(rf"{_DASH}(OH|COOH|(CO)?NH[2₂]|[Aa]mide|AMIDE|acid|OMe|NMe)$|\s?(CO)?NH[2₂]$|(?<=[A-Z])\s?amide$")
_OTHER_GROUP = re.compile(r"([A-Z][a-z]{2,}|pGlu|FITC|TAMRA)-[A-Z]{2,}$|[A-Z]{2,}-([A-Z][a-z]{2,}|pNA)$")
_FLANKED_PEPTIDE = re.compile(r"[A-Z-]\.[A-Z]{4,}\.[A-Z-]")
_SEPARATORS = re.compile(r"[\s.,\u2010-\u2015-]+")
_CAPITALIZED_CODE = re.compile("|".join(code.capitalize() for code in THREE_LETTER_CODES))


def convert_notation(text: str, notices: Counter[str]) -> str:
    """Remove a peptide's end groups and convert three-letter codes.

    Parameters
    ----------
    text : str
        A sequence as typed.
    notices : Counter of str
        Receives a count for each conversion.

    Returns
    -------
    str
        One-letter codes, or ``text`` itself if it uses neither notation.

    Examples
    --------
    >>> convert_notation("H-Gly-Leu-Phe-NH2", Counter())
    'GLF'
    """
    original = text.strip()
    group = _C_GROUP.search(original, max(len(original) - _MAX_GROUP_LENGTH, 0))
    peptide = original[: group.start()] if group else original
    group = _UNAMBIGUOUS_N_GROUP.match(peptide)
    if not group:
        group = _AMBIGUOUS_N_GROUP.match(peptide)
        if group and peptide == original and not _decode_three_letter_codes(peptide[group.end() :]):
            group = None
    if group:
        peptide = peptide[group.end() :]
    decoded = _decode_three_letter_codes(peptide)
    if not decoded:
        _check_unsupported_notation(peptide)
    if peptide != original:
        notices["Sequences whose end groups, such as Ac- or -NH2, were removed"] += 1
    if decoded:
        notices["Sequences converted from three-letter codes"] += 1
    return decoded or (text if peptide == original else peptide)


def _decode_three_letter_codes(text: str) -> str | None:
    """Decode text that consists of three-letter codes and is not also a plausible one-letter sequence."""
    first_letters = _SEPARATORS.sub("", text[:30]).upper().rstrip("*")
    if first_letters[:3] not in THREE_LETTER_CODES or first_letters[3:6] not in ("", *THREE_LETTER_CODES):
        return None
    words = _SEPARATORS.split(text.rstrip("*. "))
    letters = "".join(words)
    codes = [letters[start : start + 3] for start in range(0, len(letters), 3)]
    if not all(code.upper() in THREE_LETTER_CODES for code in codes):
        return None
    is_capitalized = all(code.istitle() for code in codes)
    is_separated = len(words) == len(codes) > 1 and all(len(word) == 3 for word in words)
    has_rare_letters = len(codes) > 1 and re.search("[OU]", letters.upper()) is not None
    if is_capitalized or is_separated or has_rare_letters or len(set(codes)) >= _MIN_DISTINCT_CODES:
        return "".join(THREE_LETTER_CODES[code.upper()] for code in codes)
    return None


def _check_unsupported_notation(text: str) -> None:
    words = _SEPARATORS.split(text)
    unknown_words = [word for word in words if word.upper() not in THREE_LETTER_CODES]
    code_count = max(len(words) - len(unknown_words), len(_CAPITALIZED_CODE.findall(text)))
    if code_count >= 2 and 6 * code_count >= len("".join(words)):
        unknown = _CAPITALIZED_CODE.sub("", next(filter(None, unknown_words), text))
        raise InputError(f"{unknown[:20]!r} is not the three-letter code of a standard residue")
    group = _OTHER_GROUP.match(text)
    if group:
        raise InputError(f"{group[1] or group[2]!r} is a chemical group, not residues", hint="remove it")
    if _FLANKED_PEPTIDE.fullmatch(text):
        raise InputError(
            f"{text[:60]!r} is a peptide with its flanking residues", hint="keep the part between the dots"
        )
