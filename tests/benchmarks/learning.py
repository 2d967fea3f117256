"""The SVM's jackknife, grid search and SVM-RFE beside scikit-learn, on the same cores and real features.

    python -m tests.benchmarks.learning [--store URL] PART...

``speed`` times all three (``speed-grid``: only that one). scikit-learn's time is extrapolated from the stated sample,
and a ``Workspace`` call includes reading the features and storing the run. ``agreement`` compares all results.
``workers-jackknife``, ``workers-grid`` and ``workers-rfe`` compare one process worker with two. ``astral`` measures the
time and memory of training on all of ASTRAL.
"""

import argparse
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import parallel_config
from sklearn.feature_selection import RFE
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, LeaveOneOut, PredefinedSplit, cross_val_predict
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

from foldline.jobs.learning.recipes import load_recipe
from foldline.learn.svm.estimators import SVMRFE, SVMClassifier
from foldline.platform import Workspace
from tests.benchmarks.timing import DATA, measure_command, measure_seconds, print_markdown_table

CORE_COUNT = len(os.sched_getaffinity(0))
PAPER_RECIPE = load_recipe("pssm-spine-s")
C = 500
GAMMA = 0.055
GRID = {"C": [2.0**power for power in range(-5, 16, 2)], "gamma": [2.0**power for power in range(-15, 4, 2)]}
GRID_RECIPE = PAPER_RECIPE.override({"grid": GRID})
WIDE_FEATURES = "profeat,cksaap:gap=9"
RFE_SAMPLE_STEPS = 12
# The dataset, the target, the excluded classes, and the number of scikit-learn's fits that are timed.
JACKKNIFE_CASES = [("tg", "class", ["small"], 60), ("edd", "fold", [], 8)]


def ingest_benchmark_sets(workspace):
    stored_names = set(workspace.datasets()["name"])
    for name in {"tg", "edd"} - stored_names:
        files = {kind: next(DATA.glob(f"fold/{name}.{kind}*")) for kind in ("labels", "pssm", "ss")}
        workspace.ingest(name, DATA / f"fold/{name}.fasta", **files)
    if "1189" not in stored_names:
        workspace.ingest("1189", DATA / "class/1189.fasta", labels=DATA / "class/1189.labels.tsv")


def ingest_astral(workspace):
    workspace.ingest("astral-classes", DATA / "scop/astral40-2.06.fa.gz")
    table = workspace.dataset("astral-classes")
    levels = table["description"].str.split().str[0].str.split(".")
    labels = pd.DataFrame({"id": table["id"], "class": levels.str[0], "fold": levels.str[:2].str.join(".")})
    workspace.ingest("astral-classes", labels=labels)


def read_scaled_features(workspace, name, target, features=PAPER_RECIPE.features, exclude=()):
    y = workspace.dataset(name)[target].to_numpy(str)
    workspace.extract(name, features)
    X = workspace.read_features(name, features).iloc[:, 1:].to_numpy(float)
    is_kept = ~np.isin(y, exclude)
    return MinMaxScaler().fit_transform(X[is_kept]), y[is_kept]


def measure_on_all_cores(function, items):
    with ThreadPoolExecutor(CORE_COUNT) as pool:
        return measure_seconds(lambda: list(pool.map(function, items)))[0]


def measure_store_command(workspace, *arguments):
    """Return the seconds and the peak gigabytes of a whole command on the workspace's store."""
    with tempfile.TemporaryDirectory() as directory:
        seconds, megabytes = measure_command(directory, "--store", workspace.store_url, *arguments)
    return seconds, megabytes * 2**20 / 1e9


