"""The ``rank`` job: order the features on all proteins, and measure that order's accuracy and stability on folds."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from foldline.jobs.learning.comparison import compare_rankings
from foldline.jobs.learning.cross_validation import CrossValidator, run_concurrently
from foldline.jobs.learning.grids import TOP, Tuning
from foldline.jobs.learning.job import LearningJob, create_job, record_provenance
from foldline.jobs.learning.plans import ValidationPlan, create_plan
from foldline.jobs.learning.protein_trainer import ProteinTrainer
from foldline.jobs.learning.result_tables import tabulate_rankings, tabulate_tuning
from foldline.jobs.runner import Runner
from foldline.learn.metrics import LOSS_METRICS
from foldline.learn.selection import compute_f_scores, compute_stability
from foldline.learn.steps import export_preprocessor
from foldline.schemas.arrays import Int64Array
from foldline.schemas.errors import InputError
from foldline.schemas.families import get_column_names
from foldline.schemas.options.learning import RANKING_METHODS, SPLIT, RankOptions
from foldline.storage.runs import Run, RunRepository
from foldline.storage.store import Store

DEFAULT_TOP_K = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000]
"""The numbers of features that the sweep tries by default, up to the feature count."""


def rank_recipe_features(store: Store, runner: Runner, options: RankOptions) -> Run:
    """Rank a recipe's features.

    One value of ``options.top`` is the number of features that count as selected. Otherwise that is the smallest number
    of the sweep whose score is within a standard error of the best. The sweep uses the estimator's fixed parameters,
    because the best of a grid would inflate it.

    Parameters
    ----------
    store : Store
    runner : Runner
    options : RankOptions

    Returns
    -------
    Run
        The run, not yet stored.
    """
    start_time = time.perf_counter()
    other_run = None
    if options.against is not None and options.against not in RANKING_METHODS:
        other_run = RunRepository(store).open_run(options.against)
    job = _create_ranking_job(store, runner, options)
    trainer = ProteinTrainer(job)
    plan = create_plan(job)
    overall_rows = np.arange(len(job.datasets[0]))
    if options.cv == SPLIT and not options.as_published:
        overall_rows = plan.folds[0].train
    overall_ranking, fold_rankings, tuning = _rank_and_sweep(trainer, plan, overall_rows)

    metric = job.recipe.metric
    point, tables = tabulate_tuning(trainer.grid, [tuning], metric)
    top = options.top[0] if len(options.top) == 1 else None
    best: dict[str, Any] = {}
    if "top_k" in tables:
        smallest_top, best = _summarize_sweep(tables["top_k"], metric, len(plan.folds))
        top = top or smallest_top
    if not job.recipe.grid:
        tables.pop("grid", None)
    top = min(top or point[TOP], len(overall_ranking))
    tables |= tabulate_rankings(
        job.recipe, trainer.extractors, fold_rankings or [overall_ranking], top, overall_ranking
    )
    assert job.recipe.selection is not None
    if job.recipe.selection.method == "f-score":
        f_scores = compute_f_scores(trainer.problem.samples.features[overall_rows], job.target.values[overall_rows])
        scores_by_name = dict(zip(get_column_names(trainer.extractors), f_scores, strict=True))
        tables["ranking"].insert(3, "score", tables["ranking"]["feature"].map(scores_by_name))
    is_selected = np.zeros((len(fold_rankings), len(tables["ranking"])), bool)
    for fold_index, columns in enumerate(fold_rankings):
        is_selected[fold_index, columns[:top]] = True

    info = {
        "kind": "rank",
        **record_provenance(job, trainer.dataset, trainer.extractors),
        "method": job.recipe.selection.method,
        "n": len(job.datasets[0]),
        "classes": job.target.classes,
        "cv": plan.name,
        "protocol": f"{plan.description} {_describe_sweep(trainer, plan)}",
        "optimistic": options.as_published,
        "metric": metric,
        "top": top,
        **best,
        "stability": compute_stability(is_selected),
        "notes": [],
    }
    if options.against is not None:
        other_run = other_run or _rank_by_method(job, plan, overall_rows, options.against, top)
        info["overlap"] = {"with": options.against, **compare_rankings(Run(info, tables), other_run)}
    return Run({**info, "seconds": round(time.perf_counter() - start_time, 3)}, tables)


def _create_ranking_job(store: Store, runner: Runner, options: RankOptions) -> LearningJob:
    job = create_job(store, runner, options)
    if job.task.per_residue:
        raise InputError(f"the task {job.task.name} works on residues, and has no features of proteins to rank")
    changes: dict[str, Any] = {
        "selection.top": list(options.top) if len(options.top) > 1 else [*DEFAULT_TOP_K, *options.top],
        "grid": job.recipe.grid if options.as_published else {},
        "also": [],
    }
    if options.method is not None:
        changes["selection.method"] = options.method
    if options.step is not None:
        changes["selection.step"] = options.step
    return replace(job, recipe=job.recipe.override(changes))


def _rank_and_sweep(
    trainer: ProteinTrainer, plan: ValidationPlan, overall_rows: Int64Array
) -> tuple[Int64Array, list[Int64Array], Tuning]:
    """Return the ranking on ``overall_rows``, each fold's ranking, and the scores of the top features."""
    runner = trainer.job.runner
    problem = trainer.problem
    splits = [(fold.train, fold.test) for fold in plan.folds]
    if trainer.exceeds_exact_ridge(plan.folds):
        from foldline.jobs.learning.out_of_core import sample_training_rows

        splits = [(sample_training_rows(fold, trainer.pipelines), fold.test) for fold in plan.folds]
    with runner.open_scheduler() as scheduler:
        validator = CrossValidator(runner, scheduler, problem, plan.groups)
        if trainer.job.validation.as_published:
            with runner.progress("Ranking", None):
                features = validator.share_features(overall_rows, overall_rows)
                return validator.rank_columns(features), [], validator.search_grid(features, splits)[0]
        # The sweep is a grid search over the number of features, in which dask-ml ranks each fold once.
        calls: list[Any] = [partial(validator.search_grid, validator.raw_features, splits)]
        if plan.name != SPLIT:
            calls.append(partial(validator.rank_rows, overall_rows))
        (tuning, fitted_steps), *overall_rankings = run_concurrently(runner, calls, "Ranking", 0)
    fold_rankings = [export_preprocessor(steps).columns for steps in fitted_steps]
    if plan.name == SPLIT:
        return fold_rankings[0], [], tuning
    return overall_rankings[0], fold_rankings, tuning


