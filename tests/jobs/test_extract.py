import itertools
import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.encoders.batch import EncodedBatch
from foldline.encoders.encoder import Encoder
from foldline.encoders.esm2.onnx_backend import OnnxEsm2Encoder
from foldline.features.embeddings.pooling import PooledEmbedding
from foldline.features.registry import get_family, parse_features
from foldline.jobs import extract, extraction_plan
from foldline.jobs.profiles.secondary_structure import backfill_with_embeddings
from foldline.jobs.transformer import FeatureTransformer
from foldline.platform import Workspace
from foldline.schemas.errors import FoldlineError, InputError, NotFoundError
from foldline.schemas.families import Family
from foldline.schemas.proteins import Proteins
from foldline.storage import segments
from foldline.storage.features import get_feature_section
from tests.support.proteins import assert_dataset_equals, compute_composition, make_random_proteins
from tests.support.structure import predict_secondary_structure


def create_length_extractor(compute=lambda proteins: proteins.lengths[:, None], version=1, **options):
    return Family("length", version, "sequence", "", "", lambda: ["n"], compute, **options).bind()


@pytest.fixture(params=[0, 1000], ids=["dataframe", "eager"])
def either_schedule(request, monkeypatch):
    monkeypatch.setattr(extract, "MAX_EAGER_PARTITIONS", request.param)


def test_nothing_is_computed_twice(workspace):
    proteins = make_random_proteins(30)
    workspace.ingest("set", proteins | {"duplicate": proteins["p0"]})
    assert workspace.extract("set", "aac,dpc")["computed"] == 30
    commit_count = workspace.store_info()["commits"]
    assert workspace.extract("set", "dpc,aac")["computed"] == 0
    assert workspace.store_info()["commits"] == commit_count
    workspace.ingest("set", make_random_proteins(10, seed=1, prefix="new"))
    assert workspace.extract("set", "aac,dpc")["computed"] == 10
    workspace.ingest("other", {"renamed": proteins["p7"]})
    assert workspace.extract("other", "aac")["computed"] == 0


@pytest.mark.usefixtures("either_schedule")
def test_each_family_computes_only_its_missing_rows(workspace):
    proteins = make_random_proteins(50)
    workspace.ingest("large", proteins)
    workspace.ingest("small", {protein_id: proteins[protein_id] for protein_id in ("p9", "p3")})
    assert workspace.extract("small", "aac")["computed"] == 2
    assert [family["computed"] for family in workspace.extract("large", "aac,dpc")["families"]] == [48, 50]
    assert_dataset_equals(workspace, "large", proteins)


def test_a_new_version_of_a_family_is_recomputed(workspace):
    workspace.ingest("set", {"a": "MKV"})
    workspace.extract("set", [create_length_extractor()])
    doubled = create_length_extractor(lambda proteins: 2 * proteins.lengths[:, None], version=2)
    assert workspace.read_features("set", [doubled])["length_n"].tolist() == [6]
    assert workspace.query("SELECT length_n FROM 'set'")["length_n"].tolist() == [6]


@pytest.mark.usefixtures("either_schedule")
def test_a_failed_job_keeps_its_finished_partitions(workspace):
    call_counter = itertools.count()

    def fail_after_twenty_calls(proteins):
        return proteins.lengths[:, None] * (np.nan if next(call_counter) > 20 else 1)

    workspace.ingest("set", make_random_proteins(40))
    with pytest.raises(FoldlineError, match="not finite"):
        workspace.extract("set", [create_length_extractor(fail_after_twenty_calls, batch_residues=100)])
    assert 0 < workspace.extract("set", [create_length_extractor()])["computed"] < 40


