"""Formats that users give by mistake, so that an error can name them."""

import re
from typing import NamedTuple

from foldline.formats.io.documents import Document
from foldline.schemas.errors import InputError

_SAVE_AS_TEXT = "save it as plain text"
_CONVERT_TO_FASTA = "convert it to FASTA"
_GIVE_PROTEINS = "give the protein FASTA file"


class _Signature(NamedTuple):
    pattern: bytes
    name: str
    hint: str


_SIGNATURES = [
    _Signature(rb"\{\\rtf", "an RTF (rich text) file", _SAVE_AS_TEXT),
    _Signature(rb"%PDF-", "a PDF file", _SAVE_AS_TEXT),
    _Signature(rb"PK\x03\x04.*word/(_rels/)?document\.xml", "a Word document", _SAVE_AS_TEXT),
    _Signature(rb"PK\x03\x04.{26}mimetype", "an OpenDocument file", "save it as xlsx, CSV or plain text"),
    _Signature(rb"\xd0\xcf\x11\xe0", "an old or encrypted Excel or Word file", "save it as xlsx, CSV or plain text"),
    _Signature(rb"PK\x03\x04.{26}[^\0]{1,100}\.npy|\x93NUMPY", "a NumPy file", "give features as `features_file`"),
    _Signature(rb"\x89HDF", "an HDF5 file", "give features as `features_file`"),
    _Signature(rb"\x80[\x02-\x05]", "a Python pickle", "save it as Parquet or CSV"),
    _Signature(rb"RD[AX][23]\n|X\n\0\0\0[\x02\x03]", "an R data file", "save it as CSV"),
    _Signature(rb"ARROW1", "a Feather file", "save it as Parquet or CSV"),
    _Signature(rb"7z\xbc\xaf|Rar!\x1a", "a 7z or RAR archive", "extract it first"),
    _Signature(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a", "an image", "give the sequences as text"),
    _Signature(rb"\t\0\0\0\x0eSnapGene", "a SnapGene file", "export it as GenBank or FASTA"),
    _Signature(rb"BAM\x01|@(HD\tVN|SQ\tSN):", "a SAM or BAM file of reads", _GIVE_PROTEINS),
    _Signature(rb"@[^\n]*\n[A-Za-z.\r]+\n\+", "a FASTQ file of reads", _GIVE_PROTEINS),
    _Signature(rb"##fileformat=VCF", "a VCF file", _GIVE_PROTEINS),
    _Signature(rb"##gff-version|#gtf-version", "a GFF or GTF file", "extract its proteins, as with gffread -y"),
    _Signature(rb"version https://git-lfs", "a Git LFS pointer", "run git lfs pull"),
    _Signature(rb"(?i:<!doctype html|<html)", "a web page (HTML)", "download the raw file"),
    _Signature(rb"(<\?xml[^>]*>\s*)(?!.*<uniprot)", "XML, but not UniProt's", _CONVERT_TO_FASTA),
    _Signature(rb'\[?\s*\{\s*"', "a JSON file", "convert it to FASTA or a table"),
    _Signature(rb"Seq-entry ::=|Bioseq(-set)? ::=", "an ASN.1 file", _CONVERT_TO_FASTA),
    _Signature(rb"(CLUSTAL [A-Z(2fm]|MUSCLE \()", "a Clustal alignment", _CONVERT_TO_FASTA),
    _Signature(rb"# STOCKHOLM", "a Stockholm alignment", "convert it to FASTA, or give it as `pssm`"),
    _Signature(rb"(?i:#nexus|#mega\b)", "a NEXUS or MEGA file", _CONVERT_TO_FASTA),
    _Signature(rb"!!AA_MULTIPLE|PileUp\s", "an MSF alignment", _CONVERT_TO_FASTA),
    _Signature(rb"[0-9]+ +[0-9]+\s*\n\S+ +[A-Za-z?-]{10}", "a PHYLIP alignment", _CONVERT_TO_FASTA),
    _Signature(rb"HMMER[23]", "a HMMER profile", _GIVE_PROTEINS),
    _Signature(rb"HHsearch |Last position-specific|Query profile of sequence", "a profile", "give it as `pssm`"),
]
_LEADING_SPACE = re.compile(rb"(\xef\xbb\xbf)?[ \r\n]*")


def check_supported(document: Document) -> None:
    """Raise an error that names a file's format, if it is a known format of neither sequences nor tables.

    Parameters
    ----------
    document : Document
        The file.
    """
    head = _LEADING_SPACE.sub(b"", document.head[:16_384], count=1)
    if head.startswith(b">"):
        return
    for signature in _SIGNATURES:
        if re.match(signature.pattern, head, re.DOTALL):
            raise InputError(
                f"this is {signature.name}, which cannot be read here", source=document.source, hint=signature.hint
            )
