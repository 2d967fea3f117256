"""Single-label classification: each protein is in one class."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from foldline.learn import calibration, metrics, statistics
from foldline.learn.tasks import class_tables
from foldline.learn.tasks.base import Assessment, HeldOutPredictions, Labels, Match, Prediction, Target
from foldline.learn.tasks.numeric_labels import classify_labels, parse_numbers
from foldline.learn.tasks.protein import ProteinTask
from foldline.schemas.arrays import Float64Array, Int64Array
from foldline.schemas.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

MAX_CLASSES = 3000
_MATCHES = {"classes": Match.LIKELY, "ambiguous": Match.POSSIBLE, "measurements": Match.NO}


class ClassificationTask(ProteinTask):
    """The target is a class index, and -1 where a protein has no label."""

    name = "classification"
    default_recipe = "default"
    default_metric = "accuracy"
    output_type = "classes"
    metric_names = metrics.CLASSIFICATION_METRICS

    def match_labels(self, labels: Sequence[str], lengths: Int64Array) -> Match:
        if any(";" in label for label in set(labels)):
            return Match.POSSIBLE
        return _MATCHES[classify_labels(labels)]

    def encode_target(self, name: str, labels: Labels, lengths: Int64Array, classes: Sequence[str] = ()) -> Target:
        distinct_labels = {label for label in labels if label is not None}
        class_names = _unify_integer_spellings([*classes, *sorted(distinct_labels, key=lambda text: (len(text), text))])
        all_classes = [*classes, *sorted(set(class_names.values()).difference(classes))]
        class_indices = {class_name: index for index, class_name in enumerate(all_classes)}
        label_indices: dict[str | None, int] = {label: class_indices[class_names[label]] for label in distinct_labels}
        values = np.array([label_indices.get(label, -1) for label in labels], np.int64)
        return Target(name, values, values >= 0, all_classes)

    def check_target(self, target: Target, row_count: int) -> None:
        class_indices, sizes = np.unique(target.values[:row_count], return_counts=True)
        if len(sizes) < 2:
            cause = f"{target.name} has only the class {target.classes[class_indices[0]]!r}"
            raise InputError(cause, hint="a classifier needs at least two classes")
        if sizes.max() == 1 or len(sizes) > MAX_CLASSES:
            cause = f"{target.name} has {len(sizes):,} different values among {row_count:,} proteins"
            hint = f"classification needs a class with at least two proteins, and at most {MAX_CLASSES:,} classes"
            raise InputError(cause, hint=hint)

    def get_strata(self, target: Target) -> Int64Array:
        return np.asarray(np.maximum(target.values, 0))

    def predict_from_scores(self, scores: Float64Array, slope: float | None) -> Prediction:
        return Prediction(*calibration.predict_from_scores(scores, slope))

    def fit_calibration(self, scores: Float64Array, expected: NDArray[Any]) -> float | None:
        return calibration.fit_slope(scores, expected)

    def score_for_tuning(self, metric: str, expected: NDArray[Any], scores: Float64Array, slope: float | None) -> float:
        if metric in metrics.LABEL_METRICS:  # these need no softmax
            return self.score_prediction(metric, expected, Prediction(scores.argmax(axis=1)))
        return super().score_for_tuning(metric, expected, scores, slope)

    def get_output_fields(self, name: str, classes: Sequence[str]) -> list[pa.Field]:
        import pyarrow as pa

        fields = [pa.field(name, pa.string()), pa.field(f"{name}_confidence", pa.float64())]
        return fields + class_tables.get_probability_fields(name, classes)

    def format_prediction(self, prediction: Prediction, classes: Sequence[str]) -> list[Any]:
        probabilities = prediction.probabilities
        assert probabilities is not None
        confidence = probabilities[np.arange(len(probabilities)), prediction.values].astype(np.float64)
        names = [classes[index] for index in prediction.values.tolist()]
        return [names, confidence.round(class_tables.CONFIDENCE_DECIMALS), *np.ascontiguousarray(probabilities.T)]

    def summarize_score(self, metric: str, predictions: HeldOutPredictions) -> dict[str, Any]:
        """Add ``accuracy`` and ``accuracy_interval``, which is Wilson's at the effective sample size."""
        accuracy = None
        interval = None
        if len(predictions.rows):
            correct, clusters = _average_over_repeats(predictions)
            accuracy = float(correct.mean())
            interval = statistics.compute_accuracy_interval(correct, clusters)
        summary = {"n": predictions.protein_count, "score": accuracy, "score_interval": interval}
        if metric != "accuracy":
            summary = super().summarize_score(metric, predictions)
        return {**summary, "accuracy": accuracy, "accuracy_interval": interval}

    def assess_predictions(self, predictions: HeldOutPredictions) -> Assessment:
        import pandas as pd

        classes = predictions.target.classes
        class_names = np.array(classes, object)
        expected = predictions.expected
        predicted = predictions.predicted
        info: dict[str, Any] = {"classes": classes}
        for metric in ("balanced-accuracy", "mcc", "f1"):
            info[metric.replace("-", "_")] = metrics.compute_score(metric, expected, predicted)
        info["baseline"] = float(np.bincount(expected).max() / len(expected))

        counts = metrics.compute_confusion_matrix(expected, predicted, len(classes))
        protein_counts = counts * (predictions.protein_count / len(expected))  # repeats add no proteins
        per_class = metrics.compute_per_class_metrics(
            np.diag(protein_counts), protein_counts.sum(axis=1), protein_counts.sum(axis=0), predictions.protein_count
        )
        by_class = class_tables.assess_classes(classes, expected, predictions.probabilities, per_class)
        true_indices, predicted_indices = np.nonzero(counts)
        confusion = {
            "label": class_names[true_indices],
            "predicted": class_names[predicted_indices],
            "count": counts[true_indices, predicted_indices],
        }
        tables = {
            "predictions": pd.DataFrame({"label": class_names[expected], "predicted": class_names[predicted]}),
            "confusion": pd.DataFrame(confusion),
            **by_class.tables,
        }
        if predictions.probabilities is not None:
            confidence = predictions.probabilities[np.arange(len(predicted)), predicted]
            tables["predictions"]["confidence"] = confidence
            tables["calibration"] = pd.DataFrame(metrics.compute_reliability_curve(expected == predicted, confidence))
        return Assessment(info | by_class.info, tables)

    def read_predictions(self, info: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> HeldOutPredictions:
        table = tables["predictions"]
        _, first_entries, rows = np.unique(table["id"].to_numpy(str), return_index=True, return_inverse=True)
        target = self.encode_target(info["target"], table["label"].iloc[first_entries].tolist(), rows, info["classes"])
        predicted = self.encode_target(info["target"], table["predicted"].tolist(), rows, target.classes).values
        return HeldOutPredictions(target, rows, table["group"].to_numpy(np.int64), predicted)

    def compare_predictions(
        self, metric: str, first: HeldOutPredictions, second: HeldOutPredictions
    ) -> statistics.PairedComparison:
        """Compare the accuracies by McNemar's test, whatever the metric."""
        first_correct, clusters = _average_over_repeats(first)
        second_correct, _ = _average_over_repeats(second)
        return statistics.run_mcnemar_test(first_correct, second_correct, clusters)


def _average_over_repeats(predictions: HeldOutPredictions) -> tuple[Float64Array, Int64Array]:
    """Return each protein's fraction of correct predictions, and its cluster, in the order of its row."""
    _, first_entries, proteins = np.unique(predictions.rows, return_index=True, return_inverse=True)
    correct_counts = np.bincount(proteins, predictions.expected == predictions.predicted)
    return correct_counts / np.bincount(proteins), predictions.clusters[first_entries]


def _unify_integer_spellings(labels: Sequence[str]) -> dict[str, str]:
    """Map each label to its class name. If all are integers, such as 1 and 1.0, equal ones take the first spelling."""
    numbers = parse_numbers(labels) if labels else None
    if numbers is None or (numbers % 1).any() or np.abs(numbers).max() > 2**53:
        return {label: label for label in labels}
    spellings: dict[float, str] = {}
    return {label: spellings.setdefault(number, label) for label, number in zip(labels, numbers.tolist(), strict=True)}
