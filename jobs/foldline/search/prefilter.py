"""Find the pairs of sequences that are worth aligning.

A seed is a spaced pattern of residues in a reduced alphabet. The index stores each seed's 16 flanking residues in one
64-bit word, so a few bit operations reject over 99% of chance hits. The remaining hits are extended without gaps, and
the resulting segments are chained.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from foldline.schemas.alphabets import AMINO_ACIDS
from foldline.schemas.kernels import kernel
from foldline.search.encoding import PADDING_CODE, EncodedSequences
from foldline.search.smith_waterman import GAP_OPEN, SUBSTITUTION_SCORES

REDUCED_ALPHABET = ("A", "C", "DE", "FY", "G", "H", "IV", "KR", "LM", "N", "P", "Q", "S", "T", "W")
X_DROP = 20
"""An ungapped extension stops this far below its best score."""
MAX_ENTRIES_PER_GROUP = 8
"""How many members of one variant group are indexed under one seed."""
MAX_HITS_PER_QUERY = 1 << 20
NO_GROUP = -1
PREFETCHED_LINES = 5
"""How many 64-byte cache lines of a bucket are loaded ahead of its scan."""

# Columns of the segment chains that ``chain_hits`` returns.
TARGET, SCORE, MIN_DIAGONAL, MAX_DIAGONAL, _LAST_DIAGONAL, _LAST_STOP = range(6)

_MAX_BUCKET_BITS = 22
_FLANK_LENGTH = 8
_NO_LETTER = len(REDUCED_ALPHABET)
_LOW_BIT_OF_EACH_LETTER = np.uint64(0x1111111111111111)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_EXTENSION_SCORES = SUBSTITUTION_SCORES.copy()
_EXTENSION_SCORES[PADDING_CODE, :] = -X_DROP - 1
_EXTENSION_SCORES[:, PADDING_CODE] = -X_DROP - 1
_LETTER_BY_CODE = np.full(PADDING_CODE + 1, _NO_LETTER, np.uint64)
for _letter, _residues in enumerate(REDUCED_ALPHABET):
    _LETTER_BY_CODE[[AMINO_ACIDS.index(residue) for residue in _residues]] = _letter


class SeedScheme(NamedTuple):
    """The sensitivity of a search. The last three arrays are indexed by sequence length, up to their last element."""

    masks: NDArray[np.uint64]
    """One mask per seed pattern, with four bits per residue."""
    span: int
    """The length of the longest pattern."""
    target_pattern_counts: NDArray[np.int64]
    """How many of the patterns a target is indexed with."""
    query_pattern_counts: NDArray[np.int64]
    """How many of the patterns a query is looked up with."""
    min_flank_matches: NDArray[np.int64]
    """How many of a query seed's 16 flanking residues must agree for a hit to count."""


def make_seed_scheme(
    patterns: Sequence[str],
    target_pattern_counts: ArrayLike,
    query_pattern_counts: ArrayLike,
    min_flank_matches: ArrayLike,
) -> SeedScheme:
    """Build a scheme from seed patterns.

    Parameters
    ----------
    patterns : sequence of str
        Strings of at most eight characters, with ``1`` at each position that must match.
    target_pattern_counts, query_pattern_counts, min_flank_matches : array_like
        One value for all sequences, or one per length. See :class:`SeedScheme`.

    Returns
    -------
    SeedScheme
    """
    masks = np.array([int(pattern[::-1].replace("1", "f"), 16) for pattern in patterns], np.uint64)
    tables = np.broadcast_arrays(target_pattern_counts, query_pattern_counts, min_flank_matches)
    return SeedScheme(masks, max(map(len, patterns)), *(np.array(table, np.int64, ndmin=1) for table in tables))


class SeedIndex(NamedTuple):
    """A hash table of the seeds in a range of sequences."""

    scheme: SeedScheme
    bucket_bits: int
    bucket_offsets: NDArray[np.int32]
    entry_flanks: NDArray[np.uint64]
    entry_locations: NDArray[np.int32]
    """One row per entry: the sequence's index, and the seed's position in that sequence."""


