"""What a table column's name says about its role."""

import re
from collections.abc import Iterable, Sequence

Patterns = Sequence[re.Pattern[str]]

ID_NAMES: Patterns = [
    re.compile(r"id"),
    re.compile(
        r"(protein|sequence|seq|domain|chain|uniprot(kb)?|pdb|scope?|peptide|geneproduct)(id|accession|acc?)"
        r"|identifier|accession|acc|entry|sid|query|qseqid|locustag"
    ),
]
"""Names of id columns, the most certain first."""
POSSIBLE_ID_NAMES: Patterns = [
    re.compile(r"(protein|sequence|seq|entry|peptide)?name|protein|header|uniprot|pdb|domain|gene(id|name)?")
]
"""Names of columns that hold ids in some tables and labels in others."""
SEQUENCE_NAMES: Patterns = [
    re.compile(r"sequence"),
    re.compile(r"(protein|prot|aa|aminoacid)?seq(uence)?s?|aminoacids"),
]
"""Names of columns that hold the protein's complete sequence, the most certain first."""
POSSIBLE_SEQUENCE_NAMES: Patterns = [
    re.compile(r"(mutated|mutant|variant|peptide|pep)seq(uence)?s?|pep|peptides?|epitopes?|translation|fasta")
]
LABEL_NAMES: Patterns = [
    re.compile(
        r"(label|class|target|y|split|set|partition|fold|(super)?family|cluster|group|type|category|location"
        r"|score|value|fitness|activity|ec|sccs|organism|species|allele)(e?s|id|name)?"
    )
]
ROW_INDEX_NAMES: Patterns = [re.compile(r"|unnamed[0-9]*|index|idx|level0")]
"""Names that pandas gives to a row index, whose numbers may be in any order."""
ROW_NUMBER_NAMES: Patterns = [re.compile(r"x|1|s?no|row(num(ber)?)?")]
"""Names that R and spreadsheets give to consecutive row numbers."""
VARIANT_NAMES: Patterns = [re.compile(r"mutant|mutations?|variant|hgvspro")]
KEY_NAMES: Patterns = [*ID_NAMES, *POSSIBLE_ID_NAMES, *SEQUENCE_NAMES, *POSSIBLE_SEQUENCE_NAMES, *VARIANT_NAMES]
"""Names by which a header row is recognized."""


def find_columns(names: Iterable[str], patterns: Patterns) -> list[str]:
    """Return the names that match a pattern, ignoring case, spaces and punctuation.

    Parameters
    ----------
    names : iterable of str
        Column names.
    patterns : sequence of re.Pattern
        In order of priority.

    Returns
    -------
    list of str
        In the order of ``patterns``.

    Examples
    --------
    >>> find_columns(["class", "Protein ID", "id"], ID_NAMES)
    ['id', 'Protein ID']
    """
    normalized = {name: re.sub(r"[\W_]", "", name).lower() for name in names if len(name) < 100}
    matches = [name for pattern in patterns for name in normalized if pattern.fullmatch(normalized[name])]
    return list(dict.fromkeys(matches))
