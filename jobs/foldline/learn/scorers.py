"""Apply scikit-learn's named scorers to predictions that are already computed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer


class _PrecomputedEstimator(BaseEstimator):  # type: ignore[misc]
    """Returns stored predictions: a scorer takes an estimator, not its output."""

    def __init__(self, predicted: NDArray[Any], probabilities: NDArray[Any] | None) -> None:
        self.predicted = predicted
        self.probabilities = probabilities

    def predict(self, X: None) -> NDArray[Any]:
        return self.predicted


class _PrecomputedRegressor(RegressorMixin, _PrecomputedEstimator):  # type: ignore[misc]
    pass


class _PrecomputedClassifier(ClassifierMixin, _PrecomputedEstimator):  # type: ignore[misc]
    @property
    def classes_(self) -> NDArray[Any]:
        if self.predicted.ndim == 2:
            return np.eye(self.predicted.shape[1], dtype=int)  # scorers infer the target's type from this
        return np.unique(self.predicted) if self.probabilities is None else np.arange(self.probabilities.shape[1])

    def predict_proba(self, X: None) -> NDArray[Any]:
        if self.probabilities is None:
            raise ValueError("the model gives no probabilities")
        return self.probabilities


def apply_scorer(
    name: str, expected: NDArray[Any], predicted: NDArray[Any], probabilities: NDArray[Any] | None
) -> float:
    """Score predictions with a scikit-learn scorer.

    Parameters
    ----------
    name : str
        One of ``sklearn.metrics.get_scorer_names()``.
    expected, predicted, probabilities : ndarray
        As in ``metrics.compute_score``.

    Returns
    -------
    float
        The score; higher is better.

    Raises
    ------
    ValueError
        If the scorer does not apply to this type of target.
    """
    estimator_type = _PrecomputedRegressor if expected.dtype.kind == "f" else _PrecomputedClassifier
    try:
        return float(get_scorer(name)(estimator_type(predicted, probabilities), None, expected))
    except AttributeError as error:  # a scorer of probabilities, given a regressor
        raise ValueError(str(error)) from None
