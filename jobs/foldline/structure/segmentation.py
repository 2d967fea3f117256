"""Split a chain into domains.

A network that was fitted on real chains predicts each candidate interval's overlap with a true domain, and dynamic
programming selects the best non-overlapping set. A close homolog of a reference domain gets that domain's boundaries.
"""

import re
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
from numpy.typing import NDArray

from foldline.encoders.network import ResidualNetwork
from foldline.structure.homologs import ChainHomologs
from foldline.structure.intervals import (
    FLANK_LENGTH,
    MAX_DOMAIN_LENGTH,
    MIN_DOMAIN_LENGTH,
    CandidateIntervals,
    Ranges,
    compute_prefix_sums,
    list_residues,
)
from foldline.structure.residue_head import IN_DOMAIN, UNRESOLVED, apply_sigmoid

MIN_OVERLAP = 0.2
DOMAIN_PENALTY = 1.0
"""The cost of a domain in the tiling, in residues. It breaks ties between a whole homolog and its parts."""
MIN_HOMOLOG_OVERLAP = 0.7
MIN_PART_COVERAGE = 0.5
TRIM_THRESHOLD = 0.55
MIN_MEAN_IN_DOMAIN = 0.35
INSERTION_SIMILARITY_MARGIN = 0.03
MAX_INSERTION_LENGTH_RATIO = 0.3
MAX_LOOP_LENGTH = 30
"""A longer disordered stretch is cut out of the domain around it."""


@dataclass(frozen=True)
class DomainSegment:
    """A provisional domain: its candidate intervals' indices, and their residue ranges after trimming."""

    interval_indices: tuple[int, ...]
    ranges: tuple[tuple[int, int], ...]

    @property
    def start(self) -> int:
        """The segment's first residue."""
        return self.ranges[0][0]

    @property
    def stop(self) -> int:
        """The residue after its last."""
        return self.ranges[-1][1]

    def join(self, other: Self) -> Self:
        """Return the union of this segment and ``other``."""
        return type(self)(self.interval_indices + other.interval_indices, tuple(sorted(self.ranges + other.ranges)))


