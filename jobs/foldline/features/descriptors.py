"""The closed-form families of sequences, profiles and predicted structure, collected from their modules."""

from foldline.features.pssm import lpc, possum, segmented
from foldline.features.sequence import composition, correlation, ctd, positions, profeat, windows
from foldline.features.structure import secondary
from foldline.schemas.families import Family

FAMILIES: list[Family] = [
    *composition.FAMILIES,
    *ctd.FAMILIES,
    *correlation.FAMILIES,
    *profeat.FAMILIES,
    *windows.FAMILIES,
    *positions.FAMILIES,
    *segmented.FAMILIES,
    *secondary.FAMILIES,
    *lpc.FAMILIES,
    *possum.FAMILIES,
]
