"""The specification of an experiment: runs of one recipe over variants and sweeps."""

import math
import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from foldline.schemas.recipes import expand_values
from foldline.schemas.specs import Spec

MAX_TRIALS = 1000
RECIPE_TABLES = ("estimator", "selection", "grid", "residues")
"""The tables of a recipe whose keys can be set individually."""
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


def _flatten_tables(settings: Any) -> Any:
    """Convert TOML's ``{"estimator": {"C": 4}}`` back to ``{"estimator.C": 4}``, which keeps the table's other keys."""
    if not isinstance(settings, Mapping):
        return settings
    flattened: dict[str, Any] = {}
    for key, value in settings.items():
        if key in RECIPE_TABLES and isinstance(value, Mapping) and value:
            flattened |= {f"{key}.{name}": item for name, item in value.items()}
        else:
            flattened[key] = value
    return flattened


Settings = Annotated[dict[str, Any], BeforeValidator(_flatten_tables)]
SweepAxis = Annotated[list[Any], BeforeValidator(expand_values), Field(min_length=1)]


class Experiment(Spec):
    """Runs of one recipe: each variant, at each point of the sweep.

    A setting is a validation option, such as ``cv``, or a dotted key of the recipe. An axis of the sweep is a setting
    too, unless it fills a ``{placeholder}`` in other settings.

    Examples
    --------
    >>> experiment = Experiment.parse({"add": ["aac", "cksaap:gap={g}"], "sweep": {"g": [1, 2]}})
    >>> for labels, settings in experiment.iterate_trials():
    ...     print(labels, settings)
    {'variant': 'aac', 'g': 1} {'features': ['aac']}
    {'variant': 'aac', 'g': 2} {'features': ['aac']}
    {'variant': '+cksaap:gap={g}', 'g': 1} {'features': ['aac', 'cksaap:gap=1']}
    {'variant': '+cksaap:gap={g}', 'g': 2} {'features': ['aac', 'cksaap:gap=2']}
    """

    name: str = "custom"
    description: str = ""
    recipe: str | dict[str, Any] = "default"
    target: str | None = None
    job: Literal["evaluate", "rank"] = "evaluate"
    table: str | None = None
    """The table of each run to collect, instead of one row of metrics."""
    fixed: Settings = Field(default_factory=dict)
    variants: dict[str, Settings] = Field(default_factory=dict)
    add: list[str] = Field(default_factory=list)
    """Features to add one at a time."""
    drop: list[str] = Field(default_factory=list)
    """Features to use together, and then to omit one at a time."""
    sweep: Annotated[dict[str, SweepAxis], BeforeValidator(_flatten_tables)] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_trial_count(self) -> Self:
        if self.trial_count > MAX_TRIALS:
            raise ValueError(f"the experiment has {self.trial_count:,} runs, and the limit is {MAX_TRIALS:,}")
        return self

    @property
    def trial_count(self) -> int:
        """The number of runs on one dataset."""
        return len(self._expand_variants()) * math.prod(map(len, self.sweep.values()))

    @property
    def varied_settings(self) -> set[str]:
        """The names of the settings that differ between runs."""
        return set(self.sweep).union(*self._expand_variants().values())

    def iterate_trials(self) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        """Yield, for each run, the labels that distinguish it from the others, and its settings."""
        variants = self._expand_variants()
        placeholders = set(_PLACEHOLDER.findall(str([self.fixed, variants])))
        for name, settings in variants.items():
            for values in product(*self.sweep.values()):
                point = dict(zip(self.sweep, values, strict=True))
                labels = {"variant": name, **point} if name else point
                swept_settings = {axis: value for axis, value in point.items() if axis not in placeholders}
                yield labels, _fill_placeholders(self.fixed | settings, point) | swept_settings

    def _expand_variants(self) -> dict[str, dict[str, Any]]:
        variants = dict(self.variants)
        for index, spec in enumerate(self.add):
            variants[f"+{spec}" if index else spec] = {"features": self.add[: index + 1]}
        if self.drop:
            variants["all"] = {"features": self.drop}
        for spec in self.drop:
            variants[f"-{spec}"] = {"features": [other for other in self.drop if other != spec]}
        return variants or {"": {}}


def _fill_placeholders(value: Any, point: Mapping[str, Any]) -> Any:
    """Substitute the values of ``point``. A string that is a single placeholder takes the type of its value."""
    if isinstance(value, dict):
        return {key: _fill_placeholders(item, point) for key, item in value.items()}
    if isinstance(value, list):
        return [_fill_placeholders(item, point) for item in value]
    if not isinstance(value, str):
        return value
    full_match = _PLACEHOLDER.fullmatch(value)
    if full_match:
        return point.get(full_match[1], value)
    return _PLACEHOLDER.sub(lambda match: str(point.get(match[1], match[0])), value)
