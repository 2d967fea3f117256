import base64
import json
import re
from dataclasses import replace

import numpy as np
import pytest

from foldline.platform import FoldlineError, Workspace
from foldline.platform.reports import write_run_report
from tests.support.browser import PHONE_WIDTH, in_both_browsers, list_svg_texts
from tests.support.pages import (
    ENRICHED_RESIDUES,
    SCRIPT_INJECTION,
    TASKS_BY_LABEL,
    add_task_labels,
    make_labelled_proteins,
)
from tests.support.proteins import make_random_proteins

RECIPE = {
    "name": "tuned",
    "features": ["aac", "gaac"],
    "inner_folds": 2,
    "selection": {"method": "f-score", "top": [2, 5, 20]},
    "estimator": {"name": "svm"},
    "grid": {"C": [0.25, 1, 4, 16], "gamma": ["0.5/d", "1/d", "2/d", "4/d"]},
}


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def run_workspace(report_directory):
    workspace = Workspace(report_directory / "store", progress=False)
    workspace.ingest("set", make_labelled_proteins())
    return workspace


@pytest.fixture(scope="module")
def runs(run_workspace, report_directory):
    """Three stored runs, in this order. Each has the report ``NAME.html``."""
    arguments = ("set", "kind")
    runs = {
        "tuned": run_workspace.evaluate(*arguments, recipe=RECIPE, cv=3, report=report_directory / "tuned.html"),
        "plain": run_workspace.evaluate(*arguments, features="gaac", cv=3),
    }
    report = report_directory / "ranking.html"
    runs["ranking"] = run_workspace.rank(*arguments, features="aac,gaac", cv=3, top=5, metric="mcc", report=report)
    return runs


def read_plot_texts(browser):
    """Return the texts of each plot by name, after checking that the browser could decode it."""
    assert browser.run_script("return [...document.images].every((image) => image.naturalWidth > 0)")
    links = browser.run_script("return [...document.querySelectorAll('a[download]')].map((a) => [a.download, a.href])")
    return {name.removesuffix(".svg"): list_svg_texts(base64.b64decode(url.partition(",")[2])) for name, url in links}


def read_tiles(browser):
    return dict(zip(browser.list_texts(".tiles dt"), browser.list_texts(".tiles dd"), strict=True))


def test_an_evaluation_shows_the_stored_values(browser, runs, report_directory):
    run = runs["tuned"]
    browser.open_page(report_directory / "tuned.html")
    assert browser.list_texts(".lede") == [run["protocol"]]
    assert browser.list_texts(".tiles dd")[0].startswith(f"{run.accuracy:.1%}")
    plots = read_plot_texts(browser)
    assert list(plots) == [
        "per-class",
        "confusion",
        "roc",
        "precision-recall",
        "calibration",
        "grid",
        "top-k",
        "families",
    ]
    assert " ".join(map(str, run.confusion.to_numpy().ravel())) in " ".join(plots["confusion"])
    areas = run.tables["per_class"].set_index("label")["auc"].round(3)
    assert {f"{label} ({areas[label]:.3f})" for label in ENRICHED_RESIDUES} <= set(plots["roc"])
    best_scores = run.tables["grid"].groupby(["gamma", "C"], sort=False)["score"].max().unstack(sort=False)
    assert " ".join(f"{100 * score:.1f}" for score in best_scores.to_numpy().ravel()) in " ".join(plots["grid"])
    assert browser.download_file("[aria-label='Download SVG: ROC']")[0] == "roc.svg"


@in_both_browsers
def test_tables_fit_a_phone_sort_search_and_keep_text_as_text(browser, runs, report_directory):
    predictions = runs["tuned"].tables["predictions"]
    browser.open_page(report_directory / "tuned.html", PHONE_WIDTH)
    assert not browser.has_horizontal_overflow("html, .scroll")
    predicted_cell = browser.find_element("#table-predictions [data-title=Predicted]")
    assert predicted_cell.is_displayed()
    assert predicted_cell.rect["x"] + predicted_cell.rect["width"] < PHONE_WIDTH
    assert browser.list_texts("#table-predictions td")[0] == SCRIPT_INJECTION
    assert browser.find_all("b") == []
    browser.find_element("#table-predictions th button", "Confidence").click()
    assert (
        browser.list_texts("#table-predictions td")[0] == predictions["id"][predictions["confidence"].round(3).idxmin()]
    )
    browser.set_value("#table-predictions input", "right")
    correct_count = round(runs["tuned"].accuracy * len(predictions))
    assert browser.list_texts("#table-predictions [role=status]")[0].endswith(f" {correct_count} predictions")


