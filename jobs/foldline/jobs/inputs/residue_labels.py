"""Join per-residue labels to proteins, from a FASTA of labels, three-line FASTA or a table."""

import re
from collections.abc import Iterable
from typing import Any

from foldline.formats.fasta import COMMENT_PATTERN, HEADER_PATTERN, split_records
from foldline.formats.header_labels import parse_biotrainer_labels
from foldline.formats.io.documents import MAX_RECORD_BYTES, Block, iter_documents
from foldline.formats.missing_values import MISSING_VALUES, NUMBER_PATTERN
from foldline.formats.tables import TABLE_SUFFIXES, Table, convert_to_table, is_binary_table, read_table
from foldline.jobs.inputs.labels import LabelColumns
from foldline.jobs.inputs.reader import is_file_source
from foldline.jobs.inputs.residue_mapping import describe_difference
from foldline.jobs.inputs.table_join import KeyColumns, TableJoin
from foldline.schemas.errors import InputError, format_names

_NUMBER_SEPARATOR = re.compile(r"\s*[;,]\s*|\s+")
_SAMPLE_SIZE = 20


def join_residue_labels(labels: LabelColumns, name: str, sources: list[Any]) -> list[str]:
    """Read one per-residue label, and add it to ``labels``.

    Parameters
    ----------
    labels : LabelColumns
        The labels of this ingest, which are modified.
    name : str
        The label's name.
    sources : list
        Paths, URLs, mappings and DataFrames.

    Returns
    -------
    list of str
        The keys that name no protein.
    """
    join = TableJoin(labels.reader, labels.index)
    for source in sources:
        if not is_file_source(source):
            _join_tables(labels, join, name, convert_to_table(source, name))
            continue
        for document in iter_documents(source):
            if not is_binary_table(document) and HEADER_PATTERN.search(document.get_preview()):
                for block in document.iter_blocks(">", MAX_RECORD_BYTES):
                    _join_fasta(labels, join, name, block)
            elif document.is_member and document.suffix not in TABLE_SUFFIXES:
                labels.reader.ignored_files.append(document.source)
            else:
                _join_tables(labels, join, name, read_table(document))
    join.check_any_matched(sources)
    return join.unmatched


def parse_residue_labels(text: str, sequence: bytes) -> str:
    """Convert one protein's labels to their stored form: a character, or a ``;``-separated number, per residue.

    Parameters
    ----------
    text : str
        Characters, or numbers separated by semicolons, commas or spaces. The sequence may precede them.
    sequence : bytes
        The protein.

    Returns
    -------
    str

    Examples
    --------
    >>> parse_residue_labels("MKV\\n010", b"MKV"), parse_residue_labels("[0.5, NA, 2]", b"MKV")
    ('010', '0.5;nan;2')
    """
    length = len(sequence)
    symbols = "".join(text.split())
    if symbols.upper().encode() == sequence:
        raise InputError("this is the protein's sequence, not its labels")
    if len(symbols) == length:
        return symbols
    if len(symbols) > length and symbols[:length].isascii() and symbols[:length].isalpha():
        prefix = re.match(rf"(\s*\S){{{length}}}[^\S\n]*\n", text)
        if prefix:
            difference = describe_difference(symbols[:length].upper().encode(), sequence)
            if difference:
                raise InputError(f"it belongs to another sequence: {difference}")
            return parse_residue_labels(text[prefix.end() :], sequence)
    numbers = _NUMBER_SEPARATOR.split(text.strip().strip("[]").strip())
    numbers = ["nan" if number in MISSING_VALUES else number for number in numbers]
    is_numeric = all(number == "nan" or NUMBER_PATTERN.fullmatch(number) for number in numbers)
    if is_numeric and len(numbers) == length:
        return ";".join(numbers)
    label_count = len(numbers) if is_numeric and len(numbers) > 2 else len(symbols)
    raise InputError(f"it has {label_count:,} labels, and the protein has {length:,} residues")


def _join_fasta(labels: LabelColumns, join: TableJoin, name: str, block: Block) -> None:
    table = Table(block.source, {"id": []}, [], [])
    texts = []
    splits = []
    for record in split_records(block):
        attributes = parse_biotrainer_labels(record.description)
        body = COMMENT_PATTERN.sub("", record.body) if "\n#" in record.body else record.body
        table.columns["id"].append(record.id)
        table.lines.append(record.line)
        texts.append(f"{body}\n{attributes['target']}" if "target" in attributes else body)
        splits.append(attributes.get("split", ""))
    matches = join.match_rows(table, KeyColumns("id", None))
    _add_texts(labels, name, table, texts, matches)
    if any(splits):
        labels.add_cells(table.source, matches, {"split": splits}, table.lines)


def _join_tables(labels: LabelColumns, join: TableJoin, name: str, tables: Iterable[Table]) -> None:
    column = None
    for table, keys, matches in join.iter_matches(tables):
        if not any(matches):
            continue
        columns = table.get_other_columns(*keys)
        if column is None:
            candidates = [name] if name in columns else list(columns)
            if len(candidates) > 1:
                candidates = [item for item in candidates if _has_residue_labels(labels, columns[item], matches)]
            if len(candidates) != 1:
                cause = f"{len(candidates)} of its columns ({format_names(columns)}) have a value per residue"
                raise InputError(cause, source=table.source, hint="give the label the name of its column")
            column = candidates[0]
        _add_texts(labels, name, table, columns[column], matches)


def _has_residue_labels(labels: LabelColumns, cells: list[str], matches: list[list[int]]) -> bool:
    sample = [(cell, rows[0]) for cell, rows in zip(cells, matches, strict=True) if rows and cell][:_SAMPLE_SIZE]
    valid_count = 0
    for cell, row in sample:
        try:
            parse_residue_labels(cell, labels.index.sequences[row])
        except InputError:
            continue
        valid_count += 1
    return 2 * valid_count > len(sample)


def _add_texts(labels: LabelColumns, name: str, table: Table, texts: list[str], matches: list[list[int]]) -> None:
    cells = []
    for text, rows, line in zip(texts, matches, table.lines, strict=True):
        cell = ""
        try:
            if rows and text.strip() not in MISSING_VALUES:
                cell = parse_residue_labels(text, labels.index.sequences[rows[0]])
        except InputError as error:
            record_id = labels.index.ids[rows[0]]
            labels.reader.report_errors(InputError(error.cause, source=table.source, line=line, record=record_id))
        cells.append(cell)
    labels.add_cells(table.source, matches, {name: cells}, table.lines)
