"""Reference implementations of every family, for one protein. Only the published tables are shared.

The reference of the family ``NAME`` is ``compute_NAME``.
"""

import math
from dataclasses import dataclass
from itertools import groupby, product

import numpy as np
from scipy.linalg import solve_toeplitz

from foldline.features.properties import load_scales, load_squared_distances
from foldline.features.sequence import ctd as ctd_tables
from foldline.features.sequence.correlation import AAINDEX_ACCESSIONS
from foldline.schemas.proteins import Proteins

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
BLAST_ORDER = "ARNDCQEGHILKMFPSTWYV"


@dataclass
class Chain:
    sequence: str
    scores: np.ndarray = None
    percentages: np.ndarray = None
    ss: np.ndarray = None

    def __len__(self):
        return len(self.sequence)


def create_batch(chains):
    types = {"scores": np.int8, "percentages": np.uint8, "ss": np.float32}
    inputs = {
        name: np.concatenate([getattr(chain, name) for chain in chains]).astype(dtype)
        for name, dtype in types.items()
        if getattr(chains[0], name) is not None
    }
    return Proteins.from_sequences([chain.sequence for chain in chains], **inputs)


def divide_or_zero(numerator, denominator):
    return numerator / denominator if denominator else 0.0


def compute_mean(values):
    values = list(values)
    return divide_or_zero(math.fsum(values), len(values))


def pair_at_lag(x, y, lag):
    return list(zip(x, y[lag:], strict=False))


def list_lags(max_lag):
    return range(1, max_lag + 1)


def compute_fractions(items, categories):
    items = [item for item in items if item in categories]
    return [divide_or_zero(items.count(category), len(items)) for category in categories]


def compute_covariance(x, y, lag, center=None):
    x_center = compute_mean(x) if center is None else center
    y_center = compute_mean(y) if center is None else center
    return compute_mean((a - x_center) * (b - y_center) for a, b in pair_at_lag(x, y, lag))


def compute_mean_squared_difference(x, y, lag):
    return compute_mean((a - b) ** 2 for a, b in pair_at_lag(x, y, lag))


# Sequences


def get_scale_values(chain, scale, standardized=True):
    values = load_scales([scale])[:20, 0]
    if standardized:
        values = (values - values.mean()) / values.std()
    return [values[AMINO_ACIDS.index(letter)] if letter in AMINO_ACIDS else values.mean() for letter in chain.sequence]


def list_standard_pairs(chain, lag):
    return [a + b for a, b in pair_at_lag(chain.sequence, chain.sequence, lag) if a in AMINO_ACIDS and b in AMINO_ACIDS]


def compute_aac(chain, order=AMINO_ACIDS):
    return compute_fractions(chain.sequence, list(order))


def compute_dpc(chain, lag=1):
    return compute_fractions(list_standard_pairs(chain, lag), [a + b for a in AMINO_ACIDS for b in AMINO_ACIDS])


def compute_cksaap(chain, gap):
    return [value for k in range(gap + 1) for value in compute_dpc(chain, k + 1)]


def compute_dde(chain):
    code = "FFLLSSSSYY**CC*WLLLLPPPPHHQQRRRRIIIMTTTTNNKKSSRRVVVVAAAADDEEGGGG"
    expected = [code.count(a) / 61 * code.count(b) / 61 for a in AMINO_ACIDS for b in AMINO_ACIDS]
    n = len(list_standard_pairs(chain, 1))
    return [
        divide_or_zero(fraction - e, math.sqrt(divide_or_zero(e * (1 - e), n)))
        for fraction, e in zip(compute_dpc(chain), expected, strict=True)
    ]


def get_groups(chain, groups):
    return [next((n for n, group in enumerate(groups.split()) if letter in group), None) for letter in chain.sequence]


def compute_gaac(chain):
    return compute_fractions(get_groups(chain, "GAVLMI FYW KRH DE STCPNQ"), range(5))


def compute_ctriad(chain):
    groups = get_groups(chain, "AGV ILFP YMTS HNQW RK DE C")
    triads = list(zip(groups, groups[1:], groups[2:], strict=False))
    counts = [triads.count(triad) for triad in product(range(7), repeat=3)]
    min_count = min(counts)
    max_count = max(counts)
    return [divide_or_zero(count - min_count, max_count) for count in counts]


def compute_ctdc(chain, properties=ctd_tables.PROPERTIES):
    return [
        fraction
        for name in properties
        for fraction in compute_fractions(get_groups(chain, ctd_tables.PROPERTIES[name]), range(3))
    ]


