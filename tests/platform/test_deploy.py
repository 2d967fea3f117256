"""Each file in deploy/ passes a checker for its format."""

import os
import shutil
import subprocess
import sys
import tomllib

import pytest
import yaml

from foldline.platform.clusters.profiles import find_profile
from foldline.schemas.clusters import ClusterSettings
from foldline.schemas.version import VERSION
from tests.conftest import ROOT
from tests.support.kubernetes import validate_manifest

DEPLOY_DIRECTORY = ROOT / "deploy"


@pytest.fixture
def run_checker(require_dependency):
    def run_program(program, *arguments, **environment):
        path = shutil.which(program) or shutil.which(program, path=os.path.dirname(sys.executable))
        command = [require_dependency(path, program), *arguments]
        result = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    return run_program


@pytest.mark.parametrize("path", sorted(DEPLOY_DIRECTORY.glob("kubernetes/*")), ids=lambda path: path.name)
def test_kubernetes_manifests(path):
    for manifest in yaml.safe_load_all(path.read_text()):
        validate_manifest(manifest)
        if manifest["kind"] == "ConfigMap":
            settings = ClusterSettings.parse(tomllib.loads(manifest["data"]["foldline.toml"]))
            assert [profile.gpus for profile in settings.clusters.values()] == [0, 1]
    assert f"foldline:{VERSION}" in path.read_text()


def test_dockerfile(run_checker):
    run_checker("hadolint", DEPLOY_DIRECTORY / "Dockerfile")
    lines = (DEPLOY_DIRECTORY / "Dockerfile").read_text().splitlines()
    assert [line for line in lines if line.startswith("USER")] == ["USER 10001"]


def test_compose_files(run_checker):
    arguments = ["-f", DEPLOY_DIRECTORY / "compose.yaml", "-f", DEPLOY_DIRECTORY / "compose.gpu.yaml", "config"]
    server = yaml.safe_load(run_checker("docker-compose", *arguments, FOLDLINE_TOKEN="test").stdout)["services"][
        "serve"
    ]
    assert [port["host_ip"] for port in server["ports"]] == ["127.0.0.1"]
    assert server["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


def test_systemd_units(run_checker, tmp_path):
    for unit in DEPLOY_DIRECTORY.glob("systemd/*"):  # the checker requires the program to exist
        text = unit.read_text().replace("/opt/foldline/bin", os.path.dirname(sys.executable))
        (tmp_path / unit.name).write_text(text)
    assert "foldline" not in run_checker("systemd-analyze", "verify", *tmp_path.iterdir()).stderr  # warnings exit 0


def test_crontab(run_checker):
    run_checker("crontab", "-n", DEPLOY_DIRECTORY / "cron/crontab")


def test_slurm_files(run_checker, monkeypatch):
    run_checker("shellcheck", DEPLOY_DIRECTORY / "slurm/predict.sbatch")
    monkeypatch.setenv("FOLDLINE_CONFIG", str(DEPLOY_DIRECTORY / "slurm/foldline.toml"))
    assert (find_profile("slurm").max_size, find_profile("slurm-gpu").gpus) == (8, 1)
