import json
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest

from foldline.platform import Workspace
from foldline.schemas.errors import InputError, NotFoundError
from tests.support.samples import build_tar, format_dssp, format_pssm, format_ss2_sample, make_scores, write_files
from tests.support.stored import read_column, read_inputs

A = "MKVLAAGIWD"
B = "WYPHEEQRST"
C = "DDEFHIKLMN"


def list_store_files(tmp_path):
    return {path for path in (tmp_path / "store").rglob("*") if path.is_file()}


def test_the_command_stores_everything_and_counts_what_it_left_out(cli, workspace, tmp_path):
    profiles = {"p/a.pssm": format_pssm(A), "p/P2.pssm": format_pssm(B), "p/z.pssm": format_pssm(C), "p/log": "x"}
    files = {"l.csv": "id;class\nP2;α/β\na;007\nz;x\n", "p.tgz": build_tar(profiles, "w:gz"), "r.fa": ">a\n0000011111"}
    write_files(tmp_path, {**files, "a.ss2": format_ss2_sample(A)})
    fasta = f">a\n{A}\n>sp|P2|B_HUMAN some text\n{B}\n>bad\nM8\n"
    options = "--labels l.csv --pssm p.tgz --ss a.ss2 --set-label split=test --residue-labels site=r.fa --skip-invalid"
    result = cli("ingest", "d", "-", *options.split(), "--json", input=fasta)
    summary = json.loads(result.stdout)
    assert (summary["dataset"], summary["joined"], summary["ignored_files"]) == ("d@1", {"pssm": 2, "ss": 1}, 1)
    assert summary["unmatched"] == {"labels": 1, "residue_labels": 0, "pssm": 1, "ss": 0}
    assert "standard input, line 6, record 'bad': the digit '8'" in result.stderr
    assert "--labels: 1 left out" in result.stderr
    assert read_column(workspace, "class") == {"a": "007", "sp|P2|B_HUMAN": "α/β"}
    assert read_column(workspace, "split") == {"a": "test", "sp|P2|B_HUMAN": "test"}
    assert read_column(workspace, "site")["a"] == "0000011111"
    assert read_column(workspace, "description")["sp|P2|B_HUMAN"] == "some text"
    expected_scores = np.concatenate([make_scores(A), make_scores(B)])
    np.testing.assert_array_equal(read_inputs(workspace, "pssm").scores, expected_scores)


def test_the_command_names_the_flag_that_accepts_a_repeat(cli, workspace, tmp_path):
    path = write_files(tmp_path, {"a.fa": ">repeat\nGTGATGTGCGTGATGTGNGTGATG\n"})
    assert "--molecule protein" in cli("ingest", "d", "a.fa", status=2).stderr
    assert not (tmp_path / "store").exists()
    assert workspace.ingest("d", path, molecule="protein")["proteins"] == 1


def test_one_id_with_two_sequences_names_both_lines_and_suggests_no_skipping(workspace, tmp_path):
    with pytest.raises(InputError, match="line 5, record 'a': this id has another sequence at line 1") as raised:
        workspace.ingest("d", write_files(tmp_path, {"a.fa": f">a\n{A}\n>b\n{B}\n>a\n{C}\n"}))
    assert "skip_invalid" not in str(raised.value)


@pytest.mark.parametrize("content", ["", "\n", "id,sequence\n"])
def test_an_empty_file_creates_no_dataset(workspace, tmp_path, content):
    with pytest.raises(InputError, match="no protein in it"):
        workspace.ingest("d", write_files(tmp_path, {"a": content}))


def test_sequences_are_stored_once(workspace):
    summary = workspace.ingest("d", {"a": A, "twin": A}, {"a": A.lower()})
    assert (summary["proteins"], summary["repeated"]) == (2, 1)
    workspace.ingest("other", {"x": A})
    assert set(read_column(workspace, "_sequence_segment").values()) == {
        read_column(workspace, "_sequence_segment", "other")["x"]
    }


