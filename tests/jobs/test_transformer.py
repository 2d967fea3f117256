import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from foldline.features.descriptors import FAMILIES
from foldline.jobs.transformer import FeatureTransformer
from foldline.schemas.errors import InputError
from foldline.schemas.proteins import Proteins

SEQUENCES = ["MKVLAWK", "MK", "DEXHHP"]


def test_every_family_is_a_transformer():
    random = np.random.default_rng(0)
    scores = random.integers(9, size=(15, 20), dtype=np.int8)
    proteins = Proteins.from_sequences(SEQUENCES, scores=scores, percentages=scores, ss=random.random((15, 3)))
    for family in FAMILIES:
        transformer = clone(FeatureTransformer(family.name)).fit(proteins)
        extractor = family.bind().with_terms(family.vocabulary(proteins)) if family.vocabulary else family.bind()
        assert np.array_equal(transformer.transform(proteins), extractor.compute(proteins))
        assert transformer.get_feature_names_out().tolist() == extractor.columns


def test_sequences_are_cleaned_as_in_a_fasta_file():
    transformer = FeatureTransformer(["dpc", "gaac"])
    assert np.array_equal(transformer.fit_transform(["mk-vl\nawk*", " MK", "DE*HHP"]), transformer.transform(SEQUENCES))


@pytest.mark.parametrize(
    ("sequences", "message"),
    [
        (["MKV", "MK8"], r"X\[1\]: the digit '8'"),
        ([""], r"X\[0\]: the record is empty"),
        (["MKV", None], r"X\[1\] is None"),
        ("MKV", "a list of sequences"),
        ([["P1", "MKV"]], "one column"),
    ],
)
def test_bad_input_is_named(sequences, message):
    with pytest.raises(InputError, match=message):
        FeatureTransformer().fit_transform(sequences)


def test_it_works_on_a_column_of_a_data_frame():
    frame = pd.DataFrame({"id": list("abc"), "sequence": SEQUENCES}, index=[5, 6, 7])
    for column in ("sequence", ["sequence"]):
        columns = make_column_transformer((FeatureTransformer("aac"), column), verbose_feature_names_out=False)
        assert columns.set_output(transform="pandas").fit_transform(frame).loc[6, "aac_K"] == 0.5


def test_a_grid_search_can_choose_the_family():
    sequences = [motif * repeats for repeats in range(3, 7) for motif in ("KKLL", "KLKL")]
    pipeline = make_pipeline(FeatureTransformer(), KNeighborsClassifier(1))
    search = GridSearchCV(pipeline, {"featuretransformer__features": ["aac", "dpc"]}, cv=2).fit(sequences, [0, 1] * 4)
    assert search.cv_results_["mean_test_score"].tolist() == [0.5, 1]


def test_a_fitted_copy_keeps_the_terms_and_needs_no_file(tmp_path):
    (tmp_path / "patterns.txt").write_text("start <M-K")
    transformer = FeatureTransformer(f"go,prosite:file={tmp_path}/patterns.txt")
    with pytest.raises(NotFittedError):
        transformer.transform(SEQUENCES)
    transformer.fit(Proteins.from_sequences(["A"], go=[["GO:0000001"]]))
    (tmp_path / "patterns.txt").unlink()
    copy = pickle.loads(pickle.dumps(transformer))
    unseen = Proteins.from_sequences(SEQUENCES, go=[["GO:0000002"], [], ["GO:0000001"]])
    assert copy.transform(unseen).tolist() == [[0, 1], [0, 1], [1, 0]]
    assert copy.get_feature_names_out().tolist() == ["go_0000001", "prosite_start"]
