"""The one rule that turns typed text into a protein sequence, or rejects it."""

import re
import string
from collections import Counter
from dataclasses import dataclass

from foldline.formats.peptide_notation import THREE_LETTER_CODES, convert_notation
from foldline.schemas.alphabets import AMINO_ACIDS, MAX_RESIDUES
from foldline.schemas.errors import InputError

MAX_SHORT_PEPTIDE_LENGTH = 5


def _make_letter_table(letters: str) -> bytes:
    """Build a translation table that maps ``letters`` to upper case, and every other byte to zero."""
    return bytes(byte if chr(byte) in letters else 0 for byte in range(256)).upper()


_COMMON_UPPER_CASE = _make_letter_table(AMINO_ACIDS + "XZ")
_COMMON_LOWER_CASE = _make_letter_table(AMINO_ACIDS.lower() + "xzX")  # ASTRAL marks a chain break with X
_ALL_UPPER_CASE = _make_letter_table(string.ascii_uppercase)
_ALL_LOWER_CASE = _make_letter_table(string.ascii_lowercase)
_MAX_WORD_LENGTH = 20
_MAX_MISSING_WORD_LENGTH = len("missing")
_CODE_PREFIXES = frozenset(code.encode() for code in THREE_LETTER_CODES)
_NUCLEOTIDES = b"ACGTUN"
_NUCLEOTIDES_AND_UNKNOWN = _NUCLEOTIDES + b"X"
_INVISIBLE = "\u200b\ufeff\x1a"

_NOT_RESIDUE = re.compile(rf"[^A-Za-z*.~\s{_INVISIBLE}-]")
_RARE_LETTER = re.compile("[BJOUbjou]")  # common in words, but not in proteins
_CAPITALIZED_WORD = re.compile(r"[A-Z][a-z]+")
_MISSING_VALUE = re.compile(
    r"\W*(n[/.]?[ad]|nan|null|nil|none|unknown|undefined|missing|empty|deleted|obsolete|tbd|true|false|error|value|ref"
    r"|(no|missing|unknown) (protein |peptide )?(sequence|data|translation)( available| found)?"
    r"|(sequence )?(unavailable|missing|not (available|found|applicable|determined)))\W*",
    re.IGNORECASE,
)
_NUCLEIC_HEADER = re.compile(
    r"\bmol:na\b|(?<![a-z])([cgmrt]|nc|mi|si|ss|ds)?[DR]NA\b(?![- ](binding|polymerase))|\b5'-"
    r"| (cds|cdna|dna|ncrna)[ :]|\[gbkey=CDS\]|\bprimer\b"
)
_LEADING_NUMBER = re.compile(r"\s*([0-9]{1,6})\s+(?=[A-Za-z])")
_TRAILING_NUMBER = re.compile(r"(?<=[A-Za-z*\s])\s([0-9]{1,6})\s*$")
_RULER = re.compile(r"\s*(1\s+)?([1-9][0-9]{0,4}[05]\s+|5\s+)*([1-9][0-9]{0,4}[05]|5|1)\s*")
_FLAT_FILE_MARKER = re.compile(r"\s*(ORIGIN|//)\s*")


@dataclass(frozen=True)
class SequenceContext:
    """What the rest of a file, or the user, says about ambiguous text.

    Attributes
    ----------
    is_protein : bool
        Accept a sequence that looks like a nucleic acid.
    is_aligned : bool
        The file is an alignment, so that a dot is a gap and not a stop codon.
    allows_short_peptides : bool
        ``NA`` and ``NAN`` are peptides and not missing values.
    """

    is_protein: bool = False
    is_aligned: bool = False
    allows_short_peptides: bool = True


def parse_plain_sequence(text: str) -> bytes | None:
    """Convert text that needs no interpretation: residues in one case, on any number of lines.

    This is the fast path of :func:`parse_sequence`.

    Parameters
    ----------
    text : str
        A sequence as typed.

    Returns
    -------
    bytes or None
        Upper-case letters, or None if the text needs :func:`parse_sequence`.
    """
    data = text.encode("ascii", "replace")
    is_lower_case = text >= "a"
    sequence = data.translate(_COMMON_LOWER_CASE if is_lower_case else _COMMON_UPPER_CASE, b"\n")
    if 0 in sequence:
        # Rare letters may be a word's, unless the first line is longer than words are.
        data = data.rstrip(b"*\n ")
        sequence = data.translate(_ALL_LOWER_CASE if is_lower_case else _ALL_UPPER_CASE, b"\n")
        if 0 in sequence or len(data) <= _MAX_WORD_LENGTH or b"\n" in data[: _MAX_WORD_LENGTH + 1]:
            return None
    elif is_lower_case and len(sequence) <= _MAX_MISSING_WORD_LENGTH:
        return None
    if (
        3 < len(sequence) <= MAX_RESIDUES
        and len(sequence[:10].translate(None, _NUCLEOTIDES_AND_UNKNOWN)) > 2
        and (sequence[:3] not in _CODE_PREFIXES or sequence[3:6] not in _CODE_PREFIXES)
    ):
        return sequence
    return None


