"""A per-protein learning problem: its samples, its targets, and the scikit-learn ``Pipeline`` of its recipe."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sklearn.pipeline import Pipeline

from foldline.jobs.learning.grids import TOP, Grid, get_estimator_parameters
from foldline.learn.estimators import PATH_PARAMETERS, EstimatorFactory, TaskEstimator
from foldline.learn.preprocessing import Samples, validate_step_name
from foldline.learn.steps import FeatureRanker, FeatureScaler, MotifAppender, TopFeatures
from foldline.learn.svm.estimators import PairwiseStep
from foldline.learn.tasks.base import Target
from foldline.learn.tasks.protein import ProteinTask
from foldline.schemas.arrays import Int64Array
from foldline.schemas.errors import InputError, NotFoundError
from foldline.schemas.recipes import Recipe

SCALE_STEP = "scale"
RANK_STEP = "rank"
TOP_STEP = "top"
DISTANCE_STEP = "distances"
ESTIMATOR_STEP = "estimator"


@dataclass(frozen=True, eq=False)
class PipelineFactory:
    """Creates a recipe's pipelines. The first of ``targets`` drives feature selection and tuning."""

    recipe: Recipe
    task: ProteinTask
    targets: list[Target]
    seed: int

    @property
    def has_supervised_steps(self) -> bool:
        """Whether a step before the estimator reads the labels, and so must be fitted within each inner fold."""
        return bool(self.recipe.steps or self.recipe.selection)

    @property
    def path_parameter(self) -> str | None:
        """The estimator's parameter whose values one fit covers together, if it has one."""
        return PATH_PARAMETERS.get(self.recipe.estimator.name)

    def create_estimator(self, points: Sequence[dict[str, Any]], target_index: int = 0) -> TaskEstimator:
        """Create one target's estimator for ``points``, which differ only in the path parameter."""
        return self._get_estimator_factory(target_index).create_estimator(*map(get_estimator_parameters, points))

    def create_pipeline(self, point: dict[str, Any]) -> Pipeline:
        """Create the unfitted pipeline of one grid ``point``, for the first target.

        Its steps are, where the recipe has them: motif discovery, scaling, feature ranking, selection of the top
        features, the distance matrix of a kernel estimator, and the estimator.
        """
        recipe = self.recipe
        steps: list[tuple[str, Any]] = []
        for index, step in enumerate(recipe.steps):
            steps.append((f"{step.name}{index}", MotifAppender(**step.parameters)))
        steps.append((SCALE_STEP, FeatureScaler(recipe.scaling)))
        if recipe.selection:
            steps.append((RANK_STEP, FeatureRanker(recipe.selection)))
            steps.append((TOP_STEP, TopFeatures(point[TOP])))
        if self.path_parameter is not None:
            steps.append((DISTANCE_STEP, PairwiseStep({**recipe.estimator.parameters, **point}.get("kernel", "rbf"))))
        steps.append((ESTIMATOR_STEP, self.create_estimator([point])))
        return Pipeline(steps)

    def validate_recipe(self) -> None:
        """Raise an error for any step or parameter value that fitting would refuse."""
        for step in self.recipe.steps:
            validate_step_name(step.name)
            if self.task.output_type != "classes":
                raise InputError(f"the step {step.name} needs single-label classes, not a {self.task.name} target")
            accepted_names = MotifAppender().get_params()
            for name in step.parameters:
                if name not in accepted_names:
                    raise NotFoundError.from_choices(f"{step.name} parameter", name, accepted_names)
        factory = self._get_estimator_factory(0)
        first_point = get_estimator_parameters(Grid.from_recipe(self.recipe).points[0])
        factory.validate_point(first_point)
        for name, values in self.recipe.grid.items():
            for value in values[1:]:
                factory.validate_point({**first_point, name: value})

    def take(self, rows: Int64Array) -> "PipelineFactory":
        """Return the factory whose targets hold only these ``rows``."""
        targets = [replace(one, values=one.values[rows], is_known=one.is_known[rows]) for one in self.targets]
        return replace(self, targets=targets)

    def _get_estimator_factory(self, target_index: int) -> EstimatorFactory:
        classes = self.targets[target_index].classes
        return EstimatorFactory(self.recipe.estimator, self.task.output_type, classes, self.seed)


@dataclass(frozen=True, eq=False)
class Problem:
    """Everything that a worker needs to fit any fold."""

    pipelines: PipelineFactory
    samples: Samples

    @cached_property
    def grid(self) -> Grid:
        return Grid.from_recipe(self.pipelines.recipe, self.samples.shape[1])

    def __sizeof__(self) -> int:
        return self.samples.features.nbytes