def compute_ctdt(chain, properties=ctd_tables.PROPERTIES):
    values = []
    for name in properties:
        groups = get_groups(chain, ctd_tables.PROPERTIES[name])
        pairs = [set(pair) for pair in pair_at_lag(groups, groups, 1) if None not in pair]
        values += [divide_or_zero(pairs.count(category), len(pairs)) for category in ({0, 1}, {0, 2}, {1, 2})]
    return values


def compute_ctdd(chain, properties=ctd_tables.PROPERTIES):
    values = []
    for name, group in product(properties, range(3)):
        indices = [
            i + 1
            for i, residue_group in enumerate(get_groups(chain, ctd_tables.PROPERTIES[name]))
            if residue_group == group
        ]
        ranks = [max(1, math.floor(q * len(indices))) for q in (0, 0.25, 0.5, 0.75, 1)]
        values += [100 * indices[rank - 1] / len(chain) if indices else 0 for rank in ranks]
    return values


def compute_variance(x):
    return compute_covariance(x, x, 0) if max(x) - min(x) > 1e-12 else 0


def compute_nmbroto(chain, lag, indices=AAINDEX_ACCESSIONS):
    return [
        compute_covariance(x, x, d, center=0)
        for x in (get_scale_values(chain, name) for name in indices)
        for d in list_lags(lag)
    ]


def compute_moran(chain, lag, indices=AAINDEX_ACCESSIONS):
    return [
        divide_or_zero(compute_covariance(x, x, d), compute_variance(x))
        for x in (get_scale_values(chain, name) for name in indices)
        for d in list_lags(lag)
    ]


def compute_geary(chain, lag, indices=AAINDEX_ACCESSIONS):
    return [
        divide_or_zero(
            compute_mean_squared_difference(x, x, d) / 2, divide_or_zero(compute_variance(x) * len(x), len(x) - 1)
        )
        for x in (get_scale_values(chain, name) for name in indices)
        for d in list_lags(lag)
    ]


def compute_couplings(chain, matrix, lag):
    table = load_squared_distances(matrix)[:20, :20]
    indices = [AMINO_ACIDS.index(letter) if letter in AMINO_ACIDS else slice(None) for letter in chain.sequence]
    return [sum(table[a, b].mean() for a, b in pair_at_lag(indices, indices, d)) for d in list_lags(lag)]


def compute_socnumber(chain, lag):
    sums = [compute_couplings(chain, matrix, lag) for matrix in ("schneider-wrede", "grantham")]
    return [divide_or_zero(tau[d - 1], len(chain) - d) for tau in sums for d in list_lags(lag)]


def compute_pseudo_composition(chain, terms, weight, order=BLAST_ORDER):
    return [
        divide_or_zero(value, 1 + weight * sum(terms))
        for value in [*compute_aac(chain, order), *(weight * term for term in terms)]
    ]


def compute_qsorder(chain, lag, weight):
    schneider, grantham = (
        compute_pseudo_composition(chain, compute_couplings(chain, matrix, lag), weight)
        for matrix in ("schneider-wrede", "grantham")
    )
    return schneider[:20] + grantham[:20] + schneider[20:] + grantham[20:]


def compute_paac(chain, lag, weight):
    series = [get_scale_values(chain, name) for name in ("hydrophobicity", "hydrophilicity", "mass")]
    return compute_pseudo_composition(
        chain, [compute_mean(compute_mean_squared_difference(x, x, d) for x in series) for d in list_lags(lag)], weight
    )


def compute_apaac(chain, lag, weight, indices=("hydrophobicity", "hydrophilicity")):
    series = [get_scale_values(chain, name) for name in indices]
    return compute_pseudo_composition(
        chain, [compute_covariance(x, x, d, center=0) for d in list_lags(lag) for x in series], weight
    )


def compute_profeat(chain):
    indices = ("hydrophilicity", "hydrophobicity", "exact_mass")
    values = [100 * fraction for fraction in compute_aac(chain) + compute_dpc(chain)]
    values += (
        compute_nmbroto(chain, 30, indices) + compute_moran(chain, 30, indices) + compute_geary(chain, 30, indices)
    )
    for name in ["hydrophobicity_PRAM900101", *list(ctd_tables.PROPERTIES)[7:]]:
        values += [100 * fraction for fraction in compute_ctdc(chain, [name]) + compute_ctdt(chain, [name])]
        values += np.reshape(compute_ctdd(chain, [name]), (3, 5)).T.ravel().tolist()
    for matrix, max_distance, order in (("schneider-wrede", 1, AMINO_ACIDS), ("grantham", 215, BLAST_ORDER)):
        tau = [value / max_distance**2 for value in compute_couplings(chain, matrix, 30)]
        values += tau + compute_pseudo_composition(chain, tau, 0.1, order)
    values += compute_apaac(chain, 30, 0.05, indices[:2])
    for name in ("ANDN920101", "ARGP820101", "BEGF750101"):
        table = load_scales([name])
        values.append(sum((x - table.min()) / np.ptp(table) for x in get_scale_values(chain, name, standardized=False)))
    return values


