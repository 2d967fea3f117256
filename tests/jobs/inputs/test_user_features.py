import h5py
import numpy as np
import pandas as pd
import pytest

from foldline.jobs.inputs.records import load_records
from foldline.jobs.runner import Runner
from foldline.schemas.errors import InputError
from tests.support.samples import write_files
from tests.support.stored import read_inputs

SEQUENCES = {"sp|P1|A": "MKVLAAGIWD", "twin": "MKVLAAGIWD"}
KEYS = ["twin", "unknown", "P1"]
VALUES = np.array([[3, 4.5], [0, 0], [1, 2.5]])
EXPECTED = [[1, 2.5], [3, 4.5]]
FRAME = pd.DataFrame({"id": KEYS, "x": VALUES[:, 0].astype(int), "z": VALUES[:, 1]})


def write_hdf5(path, arrays, original_ids=()):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array
        for name, original_id in zip(arrays, original_ids, strict=False):
            file[name].attrs["original_id"] = original_id


def write_npz(path, **arrays):
    with path.open("wb") as file:
        np.savez(file, **arrays)


WRITERS = {
    "csv": lambda path: FRAME.assign(note="text").to_csv(path),
    "parquet": lambda path: FRAME.set_index("id").to_parquet(path),
    "parquet of lists": lambda path: pd.DataFrame({"key": KEYS, "vector": list(VALUES)}).to_parquet(path),
    "npz": lambda path: write_npz(path, ids=KEYS, X=VALUES),
    "npz by id": lambda path: write_npz(path, **dict(zip(KEYS, VALUES, strict=True))),
    "uniprot": lambda path: write_hdf5(path, dict(zip(KEYS, VALUES.astype(np.float16), strict=True))),
    "biotrainer": lambda path: write_hdf5(path, dict(zip("012", VALUES, strict=True)), KEYS),
    "per residue": lambda path: write_hdf5(
        path, {key: [row - 1, row + 1] for key, row in zip(KEYS, VALUES, strict=True)}
    ),
}


def list_vectors(proteins, name="mine"):
    return [vectors[name].values.tolist() for vectors in proteins.features]


@pytest.mark.parametrize("layout", WRITERS)
def test_every_layout_is_joined_by_id(tmp_path, layout):
    WRITERS[layout](tmp_path / "features")
    records = load_records(Runner(), SEQUENCES, features_file=f"mine={tmp_path / 'features'}")
    assert list_vectors(records.proteins) == EXPECTED


def test_stored_features_keep_other_names_and_exclude_labels(workspace):
    workspace.ingest("d", SEQUENCES, labels={"twin": {"y": "1"}}, features_file={"mine": FRAME.assign(y=1)})
    summary = workspace.ingest("d", features_file={"other": dict(zip(KEYS, 2 * VALUES, strict=True))})
    assert (summary["joined"], summary["unmatched"]) == ({"features_file": 2}, {"features_file": 1})
    proteins = read_inputs(workspace, "features")
    assert list_vectors(proteins) == EXPECTED
    assert list_vectors(proteins, "other") == [[2, 5], [6, 9]]
    assert proteins.features[0]["mine"].columns == ("x", "z")


@pytest.mark.parametrize("suffix", ["h5", "npz", "parquet", "csv"])
def test_exported_features_are_read_back(workspace, tmp_path, suffix):
    path = tmp_path / f"export.{suffix}"
    workspace.ingest("d", SEQUENCES, set_label="y=1", features_file={"mine": FRAME})
    workspace.export("d", features="mine", output=path)
    workspace.ingest("d", features_file={"copy": path})
    assert list_vectors(read_inputs(workspace, "features"), "copy") == EXPECTED


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("mine", "id,x\nP1,1\ntwin,NA\n", "line 3, record 'twin': the feature 'x' is missing"),
        ("mine", "id,x\nP1,1\ntwin,1e99\n", "not a finite number"),
        ("mine", "id,x\nP1,1\ntwin,2\ntwin,3\n", "line 4.*other features"),
        ("mine", "id,x\nP1,1\n", r"1 of the 2 proteins lack the features 'mine' \(twin\)"),
        ("mine", "id,x\nP1,high\ntwin,low\n", "no numeric column"),
        ("aac", "id,x\nP1,1\n", "already a feature family"),
        ("My set", "id,x\nP1,1\n", "lower-case letters"),
    ],
)
def test_invalid_features(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        load_records(Runner(), SEQUENCES, features_file={name: write_files(tmp_path, {"f.csv": text})})


def test_an_hdf5_file_cannot_refer_to_another_file(tmp_path):
    (tmp_path / "values").write_bytes(bytes(8))
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.create_dataset("twin", (8,), "u1", external=[(str(tmp_path / "values"), 0, 8)])
    with pytest.raises(InputError, match="values are in another file"):
        load_records(Runner(), SEQUENCES, features_file={"mine": tmp_path / "f.h5"})


def test_an_npz_is_never_unpickled(tmp_path):
    write_npz(tmp_path / "f.npz", ids=np.array(KEYS, object), X=VALUES)
    with pytest.raises(InputError, match="allow_pickle"):
        load_records(Runner(), SEQUENCES, features_file={"mine": tmp_path / "f.npz"})
