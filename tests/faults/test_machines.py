"""The conditions of real cluster nodes: cold caches, a read-only installation, no home directory, and Ctrl-C."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np

from foldline.platform import Workspace
from tests.conftest import ROOT
from tests.support.polling import wait_until
from tests.support.proteins import make_random_proteins, write_fasta


def test_cold_numba_caches_on_many_workers(workspace, cli, tmp_path):
    proteins = make_random_proteins(3000, lengths=(200, 300))
    workspace.ingest("set", proteins)
    cache_directory = tmp_path / "numba"
    cli("--cluster", 3, "extract", "set", "--features", "ctdd", env={"NUMBA_CACHE_DIR": str(cache_directory)})
    assert list(cache_directory.rglob("*.nbc"))
    reference = Workspace(tmp_path / "other", progress=False)
    reference.ingest("set", proteins)
    assert workspace.extract("set", "ctdd")["computed"] == 0
    assert workspace.read_features("set", "ctdd").equals(reference.read_features("set", "ctdd"))

    for path in cache_directory.rglob("*.nb[ci]"):
        os.truncate(path, 50)
    workspace.ingest("few", {"a": "MKVLAAGIV"})
    cli("extract", "few", "--features", "ctdd", env={"NUMBA_CACHE_DIR": str(cache_directory)})


def test_a_read_only_installation_and_home_directory(unshare_command, workspace, tmp_path):
    workspace.ingest("set", make_random_proteins(5))
    home = tmp_path / "home"
    home.mkdir()
    script = """
        for path in "$1" "$HOME"; do mount --bind "$path" "$path" && mount -o remount,bind,ro "$path"; done
        "$0" -m foldline.platform --store store export set --features ctdd -o out.npz
    """
    command = [*unshare_command, "sh", "-ec", script, sys.executable, ROOT]
    subprocess.run(command, cwd=tmp_path, env={"PATH": os.environ["PATH"], "HOME": str(home)}, check=True)
    expected = workspace.read_features("set", "ctdd").iloc[:, 1:]
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["X"], expected)


def test_ctrl_c_stops_cleanly_and_keeps_finished_work(workspace, tmp_path):
    protein_count = 6000
    proteins = make_random_proteins(protein_count, lengths=(200, 300))
    workspace.ingest("set", write_fasta(tmp_path / "in.fasta", proteins))
    command = [sys.executable, "-m", "foldline.platform", "--store", workspace.store_url]
    with subprocess.Popen(
        [*command, "extract", "set", "--features", "esm2:size=8M"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job would ignore it
    ) as process:
        wait_until(lambda: process.poll() is not None or list(Path(workspace.store_url).glob("features/*/*.parquet")))
        process.send_signal(signal.SIGINT)
        _, messages = process.communicate()
    assert process.returncode == 130
    assert "Traceback" not in messages
    assert "finished work is kept" in messages
    assert 0 < workspace.query('SELECT count("esm2:size=8M") FROM "set"').iloc[0, 0] < protein_count
    assert workspace.verify_store()["ok"]
