"""The interface between SQL and the store's tables."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa

Item = TypeVar("Item")

_MAX_READ_THREADS = 8
_READS_PER_THREAD = 4


@dataclass(frozen=True)
class View:
    """A table that SQL can read. ``scan(columns)`` yields tables with at least those columns, from verified files."""

    schema: pa.Schema
    scan: Callable[[Sequence[str]], Iterable[pa.Table]]


def append_constants(table: pa.Table, values: Mapping[str, Any]) -> pa.Table:
    """Return ``table`` with a constant column for each item of ``values``."""
    for name, value in values.items():
        table = table.append_column(name, pa.repeat(value, len(table)))
    return table


def read_concurrently(read: Callable[[Item], pa.Table], items: Sequence[Item]) -> Iterator[pa.Table]:
    """Yield ``read(item)`` for all ``items``, a few at a time, so that no thread outlives a scan that LIMIT stops."""
    thread_count = min(pa.cpu_count(), _MAX_READ_THREADS)
    batch_size = _READS_PER_THREAD * thread_count
    for start in range(0, len(items), batch_size):
        with ThreadPoolExecutor(thread_count) as pool:
            tables = list(pool.map(read, items[start : start + batch_size]))
        yield from tables
