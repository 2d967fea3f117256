import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.features.annotations.motifs import compute_motif_scores
from foldline.formats.io.documents import read_text
from foldline.formats.meme import read_meme
from foldline.schemas.alphabets import AMINO_ACIDS
from foldline.schemas.errors import InputError

FARNESYL = [("EGGFQGRPNKLPDVCYSFWV", 20, 5), ("CQDEETGGLSDKPGEEVDFYHTCFGLAGL", 29, 5)]
EXPECTED_MOTIFS = {
    "meme4_farntrans5_oops.txt": ("4.11.3", FARNESYL),
    "meme4_farntrans5_oops.xml": ("4.11.3", FARNESYL),
    "meme4_lipocalin_oops.txt": ("4.11.3", [("GACPEVKPVENFDISKFAGTWYEIAK", 26, 5), ("FWVLDTDYKNY", 11, 5)]),
    "meme5_farntrans5_anr.xml": ("5.0.1", [("GGFGGRPGKEVDLCYTYCALAALAJLGSLD", 30, 24), ("JNKEKLLEYILSCQ", 14, 21)]),
    "minimal_protein.meme": ("4", [("lipo_1", 26, 5), ("lipo_2", 20, 5)]),
}
MINIMAL = f"""\
MEME version 4
ALPHABET= {AMINO_ACIDS}
Background letter frequencies
{" ".join(f"{letter} 0.05" for letter in AMINO_ACIDS)}
MOTIF first
letter-probability matrix: alength= 20 w= 2 nsites= 8
1{" 0" * 19}
0.5 0.5{" 0" * 18}
"""
XML = (
    '<MEME version="5"><training_set><alphabet>'
    + "".join(f'<letter id="{letter}" symbol="{letter}"/>' for letter in AMINO_ACIDS)
    + '</alphabet></training_set><motifs><motif name="m" width="1" sites="2"><probabilities><alphabet_matrix>'
    + "<alphabet_array>"
    + "".join(f'<value letter_id="{letter}">0.05</value>' for letter in AMINO_ACIDS)
    + "</alphabet_array></alphabet_matrix></probabilities></motif></motifs></MEME>"
)


@pytest.fixture
def read_sample(shared):
    return lambda name: read_text(shared / "formats/meme" / name)


@pytest.mark.parametrize("name", EXPECTED_MOTIFS)
def test_real_files(read_sample, name):
    result = read_meme(read_sample(name), name)
    assert (
        result.version,
        [(motif.name, len(motif.probabilities), motif.sites) for motif in result.motifs],
    ) == EXPECTED_MOTIFS[name]
    assert result.background[AMINO_ACIDS.index("L")] > 0.08


def test_the_text_and_the_xml_of_one_run_agree(read_sample):
    text, xml = (read_meme(read_sample(f"meme4_farntrans5_oops.{suffix}"), suffix) for suffix in ("txt", "xml"))
    assert np.array_equal(text.background, xml.background)
    for one, other in zip(text.motifs, xml.motifs, strict=True):
        assert np.array_equal(one.probabilities, other.probabilities)


def test_dna_motifs_are_rejected(read_sample):
    with pytest.raises(InputError, match="dna: the alphabet 'ACGT' is DNA or RNA"):
        read_meme(read_sample("minimal_dna.meme"), "dna")


def test_a_report_truncated_between_motifs_is_rejected(read_sample):
    with pytest.raises(InputError, match="truncated"):
        read_meme(read_sample("meme4_lipocalin_oops.txt").partition("MOTIF FWVLDTDYKNY")[0], "meme.txt")


def test_no_break_spaces_do_not_lose_the_background(read_sample):
    text = read_sample("minimal_protein.meme")
    assert np.array_equal(read_meme(text.replace(" ", "\u00a0 "), "m").background, read_meme(text, "m").background)


def test_defaults_of_the_minimal_format():
    result = read_meme(f"MEME version 5\n\nMOTIF m\nletter-probability matrix:\n\n0 1{' 0' * 18}\nURL none\n", "m")
    assert (result.motifs[0].sites, result.motifs[0].probabilities.argmax(axis=1).tolist()) == (20, [1])
    assert result.background.tolist() == [0.05] * 20


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL.replace("w= 2", "w= 3"), "line 5, record 'first': the matrix has 2 rows, but a width of 3"),
        (MINIMAL[:-5], "row 2 has 18 numbers"),
        (MINIMAL.replace("0.5 0.5", "0.5 nan"), "row 2 has 'nan' instead of a number"),
        (MINIMAL.replace("0.5 0.5", "0.5 0.1"), "row 2 sums to 0.6"),
        (MINIMAL.replace("A 0.05 ", ""), "the background has 19 numbers"),
        (MINIMAL.partition("MOTIF")[0], "there are 0 motifs"),
        (MINIMAL.partition("letter-prob")[0], "no letter-probability matrix"),
        (XML[:-9], "corrupt or truncated"),
        ("<!DOCTYPE HTML>\n<html>", "this is a web page"),
        (">P1\nMKV", "no 'MEME version' line"),
    ],
    ids=range(10),
)
def test_an_invalid_file_is_rejected_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        read_meme(text, "bad")


@given(st.sampled_from([MINIMAL, XML]), st.data())
def test_any_edit_gives_usable_motifs_or_a_message(text, data):
    start = data.draw(st.integers(0, len(text)))
    inserted = data.draw(st.text(max_size=4) | st.text('<>"=-.e019 \n', max_size=6))
    with contextlib.suppress(InputError):
        result = read_meme(text[:start] + inserted + text[start + data.draw(st.integers(0, 30)) :], "edited")
        for motif in result.motifs:
            assert abs(compute_motif_scores(motif.probabilities, motif.sites, result.background)).max() < 2000
