import gzip
import threading

import httpx
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from foldline.platform import FoldlineError, Workspace
from foldline.platform.server.access import AccessPolicy
from foldline.platform.server.routes import create_app
from foldline.platform.server.service import PredictionService
from tests.support.pages import ANGIOTENSIN, SPECIAL_CHARACTER_IDS, UBIQUITIN, make_labelled_proteins

TOKEN = "a-token-for-tests"
FASTA = f">ubiquitin\n{UBIQUITIN}\n" + "".join(f">{name}\nMKVLAAG\n" for name in SPECIAL_CHARACTER_IDS)
REQUEST = {"fasta": FASTA, "model": "kinds"}
JSON_HEADERS = {"content-type": "application/json"}


@pytest.fixture(scope="module")
def client(server_url):
    with httpx.Client(base_url=server_url, timeout=300, trust_env=False) as http_client:
        yield http_client


def create_test_client(workspace, models=(), access=None, max_queue=8):
    service = PredictionService(workspace.store, workspace.runner, models, 1000, max_queue)
    return service, TestClient(create_app(service, access or AccessPolicy()), "http://localhost")


def list_predicted_ids(response):
    assert response.status_code == 200, response.text
    return [row["id"] for row in response.json()["predictions"]]


@pytest.mark.parametrize("model", ["fast", "kinds", "charge"])
def test_the_api_responds_as_predict_does(client, served_workspace, tmp_path, model):
    table = served_workspace.predict(sequences=FASTA, model=model, output=tmp_path / "out.tsv")
    response = client.post("/api/predict", json={"fasta": FASTA, "model": model}).json()
    pd.testing.assert_frame_equal(pd.DataFrame(response["predictions"]), table, check_dtype=False)
    assert response["model"] == table["model"][0]
    upload = {"files": {"file": FASTA.encode("utf-16")}, "data": {"model": model}}
    assert client.post("/api/predict/file?format=tsv", **upload).text == (tmp_path / "out.tsv").read_text()


def test_models_and_probabilities_are_listed(client):
    assert client.get("/api/models").json() == {"models": ["fast", "kinds", "charge"], "max_residues": 1000}
    row = client.post("/api/predict?probabilities=true", json=REQUEST).json()["predictions"][0]
    assert sum(value for name, value in row.items() if "probab" in name) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("format", ["json", "jsonl", "tsv", "csv", "fasta", "ss8", "ss2", "gff3"])
def test_every_format_works_without_a_domain_and_without_a_protein(client, format):
    with_protein = client.post(f"/api/predict?format={format}", json={"sequences": {"angiotensin": ANGIOTENSIN}})
    without_protein = client.post(f"/api/predict?format={format}", json={"fasta": ""})
    assert (with_protein.status_code, without_protein.status_code) == (200, 200)
    assert "angiotensin" in with_protein.text
    assert len(without_protein.text.splitlines()) <= 2


def test_a_repeated_id_keeps_both_sequences(client):
    body = b'{"model": "kinds", "sequences": {"a": "MKVLAAG", "b": "MKV", "a": "DDEE"}}'
    rows = client.post("/api/predict", content=body, headers=JSON_HEADERS).json()["predictions"]
    assert [(row["id"], row["length"]) for row in rows] == [("a", 7), ("b", 3), ("a", 4)]
    assert list_predicted_ids(client.post("/api/predict", json={"sequences": {}})) == []


@pytest.mark.parametrize(
    ("request_options", "status", "message"),
    [
        ({"json": {"fasta": ">a\nMK8V"}}, 400, "line 2, record 'a'"),
        ({"json": {}}, 400, "either"),
        ({"json": {"sequence": "MKV"}}, 422, "sequence"),
        ({"json": REQUEST, "params": {"format": "gff3"}}, 400, "does not predict domains"),
        ({"json": REQUEST, "params": {"wild_type": "examples/proteins.fasta"}}, 422, "wild_type"),
        ({"json": {"fasta": "variant\n" + "M1A\n" * 1000}, "params": {"wild_type": "M" * 500}}, 413, "2 variants"),
        ({"json": {"fasta": "MK" * 501}}, 413, "1,002 residues"),
        ({"json": {"fasta": "MK" * 150_000}}, 413, "bytes"),
        ({"content": iter([b" " * 30_000] * 10), "headers": JSON_HEADERS}, 413, "Large"),
        ({"content": rb'{"fasta": ">\ud800\nMKV"}', "headers": JSON_HEADERS}, 422, "fasta"),
        ({"content": b'{"fasta": "MKV", "fasta": "MKL"}', "headers": JSON_HEADERS}, 400, "a field twice"),
        ({"content": b'{"sequences": {"a": 1, "a": "MKL"}}', "headers": JSON_HEADERS}, 400, "1 is not a sequence"),
        ({"json": REQUEST, "headers": {"host": "rebound.example"}}, 403, "host name"),
        ({"json": REQUEST, "headers": {"origin": "https://other.example"}}, 403, "other sites"),
        ({"json": REQUEST, "headers": {"origin": "http://127.0.0.1:1"}}, 403, "other sites"),
        ({"json": REQUEST, "headers": {"origin": "null"}}, 403, "other sites"),
    ],
)
def test_an_invalid_request_gets_its_cause(client, request_options, status, message):
    response = client.post("/api/predict", **request_options)
    assert response.status_code == status, response.text
    assert message in response.json()["detail"]


