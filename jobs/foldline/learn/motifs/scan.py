"""Compiled loops of the motif search. Sequence ``s`` is ``codes[offsets[s]:offsets[s + 1]]``.

A motif's matrix is width × 21. The column of ``UNKNOWN_CODE`` excludes non-standard and masked residues from sites.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.arrays import Float32Array, Float64Array, Int64Array
from foldline.schemas.kernels import kernel


@kernel()
def score_seeds(
    codes: NDArray[np.uint8],
    offsets: Int64Array,
    similarity: NDArray[Any],
    seeds: Int64Array,
    width: int,
    gains: Float64Array,
) -> Float64Array:
    """Score the k-mer at each of ``seeds`` by the sum, over the other sequences, of the gain of its best match.

    ``similarity[code, position]`` is an amino acid's substitution score against the sequences, and
    ``gains[sequence, score]`` is the log-likelihood ratio of a match.
    """
    totals = np.zeros(len(seeds))
    match_scores = np.empty(len(codes) - width + 1, np.int16)
    for index, seed in enumerate(seeds):
        for position in range(len(match_scores)):
            match_scores[position] = 0
        for column in range(width):
            row = similarity[codes[seed + column], column:]
            for position in range(len(match_scores)):
                match_scores[position] += row[position]
        for sequence in range(len(offsets) - 1):
            start = offsets[sequence]
            stop = offsets[sequence + 1] - width + 1
            if start < stop and not start <= seed < stop:
                sequence_scores = match_scores[start:stop]
                max_score = np.int16(0)
                for position in range(len(sequence_scores)):
                    max_score = max(max_score, sequence_scores[position])
                totals[index] += gains[sequence, min(max_score, gains.shape[1] - 1)]
    return totals


@kernel()
def run_expectation_step(
    codes: NDArray[np.uint8],
    offsets: Int64Array,
    odds: Float64Array,
    site_fraction: float,
    posterior: Float64Array,
    counts: Float64Array,
) -> float:
    """Run the E step of the model in which ``site_fraction`` of the sequences have one site and the others none.

    Fills ``posterior`` with the probability that a site starts at each position, adds the sites' residues to
    ``counts``, and returns the log-likelihood ratio.
    """
    width = len(odds)
    log_likelihood = 0.0
    for sequence in range(len(offsets) - 1):
        start = offsets[sequence]
        stop = offsets[sequence + 1] - width + 1
        if start >= stop:
            continue
        total = 1.0 - site_fraction
        for position in range(start, stop):
            probability = site_fraction / (stop - start)
            for column in range(width):
                probability *= odds[column, codes[position + column]]
            posterior[position] = probability
            total += probability
        log_likelihood += np.log(total)
        for position in range(start, stop):
            posterior[position] /= total
            if posterior[position] > 1e-4:
                for column in range(width):
                    counts[column, codes[position + column]] += posterior[position]
    return log_likelihood


@kernel()
def count_sites(
    codes: NDArray[np.uint8], offsets: Int64Array, scores: Float64Array, threshold: float, counts: Float32Array
) -> None:
    """Add to ``counts`` the number of each sequence's windows that score above ``threshold``."""
    for sequence in range(len(offsets) - 1):
        for position in range(offsets[sequence], offsets[sequence + 1] - len(scores) + 1):
            total = 0.0
            for column in range(len(scores)):
                total += scores[column, codes[position + column]]
            counts[sequence] += total > threshold
