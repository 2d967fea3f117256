"""Decide whether a candidate may replace the current model, for any task.

A comparison on holdout proteins trusts their labels, so it favours a model that has learnt the same corruption: with
two class names swapped, the bad candidate wins. The labels must therefore first agree with what was known.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from foldline.learn.metrics import LOSS_METRICS
from foldline.learn.statistics import convert_nan_to_none
from foldline.learn.tasks.base import HeldOutPredictions, Task
from foldline.platform.reports.metric_formats import get_metric_format

MAX_RELABELLED_FRACTION = 0.05
"""The fraction of known proteins whose label may change without further evidence."""
MIN_SIZE_RATIO = 0.9
"""The sources have shrunk if they hold less than this fraction of the earlier number of distinct sequences."""
MIN_CLUSTERS_WITHOUT_TEST = 30
"""With fewer holdout clusters, the candidate must be significantly better."""
NON_INFERIORITY_MARGIN = 0.02
"""The loss in score that the 95% interval may include; for an error such as RMSE, relative to the current one."""
SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class ModelSummary:
    """What the policy needs to know of a model's training."""

    classes: Sequence[str]
    sequence_count: int
    """The distinct labelled sequences in its sources, including the holdout set."""
    metric: str
    score: float
    """Cross-validated on its training set, with homologs kept together."""
    interval: tuple[float, float]


class PromotionDecision(NamedTuple):
    """The result of ``decide_promotion``."""

    should_promote: bool
    reason: str
    metrics: dict[str, Any]


def decide_promotion(
    task: Task, proteins: pd.DataFrame, current: ModelSummary, candidate: ModelSummary, min_clusters: int
) -> PromotionDecision:
    """Apply the rules in order; the first that fails keeps the current model.

    Parameters
    ----------
    task
        Encodes and scores the labels.
    proteins
        A row per labelled protein: ``length``, ``cluster``, ``is_holdout`` (neither model saw it or a homolog), and as
        text ``label``, ``earlier`` (the label in the current model's data, if any), and the predictions ``current`` and
        ``candidate``. Only holdout proteins and those without an earlier label need predictions.
    current, candidate
        The two models.
    min_clusters
        The minimum number of clusters in the holdout set.

    Returns
    -------
    PromotionDecision
    """
    evidence = _Evidence(task, proteins, current, candidate)
    objection = evidence.check_data(min_clusters) or evidence.check_scores(min_clusters)
    reason = objection or f"the candidate is no worse: {evidence.format_comparison(evidence.holdout)}"
    return PromotionDecision(objection is None, reason, evidence.collect_metrics())


