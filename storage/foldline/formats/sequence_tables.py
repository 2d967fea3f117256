"""Tables that hold sequences: which column is which, and the records in their rows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from foldline.formats.column_names import (
    ID_NAMES,
    LABEL_NAMES,
    POSSIBLE_ID_NAMES,
    POSSIBLE_SEQUENCE_NAMES,
    SEQUENCE_NAMES,
    find_columns,
)
from foldline.formats.io.documents import get_stem
from foldline.formats.missing_values import MISSING_VALUES, NUMBER_PATTERN
from foldline.formats.records import ParseOptions, SequenceRecords
from foldline.formats.residues import MAX_SHORT_PEPTIDE_LENGTH, SequenceContext, is_nucleic_acid, parse_sequence
from foldline.formats.tables import Table
from foldline.formats.variants import apply_variant, is_variant
from foldline.schemas.errors import InputError, format_names

_SAMPLE_SIZE = 200
_MIN_DISTINCT_ID_FRACTION = 0.9
_DESCRIPTION_NAMES = [re.compile("description")]
_STATE_LETTERS = frozenset("HGIEBTSCLPOMX*- ")
_RESIDUE_TEXT = re.compile(r"[A-Z*\s-]{2,}|[a-z*\s-]{15,}")


@dataclass(frozen=True)
class _ColumnRoles:
    """The columns that are not plain labels. With ``variant`` and ``sequence``, the latter is the wild type."""

    id: str | None
    sequence: str | None
    variant: str | None
    description: str | None
    labels: list[str]


def parse_sequence_tables(tables: Iterable[Table], options: ParseOptions) -> Iterator[SequenceRecords]:
    """Convert the batches of one table to records. The first batch decides which column is which.

    Parameters
    ----------
    tables : iterable of Table
        The batches.
    options : ParseOptions
        The columns that the user named, and the wild type if the rows are variants.

    Yields
    ------
    SequenceRecords
        The columns other than id, sequence and description are labels. Without an id column, the ids are empty.
    """
    roles = None
    for table in tables:
        if not table.lines:
            yield SequenceRecords(table.source, errors=table.errors)
            continue
        roles = roles or _assign_roles(table, options)
        yield _parse_rows(table, roles, options)


def find_sequence_column(table: Table, excluded: str | None = None) -> str | None:
    """Find the one column that holds protein sequences, by its content and then by its name.

    Parameters
    ----------
    table : Table
        The first batch.
    excluded : str, optional
        A column that is known to have another role.

    Returns
    -------
    str or None

    Raises
    ------
    InputError
        If several columns are equally likely.
    """
    names = [name for name in table.list_data_columns() if name != excluded]
    named = find_columns(names, [*SEQUENCE_NAMES, *POSSIBLE_SEQUENCE_NAMES])
    others = [name for name in names if not find_columns([name], [*ID_NAMES, *LABEL_NAMES])]
    candidates = [name for name in others if _holds_proteins(table.columns[name][:_SAMPLE_SIZE])]
    for name in find_columns(names, SEQUENCE_NAMES):
        if name in candidates:
            return name
    if len(candidates) > 1:
        # A column that repeats one sequence is the wild type of the other.
        candidates = [name for name in candidates if len(set(table.columns[name])) > 1] or candidates
    if len(candidates) > 1:
        candidates = [name for name in candidates if name in named] or candidates
    if len(candidates) > 1:
        cause = f"several columns hold sequences: {format_names(map(repr, candidates))}"
        raise InputError(cause, source=table.source, hint="choose one with `sequence_column`")
    if named and not (candidates and _is_clearly_not_protein(table.columns[named[0]][:_SAMPLE_SIZE])):
        return named[0]
    return next(iter(candidates), None)


def _holds_proteins(cells: Sequence[str]) -> bool:
    """Tell proteins from words, gene symbols, strings of states and nucleic acids, by a sample of a column."""
    values = [cell for cell in cells if cell not in MISSING_VALUES]
    sequences = [cell.upper() for cell in values if _RESIDUE_TEXT.fullmatch(cell)]
    if 2 * len(sequences) <= len(values):
        return False
    letters = "".join(sequences)
    mean_length = len(letters) / len(sequences)
    if mean_length < 5 or (mean_length < 20 and 2 * len(set(sequences)) <= len(sequences)):
        return False
    rare_fraction = sum(map(letters.count, "BJOU")) / len(letters)
    is_states = set(letters) <= _STATE_LETTERS
    return rare_fraction < 0.01 and not is_states and not is_nucleic_acid(letters.encode("ascii", "ignore"))


def _is_clearly_not_protein(cells: Sequence[str]) -> bool:
    """Return whether a column that is named for sequences holds numbers, names or nucleic acids."""
    if is_nucleic_acid("".join(cells).upper().encode("ascii", "ignore")):
        return True
    return all(re.search(r"[0-9]", cell) and not re.search(r"[A-Z]{5}|[a-z]-[A-Z]", cell) for cell in cells)


def _assign_roles(table: Table, options: ParseOptions) -> _ColumnRoles:
    id_column = None if options.id_column is None else table.resolve_column(options.id_column, "id_column")
    variant_column = _find_variant_column(table)
    sequence_column = None
    if options.wild_type:
        if options.sequence_column is not None:
            variant_column = table.resolve_column(options.sequence_column, "sequence_column")
        if variant_column is None:
            cause = "`wild_type` is given, but no column holds variants such as A24G:L31P"
            raise InputError(cause, source=table.source, hint="name it with `sequence_column`")
    else:
        if options.sequence_column is not None:
            sequence_column = table.resolve_column(options.sequence_column, "sequence_column")
        else:
            sequence_column = find_sequence_column(table, id_column)
        if sequence_column is None:
            raise _describe_missing_sequences(table, variant_column)
        if variant_column is not None and not _holds_wild_types(table, sequence_column, variant_column):
            variant_column = None
    descriptions = find_columns(table.columns, _DESCRIPTION_NAMES)
    description_column = next((name for name in descriptions if name not in (id_column, sequence_column)), None)
    if id_column is None:
        id_column = _find_id_column(table, sequence_column, variant_column)
    labels = list(table.get_other_columns(id_column, sequence_column, description_column))
    return _ColumnRoles(id_column, sequence_column, variant_column, description_column, labels)


def _describe_missing_sequences(table: Table, variant_column: str | None) -> InputError:
    cause = f"no column holds protein sequences: there are {format_names(map(repr, table.columns))}"
    hint = "name it with `sequence_column`, or give a table of labels as `labels`"
    if variant_column is not None:
        hint = f"to apply the variants in {variant_column!r}, give their sequence as `wild_type`"
    return InputError(cause, source=table.source, hint=hint)


def _find_variant_column(table: Table) -> str | None:
    for name in table.list_data_columns():
        cells = [cell for cell in table.columns[name][:_SAMPLE_SIZE] if cell]
        if 2 * sum(map(is_variant, cells)) > len(cells):
            return name
    return None


def _holds_wild_types(table: Table, sequence_column: str, variant_column: str) -> bool:
    """Return whether a table's variants have not been applied to its sequences."""
    pairs = list(zip(table.columns[sequence_column], table.columns[variant_column], strict=True))[:_SAMPLE_SIZE]
    unapplied_count = 0
    for text, variant in pairs:
        sequence = text.upper().encode("ascii", "replace")
        try:
            unapplied_count += apply_variant(sequence, variant) != sequence
        except InputError:
            continue
    return 2 * unapplied_count >= len(pairs)


