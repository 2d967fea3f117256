"""Seeded, non-homologous proteins whose amino-acid composition determines their class."""

import numpy as np

from foldline.schemas.alphabets import AMINO_ACIDS
from tests.support.proteins import write_fasta

CLASSES = ("a", "b", "c")


def make_labelled_sources(protein_count, seed):
    """Return sequences by id and labels by id."""
    generator = np.random.default_rng(seed)
    sequences = {}
    labels = {}
    for index in range(protein_count):
        weights = 1 + 1.2 * (np.arange(20) % 3 == index % 3)
        protein_id = f"s{seed}p{index}"
        sequences[protein_id] = "".join(generator.choice(list(AMINO_ACIDS), 90, p=weights / weights.sum()))
        labels[protein_id] = CLASSES[index % 3]
    return sequences, labels


def write_sources(directory, sequences, labels):
    """Write ``set.fasta`` and ``set.tsv``, whose label column is ``class``."""
    write_fasta(directory / "set.fasta", sequences)
    rows = [f"{protein_id}\t{label}\n" for protein_id, label in labels.items()]
    (directory / "set.tsv").write_text("id\tclass\n" + "".join(rows))
