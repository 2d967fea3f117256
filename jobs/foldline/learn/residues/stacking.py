"""Fit the two stages of one training set. The second stage learns from out-of-fold results of the first."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from foldline.learn.calibration import fit_slope
from foldline.learn.estimators import EstimatorFactory, GridPoint
from foldline.learn.metrics import LOSS_METRICS
from foldline.learn.residues.context import build_context_features
from foldline.learn.residues.model import ContextModel, LinearProjection, count_outputs, join_projections
from foldline.learn.residues.ridge import Moments, RidgeSystem
from foldline.learn.tasks.base import Prediction
from foldline.schemas.arrays import BoolArray, Float32Array
from foldline.schemas.proteins import Proteins
from foldline.schemas.residue_recipes import ProjectionParameters

THRESHOLD_METRICS = ("f1", "mcc", "balanced-accuracy")
"""The metrics for which the decision threshold between two classes is tuned."""
_THRESHOLD_QUANTILES = np.linspace(0, 1, 101)[1:-1]
_MIN_LEAF_FRACTION = 1 / 400


class FirstStage(NamedTuple):
    """The projections of one training set."""

    alpha: float
    projection: LinearProjection
    """Fitted on all training blocks."""
    out_of_fold: dict[int, LinearProjection]
    """For each training block, the projection fitted without its inner fold."""
    tuning_blocks: list[int]


def fit_first_stage(
    inner_folds: Sequence[Sequence[int]],
    moments: Mapping[int, Moments],
    shift: Float32Array,
    parameters: ProjectionParameters,
) -> FirstStage:
    """Choose the ridge penalty on the first inner fold, and fit the projections.

    Parameters
    ----------
    inner_folds
        The training blocks, by inner fold.
    moments
        The moments of each block that has labelled residues.
    shift
        The shift with which they were accumulated.
    parameters
        The penalties and the number of principal components.

    Returns
    -------
    FirstStage
    """
    labelled_folds = [[block for block in fold if block in moments] for fold in inner_folds]
    labelled_folds = [fold for fold in labelled_folds if fold]
    blocks = [block for fold in labelled_folds for block in fold]
    system = RidgeSystem([moments[block] for block in blocks], shift)
    components = system.compute_components(parameters.components)
    alphas = sorted(parameters.alpha, reverse=True)
    if len(labelled_folds) == 1:  # the proteins are a single group, so none can be held out
        alpha = alphas[(len(alphas) - 1) // 2]
        projection = join_projections([system.solve_ridge(alpha), components])
        return FirstStage(alpha, projection, dict.fromkeys(blocks, projection), [])

    out_of_fold: dict[int, LinearProjection] = {}
    for fold in labelled_folds:
        inner_system = RidgeSystem([moments[block] for block in blocks if block not in fold], shift)
        candidates = [inner_system.solve_ridge(alpha) for alpha in alphas]
        losses = [inner_system.compute_loss(one, [moments[block] for block in fold]) for one in candidates]
        best_index = int(np.argmin(losses))
        alphas = [alphas[best_index]]
        out_of_fold |= dict.fromkeys(fold, join_projections([candidates[best_index], components]))
    projection = join_projections([system.solve_ridge(alphas[0]), components])
    return FirstStage(alphas[0], projection, out_of_fold, labelled_folds[0])


class ProjectedSample(NamedTuple):
    """The second stage's training proteins. All arrays have one row for each residue."""

    proteins: Proteins
    projected: Float32Array
    """The out-of-fold result of the first stage."""
    values: NDArray[Any]
    is_known: BoolArray
    is_tuning: BoolArray


