"""Frequencies of residues, pairs and triads. They use NumPy alone, so they do not pay for importing numba."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from foldline.features.arrays import Array, concatenate_features, divide_or_zero
from foldline.features.column_names import combine_names, number_names
from foldline.features.declarations import FamilyGroup
from foldline.features.properties import get_group_indices
from foldline.schemas.alphabets import AMINO_ACIDS
from foldline.schemas.families import Parameter
from foldline.schemas.proteins import Proteins

FAMILIES = FamilyGroup()
DIPEPTIDES = ["".join(pair) for pair in product(AMINO_ACIDS, repeat=2)]
CHEMICAL_GROUPS = {"aliphatic": "GAVLMI", "aromatic": "FYW", "positive": "KRH", "negative": "DE", "uncharged": "STCPNQ"}
TRIAD_CLASSES = ("AGV", "ILFP", "YMTS", "HNQW", "RK", "DE", "C")
CODON_COUNTS = np.array([4, 2, 2, 2, 2, 4, 2, 3, 2, 6, 1, 2, 4, 2, 6, 6, 4, 4, 1, 2])  # in AMINO_ACIDS order


def count_kmers(proteins: Proteins, steps: Sequence[int] = (), groups: Sequence[str] = AMINO_ACIDS) -> Array:
    """Count spaced k-mers over a reduced alphabet. Those with an unknown residue are not counted.

    Parameters
    ----------
    proteins
        The chains.
    steps
        The distance of each further residue from the k-mer's first.
    groups
        The alphabet: a partition of the amino acids.

    Returns
    -------
    numpy.ndarray
        Proteins × k-mers, with the last residue varying fastest.

    Examples
    --------
    >>> count_kmers(Proteins.from_sequences(["AAXA", "A"]), [1])[:, 0].tolist()
    [1, 0]
    """
    unknown_code = len(groups)
    radix = unknown_code + 1
    kmer_length = len(steps) + 1
    codes = proteins.codes if groups is AMINO_ACIDS else get_group_indices(groups).take(proteins.codes)
    kmers = codes.astype(np.uint16) if steps else codes
    for step in steps:
        shifted_codes = np.full(len(codes), unknown_code, np.uint8)
        shifted_codes[:-step] = codes[step:]
        # A k-mer that would extend into the next protein gets an unknown residue.
        shifted_codes[np.maximum(proteins.offsets[1:, None] - np.arange(1, step + 1), 0)] = unknown_code
        kmers = kmers * np.uint16(radix) + shifted_codes
    bin_count = radix**kmer_length
    bins = np.repeat(np.arange(len(proteins)) * bin_count, proteins.lengths)
    bins += kmers
    counts = np.bincount(bins, minlength=len(proteins) * bin_count).reshape(-1, *[radix] * kmer_length)
    known_residues = [slice(unknown_code)] * kmer_length
    return counts[:, *known_residues].reshape(len(proteins), -1)


def normalize_counts(counts: Array) -> Array:
    """Divide ``counts`` by their sum along the last axis. A sum of 0 gives 0."""
    return np.asarray(counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1))


@FAMILIES.declare("aac", "sequence", "Nakashima et al. 1986, J Biochem 99:153", AMINO_ACIDS)
def compute_aac(proteins: Proteins) -> Array:
    """Amino-acid composition.

    Each amino acid's fraction of the residues.
    """
    return normalize_counts(count_kmers(proteins))


@FAMILIES.declare("dpc", "sequence", "Bhasin and Raghava 2004, J Biol Chem 279:23262", DIPEPTIDES)
def compute_dpc(proteins: Proteins) -> Array:
    """Dipeptide composition.

    Each dipeptide's fraction of the pairs of adjacent residues.
    """
    return normalize_counts(count_kmers(proteins, [1]))


def _list_spaced_pairs(gap: int) -> list[str]:
    return [f"{pair}_{spacing}" for spacing, pair in product(number_names("gap", gap, first=0), DIPEPTIDES)]


@FAMILIES.declare(
    "cksaap",
    "sequence",
    "Chen et al. 2007, BMC Struct Biol 7:25",
    _list_spaced_pairs,
    gap=Parameter(5, "the maximum number of residues between the two of a pair", bounds=(0, 30)),
)
def compute_cksaap(proteins: Proteins, gap: int) -> Array:
    """Composition of k-spaced pairs.

    For each k from 0 to `gap`, each pair's fraction of the pairs that have k residues between them.
    """
    return concatenate_features(*(normalize_counts(count_kmers(proteins, [step])) for step in range(1, gap + 2)))


@FAMILIES.declare("dde", "sequence", "Saravanan and Gautham 2015, OMICS 19:648", DIPEPTIDES)
def compute_dde(proteins: Proteins) -> Array:
    """Dipeptide deviation from the expected mean.

    `(dpc − e) / √(e (1 − e) / n)` for n pairs, where e is the product of the two residues' fractions of the 61 codons.
    """
    counts = count_kmers(proteins, [1])
    expected = np.outer(CODON_COUNTS, CODON_COUNTS).ravel() / CODON_COUNTS.sum() ** 2
    pair_counts = counts.sum(axis=1, keepdims=True)
    return divide_or_zero((counts - pair_counts * expected) / np.sqrt(expected * (1 - expected)), np.sqrt(pair_counts))


@FAMILIES.declare("gaac", "sequence", "Lee et al. 2011, PLoS One 6:e17331", list(CHEMICAL_GROUPS))
def compute_gaac(proteins: Proteins) -> Array:
    """Grouped amino-acid composition.

    The fractions of GAVLMI, FYW, KRH, DE and STCPNQ.
    """
    group_indices = get_group_indices(list(CHEMICAL_GROUPS.values()))[:-1]
    membership = np.eye(len(CHEMICAL_GROUPS), dtype=int)[group_indices]
    return normalize_counts(count_kmers(proteins) @ membership)


@FAMILIES.declare("ctriad", "sequence", "Shen et al. 2007, PNAS 104:4337", combine_names(*[number_names("g", 7)] * 3))
def compute_ctriad(proteins: Proteins) -> Array:
    """Conjoint triads.

    `(c − min c) / max c`, where c counts runs of three residues by their classes: AGV, ILFP, YMTS, HNQW, RK, DE, C.
    """
    counts = count_kmers(proteins, [1, 2], TRIAD_CLASSES)
    return divide_or_zero(counts - counts.min(axis=1, keepdims=True), counts.max(axis=1, keepdims=True))
