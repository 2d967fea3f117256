"""Decode signal peptides, membrane topology and disorder from per-residue probabilities."""

import re

import numpy as np
from numpy.typing import NDArray

from foldline.structure.residue_head import format_states

TOPOLOGY_LABELS = "SHhBb12"
"""The topology head's classes, in TMbed's notation: signal peptide; helix and strand, outward and inward; the sides."""
SIGNAL, OUTWARD_HELIX, INWARD_HELIX, OUTWARD_STRAND, INWARD_STRAND, INSIDE, OUTSIDE = range(len(TOPOLOGY_LABELS))
OUTPUT_CHARACTERS = "SHHBBio"

MIN_SIGNAL_LENGTH = 10
MAX_SIGNAL_LENGTH = 70
MIN_MEMBRANE_HELIX_LENGTH = 12
MIN_MEMBRANE_STRAND_LENGTH = 5
MIN_BARREL_STRANDS = 4
MIN_DISORDER_LENGTH = 5
DISORDER_THRESHOLD = 0.5
ORIENTATION_SMOOTHING = 0.9
"""The fraction of a label's probability that is added to its mirror image before decoding.

The head locates segments better than it orients them. Unsmoothed, an orientation error would fuse adjacent segments.
"""

_EPSILON = 1e-6
_MIRROR_LABELS = [SIGNAL, INWARD_HELIX, OUTWARD_HELIX, INWARD_STRAND, OUTWARD_STRAND, OUTSIDE, INSIDE]
_MEMBRANE_SEGMENT = re.compile("H+|B+")
_SHORT_ORDERED_RUN = re.compile(f"(?<=D)-{{1,{MIN_DISORDER_LENGTH - 1}}}(?=D)")
_SHORT_DISORDERED_RUN = re.compile(f"(?<!D)D{{1,{MIN_DISORDER_LENGTH - 1}}}(?!D)")


def decode_topology(probabilities: NDArray[np.float32]) -> str:
    """Find the most probable topology in which membrane segments alternate in direction.

    Parameters
    ----------
    probabilities : numpy.ndarray
        One chain's residues × ``TOPOLOGY_LABELS``.

    Returns
    -------
    str
        One character per residue: ``S`` signal peptide, ``H`` membrane helix, ``B`` membrane strand, ``i`` inside,
        ``o`` outside, or ``-`` in a chain with no membrane segment.
    """
    signal_length = _find_signal_length(probabilities[:, SIGNAL])
    mature = probabilities[signal_length:]
    helix = mature[:, OUTWARD_HELIX] + mature[:, INWARD_HELIX]
    strand = mature[:, OUTWARD_STRAND] + mature[:, INWARD_STRAND]
    if (strand > 0.5).sum() >= max(MIN_BARREL_STRANDS * MIN_MEMBRANE_STRAND_LENGTH, (helix > 0.5).sum()):
        topology = _decode_segments(mature, OUTWARD_STRAND, INWARD_STRAND, MIN_MEMBRANE_STRAND_LENGTH)
        if count_membrane_segments(topology) >= MIN_BARREL_STRANDS:
            return "S" * signal_length + topology
    if 2 * (helix > 0.5).sum() >= MIN_MEMBRANE_HELIX_LENGTH:
        topology = _decode_segments(mature, OUTWARD_HELIX, INWARD_HELIX, MIN_MEMBRANE_HELIX_LENGTH)
        if "H" in topology:
            return "S" * signal_length + topology
    return "S" * signal_length + "-" * len(mature)


def decode_disorder(probabilities: NDArray[np.float32], topology: str) -> str:
    """Threshold disorder into runs of at least ``MIN_DISORDER_LENGTH`` residues.

    Parameters
    ----------
    probabilities : numpy.ndarray
        Each residue's probability of disorder.
    topology : str
        The result of :func:`decode_topology`. Signal peptides and membrane segments are never disordered.

    Returns
    -------
    str
        One character per residue: ``D`` or ``-``.

    Examples
    --------
    >>> decode_disorder(np.array([1, 1, 1, 1, 1, 0, 1, 1, 0, 0, 0, 0, 0, 1]), "SS" + 12 * "-")
    '--DDDDDD------'
    """
    disorder = format_states("-D", (probabilities > DISORDER_THRESHOLD).astype(np.int64))
    disorder = _SHORT_ORDERED_RUN.sub(lambda run: "D" * len(run[0]), disorder)
    for segment in re.finditer("[SHB]+", topology):
        disorder = disorder[: segment.start()] + "-" * len(segment[0]) + disorder[segment.end() :]
    return _SHORT_DISORDERED_RUN.sub(lambda run: "-" * len(run[0]), disorder)


def count_membrane_segments(topology: str, states: str = "HB") -> int:
    """Count the runs of ``states`` in a topology string.

    Examples
    --------
    >>> count_membrane_segments("SSooHHHiiHHHo")
    2
    """
    return sum(segment[0] in states for segment in _MEMBRANE_SEGMENT.findall(topology))


def _find_signal_length(probabilities: NDArray[np.float32]) -> int:
    """Return the length of the prefix with the highest log-odds of being a signal peptide, or 0."""
    prefix = probabilities[: min(MAX_SIGNAL_LENGTH, len(probabilities) - 1)]
    log_odds = np.cumulative_sum(np.log((prefix + _EPSILON) / (1 - prefix + _EPSILON)), include_initial=True)
    log_odds[1:MIN_SIGNAL_LENGTH] = -np.inf
    return int(log_odds.argmax())


def _decode_segments(probabilities: NDArray[np.float32], outward: int, inward: int, min_length: int) -> str:
    """Run the Viterbi algorithm on the cycle inside, outward segment, outside, inward segment."""
    labels = np.repeat([INSIDE, outward, OUTSIDE, inward], [1, min_length, 1, min_length])
    # Only the last state of each run of a label may repeat or end the chain, and only the first may start it.
    stay_scores = np.where(labels != np.roll(labels, -1), 0, -np.inf)
    smoothed = probabilities + ORIENTATION_SMOOTHING * probabilities[:, _MIRROR_LABELS]
    emissions = np.log(smoothed[:, labels] + _EPSILON, dtype=np.float64)
    previous_states = np.roll(np.arange(len(labels)), 1)
    has_advanced = np.zeros(emissions.shape, bool)
    scores = emissions[0] + stay_scores[previous_states]
    for position in range(1, len(emissions)):
        advance = scores[previous_states]
        scores += stay_scores
        np.greater(advance, scores, out=has_advanced[position])
        np.maximum(scores, advance, out=scores)
        scores += emissions[position]
    state = int((scores + stay_scores).argmax())
    path = np.empty(len(emissions), np.int64)
    for position in reversed(range(len(emissions))):
        path[position] = state
        if has_advanced[position, state]:
            state = int(previous_states[state])
    return format_states(OUTPUT_CHARACTERS, labels[path])
