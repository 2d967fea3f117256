"""The per-residue tasks with their default recipes.

``accuracy`` trains on the official splits of CheZOD and of the binding residues, and scores their test sets. ``speed``
compares training from stored features with the same model and grid written plainly in scikit-learn. ``memory`` gives
the peak resident memory of ``foldline train`` on random features of 2.5 million residues.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer, mean_squared_error
from sklearn.model_selection import GridSearchCV, GroupKFold, TunedThresholdClassifierCV
from sklearn.preprocessing import StandardScaler

from foldline.features.registry import parse_features
from foldline.jobs.learning.recipes import load_recipe
from foldline.jobs.matrices import read_matrix
from foldline.learn.residues.context import TARGET_BLOCKS, build_context_features, build_ridge_targets
from foldline.learn.tasks.registry import get_task
from foldline.platform import Workspace
from foldline.schemas.families import Family, Parameter
from tests.benchmarks.timing import DATA, measure_seconds, print_markdown_table
from tests.support.proteins import make_random_proteins

SETS = {
    "chezod": ("tasks/chezod/chezod.fasta.gz", "target", "residue-regression"),
    "binding": ("tasks/binding/binding.tsv.gz", "binding", "residue-classification"),
}


def compute_random_features(proteins, width):
    features = np.random.default_rng(len(proteins.residues)).random((len(proteins.residues), width), np.float32)
    features[:, 0] += proteins.codes / 20
    return features


RANDOM_FAMILY = Family(
    name="random-residues",
    version=1,
    input="sequence",
    summary="Uniform noise, with the residue's code added to the first column",
    reference="",
    columns=lambda width: list(map(str, range(width))),
    compute=compute_random_features,
    parameters={"width": Parameter(2560, "the number of columns")},
    batch_residues=5000,
    per_residue=True,
)


def measure_accuracy(workspace, name, features):
    path, target, _ = SETS[name]
    workspace.ingest(name, DATA / path)
    run = workspace.evaluate(name, target, features=features, cv="split")
    return name, run["metric"], run["score"], "{:.3f} to {:.3f}".format(*run["score_interval"]), run["n"]


def train_with_scikit_learn(workspace, name, features):
    """Fit both stages as a user of scikit-learn would, with the feature matrix in memory."""
    _, target_name, task_name = SETS[name]
    recipe = load_recipe(task_name)
    dataset = workspace.store.datasets.open(name)
    dataset = dataset.take(np.flatnonzero(np.array(dataset.get_label("split").to_pylist()) != "test"))
    proteins = workspace.store.read_proteins(dataset)
    target = get_task(task_name).encode_target(
        target_name, dataset.get_label(target_name).to_pylist(), proteins.lengths
    )
    matrix = read_matrix(workspace.store, workspace.runner, dataset, parse_features(features))
    matrix = StandardScaler(copy=False).fit_transform(matrix)
    values = target.values if target.classes else pd.Series(target.values).rank(pct=True).to_numpy()
    outputs = values[:, None].astype(np.float32)
    targets = build_ridge_targets(outputs, target.is_known, proteins)[:, :TARGET_BLOCKS]
    splits = list(GroupKFold(5).split(matrix, groups=np.repeat(np.arange(len(proteins)), proteins.lengths)))
    known_splits = [(train[target.is_known[train]], test[target.is_known[test]]) for train, test in splits]

    step = recipe.steps[0].parameters
    grid = {"alpha": np.multiply(step["alpha"], len(known_splits[0][0]))}
    scorer = make_scorer(lambda true, fit: mean_squared_error(true[:, 0], fit[:, 0]), greater_is_better=False)
    search = GridSearchCV(Ridge(), grid, scoring=scorer, cv=known_splits[:1], refit=False).fit(matrix, targets)
    projected = np.empty(targets.shape, np.float32)
    for (train, _), (_, test) in zip(known_splits, splits, strict=True):
        projected[test] = Ridge(**search.best_params_).fit(matrix[train], targets[train]).predict(matrix[test])
    Ridge(**search.best_params_).fit(matrix[target.is_known], targets[target.is_known])
    components = PCA(step["components"], random_state=0).fit_transform(matrix)

    context = build_context_features(np.hstack([projected, components]), proteins, 1)[target.is_known]
    values = values[target.is_known]
    parameters = {**recipe.estimator.parameters, "min_samples_leaf": len(values) // 400}
    if target.classes:
        TunedThresholdClassifierCV(HistGradientBoostingClassifier(**parameters), scoring="f1", cv=0.2).fit(
            context, values
        )
    else:
        HistGradientBoostingRegressor(**parameters).fit(context, values - context[:, 0])


def measure_speed(workspace, name, features):
    path, target, _ = SETS[name]
    workspace.ingest(name, DATA / path)
    workspace.extract(name, features)
    row = [name]
    for train in (
        lambda: workspace.train(name, target, features=features, name=name, folds=0),
        lambda: train_with_scikit_learn(workspace, name, features),
    ):
        cpu_start = time.process_time()
        row += [measure_seconds(train)[0], time.process_time() - cpu_start]
    return row


def store_random_features(store, width):
    sequences = make_random_proteins(10_000, lengths=(200, 302))
    sites = ["".join("1" if residue in "WY" else "0" for residue in sequence) for sequence in sequences.values()]
    with Workspace(store, progress=False) as workspace:
        workspace.ingest("random", sequences, labels=pd.DataFrame({"id": list(sequences), "site": sites}))
        workspace.extract("random", [RANDOM_FAMILY.bind(width=width)])
    return sum(map(len, sequences.values()))


def train_on_random_features(store, width):
    """Return the seconds, the peak resident memory in GB and the score of a training with its cross-validation."""
    features = [RANDOM_FAMILY.bind(width=width)]
    with Workspace(store, progress=False) as workspace:
        seconds, model = measure_seconds(lambda: workspace.train("random", features=features, name="random"))
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, model["metrics"]["score"]


def measure_memory(store, width):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        residue_count = pool.submit(store_random_features, store, width).result()
        return (
            residue_count,
            residue_count * width * 4 / 1e9,
            *pool.submit(train_on_random_features, store, width).result(),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["accuracy", "speed", "memory"])
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--features", default="esm2-residues")
    parser.add_argument("--width", type=int, default=2560, help="the random features' width")
    parser.add_argument("--store", help="keeps the embeddings between runs; by default, a temporary directory")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        store = arguments.store or temporary_directory
        if arguments.benchmark == "memory":
            header = ["Residues", "Features, GB", "Seconds", "Peak memory, GB", "F1"]
            print_markdown_table(header, [measure_memory(store, arguments.width)])
            return
        measure, header = {
            "accuracy": (measure_accuracy, ["Set", "Metric", "Score", "95% interval", "Test residues"]),
            "speed": (measure_speed, ["Set", "foldline, s", "CPU s", "scikit-learn, s", "CPU s"]),
        }[arguments.benchmark]
        with Workspace(store, progress=False) as workspace:
            print_markdown_table(header, (measure(workspace, name, arguments.features) for name in arguments.sets))


if __name__ == "__main__":
    main()
