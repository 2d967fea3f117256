import csv
import io

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.formats.io.documents import Document, iter_documents
from foldline.formats.records import ParseOptions, WildType
from foldline.formats.sequence_tables import parse_sequence_tables
from foldline.formats.tables import convert_to_table, read_table
from foldline.schemas.errors import InputError

IDS = ["NA", "1e10", "007", "sp|P1|A"]
CLASSES = ["α/β", "007", "NA", "a, b; c"]
FRAME = pd.DataFrame({"id": IDS, "class": CLASSES})
TSV = FRAME.to_csv(sep="\t", index=False)
SEQUENCES = {"A": "MKVLAAGIWDNQ", "B": "WYPHEEQRSTKF", "C": "DDEFHIKLMNRY"}


def read_tables(content):
    return list(read_table(Document("t.csv", content.encode() if isinstance(content, str) else content, io.BytesIO())))


def read_one_table(content):
    (table,) = read_tables(content)
    return table


def read_file(path):
    (table,) = (table for document in iter_documents(path) for table in read_table(document))
    return table


def parse_records(template, **options):
    (records,) = parse_sequence_tables(read_tables(template.format(**SEQUENCES)), ParseOptions(**options))
    return records


def assert_cells_are_as_typed(table):
    id_column = table.find_id_column()
    assert table.columns[id_column] == IDS
    assert table.get_other_columns(id_column) == {"class": CLASSES}
    assert table.errors == []


@pytest.mark.parametrize(
    "text",
    [
        TSV,
        FRAME.to_csv(index=False),
        FRAME.to_csv(),
        FRAME.rename_axis("Unnamed: 0").reset_index().to_csv(),
        FRAME.to_csv(sep=";", index=False, quoting=csv.QUOTE_ALL, lineterminator="\r\n"),
        "sep=;\n" + FRAME.to_csv(sep=";", index=False),
        "\ufeff" + TSV,
        "#" + TSV,
        "Classes, as of May\n# made by us\n\n" + TSV,
        "Classes\t\n\t\n" + TSV + "\t\n\n",
        TSV.replace("\n", "\t\t\n"),
        "".join(f"\t{line}\n" for line in TSV.splitlines()),
        TSV.replace("\t", " \t "),
        TSV.replace("id\t", "Protein ID\t"),
        TSV.replace("id\t", "locus\t"),
        TSV.replace("id\t", "\t"),
        TSV.replace("id\t", ""),
        TSV.replace("007\tNA", "id\tclass\n007\tNA"),
        FRAME[:2].to_csv(index=False) + FRAME[["class", "id"]][2:].to_csv(index=False),
        FRAME[["class", "id"]].to_csv(index=False),
    ],
)
def test_text_tables_are_read_as_typed(text):
    assert_cells_are_as_typed(read_one_table(text))


