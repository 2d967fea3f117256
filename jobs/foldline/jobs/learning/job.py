"""Resolve the options of a learning operation into its proteins, task, target and recipe."""

import json
import logging
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np

from foldline.jobs.learning import variants
from foldline.jobs.learning.recipes import adapt_recipe, has_default_estimator, load_recipe
from foldline.jobs.learning.residue_labels import MASK_LABEL, apply_mask, read_dssp_labels
from foldline.jobs.runner import Runner
from foldline.learn.tasks.base import Target, Task
from foldline.learn.tasks.registry import get_task, infer_task
from foldline.schemas.arrays import Int64Array
from foldline.schemas.errors import InputError, NotFoundError, format_names
from foldline.schemas.families import Extractor
from foldline.schemas.options.learning import SPLIT, LearningOptions
from foldline.schemas.recipes import SVM, Recipe
from foldline.storage.datasets import Dataset
from foldline.storage.store import Store

WINDOW_SVM_TASK = "residue-classification"
WINDOW_SVM_TARGET = "ss3"
DSSP_TARGETS = ("ss3", "ss8")
"""Targets that are read from a dataset's DSSP input, unless it has a label of that name."""
RECORDED_LIBRARIES = ("foldline", "numpy", "numba", "scikit-learn", "dask", "dask-ml")

logger = logging.getLogger("foldline")


@dataclass(frozen=True)
class ValidationConfig:
    """How proteins are held out. The fields are the options of the same names."""

    cv: int | str | None = None
    repeats: int = 1
    groups: str | None = None
    identity: float = 0.4
    split_column: str | None = None
    as_published: bool = False
    seed: int = 0

    @classmethod
    def from_options(cls, options: LearningOptions) -> "ValidationConfig":
        """Copy the fields that ``options`` has."""
        return cls(**{name: getattr(options, name) for name in cls.__annotations__ if hasattr(options, name)})


@dataclass(frozen=True, eq=False)
class LearningJob:
    """What ``evaluate``, ``rank`` and ``train`` work on.

    Attributes
    ----------
    datasets : list of Dataset
        The labelled proteins of the dataset, then those of the test dataset if there is one. A row is an index into
        their concatenation.
    target : Target
        The encoded label of all rows.
    recipe : Recipe
        The recipe, adapted to the task and with its metric set.
    is_mutational_scan : bool
        Whether the first dataset consists of variants of one sequence.
    db : str or None
        The database to search for missing inputs.
    """

    store: Store
    runner: Runner
    datasets: list[Dataset]
    task: Task
    target: Target
    recipe: Recipe
    validation: ValidationConfig
    is_mutational_scan: bool = False
    db: str | None = None

    @cached_property
    def ids(self) -> list[str]:
        """The protein id of each row."""
        ids = []
        for dataset in self.datasets:
            ids += dataset.table["id"].to_pylist()
        return ids


def create_job(store: Store, runner: Runner, options: LearningOptions, test: Any = None) -> LearningJob:
    """Resolve the options. Whatever cannot be learned is refused here, before any feature is extracted.

    Parameters
    ----------
    store : Store
    runner : Runner
    options : LearningOptions
    test : str or Dataset, optional
        A second dataset, to test on.

    Returns
    -------
    LearningJob
    """
    recipe = load_recipe(options.recipe)
    if options.estimator is not None:
        recipe = recipe.override({"estimator": options.estimator})
    dataset = open_dataset(store, options.dataset)
    name = choose_target(dataset, options) if recipe.residues is None else _check_window_svm_options(options)
    dataset, labels = select_labelled(store, dataset, name, options.exclude)
    if recipe.residues is not None:
        task = get_task(WINDOW_SVM_TASK)
    elif options.task is not None:
        task = get_task(options.task)
    else:
        task = infer_task(name, labels, dataset.lengths.astype(np.int64), _get_implied_task(recipe))
    datasets = [dataset]
    if test is not None:
        test_dataset = open_dataset(store, test)
        test_dataset, test_labels = select_labelled(store, test_dataset, name, options.exclude, check_excluded=False)
        datasets.append(test_dataset)
        labels = [*labels, *test_labels]
    target = encode_target(task, name, labels, datasets)
    task.check_target(target, len(dataset))

    is_scan = detect_mutational_scan(store, dataset)
    recipe = _apply_options(recipe, options, task, target, len(dataset), is_scan)
    task.check_metric(recipe.metric, target)
    return LearningJob(
        store, runner, datasets, task, target, recipe, ValidationConfig.from_options(options), is_scan, options.db
    )


def _apply_options(
    recipe: Recipe, options: LearningOptions, task: Task, target: Target, row_count: int, is_scan: bool
) -> Recipe:
    features = options.features or None
    adds_features = features is not None and isinstance(features[0], str) and features[0].startswith("+")
    # The scan recipe is tuned for its own features, so it applies only where they are kept.
    uses_scan_recipe = is_scan and (features is None or adds_features)
    recipe = adapt_recipe(recipe, task, row_count, len(target.classes), uses_scan_recipe)
    metric = options.metric
    if metric is None and "metric" not in recipe.model_fields_set:
        metric = task.get_default_metric(target)
    return load_recipe(recipe, features, metric)


def open_dataset(store: Store, dataset: str | Dataset) -> Dataset:
    """Return the dataset with this reference, or ``dataset`` itself if it is already open."""
    return store.datasets.open(dataset) if isinstance(dataset, str) else dataset


