"""Tune and fit one of the six binary SVMs on some chains: the unit of work that is sent to a worker."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foldline.learn.windows.binary_svm import BinaryWindowSvm, fit_path
from foldline.learn.windows.model import BINARY_TASKS
from foldline.learn.windows.rules import Rule, find_rules
from foldline.schemas.arrays import Float32Array, Float64Array, Int64Array, UInt8Array
from foldline.schemas.residue_recipes import WindowSvmParameters

TUNING_TOLERANCE = 0.1
"""The solver's tolerance while C is chosen. The final SVM is solved to LIBSVM's 0.001."""


@dataclass(frozen=True, eq=False)
class WindowDataset:
    """The windows of all chains, with one row for each residue."""

    parameters: WindowSvmParameters
    windows: UInt8Array
    states: NDArray[np.int8]
    """Each residue's index in ``SS3``, or -1 if its state is unknown."""
    chain_indices: Int64Array

    def select_residues(self, chains: Int64Array) -> Int64Array:
        """Return the rows of the residues of ``chains``, in ascending order."""
        return np.flatnonzero(np.isin(self.chain_indices, chains))

    def get_signs(self, name: str, rows: Int64Array) -> Float64Array:
        """Return the sign of each of ``rows`` in the binary task ``name``; 0 if the task omits the residue."""
        return np.array([*BINARY_TASKS[name], 0.0])[self.states[rows]]

    def select_samples(self, name: str, chains: Int64Array) -> tuple[Int64Array, Float64Array]:
        """Return the rows and signs of the residues of ``chains`` that the binary task ``name`` uses."""
        rows = self.select_residues(chains)
        signs = self.get_signs(name, rows)
        return rows[signs != 0], signs[signs != 0]

    def __sizeof__(self) -> int:
        return self.windows.nbytes + self.states.nbytes + self.chain_indices.nbytes


class BinaryTask(NamedTuple):
    """One SVM to fit."""

    name: str
    """A key of ``BINARY_TASKS``."""
    training_chains: Int64Array
    holdout_chains: Int64Array
    """The chains on which C is chosen. May be empty."""
    costs: Sequence[float]
    """The values of C, in ascending order."""
    extracts_rules: bool = False


class BinaryFit(NamedTuple):
    """The result of a ``BinaryTask``."""

    cost: float
    weights: Float32Array
    """The weight of each residue of the dataset."""
    bias: float
    holdout_margins: Float64Array
    """The decision values of the holdout chains' residues, from the SVM fitted without them."""
    rules: list[Rule]


def count_correct_by_cost(task: BinaryTask, dataset: WindowDataset) -> list[int]:
    """Return, for each value of C, the number of correct holdout residues of an SVM fitted on the other chains."""
    return _fit_tuning_path(task, dataset)[0]


def fit_binary_task(task: BinaryTask, dataset: WindowDataset) -> BinaryFit:
    """Choose C on the holdout chains, and fit on all training chains, warm-started from the chosen SVM.

    Parameters
    ----------
    task
        The SVM and its chains.
    dataset
        The windows and states.

    Returns
    -------
    BinaryFit
    """
    parameters = dataset.parameters
    rows, signs = dataset.select_samples(task.name, task.training_chains)
    windows = dataset.windows[rows]
    cost = task.costs[len(task.costs) // 2]
    initial_weights = np.zeros(len(rows))
    holdout_margins = np.empty(0)
    if len(task.holdout_chains):
        correct_counts, svms = _fit_tuning_path(task, dataset)
        best_index = int(np.argmax(correct_counts))
        cost = task.costs[best_index]
        initial_weights[~np.isin(dataset.chain_indices[rows], task.holdout_chains)] = svms[best_index].weights
        holdout_margins = svms[best_index].compute_margins(
            dataset.windows[dataset.select_residues(task.holdout_chains)]
        )
    ((svm, margins),) = fit_path(windows, signs, [cost], parameters.gamma, initial_weights=initial_weights)

    rules = []
    if task.extracts_rules:
        is_correct = (margins > 0) == (signs > 0)
        rules = find_rules(windows[is_correct], signs[is_correct] > 0, parameters.rule_depth, parameters.rule_leaf)
    weights = np.zeros(len(dataset.windows), np.float32)
    weights[rows] = svm.weights
    return BinaryFit(cost, weights, svm.bias, holdout_margins, rules)


def _fit_tuning_path(task: BinaryTask, dataset: WindowDataset) -> tuple[list[int], list[BinaryWindowSvm]]:
    rows, signs = dataset.select_samples(task.name, np.setdiff1d(task.training_chains, task.holdout_chains))
    holdout_rows, holdout_signs = dataset.select_samples(task.name, task.holdout_chains)
    correct_counts = []
    svms = []
    for svm, _ in fit_path(dataset.windows[rows], signs, task.costs, dataset.parameters.gamma, TUNING_TOLERANCE):
        margins = svm.compute_margins(dataset.windows[holdout_rows])
        correct_counts.append(int(((margins > 0) == (holdout_signs > 0)).sum()))
        svms.append(svm)
    return correct_counts, svms
