"""Per-residue features along the chain: the ridge regression's targets, and the second stage's inputs.

With ``k`` outputs, the first stage's columns are, in order: the ``k`` outputs, their local means, their chain means,
and the outputs within each of ``RESIDUE_GROUPS``. The last let the second stage weight the features differently for
each type of residue. The principal components follow. This layout is part of the model file format.
"""

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.alphabets import AMINO_ACIDS
from foldline.schemas.arrays import BoolArray, Float32Array, Int64Array
from foldline.schemas.proteins import UNKNOWN_CODE, Proteins

RESIDUE_GROUPS = ("C", "H", "DE", "KR", "ST", "NQ", "G", "FWY", "AVILMP")
SHARED_BLOCKS = 3
"""The number of column blocks before those of ``RESIDUE_GROUPS``."""
TARGET_BLOCKS = SHARED_BLOCKS + len(RESIDUE_GROUPS)

_TARGET_RADIUS = 3
_NEIGHBOR_OFFSETS = (-4, -3, -2, -1, 1, 2, 3, 4)
_WINDOW_RADII = (3, 8, 25)


def _build_group_table() -> Float32Array:
    table = np.zeros((UNKNOWN_CODE + 1, len(RESIDUE_GROUPS)), np.float32)
    for group_index, group in enumerate(RESIDUE_GROUPS):
        table[[AMINO_ACIDS.index(residue) for residue in group], group_index] = 1
    return table


_GROUP_INDICATORS = _build_group_table()


def build_ridge_targets(outputs: Float32Array, is_known: BoolArray, proteins: Proteins) -> Float32Array:
    """Build the columns that the first stage regresses on.

    Parameters
    ----------
    outputs
        Residues × ``k``: the target's values, or its class indicators.
    is_known
        Whether each residue has a value.
    proteins
        The chains.

    Returns
    -------
    ndarray
        ``TARGET_BLOCKS * k`` columns, followed by the indicators of ``RESIDUE_GROUPS``.
    """
    chains = _Chains(proteins)
    weights = is_known[:, None].astype(np.float32)
    outputs = np.where(is_known[:, None], outputs, 0)
    blocks: list[NDArray[np.generic]] = [outputs]
    for radius in (_TARGET_RADIUS, len(outputs)):
        known_fractions = np.maximum(chains.average_windows(weights, radius), 1e-9)
        blocks.append(chains.average_windows(outputs, radius) / known_fractions)
    indicators = _GROUP_INDICATORS[proteins.codes]
    blocks.append((indicators[:, :, None] * outputs[:, None, :]).reshape(len(outputs), -1))
    return np.hstack([*blocks, indicators], dtype=np.float32)


def build_context_features(projected: Float32Array, proteins: Proteins, output_count: int) -> Float32Array:
    """Build the second stage's inputs.

    Parameters
    ----------
    projected
        Residues × the first stage's columns.
    proteins
        The chains.
    output_count
        The number of outputs, ``k``.

    Returns
    -------
    ndarray
        For each residue: the first stage's columns, the outputs of its neighbours, their means over windows and their
        statistics over the chain, its group, and its distances from the termini.
    """
    chains = _Chains(proteins)
    outputs = np.ascontiguousarray(projected[:, :output_count])
    indicators = _GROUP_INDICATORS[proteins.codes]
    group_columns = slice(SHARED_BLOCKS * output_count, TARGET_BLOCKS * output_count)
    group_outputs = projected[:, group_columns].reshape(len(projected), len(RESIDUE_GROUPS), output_count)
    # With several outputs, the columns of the other groups would outnumber all remaining features.
    blocks: list[NDArray[np.generic]] = [
        projected if output_count == 1 else np.delete(projected, group_columns, axis=1)
    ]
    blocks.append(np.einsum("rg,rgk->rk", indicators, group_outputs))
    blocks += [outputs[chains.shift_indices(offset)] for offset in _NEIGHBOR_OFFSETS]
    blocks += [chains.average_windows(outputs, radius) for radius in _WINDOW_RADII]

    mean = chains.average_windows(outputs, len(outputs))
    deviation = np.sqrt(chains.average_windows((outputs - mean) ** 2, len(outputs)))
    maximum = np.repeat(np.maximum.reduceat(outputs, proteins.offsets[:-1]), proteins.lengths, axis=0)
    blocks += [mean, deviation, maximum, (outputs - mean) / np.where(deviation > 0, deviation, 1), indicators]
    distances = [chains.indices - chains.starts, chains.stops - 1 - chains.indices, chains.stops - chains.starts]
    blocks.append(np.log1p(np.column_stack(distances)))
    return np.hstack(blocks, dtype=np.float32)


class _Chains:
    """Each residue's index, and the start and stop of its chain."""

    def __init__(self, proteins: Proteins) -> None:
        self.indices = np.arange(len(proteins.residues))
        self.starts = np.repeat(proteins.offsets[:-1], proteins.lengths)
        self.stops = np.repeat(proteins.offsets[1:], proteins.lengths)

    def shift_indices(self, offset: int) -> Int64Array:
        return np.asarray(np.clip(self.indices + offset, self.starts, self.stops - 1))

    def average_windows(self, values: Float32Array, radius: int) -> Float32Array:
        """Return the mean of ``values`` over the residues of the same chain within ``radius``."""
        sums = np.zeros((len(values) + 1, values.shape[1]))
        np.cumsum(values, axis=0, dtype=np.float64, out=sums[1:])
        starts = self.shift_indices(-radius)
        stops = self.shift_indices(radius) + 1
        return np.asarray((sums[stops] - sums[starts]) / (stops - starts)[:, None], np.float32)
