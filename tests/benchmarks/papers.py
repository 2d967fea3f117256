"""``ss-svm-rules`` on RS126, 7-fold by chain, against scikit-learn's SVC on the same windows and folds.

SVC is slow, so it fits some of the 42 SVMs (``--fits``; 42 for all), at C = 1, and its time is scaled by the sum of the
squared training sizes. Both sides use every core.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.svm import SVC

from foldline.features.sequence.windows import encode_windows, get_window_codes
from foldline.jobs.learning.recipes import load_recipe
from foldline.learn.windows.binary_svm import fit_path
from foldline.learn.windows.model import BINARY_TASKS
from foldline.platform import Workspace
from foldline.schemas.alphabets import SS3
from tests.benchmarks.timing import DATA, measure_seconds, print_markdown_table

RECIPE = load_recipe("ss-svm-rules")
GAMMA = RECIPE.residues["gamma"]
WINDOW_SIZE = RECIPE.residues["window"]
CV_FOLDS = 7
SAMPLING_ORDER = ("H/~H", "E/C", "E/~E", "H/E", "C/~C", "H/C")
"""Alternates between the two kinds of SVM, which differ in size."""


class BinaryProblem(NamedTuple):
    name: str
    signs: np.ndarray
    train: np.ndarray
    test: np.ndarray


def list_problems(predictions, proteins):
    states = np.array([SS3.index(state) for state in "".join(predictions["label"])])
    cv_folds = np.repeat(predictions["fold"].to_numpy(), proteins.lengths)
    problems = []
    for cv_fold in range(CV_FOLDS):
        for name in SAMPLING_ORDER:
            signs = np.array(BINARY_TASKS[name], float)[states]
            is_test = cv_folds == cv_fold
            problems.append(BinaryProblem(name, signs, (signs != 0) & ~is_test, (signs != 0) & is_test))
    return problems


def compare_with_svc(proteins, problem):
    name, signs, train, test = problem
    one_hot = encode_windows(proteins, WINDOW_SIZE)
    svc = SVC(C=1, gamma=GAMMA, cache_size=2000)
    svc_seconds, expected = measure_seconds(lambda: svc.fit(one_hot[train], signs[train]).predict(one_hot[test]))
    codes = get_window_codes(proteins, WINDOW_SIZE)
    ((svm, _),) = fit_path(codes[train], signs[train], [1], GAMMA)
    actual = np.sign(svm.compute_margins(codes[test]))
    accuracies = [f"{np.mean(predicted == signs[test]):.4f}" for predicted in (expected, actual)]
    return name, svc_seconds, *accuracies, (actual != expected).sum()


def sum_squared_sizes(problems):
    return sum(float(problem.train.sum()) ** 2 for problem in problems)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=2)
    fit_count = parser.parse_args().fits
    with tempfile.TemporaryDirectory() as store, Workspace(store, progress=False) as workspace:
        workspace.ingest("rs126", DATA / "secondary/rs126.fasta", dssp=DATA / "secondary/rs126.dssp3.fasta")
        proteins = workspace.store.read_proteins(workspace.store.datasets.open("rs126"))
        core_count = workspace.runner.core_count
        command = [sys.executable, "-m", "foldline.platform", "-q", "--store", store, "evaluate", "rs126"]
        command += ["--recipe", "ss-svm-rules", "--cv", str(CV_FOLDS), "--json"]
        tuned_seconds, process = measure_seconds(lambda: subprocess.run(command, capture_output=True, check=True))
        fixed_recipe = RECIPE.override({"residues.C": 1})
        fixed_seconds, run = measure_seconds(lambda: workspace.evaluate("rs126", recipe=fixed_recipe, cv=CV_FOLDS))

    problems = list_problems(run.tables["predictions"], proteins)
    with ThreadPoolExecutor(core_count) as pool:
        comparisons = list(pool.map(partial(compare_with_svc, proteins), problems[:fit_count]))
    print_markdown_table(["SVM", "SVC, s", "SVC's accuracy", "foldline's", "Differing predictions"], comparisons)
    work_ratio = sum_squared_sizes(problems) / sum_squared_sizes(problems[:fit_count])
    svc_seconds = sum(row[1] for row in comparisons) * work_ratio / core_count
    tuned_accuracy = json.loads(process.stdout)["accuracy"]
    rows = [
        (f"SVC, C = 1, from {fit_count} of {len(problems)} fits", svc_seconds, "", ""),
        ("`Workspace.evaluate`, C = 1, with rules", fixed_seconds, svc_seconds / fixed_seconds, run.accuracy),
        ("`foldline evaluate`, C tuned, with rules", tuned_seconds, svc_seconds / tuned_seconds, tuned_accuracy),
    ]
    print_markdown_table(["7-fold on RS126", "Seconds", "Speed-up", "Q3"], rows)


if __name__ == "__main__":
    main()
