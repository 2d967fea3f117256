"""Discover motifs in each class, and count their sites in any protein."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldline.learn.motifs.scan import count_sites
from foldline.schemas.arrays import Float32Array
from foldline.schemas.errors import InputError
from foldline.schemas.proteins import UNKNOWN_CODE, Proteins

MAX_MOTIFS_PER_CLASS = 50
MAX_MOTIF_WIDTH = 50


def fit_motifs(
    proteins: Proteins, y: NDArray[Any], *, per_class: int = 3, min_width: int = 6, max_width: int = 10
) -> dict[str, NDArray[Any]]:
    """Discover ungapped motifs in the proteins of each class. The search is deterministic.

    Parameters
    ----------
    proteins
        The training proteins.
    y
        Each protein's class.
    per_class
        The number of motifs for each class.
    min_width, max_width
        The inclusive range of a motif's width.

    Returns
    -------
    dict of ndarray
        ``scores`` (motifs × ``max_width`` × 20 log-odds), ``widths`` and ``thresholds``. The keys are part of the model
        file format. A motif has width 0 if its class has too few residues left.
    """
    from foldline.learn.motifs.search import find_motifs  # imports SciPy, which prediction does not need

    are_integers = all(isinstance(value, int | np.integer) for value in (per_class, min_width, max_width))
    if not (are_integers and 1 <= per_class <= MAX_MOTIFS_PER_CLASS and 2 <= min_width <= max_width <= MAX_MOTIF_WIDTH):
        raise InputError(
            f"motifs need integers with 1 <= per_class <= {MAX_MOTIFS_PER_CLASS} and "
            f"2 <= min_width <= max_width <= {MAX_MOTIF_WIDTH}, not {per_class=}, {min_width=}, {max_width=}"
        )
    if len(y) != len(proteins):
        raise InputError(f"there are {len(proteins):,} sequences but {len(y):,} labels")
    classes = np.unique(y)
    scores = np.zeros((len(classes) * per_class, max_width, UNKNOWN_CODE))
    widths = np.zeros(len(scores), np.int64)
    thresholds = np.zeros(len(scores))
    for class_index, label in enumerate(classes):
        motifs = find_motifs(proteins.take(np.flatnonzero(y == label)), per_class, min_width, max_width)
        for index, motif in enumerate(motifs, class_index * per_class):
            widths[index] = len(motif.scores)
            thresholds[index] = motif.threshold
            scores[index, : widths[index]] = motif.scores
    return {"scores": scores, "widths": widths, "thresholds": thresholds}


def count_motifs(motifs: Mapping[str, NDArray[Any]], proteins: Proteins) -> Float32Array:
    """Count the windows of each protein that score above each motif's threshold.

    Parameters
    ----------
    motifs
        The arrays that ``fit_motifs`` returns.
    proteins
        The proteins to scan.

    Returns
    -------
    ndarray
        Proteins × motifs.
    """
    scores, widths, thresholds = (motifs.get(name, np.empty(())) for name in ("scores", "widths", "thresholds"))
    if scores.shape[2:] != (UNKNOWN_CODE,) or not widths.shape == thresholds.shape == scores.shape[:1]:
        raise InputError(
            f"the model's motifs are damaged: the shapes of scores {scores.shape}, widths {widths.shape} and "
            f"thresholds {thresholds.shape} do not match"
        )
    counts = np.zeros((len(widths), len(proteins)), np.float32)
    for index in np.flatnonzero(widths > 0):
        matrix = np.pad(scores[index, : int(widths[index])].astype(float), ((0, 0), (0, 1)), constant_values=-np.inf)
        count_sites(proteins.codes, proteins.offsets, matrix, float(thresholds[index]), counts[index])
    return counts.T
