"""Single-linkage tasks: find the homologous pairs of one tile of the all-against-all comparison.

Only pairs that would merge two clusters are tested, so a family of n sequences costs about n alignments.
"""

import heapq
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.kernels import kernel
from foldline.search.alignment import are_homologs
from foldline.search.disjoint_sets import find_root, list_new_links, merge_sets
from foldline.search.encoding import EncodedSequences
from foldline.search.peptides import MAX_CERTAIN_EVALUE, MAX_CLUSTER_EVALUE, PeptideBackground, compute_overlap_evalue
from foldline.search.prefilter import (
    MAX_DIAGONAL,
    MAX_HITS_PER_QUERY,
    MIN_DIAGONAL,
    NO_GROUP,
    SCORE,
    TARGET,
    SeedIndex,
    SeedScheme,
    build_seed_index,
    chain_hits,
    find_seed_hits,
    make_seed_scheme,
)

PEPTIDE_SEEDS = make_seed_scheme(["111", "1101", "1011", "10101"], 4, 4, min_flank_matches=2)
PROTEIN_PATTERNS = ("111011", "1101011", "11001101", "10110011", "1110101", "11010011", "1011101", "11100101")

# The rest was set by measuring recall on ASTRAL and Swiss-Prot. A shorter query has fewer seeds, and a lower identity
# conserves fewer, so both move it to a more sensitive tier.
TIER_PATTERN_COUNTS = np.array([8, 4, 2, 1])
TIER_MIN_FLANK_MATCHES = np.array([4, 4, 5, 6])
TIER_MIN_LENGTHS = (110, 170, 280)
TIER_MIN_IDENTITIES = (0.3, 0.4, 0.6)
SMALL_SET_RESIDUES = 4_000_000
SMALL_SET_IDENTITY_MARGIN = 0.1
"""A small set can afford the prefilter of a threshold that is this much lower, which raises recall."""
SHORT_QUERY_LENGTH = 25
"""Up to this length, only an alignment of high identity is significant, and few seeds find it."""
SHORT_QUERY_PATTERN_COUNT = 1
SHORT_QUERY_MIN_FLANK_MATCHES = 3
LONG_TARGET_LENGTH = 220
LONG_TARGET_PATTERN_COUNT = 3
MAX_FAILURES_PER_CLUSTER = 10
MAX_FAILURES_PER_QUERY = 150
"""After this many better ones have failed, a query skips its remaining candidates in a cluster, or in the tile."""
MAX_CANDIDATES_PER_PEPTIDE = 32
FLOOR_IDENTITIES = (0.2, 0.3, 0.4, 0.6, 1.0)
MIN_CHAIN_SCORE = 45
MIN_SCORES_PER_RESIDUE = (0.1, 0.2, 0.4, 1.2, 2.4)
"""The chain score below which a pair is not aligned, in total and per residue of the shorter sequence. The latter is
interpolated between ``FLOOR_IDENTITIES``."""


class ComparisonTile(NamedTuple):
    """Half-open ranges of sequence indices. Each query is compared with the targets that precede it."""

    first_target: int
    stop_target: int
    first_query: int
    stop_query: int


class LinkageState(NamedTuple):
    """What earlier rounds have found. Tasks of one round share it, so their results do not depend on their order."""

    cluster_ids: NDArray[np.int64]
    """Each sequence's cluster, named by its first member."""
    group_ids: NDArray[np.int64]
    """Each sequence's variant group, whose pairs need no comparison, or ``NO_GROUP``."""


def link_protein_tile(
    tile: ComparisonTile, sequences: EncodedSequences, state: LinkageState, min_identity: float
) -> NDArray[np.int64]:
    """Find homologs by seeds, ungapped extension and banded alignment.

    Parameters
    ----------
    tile : ComparisonTile
        The queries and targets.
    sequences : EncodedSequences
        All sequences.
    state : LinkageState
        The clusters and variant groups so far.
    min_identity : float
        The identity threshold.

    Returns
    -------
    numpy.ndarray
        One row per pair of sequences whose clusters merge.
    """
    is_small_set = len(sequences.codes) <= SMALL_SET_RESIDUES
    prefilter_identity = min_identity - SMALL_SET_IDENTITY_MARGIN * is_small_set
    scheme = make_protein_scheme(prefilter_identity, sequences.lengths[tile.stop_query - 1])
    index = build_seed_index(sequences, tile.first_target, tile.stop_target, scheme, state.group_ids)
    min_score_per_residue = float(np.interp(prefilter_identity, FLOOR_IDENTITIES, MIN_SCORES_PER_RESIDUE))
    parents = state.cluster_ids.copy()
    _link_proteins(index, sequences, tile, state, min_identity, min_score_per_residue, parents)
    return list_new_links(parents, state.cluster_ids)


def make_protein_scheme(min_identity: float, min_query_length: int) -> SeedScheme:
    """Select the seeds for the threshold ``min_identity``, and for queries of at least ``min_query_length``."""
    lengths = np.arange(TIER_MIN_LENGTHS[-1] + 1)
    tier_shift = np.digitize(min_identity, TIER_MIN_IDENTITIES) - 2
    tiers = np.clip(np.digitize(lengths, TIER_MIN_LENGTHS) + tier_shift, 0, len(TIER_MIN_LENGTHS))
    is_short = lengths <= SHORT_QUERY_LENGTH
    query_pattern_counts = np.where(is_short, SHORT_QUERY_PATTERN_COUNT, TIER_PATTERN_COUNTS[tiers])
    min_flank_matches = np.where(is_short, SHORT_QUERY_MIN_FLANK_MATCHES, TIER_MIN_FLANK_MATCHES[tiers])
    used_pattern_count = query_pattern_counts[lengths >= min(min_query_length, lengths[-1])].max()
    target_pattern_counts = np.where(lengths < LONG_TARGET_LENGTH, len(PROTEIN_PATTERNS), LONG_TARGET_PATTERN_COUNT)
    target_pattern_counts = np.minimum(target_pattern_counts, used_pattern_count)
    return make_seed_scheme(PROTEIN_PATTERNS, target_pattern_counts, query_pattern_counts, min_flank_matches)


