import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from foldline.learn.splitters import assign_folds, merge_groups

code_pairs = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 30)), min_size=1, max_size=80).map(np.array)


@given(code_pairs, st.integers(2, 12))
def test_folds_split_no_group_and_none_is_empty(pairs, count):
    y, groups = pairs.T
    folds = assign_folds(y, groups, count, seed=0)
    assert set(folds) == set(range(min(count, len(set(groups)))))
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))


@given(code_pairs, st.integers(2, 12))
def test_ungrouped_folds_are_balanced_in_size_and_class(pairs, count):
    y = pairs[:, 0]
    folds = assign_folds(y, np.arange(len(y)), count, seed=0)
    assert np.ptp(np.bincount(folds)) <= 1
    for class_index in set(y):
        assert np.ptp(np.bincount(folds[y == class_index], minlength=folds.max() + 1)) <= 1


@given(code_pairs)
def test_merged_groups_divide_neither_grouping(pairs):
    merged = merge_groups(*pairs.T)
    for groups in pairs.T:
        assert len(set(zip(groups, merged, strict=True))) == len(set(groups))
    assert len(set(merge_groups(pairs[:, 1], pairs[:, 1]))) == len(set(pairs[:, 1]))
