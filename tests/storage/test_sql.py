import contextlib
import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from foldline.schemas.errors import InputError, NotFoundError
from foldline.storage import segments
from foldline.storage.runs import Run, RunRepository
from tests.support.proteins import compute_composition, make_random_proteins

PROTEINS = make_random_proteins(40)


@pytest.fixture
def populated(workspace, monkeypatch):
    monkeypatch.setitem(segments.SEGMENT_RESIDUES, "sequence", 500)
    workspace.ingest("25set", PROTEINS, labels=pd.DataFrame({"id": list(PROTEINS), "class": ["a", "'; DROP"] * 20}))
    workspace.extract("25set", "aac,dpc")
    return workspace


def query_value(workspace, sql):
    return workspace.query(sql).iloc[0, 0]


def test_a_dataset_is_one_table_of_labels_sequences_and_features(populated):
    result = populated.query('SELECT id, sequence, aac_W FROM "25set" WHERE aac_a > 0.05 AND class = ?', ["'; DROP"])
    matrix = compute_composition(PROTEINS)
    rows = [row for row in range(1, 40, 2) if matrix[row, 0] > np.float32(0.05)]
    assert list(result["id"]) == [f"p{row}" for row in rows] != []
    assert list(result["sequence"]) == [PROTEINS[f"p{row}"] for row in rows]
    np.testing.assert_allclose(result["aac_W"], matrix[rows, 18], rtol=1e-6)
    assert populated.query('SELECT * FROM "25set" LIMIT 1').shape == (1, 425)
    assert query_value(populated, 'SELECT count(*) FROM "25set" a JOIN "25set" b USING (class)') == 800
    assert populated.query('SELECT id FROM "25set" WHERE aac_A > 2').shape == (0, 1)


def test_features_that_were_not_extracted_are_null(populated):
    populated.ingest("25set", {"new": "MKV"})
    assert populated.query('SELECT id FROM "25set" WHERE aac_A IS NULL')["id"].tolist() == ["new"]
    assert query_value(populated, 'SELECT count(*) FROM "25set@1"') == 40
    assert query_value(populated, "SELECT count(*) FROM labels WHERE value = 'a'") == 20
    assert query_value(populated, "SELECT max(proteins) FROM datasets") == 41


def test_a_label_whose_values_are_all_numbers_is_a_number(workspace):
    labels = {"effect": ["-0", "-1.61", "1", "1.0"], "count": ["10", "9", "", "+2"], "code": ["007", "7", "7", "8"]}
    workspace.ingest("set", make_random_proteins(4), labels=pd.DataFrame({"id": ["p0", "p1", "p2", "p3"], **labels}))
    sql = "SELECT min(effect), count(DISTINCT effect), max(count), count(count), count(DISTINCT code) FROM 'set'"
    assert workspace.query(sql).iloc[0].tolist() == [-1.61, 3, 10, 3, 3]
    assert query_value(workspace, "SELECT min(number) FROM labels") == -1.61
    assert workspace.dataset("set", where="effect = 1")["effect"].tolist() == ["1", "1.0"]
    assert workspace.dataset("set", ids=["p3", "p1"], where="code LIKE '7'")["id"].tolist() == ["p1"]


def test_a_label_named_like_a_feature_hides_nothing(workspace):
    workspace.ingest("set", {"a": "AAAC"}, labels=pd.DataFrame({"id": ["a"], "aac_A": ["high"]}))
    workspace.extract("set", "aac")
    assert workspace.query("SELECT aac_A, feature_aac_A FROM 'set'").iloc[0].tolist() == ["high", 0.75]


def test_runs_predictions_and_models(populated):
    recipe = {"features": ["aac"], "estimator": {"name": "svm"}}
    run = populated.evaluate("25set", "class", recipe=recipe, cv=2)
    populated.train("25set", "class", recipe=recipe, name="m")
    sql = "SELECT accuracy, avg((label = predicted)::int) FROM runs JOIN predictions ON run = runs.id GROUP BY 1"
    assert populated.query(sql).iloc[0].tolist() == pytest.approx([run.accuracy] * 2)
    assert populated.query("SELECT name, current, dataset FROM models").iloc[0].tolist() == ["m", True, "25set@1"]


