import io
import json
import os
import pty
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from foldline.platform import FoldlineError, Workspace
from tests.support.pages import SPECIAL_CHARACTER_IDS, UBIQUITIN, make_labelled_proteins
from tests.support.proteins import make_random_proteins, write_fasta

RELEASED_COLUMNS = [
    *("id", "length", "class", "class_confidence", "fold", "fold_confidence", "ss3", "ss8", "fold_name"),
    *("superfamily", "runners_up", "domains", "ss3_confidence"),
]
EXTENSIONS = ["tsv", "csv", "jsonl", "parquet", "fasta", "ss8", "gff3", "zip", "ss2"]
FASTA = f">ubiquitin of man\n{UBIQUITIN}\n>../x\nMKVLAAGIVG\n>=1+1\nW\n>../x\n{UBIQUITIN[:30]}\n"
IDS = ["ubiquitin", "../x", "=1+1", "../x"]
ANGIOTENSIN = "DRVYIHPFHL"


def read_tsv(source):
    return pd.read_csv(source, sep="\t", dtype=str, keep_default_na=False)


def predict_every_format(directory, fasta):
    (directory / "in.fasta").write_text(fasta)
    outputs = [*(directory / f"out.{extension}" for extension in EXTENSIONS), f"{directory}/each/"]
    workspace = Workspace(directory / "store", progress=False)
    return workspace.predict(directory / "in.fasta", model="fast", output=outputs, report=directory / "out.html")


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("outputs")


@pytest.fixture(scope="module", autouse=True)
def table(output_directory):
    return predict_every_format(output_directory, FASTA)


def test_one_row_per_record_in_order_and_no_store(output_directory, table):
    assert list(table.columns[: len(RELEASED_COLUMNS)]) == RELEASED_COLUMNS
    assert list(table["id"]) == IDS
    assert list(table["length"]) == list(table["ss3"].str.len()) == [76, 10, 1, 30]
    assert not (output_directory / "store").exists()


def test_table_formats_hold_the_same_predictions(output_directory, table):
    pd.testing.assert_frame_equal(pd.read_parquet(output_directory / "out.parquet"), table)
    columns = ["id", "ss8", "ss3_confidence"]
    assert read_tsv(output_directory / "out.tsv")[columns].equals(table[columns])
    json_lines = (output_directory / "out.jsonl").read_text().splitlines()
    assert [json.loads(line)["fold"] for line in json_lines] == list(table["fold"])
    assert pd.read_csv(output_directory / "out.csv")["id"][2] == "'=1+1"


def test_every_output_names_the_model_and_its_version(output_directory, table):
    (model,) = set(table["model"])
    assert model.startswith("fast@")
    for name in ("out.tsv", "out.csv", "out.jsonl", "out.fasta", "out.ss8", "out.gff3", "out.ss2", "out.html"):
        assert model in (output_directory / name).read_text(), name


@pytest.mark.parametrize(
    ("fasta", "row_count"), [("", 0), (f">angiotensin\n{ANGIOTENSIN}\n", 1), (">a\nMKW\n>b\nW\n", 2)]
)
def test_every_format_without_domains_has_the_declared_columns(tmp_path, output_directory, table, fasta, row_count):
    frame = predict_every_format(tmp_path, fasta)
    assert list(frame["domains"]) == [""] * row_count
    pd.testing.assert_series_equal(frame.dtypes, table.dtypes)
    assert pq.read_schema(tmp_path / "out.parquet") == pq.read_schema(output_directory / "out.parquet")
    assert read_tsv(tmp_path / "out.tsv").shape == pd.read_csv(tmp_path / "out.csv").shape == frame.shape
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == row_count
    assert (tmp_path / "out.fasta").read_text().count(">") == row_count
    assert (tmp_path / "out.ss2").read_text().count("PSIPRED") == row_count
    assert len(zipfile.ZipFile(tmp_path / "out.zip").namelist()) == len(os.listdir(tmp_path / "each")) == row_count
    gff3 = (tmp_path / "out.gff3").read_text()
    assert gff3.count("##sequence-region") == row_count
    assert "polypeptide_domain" not in gff3
    assert "</html>" in (tmp_path / "out.html").read_text()


