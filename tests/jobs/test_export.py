import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_svmlight_file

from foldline.jobs import export
from foldline.jobs.matrices import plan_matrix_partitions
from foldline.schemas.errors import InputError, NotFoundError
from foldline.schemas.families import Family
from foldline.storage import segments
from tests.support.proteins import assert_dataset_equals, compute_composition, make_random_proteins

READERS = {
    "tsv": lambda path: pd.read_csv(path, sep="\t"),
    "tsv.gz": lambda path: pd.read_csv(path, sep="\t"),
    "csv": pd.read_csv,
    "jsonl": lambda path: pd.read_json(path, lines=True, precise_float=True),
    "parquet": pd.read_parquet,
}
WIDE_NAMES = [f"f{index}" for index in range(1500)]
WIDE = Family("wide", 1, "sequence", "", "", lambda: WIDE_NAMES, lambda batch: np.outer(batch.lengths, np.arange(1500)))
CODES = Family(
    "code", 1, "sequence", "", "", lambda: ["ascii"], lambda batch: batch.residues[:, None], per_residue=True
)


@pytest.fixture
def shuffled(workspace, monkeypatch):
    """The proteins of a dataset whose order is unrelated to that of its segments, exported in many blocks."""
    monkeypatch.setitem(segments.SEGMENT_RESIDUES, "sequence", 700)
    monkeypatch.setattr(export, "BLOCK_VALUES", 1000)
    monkeypatch.setattr(export, "BLOCK_RESIDUES", 500)
    proteins = make_random_proteins(60)
    workspace.ingest("sorted", proteins)
    proteins = {id: proteins[id] for id in np.random.default_rng(0).permutation(list(proteins)).tolist()}
    workspace.ingest("set", proteins, labels=pd.DataFrame({"id": list(proteins), "class": ["b", "a", "c"] * 20}))
    return proteins


@pytest.mark.parametrize("extension", READERS)
def test_tables_have_the_exact_values_in_dataset_order(workspace, shuffled, tmp_path, monkeypatch, extension):
    monkeypatch.setattr(export, "BLOCK_VALUES", 8000)
    path = tmp_path / f"out.{extension}"
    workspace.export("set", "aac,dpc", path)
    frame = READERS[extension](path)
    expected = workspace.read_features("set", "aac,dpc")
    assert list(frame.columns) == list(expected.columns)
    assert list(frame["id"]) == list(shuffled)
    np.testing.assert_array_equal(frame.iloc[:, 1:].to_numpy(np.float32), expected.iloc[:, 1:])
    np.testing.assert_allclose(frame.iloc[:, 1:21], compute_composition(shuffled), rtol=1e-6)


def test_npz_and_libsvm(workspace, shuffled, tmp_path):
    workspace.export("set", "aac,dpc", tmp_path / "out.npz", labels="class")
    workspace.export("set", "aac,dpc", tmp_path / "out.libsvm", labels="class")
    arrays = np.load(tmp_path / "out.npz")
    assert list(arrays["ids"]) == list(shuffled)
    assert list(arrays["class"][:2]) == ["b", "a"]
    assert arrays["columns"][0] == "aac_A"
    np.testing.assert_allclose(arrays["X"][:, :20], compute_composition(shuffled), rtol=1e-6)
    matrix, labels = load_svmlight_file(tmp_path / "out.libsvm", n_features=420, dtype=np.float32, zero_based=False)
    np.testing.assert_array_equal(matrix.toarray(), arrays["X"])
    assert list(labels[:3]) == [2, 1, 3]


def test_hdf5_has_a_dataset_for_each_protein(workspace, shuffled, tmp_path):
    workspace.export("set", "aac", tmp_path / "aac.h5", labels="class")
    workspace.export("set", [CODES.bind()], tmp_path / "codes.h5")
    with h5py.File(tmp_path / "aac.h5") as vectors, h5py.File(tmp_path / "codes.h5") as matrices:
        assert list(vectors) == list(shuffled)
        assert [dataset.attrs["class"] for dataset in vectors.values()] == ["b", "a", "c"] * 20
        assert vectors.attrs["columns"][0] == "aac_A"
        np.testing.assert_allclose(
            [dataset[:] for dataset in vectors.values()], compute_composition(shuffled), rtol=1e-6
        )
        assert {id: bytes(dataset[:, 0].astype(np.uint8)).decode() for id, dataset in matrices.items()} == shuffled


def test_exported_hdf5_is_ingested_as_features_whatever_the_ids(workspace, tmp_path):
    proteins = {"a/b": "AAAC", "a_b": "WWWC", ".": "MKVL"}
    workspace.ingest("set", proteins)
    workspace.export("set", "aac", tmp_path / "out.h5")
    workspace.ingest("set", features_file=f"mine={tmp_path / 'out.h5'}")
    np.testing.assert_allclose(workspace.read_features("set", "mine").iloc[:, 1:], compute_composition(proteins))


