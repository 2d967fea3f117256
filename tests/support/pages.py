"""Shared by the tests of predictions, reports and the server: text that needs escaping, and a running server."""

import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd

UBIQUITIN = "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG"
ANGIOTENSIN = "DRVYIHPFHL"
"""Too short to have a domain."""
SCRIPT_INJECTION = "</script><img/src=x/onerror=alert(1)><script>alert(2)</script>"
SPECIAL_CHARACTER_IDS = [SCRIPT_INJECTION, "';DROP", "=1+1", "../x"]
ENRICHED_RESIDUES = {"<b>acid</b>": "DDEEGSAL", "$base^$": "KKRRGSAL", "_α/β": "FWYVGSAL"}
"""By class name."""


def make_labelled_proteins(class_size=20):
    """Return ``id``, ``sequence`` and ``kind``: classes with special characters, which differ in composition."""
    generator = np.random.default_rng(0)
    rows = []
    for label, residues in ENRICHED_RESIDUES.items():
        alphabet = list(residues * 2 + "ACDEFGHIKLMNPQRSTVWY")
        for _ in range(class_size):
            rows.append((label, "".join(generator.choice(alphabet, generator.integers(30, 60)))))
    plain_ids = [f"p{index}" for index in range(len(SPECIAL_CHARACTER_IDS), len(rows))]
    return pd.DataFrame(rows, columns=["kind", "sequence"]).assign(id=SPECIAL_CHARACTER_IDS + plain_ids)


def add_task_labels(proteins):
    """Add a label for each task but classification. All follow from the residues D, E, K and R."""
    sequences = proteins["sequence"]
    acidic_fraction = sequences.str.count("[DE]") / sequences.str.len()
    basic_fraction = sequences.str.count("[KR]") / sequences.str.len()
    tags = np.where(acidic_fraction > 0.12, "acidic;", "") + np.where(basic_fraction > 0.12, "basic;", "") + "protein"
    charges = {"D": "-1.0", "E": "-1.0", "K": "1.0", "R": "1.0"}
    return proteins.assign(
        charge=(basic_fraction - acidic_fraction).round(4).astype(str),
        tags=tags,
        sites=sequences.str.replace("[^DE]", "n", regex=True).str.replace("[DE]", "y", regex=True),
        charges=[";".join(charges.get(residue, "0.5") for residue in sequence) for sequence in sequences],
    )


TASKS_BY_LABEL = {
    "charge": "regression",
    "tags": "multilabel",
    "sites": "residue-classification",
    "charges": "residue-regression",
}


@contextmanager
def run_server(*arguments, **options):
    """Run ``foldline ARGUMENTS --port 0``, yield its URL, and stop it."""
    command = [sys.executable, "-m", "foldline.platform", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as server:
        try:
            output = ""
            match = None
            while match is None:
                line = server.stderr.readline()
                assert line, output
                output += line
                match = re.search(r"http://127\.0\.0\.1:\d+", output)
            yield match[0]
            server.send_signal(signal.SIGTERM)
            assert "Traceback" not in server.stderr.read()
        finally:
            server.kill()