def link_peptide_tile(
    tile: ComparisonTile,
    sequences: EncodedSequences,
    state: LinkageState,
    min_identity: float,
    background: PeptideBackground,
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
    """Find homologous peptides by short seeds and ungapped overlaps.

    Parameters
    ----------
    tile : ComparisonTile
        The queries and targets, all of them peptides.
    sequences : EncodedSequences
        All sequences.
    state : LinkageState
        The clusters and variant groups so far.
    min_identity : float
        The identity threshold.
    background : PeptideBackground
        The null model of the whole set.

    Returns
    -------
    links : numpy.ndarray
        One row per pair of sequences whose clusters merge for certain.
    candidate_pairs, evalues : numpy.ndarray
        The pairs for ``merge_peptide_links`` to decide.
    """
    index = build_seed_index(sequences, tile.first_target, tile.stop_target, PEPTIDE_SEEDS, state.group_ids)
    parents = state.cluster_ids.copy()
    # A variant group has not been tested by overlaps, so its members are queried against its indexed ones.
    query_state = LinkageState(state.cluster_ids, np.full_like(state.group_ids, NO_GROUP))
    pairs, evalues = _link_peptides(index, sequences, tile, query_state, min_identity, background, parents)
    return list_new_links(parents, state.cluster_ids), pairs.copy(), evalues.copy()


@kernel()
def _link_proteins(
    index: SeedIndex,
    sequences: EncodedSequences,
    tile: ComparisonTile,
    state: LinkageState,
    min_identity: float,
    min_score_per_residue: float,
    parents: NDArray[np.int64],
) -> None:
    hit_buffer = np.empty((MAX_HITS_PER_QUERY, 3), np.int32)
    chain_by_target = np.full(len(parents), -1, np.int32)
    # For each cluster or variant group: the last query that failed against it, and how many times.
    failures = np.full((len(parents), 2), -1, np.int32)
    for query in range(tile.first_query, tile.stop_query):
        hits = find_seed_hits(index, sequences, query, state.cluster_ids, state.group_ids, hit_buffer)
        chains = chain_hits(sequences, query, hits, chain_by_target)
        candidates = [(0, 0) for _ in range(0)]  # an empty list whose type numba can infer
        for chain in range(len(chains)):
            query_length = sequences.unmasked_lengths[query]
            target_length = sequences.unmasked_lengths[chains[chain, TARGET]]
            min_score = min(MIN_CHAIN_SCORE, 2 * max(query_length, target_length))
            if chains[chain, SCORE] >= max(min_score, min_score_per_residue * min(query_length, target_length)):
                heapq.heappush(candidates, (-chains[chain, SCORE], chain))
        failure_count = 0
        while candidates and failure_count < MAX_FAILURES_PER_QUERY:
            _, chain = heapq.heappop(candidates)
            target = chains[chain, TARGET]
            root = find_root(parents, target)
            if root == find_root(parents, query):
                continue
            family = root if state.group_ids[target] == NO_GROUP else state.group_ids[target]
            if failures[family, 0] != query:
                failures[family, 0] = query
                failures[family, 1] = 0
            if failures[family, 1] == MAX_FAILURES_PER_CLUSTER:
                continue
            min_diagonal = chains[chain, MIN_DIAGONAL]
            max_diagonal = chains[chain, MAX_DIAGONAL]
            if are_homologs(sequences, query, target, min_diagonal, max_diagonal, min_identity):
                merge_sets(parents, query, target)
            else:
                failures[family, 1] += 1
                failure_count += 1


@kernel()
def _link_peptides(
    index: SeedIndex,
    sequences: EncodedSequences,
    tile: ComparisonTile,
    state: LinkageState,
    min_identity: float,
    background: PeptideBackground,
    parents: NDArray[np.int64],
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    hit_buffer = np.empty((MAX_HITS_PER_QUERY, 3), np.int32)
    # For each target: the last query and diagonal that were tested.
    last_tests = np.full((len(parents), 2), -1, np.int32)
    capacity = MAX_CANDIDATES_PER_PEPTIDE * (tile.stop_query - tile.first_query)
    pairs = np.empty((capacity, 2), np.int64)
    evalues = np.empty(capacity)
    pair_count = 0
    for query in range(tile.first_query, tile.stop_query):
        max_pair_count = pair_count + MAX_CANDIDATES_PER_PEPTIDE
        hits = find_seed_hits(index, sequences, query, state.cluster_ids, state.group_ids, hit_buffer)
        for hit in range(len(hits)):
            target = int(hits[hit, 0])
            diagonal = hits[hit, 2] - hits[hit, 1]
            if last_tests[target, 0] == query and last_tests[target, 1] == diagonal:
                continue
            last_tests[target, 0] = query
            last_tests[target, 1] = diagonal
            if find_root(parents, target) == find_root(parents, query):
                continue
            evalue = compute_overlap_evalue(sequences, query, target, diagonal, min_identity, background)
            if evalue <= MAX_CERTAIN_EVALUE:
                merge_sets(parents, query, target)
            elif evalue <= MAX_CLUSTER_EVALUE and pair_count < max_pair_count:
                pairs[pair_count, 0] = query
                pairs[pair_count, 1] = target
                evalues[pair_count] = evalue
                pair_count += 1
    return pairs[:pair_count], evalues[:pair_count]
