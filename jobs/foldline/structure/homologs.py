"""Locate the homologs of reference domains in a chain, as evidence about its domain boundaries."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foldline.structure.intervals import MAX_DOMAIN_LENGTH, MIN_DOMAIN_LENGTH, Ranges
from foldline.structure.reference_index import ReferenceIndex
from foldline.structure.seeds import SEED_SPAN, SeedHits

MIN_CLOSE_WINDOW_SCORE = 60
MAX_DIAGONAL_SHIFT = 15
"""The longest insertion between two seed hits of one band."""
MIN_BAND_HITS = 3
MAX_CHAINED_BANDS = 24
MIN_CLOSE_HITS = 6
MIN_CLOSE_HIT_FRACTION = 0.08
MIN_CLOSE_COVERAGE = 0.55
REMOTE_TARGET_COUNT = 32
MIN_REMOTE_WINDOW_SCORE = 20
REMOTE_BLOCK_LENGTH = 600
"""A longer chain is aligned in overlapping blocks, so that each of its parts has its own targets."""
REMOTE_SCORE_RANGE = (55, 85)
"""The alignment scores at which a remote homolog's weight is 0 and 1."""


class RemoteHomolog(NamedTuple):
    """A half-open interval of the chain that aligns with a reference domain, and a weight from 0 to 1."""

    start: int
    stop: int
    weight: float


@dataclass(frozen=True, eq=False)
class ChainHomologs:
    """What a reference index says about one chain.

    Attributes
    ----------
    seed_hits : SeedHits
        The chain's seed hits.
    close : list of Ranges
        The distinct locations of close homologs. One has several ranges where the chain has an insertion.
    remote : list of RemoteHomolog
        The locations of the best-aligned reference domains, close or not.
    """

    seed_hits: SeedHits
    close: list[Ranges]
    remote: list[RemoteHomolog]

    @property
    def close_intervals(self) -> list[tuple[int, int]]:
        """The distinct ranges of the close homologs."""
        return sorted({interval for ranges in self.close for interval in ranges})


class _Band(NamedTuple):
    """Seed hits on nearby diagonals: the target's positions that they span, and query minus target at both ends."""

    target_start: int
    target_stop: int
    start_shift: int
    stop_shift: int
    hit_count: int

    def precedes(self, other: "_Band") -> bool:
        """Test whether ``other`` can continue this band in one alignment."""
        gap = other.target_start + other.start_shift - self.target_stop - self.stop_shift
        return other.target_start >= self.target_stop - SEED_SPAN and -SEED_SPAN <= gap <= MAX_DOMAIN_LENGTH / 2


def find_homologs(index: ReferenceIndex, codes: NDArray[np.uint8]) -> ChainHomologs:
    """Search a reference index with a whole chain.

    Parameters
    ----------
    index : ReferenceIndex
        The reference domains.
    codes : numpy.ndarray
        The chain's residue codes.

    Returns
    -------
    ChainHomologs
        Every location is extended to the full length of its reference domain.
    """
    hits = index.seed_table.find_hits(codes)
    close = set()
    for target, bands in _find_bands(hits, index.lengths).items():
        close.update(_chain_bands(bands, int(index.lengths[target]), len(codes)))
    return ChainHomologs(hits, sorted(close, key=tuple), _locate_remote_homologs(index, codes, hits))


