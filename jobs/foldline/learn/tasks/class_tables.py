"""The result tables and output columns that single-label and multi-label classification share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from foldline.learn import metrics
from foldline.learn.tasks.base import Assessment
from foldline.schemas.arrays import Float32Array
from foldline.schemas.predictors import COLUMN_ROLE_KEY, PROBABILITY_ROLE

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

CONFIDENCE_DECIMALS = 3


def get_probability_column(name: str, class_name: str) -> str:
    """Return the name of the output column with the probability of one class of the target ``name``."""
    return f"{name}_probability_{class_name}"


def get_probability_fields(name: str, classes: Sequence[str]) -> list[pa.Field]:
    """Return the output column of each class's probability."""
    import pyarrow as pa

    metadata = {COLUMN_ROLE_KEY: PROBABILITY_ROLE}
    return [pa.field(get_probability_column(name, one), pa.float32(), metadata=metadata) for one in classes]


def assess_classes(
    classes: Sequence[str], expected: NDArray[Any], probabilities: Float32Array | None, per_class: dict[str, Any]
) -> Assessment:
    """Assess each class against the rest.

    Parameters
    ----------
    classes : sequence of str
    expected : ndarray
        Class indices, or a boolean matrix with a column per class.
    probabilities : ndarray of shape (sample_count, class_count) or None
    per_class : dict of ndarray
        The result of ``metrics.compute_per_class_metrics``.

    Returns
    -------
    Assessment
        The macro averages ``auc`` and ``average_precision``, and the table ``per_class``. With probabilities, also the
        tables ``scores``, ``roc`` and ``precision_recall``, whose last curve has no label and is the mean.
    """
    import pandas as pd

    table = pd.DataFrame({"label": list(classes), **per_class, "auc": np.nan, "average_precision": np.nan})
    tables = {"per_class": table}
    curves = {}
    if probabilities is not None:
        tables["scores"] = pd.DataFrame(probabilities, columns=list(classes))
        for index in range(len(classes)):
            is_positive = metrics.get_class_indicator(expected, index)
            if is_positive.any() and not is_positive.all():
                curves[index] = metrics.compute_binary_curves(is_positive, probabilities[:, index])
    if not curves:
        return Assessment({"auc": None, "average_precision": None}, tables)

    names = [classes[index] for index in curves]
    table.loc[list(curves), "auc"] = [curve.auc for curve in curves.values()]
    table.loc[list(curves), "average_precision"] = [curve.average_precision for curve in curves.values()]
    true_positive_rates = [np.append(0, curve.true_positive_rates) for curve in curves.values()]
    tables["roc"] = _tabulate_curves(names, "fpr", np.append(0, metrics.ROC_GRID), "tpr", true_positive_rates)
    precisions = [curve.precisions for curve in curves.values()]
    tables["precision_recall"] = _tabulate_curves(names, "recall", metrics.CURVE_GRID, "precision", precisions)
    return Assessment({name: float(table[name].mean()) for name in ("auc", "average_precision")}, tables)


def _tabulate_curves(
    names: list[str], x_name: str, x_values: NDArray[Any], y_name: str, curves: list[NDArray[Any]]
) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(
        {
            "label": np.repeat(np.array([*names, None], object), len(x_values)),
            x_name: np.tile(x_values, len(curves) + 1),
            y_name: np.concatenate([*curves, np.mean(curves, axis=0)]),
        }
    )