def _find_id_column(table: Table, sequence_column: str | None, variant_column: str | None) -> str | None:
    """Find the column that identifies the rows. One whose values repeat, as a label's do, is never chosen by guess."""
    names = [name for name in table.list_data_columns() if name not in (sequence_column, variant_column)]
    contents = [table.columns[name] for name in (sequence_column, variant_column) if name is not None]

    def is_key(name: str) -> bool:
        distinct_rows = set(zip(table.columns[name], *contents, strict=True))
        return len(set(table.columns[name]) - {""}) >= _MIN_DISTINCT_ID_FRACTION * len(distinct_rows)

    for name in find_columns(names, [*ID_NAMES, *POSSIBLE_ID_NAMES]):
        # An id column with too many repeats is an error, unless it names the rows' parent proteins.
        if is_key(name) or (variant_column is None and find_columns([name], ID_NAMES[:1])):
            return name
    if not names or names[0] != table.list_data_columns()[0] or not is_key(names[0]):
        return None
    cells = table.columns[names[0]]
    if names[0] in ("", "Unnamed: 0", "column_1") and not any(map(NUMBER_PATTERN.fullmatch, cells)):
        return names[0]
    if find_columns(names[:1], LABEL_NAMES) or any(map(NUMBER_PATTERN.fullmatch, cells)):
        return None
    if 2 * sum(map(is_variant, cells)) > len(cells):
        return None  # variants of different proteins have the same names
    has_codes = 2 * sum(bool(re.search(r"[0-9_|]", cell)) for cell in cells) > len(cells)
    return names[0] if has_codes or len(set(cells)) >= 20 else None


def _parse_rows(table: Table, roles: _ColumnRoles, options: ParseOptions) -> SequenceRecords:
    records = SequenceRecords(table.source, errors=table.errors)
    empty_column = [""] * len(table.lines)
    ids, texts, variants, descriptions = (
        empty_column if name is None else table.columns[name]
        for name in (roles.id, roles.sequence, roles.variant, roles.description)
    )
    if roles.id is None and roles.variant is not None:
        ids = ["_".join(variant.split()) for variant in variants]
        records.id_prefix = (options.wild_type and options.wild_type.id) or get_stem(table.source)
    has_short_peptides = any(len(text) <= MAX_SHORT_PEPTIDE_LENGTH for text in set(texts) - MISSING_VALUES)
    context = SequenceContext(is_protein=options.is_protein, allows_short_peptides=has_short_peptides)
    valid_rows = []
    for row, line in enumerate(table.lines):
        record_id = ids[row].removeprefix(">").strip()
        try:
            if roles.id is not None and not record_id:
                raise InputError("the record has no id")
            if options.wild_type:
                sequence = options.wild_type.sequence
            else:
                sequence = parse_sequence(texts[row], context, records.notices)
            if roles.variant is not None:
                sequence = apply_variant(sequence, variants[row])
                records.notices["Sequences built from a wild type and its variants"] += 1
        except InputError as error:
            records.append_error(error, record_id, line)
            continue
        records.append_record(record_id, descriptions[row], sequence, line)
        valid_rows.append(row)
    for name in roles.labels:
        cells = table.columns[name]
        records.labels[name] = cells if len(valid_rows) == len(cells) else [cells[row] for row in valid_rows]
    return records
