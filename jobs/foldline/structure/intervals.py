"""The intervals of a chain that could be domains, and the features from which a network scores them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from foldline.structure.projection import LdaProjection
from foldline.structure.residue_head import DOMAIN_END, DOMAIN_START, IN_DOMAIN, UNRESOLVED

MIN_DOMAIN_LENGTH = 20
MAX_DOMAIN_LENGTH = 1200
PEAK_RADIUS = 8
MIN_PEAK_PROBABILITY = 0.02
FLANK_LENGTH = 10
BLOCK_SIZE = 2048

Ranges = Sequence[tuple[int, int]]
"""The parts of one domain, as half-open, 0-based residue ranges."""


@dataclass(frozen=True, eq=False)
class SuperfamilyLocator:
    """A linear map of mean hidden states, under which an interval can be compared with every superfamily.

    Attributes
    ----------
    projection : LdaProjection
        The map.
    centroids : numpy.ndarray
        One unit vector per superfamily.
    lengths : numpy.ndarray
        The geometric mean of each superfamily's domain lengths.
    """

    projection: LdaProjection
    centroids: NDArray[np.float32]
    lengths: NDArray[np.float32]

    @cached_property
    def weights(self) -> NDArray[np.float32]:
        """Channels × dimensions: the map's linear part."""
        return self.projection.matrix * self.projection.scale[:, None]

    @cached_property
    def bias(self) -> NDArray[np.float32]:
        """The map's offset, which is added after :attr:`weights`."""
        return -self.projection.shift @ self.weights


@dataclass(frozen=True, eq=False)
class SuperfamilyMatches:
    """For each of some intervals: the nearest superfamily, the cosine to it, and the log ratio of the lengths."""

    indices: NDArray[np.int64]
    similarities: NDArray[np.float32]
    log_length_ratios: NDArray[np.float64]


class CandidateIntervals:
    """Every interval between two cuts that has a domain's length, sorted by its end.

    Parameters
    ----------
    locator : SuperfamilyLocator
        The superfamilies to compare intervals with.
    probabilities : numpy.ndarray
        The chain's residues × the residue head's outputs.
    cuts : numpy.ndarray
        The result of :func:`propose_cuts`.
    projected_means : numpy.ndarray
        The mean hidden state between each two consecutive cuts, multiplied by ``locator.weights``.
    """

    def __init__(
        self,
        locator: SuperfamilyLocator,
        probabilities: NDArray[np.float32],
        cuts: NDArray[np.int64],
        projected_means: NDArray[np.float32],
    ) -> None:
        self.locator = locator
        self.probabilities = probabilities
        self.cuts = cuts
        earliest = np.searchsorted(cuts, cuts - MAX_DOMAIN_LENGTH)
        counts = np.searchsorted(cuts, cuts - MIN_DOMAIN_LENGTH, side="right") - earliest
        self.first_cuts = np.repeat(earliest - counts.cumsum() + counts, counts) + np.arange(counts.sum())
        self.last_cuts = np.repeat(np.arange(len(cuts)), counts)
        self.starts = cuts[self.first_cuts]
        self.stops = cuts[self.last_cuts]
        self.lengths = self.stops - self.starts
        self._prefix_sums = compute_prefix_sums((projected_means + locator.bias) * np.diff(cuts)[:, None])

    def __len__(self) -> int:
        return len(self.starts)

    def match_unions(self, unions: Sequence[Sequence[int]]) -> SuperfamilyMatches:
        """Compare unions of intervals with the superfamilies.

        Parameters
        ----------
        unions : sequence of sequence of int
            The interval indices of each union.

        Returns
        -------
        SuperfamilyMatches
        """
        members = np.concatenate(unions)
        union_starts = compute_prefix_sums(np.array([len(union) for union in unions]))[:-1].astype(np.int64)
        sums = self._prefix_sums[self.last_cuts[members]] - self._prefix_sums[self.first_cuts[members]]
        sums = np.add.reduceat(sums, union_starts).astype(np.float32)
        lengths = np.add.reduceat(self.lengths[members], union_starts)
        return self._select_nearest(sums @ self.locator.centroids.T, sums, lengths)

    def compute_overlaps(self, start: int, stop: int) -> tuple[slice, NDArray[np.float64], NDArray[np.float64]]:
        """Compare the intervals with the range ``start:stop``.

        Returns
        -------
        nearby : slice
            The intervals that can intersect it.
        overlap, coverage : numpy.ndarray
            The intersection of each with it, over their union and over its length.
        """
        nearby = slice(*np.searchsorted(self.stops, [start, stop + MAX_DOMAIN_LENGTH]))
        starts = self.starts[nearby]
        stops = self.stops[nearby]
        intersections = np.maximum(np.minimum(stop, stops) - np.maximum(start, starts), 0)
        unions = np.maximum(stop, stops) - np.minimum(start, starts)
        return nearby, intersections / unions, intersections / (stop - start)

    def compute_features(self) -> NDArray[np.float32]:
        """Return intervals × the inputs of the interval scorer."""
        starts = self.starts
        stops = self.stops
        blocks = [self._match_block(slice(start, start + BLOCK_SIZE)) for start in range(0, len(self), BLOCK_SIZE)]
        similarities = np.concatenate([block.similarities for block in blocks])
        length_ratios = np.concatenate([block.log_length_ratios for block in blocks])
        features = [np.log(self.lengths), similarities, length_ratios, np.abs(length_ratios)]
        features += [starts == 0, stops == len(self.probabilities)]
        for shared_cuts in (self.first_cuts, self.last_cuts):
            best_at_cut = np.full(len(self.cuts), -1, np.float32)
            np.maximum.at(best_at_cut, shared_cuts, similarities)
            features.append(similarities - best_at_cut[shared_cuts])

        log_starts = np.log(self.probabilities[:, DOMAIN_START] + 1e-3)
        log_ends = np.log(self.probabilities[:, DOMAIN_END] + 1e-3)
        interiors = np.stack([starts + FLANK_LENGTH - 1, stops - FLANK_LENGTH], axis=1).ravel()
        features += [log_starts[starts], log_ends[stops - 1]]
        features += [np.maximum.reduceat(track, interiors)[::2] for track in (log_starts, log_ends)]

        # The tracks are padded by one flank, so row ``i + FLANK_LENGTH`` of the sums ends before residue ``i``.
        sums = compute_prefix_sums(np.pad(self.probabilities[:, UNRESOLVED:], ((FLANK_LENGTH, FLANK_LENGTH), (0, 0))))
        features.extend((sums[stops + FLANK_LENGTH] - sums[starts + FLANK_LENGTH])[:, :2].T / self.lengths)
        features.extend(np.log1p(np.maximum(sums[stops] - sums[starts + 2 * FLANK_LENGTH], 0)).T)
        for flank_starts in (starts, starts + FLANK_LENGTH, stops, stops + FLANK_LENGTH):
            features.extend((sums[flank_starts + FLANK_LENGTH] - sums[flank_starts]).T)
        return np.array(features, np.float32).T

    def _match_block(self, block: slice) -> SuperfamilyMatches:
        """Match consecutive intervals. The dot products are linear, so they are computed once per cut."""
        origin = self.first_cuts[block].min()
        first_cuts = self.first_cuts[block] - origin
        last_cuts = self.last_cuts[block] - origin
        sums = (self._prefix_sums[origin : origin + last_cuts.max() + 1] - self._prefix_sums[origin]).astype(np.float32)
        cut_products = sums @ self.locator.centroids.T
        products = cut_products[last_cuts]
        products -= cut_products[first_cuts]
        return self._select_nearest(products, sums[last_cuts] - sums[first_cuts], self.lengths[block])

    def _select_nearest(
        self, products: NDArray[np.float32], sums: NDArray[np.float32], lengths: NDArray[np.int64]
    ) -> SuperfamilyMatches:
        nearest = products.argmax(axis=1)
        similarities = products[np.arange(len(nearest)), nearest] / (np.linalg.norm(sums, axis=1) + 1e-12)
        return SuperfamilyMatches(nearest, similarities, np.log(lengths / self.locator.lengths[nearest]))


