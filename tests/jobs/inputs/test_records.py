import gzip
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from foldline.formats.io import documents
from foldline.formats.io.locations import InMemoryFile
from foldline.jobs.inputs.records import iter_record_batches, load_records
from foldline.jobs.runner import Runner
from foldline.schemas.errors import InputError
from tests.support.samples import format_mmseqs_profile, format_pssm, format_ss2_sample, make_scores, write_files

A = "MKVLAAGIWD"
B = "WYPHEEQRST"


def load_sources(*sources, **options):
    return load_records(Runner(), sources, **options)


def test_order_and_repeated_ids_are_kept(tmp_path):
    fasta = write_files(tmp_path, {"a.fa": f">b x\n{B}\n>a\n{A}\n>b\n{A}\n"})
    records = load_sources(fasta, {"c": "mk"}, pd.DataFrame({"Entry": ["007"], "Sequence": ["W"]}), pd.Series([A]))
    assert records.ids == ["b", "a", "b", "c", "007", "sequence_6"]
    assert records.descriptions == ["x", "", "", "", "", ""]
    assert records.proteins.sequences() == [B, A, A, "MK", "W", A]


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        (f">a\r\n{A}\r>b\r{B}", ["a", "b"]),
        (f"{A}\n{B}\n", ["sequence_1", "sequence_2"]),
        (f"sequence\n{A}\n{B}\n", ["sequence_1", "sequence_2"]),
        (f"label\tsequence\n1\t{A}\n0\t{B}\n", ["sequence_1", "sequence_2"]),
        (gzip.compress(f">a\n{A}\n>b\n{B}".encode("utf-16")), ["a", "b"]),
    ],
    ids=["fasta", "bare", "column", "table", "compressed"],
)
def test_pasted_text_and_uploads_are_read_like_files(content, ids):
    records = load_sources(InMemoryFile("form", content))
    assert (records.ids, records.proteins.sequences()) == (ids, [A, B])


def test_an_upload_is_limited_by_its_decompressed_size():
    content = gzip.compress(f">a\n{A}\n".encode() * 1000)
    assert len(load_sources(InMemoryFile("a.gz", content, max_bytes=14_000))) == 1000
    with pytest.raises(InputError, match="limit of 13,999 bytes"):
        load_sources(InMemoryFile("a.gz", content, max_bytes=13_999))


@pytest.mark.parametrize("content", [b"", b" \n", b"\xef\xbb\xbf", b"id,sequence\n", gzip.compress(b"", mtime=0)])
def test_an_empty_file_has_no_records(tmp_path, content):
    path = write_files(tmp_path, {"a.fa": content})
    assert list(iter_record_batches(Runner(), path)) == []
    assert load_sources(path, pssm={"a": make_scores(A)}).proteins.sequences() == []


