import numpy as np

from foldline.features.registry import parse_features
from foldline.jobs.learning.recipes import load_recipe
from foldline.schemas.alphabets import SS3
from foldline.schemas.proteins import Proteins

STRUCTURES = ["HHHCCHEEEC", "CC"]
PROTEINS = Proteins.from_sequences(
    ["A" * len(structure) for structure in STRUCTURES],
    ss=np.eye(3, dtype=np.float32)[[SS3.index(state) for state in "".join(STRUCTURES)]],
)


def test_fold_forest_uses_counts_of_segments_and_residues():
    extractor = parse_features(load_recipe("fold-forest").features)[-1]
    assert extractor.compute(PROTEINS).tolist() == [[2, 1, 2, 4, 3, 3], [0, 0, 1, 0, 0, 2]]


def test_ss_content_keeps_the_fractions_and_key_of_stored_models():
    (extractor,) = parse_features("ss-content")
    assert extractor.key == "ss-content-v1-44136fa355b3"
    np.testing.assert_allclose(extractor.compute(PROTEINS), [[0.4, 0.2, 0.4, 0.4, 0.3, 0.3], [0, 0, 1, 0, 0, 1]])
