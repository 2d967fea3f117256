"""Parts: the values that were computed for some rows of one segment. Features and predictions are stored as parts.

A part's first two columns are the segment id and the row. Its catalog entry lists its rows, so planning reads no file.
"""

from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from foldline.schemas.tables import arrow_to_numpy, encode_row_ranges
from foldline.storage.commit_log import Catalog, Change, Entry
from foldline.storage.object_store import StoredFile

LOCATION_FIELDS = ("segment", "start", "rows")
"""The fields of a part's entry that locate it: its segment, its first row in the file, and its rows as ranges."""


def describe_parts(
    section: str, file: StoredFile, table: pa.Table, metadata: Mapping[str, Any] | None = None
) -> list[Change]:
    """Build the catalog entries of the parts in one file.

    Parameters
    ----------
    section : str
        The catalog section.
    file : StoredFile
        The file.
    table : pyarrow.Table
        Its content: at least one row, sorted by segment and row.
    metadata : mapping, optional
        Further fields of each entry.

    Returns
    -------
    list of Change
        One for each segment.
    """
    segments = arrow_to_numpy(table.column(0))
    rows = arrow_to_numpy(table.column(1))
    boundaries = [0, *(np.flatnonzero(np.diff(segments)) + 1).tolist(), len(table)]
    changes = []
    for start, stop in pairwise(boundaries):
        info = {"segment": int(segments[start]), "start": start, "rows": encode_row_ranges(rows[start:stop])}
        changes.append(
            Change(section, f"{file.checksum}-{start}", Entry({**info, **(metadata or {})}, {"table": file}))
        )
    return changes


def group_parts_by_segment(catalog: Catalog, section: str) -> dict[int, list[Entry]]:
    """Return the entries of the parts in ``section`` of ``catalog`` by segment id, oldest first."""
    entries_by_segment = defaultdict(list)
    for entry in catalog[section].values():
        entries_by_segment[entry.info["segment"]].append(entry)
    return dict(entries_by_segment)


def count_part_rows(entry: Entry) -> int:
    """Return the number of rows of the part that ``entry`` describes."""
    return sum(stop - start for start, stop in entry.info["rows"])


def is_file_listed(catalog: Catalog, section: str, file: StoredFile) -> bool:
    """Return whether a part in ``section`` of ``catalog`` is still in ``file``."""
    return any(entry.files["table"] == file for entry in catalog[section].values())
