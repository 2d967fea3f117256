import gzip
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from foldline.jobs import single_linkage
from foldline.jobs.homology import CLUSTERS_SECTION, cluster_dataset, cluster_proteins, get_cluster_ids
from foldline.jobs.runner import Runner
from foldline.platform import Workspace
from foldline.schemas.errors import InputError
from foldline.schemas.proteins import Proteins
from foldline.search.alignment import align_in_band, compute_identity
from foldline.search.encoding import encode_sequences
from foldline.storage.commit_log import Change, Entry
from foldline.storage.parquet import stage_table
from tests.support.mutations import mutate_sequence
from tests.support.proteins import make_random_proteins

A, B, C, D = make_random_proteins(4, lengths=(200, 201)).values()
MIXED = [A, B, mutate_sequence(A, 0.5, indels=3), C, A, mutate_sequence(B, 0.9), mutate_sequence(C, 0.25), D]


def cluster_sequences(sequences, identity=0.4, runner=None):
    clusters = cluster_proteins(runner or Runner(2), Proteins.from_sequences(sequences), identity)
    return clusters.get_cluster_ids().tolist()


def ingest_sequences(workspace, name, sequences):
    workspace.ingest(name, {f"p{index}": sequence for index, sequence in enumerate(sequences)})
    return workspace.store.datasets.open(name)


def align_all_pairs(sequences):
    """Return the lower triangle of the identity matrix, from unbanded alignments."""
    encoded = encode_sequences(sequences)
    identities = np.zeros((len(sequences), len(sequences)))
    for target, query in combinations(range(len(sequences)), 2):
        score, pairs = align_in_band(encoded, query, target, -10_000, 10_000)
        identities[query, target] = compute_identity(encoded, query, target, score, pairs)
    return identities


def make_peptide_families(design, parent_count):
    """Return peptides, and the index of each one's parent."""
    length, substitution_count = design
    parent_length = length if substitution_count else 43
    parents = make_random_proteins(parent_count, seed=8, lengths=(parent_length, parent_length + 1)).values()
    peptides = []
    for parent_index, parent in enumerate(parents):
        for index in range(8):
            if substitution_count:
                peptides.append(mutate_sequence(parent, 1 - substitution_count / length, 8 * parent_index + index))
            else:
                peptides.append(parent[4 * index : 4 * index + length])
    return peptides, np.repeat(np.arange(parent_count), 8)


PEPTIDE_DESIGNS = [
    pytest.param((15, 0), id="15-mers that overlap by 11"),
    pytest.param((18, 2), id="18-mers with 2 substitutions"),
    pytest.param((18, 4), id="18-mers with 4 substitutions"),
    pytest.param((9, 1), id="9-mers with 1 substitution"),
    pytest.param((9, 2), id="9-mers with 2 substitutions"),
]


def test_the_threshold_changes_the_clusters():
    assert cluster_sequences(MIXED) == [0, 1, 0, 2, 0, 1, 3, 4]
    assert cluster_sequences(MIXED, 0.8) == [0, 1, 2, 3, 0, 1, 4, 5]
    assert cluster_sequences(MIXED, 1) == [0, 1, 2, 3, 0, 4, 5, 6]


def test_clusters_are_connected_components():
    assert cluster_sequences([A, B, C]) == [0, 1, 2]
    assert cluster_sequences([A, B, C, A + B]) == [0, 0, 1, 0]


def test_no_sequences_and_one_sequence():
    assert cluster_sequences([]) == []
    assert cluster_sequences([A]) == [0]


@pytest.mark.parametrize(
    "sequences",
    [
        pytest.param([A, A[:100] + B[:60] + A[100:]], id="an inserted domain"),
        pytest.param([A, A[50:75]], id="a fragment"),
        pytest.param([A[:18], A[:9] + A[10:18]], id="a peptide with a deletion"),
        pytest.param(["Q" * 60, "Q" * 30 + "A" + "Q" * 29], id="a repeat"),
    ],
)
def test_the_prefilter_finds_special_cases(sequences):
    assert cluster_sequences(sequences, 0.9) == [0, 0]


def test_tags_and_repeats_do_not_link_unrelated_proteins():
    chains = list(make_random_proteins(300, lengths=(25, 150)).values())
    prefixes = ["MGSSHHHHHHSSGLVPRGSH", "Q" * 40, "X" * 60]
    sequences = [prefixes[index % 3] + chain for index, chain in enumerate(chains)]
    sequences += ["Q" * 25, "HHHHHH", "M", "XXX", chains[0][:10]]
    assert cluster_sequences(sequences) == list(range(len(sequences)))