def test_ingesting_again_adds_updates_and_loses_nothing(workspace):
    inputs = {"labels": {"a": {"class": "x", "fold": "f"}, "b": {"class": "y"}}, "ss": {"a": "H" * 10, "b": "E" * 10}}
    workspace.ingest("d", {"a": A, "b": B}, **inputs)
    assert not workspace.ingest("d", {"b": B, "a": A}, **inputs)["changed"]
    assert not workspace.ingest("d", {"a": A})["changed"]
    summary = workspace.ingest("d", {"c": C, "a": A}, labels={"a": {"class": "z", "fold": ""}, "b": {"new": "1"}})
    assert (summary["dataset"], summary["added"]) == ("d@2", 1)
    assert list(read_column(workspace, "class").items()) == [("a", "z"), ("b", "y"), ("c", None)]
    assert (read_column(workspace, "fold")["a"], read_column(workspace, "new")["b"]) == ("f", "1")
    assert read_inputs(workspace, "ss", ["a", "b"]).ss.argmax(axis=1).tolist() == [0] * 10 + [1] * 10
    assert read_column(workspace, "class", "d@1") == {"a": "x", "b": "y"}


def test_a_new_sequence_drops_its_stale_inputs(workspace, caplog):
    workspace.ingest("d", {"a": A, "b": B}, labels={"a": "x"}, pssm={"a": make_scores(A), "b": make_scores(B)})
    summary = workspace.ingest("d", {"a": C + "W"})
    assert (summary["new_sequences"], summary["dropped"]) == (1, {"pssm": 1})
    assert "stale inputs dropped: 1 pssm" in caplog.text
    assert read_inputs(workspace, "sequence").sequences() == [C + "W", B]
    assert (read_column(workspace, "length")["a"], read_column(workspace, "label")["a"]) == (11, "x")
    with pytest.raises(InputError, match=r"lack \(a\).*foldline profile d"):
        workspace.extract("d", "aac-pssm")


def test_replace_keeps_only_the_new_inputs(workspace):
    workspace.ingest("d", {"a": A, "b": B}, labels={"a": "x"}, ss={"a": "H" * 10})
    summary = workspace.ingest("d", {"a": A}, replace=True)
    assert (summary["proteins"], summary["labels"]) == (1, [])
    assert workspace.store.datasets.get_entry("d").info["inputs"] == {"sequence": 1}
    with pytest.raises(InputError, match="no proteins"):
        workspace.ingest("d", labels={"a": "x"}, replace=True)


def test_inputs_are_added_without_the_fasta(workspace, tmp_path):
    with pytest.raises(NotFoundError, match="give its FASTA"):
        workspace.ingest("d", labels={"a": "x"})
    workspace.ingest("d", {"a": A, "b": B})
    workspace.ingest("d", pssm=write_files(tmp_path, {"b.pssm": format_pssm(B)}))
    workspace.ingest("d", pssm={"a": make_scores(A)})
    expected_scores = np.concatenate([make_scores(A), make_scores(B)])
    np.testing.assert_array_equal(read_inputs(workspace, "pssm").scores, expected_scores)
    segments = workspace.store.commit_log.read_catalog()["segments/pssm"].values()
    assert {tuple(entry.info["origins"]) for entry in segments} == {("file",)}


def test_a_table_of_sequences_keeps_ids_as_typed_and_renames_reserved_columns(workspace, tmp_path):
    text = f"Entry,Sequence,Length,description,class,states\n007,{A},long,one,1e10,{'H' * 10}\nNA,{B},,,NA,{'C' * 10}\n"
    path = write_files(tmp_path, {"t.csv": text})
    summary = workspace.ingest("d", path, ss=path)
    assert summary["labels"] == ["label_Length", "class", "states"]
    assert summary["renamed_labels"] == {"Length": "label_Length"}
    assert read_column(workspace, "class") == {"007": "1e10", "NA": None}
    values = [read_column(workspace, column)["007"] for column in ("label_Length", "length", "description")]
    assert values == ["long", 10, "one"]
    assert read_inputs(workspace, "ss").ss.sum(axis=0).tolist() == [10, 0, 10]


