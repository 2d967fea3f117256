"""Copies and near-copies of a protein must neither raise a score nor narrow its interval."""

import numpy as np
import pytest

from foldline.jobs.learning.comparison import compare_runs
from tests.support.classification import ingest_labelled, make_labelled_proteins
from tests.support.mutations import mutate_sequence

SVM = {"features": "dpc", "estimator": {"C": 4}}


def replicate_proteins(sequences, values, count, identity=1.0):
    """Return ``count`` copies of each sequence, mutated to ``identity``, and the value of each copy."""
    copies = {}
    copy_values = {}
    for parent_index, (id, sequence) in enumerate(sequences.items()):
        for number in range(count):
            seed = parent_index * count + number
            copies[f"{id}-{number}"] = sequence if identity == 1 else mutate_sequence(sequence, identity, seed=seed)
            copy_values[f"{id}-{number}"] = values[id]
    return copies, copy_values


def test_near_copies_do_not_raise_the_default_accuracy(workspace):
    sequences, labels = make_labelled_proteins(120, bias=1.4, seed=3)
    copies, copy_labels = replicate_proteins(sequences, labels, 1, identity=0.95)
    ingest_labelled(workspace, "once", sequences, kind=labels)
    ingest_labelled(workspace, "twice", sequences | copies, kind=labels | copy_labels)
    once = workspace.evaluate("once", recipe=SVM)
    twice = workspace.evaluate("twice", recipe=SVM)
    assert twice.accuracy < once["accuracy_interval"][1]
    assert twice.tables["predictions"].groupby("group")["fold"].nunique().max() == 1

    ungrouped = workspace.evaluate("twice", recipe=SVM, cv=3)
    assert ungrouped.accuracy > once.accuracy + 0.25
    assert 0 < ungrouped["unrelated"]["n"] < 120
    assert ungrouped["unrelated"]["accuracy"] < once["accuracy_interval"][1]
    across = workspace.evaluate("once", recipe=SVM, test="twice")
    assert (across["n"], across["unrelated"]["n"]) == (240, 0)


@pytest.mark.parametrize(("task", "metric", "chance"), [("regression", "spearman", 0), ("multilabel", "auc", 0.5)])
def test_random_targets_on_near_copies_score_chance(workspace, task, metric, chance):
    sequences, _ = make_labelled_proteins(60, bias=1)
    generator = np.random.default_rng(0)
    choices = generator.normal(size=60).round(3) if task == "regression" else generator.choice(["x", "y", "x;y"], 60)
    copies, values = replicate_proteins(sequences, dict(zip(sequences, choices, strict=True)), 3, identity=0.9)
    ingest_labelled(workspace, "copies", copies, value=values)
    grouped = workspace.evaluate("copies", features="dpc", groups="homology", cv=3)
    ungrouped = workspace.evaluate("copies", features="dpc", cv=3)
    assert grouped["task"] == task
    assert grouped[metric] < chance + 0.2
    assert ungrouped[metric] > 0.8


def test_label_groups_keep_identical_sequences_together(workspace):
    copies, labels = replicate_proteins(*make_labelled_proteins(40, "ab", bias=1), 4)
    ingest_labelled(workspace, "copies", copies, kind=labels, batch={id: id for id in copies})
    run = workspace.evaluate("copies", recipe=SVM, groups="batch")
    held_out = run.tables["predictions"]
    assert held_out.groupby(held_out["id"].map(copies))["fold"].nunique().max() == 1
    assert run["accuracy_interval"][0] < 0.5
    assert run["unrelated"]["n"] == 160


def test_label_groups_report_the_accuracy_without_homologs(workspace):
    sequences, labels = make_labelled_proteins(80, "ab", bias=1)
    parents = dict(list(sequences.items())[:30])
    copies, copy_labels = replicate_proteins(parents, labels, 3, identity=0.9)
    batches = {id: id for id in sequences | copies}
    ingest_labelled(workspace, "set", sequences | copies, kind=labels | copy_labels, batch=batches)
    run = workspace.evaluate("set", recipe=SVM, groups="batch")
    assert run.accuracy > 0.75
    assert run["unrelated"]["n"] == 50
    assert run["unrelated"]["accuracy_interval"][0] < 0.5


def test_copies_in_a_test_dataset_do_not_narrow_intervals(workspace):
    sequences, labels = make_labelled_proteins(60, "ab", bias=1.3)
    ingest_labelled(workspace, "train", sequences, kind=labels)
    test_sequences, test_labels = make_labelled_proteins(12, "ab", bias=1.3, seed=1)
    copies, copy_labels = replicate_proteins(test_sequences, test_labels, 50)
    ingest_labelled(workspace, "distinct", test_sequences, kind=test_labels)
    ingest_labelled(workspace, "copies", copies, kind=copy_labels)
    dummy = {"features": "aac", "estimator": {"name": "DummyClassifier"}}
    runs = {}
    comparisons = {}
    for name in ("distinct", "copies"):
        runs[name] = workspace.evaluate("train", recipe=SVM, test=name)
        comparisons[name] = compare_runs(workspace.evaluate("train", recipe=dummy, test=name), runs[name])
    assert runs["copies"]["accuracy_interval"] == pytest.approx(runs["distinct"]["accuracy_interval"])
    assert comparisons["copies"]["difference_interval"] == pytest.approx(comparisons["distinct"]["difference_interval"])
    assert comparisons["copies"]["cluster_count"] == 12
    assert comparisons["copies"]["p_value"] > 0.05


def test_train_leaves_out_test_rows_unless_all_rows(workspace):
    sequences, labels = make_labelled_proteins(60, bias=1.6)
    split = {id: "train" if index < 40 else "Test" for index, id in enumerate(labels)}
    ingest_labelled(workspace, "set", sequences, kind=labels, split=split)
    training_ids = list(sequences)[:40]
    training_labels = {id: labels[id] for id in training_ids}
    ingest_labelled(workspace, "training", {id: sequences[id] for id in training_ids}, kind=training_labels)
    expected = workspace.train("training", name="expected", recipe=SVM, folds=0)
    for folds in (0, None):
        model = workspace.train("set", name="model", recipe=SVM, folds=folds)
        assert model["n"] == 40
        for key, array in expected.arrays.items():
            np.testing.assert_array_equal(model.arrays[key], array)
    assert (model["metrics"]["cv"], model["metrics"]["n"]) == ("split", 20)
    assert model["metrics"]["accuracy"] == workspace.evaluate("set", recipe=SVM, cv="split").accuracy

    complete = workspace.train("set", name="model", recipe=SVM, all_rows=True)
    assert (complete["n"], complete["metrics"]["cv"], complete["metrics"]["n"]) == (60, "grouped 5-fold", 60)
