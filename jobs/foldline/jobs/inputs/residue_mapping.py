"""Check that a file's residues are a protein's, and map them to its positions."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldline.formats.tracks import Track
from foldline.schemas.alphabets import AMINO_ACIDS, UNSCORED

MIN_CONSENSUS_IDENTITY = 0.3
"""A consensus keeps well over this fraction of its query; an unrelated chain has about 0.07."""

ResidueArrays = Mapping[str, NDArray[Any]]

_IS_STANDARD = np.array([chr(byte) in AMINO_ACIDS for byte in range(256)])


def map_track(track: Track, sequence: bytes) -> ResidueArrays | None:
    """Map a track to a protein.

    Parameters
    ----------
    track : Track
        A profile or a secondary structure.
    sequence : bytes
        The protein.

    Returns
    -------
    mapping of str to ndarray, or None
        The track's arrays with a row for each residue of ``sequence``; None if it is another protein's.
    """
    if len(track) == len(sequence):
        if track.sequence is None or track.sequence == sequence:
            return track.arrays
        max_differences = 0 if track.position is None else (1 - MIN_CONSENSUS_IDENTITY) * len(sequence)
        return track.arrays if find_differences(track.sequence, sequence).sum() <= max_differences else None
    positions = _locate_observed_residues(track, sequence) if len(track) < len(sequence) else None
    if positions is None:
        return None
    states = np.full(len(sequence), ord(UNSCORED), np.uint8)
    states[positions] = track.arrays["dssp"]
    return {"dssp": states}


def describe_mismatch(track: Track, sequence: bytes) -> str:
    """Say why :func:`map_track` returned None."""
    if track.sequence is not None and len(track) == len(sequence):
        return f"it belongs to another sequence: {describe_difference(track.sequence, sequence)}"
    is_prefix = len(track) < len(sequence) and sequence.startswith(track.sequence or b"")
    cause = "it is truncated, or belongs to another sequence" if is_prefix else "it belongs to another sequence"
    return f"{cause}: it has {len(track):,} residues and the protein {len(sequence):,}"


def describe_difference(file_sequence: bytes, protein_sequence: bytes) -> str:
    """Describe the first difference between two sequences, or return an empty string if they match."""
    if file_sequence == protein_sequence:
        return ""
    if len(file_sequence) != len(protein_sequence):
        return f"it has {len(file_sequence):,} residues and the protein {len(protein_sequence):,}"
    differences = find_differences(file_sequence, protein_sequence)
    if not differences.any():
        return ""
    index = int(differences.argmax())
    return f"residue {index + 1} is {chr(file_sequence[index])} here and {chr(protein_sequence[index])} there"


def find_differences(sequence: bytes, others: bytes) -> NDArray[np.bool_]:
    """Compare a sequence with others of its length.

    Programs rewrite U, O, B, Z and masked regions, so a non-standard letter on either side matches any.

    Parameters
    ----------
    sequence : bytes
        Upper-case letters.
    others : bytes
        One or more sequences, concatenated.

    Returns
    -------
    ndarray of bool
        A row for each of ``others``, true where it differs.
    """
    letters = np.frombuffer(sequence, np.uint8)
    other_letters = np.frombuffer(others, np.uint8).reshape(-1, len(sequence))
    differences: NDArray[np.bool_] = (letters != other_letters) & _IS_STANDARD[letters] & _IS_STANDARD[other_letters]
    return differences


def _locate_observed_residues(track: Track, sequence: bytes) -> NDArray[np.int64] | None:
    """Map a structure's unbroken fragments to the sequence in order, each at its residue number if it fits there."""
    if track.numbers is None or track.sequence is None:
        return None
    starts = [0, *(np.flatnonzero(np.diff(track.numbers) != 1) + 1).tolist()]
    fragments = [track.sequence[start:stop] for start, stop in zip(starts, [*starts[1:], None], strict=True)]
    earliest_starts = _find_earliest_starts(fragments, sequence)
    reversed_starts = _find_earliest_starts([fragment[::-1] for fragment in reversed(fragments)], sequence[::-1])
    if earliest_starts is None or reversed_starts is None:
        return None
    longest_index = max(range(len(fragments)), key=lambda index: len(fragments[index]))
    offset = earliest_starts[longest_index] - int(track.numbers[starts[longest_index]])
    min_position = 0
    positions = []
    for start, fragment, reversed_start in zip(starts, fragments, reversed(reversed_starts), strict=True):
        max_position = len(sequence) - reversed_start - len(fragment)
        position = int(track.numbers[start]) + offset
        is_in_range = min_position <= position <= max_position
        if not is_in_range or _find_fragment(fragment, sequence[position : position + len(fragment)], 0) != 0:
            position = _find_fragment(fragment, sequence, min_position)
        min_position = position + len(fragment)
        positions.append(np.arange(position, min_position))
    return np.concatenate(positions)


def _find_earliest_starts(fragments: list[bytes], sequence: bytes) -> list[int] | None:
    starts = []
    min_position = 0
    for fragment in fragments:
        position = _find_fragment(fragment, sequence, min_position)
        if position < 0:
            return None
        starts.append(position)
        min_position = position + len(fragment)
    return starts


def _find_fragment(fragment: bytes, sequence: bytes, start: int) -> int:
    if not (fragment + sequence).translate(None, AMINO_ACIDS.encode()):
        return sequence.find(fragment, start)
    pattern = b"".join(b"[%cBJOUXZ]" % letter if _IS_STANDARD[letter] else b"." for letter in fragment)
    match = re.compile(pattern).search(sequence, start)
    return match.start() if match else -1
