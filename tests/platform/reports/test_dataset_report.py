import pandas as pd
import pytest

from foldline.jobs.dataset_survey import survey_dataset
from foldline.platform import Workspace
from foldline.schemas.errors import InputError
from tests.support.browser import PHONE_WIDTH, in_both_browsers, list_svg_texts
from tests.support.mutations import mutate_sequence
from tests.support.pages import SCRIPT_INJECTION
from tests.support.proteins import make_random_proteins


def make_proteins():
    """Rows 40 and 41 copy rows 0 and 1, and row 42 is a homolog of row 2. Rows 35 to 42 are the test set."""
    sequences = list(make_random_proteins(40, lengths=(60, 120)).values())
    sequences += [sequences[0], sequences[1], mutate_sequence(sequences[2], 0.7)]
    frame = pd.DataFrame({"id": [SCRIPT_INJECTION, *(f"p{row}" for row in range(1, 43))], "sequence": sequences})
    frame["kind"] = ["<b>acid</b>"] * 20 + ["$base$"] * 19 + [None, "$base$", "<b>acid</b>", "$base$"]
    frame["value"] = [*map(str, range(40)), "0.0", "1e0", "7"]
    frame["split"] = ["train"] * 35 + ["Test"] * 8
    return frame


@pytest.fixture(scope="module")
def report_workspace(tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("dataset") / "store", progress=False) as workspace:
        workspace.ingest("set", make_proteins())
        yield workspace


@pytest.fixture(scope="module")
def report(report_workspace, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "set.html"
    report_workspace.report_dataset("set", path)
    return path


def test_survey_finds_conflicts_and_homologs_across_splits(report_workspace):
    store = report_workspace.store
    survey = survey_dataset(store, report_workspace.runner, store.datasets.open("set"))
    assert survey.conflicts.to_numpy().tolist() == [["kind", "<b>acid</b>, $base$", f"{SCRIPT_INJECTION}, p40"]]
    assert survey.shared_clusters.to_numpy().tolist() == [
        [1, SCRIPT_INJECTION, "p40"],
        [2, "p1", "p41"],
        [3, "p2", "p42"],
    ]
    assert survey.leaked_count == 3
    assert survey.held_out_count == 8
    coordinates = survey.protein_map.coordinates
    assert coordinates[0].tolist() == coordinates[40].tolist() != coordinates[1].tolist()


@in_both_browsers
def test_a_point_names_its_protein_and_any_label_colours_the_map(browser, report):
    from selenium.webdriver import ActionChains
    from selenium.webdriver.support.select import Select

    browser.open_page(report, height=1500)
    assert browser.list_texts(".tiles dd")[0] == "4341 distinct"
    assert "3 of its 8 validation and test proteins" in browser.find_element("main > .alert").text
    assert browser.list_texts("#table-conflicts td") == ["kind", "<b>acid</b>, $base$", f"{SCRIPT_INJECTION}, p40"]
    assert len(browser.find_all("#table-splits tbody tr")) == 3
    assert sorted(browser.list_texts("#map svg text")) == ["$base$", "<b>acid</b>", "other or no value"]
    points = browser.find_all("#map .points circle")
    assert len(points) == 43
    assert len({points[row].get_attribute("fill") for row in (5, 6, 25, 39)}) == 3
    ActionChains(browser.driver, duration=0).move_to_element(points[7]).perform()
    assert browser.find_element("#map figcaption", "p7").text.startswith("p7 · kind: <b>acid</b> · value: 7")

    Select(browser.find_element("#map select")).select_by_visible_text("value")
    assert len({point.get_attribute("fill") for point in browser.find_all("#map .points circle")[:9]}) == 9
    browser.set_value("#map input", "script")
    assert browser.list_texts("#map figcaption strong") == [SCRIPT_INJECTION]
    name, svg = browser.download_file("#map button")
    assert name == "set-map.svg"
    assert list_svg_texts(svg)[0] == "0"


@in_both_browsers
def test_the_report_fits_a_phone(browser, report):
    browser.open_page(report, width=PHONE_WIDTH)
    assert browser.find_element("#map svg").size["width"] > 280
    assert not browser.has_horizontal_overflow()


@pytest.mark.parametrize("protein_count", [1, 2, 5])
def test_tiny_unlabelled_datasets(workspace, browser, tmp_path, protein_count):
    workspace.ingest("tiny", make_random_proteins(protein_count))
    workspace.report_dataset("tiny", tmp_path / "tiny.html")
    browser.open_page(tmp_path / "tiny.html")
    assert len(browser.find_all("#map .points circle")) == protein_count
    assert not browser.find_all("main > .alert, table")


def test_the_map_uses_the_search_index_once_it_exists(workspace):
    workspace.ingest("set", make_random_proteins(3, lengths=(30, 40)))
    dataset = workspace.store.datasets.open("set")
    assert survey_dataset(workspace.store, workspace.runner, dataset).protein_map.model is None
    workspace.search("set", within="set", model="fast")
    assert survey_dataset(workspace.store, workspace.runner, dataset).protein_map.model == "fast"


def test_a_report_must_be_html(report_workspace, tmp_path):
    with pytest.raises(InputError, match=r"end the name in \.html"):
        report_workspace.report_dataset("set", tmp_path / "set.pdf")


def test_show_command_writes_the_report(report_workspace, cli, tmp_path):
    cli("--store", report_workspace.store.object_store.url, "datasets", "show", "set", "--report", "set.html")
    assert "Homologs across splits" in (tmp_path / "set.html").read_text("utf-8")
