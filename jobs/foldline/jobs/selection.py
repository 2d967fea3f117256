"""Selection of a dataset's proteins and labels, and the table of its sequences."""

import logging
from collections.abc import Iterable, Sequence

import pyarrow as pa

from foldline.schemas.labels import make_unique_names
from foldline.storage.datasets import Dataset
from foldline.storage.store import Store

logger = logging.getLogger("foldline")


def list_names(names: str | Iterable[str]) -> list[str]:
    """Return ``names`` as a list. A string is one name."""
    return [names] if isinstance(names, str) else list(names)


def select_proteins(store: Store, dataset: Dataset, ids: Iterable[str] | None, where: str | None) -> Dataset:
    """Select some of a dataset's proteins.

    Parameters
    ----------
    store : Store
        The store.
    dataset : Dataset
        The whole dataset.
    ids : iterable of str or None
        The proteins to keep, in this order. None keeps all.
    where : str or None
        An SQL condition on the columns of the dataset's table.

    Returns
    -------
    Dataset
    """
    selection = dataset if ids is None else dataset.select_ids(list_names(ids))
    if where is None:
        return selection
    from foldline.storage.sql.engine import filter_rows

    if ids is None:
        return filter_rows(store, dataset, where)
    # The condition sees the whole dataset, which decides whether a label is a number.
    matching_ids = set(filter_rows(store, dataset, where).table["id"].to_pylist())
    return selection.take([row for row, id in enumerate(selection.table["id"].to_pylist()) if id in matching_ids])


def select_labels(dataset: Dataset, labels: Sequence[str], other_columns: Iterable[str]) -> dict[str, pa.ChunkedArray]:
    """Get labels for a table, under names that none of its other columns has.

    Parameters
    ----------
    dataset : Dataset
        The proteins.
    labels : sequence of str
        The labels.
    other_columns : iterable of str
        The table's other columns. A label with one of their names gets the prefix ``label_``.

    Returns
    -------
    dict
        Each label's strings, by column name.
    """
    labels = list(dict.fromkeys(labels))
    columns = {}
    for label, name in zip(labels, make_unique_names(labels, other_columns if labels else (), "label_"), strict=True):
        columns[name] = dataset.get_label(label)
        if name != label:
            logger.warning("The label %r is written as %r, because another column has its name", label, name)
    return columns


def build_protein_table(
    store: Store, dataset: Dataset, labels: dict[str, pa.ChunkedArray], with_sequences: bool
) -> pa.Table:
    """Build a table of proteins.

    Parameters
    ----------
    store : Store
        The store.
    dataset : Dataset
        The proteins.
    labels : dict
        From :func:`select_labels`.
    with_sequences : bool
        Read the sequences.

    Returns
    -------
    pyarrow.Table
        ``id``, ``description``, ``length``, ``sequence`` if requested, and the labels.
    """
    columns = {name: dataset.table[name] for name in ("id", "description", "length")}
    if with_sequences:
        columns["sequence"] = pa.array(store.read_proteins(dataset).sequences(), pa.large_string())
    return pa.table({**columns, **labels})
