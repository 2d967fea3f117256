import getpass
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from foldline.platform import FoldlineError, Workspace
from foldline.platform.scheduling.cron import find_next_tick
from foldline.platform.scheduling.fingerprints import compute_fingerprint
from foldline.schemas.options.schedule import ScheduleOptions
from foldline.schemas.recipes import Recipe
from foldline.storage.schedules import ScheduleRepository
from tests.docs.test_commands import run_page
from tests.support.labelled_sources import make_labelled_sources, write_sources
from tests.support.pages import TASKS_BY_LABEL, UBIQUITIN, add_task_labels, make_labelled_proteins
from tests.support.polling import wait_until
from tests.support.s3 import on_disk_and_s3

OLD_SEQUENCES, OLD_LABELS = make_labelled_sources(60, seed=1)
NEW_SEQUENCES, NEW_LABELS = make_labelled_sources(150, seed=2)
ALL_SEQUENCES = OLD_SEQUENCES | NEW_SEQUENCES
ALL_LABELS = OLD_LABELS | NEW_LABELS


@pytest.fixture
def run_tick(workspace, tmp_path):
    """Adds the daily schedule ``m``. ``run_tick(sequences, labels)`` updates its sources and runs it a week later."""
    write_sources(tmp_path, OLD_SEQUENCES, OLD_LABELS)
    (tmp_path / "recipe.toml").write_text('features = "aac"')
    options = {"labels": tmp_path / "set.tsv", "target": "class", "recipe": tmp_path / "recipe.toml"}
    workspace.add_schedule("m", tmp_path / "set.fasta", cron="@daily", **options)
    week_numbers = itertools.count(1)

    def update_and_run(sequences=OLD_SEQUENCES, labels=OLD_LABELS):
        write_sources(tmp_path, sequences, labels)
        now = datetime.now(UTC) + timedelta(weeks=next(week_numbers))
        (decision,) = workspace.run_schedules(now=now)
        assert workspace.run_schedules(now=now) == []  # seven missed ticks ran as one
        return decision

    return update_and_run


def shuffle_labels(labels):
    return dict(zip(labels, np.random.default_rng(0).permutation(list(labels.values())), strict=True))


def swap_labels(labels):
    return {name: {"a": "b", "b": "a"}.get(label, label) for name, label in labels.items()}


def assert_kept(decision, reason):
    assert decision["outcome"] == "kept", decision["reason"]
    assert reason in decision["reason"]


@on_disk_and_s3
def test_the_life_cycle(workspace, run_tick, cli):
    def predict_confidences(model="m"):
        sequences, _ = make_labelled_sources(9, seed=3)
        return workspace.predict(sequences=sequences, model=model)["class_confidence"].tolist()

    assert workspace.run_schedules() == []
    assert run_tick()["outcome"] == "promoted"
    first_confidences = predict_confidences()
    assert run_tick(dict(reversed(ALL_SEQUENCES.items())))["outcome"] == "unchanged"  # reordered, and unlabelled

    decision = run_tick(ALL_SEQUENCES, ALL_LABELS)
    assert (decision["outcome"], decision["current"], decision["candidate"]) == ("promoted", "m@1", "m@2"), decision
    assert (decision["figures"]["judged"]["n"], decision["trained_on"], workspace.model("m").info["n"]) == (
        42,
        168,
        168,
    )
    assert predict_confidences() == predict_confidences("m@2") != first_confidences

    for corrupt_labels in (shuffle_labels, swap_labels):
        decision = run_tick(ALL_SEQUENCES, corrupt_labels(ALL_LABELS))
        assert_kept(decision, "corrupted")
    assert (
        decision["figures"]["judged"]["candidate"] > decision["figures"]["judged"]["current"]
    )  # by the swapped labels
    assert run_tick(ALL_SEQUENCES, swap_labels(ALL_LABELS))["outcome"] == "unchanged"
    assert predict_confidences() == predict_confidences("m@2")

    workspace.rollback_model("m")
    assert predict_confidences() == first_confidences
    assert run_tick(ALL_SEQUENCES, ALL_LABELS)["outcome"] == "unchanged"  # repaired sources do not undo the rollback
    assert len(workspace.models()) == 4
    history = json.loads(cli("schedule", "history", "--json").stdout)["decisions"]
    assert "".join(decision["outcome"][0] for decision in history) == "pupkkuu"
    assert history[2]["figures"]["judged"]["n"] == 42
    promotions = [entry.info for entry in workspace.store.commit_log.read_catalog()["promotions"].values()]
    assert [info["version"] for info in promotions] == [1, 2, 1]
    assert {info["user"] for info in promotions} == {getpass.getuser()}


def test_truncated_sources_keep_the_current_model(workspace, run_tick):
    run_tick(ALL_SEQUENCES, ALL_LABELS)
    assert_kept(run_tick(ALL_SEQUENCES, OLD_LABELS), "the data shrank from 210 to 60")
    assert workspace.model("m").reference == "m@1"


