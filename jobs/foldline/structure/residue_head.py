"""The outputs of the per-residue structure head, and their decoding into secondary structure."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.alphabets import SS3, SS8, SS8_TO_SS3

SS8_COUNT = len(SS8)
UNRESOLVED, IN_DOMAIN, DOMAIN_START, DOMAIN_END = range(SS8_COUNT, SS8_COUNT + 4)
"""The columns after the DSSP states: missing from the crystal structure, and in, first or last of a domain."""
OUTPUT_COUNT = DOMAIN_END + 1
SS8_TO_SS3_MATRIX = np.equal.outer(list(SS8.translate(SS8_TO_SS3)), list(SS3)).astype(np.float32)
MIN_HELIX_LENGTH = 3
MIN_COILED_COIL_LENGTH = 80

_HELIX = SS3.index("H")
_SHORT_HELIX = re.compile(f"(?<!H)H{{1,{MIN_HELIX_LENGTH - 1}}}(?!H)")


@dataclass(frozen=True)
class SecondaryStructure:
    """One character per residue: three states, eight states that reduce to them, and a confidence digit."""

    ss3: str
    ss8: str
    confidence: str


def apply_softmax(logits: NDArray[Any]) -> NDArray[np.float32]:
    """Normalize logits to probabilities along the last axis."""
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def apply_sigmoid(logits: NDArray[Any]) -> NDArray[np.float32]:
    """Map each logit to a probability."""
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))


def convert_logits(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    """Convert the head's residues × ``OUTPUT_COUNT`` logits to probabilities."""
    return np.hstack([apply_softmax(logits[:, :SS8_COUNT]), apply_sigmoid(logits[:, SS8_COUNT:])])


def reduce_to_ss3(probabilities: NDArray[np.float32]) -> NDArray[np.float32]:
    """Sum the head's eight-state probabilities to residues × 3, in ``SS3`` order."""
    return probabilities[:, :SS8_COUNT] @ SS8_TO_SS3_MATRIX


def decode_secondary_structure(probabilities: NDArray[np.float32]) -> SecondaryStructure:
    """Choose each residue's state, with no helix shorter than ``MIN_HELIX_LENGTH``.

    Parameters
    ----------
    probabilities : numpy.ndarray
        One chain's residues × the head's outputs.

    Returns
    -------
    SecondaryStructure
    """
    ss3_probabilities = reduce_to_ss3(probabilities)
    ss3_states = ss3_probabilities.argmax(axis=1)
    while short_helix := _SHORT_HELIX.search(format_states(SS3, ss3_states)):
        _repair_helix(ss3_states, ss3_probabilities, *short_helix.span())
    ss8_states = ((probabilities[:, :SS8_COUNT] + 1e-9) * SS8_TO_SS3_MATRIX.T[ss3_states]).argmax(axis=1)
    digits = np.minimum(10 * ss3_probabilities[np.arange(len(ss3_states)), ss3_states], 9).astype(int)
    return SecondaryStructure(
        format_states(SS3, ss3_states), format_states(SS8, ss8_states), format_states("0123456789", digits)
    )


def detect_coiled_coil(ss3_probabilities: NDArray[np.float32]) -> bool:
    """Test whether most residues lie in unbroken helices of at least ``MIN_COILED_COIL_LENGTH``."""
    ss3 = format_states(SS3, ss3_probabilities.argmax(axis=1))
    long_helices = re.findall(f"H{{{MIN_COILED_COIL_LENGTH},}}", ss3)
    return 2 * sum(map(len, long_helices)) > len(ss3)


def format_states(alphabet: str, indices: NDArray[Any]) -> str:
    """Return the string of the characters of ``alphabet`` at ``indices``."""
    return str(np.frombuffer(alphabet.encode(), np.uint8)[indices].tobytes(), "ascii")


def _repair_helix(states: NDArray[np.int64], probabilities: NDArray[np.float32], start: int, stop: int) -> None:
    """Extend or remove the helix ``start:stop`` in place, whichever has more correct residues in expectation."""
    alternatives = probabilities[start:stop].copy()
    alternatives[:, _HELIX] = -1
    best_gain = (alternatives.max(axis=1) - probabilities[start:stop, _HELIX]).sum()
    best_extension = None
    for first in range(max(stop - MIN_HELIX_LENGTH, 0), min(start, len(states) - MIN_HELIX_LENGTH) + 1):
        extension = np.arange(first, first + MIN_HELIX_LENGTH)
        gain = (probabilities[extension, _HELIX] - probabilities[extension, states[extension]]).sum()
        if gain > best_gain:
            best_gain = gain
            best_extension = extension
    if best_extension is None:
        states[start:stop] = alternatives.argmax(axis=1)
    else:
        states[best_extension] = _HELIX
