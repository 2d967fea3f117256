"""Six binary window SVMs, combined into one three-state prediction."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from foldline.learn.calibration import predict_from_scores
from foldline.learn.tasks.base import Prediction
from foldline.learn.windows.binary_svm import BinaryWindowSvm
from foldline.schemas.alphabets import SS3
from foldline.schemas.arrays import Float32Array, Float64Array, UInt8Array

BINARY_TASKS = {
    "H/~H": (1, -1, -1),
    "E/~E": (-1, 1, -1),
    "C/~C": (-1, -1, 1),
    "H/E": (1, -1, 0),
    "E/C": (0, 1, -1),
    "H/C": (1, 0, -1),
}
"""Each SVM's sign for helix, strand and coil; 0 for a state that it omits."""


def compute_state_scores(margins: Float64Array) -> Float64Array:
    """Combine the SVMs: a state's score is its margin against the rest, plus its margins in its two pairs.

    Parameters
    ----------
    margins
        Residues × ``BINARY_TASKS``.

    Returns
    -------
    ndarray
        Residues × ``SS3``.

    Examples
    --------
    >>> compute_state_scores(np.array([[1.0, -2, -1, 3, -1, 2]])).tolist()
    [[6.0, -6.0, -2.0]]
    """
    pair_signs = list(BINARY_TASKS.values())[len(SS3) :]
    return np.asarray(margins @ np.vstack([np.eye(len(SS3)), pair_signs]))


@dataclass(frozen=True, eq=False)
class WindowSvmModel:
    """The SVMs of ``BINARY_TASKS``, on their common support vectors."""

    support_windows: UInt8Array
    weights: Float32Array
    """SVMs × support vectors."""
    biases: Float64Array
    gamma: float
    slope: float
    """The inverse temperature of the state scores."""

    def compute_margins(self, windows: UInt8Array) -> Float64Array:
        """Return the decision values of ``windows``, as residues × ``BINARY_TASKS``."""
        columns = [
            BinaryWindowSvm(self.support_windows, weights, float(bias), self.gamma).compute_margins(windows)
            for weights, bias in zip(self.weights, self.biases, strict=True)
        ]
        return np.column_stack(columns)

    def convert_margins(self, margins: Float64Array) -> Prediction:
        """Return the states and their probabilities, given the result of ``compute_margins``."""
        return Prediction(*predict_from_scores(compute_state_scores(margins), self.slope))

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the model's arrays. The keys are part of the model file format."""
        return {
            "windows": self.support_windows,
            "weights": self.weights,
            "biases": self.biases,
            "sharpness": np.array([self.slope]),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], window_size: int, gamma: float) -> Self:
        """Invert ``to_arrays``.

        Parameters
        ----------
        arrays
            The arrays of a model file.
        window_size, gamma
            The recipe's parameters.

        Returns
        -------
        WindowSvmModel

        Raises
        ------
        KeyError, TypeError, ValueError
            If an array is missing or inconsistent.
        """
        windows = arrays["windows"]
        weights = arrays["weights"]
        if windows.shape[1:] != (window_size,) or weights.shape != (len(BINARY_TASKS), len(windows)):
            raise ValueError(f"the SVMs' windows {windows.shape} and weights {weights.shape} do not match")
        biases = arrays["biases"].astype(np.float64).reshape(len(BINARY_TASKS))
        return cls(
            windows.astype(np.uint8), weights.astype(np.float32), biases, gamma, float(arrays["sharpness"].item())
        )