@in_both_browsers
def test_a_ranking_shows_mcc_as_a_coefficient(browser, runs, report_directory):
    run = runs["ranking"]
    browser.open_page(report_directory / "ranking.html")
    assert read_tiles(browser)["Best MCC"].startswith(f"{run['best_score']:.3f}")
    texts = read_plot_texts(browser)["top-k"]
    assert {"Selected: 5", "MCC", f"Best: {run['best_score']:.3f} at {run['best_top']}"} <= set(texts)
    assert browser.list_texts("#table-ranking td:nth-child(2)") == list(run.tables["ranking"]["feature"])


@in_both_browsers
def test_values_are_rounded_once_as_the_command_does(browser, runs, tmp_path):
    run = runs["plain"]
    per_class = run.tables["per_class"].assign(precision=[0.76549, 0.76551, 0.0625])
    write_run_report(replace(run, tables={"per_class": per_class}), tmp_path / "rounded.html")
    browser.open_page(tmp_path / "rounded.html")
    assert browser.list_texts("[data-title=Precision]") == ["0.765", "0.766", "0.062"]


@pytest.mark.parametrize(
    ("target", "expected_plots", "result_selector"),
    [
        ("charge", {"scatter", "residuals"}, "td[data-title=Charge]"),
        ("tags", {"per-class", "roc", "precision-recall"}, "td[data-title=Tags] div"),
        ("sites", {"tracks", "confusion", "precision-recall"}, "[data-track=sites] [data-state=y]"),
        ("charges", {"tracks", "scatter", "residuals"}, "[data-track=charges] .values"),
    ],
)
def test_every_task_has_an_evaluation_report_and_a_prediction_report(
    browser, workspace, tmp_path, target, expected_plots, result_selector
):
    task = TASKS_BY_LABEL[target]
    workspace.ingest("set", add_task_labels(make_labelled_proteins(10)))
    options = {"task": task, "features": "esm2-residues:size=8M:layers=last" if "residue" in task else "aac"}
    run = workspace.evaluate("set", target, cv=2, report=tmp_path / "run.html", **options)
    browser.open_page(tmp_path / "run.html")
    assert expected_plots <= set(read_plot_texts(browser))
    headline = browser.list_texts(".tiles dd")[0]
    assert headline.startswith((f"{run['score']:.3f}", f"{run['score']:.1%}"))
    assert browser.list_texts("#table-predictions [role=status]") == ["30 predictions"]
    assert workspace.runs().loc[0, ["task", "score"]].tolist() == [task, run["score"]]

    workspace.train("set", target, name="m", folds=0, **options)
    workspace.predict("set", model="m", report=tmp_path / "predictions.html")
    browser.open_page(tmp_path / "predictions.html")
    assert browser.find_element(result_selector).is_displayed()
    assert not re.search("NaN|undefined|null", browser.find_element("#results").get_attribute("innerHTML"))


def test_many_classes_and_an_optimistic_protocol(browser, workspace, tmp_path):
    proteins = make_random_proteins(130)
    workspace.ingest("set", proteins, labels={name: f"fold{index // 3}" for index, name in enumerate(proteins)})
    recipe = {**RECIPE, "grid": {"C": [1, 4]}, "selection": {"method": "f-score", "top": 5}}
    workspace.evaluate("set", "label", recipe=recipe, cv=2, as_published=True, report=tmp_path / "many.html")
    browser.open_page(tmp_path / "many.html", PHONE_WIDTH)
    assert browser.find_element(".alert", "These scores are optimistic").is_displayed()
    assert "The 40 largest of 44 classes" in browser.list_texts("#confusion")[0]
    assert not browser.has_horizontal_overflow()


