"""Read sequences in this process, for the operations that store nothing."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from foldline.formats.io.documents import get_stem
from foldline.formats.io.locations import InMemoryFile
from foldline.formats.records import ParseOptions, SequenceRecords, WildType
from foldline.formats.residues import SequenceContext, parse_sequence
from foldline.jobs.inputs.reader import InputReader, describe_source, describe_sources
from foldline.jobs.inputs.splits import iter_splits
from foldline.jobs.runner import Runner
from foldline.schemas.errors import InputError
from foldline.schemas.options.inputs import InputOptions
from foldline.schemas.proteins import Proteins, compute_offsets


def build_proteins(sequences: list[bytes], **inputs: Any) -> Proteins:
    """Pack valid sequences into a batch.

    Parameters
    ----------
    sequences : list of bytes
        Upper-case letters.
    **inputs
        Other fields of :class:`Proteins`.

    Returns
    -------
    Proteins
    """
    residues = np.frombuffer(b"".join(sequences), np.uint8)
    return Proteins(compute_offsets(list(map(len, sequences))), residues, **inputs)


def create_reader(runner: Runner, options: InputOptions) -> InputReader:
    """Create the reader for an operation's options, loading the wild type if there is one.

    Parameters
    ----------
    runner : Runner
        Runs the parsers.
    options : InputOptions
        The operation's options.

    Returns
    -------
    InputReader
    """
    is_protein = options.molecule == "protein"
    wild_type = None if options.wild_type is None else _load_wild_type(runner, options.wild_type, is_protein)
    parse_options = ParseOptions(options.id_column, options.sequence_column, is_protein, wild_type)
    return InputReader(runner, options.skip_invalid, parse_options)


def read_sequences(reader: InputReader, sources: list[Any]) -> Iterator[SequenceRecords]:
    """Read the valid records of sequence files, part by part and in order.

    Parameters
    ----------
    reader : InputReader
        Gives the options, and receives the errors and notices.
    sources : list
        Paths, URLs, in-memory files, mappings and DataFrames.

    Yields
    ------
    SequenceRecords
        Never empty. A record that has no id in its file is numbered: ``sequence_1`` and so on.

    Raises
    ------
    InputError
        If the sources are not empty, but hold no valid protein.
    """
    record_count = 0
    for split in iter_splits(reader, sources, byte_ranges=False, for_storage=False):
        records = split.read()
        reader.notices += records.notices
        reader.report_errors(*records.errors)
        if not all(records.ids):
            numbered_ids = enumerate(records.ids, record_count + 1)
            records.ids = [record_id or f"sequence_{number}" for number, record_id in numbered_ids]
        record_count += len(records)
        if records.ids:
            yield records
    if not record_count and (reader.skipped or reader.ignored_files or reader.notices):
        raise describe_empty_input(reader, sources)


def describe_empty_input(reader: InputReader, sources: list[Any]) -> InputError:
    """Build the error for sequence files from which no protein was read."""
    cause = "there is no valid protein in it" if reader.skipped else "there is no protein in it"
    reasons = [f"{notice.lower()}: {count:,}" for notice, count in reader.notices.items()]
    if reader.ignored_files:
        reasons.append(f"files of other kinds, or of nucleic acids: {len(reader.ignored_files):,}")
    return InputError(cause, source=describe_sources(sources), hint="; ".join(reasons))


def _load_wild_type(runner: Runner, wild_type: str | InMemoryFile, is_protein: bool) -> WildType:
    if isinstance(wild_type, str) and wild_type.isalpha() and not os.path.exists(wild_type):
        try:
            sequence = parse_sequence(wild_type, SequenceContext(is_protein=is_protein))
        except InputError as error:
            error.source = "`wild_type`"
            raise
        return WildType("", sequence)
    parts = list(read_sequences(InputReader(runner, parse_options=ParseOptions(is_protein=is_protein)), [wild_type]))
    count = sum(map(len, parts))
    if count != 1:
        raise InputError(f"`wild_type` must be one protein, not {count:,}", source=describe_source(wild_type))
    record_id = parts[0].ids[0]
    return WildType(get_stem(parts[0].source) if record_id == "sequence_1" else record_id, parts[0].sequences[0])
