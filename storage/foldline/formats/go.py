"""Gene Ontology annotations (GAF, InterProScan, QuickGO and UniProt exports, plain lists) and the ontology (OBO)."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from foldline.formats.column_names import find_columns
from foldline.formats.io.documents import Block
from foldline.formats.tables import Table
from foldline.schemas.errors import InputError

GO_TERM_PATTERN = re.compile(r"GO:[0-9]{7}(?![0-9])")
QUALIFIER_NAMES = [re.compile(r"qualifiers?|relation")]

_OBO_LINK = re.compile(r"^(id|alt_id|is_a|replaced_by|relationship: *part_of):? *(GO:[0-9]{7})", re.MULTILINE)
_GO_COLUMN_NAME = re.compile(r"ontology|(?<![a-z])go(?![a-z])", re.IGNORECASE)
_NEGATION = re.compile(r"(?<![^\s|])NOT(?![^\s|])", re.IGNORECASE)
_LEADING_ID = re.compile(r'\s*"?([^\s,;"#!][^\s,;"]*)')


@dataclass
class Annotations:
    """The GO terms of a part of one file.

    Attributes
    ----------
    source : str
        The file's name in messages.
    terms, negated_terms : dict of str to set of str
        By protein: the terms that it has, and those that it is known not to have.
    errors : list of InputError
        One for each invalid line.
    """

    source: str
    terms: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    negated_terms: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    errors: list[InputError] = field(default_factory=list)

    def add_terms(self, key: str, terms: Iterable[str], qualifier: str = "") -> None:
        """Add a protein's terms, as negated ones if ``qualifier`` includes NOT."""
        is_negated = bool(qualifier) and _NEGATION.search(qualifier) is not None
        (self.negated_terms if is_negated else self.terms)[key].update(terms)


@dataclass(frozen=True)
class Ontology:
    """The graph of GO terms.

    Attributes
    ----------
    parents : mapping of str to set of str
        Each term's targets of ``is_a`` and ``part_of``.
    replacements : mapping of str to str
        The current id of each obsolete or alternative one.
    """

    parents: Mapping[str, set[str]]
    replacements: Mapping[str, str]

    def add_ancestors(self, terms: Iterable[str]) -> set[str]:
        """Return the terms under their current ids, with all their ancestors. Unknown terms are kept."""
        visited: set[str] = set()
        pending = [self.replacements.get(term, term) for term in terms]
        while pending:
            term = pending.pop()
            if term not in visited:
                visited.add(term)
                pending += self.parents.get(term, ())
        return visited


def is_obo(text: str) -> bool:
    """Return whether a file that starts with ``text`` is an ontology."""
    return re.search(r"^(format-version:|\[Term\])", text, re.MULTILINE) is not None


def is_gaf(text: str) -> bool:
    """Return whether a file that starts with ``text`` is GAF."""
    return re.search(r"^(!gaf-version|([^\t\n]*\t){4}GO:[0-9]{7}(\t[^\t\n]*){10})", text, re.MULTILINE) is not None


def is_interproscan(text: str) -> bool:
    """Return whether a file that starts with ``text`` is InterProScan's TSV."""
    return re.match(r"\s*\S+\t[0-9A-Fa-f]{32}\t", text) is not None


def read_obo(text: str, source: str) -> Ontology:
    """Read the terms of an OBO file.

    Parameters
    ----------
    text : str
        The complete file.
    source : str
        Its name in messages.

    Returns
    -------
    Ontology

    Examples
    --------
    >>> sorted(read_obo("[Term]\\nid: GO:0000002\\nis_a: GO:0000001", "go.obo").add_ancestors(["GO:0000002"]))
    ['GO:0000001', 'GO:0000002']
    """
    parents: dict[str, set[str]] = {}
    replacements: dict[str, str] = {}
    for stanza in ("\n" + text).split("\n[")[1:]:
        links = _OBO_LINK.findall(stanza)
        term_id = next((term for key, term in links if key == "id"), None)
        if stanza.startswith("Term]") and term_id:
            parents[term_id] = {term for key, term in links if key == "is_a" or key.endswith("part_of")}
            replacements.update((term, term_id) for key, term in links if key == "alt_id")
            replacements.update((term_id, term) for key, term in links if key == "replaced_by")
    if not parents:
        raise InputError("it holds no GO terms", source=source, hint="give an OBO file, such as go-basic.obo")
    return Ontology(parents, replacements)


def read_gaf(block: Block) -> Annotations:
    """Read GAF 1 or 2.

    Parameters
    ----------
    block : Block
        Complete lines.

    Returns
    -------
    Annotations
        Keyed by the second column.
    """
    annotations = Annotations(block.source)
    for line, text in enumerate(block.text.split("\n"), block.line):
        if not text.strip() or text.lstrip('"').startswith("!"):
            continue
        cells = text.split("\t", 5)
        term = cells[4].strip() if len(cells) > 4 else ""
        if GO_TERM_PATTERN.fullmatch(term):
            annotations.add_terms(cells[1].strip(), [term], cells[3])
        else:
            annotations.errors.append(InputError("the fifth field is not a GO id", source=block.source, line=line))
    return annotations


def read_term_lines(block: Block) -> Annotations:
    """Read lines that start with an id and name its terms: InterProScan's TSV, or a plain list.

    Parameters
    ----------
    block : Block
        Complete lines.

    Returns
    -------
    Annotations
    """
    annotations = Annotations(block.source)
    for text in block.text.split("\n"):
        key = _LEADING_ID.match(text)
        if key and not GO_TERM_PATTERN.match(key[1]):
            qualifier = re.search(r"(?<=[\t,])NOT(?=[\t,|]|$)", text) if "NOT" in text else None
            annotations.add_terms(key[1], GO_TERM_PATTERN.findall(text, key.end()), qualifier[0] if qualifier else "")
    return annotations


def read_term_table(table: Table) -> Annotations:
    """Read a table with a header, such as a QuickGO or UniProt export.

    Parameters
    ----------
    table : Table
        A batch of rows. If some columns are named for GO, only they are read. A qualifier column may negate a row.

    Returns
    -------
    Annotations
    """
    annotations = Annotations(table.source, errors=table.errors)
    id_column = table.find_id_column()
    columns = table.get_other_columns(id_column)
    term_columns = [cells for name, cells in columns.items() if _GO_COLUMN_NAME.search(name)] or list(columns.values())
    qualifier_columns = [columns[name] for name in find_columns(columns, QUALIFIER_NAMES)]
    for row, key in enumerate(table.columns[id_column]):
        terms = GO_TERM_PATTERN.findall(" ".join(cells[row] for cells in term_columns))
        annotations.add_terms(key, terms, " ".join(cells[row] for cells in qualifier_columns))
    return annotations
