"""PROSITE patterns: the entries of ``prosite.dat``, or a list with a pattern on each line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from foldline.schemas.errors import InputError

MAX_PATTERNS = 10_000
MAX_MATCH_LENGTH = 2_000

_ELEMENT = re.compile(r"(?:([A-Z])|\[([A-Z]+>?)\]|\{([A-Z]+)\})(?:\((\d{1,9})(?:,(\d{1,9}))?\))?", re.ASCII)
_SCAN_OUTPUT = re.compile(r"^>|^\S+\tps_scan", re.MULTILINE)
_TAGGED_LINE = re.compile(r"^(ID|AC|PA)[^\S\n]{2,}\S", re.MULTILINE)
# A space beside a dash or before a count is inside a pattern, and does not end a name.
_NAMED_PATTERN = re.compile(r"([^\s,;(\[{<]++)(?<!-)[\s,;]++([^-(].*)")


class Element(NamedTuple):
    """A run of positions. ``<`` and ``>`` are the chain's ends, and ``^`` means any residue but those after it."""

    letters: str
    min_count: int = 1
    max_count: int = 1


@dataclass(frozen=True)
class Pattern:
    """One pattern.

    Attributes
    ----------
    name : str
        The accession, where there is one.
    title : str
        The entry's identifier.
    text : str
        The pattern as written.
    elements : list of Element
    """

    name: str
    title: str
    text: str
    elements: list[Element]


class _Entry(NamedTuple):
    line: int
    name: str
    title: str
    text: str


def parse_pattern(text: str) -> list[Element]:
    """Parse a pattern in PROSITE's syntax.

    Parameters
    ----------
    text : str
        The pattern.

    Returns
    -------
    list of Element

    Examples
    --------
    >>> [tuple(element) for element in parse_pattern("<M-x(2,4)-{P}-[ST].")]
    [('<', 1, 1), ('M', 1, 1), ('^', 2, 4), ('^P', 1, 1), ('ST', 1, 1)]
    """
    body = "".join(text.split()).upper().removesuffix(".")
    elements = list(map(_parse_element, body.removeprefix("<").removesuffix(">").strip("-").split("-")))
    if not any(element.min_count and ">" not in element.letters for element in elements):
        raise InputError("the pattern needs no residue, so it would match everywhere")
    if sum(max(element.max_count, 1) for element in elements) > MAX_MATCH_LENGTH:
        raise InputError(f"the pattern spans more than {MAX_MATCH_LENGTH:,} residues")
    if body.startswith("<"):
        elements.insert(0, Element("<"))
    if body.endswith(">"):
        elements.append(Element(">"))
    return elements


def read_prosite(text: str, source: str) -> list[Pattern]:
    """Read a file's patterns. Its profiles and rules are skipped.

    Parameters
    ----------
    text : str
        The complete file.
    source : str
        Its name in messages.

    Returns
    -------
    list of Pattern
    """
    if _SCAN_OUTPUT.search(text):
        raise InputError("this holds sequences or a scan's hits, not patterns", source=source, hint="give prosite.dat")
    entries = _iter_tagged_entries(text, source) if _TAGGED_LINE.search(text) else _iter_listed_entries(text)
    patterns: list[Pattern] = []
    for entry in entries:
        if len(patterns) == MAX_PATTERNS:
            raise InputError(f"there are more than {MAX_PATTERNS:,} patterns", source=source)
        try:
            elements = parse_pattern(entry.text)
        except InputError as error:
            record = entry.name[:60]
            raise InputError(error.cause, source=source, line=entry.line, record=record, hint=error.hint) from None
        patterns.append(Pattern(entry.name or f"pattern{len(patterns) + 1}", entry.title, entry.text, elements))
    if not patterns:
        raise InputError("there is no pattern here", source=source, hint="PROSITE's MATRIX entries are not scanned")
    return patterns


def _parse_element(text: str) -> Element:
    match = _ELEMENT.fullmatch(text)
    if not match:
        raise InputError(f"{text[:30]!r} is not part of a PROSITE pattern", hint="write them as N-{P}-[ST]-x(2,4)")
    letter, allowed, excluded, min_count, max_count = match.groups()
    letters = "^" if letter == "X" else letter or allowed or f"^{excluded}"
    element = Element(letters, int(min_count or 1), int(max_count or min_count or 1))
    if element.min_count > element.max_count:
        raise InputError(f"the range in {text!r} has a minimum above its maximum")
    return element


def _iter_listed_entries(text: str) -> Iterator[_Entry]:
    for line, line_text in enumerate(text.split("\n"), 1):
        entry_text = line_text.replace('"', "").strip()
        if entry_text and not entry_text.startswith("#"):
            match = _NAMED_PATTERN.fullmatch(entry_text)
            yield _Entry(line, match[1], "", match[2]) if match else _Entry(line, "", "", entry_text)


def _iter_tagged_entries(text: str, source: str) -> Iterator[_Entry]:
    fields: dict[str, list[str]] = {"ID": [], "AC": [], "PA": []}
    pattern_line = 0
    for line, line_text in enumerate(text.split("\n"), 1):
        tag, *value = line_text.split(maxsplit=1) or [""]
        if tag in ("ID", "AC") and fields[tag]:
            raise InputError(f"a second {tag} line in one entry", source=source, line=line, hint="end each with //")
        if tag in fields:
            if not fields["PA"]:
                pattern_line = line
            fields[tag].append("".join(value).strip())
        elif tag == "//":
            title, _, entry_type = "".join(fields["ID"]).partition(";")
            name = "".join(fields["AC"]).partition(";")[0] or title
            if fields["PA"]:
                yield _Entry(pattern_line, name, title, "".join(fields["PA"]))
            elif "PATTERN" in entry_type:
                raise InputError("the entry has no PA line", source=source, line=line, record=name[:60])
            fields = {key: [] for key in fields}
    if any(fields.values()):
        cause = "the last entry does not end with //"
        raise InputError(cause, source=source, line=pattern_line, hint="is the file truncated?")
