"""Tables that list datasets, feature families, SQL tables and query results."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from foldline.schemas.errors import InputError
from foldline.schemas.options.store import QueryOptions

if TYPE_CHECKING:
    import pandas as pd

    from foldline.storage.store import Store

_DASK_PARTITION_ROWS = 100_000


def list_datasets(store: "Store", all_versions: bool) -> "pd.DataFrame":
    """Return a row for the newest version of each dataset in ``store``, or with ``all_versions`` for every version."""
    import pandas as pd

    columns = ["name", "version", "proteins", "residues", "labels", "inputs", "created", "user"]
    rows = [
        {**entry.info, "labels": ",".join(entry.info["labels"]), "inputs": ",".join(entry.info["inputs"])}
        for entry in store.datasets.list_versions()
    ]
    frame = pd.DataFrame(rows, columns=columns).sort_values(["name", "version"])
    return (frame if all_versions else frame.drop_duplicates("name", keep="last")).reset_index(drop=True)


def list_proteins(
    store: "Store", reference: str, ids: Iterable[str] | None, where: str | None, with_sequences: bool
) -> "pd.DataFrame":
    """Return a row for each protein of the dataset ``reference`` that ``ids`` and ``where`` select."""
    from foldline.jobs.selection import build_protein_table, select_labels, select_proteins

    dataset = select_proteins(store, store.datasets.open(reference), ids, where)
    labels = select_labels(dataset, dataset.labels, ["sequence"] if with_sequences else [])
    frame: pd.DataFrame = build_protein_table(store, dataset, labels, with_sequences).to_pandas()
    return frame


def list_families() -> "pd.DataFrame":
    """Return a row for each installed feature family."""
    import pandas as pd

    from foldline.features.registry import iter_families

    rows = [
        {
            "name": family.name,
            "size": None if family.load or family.vocabulary else len(family.bind().columns),
            "input": family.input,
            "parameters": " ".join(f"{name}={parameter.default}" for name, parameter in family.parameters.items()),
            "summary": family.summary,
        }
        for family in iter_families()
    ]
    return pd.DataFrame(rows).astype({"size": "Int64"})


def list_sql_tables(store: "Store") -> "pd.DataFrame":
    """Return a row for each SQL table of ``store``, with its columns."""
    import pandas as pd

    from foldline.storage.sql.views import list_views

    rows = [(name, build_view().schema.names) for name, build_view in list_views(store).items() if "@" not in name]
    return pd.DataFrame(rows, columns=["table", "columns"])


def query_store(store: "Store", options: QueryOptions) -> Any:
    """Run the query that ``options`` describe on ``store``, and return or write its result."""
    import pyarrow as pa

    from foldline.formats.table_output import write_tables
    from foldline.storage.sql.engine import run_query

    if options.sql is None:
        raise InputError("give a SELECT statement, or `tables`")
    tables = run_query(store, options.sql, () if options.parameters is None else options.parameters)
    if options.output is not None:
        return write_tables(tables, options.output)
    table = pa.concat_tables(tables)
    if options.form == "arrow":
        return table
    if options.form == "pandas":
        return table.to_pandas()
    import dask
    import dask.dataframe as dd

    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(table.to_pandas(), chunksize=_DASK_PARTITION_ROWS)