def time_jackknife(workspace, name, target, exclude, sample_size):
    X, y = read_scaled_features(workspace, name, target, exclude=exclude)
    kernel = rbf_kernel(X, gamma=GAMMA)
    rows = np.arange(len(y))

    def refit_without(row):
        return SVC(C=C, gamma=GAMMA).fit(X[rows != row], y[rows != row]).predict(X[[row]])

    def refit_precomputed_without(row):
        is_kept = rows != row
        svc = SVC(C=C, kernel="precomputed").fit(kernel[is_kept][:, is_kept], y[is_kept])
        return svc.predict(kernel[[row]][:, is_kept])

    sample = np.random.default_rng(0).choice(rows, sample_size, replace=False)
    refit_seconds = measure_on_all_cores(refit_without, sample) * len(y) / sample_size
    precomputed_seconds = measure_on_all_cores(refit_precomputed_without, sample) * len(y) / sample_size
    evaluate = partial(workspace.evaluate, name, target, recipe=PAPER_RECIPE, cv="jackknife", exclude=exclude)
    workspace_seconds, _ = measure_seconds(evaluate, 3)
    flags = ["--target", target, "--recipe", PAPER_RECIPE.name, "--cv", "jackknife"]
    flags += [f"--exclude={class_name}" for class_name in exclude]
    command_seconds = min(measure_store_command(workspace, "evaluate", name, *flags)[0] for _ in range(2))
    estimator_seconds, _ = measure_seconds(lambda: SVMClassifier(C, gamma=GAMMA).jackknife(X, y), 2)
    refit_loop = f"refit loop, {sample_size} of {len(y):,} fits"
    yield (
        f"Jackknife, {name}, {len(set(y))} classes: `Workspace.evaluate`",
        workspace_seconds,
        refit_loop,
        refit_seconds,
    )
    yield "The same", workspace_seconds, "the loop on a precomputed kernel", precomputed_seconds
    yield "The whole `evaluate` command", command_seconds, refit_loop, refit_seconds
    yield "`SVMClassifier.jackknife`", estimator_seconds, refit_loop, refit_seconds


def run_grid_search(workspace):
    return workspace.evaluate("tg", "class", recipe=GRID_RECIPE, cv=10, as_published=True, exclude="small")


def time_grid_search(workspace):
    X, y = read_scaled_features(workspace, "tg", "class", exclude=["small"])
    seconds, run = measure_seconds(lambda: run_grid_search(workspace), 2)
    first_fold = PredefinedSplit(np.where(run.tables["predictions"]["fold"] == 0, 0, -1))
    reference = GridSearchCV(SVC(), GRID, cv=first_fold, n_jobs=CORE_COUNT, refit=False)
    with parallel_config("threading"):  # or the start-up of its processes would be counted ten times
        reference_seconds = 10 * measure_seconds(lambda: reference.fit(X, y))[0]
    yield "110-point grid, 10-fold, tg: `Workspace.evaluate`", seconds, "GridSearchCV, 1 of 10 folds", reference_seconds


def time_rfe(workspace):
    X, y = read_scaled_features(workspace, "1189", "class", WIDE_FEATURES)
    feature_count = X.shape[1]
    SVMRFE(1).fit(X[:, :2], y)  # loads the compiled kernels
    seconds, order = measure_seconds(lambda: np.argsort(SVMRFE(1).fit(X, y).ranking_))

    def fit_step(remaining_count):
        return SVC(kernel="linear").fit(X[:, order[:remaining_count]], y).coef_

    remaining_counts = ((np.arange(RFE_SAMPLE_STEPS) + 0.5) / RFE_SAMPLE_STEPS * feature_count).astype(int)
    step_seconds = [measure_seconds(partial(fit_step, count))[0] for count in remaining_counts]
    reference = f"RFE, {RFE_SAMPLE_STEPS} of {feature_count:,} steps"
    job = f"SVM-RFE, {len(y):,} × {feature_count:,}: `SVMRFE.fit`"
    yield job, seconds, reference, float(np.mean(step_seconds)) * feature_count


def report_speed(workspace, *names):
    jackknives = chain.from_iterable(time_jackknife(workspace, *case) for case in JACKKNIFE_CASES)
    parts = {"jackknife": jackknives, "grid": time_grid_search(workspace), "rfe": time_rfe(workspace)}
    timings = chain.from_iterable(parts[name] for name in names or parts)
    rows = ((*timing, timing[3] / timing[1]) for timing in timings)
    print_markdown_table(["Job", "foldline, s", "scikit-learn", "Its time, s", "Ratio"], rows)


