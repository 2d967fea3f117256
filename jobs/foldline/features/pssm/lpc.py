"""Linear predictive coding of a profile's columns."""

import numpy as np

from foldline.features.arrays import Array, concatenate_features, divide_or_zero
from foldline.features.column_names import combine_names, number_names
from foldline.features.declarations import FamilyGroup
from foldline.features.series import compute_lagged_means, get_log_odds
from foldline.schemas.alphabets import PSSM_COLUMNS
from foldline.schemas.proteins import Proteins

FAMILIES = FamilyGroup()
ORDERS = range(3, 11)
_SIGMOID = 1 / (1 + np.exp(-np.arange(-128.0, 128.0)))  # of every int8 score


def solve_levinson_durbin(autocorrelation: Array) -> list[Array]:
    """Solve for the linear predictors of every order by the Levinson-Durbin recursion.

    Parameters
    ----------
    autocorrelation
        The autocorrelation at lags 0, 1, ... along the first axis.

    Returns
    -------
    list of numpy.ndarray
        The coefficients of orders 0, 1, ..., each along the first axis.

    Examples
    --------
    >>> solve_levinson_durbin(np.array([4.0, 2.0, 1.0]))[2].tolist()
    [0.5, 0.0]
    """
    predictors = [autocorrelation[:0]]
    error = autocorrelation[0]
    for order in range(1, len(autocorrelation)):
        previous = predictors[-1]
        predicted = (previous * autocorrelation[order - 1 : 0 : -1]).sum(axis=0)
        reflection = divide_or_zero(autocorrelation[order] - predicted, error)
        predictors.append(np.concatenate([previous - reflection * previous[::-1], reflection[None]]))
        error = error * (1 - reflection**2)
    return predictors


def _list_columns() -> list[str]:
    columns = []
    for order in ORDERS:
        columns += combine_names([f"order{order}"], PSSM_COLUMNS, number_names("a", order))
    return columns


@FAMILIES.declare("pssm-lpc", "pssm", "Li et al. 2014, PLoS One 9:e92863", _list_columns())
def compute_pssm_lpc(proteins: Proteins) -> Array:
    """Linear predictive coding of the profile.

    For each column of `x = 1 / (1 + exp(−P))` and each order p from 3 to 10, the p coefficients that best predict
    `x[i]` as `Σ a[k] x[i−k]`, by the autocorrelation method.
    """
    lags = np.arange(ORDERS[-1] + 1)
    signal = _SIGMOID[(get_log_odds(proteins) + 128).astype(np.intp)]
    term_counts = np.maximum(proteins.lengths[:, None, None] - lags, 0)
    autocorrelation = compute_lagged_means(proteins.offsets, signal, lags) * term_counts
    predictors = solve_levinson_durbin(np.ascontiguousarray(autocorrelation.transpose(2, 0, 1)))
    return concatenate_features(*(predictors[order].transpose(1, 2, 0) for order in ORDERS))
