import json

import jsonschema
import pytest

from foldline.platform import Workspace
from foldline.schemas.errors import ClusterError
from tests.support.kubernetes import run_fake_api_server, validate_manifest


def test_a_profile_creates_valid_resources_computes_on_them_and_deletes_them(
    write_profiles, tmp_path, monkeypatch, caplog
):
    write_profiles(
        '[clusters.k8s]\nkind = "kubernetes"\nimage = "foldline:0.1.0"\nworkers = 2\ngpus = 1\nenv_secret = "s3"\n'
        'volumes = {"/data" = "claim"}'
    )
    monkeypatch.setenv("FOLDLINE_POD_NAME", "driver")
    monkeypatch.setenv("FOLDLINE_POD_UID", "1234")
    with run_fake_api_server(tmp_path, monkeypatch) as api, Workspace(cluster="k8s", progress=False) as workspace:
        assert workspace.runner.client.scheduler.address.startswith("tls://")
        assert workspace.runner.device == "cuda"
        assert list(workspace.runner.map(abs, [-1, -2], title="test", resources={"GPU": 1})) == [1, 2]

    assert "Continuing with 1 of 2 workers" in caplog.text
    cluster, secret, group = api.created
    for manifest in api.created:
        validate_manifest(manifest)
    owners = [manifest["metadata"]["ownerReferences"][0]["uid"] for manifest in api.created]
    assert owners == ["1234", cluster["metadata"]["uid"], cluster["metadata"]["uid"]]
    assert api.deleted == [group["metadata"]["name"], cluster["metadata"]["name"]]
    assert ["PRIVATE KEY" in json.dumps(manifest) for manifest in (cluster, secret, group)] == [False, True, False]

    pods = [cluster["spec"]["scheduler"]["spec"], group["spec"]["worker"]["spec"]]
    assert [pod["containers"][0]["resources"]["limits"].get("nvidia.com/gpu") for pod in pods] == [None, "1"]

    group["spec"]["worker"]["spec"]["volume"] = []
    with pytest.raises(jsonschema.ValidationError):
        validate_manifest(group)


def test_pods_that_cannot_start_are_explained(write_profiles, tmp_path, monkeypatch):
    monkeypatch.setattr("foldline.platform.clusters.kubernetes.KubernetesLauncher.poll_interval_seconds", 0)
    write_profiles('[clusters.k8s]\nkind = "kubernetes"\nimage = "foldline:0.1.0"\nworkers = 1')
    state = {"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}}
    with run_fake_api_server(tmp_path, monkeypatch) as api, Workspace(cluster="k8s", progress=False) as workspace:
        api.pending_pods.append({"metadata": {"name": "pod"}, "status": {"containerStatuses": [{"state": state}]}})
        with pytest.raises(ClusterError, match="ImagePullBackOff: no such image"):
            list(workspace.runner.map(abs, [1], title="test"))
