"""Split chains into windows that fit ESM-2's context, and convert them to token ids."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from foldline.encoders.esm2.config import MAX_TOKENS
from foldline.schemas.arrays import UInt8Array

WINDOW_RESIDUES = MAX_TOKENS - 2
MIN_OVERLAP = 256

_START_TOKEN = b"\x00"
_END_TOKEN = b"\x02"
_FIRST_RESIDUE_TOKEN = 4
_VOCABULARY = b"LAGVSERTIDPKQNFYMHWCXBUZO"
_TOKEN_TABLE = bytes(
    _FIRST_RESIDUE_TOKEN + _VOCABULARY.index(byte if byte in _VOCABULARY else b"X") for byte in range(256)
)


class Window(NamedTuple):
    """A part of a chain that the model reads at once.

    Parameters
    ----------
    context
        The residues that the model reads.
    output
        The residues whose hidden states come from this window: those nearer to its center than to another's.
    """

    context: slice
    output: slice

    @property
    def output_tokens(self) -> slice:
        """``output`` as indices into the window's tokens."""
        shift = len(_START_TOKEN) - self.context.start
        return slice(self.output.start + shift, self.output.stop + shift)


def iter_windows(length: int) -> Iterator[Window]:
    """Cover a chain with evenly spaced windows that overlap by at least ``MIN_OVERLAP`` residues.

    Parameters
    ----------
    length
        The number of residues.

    Yields
    ------
    Window
        Windows whose outputs partition the chain, in order.

    Examples
    --------
    >>> [(window.context.start, window.output.start) for window in iter_windows(1100)]
    [(0, 0), (78, 550)]
    """
    last_start = length - WINDOW_RESIDUES
    if last_start <= 0:
        yield Window(slice(0, length), slice(0, length))
        return
    step_count = -(-last_start // (WINDOW_RESIDUES - MIN_OVERLAP))
    starts = np.linspace(0, last_start, step_count + 1).astype(int).tolist()
    midpoints = [(start + WINDOW_RESIDUES + next_start) // 2 for start, next_start in pairwise(starts)]
    for start, output_bounds in zip(starts, pairwise([0, *midpoints, length]), strict=True):
        yield Window(slice(start, start + WINDOW_RESIDUES), slice(*output_bounds))


def tokenize_sequence(sequence: str) -> UInt8Array:
    """Convert one window to token ids.

    Parameters
    ----------
    sequence
        Upper-case letters. Those that ESM-2 does not know become ``X``.

    Returns
    -------
    numpy.ndarray
        The start token, one token per residue, and the end token.
    """
    return np.frombuffer(_START_TOKEN + sequence.encode("ascii").translate(_TOKEN_TABLE) + _END_TOKEN, np.uint8)
