"""Multi-label classification: each protein is in any number of classes, written as ``A;B``."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from foldline.learn import calibration, metrics
from foldline.learn.statistics import convert_nan_to_none
from foldline.learn.tasks import class_tables
from foldline.learn.tasks.base import Assessment, HeldOutPredictions, Labels, Match, Prediction, Target
from foldline.learn.tasks.classification import MAX_CLASSES
from foldline.learn.tasks.protein import ProteinTask
from foldline.schemas.arrays import BoolArray, Float64Array, Int64Array
from foldline.schemas.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

SEPARATOR = ";"


class MultilabelTask(ProteinTask):
    """The target is a boolean matrix with a column per class. Each class is predicted against the rest."""

    name = "multilabel"
    default_recipe = "multilabel"
    default_metric = "f1"
    output_type = "labels"
    metric_names = metrics.CLASSIFICATION_METRICS

    def match_labels(self, labels: Sequence[str], lengths: Int64Array) -> Match:
        distinct_labels = set(labels)
        if not any(SEPARATOR in label for label in distinct_labels):
            return Match.NO
        class_counts: Counter[str] = Counter()
        for label in distinct_labels:
            class_counts.update(_split_label(label))
        # If no class occurs in two combinations, the separator may just be part of a class name.
        return Match.LIKELY if max(class_counts.values(), default=0) > 1 else Match.POSSIBLE

    def encode_target(self, name: str, labels: Labels, lengths: Int64Array, classes: Sequence[str] = ()) -> Target:
        label_indices = {label: index for index, label in enumerate(dict.fromkeys(labels))}
        combinations = [_split_label(label or "") for label in label_indices]
        all_classes = [*classes, *sorted(set().union(*combinations).difference(classes))]
        if len(all_classes) > MAX_CLASSES:
            raise InputError(f"{name} has {len(all_classes):,} classes, and the limit is {MAX_CLASSES:,}")
        class_indices = {class_name: index for index, class_name in enumerate(all_classes)}
        indicators = np.zeros((len(combinations), len(all_classes)), bool)
        for row, combination in enumerate(combinations):
            indicators[row, [class_indices[class_name] for class_name in combination]] = True
        values = indicators[[label_indices[label] for label in labels]]
        return Target(name, values, np.array([label is not None for label in labels], bool), all_classes)

    def check_target(self, target: Target, row_count: int) -> None:
        values = target.values[:row_count]
        if (values == values[0]).all():
            raise InputError(f"all proteins have the same classes of {target.name}, so there is nothing to learn")

    def get_strata(self, target: Target) -> Int64Array:
        """Return one more than each protein's rarest class, or 0 if it has none."""
        strata = np.zeros(len(target.values), np.int64)
        for class_index in np.argsort(-target.values.sum(axis=0), kind="stable"):
            strata[target.values[:, class_index]] = class_index + 1
        return strata

    def predict_from_scores(self, scores: Float64Array, slope: float | None) -> Prediction:
        if slope is None:
            return Prediction(scores > 0.5, scores.astype(np.float32))
        probabilities = calibration.compute_probabilities(_pair_with_zero(scores), slope)[:, 1]
        return Prediction(scores > 0, probabilities.reshape(scores.shape).astype(np.float32))

    def fit_calibration(self, scores: Float64Array, expected: NDArray[Any]) -> float | None:
        return calibration.fit_slope(_pair_with_zero(scores), expected.ravel().astype(np.int64))

    def get_output_fields(self, name: str, classes: Sequence[str]) -> list[pa.Field]:
        import pyarrow as pa

        fields = [pa.field(name, pa.list_(pa.string())), pa.field(f"{name}_confidence", pa.list_(pa.float64()))]
        return fields + class_tables.get_probability_fields(name, classes)

    def format_prediction(self, prediction: Prediction, classes: Sequence[str]) -> list[Any]:
        probabilities = prediction.probabilities
        assert probabilities is not None
        rounded = probabilities.astype(np.float64).round(class_tables.CONFIDENCE_DECIMALS)
        confidences = [row[is_predicted] for row, is_predicted in zip(rounded, prediction.values, strict=True)]
        return [_list_classes(prediction.values, classes), confidences, *np.ascontiguousarray(probabilities.T)]

    def assess_predictions(self, predictions: HeldOutPredictions) -> Assessment:
        import pandas as pd

        classes = predictions.target.classes
        expected = predictions.expected
        predicted = predictions.predicted
        info: dict[str, Any] = {"classes": classes}
        for metric in ("accuracy", "mcc", "f1"):
            info[metric] = convert_nan_to_none(metrics.compute_score(metric, expected, predicted))
        weight = predictions.protein_count / len(expected)  # repeats add no proteins
        per_class = metrics.compute_per_class_metrics(
            weight * (expected & predicted).sum(axis=0),
            weight * expected.sum(axis=0),
            weight * predicted.sum(axis=0),
            predictions.protein_count,
        )
        by_class = class_tables.assess_classes(classes, expected, predictions.probabilities, per_class)
        table = {
            "label": [SEPARATOR.join(names) for names in _list_classes(expected, classes)],
            "predicted": [SEPARATOR.join(names) for names in _list_classes(predicted, classes)],
        }
        return Assessment(info | by_class.info, {"predictions": pd.DataFrame(table), **by_class.tables})

    def read_predictions(self, info: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> HeldOutPredictions:
        table = tables["predictions"]
        _, first_entries, rows = np.unique(table["id"].to_numpy(str), return_index=True, return_inverse=True)
        target = self.encode_target(info["target"], table["label"].iloc[first_entries].tolist(), rows, info["classes"])
        predicted = self.encode_target(info["target"], table["predicted"].tolist(), rows, target.classes).values
        probabilities = tables["scores"].to_numpy(np.float32) if "scores" in tables else None
        return HeldOutPredictions(target, rows, table["group"].to_numpy(np.int64), predicted, probabilities)


def _split_label(label: str) -> set[str]:
    return {part.strip() for part in label.split(SEPARATOR)} - {""}


def _list_classes(indicators: BoolArray, classes: Sequence[str]) -> list[list[str]]:
    class_names = np.array(classes, object)
    return [class_names[row].tolist() for row in indicators]


def _pair_with_zero(scores: Float64Array) -> Float64Array:
    """Return each margin beside a score of 0 for its negative class, so that a softmax is a sigmoid."""
    return np.column_stack([np.zeros(scores.size), scores.ravel()])
