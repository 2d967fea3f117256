"""Read back what an ingest stored."""


def read_column(workspace, column, dataset="d"):
    """Return a dataset's column by id."""
    table = workspace.store.datasets.open(dataset).table
    return dict(zip(table["id"].to_pylist(), table[column].to_pylist(), strict=True))


def read_inputs(workspace, kind, ids=None, dataset="d"):
    """Return one input of a dataset's proteins, or of those with ``ids``."""
    rows = workspace.store.datasets.open(dataset)
    return workspace.store.read_proteins(rows.select_ids(ids) if ids else rows, kind)