@given(
    st.lists(st.text('ab ,;\t"\n|', max_size=6).map(lambda text: f"x{text}y"), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
)
def test_quoted_cells_are_preserved(cells, delimiter):
    frame = pd.DataFrame({"id": range(len(cells)), "n": 1, "m": 2, "o": 3, "p": 4, "q": 5, "note": cells})
    assert read_one_table(frame.to_csv(sep=delimiter, index=False)).columns["note"] == cells


def test_quotes_within_a_tsv_cell_are_literal():
    table = read_one_table('id\tclass\tnote\na\tx\t"Toy" kinase\nb\t"\t"\nc\ty\t"\nd\t"z"\t5" wide\n')
    assert table.columns["class"] == ["x", '"', "y", "z"]
    assert table.columns["note"] == ['"Toy" kinase', '"', '"', '5" wide']


def test_multi_line_cells_do_not_mislead_the_delimiter_detection():
    cell = "[" + "\n ".join(["1. 2. 3. 4."] * 5) + "]"
    assert read_one_table(f'ACC,values\na,"{cell}"\nb,"{cell}"\n').columns == {"ACC": ["a", "b"], "values": [cell] * 2}


def test_a_decimal_comma_is_read_where_semicolons_separate():
    assert read_one_table("id;tm\na;-1,5\nb;2\n").columns["tm"] == ["-1.5", "2"]


def test_xlsx_with_notes_titles_and_numbers(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me"])
    sheet = workbook.create_sheet()
    for row in [["Table S1"], [], ["id", "class"], *zip(IDS, CLASSES, strict=True), [12, 2.5], [13.0, None]]:
        sheet.append(row)
    workbook.save(tmp_path / "t.xlsx")
    assert read_file(tmp_path / "t.xlsx").columns == {"id": [*IDS, "12", "13"], "class": [*CLASSES, "2.5", ""]}


@pytest.mark.parametrize("frame", [FRAME, FRAME.set_index("id"), FRAME.set_axis([5, 3, 9, 1])])
def test_parquet_and_data_frames(tmp_path, frame):
    frame.to_parquet(tmp_path / "t")
    assert_cells_are_as_typed(read_file(tmp_path / "t"))
    assert_cells_are_as_typed(*convert_to_table(frame, "label"))


def test_mappings_and_series():
    classes_by_id = dict(zip(IDS, CLASSES, strict=True))
    rows_by_id = {key: {"class": value} for key, value in classes_by_id.items()}
    for data in classes_by_id, pd.Series(classes_by_id), rows_by_id:
        assert_cells_are_as_typed(*convert_to_table(data, "class"))
    (table,) = convert_to_table(pd.DataFrame({"id": ["a", "b"], "n": [1, None]}), "label")
    assert table.columns["n"] == ["1", ""]
    (table,) = convert_to_table(pd.DataFrame({"entrez": [7157], "n": [1]}).set_index("entrez"), "label")
    assert table.columns == {"id": ["7157"], "n": ["1"]}


@pytest.mark.parametrize("text", ["", "id,class\n"])
def test_a_table_without_rows_has_no_batches(text):
    assert read_tables(text) == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,class,class\na,1,2\n", "line 1: two columns are named 'class'"),
        ('id,class\na,x\nb,"y\nc,z\n', "line 3: a quotation mark"),
        ('id,class,note\na,x,"\nb,y,"\nc,z,w\n', "line 2: .* would join several rows"),
        ("id,class\na,x\nid,split\nb,test\n", "line 3: a second header has other columns"),
        (b"\xd0\xcf\x11\xe0", "save it as xlsx"),
        (b"PAR1 cut", "cannot be read as a table"),
    ],
)
def test_invalid_tables(content, message):
    with pytest.raises(InputError, match=message):
        read_tables(content)


@pytest.mark.parametrize("rows", ["a,x\nb,alpha, beta\n", "a,x\nb,alpha, beta\nc,y, z\nd,y, z\n"])
def test_an_unquoted_delimiter_does_not_truncate_a_label(rows):
    table = read_one_table("id,class\n" + rows)
    assert table.columns == {"id": ["a"], "class": ["x"]}
    assert "line 3: 'beta' is in no named column" in str(table.errors[0])


@pytest.mark.parametrize(
    ("template", "ids", "labels"),
    [
        ("sequence,label\n{A},1\n{B},0\n", ["", ""], ["label"]),
        ("label,sequence\npos,{A}\nneg,{B}\n", ["", ""], ["label"]),
        ("Tm,seq\n55,{A}\n61,{B}\n", ["", ""], ["Tm"]),
        ("effect,seq\ntoxic,{A}\nbenign,{B}\n", ["", ""], ["effect"]),
        ("domain,sequence\nBacteria,{A}\nBacteria,{B}\n", ["", ""], ["domain"]),
        ("uniprot_id,peptide\nP1,{A}\nP1,{B}\n", ["", ""], ["uniprot_id"]),
        (",sequence,y\n0,{A},1\n1,{B},0\n", ["", ""], ["y"]),
        ("index,sequence\n7,{A}\n3,{B}\n", ["", ""], []),
        ("sequence\n{A}\n{B}\n", ["", ""], []),
        ("{A},1\n{B},0\n", ["", ""], ["column_2"]),
        ("p1\t{A}\np2\t{B}\n", ["p1", "p2"], []),
        (",ACC,y,Sequence\n0,p1,1,{A}\n1,p2,0,{B}\n", ["p1", "p2"], ["y"]),
        ('"sequence","y"\n"p1","{A}",1\n"p2","{B}",0\n', ["p1", "p2"], ["y"]),
        ("locus,chain_residues,where\np1,{A},NUCLEUS\np2,{B},CYTOPLASM\n", ["p1", "p2"], ["where"]),
        ("id,ss,aa\np1,CCHHHHHHEECC,{A}\np2,CCCCCCHHHHHC,{B}\n", ["p1", "p2"], ["ss"]),
        ("id,sequence,product\np1,ATGCGTACGTTAGC,{A}\np2,ATGCCCACGTTAGC,{B}\n", ["p1", "p2"], ["sequence"]),
        ("id,parent,child\np1,{C},{A}\np2,{C},{B}\n", ["p1", "p2"], ["parent"]),
    ],
)
def test_columns_are_assigned_by_content(template, ids, labels):
    records = parse_records(template)
    assert records.sequences == [SEQUENCES["A"].encode(), SEQUENCES["B"].encode()]
    assert records.ids == ids
    assert list(records.labels) == labels


