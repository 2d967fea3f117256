"""Seeded random proteins, and a reference amino acid composition against which stored features are checked."""

import numpy as np

from foldline.schemas.alphabets import AMINO_ACIDS


def make_random_proteins(count, seed=0, prefix="p", lengths=(20, 80)):
    generator = np.random.default_rng(seed)
    letters = np.frombuffer(AMINO_ACIDS.encode(), np.uint8)
    proteins = {}
    for index in range(count):
        length = generator.integers(*lengths)
        proteins[f"{prefix}{index}"] = generator.choice(letters, length).tobytes().decode()
    return proteins


def write_fasta(path, proteins):
    path.write_text("".join(f">{protein_id}\n{sequence}\n" for protein_id, sequence in proteins.items()))
    return path


def compute_composition(proteins):
    rows = [[sequence.count(residue) / len(sequence) for residue in AMINO_ACIDS] for sequence in proteins.values()]
    return np.array(rows, np.float32)


def assert_dataset_equals(workspace, name, proteins):
    """Assert that the dataset has these proteins, in order, with the correct features."""
    assert workspace.dataset(name, sequences=True).set_index("id")["sequence"].to_dict() == proteins
    frame = workspace.read_features(name, "aac")
    assert list(frame["id"]) == list(proteins)
    np.testing.assert_allclose(frame.iloc[:, 1:], compute_composition(proteins), rtol=1e-6)
