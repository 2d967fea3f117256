"""Remote-homolog search: sensitivity beside MMseqs2, the score's calibration, and the neighbour search's speed.

python -m tests.benchmarks.search sensitivity default|fast POOLED.npy   # embeds ASTRAL once, into POOLED.npy
python -m tests.benchmarks.search calibrate default|fast POOLED.npy
python -m tests.benchmarks.search neighbors STORE                       # builds the store on its first run
"""

import resource
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from foldline.features.embeddings.segment_pooling import pool_segments
from foldline.jobs.runner import Runner
from foldline.jobs.similarity.candidates import search_reference_index
from foldline.jobs.similarity.domain_index import INDEX_SCHEMA, DomainEmbedder, open_index, quantize_vector
from foldline.jobs.similarity.neighbors import find_neighbors
from foldline.jobs.similarity.scoring import compute_features, compute_log_odds
from foldline.platform import Workspace
from foldline.schemas.alphabets import AMINO_ACIDS
from foldline.schemas.proteins import split_into_batches
from foldline.structure.hierarchy import get_ancestor
from foldline.structure.projection import LdaProjection, normalize_rows
from foldline.structure.residue_head import convert_logits, reduce_to_ss3
from foldline.structure.training.datasets import read_scope
from foldline.structure.training.embedding_space import PROJECTION_SHRINKAGE
from foldline.structure.training.references import replace_vectors
from foldline.structure.training.trainer import is_test_label
from foldline.structure.training.trials import CV_FOLD_COUNT, SCOPE_DEPTHS, find_held_out, is_placeholder
from tests.benchmarks.timing import DATA, measure_seconds, print_markdown_table
from tests.support.mmseqs import search_with_mmseqs
from tests.support.search_calibration import search_labelled_domains, select_query_domains

RUNNER = Runner(2)
QUERY_COUNT = 1000
CANDIDATE_COUNT = 500
SENSITIVITY_HEADER = ["Method", "Family", "Superfamily", "Superfamily, named families", "Queries"]


def load_astral(model, pooled_path):
    """Return the model's SCOPe index, and in its order each domain's labels and pooled hidden states."""
    embedder = DomainEmbedder.from_name(model)
    index = embedder.load_model().scope
    records = read_scope(DATA).domains
    if not Path(pooled_path).exists():
        sequences = [record.sequence for record in records]
        batches = [sequences[rows] for rows in split_into_batches(np.array(list(map(len, sequences))), 2500)]
        np.save(pooled_path, np.concatenate(list(RUNNER.map(pool_batch, batches, embedder, title="Embedding"))))
    domains = pd.DataFrame(records).rename(columns={"label": "family"})
    domains["superfamily"] = [get_ancestor(family, 3) for family in domains["family"]]
    domains["fold"] = [get_ancestor(family, 2) for family in domains["family"]]
    rows = pd.Index(domains["id"]).get_indexer(index.ids)
    return index, domains.iloc[rows].reset_index(drop=True), np.load(pooled_path)[rows]


def refit_metric(index, pooled, is_held_out):
    """Return ``index`` with the vectors of a projection that was fitted without some domains."""
    dimension = index.vectors.shape[1]
    projection = LdaProjection.fit(pooled[~is_held_out], index.labels[~is_held_out], dimension, PROJECTION_SHRINKAGE)
    return replace_vectors(index, projection.transform(pooled))


def pool_batch(sequences, embedder):
    batch = embedder.encoder.encode_batch(sequences)
    logits = batch.apply_network(embedder.load_model().heads.backbone.residue_head)
    probabilities = reduce_to_ss3(convert_logits(logits))
    chains = list(map(slice, batch.offsets[:-1], batch.offsets[1:]))
    return pool_segments(batch, [(rows, probabilities[rows]) for rows in chains]).astype(np.float16)


def compute_sensitivities(domains, queries, rankings):
    """Return the mean fraction of true positives before the first domain of another fold, as Foldseek's paper does.

    A superfamily's true positives exclude the query's own family. The third value also excludes the domains of unknown
    family, which may be in the query's.
    """
    families = domains["family"].to_numpy(str)
    superfamilies = domains["superfamily"].to_numpy(str)
    folds = domains["fold"].to_numpy(str)
    has_family = ~np.strings.endswith(families, ".0")
    fractions = {"family": [], "superfamily": [], "named": []}
    for query, ranking in zip(queries, rankings, strict=True):
        is_retrieved = np.zeros(len(domains), bool)
        is_retrieved[ranking[np.cumsum(folds[ranking] != folds[query]) == 0]] = True
        is_same_family = families == families[query]
        positives = {
            "family": is_same_family & (np.arange(len(domains)) != query),
            "superfamily": (superfamilies == superfamilies[query]) & ~is_same_family,
        }
        positives["named"] = positives["superfamily"] & has_family
        for level, is_positive in positives.items():
            if is_positive.any():
                fractions[level].append(is_retrieved[is_positive].mean())
    counts = ", ".join(str(len(values)) for values in fractions.values())
    return *(float(np.mean(values)) for values in fractions.values()), counts


