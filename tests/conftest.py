"""Fixtures that tests of every package share."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from foldline.platform import Workspace
from tests.support.s3 import S3Server

ROOT = Path(__file__).parent.parent

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.register_profile("long", max_examples=20_000, deadline=None, database=None)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(scope="session")
def require_dependency():
    """A function that skips the test if a program or library is missing. In CI the test fails instead."""

    def check_dependency(dependency, description):
        if not dependency:
            abort_test = pytest.fail if os.environ.get("CI") else pytest.skip
            abort_test(f"needs {description}")
        return dependency

    return check_dependency


@pytest.fixture(scope="session")
def shared():
    """The directory of benchmark sets, format samples and peers' outputs, which is not part of the repository."""
    configured_directory = os.environ.get("FOLDLINE_TEST_DATA")
    directory = Path(configured_directory or ROOT.parent / "shared")
    if not (directory / "data").is_dir():
        abort_test = pytest.fail if configured_directory else pytest.skip
        abort_test(f"needs the reference data in {directory}")
    return directory


@pytest.fixture(scope="session")
def examples():
    return ROOT / "examples"


@pytest.fixture
def store_url(request, tmp_path):
    """The location of a test's store: a local directory, or an S3 URL if the fixture is parametrized with ``s3``."""
    if getattr(request, "param", "") == "s3":
        return request.getfixturevalue("s3").create_store_url()
    return str(tmp_path / "store")


@pytest.fixture
def workspace(store_url):
    with Workspace(store_url, progress=False) as open_workspace:
        yield open_workspace


@pytest.fixture(scope="session")
def process_client():
    """Two real process workers, started once: pass it as ``Workspace(store, process_client)``."""
    with Workspace(cluster=2, progress=False) as open_workspace:
        yield open_workspace.runner.client


@pytest.fixture
def cli(tmp_path, store_url):
    """Run the real command in ``tmp_path``, on the ``workspace`` fixture's store, and check its exit status."""

    def run_command(*arguments, status=0, env=None, **options):
        process = subprocess.run(
            [sys.executable, "-m", "foldline.platform", *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, "FOLDLINE_STORE": store_url, **(env or {})},
            capture_output=True,
            text=True,
            **options,
        )
        assert "Traceback" not in process.stderr, process.stderr
        assert process.returncode == status, process.stderr
        return process

    return run_command


@pytest.fixture(scope="session")
def s3(require_dependency, tmp_path_factory):
    """A real S3 server on loopback, which this process and its children are configured to use."""
    executable = require_dependency(shutil.which("weed"), "SeaweedFS's weed")
    server = S3Server(executable, tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in server.environment.items():
            patch.setenv(name, value)
        try:
            server.start()
            yield server
        finally:
            server.close()
