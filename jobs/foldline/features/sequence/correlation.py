"""Correlations of residue properties along the chain: autocorrelations and pseudo amino-acid compositions."""

from typing import Any

import numpy as np

from foldline.features.arrays import Array, concatenate_features, divide_or_zero
from foldline.features.column_names import combine_names, number_names
from foldline.features.declarations import FamilyGroup, create_lag_parameter
from foldline.features.properties import load_scales, load_squared_distances, standardize_scales
from foldline.features.sequence.composition import compute_aac
from foldline.features.series import compute_lagged_means
from foldline.schemas.alphabets import AMINO_ACIDS, PSSM_COLUMNS
from foldline.schemas.families import Parameter
from foldline.schemas.proteins import Proteins

FAMILIES = FamilyGroup()
AAINDEX_ACCESSIONS = (
    "CIDH920105",
    "BHAR880101",
    "CHAM820101",
    "CHAM820102",
    "CHOC760101",
    "BIGC670101",
    "CHAM810101",
    "DAYM780201",
)
AMPHIPHILIC_SCALES = ("hydrophobicity", "hydrophilicity")
DISTANCE_NAMES = ("schneider", "grantham")
LAG = create_lag_parameter(30)
CORRELATION_TIERS = create_lag_parameter(30, "λ, the maximum lag")
PSSM_ORDER = [AMINO_ACIDS.index(letter) for letter in PSSM_COLUMNS]
_MIN_VARIANCE = 1e-20  # above the rounding error that centering leaves in a constant series


def _create_weight_parameter(default: float) -> Parameter:
    return Parameter(default, "the weight of the lag terms", bounds=(0, 10))


def _average_by_lag(proteins: Proteins, table: Array, max_lag: int, min_lag: int = 1, **options: Any) -> Array:
    return compute_lagged_means(proteins.offsets, table, range(min_lag, max_lag + 1), rows=proteins.codes, **options)


def _divide_by_variance(values: Array, variances: Array) -> Array:
    return divide_or_zero(values, np.where(variances > _MIN_VARIANCE, variances, 0))


def compute_moreau_broto(proteins: Proteins, table: Array, lag: int) -> Array:
    """Compute the normalized Moreau-Broto autocorrelation of any scales.

    Parameters
    ----------
    proteins
        The chains.
    table
        Residue codes × scales, which are standardized first.
    lag
        The maximum lag.

    Returns
    -------
    numpy.ndarray
        Proteins × scales × lags.
    """
    return _average_by_lag(proteins, standardize_scales(table), lag)


def compute_moran_indices(proteins: Proteins, table: Array, lag: int) -> Array:
    """Compute the Moran autocorrelation of any scales.

    Parameters
    ----------
    proteins
        The chains.
    table
        Residue codes × scales, which are standardized first.
    lag
        The maximum lag.

    Returns
    -------
    numpy.ndarray
        Proteins × scales × lags.
    """
    covariances = _average_by_lag(proteins, standardize_scales(table), lag, min_lag=0, centered=True)
    return _divide_by_variance(covariances[:, :, 1:], covariances[:, :, :1])


def compute_geary_indices(proteins: Proteins, table: Array, lag: int) -> Array:
    """Compute the Geary autocorrelation of any scales.

    Parameters
    ----------
    proteins
        The chains.
    table
        Residue codes × scales, which are standardized first.
    lag
        The maximum lag.

    Returns
    -------
    numpy.ndarray
        Proteins × scales × lags.
    """
    table = standardize_scales(table)
    lengths = proteins.lengths[:, None, None]
    mean_squares = _average_by_lag(proteins, table, lag, differences=True) * ((lengths - 1) / (2 * lengths))
    return _divide_by_variance(mean_squares, _average_by_lag(proteins, table, 0, min_lag=0, centered=True))


def compute_amphiphilic_terms(proteins: Proteins, table: Array, lag: int) -> Array:
    """Compute the lag terms of the amphiphilic pseudo composition.

    Parameters
    ----------
    proteins
        The chains.
    table
        Residue codes × scales, which are standardized first.
    lag
        The maximum lag.

    Returns
    -------
    numpy.ndarray
        Proteins × (lags × scales).
    """
    return concatenate_features(compute_moreau_broto(proteins, table, lag).transpose(0, 2, 1))


def compute_coupling_numbers(proteins: Proteins, lag: int) -> Array:
    """Sum the squared physicochemical distances between residues at each lag.

    Parameters
    ----------
    proteins
        The chains.
    lag
        The maximum lag.

    Returns
    -------
    numpy.ndarray
        Proteins × ``DISTANCE_NAMES`` × lags.
    """
    from foldline.features import kernels

    sums = np.zeros((len(proteins), len(DISTANCE_NAMES), lag))
    schneider = load_squared_distances("schneider-wrede")
    grantham = load_squared_distances("grantham")
    kernels.sum_couplings(schneider, grantham, proteins.codes, proteins.offsets, sums)
    return sums


def compute_pseudo_composition(fractions: Array, terms: Array, weight: float) -> Array:
    """Combine a composition with sequence-order terms in Chou's form.

    Parameters
    ----------
    fractions
        Proteins × 20 amino-acid fractions.
    terms
        Proteins × lag terms.
    weight
        The weight of the lag terms.

    Returns
    -------
    numpy.ndarray
        The fractions and then the weighted terms, normalized to sum to 1.
    """
    return divide_or_zero(np.hstack([fractions, weight * terms]), 1 + weight * terms.sum(axis=1, keepdims=True))