class _Evidence:
    """The statistics behind a decision. Each check returns its objection, or None."""

    def __init__(self, task: Task, proteins: pd.DataFrame, current: ModelSummary, candidate: ModelSummary) -> None:
        self.task = task
        self.current = current
        self.candidate = candidate
        self.metric = current.metric
        self.sign = -1 if self.metric in LOSS_METRICS else 1
        self.format_score = get_metric_format(self.metric).format_value

        is_known = proteins["earlier"].notna()
        holdout = proteins[proteins["is_holdout"]]
        self.holdout = self._compare_models(holdout)
        self.holdout_by_earlier = self._compare_models(
            holdout.assign(label=holdout["earlier"].fillna(holdout["label"]))
        )
        known_holdout = proteins[proteins["is_holdout"] & is_known]
        self.known_holdout = self._compare_models(known_holdout.assign(label=known_holdout["earlier"]))

        known = proteins[is_known]
        self.known_count = len(known)
        self.relabelled_count = int((known["label"] != known["earlier"]).sum())
        self.label_agreement = 1.0
        if self.relabelled_count:  # the score of the new labels as predictions of the earlier ones
            (new_labels,) = self._encode_columns(known, "earlier", ["label"])
            self.label_agreement = task.compute_score(task.default_metric, new_labels)
        self.new_labels = self._score_new_labels(proteins[~is_known])

    def check_data(self, min_clusters: int) -> str | None:
        current = self.current
        candidate = self.candidate
        lost_classes = sorted(set(current.classes) - set(candidate.classes))
        if lost_classes:
            return f"the new data lacks {len(lost_classes)} of the current model's classes, such as {lost_classes[0]!r}"
        if candidate.sequence_count < MIN_SIZE_RATIO * current.sequence_count:
            return f"the data shrank from {current.sequence_count:,} to {candidate.sequence_count:,} labelled sequences"

        # Small corrections to many numbers or residues leave the agreement high.
        has_many_changes = self.relabelled_count > max(1, MAX_RELABELLED_FRACTION * self.known_count)
        if has_many_changes and not self.label_agreement >= 1 - MAX_RELABELLED_FRACTION:
            # Real corrections make the labels easier to learn, and cost nothing by the earlier labels.
            is_confirmed = self.known_holdout["groups"] >= min_clusters and _is_no_worse(self.known_holdout)
            if not is_confirmed or not self._exceeds_current(max):
                counts = f"{self.relabelled_count:,} of {self.known_count:,}"
                return f"{counts} known proteins changed label, and may be corrupted"

        score = self.new_labels.get("score")
        if score is not None and self.new_labels["score_interval"] and self.new_labels["chance"] is not None:
            is_near_chance = self.sign * score < self.sign * (current.score + self.new_labels["chance"]) / 2
            best_case = max(self.sign * bound for bound in self.new_labels["score_interval"])
            if is_near_chance and best_case < min(self.sign * bound for bound in current.interval):
                return (
                    f"the current model scores {self.format_score(score)} on {self.new_labels['n']:,} new labels, "
                    f"against {self.format_score(current.score)} expected, so they may be corrupted"
                )
        return None

    def check_scores(self, min_clusters: int) -> str | None:
        holdout = self.holdout
        cluster_count = holdout["groups"]
        if cluster_count < min_clusters:
            return (
                f"only {cluster_count} homology clusters are unrelated to both training sets; {min_clusters} are needed"
            )
        if holdout["difference"] is None:
            return f"the {self.metric} of a model is undefined on the {holdout['n']:,} holdout proteins"
        for comparison, qualifier in ((holdout, ""), (self.holdout_by_earlier, ", by the earlier labels")):
            if comparison["difference"] is not None and not _is_no_worse(comparison):
                return f"the candidate is worse{qualifier}: {self.format_comparison(comparison)}"

        if holdout["difference"] > 0 and holdout["p_value"] < SIGNIFICANCE_LEVEL:
            return None
        summary = f"too little evidence: {self.format_comparison(holdout)}"
        if cluster_count < MIN_CLUSTERS_WITHOUT_TEST:
            return f"{summary}; under {MIN_CLUSTERS_WITHOUT_TEST} clusters, the candidate must be significantly better"
        margin = NON_INFERIORITY_MARGIN * (holdout["current"] if self.sign < 0 else max(1, abs(holdout["current"])))
        is_non_inferior = holdout["difference_interval"] and holdout["difference_interval"][0] >= -margin
        if not is_non_inferior and not self._exceeds_current(min):
            return f"{summary}, and its cross-validated score does not reach the current model's 95% interval"
        return None

    def format_comparison(self, comparison: dict[str, Any]) -> str:
        scores = f"{self.format_score(comparison['candidate'])} against {self.format_score(comparison['current'])}"
        return f"{self.metric} {scores} on {comparison['n']:,} proteins that neither saw"

    def collect_metrics(self) -> dict[str, Any]:
        """The keys are those of ``schedule history --json``."""
        return {
            "metric": self.metric,
            "judged": self.holdout,
            "by_earlier_labels": self.known_holdout,
            "relabelled": {"n": self.relabelled_count, "of": self.known_count},
            "new_labels": self.new_labels,
            "sequences": {"current": self.current.sequence_count, "candidate": self.candidate.sequence_count},
            "cross_validated": {"current": self.current.score, "candidate": self.candidate.score},
        }

    def _exceeds_current(self, select_bound: Any) -> bool:
        """Whether the candidate's cross-validated score reaches the worse (``min``) or better (``max``) bound."""
        bound = select_bound(self.sign * value for value in self.current.interval)
        return self.candidate.metric == self.metric and bool(self.sign * self.candidate.score >= bound)

    def _encode_columns(self, proteins: pd.DataFrame, truth: str, names: Sequence[str]) -> list[HeldOutPredictions]:
        """Each of the columns ``names`` as predictions of the column ``truth``, with one list of classes."""
        lengths = proteins["length"].to_numpy(np.int64)
        classes = self.current.classes
        for name in (truth, *names):
            classes = self.task.encode_target(name, proteins[name].tolist(), lengths, classes).classes
        target, *predictions = (
            self.task.encode_target(name, proteins[name].tolist(), lengths, classes) for name in (truth, *names)
        )
        clusters = np.unique(proteins["cluster"], return_inverse=True)[1]
        return [HeldOutPredictions(target, np.arange(len(proteins)), clusters, one.values) for one in predictions]

    def _compare_models(self, proteins: pd.DataFrame) -> dict[str, Any]:
        if proteins.empty:
            return {"n": 0, "groups": 0, "difference": None}
        current, candidate = self._encode_columns(proteins, "label", ["current", "candidate"])
        comparison = self.task.compare_predictions(self.metric, current, candidate)
        return {
            "n": len(proteins),
            "groups": comparison["cluster_count"],
            "current": comparison["score_a"],
            "candidate": comparison["score_b"],
            "difference": comparison["difference"],
            "difference_interval": comparison["difference_interval"],
            "p_value": comparison["p_value"],
        }

    def _score_new_labels(self, proteins: pd.DataFrame) -> dict[str, Any]:
        """The current model's score on new proteins, and that of its shuffled predictions."""
        if self.task.name == "classification":  # it cannot predict a class that is new
            proteins = proteins[proteins["label"].isin(self.current.classes)]
        if proteins.empty:
            return {"n": 0}
        (predictions,) = self._encode_columns(proteins, "label", ["current"])
        shuffled = replace(predictions, predicted=np.random.default_rng(0).permutation(predictions.predicted))
        summary = self.task.summarize_score(self.metric, predictions)
        return {
            "n": len(proteins),
            "agreed": int((proteins["label"] == proteins["current"]).sum()),
            "score": summary["score"],
            "score_interval": summary["score_interval"],
            "chance": convert_nan_to_none(self.task.compute_score(self.metric, shuffled)),
        }


def _is_no_worse(comparison: dict[str, Any]) -> bool:
    return comparison["difference"] is not None and bool(comparison["difference"] >= 0)
