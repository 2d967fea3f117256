"""The repository's layout, and the wheel that it builds."""

import doctest
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
ROOTS = [ROOT / name for name in ("platform", "jobs", "schemas", "storage")]
WITH_EXAMPLES = sorted(
    ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    for root in ROOTS
    for path in root.rglob("*.py")
    if ">>>" in path.read_text()
)


@pytest.mark.parametrize("root", ROOTS, ids=lambda root: root.name)
def test_no_root_hides_another_or_the_standard_library(root):
    assert not (root / "__init__.py").exists()
    assert not (root / "foldline/__init__.py").exists()
    for package in (root / "foldline").iterdir():
        assert (package / "__init__.py").exists()
        assert (package / "py.typed").exists()


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_examples_in_docstrings(module, tmp_path, monkeypatch, require_dependency):
    monkeypatch.chdir(tmp_path)
    if module.startswith("foldline.structure.training."):
        require_dependency(importlib.util.find_spec("torch"), "PyTorch")
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted
    assert not failed


def test_help_imports_no_numerical_library():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "foldline.platform", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in process.stderr.splitlines()}
    assert "predict" in process.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "pyarrow", "scipy", "sklearn", "numba", "dask", "onnxruntime", "duckdb"}
