import io
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from foldline.jobs.runner import Runner
from foldline.jobs.similarity import neighbors
from foldline.jobs.similarity.domain_index import INDEX_SCHEMA, DomainEmbedder, open_index
from foldline.jobs.similarity.scoring import compute_log_odds
from foldline.jobs.similarity.search import HIT_DTYPES, select_top_hits
from foldline.platform import Workspace
from foldline.schemas.errors import FoldlineError
from tests.support.mmseqs import read_fasta
from tests.support.search_calibration import search_labelled_domains

MYOGLOBIN = (
    "MGLSDGEWQLVLNVWGKVEADIPGHGQEVLIRLFKGHPETLEKFDKFKHLKSEDEMKASEDLKKHGATVLTALGGILKKKGHHEAEIKPLAQSHATKHKIPVKYLEFISECI"
    "IQVLQSKHPGDFGADAQGAMNKALELFRKDMASNYKELGFQG"
)
UBIQUITIN = "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG"


@dataclass
class InMemoryPartition:
    positions: np.ndarray
    table: pa.Table

    def read(self):
        return self.table


@pytest.fixture(scope="module")
def proteins(examples):
    """Haemoglobin α, superoxide dismutase, HRas, triosephosphate isomerase and lysozyme, by entry name."""
    records = read_fasta(examples / "proteins.fasta")
    return {header.split()[0].split("|")[2].split("_")[0]: sequence for header, sequence in records.items()}


@pytest.fixture(scope="module")
def indexed_workspace(proteins, tmp_path_factory):
    targets = {name: proteins[name] for name in ("SODC", "TPIS", "LYSC")}
    targets["fusion"] = proteins["RASH"][:166] + "GGSGGSGGS" + proteins["HBA"]
    frame = pd.DataFrame({"id": list(targets), "sequence": list(targets.values()), "score": ["1", "2", "3", "4"]})
    with Workspace(tmp_path_factory.mktemp("search") / "store", progress=False) as workspace:
        workspace.ingest("targets", frame.assign(note=["a", None, "c", "d"]))
        workspace.search("targets", within="targets", model="fast")
        yield workspace


@given(st.integers(0, 1000), st.integers(1, 40), st.integers(1, 3))
def test_neighbors_equal_a_brute_force_search(seed, neighbor_count, threads):
    generator = np.random.default_rng(seed)
    protein_count = int(generator.integers(6, 80))
    domain_counts = generator.integers(1, 4, protein_count)
    vectors = generator.integers(-127, 128, (domain_counts.sum(), 16)).astype(np.int8)
    bounds = [[[domain, domain + 1] for domain in range(count)] for count in domain_counts]
    blobs = [block.tobytes() for block in np.split(vectors, domain_counts.cumsum()[:-1])]
    table = pa.table([bounds, blobs], schema=INDEX_SCHEMA)
    partitions = []
    for positions in np.array_split(generator.permutation(protein_count), 5):
        partitions.append(InMemoryPartition(np.sort(positions), table.take(np.sort(positions))))
    queries = generator.normal(size=(7, 16)).astype(np.float32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbors, "TARGET_BLOCK_SIZE", 8)
        result = neighbors.find_neighbors(Runner(threads), partitions, queries, neighbor_count)

    similarities = queries @ (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).T
    expected = np.argsort(-similarities, axis=1)[:, :neighbor_count]
    first_domains = domain_counts.cumsum() - domain_counts
    domains = first_domains[result.rows] + [start for start, _ in result.bounds.to_pylist()]
    assert domains.tolist() == expected.ravel().tolist()
    np.testing.assert_allclose(result.similarities, similarities[result.queries, domains], atol=1e-5)


def test_a_remote_homolog_is_retrieved_in_a_multi_domain_protein(indexed_workspace):
    hits = indexed_workspace.search({"myoglobin": MYOGLOBIN}, within="targets", model="fast", top=3)
    assert list(hits.columns) == [*HIT_DTYPES, "label_score", "note"]
    assert hits["rank"].tolist() == [1, 2, 3]
    best = hits.iloc[0]
    assert best[["query", "target", "label_score", "note"]].tolist() == ["myoglobin", "fusion", "4", "d"]
    assert 160 < int(best["target_range"].split("-")[0]) < 190
    assert best["score"] > 0.9
    assert hits["score"][1:].max() < 0.1


def test_each_domain_of_a_query_finds_its_homolog(indexed_workspace, proteins):
    query = proteins["SODC"] + "GGSGGSGGS" + proteins["LYSC"][18:]
    hits = indexed_workspace.search({"query": query}, within="targets", model="fast", top=2).set_index("target")
    assert int(hits["query_range"]["SODC"].split("-")[-1]) < 165
    assert int(hits["query_range"]["LYSC"].split("-")[0]) > 150


def test_a_common_domain_does_not_hide_another():
    candidates = pd.DataFrame(
        {"query_domain": [0, 0, 0, 1, 1, 1], "target_row": [0, 1, 2, 0, 3, 4], "log_odds": [9, 8, 7, 6, 2, -1]}
    ).assign(query_row=0, alignment_score=0)
    assert select_top_hits(candidates, 3)["target_row"].tolist() == [0, 1, 3]
    assert select_top_hits(candidates, 9)["target_row"].tolist() == [0, 1, 2, 3, 4]


