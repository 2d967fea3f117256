"""Recognise a mutational scan, and group its variants."""

import numpy as np

from foldline.schemas.arrays import BoolArray, Int64Array
from foldline.schemas.proteins import Proteins

MIN_VARIANT_FRACTION = 0.9
"""The fraction of a scan's proteins that have the consensus sequence's length and ``MIN_CONSENSUS_IDENTITY`` to it."""
MIN_CONSENSUS_IDENTITY = 0.7
MIN_DISTINCT_VARIANTS = 10


def have_common_length(lengths: Int64Array) -> bool:
    """Return whether proteins of these ``lengths`` could be a mutational scan, so that their sequences must be read."""
    return len(lengths) >= MIN_DISTINCT_VARIANTS and np.bincount(lengths).max() >= MIN_VARIANT_FRACTION * len(lengths)


def is_mutational_scan(proteins: Proteins) -> bool:
    """Return whether nearly all of ``proteins`` are substitution variants of one sequence."""
    _, is_mutated = _find_substitutions(proteins)
    variant_count = (is_mutated.mean(axis=1) <= 1 - MIN_CONSENSUS_IDENTITY).sum()
    if variant_count < MIN_VARIANT_FRACTION * len(proteins):
        return False
    return len(set(proteins.sequences())) >= MIN_DISTINCT_VARIANTS


def group_identical_sequences(proteins: Proteins) -> Int64Array:
    """Return a group for each of ``proteins``, from 0, that it shares with its exact copies."""
    groups: dict[str, int] = {}
    return np.array([groups.setdefault(sequence, len(groups)) for sequence in proteins.sequences()], np.int64)


def group_by_position(proteins: Proteins) -> Int64Array:
    """Group variants so that no two groups have a substitution at the same position.

    Parameters
    ----------
    proteins : Proteins
        A mutational scan.

    Returns
    -------
    ndarray of int
        Each protein's group, from 0. The wild type, and a variant of another length, share one only with their copies.
    """
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    variants = group_identical_sequences(proteins)
    rows, is_mutated = _find_substitutions(proteins)
    row_indices, positions = np.nonzero(is_mutated)
    node_count = len(proteins) + is_mutated.shape[1]
    edges = (variants[rows[row_indices]], len(proteins) + positions)
    graph = coo_matrix((np.ones(len(positions), bool), edges), (node_count, node_count))
    _, components = connected_components(graph, directed=False)
    return np.unique(components[variants], return_inverse=True)[1]


def _find_substitutions(proteins: Proteins) -> tuple[Int64Array, BoolArray]:
    """Return the proteins of the most common length, and the positions at which each differs from their consensus."""
    length = int(np.bincount(proteins.lengths).argmax())
    rows = np.flatnonzero(proteins.lengths == length)
    aligned = proteins if len(rows) == len(proteins) else proteins.take(rows)
    residues = aligned.residues.reshape(len(rows), length)
    consensus = np.array([np.bincount(column).argmax() for column in residues.T], np.uint8)
    return rows, residues != consensus
