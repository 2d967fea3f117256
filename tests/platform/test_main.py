"""Global options and exit statuses of the command line."""

import pytest

from foldline.platform import FoldlineError, Workspace, __version__
from tests.support.proteins import make_random_proteins


def test_the_version_is_that_of_the_package(cli):
    assert cli("--version").stdout == f"foldline {__version__}\n"


def test_threads_take_precedence_over_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert Workspace(tmp_path).runner.core_count == 1
    assert Workspace(tmp_path, threads=3).runner.core_count == 3


def test_invalid_runtime_options_are_refused(cli, tmp_path):
    assert "threads must be at least 1" in cli("datasets", "list", "--threads", "0", status=2).stderr
    with pytest.raises(FoldlineError, match="device must be one of auto, cpu, cuda"):
        Workspace(tmp_path, device="gpu")


def test_a_full_disk_is_a_failure_and_not_invalid_input(cli, workspace):
    workspace.ingest("set", make_random_proteins(2))
    assert "No space left" in cli("export", "set", "-f", "aac", "-o", "/dev/full", status=1).stderr


def test_messages_format_parameters_as_flags(cli):
    assert "does not use --pssm" in cli("predict", "-", "--model", "fast", "--pssm", "absent", input="").stderr
