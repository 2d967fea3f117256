"""Recipes, which say how a predictor is built, and the configuration of its validation."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, PlainSerializer, field_validator, model_validator

from foldline.schemas.specs import Names, Spec

MAX_GRID_POINTS = 20_000
SVM = "svm"
KERNEL_RIDGE = "kernel-ridge"
_GAMMA_PER_FEATURE = re.compile(r"(\d+\.?\d*(?:e-?\d\d?)?)/d")


def expand_values(values: Any) -> Any:
    """Convert one value, a sequence or a range to a list.

    Parameters
    ----------
    values : object
        A range is a mapping with the keys ``from``, ``to`` and optionally ``step`` and ``base``. With ``base``, it
        gives exponents.

    Returns
    -------
    list

    Examples
    --------
    >>> expand_values({"from": -1, "to": 3, "step": 2, "base": 2}), expand_values({"from": 1, "to": 3})
    ([0.5, 2.0, 8.0], [1, 2, 3])
    """
    if hasattr(values, "tolist"):
        values = values.tolist()
    if not isinstance(values, Mapping):
        return list(values) if isinstance(values, list | tuple | range) else [values]
    bounds = {"step": 1, **values}
    has_range_keys = set(bounds) - {"base"} == {"from", "to", "step"}
    if not has_range_keys or not all(isinstance(bound, int | float) for bound in bounds.values()):
        raise ValueError(f"a range has the numbers from, to and optionally step and base, not {dict(values)}")
    last_index = (bounds["to"] - bounds["from"]) / bounds["step"] if bounds["step"] else -1
    if not 0 <= last_index < MAX_GRID_POINTS:
        raise ValueError(f"a range must have from 1 to {MAX_GRID_POINTS:,} values")
    expanded = [bounds["from"] + index * bounds["step"] for index in range(int(last_index + 1e-9) + 1)]
    if "base" not in bounds:
        return expanded
    try:
        return [math.pow(bounds["base"], exponent) for exponent in expanded]
    except OverflowError:
        raise ValueError("with a base, from and to are exponents; these are too large") from None


def _validate_gamma(gamma: Any) -> Any:
    if gamma in ("scale", "auto"):
        return gamma
    match = _GAMMA_PER_FEATURE.fullmatch(gamma) if isinstance(gamma, str) else None
    number = float(match[1]) if match else gamma
    if isinstance(number, int | float) and 0 < number < math.inf:
        return gamma
    raise ValueError(f"should be a positive number, 'scale', 'auto' or a quotient such as '0.5/d', not {gamma!r}")


def _validate_class_weight(class_weight: Any) -> Any:
    if class_weight in (None, "none"):
        return None
    if class_weight == "balanced":
        return class_weight
    if isinstance(class_weight, Mapping):
        weights = class_weight.values()
        if all(isinstance(weight, int | float) and weight > 0 for weight in weights):
            return class_weight
    raise ValueError(f"should be 'balanced', 'none' or a table of positive weights by class, not {class_weight!r}")


def _validate_features(features: Any) -> list[Any]:
    """Accept feature specs as text, and extractors from ``Family.bind``."""
    items = list(features) if isinstance(features, list | tuple) else [features]
    for item in items:
        if not isinstance(item, str) and not hasattr(item, "spec"):
            raise ValueError(f"should be family names or the results of Family.bind(), not {item!r:.80}")
    return items


def _serialize_features(features: list[Any]) -> list[str]:
    return [item if isinstance(item, str) else item.spec for item in features]


Gamma = Annotated[float | str, BeforeValidator(_validate_gamma)]
Features = Annotated[list[Any], BeforeValidator(_validate_features), PlainSerializer(_serialize_features)]


class SvmParameters(Spec):
    """The parameters of the estimator ``svm``."""

    kernel: Literal["rbf", "linear"] = "rbf"
    C: float = Field(1.0, gt=0)
    gamma: Gamma = "scale"
    class_weight: Annotated[Any, BeforeValidator(_validate_class_weight)] = None
    tol: float = Field(1e-3, ge=1e-8, le=1)
    multiclass: Literal["one-versus-one", "one-versus-rest"] = "one-versus-one"


class KernelRidgeParameters(Spec):
    """The parameters of the estimator ``kernel-ridge``."""

    alpha: float = Field(1.0, gt=0)
    gamma: Gamma = "scale"
    target_transform: Literal["none", "rank", "log"] = "none"


class Component(Spec):
    """A fitted step or an estimator: every key but ``name`` is a parameter."""

    model_config = ConfigDict(extra="allow")
    name: str

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Estimator(Component):
    """An estimator's name and fixed parameters or, from Python, a scikit-learn-compatible ``instance``."""

    name: str = SVM
    instance: Any = Field(default=None, exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _wrap_instance(cls, data: Any) -> Any:
        if isinstance(data, Mapping) or not hasattr(data, "fit"):
            return data
        return {"name": f"{type(data).__module__}.{type(data).__name__}", "instance": data}

    @field_validator("instance")
    @classmethod
    def _validate_instance(cls, instance: Any) -> Any:
        has_interface = all(hasattr(instance, method) for method in ("fit", "get_params", "set_params"))
        if instance is not None and (isinstance(instance, type) or not has_interface):
            raise ValueError("should be an estimator object with the methods fit, get_params and set_params")
        return instance


class Selection(Spec):
    """A feature ranking, and the numbers of top features to try."""

    method: Literal["svm-rfe", "f-score"] = "svm-rfe"
    top: Annotated[list[Annotated[int, Field(ge=1)]], BeforeValidator(expand_values), Field(min_length=1)]
    step: float = Field(1, gt=0)
    C: float = Field(1.0, gt=0)


class Recipe(Spec):
    """Features, fitted steps, scaling, feature selection, an estimator and its grid.

    ``docs/recipes.md`` describes each key. The fingerprint of a retraining schedule hashes ``model_dump()``, so a new
    field must not appear in it at its default.

    Examples
    --------
    >>> Recipe.parse({"features": "aac"}).override({"estimator.C": 4}).estimator.parameters
    {'C': 4}
    """

    name: str = "custom"
    description: str = ""
    features: Features = []
    optional_features: Features = []
    steps: list[Component] = []
    scaling: Literal["standard", "minmax", "none"] = "standard"
    selection: Selection | None = None
    estimator: Estimator = Field(default_factory=Estimator)
    grid: dict[str, Annotated[list[Any], BeforeValidator(expand_values), Field(min_length=1)]] = {}
    metric: str = "accuracy"
    """If the recipe does not set it, each task uses its own default."""
    inner_folds: int = Field(5, ge=2, le=100)
    also: Names = []
    residues: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _limit_grid(self) -> Self:
        point_count = math.prod(map(len, self.grid.values())) * (len(self.selection.top) if self.selection else 1)
        if point_count > MAX_GRID_POINTS:
            raise ValueError(f"the grid has {point_count:,} points, and the limit is {MAX_GRID_POINTS:,}")
        return self

    def override(self, changes: Mapping[str, Any]) -> "Recipe":
        """Return a copy with some keys changed.

        Parameters
        ----------
        changes : mapping
            New values by dotted key, such as ``{"estimator.C": 4}``. Fixing an estimator's parameter removes it from
            the grid, and an estimator object as ``estimator`` removes the old estimator's grid.

        Returns
        -------
        Recipe
        """
        data = self.model_dump(exclude_unset=True)
        data |= {key: getattr(self, key) for key in ("features", "optional_features") if key in data}
        if self.estimator.instance is not None:
            data["estimator"]["instance"] = self.estimator.instance
        if hasattr(changes.get("estimator"), "fit"):
            data["grid"] = {}
        for key, value in changes.items():
            *table_names, last_name = key.split(".")
            table = data
            for name in table_names:
                table[name] = dict(table.get(name) or {})
                table = table[name]
            table[last_name] = value
            if table_names == ["estimator"] and "grid" in data:
                data["grid"] = {name: values for name, values in data["grid"].items() if name != last_name}
        return Recipe.parse(data, f"recipe {self.name}")