def concatenate_lengths(datasets: Sequence[Dataset]) -> Int64Array:
    """Return the length of each protein of ``datasets``, in order."""
    return np.concatenate([dataset.lengths for dataset in datasets], dtype=np.int64)


def encode_target(
    task: Task, name: str, labels: Sequence[str], datasets: Sequence[Dataset], classes: Sequence[str] = ()
) -> Target:
    """Encode the ``labels`` of ``datasets`` as ``Task.encode_target`` does, leaving out any masked residues."""
    target = task.encode_target(name, labels, concatenate_lengths(datasets), classes)
    return apply_mask(target, datasets) if task.per_residue else target


def detect_mutational_scan(store: Store, dataset: Dataset) -> bool:
    """Return whether ``dataset`` consists of variants of one sequence."""
    if not variants.have_common_length(concatenate_lengths([dataset])):
        return False
    return variants.is_mutational_scan(store.read_proteins(dataset))


def choose_target(dataset: Dataset, options: LearningOptions) -> str:
    """Return the option ``target``, or else the dataset's only label besides its split, mask and groups."""
    if options.target is not None:
        return options.target
    names = [name for name in dataset.labels if name not in (SPLIT, MASK_LABEL, options.split_column, options.groups)]
    if len(names) == 1:
        return names[0]
    hint = f"choose from {format_names(names)}" if names else f"add some with `foldline ingest {dataset.name} --labels`"
    raise InputError(f"name the label of {dataset.name} to predict with `target`", hint=hint)


def read_labels(store: Store, dataset: Dataset, name: str) -> list[str | None]:
    """Return each protein's value of the target ``name``, or None where it has none."""
    if name in DSSP_TARGETS and name not in dataset.labels:
        return list(read_dssp_labels(store, dataset, name))
    return list(dataset.get_label(name).to_pylist())


def select_labelled(
    store: Store, dataset: Dataset, name: str, exclude: Sequence[str] = (), check_excluded: bool = True
) -> tuple[Dataset, list[str]]:
    """Select the proteins that have a target.

    Parameters
    ----------
    store : Store
    dataset : Dataset
    name : str
        The target's name.
    exclude : sequence of str
        Values of the target whose proteins are left out.
    check_excluded : bool
        Whether each value of ``exclude`` must occur.

    Returns
    -------
    dataset : Dataset
        At least one protein.
    labels : list of str
        Each selected protein's value.
    """
    labels = read_labels(store, dataset, name)
    distinct_labels = {label for label in labels if label is not None}
    for value in exclude:
        if check_excluded and value not in distinct_labels:
            raise NotFoundError.from_choices(f"{name} to exclude named", value, distinct_labels)
    missing_count = labels.count(None)
    if missing_count:
        logger.warning("%s proteins of %s have no %s, and are left out", f"{missing_count:,}", dataset.name, name)
    kept = {row: label for row, label in enumerate(labels) if label is not None and label not in exclude}
    if not kept:
        raise InputError(f"no protein of {dataset.name} has a {name} to train or test on")
    return dataset if len(kept) == len(dataset) else dataset.take(list(kept)), list(kept.values())


def _check_window_svm_options(options: LearningOptions) -> str:
    if options.target not in (None, WINDOW_SVM_TARGET, "ss", "dssp"):
        cause = f"this recipe predicts secondary structure, not {options.target!r}"
        raise InputError(cause, hint="leave out `target`")
    if options.task not in (None, WINDOW_SVM_TASK):
        raise InputError(f"this recipe's task is {WINDOW_SVM_TASK}, not {options.task}", hint="leave out `task`")
    return WINDOW_SVM_TARGET


def _get_implied_task(recipe: Recipe) -> str | None:
    """Return the task that the recipe's own choice of estimator implies, if it makes one."""
    estimator = recipe.estimator
    if "estimator" not in recipe.model_fields_set or has_default_estimator(recipe):
        return None
    if estimator.name == SVM or estimator.name.endswith("Classifier"):
        return "classification"
    return "regression" if estimator.name.endswith("Regressor") else None


def convert_to_json(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``values`` as strict JSON can hold them, with anything else as text.

    >>> convert_to_json({"C": float("inf")})
    {'C': 'Infinity'}
    """
    return dict(json.loads(json.dumps(values, default=str), parse_constant=str))


def record_provenance(job: LearningJob, dataset: Dataset, extractors: Sequence[Extractor]) -> dict[str, Any]:
    """Return what a run or a model records so that it can be reproduced.

    Parameters
    ----------
    job : LearningJob
    dataset : Dataset
        The job's first dataset, with the inputs that were made for it.
    extractors : sequence of Extractor
        The features, with their fitted vocabularies.

    Returns
    -------
    dict
        JSON values, under keys that are part of the formats of runs and model files.
    """
    origins = {}
    for kind in sorted({extractor.family.input for extractor in extractors} - {"sequence"}):
        from foldline.jobs.profiles.origins import list_input_origins
        from foldline.schemas.provenance import dump_origin

        origins[kind] = [dump_origin(origin) for origin in list_input_origins(job.store, dataset, kind)]
    return {
        "dataset": dataset.reference,
        "dataset_checksum": dataset.checksum,
        "target": job.target.name,
        "task": job.task.name,
        "recipe": job.recipe.name,
        "recipe_spec": convert_to_json(job.recipe.model_dump(exclude_none=True)),
        "features": [extractor.spec for extractor in extractors],
        "fingerprints": [extractor.key for extractor in extractors],
        "origins": origins,
        "seed": job.validation.seed,
        "versions": {"python": platform.python_version(), **{name: version(name) for name in RECORDED_LIBRARIES}},
    }