def _find_bands(hits: SeedHits, target_lengths: NDArray[np.int64]) -> dict[int, list[_Band]]:
    """Group the strong hits of each target that has enough of them."""
    strong = np.flatnonzero(hits.scores >= MIN_CLOSE_WINDOW_SCORE)
    targets, inverse, counts = np.unique(hits.targets[strong], return_inverse=True, return_counts=True)
    strong = strong[(counts >= np.maximum(MIN_CLOSE_HITS, MIN_CLOSE_HIT_FRACTION * target_lengths[targets]))[inverse]]
    shifts = hits.query_positions[strong] - hits.target_positions[strong]
    order = np.lexsort((shifts, hits.targets[strong]))
    shifts = shifts[order]
    targets = hits.targets[strong[order]]
    positions = hits.target_positions[strong[order]]
    is_boundary = (np.diff(shifts) > MAX_DIAGONAL_SHIFT) | (np.diff(targets) != 0)
    bands: dict[int, list[_Band]] = {}
    for start, stop in pairwise([0, *(np.flatnonzero(is_boundary) + 1).tolist(), len(shifts)]):
        if stop - start >= MIN_BAND_HITS:
            first = start + positions[start:stop].argmin()
            last = start + positions[start:stop].argmax()
            values = positions[first], positions[last] + SEED_SPAN, shifts[first], shifts[last], stop - start
            bands.setdefault(int(targets[start]), []).append(_Band(*map(int, values)))
    return bands


def _chain_bands(bands: list[_Band], target_length: int, query_length: int) -> list[Ranges]:
    """Greedily chain one target's collinear bands, and return the ranges of the chains that cover enough of it."""
    unused = sorted(bands, key=lambda band: -band.hit_count)
    locations = []
    while unused:
        chain = [unused.pop(0)]
        if max(chain[0].target_start, target_length - chain[0].target_stop) >= SEED_SPAN:
            for band in unused[:MAX_CHAINED_BANDS]:
                if chain[-1].precedes(band) or band.precedes(chain[0]):
                    chain = sorted([*chain, band])
                    unused.remove(band)
        has_min_hits = sum(band.hit_count for band in chain) >= max(
            MIN_CLOSE_HITS, MIN_CLOSE_HIT_FRACTION * target_length
        )
        coverage = sum(band.target_stop - band.target_start for band in chain) / target_length
        if has_min_hits and coverage >= MIN_CLOSE_COVERAGE:
            locations.append(_convert_to_ranges(chain, target_length, query_length))
    return [ranges for ranges in locations if ranges]


def _convert_to_ranges(chain: list[_Band], target_length: int, query_length: int) -> Ranges:
    """Map the whole target onto the query, with a break wherever the insertion is long enough to be a domain."""
    edges = [max(chain[0].start_shift, 0)]
    for before, after in pairwise(chain):
        if after.start_shift - before.stop_shift >= MIN_DOMAIN_LENGTH:
            junction = (before.target_stop + after.target_start) // 2
            edges += [junction + before.stop_shift, junction + after.start_shift]
    edges.append(min(target_length + chain[-1].stop_shift, query_length))
    ranges = zip(edges[::2], edges[1::2], strict=True)
    return tuple((start, stop) for start, stop in ranges if stop - start >= MIN_DOMAIN_LENGTH)


def _locate_remote_homologs(index: ReferenceIndex, codes: NDArray[np.uint8], hits: SeedHits) -> list[RemoteHomolog]:
    """Align the targets with the best hits, and place each one that aligns well on the diagonal of its best hit."""
    low_score, high_score = REMOTE_SCORE_RANGE
    homologs = set()
    for block_start in range(0, max(len(codes) - REMOTE_BLOCK_LENGTH // 2, 1), REMOTE_BLOCK_LENGTH // 2):
        block_stop = block_start + REMOTE_BLOCK_LENGTH
        best_hits = hits.select_best_hits([(block_start, block_stop)])[:REMOTE_TARGET_COUNT]
        best_hits = best_hits[hits.scores[best_hits] >= MIN_REMOTE_WINDOW_SCORE]
        targets = hits.targets[best_hits]
        weights = (index.align_domains(codes[block_start:block_stop], targets) - low_score) / (high_score - low_score)
        shifts = hits.query_positions[best_hits] - hits.target_positions[best_hits]
        for shift, length, weight in zip(shifts.tolist(), index.lengths[targets].tolist(), weights, strict=True):
            if weight > 0:
                homologs.add(RemoteHomolog(max(shift, 0), min(shift + length, len(codes)), min(float(weight), 1)))
    return sorted(homologs)
