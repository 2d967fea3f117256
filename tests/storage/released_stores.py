"""Stores as released versions wrote them, with the content that they must keep.

When the format changes, ``python -m tests.storage.released_stores`` adds the new one. None is ever rewritten.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pandas as pd

from foldline.jobs.ingest import matching
from foldline.platform import Workspace
from foldline.storage.commit_log import STORE_FORMAT
from tests.support.proteins import make_random_proteins, write_fasta
from tests.support.samples import format_pssm, format_ss2_sample

ARCHIVE_DIRECTORY = Path(__file__).parent / "stores"
PROTEINS = make_random_proteins(16, lengths=(12, 20))
RECIPES = {
    "svm": {"features": ["aac"], "estimator": {"name": "svm"}},
    "forest": {"features": ["aac"], "estimator": {"name": "RandomForestClassifier", "n_estimators": 3}},
}
QUERIES = [
    'SELECT id, description, length, class, sequence, aac_W, aac_pssm_A FROM "set@1"',
    "SELECT id, aac_W FROM 'set'",
    "SELECT name, version, proteins FROM datasets",
    "SELECT id, accuracy FROM runs",
    "SELECT run, id, predicted FROM predictions",
    "SELECT name, version, current, accuracy FROM models",
]
FORMAT_2_QUERIES = ["SELECT dataset, id, model, class FROM protein_predictions"]


def read_contents(store_path, store_format):
    workspace = Workspace(store_path, progress=False)
    first_version = workspace.store.datasets.open("set@1")
    inputs = {kind: workspace.store.read_proteins(first_version, kind) for kind in ("pssm", "ss", "dssp", "go")}
    queries = QUERIES + (FORMAT_2_QUERIES if store_format >= 2 else [])
    frames = {sql: workspace.query(sql + " ORDER BY ALL") for sql in queries}
    frames |= {name: workspace.predict(PROTEINS, model=name)[["id", "class"]] for name in RECIPES}
    frames |= {"confusion": workspace.run().confusion, "schedules": workspace.schedules()[["name", "cron"]]}
    return {
        "tables": {
            name: json.loads(frame.to_json(orient="values", double_precision=5)) for name, frame in frames.items()
        },
        "scores": inputs["pssm"].scores.sum(axis=0).tolist(),
        "ss": inputs["ss"].ss.argmax(axis=1).tolist(),
        "dssp": inputs["dssp"].dssp.tobytes().decode(),
        "go": list(map(list, inputs["go"].go)),
    }


def write_store():
    """Write ``store`` in the working directory, with every kind of file."""
    matching.INDEX_MIN_ROWS = 10
    for extension, format_file in (("pssm", format_pssm), ("ss2", format_ss2_sample)):
        Path(extension).mkdir()
        for id, sequence in PROTEINS.items():
            Path(extension, f"{id}.{extension}").write_text(format_file(sequence))
    write_fasta(Path("states.fasta"), {id: ("HHEC" * 5)[: len(sequence)] for id, sequence in PROTEINS.items()})
    Path("go.tsv").write_text("Entry\tGene Ontology IDs\np0\tGO:0005524; GO:0003677\n")
    pd.DataFrame({"id": list(PROTEINS), "class": ["α", "007"] * 8}).to_csv("labels.csv", index=False)
    fasta = write_fasta(Path("set.fasta"), PROTEINS)
    workspace = Workspace("store", progress=False)
    workspace.ingest("purged", {"removed": "MKVLAAGW", **PROTEINS})
    workspace.ingest("set", fasta, labels="labels.csv", pssm="pssm", ss="ss2", dssp="states.fasta", go="go.tsv")
    workspace.extract("set", "aac,aac-pssm")
    workspace.evaluate("set", "class", recipe=RECIPES["svm"], cv=2)
    for name, recipe in RECIPES.items():
        workspace.train("set", "class", recipe=recipe, name=name, folds=2)
    workspace.ingest("set", {"later": "MKVW"})
    workspace.extract("set", "aac")
    workspace.predict("set", model="svm")
    workspace.add_schedule("weekly", fasta, labels="labels.csv", target="class", cron="0 2 * * 1", features="aac")
    workspace.remove_dataset("purged")
    workspace.compact_store(grace_hours=0, purge=True)


if __name__ == "__main__":
    archive_path = ARCHIVE_DIRECTORY / f"format-{STORE_FORMAT}"
    assert not archive_path.with_suffix(".zip").exists(), "this format already has its store"
    os.environ["LOGNAME"] = "foldline"
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        write_store()
        shutil.make_archive(archive_path, "zip", "store")
        archive_path.with_suffix(".json").write_text(json.dumps(read_contents("store", STORE_FORMAT)) + "\n")
