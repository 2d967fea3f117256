"""A small synthetic reference index."""

from dataclasses import replace

import numpy as np

from foldline.schemas.proteins import Proteins
from foldline.structure.hierarchy import SCOPE_LEVELS, Hierarchy
from foldline.structure.projection import normalize_rows
from foldline.structure.reference_index import ReferenceIndex
from tests.support.proteins import make_random_proteins

DIMENSION = 64


def make_random_index(count, **changes):
    """Random sequences and vectors, with three domains per superfamily and two superfamilies per fold."""
    vectors = normalize_rows(np.random.default_rng(0).standard_normal((count, DIMENSION)))
    index = ReferenceIndex(
        hierarchy=Hierarchy(SCOPE_LEVELS, {}),
        ids=np.array([f"d{number}" for number in range(count)]),
        labels=np.array([f"a.{10 + number // 6}.{number // 3 % 2}" for number in range(count)]),
        proteins=Proteins.from_sequences(make_random_proteins(count, lengths=(100, 140)).values()),
        membrane_segment_counts=np.zeros(count, np.int8),
        has_vector=np.ones(count, bool),
        quantized_vectors=np.rint(vectors * 100).astype(np.int8),
        vector_step=np.full(DIMENSION, 0.01, np.float32),
    )
    return replace(index, **changes)
