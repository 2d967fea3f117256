"""Protein motifs as MEME writes them: its text report, its XML, and the minimal format."""

import re
from contextlib import suppress
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.alphabets import AMINO_ACIDS
from foldline.schemas.errors import InputError

MAX_MOTIFS = 2_000
MAX_MOTIF_WIDTH = 300  # MEME's own limit

_DEFAULT_SITE_COUNT = "20"  # what the minimal format assumes
_MAX_SUM_ERROR = 0.1  # of twenty probabilities that are rounded to two decimals

_Cells = list[str]
"""A number for each amino acid, as text."""


@dataclass(frozen=True)
class Motif:
    """One motif.

    Attributes
    ----------
    name : str
    sites : float
        The number of sites from which it was estimated.
    probabilities : ndarray
        Width × 20, in ``AMINO_ACIDS`` order.
    """

    name: str
    sites: float
    probabilities: NDArray[np.float64]


@dataclass(frozen=True)
class Motifs:
    """The content of a MEME file: MEME's version, the background frequencies and the motifs."""

    version: str
    background: NDArray[np.float64]
    motifs: list[Motif]


def read_meme(text: str, source: str) -> Motifs:
    """Read a file in any of MEME's three formats.

    Parameters
    ----------
    text : str
        The complete file.
    source : str
        Its name in messages.

    Returns
    -------
    Motifs
    """
    try:
        result = _parse_xml(text.strip()) if text.lstrip().startswith("<") else _parse_text(text)
        if not 1 <= len(result.motifs) <= MAX_MOTIFS:
            raise InputError(f"there are {len(result.motifs):,} motifs, but a file must have from 1 to {MAX_MOTIFS:,}")
    except InputError as error:
        error.source = source
        raise
    return result


def _parse_xml(text: str) -> Motifs:
    if re.match(r"<(!doctype )?html", text, re.IGNORECASE):
        raise InputError("this is a web page", hint="give the meme.txt or meme.xml from the same directory")
    try:
        root = ElementTree.fromstring(text)
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(f"the XML is corrupt or truncated ({error})") from None
    if root.tag != "MEME":
        raise InputError(f"this XML holds <{root.tag[:30]}>, not MEME's results")
    letters = root.iterfind("training_set/alphabet/letter")
    symbols = {letter.get("id"): letter.get("symbol", "") for letter in letters if "equals" not in letter.attrib}
    _check_alphabet("".join(symbols.values()))

    def read_cells(array: ElementTree.Element) -> _Cells:
        return _sort_by_letter({symbols.get(value.get("letter_id"), ""): value.text or "" for value in array})

    motifs = []
    for motif in root.iterfind("motifs/motif"):
        rows = list(map(read_cells, motif.iterfind("probabilities/alphabet_matrix/alphabet_array")))
        site_count = motif.get("sites", _DEFAULT_SITE_COUNT)
        motifs.append(_build_motif(motif.get("name", ""), site_count, motif.get("width"), rows))
    background = root.find("model/background_frequencies/alphabet_array")
    background_cells = None if background is None else read_cells(background)
    return Motifs(root.get("version", ""), _parse_background(background_cells), motifs)


def _parse_text(text: str) -> Motifs:
    head, *sections = re.split(r"^ ?MOTIF\b", re.sub(r"[^\S\n]+", " ", text), flags=re.MULTILINE)
    version = re.search(r"MEME version\s+(\S+)", head)
    if not version:
        raise InputError("there is no 'MEME version' line", hint="give meme.txt, meme.xml or MEME's minimal format")
    alphabet = re.search(r"ALPHABET ?=\s*(\S+)", head)
    if alphabet:
        _check_alphabet(alphabet[1])
    background_cells = None
    frequencies = re.search(r"BACKGROUND LETTER FREQ.{0,500}\n((?:\s*\w\s+[\d.]\S*){0,100})", head.upper())
    if frequencies:
        words = frequencies[1].split()
        background_cells = _sort_by_letter(dict(zip(words[::2], words[1::2], strict=False)))
    background = _parse_background(background_cells)

    motifs = []
    line = head.count("\n") + 1
    for section in sections:
        try:
            motifs.append(_parse_section(section))
        except InputError as error:
            error.line = line
            raise
        line += section.count("\n")
    is_report = re.search(r"^model:.*nmotifs=", head, re.MULTILINE)
    if is_report and "Stopped because" not in text:
        raise InputError("the report ends before MEME's reason for stopping", hint="is the file truncated?")
    return Motifs(version[1], background, motifs)


def _parse_section(section: str) -> Motif:
    name = next(iter(section.partition("\n")[0].split()), "")
    _, separator, matrix_text = section.partition("letter-probability matrix")
    if not separator:
        raise InputError("the motif has no letter-probability matrix", record=name[:60])
    header, *lines = matrix_text.split("\n")
    attributes = dict(re.findall(r"\b(w|nsites) ?=\s*(\S+)", header))
    rows = []
    for cells in filter(None, map(str.split, lines)):
        if not re.match(r"[\d.]", cells[0]):
            break
        rows.append(cells)
    return _build_motif(name, attributes.get("nsites", _DEFAULT_SITE_COUNT), attributes.get("w"), rows)


def _check_alphabet(letters: str) -> None:
    if letters.upper() != AMINO_ACIDS:
        kind = "DNA or RNA" if letters.upper() in ("ACGT", "ACGU") else "not the 20 amino acids in MEME's order"
        raise InputError(f"the alphabet {letters[:30]!r} is {kind}", hint="give protein motifs")


def _sort_by_letter(values: dict[str, str]) -> _Cells:
    return [values[letter] for letter in AMINO_ACIDS if letter in values]


def _parse_background(cells: _Cells | None) -> NDArray[np.float64]:
    return np.full(20, 0.05) if cells is None else _parse_distribution(cells, "the background")


def _parse_distribution(cells: _Cells, field_name: str, motif_name: str = "") -> NDArray[np.float64]:
    if len(cells) != len(AMINO_ACIDS):
        cause = f"{field_name} has {len(cells)} numbers, not one for each of the 20 amino acids"
        raise InputError(cause, record=motif_name)
    values = np.array([_parse_number(cell, field_name, motif_name, 1) for cell in cells])
    if abs(values.sum() - 1) > _MAX_SUM_ERROR:
        raise InputError(f"{field_name} sums to {values.sum():.3g}, not 1", record=motif_name)
    return np.asarray(values / values.sum())


def _parse_number(cell: str, field_name: str, motif_name: str, maximum: float) -> float:
    with suppress(ValueError):
        value = float(cell)
        if 0 <= value <= maximum:
            return value
    raise InputError(f"{field_name} has {cell[:30]!r} instead of a number from 0 to {maximum:,}", record=motif_name)


def _build_motif(name: str, site_count: str, width: str | None, rows: list[_Cells]) -> Motif:
    short_name = name[:60]
    if not 1 <= len(rows) <= MAX_MOTIF_WIDTH:
        cause = f"the matrix has {len(rows):,} rows, but must have from 1 to {MAX_MOTIF_WIDTH}"
        raise InputError(cause, record=short_name)
    if width is not None and _parse_number(width, "the width", short_name, MAX_MOTIF_WIDTH) != len(rows):
        cause = f"the matrix has {len(rows)} rows, but a width of {width}"
        raise InputError(cause, record=short_name, hint="is the file truncated?")
    matrix = np.array([_parse_distribution(row, f"row {number}", short_name) for number, row in enumerate(rows, 1)])
    return Motif(name, _parse_number(site_count, "nsites", short_name, 10**9) or float(_DEFAULT_SITE_COUNT), matrix)