def _rank_by_method(job: LearningJob, plan: ValidationPlan, rows: Int64Array, method: str, top: int) -> Run:
    """Rank the features once by another method, without a sweep."""
    recipe = job.recipe.override({"selection.method": method, "selection.top": [top], "grid": {}})
    trainer = ProteinTrainer(replace(job, recipe=recipe))
    problem = trainer.problem
    with job.runner.open_scheduler() as scheduler, job.runner.progress(f"Ranking by {method}", None):
        ranking = CrossValidator(job.runner, scheduler, problem, plan.groups).rank_rows(rows)
    return Run({"top": top}, tabulate_rankings(recipe, trainer.extractors, [ranking], top, ranking))


def _summarize_sweep(curve: pd.DataFrame, metric: str, fold_count: int) -> tuple[int, dict[str, Any]]:
    """Return the smallest number of features within a standard error of the best score, and that best."""
    gains = -curve["score"] if metric in LOSS_METRICS else curve["score"]
    peak = curve.iloc[int(gains.argmax())]
    standard_error = peak["score_sd"] / np.sqrt(max(fold_count - 1, 1))
    smallest_top = int(curve[TOP][gains >= gains.max() - standard_error].min())
    return smallest_top, {"best_top": int(peak[TOP]), "best_score": float(peak["score"])}


def _describe_sweep(trainer: ProteinTrainer, plan: ValidationPlan) -> str:
    if trainer.job.validation.as_published:
        return (
            "As published, features are ranked on all the data, test proteins included, so the scores are optimistic."
        )
    rows = (
        "a random sample of the training proteins"
        if trainer.exceeds_exact_ridge(plan.folds)
        else "the training proteins alone"
    )
    return f"The scores are those of rankings made on {rows}."
