"""scikit-learn's decision trees and forests as plain arrays, which load quickly and in any later release."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.arrays import Float64Array
from foldline.schemas.kernels import kernel

FOREST_CLASS_NAMES = ("RandomForestClassifier", "ExtraTreesClassifier", "DecisionTreeClassifier", "ExtraTreeClassifier")
_ARRAY_KEYS = {
    "roots": "roots",
    "split_features": "feature",
    "thresholds": "threshold",
    "left": "left",
    "right": "right",
    "leaf_classes": "label",
    "leaf_probabilities": "share",
}
"""The key in a model file of each array. The keys are part of the file format."""
_CLASS_COUNT_KEY = "classes"


@dataclass(frozen=True, eq=False)
class ForestModel:
    """The nodes of all trees, concatenated.

    A leaf has the split feature -1, and its class probabilities are the entries ``left:right`` of ``leaf_classes`` and
    ``leaf_probabilities``. In any other node, ``left`` and ``right`` are the children.
    """

    roots: NDArray[np.int32]
    split_features: NDArray[np.int32]
    thresholds: Float64Array
    left: NDArray[np.int32]
    right: NDArray[np.int32]
    leaf_classes: NDArray[np.int32]
    leaf_probabilities: Float64Array
    class_count: int

    @classmethod
    def from_estimator(cls, estimator: Any) -> Self:
        """Convert a fitted estimator whose class is one of ``FOREST_CLASS_NAMES``."""
        parts: dict[str, list[Any]] = {name: [] for name in _ARRAY_KEYS}
        node_count = 0
        entry_count = 0
        for member in getattr(estimator, "estimators_", [estimator]):
            tree = member.tree_
            is_leaf = tree.children_left < 0
            probabilities = tree.value[:, 0] * is_leaf[:, None]
            entry_nodes, entry_classes = np.nonzero(probabilities)
            entry_offsets = entry_count + np.searchsorted(entry_nodes, np.arange(len(is_leaf) + 1))
            parts["roots"].append([node_count])
            parts["split_features"].append(np.where(is_leaf, -1, tree.feature))
            parts["thresholds"].append(tree.threshold)
            parts["left"].append(np.where(is_leaf, entry_offsets[:-1], tree.children_left + node_count))
            parts["right"].append(np.where(is_leaf, entry_offsets[1:], tree.children_right + node_count))
            parts["leaf_classes"].append(entry_classes)
            parts["leaf_probabilities"].append(probabilities[entry_nodes, entry_classes])
            node_count += len(is_leaf)
            entry_count += len(entry_classes)
        arrays: dict[str, Any] = {}
        for name, values in parts.items():
            array = np.concatenate(values)
            arrays[name] = array if array.dtype.kind == "f" else array.astype(np.int32)
        return cls(**arrays, class_count=len(estimator.classes_))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], feature_count: int, class_count: int) -> Self:
        """Load the result of ``to_arrays``. Raises ValueError for an index that the kernel could not follow safely."""
        forest = cls(**{name: arrays[key] for name, key in _ARRAY_KEYS.items()}, class_count=class_count)
        forest._validate(feature_count)
        return forest

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the arrays under their keys in a model file."""
        arrays = {key: getattr(self, name) for name, key in _ARRAY_KEYS.items()}
        return {**arrays, _CLASS_COUNT_KEY: np.asarray(self.class_count)}

    def compute_scores(self, points: NDArray[Any]) -> Float64Array:
        """Return the estimator's ``predict_proba`` of ``points``."""
        totals = np.zeros((len(points), self.class_count))
        _accumulate_leaves(
            np.ascontiguousarray(points, np.float32),
            self.roots,
            self.split_features,
            self.thresholds,
            self.left,
            self.right,
            self.leaf_classes,
            self.leaf_probabilities,
            totals,
        )
        return totals / len(self.roots)

    def _validate(self, feature_count: int) -> None:
        node_shape = (len(self.split_features),)
        entry_count = len(self.leaf_classes)
        is_leaf = self.split_features < 0
        is_valid = (
            self.split_features.shape == self.thresholds.shape == self.left.shape == self.right.shape == node_shape
            and self.leaf_classes.shape == self.leaf_probabilities.shape == (entry_count,)
            and self.roots.shape == (len(self.roots) or 1,)
            and self.split_features.dtype == np.int32
            and _are_indices(self.roots, len(self.split_features))
            and _are_indices(self.leaf_classes, self.class_count)
            and _are_indices(self.left[is_leaf], entry_count + 1)
            and _are_indices(self.right[is_leaf], entry_count + 1)
        )
        if not is_valid:
            raise ValueError("the forest's arrays are inconsistent")
        validate_tree_nodes(~is_leaf, self.split_features, self.left, self.right, feature_count)


def validate_tree_nodes(is_split: Any, split_features: Any, left: Any, right: Any, feature_count: int) -> None:
    """Raise ValueError unless every traversal stays within the arrays and ends: each child must follow its parent.

    Parameters
    ----------
    is_split : ndarray of bool
        Whether each node has children.
    split_features, left, right : ndarray of int
        Each node's feature and children.
    feature_count : int
        The number of features that the tree may read.
    """
    parents = np.flatnonzero(is_split)
    is_valid = (split_features[parents] >= 0) & (split_features[parents] < feature_count)
    for children in (left[parents], right[parents]):
        is_valid &= (parents < children) & (children < len(is_split))
    if not len(is_split) or not is_valid.all():
        raise ValueError("a tree's nodes are inconsistent")


def _are_indices(values: NDArray[Any], length: int) -> bool:
    return values.dtype == np.int32 and bool(((values >= 0) & (values < length)).all())


@kernel()
def _accumulate_leaves(
    points: Any,
    roots: Any,
    split_features: Any,
    thresholds: Any,
    left: Any,
    right: Any,
    leaf_classes: Any,
    leaf_probabilities: Any,
    totals: Any,
) -> None:
    for root in roots:
        for row in range(len(points)):
            node = root
            while split_features[node] >= 0:
                node = left[node] if points[row, split_features[node]] <= thresholds[node] else right[node]
            for entry in range(left[node], right[node]):
                totals[row, leaf_classes[entry]] += leaf_probabilities[entry]