def test_generated_ids_keep_every_row_and_survive_edits(workspace, tmp_path):
    train_path = write_files(tmp_path, {"train.csv": f"label,sequence\n1,{A}\n0,{A}\n0,{B}\n"})
    workspace.ingest("d", train_path)
    workspace.ingest("d", write_files(tmp_path, {"test.csv": f"label,sequence\n1,{B}\n"}))
    assert list(read_column(workspace, "label").values()) == ["1", "0", "0", "1"]
    assert not workspace.ingest("d", train_path)["changed"]
    train_path.write_text(f"label,sequence\n1,{C}\n1,{A}\n0,{A}\n1,{B}\n")
    assert workspace.ingest("d", train_path)["added"] == 1
    assert list(read_column(workspace, "label").values()) == ["1", "0", "1", "1", "1"]


def test_variants_of_two_wild_types_do_not_collide(workspace, tmp_path):
    path = write_files(tmp_path, {"scan.csv": "mutant,score\nWT,1\nK2A:L4P,0.5\n", "gb1.fa": f">gb1\n{A}\n"})
    workspace.ingest("d", path, wild_type=tmp_path / "gb1.fa")
    workspace.ingest("d", path, wild_type="MKWLW")
    assert list(read_column(workspace, "score")) == ["gb1_WT", "gb1_K2A:L4P", "scan_WT", "scan_K2A:L4P"]
    assert read_inputs(workspace, "sequence").sequences() == [A, "MAVPAAGIWD", "MKWLW", "MAWPW"]


def test_go_excludes_negated_terms_and_keeps_earlier_ones(workspace, tmp_path):
    rows = [("a", "enables", 2), ("a", "enables", 3), ("a", "NOT|enables", 3), ("z", "", 2)]
    lines = (f"DB\t{key}\tx\t{qualifier}\tGO:{number:07}\tREF\n" for key, qualifier, number in rows)
    obo = "format-version: 1.2\n\n[Term]\nid: GO:0000005\nis_a: GO:0000001 ! root\n"
    files = {"a.gaf": "!gaf-version: 2.2\n" + "".join(lines), "go.obo": obo, "b.txt": "b\tGO:0000005, GO:0000004\n"}
    summary = workspace.ingest("d", {"a": A, "b": B}, go=write_files(tmp_path, files))
    assert (summary["without_go"], summary["unmatched"]) == (1, {"go": 1})
    assert read_inputs(workspace, "go").go == [["GO:0000002"], []]
    workspace.ingest("d", go=[tmp_path / "b.txt", tmp_path / "go.obo"])
    assert read_inputs(workspace, "go").go == [["GO:0000002"], ["GO:0000001", "GO:0000004", "GO:0000005"]]
    with pytest.raises(InputError, match="annotates no protein"):
        workspace.ingest("d", go=tmp_path / "go.obo")


def test_every_real_go_file_is_detected(workspace, shared):
    ids = ["MGI:88276", "A0A023PXA5", "NC_007512.1_2142", "sp|A0B6J9|X", "A0A0B7P3V8", "P16070"]
    summary = workspace.ingest("d", dict.fromkeys(ids, A), go=shared / "formats/go")
    assert (summary["joined"], summary["ignored_files"]) == ({"go": 6}, 0)
    assert read_inputs(workspace, "go").go[:2] == [["GO:1904948"], ["GO:0003674", "GO:0005575", "GO:0008150"]]


def test_dssp_leaves_unobserved_residues_unscored(workspace, tmp_path):
    text = format_dssp(("A", [(12, "KVL", "HHH"), (17, "A", "S"), (19, "WaD", "EE ")]), ("B", [(1, "WYPH", "TTGG")]))
    workspace.ingest("d", {"1abcA": "MKVLAAAIWCDE", "1abc": "WYPH"}, dssp=write_files(tmp_path, {"1abc.dssp": text}))
    assert read_inputs(workspace, "dssp").dssp.tobytes() == b"?HHH??S?EEC?" + b"TTGG"


def test_a_failed_ingest_leaves_no_file(workspace, tmp_path):
    workspace.ingest("d", {"a": A})
    files_before = list_store_files(tmp_path)
    with pytest.raises(InputError, match=r"b\.pssm"):
        workspace.ingest("d", {"b": B}, pssm=write_files(tmp_path, {"b.pssm": format_pssm(B)[:500]}))
    assert list_store_files(tmp_path) == files_before


