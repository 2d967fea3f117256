"""Feature rankings, and statistics that compare them."""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.arrays import BoolArray, Float64Array, Int64Array
from foldline.schemas.recipes import Selection


class RankingOverlap(TypedDict):
    """The count of ``shared`` features in the ``top`` of two rankings, and the count ``expected`` by chance."""

    features: int
    top: int
    shared: int
    expected: float
    p_value: float
    test: str


def rank_features(matrix: NDArray[Any], y: NDArray[Any], selection: Selection) -> Int64Array:
    """Rank the columns of a matrix.

    Parameters
    ----------
    matrix : ndarray of shape (sample_count, feature_count)
        Scaled features.
    y : ndarray
        Class indices, floats, or a boolean matrix with a column per label; each combination of labels is a class.
    selection : Selection
        The method and its parameters.

    Returns
    -------
    ndarray of int
        The column indices, best first.
    """
    if selection.method == "f-score":
        return np.argsort(-compute_f_scores(matrix, y), kind="stable")
    if y.dtype.kind == "f":
        return _rank_by_regression_elimination(matrix, y, selection)
    from foldline.learn.svm.elimination import rank_by_elimination

    classes = _encode_classes(y)
    return rank_by_elimination(matrix, classes, C=selection.C, step=selection.step, keep=min(selection.top))


def compute_f_scores(matrix: NDArray[Any], y: NDArray[Any]) -> Float64Array:
    """Score each feature by itself.

    For classes, the score is the spread of the class means over the sum of the class variances (Chen and Lin 2006,
    extended to any number of classes). For a numeric target it is the F statistic of a linear fit.

    Parameters
    ----------
    matrix, y
        As in ``rank_features``.

    Returns
    -------
    ndarray of shape (feature_count,)

    Examples
    --------
    >>> compute_f_scores(np.array([[0.0, 1], [2, 1], [4, 1], [6, 1]]), np.array([0, 0, 1, 1])).tolist()
    [2.0, 0.0]
    """
    values = np.asarray(matrix, np.float64)
    if not values.shape[1]:
        return np.zeros(0)
    if y.dtype.kind == "f":
        from sklearn.feature_selection import f_regression

        with np.errstate(invalid="ignore"):
            return np.asarray(f_regression(values, y)[0])
    classes = _encode_classes(y)
    overall_mean = values.mean(axis=0)
    between = np.zeros(values.shape[1])
    within = np.zeros(values.shape[1])
    for class_index in np.unique(classes):
        members = values[classes == class_index]
        between += (members.mean(axis=0) - overall_mean) ** 2
        within += members.var(axis=0, ddof=int(len(members) > 1))
    return np.where(np.ptp(values, axis=0) > 0, between / np.maximum(within, 1e-12 * between + 1e-300), 0.0)


def compute_stability(is_selected: BoolArray) -> float | None:
    """Measure the agreement among feature selections (Nogueira et al. 2018).

    Parameters
    ----------
    is_selected : ndarray of shape (selection_count, feature_count)

    Returns
    -------
    float or None
        1 if all selections are equal and 0 by chance; None with fewer than two, or if they select all or nothing.

    Examples
    --------
    >>> compute_stability(np.array([[True, False], [True, False]]))
    1.0
    """
    if len(is_selected) < 2:
        return None
    selected_fraction = float(is_selected.mean())
    if selected_fraction in (0, 1):
        return None
    return 1 - float(is_selected.var(axis=0, ddof=1).mean()) / (selected_fraction * (1 - selected_fraction))


def compute_overlap(first: list[str], second: list[str], top: int) -> RankingOverlap:
    """Test the overlap of the top of two rankings with Fisher's one-sided exact test.

    Parameters
    ----------
    first, second : list of str
        Feature names, best first. Only the features in both count.
    top : int
        The number of top features to compare.

    Returns
    -------
    RankingOverlap
    """
    from scipy.stats import hypergeom

    common = set(first).intersection(second)
    top = min(top, len(common))
    first_top = [name for name in first if name in common][:top]
    second_top = [name for name in second if name in common][:top]
    shared_count = len(set(first_top).intersection(second_top))
    return {
        "test": "Fisher, exact",
        "features": len(common),
        "top": top,
        "shared": shared_count,
        "expected": top**2 / len(common),
        "p_value": float(hypergeom.sf(shared_count - 1, len(common), top, top)),
    }


def _encode_classes(y: NDArray[Any]) -> Int64Array:
    return y if y.ndim == 1 else np.unique(y, axis=0, return_inverse=True)[1].ravel()


def _rank_by_regression_elimination(matrix: NDArray[Any], y: Float64Array, selection: Selection) -> Int64Array:
    """Run recursive elimination with a linear least-squares SVM, which is ridge regression with penalty 1 / C.

    Dropping a feature is a rank-one update of the inverse covariance matrix, so no round refits.
    """
    from scipy.linalg.blas import dger

    centred = matrix - matrix.mean(axis=0, dtype=np.float64)
    remaining = np.arange(matrix.shape[1])
    inverse = np.asfortranarray(np.linalg.inv(centred.T @ centred + np.eye(len(remaining)) / selection.C))
    weights = inverse @ (centred.T @ (y - y.mean()))
    keep = min(selection.top)
    eliminated: list[int] = []
    while len(remaining) > keep:
        step = selection.step if selection.step >= 1 else selection.step * len(remaining)
        count = min(max(1, int(step)), len(remaining) - keep)
        order = np.argsort(weights[remaining] ** 2, kind="stable")
        for feature in remaining[order[:count]].tolist():
            column = inverse[:, feature].copy()
            weights -= column * (weights[feature] / column[feature])
            inverse = dger(-1 / column[feature], column, column, a=inverse, overwrite_a=True)
            eliminated.append(feature)
        remaining = remaining[np.sort(order[count:])]
    kept = remaining[np.argsort(-(weights[remaining] ** 2), kind="stable")]
    return np.concatenate([kept, np.array(eliminated[::-1], np.int64)])
