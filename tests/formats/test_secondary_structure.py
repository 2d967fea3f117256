from collections import Counter

import numpy as np
import pytest

from foldline.formats.io.documents import read_text
from foldline.schemas.errors import InputError
from tests.support.samples import format_ss2_sample, read_tracks, write_files


def decode_states(track):
    return "".join("HEC"[state] for state in track.arrays["ss"].argmax(axis=1))


@pytest.mark.parametrize(
    ("name", "length", "start", "first_hec", "counts_hec"),
    [
        ("psipred_example.ss", 147, "PKALIVYG", [0, 0, 0.999], [30, 29, 88]),
        ("psipred_example.ss2", 147, "PKALIVYG", [0, 0.002, 0.997], None),
        ("psipred_example.horiz", 147, "PKALIVYG", [0.05 / 3, 0.05 / 3, 2.9 / 3], [55, 32, 60]),
        ("psipred_p31946.ss2", 246, "MTMDKSEL", [0.001, 0, 0.999], [192, 0, 54]),
        ("s4pred_1qys.ss2", 94, "MGDIQVQV", [0, 0.002, 0.997], [34, 37, 23]),
        ("s4pred_1qys.horiz", 94, "MGDIQVQV", [0.05 / 3, 0.05 / 3, 2.9 / 3], [34, 37, 23]),
        ("s4pred_1qys_ss.fas", 94, "MGDIQVQV", [0, 0, 1], [34, 37, 23]),
        ("spider2_1a1xa.spd3", 108, "GSAGEDVG", [0.008, 0.004, 0.989], [9, 42, 57]),
        ("spider3_aaex.spd33", 67, "MSLFPVIV", [0.003, 0.002, 0.995], [47, 0, 20]),
        ("spinex_p31946.spxout", 246, "MTMDKSEL", [0.0616, 0.0396, 0.8988], [192, 2, 52]),
        ("netsurfp3_biolib_119l.csv", 162, "MNIFEMLR", [0.060335655, 0.018330924, 0.92133343], None),
    ],
)
def test_every_format_gives_the_same_state_order(shared, tmp_path, name, length, start, first_hec, counts_hec):
    (track,) = read_tracks(write_files(tmp_path, {"no-suffix": (shared / "formats/ss" / name).read_bytes()}), "ss")
    assert (len(track), track.sequence[:8].decode()) == (length, start)
    np.testing.assert_allclose(track.arrays["ss"][0], first_hec, atol=1e-6)
    assert counts_hec in (None, [decode_states(track).count(state) for state in "HEC"])


@pytest.mark.parametrize(
    ("name", "skip", "column", "agreement_count"),
    [("psipred_example.ss2", 2, 2, 146), ("netsurfp3_biolib_119l.csv", 1, -1, 122)],
)
def test_probabilities_are_read_where_letters_disagree(shared, name, skip, column, agreement_count):
    path = shared / "formats/ss" / name
    letters = [line.replace(",", " ").split()[column] for line in read_text(path).splitlines()[skip:]]
    assert sum(map(str.__eq__, letters, decode_states(*read_tracks(path, "ss")))) == agreement_count


def test_netsurfp_server_layout(tmp_path):
    text = "id, seq, n, q3, p[q3_H], p[q3_E], p[q3_C]\n>a,M,1,C,0,0,1\n>a,K,2,H,1,0,0\n>b,V,1,E,0,1,0\n"
    tracks = read_tracks(write_files(tmp_path, {"out.csv": text}), "ss")
    assert [(track.names, track.sequence, decode_states(track)) for track in tracks] == [
        (("a",), b"MK", "CH"),
        (("b",), b"V", "E"),
    ]


@pytest.mark.parametrize(
    "text", [">a\nCHHEC\n", ">a\nch\nhec", "CHHEC\n", ">a\n-HHE-", ">a\nLGHBT", ">a\nMKVLA\nCHHEC"]
)
def test_strings(tmp_path, text):
    (track,) = read_tracks(write_files(tmp_path, {"a.txt": text}), "ss")
    assert (track.names, decode_states(track)) == (("a",), "CHHEC")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (format_ss2_sample("MKV")[:-8], "line 5: the row has 5 fields"),
        (format_ss2_sample("MKV", coil=70), "line 3: .* probabilities from 0 to 1"),
        (format_ss2_sample("MKV").replace("0.200", "nan"), "probabilities from 0 to 1"),
        (format_ss2_sample(""), "no rows"),
        ("Conf: 999\nPred: CCH\n", "truncated"),
    ],
)
def test_invalid_files(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_tracks(write_files(tmp_path, {"a.ss2": text}), "ss")


@pytest.mark.parametrize(
    ("name", "chains", "first", "unknown", "counts"),
    [
        (
            "classic_1deu_breaks_disulfides",
            {"A": 275, "B": 261},
            "R",
            0,
            {"C": 144, "B": 27, "E": 116, "G": 18, "H": 114, "S": 52, "T": 65},
        ),
        ("classic_2beg_five_chains", dict.fromkeys("ABCDE", 26), "L", 0, {"C": 20, "E": 100, "S": 10}),
        ("classic_2beg_noheader", dict.fromkeys("ABCDE", 26), "L", 0, {"C": 20, "E": 100, "S": 10}),
        ("classic_3ra3_x_residues", {"A": 28, "B": 25, "D": 27, "E": 26}, "E", 2, {"C": 13, "H": 89, "S": 2, "T": 2}),
        ("mkdssp4_1cbs", {"A": 137}, "P", 0, {"C": 19, "E": 75, "H": 18, "S": 10, "T": 15}),
    ],
)
def test_real_dssp_files(shared, name, chains, first, unknown, counts):
    tracks = read_tracks(shared / f"formats/dssp/{name}.dssp", "dssp")
    assert {track.names[0].removeprefix(name): len(track) for track in tracks} == chains
    residues = b"".join(track.sequence for track in tracks).decode()
    assert (residues[0], residues.count("X"), residues.isupper()) == (first, unknown, True)
    assert Counter(b"".join(track.arrays["dssp"].tobytes() for track in tracks).decode()) == counts


def test_dssp_cysteines_and_breaks(shared):
    tracks = read_tracks(shared / "formats/dssp/classic_1deu_breaks_disulfides.dssp", "dssp")
    assert sum(track.sequence.count(b"C") for track in tracks) == 24
    assert sum((np.diff(track.numbers) != 1).sum() for track in tracks) == 2


def test_a_truncated_dssp_file(shared, tmp_path):
    lines = read_text(shared / "formats/dssp/mkdssp4_1cbs.dssp").splitlines(keepends=True)
    with pytest.raises(InputError, match="truncated after 127 residues"):
        read_tracks(write_files(tmp_path, {"a.dssp": "".join(lines[:-10])}), "dssp")


@pytest.mark.parametrize(
    ("text", "expected"),
    [(">a\n-HGE?PLX\n", b"CHGE?CC?"), (">1ABC:A:sequence\nMKVLA\n>1ABC:A:secstr\n HH  \n", b"CHHCC")],
)
def test_true_strings(tmp_path, text, expected):
    (track,) = read_tracks(write_files(tmp_path, {"a": text}), "dssp")
    assert track.arrays["dssp"].tobytes() == expected
