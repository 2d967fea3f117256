"""Link the variants of one protein in linear time, where comparing all pairs would be quadratic.

Each sequence joins the earlier representative with which it shares the most 6-mers, and is aligned to it. If the
identity threshold is too high for that to link the whole group, these alignments form a star alignment, whose rows
are compared with SIMD instructions to select the few pairs that need an alignment of their own.
"""

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.kernels import kernel
from foldline.schemas.proteins import UNKNOWN_CODE
from foldline.search.alignment import BAND_MARGIN, align_in_band, are_homologs, compute_identity, count_matches
from foldline.search.disjoint_sets import find_root, merge_sets
from foldline.search.encoding import EncodedSequences
from foldline.search.prefilter import hash_word

KMER_LENGTH = 6
RESIDUES_PER_SHARED_KMER = 40
"""A sequence needs one shared 6-mer for this many residues, and at least two, to be assigned."""
MIN_GROUP_SIZE = 64
"""The members of smaller groups are compared by the prefilter."""
MIN_MEMBER_IDENTITY = 0.5
"""The fraction of a member's residues that must be identical in its representative."""
ESTIMATE_TOLERANCE = 0.1
"""How far the identity in the star alignment may be below the threshold for a pair to be aligned."""
MAX_FAILED_ALIGNMENTS = 3
"""After this many of its best candidates in the group fail, a sequence skips the others."""

# Columns of the assignments that ``assign_representatives`` returns.
MEMBER, REPRESENTATIVE, MIN_DIAGONAL, MAX_DIAGONAL = range(4)

_MAX_TABLE_BITS = 23
_GAP = 255


