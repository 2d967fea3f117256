"""Metrics by name, from scikit-learn and SciPy. A metric that is undefined is NaN.

Both libraries are imported on first use, because prediction needs neither.
"""

import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foldline.learn.statistics import compute_wilson_interval, divide_or_nan
from foldline.schemas.arrays import BoolArray, Float64Array, Int64Array

CLASSIFICATION_METRICS = ("accuracy", "balanced-accuracy", "mcc", "f1", "auc", "average-precision")
REGRESSION_METRICS = ("spearman", "pearson", "rmse", "r2")
LOSS_METRICS = ("rmse",)
"""The metrics for which lower is better. All of scikit-learn's scorers are maximised."""
LABEL_METRICS = ("accuracy", "balanced-accuracy", "mcc", "f1")
"""The classification metrics that do not read probabilities."""
CURVE_GRID = np.linspace(0, 1, 100)
ROC_GRID = CURVE_GRID**2
"""The false positive rates at which ROC curves are sampled: densest near 0, where the curves bend."""

_WARNINGS_LOCK = threading.RLock()


class BinaryCurves(NamedTuple):
    """One class against the rest: the true positive rate on ``ROC_GRID`` and the precision on ``CURVE_GRID``."""

    auc: float
    average_precision: float
    true_positive_rates: Float64Array
    precisions: Float64Array


def compute_score(
    metric: str, expected: NDArray[Any], predicted: NDArray[Any], probabilities: NDArray[Any] | None = None
) -> float:
    """Compute one metric.

    Parameters
    ----------
    metric : str
        One of ``CLASSIFICATION_METRICS`` or ``REGRESSION_METRICS``, or the name of a scikit-learn scorer. Metrics of
        several classes are macro averages.
    expected, predicted : ndarray
        Class indices, a boolean matrix with a column per label, or floats.
    probabilities : ndarray of shape (sample_count, class_count), optional
        The class probabilities, for the metrics that read them.

    Returns
    -------
    float
        NaN where the metric is undefined.

    Examples
    --------
    >>> compute_score("mcc", np.array([0, 0, 1, 1]), np.array([0, 0, 1, 1]))
    1.0
    """
    if not len(expected):
        return math.nan
    if metric == "accuracy":
        # A grid search scores thousands of predictions, and scikit-learn's input checks take a millisecond each.
        return float((expected == predicted).reshape(len(expected), -1).all(axis=1).mean())
    with ignore_metric_warnings():
        if metric in LABEL_METRICS:
            return _compute_label_metric(metric, expected, predicted)
        if metric in CLASSIFICATION_METRICS:
            return _compute_ranking_metric(metric, expected, probabilities)
        if metric in REGRESSION_METRICS:
            return _compute_regression_metric(metric, expected, predicted)
        from foldline.learn.scorers import apply_scorer

        try:
            return apply_scorer(metric, expected, predicted, probabilities)
        except ValueError:  # such as roc_auc_ovr on a fold that lacks a class
            return math.nan


def compute_confusion_matrix(expected: Int64Array, predicted: Int64Array, class_count: int) -> Int64Array:
    """Count the samples of each true class (rows) and predicted class (columns)."""
    from sklearn.metrics import confusion_matrix

    with ignore_metric_warnings():
        return np.asarray(confusion_matrix(expected, predicted, labels=np.arange(class_count)))


def compute_per_class_metrics(
    true_positives: NDArray[Any], positives: NDArray[Any], predicted_positives: NDArray[Any], sample_count: float
) -> dict[str, Any]:
    """Compute each class's metrics against the rest.

    Parameters
    ----------
    true_positives, positives, predicted_positives : ndarray of shape (class_count,)
        Each class's counts.
    sample_count : float
        The number of samples.

    Returns
    -------
    dict of ndarray
        ``n``, ``precision``, ``mcc``, and ``sensitivity`` and ``specificity`` with their Wilson intervals.
    """
    negatives = sample_count - positives
    false_positives = predicted_positives - true_positives
    true_negatives = negatives - false_positives
    columns: dict[str, Any] = {"n": np.round(positives).astype(np.int64)}
    rates = {"sensitivity": (true_positives, positives), "specificity": (true_negatives, negatives)}
    for name, (successes, total) in rates.items():
        columns[name] = divide_or_nan(successes, total)
        columns[f"{name}_low"], columns[f"{name}_high"] = compute_wilson_interval(successes, total)
    columns["precision"] = divide_or_nan(true_positives, predicted_positives)
    covariance = 1.0 * true_positives * true_negatives - 1.0 * false_positives * (positives - true_positives)
    variance = 1.0 * positives * negatives * predicted_positives * (sample_count - predicted_positives)
    columns["mcc"] = divide_or_nan(covariance, np.sqrt(np.maximum(variance, 0)))
    return columns


