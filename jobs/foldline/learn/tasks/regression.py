"""Regression: each protein has a number."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from foldline.learn import metrics
from foldline.learn.statistics import convert_nan_to_none
from foldline.learn.tasks.base import Assessment, HeldOutPredictions, Labels, Match, Prediction, Target
from foldline.learn.tasks.numeric_labels import classify_labels
from foldline.learn.tasks.protein import ProteinTask
from foldline.schemas.arrays import Float64Array, Int64Array
from foldline.schemas.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

STRATUM_COUNT = 10
SIGNIFICANT_DIGITS = 7
_MATCHES = {"classes": Match.NO, "ambiguous": Match.POSSIBLE, "measurements": Match.LIKELY}
_MIN_NUMERIC_FRACTION = 0.9


class RegressionTask(ProteinTask):
    """The target is a float, and NaN where a protein has no label."""

    name = "regression"
    default_recipe = "regression"
    default_metric = "spearman"
    output_type = "values"
    metric_names = metrics.REGRESSION_METRICS

    def match_labels(self, labels: Sequence[str], lengths: Int64Array) -> Match:
        distinct_labels = set(labels)
        numeric_count = sum(math.isfinite(_parse_float(label)) for label in distinct_labels)
        if _MIN_NUMERIC_FRACTION * len(distinct_labels) < numeric_count < len(distinct_labels):
            return Match.LIKELY  # measurements with a few entries such as ">100": a tie with classification
        return _MATCHES[classify_labels(labels)]

    def encode_target(self, name: str, labels: Labels, lengths: Int64Array, classes: Sequence[str] = ()) -> Target:
        values = np.array([math.nan if label is None else _parse_float(label) for label in labels], np.float64)
        is_known = np.array([label is not None for label in labels], bool)
        invalid_rows = np.flatnonzero(is_known & ~np.isfinite(values))
        if len(invalid_rows):
            cause = f"a regression needs finite numbers, but {name} has the value {labels[invalid_rows[0]]!r}"
            raise InputError(cause, hint="correct it, or leave it out with `exclude`")
        return Target(name, values, is_known)

    def check_target(self, target: Target, row_count: int) -> None:
        if np.ptp(target.values[:row_count]) == 0:
            raise InputError(f"{target.name} has only the value {target.values[0]:g}, so there is nothing to learn")

    def get_strata(self, target: Target) -> Int64Array:
        """Return each protein's decile."""
        edges = np.nanquantile(target.values, np.linspace(0, 1, STRATUM_COUNT + 1)[1:-1])
        return np.searchsorted(edges, target.values)

    def predict_from_scores(self, scores: Float64Array, slope: float | None) -> Prediction:
        return Prediction(scores[:, 0])

    def get_output_fields(self, name: str, classes: Sequence[str]) -> list[pa.Field]:
        import pyarrow as pa

        return [pa.field(name, pa.float64())]

    def format_prediction(self, prediction: Prediction, classes: Sequence[str]) -> list[Any]:
        return [[float(f"{value:.{SIGNIFICANT_DIGITS}g}") for value in prediction.values.tolist()]]

    def assess_predictions(self, predictions: HeldOutPredictions) -> Assessment:
        import pandas as pd

        info = {name: convert_nan_to_none(self.compute_score(name, predictions)) for name in metrics.REGRESSION_METRICS}
        table = pd.DataFrame({"label": predictions.expected, "predicted": predictions.predicted})
        return Assessment(info, {"predictions": table})

    def read_predictions(self, info: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> HeldOutPredictions:
        table = tables["predictions"]
        _, first_entries, rows = np.unique(table["id"].to_numpy(str), return_index=True, return_inverse=True)
        values = table["label"].to_numpy(np.float64)[first_entries]
        target = Target(info["target"], values, np.isfinite(values))
        return HeldOutPredictions(target, rows, table["group"].to_numpy(np.int64), table["predicted"].to_numpy())


def _parse_float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
