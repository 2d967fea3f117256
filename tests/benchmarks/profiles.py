"""PSI-BLAST beside MMseqs2, in a FASTA database. `accuracy` works in $FOLDLINE_STORE, to reuse its searches.

python -m tests.benchmarks.profiles DATABASE [accuracy]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

from foldline.jobs.inputs.records import load_records
from foldline.jobs.profiles.databases import Database
from foldline.platform import Workspace
from tests.benchmarks.timing import DATA, measure_seconds, print_markdown_table

FASTA = DATA / "class/d640.fasta"


def compare_speeds(workspace, database):
    """PSI-BLAST searches a sample; the last column compares the two programs' scores on it."""
    sequences = load_records(workspace.runner, FASTA).proteins.sequences()
    reference_scores = None
    for program, step in (("psiblast", 80), ("mmseqs", 10)):
        Database.from_path(database).prepare_for_program(program, workspace.runner.threads)
        workspace.ingest(program, {f"p{row}": sequences[row] for row in range(0, len(sequences), step)})
        seconds, summary = measure_seconds(partial(workspace.profile, program, database, program=program))
        dataset = workspace.store.datasets.open(program)
        scores = workspace.store.read_proteins(dataset.take(range(0, len(dataset), 80 // step)), "pssm").scores.ravel()
        reference_scores = scores if reference_scores is None else reference_scores
        correlation = np.corrcoef(reference_scores, scores)[0, 1]
        yield program, summary["proteins"], seconds, dataset.lengths.sum() / seconds, correlation


def compare_accuracies(workspace, database):
    """On the proteins of the three class sets for which TG or EDD supplies a PSI-BLAST profile."""
    labels = {}
    for name in ("25pdb", "1189", "d640"):
        frame = ingest_once(workspace, DATA / "class", name, labels=DATA / f"class/{name}.labels.tsv")
        labels |= zip(frame["sequence"], frame["class"], strict=True)
    supplied = {}
    for name in ("tg", "edd"):
        frame = ingest_once(workspace, DATA / "fold", name, pssm=DATA / f"fold/{name}.pssm.tar.xz")
        frame = frame[frame["sequence"].isin(labels)]
        features = workspace.read_features(name, "pssm-s", ids=list(frame["id"])).iloc[:, 1:].to_numpy()
        supplied |= zip(frame["sequence"], features, strict=True)
    workspace.ingest("with-profiles", {f"p{row}": sequence for row, sequence in enumerate(supplied)})
    workspace.profile("with-profiles", database, program="mmseqs")
    computed = workspace.read_features("with-profiles", "pssm-s").iloc[:, 1:].to_numpy()
    model = make_pipeline(MinMaxScaler(), SVC(C=500, gamma=0.055))
    cv_folds = RepeatedStratifiedKFold(n_splits=10, n_repeats=3, random_state=0)
    classes = [labels[sequence] for sequence in supplied]
    for name, matrix in (("PSI-BLAST, as supplied", np.array(list(supplied.values()))), ("MMseqs2", computed)):
        yield name, len(matrix), f"{cross_val_score(model, matrix, classes, cv=cv_folds).mean():.1%}"


def ingest_once(workspace, directory, name, **inputs):
    if name not in set(workspace.datasets()["name"]):
        workspace.ingest(name, directory / f"{name}.fasta", **inputs)
    return workspace.dataset(name, sequences=True)


if __name__ == "__main__":
    if "accuracy" in sys.argv:
        with Workspace(progress=False) as workspace:
            print_markdown_table(["Profiles", "Proteins", "Accuracy"], compare_accuracies(workspace, sys.argv[1]))
    else:
        with (
            tempfile.TemporaryDirectory() as directory,
            Workspace(Path(directory, "store"), progress=False) as workspace,
        ):
            print_markdown_table(
                ["Program", "Proteins", "Seconds", "Residues/s", "Correlation"], compare_speeds(workspace, sys.argv[1])
            )
