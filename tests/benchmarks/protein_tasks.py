"""The default recipes of the per-protein tasks: accuracy on official test sets, speed, and scale.

    python -m tests.benchmarks.protein_tasks [--store URL] PART...

``gb1``, ``amp``, ``stability`` and ``deeploc`` score the default recipe on each official test set. ``ligands`` compares
multi-label predictions with scikit-learn's one-versus-rest. ``speed`` times ``train`` from stored features beside the
same model and grid in scikit-learn. ``classes`` times ``train`` with 500 and 1,500 classes.

``scale`` evaluates ``--count`` Swiss-Prot proteins, and ``approximation`` compares the out-of-core estimator with the
exact SVM on 15,000. Both need ``--swissprot FASTA`` and ``--annotations``, the file ``MFO/goasp_annot.dat`` of Debian's
metastudent-data: the class is the first of five GO functions that a protein has. ``million`` times ``train`` on
1,000,000 proteins, and needs ``--swissprot``.
"""

import argparse
import os
import resource
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import parallel_config
from sklearn.compose import TransformedTargetRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler
from sklearn.svm import SVC

from foldline.jobs.learning.recipes import load_recipe
from foldline.platform import Workspace
from tests.benchmarks.timing import DATA, measure_command, measure_seconds, print_markdown_table, write_scaled_fasta

TASKS = DATA / "tasks"
CORE_COUNT = len(os.sched_getaffinity(0))
SPEED_FEATURES = "aac,dpc"
GO_CLASSES = {
    "GO:0003735": "ribosomal",
    "GO:0016491": "oxidoreductase",
    "GO:0003677": "dna-binding",
    "GO:0016787": "hydrolase",
    "GO:0016740": "transferase",
}


def format_score(run):
    if run["score_interval"] is None:
        return f"{run['score']}"
    low, high = run["score_interval"]
    return f"{run['score']:.4f} ({low:.4f} to {high:.4f})"


def ingest_gb1(workspace):
    table = pd.read_csv(TASKS / "gb1/three_vs_rest.csv.gz")
    table["split"] = table["set"].mask(table["validation"].notna(), "validation")
    table["id"] = [f"variant{row}" for row in range(len(table))]
    workspace.ingest("gb1", table[["id", "sequence", "target", "split"]])


def ingest_amp(workspace):
    if "amp" in set(workspace.datasets()["name"]):
        return
    for activity in ("AMP", "DECOY"):
        for part in ("tr", "eval", "te"):
            labels = {"activity": activity, "split": part}
            workspace.ingest("amp", TASKS / f"amp/{activity}.{part}.fa", set_label=labels)


def ingest_stability(workspace):
    parts = [pd.read_csv(TASKS / f"stability/{part}.csv.gz").assign(split=part) for part in ("train", "valid", "test")]
    table = pd.concat(parts, ignore_index=True).rename(columns={"seq": "sequence", "label": "stability"})
    table["id"] = [f"design{row}" for row in range(len(table))]
    workspace.ingest("stability", table)


def ingest_deeploc(workspace):
    workspace.ingest("deeploc", TASKS / "deeploc/deeploc.tsv.gz")


# Each set's ingest function, and the features that replace the default recipe's to match a published model size.
OFFICIAL_SETS = {
    "gb1": (ingest_gb1, None),
    "amp": (ingest_amp, None),
    "stability": (ingest_stability, "esm2:35M"),
    "deeploc": (ingest_deeploc, "esm2:35M"),
}


def report_official_split(workspace, name):
    ingest_dataset, features = OFFICIAL_SETS[name]
    ingest_dataset(workspace)
    run = workspace.evaluate(name, features=features, cv="split")
    row = (name, run["recipe"], run["parameters"], run["metric"], format_score(run), run["n"])
    print_markdown_table(["Set", "Recipe", "Parameters", "Metric", "Score (95% interval)", "n"], [row])
    if "unrelated" in run.info:
        print(f"Without a homolog in training: {format_score(run['unrelated'])}, n = {run['unrelated']['n']}")


def read_problem(workspace, name, target, features):
    workspace.extract(name, features)
    return workspace.read_features(name, features).iloc[:, 1:].to_numpy(), workspace.dataset(name)[target]


