"""A batch of proteins as ragged arrays: what readers produce and extractors consume."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.alphabets import AMINO_ACIDS
from foldline.schemas.arrays import Float32Array, Int64Array, UInt8Array
from foldline.schemas.user_features import FeatureVector

TAKE_BLOCK_RESIDUES = 250_000
"""``Proteins.take`` copies this many residues at a time, because their indices take 16 times their own memory."""
UNKNOWN_CODE = len(AMINO_ACIDS)

_CODE_TABLE = bytes(AMINO_ACIDS.index(chr(byte)) if chr(byte) in AMINO_ACIDS else UNKNOWN_CODE for byte in range(256))
_RESIDUE_FIELDS = ("residues", "scores", "percentages", "ss", "dssp")
_PROTEIN_FIELDS = ("go", "features")


@dataclass(frozen=True, eq=False)
class Proteins:
    """Sequences and their optional inputs. Protein ``i`` is rows ``offsets[i]:offsets[i + 1]`` of each array.

    Parameters
    ----------
    offsets
        The first row of each protein, and then the number of residues.
    residues
        Upper-case ASCII letters.
    scores
        PSSM log-odds, residues × 20, in ``PSSM_COLUMNS`` order.
    percentages
        The PSSM's weighted observed percentages, laid out like ``scores``.
    ss
        Predicted secondary-structure probabilities, residues × 3, in ``SS3`` order.
    dssp
        True secondary structure: ASCII letters of ``SS8``, or ``UNSCORED``.
    go
        Each protein's sorted GO terms.
    features
        Each protein's user-supplied feature vectors, by name.

    Examples
    --------
    >>> batch = Proteins.from_sequences(["MKV", "AX"])
    >>> batch.lengths.tolist(), batch.take([1]).codes.tolist()
    ([3, 2], [0, 20])
    """

    offsets: Int64Array
    residues: UInt8Array
    scores: NDArray[np.int8] | None = None
    percentages: UInt8Array | None = None
    ss: Float32Array | None = None
    dssp: UInt8Array | None = None
    go: Sequence[Sequence[str]] | None = None
    features: Sequence[Mapping[str, FeatureVector]] | None = None

    @classmethod
    def from_sequences(cls, sequences: Iterable[str], **inputs: Any) -> Self:
        """Create a batch from strings.

        Parameters
        ----------
        sequences
            Sequences that are already validated and upper case.
        **inputs
            The optional fields, such as ``scores``.

        Returns
        -------
        Proteins
            The batch.
        """
        sequences = list(sequences)
        residues = np.frombuffer("".join(sequences).encode("ascii"), np.uint8)
        return cls(compute_offsets([len(sequence) for sequence in sequences]), residues, **inputs)

    @classmethod
    def concat(cls, batches: Sequence[Self]) -> Self:
        """Concatenate batches.

        Parameters
        ----------
        batches
            At least one batch. All must hold the same inputs.

        Returns
        -------
        Proteins
            Their proteins, in order.
        """
        inputs: dict[str, Any] = {}
        for name in batches[0].get_residue_arrays():
            inputs[name] = np.concatenate([getattr(batch, name) for batch in batches])
        for name in batches[0]._get_fields(_PROTEIN_FIELDS):
            inputs[name] = list(chain.from_iterable(getattr(batch, name) for batch in batches))
        return cls(compute_offsets(np.concatenate([batch.lengths for batch in batches])), **inputs)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Int64Array:
        """The number of residues of each protein."""
        return np.diff(self.offsets)

    @cached_property
    def codes(self) -> UInt8Array:
        """Each residue's index in ``AMINO_ACIDS``, or ``UNKNOWN_CODE``. Read-only."""
        return np.frombuffer(self.residues.tobytes().translate(_CODE_TABLE), np.uint8)

    def sequences(self) -> list[str]:
        """Return the sequences as strings."""
        text = self.residues.tobytes().decode("ascii")
        return [text[start:stop] for start, stop in pairwise(self.offsets.tolist())]

    def get_residue_arrays(self) -> dict[str, Any]:
        """Return the per-residue arrays that this batch holds, by field name."""
        return self._get_fields(_RESIDUE_FIELDS)

    def take(self, rows: Sequence[int] | NDArray[np.integer[Any]]) -> Self:
        """Copy a selection of the proteins.

        Parameters
        ----------
        rows
            Protein indices, in any order.

        Returns
        -------
        Proteins
            The selected proteins with all their inputs.
        """
        rows = np.asarray(rows, np.int64)
        lengths = self.lengths[rows]
        offsets = compute_offsets(lengths)
        arrays = self.get_residue_arrays()
        inputs: dict[str, Any] = {
            name: np.empty((offsets[-1], *array.shape[1:]), array.dtype) for name, array in arrays.items()
        }
        for batch in split_into_batches(lengths, TAKE_BLOCK_RESIDUES):
            residue_indices = expand_intervals(self.offsets[rows[batch]], lengths[batch])
            for name, array in arrays.items():
                inputs[name][offsets[batch.start] : offsets[batch.stop]] = array[residue_indices]
        for name, values in self._get_fields(_PROTEIN_FIELDS).items():
            inputs[name] = [values[row] for row in rows]
        return type(self)(offsets, **inputs)

    def slice_rows(self, rows: slice) -> Self:
        """Select consecutive proteins without copying their arrays.

        Parameters
        ----------
        rows
            A slice with explicit ``start`` and ``stop``, as ``split_into_batches`` returns.

        Returns
        -------
        Proteins
            A view of the selected proteins.
        """
        offsets = self.offsets[rows.start : rows.stop + 1]
        inputs = {name: array[offsets[0] : offsets[-1]] for name, array in self.get_residue_arrays().items()}
        for name, values in self._get_fields(_PROTEIN_FIELDS).items():
            inputs[name] = values[rows]
        return type(self)(offsets - offsets[0], **inputs)

    def _get_fields(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


def compute_offsets(lengths: Sequence[int] | NDArray[np.integer[Any]]) -> Int64Array:
    """Compute the boundaries of consecutive runs.

    Parameters
    ----------
    lengths
        The length of each run.

    Returns
    -------
    numpy.ndarray
        The start of each run, and then the end of the last.
    """
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def expand_intervals(starts: NDArray[np.integer[Any]], lengths: NDArray[np.integer[Any]]) -> Int64Array:
    """List the indices in several intervals.

    Parameters
    ----------
    starts, lengths
        The first index and the length of each interval.

    Returns
    -------
    numpy.ndarray
        The intervals' indices, concatenated.

    Examples
    --------
    >>> expand_intervals(np.array([7, 2]), np.array([2, 3])).tolist()
    [7, 8, 2, 3, 4]
    """
    offsets = compute_offsets(lengths)
    return np.asarray(np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1]))


def split_into_batches(lengths: NDArray[np.integer[Any]], max_residues: float, max_rows: int = 8192) -> list[slice]:
    """Split proteins into consecutive batches.

    Parameters
    ----------
    lengths
        The length of each protein.
    max_residues
        The residue limit of a batch. A longer protein is a batch by itself.
    max_rows
        The protein limit of a batch.

    Returns
    -------
    list of slice
        The rows of each batch.

    Examples
    --------
    >>> split_into_batches(np.array([2, 2, 9, 1]), max_residues=5)
    [slice(0, 2, None), slice(2, 3, None), slice(3, 4, None)]
    """
    offsets = compute_offsets(lengths)
    batches = []
    start = 0
    while start < len(lengths):
        residue_limit_stop = int(np.searchsorted(offsets, offsets[start] + int(max_residues), side="right")) - 1
        stop = max(start + 1, min(residue_limit_stop, start + max_rows))
        batches.append(slice(start, stop))
        start = stop
    return batches