@pytest.mark.parametrize("design", PEPTIDE_DESIGNS)
def test_related_peptides_score_chance_on_random_labels(workspace, design):
    peptides, parents = make_peptide_families(design, parent_count=80)
    cluster_sizes = np.bincount(cluster_sequences(peptides))
    assert len(cluster_sizes) > 60
    assert cluster_sizes.max() <= 32
    labels = np.random.default_rng(0).permutation(np.repeat(["a", "b"], 40))[parents]
    ids = [f"p{index}" for index in range(len(peptides))]
    workspace.ingest("peptides", pd.DataFrame({"id": ids, "sequence": peptides, "label": labels}))
    assert workspace.evaluate("peptides", target="label", features="aac,dpc").accuracy < 0.62


@pytest.mark.parametrize("length", [7, 9, 15, 30])
def test_unrelated_peptides_stay_apart(length):
    peptides = list(make_random_proteins(3000, seed=9, lengths=(length, length + 1)).values())
    cluster_sizes = np.bincount(cluster_sequences(peptides))
    assert len(cluster_sizes) > 0.9 * len(peptides)
    assert cluster_sizes.max() <= 6


def test_chance_links_do_not_chain_densely_tiled_proteins():
    proteins = make_random_proteins(40, seed=10, lengths=(208, 209)).values()
    peptides = [protein[start : start + 9] for protein in proteins for start in range(200)]
    assert np.bincount(cluster_sequences(peptides)).max() <= 3 * 200


def test_constant_flanks_do_not_link_a_peptide_library():
    inserts = make_random_proteins(500, seed=11, lengths=(8, 9)).values()
    assert np.bincount(cluster_sequences([f"CASS{insert}EQYF" for insert in inserts])).max() <= 6


def test_a_large_family_of_peptide_analogues_is_one_cluster():
    analogues = [mutate_sequence(A[:24], 0.8, seed) for seed in range(300)]
    unrelated = make_random_proteins(1500, seed=12, lengths=(24, 25)).values()
    assert set(cluster_sequences([*analogues, *unrelated])[:300]) == {0}


def test_copies_and_variants_form_one_cluster():
    sequences = [A] * 50_000 + [mutate_sequence(A, 0.95, seed) for seed in range(300)] + [B]
    assert np.bincount(cluster_sequences(sequences)).tolist() == [50_300, 1]


def test_variants_cluster_as_by_aligning_all_pairs():
    """A random tree of variants, some with indels, at thresholds that fragment it."""
    generator = np.random.default_rng(0)
    variants = [A[:100]]
    for seed in range(200):
        parent = variants[generator.integers(len(variants))]
        variants.append(mutate_sequence(parent, generator.choice([0.99, 0.98, 0.95]), seed, indels=int(seed % 20 == 0)))
    identities = align_all_pairs(variants)
    for threshold in (0.96, 0.975, 0.985):
        _, expected = connected_components(identities >= threshold, directed=False)
        assert 20 < expected.max() < 200
        assert cluster_sequences(variants, threshold) == expected.tolist()


def test_recall_on_real_families_across_tiles(shared, monkeypatch):
    """Two SCOPe families, whose members lie on both sides of the threshold, and mutants just above it."""
    records = gzip.decompress((shared / "data/scop/astral40-2.06.fa.gz").read_bytes()).decode().split("\n>")
    records = [record for record in records if record.split()[1] in ("b.34.2.1", "d.15.1.1")]
    sequences = ["".join(record.split("\n")[1:]).upper() for record in records]
    sequences += [mutate_sequence(sequence, 0.55, seed, indels=2) for seed, sequence in enumerate(sequences)]
    is_homologous = align_all_pairs(sequences) >= 0.4
    queries, targets = np.nonzero(is_homologous)
    assert len(queries) > 50
    monkeypatch.setattr(single_linkage, "MIN_BLOCK_RESIDUES", 1)
    cluster_ids = np.array(cluster_sequences(sequences))
    assert np.mean(cluster_ids[queries] == cluster_ids[targets]) >= 0.95
    assert cluster_ids.max() + 1 >= connected_components(is_homologous, directed=False)[0]


