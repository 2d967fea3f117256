import io
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from foldline.jobs.predict.results import Predictions
from foldline.jobs.predict.writers import format_predictions
from foldline.platform import Workspace
from foldline.platform.reports.predictions import render_prediction_report
from tests.support.browser import PHONE_WIDTH, in_both_browsers, list_svg_texts
from tests.support.pages import ANGIOTENSIN, SCRIPT_INJECTION, SPECIAL_CHARACTER_IDS, UBIQUITIN
from tests.support.polling import wait_until
from tests.support.proteins import make_random_proteins, write_fasta

ROWS = "table.cards > tbody > tr.expandable"
SEARCH_BOX = "input[type=search]"
FOLDS = ["c.2", "c.23", "d.1", "d.15", "d.107"]
CATH_IDS = ["3.40.50.300", "3.40.50.3000", "3.4", "1.10.8", "3.40"]
LONG_NAME = "WWW MMM Nucleotide-binding domains of a Rossmann-like fold with a very long name"


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("reports")


@pytest.fixture(scope="module")
def predictions(report_directory):
    """60 proteins, of which the first is ubiquitin. Their report is ``real.html``."""
    proteins = {"ubiquitin of man": UBIQUITIN}
    proteins |= {f"{protein_id} {SCRIPT_INJECTION}": "MKVLAAG" for protein_id in SPECIAL_CHARACTER_IDS}
    fasta = write_fasta(report_directory / "<i>.fasta", proteins | make_random_proteins(55, lengths=(1, 20)))
    workspace = Workspace(report_directory, progress=False)
    batches = workspace.iter_predictions(fasta, model="fast", report=report_directory / "real.html")
    return Predictions.concatenate(list(batches))


def repeat_first_protein(predictions, count, edit_row=lambda index, row: row):
    """Return ``count`` copies of ubiquitin's prediction, each changed by ``edit_row``."""
    (first_row,) = predictions.outputs.slice(0, 1).to_pylist()
    outputs = pa.Table.from_pylist([edit_row(index, first_row) for index in range(count)], predictions.outputs.schema)
    proteins = predictions.proteins.take(np.zeros(count, np.int64))
    ids = [f"p{index}" for index in range(count)]
    return replace(predictions, ids=ids, descriptions=[""] * count, proteins=proteins, outputs=outputs)


def write_report(predictions, path):
    path.write_text(render_prediction_report(predictions, path.stem), "utf-8")
    return path


@pytest.fixture(scope="module")
def annotated(predictions, report_directory):
    """80 proteins with chosen folds, CATH ids and tracks. Their report is ``annotated.html``."""

    def edit_row(index, row):
        fold = FOLDS[index % 5]
        labels = {"fold": fold, "fold_name": LONG_NAME, "fold_confidence": 0.765, "superfamily": f"{fold}.1"}
        labels |= {"cath": CATH_IDS[index % 5], "cath_name": "P-loop hydrolases", "nearest_domain": "d1abca_"}
        regions = {
            "topology": "S" * 16 + "o" * 4 + "H" * 20 + "i" * 10 + "B" * 6 + "o" * 20,
            "disorder": "-" * 46 + "D" * 30,
            "signal_peptide": 16,
            "tm_helices": 1,
            "tm_strands": 1,
            "disorder_fraction": 0.395,
        }
        return row | labels | regions | {"domains": [row["domains"][0] | labels], "runners_up": []}

    result = repeat_first_protein(predictions, 80, edit_row)
    write_report(result, report_directory / "annotated.html")
    return result


def list_ids(browser):
    browser.find_element(ROWS)
    return browser.list_texts(f"{ROWS} button")


def test_the_table_pages_sorts_and_searches(browser, predictions, report_directory):
    table = predictions.to_pandas()
    browser.open_page(report_directory / "real.html")
    assert list_ids(browser) == list(table["id"][:50])
    browser.find_element("[aria-label='Next page']").click()
    assert list_ids(browser) == list(table["id"][50:])
    for ascending in (True, False):
        browser.find_element("th button", "Length").click()
        assert list_ids(browser) == list(table.sort_values("length", ascending=ascending, kind="stable")["id"][:50])
    browser.set_value(SEARCH_BOX, "MAN ubiq")
    assert list_ids(browser) == ["ubiquitin"]
    assert browser.list_texts("[role=status]") == ["1 protein"]


