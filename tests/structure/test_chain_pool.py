"""The process pool of the per-chain stages, on real processes."""

import multiprocessing
import os
import subprocess
import sys

import pytest

from foldline.structure.chain_pool import CHUNK_CHAINS, IDLE_TIMEOUT_SECONDS, ChainPool

UNGUARDED_SCRIPT = """
import os, signal
from foldline.structure.chain_pool import ChainPool

print(sum(ChainPool(2, int).map_chains(lambda model, items: [1] * len(items), 0, range(100))), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


def map_process_ids(item_count):
    def list_process_ids(model, items):
        return [(item, os.getpid()) for item in items]

    return ChainPool(2, dict).map_chains(list_process_ids, {}, range(item_count))


@pytest.mark.parametrize(("item_count", "is_local"), [(0, True), (1, True), (3 * CHUNK_CHAINS + 1, False)])
def test_results_keep_their_order_and_only_a_large_batch_leaves_the_process(item_count, is_local):
    results = map_process_ids(item_count)
    assert [item for item, _ in results] == list(range(item_count))
    assert [pid == os.getpid() for _, pid in results] == [is_local] * item_count


def test_a_daemon_process_runs_the_stages_itself(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    assert {pid for _, pid in map_process_ids(3 * CHUNK_CHAINS)} == {os.getpid()}


def test_the_processes_neither_rerun_the_main_script_nor_outlive_it(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    command = [sys.executable, tmp_path / "script.py"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=IDLE_TIMEOUT_SECONDS / 2)
    assert result.stdout == "100\n"