@kernel()
def assign_representatives(members: NDArray[np.int64], sequences: EncodedSequences) -> NDArray[np.int64]:
    """Assign sequences greedily to earlier ones, by shared 6-mers. Unassigned sequences become representatives.

    Parameters
    ----------
    members : numpy.ndarray
        The ascending indices of the sequences to consider.
    sequences : EncodedSequences
        All sequences, the longest first.

    Returns
    -------
    numpy.ndarray
        A row per assigned sequence: ``MEMBER``, ``REPRESENTATIVE``, ``MIN_DIAGONAL`` and ``MAX_DIAGONAL``.
    """
    table_bits = 12
    while table_bits < _MAX_TABLE_BITS and 1 << table_bits < 4 * len(sequences.codes):
        table_bits += 1
    # Each slot holds the last representative with that hash, and the 6-mer's position in it.
    table = np.full((1 << table_bits, 2), -1, np.int32)
    votes = np.zeros(len(sequences.starts), np.int32)
    assignments = np.empty((len(members), 4), np.int64)
    assignment_count = 0
    for member in members:
        slots = _hash_kmers(sequences, member, table_bits)
        candidates = np.empty(len(slots), np.int32)
        for position in range(len(slots)):
            candidates[position] = table[slots[position], 0] if slots[position] >= 0 else -1
        representative = -1
        best_vote_count = max(2, len(slots) // RESIDUES_PER_SHARED_KMER) - 1
        for candidate in candidates:
            if candidate >= 0:
                votes[candidate] += 1
                if votes[candidate] > best_vote_count:
                    best_vote_count = votes[candidate]
                    representative = int(candidate)
        min_diagonal = len(sequences.codes)
        max_diagonal = -len(sequences.codes)
        for position in range(len(slots)):
            if slots[position] < 0:
                continue
            votes[candidates[position]] = 0
            if representative < 0:
                table[slots[position], 0] = member
                table[slots[position], 1] = position
            elif candidates[position] == representative:
                min_diagonal = min(min_diagonal, table[slots[position], 1] - position)
                max_diagonal = max(max_diagonal, table[slots[position], 1] - position)
        if representative >= 0:
            assignments[assignment_count, MEMBER] = member
            assignments[assignment_count, REPRESENTATIVE] = representative
            assignments[assignment_count, MIN_DIAGONAL] = min_diagonal
            assignments[assignment_count, MAX_DIAGONAL] = max_diagonal
            assignment_count += 1
    return assignments[:assignment_count]


@kernel()
def link_variant_group(
    sequences: EncodedSequences, assignments: NDArray[np.int64], min_identity: float, parents: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Link the homologs among one representative and its members.

    Parameters
    ----------
    sequences : EncodedSequences
        All sequences.
    assignments : numpy.ndarray
        The rows of :func:`assign_representatives` that have one representative.
    min_identity : float
        The identity threshold.
    parents : numpy.ndarray
        The union-find forest, which is updated in place.

    Returns
    -------
    numpy.ndarray
        For each assignment, whether the member is in a variant group, all of whose pairs have been considered.
    """
    representative = assignments[0, REPRESENTATIVE]
    is_grouped = np.zeros(len(assignments), np.bool_)
    rows = np.full((len(assignments), sequences.lengths[representative]), _GAP, np.uint8)
    # Each row's member, and the lowest and highest diagonal of its alignment to the representative.
    row_members = np.empty((len(assignments), 3), np.int64)
    row_count = 0
    for index in range(len(assignments)):
        member = assignments[index, MEMBER]
        min_diagonal = assignments[index, MIN_DIAGONAL] - BAND_MARGIN
        max_diagonal = assignments[index, MAX_DIAGONAL] + BAND_MARGIN
        score, pairs = align_in_band(sequences, member, representative, min_diagonal, max_diagonal)
        if compute_identity(sequences, member, representative, score, pairs) >= min_identity:
            merge_sets(parents, member, representative)
        if count_matches(sequences, pairs) < MIN_MEMBER_IDENTITY * sequences.lengths[member]:
            continue
        for pair in range(len(pairs)):
            rows[row_count, pairs[pair, 1] - sequences.starts[representative]] = sequences.codes[pairs[pair, 0]]
        is_grouped[index] = True
        row_members[row_count, 0] = member
        row_members[row_count, 1] = min_diagonal + BAND_MARGIN
        row_members[row_count, 2] = max_diagonal - BAND_MARGIN
        row_count += 1
    if row_count < MIN_GROUP_SIZE:
        is_grouped[:] = False
    else:
        _link_rows(sequences, rows[:row_count], row_members[:row_count], min_identity, parents)
    return is_grouped


@kernel()
def _link_rows(
    sequences: EncodedSequences,
    rows: NDArray[np.uint8],
    row_members: NDArray[np.int64],
    min_identity: float,
    parents: NDArray[np.int64],
) -> None:
    """Align each row's member to the most similar earlier rows of other clusters."""
    row_count = len(rows)
    roots = np.empty(row_count, np.int64)
    residue_counts = np.zeros(row_count, np.int64)
    for row in range(row_count):
        roots[row] = find_root(parents, row_members[row, 0])
        for code in rows[row]:
            residue_counts[row] += code != _GAP
    candidates = np.empty(row_count, np.int64)
    estimates = np.empty(row_count, np.float32)
    # While all earlier rows are in one cluster, a row of that cluster has nothing to be compared with.
    is_one_cluster = True
    for row in range(1, row_count):
        if is_one_cluster and roots[row] == roots[0]:
            continue
        query_row = rows[row].copy()
        for column in range(len(query_row)):
            if query_row[column] >= UNKNOWN_CODE:
                query_row[column] = _GAP - 1
        candidate_count = 0
        for other in range(row):
            if roots[other] == roots[row]:
                continue
            match_count = np.int16(0)
            for column in range(len(query_row)):
                match_count = np.int16(match_count + (query_row[column] == rows[other, column]))
            estimate = match_count / min(residue_counts[row], residue_counts[other])
            candidates[candidate_count] = other
            estimates[candidate_count] = estimate
            candidate_count += estimate >= min_identity - ESTIMATE_TOLERANCE

        failure_count = 0
        while failure_count < MAX_FAILED_ALIGNMENTS:
            best = -1
            best_estimate = np.float32(0)
            for candidate in range(candidate_count):
                if estimates[candidate] > best_estimate and roots[candidates[candidate]] != roots[row]:
                    best = candidate
                    best_estimate = estimates[candidate]
            if best < 0:
                break
            estimates[best] = 0
            other = candidates[best]
            min_diagonal = row_members[row, 1] - row_members[other, 2]
            max_diagonal = row_members[row, 2] - row_members[other, 1]
            query = row_members[row, 0]
            target = row_members[other, 0]
            if not are_homologs(sequences, query, target, min_diagonal, max_diagonal, min_identity):
                failure_count += 1
                continue
            merge_sets(parents, query, target)
            kept_root = min(roots[row], roots[other])
            merged_root = max(roots[row], roots[other])
            for index in range(row_count):
                roots[index] = kept_root if roots[index] == merged_root else roots[index]
        is_one_cluster = True
        for other in range(row + 1):
            is_one_cluster &= roots[other] == roots[0]


@kernel()
def _hash_kmers(sequences: EncodedSequences, index: int, table_bits: int) -> NDArray[np.int64]:
    """Return the table slot of the 6-mer at each position, or -1 where it has a masked residue."""
    slots = np.empty(sequences.lengths[index], np.int64)
    kmer = 0
    unmasked_run_length = 0
    for position in range(len(slots) - 1, -1, -1):
        code = sequences.masked_codes[sequences.starts[index] + position]
        kmer = (kmer << 5 | code) & ((1 << 5 * KMER_LENGTH) - 1)
        unmasked_run_length = unmasked_run_length + 1 if code < UNKNOWN_CODE else 0
        slots[position] = hash_word(np.uint64(kmer), table_bits) if unmasked_run_length >= KMER_LENGTH else -1
    return slots
