import json
import shutil
import subprocess
import sys

from tests.conftest import ROOT
from tests.faults.isolated_cluster import run_pipeline


def test_a_cluster_with_no_shared_disk_that_loses_a_worker_equals_a_local_run(
    require_dependency, unshare_command, workspace, tmp_path
):
    require_dependency(shutil.which("weed"), "SeaweedFS's weed")
    require_dependency(shutil.which("ip"), "iproute2")
    directory = tmp_path / "cluster"
    directory.mkdir()
    namespaces = [*unshare_command, "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command = [*namespaces, sys.executable, "-m", "tests.faults.isolated_cluster", directory]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr[-8000:]
    outcome = json.loads((directory / "results.json").read_text())
    assert outcome["workers"] == ["worker1"]
    assert outcome["results"] == run_pipeline(workspace, tmp_path)
