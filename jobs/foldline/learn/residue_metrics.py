"""Metrics of predicted secondary structure, from 0 to 1, pooled over chains. Residues marked ``?`` are not scored."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

import numpy as np

from foldline.schemas.alphabets import SS3, SS8_TO_SS3, UNSCORED
from foldline.schemas.errors import InputError


def compute_q8(expected: Sequence[str], predicted: Sequence[str]) -> float:
    """Compute the fraction of residues whose predicted state is correct.

    Parameters
    ----------
    expected, predicted
        One string of states for each chain.

    Returns
    -------
    float

    Examples
    --------
    >>> compute_q8(["HHGE?"], ["HHHEC"])
    0.75
    """
    _validate_chains(expected, predicted)
    expected_states = np.frombuffer("".join(expected).encode("ascii"), "S1")
    predicted_states = np.frombuffer("".join(predicted).encode("ascii"), "S1")
    return float((expected_states == predicted_states)[expected_states != UNSCORED.encode()].mean())


def compute_q3(expected: Sequence[str], predicted: Sequence[str]) -> float:
    """Compute the per-residue accuracy after reducing eight states to three.

    Parameters
    ----------
    expected, predicted
        One string of states for each chain.

    Returns
    -------
    float

    Examples
    --------
    >>> compute_q3(["HHGE?"], ["HHHEC"])
    1.0
    """
    return compute_q8(_reduce_states(expected), _reduce_states(predicted))


def compute_sov(expected: Sequence[str], predicted: Sequence[str]) -> float:
    """Compute the three-state segment overlap score (Zemla et al. 1999).

    Parameters
    ----------
    expected, predicted
        One string of states for each chain. An unscored residue ends a segment, as a chain break does.

    Returns
    -------
    float

    Examples
    --------
    >>> round(compute_sov(["CHHHHHHHHHHC"], ["CCCHHHHHHCCC"]), 3)
    0.806
    """
    _validate_chains(expected, predicted)
    weighted_overlap = 0.0
    total_length = 0
    for expected_chain, predicted_chain in zip(_reduce_states(expected), _reduce_states(predicted), strict=True):
        for region in re.finditer(f"[{SS3}]+", expected_chain):
            for state in SS3:
                for length, overlap in _score_segments(region[0], predicted_chain[slice(*region.span())], state):
                    weighted_overlap += length * overlap
                    total_length += length
    return weighted_overlap / total_length


def _score_segments(expected: str, predicted: str, state: str) -> Iterator[tuple[int, float]]:
    """Yield a true segment's length and score for each predicted segment that overlaps it, or once with score 0."""
    spans = [segment.span() for segment in re.finditer(f"{state}+", predicted)]
    starts = [start for start, _ in spans]
    stops = [stop for _, stop in spans]
    for segment in re.finditer(f"{state}+", expected):
        start, stop = segment.span()
        length = stop - start
        overlapping = spans[bisect_right(stops, start) : bisect_left(starts, stop)]
        if not overlapping:
            yield length, 0.0
        for predicted_start, predicted_stop in overlapping:
            intersection = min(stop, predicted_stop) - max(start, predicted_start)
            union = max(stop, predicted_stop) - min(start, predicted_start)
            delta = min(union - intersection, intersection, length // 2, (predicted_stop - predicted_start) // 2)
            yield length, (intersection + delta) / union


def _reduce_states(chains: Sequence[str]) -> list[str]:
    return [chain.translate(SS8_TO_SS3) for chain in chains]


def _validate_chains(expected: Sequence[str], predicted: Sequence[str]) -> None:
    if list(map(len, expected)) != list(map(len, predicted)):
        raise InputError("the true and the predicted structure differ in the number or length of their chains")
    if not any(chain.strip(UNSCORED) for chain in expected):
        raise InputError("no residue has a known secondary structure")
