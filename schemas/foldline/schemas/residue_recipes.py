"""The parts of a recipe that only per-residue tasks have."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from foldline.schemas.recipes import expand_values
from foldline.schemas.specs import Spec

PROJECTION_STEP = "ridge-projection"

_PositiveValues = Annotated[list[Annotated[float, Field(gt=0, le=1000)]], BeforeValidator(expand_values)]


class ProjectionParameters(Spec):
    """The step ``ridge-projection``, which reduces per-residue features to a few columns."""

    alpha: _PositiveValues = Field([0.01, 0.1, 1.0, 10.0], min_length=1)
    """The ridge penalties to choose from, per residue and on standardised features."""
    components: int = Field(24, ge=0, le=256)
    """The number of principal components."""


class WindowSvmParameters(Spec):
    """A recipe's ``[residues]`` table: window SVMs and their rules. ``C`` is chosen inside the folds."""

    window: int = Field(12, ge=1, le=101)
    C: _PositiveValues = Field([1.0], min_length=1)
    gamma: float = Field(0.0833, gt=0)
    rule_depth: int = Field(4, ge=1, le=12)
    rule_leaf: int = Field(50, ge=1)
