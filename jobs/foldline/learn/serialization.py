"""A fitted recipe as named arrays. Loading runs no code from the file, and validates what the kernels index by.

The constants below are part of the model file format: files written by earlier releases depend on them.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldline.learn.fitted import FittedEstimator, OutputType
from foldline.learn.forests import FOREST_CLASS_NAMES, ForestModel
from foldline.learn.kernel_model import KernelModel
from foldline.learn.preprocessing import Preprocessor, Samples, validate_step_name
from foldline.learn.skops_files import dump_estimator, load_estimator
from foldline.learn.svm.model import SvmModel
from foldline.schemas.arrays import Int64Array
from foldline.schemas.proteins import Proteins

Arrays = Mapping[str, NDArray[Any]]

COLUMNS_KEY = "columns"
OFFSET_KEY = "offset"
SCALE_KEY = "scale"
STEP_PREFIX = "step"
TARGET_PREFIX = "target"
MODEL_COLUMNS_KEY = "known"
SLOPE_KEY = "slope"
CONSTANT_SCORES_KEY = "shares"
"""The scores of the model's columns, if there is no model."""
DEFAULT_SCORES_KEY = "defaults"
"""The scores of all columns that the model does not give; absent if they are minus infinity."""
SKOPS_KEY = "skops"
MODEL_PREFIXES: dict[Any, str] = {SvmModel: "machine", ForestModel: "forest", KernelModel: "kernel_ridge"}


def serialize_estimators(preprocessor: Preprocessor, estimators: Sequence[FittedEstimator]) -> dict[str, NDArray[Any]]:
    """Convert a fitted recipe to the arrays of a model file.

    Parameters
    ----------
    preprocessor : Preprocessor
    estimators : sequence of FittedEstimator
        One per target.

    Returns
    -------
    dict of ndarray
    """
    arrays: dict[str, NDArray[Any]] = {
        COLUMNS_KEY: preprocessor.columns,
        OFFSET_KEY: preprocessor.offset,
        SCALE_KEY: preprocessor.scale,
    }
    for index, motifs in enumerate(preprocessor.motif_sets):
        arrays |= add_prefix(f"{STEP_PREFIX}{index}", motifs)
    for index, estimator in enumerate(estimators):
        arrays |= add_prefix(f"{TARGET_PREFIX}{index}", serialize_estimator(estimator))
    return arrays


def deserialize_estimators(
    arrays: Arrays, step_names: Sequence[str], feature_count: int, output_type: OutputType, output_counts: Sequence[int]
) -> tuple[Preprocessor, list[FittedEstimator]]:
    """Invert ``serialize_estimators``.

    Parameters
    ----------
    arrays : mapping of ndarray
        The arrays of a model file.
    step_names : sequence of str
        The recipe's fitted steps.
    feature_count : int
        The number of stored features.
    output_type : {"classes", "labels", "values"}
    output_counts : sequence of int
        The number of outputs of each target.

    Returns
    -------
    preprocessor : Preprocessor
    estimators : list of FittedEstimator

    Raises
    ------
    KeyError, ValueError
        If an array is missing or inconsistent.
    """
    motif_sets = []
    probe = Samples(np.zeros((1, feature_count)), Proteins.from_sequences(["M"]))
    for index, name in enumerate(step_names):
        validate_step_name(name)
        motif_sets.append(select_prefix(f"{STEP_PREFIX}{index}", arrays))
        probe = probe.append_motif_counts(motif_sets[-1])
    columns = _validate_indices(arrays[COLUMNS_KEY], probe.shape[1])
    offset = arrays[OFFSET_KEY].astype(np.float64).reshape(columns.shape)
    scale = arrays[SCALE_KEY].astype(np.float64).reshape(columns.shape)
    estimators = []
    for index, output_count in enumerate(output_counts):
        target_arrays = select_prefix(f"{TARGET_PREFIX}{index}", arrays)
        estimators.append(deserialize_estimator(target_arrays, len(columns), output_type, output_count))
    return Preprocessor(columns, offset, scale, motif_sets), estimators


def serialize_estimator(estimator: FittedEstimator) -> dict[str, Any]:
    """Return the arrays of one target's estimator, without a prefix."""
    arrays: dict[str, Any] = {MODEL_COLUMNS_KEY: estimator.model_columns}
    if estimator.slope is not None:
        arrays[SLOPE_KEY] = estimator.slope
    if np.isfinite(np.delete(estimator.default_scores, estimator.model_columns)).any():
        arrays[DEFAULT_SCORES_KEY] = estimator.default_scores
    model = estimator.model
    if type(model).__name__ in FOREST_CLASS_NAMES and type(model).__module__.startswith("sklearn."):
        model = ForestModel.from_estimator(model)
    if model is None:
        arrays[CONSTANT_SCORES_KEY] = estimator.default_scores[estimator.model_columns]
    elif type(model) in MODEL_PREFIXES:
        arrays |= add_prefix(MODEL_PREFIXES[type(model)], model.to_arrays())
    else:
        arrays[SKOPS_KEY] = np.frombuffer(dump_estimator(model), np.uint8)
    return arrays


def deserialize_estimator(
    arrays: Arrays, feature_count: int, output_type: OutputType, output_count: int
) -> FittedEstimator:
    """Invert ``serialize_estimator``. The parameters are as in ``deserialize_estimators``."""
    columns = _validate_indices(arrays[MODEL_COLUMNS_KEY], output_count)
    default_scores = np.full(output_count, -np.inf)
    if DEFAULT_SCORES_KEY in arrays:
        default_scores[:] = arrays[DEFAULT_SCORES_KEY].reshape(output_count)
    model = _deserialize_model(arrays, feature_count, len(columns))
    if model is None:
        default_scores[columns] = arrays[CONSTANT_SCORES_KEY].reshape(columns.shape)
    slope = float(arrays[SLOPE_KEY]) if SLOPE_KEY in arrays else None
    return FittedEstimator(model, output_type, columns, default_scores, slope)


def _deserialize_model(arrays: Arrays, feature_count: int, output_count: int) -> Any:
    for model_type, prefix in MODEL_PREFIXES.items():
        model_arrays = select_prefix(prefix, arrays)
        if model_arrays:
            return model_type.from_arrays(model_arrays, feature_count, output_count)
    if SKOPS_KEY in arrays:
        return load_estimator(arrays[SKOPS_KEY].tobytes(), feature_count)
    return None


def _validate_indices(values: NDArray[Any], length: int) -> Int64Array:
    if values.ndim != 1 or values.dtype.kind != "i" or not ((values >= 0) & (values < length)).all():
        raise ValueError("an index is out of range")
    return values.astype(np.int64)


def add_prefix(prefix: str, arrays: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """Return ``arrays`` under the keys ``prefix/name``."""
    return {f"{prefix}/{name}": np.asarray(array) for name, array in arrays.items()}


def select_prefix(prefix: str, arrays: Arrays) -> dict[str, NDArray[Any]]:
    """Invert ``add_prefix``, ignoring the arrays without this ``prefix``."""
    return {name.removeprefix(f"{prefix}/"): array for name, array in arrays.items() if name.startswith(f"{prefix}/")}
