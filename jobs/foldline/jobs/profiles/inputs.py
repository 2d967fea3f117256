"""Decide which proteins of a dataset need which inputs, and how to compute them."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypedDict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from foldline.jobs.profiles.backfill import BackfillResult, backfill_rows, index_stored_inputs
from foldline.jobs.profiles.database_search import DatabaseSearch
from foldline.jobs.profiles.databases import Database
from foldline.jobs.profiles.makers import INPUT_DESCRIPTIONS, SEARCHED_KINDS
from foldline.jobs.profiles.origins import format_row_origin, get_row_origin, list_input_origins, read_row_origins
from foldline.jobs.profiles.secondary_structure import SecondaryStructureMaker, backfill_with_embeddings
from foldline.jobs.runner import Runner
from foldline.schemas.alphabets import InputKind
from foldline.schemas.errors import InputError, NotFoundError, format_names
from foldline.schemas.families import Extractor
from foldline.schemas.options.base import PathLike
from foldline.schemas.options.profile import ProfileOptions
from foldline.schemas.provenance import Origin, SearchProvenance
from foldline.search.process import ProgramError
from foldline.storage.datasets import Dataset, replace_pointers
from foldline.storage.segments import NO_SEGMENT, Pointers, get_segment_section
from foldline.storage.store import Store

RowMasks = Mapping[InputKind, NDArray[np.bool_]]

logger = logging.getLogger("foldline")


class ProfileSummary(TypedDict):
    """The result of ``profile``."""

    dataset: str
    """The reference of the version that has the inputs."""
    proteins: int
    computed: int
    """The number of distinct sequences whose inputs were not stored before."""
    origins: dict[str, dict[str, int]]
    """For each kind of input, the number of proteins of each origin."""


def profile_dataset(store: Store, runner: Runner, options: ProfileOptions) -> ProfileSummary:
    """Compute inputs for every protein of a dataset, and commit a version that has them.

    Parameters
    ----------
    store : Store
        The dataset's store.
    runner : Runner
        Runs the searches and predictions.
    options : ProfileOptions
        The dataset, the kinds of input and the search parameters.

    Returns
    -------
    ProfileSummary
    """
    names = ",".join(options.make).lower().replace(",", " ").split()
    for name in names or [""]:
        if name not in INPUT_DESCRIPTIONS:
            raise NotFoundError.from_choices("input to make named", name, INPUT_DESCRIPTIONS)
    dataset = store.datasets.open(options.dataset)
    if dataset.version != store.datasets.get_entry(dataset.name).info["version"]:
        raise InputError(f"{dataset.reference} is an old version, which cannot change", hint="leave out the @")

    steps: list[tuple[DatabaseSearch | SecondaryStructureMaker, RowMasks]] = []
    searched_kinds = [kind for kind in SEARCHED_KINDS if kind in names]
    if searched_kinds:
        search = _configure_search(store, dataset, searched_kinds, options)
        masks = {kind: _find_outdated_rows(store, dataset, kind, search) | options.replace for kind in searched_kinds}
        steps.append((search, masks))
    if "ss" in names:
        steps.append((SecondaryStructureMaker(), {"ss": _find_missing_rows(dataset, "ss") | options.replace}))
    computed_count = 0
    for maker, row_masks in steps:
        result = backfill_rows(store, runner, dataset, maker, row_masks)
        if any(mask.any() for mask in row_masks.values()):
            result = replace(result, dataset=_commit_pointers(store, result.dataset, row_masks))
        _report_result(store, result, row_masks)
        dataset = result.dataset
        computed_count = max(computed_count, result.computed_count)

    origins: dict[str, dict[str, int]] = {}
    for kind in INPUT_DESCRIPTIONS:
        if kind in names:
            counts = Counter(read_row_origins(store, dataset, kind))
            origins[kind] = {format_row_origin(kind, row_origin): count for row_origin, count in counts.most_common()}
    return ProfileSummary(dataset=dataset.reference, proteins=len(dataset), computed=computed_count, origins=origins)


def backfill_inputs(
    store: Store,
    runner: Runner,
    dataset: Dataset,
    kinds: Iterable[InputKind],
    db: PathLike | None = None,
    like: Iterable[Origin] = (),
    extractors: Sequence[Extractor] = (),
) -> Dataset:
    """Supply the inputs that a job needs and that can be computed. The inputs are stored; no version is committed.

    Parameters
    ----------
    store : Store
        The dataset's store.
    runner : Runner
        Runs the searches and predictions.
    dataset : Dataset
        The proteins.
    kinds : iterable of str
        The required kinds of input.
    db : str or os.PathLike, optional
        The database for ``pssm`` and ``go``. Default: that of ``like``, of the dataset's other inputs, or of a stored
        search that covers every protein.
    like : iterable of SearchProvenance or str
        The origins of a model's training inputs, whose search parameters take precedence.
    extractors : sequence of Extractor
        The job's features. An input that they read and that cannot be computed is refused before ``ss`` is predicted,
        which is slow. Embeddings among them are stored from the forward pass that predicts ``ss``.

    Returns
    -------
    Dataset
        The same version, with pointers to the inputs in its in-memory table.
    """
    kinds = set(kinds)
    searched_kinds = [kind for kind in SEARCHED_KINDS if kind in kinds]
    masks = {kind: _find_missing_rows(dataset, kind) for kind in searched_kinds}
    if searched_kinds and (db is not None or any(mask.any() for mask in masks.values())):
        database = None if db is None else Database.from_path(db)
        template = _find_first_search(like) or _find_earlier_search(store, dataset, searched_kinds, database)
        if database is None and template is None:
            template = _find_covering_search(store, dataset)
        if database is None and template is not None:
            database = Database.from_fingerprint(template.database_fingerprint)
        if database is not None:
            search = DatabaseSearch.from_template(database, template, int(dataset.lengths.sum()))
            if db is not None:
                masks = {kind: _find_outdated_rows(store, dataset, kind, search) for kind in searched_kinds}
            result = backfill_rows(store, runner, dataset, search, masks)
            _report_result(store, result, masks)
            dataset = result.dataset
    for extractor in extractors:
        if extractor.family.input != "ss":
            dataset.require_input(extractor.family.input, extractor.spec)
    if "ss" in kinds:
        dataset = backfill_with_embeddings(store, runner, dataset, extractors)
        masks = {"ss": _find_missing_rows(dataset, "ss")}
        result = backfill_rows(store, runner, dataset, SecondaryStructureMaker(), masks)
        _report_result(store, result, masks)
        dataset = result.dataset
    return dataset


def _configure_search(
    store: Store, dataset: Dataset, kinds: Sequence[InputKind], options: ProfileOptions
) -> DatabaseSearch:
    if options.db is None:
        raise InputError(f"{INPUT_DESCRIPTIONS[kinds[0]]} come from a search", hint="name a database with `db`")
    database = Database.from_path(options.db)
    earlier_search = _find_earlier_search(store, dataset, kinds, database) if options.program == "auto" else None
    origin = DatabaseSearch.from_template(database, earlier_search, int(dataset.lengths.sum())).origin
    program = origin.program if options.program == "auto" else options.program
    return DatabaseSearch(
        database, replace(origin, program=program, iterations=options.iterations, evalue=options.evalue)
    )


def _find_first_search(origins: Iterable[Origin], database: Database | None = None) -> SearchProvenance | None:
    """Return the first origin that is a search, of ``database`` if one is given."""
    for origin in origins:
        if isinstance(origin, str):
            continue
        if database is None or origin.database_fingerprint == database.fingerprint:
            return origin
    return None


def _find_earlier_search(
    store: Store, dataset: Dataset, kinds: Sequence[InputKind], database: Database | None
) -> SearchProvenance | None:
    """Return the search behind the dataset's inputs, or else the store's latest search of ``database``."""
    origins = [origin for kind in kinds for origin in list_input_origins(store, dataset, kind)]
    if database is not None:
        origins += _list_stored_searches(store)
    return _find_first_search(origins, database)


def _find_covering_search(store: Store, dataset: Dataset) -> SearchProvenance | None:
    """Return the store's latest search that has results for every protein, such as one from an earlier evaluation."""
    for search in _list_stored_searches(store):
        stored = index_stored_inputs(store, "pssm", search)
        if stored.keys() >= set(store.read_proteins(dataset).sequences()):
            return search
    return None


