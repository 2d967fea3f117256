"""The ``search`` job: rank the remote homologs of each query, domain by domain."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit

from foldline.formats.io.output import infer_output_format
from foldline.formats.table_output import write_frame
from foldline.jobs.inputs.records import load_records
from foldline.jobs.predict.loading import select_device
from foldline.jobs.predict.sources import check_no_input_is_overwritten, find_source_dataset
from foldline.jobs.predict.streaming import split_for_runner
from foldline.jobs.runner import Runner
from foldline.jobs.similarity.candidates import (
    REFERENCE_NAMES,
    DatasetTarget,
    QueryDomains,
    ReferenceTarget,
    SearchTarget,
)
from foldline.jobs.similarity.domain_index import DomainEmbedder, DomainVectors, format_bounds, update_index
from foldline.jobs.similarity.scoring import compute_log_odds
from foldline.schemas.errors import InputError, NotFoundError
from foldline.schemas.labels import make_unique_names
from foldline.schemas.options.homology import SearchOptions
from foldline.schemas.proteins import Proteins
from foldline.search.smith_waterman import compute_evalues
from foldline.storage.store import Store

HIT_DTYPES = {
    "query": "str",
    "rank": "int64",
    "target": "str",
    "score": "float64",
    "similarity": "float64",
    "evalue": "float64",
    "query_range": "str",
    "target_range": "str",
}
"""The columns that precede the target's labels."""
MIN_CANDIDATE_COUNT = 64
CANDIDATES_PER_HIT = 3
QUERY_BLOCK_SIZE = 1000
"""The number of query proteins for which an index is read once."""


def search_homologs(store: Store, runner: Runner, options: SearchOptions) -> pd.DataFrame:
    """Search a dataset or the reference domains, and write the requested output.

    Parameters
    ----------
    store : Store
        The store of any dataset that is named. Files and reference domains do not access it.
    runner : Runner
        Runs the model, the neighbour search and the alignments.
    options : SearchOptions
        The queries, the target and the number of hits.

    Returns
    -------
    pandas.DataFrame
        The columns of ``HIT_DTYPES``, then the target's labels, by query and rank.
    """
    if not options.sources:
        raise InputError("name sequence files or a dataset to search with")
    if options.output is not None:
        infer_output_format(options.output)
        check_no_input_is_overwritten(options.list_paths("input"), [options.output])
    if options.within not in REFERENCE_NAMES:
        dataset_names = {entry.info["name"] for entry in store.datasets.list_versions()}
        if options.within.partition("@")[0] not in dataset_names:
            raise NotFoundError.from_choices("dataset", options.within, [*dataset_names, *REFERENCE_NAMES])
    embedder = DomainEmbedder.from_name(options.model)
    ids, proteins, query_index = _embed_queries(store, runner, embedder, options.sources)
    target = _open_target(store, runner, embedder, options.within)

    frames = []
    for start in range(0, len(ids) if target.residue_count else 0, QUERY_BLOCK_SIZE):
        rows = slice(start, min(start + QUERY_BLOCK_SIZE, len(ids)))
        domains = DomainVectors.from_table(query_index[rows])
        frames.append(_search_block(runner, target, ids[rows], proteins.slice_rows(rows), domains, options))
    hits = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=[*HIT_DTYPES, "target_row"])
    targets = target.describe_rows(hits["target_row"].to_numpy(np.int64))
    hits["target"] = targets.pop("id")
    targets.columns = pd.Index(make_unique_names(list(targets.columns), HIT_DTYPES, "label_"))
    table = pd.concat([hits[list(HIT_DTYPES)].astype(HIT_DTYPES), targets], axis=1)
    if options.output is not None:
        write_frame(table, options.output)
    return table


