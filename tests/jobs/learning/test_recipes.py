import re
import tomllib

import pytest

from foldline.jobs.learning.grids import Grid
from foldline.jobs.learning.recipes import adapt_recipe, list_recipe_names, load_recipe, resolve_extractors
from foldline.learn.tasks.registry import get_task
from foldline.schemas.errors import FoldlineError
from tests.support.classification import ingest_labelled, make_labelled_proteins


def test_bundled_recipes_load():
    recipes = {name: load_recipe(name) for name in list_recipe_names()}
    assert all(recipe.name == name and recipe.description for name, recipe in recipes.items())
    assert recipes["pssm-spine-s"].estimator.parameters == {"C": 500, "gamma": 0.055}


def test_windows_file_with_ranges_gives_the_libsvm_grid(tmp_path):
    text = 'features = "aac"\n[grid]\nC = {from=-5, to=15, step=2, base=2}\ngamma = {from=3, to=-15, step=-2, base=2}\n'
    path = tmp_path / "mine.toml"
    path.write_text(text, "utf-8-sig", newline="\r\n")
    recipe = load_recipe(path)
    points = Grid.from_recipe(recipe).points
    assert (recipe.name, len(points)) == ("mine", 110)
    assert (points[0], points[-1]) == ({"C": 2**-5, "gamma": 8}, {"C": 2**15, "gamma": 2**-15})
    assert list(recipe.override({"estimator.C": 1}).grid) == ["gamma"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('scalling = "none"', r"mine\.toml: there is no key 'scalling'; did you mean 'scaling'"),
        ("[selection]\ntpo = 5", "no key 'selection.tpo'; did you mean 'selection.top'"),
        ("[selection]\ntop = [5, 0]", "selection.top: should be greater than or equal to 1, not 0"),
        ('scaling = "zscore"', "scaling: should be 'standard', 'minmax' or 'none', not 'zscore'"),
        ("[estimator]\ngama = 1", "no key 'gama'; did you mean 'gamma'"),
        ("[grid]\nC = [1, -1]", "C: should be greater than 0, not -1"),
        ("[grid]\nC = []", "grid.C"),
        ('[grid]\ngamma = ["1/n"]', "gamma: should be a positive number"),
        ("[grid]\nC = {from = 1, to = 1e12}", "grid.C: a range must have from 1 to 20,000"),
        ("[grid]\nC = {from = 1, to = 200}\ngamma = {from = 1, to = 200}", "40,000 points"),
        ("[estimator]\nclass_weight = {x = 2}", "no class to weight named 'x'"),
        ('[estimator]\nname = "RandomForest"', "did you mean 'RandomForestClassifier'"),
        ('[estimator]\nname = "decimal.Decimal"', "no scikit-learn classifier 'decimal.Decimal'"),
        ('[estimator]\nname = "SVC"\nkernal = "rbf"', "did you mean 'kernel'"),
        ('[estimator]\nname = "SVC"\nkernel = "rfb"', "'kernel' parameter of SVC"),
        ('[estimator]\nname = "VotingClassifier"', "estimators"),
        ('[[steps]]\nname = "motif"', "did you mean 'motifs'"),
        ('[[steps]]\nname = "motifs"\nperclass = 2', "did you mean 'per_class'"),
        ("scaling = none", r"not TOML.*line 2"),
    ],
)
def test_invalid_recipe_error_names_the_key(workspace, tmp_path, text, message):
    sequences, labels = make_labelled_proteins(6)
    path = tmp_path / "mine.toml"
    path.write_text(f'features = ["aac"]\n{text}\n')
    with pytest.raises(FoldlineError, match=message):
        workspace.evaluate(ingest_labelled(workspace, "set", sequences, kind=labels), recipe=path)


def test_optional_features_are_used_if_available(caplog):
    recipe = load_recipe({"features": "aac", "optional_features": ["pssm-s", "dpc"]})
    assert [extractor.spec for extractor in resolve_extractors(recipe, ["sequence"])] == ["aac", "dpc"]
    assert "without the optional features pssm-s" in caplog.text
    assert [extractor.spec for extractor in resolve_extractors(load_recipe(recipe, "gaac"), ["sequence"])] == ["gaac"]


@pytest.mark.parametrize(
    ("task", "row_count", "changes", "expected"),
    [
        ("classification", 100, {}, ("svm", "standard")),
        ("classification", 20_000, {}, ("kernel-ridge", "standard")),
        ("classification", 20_000, {"estimator.C": 8}, ("svm", "standard")),
        ("multilabel", 20_000, {"scaling": "minmax"}, ("kernel-ridge", "minmax")),
        ("regression", 100, {"scaling": "none"}, ("kernel-ridge", "none")),
    ],
)
def test_default_recipe_adapts_and_keeps_overrides(task, row_count, changes, expected):
    recipe = adapt_recipe(load_recipe("default").override(changes), get_task(task), row_count, 3, False)
    assert (recipe.estimator.name, recipe.scaling) == expected
    assert set(recipe.grid) <= ({"C", "gamma", "multiclass"} if recipe.estimator.name == "svm" else {"alpha", "gamma"})


def test_documented_examples_run(workspace, examples, tmp_path, monkeypatch):
    page = (examples.parent / "docs/recipes.md").read_text()
    selection, forest = map(tomllib.loads, re.findall(r"```toml\n(.*?)```", page, re.DOTALL))
    sequences, labels = make_labelled_proteins(24, bias=6)
    ingest_labelled(workspace, "set", sequences, kind=labels)
    for recipe in (load_recipe(selection, "aac"), load_recipe(forest).override({"estimator.n_estimators": 9})):
        assert workspace.evaluate("set", recipe=recipe.override({"inner_folds": 2}), cv=2).accuracy > 0.7
    monkeypatch.chdir(examples.parent)
    monkeypatch.setenv("FOLDLINE_STORE", str(tmp_path / "documented"))
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, namespace)
    assert list(namespace["run"].tables["grid"]["pca__n_components"]) == [2, 8]
