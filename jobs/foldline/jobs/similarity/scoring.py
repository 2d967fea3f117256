"""The score of a hit: the probability that two domains are in one SCOPe superfamily.

It is a logistic regression on embedding similarity and alignment significance. The benchmark
``tests.benchmarks.search calibrate`` fits the coefficients for the installed weights.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from foldline.jobs.similarity.candidates import QueryDomains
from foldline.search.smith_waterman import to_bit_scores

MIN_SIGNIFICANCE = 5
"""The negative log E-value of a pair up to which similar composition explains an alignment as well as homology does."""
MAX_LINEAR_SIGNIFICANCE = 20
"""Above this, homology is almost certain, and significance counts logarithmically."""

EMBEDDING_COEFFICIENTS: Mapping[str, Sequence[float]] = {
    "default": (-10.709, 9.768, 0.411, -0.105, 0.85),
    "fast": (-8.452, 7.486, 0.662, -0.774, 0.558),
}
"""By model, the coefficients of :func:`compute_features`."""
ALIGNMENT_COEFFICIENTS: Sequence[float] = (-2.076, 0, 1.114, -2.783, -0.265)
"""The coefficients for a reference domain that has no embedding."""


def compute_features(candidates: pd.DataFrame, queries: QueryDomains) -> NDArray[np.float64]:
    """Build the inputs of the regression.

    Parameters
    ----------
    candidates : pandas.DataFrame
        The result of ``SearchTarget.find_candidates``.
    queries : QueryDomains
        Its queries.

    Returns
    -------
    numpy.ndarray
        A row per pair: 1, the similarity or 0, the alignment's evidence, the absolute log ratio of the domains'
        lengths, and the query's log length.
    """
    query_lengths = np.array([len(codes) for codes in queries.codes])[candidates["query_domain"]]
    bit_scores = to_bit_scores(candidates["alignment_score"].to_numpy())
    significance = bit_scores * np.log(2) - np.log(query_lengths * candidates["target_length"].to_numpy())
    evidence = np.clip(significance, MIN_SIGNIFICANCE, MAX_LINEAR_SIGNIFICANCE) - MIN_SIGNIFICANCE
    evidence += np.log1p(np.maximum(significance - MAX_LINEAR_SIGNIFICANCE, 0))
    length_difference = np.abs(np.log(query_lengths / candidates["domain_length"]))
    similarities = candidates["similarity"].fillna(0)
    return np.column_stack([np.ones(len(evidence)), similarities, evidence, length_difference, np.log(query_lengths)])


def compute_log_odds(candidates: pd.DataFrame, queries: QueryDomains, model: str) -> NDArray[np.float64]:
    """Compute the log-odds that each pair is homologous.

    Parameters
    ----------
    candidates, queries
        As for :func:`compute_features`.
    model : {"default", "fast"}
        The model that embedded the domains.

    Returns
    -------
    numpy.ndarray
    """
    features = compute_features(candidates, queries)
    has_embedding = candidates["similarity"].notna()
    return np.where(has_embedding, features @ EMBEDDING_COEFFICIENTS[model], features @ ALIGNMENT_COEFFICIENTS)
