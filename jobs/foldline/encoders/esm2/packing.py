"""Pack the windows of several chains into token sequences without padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from foldline.encoders.esm2.tokenizer import iter_windows, tokenize_sequence
from foldline.schemas.arrays import Int64Array
from foldline.schemas.proteins import compute_offsets, expand_intervals, split_into_batches

MAX_PACKED_WINDOWS = 1024  # bounds the chains × tokens matrix that averages the attention outputs


@dataclass(frozen=True, eq=False)
class PackedWindows:
    """The input of one forward pass.

    Parameters
    ----------
    tokens
        The token ids of consecutive windows, concatenated.
    offsets
        Window ``i`` is ``tokens[offsets[i]:offsets[i + 1]]``.
    positions
        Each token's index within its window.
    output_tokens
        The indices of the tokens whose hidden states are output. They are consecutive residues of the batch.
    output_chains
        The chain of each of ``output_tokens``.
    """

    tokens: Int64Array
    offsets: Int64Array
    positions: Int64Array
    output_tokens: Int64Array
    output_chains: Int64Array


def pack_sequences(sequences: Sequence[str], max_tokens: int) -> Iterator[PackedWindows]:
    """Tokenize chains and pack their windows, in order.

    Parameters
    ----------
    sequences
        Non-empty sequences of any length.
    max_tokens
        The token limit of one forward pass. A window that exceeds it is packed alone.

    Yields
    ------
    PackedWindows
        Forward passes whose outputs, concatenated, are all residues of ``sequences``.

    Examples
    --------
    >>> (packed,) = pack_sequences(["MK", "V"], max_tokens=100)
    >>> packed.positions.tolist(), packed.output_tokens.tolist()
    ([0, 1, 2, 3, 0, 1, 2], [1, 2, 5])
    """
    window_tokens = []
    window_outputs = []
    for chain_index, sequence in enumerate(sequences):
        for window in iter_windows(len(sequence)):
            window_tokens.append(tokenize_sequence(sequence[window.context]))
            window_outputs.append((chain_index, window.output_tokens.start, window.output.stop - window.output.start))
    token_counts = np.array([len(tokens) for tokens in window_tokens], np.int64)
    for windows in split_into_batches(token_counts, max_tokens, MAX_PACKED_WINDOWS):
        chain_indices, output_starts, output_counts = np.array(window_outputs[windows], np.int64).T
        offsets = compute_offsets(token_counts[windows])
        yield PackedWindows(
            tokens=np.concatenate(window_tokens[windows], dtype=np.int64),
            offsets=offsets,
            positions=np.arange(offsets[-1]) - np.repeat(offsets[:-1], token_counts[windows]),
            output_tokens=expand_intervals(offsets[:-1] + output_starts, output_counts),
            output_chains=np.repeat(chain_indices, output_counts),
        )