@pytest.mark.parametrize("corrupt_labels", [shuffle_labels, swap_labels])
def test_corrupted_labels_of_only_the_new_proteins_are_detected(workspace, run_tick, corrupt_labels):
    run_tick()
    assert_kept(run_tick(ALL_SEQUENCES, OLD_LABELS | corrupt_labels(NEW_LABELS)), "new labels")
    assert workspace.model("m").reference == "m@1"


@pytest.mark.parametrize("target", TASKS_BY_LABEL)
def test_every_task_is_retrained_and_compared(workspace, tmp_path, target):
    proteins = add_task_labels(make_labelled_proteins(20)).sample(frac=1, random_state=0)
    task = TASKS_BY_LABEL[target]
    features = "esm2-residues:size=8M:layers=last" if "residue" in task else "aac"
    proteins[:24].to_csv(tmp_path / "set.csv", index=False)
    workspace.add_schedule("m", tmp_path / "set.csv", cron="@daily", target=target, features=features)
    (first,) = workspace.run_schedules(force=True)
    assert first["outcome"] == "promoted", first["reason"]
    proteins.to_csv(tmp_path / "set.csv", index=False)
    (second,) = workspace.run_schedules(force=True)
    assert second["outcome"] in ("promoted", "kept"), second["reason"]
    assert "proteins that neither saw" in second["reason"]
    assert workspace.model("m@2").task_name == task
    assert second["figures"]["judged"]["n"] >= 10
    assert second["figures"]["judged"]["candidate"] > 0.6


def test_a_mutational_scan_is_held_out_by_variant(workspace, tmp_path):
    generator = np.random.default_rng(0)
    rows = []
    for positions in itertools.combinations(range(18), 2):
        residues = list(UBIQUITIN)
        for position in positions:
            residues[position] = generator.choice(list("WYCH"))
        rows.append({"id": "-".join(map(str, positions)), "sequence": "".join(residues), "fitness": sum(positions) / 7})
    variants = pd.DataFrame(rows).sample(frac=1, random_state=0)
    variants[:30].to_csv(tmp_path / "scan.csv", index=False)
    workspace.add_schedule("m", tmp_path / "scan.csv", cron="@daily", target="fitness", features="dpc")
    workspace.run_schedules(force=True)
    variants.to_csv(tmp_path / "scan.csv", index=False)
    (decision,) = workspace.run_schedules(force=True)
    assert (decision["outcome"], decision["held_out"]) == ("promoted", 31), decision["reason"]


def test_homologs_of_a_manually_trained_models_proteins_are_never_held_out(workspace, run_tick, tmp_path):
    workspace.ingest("manual", tmp_path / "set.fasta", labels=tmp_path / "set.tsv")
    workspace.train("manual", "class", name="m", recipe=tmp_path / "recipe.toml")
    assert run_tick()["outcome"] == "unchanged"

    sequences = OLD_SEQUENCES | {f"near-{name}": "MKT" + sequence[8:] for name, sequence in OLD_SEQUENCES.items()}
    labels = OLD_LABELS | {f"near-{name}": label for name, label in OLD_LABELS.items()}
    decision = run_tick(sequences, labels)
    assert_kept(decision, "only 0 homology clusters")
    assert decision["held_out"] == 0

    assert run_tick(sequences | NEW_SEQUENCES, labels | NEW_LABELS)["held_out"] == 54
    holdout_file = ScheduleRepository(workspace.store.commit_log).list_decisions()[-1].files["held_out"]
    assert set(pd.read_parquet(f"{workspace.store_url}/{holdout_file.path}")["id"]) < set(NEW_SEQUENCES)


def test_a_model_whose_data_was_removed_is_kept(workspace, run_tick):
    run_tick()
    workspace.remove_dataset("m")
    assert_kept(run_tick(ALL_SEQUENCES, ALL_LABELS), "lacks the data")
    assert workspace.model("m").reference == "m@1"


def test_a_failure_keeps_the_model_and_exits_1(workspace, run_tick, cli, tmp_path):
    run_tick()
    (tmp_path / "set.fasta").unlink()
    assert "m: failed: " in cli("--quiet", "schedule", "run", "--now", status=1).stderr
    assert (workspace.model("m").reference, workspace.schedules()["last"][0]) == ("m@1", "failed")


def test_concurrent_ticks_run_once(workspace, run_tick):
    now = datetime.now(UTC) + timedelta(days=2)
    with ThreadPoolExecutor(4) as pool:
        decisions = pool.map(lambda _: Workspace(workspace.store_url, progress=False).run_schedules(now=now), range(4))
        assert sorted(map(len, decisions)) == [0, 0, 0, 1]
    assert len(workspace.models()) == 1


