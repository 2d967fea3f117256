"""A union-find forest in an array, for use inside kernels. The root of each set is its smallest member."""

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.kernels import kernel


@kernel()
def find_root(parents: NDArray[np.int64], member: int) -> int:
    """Return the root of ``member`` in the forest ``parents``, and halve its path."""
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member


@kernel()
def merge_sets(parents: NDArray[np.int64], first: int, second: int) -> None:
    """Merge the sets of the members ``first`` and ``second`` in the forest ``parents``."""
    first_root = find_root(parents, first)
    second_root = find_root(parents, second)
    parents[max(first_root, second_root)] = min(first_root, second_root)


@kernel()
def merge_pairs(parents: NDArray[np.int64], pairs: NDArray[np.int64]) -> None:
    """Merge the two sets in each row of ``pairs``, then flatten the forest ``parents``."""
    for index in range(len(pairs)):
        merge_sets(parents, pairs[index, 0], pairs[index, 1])
    flatten_forest(parents)


@kernel()
def flatten_forest(parents: NDArray[np.int64]) -> None:
    """Point every member of the forest ``parents`` directly at its root."""
    for member in range(len(parents)):
        parents[member] = parents[parents[member]]


def list_new_links(parents: NDArray[np.int64], initial_parents: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the pairs that :func:`merge_pairs` needs to turn the forest ``initial_parents`` into ``parents``."""
    members = np.flatnonzero(parents != initial_parents)
    return np.column_stack([members, parents[members]])
