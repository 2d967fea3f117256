"""Checks against the schemas of Kubernetes and of the Dask operator, and a fake API server."""

import json
import os
import signal
import subprocess
import sys
import threading
import uuid
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import distribution

import jsonschema
import kubernetes_validate
import yaml

from tests.support.ports import find_free_ports

CRD_DIRECTORY = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds"


@cache
def load_operator_schema(kind):
    text = distribution("dask-kubernetes").locate_file(f"{CRD_DIRECTORY}/{kind.lower()}.yaml").read_text()
    return _forbid_unknown_keys(yaml.load(text, yaml.CSafeLoader)["spec"]["versions"][0]["schema"]["openAPIV3Schema"])


def _forbid_unknown_keys(schema):
    """The API server drops unknown keys silently; here they are errors."""
    if "properties" in schema:
        properties = {key: _forbid_unknown_keys(value) for key, value in schema["properties"].items()}
        return {"additionalProperties": False, **schema, "properties": properties}
    return {**schema, "items": _forbid_unknown_keys(schema["items"])} if "items" in schema else schema


def validate_manifest(manifest):
    if manifest["apiVersion"].startswith("kubernetes.dask.org/"):
        jsonschema.Draft4Validator(load_operator_schema(manifest["kind"])).validate({"spec": manifest["spec"]})
    else:
        kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)


class _ApiRequestHandler(BaseHTTPRequestHandler):
    """Does what the operator and the kubelet would: each pod is a process on loopback."""

    def do_GET(self):
        if self.path.startswith("/version"):
            self.send_json({"major": "1", "minor": "34", "gitVersion": "v1.34.0"})
        elif "/services/" in self.path:
            spec = {"clusterIP": "127.0.0.1", "ports": [{"port": self.server.port}]}
            self.send_json({"metadata": {"name": self.path.rpartition("/")[2]}, "spec": spec})
        else:
            self.send_json({"kind": "PodList", "items": self.server.pending_pods, "metadata": {}})

    def do_POST(self):
        manifest = self.read_body()
        server = self.server
        if len(server.pods) == 2:  # a scheduler and one worker
            self.send_json({"message": "exceeded quota"}, 403)
            return
        manifest["metadata"]["uid"] = str(uuid.uuid4())
        server.created.append(manifest)
        if manifest["kind"] == "Secret":
            (server.directory / "credentials.pem").write_text(manifest["stringData"]["credentials.pem"])
            self.start_pod(server.created[0], "scheduler")
        elif manifest["kind"] == "DaskWorkerGroup" and not server.pending_pods:
            self.start_pod(manifest, "worker")
        self.send_json(manifest)

    def do_DELETE(self):
        self.read_body()
        name = self.path.partition("?")[0].rpartition("/")[2]
        self.server.deleted.append(name)
        if name in self.server.pods:
            _kill_pod(self.server.pods.pop(name))
        self.send_json({})

    def start_pod(self, manifest, role):
        substitutions = {"python": sys.executable, "0.0.0.0": "127.0.0.1", "8786": str(self.server.port)}
        substitutions["/run/foldline/credentials.pem"] = str(self.server.directory / "credentials.pem")
        container = manifest["spec"][role]["spec"]["containers"][0]
        command = [substitutions.get(argument, argument) for argument in container["command"]]
        self.server.pods[manifest["metadata"]["name"]] = subprocess.Popen(command, start_new_session=True)

    def read_body(self):
        return json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")

    def send_json(self, value, status=200):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


def _kill_pod(pod):
    os.killpg(pod.pid, signal.SIGKILL)
    pod.wait()


@contextmanager
def run_fake_api_server(directory, patch):
    with ThreadingHTTPServer(("127.0.0.1", 0), _ApiRequestHandler) as server:
        server.directory = directory
        (server.port,) = find_free_ports(1)
        server.created = []
        server.deleted = []
        server.pods = {}
        server.pending_pods = []
        settings = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "lab"}}],
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "users": [{"name": "test", "user": {"token": "test"}}],
        }
        (directory / "kubeconfig").write_text(json.dumps(settings))
        patch.setenv("KUBECONFIG", str(directory / "kubeconfig"))
        patch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        patch.setenv("KUBERNETES_SERVICE_PORT", str(server.server_port))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
            for pod in server.pods.values():
                _kill_pod(pod)
