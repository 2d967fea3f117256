import gzip
import io
import os

import pandas as pd

from tests.support.browser import PHONE_WIDTH, in_both_browsers
from tests.support.pages import ANGIOTENSIN, SPECIAL_CHARACTER_IDS, UBIQUITIN
from tests.support.polling import wait_until

FASTA = f">ubiquitin\n{UBIQUITIN}\n" + "".join(f">{name}\nMKVLAAG\n" for name in SPECIAL_CHARACTER_IDS)
INVALID_FASTA = ">a\nMK8V\n"


def submit_form(browser):
    """Press Predict, and return the error message, which is empty after a success."""
    button = browser.find_element("button.primary")
    button.click()
    wait_until(button.is_enabled, timeout=60)
    return browser.find_element("[role=alert]").text


def choose_file(browser, path):
    browser.find_element("input[type=file]").send_keys(str(path))


def get_text(browser):
    return browser.find_element("textarea").get_property("value")


def list_ids(browser):
    return browser.list_texts("button.expand")


@in_both_browsers
def test_paste_predict_and_download_on_a_phone(browser, server_url):
    browser.open_page(server_url, PHONE_WIDTH)
    browser.set_value("textarea", FASTA)
    assert submit_form(browser) == ""
    browser.find_element("[aria-label='Track of ubiquitin']")
    assert list_ids(browser) == ["ubiquitin", *SPECIAL_CHARACTER_IDS]
    assert not browser.has_horizontal_overflow()
    name, text = browser.download_file("button.download", "Table")
    assert (name, pd.read_table(io.StringIO(text))["id"][3]) == ("predictions.tsv", "'=1+1")


def test_one_protein_without_a_domain_and_no_protein(browser, server_url):
    browser.open_page(server_url)
    assert submit_form(browser) == ""
    assert browser.list_texts(".empty") == ["The input has no sequences."]
    browser.set_value("textarea", ANGIOTENSIN)
    assert submit_form(browser) == ""
    assert browser.find_element(".evidence").text == "No domain was found."


def test_a_compressed_upload_with_a_trained_model(browser, server_url, served_workspace, tmp_path):
    path = tmp_path / "saved.fasta.gz"
    path.write_bytes(gzip.compress(FASTA.encode()))
    browser.open_page(server_url)
    choose_file(browser, path)
    browser.set_value("select[name=model]", "kinds")
    assert submit_form(browser) == ""
    assert "kinds@1" in browser.find_element("#status").text
    assert browser.list_texts("td.label") == list(served_workspace.predict(path, model="kinds")["kind"])


@in_both_browsers
def test_a_corrected_file_is_read_completely_or_requested_again(browser, server_url, tmp_path):
    path = tmp_path / "input.fasta"
    path.write_text(INVALID_FASTA)
    os.utime(path, (0, 1_000_000))
    browser.open_page(server_url)
    choose_file(browser, path)
    assert "line 2, record 'a'" in submit_form(browser)
    path.write_text(FASTA)
    message = submit_form(browser)
    if message:  # the browser's rule: a page cannot read a file that changed after it was chosen
        assert message.startswith("input.fasta has changed since you chose it")
        choose_file(browser, path)
        assert submit_form(browser) == ""
    assert list_ids(browser) == ["ubiquitin", *SPECIAL_CHARACTER_IDS]


@in_both_browsers
def test_no_action_discards_the_input_or_the_results(browser, server_url, tmp_path):
    (tmp_path / "input.fasta").write_text(f">uploaded\n{ANGIOTENSIN}\n")
    browser.open_page(server_url)
    browser.set_value("textarea", f">mine\n{ANGIOTENSIN}")
    choose_file(browser, tmp_path / "input.fasta")
    assert (submit_form(browser), list_ids(browser)) == ("", ["uploaded"])

    browser.find_element("#example").click()
    assert (submit_form(browser), list_ids(browser)) == ("", ["mine", "ubiquitin"])
    browser.find_element("input[value=file]").click()
    assert (submit_form(browser), list_ids(browser)) == ("", ["uploaded"])

    text = get_text(browser) + INVALID_FASTA
    browser.set_value("textarea", text)
    assert "record 'a'" in submit_form(browser)
    assert list_ids(browser) == ["uploaded"]
    assert "previous request" in browser.find_element("#status").text

    browser.find_element("a", "JSON API").click()
    browser.find_element("#swagger-ui")
    for navigate in (browser.driver.back, browser.driver.refresh):
        navigate()
        browser.find_element("button.expand")
        assert (get_text(browser), list_ids(browser)) == (text, ["uploaded"])


@in_both_browsers
def test_the_openapi_page_works_offline_with_its_prefilled_values(browser, server_url, tmp_path):
    (tmp_path / "input.fasta").write_text(f">uploaded\n{ANGIOTENSIN}\n")
    browser.open_page(f"{server_url}/docs")
    for operation, expected_id in (("predict_json", "ubiquitin"), ("predict_file", "uploaded")):
        section = f".opblock[id*={operation}]"
        browser.find_element(f"{section} .opblock-summary-control").click()
        browser.find_element(f"{section} button", "Try it out").click()
        if operation == "predict_file":
            choose_file(browser, tmp_path / "input.fasta")
        browser.find_element(f"{section} button", "Execute").click()
        response = browser.find_element(f"{section} .live-responses-table tbody")
        assert f'"{expected_id}"' in response.text