def parse_sequence(
    text: str,
    context: SequenceContext = SequenceContext(),
    notices: Counter[str] | None = None,
    header: str = "",
    first_line: int | None = None,
) -> bytes:
    """Convert typed text to a protein sequence.

    Letters become upper case. Spaces, gaps, line numbers, end groups and a final stop are removed. An inner stop
    becomes ``X``.

    Parameters
    ----------
    text : str
        A sequence as typed.
    context : SequenceContext, optional
        How to read ambiguous text.
    notices : Counter of str, optional
        Receives a count for each interpretation that the user should be told of.
    header : str, optional
        The record's id and description, which may mark it as a nucleic acid.
    first_line : int, optional
        The line number of the text's first line, for errors.

    Returns
    -------
    bytes

    Raises
    ------
    InputError
        If the text is recognizably not a protein sequence.

    Examples
    --------
    >>> parse_sequence("  1 mkv-laagiwd e*r\\n 14 wyph*")
    b'MKVLAAGIWDEXRWYPH'
    """
    plain_sequence = parse_plain_sequence(text)
    if plain_sequence:
        return plain_sequence
    notices = Counter() if notices is None else notices
    _check_missing_value(text.strip(), context)
    text = convert_notation(_remove_numbering(text, first_line), notices)
    _check_lines(text.split("\n"), first_line)
    if "." in text and not context.is_aligned and not re.search("[-~]", text):
        text = text.replace(".", "*")
    letters = re.sub(r"[^A-Za-z*]+", "", text).upper().rstrip("*")
    if "*" in letters:
        notices["Sequences with an inner stop codon, stored as X"] += 1
    sequence = letters.replace("*", "X").encode()
    if not sequence:
        raise InputError("the record is empty: it has no sequence")
    if len(sequence) > MAX_RESIDUES:
        raise InputError(f"{len(sequence):,} residues are over the limit of {MAX_RESIDUES:,}")
    if not context.is_protein and is_nucleic_acid(sequence, header):
        hint = "translate it first, or set `molecule=protein` if it is a protein"
        raise InputError("this looks like DNA or RNA, not a protein", hint=hint)
    return sequence


def is_nucleic_acid(sequence: bytes, header: str = "") -> bool:
    """Return whether a sequence is DNA or RNA, by its composition and its header.

    Protein repeats such as silk's use few of the nucleotide letters; a nucleic acid uses all four and little else.

    Parameters
    ----------
    sequence : bytes
        Upper-case letters.
    header : str, optional
        The record's id and description.

    Returns
    -------
    bool
    """
    other_count = len(sequence.translate(None, _NUCLEOTIDES_AND_UNKNOWN))
    if "mol:na" in header:
        return True
    if other_count > 0.1 * len(sequence) or "mol:protein" in header:
        return False
    if _NUCLEIC_HEADER.search(header):
        return True
    adenine, cytosine, guanine, thymine, uracil, unknown = map(sequence.count, _NUCLEOTIDES)
    base_count = adenine + cytosine + guanine + thymine + uracil
    rarest_count = min(adenine, cytosine, guanine, thymine + uracil)
    return (
        len(sequence) >= 10 and base_count + unknown >= 0.95 * len(sequence) and rarest_count >= 0.02 * base_count > 0
    )


def is_prose(line: str, adjacent_line: str = "") -> bool:
    """Return whether a line of letters is words, such as a title, and not residues.

    Parameters
    ----------
    line : str
        The line.
    adjacent_line : str, optional
        The nearest line of the same record, whose case and width the line should share if it is residues.

    Returns
    -------
    bool

    Examples
    --------
    >>> is_prose("Toy protein"), is_prose("mkvlaagiwd eqruwy"), is_prose("keratin", "MSCRQFSSSYLSRS")
    (True, False, True)
    """
    words = line.split()
    if not words or (len(words) > 1 and all(len(word) == 10 for word in words[:-1]) and not words[0].istitle()):
        return False
    has_rare_letter = _RARE_LETTER.search(line) is not None
    is_capitalized = _CAPITALIZED_WORD.fullmatch(words[0].rstrip(",:.")) is not None
    has_other_case = adjacent_line.isupper() and (line.islower() or is_capitalized)
    if len(words) > 1:
        if line.isupper():
            return has_rare_letter and len(set(map(len, words[:-1]))) + (len(words) == 2) > 1 and len(words[0]) < 20
        return has_rare_letter or (is_capitalized and len(words[0]) != 10) or (has_other_case and len(line) > 8)
    if len(words[0]) > _MAX_WORD_LENGTH:
        return False
    if adjacent_line:
        is_narrower = len(words[0]) < len(adjacent_line.strip())
        return is_narrower and (has_other_case or has_rare_letter)
    return has_rare_letter and (is_capitalized or (line.islower() and len(words[0].strip("acgun")) > 2))