def report_ligands(workspace):
    workspace.ingest("binding", TASKS / "binding/binding.tsv.gz")
    X, labels = read_problem(workspace, "binding", "ligands", "aac,dpc")
    parameters = {"C": 1, "gamma": 0.25 / X.shape[1], "class_weight": "balanced", "tol": 1e-6}
    run = workspace.evaluate("binding", "ligands", recipe={"features": "aac,dpc", "estimator": parameters})
    held_out = run.tables["predictions"]
    binarizer = MultiLabelBinarizer()
    reference = make_pipeline(StandardScaler(), OneVsRestClassifier(SVC(**parameters)))
    indicators = binarizer.fit_transform(labels.str.split(";"))
    expected = cross_val_predict(reference, X, indicators, cv=PredefinedSplit(held_out["fold"]))
    differing_count = (held_out["predicted"] != list(map(";".join, binarizer.inverse_transform(expected)))).sum()
    print(f"ligands: {differing_count} of {len(labels):,} label sets differ; macro F1 {format_score(run)}")


def create_reference_search(task, feature_count):
    """Return the default recipe of ``task`` as a plain scikit-learn grid search."""
    recipe = load_recipe({"classification": "default"}.get(task, task))
    gammas = [float(gamma.removesuffix("/d")) / feature_count for gamma in recipe.grid["gamma"]]
    if task == "regression":
        estimator = TransformedTargetRegressor(KernelRidge(kernel="rbf"), transformer=StandardScaler(with_std=False))
        grid = {"model__regressor__alpha": recipe.grid["alpha"], "model__regressor__gamma": gammas}
        scoring = "r2"
    else:
        estimator = OneVsRestClassifier(SVC(class_weight="balanced" if task == "multilabel" else None))
        grid = [{"model__estimator__C": recipe.grid["C"], "model__estimator__gamma": gammas}]
        if task == "classification":
            grid.append({"model": [SVC()], "model__C": recipe.grid["C"], "model__gamma": gammas})
        scoring = "f1_macro" if task == "multilabel" else "accuracy"
    pipeline = Pipeline([("scale", StandardScaler()), ("model", estimator)])
    return GridSearchCV(pipeline, grid, scoring=scoring, cv=recipe.inner_folds, n_jobs=CORE_COUNT)


def time_tasks(workspace, task_names):
    table = pd.read_csv(TASKS / "binding/binding.tsv.gz", sep="\t", dtype=str)
    table["first_ligand"] = table["ligands"].str.split(";").str[0]
    table["binding_fraction"] = table["binding"].str.count("1") / table["binding"].str.len()
    workspace.ingest("speed", table[["id", "sequence", "ligands", "first_ligand", "binding_fraction"]])
    targets = {"classification": "first_ligand", "multilabel": "ligands", "regression": "binding_fraction"}
    for task in task_names or targets:
        X, y = read_problem(workspace, "speed", targets[task], SPEED_FEATURES)
        if task == "multilabel":
            y = MultiLabelBinarizer().fit_transform(y.str.split(";"))
        elif task == "regression":
            y = y.astype(float)
        train = partial(workspace.train, "speed", targets[task], features=SPEED_FEATURES, name=task, folds=0)
        seconds, _ = measure_seconds(train, 2)
        with parallel_config("threading"):
            reference_seconds, _ = measure_seconds(partial(create_reference_search(task, X.shape[1]).fit, X, y))
        yield task, f"{X.shape[0]:,} × {X.shape[1]:,}", seconds, reference_seconds, reference_seconds / seconds


def report_speed(workspace, *task_names):
    print_markdown_table(
        ["Task", "Matrix", "foldline, s", "scikit-learn, s", "Ratio"], time_tasks(workspace, task_names)
    )


def time_class_counts(workspace):
    workspace.ingest("astral", DATA / "scop/astral40-2.06.fa.gz")
    domains = workspace.store.datasets.open("astral").take(np.arange(4500))
    sequences = workspace.store.read_proteins(domains).sequences()
    table = pd.DataFrame({"id": domains.table["id"].to_pylist(), "sequence": sequences})
    for class_count in (500, 1500):
        name = f"classes-{class_count}"
        classes = [f"class{row * class_count // len(table)}" for row in range(len(table))]
        workspace.ingest(name, table.assign(label=classes))
        workspace.extract(name, "aac,ctdc")
        workspace.cluster(name)
        start = time.process_time()
        seconds, _ = measure_seconds(partial(workspace.train, name, features="aac,ctdc", name=name, folds=0))
        yield class_count, seconds, time.process_time() - start


