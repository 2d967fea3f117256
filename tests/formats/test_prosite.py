import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.features.annotations.motifs import count_pattern_hits
from foldline.formats.io.documents import read_text
from foldline.formats.prosite import MAX_PATTERNS, read_prosite
from foldline.schemas.errors import InputError
from foldline.schemas.proteins import Proteins

ENTRIES = """\
CC   A notice.
//
ID   FIRST; PATTERN.
AC   PS90001;
PA   C-x(2,4)-
PA   [DE]-{P}.
//
ID   SECOND; MATRIX.
AC   PS90002;
MA   /GENERAL_SPEC: LENGTH=5;
//
ID   THIRD; PATTERN.
AC   PS90003;
PA   <M-K-[G>].
//
"""

EXPECTED_TITLES = {
    "ps00159.txt": "ALDOLASE_KDPG_KHG_1",
    "ps00165.txt": "DEHYDRATASE_SER_THR",
    "ps00488.txt": "PAL_HISTIDASE",
    "ps00546.txt": "CYSTEINE_SWITCH",
    "ps00741_ps50010.dat": "DH_1",
}


@pytest.mark.parametrize(("name", "title"), EXPECTED_TITLES.items())
def test_real_entries(shared, name, title):
    (pattern,) = read_prosite(read_text(shared / "formats/prosite" / name), name)
    (source_row,) = [
        row for row in (shared / "formats/SOURCES.tsv").read_text().splitlines() if f"prosite/{name}\t" in row
    ]
    assert pattern.text.endswith(".")
    assert f"\t{title}, PATTERN {pattern.name} {pattern.text}" in source_row
    assert (pattern.title, len(pattern.elements)) == (title, pattern.text.count("-") + 1)


@pytest.mark.parametrize(
    "name", ["ps_scan_fasta_output.txt", "ps_scan_patterns.gff", "vav_human.fasta", "vav_human_multiple_matches.hit"]
)
def test_hits_and_sequences_are_not_patterns(shared, name):
    with pytest.raises(InputError, match=f"{name}: this holds sequences or a scan's hits"):
        read_prosite(read_text(shared / "formats/prosite" / name), name)


def test_the_hits_of_pfsearch(shared):
    sequence = "".join((shared / "formats/prosite/vav_human.fasta").read_text().splitlines()[1:])
    fragments = [sequence[start - 1 : end] for start, end in ((30, 39), (356, 365), (783, 792))]
    (pattern,) = read_prosite("x(6)-A-x-[YRFQ]-D", "one.txt")
    assert count_pattern_hits(Proteins.from_sequences([sequence, *fragments]), [pattern.elements])[:, 0].tolist() == [
        3,
        1,
        1,
        1,
    ]


def test_entries_and_a_list_give_the_same_patterns():
    listed = read_prosite("# mine\n\nPS90001\tc-X(2,4)-[de]-{P} \n<M-K-[G>]\n", "list.txt")
    entries = read_prosite(ENTRIES, "prosite.dat")
    assert [pattern.elements for pattern in listed] == [pattern.elements for pattern in entries]
    assert [pattern.name for pattern in listed + entries] == ["PS90001", "pattern2", "PS90001", "PS90003"]


@pytest.mark.parametrize(
    "line",
    ["C - x(2,4) - D", "C- x(2, 4)-D", "C-x (2,4)-D", "zinc,C-x(2,4)-D", '"zinc";"C-x(2,4)-D"', "z-1 C-x(2,4)-D"],
)
def test_a_name_is_distinguished_from_the_start_of_a_pattern(line):
    assert read_prosite(line, "list")[0].elements == [("C", 1, 1), ("^", 2, 4), ("D", 1, 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ENTRIES.removesuffix("[G>].\n//\n"), "line 14: the last entry does not end with //"),
        (ENTRIES.replace("{P}.\n//", "{P}."), "line 7: a second ID line"),
        (ENTRIES.replace("PA   <M-K-[G>].\n", ""), "record 'PS90003': the entry has no PA line"),
        (ENTRIES.replace("[DE]", "[DE"), r"line 5, record 'PS90001': '\[DE' is not part of a PROSITE pattern"),
        ("A-x(4,2)-C", "minimum above its maximum"),
        ("x(0,3)", "would match everywhere"),
        ("A-x(999999999)", "spans more than 2,000"),
        ("A-C\n" * (MAX_PATTERNS + 1), "more than 10,000 patterns"),
        ("", "there is no pattern here"),
    ],
    ids=range(9),
)
def test_an_invalid_file_is_rejected_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        read_prosite(text, "bad.dat")


@given(st.sampled_from([ENTRIES, "a A-x(0,2)-[C>]\n<{P}(2)-K>"]), st.data())
def test_any_edit_gives_patterns_that_run_or_a_message(text, data):
    start = data.draw(st.integers(0, len(text)))
    inserted = data.draw(st.text(max_size=4) | st.text("<>[]{}()-,.x09A/ \n", max_size=6))
    with contextlib.suppress(InputError):
        patterns = read_prosite(text[:start] + inserted + text[start + data.draw(st.integers(0, 30)) :], "edited")
        hits = count_pattern_hits(
            Proteins.from_sequences(["MKGCAADAC", "A"]), [pattern.elements for pattern in patterns]
        )
        assert hits.shape == (2, len(patterns))
