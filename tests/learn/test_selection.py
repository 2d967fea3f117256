import numpy as np
import pytest
from scipy import stats
from sklearn.feature_selection import RFE
from sklearn.linear_model import Ridge

from foldline.learn.selection import compute_overlap, compute_stability, rank_features
from foldline.schemas.recipes import Selection


def test_overlap_equals_fisher_test():
    names = [f"f{index}" for index in range(100)]
    overlap = compute_overlap(names, [*names[4:10], *names[:9:-1], *names[:4], "only here"], 10)
    assert overlap["shared"] == 6
    assert overlap["p_value"] == pytest.approx(stats.fisher_exact([[6, 4], [4, 86]], "greater").pvalue)


def test_random_selections_have_no_stability():
    assert compute_stability(np.random.default_rng(0).random((10, 3000)) < 0.2) == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize("sample_count", [20, 80])
def test_regression_elimination_equals_scikit_learn(sample_count):
    generator = np.random.default_rng(0)
    matrix = generator.normal(size=(sample_count, 30))
    y = matrix[:, :5].sum(axis=1) + generator.normal(size=sample_count)
    order = rank_features(matrix, y, Selection.parse({"top": 1, "C": 0.5}))
    assert list(order) == list(np.argsort(RFE(Ridge(2), n_features_to_select=1).fit(matrix, y).ranking_))
