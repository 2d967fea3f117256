"""Composition, transition and distribution (CTD) of residues, in three groups for each property."""

import numpy as np

from foldline.features.arrays import Array, divide_or_zero
from foldline.features.column_names import combine_names, number_names
from foldline.features.declarations import FamilyGroup
from foldline.features.properties import get_group_indices
from foldline.features.sequence.composition import count_kmers, normalize_counts
from foldline.schemas.proteins import Proteins

FAMILIES = FamilyGroup()
REFERENCE = "Dubchak et al. 1995, PNAS 92:8700"
PROPERTIES = {
    "hydrophobicity_PRAM900101": "RKEDQN GASTPHY CLVIMFW",
    "hydrophobicity_ARGP820101": "QSTNGDE RAHCKMV LYPFIW",
    "hydrophobicity_ZIMJ680101": "QNGSWTDERA HMCKV LPFYI",
    "hydrophobicity_PONP930101": "KPDESNQT GRHA YMFWLCVI",
    "hydrophobicity_CASG920101": "KDEQPSRNTG AHYMLV FIWC",
    "hydrophobicity_ENGD860101": "RDKENQHYP SGTAW CVLIMF",
    "hydrophobicity_FASG890101": "KERSQD NTPG AYHWVMFLIC",
    "volume": "GASTPDC NVEQIL MHKFRYW",
    "polarity": "LIFWCMVY PATGS HQRKNED",
    "polarizability": "GASDT CPNVEQIL KMHFRYW",
    "charge": "KR ANCQGHILMFPSTWYV DE",
    "structure": "EALMQKRH VIYCWFT GNPSD",
    "accessibility": "ALFCGIVW RKQEND MSPTHY",
}
GROUPS = number_names("g", 3)
TRANSITIONS = ("t12", "t13", "t23")
QUANTILES = ("first", "p25", "p50", "p75", "p100")

# Amino acids × properties.
_GROUP_INDICES = np.array([get_group_indices(groups.split())[:-1] for groups in PROPERTIES.values()]).T
_MEMBERSHIP = (_GROUP_INDICES[:, :, None] == np.arange(3)).reshape(len(_GROUP_INDICES), -1)
# Two different group indices sum to 1, 2 or 3, which numbers the transition. Equal ones give 0.
_TRANSITION_NUMBERS = (_GROUP_INDICES[:, None] + _GROUP_INDICES) * (_GROUP_INDICES[:, None] != _GROUP_INDICES)
_TRANSITION_MEMBERSHIP = _TRANSITION_NUMBERS[..., None] == np.arange(1, 4)


def _sum_counts(counts: Array, membership: Array) -> Array:
    """Sum counts by a 0/1 matrix. They are integers, so the result does not depend on BLAS's summation order."""
    totals = counts.astype(np.float32) @ membership.reshape(counts.shape[1], -1).astype(np.float32)
    return totals.astype(np.float64).reshape(len(counts), len(PROPERTIES), 3)


@FAMILIES.declare("ctdc", "sequence", REFERENCE, combine_names(PROPERTIES, GROUPS))
def compute_ctdc(proteins: Proteins) -> Array:
    """Composition by 13 properties.

    Each group's fraction of the residues. Every property divides the amino acids into three groups, as in iFeature.
    """
    return normalize_counts(_sum_counts(count_kmers(proteins), _MEMBERSHIP))


@FAMILIES.declare("ctdt", "sequence", REFERENCE, combine_names(PROPERTIES, TRANSITIONS))
def compute_ctdt(proteins: Proteins) -> Array:
    """Transitions by 13 properties.

    The fraction of the pairs of adjacent residues that join two given groups, in either order.
    """
    pair_counts = count_kmers(proteins, [1])
    return divide_or_zero(_sum_counts(pair_counts, _TRANSITION_MEMBERSHIP), pair_counts.sum(axis=1)[:, None, None])


@FAMILIES.declare("ctdd", "sequence", REFERENCE, combine_names(PROPERTIES, GROUPS, QUANTILES))
def compute_ctdd(proteins: Proteins) -> Array:
    """Distribution by 13 properties.

    The position, in percent of L, of a group's residue number `max(1, ⌊q n⌋)` of n, for q = 0, ¼, ½, ¾ and 1.
    An absent group gives 0.
    """
    from foldline.features import kernels

    positions = np.zeros((len(proteins), len(PROPERTIES) * len(GROUPS), len(QUANTILES)))
    groups = np.ascontiguousarray(_GROUP_INDICES + len(GROUPS) * np.arange(len(PROPERTIES)), np.uint8)
    kernels.find_group_quartiles(groups, proteins.codes, proteins.offsets, positions)
    percentages = divide_or_zero(100 * positions, proteins.lengths[:, None, None])
    return percentages.reshape(len(proteins), len(PROPERTIES), len(GROUPS), len(QUANTILES))
