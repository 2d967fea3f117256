import numpy as np
import pandas as pd
import pytest
from sklearn.svm import SVC

from foldline.features.sequence.windows import encode_windows
from foldline.jobs.learning.recipes import load_recipe
from foldline.learn.statistics import compute_wilson_interval
from foldline.learn.windows.model import WindowSvmModel
from foldline.platform import Workspace
from foldline.schemas.errors import InputError
from foldline.schemas.proteins import Proteins
from tests.support.structures import ENRICHED_RESIDUES, ingest_chains, make_structured_chains

RECIPE = load_recipe("ss-svm-rules").override({"residues.rule_leaf": 10})
SEQUENCES, STRUCTURES = make_structured_chains()


@pytest.fixture
def chains(workspace, tmp_path):
    return ingest_chains(workspace, tmp_path, "chains", SEQUENCES, STRUCTURES)


def satisfies_rule(rule, sequence, index):
    for condition in rule.split(" and "):
        position, *operator, symbols = condition.split()
        shifted = index + int(position[1:] or 0)
        symbol = sequence[shifted] if 0 <= shifted < len(sequence) else "X"
        if (symbol in symbols) != (operator == ["in"]):
            return False
    return True


def test_binary_accuracies_match_scikit_learn_on_folds_of_entire_chains(workspace, chains):
    run = workspace.evaluate(chains, recipe=RECIPE.override({"residues.C": 1}), cv=3)
    table = run.tables["predictions"]
    assert dict(zip(table["id"], table["label"], strict=True)) == STRUCTURES
    proteins = Proteins.from_sequences(SEQUENCES.values())
    one_hot = encode_windows(proteins, 12)
    states = np.array(list("".join(table["label"])))
    cv_folds = np.repeat(table["fold"].to_numpy(), proteins.lengths)
    assert list(run["binary"]) == ["H/~H", "E/~E", "C/~C", "H/E", "E/C", "H/C"]
    for name, accuracy in run["binary"].items():
        is_used = np.isin(states, list("HEC" if "~" in name else name))
        y = states == name[0]
        correct_count = 0
        for cv_fold in range(3):
            train = is_used & (cv_folds != cv_fold)
            test = is_used & (cv_folds == cv_fold)
            correct_count += (SVC(gamma=0.0833).fit(one_hot[train], y[train]).predict(one_hot[test]) == y[test]).sum()
        assert accuracy == pytest.approx(correct_count / is_used.sum(), abs=0.002)
    assert run["task"] == "residue-classification"
    assert run.accuracy == run["score"] == run["q3"] == table["correct"].sum() / len(states) > 0.75
    assert run["n"] == run.confusion.to_numpy().sum() == len(states)
    assert run["chains"] == 15


def test_rules_are_measured_on_the_test_chains_alone(workspace, chains, tmp_path):
    sequences, structures = make_structured_chains(5, seed=1)
    test_dataset = ingest_chains(workspace, tmp_path, "new", sequences, structures)
    rules = workspace.evaluate(chains, recipe=RECIPE, test=test_dataset).tables["rules"]
    assert list(rules["state"].unique()) == list("HEC")
    for rule in rules.itertuples():
        states = []
        for sequence, structure in zip(sequences.values(), structures.values(), strict=True):
            states += [state for index, state in enumerate(structure) if satisfies_rule(rule.rule, sequence, index)]
        assert (rule.support, rule.correct) == (len(states), states.count(rule.state))
        np.testing.assert_allclose((rule.low, rule.high), compute_wilson_interval(rule.correct, rule.support))
        assert 0.5 < rule.probability < 1
    for state, best_rule in rules.groupby("state")["rule"].first().items():
        assert any(set(ENRICHED_RESIDUES[state][:3]) <= set(token) for token in best_rule.split())


def test_duplicate_chains_inflate_plain_folds_but_not_the_default(workspace, tmp_path):
    tables = []
    for table in make_structured_chains(12, signal=0):
        tables.append({f"{chain_id}{suffix}": text for chain_id, text in table.items() for suffix in "abc"})
    name = ingest_chains(workspace, tmp_path, "noise", *tables)
    recipe = RECIPE.override({"residues.C": 4})
    assert workspace.evaluate(name, recipe=recipe, cv=6).accuracy > 0.8
    assert workspace.evaluate(name, recipe=recipe).accuracy < 0.45


