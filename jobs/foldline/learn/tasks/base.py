"""The ``Task`` interface: everything that depends on the type of the target."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from foldline.learn import statistics
from foldline.learn.metrics import LOSS_METRICS
from foldline.learn.statistics import PairedComparison, convert_nan_to_none
from foldline.schemas.arrays import BoolArray, Float32Array, Float64Array, Int64Array
from foldline.schemas.proteins import compute_offsets, expand_intervals

if TYPE_CHECKING:
    import pandas as pd

Labels = Sequence[str | None]
"""A label's text for each protein, as stored; None where the protein has none."""

TASK_TYPES: dict[str, type[Task]] = {}
"""Every imported subclass of ``Task`` that declares a ``name``."""


class Match(IntEnum):
    """How well a label fits a task. Inference takes the best match, and refuses a tie as ambiguous."""

    NO = 0
    POSSIBLE = 1
    LIKELY = 2
    CERTAIN = 3


@dataclass(frozen=True, eq=False)
class Target:
    """A label encoded as numbers. A sample is a protein or, in a per-residue task, a residue.

    Attributes
    ----------
    name : str
        The label's name.
    values : ndarray
        One row per sample: a class index, a float, or a boolean for each class.
    is_known : ndarray of bool
        Whether each sample has a value.
    classes : list of str
        The class names; empty for a regression.
    offsets : ndarray of int, optional
        In a per-residue task, the index of each protein's first sample, followed by the sample count.
    """

    name: str
    values: NDArray[Any]
    is_known: BoolArray
    classes: list[str] = field(default_factory=list)
    offsets: Int64Array | None = None


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's output for some samples.

    Attributes
    ----------
    values : ndarray
        The predicted values, encoded as ``Target.values`` is.
    probabilities : ndarray of shape (sample_count, class_count), optional
        The class probabilities; None for a regression, or if the model gives none.
    """

    values: NDArray[Any]
    probabilities: Float32Array | None = None

    @classmethod
    def concat(cls, parts: Sequence[Prediction]) -> Prediction:
        """Return the samples of ``parts``, in order."""
        values = np.concatenate([part.values for part in parts])
        probabilities = [part.probabilities for part in parts if part.probabilities is not None]
        return cls(values, np.concatenate(probabilities) if probabilities else None)


@dataclass(frozen=True, eq=False)
class HeldOutPredictions:
    """The predictions of a validation protocol, with one entry per tested protein and repeat.

    Attributes
    ----------
    target : Target
        The encoded label of all proteins, tested or not.
    rows : ndarray of int
        Each entry's protein, as an index into ``target``.
    clusters : ndarray of int
        Each entry's cluster. Entries of one cluster are not independent.
    predicted : ndarray
        The predicted values, encoded as ``target.values`` is. In a per-residue task, all entries' residues in order.
    probabilities : ndarray of shape (len(predicted), class_count), optional
        The class probabilities; None for a regression, or if the model gives none.
    """

    target: Target
    rows: Int64Array
    clusters: Int64Array
    predicted: NDArray[Any]
    probabilities: Float32Array | None = None

    @property
    def samples(self) -> Int64Array:
        """The index into ``target.values`` of each row of ``predicted``."""
        offsets = self.target.offsets
        if offsets is None:
            return self.rows
        return expand_intervals(offsets[self.rows], np.diff(offsets)[self.rows])

    @property
    def expected(self) -> NDArray[Any]:
        """The true values, aligned with ``predicted``."""
        return self.target.values[self.samples]

    @property
    def protein_count(self) -> int:
        """The number of distinct proteins."""
        return len(np.unique(self.rows))

    def take(self, entries: Int64Array) -> HeldOutPredictions:
        """Return the entries at these indices, which may repeat."""
        samples = entries
        if self.target.offsets is not None:
            lengths = np.diff(self.target.offsets)[self.rows]
            samples = expand_intervals(compute_offsets(lengths)[entries], lengths[entries])
        return replace(
            self,
            rows=self.rows[entries],
            clusters=self.clusters[entries],
            predicted=self.predicted[samples],
            probabilities=None if self.probabilities is None else self.probabilities[samples],
        )


@dataclass(frozen=True, eq=False)
class Assessment:
    """The result of a validation: JSON values for ``Run.info``, and DataFrames for ``Run.tables``."""

    info: dict[str, Any]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)


class Task(ABC):
    """A type of prediction problem. A subclass that declares ``name`` is registered when its module is imported.

    Attributes
    ----------
    name : str
        The value of the option ``task``.
    default_recipe : str
        The bundled recipe, or the path of a recipe, that the recipe name ``default`` stands for.
    default_metric : str
        The metric that tuning optimises and that a run reports as its ``score``.
    per_residue : bool
        Whether a sample is a residue.
    """

    name: ClassVar[str]
    default_recipe: ClassVar[str]
    default_metric: ClassVar[str]
    per_residue: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            TASK_TYPES[cls.name] = cls

    @abstractmethod
    def match_labels(self, labels: Sequence[str], lengths: Int64Array) -> Match:
        """Return how well ``labels``, of proteins of these ``lengths``, fit this task."""

    @abstractmethod
    def encode_target(self, name: str, labels: Labels, lengths: Int64Array, classes: Sequence[str] = ()) -> Target:
        """Encode a label.

        Parameters
        ----------
        name : str
            The label's name.
        labels : sequence of str or None
            Each protein's value.
        lengths : ndarray of int
            Each protein's length.
        classes : sequence of str
            A model's classes, which keep their indices. Other classes follow them.

        Returns
        -------
        Target

        Raises
        ------
        InputError
            If a value does not fit this task.
        """

    def check_target(self, target: Target, row_count: int) -> None:  # noqa: B027
        """Raise InputError if nothing can be learned from the first ``row_count`` proteins of ``target``."""

    def get_default_metric(self, target: Target) -> str:
        """Return the metric for ``target`` if neither the recipe nor the options name one."""
        return self.default_metric

    def check_metric(self, metric: str, target: Target) -> None:  # noqa: B027
        """Raise an error unless ``compute_score`` can compute ``metric`` for ``target``."""

    @abstractmethod
    def get_strata(self, target: Target) -> Int64Array:
        """Return a non-negative code for each protein, which the cross-validation folds balance."""

    @abstractmethod
    def compute_score(self, metric: str, predictions: HeldOutPredictions) -> float:
        """Return one metric of ``predictions``, or NaN if it is undefined."""

    @abstractmethod
    def assess_predictions(self, predictions: HeldOutPredictions) -> Assessment:
        """Return the task's own metrics and tables.

        The table ``predictions`` has one row per entry, with at least ``label`` and ``predicted``. The caller adds
        ``id``, ``repeat``, ``fold``, ``group`` and ``unrelated`` to it, and the result of ``summarize_score``.
        """

    @abstractmethod
    def read_predictions(self, info: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> HeldOutPredictions:
        """Rebuild a stored run's predictions, with one entry per row of its table ``predictions``."""

    def summarize_score(self, metric: str, predictions: HeldOutPredictions) -> dict[str, Any]:
        """Return the protein count ``n``, the ``score`` and its 95% ``score_interval`` from a cluster bootstrap."""
        if not len(predictions.rows):
            return {"n": 0, "score": None, "score_interval": None}
        interval = None
        if np.ptp(predictions.clusters) > 0:
            interval = statistics.compute_percentile_interval(self._bootstrap_score(metric, predictions))
        score = convert_nan_to_none(self.compute_score(metric, predictions))
        return {"n": predictions.protein_count, "score": score, "score_interval": interval}

    def compare_predictions(
        self, metric: str, first: HeldOutPredictions, second: HeldOutPredictions
    ) -> PairedComparison:
        """Test whether two sets of predictions differ in a metric, by a paired cluster bootstrap.

        Parameters
        ----------
        metric : str
        first, second : HeldOutPredictions
            Predictions of the same proteins, with the same clusters. Their repeats may differ.

        Returns
        -------
        PairedComparison
        """
        sign = -1 if metric in LOSS_METRICS else 1
        first_score = self.compute_score(metric, first)
        second_score = self.compute_score(metric, second)
        difference = sign * (second_score - first_score)
        differences = sign * (self._bootstrap_score(metric, second) - self._bootstrap_score(metric, first))
        cluster_count = len(np.unique(first.clusters))
        return {
            "metric": metric,
            "n": first.protein_count,
            "cluster_count": cluster_count,
            "score_a": convert_nan_to_none(first_score),
            "score_b": convert_nan_to_none(second_score),
            "difference": convert_nan_to_none(difference),
            "difference_interval": statistics.compute_percentile_interval(differences) if cluster_count > 1 else None,
            "p_value": statistics.compute_bootstrap_p_value(difference, differences, cluster_count),
            "test": "paired bootstrap, clustered",
        }

    def create_bootstrap_statistic(self, metric: str, predictions: HeldOutPredictions) -> Callable[[Int64Array], float]:
        """Return the function that computes ``metric`` on a resample, given its entry indices."""

        def score_entries(entries: Int64Array) -> float:
            return self.compute_score(metric, predictions.take(entries))

        return score_entries

    def _bootstrap_score(self, metric: str, predictions: HeldOutPredictions) -> Float64Array:
        return statistics.bootstrap_clusters(self.create_bootstrap_statistic(metric, predictions), predictions.clusters)
