import pytest

from foldline.schemas.errors import InputError
from tests.support.mmseqs import read_fasta
from tests.support.mutations import mutate_sequence
from tests.support.proteins import make_random_proteins

A, B = make_random_proteins(2, lengths=(120, 121)).values()
PROTEINS = {"fragment": A[:90], "b": B, "a": A, "a_copy": A, "b_mutant": mutate_sequence(B, 0.6)}


def test_the_longest_member_represents_its_cluster(workspace, tmp_path):
    workspace.ingest("set", PROTEINS)
    table = workspace.cluster("set", representatives=tmp_path / "representatives.fasta")
    assert table.to_dict("list") == {
        "id": list(PROTEINS),
        "cluster": [1, 2, 1, 1, 2],
        "representative": ["a", "b", "a", "a", "b"],
    }
    assert read_fasta(tmp_path / "representatives.fasta") == {"a": A, "b": B}
    assert workspace.cluster("set", identity=0.9)["cluster"].tolist() == [1, 2, 1, 1, 3]
    assert workspace.store.datasets.open("set").version == 1


def test_one_protein(workspace):
    workspace.ingest("set", {"only": A})
    assert workspace.cluster("set").to_numpy().tolist() == [["only", 1, "only"]]


def test_an_invalid_output_is_rejected_before_clustering(workspace, tmp_path):
    workspace.ingest("set", PROTEINS)
    commit_number = workspace.store.commit_log.read_catalog().commit_number
    with pytest.raises(InputError, match="tsv"):
        workspace.cluster("set", output=tmp_path / "clusters.docx")
    assert workspace.store.commit_log.read_catalog().commit_number == commit_number


def test_cluster_command(workspace, cli, tmp_path):
    workspace.ingest("set", PROTEINS)
    process = cli("cluster", "set", "-o", "clusters.tsv")
    assert "5 proteins in 2 clusters at 40% identity" in process.stderr
    lines = (tmp_path / "clusters.tsv").read_text().splitlines()
    assert lines[:2] == ["id\tcluster\trepresentative", "fragment\t1\ta"]
