"""The page is driven in headless Chromium with no network. Loading is slow, so the tests share their tabs."""

import shutil

import pytest
from click.testing import CliRunner
from playwright.sync_api import sync_playwright
from support import pages

from bagbench.cli import main

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    # Chromium would load its own address bar, as a page, for each tab.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,InitialWebUI",
]
NO_PLOTLY = "const Plotly = { react: async () => ({ on() {}, removeAllListeners() {} }) };"
WRITERS = {"one run": pages.write_default_run, "history": pages.write_two_machines, "gpu": pages.write_gpu_nights}


@pytest.fixture(scope="session")
def address_of(tmp_path_factory):
    """Write a shared page on first use. Its name is "comparison" or one of WRITERS."""
    files = {}

    def address(name):
        if name not in files:
            folder = tmp_path_factory.mktemp("page")
            runs = pages.EXAMPLE
            if name in WRITERS:
                runs = folder / "runs"
                WRITERS[name](runs)
            files[name] = folder / "page.html"
            assert CliRunner().invoke(main, ["report", str(runs), "--html", str(files[name])]).exit_code == 0
        return files[name].as_uri()

    return address


class Tabs:
    def __init__(self, context):
        self.context = context
        self.problems = []
        self.shared = {}

    def open(self, address, window=pages.LAPTOP):
        page = self.context.new_page()
        page.set_viewport_size(window)
        page.on("console", lambda message: message.type == "error" and self.problems.append(message.text))
        page.on("pageerror", self.problems.append)
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or self.problems.append(request))
        page.goto(address)
        return page


@pytest.fixture(scope="package")
def browser_tabs():
    if not CHROMIUM:
        pytest.skip("needs Chromium on the path")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        yield Tabs(browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"]))
        browser.close()


@pytest.fixture
def tabs(browser_tabs):
    """Any error or request fails the test."""
    browser_tabs.problems.clear()
    yield browser_tabs
    for page in browser_tabs.context.pages:
        if page not in browser_tabs.shared.values():
            page.close()
    assert browser_tabs.problems == []


@pytest.fixture
def show(tabs, address_of):
    """Return a shared page's tab, at the top of the page and with nothing chosen."""

    def show_page(name, window=pages.LAPTOP):
        if name not in tabs.shared:
            tabs.shared[name] = tabs.open(address_of(name), window)
        page = tabs.shared[name]
        page.bring_to_front()
        pages.resize(page, window)
        page.evaluate("history.pushState(null, '', '#'); openAddress(); document.activeElement.blur(); scrollTo(0, 0)")
        return page

    return show_page


@pytest.fixture
def open_report(tabs, cli, tmp_path, monkeypatch):
    """Plotly takes most of the time to load a page, so a test that looks at no chart does without it."""

    def open_page(*words, with_charts=False):
        if not with_charts:
            monkeypatch.setattr("plotly.offline.get_plotlyjs", lambda: NO_PLOTLY)
        assert cli("report", *words, "--html", "page.html").exit_code == 0
        return tabs.open((tmp_path / "page.html").as_uri())

    return open_page
