"""Seeded chains whose residues correlate with their secondary structure."""

import numpy as np

from foldline.schemas.alphabets import AMINO_ACIDS
from tests.support.proteins import write_fasta

ENRICHED_RESIDUES = {"H": "AELM", "E": "VIYF", "C": "GPDN"}


def make_structured_chains(count=15, seed=0, signal=0.6):
    """Return sequences and three-state structures by id.

    With the probability ``signal``, a residue is drawn from its state's ``ENRICHED_RESIDUES``.
    """
    rng = np.random.default_rng(seed)
    structures = {}
    for index in range(count):
        segments = [str(state) * int(rng.integers(4, 10)) for state in rng.choice(list("HEC"), 9)]
        structures[f"c{seed}-{index}"] = "".join(segments)

    def draw_residue(state):
        return rng.choice(list(ENRICHED_RESIDUES[state] if rng.random() < signal else AMINO_ACIDS))

    sequences = {chain_id: "".join(map(draw_residue, states)) for chain_id, states in structures.items()}
    return sequences, structures


def ingest_chains(workspace, directory, name, sequences, structures, **options):
    """Ingest sequences with their true secondary structure, and return the dataset's name."""
    sequence_path = write_fasta(directory / f"{name}.fasta", sequences)
    structure_path = write_fasta(directory / f"{name}.dssp.fasta", structures)
    workspace.ingest(name, sequence_path, dssp=structure_path, **options)
    return name
