"""Out-of-core ridge regression from sufficient statistics.

One pass over the features gives the moments of each block of proteins. Any union of blocks can then be fitted, at any
penalty, and scored on any other union, without reading the features again. So all outer folds, inner folds and
penalties of a nested cross-validation cost one pass.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import cho_factor, cho_solve
from sklearn.base import BaseEstimator
from sklearn.utils.extmath import randomized_svd

from foldline.learn.residues.context import RESIDUE_GROUPS, SHARED_BLOCKS, TARGET_BLOCKS, build_ridge_targets
from foldline.learn.residues.model import LinearProjection
from foldline.schemas.arrays import BoolArray, Float32Array, Float64Array, Int64Array
from foldline.schemas.errors import InputError
from foldline.schemas.proteins import Proteins

_MIN_RELATIVE_VARIANCE = 1e-4
"""A feature is constant if its variance is below this fraction of its second moment, which is then rounding error."""


class LabelledResidues(NamedTuple):
    """The labels of one partition of the feature matrix."""

    proteins: Proteins
    encodings: Sequence[Float32Array]
    """Each is residues × outputs: the target's class indicators, or its values under one fold's transform."""
    is_known: BoolArray
    blocks: Int64Array
    """Each protein's block."""


@dataclass(eq=False)
class Moments:
    """Sums over residues, of features ``x`` from which a fixed shift is subtracted, and of targets ``t``."""

    count: int
    feature_sums: Float64Array
    target_sums: Float64Array
    gram: Float32Array
    """``x.T @ x``"""
    cross: Float64Array
    """``x.T @ t``"""

    @classmethod
    def from_samples(cls, features: Float32Array, targets: Float32Array) -> Self:
        """Compute the moments of shifted ``features`` and their ``targets``."""
        return cls(
            count=len(features),
            feature_sums=features.sum(axis=0, dtype=np.float64),
            target_sums=targets.sum(axis=0, dtype=np.float64),
            gram=features.T @ features,
            cross=(features.T @ targets).astype(np.float64),
        )

    @classmethod
    def from_union(cls, parts: Sequence["Moments"]) -> Self:
        """Compute the moments of the union of disjoint, non-empty ``parts``."""
        first = parts[0]
        union = cls(
            first.count, first.feature_sums.copy(), first.target_sums.copy(), first.gram.copy(), first.cross.copy()
        )
        for part in parts[1:]:
            union.add_moments(part)
        return union

    def add_moments(self, other: "Moments") -> None:
        """Add the moments of other residues, in place."""
        self.count += other.count
        self.feature_sums += other.feature_sums
        self.target_sums += other.target_sums
        self.gram += other.gram
        self.cross += other.cross

    def select_encoding(self, index: int, encoding_count: int) -> Self:
        """Return a view with the targets of one of the ``encoding_count`` encodings that were accumulated."""
        target_sums = np.split(self.target_sums, encoding_count)[index]
        return replace(self, target_sums=target_sums, cross=np.split(self.cross, encoding_count, axis=1)[index])

    def __sizeof__(self) -> int:
        return self.gram.nbytes + self.cross.nbytes


class MomentAccumulator(BaseEstimator):  # type: ignore[misc]
    """The incremental half of the ridge regression: accumulates the moments of each block, partition by partition.

    Parameters
    ----------
    shift
        An approximate mean of the features. It does not change the fit, but keeps single precision sufficient.

    Attributes
    ----------
    moments_ : dict of int to Moments
        The moments of each block that has a labelled residue.
    """

    def __init__(self, shift: Float32Array) -> None:
        self.shift = shift

    def fit(self, X: ArrayLike, y: LabelledResidues) -> Self:
        """Discard the moments so far, and apply ``partial_fit``."""
        self.moments_: dict[int, Moments] = {}
        return self.partial_fit(X, y)

    def partial_fit(self, X: ArrayLike, y: LabelledResidues) -> Self:
        """Add one partition.

        Parameters
        ----------
        X
            Residues × features. It is converted to an array only here, so it may be read lazily.
        y
            The partition's labels.

        Returns
        -------
        MomentAccumulator
            This estimator.
        """
        if not hasattr(self, "moments_"):
            self.moments_ = {}
        features = np.asarray(X, np.float32)
        targets = np.hstack([build_ridge_targets(outputs, y.is_known, y.proteins) for outputs in y.encodings])
        residue_blocks = np.where(y.is_known, np.repeat(y.blocks, y.proteins.lengths), -1)
        for block in np.unique(residue_blocks[y.is_known]).tolist():
            rows = np.flatnonzero(residue_blocks == block)
            shifted = features[rows]
            shifted -= self.shift
            merge_moments(self.moments_, {block: Moments.from_samples(shifted, targets[rows])})
        return self

    def __sizeof__(self) -> int:
        return sum(moments.__sizeof__() for moments in getattr(self, "moments_", {}).values())


