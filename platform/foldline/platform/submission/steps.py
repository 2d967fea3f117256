"""A job's steps: parse and validate them, find those whose results are still current, and run one.

Every ``Workspace`` method that has an options model is a step, apart from ``EXCLUDED_OPERATIONS``.
"""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import xxhash

from foldline.features.registry import parse_features
from foldline.formats.io.output import check_writable
from foldline.jobs.predict.loading import open_predictor
from foldline.platform.submission.checks import (
    check_database,
    check_input_paths,
    check_recipe,
    expand_path,
    list_database_files,
)
from foldline.platform.workspace import Workspace
from foldline.schemas.errors import FoldlineError, InputError, NotFoundError
from foldline.schemas.jobs import StepTable
from foldline.schemas.options.base import Options
from foldline.schemas.options.inputs import InputOptions
from foldline.storage.datasets import validate_name
from foldline.storage.jobs import JobRecord
from foldline.storage.models import BUILTIN_MODEL_NAMES, ModelRegistry, validate_model_name
from foldline.storage.runs import Run, RunRepository
from foldline.storage.store import Store

EXCLUDED_OPERATIONS = ("serve", "add_schedule", "iter_predictions")
DATASET_OPTIONS = ("dataset", "test")
SCORE_KEYS = ("accuracy", "metric", "score")


def list_step_operations() -> dict[str, type[Options]]:
    """Return the options model of each operation that a step may run, by name."""
    methods = {name: getattr(Workspace, name) for name in dir(Workspace) if name not in EXCLUDED_OPERATIONS}
    return {name: method.options_model for name, method in methods.items() if hasattr(method, "options_model")}


@dataclass(frozen=True)
class JobStep:
    """A validated step."""

    operation: str
    options: Options
    settings: Mapping[str, Any]
    """Its keys as the spec has them, without ``run``."""

    @classmethod
    def parse(cls, table: StepTable) -> Self:
        """Validate one ``[[steps]]`` table. A ``predict`` step names its sources as ``fasta`` or ``dataset``."""
        settings = dict(table)
        if "run" not in settings:
            raise InputError("the key 'run' is required")
        operation = str(settings.pop("run"))
        models = list_step_operations()
        if operation not in models:
            raise NotFoundError.from_choices("operation", operation, models)
        values = dict(settings)
        if operation == "predict":
            source_keys = [key for key in ("fasta", "dataset", "sources") if key in values]
            if len(source_keys) != 1:
                raise InputError("give either 'fasta' or 'dataset'")
            values["sources"] = values.pop(source_keys[0])
        return cls(operation, models[operation].parse(values), settings)

    def get_option(self, name: str) -> Any:
        """Return an option's value, or None if the operation does not have it."""
        return getattr(self.options, name, None)

    def list_datasets(self, store: Store, created_names: Sequence[str] = ()) -> list[str]:
        """Return the datasets that the step reads or writes, including those among its input paths.

        Parameters
        ----------
        store
            Its datasets are recognized among the input paths.
        created_names
            So are these, which earlier steps create.
        """
        references = [self.get_option(key) for key in DATASET_OPTIONS]
        if self.operation == "predict":
            references.append(self.settings.get("dataset"))
        known_names = {entry.info["name"] for entry in store.datasets.list_versions()} | set(created_names)
        for path in filter(None, [*self.options.list_paths("input"), self.get_option("within")]):
            if path.partition("@")[0] in known_names and not os.path.isfile(path):
                references.append(path)
        references.extend(self.get_option("datasets") or ())
        return list(dict.fromkeys(reference for reference in references if isinstance(reference, str)))


@dataclass
class _PlannedOutputs:
    """What the steps checked so far will create."""

    datasets: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)
    user_features: list[str] = field(default_factory=list)


