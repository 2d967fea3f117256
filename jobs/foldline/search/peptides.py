"""The homology test for peptides, which are too short for a significant Smith-Waterman score.

Two peptides are linked if an ungapped overlap has more identical residues than chance explains in a set of this size.
A large cluster has more opportunities for a chance match, so the E-value is multiplied by the smaller cluster's size:
that keeps chance links from chaining a library into one cluster.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.kernels import kernel
from foldline.schemas.proteins import UNKNOWN_CODE
from foldline.search.alignment import MIN_COVERAGE, NEAR_COPY_IDENTITY
from foldline.search.disjoint_sets import find_root, merge_sets
from foldline.search.encoding import MAX_LOW_COMPLEXITY_BITS, EncodedSequences

MAX_PEPTIDE_LENGTH = 40
MIN_MATCH_FRACTION = 0.5
"""The identical residues must be at least this fraction of the longer peptide."""
MAX_CLUSTER_EVALUE = 0.2
"""The limit on the expected number of chance matches of one cluster in the whole set."""
MAX_CERTAIN_EVALUE = 1e-5
"""Up to this E-value a pair is linked whatever the sizes of its clusters."""
MIN_MOTIF_FREQUENCY = 0.25
"""A residue that is this frequent at one position, as in a tag, a linker or an anchor, counts at that frequency."""
PSEUDOCOUNT = 50


class PeptideBackground(NamedTuple):
    """The null model of a set of peptides."""

    peptide_count: int
    surprisals: NDArray[np.float64]
    """The negative log frequency by terminus (N, C), distance from that terminus, and residue code."""


def estimate_background(sequences: EncodedSequences, first_peptide: int) -> PeptideBackground:
    """Estimate residue frequencies from the peptides themselves.

    Parameters
    ----------
    sequences : EncodedSequences
        All sequences, the longest first.
    first_peptide : int
        The index of the first sequence of at most ``MAX_PEPTIDE_LENGTH`` residues.

    Returns
    -------
    PeptideBackground
    """
    starts = sequences.starts[first_peptide:]
    lengths = sequences.lengths[first_peptide:]
    counts = np.zeros((2, MAX_PEPTIDE_LENGTH, UNKNOWN_CODE + 1))
    for distance in range(lengths.max()):
        has_min_length = lengths > distance
        for terminus, offsets in enumerate([starts + distance, starts + lengths - 1 - distance]):
            codes = sequences.codes[offsets[has_min_length]]
            counts[terminus, distance] = np.bincount(codes, minlength=UNKNOWN_CODE + 1)
    residue_counts = counts[0].sum(axis=0) + PSEUDOCOUNT
    composition = residue_counts / residue_counts[:UNKNOWN_CODE].sum()
    frequencies = (counts + PSEUDOCOUNT * composition) / (counts.sum(axis=2, keepdims=True) + PSEUDOCOUNT)
    frequencies = np.where(frequencies >= MIN_MOTIF_FREQUENCY, frequencies, composition)
    return PeptideBackground(len(starts), -np.log(frequencies))


@kernel()
def compute_overlap_evalue(
    sequences: EncodedSequences,
    query: int,
    target: int,
    diagonal: int,
    min_identity: float,
    background: PeptideBackground,
) -> float:
    """Compute how many overlaps as good as this ungapped one the query would have by chance in the whole set.

    Parameters
    ----------
    sequences : EncodedSequences
        Holds both peptides.
    query, target : int
        Indices into ``sequences``.
    diagonal : int
        The target position minus the query position.
    min_identity : float
        The minimum of identical residues over the overlap, which counts as at least ``MIN_COVERAGE`` of the shorter
        peptide.
    background : PeptideBackground
        The null model.

    Returns
    -------
    float
        The E-value: 0 for near-copies, and infinite if too few residues are identical.
    """
    query_length = sequences.lengths[query]
    target_length = sequences.lengths[target]
    query_start = sequences.starts[query]
    target_start = sequences.starts[target] + diagonal
    first_position = max(0, -diagonal)
    stop_position = min(query_length, target_length - diagonal)
    longer_length = max(query_length, target_length)
    match_count = 0
    for position in range(first_position, stop_position):
        code = sequences.codes[np.uint64(query_start + position)]
        match_count += (code == sequences.codes[np.uint64(target_start + position)]) & (code < UNKNOWN_CODE)
    overlap = stop_position - first_position
    identity = match_count / max(overlap, MIN_COVERAGE * min(query_length, target_length))
    if match_count < MIN_MATCH_FRACTION * longer_length or identity < min_identity:
        return math.inf
    if match_count >= NEAR_COPY_IDENTITY * longer_length:
        return 0.0

    # The E-value multiplies the targets, the diagonals, the choices of matching positions and their probability.
    trial_count = float(background.peptide_count * (query_length + target_length - 2 * match_count + 1))
    for index in range(match_count):
        trial_count *= (overlap - index) / (index + 1)
    total_surprisal = 0.0
    for position in range(first_position, stop_position):
        code = sequences.codes[query_start + position]
        if code != sequences.codes[target_start + position] or code == UNKNOWN_CODE:
            continue
        surprisal = min(
            background.surprisals[0, position, code],
            background.surprisals[0, position + diagonal, code],
            background.surprisals[1, query_length - 1 - position, code],
            background.surprisals[1, target_length - 1 - position - diagonal, code],
        )
        if not (sequences.is_informative[query_start + position] or sequences.is_informative[target_start + position]):
            surprisal = min(surprisal, MAX_LOW_COMPLEXITY_BITS * math.log(2))
        total_surprisal += surprisal
    return trial_count * math.exp(-total_surprisal)


@kernel()
def merge_peptide_links(parents: NDArray[np.int64], pairs: NDArray[np.int64], evalues: NDArray[np.float64]) -> None:
    """Merge the clusters of each pair whose E-value is low enough for their sizes.

    Parameters
    ----------
    parents : numpy.ndarray
        The union-find forest, which is updated in place.
    pairs : numpy.ndarray
        One row per pair of peptides, by ascending E-value.
    evalues : numpy.ndarray
        Each pair's result of :func:`compute_overlap_evalue`.
    """
    sizes = np.zeros(len(parents), np.int64)
    for member in range(len(parents)):
        sizes[find_root(parents, member)] += 1
    for index in range(len(pairs)):
        first_root = find_root(parents, pairs[index, 0])
        second_root = find_root(parents, pairs[index, 1])
        smaller_size = min(sizes[first_root], sizes[second_root])
        if first_root != second_root and evalues[index] * smaller_size <= MAX_CLUSTER_EVALUE:
            sizes[min(first_root, second_root)] = sizes[first_root] + sizes[second_root]
            merge_sets(parents, first_root, second_root)
