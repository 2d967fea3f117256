"""Build a recipe's estimator, and adapt any scikit-learn-compatible estimator to a task's encoded target."""

import inspect
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_classifier, is_regressor

from foldline.learn.calibration import DEFAULT_SLOPE
from foldline.learn.fitted import FittedEstimator, OutputType
from foldline.learn.svm.estimators import SVMPathClassifier
from foldline.schemas.arrays import Float64Array
from foldline.schemas.errors import FoldlineError, InputError, NotFoundError
from foldline.schemas.recipes import KERNEL_RIDGE, SVM, Estimator, KernelRidgeParameters, SvmParameters

GridPoint = Mapping[str, Any]
"""The parameter values that one point of a grid sets."""

PATH_PARAMETERS = {SVM: "C", KERNEL_RIDGE: "alpha"}
"""For foldline's own estimators, the parameter whose values one fit covers together."""

_DISCOVERY_LOCK = threading.Lock()  # `all_estimators` fails if two threads import scikit-learn's modules at once
_LIBLINEAR_LOCK = threading.Lock()  # LIBLINEAR has one random generator, so concurrent fits would not be repeatable


class TaskEstimator(BaseEstimator):  # type: ignore[misc]
    """The last step of a recipe's ``Pipeline``: fits ``estimator`` and scores every output of the task.

    A training fold may lack classes, have a constant label or have no varying feature. Those outputs get constant
    scores, and ``estimator`` sees only the others, with classes numbered from 0.

    Parameters
    ----------
    estimator : object
        An unfitted estimator. One with ``compute_path_scores`` fits several values of a parameter at once.
    output_type : {"classes", "labels", "values"}
    output_count : int
        The number of classes or labels; 1 for values.
    """

    def __init__(self, estimator: Any, output_type: OutputType, output_count: int) -> None:
        self.estimator = estimator
        self.output_type = output_type
        self.output_count = output_count

    @property
    def needs_calibration(self) -> bool:
        """Whether the scores are margins, which a fitted slope turns into probabilities."""
        return self.output_type != "values" and not hasattr(self.estimator, "predict_proba")

    def fit(self, X: Any, y: NDArray[Any]) -> Self:
        """Fit a clone of ``estimator``.

        Parameters
        ----------
        X : ndarray or PairwiseRows
            Preprocessed features.
        y : ndarray
            The encoded target: class indices, a boolean matrix of labels, or floats.

        Returns
        -------
        TaskEstimator
        """
        self.fitted_ = self.create_constant_estimator(y)
        columns = self.fitted_.model_columns
        if len(columns) < (2 if self.output_type == "classes" else 1) or not X.shape[1]:
            return self
        estimator = self.clone_estimator(columns)
        if self.output_type == "classes":
            y = np.searchsorted(columns, y)
        elif self.output_type == "labels":
            y = y[:, columns]
        model = self._fit_estimator(estimator, X, y)
        self.fitted_ = replace(self.fitted_, model=model)
        return self

    def create_constant_estimator(self, y: NDArray[Any]) -> FittedEstimator:
        """Return the estimator that ignores the features, with the outputs that ``y`` lets a model fit."""
        slope = DEFAULT_SLOPE if self.needs_calibration else None
        if self.output_type == "values":
            return FittedEstimator(None, "values", np.arange(1), np.array([y.mean() if len(y) else 0.0]))
        if self.output_type == "labels":
            frequencies = y.sum(axis=0) / max(1, len(y))
            columns = np.flatnonzero((frequencies > 0) & (frequencies < 1))
            scores = 2 * frequencies - 1 if self.needs_calibration else frequencies
            return FittedEstimator(None, "labels", columns, scores, slope)
        counts = np.bincount(y, minlength=self.output_count)
        scores = np.where(counts > 0, counts / len(y), -np.inf) if len(y) else np.zeros(self.output_count)
        return FittedEstimator(None, "classes", np.flatnonzero(counts), scores, slope)

    def clone_estimator(self, columns: NDArray[Any]) -> Any:
        """Return an unfitted ``estimator`` whose class weights are renumbered to the classes ``columns``."""
        estimator = clone(self.estimator)
        class_weights = getattr(estimator, "class_weight", None)
        if self.output_type == "classes" and isinstance(class_weights, Mapping):
            renumbered = {index: class_weights.get(column, 1.0) for index, column in enumerate(columns.tolist())}
            estimator.set_params(class_weight=renumbered)
        return estimator

    def compute_path_scores(self, X: Any) -> list[Float64Array]:
        """Return the scores of ``X``, samples × outputs: one matrix per value of a path, or else a single one."""
        if not hasattr(self.fitted_.model, "compute_path_scores"):
            return [self.fitted_.compute_scores(X)]
        return [self.fitted_.expand_scores(scores) for scores in self.fitted_.model.compute_path_scores(X)]

    def export_estimator(self) -> FittedEstimator:
        """Return the fit without its training data; for a path, the fit at its first value."""
        if hasattr(self.fitted_.model, "compute_path_scores"):
            return replace(self.fitted_, model=self.fitted_.model.model_)
        return self.fitted_

    def _fit_estimator(self, estimator: Any, X: Any, y: NDArray[Any]) -> Any:
        if hasattr(estimator, "compute_path_scores"):
            return estimator.fit(X, y)
        name = type(estimator).__name__
        uses_liblinear = name in ("LinearSVC", "LinearSVR") or getattr(estimator, "solver", None) == "liblinear"
        if self.output_type == "labels":
            from sklearn.multiclass import OneVsRestClassifier

            estimator = OneVsRestClassifier(estimator)
            y = y.astype(np.int64)
        try:
            with _LIBLINEAR_LOCK if uses_liblinear else nullcontext():
                estimator.fit(np.asarray(X), y)
        except (ValueError, TypeError, ArithmeticError) as error:
            raise InputError(f"{name} could not be fitted on {len(y):,} proteins: {error}") from None
        return estimator

    def __sizeof__(self) -> int:
        return self.fitted_.model.__sizeof__() if hasattr(self, "fitted_") else 0