def _check_missing_value(text: str, context: SequenceContext) -> None:
    if len(text) > 60 or not _MISSING_VALUE.fullmatch(" ".join(text.split())):
        return
    hint = ""
    if text.rstrip("*") in ("NA", "NAN"):
        if context.allows_short_peptides or context.is_protein:
            return
        hint = "set `molecule=protein` if it is a peptide"
    elif not text.rstrip("*").strip(AMINO_ACIDS) and text.rstrip("*").isalpha() and text != "FALSE":
        return  # a peptide may spell a word, such as MISSING
    raise InputError(f"the record has no sequence: {text!r} is a missing value", hint=hint)


def _remove_numbering(text: str, first_line: int | None) -> str:
    """Remove the position numbers of GenBank, EMBL and UniProt listings, after checking them."""
    if not re.search(r"[0-9]|ORIGIN|//", text):
        return text
    lines = text.split("\n")
    total_count = _count_residues(text)
    residue_count = 0
    offset = None
    for index, line in enumerate(lines):
        if _FLAT_FILE_MARKER.fullmatch(line) or (_RULER.fullmatch(line) and int(line.split()[-1]) <= total_count + 10):
            lines[index] = ""
            continue
        leading = _LEADING_NUMBER.match(line)
        trailing = _TRAILING_NUMBER.search(line)
        line_count = _count_residues(line)
        numbers = []
        if leading:
            numbers.append((int(leading[1]), residue_count + 1))
        if trailing:
            numbers.append((int(trailing[1]), residue_count + line_count))
        if offset is None and numbers:
            # A listing may start at any position, but a single number must be confirmed by the residue count.
            is_confirmed = len(numbers) == 2 or (line_count >= 10 and line_count < total_count)
            if not is_confirmed and numbers[0][0] != numbers[0][1]:
                return text
            offset = numbers[0][0] - numbers[0][1]
        for number, position in numbers:
            if number - position != offset:
                cause = f"the position is given as {number}, but it is {position + (offset or 0)} by count"
                raise InputError(cause, line=first_line and first_line + index, hint="is a line missing?")
        lines[index] = line[leading.end() if leading else 0 : trailing.start() if trailing else None]
        residue_count += line_count
    return "\n".join(lines)


def _count_residues(text: str) -> int:
    return len(re.sub(r"[^A-Za-z*]+", "", text))


def _check_lines(lines: list[str], first_line: int | None) -> None:
    """Raise an error for the first line that holds anything but residues."""
    filled_lines = [(index, line) for index, line in enumerate(lines) if line.strip(string.whitespace + _INVISIBLE)]
    for rank, (index, line) in enumerate(filled_lines):
        line_number = first_line and first_line + index
        match = _NOT_RESIDUE.search(line)
        if match:
            raise _describe_character(line, match, line_number)
        next_line = filled_lines[1][1] if rank == 0 and len(filled_lines) > 1 else ""
        if (rank == 0 or len(line.split()) > 1) and is_prose(line, next_line):
            hint = "put a title in the header, and write a peptide in upper case"
            raise InputError(f"{line.strip()[:60]!r} is text, not residues", line=line_number, hint=hint)


def _describe_character(line: str, match: re.Match[str], line_number: int | None) -> InputError:
    character = match[0]
    excerpt = line[max(match.start() - 20, 0) : match.end() + 20].strip()
    if character in ":/" and re.fullmatch(r"[A-Za-z:/\s*]+", line):
        cause = f"{character!r} in {excerpt!r} is not a residue: ':' and '/' separate chains"
        return InputError(cause, line=line_number, hint="give each chain its own record")
    name = f"the digit {character!r}" if character.isdigit() else repr(character)
    hint = "start each header on a new line" if character == ">" else ""
    return InputError(f"{name} in {excerpt!r} is not a residue", line=line_number, hint=hint)
