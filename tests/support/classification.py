"""Seeded classification problems: points, and proteins whose composition reveals their class."""

import numpy as np
import pandas as pd

from foldline.schemas.alphabets import AMINO_ACIDS


def make_blobs(n=90, width=8, classes=3, seed=0, apart=0.7):
    """Return ``n`` Gaussian points of ``width`` features and their classes, whose centres have the spread ``apart``."""
    generator = np.random.default_rng(seed)
    y = generator.permutation(np.arange(n) % classes)
    noise = generator.normal(size=(n, width))
    return noise + apart * generator.normal(size=(classes, width))[y], y


def make_labelled_proteins(n=90, names=("a", "b", "c"), seed=0, bias=2.0, length=90):
    """Return sequences and labels by id. Class ``c`` has amino acids ``2c`` and ``2c + 1`` ``bias`` times as often."""
    generator = np.random.default_rng(seed)
    sequences = {}
    labels = {}
    for index in range(n):
        class_index = index % len(names)
        weights = np.ones(20)
        weights[2 * class_index : 2 * class_index + 2] = bias
        sequences[f"p{index}"] = "".join(generator.choice(list(AMINO_ACIDS), length, p=weights / weights.sum()))
        labels[f"p{index}"] = names[class_index]
    return sequences, labels


def ingest_labelled(workspace, name, sequences, go=None, **labels):
    """Ingest ``sequences`` as the dataset ``name``, with each keyword as a label by id. Returns ``name``."""
    table = pd.DataFrame(labels).rename_axis("id").reset_index()
    workspace.ingest(name, sequences, labels=table, go=go)
    return name