def test_secondary_structure_as_fasta(output_directory, table):
    header, states = (output_directory / "out.fasta").read_text().splitlines()[:2]
    assert header == f">ubiquitin of man model={table['model'][0]}"
    assert states == table["ss3"][0]
    assert (output_directory / "out.ss8").read_text().splitlines()[1::2] == list(table["ss8"])


def test_ss2_files_stay_in_their_directory_and_agree_with_the_table(output_directory, table):
    names = ["ubiquitin.ss2", "_._x.ss2", "_1+1.ss2", "_._x_2.ss2"]
    texts = {name: (output_directory / "each" / name).read_text() for name in names}
    with zipfile.ZipFile(output_directory / "out.zip") as archive:
        assert {name: archive.read(name).decode() for name in archive.namelist()} == texts
    assert (output_directory / "out.ss2").read_text() == "".join(texts.values())
    columns = ["position", "residue", "state", *"CHE"]
    rows = pd.read_csv(io.StringIO(texts["ubiquitin.ss2"]), sep=r"\s+", skiprows=2, names=columns)
    assert "".join(rows["residue"]) == UBIQUITIN
    assert "".join(rows["state"]) == table["ss3"][0]
    assert (rows[list("CHE")].idxmax(axis=1) == rows["state"]).mean() > 0.95  # short helices are corrected


def test_ss2_files_can_be_ingested(output_directory, workspace):
    workspace.ingest("one", {"ubiquitin": UBIQUITIN}, ss=output_directory / "each/ubiquitin.ss2")
    probabilities = workspace.store.read_proteins(workspace.store.datasets.open("one"), "ss").ss
    (batch,) = workspace.iter_predictions(sequences=UBIQUITIN, model="fast")
    np.testing.assert_allclose(probabilities, batch.list_ss3_probabilities()[0], atol=0.002)


def test_gff3_holds_the_domains(output_directory, table):
    lines = (output_directory / "out.gff3").read_text().splitlines()
    (fields,) = (line.split("\t") for line in lines if line.startswith("ubiquitin\tfoldline\tpolypeptide_domain"))
    residue_range, _, fold, _ = table["domains"][0].split(":")
    assert lines[0] == "##gff-version 3"
    assert "-".join(fields[3:5]) == residue_range
    assert f"Name={fold};" in fields[8]


