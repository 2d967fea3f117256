"""Store scikit-learn estimators with skops, which builds only the types that are trusted here and never unpickles."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from foldline.learn.forests import validate_tree_nodes
from foldline.schemas.errors import InputError, format_names

TRUSTED_TYPES = [
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.feature_selection._univariate_selection.f_classif",
    "sklearn.feature_selection._univariate_selection.f_regression",
    "sklearn.gaussian_process._gpc._BinaryGaussianProcessClassifierLaplace",
    "sklearn.gaussian_process.kernels.ConstantKernel",
    "sklearn.gaussian_process.kernels.Product",
    "sklearn.gaussian_process.kernels.RBF",
    "sklearn.metrics._dist_metrics.EuclideanDistance64",
    "sklearn.metrics._dist_metrics.ManhattanDistance64",
    "sklearn.neighbors._ball_tree.BallTree",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
]
"""The types that are trusted besides skops's own list of scikit-learn's estimators and NumPy's arrays."""


def dump_estimator(estimator: Any) -> bytes:
    """Serialize an estimator, fitted or not.

    Parameters
    ----------
    estimator : object

    Returns
    -------
    bytes

    Raises
    ------
    InputError
        If ``load_estimator`` would refuse the result.
    """
    import skops.io

    try:
        data: bytes = skops.io.dumps(estimator)
        untrusted_types = _list_untrusted_types(data)
        cause = f"it contains {format_names(untrusted_types)}" if untrusted_types else None
    except Exception as error:  # skops passes on whatever an object's serializer raises
        cause = str(error)
    if cause is not None:
        raise InputError(
            f"{type(estimator).__name__} cannot be stored in a model file, which never uses pickle: {cause}",
            hint="it can still be evaluated; to train a stored model, use scikit-learn's own estimators",
        )
    return data


def load_estimator(data: bytes, feature_count: int) -> Any:
    """Deserialize an estimator.

    Parameters
    ----------
    data : bytes
        The result of ``dump_estimator``.
    feature_count : int
        The number of features that the estimator receives.

    Returns
    -------
    object
    """
    import skops.io
    from sklearn.base import BaseEstimator

    try:
        untrusted_types = _list_untrusted_types(data)
        estimator = None if untrusted_types else skops.io.loads(data, trusted=TRUSTED_TYPES)
    except Exception as error:  # skops passes on whatever its parsers raise
        raise InputError(f"the model's estimator cannot be read: {error}") from None
    if not isinstance(estimator, BaseEstimator) or not hasattr(estimator, "predict"):
        raise InputError(f"a model file may not hold {', '.join(untrusted_types) or type(estimator).__name__}")
    _validate_trees(estimator, feature_count, set())
    return estimator


def _list_untrusted_types(data: bytes) -> list[str]:
    import skops.io

    return sorted(set(skops.io.get_untrusted_types(data=data)).difference(TRUSTED_TYPES))


def _validate_trees(value: Any, feature_count: int, visited: set[tuple[int, int]]) -> None:
    """Validate every tree inside ``value``: scikit-learn follows a tree's indices without checking them."""
    if (id(value), feature_count) in visited:
        return
    visited.add((id(value), feature_count))
    type_name = type(value).__name__
    if type_name == "Tree":
        is_split = value.children_left != -1
        validate_tree_nodes(is_split, value.feature, value.children_left, value.children_right, feature_count)
    elif type_name == "TreePredictor":
        nodes = value.nodes
        validate_tree_nodes(nodes["is_leaf"] == 0, nodes["feature_idx"], nodes["left"], nodes["right"], feature_count)
        if nodes["is_categorical"].any():
            raise ValueError("a tree splits on a categorical feature")
    elif type_name == "Pipeline":
        for _, step in value.steps:
            _validate_trees(step, feature_count, visited)
            if step is not value.steps[-1][1] and hasattr(step, "transform"):
                feature_count = step.transform(np.zeros((1, feature_count), np.float32)).shape[1]
    else:
        for member in _list_members(value):
            _validate_trees(member, feature_count, visited)


def _list_members(value: Any) -> Iterable[Any]:
    if isinstance(value, np.ndarray):
        return value.flat if value.dtype == object else ()
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list | tuple):
        return value
    return getattr(value, "__dict__", {}).values()