def test_the_track_shows_each_helix_strand_and_domain(browser, predictions, report_directory):
    first_row = predictions.to_pandas().iloc[0]
    browser.open_page(report_directory / "real.html")
    track = "[aria-label='Track of ubiquitin']"
    for name, state in (("helices", "H"), ("strands", "E")):
        shape_count = browser.find_element(f"{track} .{name}").get_attribute("d").count("z")
        assert shape_count == len(re.findall(f"{state}+", first_row["ss3"])) > 0
    assert browser.find_element(f"{track} .confidence").get_attribute("d").count("V") == len(UBIQUITIN) + 1
    assert browser.list_texts(f"{track} .domain title")[0].startswith(f"{first_row['fold']} {first_row['fold_name']}")
    browser.find_element("summary", "Residue by residue").click()
    name, svg = browser.download_file("[aria-label='Download SVG: Sequence']")
    assert name == "ubiquitin.sequence.svg"
    assert "".join(text for text in list_svg_texts(svg) if text.isalpha()) == "ubiquitin" + UBIQUITIN
    browser.find_element(ROWS).click()
    assert browser.find_all(track) == []


def test_special_characters_stay_text(browser, predictions, report_directory):
    browser.open_page(report_directory / "real.html")
    assert list_ids(browser)[1:5] == SPECIAL_CHARACTER_IDS
    assert browser.list_texts("h1") == ["<i>.fasta"]
    browser.find_all(ROWS)[1].click()
    assert browser.list_texts(f"{ROWS} td:first-child small")[1] == SCRIPT_INJECTION
    assert browser.find_all("img, i") == []
    browser.find_all(ROWS)[4].click()
    assert browser.download_file("[aria-label='Download SVG: ../x']")[0] == "__x.track.svg"


@in_both_browsers
def test_an_id_matches_at_its_dots(browser, annotated, report_directory):
    browser.open_page(report_directory / "annotated.html")
    expected_remainders = {"c.2": {0}, "d.1": {2}, "D.1.1": {2}, "d.": {2, 3, 4}, "3.40.50.300": {0}, "3.40": {0, 1, 4}}
    for term, remainders in expected_remainders.items():
        browser.set_value(SEARCH_BOX, term)
        assert list_ids(browser) == [f"p{index}" for index in range(80) if index % 5 in remainders], term


@in_both_browsers
def test_downloads_name_their_content_and_follow_the_search(browser, annotated, report_directory):
    browser.open_page(report_directory / "annotated.html")
    browser.set_value(SEARCH_BOX, "c.23")
    rows = list(range(1, 80, 5))
    matches = replace(
        annotated,
        ids=[annotated.ids[row] for row in rows],
        descriptions=[""] * len(rows),
        proteins=annotated.proteins.take(np.array(rows)),
        outputs=annotated.outputs.take(rows),
    )
    for title, file_name in {
        "Table (TSV)": "predictions.tsv",
        "Secondary structure (FASTA)": "secondary-structure.fasta",
        "Domains and regions (GFF3)": "domains.gff3",
    }.items():
        expected = format_predictions(matches, file_name.partition(".")[2], spreadsheet=True).decode()
        assert browser.download_file("button.download", title) == (file_name, expected)


@in_both_browsers
def test_a_protein_shows_cath_its_nearest_domain_and_its_regions(browser, annotated, report_directory):
    browser.open_page(report_directory / "annotated.html")
    assert "0.765" in browser.find_element(ROWS).text
    assert "signal peptide, 1 transmembrane helix" in browser.list_texts(f"{ROWS} .thumbnail small")[0]
    assert browser.list_texts(".domains [data-title='Nearest domain']")[0].startswith("d1abca_")
    assert re.fullmatch(r"3\.40\.50\.300 \(.*\)P-loop hydrolases", browser.list_texts(".domains [data-title=CATH]")[0])
    overview = "[aria-label='Track of p0']"
    track_width = browser.find_element(f"{overview} [data-track=topology] rect").rect["width"]
    for state, length in {"Signal peptide": 16, "Membrane helix": 20, "Membrane strand": 6, "Disordered": 30}.items():
        width = browser.find_element(f"{overview} [data-track] [data-state='{state}']").rect["width"]
        assert width / track_width == pytest.approx(length / len(UBIQUITIN), abs=0.005)
    _, svg = browser.download_file("[aria-label='Download SVG: p0']")
    assert {"p0", "Topology", "Signal peptide", "Disordered"} <= set(list_svg_texts(svg))