def merge_moments(totals: dict[int, Moments], additions: Mapping[int, Moments]) -> None:
    """Add ``additions`` to ``totals``, by block and in place. ``totals`` takes ownership of their arrays."""
    for block, moments in additions.items():
        if block in totals:
            totals[block].add_moments(moments)
        else:
            totals[block] = moments


class RidgeSystem:
    """The normal equations of a ridge regression on standardised features.

    Parameters
    ----------
    parts
        The moments of the training blocks, for a single encoding; at least one.
    shift
        The shift of ``MomentAccumulator``.
    """

    def __init__(self, parts: Sequence[Moments], shift: Float32Array) -> None:
        moments = Moments.from_union(parts)
        self._shift = shift
        self._count = moments.count
        self._feature_means = moments.feature_sums / moments.count
        self.output_count = (len(moments.target_sums) - len(RESIDUE_GROUPS)) // TARGET_BLOCKS
        cross, target_sums = _center_within_groups(moments, self.output_count)
        self._target_means = target_sums / moments.count

        second_moments = moments.gram.diagonal() / np.float64(moments.count)
        variances = second_moments - self._feature_means**2
        is_varying = variances > _MIN_RELATIVE_VARIANCE * second_moments
        self._inverse_scales = np.where(is_varying, 1 / np.sqrt(np.where(is_varying, variances, 1)), 0)
        scales = (self._inverse_scales / np.sqrt(moments.count)).astype(np.float32)
        scaled_means = (self._feature_means * self._inverse_scales).astype(np.float32)
        self._correlations = moments.gram
        self._correlations *= scales
        self._correlations *= scales[:, None]
        self._correlations -= np.outer(scaled_means, scaled_means)
        covariances = cross / moments.count - np.outer(self._feature_means, self._target_means)
        self._covariances = (covariances * self._inverse_scales[:, None]).astype(np.float32)

    def solve_ridge(self, alpha: float) -> LinearProjection:
        """Fit all targets.

        Parameters
        ----------
        alpha
            The penalty per residue: scikit-learn's ``alpha`` divided by the residue count.

        Returns
        -------
        LinearProjection
        """
        system = self._correlations.copy()
        system[np.diag_indices_from(system)] += alpha
        try:
            factor = cho_factor(system.T, overwrite_a=True, check_finite=False)
        except np.linalg.LinAlgError:
            raise InputError(f"the ridge penalty alpha = {alpha:g} is too small for these features") from None
        return self._create_projection(cho_solve(factor, self._covariances, check_finite=False), self._target_means)

    def compute_components(self, count: int) -> LinearProjection:
        """Return the projection on the first ``count`` principal components, or on all if there are fewer."""
        count = min(count, len(self._correlations))
        vectors = randomized_svd(self._correlations, max(count, 1), n_iter=4, random_state=0)[0][:, :count]
        return self._create_projection(vectors, np.zeros(count))

    def compute_loss(self, projection: LinearProjection, parts: Sequence[Moments]) -> float:
        """Return the sum of squared errors of the outputs on the blocks ``parts``, up to a constant."""
        outputs = slice(self.output_count)
        weights = projection.weights[:, outputs]
        intercept = projection.intercept[outputs] + self._shift.astype(np.float64) @ weights
        loss = 0.0
        for moments in parts:
            loss += float(np.sum(weights * (moments.gram @ weights - 2 * moments.cross[:, outputs])))
            sums = moments.feature_sums @ weights - moments.target_sums[outputs]
            loss += float(intercept @ (2 * sums + moments.count * intercept))
        return loss

    def _create_projection(self, standardized_weights: Float32Array, means: Float64Array) -> LinearProjection:
        weights = (standardized_weights * self._inverse_scales[:, None]).astype(np.float32)
        return LinearProjection(weights, (means - (self._feature_means + self._shift) @ weights).astype(np.float32))


def _center_within_groups(moments: Moments, output_count: int) -> tuple[Float64Array, Float64Array]:
    """Return ``cross`` and ``target_sums`` as if each group's targets had been centred on the group's mean."""
    columns = np.vstack([moments.cross, moments.target_sums])
    group_start = SHARED_BLOCKS * output_count
    indicator_start = TARGET_BLOCKS * output_count
    indicators = np.repeat(columns[:, indicator_start:], output_count, axis=1)
    group_means = columns[-1, group_start:indicator_start] / np.maximum(indicators[-1], 1)
    columns[:, group_start:indicator_start] -= indicators * group_means
    return columns[:-1, :indicator_start], columns[-1, :indicator_start]
