"""Headless Chromium and Firefox, driven by Selenium."""

import base64
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.polling import wait_until

BROWSER_PROGRAMS = {"chromium": ("chromium", "chromedriver"), "firefox": ("firefox-esr", "geckodriver")}
CHROMIUM_ARGUMENTS = (
    *("--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run"),
    *("--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "browser.download.folderList": 2,
    "browser.download.alwaysOpenPanel": False,
    "browser.download.viewableInternally.enabledTypes": "",
}
PHONE_WIDTH = 360
ERROR_RECORDER = """() => {
  window.recordedErrors = [];
  addEventListener("error", (event) => recordedErrors.push(event.message));
  addEventListener("unhandledrejection", (event) => recordedErrors.push(String(event.reason)));
  addEventListener("securitypolicyviolation", (event) => recordedErrors.push(`blocked: ${event.blockedURI}`));
}"""

in_both_browsers = pytest.mark.parametrize("browser", list(BROWSER_PROGRAMS), indirect=True)


class Browser:
    """A running browser. Selectors are CSS, and methods act on the current tab."""

    def __init__(self, name, browser_path, driver_path, download_directory):
        from selenium import webdriver

        self.name = name
        self.download_directory = download_directory
        if name == "chromium":
            options = webdriver.ChromeOptions()
            for argument in CHROMIUM_ARGUMENTS:
                options.add_argument(argument)
            preferences = {"download.default_directory": str(download_directory)}
            preferences["profile.default_content_setting_values.automatic_downloads"] = 1
            options.add_experimental_option("prefs", preferences)
            start_driver = webdriver.Chrome
            service = webdriver.ChromeService(driver_path)
        else:
            options = webdriver.FirefoxOptions()
            options.add_argument("--headless")
            for key, value in {**FIREFOX_PREFERENCES, "browser.download.dir": str(download_directory)}.items():
                options.set_preference(key, value)
            start_driver = webdriver.Firefox
            service = webdriver.FirefoxService(driver_path)
        options.binary_location = browser_path
        options.enable_bidi = True
        self.driver = start_driver(options, service)
        self.driver.command_executor.client_config.websocket_interval = 0.005
        self.driver.script.pin(ERROR_RECORDER)

    @contextmanager
    def open_tab(self):
        first_tab = self.driver.current_window_handle
        self.driver.switch_to.new_window("tab")
        try:
            yield self
            assert self.run_script("return window.recordedErrors ?? []") == []
        finally:
            self.driver.close()
            self.driver.switch_to.window(first_tab)

    def open_page(self, location, width=1280, height=900):
        viewport = {"width": width, "height": height}
        self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=viewport)
        self.driver.get(location.as_uri() if isinstance(location, Path) else location)

    def run_script(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def find_all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def find_element(self, selector, text=""):
        """Wait for the first match of ``selector`` whose text contains ``text``."""
        script = "return [...document.querySelectorAll(arguments[0])]"
        script += ".find((node) => node.textContent.includes(arguments[1]))"
        return wait_until(lambda: self.run_script(script, selector, text), timeout=60)

    def list_texts(self, selector):
        return self.run_script(
            "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)", selector
        )

    def set_value(self, selector, value):
        script = "arguments[0].value = arguments[1]; arguments[0].dispatchEvent(new Event('input', {bubbles: true}))"
        self.run_script(script, self.find_element(selector), value)

    def download_file(self, selector, text=""):
        """Click an element, and return the name and the text of the file that it downloads."""
        self.find_element(selector, text).click()

        def list_finished_files():
            paths = list(self.download_directory.iterdir())
            is_partial = any(path.suffix in (".part", ".crdownload") or path.name.startswith(".") for path in paths)
            return [] if is_partial else [path for path in paths if path.stat().st_size]

        (path,) = wait_until(list_finished_files, timeout=60)
        content = path.read_text("utf-8")
        path.unlink()
        return path.name, content

    def print_to_pdf(self):
        return base64.b64decode(self.driver.print_page())

    def has_horizontal_overflow(self, selector="html"):
        script = (
            "return [...document.querySelectorAll(arguments[0])].some((node) => node.scrollWidth > node.clientWidth)"
        )
        return self.run_script(script, selector)


def list_svg_texts(svg):
    return [node.text.strip() for node in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]
