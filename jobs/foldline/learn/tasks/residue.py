"""What the per-residue tasks share: label validation, scoring of the known residues, and a weighted bootstrap."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from foldline.learn import metrics
from foldline.learn.tasks.base import HeldOutPredictions, Prediction, Target, Task
from foldline.schemas.arrays import Int64Array
from foldline.schemas.errors import InputError, NotFoundError
from foldline.schemas.proteins import compute_offsets

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

SEPARATOR = ";"

ResidueScorer = Callable[[NDArray[Any], Prediction], float]
"""Maps the true values of residues, and their prediction, to a score."""
WeightedScorer = Callable[[Int64Array], float]
"""Maps the number of times that each entry is drawn to the score of that resample."""


class ResidueTask(Task):
    """A task whose samples are residues. Folds, clusters and resamples consist of whole proteins."""

    per_residue = True
    metric_names: ClassVar[Sequence[str]]

    @abstractmethod
    def get_output_fields(self, name: str, classes: Sequence[str]) -> list[pa.Field]:
        """Return the output columns of a model of the target ``name``."""

    @abstractmethod
    def format_prediction(self, prediction: Prediction, classes: Sequence[str], offsets: Int64Array) -> list[Any]:
        """Return the values of those columns, for the proteins whose residues start at ``offsets``."""

    @abstractmethod
    def create_weighted_scorer(self, metric: str, predictions: HeldOutPredictions) -> WeightedScorer | None:
        """Return a scorer of resamples that does not copy the residues, or None if ``metric`` has none."""

    @abstractmethod
    def read_tracks(
        self, info: Mapping[str, Any], labels: list[Any], predicted: list[Any]
    ) -> tuple[Target, NDArray[Any]]:
        """Encode the true tracks of a stored run's proteins, and the predicted tracks of its entries."""

    def check_metric(self, metric: str, target: Target) -> None:
        if metric in self.metric_names:
            return
        from sklearn.metrics import get_scorer_names

        from foldline.learn.scorers import apply_scorer

        if metric not in get_scorer_names():
            raise NotFoundError.from_choices(f"{self.name} metric", metric, [*self.metric_names, *get_scorer_names()])
        values = np.unique(target.values[target.is_known])
        try:
            apply_scorer(metric, values, values, np.eye(len(target.classes))[values] if target.classes else None)
        except ValueError as error:
            raise InputError(f"the metric {metric} does not apply to {target.name}: {error}") from None

    def check_target(self, target: Target, row_count: int) -> None:
        residues = slice(get_offsets(target)[row_count])
        values = target.values[residues][target.is_known[residues]]
        if not len(values) or np.ptp(values) == 0:
            kind = "classes" if target.classes else "values"
            raise InputError(f"the known residues of {target.name} have fewer than two different {kind}")

    def get_strata(self, target: Target) -> Int64Array:
        return np.zeros(len(get_offsets(target)) - 1, np.int64)

    def compute_score(self, metric: str, predictions: HeldOutPredictions) -> float:
        is_known = predictions.target.is_known[predictions.samples]
        probabilities = None if predictions.probabilities is None else predictions.probabilities[is_known]
        prediction = Prediction(predictions.predicted[is_known], probabilities)
        return self.create_residue_scorer(metric, predictions.target)(predictions.expected[is_known], prediction)

    def create_residue_scorer(self, metric: str, target: Target) -> ResidueScorer:
        """Return a function that computes ``metric`` for residues of ``target``. It is small and picklable."""
        return partial(score_residues, metric)

    def summarize_score(self, metric: str, predictions: HeldOutPredictions) -> dict[str, Any]:
        """Count the scored residues as ``n``, and their proteins as ``chains``."""
        target = predictions.target
        known_counts = sum_by_protein(target.is_known, get_offsets(target))
        residue_count = int(known_counts[np.unique(predictions.rows)].sum())
        return {**super().summarize_score(metric, predictions), "n": residue_count, "chains": predictions.protein_count}

    def read_predictions(self, info: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> HeldOutPredictions:
        table = tables["predictions"]
        _, first_entries, rows = np.unique(table["id"].to_numpy(str), return_index=True, return_inverse=True)
        labels = table["label" if "label" in table else "true"].iloc[first_entries]
        target, predicted = self.read_tracks(info, labels.tolist(), table["predicted"].tolist())
        clusters = table["group"].to_numpy(np.int64) if "group" in table else rows
        return HeldOutPredictions(target, rows, clusters, predicted)

    def create_bootstrap_statistic(self, metric: str, predictions: HeldOutPredictions) -> Callable[[Int64Array], float]:
        score_weights = self.create_weighted_scorer(metric, predictions)
        if score_weights is None:
            return super().create_bootstrap_statistic(metric, predictions)
        return lambda entries: score_weights(np.bincount(entries, minlength=len(predictions.rows)))


def score_residues(metric: str, expected: NDArray[Any], prediction: Prediction) -> float:
    """Return ``metric`` of a ``prediction`` of residues whose true values, ``expected``, are all known."""
    return metrics.compute_score(metric, expected, prediction.values, prediction.probabilities)


def get_offsets(target: Target) -> Int64Array:
    """Return the index of each protein's first residue in a per-residue ``target``, followed by the residue count."""
    assert target.offsets is not None
    return target.offsets


def get_entry_offsets(predictions: HeldOutPredictions) -> Int64Array:
    """Return the index of each entry's first residue in ``predictions.predicted``, followed by the residue count."""
    return compute_offsets(np.diff(get_offsets(predictions.target))[predictions.rows])


def sum_by_protein(values: NDArray[Any], offsets: Int64Array) -> NDArray[Any]:
    """Return the sum of per-residue ``values`` over each protein."""
    return np.diff(np.concatenate([[0], np.cumsum(values)])[offsets])


def validate_length(name: str, label: str, value_count: int, length: int) -> None:
    """Raise InputError unless a protein's ``label`` has one value for each of its ``length`` residues."""
    if value_count != length:
        raise InputError(
            f"a per-residue task needs one value for each residue, but the {name} {label[:24]!r} has {value_count:,} "
            f"for a protein of {length:,} residues",
            hint=f"give one character, or one {SEPARATOR}-separated number, per residue",
        )
