"""Sequences in the layout that the alignment and prefilter kernels read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.kernels import kernel
from foldline.schemas.proteins import UNKNOWN_CODE, Proteins, compute_offsets

PADDING_CODE = UNKNOWN_CODE + 1
PADDING_LENGTH = 20
"""Longer than any window that a kernel reads beyond the end of a sequence."""
ENTROPY_WINDOW = 12
MAX_LOW_COMPLEXITY_BITS = 2.2
"""With ``ENTROPY_WINDOW``, SEG's trigger for low complexity (Wootton and Federhen 1993)."""
MIN_UNMASKED_RESIDUES = 40


class EncodedSequences(NamedTuple):
    """Concatenated residue codes, with ``PADDING_LENGTH`` padding codes around each sequence."""

    codes: NDArray[np.uint8]
    is_informative: NDArray[np.bool_]
    """False for padding, unknown residues and low-complexity regions."""
    masked_codes: NDArray[np.uint8]
    """``codes`` with low-complexity regions replaced by ``UNKNOWN_CODE``, for seeding. A sequence that would keep under
    half of its residues, or under ``MIN_UNMASKED_RESIDUES``, stays unmasked so that its near-copies are found."""
    starts: NDArray[np.int64]
    lengths: NDArray[np.int64]
    unmasked_lengths: NDArray[np.int64]


def encode_sequences(sequences: Sequence[str]) -> EncodedSequences:
    """Encode sequences and mask their low-complexity regions.

    Parameters
    ----------
    sequences
        Upper-case sequences.

    Returns
    -------
    EncodedSequences
        The sequences in the same order.
    """
    proteins = Proteins.from_sequences(sequences)
    padded_offsets = compute_offsets(proteins.lengths + PADDING_LENGTH) + PADDING_LENGTH
    size = padded_offsets[-1]
    encoded = EncodedSequences(
        codes=np.full(size, PADDING_CODE, np.uint8),
        is_informative=np.zeros(size, np.bool_),
        masked_codes=np.full(size, PADDING_CODE, np.uint8),
        starts=padded_offsets[:-1].copy(),
        lengths=proteins.lengths,
        unmasked_lengths=proteins.lengths,
    )
    fractions = np.arange(1, ENTROPY_WINDOW + 1) / ENTROPY_WINDOW
    entropy_by_count = np.concatenate([[0], -fractions * np.log2(fractions)])
    _fill_sequences(encoded, proteins.codes, proteins.offsets, np.diff(entropy_by_count))
    return encoded


@kernel()
def _fill_sequences(
    encoded: EncodedSequences,
    source_codes: NDArray[np.uint8],
    source_offsets: NDArray[np.int64],
    entropy_increments: NDArray[np.float64],
) -> None:
    """Copy and mask each sequence. ``entropy_increments[n]`` is the change when a residue's count rises from n."""
    counts = np.zeros(UNKNOWN_CODE + 1, np.int64)
    for index in range(len(encoded.starts)):
        source = source_codes[source_offsets[index] : source_offsets[index + 1]]
        start = encoded.starts[index]
        is_informative = encoded.is_informative[start : start + len(source)]
        counts[:] = 0
        entropy = 0.0
        for position in range(len(source)):
            if position >= ENTROPY_WINDOW:
                removed_code = source[position - ENTROPY_WINDOW]
                counts[removed_code] -= 1
                entropy -= entropy_increments[counts[removed_code]]
            code = source[position]
            entropy += entropy_increments[counts[code]]
            counts[code] += 1
            is_informative[position] = code < UNKNOWN_CODE
            if entropy <= MAX_LOW_COMPLEXITY_BITS and position >= ENTROPY_WINDOW - 1 and counts[UNKNOWN_CODE] == 0:
                is_informative[position + 1 - ENTROPY_WINDOW : position + 1] = False

        informative_count = 0
        for flag in is_informative:
            informative_count += flag
        is_masked = informative_count >= max(MIN_UNMASKED_RESIDUES, len(source) / 2)
        if is_masked:
            encoded.unmasked_lengths[index] = informative_count
        for position in range(len(source)):
            code = source[position]
            encoded.codes[start + position] = code
            encoded.masked_codes[start + position] = (
                UNKNOWN_CODE if is_masked and not is_informative[position] else code
            )