@dataclass(frozen=True, eq=False)
class ChainSegmenter:
    """The evidence about one chain's domain boundaries.

    Attributes
    ----------
    intervals : CandidateIntervals
        The chain's candidate intervals.
    interval_scorer : ResidualNetwork
        The backbone's scorer of intervals, which sees no alignments.
    homologs : ChainHomologs
        Where the homologs of reference domains lie.
    excluded : str
        One character per residue: ``S`` in a signal peptide, ``D`` if disordered, otherwise ``-``.
    """

    intervals: CandidateIntervals
    interval_scorer: ResidualNetwork
    homologs: ChainHomologs
    excluded: str

    def find_domains(self, interval_rescorer: ResidualNetwork) -> list[Ranges]:
        """Select the best non-overlapping intervals, trim them, and join those around an insertion.

        Parameters
        ----------
        interval_rescorer : ResidualNetwork
            Maps :meth:`compute_features` to the logit of an interval's overlap with a true domain.

        Returns
        -------
        list of Ranges
            The domains, in order. None holds a signal peptide, a disordered end or a long disordered stretch.
        """
        intervals = self.intervals
        if not len(intervals):
            return []
        overlaps = apply_sigmoid(interval_rescorer(self.compute_features())[:, 0])
        homolog_overlaps = np.zeros(len(intervals))
        for start, stop in self.homologs.close_intervals:
            nearby, overlap, coverage = intervals.compute_overlaps(start, stop)
            # The homolog decides for the intervals that hold most of it, and for those that lie mostly in it.
            is_inside = coverage * (stop - start) >= MIN_PART_COVERAGE * intervals.lengths[nearby]
            is_decided = (coverage >= MIN_HOMOLOG_OVERLAP) | is_inside
            homolog_overlaps[nearby] = np.maximum(homolog_overlaps[nearby], overlap * is_decided)
        overlaps = np.where(homolog_overlaps > 0, homolog_overlaps, overlaps)
        selected = find_best_tiling(intervals, intervals.lengths * (overlaps - MIN_OVERLAP) - DOMAIN_PENALTY)
        segments = [DomainSegment((index,), self._trim_interval(index)) for index in selected]
        matched = []
        unmatched = []
        for segment in self._join_homolog_parts([segment for segment in segments if segment.ranges]):
            if (
                len(segment.interval_indices) > 1
                or homolog_overlaps[segment.interval_indices[0]] >= MIN_HOMOLOG_OVERLAP
            ):
                matched.append(segment)
            else:
                unmatched.append(segment)
        joined = matched + self._join_around_insertions(unmatched)
        return [_close_gaps(segment.ranges) for segment in sorted(joined, key=lambda segment: segment.ranges)]

    def compute_features(self) -> NDArray[np.float32]:
        """Return the backbone's score and features of each interval, and its agreement with aligned homologs."""
        features = self.intervals.compute_features()
        agreements = np.zeros((3, len(features)), np.float32)
        for start, stop, weight in self.homologs.remote:
            nearby, overlap, coverage = self.intervals.compute_overlaps(start, stop)
            np.maximum(
                agreements[:, nearby], weight * np.array([overlap, overlap**3, coverage]), out=agreements[:, nearby]
            )
        return np.hstack([self.interval_scorer(features), features, agreements.T])

    def _join_homolog_parts(self, segments: list[DomainSegment]) -> list[DomainSegment]:
        """Join the segments that lie in one close homolog, such as its repeats or its parts around an insertion."""
        for ranges in self.homologs.close:
            nearby = [segment for segment in segments if ranges[0][0] < segment.stop and segment.start < ranges[-1][1]]
            if len(nearby) < 2:
                continue
            parts = [segment for segment in nearby if compute_coverage(segment.ranges, ranges) >= MIN_PART_COVERAGE]
            if len(parts) > 1:
                segments = [segment for segment in segments if segment not in parts] + [
                    reduce(DomainSegment.join, parts)
                ]
        return segments

    def _trim_interval(self, index: int) -> tuple[tuple[int, int], ...]:
        """Remove an interval's flexible ends and excluded stretches. The result is empty if too little remains."""
        start = int(self.intervals.starts[index])
        probabilities = self.intervals.probabilities[start : self.intervals.stops[index]]
        flexibility = np.sqrt(probabilities[:, UNRESOLVED] * (1 - probabilities[:, IN_DOMAIN]))
        rigidity = compute_prefix_sums(TRIM_THRESHOLD - flexibility)
        last = int((rigidity - np.minimum.accumulate(rigidity)).argmax())
        first = int(rigidity[: last + 1].argmin())
        if last - first < MIN_DOMAIN_LENGTH or probabilities[first:last, IN_DOMAIN].mean() < MIN_MEAN_IN_DOMAIN:
            return ()
        ordered = re.compile(f"-+(?:D{{1,{MAX_LOOP_LENGTH}}}-+)*")
        ranges = [match.span() for match in ordered.finditer(self.excluded, start + first, start + last)]
        ranges = [(range_start, stop) for range_start, stop in ranges if stop - range_start >= FLANK_LENGTH]
        return tuple(ranges) if ranges and len(list_residues(ranges)) >= MIN_DOMAIN_LENGTH else ()

    def _join_around_insertions(self, segments: list[DomainSegment]) -> list[DomainSegment]:
        """Join two segments around an insertion if their union is more similar to a superfamily, in length too."""
        pairs = []
        for first, segment in enumerate(segments):
            for second in range(first + 1, min(first + 4, len(segments))):
                start = self.intervals.starts[segments[second].interval_indices[0]]
                if MIN_DOMAIN_LENGTH <= start - self.intervals.stops[segment.interval_indices[0]] <= MAX_DOMAIN_LENGTH:
                    pairs.append((first, second))
        if not pairs:
            return segments
        unions = [segments[first].join(segments[second]) for first, second in pairs]
        union_matches = self.intervals.match_unions([union.interval_indices for union in unions])
        similarities = self.intervals.match_unions([segment.interval_indices for segment in segments]).similarities
        gains = union_matches.similarities - similarities[np.array(pairs)].max(axis=1)
        has_typical_length = np.abs(union_matches.log_length_ratios) < MAX_INSERTION_LENGTH_RATIO
        unpaired = set(range(len(segments)))
        joined = []
        for index in np.argsort(-gains):
            if gains[index] > INSERTION_SIMILARITY_MARGIN and has_typical_length[index] and unpaired >= {*pairs[index]}:
                unpaired.difference_update(pairs[index])
                joined.append(unions[index])
        return joined + [segments[index] for index in unpaired]


def find_best_tiling(intervals: CandidateIntervals, gains: NDArray[np.float64]) -> list[int]:
    """Select the non-overlapping intervals whose gains have the largest sum.

    Parameters
    ----------
    intervals : CandidateIntervals
        The intervals.
    gains : numpy.ndarray
        Each one's gain.

    Returns
    -------
    list of int
        The selected intervals' indices, in order.
    """
    totals = [0.0] * len(intervals.cuts)
    ending_intervals = [-1] * len(intervals.cuts)
    first_cuts = intervals.first_cuts.tolist()
    offsets = np.searchsorted(intervals.last_cuts, np.arange(len(totals) + 1)).tolist()
    gain_values = gains.tolist()
    for cut in range(1, len(totals)):
        totals[cut] = totals[cut - 1]
        for index in range(offsets[cut], offsets[cut + 1]):
            total = totals[first_cuts[index]] + gain_values[index]
            if total > totals[cut]:
                totals[cut] = total
                ending_intervals[cut] = index
    selected = []
    cut = len(totals) - 1
    while cut > 0:
        if ending_intervals[cut] < 0:
            cut -= 1
        else:
            selected.append(ending_intervals[cut])
            cut = first_cuts[ending_intervals[cut]]
    return selected[::-1]


def _close_gaps(ranges: Ranges) -> Ranges:
    """Join consecutive ranges that are too close for an inserted domain to lie between them."""
    closed = [ranges[0]]
    for start, stop in ranges[1:]:
        if start - closed[-1][1] < MIN_DOMAIN_LENGTH:
            closed[-1] = closed[-1][0], stop
        else:
            closed.append((start, stop))
    return tuple(closed)


def compute_coverage(ranges: Ranges, covering_ranges: Ranges) -> float:
    """Return the fraction of the residues of ``ranges`` that lie in ``covering_ranges``."""
    return float(np.isin(list_residues(ranges), list_residues(covering_ranges)).mean())
