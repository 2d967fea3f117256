import json
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.jobs.split import assign_clusters
from foldline.schemas.errors import FoldlineError, InputError
from tests.support.mmseqs import read_fasta, search_with_mmseqs
from tests.support.mutations import mutate_sequence
from tests.support.proteins import make_random_proteins


def make_families(family_count=200):
    """Families of one to four homologs, with an imbalanced class and a number per family."""
    generator = np.random.default_rng(0)
    records = []
    for family, parent in enumerate(make_random_proteins(family_count, lengths=(80, 120)).values()):
        label = "rare" if family % 10 == 0 else "common"
        value = generator.exponential()
        for member in range(generator.integers(1, 5)):
            records.append((f"f{family}_{member}", mutate_sequence(parent, 0.85, 4 * family + member), label, value))
    return pd.DataFrame(records, columns=["id", "sequence", "class", "value"])


@pytest.fixture
def family_workspace(workspace):
    workspace.ingest("families", make_families())
    return workspace


def test_parts_are_stratified_and_share_no_family(family_workspace):
    summary = family_workspace.split("families", target="class")
    frame = family_workspace.dataset("families")
    assert summary["dataset"] == "families@2"
    assert summary["proteins"] == frame["split"].value_counts().to_dict()
    assert sum(summary["clusters"].values()) == 200
    assert frame.groupby(frame["id"].str.partition("_")[0])["split"].nunique().max() == 1
    fractions = pd.crosstab(frame["class"], frame["split"], normalize="index")[["train", "validation", "test"]]
    np.testing.assert_allclose(fractions, [[0.8, 0.1, 0.1]] * 2, atol=0.025)


def test_a_numeric_target_is_stratified_by_decile(family_workspace):
    family_workspace.split("families", target="value", fractions=[0.5, 0.5])
    frame = family_workspace.dataset("families")
    fractions = pd.crosstab(pd.qcut(frame["value"].astype(float), 10), frame["split"], normalize="index")
    assert list(fractions.columns) == ["test", "train"]
    np.testing.assert_allclose(fractions, 0.5, atol=0.05)


def test_the_only_label_is_the_default_target(workspace):
    workspace.ingest("families", make_families(40).drop(columns="value"))
    assert workspace.split("families")["target"] == "class"


def test_splitting_again_is_reproducible_and_keeps_the_previous_version(family_workspace):
    assert family_workspace.split("families")["dataset"] == "families@2"
    first = family_workspace.dataset("families")["split"]
    assert family_workspace.split("families")["dataset"] == "families@2"
    assert family_workspace.split("families", seed=1)["dataset"] == "families@3"
    assert not family_workspace.dataset("families")["split"].equals(first)
    assert family_workspace.dataset("families@2")["split"].equals(first)


@given(st.lists(st.tuples(st.integers(1, 50), st.integers(0, 5)), min_size=3, max_size=30), st.integers(0, 9))
def test_no_part_is_empty(clusters, seed):
    sizes, strata = np.array(clusters).T
    cluster_ids = np.repeat(np.arange(len(sizes)), sizes)
    parts = assign_clusters(cluster_ids, strata[cluster_ids], np.array([0.9, 0.05, 0.05]), seed)
    assert set(parts) == {0, 1, 2}


def test_unique_labels_do_not_distort_the_sizes():
    parts = assign_clusters(np.arange(1000), np.arange(1000), np.array([0.8, 0.1, 0.1]), seed=0)
    assert np.bincount(parts).tolist() == [800, 100, 100]


def test_mmseqs_finds_almost_no_homologs_across_parts(workspace, shared, require_dependency):
    """The globin, immunoglobulin-like and ferredoxin-like folds of ASTRAL at 95%, which are highly redundant."""
    require_dependency(shutil.which("mmseqs"), "MMseqs2")
    records = read_fasta(shared / "data/scop/astral95-2.08.fa.gz")
    folds = ("a.1.", "b.34.", "d.58.")
    sequences = [sequence for header, sequence in records.items() if header.split()[1].startswith(folds)][::2]
    workspace.ingest("domains", {f"d{row}": sequence for row, sequence in enumerate(sequences)})
    workspace.split("domains", fractions="0.6,0.2,0.2")
    parts = workspace.dataset("domains")["split"].to_numpy()
    hits = search_with_mmseqs(sequences, sequences, "-a", "-k", 5, "--min-seq-id", 0.4, "-c", 0.8, "-e", 1e-4)
    hits = hits[hits["query"] != hits["target"]]
    assert len(hits) > 1000
    assert np.mean(parts[hits["query"]] != parts[hits["target"]]) < 0.005


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fractions": "80,10,10"}, "sum to 1"),
        ({"fractions": "0.5,0.4"}, "sum to 1"),
        ({"fractions": "1"}, "two or three"),
        ({"fractions": "a,b"}, "two or three"),
        ({"fractions": "nan,0.5"}, "two or three"),
        ({"identity": 40}, r"40% is 0\.4"),
        ({"target": "clas"}, "did you mean 'class'"),
    ],
)
def test_invalid_options_change_nothing(family_workspace, options, message):
    with pytest.raises(FoldlineError, match=message):
        family_workspace.split("families", **options)
    assert family_workspace.store.datasets.open("families").version == 1


def test_a_single_cluster_cannot_be_split(workspace):
    (parent,) = make_random_proteins(1, lengths=(80, 81)).values()
    workspace.ingest("scan", {f"v{seed}": mutate_sequence(parent, 0.95, seed) for seed in range(20)})
    with pytest.raises(InputError, match="too few homology clusters for 3 parts: 1 at 40%"):
        workspace.split("scan")
    assert workspace.split("scan", identity=1)["proteins"] == {"train": 16, "validation": 2, "test": 2}


def test_split_command_feeds_export(family_workspace, cli, tmp_path):
    summary = json.loads(cli("split", "families", "--fractions", "0.7,0,0.3", "--target", "class", "--json").stdout)
    assert list(summary["proteins"]) == ["train", "test"]
    family_workspace.export("families", where="split = 'test'", output=tmp_path / "test.fasta")
    assert len(read_fasta(tmp_path / "test.fasta")) == summary["proteins"]["test"]
    with pytest.raises(InputError, match="is an old version"):
        family_workspace.split("families@1")
