from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.formats.alignments import compute_alignment_profile, read_a3m, read_stockholm
from foldline.formats.frequencies import BLOSUM62
from foldline.formats.hhm import read_hhm
from foldline.formats.io.documents import Block, read_text
from foldline.schemas.alphabets import PSSM_COLUMNS
from foldline.schemas.errors import InputError
from tests.support.samples import read_tracks


def compute_row_profile(*rows):
    return compute_alignment_profile(np.array([list(row.encode()) for row in rows], np.uint8))


@pytest.mark.parametrize(
    ("name", "length", "start", "query"),
    [
        ("a3m/dmpfold_pf10963.a3m", 82, "IKLTVGGV", "UniRef90_UPI0006A5DD14/5-86"),
        ("a3m/hhsuite_query.a3m", 431, "MRRLRRLA", "sp|Q5VUD6|FA69B_HUMAN"),
        ("stockholm/pfam_seed.sto", 58, "KIKFKYKG", "DN7_METS5/4-61"),
        ("hhm/hhblits_aaex.hhm", 67, "MSLFPVIV", "aaeX"),
        ("hhm/hhsuite_query.hhm", 431, "MRRLRRLA", "sp|Q5VUD6|FA69B_HUMAN"),
    ],
)
def test_real_files(shared, name, length, start, query):
    (track,) = read_tracks(shared / "formats" / name, "pssm")
    assert (len(track), track.sequence[:8].decode(), track.shared_name) == (length, start, query)
    assert (abs(track.arrays["percentages"].sum(axis=1, dtype=int) - 100) <= 6).all()


@pytest.mark.parametrize(("name", "emission"), [("hhblits_aaex", 3402), ("hhsuite_query", 2443)])
def test_hhm_emissions(shared, name, emission):
    (track,) = read_tracks(shared / f"formats/hhm/{name}.hhm", "pssm")
    row = dict(zip(PSSM_COLUMNS, track.arrays["percentages"][0], strict=True))
    assert [row[letter] for letter in "ACDE"] == [round(100 * 2 ** (-emission / 1000)), 0, 0, 0]


@pytest.mark.parametrize(
    ("first", "second"),
    [("hhm/hhblits_aaex.hhm", "pssm/wide_aaex.pssm"), ("hhm/hhsuite_query.hhm", "a3m/hhsuite_query.a3m")],
)
def test_profiles_of_one_protein_agree_in_order_and_scale(shared, first, second):
    first_scores = read_tracks(shared / "formats" / first, "pssm")[0].arrays["scores"].ravel()
    second_scores = read_tracks(shared / "formats" / second, "pssm")[0].arrays["scores"].ravel()
    assert np.corrcoef(first_scores, second_scores)[0, 1] > 0.8
    assert 0.6 < first_scores.std() / second_scores.std() < 1.5


def test_a_truncated_hhm(shared):
    with pytest.raises(InputError, match="truncated"):
        list(read_hhm(Block("a.hhm", read_text(shared / "formats/hhm/hhblits_aaex.hhm")[:5000])))


def test_a_single_sequence_scores_as_blosum62():
    scores = compute_row_profile(PSSM_COLUMNS + "X")["scores"]
    np.testing.assert_array_equal(scores, [*BLOSUM62, [0] * 20])


@given(st.lists(st.text("ARNX-", min_size=4, max_size=4), max_size=6))
def test_weights_follow_henikoff(others):
    rows = ["ARNA", *others]
    counts = [Counter(filter("ARN".__contains__, column)) for column in zip(*rows, strict=True)]
    expected = np.zeros((4, 20))
    for row in rows:
        residues = [(index, letter) for index, letter in enumerate(row) if letter in "ARN"]
        cell_weights = [1 / (len(counts[index]) * counts[index][letter]) for index, letter in residues]
        for index, letter in residues:
            expected[index, PSSM_COLUMNS.index(letter)] += np.mean(cell_weights)
    np.testing.assert_allclose(
        compute_row_profile(*rows)["percentages"], 100 * expected / expected.sum(1)[:, None], atol=0.501
    )


@pytest.mark.parametrize(
    ("read_alignment", "text"),
    [
        (read_a3m, "#4\t1\n>ss_pred\nCCHH\n>q\nMKVL\n>a\nMRggI-\n>b\n-KVF\n"),
        (read_a3m, ">q\nMK..VL\n>a\nMRggI-\n>b\n-K..VF\n"),
        (read_a3m, ">q\nmk--\nvl\n>a\nmrgg\ni-\n>b\n-k--\nvf\n"),
        (read_stockholm, "# STOCKHOLM 1.0\nq MK.\na MRg\nb -K.\n#=GC RF xx.\n\nq .VL\na gI-\nb .VF\n//\n"),
    ],
)
def test_layouts_give_one_profile(read_alignment, text):
    (track,) = read_alignment(Block("q.a3m", text))
    assert track.sequence == b"MKVL"
    np.testing.assert_equal(dict(track.arrays), compute_row_profile("MKVL", "MRI-", "-KVF"))


@pytest.mark.parametrize(
    ("read_alignment", "name", "text", "cause"),
    [
        (read_a3m, "q.a3m", ">q\nMKVL\n>a\nMR", "line 3, record 'a': it has 2 aligned columns"),
        (read_a3m, "q.fasta", ">q\nMKVL\n>a\nMR", "sequences, not a profile"),
        (read_stockholm, "q.sto", "# STOCKHOLM 1.0\nq MK\n", "truncated"),
    ],
)
def test_invalid_files(read_alignment, name, text, cause):
    with pytest.raises(InputError, match=cause):
        list(read_alignment(Block(name, text)))