def compute_window(chain, size):
    padded = "-" * (size // 2) + chain.sequence + "-" * size
    return [
        [letter == amino_acid for letter in padded[i : i + size] for amino_acid in AMINO_ACIDS]
        for i in range(len(chain))
    ]


# Segmented features


def get_columns(matrix):
    return np.asarray(matrix, float).T.tolist()


def scale_profile(chain):
    return get_columns((chain.scores - chain.scores.min()) / (np.ptp(chain.scores) or 1))


def get_consensus(matrix):
    return [row.index(max(row)) for row in matrix.tolist()]


def find_segment_length(x, percent):
    return max(i for i in range(len(x) + 1) if 100 * sum(x[:i]) <= percent * sum(x))


def compute_distribution(series, f):
    return [
        find_segment_length(x, percent)
        for column in series
        for x in (column, column[::-1])
        for percent in range(f, 51, f)
    ]


def compute_segmented_covariance(series, unscaled, k):
    values = []
    for x, unscaled_column in zip(series, unscaled, strict=True):
        segments = [
            x[::direction][: find_segment_length(unscaled_column[::direction], percent)]
            for direction in (1, -1)
            for percent in (25, 50)
        ]
        values += [
            compute_covariance(part, part, d, center=compute_mean(x)) for part in [*segments, x] for d in list_lags(k)
        ]
    return values


def compute_pssm_aao(chain):
    return [get_consensus(chain.scores).count(j) for j in range(20)]


def compute_pssm_aac(chain):
    return [compute_mean(x) for x in scale_profile(chain)]


def compute_pssm_sd(chain, f):
    return compute_distribution(get_columns(chain.scores - chain.scores.min()), f)


def compute_pssm_sac(chain, k):
    return compute_segmented_covariance(scale_profile(chain), get_columns(chain.scores - chain.scores.min()), k)


def compute_pssm_s(chain, f, k):
    return compute_pssm_aao(chain) + compute_pssm_aac(chain) + compute_pssm_sd(chain, f) + compute_pssm_sac(chain, k)


def compute_aac_pssm_ac(chain, k):
    return compute_pssm_aac(chain) + [compute_covariance(x, x, d) for x in scale_profile(chain) for d in list_lags(k)]


def compute_spine_sseo(chain):
    return [get_consensus(chain.ss).count(j) for j in range(3)]


def compute_spine_ssec(chain):
    return [compute_mean(x) for x in get_columns(chain.ss)]


def compute_spine_sd(chain, f):
    return compute_distribution(get_columns(chain.ss), f)


def compute_spine_sac(chain, k):
    return compute_segmented_covariance(get_columns(chain.ss), get_columns(chain.ss), k)


def compute_spine_s(chain, f, k):
    return (
        compute_spine_sseo(chain) + compute_spine_ssec(chain) + compute_spine_sd(chain, f) + compute_spine_sac(chain, k)
    )


def compute_segment_acc(chain, lag):
    values = []
    states = get_consensus(chain.ss)
    for name in ("hydrophobicity", "guo_hydrophilicity", "polarity", "surface"):
        residues = zip(states, get_scale_values(chain, name, standardized=False), strict=True)
        runs = [(state, sum(x for _, x in run)) for state, run in groupby(residues, key=lambda residue: residue[0])]
        series = [[total * (state == selected_state) for state, total in runs] for selected_state in range(3)]
        values += [compute_covariance(x, y, d) for x in series for y in series for d in list_lags(lag)]
    return values


def compute_ss_content(chain):
    states = get_consensus(chain.ss)
    return compute_fractions([state for state, _ in groupby(states)], range(3)) + compute_fractions(states, range(3))


def compute_ss_counts(chain):
    states = get_consensus(chain.ss)
    segment_states = [state for state, _ in groupby(states)]
    return [values.count(state) for values in (segment_states, states) for state in range(3)]


def compute_pssm_lpc(chain):
    series = get_columns(1 / (1 + np.exp(-chain.scores)))
    sums = [[sum(a * b for a, b in pair_at_lag(x, x, d)) for d in range(11)] for x in series]
    return [a for order in range(3, 11) for r in sums for a in solve_toeplitz(r[:order], r[1 : order + 1])]


# POSSUM


def compute_aac_pssm(chain):
    return [compute_mean(x) for x in get_columns(chain.scores)]


def compute_d_fpssm(chain):
    sums = [sum(value for value in x if value > 0) for x in get_columns(chain.scores)]
    return [divide_or_zero(total - min(sums), max(sums)) / len(chain) for total in sums]


def compute_smoothed_pssm(chain, window, rows):
    return [
        sum(x[max(i - window // 2, 0) : i + window // 2 + 1]) if i < len(chain) else 0
        for i in range(rows)
        for x in get_columns(chain.scores)
    ]


def compute_ab_pssm(chain):
    size = len(chain) // 20
    blocks = [slice(block * size, (block + 1) * size if block < 19 else None) for block in range(20)]
    return [compute_mean(x[block]) for block in blocks for x in get_columns(chain.scores)]


def sum_by_residue(chain, is_included):
    return [
        sum(
            value
            for letter, value in zip(chain.sequence, x, strict=True)
            if letter == amino_acid and is_included(value)
        )
        for amino_acid in BLAST_ORDER
        for x in get_columns(chain.scores)
    ]


def compute_pssm_composition(chain):
    return [total / len(chain) for total in sum_by_residue(chain, lambda value: True)]


def compute_rpm_pssm(chain):
    return [total / len(chain) for total in sum_by_residue(chain, lambda value: value > 0)]


def compute_s_fpssm(chain):
    return sum_by_residue(chain, lambda value: 0 <= value <= 7)


def sum_products(matrix, lag):
    return [sum(a * b for a, b in pair_at_lag(x, y, lag)) for x, y in product(get_columns(matrix), repeat=2)]


def compute_dpc_pssm(chain):
    return [divide_or_zero(total, len(chain) - 1) for total in sum_products(chain.scores, 1)]


def compute_k_separated_bigrams_pssm(chain, k):
    return sum_products(chain.percentages / 100, k)


def compute_tri_gram_pssm(chain):
    q = chain.percentages / 100
    return np.einsum("ia,ib,ic->abc", q[:-2], q[1:-1], q[2:]).ravel()


def compute_eedp(chain):
    return [compute_mean_squared_difference(x, y, 2) / 4 for x, y in product(get_columns(chain.scores), repeat=2)]


def compute_tpc(chain):
    sums = sum_products(chain.scores, 1)
    return [divide_or_zero(sums[20 * j + k], sum(sums[k::20])) for j in range(20) for k in range(20)]


def compute_edp(chain):
    pairs = compute_eedp(chain)
    return [compute_mean(pairs[k::20]) for k in range(20)]


def compute_rpssm(chain):
    groups = ["FWY", "ML", "IV", "ATS", "NH", "QED", "RK", "C", "G", "P"]
    series = [
        chain.scores[:, [BLAST_ORDER.index(letter) for letter in group]].mean(axis=1).tolist() for group in groups
    ]
    return [compute_mean_squared_difference(x, y, 1) / 2 for x in series for y in series] + [
        compute_covariance(x, x, 0) for x in series
    ]


def standardize_rows(chain):
    return get_columns([(row - row.mean()) / (row.std() or 1) for row in chain.scores.astype(float)])


def compute_pse_pssm(chain, lag):
    series = standardize_rows(chain)
    return [compute_mean(x) for x in series] + [compute_mean_squared_difference(x, x, lag) for x in series]


def compute_dp_pssm(chain, lag):
    def average_by_sign(values, power):
        return [compute_mean(v**power for v in values if v >= 0), compute_mean(v**power for v in values if v < 0)]

    series = standardize_rows(chain)
    steps = [[a - b for a, b in pair_at_lag(x, x, d)] for x in series for d in list_lags(lag)]
    return [v for x in series for v in average_by_sign(x, 1)] + [v for x in steps for v in average_by_sign(x, 2)]


def compute_pssm_ac(chain, lag):
    return [compute_covariance(x, x, d) for d in list_lags(lag) for x in get_columns(chain.scores)]


def compute_pssm_cc(chain, lag):
    series = get_columns(chain.scores)
    return [compute_covariance(x, y, d) for d in list_lags(lag) for x in series for y in series if x is not y]


def compute_aadp_pssm(chain):
    return compute_aac_pssm(chain) + compute_dpc_pssm(chain)


def compute_aatp(chain):
    return compute_aac_pssm(chain) + compute_tpc(chain)


def compute_medp(chain):
    return compute_edp(chain) + compute_eedp(chain)
