"""Per-residue classification: a label has one character for each residue, and ``?`` where the class is unknown."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from foldline.learn import metrics, statistics
from foldline.learn.residue_metrics import compute_sov
from foldline.learn.tasks import class_tables
from foldline.learn.tasks.base import Assessment, HeldOutPredictions, Labels, Match, Prediction, Target
from foldline.learn.tasks.residue import (
    SEPARATOR,
    ResidueScorer,
    ResidueTask,
    WeightedScorer,
    get_entry_offsets,
    score_residues,
    sum_by_protein,
    validate_length,
)
from foldline.schemas.alphabets import SS3, UNSCORED
from foldline.schemas.arrays import Float32Array, Int64Array
from foldline.schemas.errors import InputError
from foldline.schemas.predictors import COLUMN_ROLE_KEY, DETAIL_ROLE, PROBABILITY_ROLE, TRACK_KEY
from foldline.schemas.proteins import compute_offsets

if TYPE_CHECKING:
    import pyarrow as pa

MAX_CLASSES = 32
_MAX_WORD_LENGTH = 20
"""Up to this length, labels that are all as long as their peptides may be ordinary words or numbers."""


class ResidueClassificationTask(ResidueTask):
    """The target is a class index for each residue, and -1 where it is unknown.

    With two classes, ``f1`` and ``average_precision`` are those of the positive class: ``1`` if the classes are ``0``
    and ``1``, and otherwise the rarer one. With more classes they are macro averages.
    """

    name = "residue-classification"
    default_recipe = "residue-classification"
    default_metric = "accuracy"
    metric_names = metrics.CLASSIFICATION_METRICS

    def get_default_metric(self, target: Target) -> str:
        """Return ``f1`` for two classes, where sites are usually too rare for accuracy to be informative."""
        return "f1" if len(target.classes) == 2 else self.default_metric

    def match_labels(self, labels: Sequence[str], lengths: Int64Array) -> Match:
        tracks = [_remove_separators(label, length) for label, length in zip(labels, lengths.tolist(), strict=True)]
        is_aligned = np.array([len(track) for track in tracks]) == lengths
        if 2 * is_aligned.sum() <= len(tracks) or any(SEPARATOR in track for track in tracks):
            return Match.NO
        aligned_lengths = lengths[is_aligned]
        if np.ptp(aligned_lengths) <= 1 and aligned_lengths.max() <= _MAX_WORD_LENGTH:
            return Match.POSSIBLE  # such as 8-mers labelled positive and negative
        return Match.CERTAIN

    def encode_target(self, name: str, labels: Labels, lengths: Int64Array, classes: Sequence[str] = ()) -> Target:
        tracks = []
        for label, length in zip(labels, lengths.tolist(), strict=True):
            track = UNSCORED * length if label is None else _remove_separators(label, length)
            validate_length(name, track, len(track), length)
            tracks.append(track)
        code_points, inverse = np.unique(np.frombuffer("".join(tracks).encode("utf-32-le"), "<u4"), return_inverse=True)
        characters = list(map(chr, code_points.tolist()))
        new_classes = [character for character in characters if character != UNSCORED and character not in classes]
        if not classes and (set(new_classes) == set(SS3) or (name == "ss3" and set(new_classes) <= set(SS3))):
            new_classes = list(SS3)
        all_classes = [*classes, *new_classes]
        if len(all_classes) > MAX_CLASSES:
            raise InputError(f"{name} has {len(all_classes)} different characters, and the limit is {MAX_CLASSES}")
        indices = [-1 if character == UNSCORED else all_classes.index(character) for character in characters]
        values = np.array(indices, np.int8)[inverse]
        return Target(name, values, values >= 0, all_classes, compute_offsets(lengths))

    def create_residue_scorer(self, metric: str, target: Target) -> ResidueScorer:
        return partial(_score_classes, metric, len(target.classes), find_positive_class(target))

    def create_weighted_scorer(self, metric: str, predictions: HeldOutPredictions) -> WeightedScorer | None:
        if metric not in metrics.LABEL_METRICS:
            return None
        entry_counts = _count_entry_confusions(predictions).astype(np.float64)
        positive_class = find_positive_class(predictions.target)
        return lambda weights: score_confusion_matrix(metric, np.tensordot(weights, entry_counts, 1), positive_class)

    def summarize_score(self, metric: str, predictions: HeldOutPredictions) -> dict[str, Any]:
        """Add ``accuracy`` and ``accuracy_interval``."""
        summary = super().summarize_score(metric, predictions)
        accuracy = summary if metric == "accuracy" else super().summarize_score("accuracy", predictions)
        return {**summary, "accuracy": accuracy["score"], "accuracy_interval": accuracy["score_interval"]}

    def assess_predictions(self, predictions: HeldOutPredictions) -> Assessment:
        import pandas as pd

        target = predictions.target
        expected = predictions.expected
        is_known = expected >= 0
        if not is_known.any():
            raise InputError(f"no residue of the test proteins has a known {target.name}")
        counts = _count_confusions(expected, predictions.predicted, len(target.classes))[0]
        positive_class = find_positive_class(target)
        info: dict[str, Any] = {"classes": target.classes, "baseline": float(counts.sum(axis=1).max() / counts.sum())}
        for metric in ("balanced-accuracy", "mcc", "f1"):
            score = score_confusion_matrix(metric, counts, positive_class)
            info[metric.replace("-", "_")] = statistics.convert_nan_to_none(score)

        residue_counts = counts * (predictions.protein_count / len(predictions.rows))  # repeats add no residues
        per_class = metrics.compute_per_class_metrics(
            np.diag(residue_counts), residue_counts.sum(axis=1), residue_counts.sum(axis=0), residue_counts.sum()
        )
        per_class |= _bootstrap_class_rates(predictions)
        probabilities = None if predictions.probabilities is None else predictions.probabilities[is_known]
        by_class = class_tables.assess_classes(target.classes, expected[is_known], probabilities, per_class)
        info |= by_class.info
        tables = {name: table for name, table in by_class.tables.items() if name != "scores"}
        if positive_class is not None:
            info["positive_class"] = target.classes[positive_class]
            average_precision = tables["per_class"]["average_precision"].iloc[positive_class]
            info["average_precision"] = statistics.convert_nan_to_none(average_precision)
        if probabilities is not None:
            predicted = predictions.predicted[is_known]
            confidence = _get_confidence(predicted, probabilities)
            curve = metrics.compute_reliability_curve(expected[is_known] == predicted, confidence)
            tables["calibration"] = pd.DataFrame(curve)

        names = np.array(target.classes, object)
        cells = np.nonzero(counts)
        tables["confusion"] = pd.DataFrame(
            {"label": names[cells[0]], "predicted": names[cells[1]], "count": counts[cells]}
        )
        offsets = get_entry_offsets(predictions)
        true_tracks = _decode_tracks(expected, target.classes, offsets)
        predicted_tracks = _decode_tracks(predictions.predicted, target.classes, offsets)
        tables["predictions"] = pd.DataFrame(
            {
                "label": true_tracks,
                "predicted": predicted_tracks,
                "scored": sum_by_protein(is_known, offsets),
                "correct": sum_by_protein(expected == predictions.predicted, offsets),
            }
        )
        if target.classes == list(SS3):
            info["q3"] = score_confusion_matrix("accuracy", counts, None)
            info["sov"] = compute_sov(true_tracks, predicted_tracks)
        return Assessment(info, tables)

    def read_tracks(
        self, info: Mapping[str, Any], labels: list[Any], predicted: list[Any]
    ) -> tuple[Target, NDArray[Any]]:
        target = self.encode_target(info["target"], labels, np.array(list(map(len, labels))), info["classes"])
        encoded = self.encode_target(info["target"], predicted, np.array(list(map(len, predicted))), target.classes)
        return target, encoded.values

    def get_output_fields(self, name: str, classes: Sequence[str]) -> list[pa.Field]:
        import pyarrow as pa

        role = DETAIL_ROLE if name == "ss3" else PROBABILITY_ROLE
        return [
            pa.field(name, pa.string(), metadata={TRACK_KEY: b"classes"}),
            pa.field(f"{name}_confidence", pa.string(), metadata={TRACK_KEY: b"confidence"}),
            pa.field(f"{name}_probabilities", pa.list_(pa.float32()), metadata={COLUMN_ROLE_KEY: role}),
        ]

    def format_prediction(self, prediction: Prediction, classes: Sequence[str], offsets: Int64Array) -> list[Any]:
        import pyarrow as pa

        probabilities = prediction.probabilities
        assert probabilities is not None
        deciles = np.minimum(10 * _get_confidence(prediction.values, probabilities), 9).astype(np.int64)
        return [
            _decode_tracks(prediction.values, classes, offsets),
            _decode_tracks(deciles, "0123456789", offsets),
            pa.ListArray.from_arrays(offsets * len(classes), probabilities.ravel()),
        ]


def find_positive_class(target: Target) -> int | None:
    """Return the index of the positive class of a per-residue ``target``, or None unless it has two classes."""
    if len(target.classes) != 2:
        return None
    if sorted(target.classes) == ["0", "1"]:
        return target.classes.index("1")
    return int(np.count_nonzero(target.values == 1) <= np.count_nonzero(target.values == 0))


def score_confusion_matrix(metric: str, counts: NDArray[Any], positive_class: int | None) -> float:
    """Compute one of ``LABEL_METRICS``, as scikit-learn defines it, from a confusion matrix.

    A bootstrap or a threshold search scores hundreds of matrices, each of which may count millions of residues.

    Parameters
    ----------
    metric
        The metric's name.
    counts
        True classes × predicted classes.
    positive_class
        The class whose F1 is returned, or None for the macro average.

    Returns
    -------
    float
    """
    total = float(counts.sum())
    if not total:
        return math.nan
    correct = np.diag(counts).astype(np.float64)
    sizes = counts.sum(axis=1, dtype=np.float64)
    predicted_sizes = counts.sum(axis=0, dtype=np.float64)
    if metric == "accuracy":
        return float(correct.sum() / total)
    if metric == "balanced-accuracy":
        return float(np.nanmean(statistics.divide_or_nan(correct, sizes)))
    if metric == "mcc":
        variance = (total**2 - sizes @ sizes) * (total**2 - predicted_sizes @ predicted_sizes)
        return float((correct.sum() * total - sizes @ predicted_sizes) / math.sqrt(variance)) if variance > 0 else 0.0
    f1_scores = statistics.divide_or_nan(2 * correct, sizes + predicted_sizes)
    return float(np.nanmean(f1_scores) if positive_class is None else np.nan_to_num(f1_scores[positive_class]))


def _score_classes(
    metric: str, class_count: int, positive_class: int | None, expected: NDArray[Any], prediction: Prediction
) -> float:
    if metric in metrics.LABEL_METRICS:
        counts = _count_confusions(expected, prediction.values, class_count)[0]
        return score_confusion_matrix(metric, counts, positive_class)
    if metric == "average-precision" and positive_class is not None and prediction.probabilities is not None:
        is_positive = (expected == positive_class)[:, None]
        return metrics.compute_score(metric, is_positive, is_positive, prediction.probabilities[:, [positive_class]])
    return score_residues(metric, expected, prediction)


def _remove_separators(label: str, length: int) -> str:
    """Convert ``0;1;1`` to ``011``."""
    return label[::2] if len(label) == 2 * length - 1 and label[1::2] == SEPARATOR * (length - 1) else label


def _decode_tracks(class_indices: NDArray[Any], classes: Sequence[str], offsets: Int64Array) -> list[str]:
    code_points = np.array([ord(character) for character in [*classes, UNSCORED]], "<u4")
    text = code_points[class_indices].tobytes().decode("utf-32-le")
    return [text[start:stop] for start, stop in pairwise(offsets.tolist())]


def _get_confidence(class_indices: NDArray[Any], probabilities: Float32Array) -> Float32Array:
    return np.asarray(probabilities[np.arange(len(probabilities)), class_indices])


def _count_confusions(
    expected: NDArray[Any], predicted: NDArray[Any], class_count: int, offsets: Int64Array | None = None
) -> Int64Array:
    """Return the confusion matrix of the known residues in each interval of ``offsets``; by default, in one."""
    lengths = np.array([len(expected)]) if offsets is None else np.diff(offsets)
    cells = (np.repeat(np.arange(len(lengths)), lengths) * class_count + expected) * class_count + predicted
    counts = np.bincount(cells[expected >= 0], minlength=len(lengths) * class_count**2)
    return counts.reshape(len(lengths), class_count, class_count)


def _count_entry_confusions(predictions: HeldOutPredictions) -> Int64Array:
    class_count = len(predictions.target.classes)
    return _count_confusions(predictions.expected, predictions.predicted, class_count, get_entry_offsets(predictions))


def _bootstrap_class_rates(predictions: HeldOutPredictions) -> dict[str, Any]:
    """Return the intervals of sensitivity and specificity by cluster, because residues are not independent."""
    counts = _count_entry_confusions(predictions)
    positives = counts.sum(axis=2)
    true_positives = counts.diagonal(axis1=1, axis2=2)
    negatives = positives.sum(axis=1, keepdims=True) - positives
    true_negatives = negatives - (counts.sum(axis=1) - true_positives)
    rates = {"sensitivity": (true_positives, positives), "specificity": (true_negatives, negatives)}
    columns = {}
    for name, (successes, totals) in rates.items():
        intervals = [
            _bootstrap_proportion(class_successes, class_totals, predictions.clusters)
            for class_successes, class_totals in zip(successes.T, totals.T, strict=True)
        ]
        columns[f"{name}_low"], columns[f"{name}_high"] = np.transpose(intervals)
    return columns


def _bootstrap_proportion(successes: NDArray[Any], totals: NDArray[Any], clusters: Int64Array) -> list[float]:
    """Compute the 95% interval of a proportion of residues by a cluster bootstrap.

    Parameters
    ----------
    successes, totals
        Each protein's residue counts.
    clusters
        Each protein's cluster.

    Returns
    -------
    list of float
        The lower and upper bound; NaN with a single cluster, or if most resamples have no residue.
    """

    def compute_proportion(entries: Int64Array) -> float:
        total = totals[entries].sum()
        return float(successes[entries].sum() / total) if total else math.nan

    interval = statistics.compute_percentile_interval(statistics.bootstrap_clusters(compute_proportion, clusters))
    return interval if interval and np.ptp(clusters) > 0 else [math.nan, math.nan]