def test_an_upload_may_be_compressed_or_a_table(client):
    def upload_file(name, content, **parameters):
        return client.post(
            "/api/predict/file", files={"file": (name, content)}, data={"model": "kinds"}, params=parameters
        )

    assert list_predicted_ids(upload_file("a.fa.gz", gzip.compress(FASTA.encode()))) == [
        "ubiquitin",
        *SPECIAL_CHARACTER_IDS,
    ]
    table = f"name,light,heavy\nab1,{UBIQUITIN},{ANGIOTENSIN}\n".encode()
    response = upload_file("a.csv", table, sequence_column="heavy", id_column="name")
    assert [(row["id"], row["length"]) for row in response.json()["predictions"]] == [("ab1", len(ANGIOTENSIN))]
    oversized = upload_file("a.fa.gz", gzip.compress(b">a\nMKV" + b"\n" * 1_000_000))
    assert oversized.status_code == 400
    assert "200,000" in oversized.json()["detail"]


def test_a_request_cannot_name_a_file_or_a_model_that_is_not_offered(client, served_workspace, tmp_path):
    path = tmp_path / "own.foldline"
    served_workspace.export_model("kinds", path)
    for model in (str(path), "default", "kinds@1"):
        assert client.post("/api/predict", json={**REQUEST, "model": model}).status_code == 404
    _, test_client = create_test_client(served_workspace, [str(path)])
    assert test_client.get("/api/models").json()["models"] == ["own.foldline"]
    assert test_client.post("/api/predict", json={**REQUEST, "model": "own.foldline"}).status_code == 200
    assert test_client.post("/api/predict", json={**REQUEST, "model": str(path)}).status_code == 404


def test_a_wild_type_is_never_read_from_the_servers_disk(served_workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "MKVLAAG").write_text(f">private\n{UBIQUITIN}\n")
    _, test_client = create_test_client(served_workspace)
    request = {"fasta": "variant,score\nM1A,1\nK2A,2\n", "model": "charge"}
    response = test_client.post("/api/predict?wild_type=MKVLAAG", json=request)
    assert [row["length"] for row in response.json()["predictions"]] == [7, 7]


def test_a_model_stays_loaded_until_another_is_promoted(workspace):
    workspace.ingest("set", make_labelled_proteins())
    workspace.train("set", "kind", name="kinds", features="aac", folds=0)
    service, test_client = create_test_client(Workspace(workspace.store_url))
    assert service.list_model_names() == ["default", "fast", "kinds"]
    assert service.get_predictor("kinds") is service.get_predictor("kinds")
    workspace.train("set", "kind", name="kinds", features="aac", folds=0, seed=1)
    assert test_client.post("/api/predict", json=REQUEST).json()["model"] == "kinds@2"
    workspace.rollback_model("kinds")
    assert test_client.post("/api/predict", json=REQUEST).json()["model"] == "kinds@1"


def test_a_full_queue_rejects_and_then_recovers(served_workspace):
    service, test_client = create_test_client(served_workspace, max_queue=0)
    has_started = threading.Event()
    may_finish = threading.Event()

    def block_queue():
        has_started.set()
        may_finish.wait(300)

    async def is_disconnected():
        return False

    with test_client:
        blocking_request = test_client.portal.start_task_soon(service.run_queued, block_queue, is_disconnected)
        has_started.wait(300)
        rejected = test_client.post("/api/predict", json=REQUEST)
        health = test_client.get("/health").json()
        may_finish.set()
        blocking_request.result()
        assert (rejected.status_code, rejected.headers["retry-after"], health) == (503, "10", {"requests": 1})
        assert test_client.post("/api/predict", json=REQUEST).status_code == 200


@pytest.mark.parametrize(
    "options",
    [{"host": "0.0.0.0"}, {"host": ""}, {"host": "::"}, {"allowed_hosts": ["lab.example"]}, {"token": "short"}],
)
def test_other_addresses_need_a_strong_token(options):
    with pytest.raises(FoldlineError, match="token"):
        AccessPolicy.create_for_host(**{"host": "127.0.0.1", "token": None, **options})


def test_a_token_protects_every_route(served_workspace):
    access = AccessPolicy.create_for_host("127.0.0.1", TOKEN, ["lab.example"])
    _, test_client = create_test_client(served_workspace, access=access)
    for path in ("/", "/docs", "/openapi.json", "/api/models", "/health"):
        for authorization in ("", "Bearer", f"Bearer {TOKEN}x", "Basic !", TOKEN):
            assert test_client.get(path, headers={"authorization": authorization}).status_code == 401
        assert test_client.get(path, headers={"authorization": f"Bearer {TOKEN}"}).status_code == 200
    assert test_client.post("/api/predict", json=REQUEST).status_code == 401
    proxy_headers = {"host": "lab.example", "origin": "https://lab.example"}
    assert (
        test_client.post("/api/predict", json=REQUEST, auth=("anyone", TOKEN), headers=proxy_headers).status_code == 200
    )


def test_a_port_in_use_is_named(server_url, workspace):
    with pytest.raises(FoldlineError, match="another `port`"):
        workspace.serve(port=int(server_url.rpartition(":")[2]))