def test_a_very_long_sequence_is_compared_at_full_length():
    (titin,) = make_random_proteins(1, seed=3, lengths=(12_000, 12_001)).values()
    fragments = [mutate_sequence(titin[-150:], 0.7), mutate_sequence(titin[3900:4100], 0.7)]
    assert cluster_sequences([titin, A, *fragments]) == [0, 1, 0, 0]


@given(st.permutations(range(len(MIXED))))
def test_order_does_not_matter(order):
    actual = np.array(cluster_sequences([MIXED[row] for row in order]))
    expected = np.array(cluster_sequences(MIXED))[order]
    assert np.array_equal(actual[:, None] == actual, expected[:, None] == expected)


@given(st.lists(st.text("AWXU", min_size=1, max_size=50), max_size=5))
def test_a_copy_always_joins_its_original(sequences):
    cluster_ids = cluster_sequences(sequences + sequences)
    assert cluster_ids[: len(sequences)] == cluster_ids[len(sequences) :]


def test_homologs_among_selected_rows():
    clusters = cluster_proteins(Runner(), Proteins.from_sequences(MIXED))
    assert np.flatnonzero(clusters.has_homolog()).tolist() == [0, 1, 2, 4, 5]
    assert np.flatnonzero(clusters.has_homolog([0, 3])).tolist() == [2, 4]
    assert np.flatnonzero(clusters.has_homolog(np.arange(8) == 1)).tolist() == [5]
    assert not clusters.has_homolog([]).any()
    assert clusters.take([7, 2, 4]).get_cluster_ids().tolist() == [0, 1, 1]


def test_homologs_in_another_dataset(workspace):
    test = ingest_sequences(workspace, "test", [mutate_sequence(A, 0.6), B, mutate_sequence(B, 0.9), "MK", C])
    train = ingest_sequences(workspace, "train", [D, A, "MK"])
    for _ in ("computed", "stored"):
        clusters = cluster_dataset(workspace.store, workspace.runner, test, other=train)
        assert clusters.has_homolog().tolist() == [True, False, False, True, False]
        assert clusters.has_homolog([0, 2]).tolist() == [False, False, False, True, False]
        assert clusters.get_cluster_ids().tolist() == [0, 1, 1, 2, 3]


def test_results_are_stored_by_content(workspace):
    store = workspace.store
    runner = workspace.runner
    first = ingest_sequences(workspace, "first", MIXED)
    assert get_cluster_ids(store, runner, first).tolist() == cluster_sequences(MIXED)
    sequences = MIXED[::-1] + MIXED[:2]
    reordered = ingest_sequences(workspace, "second", sequences)
    commit_number = store.commit_log.read_catalog().commit_number
    assert get_cluster_ids(store, runner, reordered).tolist() == cluster_sequences(sequences)
    assert store.commit_log.read_catalog().commit_number == commit_number
    assert get_cluster_ids(store, runner, reordered, 0.8).tolist() == cluster_sequences(sequences, 0.8)
    assert len(store.commit_log.read_catalog()[CLUSTERS_SECTION]) == 2


def test_clusters_stored_by_the_first_method_are_not_reused(workspace):
    """Version 0.1 stored overlapping peptides as separate clusters, under this key."""
    peptides = [A[:15], A[4:19]]
    dataset = ingest_sequences(workspace, "peptides", peptides)
    key = f"v1-0.4-{xxhash.xxh3_128_hexdigest(' '.join(sorted(peptides)).encode())}"
    file = stage_table(workspace.store.object_store, pa.table({"group": [0, 1]}), CLUSTERS_SECTION)
    workspace.store.commit_log.commit([Change(CLUSTERS_SECTION, key, Entry({"identity": 0.4}, {"table": file}))])
    assert get_cluster_ids(workspace.store, workspace.runner, dataset).tolist() == [0, 0]


def test_process_workers_match_threads(process_client, tmp_path):
    sequences = MIXED + list(make_random_proteins(600, seed=1).values())
    sequences += [mutate_sequence(D, 0.9, seed) for seed in range(100)] + [A[:15], A[4:19]]
    cluster_runner = Workspace(tmp_path, process_client, progress=False).runner
    assert cluster_sequences(sequences, runner=cluster_runner) == cluster_sequences(sequences)


@pytest.mark.parametrize("identity", [40, 0, -1, float("nan")])
def test_an_invalid_identity_is_rejected(identity):
    with pytest.raises(InputError, match=r"40% is 0\.4"):
        cluster_sequences([A], identity)
