"""The ``experiment`` job: the runs of a recipe over variants and sweeps, collected in one table."""

import logging
import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from foldline.features.registry import parse_features
from foldline.jobs.learning.evaluation import evaluate_recipe
from foldline.jobs.learning.ranking import rank_recipe_features
from foldline.jobs.learning.recipes import list_recipe_names, load_recipe, read_bundled_or_file
from foldline.jobs.runner import Runner
from foldline.schemas.errors import InputError, NotFoundError
from foldline.schemas.experiments import RECIPE_TABLES, Experiment
from foldline.schemas.options.experiments import ExperimentOptions
from foldline.schemas.options.learning import EvaluateOptions, RankOptions
from foldline.schemas.recipes import Recipe
from foldline.storage.runs import Run, RunRepository
from foldline.storage.store import Store

logger = logging.getLogger("foldline")

BUILTIN_DIRECTORY = Path(__file__).parent.parent / "experiments"
OPTION_SETTINGS = ("cv", "repeats", "groups", "identity", "test", "split_column", "as_published", "seed", "task")
"""The settings that are options of the job. All others are keys of the recipe."""
SUMMARY_METRICS = ("mcc", "auc", "sov", "top", "best_top", "best_score", "stability")
"""The further values of a run that its row shows, where the run has them."""


class ExperimentTrial(NamedTuple):
    """One run of an experiment."""

    labels: dict[str, Any]
    """The variant and the point of the sweep."""
    options: EvaluateOptions | RankOptions
    """The job's options, with a placeholder for the dataset."""


def load_experiment(source: str | os.PathLike[str] | Mapping[str, Any]) -> Experiment:
    """Load an experiment.

    Parameters
    ----------
    source
        The name of a built-in experiment, a TOML file, or a mapping. In a file, the path of a recipe is relative to
        the file's directory.

    Returns
    -------
    Experiment
    """
    if isinstance(source, Mapping):
        return Experiment.parse(source)
    values = read_bundled_or_file(source, BUILTIN_DIRECTORY, "experiment")
    recipe = values.get("recipe", "default")
    if isinstance(recipe, str) and recipe not in list_recipe_names():
        values["recipe"] = str(Path(source).parent / recipe)
    return Experiment.parse(values, os.fspath(source))


def list_builtin_experiments() -> pd.DataFrame:
    """Return the name, recipe, run count and description of each built-in experiment."""
    rows = []
    for path in sorted(BUILTIN_DIRECTORY.glob("*.toml")):
        experiment = load_experiment(path.stem)
        rows.append((experiment.name, experiment.recipe, experiment.trial_count, experiment.description))
    return pd.DataFrame(rows, columns=["name", "recipe", "runs", "description"])


def run_experiment(store: Store, runner: Runner, options: ExperimentOptions) -> pd.DataFrame:
    """Run every trial of an experiment on every dataset, and store the runs.

    Parameters
    ----------
    store
        The store that holds the datasets and receives the runs.
    runner
        Where the tasks run.
    options
        The experiment, the datasets, and the settings that replace its fixed ones.

    Returns
    -------
    pandas.DataFrame
        One row for each run or, if the experiment names a table, that table's rows.
    """
    if options.experiment is None or not options.datasets:
        raise InputError("name an experiment, and at least one dataset to run it on")
    experiment = load_experiment(options.experiment)
    settings = options.merge_settings()
    conflicts = sorted(experiment.varied_settings.intersection(settings))
    if conflicts:
        raise InputError(f"the experiment {experiment.name} sweeps {conflicts[0]}, so it cannot be set")
    datasets = [store.datasets.open(reference) for reference in options.datasets]
    user_features = store.list_user_feature_names(datasets[0])
    trials = plan_trials(experiment.model_copy(update={"fixed": experiment.fixed | settings}), user_features)
    common_options = {"target": options.target or experiment.target, "exclude": options.exclude}

    tables = []
    for number, (dataset, (labels, trial_options)) in enumerate(product(datasets, trials), 1):
        job_options = replace(trial_options, dataset=dataset, **common_options)
        if isinstance(job_options, RankOptions):
            run = rank_recipe_features(store, runner, job_options)
        else:
            run = evaluate_recipe(store, runner, job_options)
        info = {**run.info, "experiment": {"name": experiment.name, **labels}}
        run = RunRepository(store).save_run(Run(info, run.tables))
        tables.append(_tabulate_run(run, {"dataset": dataset.name, **labels}, experiment.table))
        description = ", ".join([dataset.name, *(f"{axis} {value}" for axis, value in labels.items())])
        if run.info.get("score") is not None:
            description += f": {run['metric']} {run['score']:.4f}"
        logger.info("Run %d of %d, %s", number, len(datasets) * len(trials), description)
    table = pd.concat(tables, ignore_index=True)
    if table["optimistic"].any():
        logger.warning("Ranking and tuning used the test proteins, so the scores are optimistic")
    return table