@pytest.mark.parametrize(
    ("content", "message"),
    [(">a\nMK8\n", "no valid protein"), (b"\1\2\0\0", "not UTF-8"), (">a\n" + "A" * 2**24 + "A", "16 MB")],
    ids=["invalid", "binary", "huge"],
)
def test_a_file_without_a_valid_record_is_not_empty(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        load_sources(write_files(tmp_path, {"a.fa": content}), skip_invalid=True)


def test_batches_respect_both_limits():
    sequences = {"a": A, "b": B, "long": A * 5, "c": "MK", "d": "MK", "e": "MK", "f": "WY"}
    batches = list(iter_record_batches(Runner(), sequences, max_batch_residues=20, max_batch_records=3))
    assert [batch.ids for batch in batches] == [["a", "b"], ["long"], ["c", "d", "e"], ["f"]]
    assert [text for batch in batches for text in batch.proteins.sequences()] == list(sequences.values())


def test_memory_does_not_grow_with_the_input(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "BLOCK_BYTES", 1 << 16)
    peak_sizes = []
    for record_count in (1000, 8000):
        path = write_files(tmp_path, {"a.fa": f">a\n{A * 200}\n" * record_count})
        tracemalloc.start()
        assert sum(map(len, iter_record_batches(Runner(), path))) == record_count
        peak_sizes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_sizes[1] < 1.5 * peak_sizes[0]


def test_a_pipe_yields_complete_records_while_it_is_open(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    batches = iter_record_batches(Runner(), tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        first_batch = pool.submit(next, batches)
        with open(tmp_path / "pipe", "wb", buffering=0) as pipe:
            pipe.write(b">a\nMKVW\n>b\nWY")
            assert first_batch.result(timeout=30).ids == ["a"]
            pipe.write(b"PH\n>c\nMK")
            assert pool.submit(next, batches).result(timeout=30).proteins.sequences() == ["WYPH"]
    assert [batch.ids for batch in batches] == [["c"]]


@pytest.mark.parametrize(
    ("protein_id", "file_name"),
    [
        ("sp|P00001|ABC_HUMAN", "sp|P00001|ABC_HUMAN.pssm"),
        ("sp|P00001|ABC_HUMAN", "P00001.fasta.pssm"),
        ("sp|P00001|ABC_HUMAN", "sp_P00001_ABC_HUMAN.pssm"),
        ("sp|P00001|ABC_HUMAN", "ABC_HUMAN.txt"),
        ("P00001", "sp|P00001|ABC_HUMAN.pssm"),
        ("gi|45478712|ref|NP_995567.1|", "NP_995567.pssm"),
        ("1AK4_1|Chains", "1AK4_1.pssm"),
    ],
)
def test_a_profile_is_joined_by_its_file_name(tmp_path, protein_id, file_name):
    """The other protein has the same sequence, so only the name can decide."""
    twin_scores = make_scores(A, 1)
    files = {f"in/{file_name}": format_pssm(A), "in/twin.pssm": format_pssm(A, twin_scores), "in/README": "notes"}
    fasta = write_files(tmp_path, {"a.fa": f">twin\n{A}\n>{protein_id} some text\n{A}\n", **files})
    scores = load_sources(fasta, pssm=tmp_path / "in").proteins.scores
    np.testing.assert_array_equal(scores, np.concatenate([twin_scores, make_scores(A)]))


def test_files_with_other_names_are_joined_by_sequence(tmp_path):
    predictions = format_ss2_sample(B) + format_ss2_sample(A, coil=0.5)
    write_files(tmp_path, {"1.pssm": format_pssm(B), "2.pssm": format_pssm(A), "all.ss2": predictions})
    proteins = load_sources({"a": A, "b": B}, pssm=tmp_path, ss=tmp_path).proteins
    np.testing.assert_array_equal(proteins.scores, np.concatenate([make_scores(A), make_scores(B)]))
    np.testing.assert_allclose(proteins.ss[[0, -1]], [[0.2, 0.1, 0.5], [0.2, 0.1, 0.7]])


def test_non_standard_letters_match_any(tmp_path):
    proteins = load_sources({"a": "MUK*LA"}, pssm=write_files(tmp_path, {"a.pssm": format_pssm("MCKXXA")})).proteins
    assert (proteins.sequences(), len(proteins.scores)) == (["MUKXLA"], 6)


@pytest.mark.parametrize(
    ("file_name", "sequence", "message"),
    [
        ("a.pssm", "MKVLAAGIWE", "another sequence: residue 10 is E here and D there"),
        ("a.pssm", A[:7], "truncated, or belongs to another sequence: it has 7 residues and the protein 10"),
        ("z.pssm", B, "belongs to other sequences"),
    ],
)
def test_the_profile_of_another_sequence_is_rejected(tmp_path, file_name, sequence, message):
    with pytest.raises(InputError, match=f"{file_name}: .*{message}"):
        load_sources({"a": A}, pssm=write_files(tmp_path, {file_name: format_pssm(sequence)}))


def test_probabilities_take_priority_over_other_outputs(tmp_path):
    horizontal = f"Conf: {'9' * 10}\nPred: {'H' * 10}\n  AA: {A}\n"
    files = {"a.horiz": horizontal, "a.ss": format_ss2_sample(A, "", 0.3), "a.ss2": format_ss2_sample(A)}
    write_files(tmp_path, {"a.fasta": f">a\n{A}", **files})
    np.testing.assert_allclose(load_sources(tmp_path, ss=tmp_path).proteins.ss, [[0.2, 0.1, 0.7]] * 10)


def test_two_profiles_for_one_id_are_rejected(tmp_path):
    write_files(tmp_path, {"x/a.pssm": format_pssm(A), "y/a.pssm": format_pssm(A, make_scores(A, 1))})
    with pytest.raises(InputError, match=r"y/a.pssm: this and .*x/a.pssm are both for 'a'"):
        load_sources({"a": A}, pssm=tmp_path)


@pytest.mark.parametrize("keys", [(0, 1), (1, 0)], ids=["in order", "shuffled"])
def test_mmseqs_profiles_of_unrelated_proteins_are_joined_by_consensus(tmp_path, keys):
    consensus = "MRVIASGIWE"
    text = format_mmseqs_profile(keys[0], consensus) + format_mmseqs_profile(keys[1], B)
    proteins = load_sources({"a": A, "b": B}, pssm=write_files(tmp_path, {"out.tsv": text})).proteins
    assert proteins.scores[:, 0].tolist() == [*make_scores(consensus)[:, 0], *make_scores(B)[:, 0]]


def test_mmseqs_profiles_of_variants_need_their_order_confirmed(tmp_path):
    variant = A[:-1] + "K"
    sequences = {"a": A, "variant": variant}
    expected_scores = [*make_scores(A)[:, 0], *make_scores(variant)[:, 0]]
    files = {
        "ordered.pssm": format_mmseqs_profile(0, A) + format_mmseqs_profile(1, variant),
        "shuffled.pssm": format_mmseqs_profile(0, variant) + format_mmseqs_profile(1, A),
        "query.lookup": "0\tvariant\t0\n1\ta\t0\n",
    }
    write_files(tmp_path, files)
    with pytest.raises(InputError, match=r"could be that of a, variant; give .* \.lookup file"):
        load_sources(sequences, pssm=tmp_path / "shuffled.pssm")
    for names in ["ordered.pssm"], ["shuffled.pssm", "query.lookup"]:
        proteins = load_sources(sequences, pssm=[tmp_path / name for name in names]).proteins
        assert proteins.scores[:, 0].tolist() == expected_scores


def test_proteins_without_a_profile_get_no_zeros():
    options = {"pssm": {"b": make_scores(B)}, "go": {"b": ["GO:0000001"]}}
    with pytest.raises(InputError, match=r"1 of the 2 proteins .*\(a\).*foldline profile"):
        load_sources({"a": A, "b": B}, **options)
    records = load_sources({"a": A, "b": B}, **options, skip_invalid=True)
    assert (records.ids, records.proteins.go) == (["b"], [["GO:0000001"]])
    np.testing.assert_array_equal(records.proteins.scores, make_scores(B))


def test_reading_standard_input_imports_no_large_library():
    code = """
import sys
from foldline.jobs.inputs.records import load_records
from foldline.jobs.runner import Runner
print(load_records(Runner(), "-").ids, {"Bio", "numba", "pandas", "pyarrow", "dask"} & set(sys.modules))
"""
    result = subprocess.run([sys.executable, "-c", code], input=">a\nMK", capture_output=True, text=True)
    assert result.stdout == "['a'] set()\n", result.stderr
