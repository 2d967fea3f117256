import pandas as pd
import pytest

from foldline.schemas.errors import InputError
from tests.support.samples import write_files
from tests.support.stored import read_column

A = "MKVLAAGIWD"
B = "WYPHEEQRST"
C = "DDEFHIKLMN"


@pytest.fixture
def ingest_labels(workspace, tmp_path):
    """Ingest three proteins with a table of labels, and return one label's values."""

    def ingest_table(text, ids=("a", "b", "c"), column="class", **options):
        sequences = dict(zip(ids, [A, B, C], strict=True))
        workspace.ingest("d", sequences, labels=write_files(tmp_path, {"labels.txt": text}), **options)
        return list(read_column(workspace, column).values())

    return ingest_table


@pytest.mark.parametrize("key", ["sp|P1|A_HUMAN", "P1", "A_HUMAN", ">sp|P1|A_HUMAN", "sp|P1|A_HUMAN some text"])
def test_labels_are_keyed_by_any_form_of_the_id(workspace, tmp_path, key):
    fasta = write_files(tmp_path, {"a.fa": f">sp|P1|A_HUMAN some text\n{A}\n>sp|P10|B_HUMAN\n{B}"})
    workspace.ingest("d", fasta, labels=pd.DataFrame({"id": [key], "class": ["x"]}))
    assert list(read_column(workspace, "class").values()) == ["x", None]


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (",number,class\n0,1,x\n1,2,y\n2,3,z\n", "123"),
        ("Unnamed: 0,class,number\n1,z,3\n2,y,2\n3,x,1\n", "123"),
        ("class,locus\nx,a\ny,b\nz,c\n", "abc"),
        ("id,accession,class\n0,a,x\n1,b,y\n2,c,z\n", "abc"),
        ("## emapper\n#query\tclass\na\tx\nb\ty\nc\tz\n## 3 queries\n", "abc"),
        ("id,class\nENSP001.3,x\nENSP002.1,y\nENSP003,z\n", ["ENSP001", "ENSP002", "ENSP003.2"]),
        (f"sequence,class\n{C},z\n{A},x\n{B.lower()},y\n", "abc"),
        (f"id,sequence,class\na,{A},x\nb,,y\nc,{C}*,z\n", "abc"),
    ],
)
def test_the_key_column_is_the_one_that_names_the_proteins(ingest_labels, text, ids):
    assert ingest_labels(text, ids) == ["x", "y", "z"]


def test_a_row_index_is_an_id_only_on_request(ingest_labels):
    text = ",class\n1,x\n2,y\n3,z\n"
    with pytest.raises(InputError, match="`id_column=1`"):
        ingest_labels(text, "123")
    assert ingest_labels(text, "123", id_column="1") == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,class\nP1,x\n", r"line 2: 'P1' could mean sp\|P1\|A, tr\|P1\|B"),
        ("id,class\n3,x\nA,x\n3,y\n", r"line 4: class is 'y' here, but 'x' .* line 2"),
        ("3,x\nA,y\n", "no header"),
        ("B,x\nA,y\n", "no header"),
        ("id,class\nq,x\n", r"none of its ids \(q\)"),
        ("locus,class\nq,3\n", r"none of its ids \(q\)"),
        ("first,second,class\nA,B,x\nB,3,y\n", "several columns hold the proteins' ids"),
        ("id\n3\n", "no labels"),
        ("id,class\n", "no rows"),
        (f"id,sequence,class\n3,{A},x\n", "line 2: its sequence is not that of '3': residue 1 is M here and D"),
        ("id,class,Class\n3,x,y\n", "differ only in case"),
    ],
)
def test_an_uncertain_join_is_rejected(ingest_labels, text, message):
    with pytest.raises(InputError, match=message):
        ingest_labels(text, ["sp|P1|A", "tr|P1|B", "3"])


def test_a_label_cannot_differ_from_a_stored_one_only_in_case(workspace):
    workspace.ingest("d", {"a": A}, set_label="class=x")
    with pytest.raises(InputError, match="'class' and 'Class' differ only in case"):
        workspace.ingest("d", {"b": B}, set_label="Class=y")


