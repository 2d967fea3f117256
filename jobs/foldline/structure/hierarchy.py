"""Hierarchical classifications of protein domains, whose labels are dotted paths such as ``c.37.1``."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

UNASSIGNED = "unassigned"

SCOPE_LEVELS = ("class", "fold", "superfamily")
CATH_LEVELS = ("class", "architecture", "topology", "superfamily")
SCOPE_CLASSES = {
    "a": "all-alpha",
    "b": "all-beta",
    "c": "alpha/beta",
    "d": "alpha+beta",
    "e": "multi-domain",
    "f": "membrane",
    "g": "small",
}
"""The SCOPe classes that the model predicts, with their values in the ``class`` column."""
SCOPE_MEMBRANE_CLASS = "f"


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """The levels of a classification, and the official names of its nodes.

    Attributes
    ----------
    levels : tuple of str
        The names of the levels, from the class to the superfamily. A label at depth ``d`` has ``d`` components.
    names : mapping of str to str
        The official name of every label that has one.
    """

    levels: tuple[str, ...]
    names: Mapping[str, str]

    @property
    def depth(self) -> int:
        """The depth of a superfamily."""
        return len(self.levels)

    @property
    def fold_depth(self) -> int:
        """The depth of SCOPe's fold or CATH's topology: the parent of a superfamily."""
        return self.depth - 1

    def get_name(self, label: str) -> str:
        """Return the official name of a label.

        Parameters
        ----------
        label : str
            A label at any level.

        Returns
        -------
        str
            The name, or an empty string if the label has none.
        """
        return self.names.get(label, "")


@cache
def get_ancestor(label: str, depth: int) -> str:
    """Truncate a label to a level of its hierarchy.

    Parameters
    ----------
    label : str
        A dotted label.
    depth : int
        The number of components to keep.

    Returns
    -------
    str

    Examples
    --------
    >>> get_ancestor("c.37.1.8", 2)
    'c.37'
    """
    return ".".join(label.split(".")[:depth])


def count_shared_levels(first: str, second: str) -> int:
    """Return the depth of the deepest common ancestor of two labels.

    Parameters
    ----------
    first, second : str
        Dotted labels of one hierarchy.

    Returns
    -------
    int

    Examples
    --------
    >>> count_shared_levels("c.37.1", "c.3.1")
    1
    """
    depth = 0
    for first_component, second_component in zip(first.split("."), second.split("."), strict=False):
        if first_component != second_component:
            break
        depth += 1
    return depth