@in_both_browsers
@pytest.mark.parametrize("width", [PHONE_WIDTH, 1280])
def test_no_label_of_a_chart_is_clipped(browser, annotated, report_directory, width):
    browser.open_page(report_directory / "annotated.html", width)
    wait_until(lambda: "WWW" in "".join(browser.list_texts("[aria-label='Proteins by fold']")), timeout=60)
    overhangs = browser.run_script("""
      return [...document.querySelectorAll(".charts text")].map((text) => {
        const box = text.getBBox();
        return Math.max(-box.x, box.x + box.width - text.ownerSVGElement.viewBox.baseVal.width);
      })""")
    assert max(overhangs) <= 0
    assert not browser.has_horizontal_overflow("html, .scroll")


@in_both_browsers
def test_a_phone_has_a_pager_below_the_list_and_distinct_sort_buttons(browser, annotated, report_directory):
    browser.open_page(report_directory / "annotated.html", PHONE_WIDTH)
    next_button = browser.find_element(".pager.bottom [aria-label='Next page']")
    assert next_button.rect["y"] > browser.find_all(ROWS)[-1].rect["y"]
    titles = [button.text for button in browser.find_all(".cards > thead button")]
    assert {"Class confidence", "Fold confidence", "CATH confidence"} <= set(titles)
    assert len(set(titles)) == len(titles)
    next_button.click()
    assert list_ids(browser) == annotated.ids[50:]
    assert 0 < browser.run_script(f"return document.querySelector('{ROWS}').getBoundingClientRect().top") < 900


@in_both_browsers
def test_printing_includes_every_row(browser, annotated, report_directory):
    browser.open_page(report_directory / "annotated.html")
    assert len(list_ids(browser)) == 50
    count_rows = f"window.printedRowCount = document.querySelectorAll('{ROWS}').length"
    browser.run_script(f"addEventListener('beforeprint', () => {{ {count_rows} }})")
    assert browser.print_to_pdf().startswith(b"%PDF")
    assert browser.run_script("return printedRowCount") == 80
    assert len(list_ids(browser)) == 50


def test_an_uncertain_domain_is_marked_in_the_figure(browser, predictions, tmp_path):
    def edit_row(index, row):
        ranges = [{"start": 1, "end": 9}, {"start": 60, "end": 76}]
        uncertain = {"ranges": ranges, "class": "small", "fold": "g.3", "fold_confidence": 0.2}
        certain = {"ranges": [{"start": 10, "end": 59}], "fold": "b.1", "fold_name": "Sandwich", "fold_confidence": 0.9}
        return row | {"domains": [row["domains"][0] | uncertain, row["domains"][0] | certain]}

    browser.open_page(write_report(repeat_first_protein(predictions, 1, edit_row), tmp_path / "one.html"))
    _, svg = browser.download_file("[aria-label='Download SVG: p0']")
    assert {"g.3?", "b.1 Sandwich"} <= set(list_svg_texts(svg))
    assert svg.count("stroke-dasharray") == 2


@in_both_browsers
def test_one_protein_without_a_domain_and_no_protein(browser, workspace, tmp_path):
    workspace.predict(sequences={"angiotensin": ANGIOTENSIN}, model="fast", report=tmp_path / "one.html")
    browser.open_page(tmp_path / "one.html")
    browser.find_element("[aria-label='Track of angiotensin']")
    assert browser.list_texts(".evidence") == ["No domain was found."]
    _, text = browser.download_file("button.download", "Table")
    assert pd.read_table(io.StringIO(text))["fold"].tolist() == ["unassigned"]

    (tmp_path / "empty.fasta").touch()
    workspace.predict(tmp_path / "empty.fasta", model="fast", report=tmp_path / "none.html")
    browser.open_page(tmp_path / "none.html")
    assert browser.find_element(".empty").text == "The input has no sequences."


def test_a_large_report_renders_one_page(browser, predictions, tmp_path):
    browser.open_page(write_report(repeat_first_protein(predictions, 3000), tmp_path / "many.html"))
    assert len(list_ids(browser)) == 50
    assert len(browser.list_texts("*")) < 4000
    browser.set_value(SEARCH_BOX, "p2999")
    assert list_ids(browser) == ["p2999"]
    browser.set_value(SEARCH_BOX, "")
    browser.run_script("dispatchEvent(new Event('beforeprint'))")
    assert browser.list_texts(".pager.bottom .count") == ["1–2,000 of 3,000 proteins"]
