"""The result tables that only the window SVMs have: the six binary accuracies, and the rules."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from foldline.jobs.learning.plans import ValidationPlan
from foldline.learn.statistics import compute_accuracy_interval, compute_wilson_interval
from foldline.learn.windows.binary_tasks import WindowDataset
from foldline.learn.windows.model import BINARY_TASKS
from foldline.learn.windows.rules import Rule
from foldline.schemas.alphabets import SS3
from foldline.schemas.arrays import Float64Array

_RULE_AGGREGATIONS = {"probability": "mean", "support": "sum", "correct": "sum", "folds": "sum"}


def tabulate_binary_accuracies(
    dataset: WindowDataset, plan: ValidationPlan, margins: Sequence[Float64Array], costs: Mapping[str, float]
) -> pd.DataFrame:
    """Pool each SVM's accuracy over the folds.

    Parameters
    ----------
    dataset
        The windows and true states.
    plan
        The folds. Intervals treat the residues of one of its clusters as dependent.
    margins
        For each fold, its test residues × ``BINARY_TASKS``.
    costs
        The C that each SVM chose most often.

    Returns
    -------
    pandas.DataFrame
        A row for each SVM that has test residues.
    """
    residues = np.concatenate([dataset.select_residues(fold.test) for fold in plan.folds])
    clusters = plan.clusters[dataset.chain_indices[residues]]
    rows = []
    for name, task_margins in zip(BINARY_TASKS, np.vstack(margins).T, strict=True):
        signs = dataset.get_signs(name, residues)
        is_scored = signs != 0
        if is_scored.any():
            is_correct = ((task_margins > 0) == (signs > 0))[is_scored]
            interval = compute_accuracy_interval(is_correct, clusters[is_scored])
            rows.append((name, costs[name], len(np.unique(residues[is_scored])), is_correct.mean(), *interval))
    return pd.DataFrame(rows, columns=["classifier", "C", "n", "accuracy", "low", "high"])


def tabulate_rules(
    dataset: WindowDataset, plan: ValidationPlan, rules: Sequence[Mapping[str, Sequence[Rule]]]
) -> pd.DataFrame:
    """Measure each fold's rules on its test chains.

    Parameters
    ----------
    dataset
        The windows and true states.
    plan
        The folds.
    rules
        For each fold, the rules of each state.

    Returns
    -------
    pandas.DataFrame
        A row for each distinct rule, by state and then by descending probability. The counts of a rule that several
        folds produced are summed.
    """
    rows = []
    for fold, fold_rules in zip(plan.folds, rules, strict=True):
        for state_index, state in enumerate(SS3):
            residues, signs = dataset.select_samples(f"{state}/~{state}", fold.test)
            for rule in fold_rules[state]:
                matched_signs = signs[rule.match_windows(dataset.windows[residues])]
                correct_count = (matched_signs > 0).sum()
                rows.append((state_index, str(rule), rule.probability, len(matched_signs), correct_count, 1))
    table = pd.DataFrame(rows, columns=["state", "rule", *_RULE_AGGREGATIONS])
    table = table.groupby(["state", "rule"], as_index=False).agg(_RULE_AGGREGATIONS)
    table = table.astype({"rule": "str", "probability": float, "support": int, "correct": int, "folds": int})
    low, high = compute_wilson_interval(table["correct"], table["support"])
    table = table.assign(accuracy=table["correct"] / table["support"], low=low, high=high)
    table = table.sort_values(["state", "probability"], ascending=[True, False], ignore_index=True)
    return table.assign(state=pd.array([SS3[state_index] for state_index in table["state"]], "str"))