def check_steps(tables: Sequence[StepTable], store: Store, spec_path: Path) -> list[JobStep]:
    """Validate the steps' keys, files, datasets, features, recipes and models. Call this in the spec's directory.

    Parameters
    ----------
    tables
        The spec's ``[[steps]]``.
    store
        Holds the datasets and models that no earlier step creates.
    spec_path
        Named in errors.

    Returns
    -------
    list of JobStep
    """
    steps = []
    planned = _PlannedOutputs()
    for number, table in enumerate(tables, 1):
        try:
            step = JobStep.parse(table)
            _check_files_and_datasets(step, store, planned)
            _check_recipe_and_model(step, store, planned)
        except (InputError, NotFoundError) as error:
            operation = f" ({table['run']})" if "run" in table else ""
            raise InputError(f"step {number}{operation}: {error}", source=str(spec_path)) from error
        steps.append(step)
    return steps


def _check_files_and_datasets(step: JobStep, store: Store, planned: _PlannedOutputs) -> None:
    datasets = step.list_datasets(store, planned.datasets)
    input_paths = [path for path in step.options.list_paths("input") if path not in datasets]
    output_paths = step.options.list_paths("output")
    if "-" in input_paths + output_paths:
        raise InputError("a job has no standard input or output", hint="name a file")
    check_input_paths(path for path in input_paths if os.path.abspath(path) not in planned.paths)
    for path in output_paths:
        check_writable(path)
    planned.paths.extend(map(os.path.abspath, output_paths))
    stores_result = step.operation not in ("predict", "search", "query") or (step.operation == "predict" and datasets)
    if not stores_result and not output_paths:
        raise InputError("the key 'output' is required, or the result would be lost")
    if step.get_option("db"):
        check_database(step.get_option("db"))

    if step.operation == "ingest" and step.get_option("fasta"):
        planned.datasets.append(validate_name("dataset", datasets[0]))
    for dataset in datasets:
        if dataset.partition("@")[0] not in planned.datasets:
            store.datasets.get_entry(dataset)


def _check_features(step: JobStep, user_features: Sequence[str]) -> None:
    if hasattr(step.options, "recipe"):
        check_recipe(step.get_option("recipe"), step.get_option("features"), step.get_option("metric"), user_features)
    elif step.get_option("features"):
        parse_features(step.get_option("features"), user_features)


def _check_recipe_and_model(step: JobStep, store: Store, planned: _PlannedOutputs) -> None:
    if isinstance(step.options, InputOptions):
        planned.user_features.extend(name for name, _ in step.options.list_assignments("features_file"))
    try:
        _check_features(step, planned.user_features)
    except NotFoundError:  # the dataset is opened only if it may define the missing family
        stored_datasets = [name for name in step.list_datasets(store) if _resolve_dataset(store, name)]
        if not stored_datasets:
            raise
        stored_features = store.list_user_feature_names(store.datasets.open(stored_datasets[0]))
        _check_features(step, [*planned.user_features, *stored_features])
    if step.operation == "train":
        planned.models.append(validate_model_name(step.get_option("name")))
    model = step.get_option("model")
    if model is None or model.partition("@")[0] in (*BUILTIN_MODEL_NAMES, *planned.models):
        return
    if os.path.abspath(model) not in planned.paths:
        open_predictor(store, model)


def fingerprint_steps(steps: Sequence[JobStep]) -> list[str]:
    """Return a digest for each step: of foldline's version, and the settings and local files of it and all before."""
    digest = xxhash.xxh3_64(version("foldline").encode())
    fingerprints = []
    for step in steps:
        file_states = []
        for path in _list_input_files(step):
            status = path.stat()
            file_states.append((str(path), status.st_size, status.st_mtime_ns))
        digest.update(json.dumps([step.operation, step.settings, file_states], sort_keys=True).encode())
        fingerprints.append(digest.hexdigest())
    return fingerprints