def test_label_names_never_replace_or_repeat_a_column(workspace, tmp_path):
    names = ["ids", "X", "columns", "aac_A", "position"]
    workspace.ingest("set", {"p1": "AAAC"}, labels=pd.DataFrame({"id": ["p1"], **{name: ["mine"] for name in names}}))
    workspace.export("set", "aac", tmp_path / "out.npz", labels=names)
    arrays = np.load(tmp_path / "out.npz")
    assert (arrays["ids"][0], arrays["X"][0, 0], arrays["columns"][0]) == ("p1", 0.75, "aac_A")
    assert [arrays[f"label_{name}"][0] for name in names[:3]] == ["mine"] * 3
    workspace.export("set", "aac", tmp_path / "out.tsv", labels=["aac_A", "aac_A"])
    for frame in (READERS["tsv"](tmp_path / "out.tsv"), workspace.read_features("set", "aac", labels="aac_A")):
        assert frame.iloc[0, :3].to_dict() == {"id": "p1", "label_aac_A": "mine", "aac_A": 0.75}
    residue_frame = workspace.read_features("set", [CODES.bind()], labels="position")
    assert list(residue_frame.columns) == ["id", "position", "label_position", "code_ascii"]


def test_a_split_as_fasta_and_as_a_table(workspace, shuffled, tmp_path):
    expected = dict(list(shuffled.items())[1::3])
    workspace.export("set", output=tmp_path / "a.fasta", where="class = 'a'", labels="class")
    assert (tmp_path / "a.fasta").read_text() == "".join(f">{id} class=a\n{chain}\n" for id, chain in expected.items())
    workspace.export("set", output=tmp_path / "a.csv", where="class = 'a'")
    assert list(pd.read_csv(tmp_path / "a.csv")) == ["id", "description", "length", "sequence", "class"]
    workspace.ingest("copy", tmp_path / "a.csv")
    assert_dataset_equals(workspace, "copy", expected)


@pytest.mark.parametrize("name", ["out.tsv", "out.parquet", "out.npz", "out.h5", "out.libsvm", "out.fasta"])
def test_an_empty_selection_gives_a_file(workspace, tmp_path, name):
    workspace.ingest("set", make_random_proteins(2))
    workspace.export("set", None if name == "out.fasta" else "aac", tmp_path / name, where="false")
    assert b"p0" not in (tmp_path / name).read_bytes()


def test_wide_and_per_residue_families(workspace, shuffled, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(export, "BLOCK_VALUES", 40_000)
        workspace.export("set", [WIDE.bind()], tmp_path / "wide.parquet")
    expected = [3 * len(sequence) for sequence in shuffled.values()]
    assert pd.read_parquet(tmp_path / "wide.parquet")["wide_f3"].tolist() == expected
    workspace.export("set", [CODES.bind()], tmp_path / "codes.tsv")
    assert READERS["tsv"](tmp_path / "codes.tsv").to_numpy().tolist() == [
        [id, position, ord(letter)] for id, chain in shuffled.items() for position, letter in enumerate(chain, 1)
    ]
    result = workspace.query("SELECT wide[3] AS x, len(code) AS n, length FROM 'set'")
    assert result.eval("x == 2 * n == 2 * length").all()


def test_bounded_partitions_cover_each_residue_once(workspace, shuffled):
    workspace.extract("set", [CODES.bind()])
    workspace.compact_store(grace_hours=0)
    dataset = workspace.store.datasets.open("set")
    sequences = {}
    for partition in plan_matrix_partitions(workspace.store, dataset, [CODES.bind()], max_values=200):
        values = pickle.loads(pickle.dumps(partition)).read()
        assert values.size <= 200
        for position, rows in zip(partition.positions, np.split(values, partition.offsets[1:-1]), strict=True):
            assert position not in sequences
            sequences[position] = rows.astype(np.uint8).tobytes().decode()
    assert sequences == dict(enumerate(shuffled.values()))


def test_a_bad_request_is_refused_before_any_work(workspace, tmp_path):
    workspace.ingest("set", make_random_proteins(2))
    for features, name, cause in [
        ("aac", "out.docx", "cannot tell the format"),
        ("aac", "out.fasta", "cannot contain features"),
        (None, "out.npz", "contains features"),
    ]:
        with pytest.raises(InputError, match=cause):
            workspace.export("set", features, tmp_path / name)
    with pytest.raises(NotFoundError, match="no label"):
        workspace.export("set", "aac", tmp_path / "out.tsv", labels="class")
    assert workspace.extract("set", "aac")["computed"] == 2


def test_export_to_standard_output(workspace, cli):
    workspace.ingest("set", {"α/β": "AAAC"})
    assert cli("export", "set", "--features", "aac").stdout.splitlines()[1].startswith("α/β\t0.75\t0.25\t0\t")