@pytest.mark.parametrize(("signal_number", "exit_status"), [(signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_a_running_tick_excludes_others_until_its_process_ends(
    workspace, run_tick, tmp_path, signal_number, exit_status
):
    (tmp_path / "set.fasta").unlink()
    os.mkfifo(tmp_path / "set.fasta")
    # Windows lacks these, so the command must not need them.
    script = "import signal; del signal.SIGALRM, signal.alarm; from foldline.platform.cli.main import main; main()"
    command = [sys.executable, "-c", script, "--store", workspace.store_url, "schedule", "run", "--now", "--forever"]
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: workspace.schedules()["last"][0] == "running")
            assert workspace.run_schedules(force=True) == []
        finally:
            process.send_signal(signal_number)
        assert process.wait() == exit_status
    (tmp_path / "set.fasta").unlink()
    assert run_tick()["outcome"] == "promoted"


def test_a_promotion_during_a_tick_is_not_overwritten(workspace, run_tick, tmp_path):
    run_tick()
    write_sources(tmp_path, ALL_SEQUENCES, ALL_LABELS)
    (tmp_path / "set.fasta").rename(tmp_path / "all.fasta")
    os.mkfifo(tmp_path / "set.fasta")
    with ThreadPoolExecutor(1) as pool:
        tick = pool.submit(Workspace(workspace.store_url, progress=False).run_schedules, force=True)
        with (tmp_path / "set.fasta").open("w") as pipe:
            workspace.train("m", "class", name="m", features="aac", folds=0)
            pipe.write((tmp_path / "all.fasta").read_text())
    assert "changed to 2" in tick.result()[0]["reason"]
    assert workspace.model("m").reference == "m@2"


def test_a_new_recipe_field_changes_the_fingerprint_only_when_it_is_set(workspace):
    class ExtendedRecipe(Recipe):
        new_field: int = 1

    dataset = workspace.store.datasets.open(workspace.ingest("set", OLD_SEQUENCES, labels=OLD_LABELS)["dataset"])
    schedule = ScheduleOptions(name="m", fasta="set.fasta", cron="@daily", target="label")
    recipes = [Recipe(features="aac"), ExtendedRecipe(features="aac"), ExtendedRecipe(features="aac", new_field=2)]
    original, with_default, with_value = (compute_fingerprint(dataset, recipe, schedule) for recipe in recipes)
    assert original == with_default != with_value


def test_the_manuals_commands_promote_a_model(examples, tmp_path):
    shutil.copytree(examples, tmp_path / "examples")
    run_page("docs/retraining.md", tmp_path)
    assert Workspace(tmp_path / "foldline-store").decisions()["outcome"].tolist() == ["promoted"]


def test_the_commands_store_absolute_paths(cli, workspace, tmp_path):
    write_sources(tmp_path, OLD_SEQUENCES, OLD_LABELS)
    options = ["--labels", "set.tsv", "--target", "class", "--timezone", "Asia/Tokyo", "--cron", "30 2 * * *"]
    spec = json.loads(cli("schedule", "add", "night", "set.fasta", *options, "--json").stdout)
    assert (spec["fasta"], spec["labels"]) == ([str(tmp_path / "set.fasta")], str(tmp_path / "set.tsv"))
    assert spec["next"].endswith("T02:30:00+09:00")
    assert "night\t30 2 * * *\tAsia/Tokyo" in cli("schedule", "list").stdout
    cli("schedule", "remove", "night")
    assert workspace.schedules().empty


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cron": "0 2 * *"}, "five fields"),
        ({"cron": "0 25 * * *"}, "bad hour"),
        ({"cron": "0 0 30 2 *"}, "cannot be used"),
        ({"timezone": "Paris"}, "not a time zone"),
        ({"labels": "missing.tsv"}, "no file"),
        ({"labels": {"a": "b"}}, "every tick reads it again"),
        ({"labels": "file://me:password@/labels.tsv"}, "password"),
        ({"recipe": "unknown"}, "no recipe"),
        ({"task": "regresion"}, "did you mean 'regression'"),
        ({"holdout": 0}, "above 0"),
        ({"model": "default"}, "built-in"),
        ({}, "already a schedule"),
    ],
)
def test_an_invalid_schedule_is_refused(workspace, run_tick, tmp_path, options, message):
    with pytest.raises(FoldlineError, match=message):
        workspace.add_schedule("m", tmp_path / "set.fasta", **{"cron": "@daily", "target": "class", **options})


def test_an_hour_that_daylight_saving_repeats_is_due_once():
    def find_tick(after):
        return find_next_tick("30 2 * * *", "Europe/Paris", datetime.fromisoformat(after)).isoformat()

    assert find_tick("2026-10-24T12:00Z") == "2026-10-25T02:30:00+02:00"
    for time in ("00:30", "01:10", "01:30"):  # the first occurrence, and before and at the second
        assert find_tick(f"2026-10-25T{time}Z") == "2026-10-26T02:30:00+01:00"
