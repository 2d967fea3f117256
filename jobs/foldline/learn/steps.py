"""The scikit-learn transformers of a recipe's ``Pipeline``."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin

from foldline.learn.preprocessing import Preprocessor, Samples
from foldline.learn.selection import rank_features
from foldline.schemas.arrays import Float32Array
from foldline.schemas.recipes import Selection

Steps = Sequence[tuple[str, Any]]
"""The named steps of a ``Pipeline``."""


class MotifAppender(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Discovers motifs in each class's sequences, and appends their counts to ``Samples``.

    Parameters
    ----------
    per_class, min_width, max_width : int
        As in ``MotifCounter``.
    """

    def __init__(self, per_class: int = 3, min_width: int = 6, max_width: int = 10) -> None:
        self.per_class = per_class
        self.min_width = min_width
        self.max_width = max_width

    def fit(self, X: Samples, y: NDArray[Any]) -> Self:
        from foldline.learn.motifs.counts import fit_motifs

        assert X.proteins is not None
        self.motifs_ = fit_motifs(X.proteins, y, **self.get_params())
        return self

    def transform(self, X: Samples) -> Samples:
        return X.append_motif_counts(self.motifs_)


class FeatureScaler(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Drops the columns that are constant in training, such as unseen GO terms, and scales the others.

    It does the work of ``VarianceThreshold`` and a scaler in one pass, and accepts a matrix with no varying column.

    Parameters
    ----------
    method : {"standard", "minmax", "none"}
    """

    def __init__(self, method: str = "standard") -> None:
        self.method = method

    def fit(self, X: Any, y: Any = None) -> Self:
        values = np.asarray(X)
        minimum = values.min(axis=0).astype(np.float64)
        maximum = values.max(axis=0).astype(np.float64)
        if self.method == "standard":
            offset = values.mean(axis=0, dtype=np.float64)
            scale = values.std(axis=0, dtype=np.float64)
        elif self.method == "minmax":
            offset = minimum
            scale = maximum - minimum
        else:
            offset = np.zeros(len(minimum))
            scale = np.ones(len(minimum))
        columns = np.flatnonzero(maximum > minimum)
        self.preprocessor_ = Preprocessor(columns, offset[columns], scale[columns])
        return self

    def transform(self, X: Any) -> Float32Array:
        return self.preprocessor_.transform(Samples(np.asarray(X)))


class FeatureRanker(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Orders the features by SVM-RFE or F-score, so that one ranking serves every ``TopFeatures`` step after it.

    Parameters
    ----------
    selection : Selection
        The method. ``transform`` returns the best ``max(selection.top)`` columns.
    """

    def __init__(self, selection: Selection) -> None:
        self.selection = selection

    def fit(self, X: NDArray[Any], y: NDArray[Any]) -> Self:
        self.order_ = rank_features(X, y, self.selection)
        return self

    def transform(self, X: NDArray[Any]) -> NDArray[Any]:
        return X.take(self.order_[: max(self.selection.top)], axis=1)


class TopFeatures(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Keeps the first ``count`` columns."""

    def __init__(self, count: int) -> None:
        self.count = count

    def fit(self, X: NDArray[Any], y: Any = None) -> Self:
        return self

    def transform(self, X: NDArray[Any]) -> NDArray[Any]:
        return X[:, : self.count]


def transform_samples(steps: Steps, samples: Any) -> Any:
    """Apply fitted transformers in turn. Unlike ``Pipeline.transform``, this accepts an empty list of ``steps``."""
    for _, step in steps:
        samples = step.transform(samples)
    return samples


def export_preprocessor(steps: Steps) -> Preprocessor:
    """Combine fitted transformers into one ``Preprocessor``.

    Parameters
    ----------
    steps : sequence of tuple
        The fitted steps of a recipe's ``Pipeline``, at least up to its ``FeatureScaler``.

    Returns
    -------
    Preprocessor
        If ``steps`` has a ranking but no ``TopFeatures``, it selects all ranked columns.
    """
    transformers = [step for _, step in steps]
    preprocessor: Preprocessor = next(step for step in transformers if isinstance(step, FeatureScaler)).preprocessor_
    for step in transformers:
        if isinstance(step, FeatureRanker):
            preprocessor = preprocessor.take(step.order_)
        elif isinstance(step, TopFeatures):
            preprocessor = preprocessor.take(slice(step.count))
    return replace(preprocessor, motif_sets=[step.motifs_ for step in transformers if isinstance(step, MotifAppender)])
