"""Segmented distribution and auto covariance of a PSSM or of predicted secondary structure (Dehzangi et al. 2014)."""

from itertools import product

import numpy as np

from foldline.features.arrays import Array, concatenate_features, divide_or_zero
from foldline.features.column_names import combine_names, number_names
from foldline.features.declarations import FamilyGroup, create_lag_parameter
from foldline.features.series import (
    average_columns,
    compute_lagged_means,
    get_log_odds,
    get_protein_indices,
    get_ss_probabilities,
)
from foldline.schemas.alphabets import PSSM_COLUMNS, SS3
from foldline.schemas.families import Parameter
from foldline.schemas.proteins import Proteins

FAMILIES = FamilyGroup()
REFERENCE = "Dehzangi et al. 2014, BMC Genomics 15(Suppl 1):S2"
DISTANCE_FACTOR = create_lag_parameter(4, "the distance factor: the maximum lag")
DISTRIBUTION_FACTOR = Parameter(25, "the distribution factor, in percent", choices=(1, 2, 5, 10, 25, 50))
COVARIANCE_SEGMENT_PERCENT = 25


def _subtract_minimum(proteins: Proteins) -> tuple[Array, Array]:
    """Return min-max scaling as a numerator and a per-protein denominator: integers keep ties at the cuts exact."""
    scores = get_log_odds(proteins)
    starts = proteins.offsets[:-1] * len(PSSM_COLUMNS)
    minima = np.minimum.reduceat(scores.ravel(), starts)
    maxima = np.maximum.reduceat(scores.ravel(), starts)
    scores -= np.repeat(minima, proteins.lengths)[:, None]
    return scores, (maxima - minima)[:, None]


def count_consensus(proteins: Proteins, values: Array) -> Array:
    """Count the rows at which each column has the maximum. A tie goes to the first column.

    Parameters
    ----------
    proteins
        The chains.
    values
        Residues × columns.

    Returns
    -------
    numpy.ndarray
        Proteins × columns.
    """
    column_count = values.shape[1]
    bins = get_protein_indices(proteins) * column_count + values.argmax(axis=1)
    return np.bincount(bins, minlength=len(proteins) * column_count).reshape(-1, column_count)


