"""Features of the segments of helix, strand and coil in a predicted secondary structure."""

import numpy as np

from foldline.features.arrays import concatenate_features
from foldline.features.column_names import combine_names, number_names
from foldline.features.declarations import FamilyGroup, create_lag_parameter
from foldline.features.properties import load_scales
from foldline.features.pssm.segmented import count_consensus
from foldline.features.sequence.composition import normalize_counts
from foldline.features.series import (
    compute_lagged_means,
    get_protein_indices,
    get_ss_probabilities,
    list_column_pairs,
    sum_by_group,
)
from foldline.schemas.alphabets import SS3
from foldline.schemas.arrays import BoolArray, Float64Array, Int64Array
from foldline.schemas.proteins import Proteins

FAMILIES = FamilyGroup()
REFERENCE = "Feng and Hu 2014, BioMed Res Int 2014:262850"
SCALES = {
    "hydrophobicity": "hydrophobicity",
    "hydrophilicity": "guo_hydrophilicity",
    "polarity": "polarity",
    "surface": "surface",
}
STATE_COUNT = len(SS3)
CONTENT_COLUMNS = combine_names(["segments", "residues"], SS3)


@FAMILIES.declare(
    "segment-acc",
    "ss",
    REFERENCE,
    lambda lag: combine_names(SCALES, SS3, SS3, number_names("lag", lag)),
    lag=create_lag_parameter(4, "the maximum lag, in segments"),
)
def compute_segment_covariances(proteins: Proteins, lag: int) -> Float64Array:
    """Auto and cross covariance of predicted segments.

    A segment is a run of residues with the same most probable state. For a property (the paper's Table 2), `x[s,a]` is
    its sum over segment s if that has state a, and otherwise 0. The mean of `(x[s,a] − m[a]) (x[s+d,b] − m[b])` over s,
    where m is the mean over all segments.
    """
    states, is_start = _find_segments(proteins)
    cumulative_starts = np.concatenate([[0], np.cumsum(is_start)])
    segment_count = cumulative_starts[-1]
    values = load_scales(list(SCALES.values())).take(proteins.codes, axis=0)
    groups = (cumulative_starts[1:] - 1) * STATE_COUNT + states
    sums = sum_by_group(values, groups, segment_count * STATE_COUNT).reshape(segment_count, -1)
    pairs = []
    for scale in range(len(SCALES)):
        pairs += [(a * len(SCALES) + scale, b * len(SCALES) + scale) for a, b in list_column_pairs(STATE_COUNT)]
    segment_offsets = cumulative_starts[proteins.offsets]
    return compute_lagged_means(segment_offsets, sums, range(1, lag + 1), pairs=pairs, centered=True)


@FAMILIES.declare("ss-content", "ss", REFERENCE, CONTENT_COLUMNS)
def compute_state_fractions(proteins: Proteins) -> Float64Array:
    """Content of predicted helix, strand and coil.

    Each state's fraction of the segments, then of the residues.
    """
    return concatenate_features(*map(normalize_counts, _count_states(proteins)))


@FAMILIES.declare("ss-counts", "ss", REFERENCE, CONTENT_COLUMNS)
def compute_state_counts(proteins: Proteins) -> Int64Array:
    """Counts of predicted helix, strand and coil.

    Each state's number of segments, then of residues: the paper's "occurrence frequencies".
    """
    return concatenate_features(*_count_states(proteins))


def _find_segments(proteins: Proteins) -> tuple[Int64Array, BoolArray]:
    """Return each residue's most probable state, and whether a segment starts at it."""
    states = get_ss_probabilities(proteins).argmax(axis=1)
    is_start = np.diff(states, prepend=-1) != 0
    is_start[proteins.offsets[:-1]] = True
    return states, is_start


def _count_states(proteins: Proteins) -> tuple[Int64Array, Int64Array]:
    """Return the counts of segments and of residues, each as proteins × states."""
    states, is_start = _find_segments(proteins)
    cells = get_protein_indices(proteins) * STATE_COUNT + states
    segment_counts = np.bincount(cells[is_start], minlength=len(proteins) * STATE_COUNT).reshape(-1, STATE_COUNT)
    return segment_counts, count_consensus(proteins, get_ss_probabilities(proteins))