def compute_binary_curves(is_positive: BoolArray, scores: NDArray[Any]) -> BinaryCurves:
    """Compute the ROC and precision-recall curves of one class, from one sort of the scores.

    Parameters
    ----------
    is_positive : ndarray of bool
        Whether each sample is in the class. Both values must occur.
    scores : ndarray
        Each sample's score for the class.

    Returns
    -------
    BinaryCurves
        The areas equal scikit-learn's ``roc_auc_score`` and ``average_precision_score``.
    """
    from sklearn.metrics import roc_curve

    fpr, tpr, _ = roc_curve(is_positive, scores, drop_intermediate=False)
    true_positives = tpr[1:] * is_positive.sum()
    precisions = true_positives / (true_positives + fpr[1:] * (~is_positive).sum())
    recall_indices = np.minimum(np.searchsorted(tpr[1:], CURVE_GRID), len(precisions) - 1)
    return BinaryCurves(
        auc=float(np.trapezoid(tpr, fpr)),
        average_precision=float(np.diff(tpr) @ precisions),
        true_positive_rates=np.interp(ROC_GRID, fpr, tpr),
        precisions=precisions[recall_indices],
    )


def compute_reliability_curve(correct: BoolArray, confidence: NDArray[Any], bins: int = 10) -> dict[str, Any]:
    """Compare confidence with accuracy, in bins of equal width.

    Parameters
    ----------
    correct : ndarray of bool
        Whether each prediction is correct.
    confidence : ndarray
        Each prediction's probability.
    bins : int
        The number of bins.

    Returns
    -------
    dict of ndarray
        The mean ``confidence``, the ``accuracy`` and the count ``n`` of each bin that is not empty.
    """
    bin_indices = np.minimum((confidence * bins).astype(int), bins - 1)
    counts = np.bincount(bin_indices, minlength=bins)
    is_filled = counts > 0
    return {
        "confidence": np.bincount(bin_indices, confidence, bins)[is_filled] / counts[is_filled],
        "accuracy": np.bincount(bin_indices, correct, bins)[is_filled] / counts[is_filled],
        "n": counts[is_filled],
    }


def get_class_indicator(expected: NDArray[Any], class_index: int) -> BoolArray:
    """Return whether each sample is in a class, given class indices or a boolean matrix with a column per label."""
    return np.asarray(expected[:, class_index] if expected.ndim == 2 else expected == class_index)


def _compute_label_metric(metric: str, expected: NDArray[Any], predicted: NDArray[Any]) -> float:
    from sklearn import metrics

    if expected.ndim == 2:
        # Macro averages over the labels that occur; a binary metric for each.
        functions = {
            "balanced-accuracy": metrics.balanced_accuracy_score,
            "mcc": metrics.matthews_corrcoef,
            "f1": metrics.f1_score,
        }
        columns = np.flatnonzero((expected | predicted).any(axis=0))
        if metric == "f1" and len(columns) > 1:
            return float(metrics.f1_score(expected[:, columns], predicted[:, columns], average="macro"))
        scores = [functions[metric](expected[:, column], predicted[:, column]) for column in columns]
        return float(np.mean(scores)) if scores else math.nan
    if metric == "f1":
        return float(metrics.f1_score(expected, predicted, average="macro"))
    if metric == "mcc":
        return float(metrics.matthews_corrcoef(expected, predicted))
    return float(metrics.balanced_accuracy_score(expected, predicted))


def _compute_ranking_metric(metric: str, expected: NDArray[Any], probabilities: NDArray[Any] | None) -> float:
    if probabilities is None:
        return math.nan
    areas = []
    for class_index in range(probabilities.shape[1]):
        is_positive = get_class_indicator(expected, class_index)
        if is_positive.any() and not is_positive.all():
            curves = compute_binary_curves(is_positive, probabilities[:, class_index])
            areas.append(curves.auc if metric == "auc" else curves.average_precision)
    return float(np.mean(areas)) if areas else math.nan


def _compute_regression_metric(metric: str, expected: Float64Array, predicted: Float64Array) -> float:
    from scipy.stats import rankdata
    from sklearn.metrics import r2_score, root_mean_squared_error

    if metric == "rmse":
        return float(root_mean_squared_error(expected, predicted))
    if np.ptp(expected) == 0:
        return math.nan
    if metric == "r2":
        return float(r2_score(expected, predicted))
    if np.ptp(predicted) == 0:
        return 0.0
    if metric == "spearman":
        return float(np.corrcoef(rankdata(expected), rankdata(predicted))[0, 1])
    return float(np.corrcoef(expected, predicted)[0, 1])


@contextmanager
def ignore_metric_warnings() -> Iterator[None]:
    """Silence the warnings about small samples, such as a fold that lacks a class. Warning filters are global."""
    with _WARNINGS_LOCK, warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=UserWarning, module="sklearn|foldline")
        yield
