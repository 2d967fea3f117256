"""Run the commands of the README and the tutorial as a new user would: in order, in a directory with only the examples.

Every ``sh`` and ``python`` block runs. A block under ``<!-- install -->`` installs or tests foldline, which cannot be
done from inside a test, so only its ``foldline`` commands run. ``foldline serve`` gets a free port, and is stopped.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig

import httpx

from tests.conftest import ROOT
from tests.support.pages import run_server

CODE_BLOCK = re.compile(r"^(<!-- install -->\n+)?```(sh|bash|shell|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SERVE_COMMAND = re.compile(r"^foldline (serve\b.*)$", re.MULTILINE)


def run_page(page, directory):
    """Run a page's blocks, and return the reports that they name."""
    environment = {
        name: value for name, value in os.environ.items() if name not in ("FOLDLINE_STORE", "FOLDLINE_TOKEN")
    }
    environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), environment["PATH"]])

    def run_process(*command):
        process = subprocess.run(
            command, cwd=directory, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        message = f"{page}:\n{command[-1]}\n{process.stderr}"
        assert process.returncode == 0, message
        assert "Traceback" not in process.stderr, message

    text = (ROOT / page).read_text("utf-8")
    python_blocks = []
    for install_marker, language, code in CODE_BLOCK.findall(text):
        if language == "python":
            python_blocks.append(code)
            continue
        if install_marker:
            code = "\n".join(re.findall(r"(?:^|&& )(?:\S*/)?(foldline [^&\n]*)", code, re.MULTILINE))
        for index, part in enumerate(SERVE_COMMAND.split(code)):
            if index % 2 == 0:
                run_process("bash", "-eo", "pipefail", "-c", part)
                continue
            with run_server(*shlex.split(part, comments=True), cwd=directory, env=environment) as address:
                assert "Predict" in httpx.get(address, timeout=300, trust_env=False).text
    run_process(sys.executable, "-c", "\n".join(python_blocks))
    return re.findall(r"--report (\S+\.html)", "".join(code for *_, code in CODE_BLOCK.findall(text)))


def test_every_command_in_the_readme_and_the_tutorial(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for page in ("README.md", "docs/tutorial.md"):  # in one store, so that embeddings are computed once
        reports = run_page(page, tmp_path)
        assert reports, f"{page} makes no report"
        assert all("</html>" in (tmp_path / name).read_text("utf-8") for name in reports)


def test_every_command_on_the_search_page(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (report,) = run_page("docs/search.md", tmp_path)
    assert "</html>" in (tmp_path / report).read_text("utf-8")
