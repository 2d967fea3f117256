"""Labelled hits from a reference index, to fit and to check the calibration of search scores."""

import numpy as np

from foldline.jobs.similarity.candidates import QueryDomains, search_reference_index
from foldline.jobs.similarity.search import MIN_CANDIDATE_COUNT
from foldline.structure.projection import normalize_rows


def select_query_domains(index, rows):
    """Return the domains of ``index`` at ``rows``, which have vectors, as queries."""
    proteins = index.proteins.take(rows)
    vectors = index.vectors[np.searchsorted(index.vector_indices, rows)]
    return QueryDomains(np.split(proteins.codes, proteins.offsets[1:-1]), normalize_rows(vectors))


def search_labelled_domains(index, rows, has_embeddings=True):
    """Search ``index`` with its domains at ``rows``, and label the candidates. A query's hit to itself is dropped.

    Without ``has_embeddings``, the candidates come from seeds alone, as for reference domains that have no vector.
    """
    queries = select_query_domains(index, rows)
    if not has_embeddings:
        index = index.select_vectors(np.zeros(len(index), bool))
    candidates = search_reference_index(index, queries, MIN_CANDIDATE_COUNT)
    query_rows = rows[candidates["query_domain"]]
    candidates["query_superfamily"] = index.labels[query_rows]
    candidates["is_homolog"] = index.labels[query_rows] == index.labels[candidates["target_row"]]
    return queries, candidates[candidates["target_row"] != query_rows].reset_index(drop=True)
