"""Execution of one SELECT statement, in a DuckDB that can read the store's views and nothing else."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from foldline.schemas.errors import FoldlineError, InputError
from foldline.storage.datasets import Dataset
from foldline.storage.sql.dataset_view import POSITION_COLUMN, build_dataset_view
from foldline.storage.sql.view import View
from foldline.storage.sql.views import list_views
from foldline.storage.store import Store

_BATCH_ROWS = 16_384
_UNKNOWN_NAME_HINT = '`foldline query --tables` lists the tables; put a name such as "25pdb" in double quotes'


def run_query(store: Store, sql: str, parameters: Sequence[Any] = ()) -> Iterator[pa.Table]:
    """Run a read-only query.

    Parameters
    ----------
    store : Store
        The store.
    sql : str
        One SELECT statement, in DuckDB's dialect.
    parameters : sequence, optional
        The values of its ``?`` placeholders.

    Yields
    ------
    pyarrow.Table
        The result, in at least one table.
    """
    view_builders = list_views(store)
    lower_sql = sql.lower()
    # SQL ignores case. Of two datasets that differ only in case, the one that the query spells exactly wins.
    sorted_names = sorted(view_builders, key=lambda name: name in sql)
    mentioned_names = {name.lower(): name for name in sorted_names if name.lower() in lower_sql}
    with _open_connection({name: view_builders[name]() for name in mentioned_names.values()}, sql) as connection:
        reader = connection.sql(sql, params=list(parameters) or None).to_arrow_reader(_BATCH_ROWS)
        is_empty = True
        for batch in reader:
            is_empty = False
            yield pa.Table.from_batches([batch])
        if is_empty:
            yield reader.schema.empty_table()


def filter_rows(store: Store, dataset: Dataset, condition: str) -> Dataset:
    """Select proteins by an SQL condition.

    Parameters
    ----------
    store : Store
        The store.
    dataset : Dataset
        The proteins.
    condition : str
        A WHERE clause over the columns of the dataset's table.

    Returns
    -------
    Dataset
        The proteins that satisfy it, in their order.
    """
    sql = f"SELECT {POSITION_COLUMN} FROM proteins WHERE (\n{condition}\n)"
    with _open_connection({"proteins": build_dataset_view(store, dataset, positions=True)}, sql) as connection:
        return dataset.take(np.sort(connection.sql(sql).to_arrow_table()[0]))


@contextmanager
def _open_connection(views: Mapping[str, View], sql: str) -> Iterator[duckdb.DuckDBPyConnection]:
    scan_errors: list[FoldlineError] = []
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
    }
    with (
        tempfile.TemporaryDirectory(prefix="foldline-sql-") as directory,
        duckdb.connect(config={**settings, "temp_directory": os.path.join(directory, "spill")}) as connection,
    ):
        try:
            for name, view in views.items():
                connection.register(name, _ViewDataset(view, scan_errors.append))
            connection.execute("SET enable_progress_bar = false")
            connection.execute("SET enable_external_access = false; SET lock_configuration = true")
            if [statement.type for statement in connection.extract_statements(sql)] != [duckdb.StatementType.SELECT]:
                raise InputError("a query must be one SELECT statement")
            yield connection
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            if scan_errors:
                raise scan_errors[0] from None
            is_unknown_name = isinstance(error, duckdb.CatalogException | duckdb.ParserException)
            cause = str(error).split("\n\nLINE")[0].strip()
            raise InputError(cause, hint=_UNKNOWN_NAME_HINT if is_unknown_name else "") from None


class _ViewDataset(ds.Dataset):  # type: ignore[misc]
    """A view as an Arrow dataset, to which DuckDB pushes down a query's columns and filter."""

    def __init__(self, view: View, report_error: Callable[[FoldlineError], None]) -> None:
        self.view = view
        self.report_error = report_error

    @property
    def schema(self) -> pa.Schema:
        return self.view.schema

    def scanner(self, columns: Sequence[str] | None = None, filter: Any = None) -> "_ViewScanner":
        names = list(columns or self.schema.names)
        schema = pa.schema([self.schema.field(name) for name in names])
        # Arrow does not expose the columns that a filter reads, but its text contains their names.
        filter_text = "" if filter is None else str(filter)
        required_names = [*names, *(name for name in self.schema.names if name in filter_text)]

        def iter_batches() -> Iterator[pa.RecordBatch]:
            try:
                for table in self.view.scan(required_names):
                    matches = table if filter is None else table.filter(filter)
                    yield from matches.select(names).cast(schema).to_batches()
            except FoldlineError as error:  # DuckDB would keep only its text
                self.report_error(error)
                raise

        return _ViewScanner(pa.RecordBatchReader.from_batches(schema, iter_batches()))


class _ViewScanner(ds.Scanner):  # type: ignore[misc]
    def __init__(self, reader: pa.RecordBatchReader) -> None:
        self.reader = reader

    def to_reader(self) -> pa.RecordBatchReader:
        return self.reader
