"""Okabe and Ito's colours, which remain distinguishable under the common kinds of colour blindness."""

from collections.abc import Iterable

BLUE = "#0072b2"
VERMILION = "#d55e00"
GREEN = "#009e73"
PURPLE = "#cc79a7"
ORANGE = "#e69f00"
SKY_BLUE = "#56b4e9"
BLACK = "#1b2430"
GREY = "#8d97a3"
COLOUR_CYCLE = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY_BLUE, BLACK)

_FIXED_COLOURS = {
    "all-alpha": VERMILION,
    "all-beta": BLUE,
    "alpha/beta": GREEN,
    "alpha+beta": PURPLE,
    "multi-domain": ORANGE,
    "membrane": SKY_BLUE,
    "small": BLACK,
    "unassigned": GREY,
    "H": VERMILION,
    "E": BLUE,
    "C": GREY,
}


def assign_colours(labels: Iterable[str]) -> dict[str, str]:
    """Return a colour for each label, or none if there are too many. SCOPe's classes and H, E and C have fixed ones.

    >>> assign_colours(["all-beta"]) == {"all-beta": BLUE}, assign_colours("abcdefghij")
    (True, {})
    """
    labels = sorted(set(labels))
    if set(labels) <= _FIXED_COLOURS.keys():
        return {label: _FIXED_COLOURS[label] for label in labels}
    return dict(zip(labels, COLOUR_CYCLE, strict=False)) if len(labels) <= len(COLOUR_CYCLE) else {}