def _list_stored_searches(store: Store) -> list[SearchProvenance]:
    """List the searches that the store holds results of, the latest first."""
    catalog = store.commit_log.read_catalog()
    origins = []
    for entry in reversed(list(catalog[get_segment_section("pssm")].values())):
        origins += [get_row_origin(catalog, text).origin for text in entry.info["origins"]]
    return [origin for origin in dict.fromkeys(origins) if isinstance(origin, SearchProvenance)]


def _find_missing_rows(dataset: Dataset, kind: InputKind) -> NDArray[np.bool_]:
    return np.asarray(dataset.get_pointers(kind).segments == NO_SEGMENT)


def _find_outdated_rows(store: Store, dataset: Dataset, kind: InputKind, search: DatabaseSearch) -> NDArray[np.bool_]:
    """Select the rows whose input is missing, comes from another search, or is an empty ingested list of GO terms."""
    is_outdated = np.ones(len(dataset), bool)
    ingested_rows = []
    for row, row_origin in enumerate(read_row_origins(store, dataset, kind)):
        if row_origin is None:
            continue
        is_ingested = isinstance(row_origin.origin, str)
        is_outdated[row] = not is_ingested and row_origin.origin != search.origin
        if is_ingested:
            ingested_rows.append(row)
    if kind == "go" and ingested_rows:
        term_lists = store.read_proteins(dataset.take(ingested_rows), "go").go or ()
        is_outdated[ingested_rows] = [not terms for terms in term_lists]
    return is_outdated


