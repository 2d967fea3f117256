"""A spaced-seed prefilter, which selects the reference domains that are worth aligning with a chain.

It uses NumPy alone and is built by one sort, because every ``predict`` process builds it at start-up.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from foldline.schemas.alphabets import AMINO_ACIDS
from foldline.schemas.proteins import UNKNOWN_CODE, Proteins
from foldline.schemas.substitution import BLOSUM62

RESIDUE_GROUPS = ("A", "C", "DN", "EQ", "FWY", "G", "H", "ILMV", "KR", "P", "ST")
SEED_OFFSETS = (0, 1, 3, 4, 7, 8)
SEED_SPAN = SEED_OFFSETS[-1] + 1
MAX_SEED_OCCURRENCES = 400
"""More frequent seeds, as in low-complexity regions, are ignored."""
WINDOW_LENGTH = 48
WINDOW_MARGIN = (WINDOW_LENGTH - SEED_SPAN) // 2
MIN_WINDOW_SCORE = -10
"""About a tenth of chance hits reach this. A remote homolog's window is often negative, because it spans a gap."""
QUERY_BLOCK_LENGTH = 128

_POSITION_BITS = 32
_GROUP_COUNT = len(RESIDUE_GROUPS) + 1
_GROUP_INDICES = {letter: index for index, group in enumerate(RESIDUE_GROUPS) for letter in group}
_GROUP_TABLE = bytes(_GROUP_INDICES[letter] for letter in AMINO_ACIDS).ljust(256, bytes([len(RESIDUE_GROUPS)]))
_CODE_COUNT = UNKNOWN_CODE + 1
_DIPEPTIDE_STRIDE = 256 * _CODE_COUNT
_WINDOW_TYPE = np.dtype((np.void, WINDOW_LENGTH))


class RankedTargets(NamedTuple):
    """Distinct reference sequences, best first, with the score of each one's best hit."""

    indices: NDArray[np.int64]
    scores: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class SeedHits:
    """Seed matches between one query and the reference sequences.

    Attributes
    ----------
    query_positions : numpy.ndarray
        Where each seed starts in the query, in ascending order.
    targets : numpy.ndarray
        The index of its reference sequence.
    target_positions : numpy.ndarray
        Where it starts in that sequence.
    scores : numpy.ndarray
        The ungapped BLOSUM62 score of the ``WINDOW_LENGTH`` residues around it.
    """

    query_positions: NDArray[np.int64]
    targets: NDArray[np.int64]
    target_positions: NDArray[np.int64]
    scores: NDArray[np.int64]

    def rank_targets(self, ranges: Sequence[tuple[int, int]]) -> RankedTargets:
        """Order the targets by their best hit in a part of the query.

        Parameters
        ----------
        ranges : sequence of tuple of int
            The half-open ranges of the query in which hits count.

        Returns
        -------
        RankedTargets
        """
        best_hits = self.select_best_hits(ranges)
        return RankedTargets(self.targets[best_hits], self.scores[best_hits])

    def select_best_hits(self, ranges: Sequence[tuple[int, int]]) -> NDArray[np.int64]:
        """Return the index of each target's best hit in ``ranges`` of the query, best first."""
        hits = np.concatenate([np.arange(*bounds) for bounds in np.searchsorted(self.query_positions, ranges)])
        hits = hits[np.argsort(-self.scores[hits].astype(np.int16), kind="stable")]  # 16 bits select a radix sort
        targets = self.targets[hits]
        ranks = np.arange(len(hits))
        best_ranks = np.full(targets.max(initial=0) + 1, len(hits))
        np.minimum.at(best_ranks, targets, ranks)
        return np.asarray(hits[best_ranks[targets] == ranks])


