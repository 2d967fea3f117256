"""Match the rows of a table to proteins: by an id column that is certain, or else by sequence."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from foldline.formats.cd_hit import is_cd_hit, read_cd_hit
from foldline.formats.column_names import ID_NAMES, LABEL_NAMES, POSSIBLE_ID_NAMES, SEQUENCE_NAMES, find_columns
from foldline.formats.io.documents import Document
from foldline.formats.missing_values import MISSING_VALUES
from foldline.formats.residues import SequenceContext, parse_sequence
from foldline.formats.sequence_tables import find_sequence_column
from foldline.formats.tables import CLUSTER_COLUMNS, Table, read_table
from foldline.jobs.inputs.protein_index import ProteinIndex
from foldline.jobs.inputs.reader import InputReader, describe_sources
from foldline.jobs.inputs.residue_mapping import describe_difference
from foldline.schemas.errors import InputError, format_names

_DECLARED_PROTEIN = SequenceContext(is_protein=True)


class KeyColumns(NamedTuple):
    """The columns that identify a row's protein. With both, the sequence must agree with the id's."""

    id: str | None
    sequence: str | None


@dataclass
class TableJoin:
    """Matches the tables of one option to the proteins, and keeps account of the rows that match none.

    Attributes
    ----------
    reader : InputReader
        Gives the options, and receives the errors.
    index : ProteinIndex
        The proteins.
    unmatched : list of str
        The keys that name no protein.
    matched_count : int
        The number of rows that name one.
    """

    reader: InputReader
    index: ProteinIndex
    unmatched: list[str] = field(default_factory=list)
    matched_count: int = 0

    def iter_document_matches(self, document: Document) -> Iterator[tuple[Table, KeyColumns, list[list[int]]]]:
        """Read a table or a CD-HIT cluster file, and match it as :meth:`iter_matches` does."""
        if is_cd_hit(document):
            return self.iter_matches(read_cd_hit(document), self.index.find_rows_by_prefix)
        return self.iter_matches(read_table(document))

    def iter_matches(
        self, tables: Iterable[Table], find_rows: Callable[[str], list[int]] | None = None
    ) -> Iterator[tuple[Table, KeyColumns, list[list[int]]]]:
        """Match the batches of one table. The first batch decides which columns are keys.

        Parameters
        ----------
        tables : iterable of Table
            The batches.
        find_rows : callable, optional
            Returns the proteins that an id may mean. Default: ``index.find_rows``.

        Yields
        ------
        table : Table
        keys : KeyColumns
        rows : list of list of int
            For each row of the table, the rows of the index that it describes.
        """
        keys = None
        for table in tables:
            self.reader.report_errors(*table.errors)
            if table.lines:
                keys = keys or self.choose_keys(table)
                yield table, keys, self.match_rows(table, keys, find_rows)

    def choose_keys(self, table: Table) -> KeyColumns:
        """Choose a table's key columns by the options, their names, and which of them name proteins."""
        options = self.reader.parse_options
        sequence_column = next(iter(find_columns(table.columns, SEQUENCE_NAMES)), None)
        if sequence_column and not any(cell[:5].isalpha() for cell in table.columns[sequence_column]):
            sequence_column = None
        if options.sequence_column in table.columns and not options.wild_type:
            sequence_column = options.sequence_column
        if list(table.columns) == CLUSTER_COLUMNS:
            return KeyColumns("id", None)
        # The option may be meant for the table of sequences, so a table without that column may use its own.
        if options.id_column is not None and (options.id_column in table.columns or "id" not in table.columns):
            return KeyColumns(table.resolve_column(options.id_column, "id_column"), sequence_column)
        names = [name for name in table.list_data_columns() if name != sequence_column]
        id_column = self._find_matching_column(table, names)
        if id_column is not None:
            return KeyColumns(id_column, sequence_column)
        if not find_columns(names, ID_NAMES):
            sequence_column = sequence_column or find_sequence_column(table)
            if sequence_column is not None:
                return KeyColumns(None, sequence_column)
        if len(table.list_data_columns()) < len(table.columns) and not find_columns(names, ID_NAMES):
            cause = "no column holds the proteins' ids, and a row index is not taken as one"
            raise InputError(cause, source=table.source, hint="if the first column holds ids, set `id_column=1`")
        return KeyColumns(table.find_id_column(), sequence_column)

    def match_rows(
        self, table: Table, keys: KeyColumns, find_rows: Callable[[str], list[int]] | None = None
    ) -> list[list[int]]:
        """Return, for each row of a table, the rows of the index that it describes."""
        find_rows = find_rows or self.index.find_rows
        texts = [""] * len(table.lines) if keys.sequence is None else table.columns[keys.sequence]
        ids = texts if keys.id is None else table.columns[keys.id]
        matches = []
        for key, text, line in zip(ids, texts, table.lines, strict=True):
            try:
                if keys.id is None:
                    rows = self.index.find_rows_by_sequence(parse_sequence(text, _DECLARED_PROTEIN))
                else:
                    rows = find_rows(key)
                    self.index.check_unambiguous(key, rows, table.source)
                    if rows and text not in MISSING_VALUES:
                        rows = self._select_by_sequence(rows, parse_sequence(text, _DECLARED_PROTEIN))
                if not rows:
                    self.unmatched.append(key[:60])
            except InputError as error:
                self.reader.report_errors(InputError(error.cause, source=table.source, line=line, hint=error.hint))
                rows = []
            matches.append(rows)
        self.matched_count += sum(map(bool, matches))
        return matches

    def check_any_matched(self, sources: list[Any]) -> None:
        """Report an error if no row of ``sources`` named a protein."""
        if self.matched_count:
            return
        cause = "the table has no rows"
        hint = ""
        if self.unmatched:
            cause = (
                f"none of its ids ({format_names(self.unmatched, 3)}) is among the proteins' "
                f"({format_names(self.index.ids, 3)})"
            )
            hint = "name the column of ids with `id_column`"
        error = InputError(cause, source=describe_sources(sources), hint=hint)
        self.reader.report_errors(error, suggest_skipping=False)

    def _select_by_sequence(self, rows: list[int], sequence: bytes) -> list[int]:
        differences = [describe_difference(sequence, self.index.sequences[row]) for row in rows]
        if all(differences):
            raise InputError(f"its sequence is not that of {self.index.ids[rows[0]]!r}: {differences[0]}")
        return [row for row, difference in zip(rows, differences, strict=True) if not difference]

    def _find_matching_column(self, table: Table, names: list[str]) -> str | None:
        def count_matches(name: str) -> int:
            return sum(bool(self.index.find_rows(key)) for key in set(table.columns[name]))

        for name in find_columns(names, [*ID_NAMES, *POSSIBLE_ID_NAMES]):
            if any(map(self.index.find_rows, table.columns[name])):
                return name
        if names and self.index.find_rows(names[0]):
            hint = "add a first line that names the columns, such as 'id,class'"
            raise InputError(f"the table has no header: {names[0]!r} is a protein", source=table.source, hint=hint)
        if find_columns(names, ID_NAMES):
            return None
        match_counts = {}
        for name in names:
            is_unique = len(set(table.columns[name])) == len(table.lines)
            if not find_columns([name], LABEL_NAMES) and (name == names[0] or is_unique) and len(names) > 1:
                match_counts[name] = count_matches(name)
        best_count = max(match_counts.values(), default=0)
        candidates = [name for name, count in match_counts.items() if 2 * count > best_count]
        if len(candidates) > 1:
            cause = f"several columns hold the proteins' ids: {format_names(map(repr, candidates))}"
            raise InputError(cause, source=table.source, hint="choose one with `id_column`")
        return next(iter(candidates), None)
