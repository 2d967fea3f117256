"""Detection of a sequence file's format, by its first bytes and its name."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from foldline.formats import flat_files, structures
from foldline.formats.cd_hit import is_cd_hit
from foldline.formats.column_names import ID_NAMES, POSSIBLE_SEQUENCE_NAMES, SEQUENCE_NAMES, find_columns
from foldline.formats.fasta import HEADER_PATTERN, NUCLEOTIDE_SUFFIXES, parse_fasta, split_records
from foldline.formats.io.documents import MAX_DOCUMENT_BYTES, MAX_RECORD_BYTES, Block, Document
from foldline.formats.records import ParseOptions, SequenceRecords
from foldline.formats.residues import is_nucleic_acid
from foldline.formats.tables import TABLE_SUFFIXES, has_column, is_binary_table
from foldline.formats.unsupported import check_supported
from foldline.schemas.errors import InputError

FASTA_SUFFIXES = (".fasta", ".fa", ".faa", ".fas", ".fsa", ".fst", ".pep", ".seq", ".aa")


class TextFormat(NamedTuple):
    """A format that is parsed in blocks, which may be sent to workers.

    Attributes
    ----------
    parse : callable
        ``parse(block, options)`` returns the block's records.
    record_start : str or None
        What each record starts with; None if the file is one block.
    max_record_bytes : int
        The limit on one record.
    """

    parse: Callable[[Block, ParseOptions], SequenceRecords]
    record_start: str | None
    max_record_bytes: int = MAX_DOCUMENT_BYTES


FASTA = TextFormat(parse_fasta, ">", MAX_RECORD_BYTES)
GENBANK = TextFormat(flat_files.parse_genbank, "LOCUS ")
EMBL = TextFormat(flat_files.parse_embl, "ID   ")

SequenceFormat = TextFormat | Literal["table", "uniprot-xml"]

_ALL_SEQUENCE_NAMES = [*SEQUENCE_NAMES, *POSSIBLE_SEQUENCE_NAMES]
_SIGNATURES: list[tuple[str, SequenceFormat]] = [
    (r"\A\s*>(P1|F1|D[LC1]|R[LC]|N[13]|XX);", TextFormat(flat_files.parse_pir, ">")),
    (r"\A[^>]*?^LOCUS {2,}\S", GENBANK),
    (
        r"\A[^>]*?^ID   \S+ +(Reviewed|Unreviewed|STANDARD|PRELIMINARY);",
        TextFormat(flat_files.parse_uniprot_text, "ID   "),
    ),
    (r"\A[^>]*?^ID   .*; +[0-9]+ (BP|AA)\.", EMBL),
    (r"\A\s*(<\?xml[^>]*>\s*)?<uniprot\b", "uniprot-xml"),
    (r"\A(\s*#.*\n)*+\s*data_\S*\s+(#|_|loop_)", TextFormat(structures.parse_mmcif, None)),
    (
        r"\A[^>]*?^(HEADER {4}|SEQRES +1 |CRYST1 +[0-9]|REMARK +[0-9]+ |ATOM  [ 0-9]{5} )",
        TextFormat(structures.parse_pdb, None),
    ),
]


def detect_sequence_format(document: Document, options: ParseOptions) -> SequenceFormat | None:
    """Detect the format of a file of sequences.

    Parameters
    ----------
    document : Document
        The file.
    options : ParseOptions
        With a wild type, text without headers is a table of variants.

    Returns
    -------
    TextFormat, "table", "uniprot-xml" or None
        None for a member of a directory or archive that holds no proteins. Text without headers is ``FASTA``.

    Raises
    ------
    InputError
        If a file that was named explicitly has a known format that holds no proteins.
    """
    if document.is_member:
        return _detect_member_format(document, options)
    if is_cd_hit(document):
        raise InputError("this is a CD-HIT cluster file", source=document.source, hint="give it as `labels`")
    check_supported(document)
    if is_binary_table(document) or (options.wild_type and not HEADER_PATTERN.search(document.get_preview())):
        return "table"
    return _match_signature(document.get_preview()) or ("table" if _is_text_table(document) else FASTA)


def _detect_member_format(document: Document, options: ParseOptions) -> SequenceFormat | None:
    if document.suffix in NUCLEOTIDE_SUFFIXES or is_cd_hit(document):
        return None
    preview = document.get_preview()
    sequence_format = _match_signature(preview)
    if sequence_format:
        return sequence_format
    if document.suffix in FASTA_SUFFIXES:
        check_supported(document)
    elif not preview.lstrip().startswith(">"):
        return "table" if has_column(document, _ALL_SEQUENCE_NAMES) else None
    if _is_text_table(document):
        return "table"
    return None if not options.is_protein and _holds_nucleic_acids(preview) else FASTA


def _holds_nucleic_acids(preview: str) -> bool:
    """Return whether every FASTA record in the preview is DNA or RNA."""
    records = [record for record in split_records(Block("", preview)) if record.id]
    if len(records) > 10:
        del records[-1]  # the preview may end within it
    sequences = ("".join(record.body.split()).upper().encode("ascii", "replace") for record in records)
    return bool(records) and all(map(is_nucleic_acid, sequences))


def _match_signature(preview: str) -> SequenceFormat | None:
    for pattern, sequence_format in _SIGNATURES:
        if re.match(pattern, preview, re.MULTILINE):
            return sequence_format
    return None


def _is_text_table(document: Document) -> bool:
    preview = document.get_preview()
    if HEADER_PATTERN.search(preview):
        return document.suffix in TABLE_SUFFIXES and has_column(document, _ALL_SEQUENCE_NAMES)
    if document.suffix in TABLE_SUFFIXES or has_column(document, _ALL_SEQUENCE_NAMES):
        return True
    lines = [line for line in map(str.strip, preview.split("\n")[:50]) if line and not line.startswith(("#", ";"))]
    if len(lines) < 2:
        return False
    if find_columns(lines[:1], _ALL_SEQUENCE_NAMES) or has_column(document, ID_NAMES):
        return True
    return any(4 * sum(delimiter in line for line in lines) > 3 * len(lines) for delimiter in "\t,;")
