import os
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from foldline.encoders import cache
from foldline.encoders.esm2 import weights
from foldline.schemas.errors import InputError, NotFoundError

DOWNLOAD_SCRIPT = """
import logging
from foldline.encoders.esm2.weights import download_weights
logging.basicConfig(level=logging.INFO)
print(*download_weights(["8M"]))
"""


@pytest.fixture(scope="module")
def weights_path(tmp_path_factory):
    (path,) = weights.download_weights(["8m"], tmp_path_factory.mktemp("weights"))
    return path


@pytest.fixture
def empty_cache(tmp_path, monkeypatch, weights_path):
    monkeypatch.setenv("FOLDLINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FOLDLINE_WEIGHTS", str(weights_path.parents[1]))
    return tmp_path / "cache"


def get_hub_environment(directory, port):
    """Return variables for a process that has no weights, and whose hub is a port on loopback."""
    return {
        **dict.fromkeys(("HF_HUB_CACHE", "HF_HOME", "FOLDLINE_CACHE"), str(directory / "empty")),
        **dict.fromkeys(("FOLDLINE_WEIGHTS", "HF_HUB_OFFLINE", "HF_TOKEN"), ""),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
        "HF_HUB_ETAG_TIMEOUT": "10",
        "HF_ENDPOINT": f"http://127.0.0.1:{port}",
    }


def test_concurrent_processes_convert_once(empty_cache):
    command = [sys.executable, "-c", DOWNLOAD_SCRIPT]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) for _ in range(3)]
    outputs, logs = zip(*(process.communicate(timeout=600) for process in processes), strict=True)
    assert {output.strip() for output in outputs} == {str(path) for path in empty_cache.glob("*.onnx")}
    assert "".join(logs).count("Converting") == 1


def test_a_corrupted_conversion_is_repeated(empty_cache, config):
    path = weights.get_onnx_model_path(config)
    original = path.read_bytes()
    path.write_bytes(original[:5000] + bytes([original[5000] ^ 1]) + original[5001:])
    assert weights.get_onnx_model_path(config).read_bytes() == original


def test_missing_or_truncated_weights_are_refused(empty_cache, weights_path, tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDLINE_WEIGHTS", str(tmp_path))
    with pytest.raises(InputError, match=r"does not contain ESM-2 8M; download https://huggingface\.co/"):
        weights.download_weights(["8M"])
    (tmp_path / "model.safetensors").write_bytes(weights_path.read_bytes()[:-1])
    with pytest.raises(InputError, match="SHA-256 differs"):
        weights.download_weights(["8M"])
    with pytest.raises(NotFoundError, match="ESM-2 size '3B'"):
        weights.download_weights(["3B"])


def test_without_a_writable_home_the_cache_is_private(empty_cache, config, weights_path, tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDLINE_CACHE", str(weights_path / "not-a-directory"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert weights.get_onnx_model_path(config).parent == tmp_path / f"foldline-{os.getuid()}"
    assert cache.get_cache_directory().stat().st_mode & 0o777 == 0o700


def test_the_cache_needs_no_unix_user_id(weights_path, tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDLINE_CACHE", str(weights_path / "not-a-directory"))
    monkeypatch.setenv("LOGNAME", "ada")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.delattr(os, "getuid")
    assert cache.get_cache_directory() == tmp_path / "foldline-ada"


def test_only_the_pinned_revision_is_requested(config, weights_path, tmp_path):
    content = weights_path.read_bytes()
    requested_paths = set()

    class HubHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requested_paths.add(self.path)
            self.send_response(200)
            self.send_header("X-Repo-Commit", config.revision)
            self.send_header("ETag", config.sha256)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            if not self.path.endswith("model.safetensors"):
                self.send_error(404)
                return
            self.do_HEAD()
            self.wfile.write(content)

    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {**os.environ, **get_hub_environment(tmp_path, server.server_port)}
        try:
            subprocess.run([sys.executable, "-c", DOWNLOAD_SCRIPT], env=environment, check=True)
        finally:
            server.shutdown()
    weight_requests = {path for path in requested_paths if "safetensors" in path}
    assert weight_requests == {f"/facebook/esm2_t6_8M_UR50D/resolve/{config.revision}/model.safetensors"}


def test_an_unreachable_hub_is_reported_without_retries(cli, examples, tmp_path):
    with socket.socket() as closed_port:  # bound but not listening, so connections are refused
        closed_port.bind(("127.0.0.1", 0))
        environment = get_hub_environment(tmp_path, closed_port.getsockname()[1])
        start = time.monotonic()
        message = cli("predict", examples / "proteins.fasta", env=environment, status=1).stderr
    assert time.monotonic() - start < 20  # the hub client's retries alone sleep for 23 seconds
    assert "Retrying" not in message
    assert "https://huggingface.co/facebook/esm2_t30_150M_UR50D/resolve/a695f604" in message
    assert "DIRECTORY/esm2_t30_150M_UR50D/model.safetensors" in message
    assert "FOLDLINE_WEIGHTS=DIRECTORY" in message
