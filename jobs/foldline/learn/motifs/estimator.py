"""Motif discovery as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from foldline.learn.motifs.counts import count_motifs, fit_motifs
from foldline.schemas.alphabets import AMINO_ACIDS
from foldline.schemas.arrays import Float32Array
from foldline.schemas.errors import InputError
from foldline.schemas.proteins import Proteins


class MotifCounter(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Discover motifs in each class's sequences, and count their sites.

    It is supervised, so it must be fitted inside the cross-validation folds. ``X`` is a ``Proteins`` batch, a list or
    Series of sequences, or a table with a single column or a column named ``sequence``.

    Parameters
    ----------
    per_class
        The number of motifs for each class.
    min_width, max_width
        The inclusive range of a motif's width.

    Attributes
    ----------
    classes_ : ndarray
        The sorted labels.
    motifs_ : dict of ndarray
        The result of ``fit_motifs``.

    Examples
    --------
    >>> sequences = ["ASDWHCYMFKL", "WHCYMFGGTRE", "PQNEVWHCYMF", "AAKKLLEESST"]
    >>> counter = MotifCounter(per_class=1, max_width=6).fit(sequences, ["a", "a", "a", "b"])
    >>> counter.get_consensus_sequences()[0], counter.transform(["GWHCYMFPWHCYMF"]).tolist()
    ('WHCYMF', [[2.0, 0.0]])
    """

    def __init__(self, per_class: int = 3, min_width: int = 6, max_width: int = 10) -> None:
        self.per_class = per_class
        self.min_width = min_width
        self.max_width = max_width

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Discover the motifs.

        Parameters
        ----------
        X
            The training sequences.
        y
            Each sequence's class.

        Returns
        -------
        MotifCounter
            This estimator.
        """
        self.classes_, codes = np.unique(np.asarray(y).ravel(), return_inverse=True)
        self.motifs_ = fit_motifs(_convert_sequences(X), codes, **self.get_params())
        return self

    def transform(self, X: Any) -> Float32Array:
        """Count the motifs' sites.

        Parameters
        ----------
        X
            The sequences to scan.

        Returns
        -------
        ndarray
            Sequences × motifs.
        """
        check_is_fitted(self)
        return count_motifs(self.motifs_, _convert_sequences(X))

    def get_consensus_sequences(self) -> list[str]:
        """Return the highest-scoring sequence of each motif."""
        sequences = []
        for scores, width in zip(self.motifs_["scores"], self.motifs_["widths"], strict=True):
            sequences.append("".join(AMINO_ACIDS[code] for code in scores[:width].argmax(axis=1)))
        return sequences

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return the output columns' names, ``motif_<class>_<rank>``."""
        names = [f"motif_{label}_{rank + 1}" for label in self.classes_ for rank in range(self.per_class)]
        return np.array(names, object)


def _convert_sequences(X: Any) -> Proteins:
    if isinstance(X, Proteins):
        return X
    if isinstance(X, str):
        raise InputError("X must be a collection of sequences, not a single string")
    if "sequence" in getattr(X, "columns", ()):
        X = X["sequence"]
    values = np.asarray(X if hasattr(X, "shape") else list(X), object)
    if values.ndim > 1 and values.shape[1:] != (1,):
        raise InputError(f"X must have one column or a column named 'sequence', but has the shape {values.shape}")
    sequences = values.ravel().tolist()
    for index, sequence in enumerate(sequences):
        if not isinstance(sequence, str) or not sequence.isascii():
            raise InputError(f"row {index} of X is not a protein sequence: {sequence!r:.40}")
    return Proteins.from_sequences(map(str.upper, sequences))