def compare_with_scikit_learn(workspace):
    X, y = read_scaled_features(workspace, "tg", "class", exclude=["small"])
    run = workspace.evaluate("tg", "class", recipe=PAPER_RECIPE, cv="jackknife", exclude="small")
    svc = SVC(C=C, kernel="precomputed")
    expected = cross_val_predict(svc, rbf_kernel(X, gamma=GAMMA), y, cv=LeaveOneOut())
    yield "Jackknife, tg", f"{(run.tables['predictions']['predicted'] != expected).sum()} of {len(y):,} differ"

    run = run_grid_search(workspace)
    grid = run.tables["grid"]
    reference = GridSearchCV(svc, {"C": GRID["C"]}, cv=PredefinedSplit(run.tables["predictions"]["fold"]), refit=False)
    means = [reference.fit(rbf_kernel(X, gamma=gamma), y).cv_results_["mean_test_score"] for gamma in GRID["gamma"]]
    scores = np.transpose(means).ravel()
    best_point = grid.loc[scores.argmax(), ["C", "gamma"]].to_dict()
    difference = abs(grid["score"] - scores).max()
    yield "Grid, tg", f"foldline {run['parameters']}, scikit-learn {best_point}; scores within {difference:.4f}"

    X = X[::5, ::3]
    y = y[::5]
    expected = RFE(SVC(kernel="linear", tol=1e-7), n_features_to_select=1).fit(X, y).ranking_
    differing_count = (SVMRFE(1, tol=1e-7).fit(X, y).ranking_ != expected).sum()
    yield f"SVM-RFE, {X.shape[0]} × {X.shape[1]}, tolerance 1e-7", f"{differing_count} ranks differ"


def report_agreement(workspace):
    print_markdown_table(["Job", "Against scikit-learn"], compare_with_scikit_learn(workspace))


def run_long_job(workspace, name):
    if name == "jackknife":
        options = {"features": "aac,ctriad", "cv": "jackknife", "exclude": ["c", "d"]}
        return workspace.evaluate("astral-classes", "class", recipe=PAPER_RECIPE, **options)
    if name == "grid":
        return workspace.evaluate("edd", "fold", recipe=GRID_RECIPE.override({"inner_folds": 4}))
    return workspace.rank("1189", "class", recipe=PAPER_RECIPE, features=WIDE_FEATURES, cv=7)


def report_worker_scaling(workspace, name):
    if name == "jackknife":
        ingest_astral(workspace)
    seconds = {}
    runs = {}
    for worker_count in (1, 2):
        with Workspace(workspace.store_url, worker_count, progress=False) as cluster:
            cluster.evaluate("tg", "class", features="aac", cv=2)  # starts the workers and their imports
            seconds[worker_count], runs[worker_count] = measure_seconds(partial(run_long_job, cluster, name))
    are_equal = all(table.equals(runs[2].tables[table_name]) for table_name, table in runs[1].tables.items())
    row = (name, seconds[1], seconds[2], seconds[1] / seconds[2], are_equal)
    print_markdown_table(["Job", "One worker, s", "Two, s", "Ratio", "Same tables"], [row])


def time_astral_commands(workspace):
    target_flags = {
        "class": ["--features", "cksaap:gap=17"],  # the default recipe, on features as wide as its embeddings
        "fold": ["--recipe", PAPER_RECIPE.name, "--features", "aac,ctriad"],
    }
    for target, flags in target_flags.items():
        name = f"astral-{target}"
        arguments = ["astral-classes", "--target", target, "--folds", 0, *flags, "--name", name]
        yield f"train, {target}", *measure_store_command(workspace, "train", *arguments)
        yield f"predict, {target}", *measure_store_command(workspace, "predict", "astral-classes", "--model", name)


def report_astral(workspace):
    ingest_astral(workspace)
    print_markdown_table(["On 13,760 domains", "Seconds", "Peak GB"], time_astral_commands(workspace))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["speed", "agreement"])
    parser.add_argument("--store", default=Path(tempfile.gettempdir()) / "foldline-learning-benchmark")
    options = parser.parse_args()
    reports = {
        "speed": report_speed,
        "agreement": report_agreement,
        "workers": report_worker_scaling,
        "astral": report_astral,
    }
    with Workspace(options.store, progress=False) as workspace:
        ingest_benchmark_sets(workspace)
        for part in options.parts:
            name, *arguments = part.split("-")
            reports[name](workspace, *arguments)


if __name__ == "__main__":
    main()