@dataclass(frozen=True, eq=False)
class EstimatorFactory:
    """Creates the estimator that a recipe names, for one target.

    Attributes
    ----------
    spec : Estimator
        The recipe's estimator and its fixed parameters.
    output_type : {"classes", "labels", "values"}
    classes : sequence of str
        The class names, by which a recipe gives class weights.
    seed : int
        The ``random_state`` of an estimator that sets none.
    """

    spec: Estimator
    output_type: OutputType
    classes: Sequence[str]
    seed: int

    def create_estimator(self, *points: GridPoint) -> TaskEstimator:
        """Create the estimator for one grid point, or for several that differ only in its path parameter.

        Raises
        ------
        InputError
            If the estimator does not suit the task, or refuses a parameter.
        """
        values = [{**self.spec.parameters, **point} for point in points]
        if self.spec.name == SVM:
            estimator = self._create_svm(values)
        elif self.spec.name == KERNEL_RIDGE:
            estimator = self._create_kernel_ridge(values)
        else:
            estimator = self._create_external_estimator(values[0])
        return TaskEstimator(estimator, self.output_type, max(1, len(self.classes)))

    def validate_point(self, point: GridPoint) -> None:
        """Raise an error for any parameter of ``point`` that fitting would refuse."""
        estimator = self.create_estimator(point).estimator
        class_weights = {**self.spec.parameters, **point}.get("class_weight")
        if isinstance(class_weights, Mapping):
            if self.output_type != "classes":
                raise InputError("estimator: class_weight can be a table only for single-label classification")
            for name in class_weights:
                if name not in self.classes:
                    raise NotFoundError.from_choices("class to weight named", name, self.classes)
        if hasattr(estimator, "_parameter_constraints"):
            try:
                estimator._validate_params()
            except (TypeError, ValueError) as error:
                raise InputError(f"estimator: {error}") from None

    def _create_svm(self, values: Sequence[GridPoint]) -> SVMPathClassifier:
        if self.output_type == "values":
            raise InputError("the estimator svm is a classifier", hint=f"for a regression, use {KERNEL_RIDGE} or SVR")
        path = [SvmParameters.parse(one, f"the estimator {SVM}") for one in values]
        parameters = path[0].model_dump(exclude={"C"})
        parameters["class_weight"] = self._encode_class_weights(parameters["class_weight"])
        return SVMPathClassifier(tuple(one.C for one in path), **parameters)

    def _create_kernel_ridge(self, values: Sequence[GridPoint]) -> Any:
        from foldline.learn.kernel_ridge import KernelRidgePath

        path = [KernelRidgeParameters.parse(one, f"the estimator {KERNEL_RIDGE}") for one in values]
        return KernelRidgePath(tuple(one.alpha for one in path), **path[0].model_dump(exclude={"alpha"}))

    def _create_external_estimator(self, values: GridPoint) -> Any:
        parameters = {name: None if _is_none_keyword(value) else value for name, value in values.items()}
        if self.spec.instance is None:
            estimator_class = find_estimator_class(self.spec.name, self.output_type)
            _validate_names(estimator_class.__name__, parameters, inspect.signature(estimator_class).parameters)
            try:
                estimator = estimator_class(**parameters)
            except TypeError as error:
                raise InputError(f"estimator: {error}") from None
        else:
            estimator = clone(self.spec.instance)
            _validate_names(self.spec.name, parameters, estimator.get_params())
            estimator.set_params(**parameters)
            is_wrong_type = is_classifier if self.output_type == "values" else is_regressor
            if hasattr(estimator, "__sklearn_tags__") and is_wrong_type(estimator):
                expected_type = "regressor" if self.output_type == "values" else "classifier"
                raise InputError(f"this task needs a {expected_type}, which {self.spec.name} is not")
        for name, value in estimator.get_params().items():
            if name.rpartition("__")[2] == "random_state" and value is None:
                estimator.set_params(**{name: self.seed})
        if isinstance(getattr(estimator, "class_weight", None), Mapping):
            estimator.set_params(class_weight=self._encode_class_weights(estimator.class_weight))
        return estimator

    def _encode_class_weights(self, class_weights: Any) -> Any:
        """Key a table of weights by class index instead of by name."""
        if not isinstance(class_weights, Mapping):
            return class_weights
        by_name = {str(name): weight for name, weight in class_weights.items()}
        return {index: by_name[name] for index, name in enumerate(self.classes) if name in by_name}