def test_process_workers_give_the_same_run(workspace, chains, process_client):
    local = workspace.evaluate(chains, recipe=RECIPE, cv=2)
    distributed = Workspace(workspace.store_url, process_client, progress=False).evaluate(chains, recipe=RECIPE, cv=2)
    for name, table in local.tables.items():
        pd.testing.assert_frame_equal(table, distributed.tables[name])


def test_as_published_is_marked_optimistic_and_repeats_add_no_residues(workspace, chains):
    run = workspace.evaluate(chains, recipe=RECIPE, cv=2, repeats=2, as_published=True)
    assert run["optimistic"]
    assert "optimistic" in run["protocol"]
    assert run["n"] == sum(map(len, SEQUENCES.values()))
    assert len(run.tables["predictions"]) == 30


def test_eight_states_are_reduced_and_unknown_residues_are_not_scored(workspace, tmp_path):
    sequences = dict(list(SEQUENCES.items())[:4])
    expected = {chain_id: "???" + STRUCTURES[chain_id][3:] for chain_id in sequences}
    eight_states = {
        chain_id: states.replace("HH", "HG").replace("EE", "EB").replace("CC", "TS")
        for chain_id, states in expected.items()
    }
    name = ingest_chains(workspace, tmp_path, "eight", sequences, eight_states)
    run = workspace.evaluate(name, recipe=RECIPE, cv="jackknife")
    assert run.tables["predictions"]["label"].tolist() == list(expected.values())
    assert run.tables["predictions"]["fold"].nunique() == 4
    assert run["n"] == sum(map(len, sequences.values())) - 12


def test_model_is_calibrated_on_new_chains_and_damaged_arrays_are_rejected(workspace, chains, tmp_path):
    model = workspace.train(chains, recipe=RECIPE, name="ss", folds=0)
    sequences, structures = make_structured_chains(30, seed=2)
    predictions = workspace.predict(sequences | {"unknown": "X"}, model="ss")[:-1]
    is_correct = np.array(list("".join(predictions["ss3"]))) == np.array(list("".join(structures.values())))
    confidence = (np.array(list("".join(predictions["ss3_confidence"])), int) + 0.5) / 10
    assert is_correct.mean() > 0.75
    assert confidence.mean() == pytest.approx(is_correct.mean(), abs=0.07)
    run = workspace.evaluate(ingest_chains(workspace, tmp_path, "new", sequences, structures), model="ss")
    assert run.accuracy == pytest.approx(is_correct.mean())
    with pytest.raises(ValueError, match="do not match"):
        WindowSvmModel.from_arrays({**model.arrays, "weights": np.ones((6, 2))}, 12, 0.1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"residues.windw": 9}, "no key 'windw'; did you mean 'window'"),
        ({"residues.C": [1, -1]}, "C: should be greater than 0"),
        ({"features": ["aac"]}, "takes no features"),
    ],
)
def test_invalid_recipe_is_rejected_by_key(workspace, chains, changes, message):
    with pytest.raises(InputError, match=message):
        workspace.evaluate(chains, recipe=RECIPE.override(changes))


def test_unsuitable_datasets_are_rejected(workspace, tmp_path):
    workspace.ingest("unlabelled", SEQUENCES)
    large = {f"p{index}": "ACDEFGHIKL" * 8000 for index in range(4)}
    ingest_chains(workspace, tmp_path, "large", large, dict.fromkeys(large, "HE" * 40_000))
    helices = {chain_id: "H" * len(sequence) for chain_id, sequence in SEQUENCES.items()}
    ingest_chains(workspace, tmp_path, "helix", SEQUENCES, helices)
    for name, message in {"unlabelled": "dssp", "large": "up to 300,000", "helix": "fewer than two"}.items():
        with pytest.raises(InputError, match=message):
            workspace.evaluate(name, recipe=RECIPE)