def _list_row_keys(dataset: Dataset) -> list[tuple[str, int, int]]:
    """Return each row's id and sequence pointer, which identify it in a version that another writer has changed."""
    segments, rows = dataset.get_pointers("sequence")
    return list(zip(dataset.table["id"].to_pylist(), segments.tolist(), rows.tolist(), strict=True))


def _commit_pointers(store: Store, dataset: Dataset, masks: RowMasks) -> Dataset:
    """Copy the in-memory pointers of the selected rows to the dataset's latest version, and commit it."""
    row_by_key = {key: row for row, key in enumerate(_list_row_keys(dataset))}

    def edit_version(latest: Dataset | None) -> pa.Table:
        if latest is None:
            raise NotFoundError(f"the dataset {dataset.name} was removed while its inputs were computed")
        table = latest.table
        source_rows = np.array([row_by_key.get(key, -1) for key in _list_row_keys(latest)], np.int64)
        for kind, mask in masks.items():
            is_updated = (source_rows >= 0) & (mask & ~_find_missing_rows(dataset, kind))[source_rows]
            new_pointers = dataset.get_pointers(kind).take(source_rows)
            old_pointers = latest.get_pointers(kind)
            segments = np.where(is_updated, new_pointers.segments, old_pointers.segments)
            rows = np.where(is_updated, new_pointers.rows, old_pointers.rows)
            table = replace_pointers(table, kind, Pointers(segments, rows))
        return table

    committed = store.datasets.commit_version(dataset.name, edit_version)
    # After a concurrent change, the latest version may hold proteins that this job has not seen.
    return committed if committed.version == dataset.version + 1 else dataset


def _report_result(store: Store, result: BackfillResult, masks: RowMasks) -> None:
    """Raise an error for failed queries, or log what was added."""
    if result.errors:
        message = next(iter(result.errors.values()))
        raise ProgramError(
            f"the search failed for {format_names(result.errors)} ({message}); the other results are stored, and the "
            "same command retries these"
        )
    dataset = result.dataset
    for kind, mask in masks.items():
        if not mask.any():
            continue
        description = INPUT_DESCRIPTIONS[kind]
        no_hit_count = sum(not row_origin.has_hits for row_origin in read_row_origins(store, dataset, kind)[mask])
        homolog = "annotated homolog" if kind == "go" else "homolog"
        remark = f"; {no_hit_count:,} had no {homolog}" if no_hit_count else ""
        logger.info("%s: added %s for %s proteins%s", dataset.reference, description, f"{mask.sum():,}", remark)
        origins = list_input_origins(store, dataset, kind)
        if kind != "go" and len(origins) > 1:
            logger.warning(
                "Its %s now have several origins (%s), which a classifier may tell apart; `foldline profile %s "
                "--make %s --replace` recomputes them all",
                description,
                format_names(map(str, origins), 3),
                dataset.name,
                kind,
            )
