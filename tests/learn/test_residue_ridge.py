import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from foldline.learn.residues.blocks import plan_blocks
from foldline.learn.residues.context import build_context_features
from foldline.learn.residues.ridge import LabelledResidues, MomentAccumulator, RidgeSystem
from foldline.learn.splitters import create_splits
from foldline.schemas.proteins import Proteins
from tests.support.proteins import make_random_proteins

PROTEINS = Proteins.from_sequences(make_random_proteins(30).values())
RESIDUE_COUNT = len(PROTEINS.residues)


@pytest.mark.parametrize("output_count", [1, 3])
def test_ridge_from_partitions_matches_scikit_learn(output_count):
    rng = np.random.default_rng(0)
    features = (rng.normal(size=(RESIDUE_COUNT, 12)) * rng.uniform(0.1, 9, 12) + 300).astype(np.float32)
    features[:, 4] = 7
    outputs = (features[:, :output_count] + rng.normal(size=(RESIDUE_COUNT, output_count)) - 290).astype(np.float32)
    is_known = rng.random(RESIDUE_COUNT) < 0.8
    outputs[~is_known] = np.nan
    blocks = np.arange(30) % 3
    shift = features[:50].mean(axis=0)
    accumulator = MomentAccumulator(shift)
    for rows in np.array_split(np.arange(30), 4):
        residues = slice(PROTEINS.offsets[rows[0]], PROTEINS.offsets[rows[-1] + 1])
        labels = LabelledResidues(PROTEINS.take(rows), [outputs[residues]], is_known[residues], blocks[rows])
        accumulator.partial_fit(features[residues], labels)

    system = RidgeSystem([accumulator.moments_[0], accumulator.moments_[1]], shift)
    is_test = np.repeat(blocks, PROTEINS.lengths) == 2
    train = is_known & ~is_test
    test = is_known & is_test
    expected_losses = []
    losses = []
    for alpha in (0.01, 1):
        reference = make_pipeline(StandardScaler(), Ridge(alpha * train.sum()))
        expected = reference.fit(features[train].astype(float), outputs[train]).predict(features[test].astype(float))
        expected = expected.reshape(-1, output_count)
        projection = system.solve_ridge(alpha)
        np.testing.assert_allclose(projection.project_features(features[test])[:, :output_count], expected, atol=2e-3)
        expected_losses.append(((expected - outputs[test]) ** 2).sum())
        losses.append(system.compute_loss(projection, [accumulator.moments_[2]]))
    assert np.diff(losses) == pytest.approx(np.diff(expected_losses), rel=1e-3)


@pytest.mark.parametrize("output_count", [1, 3])
def test_context_features_of_a_chain_do_not_depend_on_its_batch(output_count):
    proteins = Proteins.from_sequences(["MKVLA" * 9, "X", "CH", "ACDEFGHIKL"])
    projected = np.random.default_rng(0).normal(size=(58, 12 * output_count + 2)).astype(np.float32)
    projected[45:48] = projected[45]
    batch = build_context_features(projected, proteins, output_count)
    assert np.isfinite(batch).all()
    for index in range(len(proteins)):
        residues = slice(*proteins.offsets[index : index + 2])
        single = build_context_features(projected[residues], proteins.take([index]), output_count)
        np.testing.assert_allclose(single, batch[residues], atol=1e-5)


@given(st.integers(0, 1000), st.integers(2, 10), st.integers(2, 8), st.booleans())
def test_inner_folds_partition_each_training_set_and_keep_groups_together(seed, fold_count, inner_count, validates):
    rows = np.arange(120)
    groups = np.random.default_rng(seed).integers(40, size=120)
    splits = create_splits(rows, rows * 0, groups, fold_count, seed)[: 1 if validates else None]
    validation_rows = [train[groups[train] < 5 * validates] for train, _ in splits]
    plan = plan_blocks([train for train, _ in splits], validation_rows, groups, inner_count, seed)
    assert plan.blocks.max() < 12
    assert all(np.ptp(plan.blocks[groups == group]) == 0 for group in np.unique(groups))
    for (train, _), validation, inner_folds in zip(splits, validation_rows, plan.inner_folds, strict=True):
        members = [rows[np.isin(plan.blocks, blocks)] for blocks in inner_folds]
        assert len(members) >= 2
        assert sorted(np.concatenate(members)) == train.tolist()
        assert not len(validation) or members[0].tolist() == validation.tolist()
