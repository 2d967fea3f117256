"""Proteins from sequence databases' own formats, through Biopython: GenBank, GenPept, EMBL, UniProt and PIR."""

import io
import re
import warnings
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from foldline.formats.io.archives import PrefixedReader
from foldline.formats.io.documents import Block, Document
from foldline.formats.records import ParseOptions, SequenceRecords
from foldline.formats.residues import SequenceContext, parse_sequence
from foldline.schemas.errors import FoldlineError, InputError

_XML_BATCH_SIZE = 1_000
_DECLARED_PROTEIN = SequenceContext(is_protein=True, is_aligned=True)

_Protein = tuple[str, str, str]
"""An id, a description and the sequence as text."""


def parse_genbank(block: Block, options: ParseOptions) -> SequenceRecords:
    """Parse GenBank entries to the translation of each CDS, and GenPept entries to their protein.

    Parameters
    ----------
    block : Block
        Complete entries.
    options : ParseOptions
        Unused: the format is unambiguous.

    Returns
    -------
    SequenceRecords
    """
    return _parse_entries(block, "genbank", r"LOCUS ", "//", _iter_translations)


def parse_embl(block: Block, options: ParseOptions) -> SequenceRecords:
    """Parse EMBL entries, as :func:`parse_genbank` does GenBank's."""
    return _parse_entries(block, "embl", r"ID   ", "//", _iter_translations)


def parse_uniprot_text(block: Block, options: ParseOptions) -> SequenceRecords:
    """Parse UniProt's text entries, as :func:`parse_genbank` does GenPept's. The id is the accession."""
    return _parse_entries(block, "swiss", r"ID   ", "//", _iter_uniprot_protein)


def parse_pir(block: Block, options: ParseOptions) -> SequenceRecords:
    """Parse PIR (NBRF) entries, as :func:`parse_genbank` does GenPept's. The title line is the description."""
    return _parse_entries(block, "pir", r">", "*", _iter_pir_protein)


def read_uniprot_xml(document: Document) -> Iterator[SequenceRecords]:
    """Read UniProt's XML as a stream.

    Parameters
    ----------
    document : Document
        The file.

    Yields
    ------
    SequenceRecords
        Batches of entries. XML has no line numbers to report.
    """
    from Bio import SeqIO

    try:
        entries = SeqIO.parse(PrefixedReader(document.head, document.stream), "uniprot-xml")
        while True:
            records = SequenceRecords(document.source)
            for entry in islice(entries, _XML_BATCH_SIZE):
                append_protein(records, (entry.id, entry.description, str(entry.seq)), line=0)
            if not records.ids and not records.errors:
                return
            yield records
    except (FoldlineError, MemoryError):
        raise
    except Exception as error:  # Biopython raises many types for a corrupt file
        raise InputError(f"it is truncated or is not UniProt XML: {error}", source=document.source) from error


def append_protein(records: SequenceRecords, protein: _Protein, line: int) -> None:
    """Append a sequence that its format declares to be a protein, or else its error.

    Parameters
    ----------
    records : SequenceRecords
        The records, which are modified.
    protein : tuple of str
        The id, the description and the sequence.
    line : int
        The entry's first line.
    """
    record_id, description, text = protein
    try:
        sequence = parse_sequence(text.upper(), _DECLARED_PROTEIN, records.notices)
    except InputError as error:
        records.append_error(error, record_id, line)
    else:
        records.append_record("_".join(record_id.split()), " ".join(description.split()), sequence, line)


def _parse_entries(
    block: Block,
    format_name: str,
    entry_start: str,
    entry_end: str,
    iter_proteins: Callable[[Any, SequenceRecords], Iterator[_Protein]],
) -> SequenceRecords:
    """Give Biopython one entry at a time, so that an error costs only that entry and can name its line."""
    from Bio import SeqIO

    records = SequenceRecords(block.source)
    preamble, *entries = re.split(rf"^(?={entry_start})", block.text, flags=re.MULTILINE)
    line = block.line + preamble.count("\n")
    for text in entries:
        end = text.rfind("\n//" if entry_end == "//" else entry_end)
        try:
            if end < 0:
                raise InputError(f"the entry is truncated: it does not end with {entry_end}")
            with warnings.catch_warnings(action="ignore"):
                entry = SeqIO.read(io.StringIO(f"{text[:end]}\n{entry_end}\n"), format_name)
                proteins = list(iter_proteins(entry, records))
        except InputError as error:
            records.append_error(error, "", line)
        except Exception as error:  # Biopython raises many types for a corrupt entry
            records.append_error(InputError(f"the entry is not valid {format_name}: {error!s:.200}"), "", line)
        else:
            for protein in proteins:
                append_protein(records, protein, line)
        line += text.count("\n")
    return records


def _iter_translations(entry: Any, records: SequenceRecords) -> Iterator[_Protein]:
    if entry.annotations.get("molecule_type", "").lower() == "protein":
        yield entry.id, entry.description, str(entry.seq)
        return
    features = [feature for feature in entry.features if feature.type == "CDS"]
    if not features:
        records.notices["Nucleotide entries without a CDS, skipped"] += 1
    for number, feature in enumerate(features, 1):
        qualifiers = {name: values[0] for name, values in feature.qualifiers.items()}
        record_id = qualifiers.get("protein_id") or qualifiers.get("locus_tag") or f"{entry.id}_cds{number}"
        description = qualifiers.get("product") or qualifiers.get("label", "")
        if "translation" in qualifiers:
            yield record_id, description, qualifiers["translation"]
        elif "pseudo" in qualifiers or "pseudogene" in qualifiers or not entry.seq.defined:
            records.notices["CDS features without a translation, such as pseudogenes, skipped"] += 1
        else:
            yield record_id, description, str(feature.translate(entry.seq, cds=False))


def _iter_uniprot_protein(entry: Any, records: SequenceRecords) -> Iterator[_Protein]:
    full_name = re.search(r"Full=([^;{]+)", entry.description)
    yield entry.id, full_name[1] if full_name else entry.description, str(entry.seq)


def _iter_pir_protein(entry: Any, records: SequenceRecords) -> Iterator[_Protein]:
    if entry.annotations["PIR-type"] not in ("P1", "F1"):
        raise InputError(f"the type {entry.annotations['PIR-type']} marks {entry.id} as no protein")
    yield entry.id, entry.description, str(entry.seq)
