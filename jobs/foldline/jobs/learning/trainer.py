"""The interface through which ``evaluate`` and ``train`` fit a job's recipe, whatever its task."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from numpy.typing import NDArray

from foldline.jobs.learning.plans import CvFold, ValidationPlan
from foldline.learn.tasks.base import Assessment
from foldline.schemas.families import Extractor
from foldline.storage.datasets import Dataset


@dataclass(frozen=True, eq=False)
class FittedModel:
    """What a trainer contributes to a model file.

    Attributes
    ----------
    parameters : dict
        The estimator's parameters, after tuning.
    arrays : dict of ndarray
        The fitted state.
    info : dict
        Further JSON values for the model's record, which override the general ones.
    """

    parameters: dict[str, Any]
    arrays: dict[str, NDArray[Any]]
    info: dict[str, Any] = field(default_factory=dict)


class Trainer(Protocol):
    """Fits one job's recipe. Creating it validates the recipe; features are extracted on first use."""

    @property
    def extractors(self) -> Sequence[Extractor]:
        """The features that the recipe reads."""

    @property
    def dataset(self) -> Dataset:
        """The job's first dataset, with the inputs that were made for it."""

    def cross_validate(self, plan: ValidationPlan) -> Assessment:
        """Fit and test each fold. The result extends that of ``assess_folds`` by ``protocol`` and ``optimistic``."""

    def fit(self, fold: CvFold, plan: ValidationPlan) -> FittedModel:
        """Fit on ``fold.train``, with inner folds that keep ``plan.groups`` whole."""
