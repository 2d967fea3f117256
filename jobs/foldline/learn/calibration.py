"""Probabilities from class scores by temperature scaling (Guo et al. 2017), which never changes a prediction."""

import numpy as np

from foldline.schemas.arrays import Float32Array, Float64Array, Int64Array

DEFAULT_SLOPE = 2.0
"""The inverse temperature when no sample can be held out: a point on the margin gets about 98% against one class."""
MIN_CALIBRATION_SAMPLES = 300
"""The number of held-out predictions that suffices to fit the slope."""
_SLOPE_BOUNDS = (1e-3, 1e4)
_BISECTION_STEPS = 20


def compute_probabilities(scores: Float64Array, slope: float) -> Float64Array:
    """Compute the softmax of ``slope * scores``.

    Parameters
    ----------
    scores : ndarray of shape (sample_count, class_count)
        Minus infinity marks a class that the model does not know.
    slope : float
        The inverse temperature.

    Returns
    -------
    ndarray of shape (sample_count, class_count)
    """
    logits = slope * np.minimum(scores, 1e300)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def predict_from_scores(scores: Float64Array, slope: float | None) -> tuple[Int64Array, Float32Array]:
    """Convert class scores to predicted classes and probabilities.

    Parameters
    ----------
    scores : ndarray of shape (sample_count, class_count)
    slope : float or None
        The inverse temperature; None if ``scores`` are already probabilities.

    Returns
    -------
    class_indices : ndarray of shape (sample_count,)
    probabilities : ndarray of shape (sample_count, class_count)
    """
    probabilities = np.maximum(scores, 0) if slope is None else compute_probabilities(scores, slope)
    return scores.argmax(axis=1), probabilities.astype(np.float32)


def fit_slope(scores: Float64Array, y: Int64Array) -> float:
    """Fit the inverse temperature by maximum likelihood.

    The targets are smoothed as in Platt scaling, so that a few correct predictions do not give a probability of 1.

    Parameters
    ----------
    scores : ndarray of shape (sample_count, class_count)
        Class scores of held-out samples.
    y : ndarray of shape (sample_count,)
        Their true class indices.

    Returns
    -------
    float
        The slope, or ``DEFAULT_SLOPE`` if no sample has a finite score for its own class and for another.
    """
    is_finite = np.isfinite(scores)
    is_usable = is_finite[np.arange(len(y)), y] & (is_finite.sum(axis=1) > 1)
    if not is_usable.any():
        return DEFAULT_SLOPE
    scores = scores[is_usable]
    is_finite = is_finite[is_usable]
    y = y[is_usable]

    finite_scores = np.where(is_finite, scores, 0)
    smoothing = 2 / (len(y) + 2)
    true_scores = finite_scores[np.arange(len(y)), y]
    mean_scores = finite_scores.sum(axis=1) / is_finite.sum(axis=1)
    target_total = ((1 - smoothing) * true_scores + smoothing * mean_scores).sum()
    # The likelihood peaks where the expected score equals the target, and the expected score rises with the slope.
    low, high = _SLOPE_BOUNDS
    for _ in range(_BISECTION_STEPS):
        middle = (low * high) ** 0.5
        if (compute_probabilities(scores, middle) * finite_scores).sum() < target_total:
            low = middle
        else:
            high = middle
    return float(low)