@cache
def find_estimator_class(name: str, output_type: OutputType) -> Any:
    """Find a scikit-learn estimator. A recipe file can import nothing else.

    Parameters
    ----------
    name : str
        The class's name, or its dotted path.
    output_type : {"classes", "labels", "values"}
        ``values`` needs a regressor, and the others a classifier.

    Returns
    -------
    type
    """
    from sklearn.utils import all_estimators

    estimator_type = "regressor" if output_type == "values" else "classifier"
    mixin = RegressorMixin if output_type == "values" else ClassifierMixin
    class_name = name.rpartition(".")[2] if name.startswith("sklearn.") else name
    with _DISCOVERY_LOCK:
        for candidate_name, candidate in _iterate_estimator_classes(estimator_type):
            if candidate_name == class_name and isinstance(candidate, type) and issubclass(candidate, mixin):
                return candidate
    choices = [*PATH_PARAMETERS, *dict(all_estimators(estimator_type))]
    raise NotFoundError.from_choices(f"scikit-learn {estimator_type}", class_name, choices)


def _iterate_estimator_classes(estimator_type: str) -> Iterator[tuple[str, Any]]:
    """Yield the likely modules' members first, because ``all_estimators`` imports the whole of scikit-learn."""
    from sklearn import ensemble, linear_model, neighbors, svm, tree
    from sklearn.utils import all_estimators

    for module in (ensemble, linear_model, svm, neighbors, tree):
        yield from vars(module).items()
    yield from all_estimators(estimator_type)


def _is_none_keyword(value: Any) -> bool:
    """TOML has no null, so recipes write it as the text ``none``."""
    return isinstance(value, str) and value == "none"


def _validate_names(estimator_name: str, parameters: GridPoint, accepted_names: Mapping[str, Any]) -> None:
    for name in parameters:
        if name not in accepted_names:
            error: FoldlineError = NotFoundError.from_choices(f"{estimator_name} parameter", name, accepted_names)
            raise InputError(str(error))
