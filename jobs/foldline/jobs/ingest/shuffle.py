"""Exchange of rows between the tasks of an ingest: temporary tables in the store, and a Dask DataFrame shuffle."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import call
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from foldline.jobs.runner import Runner
from foldline.schemas.tables import arrow_to_numpy, numpy_to_arrow
from foldline.storage.object_store import STAGING_DIRECTORY, ObjectStore, StoredFile

Result = TypeVar("Result")

PARTITION_COLUMN = "partition"
PARTITION_ROWS = 500_000
"""The target size of a shuffle's partitions, and the most rows that a cluster's driver regroups by itself."""
LOCAL_PARTITION_COUNT = 4
"""Without a cluster, this many partitions are regrouped in memory, which saves the import of Dask."""

_MAX_INLINE_BYTES = 256_000


@dataclass(frozen=True, eq=False)
class TemporaryTable:
    """A table that any worker can read: a file in the store's staging directory or, if small, its bytes."""

    object_store: ObjectStore
    content: StoredFile | bytes
    row_count: int

    @classmethod
    def create(cls, object_store: ObjectStore, table: pa.Table) -> "TemporaryTable":
        """Write ``table`` through ``object_store``, whose staging scope deletes it."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        data = sink.getvalue()
        if len(data) <= _MAX_INLINE_BYTES:
            return cls(object_store, data.to_pybytes(), len(table))
        return cls(object_store, object_store.stage_bytes(data, STAGING_DIRECTORY, ".arrow", sync=False), len(table))

    def read(self) -> pa.Table:
        """Read the table."""
        data = self.content if isinstance(self.content, bytes) else self.object_store.read_verified(self.content)
        return pa.ipc.open_stream(data).read_all()


@dataclass(frozen=True, eq=False)
class TableSource:
    """A picklable function that reads a table, and the table's number of rows."""

    read: Callable[[], pa.Table]
    row_count: int
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> str:
        return self.token  # otherwise Dask pickles each source to name its task


def run_tasks(runner: Runner, tasks: Sequence[Callable[[], Result]], title: str) -> list[Result]:
    """Return the results of ``tasks``, run on ``runner`` under ``title``. A single task runs in this process."""
    if len(tasks) <= 1:
        return [task() for task in tasks]
    return list(runner.map(call, tasks, title=title))


def shuffle_tables(
    runner: Runner,
    sources: Sequence[TableSource],
    schema: pa.Schema,
    reducers: Sequence[Callable[[pa.Table], Result]],
    title: str,
) -> list[Result]:
    """Regroup rows by partition, and apply a function to each partition.

    Parameters
    ----------
    runner : Runner
        Where the tasks run.
    sources : sequence of TableSource
        Tables with the columns of ``schema`` and ``PARTITION_COLUMN``, an int32 index into ``reducers``.
    schema : pyarrow.Schema
        The columns that the reducers receive. Numeric ones have no nulls.
    reducers : sequence of callable
        One picklable function for each partition. It receives the partition's rows, possibly none, in any order.
    title : str
        The title of the progress report.

    Returns
    -------
    list
        The result of each reducer.
    """
    sources = [source for source in sources if source.row_count]
    max_rows = PARTITION_ROWS * (LOCAL_PARTITION_COUNT if runner.client is None else 1)
    if len(reducers) > 1 and sum(source.row_count for source in sources) > max_rows:
        with runner.progress(title, None):
            return _shuffle_with_dask(runner, sources, schema, reducers)
    if not sources:
        return run_tasks(runner, [partial(reducer, schema.empty_table()) for reducer in reducers], title)
    table = pa.concat_tables([source.read() for source in sources])
    partitions = arrow_to_numpy(table[PARTITION_COLUMN])
    table = table.select(schema.names)
    if len(reducers) == 1:
        return [reducers[0](table)]
    order = np.argsort(partitions, kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(partitions, minlength=len(reducers)))[:-1])
    tables = [table.take(numpy_to_arrow(rows)) for rows in groups]
    return run_tasks(runner, [partial(reducer, rows) for reducer, rows in zip(reducers, tables, strict=True)], title)


def _shuffle_with_dask(
    runner: Runner, sources: Sequence[TableSource], schema: pa.Schema, reducers: Sequence[Callable[[pa.Table], Result]]
) -> list[Result]:
    import dask
    import dask.dataframe as dd

    full_schema = schema.append(pa.field(PARTITION_COLUMN, pa.int32()))
    meta = _convert_to_pandas(full_schema.empty_table())
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_map(_read_frame, sources, args=[full_schema.names], meta=meta, enforce_metadata=False)
        # Explicit divisions put partition i in output i, with no sampling pass.
        frame = frame.set_index(
            PARTITION_COLUMN,
            divisions=list(range(len(reducers) + 1)),
            shuffle_method="disk" if runner.client is None else "p2p",
        )
        reduce_frame = dask.delayed(_reduce_frame, pure=False)
        tasks = [
            reduce_frame(partition, schema, reducer)
            for partition, reducer in zip(frame.to_delayed(), reducers, strict=True)
        ]
        with runner.open_scheduler() as scheduler:
            return list(dask.compute(*tasks, scheduler=scheduler))


def _read_frame(source: TableSource, names: Sequence[str]) -> Any:
    return _convert_to_pandas(source.read().select(names))


def _convert_to_pandas(table: pa.Table) -> Any:
    import pandas as pd

    return table.to_pandas(types_mapper=lambda item: None if pa.types.is_integer(item) else pd.ArrowDtype(item))


def _reduce_frame(frame: Any, schema: pa.Schema, reducer: Callable[[pa.Table], Result]) -> Result:
    return reducer(pa.Table.from_pandas(frame, schema, preserve_index=False, nthreads=1).replace_schema_metadata())
