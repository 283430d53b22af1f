import os
import shutil

import pytest

import rxcohort
from tests.report import world
from tests.report.support import in_memory


@pytest.fixture(scope="session")
def results(simulated):
    return rxcohort.open(simulated / "conf.yaml")._results()


@pytest.fixture(scope="session")
def run():
    """A whole protocol in memory, whose diagnostics pass."""
    return world.study()


@pytest.fixture(scope="session")
def passed(run):
    return in_memory(study=run)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a file. The test fails if that asks for anything else, logs an error or opens a dialog."""
    page, troubles = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.on("console", lambda message: message.type in ("error", "warning") and troubles.append(message.text))
    page.on("pageerror", lambda error: troubles.append(error.message))
    page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))

    def visit(path):
        page.on("request", lambda request: request.url == path.as_uri() or troubles.append(request.url))
        page.goto(path.as_uri())
        return page

    yield visit
    page.close()
    assert not troubles
