"""Discover ungapped motifs by expectation maximisation, as MEME does (Bailey and Elkan 1994, 1995).

The model is zero or one site per sequence. The sequences' k-mers are the starting points, and each motif's sites are
masked before the next search. The search is deterministic.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from foldline.learn.motifs.scan import run_expectation_step, score_seeds
from foldline.schemas.arrays import Float64Array, Int64Array
from foldline.schemas.proteins import UNKNOWN_CODE, Proteins
from foldline.schemas.substitution import BLOSUM62

MAX_SEEDS = 4096
"""The number of k-mers scored as starting points, which keeps the time linear in the residue count."""
START_COUNT = 4
MAX_ITERATIONS = 30
PRIOR_SITES = 4.0
"""The weight of the pseudocounts, in sites."""
_GOLDEN_RATIO_STEP = 0.6180339887


class DiscoveredMotif(NamedTuple):
    """A position-specific scoring matrix with its decision threshold."""

    scores: Float64Array
    """Log-odds in bits, width × 20."""
    threshold: float
    """The score above which a window is more probably a site than background."""


class _EmResult(NamedTuple):
    log_likelihood: float
    odds: Float64Array
    posterior: Float64Array

    def find_sites(self) -> Int64Array:
        """Return the positions with a posterior of at least 0.5 or, if there is none, the most probable one."""
        return np.flatnonzero(self.posterior >= min(0.5, self.posterior.max()))


def find_motifs(proteins: Proteins, count: int, min_width: int, max_width: int) -> Iterator[DiscoveredMotif]:
    """Discover motifs that the proteins share.

    Parameters
    ----------
    proteins
        The sequences to search.
    count
        The number of motifs. There are fewer if no unmasked window is left.
    min_width, max_width
        The inclusive range of a motif's width.

    Yields
    ------
    DiscoveredMotif
        The strongest first.
    """
    search = _MotifSearch(proteins)
    for _ in range(count):
        width = (min_width + max_width) // 2
        seeds = search.select_seeds(width)
        if not seeds:
            width = min_width
            seeds = search.select_seeds(width)
        if not seeds:
            return
        candidates = [search.run_em(np.array([seed]), width) for seed in seeds]
        result = max(candidates, key=lambda candidate: candidate.log_likelihood)
        for _ in range(2):
            result = search.run_em(*search.select_columns(result, min_width, max_width))
        width = len(result.odds)
        site_count = max(result.posterior.sum(), 1.0)
        background_count = max(np.maximum(proteins.lengths - width + 1, 0).sum() - site_count, site_count)
        yield DiscoveredMotif(np.log2(result.odds[:, :UNKNOWN_CODE]), float(np.log2(background_count / site_count)))
        search.codes[result.find_sites()[:, None] + np.arange(width)] = UNKNOWN_CODE


class _MotifSearch:
    def __init__(self, proteins: Proteins) -> None:
        self.codes = proteins.codes.copy()
        self.offsets = proteins.offsets
        self.lengths = proteins.lengths
        residue_counts = np.bincount(self.codes, minlength=UNKNOWN_CODE + 1)[:UNKNOWN_CODE] + 1.0
        self.background = residue_counts / residue_counts.sum()
        substitutions = self.background * 2.0 ** (BLOSUM62 / 2)
        self.substitution_probabilities = substitutions / substitutions.sum(axis=1, keepdims=True)

    def select_seeds(self, width: int) -> list[int]:
        """Return the start positions of the k-mers with the best matches in the other sequences."""
        starts = np.arange(len(self.codes))
        starts = starts[starts + width <= np.repeat(self.offsets[1:], self.lengths)]
        unknown_counts = np.concatenate([[0], np.cumsum(self.codes == UNKNOWN_CODE)])
        starts = starts[unknown_counts[starts + width] == unknown_counts[starts]]
        if not len(starts):
            return []
        if len(starts) > MAX_SEEDS:  # an irrational step does not alias with any period of the sequences
            starts = starts[(np.arange(MAX_SEEDS) * _GOLDEN_RATIO_STEP % 1 * len(starts)).astype(np.int64)]
        similarity = np.pad(BLOSUM62, (0, 1), constant_values=-100).take(self.codes, axis=1)
        odds = 2.0 ** (np.arange(8 * width) / 2)
        gains = np.log1p(odds / np.maximum(self.lengths - width + 1, 1)[:, None])
        totals = score_seeds(self.codes, self.offsets, similarity, starts, width, gains)
        return [int(start) for start in starts[np.argsort(-totals, kind="stable")[:START_COUNT]]]

    def run_em(self, sites: Int64Array, width: int) -> _EmResult:
        """Run expectation maximisation, initialised with the residues at ``sites``."""
        counts = self._count_residues(sites, np.arange(width))
        site_fraction = 0.5
        previous_log_likelihood = -np.inf
        for _ in range(MAX_ITERATIONS):
            odds = self._estimate_odds(counts)
            posterior = np.zeros(len(self.codes))
            counts = np.zeros_like(counts)
            log_likelihood = run_expectation_step(self.codes, self.offsets, odds, site_fraction, posterior, counts)
            if log_likelihood < previous_log_likelihood + 0.01:
                break
            site_fraction = min(0.99, max(counts[0].sum(), 0.5) / len(self.lengths))
            previous_log_likelihood = log_likelihood
        return _EmResult(log_likelihood, odds, posterior)

    def select_columns(self, result: _EmResult, min_width: int, max_width: int) -> tuple[Int64Array, int]:
        """Shift and resize a motif to its most conserved columns, and return its sites and width."""
        sites = result.find_sites()
        columns = np.arange(-max_width, len(result.odds) + max_width)
        counts = self._count_residues(sites, columns)[:, :UNKNOWN_CODE]
        prior = PRIOR_SITES * self.background
        # The log Bayes factor of column-specific residue frequencies (Dirichlet prior) against the background.
        evidence = (gammaln(counts + prior) - gammaln(prior) - counts * np.log(self.background)).sum(axis=1)
        evidence -= gammaln(counts.sum(axis=1) + PRIOR_SITES) - gammaln(PRIOR_SITES)
        evidence -= np.log(UNKNOWN_CODE) * (
            len(sites) - counts.sum(axis=1)
        )  # penalises sites that pass a sequence's end
        cumulative = np.concatenate([[0], np.cumsum(evidence)])
        window_sums = {width: cumulative[width:] - cumulative[:-width] for width in range(min_width, max_width + 1)}
        best_width = max(window_sums, key=lambda width: window_sums[width].max().round(6))
        shift = columns[np.argmax(window_sums[best_width])]
        valid_sites = sites[(self._get_windows(sites, shift + np.arange(best_width)) != UNKNOWN_CODE).all(axis=1)]
        if not len(valid_sites):
            return sites, len(result.odds)
        return valid_sites + shift, best_width

    def _get_windows(self, sites: Int64Array, columns: Int64Array) -> NDArray[np.uint8]:
        """Return the codes at the offsets ``columns`` from each site, with ``UNKNOWN_CODE`` outside its sequence."""
        end_indices = np.searchsorted(self.offsets, sites, side="right")[:, None]
        positions = sites[:, None] + columns
        is_inside = (positions >= self.offsets[end_indices - 1]) & (positions < self.offsets[end_indices])
        return np.where(is_inside, self.codes.take(positions, mode="clip"), UNKNOWN_CODE)

    def _count_residues(self, sites: Int64Array, columns: Int64Array) -> Float64Array:
        return np.asarray(np.eye(UNKNOWN_CODE + 1)[self._get_windows(sites, columns)].sum(axis=0))

    def _estimate_odds(self, counts: Float64Array) -> Float64Array:
        """Run the M step, with pseudocounts from the BLOSUM62 substitution probabilities of the observed residues."""
        observed = counts[:, :UNKNOWN_CODE] + 1e-9
        site_counts = observed.sum(axis=1, keepdims=True)
        pseudocounts = PRIOR_SITES * observed / site_counts @ self.substitution_probabilities
        odds = np.zeros_like(counts)
        odds[:, :UNKNOWN_CODE] = (observed + pseudocounts) / (site_counts + PRIOR_SITES) / self.background
        return odds