def select_top_hits(candidates: pd.DataFrame, top: int) -> pd.DataFrame:
    """Keep each query protein's best hits, with each target once.

    The probable hits of the query's domains are taken in turn, so that a common domain does not hide the others.

    Parameters
    ----------
    candidates : pandas.DataFrame
        With the columns ``query_row``, ``query_domain``, ``target_row``, ``log_odds`` and ``alignment_score``.
    top : int
        The number of hits per query protein.

    Returns
    -------
    pandas.DataFrame
        The selected rows, by query and descending ``log_odds``, with a ``rank`` from 1.
    """
    keys = ["query_row", "log_odds", "alignment_score", "target_row"]
    hits = candidates.sort_values(keys, ascending=[True, False, False, True])
    hits = hits.drop_duplicates(["query_row", "target_row"]).reset_index(drop=True)
    turns = hits.groupby("query_domain").cumcount().where(hits["log_odds"] > 0, len(hits))
    selected = hits.iloc[np.argsort(turns, kind="stable")].groupby("query_row").head(top).sort_index()
    return selected.assign(rank=selected.groupby("query_row").cumcount() + 1)


def _embed_queries(
    store: Store, runner: Runner, embedder: DomainEmbedder, sources: Sequence[Any]
) -> tuple[list[str], Proteins, pa.Table]:
    """Return the queries' ids, sequences and domains. Those of a dataset are kept in the store's index."""
    reference = find_source_dataset(store, sources)
    if reference is not None:
        dataset = store.datasets.open(reference)
        ids = dataset.table["id"].to_pylist()
        proteins = store.read_proteins(dataset)
        tables = update_index(store, runner, embedder, dataset).read_batches(dataset)
    else:
        records = load_records(runner, list(sources))
        ids = records.ids
        proteins = records.proteins
        tables = _embed_proteins(runner, embedder, proteins)
    return ids, proteins, pa.concat_tables([embedder.output_schema.empty_table(), *tables])


def _embed_proteins(runner: Runner, embedder: DomainEmbedder, proteins: Proteins) -> Iterator[pa.Table]:
    predictor = select_device(embedder, runner)
    batches = [proteins.slice_rows(rows) for rows in split_for_runner(proteins.lengths, predictor, runner.core_count)]
    title = "Embedding queries"
    return runner.map(predictor.predict_batch, batches, title=title, weight=len, resources=predictor.resources)


def _open_target(store: Store, runner: Runner, embedder: DomainEmbedder, name: str) -> SearchTarget:
    if name in REFERENCE_NAMES:
        return ReferenceTarget(embedder, name)
    dataset = store.datasets.open(name)
    return DatasetTarget(store, dataset, update_index(store, runner, embedder, dataset).plan_partitions(dataset))


def _search_block(
    runner: Runner,
    target: SearchTarget,
    ids: Sequence[str],
    proteins: Proteins,
    domains: DomainVectors,
    options: SearchOptions,
) -> pd.DataFrame:
    bounds = domains.bounds.to_pylist()
    domain_codes = []
    for row, positions in zip(domains.rows, bounds, strict=True):
        pieces = np.split(proteins.codes[proteins.offsets[row] : proteins.offsets[row + 1]], positions)
        domain_codes.append(np.concatenate(pieces[1::2]))
    queries = QueryDomains(domain_codes, domains.normalize_vectors())
    candidates = target.find_candidates(runner, queries, max(MIN_CANDIDATE_COUNT, CANDIDATES_PER_HIT * options.top))
    candidates["query_row"] = domains.rows[candidates["query_domain"]]
    candidates["log_odds"] = compute_log_odds(candidates, queries, options.model)
    hits = select_top_hits(candidates, options.top)
    query_lengths = np.array([len(codes) for codes in domain_codes])[hits["query_domain"]]
    evalues = compute_evalues(hits["alignment_score"].to_numpy(), query_lengths, target.residue_count)
    return hits.assign(
        query=[ids[row] for row in hits["query_row"]],
        score=expit(hits["log_odds"]).round(3),
        similarity=hits["similarity"].astype(float).clip(upper=1).round(3),  # quantized reference vectors can exceed 1
        evalue=[float(f"{evalue:.2g}") for evalue in evalues],
        query_range=[format_bounds(bounds[domain]) for domain in hits["query_domain"]],
    )