@pytest.mark.parametrize("missing", ["NA", "nan", "NaN", "<NA>", "#N/A", "#DIV/0!", "NULL", "None", ""])
def test_a_missing_value_is_no_class_but_may_be_an_id(ingest_labels, missing):
    assert ingest_labels(f"id,class\nNA,1\n007,{missing}\nc,2.5\n", ["NA", "007", "c"]) == ["1", None, "2.5"]


def test_none_is_a_class_among_words(ingest_labels):
    assert ingest_labels("id,class\na,None\nb,SP\nc,TAT\n") == ["None", "SP", "TAT"]


def test_equal_numbers_are_one_value(workspace, ingest_labels):
    assert ingest_labels("id,class\na,1\na,1.0\nb,1.0\nc,-1.61\n") == ["1", "1.0", "-1.61"]
    result = workspace.query('SELECT count(DISTINCT "class") AS n, min("class") AS minimum FROM d')
    assert result.iloc[0].tolist() == [2, -1.61]


@pytest.mark.parametrize(
    ("text", "clusters"),
    [
        ("NA\tNA\nNA\t{0}\nb\tb\n", ["NA", "b", "NA"]),
        (">Cluster 0\n0\t10aa, >NA... *\n1\t10aa, >{0:.19}... at 90%\n>Cluster 1\n0\t10aa, >b... *\n", ["0", "1", "0"]),
    ],
    ids=["mmseqs", "cd-hit"],
)
def test_cluster_files_give_the_label_cluster(ingest_labels, text, clusters):
    long_id = "tr|A0A023PXA5|A0A023PXA5_YEAST"
    assert ingest_labels(text.format(long_id), ["NA", "b", long_id], "cluster") == clusters


def test_a_file_per_class(workspace):
    workspace.ingest("d", {"a": A, "b": B}, set_label=["class=positive", "split=train"])
    workspace.ingest("d", {"c": C}, set_label={"class": "negative"})
    assert read_column(workspace, "class") == {"a": "positive", "b": "positive", "c": "negative"}
    assert read_column(workspace, "split") == {"a": "train", "b": "train", "c": None}


@pytest.mark.parametrize(
    ("sequences", "set_label", "message"),
    [
        ({"a": A}, "positive", "takes the form NAME=VALUE"),
        ({"a": A}, ["class=x", "class=y"], "two values"),
        ({"a": {"sequence": A, "class": "y"}}, "class=x", "the file gives it as 'y'"),
    ],
)
def test_an_invalid_set_label(workspace, sequences, set_label, message):
    with pytest.raises(InputError, match=message):
        workspace.ingest("d", sequences, set_label=set_label)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (">a\n00110\n00001\n", "0011000001"),
        (f">a\n{A}\nDDDOOOOOOO\n", "DDDOOOOOOO"),
        (f">a\n{A}\n1 2 3 4 5 6 7 8 NA 0.5\n", "1;2;3;4;5;6;7;8;nan;0.5"),
        (f">a TARGET=1;2;3;4;5;6;7;8;9;999.0\n{A}\n", "1;2;3;4;5;6;7;8;9;999.0"),
        (f"id,split,sequence,mask\na,train,{A},0011000001\n", "0011000001"),
        ('id,values\na,"[1. 2. 3. 4. 5.\n 6. 7. 8. 9. 0.]"\n', "1.;2.;3.;4.;5.;6.;7.;8.;9.;0."),
    ],
)
def test_residue_labels_in_every_layout(workspace, tmp_path, text, expected):
    workspace.ingest("d", {"a": A, "b": B}, residue_labels={"site": write_files(tmp_path, {"labels": text})})
    assert read_column(workspace, "site") == {"a": expected, "b": None}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (">a\n0011\n", "line 1, record 'a': it has 4 labels, and the protein has 10 residues"),
        (">a\n1;2;3\n", "it has 3 labels"),
        (f">a\n{B}\n0011000001\n", "belongs to another sequence"),
        (f">a\n{A}\n", "the protein's sequence, not its labels"),
        ("id,x,y\na,0011000001,1111111111\n", "2 of its columns"),
        (">z\n0011\n", r"none of its ids \(z\)"),
    ],
)
def test_invalid_residue_labels(workspace, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        workspace.ingest("d", {"a": A}, residue_labels=f"site={write_files(tmp_path, {'labels': text})}")