def build_seed_index(
    sequences: EncodedSequences, first_target: int, stop_target: int, scheme: SeedScheme, group_ids: NDArray[np.int64]
) -> SeedIndex:
    """Index the seeds of consecutive sequences, by counting sort.

    Parameters
    ----------
    sequences : EncodedSequences
        All sequences.
    first_target, stop_target : int
        The half-open range of sequences to index.
    scheme : SeedScheme
        The seed patterns.
    group_ids : numpy.ndarray
        Each sequence's variant group, or ``NO_GROUP``. Only ``MAX_ENTRIES_PER_GROUP`` members of a group are indexed
        under one seed, so a library of near-copies does not make a search quadratic.

    Returns
    -------
    SeedIndex
    """
    lengths = sequences.lengths[first_target:stop_target]
    pattern_counts = scheme.target_pattern_counts.take(lengths, mode="clip")
    max_entry_count = int(lengths @ pattern_counts) + 1
    bucket_bits = min(max_entry_count.bit_length() + 1, _MAX_BUCKET_BITS)
    # NumPy, unlike numba, requests huge pages for large arrays, which makes random access much faster.
    index = SeedIndex(
        scheme,
        bucket_bits,
        bucket_offsets=np.zeros((1 << bucket_bits) + 2, np.int32),
        entry_flanks=np.empty(max_entry_count, np.uint64),
        entry_locations=np.empty((max_entry_count, 2), np.int32),
    )
    for is_counting in (True, False):
        group_entry_counts = np.zeros(1 << bucket_bits, np.uint8)
        _insert_seeds(index, sequences, first_target, pattern_counts, group_ids, group_entry_counts, is_counting)
        if is_counting:
            np.cumsum(index.bucket_offsets, out=index.bucket_offsets)
    return index


@kernel()
def _insert_seeds(
    index: SeedIndex,
    sequences: EncodedSequences,
    first_target: int,
    pattern_counts: NDArray[np.int64],
    group_ids: NDArray[np.int64],
    group_entry_counts: NDArray[np.uint8],
    is_counting: bool,
) -> None:
    """One pass of the counting sort. The second pass shifts ``bucket_offsets`` to its final position."""
    for target in range(first_target, first_target + len(pattern_counts)):
        buckets, flanks = _compute_seeds(sequences, target, index, pattern_counts[target - first_target])
        group_hash = hash_word(np.uint64(group_ids[target]), index.bucket_bits)
        for position in range(len(flanks)):
            for pattern in range(buckets.shape[1]):
                bucket = buckets[position, pattern]
                if bucket < 0:
                    continue
                if group_ids[target] != NO_GROUP:
                    if group_entry_counts[bucket ^ group_hash] == MAX_ENTRIES_PER_GROUP:
                        continue
                    group_entry_counts[bucket ^ group_hash] += 1
                if is_counting:
                    index.bucket_offsets[bucket + 2] += 1
                    continue
                entry = index.bucket_offsets[bucket + 1]
                index.bucket_offsets[bucket + 1] += 1
                index.entry_flanks[entry] = flanks[position]
                index.entry_locations[entry, 0] = target
                index.entry_locations[entry, 1] = position