def test_run_predictions_of_every_value_type(workspace):
    for values in (["a"], [1.5], [np.array([0.5, 2], np.float32)]):
        frame = pd.DataFrame({"id": ["p0"], "label": values, "predicted": values})
        RunRepository(workspace.store).save_run(Run({}, {"predictions": frame}))
    result = workspace.query("SELECT label, predicted_number FROM predictions ORDER BY label", form="arrow")
    assert result.to_pydict() == {"label": ["0.5;2", "1.5", "a"], "predicted_number": [None, 1.5, None]}


def test_a_query_returns_the_requested_form(populated):
    sql = 'SELECT id, aac_W FROM "25set" ORDER BY id'
    frame = populated.query(sql, form="dask")
    assert isinstance(frame, dd.DataFrame)
    pd.testing.assert_frame_equal(frame.compute(), populated.query(sql))
    assert populated.query(sql, form="arrow").column_names == ["id", "aac_W"]
    assert len(populated.query('SELECT id FROM "25set" WHERE false', form="dask")) == 0
    with pytest.raises(InputError, match="form must be one of pandas, arrow, dask"):
        populated.query(sql, form="polars")


def test_selection_by_ids_condition_and_form(populated):
    selection = populated.read_features("25set", "aac", ids=["p7", "p2"], labels="class")
    assert selection["class"].tolist() == ["'; DROP", "a"]
    with pytest.raises(NotFoundError, match="no protein p99"):
        populated.read_features("25set", "aac", ids=["p1", "p99"])
    expected = populated.read_features("25set", "aac").query("aac_W > 0.06").reset_index(drop=True)
    for form, conversion in [("pandas", "copy"), ("arrow", "to_pandas"), ("dask", "compute")]:
        result = getattr(populated.read_features("25set", "aac", where="aac_W > 0.06", form=form), conversion)()
        pd.testing.assert_frame_equal(result.reset_index(drop=True), expected)
        assert len(populated.read_features("25set", "aac", where="false", form=form)) == 0


@pytest.mark.parametrize(
    "sql",
    [
        "COPY (SELECT 1) TO '{directory}/store/foldline.json'",
        "SELECT 1; COPY (SELECT 1) TO '{directory}/out.csv'",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO '{directory}/out.csv'",
        "EXPORT DATABASE '{directory}/out'",
        "ATTACH '{directory}/out.db'",
        "SET enable_external_access = true",
        "DROP VIEW datasets",
        "SELECT * FROM read_text('{directory}/store/foldline.json')",
        "SELECT * FROM query('COPY (SELECT 1) TO ''{directory}/out.csv''')",
        "",
    ],
)
def test_sql_cannot_access_files(workspace, tmp_path, sql):
    def read_all_files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    workspace.ingest("set", {"a": "MKV"})
    expected = read_all_files()
    with pytest.raises(InputError):
        workspace.query(sql.format(directory=tmp_path))
    assert read_all_files() == expected


def test_sql_cannot_log_to_a_file(workspace, tmp_path):
    with contextlib.suppress(InputError):  # DuckDB 1.5 accepts the call, and writes nothing
        workspace.query(f"SELECT * FROM enable_logging(storage = 'file', storage_path = '{tmp_path}/out')")
    assert not list(tmp_path.iterdir())


def test_query_command(populated, cli):
    assert cli("query", 'SELECT id, class FROM "25set" LIMIT 1').stdout == "id\tclass\np0\ta\n"
    assert json.loads(cli("query", "SELECT 1 AS x", "--json").stdout) == {"rows": [{"x": 1}]}
    assert "aac_A … aac_Y (20)" in cli("query", "--tables").stdout
    assert "double quotes" in cli("query", "SELECT * FROM 25set", status=2).stderr
