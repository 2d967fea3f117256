import multiprocessing
import subprocess
import sys

import pytest


@pytest.fixture(scope="session")
def process_context():
    """Starts real processes quickly, from a server process that has already imported the libraries."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.faults.steps"])
    return context


@pytest.fixture(scope="session")
def unshare_command(require_dependency):
    """The prefix of a command that runs as root in its own mount namespace, so its mounts affect nothing else."""
    command = ["unshare", "--map-root-user", "--mount"]
    require_dependency(sys.platform == "linux" and subprocess.run([*command, "true"]).returncode == 0, "namespaces")
    return command
