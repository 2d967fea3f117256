"""Selection of rows from a batch of proteins."""

import tracemalloc

import numpy as np
import pytest

from foldline.schemas import proteins as proteins_module
from foldline.schemas.proteins import Proteins, compute_offsets

SEQUENCES = ["MKV", "A", "GSTVTVW", "HH"]


@pytest.mark.parametrize("rows", [[], [2], [3, 2, 2, 0, 1]])
def test_take_copies_every_input_across_blocks(monkeypatch, rows):
    monkeypatch.setattr(proteins_module, "TAKE_BLOCK_RESIDUES", 4)
    plain = Proteins.from_sequences(SEQUENCES)
    ss = np.repeat(plain.residues[:, None], 3, axis=1).astype(np.float32)
    selected = Proteins(plain.offsets, plain.residues, ss=ss).take(rows)
    assert selected.sequences() == [SEQUENCES[row] for row in rows]
    np.testing.assert_array_equal(selected.ss, np.repeat(selected.residues[:, None], 3, axis=1))


def test_take_needs_little_more_memory_than_its_result():
    offsets = compute_offsets(np.full(20_000, 1000))
    proteins = Proteins(offsets, np.full(offsets[-1], ord("A"), np.uint8))
    tracemalloc.start()
    try:
        proteins.take(np.arange(len(proteins))[::-1])
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2 * proteins.residues.nbytes
