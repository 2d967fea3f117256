"""Compute and store the inputs that some proteins lack. Stored inputs are reused, and no dataset is committed."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foldline.jobs.profiles.makers import InputBatch, InputMaker
from foldline.jobs.profiles.origins import format_row_origin, get_row_origin, plan_origin_record
from foldline.jobs.runner import Runner
from foldline.schemas.alphabets import InputKind
from foldline.schemas.errors import InputError
from foldline.schemas.proteins import Proteins
from foldline.schemas.provenance import Origin
from foldline.schemas.tables import build_segment_table
from foldline.storage.datasets import Dataset, replace_pointers
from foldline.storage.segments import Pointers, Segment, get_segment_section
from foldline.storage.store import Store

MIN_COMMIT_INTERVAL_SECONDS = 10


class StoredInput(NamedTuple):
    """The location of one sequence's input."""

    segment_id: int
    row: int
    has_hits: bool


@dataclass(frozen=True)
class BackfillResult:
    """The result of :func:`backfill_rows`.

    Attributes
    ----------
    dataset : Dataset
        The same version of the dataset, with pointers to the new inputs in its in-memory table.
    computed_count : int
        The number of distinct sequences whose inputs were not stored before.
    errors : mapping
        An error message for each id that failed.
    """

    dataset: Dataset
    computed_count: int = 0
    errors: Mapping[str, str] = field(default_factory=dict)


def backfill_rows(
    store: Store, runner: Runner, dataset: Dataset, maker: InputMaker, masks: Mapping[InputKind, NDArray[np.bool_]]
) -> BackfillResult:
    """Point selected rows at a maker's inputs, computing those that the store lacks.

    Parameters
    ----------
    store : Store
        The dataset's store.
    runner : Runner
        Runs the maker.
    dataset : Dataset
        The proteins.
    maker : InputMaker
        Computes every kind in ``masks``.
    masks : mapping
        For each kind of input, the rows that need it.

    Returns
    -------
    BackfillResult
    """
    rows = np.flatnonzero(np.any(list(masks.values()), axis=0))
    if not len(rows):
        return BackfillResult(dataset)
    sequences = np.empty(len(dataset), object)
    sequences[rows] = store.read_proteins(dataset.take(rows)).sequences()
    stored = {kind: index_stored_inputs(store, kind, maker.origin) for kind in masks}
    missing: set[str] = set()
    for kind, mask in masks.items():
        missing.update(set(sequences[mask]) - stored[kind].keys())
    errors: dict[str, str] = {}
    if missing:
        errors = _compute_and_commit(store, runner, maker, sorted(missing))
        stored = {kind: index_stored_inputs(store, kind, maker.origin) for kind in masks}

    table = dataset.table
    for kind, mask in masks.items():
        pointers = Pointers(*map(np.array, dataset.get_pointers(kind)))
        no_hit_count = 0
        for row in np.flatnonzero(mask):
            stored_input = stored[kind].get(sequences[row])
            if stored_input is not None:
                pointers.segments[row] = stored_input.segment_id
                pointers.rows[row] = stored_input.row
                no_hit_count += not stored_input.has_hits
        if kind == "go" and no_hit_count == len(dataset):
            raise InputError(
                f"no homolog of any protein of {dataset.name} has GO terms",
                hint="the database needs terms in its headers or, for a FASTA file, in FILE.gaf or FILE.go beside it",
            )
        table = replace_pointers(table, kind, pointers)
    errors_by_id = {table["id"][row].as_py(): errors[sequences[row]] for row in rows if sequences[row] in errors}
    return BackfillResult(replace(dataset, table=table), len(missing) - len(errors), errors_by_id)


def index_stored_inputs(store: Store, kind: InputKind, origin: Origin) -> dict[str, StoredInput]:
    """Map each sequence for which ``store`` has the input ``kind`` from ``origin`` to that input."""
    catalog = store.commit_log.read_catalog()
    stored: dict[str, StoredInput] = {}
    for segment_id, entry in catalog[get_segment_section(kind)].items():
        row_origins = {text: get_row_origin(catalog, text) for text in entry.info["origins"]}
        matches = {text: row_origin for text, row_origin in row_origins.items() if row_origin.origin == origin}
        if not matches:
            continue
        table = Segment.from_catalog(store.object_store, catalog, kind, int(segment_id)).read_table()
        columns = zip(table["sequence"].to_pylist(), table["origin"].to_pylist(), strict=True)
        for row, (sequence, text) in enumerate(columns):
            if text in matches:
                stored.setdefault(sequence, StoredInput(int(segment_id), row, matches[text].has_hits))
    return stored


def _compute_and_commit(store: Store, runner: Runner, maker: InputMaker, sequences: Sequence[str]) -> dict[str, str]:
    """Commit inputs periodically, so that an interrupted job resumes. Return the errors by sequence."""
    pending: list[InputBatch] = []
    errors: dict[str, str] = {}
    next_commit_time = 0.0
    try:
        for batch in maker.map_batches(runner, sequences):
            pending.append(batch)
            errors.update(batch.errors)
            start_time = time.monotonic()
            if start_time > next_commit_time:
                batches = pending
                pending = []
                _commit_batches(store, batches)
                # A commit reads the store's digests: keep commits under 5% of the run time.
                commit_seconds = time.monotonic() - start_time
                next_commit_time = start_time + max(MIN_COMMIT_INTERVAL_SECONDS, 20 * commit_seconds)
    finally:
        _commit_batches(store, pending)
    return errors


def _commit_batches(store: Store, batches: Sequence[InputBatch]) -> None:
    changes = []
    for kind in {kind for batch in batches for kind in batch.proteins}:
        proteins = Proteins.concat([part for batch in batches for part in batch.proteins[kind]])
        row_origins = [row_origin for batch in batches for row_origin in batch.origins[kind]]
        texts = {row_origin: format_row_origin(kind, row_origin) for row_origin in set(row_origins)}
        writer = store.create_segment_writer(kind)
        writer.add_rows(build_segment_table(kind, proteins, [texts[row_origin] for row_origin in row_origins]))
        _, segment_changes = writer.finish()
        changes += segment_changes
        changes += [plan_origin_record(kind, row_origin) for row_origin in texts]
    store.commit_log.commit(changes)