@kernel()
def find_seed_hits(
    index: SeedIndex,
    sequences: EncodedSequences,
    query: int,
    cluster_ids: NDArray[np.int64],
    group_ids: NDArray[np.int64],
    buffer: NDArray[np.int32],
) -> NDArray[np.int32]:
    """Find the seeds that a query shares with indexed sequences that precede it.

    Parameters
    ----------
    index
        An index of ``sequences``.
    sequences
        All sequences.
    query
        An index into ``sequences``.
    cluster_ids, group_ids
        Targets in the query's own cluster or variant group are skipped.
    buffer
        An array of three columns that receives the hits. Hits that do not fit are dropped.

    Returns
    -------
    numpy.ndarray
        A view of ``buffer`` with one row per hit, by ascending query position: target, query position, target position.
    """
    length_index = min(sequences.lengths[query], len(index.scheme.min_flank_matches) - 1)
    min_flank_matches = index.scheme.min_flank_matches[length_index]
    buckets, flanks = _compute_seeds(sequences, query, index, index.scheme.query_pattern_counts[length_index])
    # Independent loads, in loops of their own, let the processor overlap the cache misses.
    ranges = np.empty((len(flanks), buckets.shape[1], 3), np.int64)
    for position in range(len(flanks)):
        for pattern in range(buckets.shape[1]):
            bucket = buckets[position, pattern]
            ranges[position, pattern, 0] = index.bucket_offsets[max(bucket, 0)]
            ranges[position, pattern, 1] = index.bucket_offsets[bucket + 1]
    for position in range(len(flanks)):
        for pattern in range(buckets.shape[1]):
            for line in range(PREFETCHED_LINES):
                entry = min(ranges[position, pattern, 0] + 8 * line, ranges[position, pattern, 1])
                ranges[position, pattern, 2] ^= index.entry_flanks[np.uint64(entry)]

    hit_count = 0
    for position in range(len(flanks)):
        query_flanks = flanks[position]
        comparable_letters = _LOW_BIT_OF_EACH_LETTER & ~_flag_missing_letters(query_flanks)
        for pattern in range(buckets.shape[1]):
            for entry in range(np.uint64(ranges[position, pattern, 0]), np.uint64(ranges[position, pattern, 1])):
                difference = query_flanks ^ index.entry_flanks[entry]
                difference |= difference >> np.uint64(2)
                matches = ~(difference | difference >> np.uint64(1)) & comparable_letters
                if _count_set_bits(matches) < min_flank_matches:
                    continue
                target = index.entry_locations[entry, 0]
                if target >= query:
                    break
                is_same_group = group_ids[query] != NO_GROUP and group_ids[target] == group_ids[query]
                if cluster_ids[target] == cluster_ids[query] or is_same_group or hit_count == len(buffer):
                    continue
                buffer[hit_count, 0] = target
                buffer[hit_count, 1] = position
                buffer[hit_count, 2] = index.entry_locations[entry, 1]
                hit_count += 1
    return buffer[:hit_count]


@kernel()
def chain_hits(
    sequences: EncodedSequences, query: int, hits: NDArray[np.int32], chain_by_target: NDArray[np.int32]
) -> NDArray[np.int64]:
    """Extend seed hits without gaps, and chain each target's segments greedily.

    Parameters
    ----------
    sequences
        All sequences.
    query
        An index into ``sequences``.
    hits
        The result of ``find_seed_hits``.
    chain_by_target
        Scratch space with one element per sequence, filled with -1. It is restored before returning.

    Returns
    -------
    numpy.ndarray
        One row per target, with the columns ``TARGET``, ``SCORE``, ``MIN_DIAGONAL`` and ``MAX_DIAGONAL``.
    """
    chains = np.empty((len(hits), 6), np.int64)
    chain_count = 0
    for hit in range(len(hits)):
        target = hits[hit, 0]
        position = hits[hit, 1]
        diagonal = hits[hit, 2] - position
        if chain_by_target[target] < 0:
            chain_by_target[target] = chain_count
            chains[chain_count] = 0
            chains[chain_count, TARGET] = target
            chain_count += 1
        chain = chain_by_target[target]
        shift = diagonal - chains[chain, _LAST_DIAGONAL]
        if shift == 0 and position < chains[chain, _LAST_STOP]:
            continue
        query_offset = sequences.starts[query] + position
        target_offset = sequences.starts[target] + position + diagonal
        right_score, right_length = _extend_ungapped(sequences.masked_codes, query_offset, target_offset, 1)
        left_score, left_length = _extend_ungapped(sequences.masked_codes, query_offset - 1, target_offset - 1, -1)
        segment_score = left_score + right_score

        # Residues that two segments share count once, and residues between two segments cost a quarter each.
        distance = position - left_length - chains[chain, _LAST_STOP] + min(shift, 0)
        penalty = distance // 4 if distance >= 0 else -distance * segment_score // max(left_length + right_length, 1)
        inherited_score = max(0, chains[chain, SCORE] - GAP_OPEN - abs(shift) - penalty)
        if segment_score + inherited_score <= chains[chain, SCORE]:
            continue
        if inherited_score == 0:
            chains[chain, MIN_DIAGONAL] = diagonal
            chains[chain, MAX_DIAGONAL] = diagonal
        chains[chain, MIN_DIAGONAL] = min(chains[chain, MIN_DIAGONAL], diagonal)
        chains[chain, MAX_DIAGONAL] = max(chains[chain, MAX_DIAGONAL], diagonal)
        chains[chain, SCORE] = segment_score + inherited_score
        chains[chain, _LAST_DIAGONAL] = diagonal
        chains[chain, _LAST_STOP] = position + right_length
    for chain in range(chain_count):
        chain_by_target[chains[chain, TARGET]] = -1
    return chains[:chain_count]


