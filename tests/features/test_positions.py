import numpy as np
import pytest
from Bio.Align import substitution_matrices
from hypothesis import given
from hypothesis import strategies as st

from foldline.features.sequence.positions import MAX_POSITIONS
from foldline.jobs.transformer import FeatureTransformer
from foldline.schemas.alphabets import AMINO_ACIDS
from foldline.schemas.errors import InputError
from foldline.schemas.proteins import Proteins

BLOSUM62 = substitution_matrices.load("BLOSUM62")


@given(st.lists(st.text("AWDX", min_size=1, max_size=5), min_size=1, max_size=4))
def test_each_variable_position_has_its_one_hot_vector_and_blosum_row(sequences):
    expected = {}
    for index in range(max(map(len, sequences))):
        letters = [sequence[index : index + 1] for sequence in sequences]
        if len(set(letters)) > 1:
            for column in AMINO_ACIDS:
                expected[f"positions_{index + 1}_onehot_{column}"] = [letter == column for letter in letters]
            for column in AMINO_ACIDS:
                scores = [0 if letter in ("", "X") else BLOSUM62[letter][column] / 10 for letter in letters]
                expected[f"positions_{index + 1}_blosum_{column}"] = scores
    transformer = FeatureTransformer("positions")
    values = transformer.fit_transform(Proteins.from_sequences(sequences))
    assert transformer.get_feature_names_out().tolist() == list(expected)
    np.testing.assert_allclose(values.T.ravel(), np.ravel(list(expected.values())), rtol=1e-6)


def test_a_fitted_encoding_keeps_its_positions():
    transformer = FeatureTransformer("positions:onehot").fit(["MKVL", "MAVL"])
    values = transformer.transform(["MWVD", "M"])
    assert transformer.get_feature_names_out()[values[0] == 1].tolist() == ["positions_2_onehot_W"]
    assert not values[1].any()


def test_the_store_encodes_the_positions_of_all_segments(workspace):
    workspace.ingest("scan", {"wild_type": "MKVL"})
    workspace.ingest("scan", {"V3D": "MKDL"})
    features = workspace.read_features("scan", "positions").set_index("id")
    assert features.shape == (2, 40)
    assert features["positions_3_onehot_D"].to_dict() == {"wild_type": 0, "V3D": 1}


def test_too_many_variable_positions_are_refused():
    with pytest.raises(InputError, match="variants of one protein"):
        FeatureTransformer("positions").fit_transform(["L" * (MAX_POSITIONS + 1), "M"])
