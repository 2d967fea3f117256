"""The protein chains of PDB and mmCIF files, through Biopython."""

import io
import re
import warnings
from collections.abc import Callable

from foldline.formats.flat_files import append_protein
from foldline.formats.io.documents import Block, get_file_name, get_stem
from foldline.formats.records import ParseOptions, SequenceRecords
from foldline.schemas.errors import InputError

_Chains = dict[str, str]
"""Sequences by the author's chain id. A nucleic acid consists of X."""


def parse_pdb(block: Block, options: ParseOptions) -> SequenceRecords:
    """Parse a PDB file to a record for each protein chain.

    The sequence is that of SEQRES. Without SEQRES it is that of the first model's atoms, with ``X`` in gaps.

    Parameters
    ----------
    block : Block
        The complete file.
    options : ParseOptions
        Unused: the format is unambiguous.

    Returns
    -------
    SequenceRecords
        The id is the file's name and the chain's, such as ``1abc_A``.
    """
    return _parse_structure(block, "PDB", _read_pdb_chains)


def parse_mmcif(block: Block, options: ParseOptions) -> SequenceRecords:
    """Parse an mmCIF file, as :func:`parse_pdb` does a PDB file. The sequences are those of ``_entity_poly``."""
    return _parse_structure(block, "mmCIF", _read_mmcif_chains)


def _parse_structure(block: Block, format_name: str, read_chains: Callable[[str], _Chains]) -> SequenceRecords:
    records = SequenceRecords(block.source)
    try:
        with warnings.catch_warnings(action="ignore"):
            chains = read_chains(block.text)
    except Exception as error:  # Biopython raises many types for a corrupt file
        records.append_error(InputError(f"it is truncated or is not valid {format_name}: {error!s:.200}"), "", 0)
        return records
    entry = re.search(r"^data_(\S+)|^HEADER.{56}(\w{4})", block.text[:1000], re.MULTILINE)
    name = get_stem(block.source)
    if entry and "." not in get_file_name(block.source):  # standard input, or pasted text
        name = entry[1] or entry[2]
    for chain_id, sequence in chains.items():
        if sequence.strip("X"):
            append_protein(records, (f"{name}_{chain_id}" if chain_id.strip() else name, "", sequence), line=0)
        else:
            records.notices["Chains that are not proteins, skipped"] += 1
    if not records.ids and not records.errors:
        records.append_error(InputError("the structure has no protein chain"), "", 0)
    return records


def _read_pdb_chains(text: str) -> _Chains:
    if "\nSEQRES" not in "\n" + text:
        return _read_with_seqio(text, "pdb-atom")
    chains = _read_with_seqio(text, "pdb-seqres")
    for chain_id, declared_length in re.findall(r"^SEQRES +1 (.) ([ 0-9]{4})", text, re.MULTILINE):
        if len(chains[chain_id]) < int(declared_length):
            raise ValueError(f"chain {chain_id} has {len(chains[chain_id])} of {int(declared_length)} residues")
    return chains


def _read_mmcif_chains(text: str) -> _Chains:
    from Bio.PDB.MMCIF2Dict import MMCIF2Dict

    # The coordinates are most of a file, and are not needed where the sequences precede them.
    metadata = re.split(r"^loop_\s+_atom_site\.", text, maxsplit=1, flags=re.MULTILINE)[0]
    fields = MMCIF2Dict(io.StringIO(metadata if "_entity_poly." in metadata else text))
    names = ("pdbx_strand_id", "type", "pdbx_seq_one_letter_code_can")
    columns = [fields.get(f"_entity_poly.{name}") for name in names]
    if not all(columns) or "?" in columns[0] + columns[2]:
        return _read_with_seqio(text, "cif-atom")
    chains = {}
    for chain_ids, polymer_type, sequence in zip(*columns, strict=True):
        for chain_id in chain_ids.split(","):
            chains[chain_id.strip()] = "".join(sequence.split()) if polymer_type.startswith("polypeptide") else "X"
    return chains


def _read_with_seqio(text: str, format_name: str) -> _Chains:
    from Bio import SeqIO

    return {entry.annotations["chain"]: str(entry.seq) for entry in SeqIO.parse(io.StringIO(text), format_name)}
