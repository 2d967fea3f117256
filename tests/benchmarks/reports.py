"""Writing and opening large prediction reports, and the server's response time beside the command's.

The large reports repeat the predictions of 200 chains of CB513, since only their size matters here.
"""

import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import httpx
import numpy as np

from foldline.jobs.inputs.records import load_records
from foldline.jobs.predict.results import Predictions
from foldline.platform import Workspace
from foldline.platform.reports import write_page
from foldline.platform.reports.predictions import render_prediction_report
from tests.benchmarks.timing import DATA, measure_seconds, print_markdown_table
from tests.support.browser import BROWSER_PROGRAMS, Browser
from tests.support.pages import UBIQUITIN, run_server

SAMPLE_SIZE = 200
WAIT_FOR_PAINT = """
const finish = arguments[0];
(function poll() {
  requestAnimationFrame(() => setTimeout(document.querySelector(".pager") ? finish : poll));
})();
"""


def measure_report(browser, sample, protein_count, path):
    rows = np.arange(protein_count) % len(sample)
    predictions = replace(
        sample,
        ids=[f"protein{index}" for index in range(protein_count)],
        descriptions=[
            f"Uncharacterized protein {index} OS=Homo sapiens OX=9606 PE=1" for index in range(protein_count)
        ],
        proteins=sample.proteins.take(rows),
        outputs=sample.outputs.take(rows),
    )
    write_seconds, _ = measure_seconds(lambda: write_page(render_prediction_report(predictions, "many"), path))

    def measure_until_painted(action):
        seconds, _ = measure_seconds(lambda: (action(), browser.driver.execute_async_script(WAIT_FOR_PAINT)))
        return seconds

    open_seconds = measure_until_painted(partial(browser.open_page, path))
    sort_seconds = measure_until_painted(
        partial(browser.run_script, "arguments[0].click()", browser.find_element("th button", "Fold"))
    )
    search_seconds = measure_until_painted(partial(browser.set_value, "input[type=search]", "beta barrel"))
    sizes = (f"{protein_count:,}", f"{len(predictions.proteins.residues):,}", path.stat().st_size / 1e6)
    return *sizes, write_seconds, open_seconds, sort_seconds, search_seconds


def measure_one_protein(url, model):
    fasta = f">u\n{UBIQUITIN}\n"
    command = [sys.executable, "-m", "foldline.platform", "predict", "-", "--model", model]
    with httpx.Client(timeout=300, trust_env=False) as client:
        calls = (
            partial(subprocess.run, command, input=fasta, text=True, capture_output=True, check=True),
            partial(Workspace(progress=False).predict, sequences=fasta, model=model),
            lambda: client.post(f"{url}/api/predict", json={"fasta": fasta, "model": model}).raise_for_status(),
        )
        return model, *(measure_seconds(call, repeats=3)[0] for call in calls)


def main(models):
    workspace = Workspace(progress=False)
    sequences = load_records(workspace.runner, DATA / "secondary/cb513.fasta").proteins.sequences()[:SAMPLE_SIZE]
    sample = Predictions.concatenate(list(workspace.iter_predictions(sequences=sequences, model="fast")))
    with tempfile.TemporaryDirectory() as directory:
        browser = Browser("chromium", *map(shutil.which, BROWSER_PROGRAMS["chromium"]), Path(directory))
        with browser.driver:
            rows = (
                measure_report(browser, sample, count, Path(directory, f"{count}.html")) for count in (2_000, 20_000)
            )
            headings = ["Proteins", "Residues", "File (MB)", "Write (s)", "Open (s)", "Sort (s)", "Search (s)"]
            print_markdown_table(headings, rows)
    print()
    with run_server("serve", *(f"--model={model}" for model in models)) as url:
        rows = (measure_one_protein(url, model) for model in models)
        print_markdown_table(["Ubiquitin, by model", "Command (s)", "Workspace (s)", "Server (s)"], rows)


if __name__ == "__main__":
    main(sys.argv[1:] or ["default", "fast"])
