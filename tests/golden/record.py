"""Record what a release writes and predicts, for the golden tests.

Run this file with the release's interpreter: ``python record.py OUTPUT.zip``. It uses only the public API. An existing
archive is never recorded again.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from foldline.platform import Workspace

AMINO_ACIDS = "ARNDCQEGHILKMFPSTWYV"
CLASSES = ("a", "b", "c")
COMPOSITION = {"features": ["aac", "ctdc"]}
RECIPES = {
    "one-versus-one": {**COMPOSITION, "estimator": {"name": "svm"}, "grid": {"C": [1, 8]}},
    "one-versus-rest": {**COMPOSITION, "estimator": {"name": "svm", "multiclass": "one-versus-rest"}},
    "linear": {**COMPOSITION, "scaling": "minmax", "estimator": {"name": "svm", "kernel": "linear"}},
    "rfe": {**COMPOSITION, "selection": {"method": "svm-rfe", "top": 12}, "estimator": {"name": "svm"}},
    "f-score": {**COMPOSITION, "selection": {"method": "f-score", "top": 12}, "estimator": {"name": "svm"}},
    "logistic": {**COMPOSITION, "estimator": {"name": "LogisticRegression"}},
    "boosted": {**COMPOSITION, "estimator": {"name": "HistGradientBoostingClassifier", "max_iter": 3}},
    "motif-forest": {
        "features": ["aac", "segment-acc", "ss-content"],
        "scaling": "none",
        "also": ["parity"],
        "steps": [{"name": "motifs", "per_class": 1, "min_width": 6, "max_width": 7}],
        "estimator": {"name": "RandomForestClassifier", "n_estimators": 5},
    },
    "go": {"features": ["aac", "go"], "estimator": {"name": "svm"}},
    "segmented": "pssm-spine-s",
    "embedding": {"features": ["esm2-segments:8M"], "estimator": {"name": "svm"}},
}
SCHEDULE = {"labels": "train/labels.csv", "target": "class", "cron": "0 2 * * 1", "features": "aac"}


def write_inputs(directory, count, seed):
    """Write seeded proteins whose composition depends on their class, with every kind of input."""
    generator = np.random.default_rng(seed)
    (directory / "pssm").mkdir(parents=True)
    lines = {"proteins.fasta": [], "ss.fasta": [], "labels.csv": ["id,class,parity"]}
    lines["go.tsv"] = ["Entry\tGene Ontology IDs"]
    for index in range(count):
        weights = np.where(np.arange(20) % 3 == index % 3, 2.0, 1.0)
        sequence = "".join(generator.choice(list(AMINO_ACIDS), 40, p=weights / weights.sum()))
        states = "".join(state * 4 for state in generator.choice(list("HEC"), 10))
        lines["proteins.fasta"].append(f">p{index}\n{sequence}")
        lines["ss.fasta"].append(f">p{index}\n{states}")
        lines["labels.csv"].append(f"p{index},{CLASSES[index % 3]},{('even', 'odd')[index % 2]}")
        lines["go.tsv"].append(f"p{index}\tGO:000552{generator.integers(4)}")
        rows = ["", "Last position-specific scoring matrix computed", "      " + "  ".join(AMINO_ACIDS * 2)]
        for position, residue in enumerate(sequence, 1):
            scores = " ".join(f"{score:3}" for score in generator.integers(-4, 7, 20))
            rows.append(f"{position:5} {residue} {scores} {'   5' * 20}  0.50 0.10")
        (directory / "pssm" / f"p{index}.pssm").write_text("\n".join(rows) + "\n")
    for name, content in lines.items():
        (directory / name).write_text("\n".join(content) + "\n")


def predict_test_set(workspace, model):
    inputs = {"pssm": "test/pssm", "ss": "test/ss.fasta", "go": "test/go.tsv"}
    return workspace.predict("test/proteins.fasta", model=model, **inputs)


def extract_all_families(workspace):
    """Return the key and the first protein's leading values of every family that needs no file or large model."""
    specs = [name for name in workspace.features()["name"] if not name.startswith(("esm2", "prosite", "meme"))]
    specs += ["cksaap:gap=2", "esm2:8M", "esm2-segments:8M"]
    return extract_families(workspace, specs)


def extract_families(workspace, specs):
    families = {}
    for spec in specs:
        key = workspace.extract("test", spec)["families"][0]["key"]
        frame = workspace.read_features("test", spec).drop(columns="id")
        columns = list(frame.columns[:: max(1, frame.shape[1] // 8)])
        families[spec] = {"key": key, "columns": columns, "values": frame[columns].iloc[0].tolist()}
    return families


def ingest_inputs(workspace, name):
    inputs = {"pssm": f"{name}/pssm", "ss": f"{name}/ss.fasta", "go": f"{name}/go.tsv", "dssp": f"{name}/ss.fasta"}
    workspace.ingest(name, f"{name}/proteins.fasta", labels=f"{name}/labels.csv", **inputs)


def record_release():
    """Write inputs, model files, a store with a schedule, and ``expected.json`` in the working directory."""
    write_inputs(Path("train"), 30, seed=1)
    write_inputs(Path("test"), 6, seed=2)
    predictions = {}
    with tempfile.TemporaryDirectory() as store, Workspace(store, progress=False) as workspace:
        ingest_inputs(workspace, "train")
        ingest_inputs(workspace, "test")
        for name, recipe in RECIPES.items():
            workspace.train("train", "class", recipe=recipe, name=name, folds=2)
        workspace.train("train", recipe="ss-svm-rules", name="windows", folds=2)
        for name in [*RECIPES, "windows"]:
            path = workspace.export_model(name)
            predictions[path] = predict_test_set(workspace, path).to_dict("list")
        families = extract_all_families(workspace)
    with Workspace("store", progress=False) as workspace:
        workspace.add_schedule("weekly", "train/proteins.fasta", **SCHEDULE)
        assert workspace.run_schedules(force=True)[0]["outcome"] == "promoted"
    Path("expected.json").write_text(json.dumps({"predictions": predictions, "families": families}))


if __name__ == "__main__":
    archive = Path(sys.argv[1]).absolute()
    assert not archive.exists(), f"{archive} is already recorded"
    os.environ["LOGNAME"] = "foldline"
    with tempfile.TemporaryDirectory() as working_directory:
        os.chdir(working_directory)
        record_release()
        shutil.make_archive(str(archive.with_suffix("")), "zip")
