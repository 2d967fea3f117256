"""The 1,080 descriptors of the PROFEAT server, in its order and its units."""

import numpy as np

from foldline.features.arrays import Array, concatenate_features
from foldline.features.column_names import combine_names, number_names
from foldline.features.declarations import FamilyGroup
from foldline.features.properties import load_scales
from foldline.features.sequence import correlation, ctd
from foldline.features.sequence.composition import DIPEPTIDES, compute_aac, compute_dpc
from foldline.features.sequence.correlation import PSSM_ORDER, compute_pseudo_composition
from foldline.features.series import sum_columns
from foldline.schemas.alphabets import AMINO_ACIDS, PSSM_COLUMNS
from foldline.schemas.proteins import Proteins

FAMILIES = FamilyGroup()
LAG = 30
SCALES = ("hydrophilicity", "hydrophobicity", "exact_mass")
TOTAL_SCALES = ("ANDN920101", "ARGP820101", "BEGF750101")
CTD_PROPERTY_INDICES = [0, *range(7, 13)]  # the first hydrophobicity scale, and the six other properties
GRANTHAM_MAX = 215
QUASI_ORDER_WEIGHT = 0.1
AMPHIPHILIC_WEIGHT = 0.05

_LAG_NAMES = number_names("lag", LAG)
COLUMNS = [
    *combine_names(["aac"], AMINO_ACIDS),
    *combine_names(["dpc"], DIPEPTIDES),
    *combine_names(["nmbroto", "moran", "geary"], SCALES, _LAG_NAMES),
    *combine_names(
        ["ctd"],
        [list(ctd.PROPERTIES)[index] for index in CTD_PROPERTY_INDICES],
        [*ctd.GROUPS, *ctd.TRANSITIONS, *combine_names(ctd.QUANTILES, ctd.GROUPS)],
    ),
    *combine_names(["qso_schneider"], [*combine_names(["coupling"], _LAG_NAMES), *AMINO_ACIDS, *_LAG_NAMES]),
    *combine_names(["qso_grantham"], [*combine_names(["coupling"], _LAG_NAMES), *PSSM_COLUMNS, *_LAG_NAMES]),
    *combine_names(["apaac"], [*PSSM_COLUMNS, *combine_names(_LAG_NAMES, SCALES[:2])]),
    *combine_names(["total"], TOTAL_SCALES),
]


@FAMILIES.declare("profeat", "sequence", "Li et al. 2006, Nucleic Acids Res 34:W32", COLUMNS)
def compute_profeat(proteins: Proteins) -> Array:
    """PROFEAT's structural and physicochemical descriptors.

    `aac` and `dpc` in percent; `nmbroto`, `moran` and `geary` of hydrophilicity, hydrophobicity and side-chain mass;
    `ctdc`, `ctdt` and `ctdd` of seven properties, in percent; the sums `τ` and `qsorder`, with Grantham's distances
    divided by 215; `apaac`; and the sums of three AAindex scales, each scaled to [0, 1].
    """
    fractions = compute_aac(proteins)
    pssm_order_fractions = fractions[:, PSSM_ORDER]
    scales = load_scales(SCALES)
    distribution = ctd.compute_ctdd(proteins).transpose(0, 1, 3, 2).reshape(len(proteins), len(ctd.PROPERTIES), -1)
    ctd_blocks = [100 * ctd.compute_ctdc(proteins), 100 * ctd.compute_ctdt(proteins), distribution]
    couplings = correlation.compute_coupling_numbers(proteins, LAG)
    schneider_couplings = couplings[:, 0]
    grantham_couplings = couplings[:, 1] / GRANTHAM_MAX**2
    amphiphilic_terms = correlation.compute_amphiphilic_terms(proteins, scales[:, :2], LAG)
    total_scales = load_scales(TOTAL_SCALES)
    normalized_scales = (total_scales - total_scales.min(axis=0)) / np.ptp(total_scales, axis=0)
    return concatenate_features(
        100 * fractions,
        100 * compute_dpc(proteins),
        correlation.compute_moreau_broto(proteins, scales, LAG),
        correlation.compute_moran_indices(proteins, scales, LAG),
        correlation.compute_geary_indices(proteins, scales, LAG),
        np.concatenate(ctd_blocks, axis=2)[:, CTD_PROPERTY_INDICES],
        schneider_couplings,
        compute_pseudo_composition(fractions, schneider_couplings, QUASI_ORDER_WEIGHT),
        grantham_couplings,
        compute_pseudo_composition(pssm_order_fractions, grantham_couplings, QUASI_ORDER_WEIGHT),
        compute_pseudo_composition(pssm_order_fractions, amphiphilic_terms, AMPHIPHILIC_WEIGHT),
        sum_columns(proteins, normalized_scales.take(proteins.codes, axis=0)),
    )
