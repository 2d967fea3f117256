"""The trainer of a recipe with a ``[residues]`` table: secondary structure by six binary SVMs on windows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from foldline.features.sequence.windows import get_window_codes
from foldline.jobs.learning.assessment import assess_folds
from foldline.jobs.learning.job import LearningJob
from foldline.jobs.learning.plans import CvFold, ValidationPlan
from foldline.jobs.learning.trainer import FittedModel
from foldline.jobs.learning.window_tables import tabulate_binary_accuracies, tabulate_rules
from foldline.learn.calibration import fit_slope
from foldline.learn.tasks.base import Assessment, Prediction
from foldline.learn.windows.binary_tasks import (
    BinaryFit,
    BinaryTask,
    WindowDataset,
    count_correct_by_cost,
    fit_binary_task,
)
from foldline.learn.windows.model import BINARY_TASKS, WindowSvmModel, compute_state_scores
from foldline.learn.windows.rules import Rule
from foldline.schemas.alphabets import SS3
from foldline.schemas.arrays import Float64Array, Int64Array
from foldline.schemas.errors import InputError
from foldline.schemas.families import Extractor
from foldline.schemas.proteins import Proteins
from foldline.schemas.recipes import Recipe
from foldline.schemas.residue_recipes import WindowSvmParameters

MAX_TRAINING_RESIDUES = 300_000
"""Training time is quadratic in the residue count."""
HOLDOUT_FOLD_COUNT = 3
UNCALIBRATED_SLOPE = 1.0
_UNUSED_KEYS = ("features", "optional_features", "steps", "scaling", "selection", "estimator", "grid", "also")

CostGrid = Mapping[str, Sequence[float]]
"""The values of C of each binary task."""


class _FoldFit(NamedTuple):
    model: WindowSvmModel
    costs: dict[str, float]
    rules: dict[str, list[Rule]]
    is_calibrated: bool


class WindowSvmTrainer:
    """Fits the six SVMs of each fold as separate tasks.

    Parameters
    ----------
    job
        A per-residue classification of three-state secondary structure.
    """

    extractors: Sequence[Extractor] = ()

    def __init__(self, job: LearningJob) -> None:
        self.job = job
        self.dataset = job.datasets[0]
        recipe = job.recipe
        default_recipe = Recipe.parse({})
        for key in _UNUSED_KEYS:
            if getattr(recipe, key) != getattr(default_recipe, key):
                raise InputError(f"the recipe {recipe.name} works on windows of residues, and takes no {key}")
        self.parameters = WindowSvmParameters.parse(recipe.residues or {}, f"recipe {recipe.name}, [residues]")
        self._cost_grid: CostGrid = dict.fromkeys(BINARY_TASKS, sorted(set(self.parameters.C)))
        if job.target.classes != list(SS3):
            raise InputError(f"the recipe {recipe.name} predicts the states {SS3}, not {''.join(job.target.classes)}")
        residue_count = self.dataset.lengths.sum()
        if residue_count > MAX_TRAINING_RESIDUES:
            raise InputError(
                f"{self.dataset.name} has {residue_count:,} residues, and window SVMs train on up to "
                f"{MAX_TRAINING_RESIDUES:,}",
                hint="ingest a sample of its chains, or use the default recipe with `target=ss3`",
            )

    def cross_validate(self, plan: ValidationPlan) -> Assessment:
        """Fit and test each fold, and add the six binary accuracies and the rules to the task's metrics."""
        cost_grid = self._cost_grid
        is_tuned = len(set(self.parameters.C)) > 1
        is_optimistic = is_tuned and self.job.validation.as_published
        protocol = f"{plan.description.removeprefix('Stratified ')} Chains are never split."
        if is_optimistic:
            cost_grid = self._tune_on_test_chains(plan)
            protocol += " As published, C is chosen on the test chains, so the score is optimistic."
        elif is_tuned:
            protocol += " C is chosen on held-out training chains."
        fits = self._fit_folds(plan.folds, plan, cost_grid, is_final=False)

        items = [(fit.model, fold.test) for fit, fold in zip(fits, plan.folds, strict=True)]
        margins = list(self.job.runner.map(_compute_test_margins, items, self._shared_windows, title="Testing"))
        predictions = [fit.model.convert_margins(values) for fit, values in zip(fits, margins, strict=True)]
        if not all(fit.is_calibrated for fit in fits):
            predictions = [Prediction(prediction.values) for prediction in predictions]
        assessment = assess_folds(self.job, plan, predictions)

        costs = {name: Counter(fit.costs[name] for fit in fits).most_common(1)[0][0] for name in BINARY_TASKS}
        binary = tabulate_binary_accuracies(self._windows, plan, margins, costs)
        info = {
            "binary": dict(zip(binary["classifier"], binary["accuracy"].tolist(), strict=True)),
            "parameters": _name_costs(costs),
            "protocol": protocol,
            "optimistic": is_optimistic,
        }
        tables = {"binary": binary, "rules": tabulate_rules(self._windows, plan, [fit.rules for fit in fits])}
        return Assessment(assessment.info | info, assessment.tables | tables)

    def fit(self, fold: CvFold, plan: ValidationPlan) -> FittedModel:
        """Choose C and calibrate on held-out chains, and then fit on all of ``fold.train``."""
        (fit,) = self._fit_folds([fold], plan, self._cost_grid, is_final=True)
        return FittedModel(_name_costs(fit.costs), fit.model.to_arrays())

    @cached_property
    def _windows(self) -> WindowDataset:
        proteins = Proteins.concat([self.job.store.read_proteins(dataset) for dataset in self.job.datasets])
        chain_indices = np.repeat(np.arange(len(proteins)), proteins.lengths)
        windows = get_window_codes(proteins, self.parameters.window)
        return WindowDataset(self.parameters, windows, self.job.target.values, chain_indices)

    @cached_property
    def _shared_windows(self) -> object:
        return self.job.runner.broadcast(self._windows)

    def _tune_on_test_chains(self, plan: ValidationPlan) -> CostGrid:
        tasks = []
        for name, costs in self._cost_grid.items():
            tasks += [BinaryTask(name, fold.train, fold.test, costs) for fold in plan.folds]
        counts = list(self.job.runner.map(count_correct_by_cost, tasks, self._shared_windows, title="Tuning"))
        best_indices = np.reshape(counts, (len(BINARY_TASKS), len(plan.folds), -1)).sum(axis=1).argmax(axis=1)
        return {name: [self._cost_grid[name][index]] for name, index in zip(BINARY_TASKS, best_indices, strict=True)}

    def _fit_folds(
        self, folds: Sequence[CvFold], plan: ValidationPlan, cost_grid: CostGrid, *, is_final: bool
    ) -> list[_FoldFit]:
        needs_holdout = is_final or any(len(costs) > 1 for costs in cost_grid.values())
        holdouts = [self._select_holdout(fold, plan) if needs_holdout else fold.train[:0] for fold in folds]
        tasks = []
        for fold, holdout in zip(folds, holdouts, strict=True):
            for name, costs in cost_grid.items():
                extracts_rules = not is_final and fold.repeat == 0 and "~" in name
                tasks.append(BinaryTask(name, fold.train, holdout, costs, extracts_rules))
        results = list(self.job.runner.map(fit_binary_task, tasks, self._shared_windows, title="Training"))
        starts = range(0, len(results), len(BINARY_TASKS))
        return [
            self._combine_fits(results[start : start + len(BINARY_TASKS)], holdout)
            for start, holdout in zip(starts, holdouts, strict=True)
        ]

    def _select_holdout(self, fold: CvFold, plan: ValidationPlan) -> Int64Array:
        """Return the validation chains, or else a third of the training chains; none if these are one group."""
        strata = self.job.task.get_strata(self.job.target)
        splits = fold.create_inner_splits(strata, plan.groups, HOLDOUT_FOLD_COUNT, self.job.validation.seed)
        return splits[-1][1] if splits else fold.train[:0]

    def _combine_fits(self, fits: Sequence[BinaryFit], holdout: Int64Array) -> _FoldFit:
        states = self._windows.states[self._windows.select_residues(holdout)].astype(np.int64)
        is_known = states >= 0
        slope = UNCALIBRATED_SLOPE
        if is_known.any():
            scores = compute_state_scores(np.column_stack([fit.holdout_margins for fit in fits]))
            slope = fit_slope(scores[is_known], states[is_known])
        weights = np.stack([fit.weights for fit in fits])
        is_support = weights.any(axis=0)
        model = WindowSvmModel(
            support_windows=self._windows.windows[is_support],
            weights=weights[:, is_support],
            biases=np.array([fit.bias for fit in fits]),
            gamma=self.parameters.gamma,
            slope=slope,
        )
        costs = {name: fit.cost for name, fit in zip(BINARY_TASKS, fits, strict=True)}
        rules = {state: fit.rules for state, fit in zip(SS3, fits, strict=False)}
        return _FoldFit(model, costs, rules, bool(is_known.any()))


def _compute_test_margins(item: tuple[WindowSvmModel, Int64Array], dataset: WindowDataset) -> Float64Array:
    model, chains = item
    return model.compute_margins(dataset.windows[dataset.select_residues(chains)])


def _name_costs(costs: Mapping[str, float]) -> dict[str, float]:
    return {f"C of {name}": cost for name, cost in costs.items()}