def plan_trials(experiment: Experiment, user_features: Collection[str] = ()) -> list[ExperimentTrial]:
    """Expand and validate all runs of an experiment, so that an invalid setting is reported before any run starts.

    Parameters
    ----------
    experiment
        The experiment.
    user_features
        The names of the datasets' own feature tables.

    Returns
    -------
    list of ExperimentTrial
    """
    base_recipe = load_recipe(experiment.recipe)
    trials = []
    for labels, settings in experiment.iterate_trials():
        values = {key: value for key, value in settings.items() if key in OPTION_SETTINGS}
        overrides = {key: value for key, value in settings.items() if key not in values}
        for key in overrides:
            _validate_recipe_key(key)
        recipe = base_recipe.override(overrides)
        if recipe.features:
            parse_features(recipe.features, user_features)
        for axis, axis_values in experiment.sweep.items():
            if not all(isinstance(value, int | float) for value in axis_values):
                labels[axis] = str(labels[axis])  # a table column has a single type
        values |= {"dataset": "", "recipe": recipe}
        if experiment.job == "rank":
            trials.append(
                ExperimentTrial(labels, RankOptions.parse({**values, "top": recipe.selection and recipe.selection.top}))
            )
        else:
            trials.append(ExperimentTrial(labels, EvaluateOptions.parse(values)))
    return trials


def _validate_recipe_key(key: str) -> None:
    table, _, subkey = key.partition(".")
    if table not in Recipe.model_fields:
        raise NotFoundError.from_choices("setting", key, [*OPTION_SETTINGS, *Recipe.model_fields])
    if subkey and (table not in RECIPE_TABLES or "." in subkey):
        raise InputError(f"{key} is not a setting", hint=f"set the entire {key.rpartition('.')[0]}")


def _tabulate_run(run: Run, labels: Mapping[str, Any], table_name: str | None) -> pd.DataFrame:
    """Return a run's row of metrics, or one of its tables, with its labels and its protocol as further columns."""
    if table_name is None:
        table = pd.DataFrame([_summarize_metrics(run)])
    elif table_name in run.tables:
        table = run.tables[table_name]
    else:
        raise NotFoundError.from_choices(f"table of the run {run.id} named", table_name, run.tables)
    if table_name == "roc":
        areas = run.tables["per_class"].set_index("label")["auc"]
        table = table.assign(auc=table["label"].map(areas).fillna(run["auc"]))
    columns = {name: table[name] for name in table.columns if name not in labels}
    return pd.DataFrame({**labels, **columns, "protocol": run["cv"], "optimistic": run["optimistic"], "run": run.id})


def _summarize_metrics(run: Run) -> dict[str, Any]:
    headline = "accuracy" if "accuracy" in run.info else "score"
    values = {"n": run["n"], "metric": None if headline == "accuracy" else run.info.get("metric")}
    values[headline] = run.info.get(headline)
    values["low"], values["high"] = run.info.get(f"{headline}_interval") or (None, None)
    values |= {name: run.info.get(name) for name in SUMMARY_METRICS}
    values |= run.info.get("binary", {})
    return {name: value for name, value in values.items() if value is not None}
