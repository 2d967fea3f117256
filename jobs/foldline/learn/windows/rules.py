"""Readable rules from a decision tree on the windows that an SVM classifies correctly."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from foldline.schemas.alphabets import AMINO_ACIDS
from foldline.schemas.arrays import BoolArray, Int64Array, UInt8Array

SYMBOLS = np.array([*AMINO_ACIDS, "X"])
"""The symbol of each residue code. X is a non-standard residue, or a position beyond the chain's end."""


class Rule(NamedTuple):
    """A conjunction of conditions on the positions of a window."""

    allowed: BoolArray
    """Window positions × ``SYMBOLS``."""
    probability: float
    """The state's frequency in the leaf, with Laplace's correction."""

    def match_windows(self, windows: UInt8Array) -> BoolArray:
        """Return whether each of ``windows`` satisfies the rule."""
        return np.asarray(self.allowed[np.arange(len(self.allowed)), windows].all(axis=1))

    def __str__(self) -> str:
        """
        >>> print(Rule(np.array([SYMBOLS != "P", SYMBOLS != "", np.isin(SYMBOLS, list("AEL"))]), 0.9))
        i-1 not in P and i+1 in AEL
        """
        conditions = []
        for offset, allowed in enumerate(self.allowed, -(len(self.allowed) // 2)):
            position = f"i{offset:+}" if offset else "i"
            if 2 * allowed.sum() < len(allowed):
                conditions.append(f"{position} in {''.join(SYMBOLS[allowed])}")
            elif not allowed.all():
                conditions.append(f"{position} not in {''.join(SYMBOLS[~allowed])}")
        return " and ".join(conditions) or "always"


def find_rules(windows: UInt8Array, is_positive: BoolArray, max_depth: int, min_leaf_size: int) -> list[Rule]:
    """Extract the leaves of a decision tree in which most windows are positive.

    The tree sees each residue as its rank by the positive frequency at its position, so that one split divides the
    residues into two sets. On one-hot columns, the same rule would need one split for each residue.

    Parameters
    ----------
    windows
        Windows × positions.
    is_positive
        Whether each window is in the state.
    max_depth, min_leaf_size
        The limits of the tree.

    Returns
    -------
    list of Rule
    """
    from sklearn.tree import DecisionTreeClassifier

    if not is_positive.any():
        return []
    ranks = np.empty((windows.shape[1], len(SYMBOLS)), np.int64)
    for position, codes in enumerate(windows.T):
        positive_counts = np.bincount(codes[is_positive], minlength=len(SYMBOLS))
        frequencies = (positive_counts + is_positive.mean()) / (np.bincount(codes, minlength=len(SYMBOLS)) + 1)
        ranks[position] = frequencies.argsort(kind="stable").argsort()
    classifier = DecisionTreeClassifier(max_depth=max_depth, min_samples_leaf=min_leaf_size, random_state=0)
    classifier.fit(ranks[np.arange(len(ranks)), windows], is_positive)
    return list(_iterate_rules(classifier.tree_, ranks, 0, np.ones(ranks.shape, bool)))


def _iterate_rules(tree: Any, ranks: Int64Array, node: int, allowed: BoolArray) -> Iterator[Rule]:
    if tree.children_left[node] < 0:
        size = tree.n_node_samples[node]
        positive_fraction = tree.value[node, 0, -1]
        if positive_fraction > 0.5:
            yield Rule(allowed, float((round(positive_fraction * size) + 1) / (size + 2)))
        return
    position = tree.feature[node]
    goes_left = ranks[position] <= tree.threshold[node]
    for child, child_symbols in ((tree.children_left[node], goes_left), (tree.children_right[node], ~goes_left)):
        child_allowed = allowed.copy()
        child_allowed[position] &= child_symbols
        yield from _iterate_rules(tree, ranks, child, child_allowed)
