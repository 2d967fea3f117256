"""The 21 descriptors of a PSSM that POSSUM collects (Wang et al. 2017), in its column order."""

import numpy as np

from foldline.features.arrays import Array, concatenate_features, divide_or_zero
from foldline.features.column_names import combine_names, number_names
from foldline.features.declarations import FamilyGroup, create_lag_parameter
from foldline.features.properties import get_group_indices
from foldline.features.series import (
    average_columns,
    compute_lagged_means,
    get_log_odds,
    get_protein_indices,
    list_column_pairs,
    require_input,
    sum_by_group,
    sum_columns,
)
from foldline.schemas.alphabets import AMINO_ACIDS, PSSM_COLUMNS
from foldline.schemas.families import Parameter
from foldline.schemas.proteins import Proteins

FAMILIES = FamilyGroup()
COLUMN_COUNT = len(PSSM_COLUMNS)
COLUMN_PAIRS = list_column_pairs(COLUMN_COUNT)
CROSS_PAIRS = [(x, y) for x, y in COLUMN_PAIRS if x != y]
PAIR_NAMES = combine_names(PSSM_COLUMNS, PSSM_COLUMNS)
REDUCED_ALPHABET = ("FWY", "LM", "IV", "AST", "NH", "QED", "RK", "C", "G", "P")
SIGNS = ("positive", "negative")
BLOCK_COUNT = 20

LIU_2010 = "Liu et al. 2010, Biochimie 92:1330"
ZHANG_2012 = "Zhang et al. 2012, J Biomol Struct Dyn 29:1138"
ZHANG_2014 = "Zhang et al. 2014, J Theor Biol 355:105"
ZAHIRI_2013 = "Zahiri et al. 2013, Genomics 102:237"
JEONG_2011 = "Jeong et al. 2011, IEEE/ACM Trans Comput Biol Bioinform 8:456"
DONG_2009 = "Dong et al. 2009, Bioinformatics 25:2655"

_COLUMN_BY_CODE = np.array([*(PSSM_COLUMNS.index(letter) for letter in AMINO_ACIDS), COLUMN_COUNT])


def _get_percentages(proteins: Proteins) -> Array:
    return require_input(proteins.percentages, "a PSSM's percentages")


def _sum_by_residue(proteins: Proteins, values: Array) -> Array:
    """Sum each protein's rows by the amino acid at their position."""
    group_count = COLUMN_COUNT + 1  # the last is for unknown residues
    groups = get_protein_indices(proteins) * group_count + _COLUMN_BY_CODE[proteins.codes]
    sums = sum_by_group(values, groups, len(proteins) * group_count)
    return concatenate_features(sums.reshape(len(proteins), group_count, COLUMN_COUNT)[:, :COLUMN_COUNT])


def _standardize_rows(proteins: Proteins) -> Array:
    """Return the log-odds with each row standardized to mean 0 and variance 1."""
    scores = get_log_odds(proteins)
    scores -= scores.mean(axis=1, keepdims=True)
    return divide_or_zero(scores, np.sqrt(np.square(scores).mean(axis=1, keepdims=True)))


@FAMILIES.declare("aac-pssm", "pssm", LIU_2010, PSSM_COLUMNS)
def compute_aac_pssm(proteins: Proteins) -> Array:
    """Column means of the profile.

    The mean of `P[i,j]` over i.
    """
    return average_columns(proteins, get_log_odds(proteins))


@FAMILIES.declare("d-fpssm", "pssm", ZAHIRI_2013, PSSM_COLUMNS)
def compute_d_fpssm(proteins: Proteins) -> Array:
    """Scaled column sums of the positive scores.

    `(s[j] − min s) / (L max s)`, where `s[j]` is the sum of column j's positive scores.
    """
    sums = sum_columns(proteins, np.maximum(get_log_odds(proteins), 0))
    return divide_or_zero(
        sums - sums.min(axis=1, keepdims=True), sums.max(axis=1, keepdims=True) * proteins.lengths[:, None]
    )


