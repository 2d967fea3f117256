import re
from urllib.parse import unquote

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from foldline.formats.annotation_output import (
    Gff3Feature,
    UniqueNames,
    format_fasta_record,
    format_gff3_record,
    format_ss2,
    make_file_name,
)

SPECIAL_IDS = st.sampled_from(["a", "A", "a_2", "..", "../x", "/etc/x", "a;b=c", "-", "x" * 300])
PROTEIN_IDS = SPECIAL_IDS | st.text(min_size=1, max_size=6)


def test_ss2_lines_equal_those_of_psipred(shared):
    expected = (shared / "formats/ss/psipred_p31946.ss2").read_text().splitlines()[2:]
    _, residues, states, coil, helix, strand = zip(*map(str.split, expected), strict=True)
    probabilities = np.array([helix, strand, coil], np.float32).T
    text = format_ss2("P31946", "".join(residues), "".join(states), probabilities, "fast@1")
    assert text.splitlines()[2:] == expected


def test_a_header_stays_on_one_line():
    assert format_fasta_record("a\n>b", "c\rd", "HH") == ">a >b c d\nHH\n"


@given(st.lists(PROTEIN_IDS, max_size=12))
def test_file_names_are_safe_and_unique(protein_ids):
    unique_names = UniqueNames(ignore_case=True)
    names = [unique_names.reserve_name(make_file_name(protein_id)) for protein_id in protein_ids]
    assert len({name.lower() for name in names}) == len(protein_ids)
    assert all(re.fullmatch(r"[\w+][\w.+-]{0,210}", name, re.ASCII) for name in names)


@given(PROTEIN_IDS, st.text(min_size=1))
def test_gff3_has_nine_columns_and_round_trips_text(protein_id, note):
    feature = Gff3Feature("polypeptide_domain", "domain", [(1, 5), (8, 9)], 0.5, {"Note": note})
    lines = format_gff3_record(protein_id, 9, [feature]).splitlines()
    first, second = (line.split("\t") for line in lines[1:])
    attributes = dict(pair.split("=") for pair in first[8].split(";"))
    assert len(first) == len(second) == 9
    assert unquote(first[0]) == protein_id
    assert unquote(attributes["Note"]) == note
    assert first[3:5] == ["1", "5"]
    assert second[3:5] == ["8", "9"]
    assert second[8] == first[8]
