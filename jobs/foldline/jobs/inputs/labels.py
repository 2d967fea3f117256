"""Join tables of labels to proteins."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from foldline.formats.io.documents import iter_documents
from foldline.formats.tables import CLUSTER_COLUMNS, TABLE_SUFFIXES, Table, convert_to_table
from foldline.jobs.inputs.label_values import check_label_names, normalize_labels, rename_reserved_labels
from foldline.jobs.inputs.protein_index import ProteinIndex
from foldline.jobs.inputs.reader import InputReader, is_file_source
from foldline.jobs.inputs.table_join import KeyColumns, TableJoin
from foldline.schemas.errors import InputError
from foldline.schemas.labels import labels_are_equal

_LABEL_SUFFIXES = (*TABLE_SUFFIXES, ".clstr")


class _Batch(NamedTuple):
    source: str
    matches: Sequence[list[int]]
    columns: Mapping[str, Sequence[str]]
    lines: Sequence[int]


class LabelColumns:
    """The labels of one ingest. An empty cell sets nothing, and two values for one protein are an error.

    Parameters
    ----------
    reader : InputReader
        Gives the options, and receives the errors.
    index : ProteinIndex
        The proteins.
    columns : mapping of str to list, optional
        The labels that came with the sequences, by row of ``index``.

    Attributes
    ----------
    columns : dict of str to list
        Each label's value by row of ``index``, or None.
    """

    def __init__(
        self, reader: InputReader, index: ProteinIndex, columns: Mapping[str, list[str | None]] | None = None
    ) -> None:
        self.reader = reader
        self.index = index
        self.columns = dict(columns or {})
        self._batches: list[_Batch] = []

    def join_tables(self, sources: list[Any]) -> list[str]:
        """Read tables of labels, and cluster files.

        Parameters
        ----------
        sources : list
            Paths, URLs, mappings and DataFrames.

        Returns
        -------
        list of str
            The keys that name no protein.
        """
        join = TableJoin(self.reader, self.index)
        for table, keys, matches in self._iter_matches(join, sources):
            columns = table.get_other_columns(*keys)
            if not columns:
                cause = f"its only column is {keys.id or keys.sequence!r}, so it holds no labels"
                raise InputError(cause, source=table.source)
            if list(table.columns) != CLUSTER_COLUMNS:  # a cluster is named by an id, which may be NA
                columns = normalize_labels(columns, self.reader.notices)
            self.add_cells(table.source, matches, columns, table.lines)
        join.check_any_matched(sources)
        return join.unmatched

    def add_cells(
        self, source: str, matches: Sequence[list[int]], columns: Mapping[str, list[str]], lines: Sequence[int]
    ) -> None:
        """Give a table's cells to the proteins.

        Parameters
        ----------
        source : str
            The table's name in messages.
        matches : sequence of list of int
            For each row of the table, the rows of the index that it describes.
        columns : mapping of str to list of str
            The cells by label.
        lines : sequence of int
            Each row's line number.
        """
        columns = rename_reserved_labels(columns, self.reader.renamed_labels)
        check_label_names(columns, self.columns, source)
        self._batches.append(_Batch(source, matches, columns, lines))
        for name, cells in columns.items():
            if name not in self.columns:
                self.columns[name] = [None] * len(self.index)
            values = self.columns[name]
            for rows, cell, line in zip(matches, cells, lines, strict=True):
                for row in rows if cell else ():
                    value = values[row]
                    if value is None:
                        values[row] = cell
                    elif value != cell and not labels_are_equal(value, cell):
                        cause = f"{name} is {cell!r:.60} here, but {value!r:.60} for the same protein"
                        error = InputError(f"{cause} {self._locate_value(name, row)}", source=source, line=line)
                        self.reader.report_errors(error, suggest_skipping=False)

    def _iter_matches(self, join: TableJoin, sources: list[Any]) -> Iterator[tuple[Table, KeyColumns, list[list[int]]]]:
        for source in sources:
            if not is_file_source(source):
                yield from join.iter_matches(convert_to_table(source, "label"))
                continue
            for document in iter_documents(source):
                if document.is_member and document.suffix not in _LABEL_SUFFIXES:
                    self.reader.ignored_files.append(document.source)
                else:
                    yield from join.iter_document_matches(document)

    def _locate_value(self, name: str, row: int) -> str:
        """Say where a protein's value came from. This is a linear search, so it is made only for a fatal error."""
        if self.reader.skip_invalid:
            return "earlier"
        for batch in self._batches:
            for rows, cell, line in zip(batch.matches, batch.columns.get(name, ()), batch.lines, strict=False):
                if row in rows and cell == self.columns[name][row]:
                    return f"in {batch.source}, line {line}"
        return "in its sequence file"