@kernel()
def hash_word(word: np.uint64, bit_count: int) -> int:
    """Hash the 64-bit ``word`` to ``bit_count`` bits, by Fibonacci hashing."""
    return int(np.int64(word * _HASH_MULTIPLIER >> np.uint64(64 - bit_count)))


@kernel()
def _compute_seeds(
    sequences: EncodedSequences, sequence: int, index: SeedIndex, pattern_count: int
) -> tuple[NDArray[np.int64], NDArray[np.uint64]]:
    """Return each position's bucket for each pattern (-1 where a residue is masked), and its packed flanks."""
    scheme = index.scheme
    length = sequences.lengths[sequence]
    first_offset = sequences.starts[sequence] - _FLANK_LENGTH
    # words[i] packs the eight letters from position i - _FLANK_LENGTH on.
    words = np.empty(_FLANK_LENGTH + length + scheme.span + _FLANK_LENGTH, np.uint64)
    word = np.uint64(0)
    for offset in range(len(words) - 1, -1, -1):
        letter = _LETTER_BY_CODE[sequences.masked_codes[first_offset + offset]]
        word = (word << np.uint64(4) | letter) & np.uint64(0xFFFFFFFF)
        words[offset] = word
    buckets = np.empty((length, pattern_count), np.int64)
    flanks = np.empty(length, np.uint64)
    for position in range(length):
        flanks[position] = words[position] | words[_FLANK_LENGTH + position + scheme.span] << np.uint64(32)
        for pattern in range(pattern_count):
            seed = words[_FLANK_LENGTH + position] & scheme.masks[pattern]
            bucket = hash_word(seed | np.uint64(pattern) << np.uint64(32), index.bucket_bits)
            buckets[position, pattern] = -1 if _flag_missing_letters(seed) else bucket
    return buckets, flanks


@kernel()
def _flag_missing_letters(word: np.uint64) -> np.uint64:
    """Set the low bit of each letter that is ``_NO_LETTER``, which has all four bits set."""
    word &= word >> np.uint64(2)
    return word & word >> np.uint64(1) & _LOW_BIT_OF_EACH_LETTER


@kernel()
def _count_set_bits(flags: np.uint64) -> int:
    """Count the set bits of ``flags``. LLVM compiles this idiom to one instruction."""
    flags -= flags >> np.uint64(1) & np.uint64(0x5555555555555555)
    flags = (flags & np.uint64(0x3333333333333333)) + (flags >> np.uint64(2) & np.uint64(0x3333333333333333))
    flags = (flags + (flags >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return int(np.int64(flags * np.uint64(0x0101010101010101) >> np.uint64(56)))


@kernel()
def _extend_ungapped(codes: NDArray[np.uint8], query_offset: int, target_offset: int, step: int) -> tuple[int, int]:
    """Return the best score of an X-drop extension in the direction ``step``, and its length."""
    best_score = 0
    best_length = 0
    score = 0
    length = 0
    while score >= best_score - X_DROP:
        query_code = codes[np.uint64(query_offset + length * step)]
        target_code = codes[np.uint64(target_offset + length * step)]
        score += _EXTENSION_SCORES[query_code, target_code]
        length += 1
        if score > best_score:
            best_score = score
            best_length = length
    return best_score, best_length