@dataclass(frozen=True, eq=False)
class SeedTable:
    """Every seed of the reference sequences, sorted.

    Attributes
    ----------
    entries : numpy.ndarray
        Each seed's key in the high bits, and its position among the concatenated residues in the low bits.
    windows : numpy.ndarray
        A view of the residue codes around each position, as one opaque value.
    residue_targets : numpy.ndarray
        The reference sequence of each position.
    offsets : numpy.ndarray
        Where each reference sequence starts.
    """

    entries: NDArray[np.int64]
    windows: NDArray[np.void]
    residue_targets: NDArray[np.unsignedinteger]
    offsets: NDArray[np.int64]

    @classmethod
    def from_proteins(cls, proteins: Proteins) -> Self:
        """Index the seeds of ``proteins``."""
        keys = _encode_seeds(proteins.codes)
        entries = np.arange(len(keys), dtype="<i8")
        entries.view("<i4")[1::2] = keys
        entries.sort()
        targets = np.arange(len(proteins), dtype=np.min_scalar_type(len(proteins)))
        return cls(
            entries=entries,
            windows=sliding_window_view(_pad_codes(proteins.codes), WINDOW_LENGTH).view(_WINDOW_TYPE)[:, 0],
            residue_targets=np.repeat(targets, proteins.lengths),
            offsets=proteins.offsets,
        )

    def find_hits(self, codes: NDArray[np.uint8]) -> SeedHits:
        """Find the seeds that a query shares with the reference sequences.

        Parameters
        ----------
        codes : numpy.ndarray
            The query's residue codes.

        Returns
        -------
        SeedHits
            The hits that score at least ``MIN_WINDOW_SCORE``.
        """
        keys = _encode_seeds(codes).astype(np.int64)
        key_bounds = np.stack([keys, keys + 1], axis=1) << _POSITION_BITS  # adjacent look-ups share their cache misses
        entry_bounds = np.searchsorted(self.entries, key_bounds)
        first_entries = entry_bounds[:, 0]
        counts = entry_bounds[:, 1] - first_entries
        counts[counts > MAX_SEED_OCCURRENCES] = 0
        padded = _pad_codes(codes).astype(np.int64)
        dipeptide_offsets = (padded[:-1] * _CODE_COUNT + padded[1:]) * _DIPEPTIDE_STRIDE
        query_windows = sliding_window_view(dipeptide_offsets, WINDOW_LENGTH)[:, ::2]
        blocks = [np.empty((3, 0), np.int64)]
        for start in range(0, len(keys), QUERY_BLOCK_LENGTH):
            block = slice(start, min(start + QUERY_BLOCK_LENGTH, len(keys)))
            block_counts = counts[block]
            entry_indices = np.repeat(first_entries[block] - block_counts.cumsum() + block_counts, block_counts)
            entry_indices += np.arange(len(entry_indices))
            positions = self.entries[entry_indices] & ((1 << _POSITION_BITS) - 1)
            score_indices = np.repeat(query_windows[block], block_counts, axis=0)
            score_indices += self.windows[positions].view("<u2").reshape(-1, WINDOW_LENGTH // 2)
            scores = np.einsum("ij->i", _build_dipeptide_scores().take(score_indices), dtype=np.int16)
            query_positions = np.repeat(np.arange(block.start, block.stop), block_counts)
            blocks.append(np.stack([query_positions, positions, scores]).compress(scores >= MIN_WINDOW_SCORE, axis=1))
        query_positions, positions, scores = np.concatenate(blocks, axis=1)
        targets = self.residue_targets[positions].astype(np.int64)
        return SeedHits(query_positions, targets, positions - self.offsets[targets], scores)


@cache
def _build_dipeptide_scores() -> NDArray[np.int8]:
    """Tabulate the score of two query residues against two target residues, which halves the look-ups per window.

    The target's two codes are read as one little-endian 16-bit integer, so the axes are the first and second query
    residue, and the second and first target residue.
    """
    scores = np.pad(BLOSUM62, (0, 1), constant_values=-1).astype(np.int8)
    table = np.zeros((_CODE_COUNT, _CODE_COUNT, _CODE_COUNT, 256), np.int8)
    table[..., :_CODE_COUNT] = scores[:, None, None, :] + scores[None, :, :, None]
    return table.ravel()


def _encode_seeds(codes: NDArray[np.uint8]) -> NDArray[np.int32]:
    """Return the key of the seed that starts at each position."""
    groups = np.frombuffer(codes.tobytes().translate(_GROUP_TABLE), np.uint8)
    keys = np.zeros(max(len(codes) - SEED_SPAN + 1, 0), np.int32)
    for offset in SEED_OFFSETS:
        keys *= _GROUP_COUNT
        keys += groups[offset : offset + len(keys)]
    return keys


def _pad_codes(codes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Pad a sequence so that the window that starts at index ``i`` surrounds the seed at position ``i``."""
    return np.pad(codes, (WINDOW_MARGIN, WINDOW_LENGTH), constant_values=UNKNOWN_CODE)
