"""The formats that Biopython reads, and those that are named but not read."""

import gzip
import io
import re
import zipfile

import pytest

from foldline.formats.io.locations import InMemoryFile
from foldline.jobs.inputs.records import load_records
from foldline.jobs.runner import Runner
from foldline.schemas.errors import InputError
from tests.support.samples import write_files

PLASMID_LENGTHS = [340, 260, 64, 123, 145, 357, 138, 312, 99, 90]
UNIPROT_LENGTHS = [562, 74, 267, 260, 594, 79, 593, 71]
GENBANK = """\
LOCUS       toy                       27 bp    DNA     linear   UNK 01-JAN-2020
FEATURES             Location/Qualifiers
     CDS             1..12
                     /locus_tag="first"
     CDS             complement(13..24)
     CDS             1..6
                     /pseudo
ORIGIN
        1 atgaaatggt aattagtgaa acatccc
//
"""
SEQRES = """\
HEADER    TOY                                     01-JAN-20   9XYZ
SEQRES   1 A    4  MSE LYS VAL TRP
SEQRES   1 B    3   DA  DC  DG
END
"""


def load_content(name, content):
    return load_records(Runner(), InMemoryFile(name, content))


def format_atoms(residues):
    template = "ATOM  {0:5}  CA  {1} A{0:4}       0.000   0.000   0.000  1.00  0.00           C\n"
    return "".join(template.format(number, name) for number, name in residues.items())


@pytest.mark.parametrize(
    ("name", "first_id", "lengths", "first_residues"),
    [
        ("genbank/AE017046.embl", "AAS58758.1", PLASMID_LENGTHS, "MVTFETVM"),
        ("genbank/NC_005816.gb", "NP_995567.1", PLASMID_LENGTHS, "MVTFETVM"),
        ("genbank/cor6_6.gb", "CAA38894.1", [66, 67, 65, 37, 65, 65], "MSETNKNA"),
        ("genbank/protein_refseq2.gb", "NP_034640.1", [182], "MNNRWILH"),
        ("structure/1A8O.cif", "1A8O_A", [70], "MDIRQGPK"),
        ("structure/1A8O.pdb", "1A8O_A", [70], "MDIRQGPK"),
        ("structure/4ZHL.cif", "4ZHL_U", [247, 10], "IIGGEFTT"),
        ("structure/AF-A0A1W2PQ64-F1-model_v4.pdb", "AF-A0A1W2PQ64-F1-model_v4_A", [194], "MLSSTLRV"),
        ("structure/AF-V9WDR2-F1-model_v4.cif", "AF-V9WDR2-F1-model_v4_A", [152], "MIMKNKNK"),
        ("uniprot/uniprot_multi.dat", "P00750", UNIPROT_LENGTHS, "MDAMKRGL"),
        ("uniprot/uniprot_multi.xml", "P00750", UNIPROT_LENGTHS, "MDAMKRGL"),
    ],
)
def test_real_files_from_disk_and_as_compressed_uploads(shared, name, first_id, lengths, first_residues):
    path = shared / "formats" / name
    records = load_records(Runner(), path)
    assert (records.ids[0], records.proteins.lengths.tolist()) == (first_id, lengths)
    assert records.proteins.sequences()[0].startswith(first_residues)
    upload = load_content("upload", gzip.compress(path.read_bytes().replace(b"\n", b"\r\n"), 1))
    assert upload.proteins.sequences() == records.proteins.sequences()


@pytest.mark.parametrize(
    "name", ["genbank/cor6_6.gb", "genbank/AE017046.embl", "uniprot/uniprot_multi.dat", "uniprot/uniprot_multi.xml"]
)
def test_a_truncated_file_is_invalid(shared, name):
    with pytest.raises(InputError, match="truncated"):
        load_content(name, (shared / "formats" / name).read_bytes()[:-100])


def test_a_cds_without_a_translation_is_translated_unless_it_is_a_pseudogene():
    records = load_content("toy.gb", GENBANK)
    assert records.ids == ["first", "toy_cds2"]
    assert records.proteins.sequences() == ["MKW", "MFH"]


def test_a_nucleotide_entry_without_a_cds_is_no_empty_input():
    with pytest.raises(InputError, match=r"no protein in it.*without a cds"):
        load_content("toy.gb", re.sub(r"(?s)     CDS.*pseudo\n", "", GENBANK))


def test_pir_titles_are_descriptions():
    records = load_content("a.pir", ">P1;TOYA\nToy protein - fruit fly\nMKV-LA\nAG*\nC;Comment: none\n>F1;B\n\nWYPH*\n")
    assert (records.ids, records.descriptions) == (["TOYA", "B"], ["Toy protein - fruit fly", ""])
    assert records.proteins.sequences() == ["MKVLAAG", "WYPH"]
    with pytest.raises(InputError, match="DL marks A as no protein"):
        load_content("a.pir", ">DL;A\ntitle\nGGCC*\n")


def test_only_protein_chains_are_read():
    records = load_content("pasted text", SEQRES)
    assert (records.ids, records.proteins.sequences()) == (["9XYZ_A"], ["MKVW"])
    with pytest.raises(InputError, match="chain A has 3 of 4 residues"):
        load_content("a.pdb", SEQRES.replace(" TRP", ""))


def test_a_model_without_seqres_is_read_from_its_atoms():
    records = load_content("rank_1.pdb", format_atoms({1: "MET", 2: "LYS", 4: "TRP"}))
    assert (records.ids, records.proteins.sequences()) == (["rank_1_A"], ["MKXW"])


def test_a_directory_gives_each_protein_once(tmp_path):
    dna = ">p1\n" + "ATGCGTACGTTAGC" * 3
    files = {"a.faa": ">p1\nMKVW\n", "a.ffn": ">p1\nATGAAA\n", "a.fsa": dna, "a.gbk": GENBANK, "a.log": "done"}
    write_files(tmp_path / "annotation", files)
    assert load_records(Runner(), tmp_path / "annotation").ids == ["p1"]
    write_files(tmp_path / "models", {"a.ent": SEQRES, "a.pdb": SEQRES, "b.pdb.gz": gzip.compress(SEQRES.encode())})
    assert load_records(Runner(), tmp_path / "models").ids == ["a_A", "b_A"]


def build_word_document():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("[Content_Types].xml", "")
        archive.writestr("word/document.xml", "")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "format_name"),
    [
        (b"{\\rtf1\\ansi\n>p1\\\nMKV}", "RTF"),
        (build_word_document(), "Word"),
        (b"%PDF-1.7\n", "PDF"),
        (b"\x89PNG\r\n", "image"),
        (b"<!DOCTYPE html>\n<html>", "web page"),
        (b"@read1\nACGT\n+\nIIII\n", "FASTQ"),
        (b"##gff-version 3\n", "GFF"),
        (b"CLUSTAL W (1.83)\n\na  MKV\n", "Clustal"),
        (b"# STOCKHOLM 1.0\na MKV\n//\n", "Stockholm"),
        (b'{"results": []}', "JSON"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b">Cluster 0\n0\t40aa, >p1... *\n", "CD-HIT"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_known_format_that_is_not_read_is_named(content, format_name):
    with pytest.raises(InputError, match=f"seqs.fasta: this is .*{format_name}"):
        load_content("seqs.fasta", content)