def test_sequences_from_python_and_from_a_dataset(table, workspace):
    expected = table["ss8"][0]
    workspace.ingest("set", {"u": UBIQUITIN})
    frame = pd.DataFrame({"id": ["u"], "sequence": [UBIQUITIN]})
    for source in ("set", "set@1", {"u": UBIQUITIN}, frame):
        assert workspace.predict(source, model="fast")[["id", "ss8"]].to_numpy().tolist() == [["u", expected]]
    for sequences in (UBIQUITIN.lower(), [UBIQUITIN], {"u": UBIQUITIN}, f">u\n{UBIQUITIN}"):
        assert list(workspace.predict(sequences=sequences, model="fast")["ss8"]) == [expected]
    with pytest.raises(FoldlineError, match="did you mean 'set'"):
        workspace.predict("sett")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "out.xyz"}, "cannot tell the format"),
        ({"output": "bad.fasta/out.tsv"}, "is a file"),
        ({"output": "bad.fasta/"}, "is a file"),
        ({"output": "./bad.fasta"}, "one of the inputs"),
        ({"output": "-", "format": "xyz"}, "not an output format"),
        ({"report": "out.pdf"}, r"\.html"),
        ({"model": "absent"}, "absent"),
        ({"sequences": "MKV"}, "not both"),
        ({"output": "new/out.tsv"}, "is not a residue"),
    ],
)
def test_options_are_checked_before_the_input_and_a_failure_writes_nothing(
    workspace, tmp_path, monkeypatch, options, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.fasta").write_text(">a\nMK8V\n")
    with pytest.raises(FoldlineError, match=message):
        workspace.predict("bad.fasta", **options)
    assert [path.name for path in tmp_path.iterdir()] == ["bad.fasta"]


def test_a_trained_model_by_name_and_by_file(workspace, tmp_path):
    proteins = make_labelled_proteins()
    workspace.ingest("set", proteins)
    workspace.train("set", "kind", name="kinds", features="aac")
    workspace.export_model("kinds", tmp_path / "kinds.foldline")
    fasta = write_fasta(tmp_path / "in.fasta", dict(zip(proteins["id"], proteins["sequence"], strict=True)))
    frame = workspace.predict(fasta, model="kinds", output=tmp_path / "new/directory/out.tsv")
    assert list(frame.columns) == ["id", "length", "kind", "kind_confidence", "model"]
    assert list(frame["id"][:4]) == SPECIAL_CHARACTER_IDS
    assert set(frame["model"]) == {"kinds@1"}
    assert (frame["kind"] == proteins["kind"]).mean() > 0.9
    assert read_tsv(tmp_path / "new/directory/out.tsv").shape == frame.shape
    pd.testing.assert_frame_equal(workspace.predict("set", model="kinds"), frame)
    pd.testing.assert_frame_equal(Workspace(tmp_path / "none").predict(fasta, model=tmp_path / "kinds.foldline"), frame)
    assert not (tmp_path / "none").exists()
    probabilities = workspace.predict(fasta, model="kinds", probabilities=True).drop(columns=frame.columns)
    assert probabilities.shape[1] == proteins["kind"].nunique()
    np.testing.assert_allclose(probabilities.max(axis=1), frame["kind_confidence"], atol=0.001)
    with pytest.raises(FoldlineError, match="does not predict domains"):
        workspace.predict(fasta, model="kinds", output=tmp_path / "out.gff3")


def test_supplied_inputs_reach_the_model(workspace, tmp_path):
    proteins = make_random_proteins(12)
    states = {
        protein_id: "HE"[index % 2] * (len(sequence) - 5) + "CCCCC"
        for index, (protein_id, sequence) in enumerate(proteins.items())
    }
    ss = write_fasta(tmp_path / "ss.fasta", states)
    workspace.ingest("set", proteins, ss=ss, labels={protein_id: text[0] for protein_id, text in states.items()})
    workspace.train("set", "label", name="states", features="ss-content", folds=0)
    assert "".join(workspace.predict("set", model="states")["label"]) == "HE" * 6

    write_fasta(ss, {protein_id: text.translate(str.maketrans("HE", "EH")) for protein_id, text in states.items()})
    assert "".join(workspace.predict(proteins, model="states", ss=ss)["label"]) == "EH" * 6
    with pytest.raises(FoldlineError, match="brings its own inputs"):
        workspace.predict("set", model="states", ss=ss)
    workspace.ingest("set", ss=ss)
    assert "".join(workspace.predict("set", model="states")["label"]) == "EH" * 6  # not the stored predictions


def test_a_pipe_gets_tsv_and_invalid_records_can_be_skipped(cli, output_directory):
    text = FASTA + ">bad\nMK8V\n"
    assert "line 10, record 'bad'" in cli("predict", "-", "--model", "fast", input=text, status=2).stderr
    process = cli("predict", "-", "--model", "fast", "--skip-invalid", input=text)
    assert process.stdout == (output_directory / "out.tsv").read_text()
    assert "'bad'" in process.stderr


def test_json_and_files_together(cli, output_directory, tmp_path):
    process = cli("predict", output_directory / "in.fasta", "--model", "fast", "--json", "-o", "a.gff3", "-o", "a.tsv")
    assert [row["id"] for row in json.loads(process.stdout)["predictions"]] == IDS
    for extension in ("gff3", "tsv"):
        assert (tmp_path / f"a.{extension}").read_text() == (output_directory / f"out.{extension}").read_text()


def test_an_empty_file_gives_empty_json(cli, tmp_path):
    (tmp_path / "empty.fasta").touch()
    assert json.loads(cli("predict", "empty.fasta", "--model", "fast", "--json").stdout) == {"predictions": []}


def test_a_terminal_gets_a_table_that_fits(output_directory, table):
    controller, terminal = pty.openpty()
    command = [sys.executable, "-m", "foldline.platform", "predict", output_directory / "in.fasta", "--model", "fast"]
    subprocess.run(command, stdout=terminal, env={**os.environ, "COLUMNS": "80", "TERM": "dumb"}, check=True)
    text = os.read(controller, 65_536).decode()
    os.close(controller)
    os.close(terminal)
    assert "\t" not in text
    assert [len(line) <= 80 for line in text.splitlines()] == [True] * (1 + len(IDS))
    assert all(value in text for value in (*IDS, table["class"][0], table["fold"][0]))