def report_class_counts(workspace):
    print_markdown_table(["Classes of 4,500 domains", "Seconds", "CPU seconds"], time_class_counts(workspace))


def ingest_swissprot(workspace, options, count):
    name = f"swissprot-{count}"
    if name in set(workspace.datasets()["name"]):
        return name
    classes = {}
    for line in Path(options.annotations).read_text().splitlines():
        accession, *terms = line.split("\t")
        classes[accession] = next((label for term, label in GO_CLASSES.items() if term in terms), "other")
    records = Path(options.swissprot).read_text().removeprefix(">").split("\n>")
    rows = []
    for index in np.random.default_rng(0).permutation(len(records))[:count]:
        header, _, sequence = records[index].partition("\n")
        accession = header.split()[0].split("|")[0]
        rows.append((accession, sequence.replace("\n", ""), classes.get(accession, "other")))
    workspace.ingest(name, pd.DataFrame(rows, columns=["id", "sequence", "function"]), skip_invalid=True)
    return name


def report_scale(workspace, options):
    """Run this on a store that already has the dataset, so that the peak memory is that of ``evaluate``."""
    name = ingest_swissprot(workspace, options, options.count)
    start = time.process_time()
    seconds, run = measure_seconds(partial(workspace.evaluate, name, features="aac,dpc"))
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    row = (run["n"], run["estimator"], format_score(run), seconds, time.process_time() - start, peak_gigabytes)
    print_markdown_table(["Proteins", "Estimator", "Accuracy", "Seconds", "CPU seconds", "Peak GB"], [row])


def report_million(workspace, options):
    """Train on Swiss-Prot and mutated copies of it. The label is a noisy function of the composition."""
    with tempfile.TemporaryDirectory() as directory:
        fasta = Path(directory, "million.fasta")
        write_scaled_fasta(options.swissprot, 1_000_000, fasta)
        workspace.ingest("million", fasta, skip_invalid=True)
    workspace.extract("million", "aac,dpc")
    table = workspace.query("SELECT id, aac_K + aac_R - aac_D - aac_E AS charge FROM million")
    charges = table.pop("charge") + np.random.default_rng(0).normal(0, 0.01, len(table))
    workspace.ingest("million", labels=table.assign(sign=np.where(charges > 0, "basic", "acidic")))
    arguments = ["train", "million", "--features", "aac,dpc", "--name", "million", "--folds", 0, "--groups", "variant"]
    row = [len(table), *measure_command(tempfile.gettempdir(), "--store", options.store, *arguments)]
    print_markdown_table(["Proteins", "Seconds", "Peak, MB"], [row])


def report_approximation(workspace, options):
    name = ingest_swissprot(workspace, options, 15_000)
    workspace.split(name, fractions=[0.6, 0.1, 0.3])
    recipes = ("default", "large-dataset")
    runs = [workspace.evaluate(name, features="aac,dpc", recipe=recipe, cv="split") for recipe in recipes]
    rows = [(run["estimator"], run["parameters"], format_score(run), run["n"]) for run in runs]
    print_markdown_table(["Estimator", "Parameters", "Accuracy", "n"], rows)
    print(workspace.compare_runs(runs[0].id, runs[1].id))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="+")
    parser.add_argument("--store", default=Path(tempfile.gettempdir()) / "foldline-task-benchmark")
    parser.add_argument("--swissprot")
    parser.add_argument("--annotations")
    parser.add_argument("--count", type=int, default=100_000)
    options = parser.parse_args()
    reports = {
        **{name: partial(report_official_split, name=name) for name in OFFICIAL_SETS},
        "ligands": report_ligands,
        "speed": report_speed,
        "classes": report_class_counts,
        "scale": partial(report_scale, options=options),
        "million": partial(report_million, options=options),
        "approximation": partial(report_approximation, options=options),
    }
    with Workspace(options.store, progress=False) as workspace:
        for part in options.parts:
            name, *arguments = part.split("-")
            reports[name](workspace, *arguments)


if __name__ == "__main__":
    main()
