import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from foldline.learn.kernel_ridge import KernelRidgePath, NystroemRidge
from foldline.learn.svm.pairwise import PairwiseRows

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(600, 6))
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]


def test_shared_distances_give_the_same_path():
    points = PairwiseRows.from_matrix(X[:200])
    shared = KernelRidgePath((0.1, 3), gamma=0.1).fit(points[np.arange(150)], Y[:150])
    for alpha, scores in zip((0.1, 3), shared.compute_path_scores(points[np.arange(150, 200)]), strict=True):
        model = KernelRidgePath((alpha,), gamma=0.1).fit(X[:150], Y[:150]).model_
        np.testing.assert_allclose(scores, model.compute_scores(X[150:200]), atol=1e-3)


@pytest.mark.parametrize("block_rows", [70, 500])
def test_nystroem_ridge_equals_scikit_learn(block_rows):
    template = KernelRidgePath(gamma=0.2).fit(X[:50], Y[:50]).model_
    ridge = NystroemRidge(template, 0.3, 1)
    for start in range(0, 500, block_rows):
        rows = slice(start, min(start + block_rows, 500))
        ridge.partial_fit(X[rows], Y[rows])
    features = Nystroem(gamma=0.2, n_components=50).fit(X[:50])
    reference = make_pipeline(features, Ridge(0.3).fit(features.transform(X[:500]), Y[:500]))
    np.testing.assert_allclose(ridge.solve_model().compute_scores(X[500:])[:, 0], reference.predict(X[500:]), atol=2e-3)


@pytest.mark.parametrize("method", ["rank", "log"])
def test_transform_predicts_in_the_target_units_without_ties(method):
    skewed = np.maximum(np.exp(2 * Y), 0.5)
    model = KernelRidgePath((0.1,), gamma=0.1, target_transform=method).fit(X[:500], skewed[:500]).model_
    predicted = model.compute_scores(X[500:])[:, 0]
    assert len(set(predicted)) == 100
    assert spearmanr(predicted, skewed[500:]).statistic > 0.9
    assert np.median(np.abs(predicted / skewed[500:] - 1)) < 0.3


def test_duplicate_points_with_a_tiny_penalty_stay_finite():
    model = KernelRidgePath((1e-12,)).fit(np.tile(X[:20], (3, 1)), np.tile(Y[:20], 3)).model_
    np.testing.assert_allclose(model.compute_scores(X[:20])[:, 0], Y[:20], atol=0.01)


def test_rare_label_is_predicted_by_both_fits():
    labels = (X[:, :1] + GENERATOR.normal(size=(600, 1))) > 2
    exact = KernelRidgePath((10,), gamma=0.05).fit(X, labels).model_
    streamed = NystroemRidge(exact, 10, 1).fit(X, labels).solve_model()
    for model in (exact, streamed):
        assert 0.3 * labels.sum() < (model.compute_scores(X) > 0).sum() < 2 * labels.sum()
