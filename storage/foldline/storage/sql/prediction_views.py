"""The SQL tables ``protein_predictions`` and ``domain_predictions``, over the newest version of each dataset."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldline.schemas.labels import make_unique_names
from foldline.schemas.predictors import COLUMN_ROLE_KEY, DETAIL_ROLE, has_domain_column
from foldline.schemas.proteins import compute_offsets
from foldline.schemas.tables import arrow_to_numpy, numpy_to_arrow
from foldline.storage.dataset_layout import conform_table
from foldline.storage.datasets import Dataset
from foldline.storage.predictions import PredictionPartition, StoredPredictions, list_stored_predictions
from foldline.storage.sql.view import View, append_constants, read_concurrently
from foldline.storage.store import Store

_DOMAINS_COLUMN = "domains"
_KEY_FIELDS = [("dataset", pa.string()), ("version", pa.int64()), ("id", pa.string()), ("model", pa.string())]
_DOMAIN_FIELDS = [(name, pa.int32()) for name in ("domain", "first_residue", "last_residue", "length")]

PartitionReader = Callable[[Dataset, PredictionPartition], pa.Table]


def build_protein_prediction_view(store: Store, references: Sequence[str]) -> View:
    """Build a view with a row for each protein and each model that has predicted it.

    Parameters
    ----------
    store : Store
        The store.
    references : sequence of str
        The dataset versions to include.

    Returns
    -------
    View
        ``dataset``, ``version``, ``id``, ``model``, ``length``, and the output columns of all models.
    """
    models = list_stored_predictions(store)
    fields = [pa.field(*field) for field in [*_KEY_FIELDS, ("length", pa.int32())]]
    output_names = _add_output_fields(fields, [list(model.schema) for model in models])
    schema = pa.schema(fields)

    def scan(columns: Sequence[str]) -> Iterator[pa.Table]:
        for model, names in zip(models, output_names, strict=True):
            selected_names = {name: column for name, column in names.items() if column in columns}
            yield from _scan_model(store, references, model, partial(_read_proteins, selected_names), schema, columns)

    return View(schema, scan)


def build_domain_prediction_view(store: Store, references: Sequence[str]) -> View:
    """Build a view with a row for each predicted domain.

    Parameters
    ----------
    store : Store
        The store.
    references : sequence of str
        The dataset versions to include.

    Returns
    -------
    View
        ``dataset``, ``version``, ``id``, ``model``, ``domain`` (its number in the protein, from 1), ``first_residue``,
        ``last_residue``, ``length`` (of all its ranges), and the fields of the models' ``domains`` column.
    """
    models = [model for model in list_stored_predictions(store) if has_domain_column(model.schema)]
    fields = [pa.field(*field) for field in [*_KEY_FIELDS, *_DOMAIN_FIELDS]]
    domain_fields = [list(model.schema.field(_DOMAINS_COLUMN).type.value_type) for model in models]
    output_names = _add_output_fields(fields, domain_fields)
    schema = pa.schema(fields)

    def scan(columns: Sequence[str]) -> Iterator[pa.Table]:
        for model, names in zip(models, output_names, strict=True):
            yield from _scan_model(store, references, model, partial(_read_domains, names), schema, columns)

    return View(schema, scan)


def _add_output_fields(fields: list[pa.Field], model_fields: Sequence[Sequence[pa.Field]]) -> list[dict[str, str]]:
    """Append the models' outputs to ``fields``, and return for each model the column that shows each output.

    Outputs with equal names and types share a column. Any other name that is taken gets a prefix.
    """
    columns_by_output: dict[tuple[str, pa.DataType], str] = {}
    names_by_model = []
    for outputs in model_fields:
        names = {}
        for output in outputs:
            if (output.metadata or {}).get(COLUMN_ROLE_KEY) == DETAIL_ROLE:
                continue
            if (output.name, output.type) not in columns_by_output:
                (column,) = make_unique_names([output.name], [field.name for field in fields], "predicted_")
                columns_by_output[output.name, output.type] = column
                fields.append(pa.field(column, output.type))
            names[output.name] = columns_by_output[output.name, output.type]
        names_by_model.append(names)
    return names_by_model


def _scan_model(
    store: Store,
    references: Sequence[str],
    model: StoredPredictions,
    read_partition: PartitionReader,
    schema: pa.Schema,
    columns: Sequence[str],
) -> Iterator[pa.Table]:
    selected_schema = pa.schema([field for field in schema if field.name in columns])
    for dataset in map(store.datasets.open, references):
        constants = {"dataset": dataset.name, "version": dataset.version, "model": model.model}
        partitions = [partition for partition in model.plan_partitions(dataset) if partition.parts]
        for table in read_concurrently(partial(read_partition, dataset), partitions):
            yield conform_table(append_constants(table, constants), selected_schema)


def _read_proteins(names: dict[str, str], dataset: Dataset, partition: PredictionPartition) -> pa.Table:
    positions, outputs = partition.read_available(list(names))
    table = dataset.table.select(["id", "length"]).take(numpy_to_arrow(positions))
    for name, column in names.items():
        table = table.append_column(column, outputs[name])
    return table


def _read_domains(names: dict[str, str], dataset: Dataset, partition: PredictionPartition) -> pa.Table:
    positions, outputs = partition.read_available([_DOMAINS_COLUMN])
    domain_counts = arrow_to_numpy(pc.list_value_length(outputs[_DOMAINS_COLUMN]))
    domains = pc.list_flatten(outputs[_DOMAINS_COLUMN])
    owners = np.repeat(np.arange(len(positions)), domain_counts)
    ranges = pc.struct_field(domains, "ranges")
    range_offsets = compute_offsets(arrow_to_numpy(pc.list_value_length(ranges)))
    starts = arrow_to_numpy(pc.struct_field(pc.list_flatten(ranges), "start"))
    ends = arrow_to_numpy(pc.struct_field(pc.list_flatten(ranges), "end"))
    columns = {
        "id": dataset.table["id"].take(numpy_to_arrow(positions[owners])),
        "domain": np.arange(len(owners)) - compute_offsets(domain_counts)[owners] + 1,
        "first_residue": starts[range_offsets[:-1]],
        "last_residue": ends[range_offsets[1:] - 1],
        "length": np.diff(compute_offsets(ends - starts + 1)[range_offsets]),
    }
    return pa.table({**columns, **{column: pc.struct_field(domains, [name]) for name, column in names.items()}})
