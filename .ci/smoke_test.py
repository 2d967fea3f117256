"""Use each required library once. CI runs this with the lowest versions that ``pyproject.toml`` allows."""

import tempfile
from pathlib import Path

from foldline.platform import Workspace

EXAMPLES = Path(__file__).parent.parent / "examples"
BOOSTED_RECIPE = {"features": ["aac"], "estimator": {"name": "HistGradientBoostingClassifier", "max_iter": 3}}


def run_smoke_test(directory: Path) -> None:
    """Ingest, extract, query, evaluate, train, export and predict in a new store in ``directory``."""
    with Workspace(directory / "store", progress=False) as workspace:
        workspace.ingest("demo", EXAMPLES / "labelled.fasta", labels=EXAMPLES / "labelled.tsv")
        workspace.export("demo", "aac", directory / "features.h5")
        assert workspace.query("SELECT count(aac_C) AS n FROM demo")["n"][0] == 80
        run = workspace.evaluate("demo", "class", features="aac", cv=2, report=directory / "run.html")
        assert len(run.tables["predictions"]) == 80
        workspace.train("demo", "class", name="boosted", recipe=BOOSTED_RECIPE, folds=0)
        model_file = workspace.export_model("boosted", directory / "boosted.foldline")
        assert len(workspace.predict("demo", model=model_file)) == 80
        predictions = workspace.predict(EXAMPLES / "proteins.fasta", model="fast", report=directory / "out.html")
        assert "a.1" in set(predictions["fold"])
        workspace.compact_store(grace_hours=0)
        assert workspace.verify_store()["damaged"] == []


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_smoke_test(Path(temporary_directory))
    print("The smoke test passed with the lowest supported versions")