def test_secondary_structure_rules(browser, workspace, tmp_path):
    proteins = make_random_proteins(30, lengths=(40, 60))
    states = str.maketrans("ACDEFGHIKLMNPQRSTVWY", "HHHHHHHEEEEEECCCCCCC")
    dssp = tmp_path / "true.fasta"
    dssp.write_text("".join(f">{name}\n{sequence.translate(states)}\n" for name, sequence in proteins.items()))
    workspace.ingest("chains", proteins, dssp=dssp)
    run = workspace.evaluate("chains", recipe="ss-svm-rules", cv=2, report=tmp_path / "rules.html")
    browser.open_page(tmp_path / "rules.html")
    assert f"{100 * run['binary']['H/~H']:.1f}" in read_plot_texts(browser)["binary"]
    assert run.tables["rules"]["rule"][0] in browser.list_texts("#table-rules tbody tr")[0]

    workspace.train("chains", recipe="ss-svm-rules", name="states", folds=0)
    table = workspace.predict("chains", model="states", report=tmp_path / "states.html")
    browser.open_page(tmp_path / "states.html")
    helices = browser.find_element("[aria-label='Track of p0'] .helices")
    assert helices.get_attribute("d").count("z") == table["ss3"].str.count("H+")[0] > 0


def test_a_stored_run_gives_the_same_report_again(run_workspace, runs, report_directory, tmp_path):
    Workspace(run_workspace.store_url).report(runs["tuned"].id[:8], tmp_path / "again.html")
    assert (tmp_path / "again.html").read_text("utf-8") == (report_directory / "tuned.html").read_text("utf-8")


def test_the_evaluation_of_a_stored_model_has_a_report(workspace, tmp_path):
    workspace.ingest("set", make_labelled_proteins(5))
    workspace.train("set", "kind", name="m", features="aac", folds=0)
    workspace.evaluate("set", "kind", model="m", report=tmp_path / "model.html")
    assert "<dt>Model</dt><dd>m@1</dd>" in (tmp_path / "model.html").read_text("utf-8")


def test_an_unknown_table_is_shown(runs, tmp_path):
    table = runs["ranking"].tables["families"].assign(family="in a new table", features=np.nan)
    write_run_report(replace(runs["ranking"], tables={"new_table": table}), tmp_path / "extra.html")
    assert "in a new table" in (tmp_path / "extra.html").read_text("utf-8")


def test_runs_are_listed_opened_and_compared(run_workspace, runs, workspace):
    assert workspace.runs().empty
    assert list(run_workspace.runs("set@1", "kind")["id"]) == [run.id for run in runs.values()]
    assert [len(run_workspace.runs(*filters)) for filters in (["set"], ["set@2"], ["set", "other"])] == [3, 0, 0]
    assert (run_workspace.run().id, run_workspace.run("last~2").id) == (runs["ranking"].id, runs["tuned"].id)
    comparison = run_workspace.compare_runs(runs["tuned"].id, runs["plain"])
    assert comparison["accuracy_b"] == pytest.approx(runs["plain"].accuracy)
    for reference in ("last~3", "nothing"):
        with pytest.raises(FoldlineError, match="there is no run"):
            run_workspace.run(reference)


def test_the_runs_commands(cli, run_workspace, runs):
    def run_command(*arguments, **options):
        return cli("--store", run_workspace.store_url, "runs", *arguments, **options)

    extra_run = run_workspace.evaluate("set", "kind", features="gaac", cv=2)
    assert json.loads(run_command("remove", "last", "--json").stdout) == {"removed": [extra_run.id]}
    assert [row["id"] for row in json.loads(run_command("list", "--json").stdout)["runs"]] == [
        run.id for run in runs.values()
    ]
    assert json.loads(run_command("show", runs["tuned"].id, "--json").stdout) == runs["tuned"].summary()
    assert len(run_command("show", runs["plain"].id, "--table", "predictions").stdout.splitlines()) == 61
    assert "did you mean 'ranking'" in run_command("show", "--table", "rankin", status=2).stderr
    assert json.loads(run_command("compare", runs["tuned"].id, runs["plain"].id, "--json").stdout)["n"] == 60
