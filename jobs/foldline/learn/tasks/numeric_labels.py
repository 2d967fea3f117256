"""Decide whether labels that are numbers are class codes or measurements."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from foldline.learn.tasks.base import Labels
from foldline.schemas.arrays import Float64Array

MAX_CLASS_CODES = 10
"""The most consecutive integers, from 0 or 1, that are taken as class codes without asking."""


def parse_numbers(labels: Labels) -> Float64Array | None:
    """Return ``labels`` as floats, with NaN for None; or None unless every value is a finite number."""
    import pyarrow as pa

    from foldline.schemas.labels import parse_numeric_label

    numbers = parse_numeric_label(pa.array(labels, pa.string()))
    return None if numbers is None else np.array(numbers.to_numpy(zero_copy_only=False), np.float64)


def classify_labels(labels: Sequence[str]) -> Literal["classes", "measurements", "ambiguous"]:
    """Judge what labels are from their distinct values.

    Parameters
    ----------
    labels : sequence of str
        Each protein's value.

    Returns
    -------
    {"classes", "measurements", "ambiguous"}
        Classes: text, two numbers, or a few consecutive integers from 0 or 1 that recur. Measurements: numbers of
        which most are distinct, or fractions with many distinct values.

    Examples
    --------
    >>> [classify_labels(text.split()) for text in ("1 2 3 1 2 3", "0.5 1.5 7", "40 50 60 40 50 60")]
    ['classes', 'measurements', 'ambiguous']
    """
    numbers = parse_numbers(labels)
    if numbers is None:
        return "classes"
    distinct = np.unique(numbers)
    if len(distinct) <= 2:
        return "classes"
    are_integers = bool((distinct % 1 == 0).all())
    if 2 * len(distinct) > len(numbers) or (not are_integers and len(distinct) > MAX_CLASS_CODES):
        return "measurements"
    are_codes = are_integers and distinct[0] in (0, 1) and np.ptp(distinct) == len(distinct) - 1
    return "classes" if are_codes and len(distinct) <= MAX_CLASS_CODES else "ambiguous"
