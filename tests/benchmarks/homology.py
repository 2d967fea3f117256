"""Homology clustering beside MMseqs2: run time and recall.

python -m tests.benchmarks.homology astral [--no-peer]
python -m tests.benchmarks.homology sample FASTA COUNT [--no-peer | --cluster-only]
python -m tests.benchmarks.homology variants
"""

import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from foldline.jobs.homology import cluster_proteins
from foldline.jobs.runner import Runner
from foldline.schemas.proteins import Proteins
from foldline.search.alignment import align_in_band, compute_identity
from foldline.search.encoding import encode_sequences
from foldline.search.smith_waterman import compute_alignment_scores
from tests.benchmarks.timing import DATA, measure_seconds, print_markdown_table
from tests.support.mmseqs import read_fasta, search_with_mmseqs
from tests.support.mutations import mutate_sequence
from tests.support.proteins import write_fasta

RUNNER = Runner(2)
IDENTITY = 0.4
EASY_CLUSTER_OPTIONS = ("", "-c 0")
"""The defaults, and no coverage threshold, which brings the recall close to foldline's."""
MAX_FAMILY_SIZE = 40
REFERENCE_QUERY_COUNT = 100
REFERENCE_TARGET_COUNT = 3000


def cluster_with_foldline(sequences, identity=IDENTITY):
    return cluster_proteins(RUNNER, Proteins.from_sequences(sequences), identity).get_cluster_ids()


def label_components(pairs, sequence_count):
    graph = coo_array((np.ones(len(pairs)), pairs.T), shape=(sequence_count, sequence_count))
    return connected_components(graph, directed=False)[1]


def cluster_with_search(sequences):
    """Take the connected components of an all-against-all search."""
    hits = search_with_mmseqs(sequences, sequences, "--min-seq-id", IDENTITY)
    return label_components(hits[["query", "target"]].to_numpy(), len(sequences))


def cluster_with_easy_cluster(sequences, options=""):
    """Run MMseqs2's cascaded clustering in its connected-component mode. Its default coverage is 80%."""
    with tempfile.TemporaryDirectory() as directory:
        write_fasta(Path(directory, "all"), dict(enumerate(sequences)))
        command = f"mmseqs easy-cluster all result work --min-seq-id {IDENTITY} --cluster-mode 1 --threads 2 -v 1"
        subprocess.run([*command.split(), *options.split()], cwd=directory, check=True, stdout=subprocess.DEVNULL)
        return label_components(np.loadtxt(Path(directory, "result_cluster.tsv"), int), len(sequences))


def select_homologous_pairs(sequences, pairs):
    """Keep the pairs that meet the definition of homologs in an unbanded alignment."""
    encoded = encode_sequences(sequences)
    homologous_pairs = []
    for query, target in pairs:
        score, aligned = align_in_band(encoded, query, target, -len(sequences[query]), len(sequences[target]))
        if compute_identity(encoded, query, target, score, aligned) >= IDENTITY:
            homologous_pairs.append((query, target))
    return np.array(homologous_pairs)


def load_astral():
    """ASTRAL is the hard case: its homologs all lie near the threshold. Every pair of each small family is aligned."""
    records = read_fasta(DATA / "scop/astral40-2.06.fa.gz")
    rows_by_family = defaultdict(list)
    for row, header in enumerate(records):
        rows_by_family[header.split()[1]].append(row)
    pairs = []
    for family, rows in rows_by_family.items():
        if not family.endswith(".0") and len(rows) < MAX_FAMILY_SIZE:
            pairs += combinations(rows, 2)
    sequences = list(records.values())
    return sequences, select_homologous_pairs(sequences, pairs)


def load_sample(path, count):
    """Sample distinct sequences. The reference pairs come from a subset, searched without a prefilter."""
    distinct = sorted(set(read_fasta(path).values()))
    sequences = [distinct[row] for row in np.random.default_rng(0).permutation(len(distinct))[:count]]
    codes = [Proteins.from_sequences([sequence]).codes for sequence in sequences[:REFERENCE_TARGET_COUNT]]
    pairs = []
    for query in range(REFERENCE_QUERY_COUNT):
        scores = compute_alignment_scores(codes[query], codes)
        pairs += [(query, target) for target in np.flatnonzero(scores >= 70) if target != query]
    return sequences, select_homologous_pairs(sequences, pairs)


def measure_run(function):
    """Return the wall seconds, the CPU seconds of this process and its children, and the result of ``function()``."""
    start_cpu_seconds = sum(os.times()[:4])
    seconds, result = measure_seconds(function)
    return seconds, sum(os.times()[:4]) - start_cpu_seconds, result


def compare_methods(sequences, pairs, methods):
    for name, method in methods.items():
        seconds, cpu_seconds, labels = measure_run(partial(method, sequences))
        recall = np.mean(labels[pairs[:, 0]] == labels[pairs[:, 1]])
        yield name, len(sequences), labels.max() + 1, seconds, cpu_seconds, f"{recall:.1%} of {len(pairs):,}"


def cluster_variants():
    parent = next(sequence for sequence in read_fasta(DATA / "fold/tg.fasta").values() if len(sequence) >= 300)
    variants = [mutate_sequence(parent[:300], 0.95, seed) for seed in range(20_000)]
    for identity in (0.4, 0.92, 1):
        seconds, cpu_seconds, labels = measure_run(partial(cluster_with_foldline, variants, identity))
        yield identity, labels.max() + 1, seconds, cpu_seconds


def main(arguments):
    cluster_with_foldline([mutate_sequence("ACDEFGHIKLMNPQRSTVWY" * 3, 0.9, seed) for seed in range(99)] + ["AC", "AD"])
    if arguments[0] == "variants":
        print_markdown_table(["Identity", "Clusters", "Seconds", "CPU seconds"], cluster_variants())
        return
    methods = {"foldline": cluster_with_foldline}
    if "--no-peer" not in arguments:
        for options in EASY_CLUSTER_OPTIONS:
            methods[f"mmseqs easy-cluster {options}"] = partial(cluster_with_easy_cluster, options=options)
        if "--cluster-only" not in arguments:
            methods["mmseqs easy-search"] = cluster_with_search
    sequences, pairs = load_astral() if arguments[0] == "astral" else load_sample(arguments[1], int(arguments[2]))
    rows = compare_methods(sequences, pairs, methods)
    print_markdown_table(
        ["Method", "Proteins", "Clusters", "Seconds", "CPU seconds", "Homologous pairs in one cluster"], rows
    )


if __name__ == "__main__":
    main(sys.argv[1:])
