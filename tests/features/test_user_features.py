"""A user's feature table works wherever a family does."""

import numpy as np
import pandas as pd
import pytest

from foldline.jobs.transformer import FeatureTransformer
from foldline.schemas.errors import InputError, NotFoundError
from foldline.schemas.proteins import Proteins
from foldline.schemas.user_features import FeatureVector, decode_feature_vectors, encode_feature_vectors
from tests.support.proteins import make_random_proteins, write_fasta


@pytest.fixture
def proteins():
    proteins = make_random_proteins(40)
    return proteins | {"duplicate": proteins["p0"]}


@pytest.fixture
def table(proteins):
    """Features whose column ``signal`` alone determines the class."""
    values = np.random.default_rng(0).normal(size=(len(proteins), 2)).astype(np.float32)
    values[:, 0] += np.resize([-5, 5], len(proteins))
    return pd.DataFrame({"id": list(proteins), "signal": values[:, 0], "a b": values[:, 1]})


@pytest.fixture
def dataset(workspace, proteins, table, tmp_path):
    table.iloc[::-1].to_csv(tmp_path / "assay.csv", index=False)
    table[["id"]].assign(kind=np.where(table["signal"] > 0, "high", "low")).to_csv(tmp_path / "labels.csv", index=False)
    workspace.ingest("set", proteins, labels=tmp_path / "labels.csv", features_file=f"my_assay={tmp_path}/assay.csv")
    return "set"


@pytest.mark.parametrize("name", ["my_assay", "user-my_assay"])
def test_values_belong_to_ids_and_keep_their_column_order(workspace, dataset, table, name):
    features = workspace.read_features(dataset, f"{name},aac")
    assert list(features.columns[:4]) == ["id", "user_my_assay_signal", "user_my_assay_a_b", "aac_A"]
    np.testing.assert_array_equal(features.iloc[:, 1:3], table.iloc[:, 1:])
    matches = workspace.query("SELECT id FROM 'set' WHERE user_my_assay_signal > 0")
    assert set(matches["id"]) == set(table["id"][table["signal"] > 0])


def test_a_model_is_trained_on_a_table_and_predicts_from_another(workspace, dataset, tmp_path):
    assert workspace.evaluate(dataset, "kind", features="my_assay", cv=3).accuracy == 1
    workspace.train(dataset, "kind", features="my_assay", name="model", folds=0)
    fasta = write_fasta(tmp_path / "new.fasta", {"x": "MKVLWAAH", "y": "MKVLWAAH"})
    (tmp_path / "new.csv").write_text("id,a b,extra,signal\ny,0,1,-5\nx,0,1,5\n")
    predictions = workspace.predict(fasta, model="model", features_file=f"my_assay={tmp_path}/new.csv")
    assert predictions["kind"].tolist() == ["high", "low"]
    with pytest.raises(InputError, match="features_file"):
        workspace.predict(fasta, model="model")


def test_an_unknown_table_or_a_missing_row_is_an_error(workspace, dataset):
    with pytest.raises(NotFoundError, match="did you mean 'my_assay'"):
        workspace.extract(dataset, "my_asay")
    with pytest.raises(InputError, match="'other' has no row"):
        workspace.extract(dataset, "user-other")
    workspace.ingest(dataset, {"new": "MKVLW"})
    with pytest.raises(InputError, match=r"\bnew\b"):
        workspace.extract(dataset, "my_assay")


def create_proteins(**values):
    vector = FeatureVector(tuple(values), np.array(list(values.values()), np.float32))
    return Proteins.from_sequences(["MKV"], features=[decode_feature_vectors(encode_feature_vectors({"t": vector}))])


def test_a_transformer_matches_columns_by_name():
    transformer = FeatureTransformer("t").fit(create_proteins(z=1, a=2))
    assert transformer.transform(create_proteins(a=3, b=4, z=5)).tolist() == [[5, 3]]
    with pytest.raises(InputError, match="do not have the columns z"):
        transformer.transform(create_proteins(a=3))
