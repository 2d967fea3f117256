"""What release 0.1.0 wrote still loads, and gives the results that it recorded. See ``record.py``."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from foldline.platform import Workspace
from tests.golden.record import SCHEDULE, extract_families, ingest_inputs, predict_test_set

ARCHIVE = Path(__file__).with_name("release-0.1.0.zip")
EXPECTED = json.loads(zipfile.Path(ARCHIVE, "expected.json").read_text())
INT8_TOLERANCE = 0.05  # the int8 products of ESM-2 differ between processors


@pytest.fixture(autouse=True)
def release_directory(tmp_path, monkeypatch):
    shutil.unpack_archive(ARCHIVE, tmp_path / "release")
    monkeypatch.chdir(tmp_path / "release")


@pytest.mark.parametrize("model_file", EXPECTED["predictions"])
def test_a_released_model_file_predicts_the_same(workspace, model_file):
    expected = pd.DataFrame(EXPECTED["predictions"][model_file])
    tolerance = INT8_TOLERANCE if model_file.startswith("embedding") else 0.0011
    imported = workspace.import_model(model_file, "imported")
    exported_file = workspace.export_model(imported.reference, "exported.foldline")
    for model in (model_file, "imported", exported_file):
        predictions = predict_test_set(workspace, model).iloc[:, : expected.shape[1]]
        pd.testing.assert_frame_equal(predictions, expected, check_dtype=False, atol=tolerance)


def test_feature_keys_columns_and_values_are_unchanged(workspace):
    ingest_inputs(workspace, "test")
    for spec, family in extract_families(workspace, EXPECTED["families"]).items():
        expected = EXPECTED["families"][spec]
        assert family["key"] == expected["key"], spec
        assert family["columns"] == expected["columns"], spec
        tolerance = INT8_TOLERANCE if spec.startswith("esm2") else 1e-6
        np.testing.assert_allclose(family["values"], expected["values"], rtol=1e-5, atol=tolerance, err_msg=spec)


def test_a_released_schedule_does_not_retrain_on_unchanged_data():
    with Workspace("store", progress=False) as workspace:
        assert workspace.schedules()["last"].tolist() == ["promoted"]
        workspace.add_schedule("weekly", "train/proteins.fasta", replace=True, **SCHEDULE)  # the files have moved
        assert workspace.run_schedules(force=True)[0]["outcome"] == "unchanged"
