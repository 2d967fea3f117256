import json

import pandas as pd
import pyarrow as pa
import pytest

from foldline.schemas.errors import InputError, NotFoundError
from foldline.storage import dataset_layout
from foldline.storage.store import Store
from tests.support.proteins import assert_dataset_equals, make_random_proteins


def test_old_versions_stay_readable_and_numbers_are_never_reused(workspace):
    first = make_random_proteins(5)
    second = make_random_proteins(2, seed=1, prefix="q")
    workspace.ingest("set", first)
    workspace.ingest("set", second)
    assert_dataset_equals(workspace, "set@1", first)
    assert_dataset_equals(workspace, "set", first | second)
    assert workspace.remove_dataset("set@2") == ["set@2"]
    assert_dataset_equals(workspace, "set", first)
    workspace.remove_dataset("set")
    assert workspace.datasets().empty
    assert workspace.ingest("set", second)["dataset"] == "set@3"
    with pytest.raises(NotFoundError, match="no version '1'"):
        workspace.dataset("set@1")
    with pytest.raises(NotFoundError, match="did you mean 'set'"):
        workspace.dataset("sett")


def test_versions_share_the_parts_that_they_do_not_change(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(dataset_layout, "MAX_COALESCED_BYTES", 0)
    proteins = {}
    for seed in range(3):
        proteins |= make_random_proteins(4, seed=seed, prefix=f"s{seed}_")
        workspace.ingest("set", proteins)
    workspace.ingest("set", {"s1_0": "MKVLAAGW"})
    assert len(list((tmp_path / "store/datasets/set").iterdir())) == 4
    for version in (1, 2, 3):
        workspace.remove_dataset(f"set@{version}")
    workspace.compact_store(grace_hours=0)
    assert len(list((tmp_path / "store/datasets/set").iterdir())) == 3
    assert_dataset_equals(workspace, "set", proteins | {"s1_0": "MKVLAAGW"})


def test_an_edit_that_loses_a_race_is_applied_to_the_new_version(workspace):
    workspace.ingest("set", make_random_proteins(2))

    def add_label(name):
        return lambda dataset: dataset.table.append_column(name, pa.array(["x", "y"]))

    def edit_after_other_writer(dataset):
        if "theirs" not in dataset.labels:
            Store(workspace.store_url).datasets.commit_version("set", add_label("theirs"))
        return add_label("mine")(dataset)

    updated = workspace.store.datasets.commit_version("set", edit_after_other_writer)
    assert (updated.version, updated.labels) == (3, ["theirs", "mine"])


def test_reading_a_dataset_commits_no_version(workspace, tmp_path):
    workspace.ingest("set", make_random_proteins(4))
    workspace.read_features("set", "aac", where="length > 0")
    workspace.export("set", "dpc", tmp_path / "out.tsv")
    workspace.export("set", output=tmp_path / "out.fasta")
    commit_count = workspace.store_info()["commits"]
    workspace.dataset("set", sequences=True)
    workspace.query("SELECT * FROM 'set'")
    assert workspace.describe_dataset("set")["versions"] == [1]
    assert workspace.store_info()["commits"] == commit_count


@pytest.mark.parametrize("name", ["../up", "a/b", "a@1", "", ".hidden", "x" * 200])
def test_a_name_cannot_leave_the_store(workspace, name):
    with pytest.raises(InputError, match="cannot name a dataset"):
        workspace.ingest(name, make_random_proteins(1))


def test_pandas_reads_the_store_without_foldline(workspace, tmp_path):
    proteins = make_random_proteins(9)
    workspace.ingest("set", proteins)
    key = workspace.extract("set", "aac")["families"][0]["key"]
    store_path = tmp_path / "store"
    joined = (
        pd.read_parquet(store_path / "datasets/set")
        .rename(columns={"_sequence_segment": "segment", "_sequence_row": "row"})
        .merge(pd.read_parquet(store_path / "segments/sequence"))
        .merge(pd.read_parquet(store_path / "features" / key))
    )
    assert dict(zip(joined["id"], joined["sequence"], strict=True)) == proteins
    assert list(joined["aac_W"]) == pytest.approx([chain.count("W") / len(chain) for chain in proteins.values()])


def test_dataset_commands(workspace, cli):
    workspace.ingest("set", make_random_proteins(3), labels=pd.DataFrame({"id": ["p0", "p1"], "class": ["007", "007"]}))
    assert cli("datasets", "list").stdout.splitlines()[1].startswith("set\t1\t3\t")
    assert json.loads(cli("datasets", "show", "set", "--json").stdout)["classes"] == {"class": {"007": 2}}
    cli("datasets", "remove", "set")
    assert "there is no dataset 'set'" in cli("datasets", "show", "set", status=2).stderr