def measure_sensitivity(model, pooled_path):
    """Search all of ASTRAL with domains whose superfamilies trained neither the metric nor the score."""
    index, domains, pooled = load_astral(model, pooled_path)
    families = domains["family"].tolist()
    eligible = np.flatnonzero([is_test_label(family) and not is_placeholder(family) for family in families])
    sample = np.random.default_rng(0).choice(eligible, QUERY_COUNT, replace=False)
    queries = []
    rankings = {"log_odds": [], "similarity": []}
    for cv_fold in range(CV_FOLD_COUNT):
        is_held_out = find_held_out(families, SCOPE_DEPTHS["superfamily"], cv_fold)
        projected_index = refit_metric(index, pooled, is_held_out)
        rows = sample[is_held_out[sample]]
        queries += rows.tolist()
        query_domains = select_query_domains(projected_index, rows)
        candidates = search_reference_index(projected_index, query_domains, CANDIDATE_COUNT)
        candidates["log_odds"] = compute_log_odds(candidates, query_domains, model)
        for column, ranking in rankings.items():
            ranked = candidates.sort_values(column, ascending=False).groupby("query_domain")["target_row"]
            ranking += [targets.to_numpy() for _, targets in ranked]
    yield f"foldline, {model}", *compute_sensitivities(domains, queries, rankings["log_odds"])
    yield "Its embedding alone", *compute_sensitivities(domains, queries, rankings["similarity"])
    sequences = domains["sequence"]
    hits = search_with_mmseqs(sequences[queries], sequences, "-s", 7.5, "-e", 10_000, "--max-seqs", CANDIDATE_COUNT)
    ranking = [hits["target"][hits["query"] == query].to_numpy() for query in range(len(queries))]
    yield "MMseqs2 -s 7.5", *compute_sensitivities(domains, queries, ranking)


def fit_coefficients(features, is_homolog):
    return LogisticRegression(C=1e4, fit_intercept=False, max_iter=1000).fit(features, is_homolog).coef_[0]


def calibrate_scores(model, pooled_path):
    """Print the coefficients for ``scoring.py``, and their reliability across two halves of the superfamilies.

    The metric is refitted without the queries' families. No query of ``measure_sensitivity`` is used.
    """
    index, domains, pooled = load_astral(model, pooled_path)
    families = domains["family"].tolist()
    is_held_out = find_held_out(families, SCOPE_DEPTHS["family"], 0)
    index = refit_metric(index, pooled, is_held_out)
    is_eligible = [not is_test_label(family) and not is_placeholder(family) for family in families]
    for has_embeddings in (True, False):
        queries, candidates = search_labelled_domains(index, np.flatnonzero(is_held_out & is_eligible), has_embeddings)
        features = compute_features(candidates, queries)
        is_homolog = candidates["is_homolog"].to_numpy()
        name = model if has_embeddings else "alignment alone"
        print(f"\n{name}, {len(queries.codes)} queries: {fit_coefficients(features, is_homolog).round(3).tolist()}")
        halves = pd.factorize(candidates["query_superfamily"])[0] % 2
        for half in (0, 1):
            coefficients = fit_coefficients(features[halves != half], is_homolog[halves != half])
            candidates.loc[halves == half, "score"] = expit(features[halves == half] @ coefficients)
        bins = candidates.groupby(pd.cut(candidates["score"], [0, 0.1, 0.5, 0.9, 0.99, 1]))
        table = bins.agg(pairs=("score", "size"), score=("score", "mean"), homologs=("is_homolog", "mean"))
        print_markdown_table(["Score", "Pairs", "Mean score", "Homologs"], table.itertuples())


def build_random_index(workspace, embedder, dimension, protein_count=1_000_000):
    """Index random proteins with random vectors: the search's cost does not depend on what they mean."""
    generator = np.random.default_rng(0)
    letters = np.frombuffer(AMINO_ACIDS.encode(), "S1")
    sequences = generator.choice(letters, (protein_count, 100)).view("S100").ravel().astype(str)
    workspace.ingest("million", pd.DataFrame({"id": np.arange(protein_count).astype(str), "sequence": sequences}))
    dataset = workspace.store.datasets.open("million")
    index = open_index(workspace.store, embedder)
    changes = []
    for partition in index.plan_partitions(dataset):
        vectors = quantize_vector(generator.standard_normal((len(partition.positions), dimension), np.float32))
        table = pa.table([[[[0, 100]]] * len(vectors), list(map(bytes, vectors))], schema=INDEX_SCHEMA)
        changes += index.plan_batch(dataset.take(partition.positions)).stage_table(table)
    index.commit(changes)


def measure_neighbor_search(store_path):
    embedder = DomainEmbedder.from_name("default")
    dimension = embedder.load_model().scope.vectors.shape[1]
    with Workspace(store_path, progress=False) as workspace:
        if not Path(store_path).exists():
            build_random_index(workspace, embedder, dimension)
            print("Built the store. Run the command again to measure.")
            return
        queries = normalize_rows(np.random.default_rng(1).standard_normal((1000, dimension), np.float32))
        seconds, _ = measure_seconds(partial(search_stored_index, workspace.store, embedder, queries))
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print_markdown_table(["Dimensions", "Seconds", "Peak memory (MB)"], [(dimension, seconds, peak_megabytes)])


def search_stored_index(store, embedder, queries):
    partitions = open_index(store, embedder).plan_partitions(store.datasets.open("million"))
    return find_neighbors(RUNNER, partitions, queries, 64)


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    if command == "calibrate":
        calibrate_scores(*arguments)
    elif command == "neighbors":
        measure_neighbor_search(*arguments)
    else:
        print_markdown_table(SENSITIVITY_HEADER, measure_sensitivity(*arguments))
