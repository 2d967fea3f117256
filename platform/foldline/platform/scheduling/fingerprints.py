"""The digest by which a schedule recognizes data and a recipe that it has already trained on.

Decisions store it, and a changed digest retrains the model, which can undo a rollback. The keys below are therefore
part of the store's format. Any other setting is hashed only where it differs from its default.
"""

import json
from collections.abc import Collection
from typing import Any

import xxhash
from pydantic import BaseModel

from foldline.schemas.options.schedule import ScheduleOptions
from foldline.schemas.recipes import Recipe
from foldline.storage.datasets import Dataset

RECIPE_KEYS = (
    *("name", "description", "features", "optional_features", "steps", "scaling", "selection"),
    *("estimator", "grid", "metric", "inner_folds", "also", "residues"),
)
SELECTION_KEYS = ("method", "top", "step", "C")
SCHEDULE_KEYS = ("target", "model", "identity", "holdout", "min_judges", "db")
OPTIONAL_SCHEDULE_KEYS = ("task",)


def compute_fingerprint(dataset: Dataset, recipe: Recipe, schedule: ScheduleOptions) -> str:
    """Return a digest of all that determines a candidate.

    Parameters
    ----------
    dataset
        Its row order, descriptions, other labels and unlabelled proteins are ignored.
    recipe
        With the schedule's overrides.
    schedule
        Its target and holdout settings are hashed; its name, times and paths are not.
    """
    recipe_values = _dump_stable_fields(recipe, RECIPE_KEYS)
    if recipe.selection is not None:
        recipe_values["selection"] = _dump_stable_fields(recipe.selection, SELECTION_KEYS)
    settings = {key: getattr(schedule, key) for key in SCHEDULE_KEYS}
    settings |= {key: value for key, value in schedule.to_dict().items() if key in OPTIONAL_SCHEDULE_KEYS}
    digest = xxhash.xxh3_128(json.dumps([recipe_values, settings], sort_keys=True).encode())

    ignored_columns = {"description", *dataset.labels} - {schedule.target, *recipe.also}
    table = dataset.table.filter(dataset.get_label(schedule.target).is_valid()).sort_by("id")
    table = table.select(sorted(set(table.column_names) - ignored_columns))
    digest.update(table.to_pandas().to_csv(index=False, lineterminator="\n").encode())
    return digest.hexdigest()


def _dump_stable_fields(model: BaseModel, keys: Collection[str]) -> dict[str, Any]:
    non_default_values = model.model_dump(exclude_defaults=True)
    return {key: value for key, value in model.model_dump().items() if key in keys or key in non_default_values}