def _find_segment_lengths(proteins: Proteins, values: Array, percent: int) -> Array:
    from foldline.features import kernels

    segment_lengths = np.zeros((len(proteins), values.shape[1], 2, 50 // percent), np.int64)
    kernels.find_segment_lengths(values, proteins.offsets, percent, segment_lengths)
    return segment_lengths


def _compute_chain_covariances(proteins: Proteins, values: Array, max_lag: int) -> Array:
    return compute_lagged_means(proteins.offsets, values, range(1, max_lag + 1), centered=True)


def _compute_all_covariances(proteins: Proteins, values: Array, max_lag: int) -> Array:
    from foldline.features import kernels

    segment_lengths = _find_segment_lengths(proteins, values, COVARIANCE_SEGMENT_PERCENT)
    segment_covariances = np.zeros((*segment_lengths.shape, max_lag))
    kernels.compute_segment_covariances(values, proteins.offsets, segment_lengths, segment_covariances)
    blocks = [
        segment_covariances.reshape(len(proteins), values.shape[1], -1),
        _compute_chain_covariances(proteins, values, max_lag),
    ]
    return concatenate_features(np.concatenate(blocks, axis=2))


def _list_segment_names(percent: int) -> list[str]:
    return [f"{end}{multiple}" for end, multiple in product(("first", "last"), range(percent, 51, percent))]


def _list_covariance_columns(letters: str, k: int) -> list[str]:
    return combine_names(letters, [*_list_segment_names(COVARIANCE_SEGMENT_PERCENT), "whole"], number_names("lag", k))


@FAMILIES.declare("pssm-aao", "pssm", REFERENCE, PSSM_COLUMNS)
def compute_pssm_aao(proteins: Proteins) -> Array:
    """Residue counts of the profile's consensus.

    The number of rows whose highest score is in column j. A tie goes to the first column.
    """
    return count_consensus(proteins, get_log_odds(proteins))


@FAMILIES.declare("pssm-aac", "pssm", REFERENCE, PSSM_COLUMNS)
def compute_pssm_aac(proteins: Proteins) -> Array:
    """Column means of the min-max scaled profile.

    The mean of `N[i,j] = (P[i,j] − min P) / (max P − min P)` over i.
    """
    scores, score_range = _subtract_minimum(proteins)
    return divide_or_zero(average_columns(proteins, scores), score_range)


@FAMILIES.declare(
    "pssm-sd", "pssm", REFERENCE, lambda f: combine_names(PSSM_COLUMNS, _list_segment_names(f)), f=DISTRIBUTION_FACTOR
)
def compute_pssm_sd(proteins: Proteins, f: int) -> Array:
    """Segmented distribution of the profile.

    From each end, the maximum number of rows whose sum of `N[i,j]` (see `pssm-aac`) is at most f%, 2f%, ... 50% of
    the column's.
    """
    return _find_segment_lengths(proteins, _subtract_minimum(proteins)[0], f)


@FAMILIES.declare("pssm-sac", "pssm", REFERENCE, lambda k: _list_covariance_columns(PSSM_COLUMNS, k), k=DISTANCE_FACTOR)
def compute_pssm_sac(proteins: Proteins, k: int) -> Array:
    """Segmented auto covariance of the profile.

    The mean of `(N[i,j] − m[j]) (N[i+d,j] − m[j])`, where `m[j]` is the whole column's mean, over each of the four
    segments of `pssm-sd:f=25` and over the whole chain.
    """
    scores, score_range = _subtract_minimum(proteins)
    return divide_or_zero(_compute_all_covariances(proteins, scores, k), score_range**2)


FAMILIES.declare_concatenation(
    "pssm-s",
    "All segmented features of the profile.",
    REFERENCE,
    aao="pssm-aao",
    aac="pssm-aac",
    sd="pssm-sd",
    sac="pssm-sac",
)


@FAMILIES.declare(
    "aac-pssm-ac",
    "pssm",
    "Liu et al. 2012, Amino Acids 42:2243",
    lambda k: combine_names(["mean"], PSSM_COLUMNS) + combine_names(PSSM_COLUMNS, number_names("lag", k)),
    k=create_lag_parameter(9, DISTANCE_FACTOR.help),
)
def compute_aac_pssm_ac(proteins: Proteins, k: int) -> Array:
    """Means and auto covariance of the scaled profile.

    `pssm-aac`, then the whole-chain terms of `pssm-sac`.
    """
    scores, score_range = _subtract_minimum(proteins)
    covariances = concatenate_features(_compute_chain_covariances(proteins, scores, k))
    return concatenate_features(
        divide_or_zero(average_columns(proteins, scores), score_range), divide_or_zero(covariances, score_range**2)
    )


@FAMILIES.declare("spine-sseo", "ss", REFERENCE, SS3)
def compute_spine_sseo(proteins: Proteins) -> Array:
    """Counts of predicted helix, strand and coil residues.

    The number of residues whose most probable state is j. A tie goes to the first of H, E and C.
    """
    return count_consensus(proteins, get_ss_probabilities(proteins))


@FAMILIES.declare("spine-ssec", "ss", REFERENCE, SS3)
def compute_spine_ssec(proteins: Proteins) -> Array:
    """Mean probabilities of helix, strand and coil.

    The mean of `S[i,j]` over i.
    """
    return average_columns(proteins, get_ss_probabilities(proteins))


@FAMILIES.declare(
    "spine-sd", "ss", REFERENCE, lambda f: combine_names(SS3, _list_segment_names(f)), f=DISTRIBUTION_FACTOR
)
def compute_spine_sd(proteins: Proteins, f: int) -> Array:
    """Segmented distribution of predicted structure.

    As `pssm-sd`, on `S`. A state of probability 0 throughout gives L.
    """
    return _find_segment_lengths(proteins, get_ss_probabilities(proteins), f)


@FAMILIES.declare("spine-sac", "ss", REFERENCE, lambda k: _list_covariance_columns(SS3, k), k=DISTANCE_FACTOR)
def compute_spine_sac(proteins: Proteins, k: int) -> Array:
    """Segmented auto covariance of predicted structure.

    As `pssm-sac`, on `S`.
    """
    return _compute_all_covariances(proteins, get_ss_probabilities(proteins), k)


FAMILIES.declare_concatenation(
    "spine-s",
    "All segmented features of predicted structure.",
    REFERENCE,
    sseo="spine-sseo",
    ssec="spine-ssec",
    sd="spine-sd",
    sac="spine-sac",
)
