"""The tables that SQL can read, and those among them that come from the catalog and from runs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from foldline.schemas.labels import parse_numeric_label
from foldline.storage.commit_log import Catalog, Entry
from foldline.storage.dataset_layout import conform_table
from foldline.storage.datasets import DATASETS_SECTION
from foldline.storage.features import EXTRACTORS_SECTION
from foldline.storage.models import CURRENT_SECTION, MODELS_SECTION
from foldline.storage.parquet import read_table
from foldline.storage.runs import RUNS_SECTION
from foldline.storage.sql.dataset_view import build_dataset_view
from foldline.storage.sql.prediction_views import build_domain_prediction_view, build_protein_prediction_view
from foldline.storage.sql.view import View, append_constants
from foldline.storage.store import Store

_COLUMN_TYPES = {
    **dict.fromkeys(["version", "proteins", "residues", "width", "n", "repeat", "fold"], pa.int64()),
    **dict.fromkeys(["accuracy", "mcc", "score", "confidence", "number"], pa.float64()),
    **dict.fromkeys(["label_number", "predicted_number"], pa.float64()),
    "labels": pa.list_(pa.string()),
    "current": pa.bool_(),
}


def _build_schema(names: str) -> pa.Schema:
    return pa.schema([(name, _COLUMN_TYPES.get(name, pa.string())) for name in names.split()])


_DATASETS_SCHEMA = _build_schema("name version proteins residues labels created user")
_LABELS_SCHEMA = _build_schema("dataset version id label value number")
_EXTRACTORS_SCHEMA = _build_schema("key spec family version input width")
_RUNS_SCHEMA = _build_schema("id kind dataset target recipe cv n accuracy mcc created user task metric score")
_MODELS_SCHEMA = _build_schema("name version current dataset target recipe n accuracy created user task metric score")
_PREDICTIONS_SCHEMA = _build_schema("run id repeat fold label predicted confidence label_number predicted_number")


def list_views(store: Store) -> dict[str, Callable[[], View]]:
    """List the tables of a store.

    Parameters
    ----------
    store : Store
        The store.

    Returns
    -------
    dict
        A function that builds each view, by name. A dataset is ``NAME@VERSION``, and its newest version also ``NAME``.
    """
    catalog = store.commit_log.read_catalog()
    newest_references = {entry.info["name"]: reference for reference, entry in catalog[DATASETS_SECTION].items()}
    references = list(newest_references.values())
    views: dict[str, Callable[[], View]] = {
        "datasets": partial(_build_entry_view, catalog[DATASETS_SECTION], _DATASETS_SCHEMA),
        "labels": partial(_build_label_view, store, references),
        "extractors": partial(_build_entry_view, catalog[EXTRACTORS_SECTION], _EXTRACTORS_SCHEMA),
        "runs": partial(_build_entry_view, catalog[RUNS_SECTION], _RUNS_SCHEMA),
        "predictions": partial(_build_run_prediction_view, store, catalog),
        "models": partial(_build_model_view, catalog),
        "protein_predictions": partial(build_protein_prediction_view, store, references),
        "domain_predictions": partial(build_domain_prediction_view, store, references),
    }
    reserved_names = set(views)
    for name, reference in [*newest_references.items(), *((key, key) for key in catalog[DATASETS_SECTION])]:
        if name.lower() not in reserved_names:
            views[name] = partial(_open_dataset_view, store, reference)
    return views


def _open_dataset_view(store: Store, reference: str) -> View:
    return build_dataset_view(store, store.datasets.open(reference))


def _build_row_view(rows: Iterable[dict[str, Any]], schema: pa.Schema) -> View:
    table = pa.Table.from_pylist(list(rows), schema)
    return View(schema, lambda columns: [table])


def _build_entry_view(entries: Mapping[str, Entry], schema: pa.Schema) -> View:
    return _build_row_view(({"key": key, **entry.info} for key, entry in entries.items()), schema)


def _build_model_view(catalog: Catalog) -> View:
    current_versions = {name: entry.info["version"] for name, entry in catalog[CURRENT_SECTION].items()}
    rows = [
        {**entry.info, "current": current_versions.get(entry.info["name"]) == entry.info["version"]}
        for entry in catalog[MODELS_SECTION].values()
    ]
    return _build_row_view(rows, _MODELS_SCHEMA)


def _build_label_view(store: Store, references: Sequence[str]) -> View:
    def scan(columns: Sequence[str]) -> Iterator[pa.Table]:
        for dataset in map(store.datasets.open, references):
            for label in dataset.labels:
                table = pa.table({"id": dataset.table["id"], "value": dataset.get_label(label)}).drop_null()
                numbers = parse_numeric_label(table["value"]) if "number" in columns else None
                if numbers is not None:
                    table = table.append_column("number", numbers.cast(pa.float64(), safe=False))
                table = append_constants(table, {"dataset": dataset.name, "version": dataset.version, "label": label})
                yield conform_table(table, _LABELS_SCHEMA)

    return View(_LABELS_SCHEMA, scan)


def _build_run_prediction_view(store: Store, catalog: Catalog) -> View:
    def scan(columns: Sequence[str]) -> Iterator[pa.Table]:
        for entry in catalog[RUNS_SECTION].values():
            if "predictions" not in entry.files:
                continue
            table = read_table(store.object_store, entry.files["predictions"])
            for name in {"label", "predicted"}.intersection(table.column_names):
                if pa.types.is_floating(table[name].type) or pa.types.is_integer(table[name].type):
                    table = table.append_column(f"{name}_number", table[name])
                elif pa.types.is_list(table[name].type):  # a number for each residue
                    text = pc.binary_join(table[name].cast(pa.list_(pa.string())), ";")
                    table = table.set_column(table.column_names.index(name), name, text)
            yield conform_table(table, _PREDICTIONS_SCHEMA)

    return View(_PREDICTIONS_SCHEMA, scan)
