"""Encode GO terms as a vector."""

from collections.abc import Iterable, Sequence

import numpy as np

from foldline.features.arrays import Array
from foldline.formats.go import Ontology
from foldline.schemas.errors import InputError
from foldline.schemas.proteins import Proteins

MAX_TERMS = 20_000


def list_annotated_terms(proteins: Proteins) -> set[str]:
    """Return the GO terms that occur in ``proteins``, without their weights."""
    terms: set[str] = set()
    for annotations in _get_annotations(proteins):
        terms.update(annotation.partition("=")[0] for annotation in annotations)
    return terms


def list_column_terms(terms: Iterable[str], ontology: Ontology) -> list[str]:
    """List the terms that get a column.

    Parameters
    ----------
    terms
        The vocabulary.
    ontology
        The relations between terms.

    Returns
    -------
    list of str
        ``terms`` and their ancestors, sorted.
    """
    column_terms = ontology.add_ancestors(terms)
    if len(column_terms) > MAX_TERMS:
        raise InputError(
            f"the proteins have {len(column_terms):,} GO terms, and go takes at most {MAX_TERMS:,}",
            hint="annotate them with one aspect, or with a GO slim",
        )
    return sorted(column_terms)


def encode_terms(proteins: Proteins, ontology: Ontology, terms: Sequence[str]) -> Array:
    """Encode each protein's annotations.

    Parameters
    ----------
    proteins
        A batch with GO terms.
    ontology
        The relations between terms.
    terms
        The vocabulary.

    Returns
    -------
    numpy.ndarray
        Proteins × ``list_column_terms``: the maximum weight of the annotations that imply each term.
    """
    column_indices = {term: index for index, term in enumerate(list_column_terms(terms, ontology))}
    implied_columns = {}
    for term in list_annotated_terms(proteins):
        implied_terms = ontology.add_ancestors([term]) & column_indices.keys()
        implied_columns[term] = [column_indices[implied_term] for implied_term in implied_terms]
    values = np.zeros((len(proteins), len(column_indices)), np.float32)
    for row, annotations in zip(values, _get_annotations(proteins), strict=True):
        for weight, term in sorted(map(_parse_annotation, annotations)):  # the largest weight is written last
            row[implied_columns[term]] = weight
    return values


def _get_annotations(proteins: Proteins) -> Sequence[Sequence[str]]:
    if proteins.go is None:
        raise InputError("these features need GO terms, which the proteins do not have")
    return proteins.go


def _parse_annotation(annotation: str) -> tuple[float, str]:
    """Return weight and term. A term transferred from homologs has their fraction as weight: ``GO:0005524=0.67``."""
    term, _, weight = annotation.partition("=")
    return float(weight or 1), term
