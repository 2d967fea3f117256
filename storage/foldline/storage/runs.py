"""Runs: evaluations and rankings, each stored as JSON metadata and a few Parquet tables."""

import json
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from foldline.schemas.errors import InputError, NotFoundError, format_names
from foldline.storage.commit_log import Catalog, Change, Entry, make_audit_fields
from foldline.storage.object_store import ObjectStore, StoredFile
from foldline.storage.parquet import read_table, stage_table
from foldline.storage.store import Store

RUNS_SECTION = "runs"
CATALOG_FIELDS = (
    *("id", "kind", "created", "user", "dataset", "target", "recipe", "features", "cv", "protocol", "optimistic"),
    *("n", "accuracy", "accuracy_interval", "balanced_accuracy", "mcc", "f1", "auc", "method", "top", "seconds"),
    *("task", "metric", "score", "score_interval", "model"),
)
"""The metadata that is copied into the catalog, which every command reads."""
SUMMARY_TABLES = ("per_class", "confusion", "top_k", "families", "rules")
"""The small tables that :meth:`Run.summary` includes."""

_DETAILS_ROLE = "details"


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The result of an evaluation or a ranking. ``run[key]`` is ``run.info[key]``.

    Attributes
    ----------
    info : mapping
        Its metadata and metrics, such as ``score``, ``n`` and ``protocol``.
    tables : mapping of str to pandas.DataFrame
        Its tables, such as ``predictions``.
    """

    info: Mapping[str, Any]
    tables: Mapping[str, Any] = field(default_factory=dict)

    def __getitem__(self, key: str) -> Any:
        return self.info[key]

    def __repr__(self) -> str:
        metric_keys = ["accuracy"] if "accuracy" in self.info else ["metric", "score"]
        fields = [f"{key}={self.info[key]!r}" for key in ("id", "dataset", "cv", *metric_keys) if key in self.info]
        return f"Run({', '.join(fields)}, tables={list(self.tables)})"

    @property
    def id(self) -> str:
        """The run's id in its store."""
        return str(self.info["id"])

    @property
    def accuracy(self) -> float:
        """The accuracy of a classification, from 0 to 1."""
        return float(self.info["accuracy"])

    @property
    def confusion(self) -> Any:
        """A DataFrame of counts, with a row for each true class and a column for each predicted class."""
        classes = self.info["classes"]
        matrix = self.tables["confusion"].pivot(index="label", columns="predicted", values="count")
        return matrix.reindex(index=classes, columns=classes).fillna(0).astype(int)

    def summary(self) -> dict[str, Any]:
        """Return the metadata and the small tables as one JSON object."""
        names = [name for name in SUMMARY_TABLES if name in self.tables]
        if self.info.get("kind") == "rank":
            names.append("ranking")
        return {**self.info, **{name: json.loads(self.tables[name].to_json(orient="records")) for name in names}}


class _LazyTables(Mapping[str, Any]):
    """A stored run's tables, each read on first use."""

    def __init__(self, object_store: ObjectStore, files: Mapping[str, StoredFile]) -> None:
        self._object_store = object_store
        self._files = files
        self._frames: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._frames:
            table = read_table(self._object_store, self._files[name])
            self._frames[name] = table.remove_column(0).to_pandas()
        return self._frames[name]

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


class RunRepository:
    """The runs of a store. A run's reference is its id, a unique prefix of it, ``last`` or ``last~N``.

    Parameters
    ----------
    store : Store
        The store.
    """

    def __init__(self, store: Store) -> None:
        self.object_store = store.object_store
        self.commit_log = store.commit_log

    def save_run(self, run: Run) -> Run:
        """Commit ``run``, and return it with its id."""
        run_id = "r" + secrets.token_hex(5)  # the letter keeps spreadsheets from reading an id as a number
        details = json.dumps({"id": run_id, **make_audit_fields(), **run.info}, allow_nan=False)
        details_directory = f"{RUNS_SECTION}/{_DETAILS_ROLE}"
        files = {_DETAILS_ROLE: self.object_store.stage_bytes(details.encode(), details_directory, ".json")}
        for name, frame in run.tables.items():
            table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
            table = table.add_column(0, "run", pa.repeat(run_id, len(table)).cast(pa.string()))
            files[name] = stage_table(self.object_store, table, f"{RUNS_SECTION}/{name}")
        info = json.loads(details)
        entry = Entry({key: info[key] for key in CATALOG_FIELDS if key in info}, files)
        self.commit_log.commit([Change(RUNS_SECTION, run_id, entry)])
        return Run(info, run.tables)

    def list_runs(self) -> list[Mapping[str, Any]]:
        """Return the ``CATALOG_FIELDS`` of every run, oldest first."""
        return [entry.info for entry in self.commit_log.read_catalog()[RUNS_SECTION].values()]

    def open_run(self, reference: str) -> Run:
        """Read the run that ``reference`` names."""
        catalog = self.commit_log.read_catalog()
        files = dict(catalog[RUNS_SECTION][_resolve_reference(catalog, reference)].files)
        info = json.loads(self.object_store.read_verified(files.pop(_DETAILS_ROLE)))
        return Run(info, _LazyTables(self.object_store, files))

    def remove_runs(self, references: Sequence[str]) -> list[str]:
        """Remove all of the runs that ``references`` name, or none if one is unknown, and return their ids."""
        catalog = self.commit_log.read_catalog()
        run_ids = list(dict.fromkeys(_resolve_reference(catalog, reference) for reference in references))
        self.commit_log.commit([Change(RUNS_SECTION, run_id, None) for run_id in run_ids])
        return run_ids


def _resolve_reference(catalog: Catalog, reference: str) -> str:
    run_ids = list(catalog[RUNS_SECTION])
    relative_match = re.fullmatch(r"last(?:~([0-9]{1,9}))?", reference)
    if relative_match:
        offset = int(relative_match[1] or 0)
        matches = run_ids[::-1][offset : offset + 1]
    else:
        matches = [run_id for run_id in run_ids if reference and run_id.startswith(reference)]
    if not matches:
        raise NotFoundError.from_choices("run", reference, run_ids)
    if len(matches) > 1:
        raise InputError(f"{reference!r} is a prefix of several run ids: {format_names(matches)}")
    return matches[0]