def test_ambiguous_columns_are_settled_by_the_options():
    template = ",heavy,light\n1,{A},{B}\n2,{B},{C}\n"
    with pytest.raises(InputError, match=r"'heavy', 'light'.*`sequence_column`"):
        parse_records(template)
    with pytest.raises(InputError, match="`sequence_column` is 'medium', but the columns are"):
        parse_records(template, sequence_column="medium")
    records = parse_records(template, sequence_column="light", id_column="1")
    assert records.ids == ["1", "2"]
    assert records.sequences == [SEQUENCES["B"].encode(), SEQUENCES["C"].encode()]


def test_na_is_a_dipeptide_only_among_short_peptides():
    assert parse_records("id,peptide\na,NA\nb,GW\n").sequences == [b"NA", b"GW"]
    assert "'NA' is a missing value" in str(*parse_records("id,peptide\na,NA\nb,{A}\n").errors)


@pytest.mark.parametrize("variant", ["K2A:L4P", "K2A;L4P", "K2A L4P", "K2A/L4P", "p.[Lys2Ala;Leu4Pro]", "L4P+K2A+V3="])
def test_variants_are_applied_to_the_wild_type(variant):
    records = parse_records(f"mutant\tscore\nWT\t1\n{variant}\t0.5\n", wild_type=WildType("gb1", b"MKVLW"))
    assert records.sequences == [b"MKVLW", b"MAVPW"]
    assert records.labels == {"mutant": ["WT", variant], "score": ["1", "0.5"]}


def test_a_sequence_column_may_hold_the_wild_type_or_the_variants():
    assert parse_records("mutant,sequence\nK2A,MKVLW\nL4P,MKVLW\n").sequences == [b"MAVLW", b"MKVPW"]
    assert parse_records("mutant,sequence\nK2A,MAVLW\nL4P,MKVPW\n").sequences == [b"MAVLW", b"MKVPW"]


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        ("V2A", "has K at 2"),
        ("K9A", "positions 1 to 5"),
        ("M0A", "positions 1 to 5"),
        ("K2*", "not a substitution"),
        ("K2del", "not a substitution"),
        ("K2A:K2G", "position 2 twice"),
        ("", "not a variant"),
    ],
)
def test_invalid_variants(variant, cause):
    records = parse_records(f"mutant,y\nM1A,1\nL4P,1\n{variant},0\n", wild_type=WildType("", b"MKVLW"))
    (error,) = records.errors
    assert error.line == 4
    assert cause in error.cause


def test_variants_without_a_wild_type_name_the_option():
    with pytest.raises(InputError, match="`wild_type`"):
        parse_records("mutant,y\nA24G,1\n")


def test_a_real_table_of_sequences(shared):
    (records,) = parse_sequence_tables([read_file(shared / "formats/raw/25pdb.csv")], ParseOptions())
    assert (len(set(records.ids)), records.ids[0], records.errors) == (1673, "1A1W_", [])
    assert [records.labels["actual structural class"].count(name) for name in "abcd"] == [443, 443, 346, 441]
    assert list(map(len, records.sequences)) == list(map(len, records.labels["PSI-PRED prediction"]))