@dataclass(frozen=True, eq=False)
class ContextTrainer:
    """Tunes, calibrates and fits the second stage.

    Attributes
    ----------
    factory
        Creates the recipe's estimator.
    grid_points
        The parameter values to choose from; at least one point, which may be empty.
    metric
        The metric that the choice optimises.
    score_residues
        Computes ``metric`` from true values and a prediction.
    """

    factory: EstimatorFactory
    grid_points: Sequence[GridPoint]
    metric: str
    score_residues: Callable[[NDArray[Any], Prediction], float]

    def fit_context_model(self, sample: ProjectedSample) -> tuple[ContextModel, GridPoint]:
        """Fit the second stage.

        Parameters
        ----------
        sample
            Its training proteins. The grid point, the calibration and the threshold are chosen on the tuning residues,
            with an estimator fitted on the others.

        Returns
        -------
        model : ContextModel
        point : mapping
            The chosen grid point.
        """
        output_count = count_outputs(len(self.factory.classes))
        context = build_context_features(sample.projected, sample.proteins, output_count)[sample.is_known]
        values = sample.values[sample.is_known].astype(np.int64 if self.factory.classes else np.float64)
        is_tuning = sample.is_tuning[sample.is_known]
        point = self.grid_points[0]
        needs_tuning = len(self.grid_points) > 1 or self._tunes_threshold
        needs_tuning |= self.factory.create_estimator(point).needs_calibration
        with threadpool_limits(1, "openmp"):  # the limit is per thread, and each task has one core
            if not needs_tuning or is_tuning.all() or not is_tuning.any():
                return self._fit_point(point, context, values), point
            results = [self._tune_point(point, context, values, is_tuning) for point in self.grid_points]
            best_index = int(np.argmax([score for score, _ in results]))
            tuned = results[best_index][1]
            model = self._fit_point(self.grid_points[best_index], context, values)
        estimator = replace(model.estimator, slope=tuned.estimator.slope)
        return replace(model, estimator=estimator, threshold=tuned.threshold), self.grid_points[best_index]

    @property
    def _tunes_threshold(self) -> bool:
        return len(self.factory.classes) == 2 and self.metric in THRESHOLD_METRICS

    def _fit_point(self, point: GridPoint, context: Float32Array, values: NDArray[Any]) -> ContextModel:
        offset = context.mean(axis=0, dtype=np.float64).astype(np.float32)
        features = context - offset
        scale = np.where(np.ptp(context, axis=0) > 0, features.std(axis=0), 1).astype(np.float32)
        features /= scale
        estimator = self.factory.create_estimator(point)
        if "min_samples_leaf" not in {**self.factory.spec.parameters, **point}:
            _scale_leaf_size(estimator.estimator, len(values))
        estimator.fit(features, values if self.factory.classes else values - context[:, 0])
        return ContextModel(offset, scale, estimator.export_estimator())

    def _tune_point(
        self, point: GridPoint, context: Float32Array, values: NDArray[Any], is_tuning: BoolArray
    ) -> tuple[float, ContextModel]:
        """Return the score on the tuning residues, where higher is better, and the calibrated model."""
        model = self._fit_point(point, context[~is_tuning], values[~is_tuning])
        scores = model.compute_scores(context[is_tuning])
        expected = values[is_tuning]
        if model.estimator.slope is not None:
            model = replace(model, estimator=replace(model.estimator, slope=fit_slope(scores, expected)))
        prediction = model.convert_scores(scores)
        if self._tunes_threshold and prediction.probabilities is not None and np.ptp(expected) > 0:
            model = replace(model, threshold=self._choose_threshold(expected, prediction.probabilities[:, 1]))
            prediction = model.convert_scores(scores)
        score = self.score_residues(expected, prediction) * (-1 if self.metric in LOSS_METRICS else 1)
        return float(np.nan_to_num(score, nan=-np.inf)), model

    def _choose_threshold(self, expected: NDArray[Any], probabilities: Float32Array) -> float:
        """Return the best of 0.5, the percentiles of ``probabilities``, and the percentiles of each class's."""
        subsets = [probabilities, probabilities[expected == np.bincount(expected).argmin()]]
        thresholds = [0.5, *np.unique([np.quantile(subset, _THRESHOLD_QUANTILES) for subset in subsets]).tolist()]
        scores = [
            self.score_residues(expected, Prediction((probabilities > one).astype(np.int8))) for one in thresholds
        ]
        return thresholds[int(np.nanargmax(scores))]


def _scale_leaf_size(estimator: Any, sample_count: int) -> None:
    """Make the leaves of gradient-boosted trees grow with the data: neighbouring residues are not independent."""
    if type(estimator).__name__.startswith("HistGradientBoosting"):
        estimator.set_params(min_samples_leaf=max(estimator.min_samples_leaf, round(_MIN_LEAF_FRACTION * sample_count)))