@given(selections=st.lists(st.lists(st.integers(0, 39), min_size=1, max_size=30), min_size=1, max_size=3))
def test_overlapping_datasets_in_any_order_get_the_correct_rows(tmp_path_factory, selections):
    sequences = list(make_random_proteins(40).values())
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(segments.SEGMENT_RESIDUES, "sequence", 400)
        patch.setattr(extraction_plan, "MAX_TASK_VALUES", 100)
        workspace = Workspace(tmp_path_factory.mktemp("store"), progress=False)
        for number, rows in enumerate(selections):
            proteins = {f"p{index}": sequences[row] for index, row in enumerate(rows)}
            workspace.ingest(f"set{number}", proteins)
            assert_dataset_equals(workspace, f"set{number}", proteins)
    stored_sequences = pd.read_parquet(f"{workspace.store_url}/segments/sequence")
    assert len(stored_sequences) == len(set(itertools.chain(*selections)))


def test_process_workers_store_the_same_features(tmp_path, process_client):
    proteins = make_random_proteins(3000, lengths=(80, 200))
    with Workspace(tmp_path, process_client, progress=False) as workspace:
        workspace.ingest("set", proteins)
        assert workspace.extract("set", "aac")["computed"] == 3000
        assert_dataset_equals(workspace, "set", proteins)
        lazy_frame = workspace.read_features("set", "aac", form="dask")
        values = process_client.compute(lazy_frame).result().iloc[:, 1:]
        np.testing.assert_allclose(values, compute_composition(proteins), rtol=1e-6)


@pytest.fixture
def encoded_sequences(monkeypatch):
    """Every sequence that the ONNX back end encodes."""
    encoded_sequences = []
    encode_batch = OnnxEsm2Encoder.encode_batch

    def record_batch(encoder, sequences):
        encoded_sequences.extend(sequences)
        return encode_batch(encoder, sequences)

    monkeypatch.setattr(OnnxEsm2Encoder, "encode_batch", record_batch)
    return encoded_sequences


def test_predicted_structure_shares_the_forward_pass_of_embeddings(workspace, encoded_sequences):
    workspace.ingest("set", {"a": "MKVLAWEEHK", "b": "GSTVTV", "duplicate": "GSTVTV"})
    dataset = workspace.store.datasets.open("set")
    extractors = parse_features("esm2,spine-s")
    assert (
        backfill_with_embeddings(workspace.store, workspace.runner, dataset, parse_features("esm2:8M,aac")) is dataset
    )
    dataset = backfill_with_embeddings(workspace.store, workspace.runner, dataset, extractors)
    assert extract.extract_features(workspace.store, workspace.runner, dataset, extractors).computed_counts == [0, 2]
    assert sorted(encoded_sequences) == ["GSTVTV", "MKVLAWEEHK"]
    proteins = workspace.store.read_proteins(dataset, "ss")
    np.testing.assert_allclose(proteins.ss, predict_secondary_structure(proteins), atol=1e-5)


def test_a_model_on_embeddings_and_structure_predicts_with_one_forward_pass(workspace, encoded_sequences):
    sequences = ["MKEELAK", "AEELLKK", "EAAKELE", "LKEAEKL", "GTVTVSG", "TVNVTYT", "SVTITVG", "YTVTVNG"]
    table = pd.DataFrame({"id": sequences, "sequence": sequences, "kind": ["helix"] * 4 + ["strand"] * 4})
    workspace.ingest("set", table)
    workspace.train("set", "kind", name="model", recipe={"features": "ss-content,esm2,aac"}, folds=0)
    queries = {"a": "MKVLAWEEHK", "b": "GSTVTV"}
    workspace.ingest("new", queries)
    encoded_sequences.clear()
    from_sequences = workspace.predict(sequences=queries, model="model")
    assert sorted(encoded_sequences) == sorted(queries.values())
    encoded_sequences.clear()
    pd.testing.assert_frame_equal(workspace.predict("new", model="model"), from_sequences, atol=1e-3)
    assert sorted(encoded_sequences) == sorted(queries.values())