def _list_input_files(step: JobStep) -> list[Path]:
    patterns = [*step.options.list_paths("input"), step.get_option("recipe"), step.get_option("model")]
    patterns.extend(spec.partition("file=")[2] for spec in step.get_option("features") or ())
    paths = list_database_files(step.get_option("db")) if step.get_option("db") else []
    for pattern in filter(None, patterns):
        for match in expand_path(pattern):
            paths.extend([match, *sorted(match.rglob("*"))])
    return [path for path in paths if path.is_file()]


def find_reusable_steps(
    earlier_job: JobRecord, steps: Sequence[JobStep], fingerprints: Sequence[str], store: Store
) -> list[JobRecord]:
    """Return the records of an earlier job's leading steps whose results are still current.

    Parameters
    ----------
    earlier_job
        A failed or cancelled job of the same spec.
    steps, fingerprints
        The new job's steps and their digests.
    store
        Holds the datasets, models and runs that the steps read or produced.
    """
    reusable = []
    dataset_versions = {}
    for record, step, fingerprint in zip(earlier_job["steps"], steps, fingerprints, strict=False):
        if record["state"] != "done" or record["fingerprint"] != fingerprint or "datasets" not in record:
            break
        if record["model"] != _resolve_model(store, step.get_option("model")) or not _has_outputs(store, step, record):
            break
        reusable.append({"by_job": earlier_job["id"], **record})
        dataset_versions.update(record["datasets"])
    is_current = all(_resolve_dataset(store, name) == reference for name, reference in dataset_versions.items())
    return reusable if is_current else []


def _has_outputs(store: Store, step: JobStep, record: JobRecord) -> bool:
    result = record["result"]
    if step.operation == "train" and _resolve_model(store, result["model"]) is None:
        return False
    if "run" in result and all(run["id"] != result["run"] for run in RunRepository(store).list_runs()):
        return False
    return all("://" in path or os.path.exists(path) for path in step.options.list_paths("output"))


def run_step(workspace: Workspace, table: StepTable) -> JobRecord:
    """Run one step, and return what the job's record keeps: its ``result``, and the ``datasets`` and ``model`` used."""
    step = JobStep.parse(table)
    store = workspace.store
    model = _resolve_model(store, step.get_option("model"))  # before the step, since a promotion may happen during it
    if step.operation == "predict":  # streamed, so that no batch is kept
        outcome = {"proteins": sum(map(len, workspace.iter_predictions(step.options)))}
    else:
        outcome = getattr(workspace, step.operation)(step.options)
    result = _summarize_result(step, outcome)
    datasets = {name: _resolve_dataset(store, name) for name in step.list_datasets(store)}
    return {"result": result, "datasets": datasets, "model": model}


def _summarize_result(step: JobStep, outcome: Any) -> dict[str, Any]:
    summary: dict[str, Any] = {}
    if isinstance(outcome, Run):
        summary = {"run": outcome.id} | {key: outcome.info[key] for key in SCORE_KEYS if key in outcome.info}
    elif step.operation == "train":
        metrics = outcome.info["metrics"]
        summary = {"model": outcome.reference} | {key: metrics[key] for key in SCORE_KEYS if key in metrics}
    elif isinstance(outcome, Mapping):
        summary = {key: value for key, value in outcome.items() if isinstance(value, str | int | float)}
    elif hasattr(outcome, "shape"):
        summary = {"rows": len(outcome)}
    output_paths = step.options.list_paths("output")
    return summary | {"output": output_paths} if output_paths else summary


def _resolve_dataset(store: Store, reference: str) -> str | None:
    """``NAME@VERSION``, or None if there is no such dataset."""
    try:
        return "{name}@{version}".format_map(store.datasets.get_entry(reference).info)
    except NotFoundError:
        return None


def _resolve_model(store: Store, reference: str | None) -> str | None:
    """``NAME@VERSION`` of a stored model, or None. The fingerprint covers built-in models and model files."""
    if reference is None:
        return None
    try:
        return "{name}@{version}".format_map(ModelRegistry(store).get_entry(reference).info)
    except FoldlineError:
        return None
