"""Leave-one-out prediction as a meta-estimator, so that blocks of rows can be predicted in parallel."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone

from foldline.learn.estimators import TaskEstimator
from foldline.learn.svm.estimators import SVMClassifier, SVMPathClassifier
from foldline.schemas.arrays import Float64Array, Int64Array

WARM_START_BLOCK_ROWS = 512
REFIT_BLOCK_ROWS = 8


class JackknifePredictor(BaseEstimator):  # type: ignore[misc]
    """Predicts each training row from all the others: by warm start for the SVM, and otherwise by refitting.

    Parameters
    ----------
    estimator : TaskEstimator
        The unfitted estimator.
    """

    def __init__(self, estimator: TaskEstimator) -> None:
        self.estimator = estimator

    @property
    def supports_warm_start(self) -> bool:
        """Whether a block of rows costs about one fit."""
        return isinstance(self.estimator.estimator, SVMPathClassifier) and self.estimator.output_type == "classes"

    @property
    def block_rows(self) -> int:
        """The number of rows that one task should predict."""
        return WARM_START_BLOCK_ROWS if self.supports_warm_start else REFIT_BLOCK_ROWS

    def fit(self, X: Any, y: NDArray[Any]) -> Self:
        """Keep the preprocessed features ``X`` and the encoded target ``y``."""
        self.features_ = X
        self.target_ = y
        return self

    def predict(self, X: Int64Array) -> Float64Array:
        """Score training rows, each by a model fitted without it.

        Parameters
        ----------
        X : ndarray of shape (row_count, 1)
            Indices of training rows.

        Returns
        -------
        ndarray of shape (row_count, output_count)
        """
        rows = X.ravel()
        constant = self.estimator.create_constant_estimator(self.target_)
        if self.supports_warm_start and len(constant.model_columns) > 1 and self.features_.shape[1]:
            parameters = self.estimator.clone_estimator(constant.model_columns).get_params()
            svm = SVMClassifier(parameters.pop("Cs")[0], **parameters)
            classes = np.searchsorted(constant.model_columns, self.target_)
            return constant.expand_scores(svm.jackknife_scores(self.features_, classes, rows))
        return np.concatenate([self._score_by_refitting(row) for row in rows.tolist()])

    def _score_by_refitting(self, row: int) -> Float64Array:
        others = np.delete(np.arange(len(self.target_)), row)
        estimator: TaskEstimator = clone(self.estimator).fit(self.features_[others], self.target_[others])
        return estimator.compute_path_scores(self.features_[np.array([row])])[0]

    def __sizeof__(self) -> int:
        return int(self.features_.__sizeof__()) if hasattr(self, "features_") else 0
