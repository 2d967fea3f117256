"""Load a recipe by name or path, fit the default recipe to a task, and resolve its features."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foldline.features.registry import parse_features
from foldline.formats.toml import read_toml
from foldline.schemas.errors import FoldlineError, InputError, NotFoundError
from foldline.schemas.families import Extractor
from foldline.schemas.options.learning import DEFAULT_RECIPE
from foldline.schemas.recipes import Recipe

if TYPE_CHECKING:
    from foldline.learn.tasks.base import Task

BUNDLED_DIRECTORY = Path(__file__).parent.parent / "recipes"
MUTATIONAL_SCAN_RECIPE = "mutational-scan"
LARGE_DATASET_RECIPE = "large-dataset"
MAX_DEFAULT_SVM_ROWS = 15_000
"""The most proteins that a default recipe fits with the exact SVM, which needs up to 8 bytes per pair of proteins."""
MAX_ONE_VERSUS_ONE_CLASSES = 200
"""The most classes for which a default recipe tries one-versus-one, whose cost is quadratic in their number."""

RecipeLike = str | os.PathLike[str] | Recipe | Mapping[str, Any]

logger = logging.getLogger("foldline")


def list_recipe_names() -> list[str]:
    """Return the names of the bundled recipes."""
    return sorted(path.stem for path in BUNDLED_DIRECTORY.glob("*.toml"))


def load_recipe(
    recipe: RecipeLike, features: str | Sequence[str | Extractor] | None = None, metric: str | None = None
) -> Recipe:
    """Load a recipe.

    Parameters
    ----------
    recipe : str, path, mapping or Recipe
        A bundled recipe's name, a TOML file, or the recipe's keys.
    features : str or sequence, optional
        Features that replace the recipe's or, after a ``+``, are added to them.
    metric : str, optional
        The metric that tuning optimises.

    Returns
    -------
    Recipe

    Examples
    --------
    >>> load_recipe("pssm-spine-s", "+aac").features
    ['pssm-s', 'spine-s', 'aac']
    """
    if isinstance(recipe, Mapping):
        recipe = Recipe.parse(recipe)
    elif not isinstance(recipe, Recipe):
        recipe = Recipe.parse(read_bundled_or_file(recipe, BUNDLED_DIRECTORY, "recipe"), os.fspath(recipe))
    changes: dict[str, Any] = {"metric": metric} if metric else {}
    if features is not None:
        specs = [features] if isinstance(features, str) else list(features)
        if specs and isinstance(specs[0], str) and specs[0].startswith("+"):
            specs = [*recipe.features, specs[0].removeprefix("+"), *specs[1:]]
        else:
            changes["optional_features"] = []
        changes["features"] = specs
    return recipe.override(changes) if changes else recipe


def read_bundled_or_file(name: str | os.PathLike[str], directory: Path, description: str) -> dict[str, Any]:
    """Read a TOML file that is bundled with foldline, or else a user's.

    Parameters
    ----------
    name : str or path
        The stem of a file in ``directory``, or a path.
    directory : Path
        The directory of the bundled files.
    description : str
        What the file is, for the error message.

    Returns
    -------
    dict
        The file's keys. ``name`` defaults to the file's stem.
    """
    bundled_paths = {path.stem: path for path in directory.glob("*.toml")}
    path = bundled_paths.get(name, Path(name)) if isinstance(name, str) else Path(name)
    if not path.exists():
        raise NotFoundError.from_choices(f"{description} or file", os.fspath(name), bundled_paths)
    return {"name": path.stem, **read_toml(path)}


def has_default_estimator(recipe: Recipe) -> bool:
    """Return whether ``recipe`` is the bundled ``default`` with its estimator and grid unchanged."""
    if recipe.name != DEFAULT_RECIPE:
        return False
    default = load_recipe(DEFAULT_RECIPE)
    return recipe.estimator == default.estimator and recipe.grid == default.grid


def adapt_recipe(recipe: Recipe, task: "Task", row_count: int, class_count: int, is_mutational_scan: bool) -> Recipe:
    """Replace the parts of the recipe ``default`` that do not suit the task or the size of the data.

    Keys that the user changed are kept. A recipe without an estimator gets the task's, unless the task is
    classification, for which ``svm`` is the documented default.

    Parameters
    ----------
    recipe : Recipe
    task : Task
    row_count, class_count : int
        The number of proteins and of classes.
    is_mutational_scan : bool
        Whether the proteins are variants of one sequence.

    Returns
    -------
    Recipe
    """
    lacks_estimator = task.default_recipe != DEFAULT_RECIPE and "estimator" not in recipe.model_fields_set
    if recipe.residues is not None or not (recipe.name == DEFAULT_RECIPE or lacks_estimator):
        return recipe
    if recipe.name != DEFAULT_RECIPE:
        template_keys = load_recipe(task.default_recipe).model_dump(exclude_unset=True)
        inherited_keys = {"estimator", "grid", "inner_folds"} - recipe.model_fields_set
        return recipe.override({key: template_keys[key] for key in inherited_keys if key in template_keys})

    default = load_recipe(DEFAULT_RECIPE)
    changed_keys = {key for key in Recipe.model_fields if getattr(recipe, key) != getattr(default, key)}
    changed_keys |= recipe.model_fields_set - default.model_fields_set
    if not has_default_estimator(recipe):
        changed_keys |= {"estimator", "grid"}
    # The scan recipe's scaling and grid suit only its own features.
    template = _choose_template(task, row_count, class_count, is_mutational_scan and "features" not in changed_keys)
    return template.override({key: getattr(recipe, key) for key in changed_keys})


def _choose_template(task: "Task", row_count: int, class_count: int, is_mutational_scan: bool) -> Recipe:
    template = load_recipe(task.default_recipe)
    if task.per_residue:
        return template
    if is_mutational_scan:
        scan = load_recipe(MUTATIONAL_SCAN_RECIPE)
        if scan.estimator.name == template.estimator.name:
            return scan
        template = template.override({"features": scan.features})
    large = load_recipe(LARGE_DATASET_RECIPE)
    if row_count > MAX_DEFAULT_SVM_ROWS and template.estimator.name != large.estimator.name:
        return large.override({"features": template.features})
    if class_count > MAX_ONE_VERSUS_ONE_CLASSES and "multiclass" in template.grid:
        return template.override({"estimator.multiclass": "one-versus-rest"})
    return template


def resolve_extractors(
    recipe: Recipe, available_inputs: Collection[str], user_features: Collection[str] = ()
) -> list[Extractor]:
    """Return a recipe's extractors, each with a row per protein.

    Parameters
    ----------
    recipe : Recipe
    available_inputs : collection of str
        The inputs that all proteins have or can get. Optional features that need another are left out with a warning.
    user_features : collection of str
        The names of the dataset's own feature tables.

    Returns
    -------
    list of Extractor
    """
    extractors = parse_features(recipe.features, user_features)
    family_names = {extractor.family.name for extractor in extractors}
    for spec in recipe.optional_features:
        try:
            if isinstance(spec, str) and spec.partition(":")[0] in family_names:
                continue
            optional_extractors = parse_features([spec], user_features)
            for extractor in optional_extractors:
                if extractor.family.input not in available_inputs:
                    raise InputError(f"not every protein has the input {extractor.family.input!r}")
            extractors += optional_extractors
        except FoldlineError as error:
            logger.warning("Continuing without the optional features %s: %s", getattr(spec, "spec", spec), error)
    for extractor in extractors:
        if extractor.family.per_residue:
            raise InputError(f"{extractor.spec} has a row per residue, and this task needs a row per protein")
    return extractors
