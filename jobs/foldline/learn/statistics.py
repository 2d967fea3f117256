"""Confidence intervals and paired tests for predictions that are dependent within clusters, such as homologs."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NotRequired, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from foldline.schemas.arrays import Float64Array, Int64Array
from foldline.schemas.proteins import expand_intervals

Z_95 = 1.959963984540054
"""The normal quantile of a two-sided 95% interval."""
BOOTSTRAP_RESAMPLES = 200


class PairedComparison(TypedDict):
    """A paired test of two sets of predictions, a and b, of the same ``n`` proteins.

    ``difference`` is positive where b is better. The keys from ``accuracy_a`` on belong to McNemar's test.
    """

    metric: str
    n: int
    cluster_count: int
    score_a: float | None
    score_b: float | None
    difference: float | None
    difference_interval: list[float] | None
    p_value: float
    test: str
    accuracy_a: NotRequired[float]
    accuracy_b: NotRequired[float]
    only_a: NotRequired[int]
    only_b: NotRequired[int]


def compute_wilson_interval(successes: ArrayLike, n: ArrayLike) -> tuple[Any, Any]:
    """Compute Wilson's 95% interval for a proportion.

    Parameters
    ----------
    successes, n : float or array-like
        The number of successes and of trials.

    Returns
    -------
    low, high : float or ndarray
        NaN where ``n`` is 0.

    Examples
    --------
    >>> np.round(compute_wilson_interval(81, 263), 4).tolist()
    [0.2553, 0.3662]
    """
    total = np.asarray(n, np.float64)
    proportion = divide_or_nan(successes, total)
    centre = proportion * total + Z_95**2 / 2
    half_width = Z_95 * np.sqrt(proportion * (1 - proportion) * total + Z_95**2 / 4)
    denominator = total + Z_95**2
    return np.maximum((centre - half_width) / denominator, 0), np.minimum((centre + half_width) / denominator, 1)


def compute_accuracy_interval(correct: NDArray[Any], groups: Int64Array) -> list[float]:
    """Compute Wilson's 95% interval for an accuracy at the effective sample size of clustered predictions.

    Parameters
    ----------
    correct : ndarray
        Each protein's fraction of correct predictions, over repeats.
    groups : ndarray of int
        Each protein's cluster.

    Returns
    -------
    list of float
        The lower and upper bound.
    """
    accuracy = float(correct.mean())
    variance = _compute_variance_of_mean(correct, groups)
    effective_size: float = len(np.unique(groups))
    if variance > 1e-20:
        effective_size = min(len(correct), accuracy * (1 - accuracy) / variance)
    return [float(bound) for bound in compute_wilson_interval(accuracy * effective_size, effective_size)]


def run_mcnemar_test(correct_a: ArrayLike, correct_b: ArrayLike, groups: Int64Array | None = None) -> PairedComparison:
    """Test whether two classifiers differ in accuracy on the same proteins.

    The test is exact; where clusters or repeats make predictions dependent, it is that of Durkalski et al. 2003.

    Parameters
    ----------
    correct_a, correct_b : array-like
        Each protein's fraction of correct predictions by each classifier.
    groups : ndarray of int, optional
        Each protein's cluster. By default, all proteins are independent.

    Returns
    -------
    PairedComparison

    Examples
    --------
    >>> run_mcnemar_test([1] * 8, [0] * 8)["p_value"]
    0.0078125
    """
    from scipy.special import bdtr

    first = np.asarray(correct_a, np.float64)
    second = np.asarray(correct_b, np.float64)
    gains = second - first
    clusters = np.arange(len(gains)) if groups is None else np.unique(groups, return_inverse=True)[1]
    only_a = int((gains < 0).sum())
    only_b = int((gains > 0).sum())
    if np.isin(gains, (-1, 0, 1)).all() and np.bincount(clusters, gains != 0).max() <= 1:
        test = "McNemar, exact"
        p_value = min(1.0, 2 * float(bdtr(min(only_a, only_b), only_a + only_b, 0.5)))
    else:
        test = "McNemar, clustered"
        cluster_gains = np.bincount(clusters, gains)
        p_value = math.erfc(abs(cluster_gains.sum()) / math.sqrt(2 * (cluster_gains @ cluster_gains) or 1))
    difference = float(gains.mean())
    half_width = Z_95 * math.sqrt(_compute_variance_of_mean(gains, clusters))
    return {
        "metric": "accuracy",
        "n": len(gains),
        "cluster_count": int(clusters.max()) + 1,
        "score_a": float(first.mean()),
        "score_b": float(second.mean()),
        "accuracy_a": float(first.mean()),
        "accuracy_b": float(second.mean()),
        "difference": difference,
        "difference_interval": [max(difference - half_width, -1.0), min(difference + half_width, 1.0)],
        "only_a": only_a,
        "only_b": only_b,
        "p_value": p_value,
        "test": test,
    }


def bootstrap_clusters(statistic: Callable[[Int64Array], float], clusters: Int64Array) -> Float64Array:
    """Compute a statistic on ``BOOTSTRAP_RESAMPLES`` resamples of whole clusters.

    Parameters
    ----------
    statistic : callable
        Maps the entry indices of a resample to a number, or to NaN where it is undefined.
    clusters : ndarray of int
        Each entry's cluster. The resamples depend only on the distinct clusters, so they pair up between calls.

    Returns
    -------
    ndarray
        The statistic of each resample.
    """
    return np.array([statistic(entries) for entries in _resample_clusters(clusters)])


def compute_percentile_interval(samples: Float64Array) -> list[float] | None:
    """Return the central 95% interval of bootstrap ``samples``, or None if most are NaN."""
    finite_samples = samples[np.isfinite(samples)]
    if 2 * len(finite_samples) <= len(samples):
        return None
    return [float(bound) for bound in np.quantile(finite_samples, [0.025, 0.975])]


def compute_bootstrap_p_value(difference: float, samples: Float64Array, cluster_count: int) -> float:
    """Return the two-sided p-value of ``difference`` by a t-test with the standard error of bootstrap ``samples``."""
    from scipy.special import stdtr

    finite_samples = samples[np.isfinite(samples)]
    if cluster_count < 2 or len(finite_samples) < 2 or not math.isfinite(difference) or difference == 0:
        return 1.0
    variance = float(finite_samples.var()) * cluster_count / (cluster_count - 1)
    return 2 * float(stdtr(cluster_count - 1, -abs(difference) / math.sqrt(max(variance, 1e-300))))


def divide_or_nan(numerator: ArrayLike, denominator: ArrayLike) -> Float64Array:
    """Return the quotient, with NaN and no warning for 0 / 0."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(np.divide(numerator, denominator), np.float64)


def convert_nan_to_none(value: float) -> float | None:
    """Return ``value`` as JSON can hold it: None if it is not finite."""
    return float(value) if math.isfinite(value) else None


def _resample_clusters(clusters: Int64Array) -> Iterator[Int64Array]:
    order = np.argsort(clusters, kind="stable")
    _, starts, sizes = np.unique(clusters[order], return_index=True, return_counts=True)
    generator = np.random.default_rng(0)
    for _ in range(BOOTSTRAP_RESAMPLES):
        chosen = generator.integers(len(sizes), size=len(sizes))
        yield order[expand_intervals(starts[chosen], sizes[chosen])]


def _compute_variance_of_mean(values: NDArray[Any], clusters: Int64Array) -> float:
    cluster_residuals = np.bincount(clusters, values - values.mean())
    return float(cluster_residuals @ cluster_residuals) / len(values) ** 2