@FAMILIES.declare(
    "smoothed-pssm",
    "pssm",
    "Cheng et al. 2008, BMC Bioinformatics 9(Suppl 12):S6",
    lambda window, rows: combine_names(number_names("row", rows), PSSM_COLUMNS),
    window=Parameter(7, "the rows in each sum", choices=range(1, 22, 2)),
    rows=Parameter(50, "the positions to keep", bounds=(1, 1000)),
)
def compute_smoothed_pssm(proteins: Proteins, window: int, rows: int) -> Array:
    """The first rows of the smoothed profile.

    For each of the first `rows` positions, the sum of the `window` rows centered on it. Positions past the end give 0.
    """
    cumulative_sums = np.vstack([np.zeros(COLUMN_COUNT), np.cumsum(get_log_odds(proteins), axis=0)])
    chain_starts = proteins.offsets[:-1, None]
    chain_stops = proteins.offsets[1:, None]
    centers = chain_starts + np.arange(rows)
    window_starts = np.clip(centers - window // 2, chain_starts, chain_stops)
    window_stops = np.clip(centers + window // 2 + 1, chain_starts, chain_stops)
    window_starts = np.where(centers < chain_stops, window_starts, window_stops)
    return np.asarray(cumulative_sums[window_stops] - cumulative_sums[window_starts])


@FAMILIES.declare("ab-pssm", "pssm", JEONG_2011, combine_names(number_names("block", BLOCK_COUNT), PSSM_COLUMNS))
def compute_ab_pssm(proteins: Proteins) -> Array:
    """Column means of 20 blocks of rows.

    19 blocks of `⌊L/20⌋` rows, and one of the rest. Under 20 residues, the first 19 are empty and give 0.
    """
    sizes = np.repeat(proteins.lengths[:, None] // BLOCK_COUNT, BLOCK_COUNT, axis=1)
    sizes[:, -1] += proteins.lengths % BLOCK_COUNT
    sums = sum_by_group(get_log_odds(proteins), np.repeat(np.arange(sizes.size), sizes.ravel()), sizes.size)
    return divide_or_zero(sums, sizes.reshape(-1, 1))


@FAMILIES.declare("pssm-composition", "pssm", "Zou et al. 2013, Bioinformatics 29:3135", PAIR_NAMES)
def compute_pssm_composition(proteins: Proteins) -> Array:
    """The profile's rows, summed by residue.

    For each amino acid, the sum of the rows where the chain has it, divided by L.
    """
    return divide_or_zero(_sum_by_residue(proteins, get_log_odds(proteins)), proteins.lengths[:, None])


@FAMILIES.declare("rpm-pssm", "pssm", JEONG_2011, PAIR_NAMES)
def compute_rpm_pssm(proteins: Proteins) -> Array:
    """Positive scores, summed by residue.

    As `pssm-composition`, with negative scores set to 0.
    """
    return divide_or_zero(_sum_by_residue(proteins, np.maximum(get_log_odds(proteins), 0)), proteins.lengths[:, None])


@FAMILIES.declare("s-fpssm", "pssm", ZAHIRI_2013, PAIR_NAMES)
def compute_s_fpssm(proteins: Proteins) -> Array:
    """Filtered scores, summed by residue.

    For each amino acid, the sum of the rows where the chain has it, with scores below 0 or above 7 set to 0.
    """
    scores = get_log_odds(proteins)
    return _sum_by_residue(proteins, scores * ((scores > 0) & (scores <= 7)))


@FAMILIES.declare("dpc-pssm", "pssm", LIU_2010, PAIR_NAMES)
def compute_dpc_pssm(proteins: Proteins) -> Array:
    """Products of adjacent rows.

    The mean of `P[i,j] P[i+1,k]` over i.
    """
    return compute_lagged_means(proteins.offsets, get_log_odds(proteins), [1], pairs=COLUMN_PAIRS)


@FAMILIES.declare(
    "k-separated-bigrams-pssm",
    "pssm",
    "Saini et al. 2016, J Softw 11:756",
    PAIR_NAMES,
    k=create_lag_parameter(1, "the lag"),
)
def compute_k_separated_bigrams_pssm(proteins: Proteins, k: int) -> Array:
    """Bigrams of the profile's probabilities.

    `Σ Q[i,a] Q[i+k,b]` over i.
    """
    means = compute_lagged_means(proteins.offsets, _get_percentages(proteins), [k], pairs=COLUMN_PAIRS)
    return np.asarray(means * np.maximum(proteins.lengths - k, 0)[:, None, None] / 100**2)


@FAMILIES.declare(
    "tri-gram-pssm",
    "pssm",
    "Paliwal et al. 2014, IEEE Trans Nanobioscience 13:44",
    combine_names(PAIR_NAMES, PSSM_COLUMNS),
)
def compute_tri_gram_pssm(proteins: Proteins) -> Array:
    """Trigrams of the profile's probabilities.

    `Σ Q[i,a] Q[i+1,b] Q[i+2,c]` over i.
    """
    from foldline.features import kernels

    sums = np.zeros((len(proteins), COLUMN_COUNT, COLUMN_COUNT**2))
    kernels.sum_trigrams(_get_percentages(proteins), proteins.offsets, sums)
    sums /= 100**3
    return sums


@FAMILIES.declare("eedp", "pssm", ZHANG_2014, PAIR_NAMES)
def compute_eedp(proteins: Proteins) -> Array:
    """Evolutionary differences between pairs of columns.

    The mean of `((P[i,j] − P[i+2,k]) / 2)²` over i.
    """
    return compute_lagged_means(proteins.offsets, get_log_odds(proteins), [2], pairs=COLUMN_PAIRS, differences=True) / 4


@FAMILIES.declare("tpc", "pssm", ZHANG_2012, PAIR_NAMES)
def compute_tpc(proteins: Proteins) -> Array:
    """Transition probability composition of the profile.

    `dpc-pssm[j,k]`, divided by its sum over j.
    """
    means = compute_dpc_pssm(proteins).reshape(-1, COLUMN_COUNT, COLUMN_COUNT)
    sums = np.rint(means * (proteins.lengths - 1)[:, None, None])  # integers, so that a total of 0 is exact
    return divide_or_zero(sums, sums.sum(axis=1, keepdims=True))


@FAMILIES.declare("edp", "pssm", ZHANG_2014, PSSM_COLUMNS)
def compute_edp(proteins: Proteins) -> Array:
    """Evolutionary differences by column.

    The mean of `eedp[j,k]` over j.
    """
    return np.asarray(compute_eedp(proteins).reshape(-1, COLUMN_COUNT, COLUMN_COUNT).mean(axis=1))


@FAMILIES.declare(
    "rpssm",
    "pssm",
    "Ding et al. 2014, Biochimie 97:60",
    combine_names(REDUCED_ALPHABET, REDUCED_ALPHABET) + combine_names(["variance"], REDUCED_ALPHABET),
)
def compute_rpssm(proteins: Proteins) -> Array:
    """Differences and variances of the profile, reduced to 10 columns.

    R averages the columns of FWY, LM, IV, AST, NH, QED, RK, C, G and P. The mean of `(R[i,j] − R[i+1,k])² / 2` over i,
    then each column's variance.
    """
    group_indices = get_group_indices(REDUCED_ALPHABET)[[AMINO_ACIDS.index(letter) for letter in PSSM_COLUMNS]]
    membership = np.eye(len(REDUCED_ALPHABET))[group_indices]
    reduced = get_log_odds(proteins) @ membership / membership.sum(axis=0)  # integer sums, exact in any order
    mean_squares = compute_lagged_means(
        proteins.offsets, reduced, [1], pairs=list_column_pairs(len(REDUCED_ALPHABET)), differences=True
    )
    return concatenate_features(mean_squares / 2, compute_lagged_means(proteins.offsets, reduced, [0], centered=True))


@FAMILIES.declare(
    "pse-pssm",
    "pssm",
    "Chou and Shen 2007, Biochem Biophys Res Commun 360:339",
    combine_names(["mean", "step"], PSSM_COLUMNS),
    lag=create_lag_parameter(1, "ξ, the lag"),
)
def compute_pse_pssm(proteins: Proteins, lag: int) -> Array:
    """Pseudo PSSM.

    Z is P with each row standardized. The means of `Z[i,j]` and of `(Z[i,j] − Z[i+lag,j])²` over i.
    """
    scores = _standardize_rows(proteins)
    return concatenate_features(
        average_columns(proteins, scores), compute_lagged_means(proteins.offsets, scores, [lag], differences=True)
    )


@FAMILIES.declare(
    "dp-pssm",
    "pssm",
    "Juan et al. 2009, CISIS, p. 836",
    lambda lag: combine_names(PSSM_COLUMNS, SIGNS) + combine_names(PSSM_COLUMNS, number_names("lag", lag), SIGNS),
    lag=create_lag_parameter(5, "α, the maximum lag"),
)
def compute_dp_pssm(proteins: Proteins, lag: int) -> Array:
    """Directional properties of the profile.

    The means of `Z[i,j]` (see `pse-pssm`) where it is at least 0 and where it is below; then the means of
    `(Z[i,j] − Z[i+d,j])²`, split in the same way by the difference's sign.
    """
    from foldline.features import kernels

    scores = _standardize_rows(proteins)
    positive_counts = sum_columns(proteins, scores >= 0)
    positive = divide_or_zero(sum_columns(proteins, np.maximum(scores, 0)), positive_counts)
    negative = divide_or_zero(sum_columns(proteins, np.minimum(scores, 0)), proteins.lengths[:, None] - positive_counts)
    mean_squares = np.zeros((len(proteins), COLUMN_COUNT, lag, len(SIGNS)))
    kernels.average_signed_differences(scores, proteins.offsets, mean_squares)
    return concatenate_features(np.stack([positive, negative], axis=2), mean_squares)


@FAMILIES.declare(
    "pssm-ac",
    "pssm",
    DONG_2009,
    lambda lag: combine_names(number_names("lag", lag), PSSM_COLUMNS),
    lag=create_lag_parameter(10),
)
def compute_pssm_ac(proteins: Proteins, lag: int) -> Array:
    """Auto covariance of the profile.

    The mean of `(P[i,j] − m[j]) (P[i+d,j] − m[j])` over i, where `m[j]` is the column's mean.
    """
    return compute_lagged_means(proteins.offsets, get_log_odds(proteins), range(1, lag + 1), centered=True).transpose(
        0, 2, 1
    )


@FAMILIES.declare(
    "pssm-cc",
    "pssm",
    DONG_2009,
    lambda lag: combine_names(number_names("lag", lag), [PAIR_NAMES[COLUMN_COUNT * x + y] for x, y in CROSS_PAIRS]),
    lag=create_lag_parameter(10),
)
def compute_pssm_cc(proteins: Proteins, lag: int) -> Array:
    """Cross covariance of the profile.

    The mean of `(P[i,j] − m[j]) (P[i+d,k] − m[k])` over i, for j ≠ k.
    """
    means = compute_lagged_means(
        proteins.offsets, get_log_odds(proteins), range(1, lag + 1), pairs=CROSS_PAIRS, centered=True
    )
    return means.transpose(0, 2, 1)


FAMILIES.declare_concatenation(
    "aadp-pssm", "Column means and products of adjacent rows.", LIU_2010, aac="aac-pssm", dpc="dpc-pssm"
)
FAMILIES.declare_concatenation(
    "aatp", "Column means and transition probabilities.", ZHANG_2012, aac="aac-pssm", tpc="tpc"
)
FAMILIES.declare_concatenation(
    "medp", "Evolutionary differences by column and by pair.", ZHANG_2014, edp="edp", eedp="eedp"
)
