import os
import shutil

import pytest

from tests.support.browser import BROWSER_PROGRAMS, Browser
from tests.support.labelled_sources import make_labelled_sources, write_sources
from tests.support.slurm import run_slurm


@pytest.fixture(scope="session")
def slurm(require_dependency):
    is_available = shutil.which("slurmctld") and shutil.which("munged") and os.geteuid() == 0
    require_dependency(is_available, "Slurm, munge and root")
    with pytest.MonkeyPatch.context() as patch, run_slurm(patch):
        yield


@pytest.fixture
def write_profiles(tmp_path, monkeypatch):
    """``write_profiles(text)`` writes the foldline.toml that this test's workspaces and commands read."""
    monkeypatch.setenv("FOLDLINE_CONFIG", str(tmp_path / "foldline.toml"))
    return (tmp_path / "foldline.toml").write_text


@pytest.fixture
def job_workspace(workspace, tmp_path):
    """The workspace, with labelled sources in ``tmp_path``. Jobs that are still active at the end are cancelled."""
    write_sources(tmp_path, *make_labelled_sources(45, seed=1))
    yield workspace
    for job_id in workspace.jobs().query("state in ('queued', 'running')")["id"]:
        workspace.cancel_job(job_id)


@pytest.fixture(scope="session")
def get_browser(require_dependency, tmp_path_factory):
    """``get_browser(name)`` starts Chromium or Firefox on first use."""
    browsers = {}

    def start_browser(name):
        if name not in browsers:
            paths = [require_dependency(shutil.which(program), program) for program in BROWSER_PROGRAMS[name]]
            browsers[name] = Browser(name, *paths, tmp_path_factory.mktemp("downloads"))
        return browsers[name]

    yield start_browser
    for browser in browsers.values():
        browser.driver.quit()


@pytest.fixture
def browser(request, get_browser):
    """A new tab of Chromium, or of each browser with ``in_both_browsers``. A script error fails the test."""
    with get_browser(getattr(request, "param", "chromium")).open_tab() as tab:
        yield tab
