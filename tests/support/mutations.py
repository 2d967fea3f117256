"""Seeded mutants of a sequence, for tests of homology and search."""

import numpy as np

from foldline.schemas.alphabets import AMINO_ACIDS


def mutate_sequence(sequence, identity, seed=0, indels=0):
    """Return a copy that keeps exactly the fraction ``identity`` of the residues, plus ``indels`` short indels."""
    generator = np.random.default_rng(seed)
    residues = list(sequence)
    for position in generator.choice(len(residues), round(len(residues) * (1 - identity)), replace=False):
        residues[position] = generator.choice([letter for letter in AMINO_ACIDS if letter != residues[position]])
    for position in generator.integers(len(residues) - 3, size=indels):
        if generator.random() < 0.5:
            residues[position : position + 2] = ["", ""]
        else:
            residues[position] += "GSD"
    return "".join(residues)
