"""Validate a schedule and store it."""

import os
import re
from typing import Any

from foldline.learn.tasks.registry import get_task
from foldline.platform.redaction import redact_secrets
from foldline.platform.scheduling.cron import normalize_expression, validate_timezone
from foldline.platform.scheduling.scheduler import get_next_tick
from foldline.platform.submission.checks import check_database, check_input_paths, check_recipe, list_database_files
from foldline.schemas.errors import InputError
from foldline.schemas.options.schedule import ScheduleOptions
from foldline.storage.datasets import validate_name
from foldline.storage.models import validate_model_name
from foldline.storage.schedules import ScheduleRepository
from foldline.storage.store import Store

EXPLICIT_DEFAULTS = ("timezone", "recipe", "identity", "holdout", "min_judges")
"""These are always stored, so that a change of their defaults does not alter a schedule."""
FILE_ASSIGNMENT_OPTIONS = ("features_file", "residue_labels")


def add_schedule(store: Store, options: ScheduleOptions) -> dict[str, Any]:
    """Store a schedule, with absolute paths, since cron starts in another directory.

    Parameters
    ----------
    store
        Where to store it.
    options
        The schedule. Its sources must be files or URLs without secrets.

    Returns
    -------
    dict
        The stored options, and the time of the ``next`` tick.
    """
    validate_name("schedule", options.name)
    validate_name("dataset", options.dataset)
    validate_model_name(options.model)
    validate_timezone(options.timezone)
    if options.task is not None:
        get_task(options.task)
    spec = options.to_dict() | {name: getattr(options, name) for name in EXPLICIT_DEFAULTS}
    spec.pop("replace", None)
    spec["cron"] = normalize_expression(options.cron)
    for name, value in spec.items():
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str | int | float) and item != "-" for item in items):
            raise InputError(f"`{name}` must be a name, a path or a URL, since every tick reads it again")
    if redact_secrets(spec) != spec:
        raise InputError("a source holds a password or token, which the store would show", hint="use the environment")
    check_recipe(options.recipe, options.features, options.metric, dict(options.list_assignments("features_file")))
    check_input_paths(options.list_paths("input"))
    if options.db:
        check_database(options.db)
    spec |= _resolve_paths(options)

    schedules = ScheduleRepository(store.commit_log)
    schedules.add_schedule(spec, options.replace)
    return spec | {"next": get_next_tick(schedules.get_entry(options.name)).isoformat()}


def _resolve_paths(options: ScheduleOptions) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, declaration in options.get_declarations().items():
        if name in FILE_ASSIGNMENT_OPTIONS:
            values[name] = [f"{key}={_make_absolute(path)}" for key, path in options.list_assignments(name)]
        elif declaration.files == "input":
            values[name] = [_make_absolute(path) for path in getattr(options, name)]
    if len(values["labels"]) == 1:
        values["labels"] = values["labels"][0]
    for name in ("recipe", "wild_type"):  # each is a file, or else a name or a sequence
        if os.path.isfile(getattr(options, name) or ""):
            values[name] = _make_absolute(getattr(options, name))
    if options.db and list_database_files(options.db):  # BLAST finds other names through $BLASTDB
        values["db"] = _make_absolute(options.db)
    values["features"] = [
        re.sub(r"(?<=file=)[^,]+", lambda match: _make_absolute(match[0]), spec) for spec in options.features
    ]
    return {name: value for name, value in values.items() if value}


def _make_absolute(path: str) -> str:
    return path if "://" in path else os.path.abspath(os.path.expanduser(path))
