from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from foldline.learn.tasks.registry import get_task
from foldline.platform.scheduling.promotion_policy import ModelSummary, decide_promotion

CLASSES = ["a", "b", "c"]
SWAPPED_CLASSES = {"a": "b", "b": "a", "c": "c"}
GOOD_MODEL = ModelSummary(CLASSES, 300, "accuracy", 0.9, (0.84, 0.94))


def add_errors(labels, period, offset=0):
    return [
        CLASSES[CLASSES.index(label) - 1] if index % period == offset else label for index, label in enumerate(labels)
    ]


def create_proteins(labels, current, candidate):
    """The first half are known proteins, and every fifth is in the holdout set."""
    proteins = pd.DataFrame({"label": labels, "current": current, "candidate": candidate, "length": 50})
    earlier_labels = proteins["label"][: len(proteins) // 2]
    return proteins.assign(earlier=earlier_labels, cluster=proteins.index, is_holdout=proteins.index % 5 == 0)


@pytest.fixture
def proteins():
    """300 proteins, of which both models predict nine in ten correctly."""
    labels = CLASSES * 100
    return create_proteins(labels, add_errors(labels, 11), add_errors(labels, 11))


def decide(proteins, current=GOOD_MODEL, candidate=GOOD_MODEL, task="classification"):
    return decide_promotion(get_task(task), proteins, current, candidate, min_clusters=10)


def test_a_tie_promotes_and_one_more_error_does_not(proteins):
    decision = decide(proteins)
    assert decision.should_promote
    assert (decision.metrics["judged"]["n"], decision.metrics["judged"]["candidate"]) == (60, 0.9)
    proteins.loc[5, "candidate"] = "a"
    reason = "the candidate is worse: accuracy 88.3% against 90.0% on 60 proteins that neither saw"
    assert decide(proteins)[:2] == (False, reason)


def test_shrunken_data_keeps_the_current_model_even_if_the_candidate_wins(proteins):
    proteins["candidate"] = proteins["label"]
    assert decide(proteins, candidate=replace(GOOD_MODEL, sequence_count=270)).should_promote
    decision = decide(proteins, candidate=replace(GOOD_MODEL, sequence_count=269))
    assert decision[:2] == (False, "the data shrank from 300 to 269 labelled sequences")


def test_a_small_holdout_set_needs_a_significant_difference(proteins):
    proteins["is_holdout"] = proteins.index < 15
    proteins["candidate"] = proteins["label"]
    decision = decide(proteins)
    assert not decision.should_promote
    assert decision.reason.startswith("too little evidence: accuracy 100.0% against 86.7% on 15 proteins")
    proteins.loc[:14, "current"] = add_errors(proteins["label"][:15], 2)
    assert decide(proteins).should_promote


@pytest.mark.parametrize("holdout_size", [15, 40])
def test_a_much_worse_model_is_rarely_promoted_by_chance(holdout_size):
    generator = np.random.default_rng(0)
    labels = np.array(CLASSES * 20)[:holdout_size]
    worse_model = replace(GOOD_MODEL, score=0.82, interval=(0.75, 0.87))
    promotion_count = 0
    for _ in range(40):
        predictions = [np.where(generator.random(holdout_size) < rate, labels, "other") for rate in (0.9, 0.82)]
        proteins = create_proteins(labels, *predictions).assign(is_holdout=True)
        promotion_count += decide(proteins, candidate=worse_model).should_promote
    assert promotion_count <= 1


@pytest.mark.parametrize(("first_row", "reason"), [(0, "changed label"), (150, "new labels")])
@pytest.mark.parametrize("has_known_holdout", [True, False])
def test_a_candidate_that_wins_by_learning_swapped_classes_is_rejected(proteins, first_row, reason, has_known_holdout):
    columns = ["label", "candidate"]
    proteins.loc[first_row:, columns] = proteins.loc[first_row:, columns].replace(SWAPPED_CLASSES)
    proteins["is_holdout"] &= has_known_holdout | proteins["earlier"].isna()
    decision = decide(proteins, candidate=replace(GOOD_MODEL, score=0.97, interval=(0.95, 0.99)))
    assert decision.metrics["judged"]["candidate"] > decision.metrics["judged"]["current"]
    assert not decision.should_promote
    assert reason in decision.reason


def test_many_changed_labels_pass_only_if_they_are_easier_to_learn(proteins):
    proteins["earlier"] = pd.Series(add_errors(proteins["label"][:150], 4))
    noisy_model = replace(GOOD_MODEL, score=0.68, interval=(0.6, 0.75))
    assert decide(proteins, noisy_model, GOOD_MODEL).should_promote
    assert not decide(proteins, noisy_model, noisy_model).should_promote


def test_a_new_class_is_accepted_and_a_lost_one_is_not(proteins):
    proteins.loc[150:, ["label", "candidate"]] = "d"
    wider_model = replace(GOOD_MODEL, classes=[*CLASSES, "d"])
    assert decide(proteins, GOOD_MODEL, wider_model).should_promote
    assert "lacks 1 of the current model's classes" in decide(proteins, wider_model, GOOD_MODEL).reason


@pytest.mark.parametrize("change", [{"is_holdout": False}, {"cluster": 1}])
def test_no_promotion_with_too_few_holdout_clusters(proteins, change):
    decision = decide(proteins.assign(**change))
    assert not decision.should_promote
    assert decision.reason.endswith("10 are needed")


@pytest.mark.parametrize(("metric", "score", "interval"), [("spearman", 0.85, (0.8, 0.9)), ("rmse", 0.5, (0.45, 0.55))])
def test_a_regression_model_is_compared_by_its_metric(metric, score, interval):
    generator = np.random.default_rng(0)
    values = generator.normal(size=200)
    labels, accurate, inaccurate, remeasured = (
        (values + generator.normal(0, deviation, 200)).astype(str) for deviation in (0, 0.2, 0.5, 0.02)
    )
    model = ModelSummary([], 200, metric, score, interval)

    def decide_regression(proteins):
        return decide(proteins, model, model, "regression")

    improved = create_proteins(labels, inaccurate, accurate)
    assert decide_regression(improved).should_promote
    assert decide_regression(improved.assign(label=remeasured)).should_promote
    assert "is worse" in decide_regression(create_proteins(labels, accurate, inaccurate)).reason
    assert "changed label" in decide_regression(improved.assign(label=generator.permutation(labels))).reason
    improved.loc[100:, "label"] = generator.permutation(labels[100:])
    assert "new labels" in decide_regression(improved).reason
