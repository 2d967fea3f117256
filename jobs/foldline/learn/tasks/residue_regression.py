"""Per-residue regression: a label has one ``;``-separated number for each residue."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from foldline.learn import metrics
from foldline.learn.statistics import convert_nan_to_none, divide_or_nan
from foldline.learn.tasks.base import Assessment, HeldOutPredictions, Labels, Match, Prediction, Target
from foldline.learn.tasks.residue import (
    SEPARATOR,
    ResidueTask,
    WeightedScorer,
    get_entry_offsets,
    sum_by_protein,
    validate_length,
)
from foldline.schemas.arrays import Float64Array, Int64Array
from foldline.schemas.errors import InputError
from foldline.schemas.predictors import TRACK_KEY
from foldline.schemas.proteins import compute_offsets

if TYPE_CHECKING:
    import pyarrow as pa

MISSING_TOKENS = frozenset(["", "?", "-", "na", "n/a", "none", "null"])
"""The spellings of an unknown value, in lower case, besides ``nan``."""
MISSING_SENTINELS = (999.0, -999.0, 9999.0, -9999.0)
"""The numbers that mark an unknown value, if their magnitude is more than twice that of every other value."""
_INFERENCE_SAMPLE_SIZE = 200


class ResidueRegressionTask(ResidueTask):
    """The target is a float for each residue, and NaN where it is unknown."""

    name = "residue-regression"
    default_recipe = "residue-regression"
    default_metric = "spearman"
    metric_names = metrics.REGRESSION_METRICS

    def match_labels(self, labels: Sequence[str], lengths: Int64Array) -> Match:
        value_counts = np.array([label.count(SEPARATOR) + 1 for label in labels])
        aligned_rows = np.flatnonzero((value_counts == lengths) & (lengths > 1))
        if 2 * len(aligned_rows) <= len(labels):
            return Match.NO
        try:
            values = np.concatenate([_parse_track(labels[row]) for row in aligned_rows[:_INFERENCE_SAMPLE_SIZE]])
        except ValueError:
            return Match.NO
        return Match.LIKELY if np.isin(values[~np.isnan(values)], (0, 1)).all() else Match.CERTAIN

    def encode_target(self, name: str, labels: Labels, lengths: Int64Array, classes: Sequence[str] = ()) -> Target:
        offsets = compute_offsets(lengths)
        values = np.full(offsets[-1], np.nan)
        for label, start, length in zip(labels, offsets[:-1].tolist(), lengths.tolist(), strict=True):
            if label is None:
                continue
            validate_length(name, label, label.count(SEPARATOR) + 1, length)
            try:
                values[start : start + length] = _parse_track(label)
            except ValueError as error:
                raise InputError(f"a per-residue regression needs numbers, but in {name}: {error}") from None
        if np.isinf(values).any():
            raise InputError(f"a per-residue regression needs finite numbers, but {name} has an infinite value")
        max_magnitude = np.abs(values[~np.isnan(values) & ~np.isin(values, MISSING_SENTINELS)]).max(initial=0)
        values[np.isin(values, MISSING_SENTINELS) & (np.abs(values) > 2 * max_magnitude)] = np.nan
        return Target(name, values, ~np.isnan(values), offsets=offsets)

    def create_weighted_scorer(self, metric: str, predictions: HeldOutPredictions) -> WeightedScorer | None:
        if metric not in metrics.REGRESSION_METRICS:
            return None
        is_known = predictions.target.is_known[predictions.samples]
        known_counts = sum_by_protein(is_known, get_entry_offsets(predictions))
        expected = predictions.expected[is_known]
        predicted: NDArray[Any] = predictions.predicted[is_known].astype(np.float64)
        if metric == "spearman":
            expected = np.unique(expected, return_inverse=True)[1]
            predicted = np.unique(predicted, return_inverse=True)[1]
        return lambda weights: _score_weighted(metric, expected, predicted, np.repeat(weights * 1.0, known_counts))

    def assess_predictions(self, predictions: HeldOutPredictions) -> Assessment:
        import pandas as pd

        expected = predictions.expected
        is_known = ~np.isnan(expected)
        if not is_known.any():
            raise InputError(f"no residue of the test proteins has a known {predictions.target.name}")
        info = {name: convert_nan_to_none(self.compute_score(name, predictions)) for name in metrics.REGRESSION_METRICS}
        offsets = get_entry_offsets(predictions)
        known_counts = sum_by_protein(is_known, offsets)
        squared_errors = sum_by_protein(np.nan_to_num((expected - predictions.predicted) ** 2), offsets)
        columns = {
            "label": pd.Series(np.split(expected.astype(np.float32), offsets[1:-1]), dtype=object),
            "predicted": pd.Series(np.split(predictions.predicted.astype(np.float32), offsets[1:-1]), dtype=object),
            "scored": known_counts,
            "rmse": np.sqrt(divide_or_nan(squared_errors, known_counts)),
        }
        return Assessment(info, {"predictions": pd.DataFrame(columns)})

    def read_tracks(
        self, info: Mapping[str, Any], labels: list[Any], predicted: list[Any]
    ) -> tuple[Target, NDArray[Any]]:
        values = np.concatenate(labels, dtype=np.float64)
        target = Target(info["target"], values, ~np.isnan(values), offsets=compute_offsets(list(map(len, labels))))
        return target, np.concatenate(predicted)

    def get_output_fields(self, name: str, classes: Sequence[str]) -> list[pa.Field]:
        import pyarrow as pa

        return [pa.field(name, pa.list_(pa.float32()), metadata={TRACK_KEY: b"values"})]

    def format_prediction(self, prediction: Prediction, classes: Sequence[str], offsets: Int64Array) -> list[Any]:
        import pyarrow as pa

        return [pa.ListArray.from_arrays(offsets, prediction.values.astype(np.float32))]


def _parse_track(label: str) -> Float64Array:
    tokens = label.split(SEPARATOR)
    try:
        return np.array(tokens, np.float64)
    except ValueError:
        return np.array([math.nan if token.strip().lower() in MISSING_TOKENS else float(token) for token in tokens])


def _compute_weighted_ranks(dense_ranks: Int64Array, weights: Float64Array) -> Float64Array:
    """Return the average ranks that the values would have if each were repeated ``weights`` times."""
    tie_weights = np.bincount(dense_ranks, weights)
    return np.asarray((np.cumsum(tie_weights) - tie_weights / 2)[dense_ranks])


def _score_weighted(metric: str, expected: NDArray[Any], predicted: NDArray[Any], weights: Float64Array) -> float:
    """Score a resample. For Spearman's correlation the values are dense ranks, so that no resample is sorted."""
    total = weights.sum()
    if not total:
        return math.nan
    if metric == "spearman":
        expected = _compute_weighted_ranks(expected, weights)
        predicted = _compute_weighted_ranks(predicted, weights)
    expected_deviations = expected - weights @ expected / total
    expected_variation = weights @ expected_deviations**2
    if metric == "rmse":
        return math.sqrt(weights @ (expected - predicted) ** 2 / total)
    if metric == "r2":
        return 1 - _compute_ratio(weights @ (expected - predicted) ** 2, expected_variation)
    predicted_deviations = predicted - weights @ predicted / total
    covariation = weights @ (expected_deviations * predicted_deviations)
    return _compute_ratio(covariation, math.sqrt(expected_variation * (weights @ predicted_deviations**2)))


def _compute_ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else math.nan
