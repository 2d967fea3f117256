"""Join GO annotations to proteins."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from sys import intern
from typing import Any, NamedTuple

from foldline.formats import go
from foldline.formats.column_names import ID_NAMES, POSSIBLE_ID_NAMES
from foldline.formats.io.documents import Document, iter_documents
from foldline.formats.tables import TABLE_SUFFIXES, convert_to_table, has_column, is_binary_table, read_table
from foldline.jobs.inputs.protein_index import ProteinIndex
from foldline.jobs.inputs.reader import InputReader, ParseTask, describe_sources, is_file_source
from foldline.schemas.errors import InputError, format_names


class JoinedTerms(NamedTuple):
    """The sorted terms of each protein that the files name, and the keys that name no protein."""

    terms_by_row: dict[int, list[str]]
    unmatched: list[str]


def join_terms(reader: InputReader, sources: list[Any], index: ProteinIndex) -> JoinedTerms:
    """Read GO annotations. A term that is marked NOT for a protein is left out.

    Parameters
    ----------
    reader : InputReader
        Runs the parsers, and receives the errors.
    sources : list
        Annotation files and mappings. With an OBO file among them, each term's ancestors are added.
    index : ProteinIndex
        The proteins.

    Returns
    -------
    JoinedTerms
    """
    ontologies: list[go.Ontology] = []
    terms: defaultdict[int, list[str]] = defaultdict(list)
    negated_terms: defaultdict[int, list[str]] = defaultdict(list)
    unmatched: dict[str, None] = {}
    has_terms = False
    results = reader.run_parsers(_iter_tasks(reader, sources, ontologies), "Reading GO annotations")
    for annotations in chain.from_iterable(results):
        reader.report_errors(*annotations.errors)
        for terms_by_key, terms_by_row in ((annotations.terms, terms), (annotations.negated_terms, negated_terms)):
            for key, key_terms in terms_by_key.items():
                has_terms = has_terms or bool(key_terms)
                rows = index.find_rows(key)
                if not rows:
                    unmatched[key] = None
                try:
                    index.check_unambiguous(key, rows, annotations.source)
                except InputError as error:
                    reader.report_errors(error)
                    continue
                for row in rows:
                    terms_by_row[row] += map(intern, key_terms)
    if not has_terms:
        hint = "give GAF, InterProScan's TSV (run with -goterms) or a UniProt export; OBO only goes beside these"
        raise InputError("it annotates no protein with a GO term", source=describe_sources(sources), hint=hint)
    if not terms and not negated_terms:
        cause = f"none of its ids ({format_names(unmatched, 3)}) is among the proteins' ({format_names(index.ids, 3)})"
        reader.report_errors(InputError(cause, source=describe_sources(sources)), suggest_skipping=False)

    def resolve_terms(row: int) -> list[str]:
        row_terms = set(terms.pop(row, ())).difference(negated_terms.get(row, ()))
        for ontology in ontologies:
            row_terms = ontology.add_ancestors(row_terms).difference(negated_terms.get(row, ()))
        return sorted(row_terms)

    return JoinedTerms({row: resolve_terms(row) for row in terms.keys() | negated_terms.keys()}, list(unmatched))


def _iter_tasks(
    reader: InputReader, sources: list[Any], ontologies: list[go.Ontology]
) -> Iterator[ParseTask[go.Annotations]]:
    for source in sources:
        if is_file_source(source):
            for document in iter_documents(source):
                yield from _iter_document_tasks(reader, document, ontologies)
        else:
            yield from ((go.read_term_table, table) for table in convert_to_table(source, "go"))


def _iter_document_tasks(
    reader: InputReader, document: Document, ontologies: list[go.Ontology]
) -> Iterator[ParseTask[go.Annotations]]:
    text = "" if is_binary_table(document) else document.get_preview()
    has_header = has_column(document, [*ID_NAMES, *POSSIBLE_ID_NAMES, *go.QUALIFIER_NAMES])
    if go.is_obo(text):
        ontologies.append(go.read_obo(next(document.iter_blocks()).text, document.source))
    elif go.is_gaf(text) and ("!gaf-version" in text or not has_header):
        yield from ((go.read_gaf, block) for block in document.iter_blocks(""))
    elif document.is_member and document.suffix not in TABLE_SUFFIXES and not go.GO_TERM_PATTERN.search(text):
        reader.ignored_files.append(document.source)
    elif is_binary_table(document) or (has_header and not go.is_interproscan(text)):
        yield from ((go.read_term_table, table) for table in read_table(document))
    else:
        yield from ((go.read_term_lines, block) for block in document.iter_blocks(""))