def test_the_index_is_stored_and_grows_with_the_dataset(indexed_workspace, proteins):
    store = indexed_workspace.store
    index = open_index(store, DomainEmbedder.from_name("fast"))
    indexed_workspace.ingest("growing", {"copy": proteins["SODC"]})
    commit_number = store.commit_log.read_catalog().commit_number
    assert indexed_workspace.search({"q": UBIQUITIN}, within="growing", model="fast")["target"].tolist() == ["copy"]
    assert store.commit_log.read_catalog().commit_number == commit_number
    indexed_workspace.ingest("growing", {"ubiquitin": UBIQUITIN})
    assert index.find_missing_rows(store.datasets.open("growing")).tolist() == [1]
    hits = indexed_workspace.search({"q": UBIQUITIN}, within="growing", model="fast")
    assert hits["target"].tolist() == ["ubiquitin", "copy"]
    assert hits["similarity"][0] == 1
    assert index.find_missing_rows(store.datasets.open("growing")).tolist() == []
    assert store.datasets.open("growing").version == 2


@pytest.mark.parametrize(
    ("within", "superfamily", "parent_column", "parent_name"),
    [("scope", "a.1.1", "fold_name", "Globin-like"), ("cath", "1.10.490.10", "topology_name", "Globin-like")],
)
def test_reference_domains_are_searched_without_a_store(tmp_path, within, superfamily, parent_column, parent_name):
    with Workspace(tmp_path / "store", progress=False) as workspace:
        hits = workspace.search({"myoglobin": MYOGLOBIN, "peptide": "MKX"}, within=within, model="fast", top=5)
    myoglobin_hits = hits[hits["query"] == "myoglobin"]
    assert myoglobin_hits["rank"].tolist() == [1, 2, 3, 4, 5]
    # CATH classifies the two halves of domain-swapped myoglobin in superfamilies of their own.
    myoglobin_hits = myoglobin_hits[myoglobin_hits["target_range"].str.removeprefix("1-").astype(int) > 130]
    assert myoglobin_hits["superfamily"].iloc[0] == superfamily
    assert myoglobin_hits[parent_column].iloc[0] == parent_name
    assert myoglobin_hits["score"].iloc[0] > 0.9
    assert hits[hits["query"] == "peptide"]["score"].max() < 0.5
    assert not (tmp_path / "store").exists()


def test_no_queries_give_an_empty_table(indexed_workspace, tmp_path):
    (tmp_path / "empty.fasta").touch()
    hits = indexed_workspace.search(tmp_path / "empty.fasta", within="targets", model="fast", output=tmp_path / "a.tsv")
    assert hits.empty
    assert hits.dtypes[list(HIT_DTYPES)].astype(str).to_dict() == HIT_DTYPES
    assert (tmp_path / "a.tsv").read_text().split() == [*HIT_DTYPES, "label_score", "note"]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"within": "scop"}, "did you mean 'scope'"), ({"top": 0}, "at least 1"), ({"output": "hits.docx"}, "tsv")],
)
def test_invalid_options_are_rejected(indexed_workspace, options, message):
    with pytest.raises(FoldlineError, match=message):
        indexed_workspace.search({"q": UBIQUITIN}, **{"within": "targets", "model": "fast", **options})


def test_process_workers_match_threads(indexed_workspace, process_client):
    options = {"within": "targets@1", "model": "fast"}
    with Workspace(indexed_workspace.store.object_store.url, process_client, progress=False) as cluster_workspace:
        hits = cluster_workspace.search("targets", **options)
    pd.testing.assert_frame_equal(hits, indexed_workspace.search("targets", **options))


def test_search_command(indexed_workspace, cli):
    arguments = ["--store", indexed_workspace.store.object_store.url, "search", "-", "--in", "targets"]
    process = cli(*arguments, "--top", 1, "--model", "fast", input=f">myoglobin\n{MYOGLOBIN}\n")
    hits = pd.read_csv(io.StringIO(process.stdout), sep="\t")
    assert hits[["query", "rank", "target"]].to_numpy().tolist() == [["myoglobin", 1, "fusion"]]


@pytest.mark.parametrize(("model", "has_embeddings"), [("default", True), ("fast", True), ("fast", False)])
def test_scores_are_calibrated_for_the_installed_weights(model, has_embeddings):
    """After retraining a model, run ``python -m tests.benchmarks.search calibrate`` for new coefficients."""
    index = DomainEmbedder.from_name(model).load_model().scope
    queries, candidates = search_labelled_domains(index, np.arange(0, len(index), 100), has_embeddings)
    scores = expit(compute_log_odds(candidates, queries, model))
    for low, high in [(0, 0.1), (0.1, 0.9), (0.9, 1)]:
        is_in_bin = (scores > low) & (scores <= high)
        assert is_in_bin.sum() > 50
        assert candidates["is_homolog"][is_in_bin].mean() == pytest.approx(scores[is_in_bin].mean(), abs=0.15)