def test_embedding_families_share_one_forward_pass(workspace, encoded_sequences):
    proteins = make_random_proteins(6)
    workspace.ingest("set", proteins)
    workspace.ingest("subset", {"p0": proteins["p0"]})
    workspace.extract("subset", "esm2:8M")
    encoded_sequences.clear()
    workspace.extract("set", "esm2:8M,aac,esm2-segments:8M,esm2-residues:8M")
    assert sorted(encoded_sequences) == sorted(proteins.values())
    encoded_sequences.clear()
    FeatureTransformer("esm2:8M,aac,esm2-segments:8M").fit_transform(list(proteins.values()))
    assert encoded_sequences == list(proteins.values())


def test_the_manifest_records_the_back_end(workspace):
    workspace.ingest("set", {"a": "MKV"})
    (family,) = workspace.extract("set", "esm2:8M")["families"]
    (entry,) = workspace.store.commit_log.read_catalog()[get_feature_section(family["key"])].values()
    assert entry.info["backend"] == "onnx-int8"


def test_gpu_tasks_run_on_the_worker_that_owns_the_device(tmp_path):
    from distributed import Client, Scheduler, SpecCluster, Worker, get_worker

    @dataclass(frozen=True)
    class WorkerNameEncoder(Encoder):
        """Outputs 1 on the worker named gpu, and 0 on any other."""

        resources = {"GPU": 0.25}

        def encode_batch(self, sequences):
            offsets = Proteins.from_sequences(sequences).offsets
            return EncodedBatch(offsets, np.full((offsets[-1], 1), get_worker().name == "gpu", np.float32))

    def create_encoders(device):
        assert device == "cuda"
        return [WorkerNameEncoder()]

    extractor = create_length_extractor(PooledEmbedding(create_encoders, EncodedBatch.average_chains))
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    scheduler = {"cls": Scheduler, "options": {**loopback, "dashboard": False}}
    workers = {
        "gpu": {"cls": Worker, "options": {**loopback, "nthreads": 1, "resources": {"GPU": 1}}},
        "cpu": {"cls": Worker, "options": {**loopback, "nthreads": 8}},
    }
    with (
        SpecCluster(workers, scheduler) as cluster,
        Client(cluster, set_as_default=False) as client,
        Workspace(tmp_path, client, progress=False) as workspace,
    ):
        client.wait_for_workers(2)
        for seed in range(4):  # each ingestion is a segment, and so a partition
            workspace.ingest("set", make_random_proteins(5, seed=seed, prefix=f"s{seed}"))
        features = workspace.read_features("set", [extractor, "aac"])
    assert features["length_n"].tolist() == [1] * 20


def test_a_missing_input_is_named(workspace):
    workspace.ingest("set", {"a": "MKV", "b": "MKL"})
    with pytest.raises(InputError, match=r"\(a, b\).*foldline profile set"):
        workspace.extract("set", "aac,pssm-s")


def test_specs_are_normalized_and_validated():
    extractors = parse_features(["esm2:35m", "ESM2:size=150M"])
    assert [extractor.spec for extractor in extractors] == ["esm2:size=35M", "esm2"]
    with pytest.raises(NotFoundError, match="did you mean 'cksaap'"):
        parse_features("cksap")
    with pytest.raises(NotFoundError, match="did you mean 'gap'"):
        parse_features("cksaap:gaps=1")
    with pytest.raises(InputError, match="must be an integer"):
        parse_features("cksaap:gap=1.5")


def test_a_family_declared_in_this_process_can_be_looked_up_by_name():
    assert create_length_extractor().family is get_family("length")


def test_commands(workspace, cli):
    workspace.ingest("set", make_random_proteins(3))
    assert "3 proteins computed, 0 reused" in cli("extract", "set", "--features", "aac").stdout
    sizes = {family["name"]: family["size"] for family in json.loads(cli("features", "--json").stdout)["features"]}
    assert (sizes["aac"], sizes["dpc"], sizes["esm2"]) == (20, 400, 7040)
