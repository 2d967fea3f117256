import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from foldline.platform.scheduling.holdout import select_holdout

ROWS = st.tuples(st.integers(0, 2), st.integers(0, 40), st.sampled_from(["seen", "held out", "new", "new", "new"]))


@given(st.lists(ROWS, min_size=1, max_size=80), st.integers(0, 99))
def test_only_complete_unseen_clusters_are_held_out_in_any_row_order(rows, seed):
    proteins = pd.DataFrame(rows, columns=["stratum", "cluster", "history"])
    proteins["id"] = proteins.index.astype(str)
    proteins["is_seen"] = proteins["history"] == "seen"
    proteins["was_held_out"] = proteins["history"] == "held out"
    is_holdout = select_holdout(proteins, 0.2, 10)
    assert set(proteins["cluster"][is_holdout]).isdisjoint(proteins["cluster"][~is_holdout | proteins["is_seen"]])
    assert set(proteins["stratum"][~is_holdout]) == set(proteins["stratum"])
    shuffled = proteins.sample(frac=1, random_state=seed)
    assert set(shuffled["id"][select_holdout(shuffled, 0.2, 10)]) == set(proteins["id"][is_holdout])


def test_the_holdout_fraction_is_maintained_as_the_data_grows():
    proteins = pd.DataFrame({"id": map(str, range(600)), "stratum": [0, 1, 2] * 200, "cluster": range(600)})
    proteins = proteins.assign(is_seen=False, was_held_out=False)
    first = np.append(select_holdout(proteins[:300], 0.2, 10), [False] * 300)
    second = select_holdout(proteins.assign(was_held_out=first, is_seen=~first & (proteins.index < 300)), 0.2, 10)
    assert proteins["stratum"][first].value_counts().tolist() == [20, 20, 20]
    assert (second.sum(), (second & first).sum()) == (120, 60)