def propose_cuts(probabilities: NDArray[np.float32], homolog_intervals: Ranges = ()) -> NDArray[np.int64]:
    """List the positions at which a domain may start or stop.

    Parameters
    ----------
    probabilities : numpy.ndarray
        The chain's residues × the residue head's outputs.
    homolog_intervals : sequence of tuple of int
        Where close homologs of reference domains lie.

    Returns
    -------
    numpy.ndarray
        Sorted positions, including 0 and the chain's length, at most ``MAX_DOMAIN_LENGTH`` apart.
    """
    window_length = 2 * FLANK_LENGTH + 1
    padded = np.pad(probabilities[:, IN_DOMAIN], FLANK_LENGTH, "edge")
    smoothed = np.convolve(padded, np.full(window_length, 1 / window_length), "valid")
    cuts = {0, len(probabilities)}
    cuts.update(_find_peaks(probabilities[:, DOMAIN_START]).tolist())
    cuts.update((_find_peaks(probabilities[:, DOMAIN_END]) + 1).tolist())
    cuts.update((np.flatnonzero(np.diff(smoothed > 0.5)) + 1).tolist())
    for start, stop in pairwise(sorted(cuts)):
        if stop - start >= MAX_DOMAIN_LENGTH:
            cuts.update(np.linspace(start, stop, 2 + (stop - start) // MAX_DOMAIN_LENGTH, dtype=np.int64).tolist())
    for interval in homolog_intervals:
        cuts.update(interval)
    return np.array(sorted(cuts))


def compute_prefix_sums(rows: NDArray[Any]) -> NDArray[np.float64]:
    """Return the cumulative sums along the first axis, starting with zero."""
    return np.cumulative_sum(rows, axis=0, dtype=np.float64, include_initial=True)


def list_residues(ranges: Ranges) -> NDArray[np.int64]:
    """Return the indices of the residues in ``ranges``."""
    return np.concatenate([np.arange(start, stop) for start, stop in ranges])


def _find_peaks(track: NDArray[np.float32]) -> NDArray[np.int64]:
    local_maxima = sliding_window_view(np.pad(track, PEAK_RADIUS), len(track)).max(axis=0)
    is_rising = np.diff(track, prepend=0) > 0  # a plateau, as in a homopolymer, is one peak
    return np.flatnonzero((track == local_maxima) & is_rising & (track > MIN_PEAK_PROBABILITY))