def _list_autocorrelation_columns(lag: int) -> list[str]:
    return combine_names(AAINDEX_ACCESSIONS, number_names("lag", lag))


@FAMILIES.declare("moran", "sequence", "Horne 1988, Biopolymers 27:451", _list_autocorrelation_columns, lag=LAG)
def compute_moran(proteins: Proteins, lag: int) -> Array:
    """Moran autocorrelation of 8 AAindex scales.

    The mean of `(x[i] − m) (x[i+d] − m)`, divided by the mean of `(x[i] − m)²`, where m is the chain's mean of x.
    """
    return compute_moran_indices(proteins, load_scales(AAINDEX_ACCESSIONS), lag)


@FAMILIES.declare(
    "geary", "sequence", "Sokal and Thomson 2006, Am J Phys Anthropol 129:121", _list_autocorrelation_columns, lag=LAG
)
def compute_geary(proteins: Proteins, lag: int) -> Array:
    """Geary autocorrelation of 8 AAindex scales.

    Half the mean of `(x[i] − x[i+d])²`, divided by `Σ (x[i] − m)² / (L − 1)`.
    """
    return compute_geary_indices(proteins, load_scales(AAINDEX_ACCESSIONS), lag)


@FAMILIES.declare(
    "nmbroto", "sequence", "Feng and Zhang 2000, J Protein Chem 19:269", _list_autocorrelation_columns, lag=LAG
)
def compute_nmbroto(proteins: Proteins, lag: int) -> Array:
    """Normalized Moreau-Broto autocorrelation of 8 AAindex scales.

    The mean of `x[i] x[i+d]`.
    """
    return compute_moreau_broto(proteins, load_scales(AAINDEX_ACCESSIONS), lag)


@FAMILIES.declare(
    "socnumber",
    "sequence",
    "Chou 2000, Biochem Biophys Res Commun 278:477",
    lambda lag: combine_names(DISTANCE_NAMES, number_names("lag", lag)),
    lag=LAG,
)
def compute_socnumber(proteins: Proteins, lag: int) -> Array:
    """Sequence-order coupling numbers.

    The mean squared distance from residue i to residue i + d, by Schneider and Wrede's matrix and by Grantham's.
    """
    pair_counts = np.maximum(proteins.lengths[:, None, None] - np.arange(1, lag + 1), 1)
    return np.asarray(compute_coupling_numbers(proteins, lag) / pair_counts)


@FAMILIES.declare(
    "qsorder",
    "sequence",
    "Chou 2000, as defined by Li et al. 2006, Nucleic Acids Res 34:W32",
    lambda lag, weight: (
        combine_names(DISTANCE_NAMES, PSSM_COLUMNS) + combine_names(DISTANCE_NAMES, number_names("lag", lag))
    ),
    lag=LAG,
    weight=_create_weight_parameter(0.1),
)
def compute_qsorder(proteins: Proteins, lag: int, weight: float) -> Array:
    """Quasi-sequence order.

    For each distance matrix, `aac` and `w τ[d]`, divided by `1 + w Σ τ`, where `τ[d]` is the sum of the squared
    distances from residue i to residue i + d.
    """
    fractions = compute_aac(proteins)[:, PSSM_ORDER]
    couplings_by_matrix = compute_coupling_numbers(proteins, lag).swapaxes(0, 1)
    values = np.stack([compute_pseudo_composition(fractions, terms, weight) for terms in couplings_by_matrix], axis=1)
    return concatenate_features(*np.split(values, [len(AMINO_ACIDS)], axis=2))


@FAMILIES.declare(
    "paac",
    "sequence",
    "Chou 2001, Proteins 43:246",
    lambda lag, weight: [*PSSM_COLUMNS, *number_names("lag", lag)],
    lag=CORRELATION_TIERS,
    weight=_create_weight_parameter(0.05),
)
def compute_paac(proteins: Proteins, lag: int, weight: float) -> Array:
    """Pseudo amino-acid composition.

    `aac` and `w θ[d]`, divided by `1 + w Σ θ`, where `θ[d]` is the mean of `(x[i] − x[i+d])²` over i and over
    hydrophobicity, hydrophilicity and side-chain mass.
    """
    mean_squares = _average_by_lag(
        proteins, standardize_scales(load_scales([*AMPHIPHILIC_SCALES, "mass"])), lag, differences=True
    )
    return compute_pseudo_composition(compute_aac(proteins)[:, PSSM_ORDER], mean_squares.mean(axis=1), weight)


@FAMILIES.declare(
    "apaac",
    "sequence",
    "Chou 2005, Bioinformatics 21:10",
    lambda lag, weight: [*PSSM_COLUMNS, *combine_names(number_names("lag", lag), AMPHIPHILIC_SCALES)],
    lag=CORRELATION_TIERS,
    weight=_create_weight_parameter(0.05),
)
def compute_apaac(proteins: Proteins, lag: int, weight: float) -> Array:
    """Amphiphilic pseudo amino-acid composition.

    As `paac`, with two terms for each lag: the means of `x[i] x[i+d]` for hydrophobicity and for hydrophilicity.
    """
    terms = compute_amphiphilic_terms(proteins, load_scales(AMPHIPHILIC_SCALES), lag)
    return compute_pseudo_composition(compute_aac(proteins)[:, PSSM_ORDER], terms, weight)
