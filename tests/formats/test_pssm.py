import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.formats.pssm import read_mmseqs, read_psiblast
from foldline.schemas.alphabets import PSSM_COLUMNS
from foldline.schemas.errors import InputError
from tests.support.samples import FOOTER, format_mmseqs_profile, format_pssm, make_scores, read_tracks


@pytest.mark.parametrize(
    ("name", "rows", "start", "last", "first_scores", "zero_rows", "total"),
    [
        ("narrow_1087_rows_q14157", 1087, "MMTSVGTN", "N", [-3, -3, -4, -5, -3], 0, -16831),
        ("narrow_crlf_zero_rows", 295, "MKQKIDYI", "K", [-1, -1, -2, -3, -2], 1, -5805),
        ("narrow_inf_1a1xa", 108, "GSAGEDVG", "D", [3, -1, 0, -1, -1], 0, -2985),
        ("narrow_p31946", 246, "MTMDKSEL", "N", [-4, -4, -5, -6, -4], 0, -4266),
        ("wide_aaex", 67, "MSLFPVIV", "V", [-2, -2, -3, -4, -2], 0, -2945),
        ("wide_c7gsi6", 72, "MSKHKHEW", "F", [-2, -3, -4, -5, -2], 0, -2228),
        ("wide_zero_rows_q8tai1", 123, "MTPASGAT", "S", [-1, -1, -2, -3, -1], 123, -2765),
    ],
)
def test_real_psiblast_files(shared, name, rows, start, last, first_scores, zero_rows, total):
    (track,) = read_tracks(shared / f"formats/pssm/{name}.pssm", "pssm")
    scores = track.arrays["scores"]
    percentages = track.arrays["percentages"]
    assert (len(track), track.sequence[:8].decode(), chr(track.sequence[-1])) == (rows, start, last)
    assert (scores[0, :5].tolist(), scores.sum(), (percentages.sum(axis=1) == 0).sum()) == (
        first_scores,
        total,
        zero_rows,
    )


@pytest.mark.parametrize(
    ("name", "cause"),
    [("wide_truncated_crlf", "line 47: the PSSM is truncated in row 44"), ("psiblast_asn1_not_a_table", "ASN.1")],
)
def test_real_files_that_are_rejected(shared, name, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_tracks(shared / f"formats/pssm/{name}.pssm", "pssm")


def test_real_mmseqs_file(shared):
    first, second = read_tracks(shared / "formats/pssm/mmseqs2_two_profiles_excerpt.pssm", "pssm")
    assert [(track.position, len(track), track.sequence[:8]) for track in (first, second)] == [
        (0, 315, b"MLLPETRN"),
        (1, 243, b"METIYIEN"),
    ]
    assert [first.arrays["scores"][0, PSSM_COLUMNS.index(letter)] for letter in "ACDMR"] == [-2, 0, -3, 6, -2]
    assert (abs(first.arrays["percentages"].sum(axis=1, dtype=int) - 100) <= 6).all()
    assert PSSM_COLUMNS[first.arrays["percentages"][0].argmax()] == "M"


@given(
    st.text("ACDXUZ", min_size=1, max_size=30),
    st.sampled_from([3, 4]),
    st.integers(0, 99),
    st.sampled_from(["0.1 0.2", "inf inf", "-nan 0", ""]),
)
def test_any_table_reads_back(sequence, width, seed, tail):
    random = np.random.default_rng(seed)
    scores = random.integers(-16, 17, (len(sequence), 20))
    percentages = random.integers(0, 101, (len(sequence), 20))
    track = read_psiblast(format_pssm(sequence, scores, percentages, width, tail), "a.pssm")
    assert track.sequence == sequence.encode()
    np.testing.assert_array_equal(track.arrays["scores"], scores)
    np.testing.assert_array_equal(track.arrays["percentages"], percentages)


def test_adjacent_negative_scores():
    text = format_pssm("M", [[-10, -11] * 10], width=3)
    assert "-10-11" in text
    assert read_psiblast(text, "a").arrays["scores"].tolist() == [[-10, -11] * 10]


def test_the_footer_may_be_missing():
    assert len(read_psiblast(format_pssm("MKV").removesuffix(FOOTER), "a")) == 3


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda lines: [], "empty"),
        (lambda lines: lines[:2], "truncated"),
        (lambda lines: lines[:3], "truncated in row 1"),
        (lambda lines: [*lines[:4], lines[4][:120]], "line 5: the PSSM is truncated in row 2"),
        (lambda lines: lines[:4] + lines[5:], "line 5: expected row 2"),
        (lambda lines: [*lines[:4], lines[4][:20] + lines[4][24:], *lines[5:]], "line 5: expected row 2"),
        (lambda lines: [line.replace("   5   5", " 500   5") for line in lines], "percentage outside"),
        (lambda lines: lines + lines, "more than one PSSM"),
    ],
)
def test_corruption_is_named(edit, cause):
    with pytest.raises(InputError, match=cause):
        read_psiblast("\n".join(edit(format_pssm("MKV").split("\n"))), "a.pssm")


def test_mmseqs_columns_are_reordered():
    (track,) = read_mmseqs(format_mmseqs_profile(7, "MKV"), "a")
    order = [sorted(PSSM_COLUMNS).index(letter) for letter in PSSM_COLUMNS]
    np.testing.assert_array_equal(track.arrays["scores"], make_scores("MKV")[:, order])


def test_limit_on_rows():
    header, row = format_pssm("M").split("\n")[2:4]
    with pytest.raises(InputError, match="limit of 100,000"):
        read_psiblast("\n".join([header, *(f"{n}{row[5:]}" for n in range(1, 100_002))]), "a")