def test_skipping_continues_after_invalid_files(workspace, tmp_path):
    write_files(tmp_path, {"in/a.pssm": format_pssm(A)[:500], "in/b.pssm": format_pssm(B), "in/c.pssm": b"\xff\0"})
    summary = workspace.ingest("d", {"a": A, "b": B, "c": C}, pssm=tmp_path / "in", skip_invalid=True)
    assert (summary["joined"], len(summary["skipped"])) == ({"pssm": 1}, 2)


def test_concurrent_writers_lose_nothing(workspace):
    def add_protein(index):
        sequences = {"shared": A, f"p{index}": B + "W" * index}
        with Workspace(workspace.store_url, progress=False) as writer:
            writer.ingest("d", sequences, ss={"shared": "H" * 10} if index == 0 else None)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_protein, range(4)))
    assert read_column(workspace, "length") == {"shared": 10, "p0": 10, "p1": 11, "p2": 12, "p3": 13}
    assert len(read_inputs(workspace, "ss", ["shared"])) == 1


def test_process_workers_give_the_same_dataset(workspace, process_client, shared):
    directory = shared / "formats"
    sources = [directory / "fasta/aaex.fasta", directory / "genbank/cor6_6.gb"]
    inputs = {
        "pssm": directory / "pssm/wide_aaex.pssm",
        "ss": directory / "ss/spider3_aaex.spd33",
        "go": {"aaeX": "GO:0000001"},
    }
    workspace.ingest("d", *sources, **inputs)
    with Workspace(workspace.store_url, process_client, progress=False) as remote:
        summary = remote.ingest("d", *sources, **inputs)
        assert (summary["changed"], summary["joined"]) == (False, {"pssm": 1, "ss": 1, "go": 1})
        with pytest.raises(InputError, match="line 47"):
            remote.ingest("d", pssm=directory / "pssm/wide_truncated_crlf.pssm")


def test_the_examples(workspace, examples):
    summary = workspace.ingest("d", examples / "labelled.fasta", labels=examples / "labelled.tsv")
    assert (summary["proteins"], summary["unlabelled"]) == (80, {"class": 0, "family": 0})


def test_repairing_a_corrupt_segment_keeps_the_profiles(workspace, tmp_path):
    workspace.ingest("d", {"a": A, "b": B}, pssm={"a": make_scores(A), "b": make_scores(B)})
    next((tmp_path / "store/segments/sequence").iterdir()).write_bytes(b"corrupt")
    summary = workspace.ingest("d", {"a": A, "b": C})
    assert (summary["new_sequences"], summary["dropped"]) == (1, {"pssm": 1})
    assert read_inputs(workspace, "sequence").sequences() == [A, C]
    assert read_inputs(workspace, "pssm", ["a"]).sequences() == [A]


def test_a_directory_on_s3(workspace, s3):
    url = s3.create_store_url()
    files = {"a.fa": f">a\n{A}\n>b[1]\n{B}", "p/a.pssm": format_pssm(A), "p/b[1].pssm": format_pssm(B)}
    for name, text in files.items():
        fsspec.filesystem("s3").pipe_file(f"{url}/{name}", text.encode())
    summary = workspace.ingest("d", f"{url}/a.fa", pssm=f"{url}/p")
    assert (summary["joined"], summary["joined_by_sequence"]) == ({"pssm": 2}, {"pssm": 0})


@pytest.mark.parametrize(
    ("path", "protein_count", "labels"),
    [
        ("amp", 3556, []),
        ("binding/binding.tsv.gz", 1310, ["split", "ligands", "binding"]),
        ("chezod/chezod.fasta.gz", 1285, ["split", "target", "mask"]),
        ("deeploc/deeploc.tsv.gz", 11_671, ["location", "split"]),
        ("gb1/three_vs_rest.csv.gz", 8733, ["target", "set", "validation"]),
        ("stability", 68_977, ["label"]),
    ],
)
def test_public_sets_are_ingested_as_published(workspace, shared, path, protein_count, labels):
    summary = workspace.ingest("d", shared / "data/tasks" / path)
    assert (summary["proteins"], summary["labels"], summary["notices"]) == (protein_count, labels, {})
