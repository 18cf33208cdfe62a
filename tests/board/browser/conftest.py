import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE = 60_000  # milliseconds


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        unmet = pytest.fail if os.environ.get("CI") else pytest.skip
        unmet("the board's page is tested in Chromium: apt-get install chromium")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, board):
    """A tab in which no script may fail, break the content policy, or ask another server."""
    faults = []
    with browser.new_context(viewport={"width": 1400, "height": 800}) as context:
        context.set_default_timeout(PATIENCE)
        page = context.new_page()
        page.clock.install()  # it runs on, and a test can put it forward
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(board.url) or faults.append(sent.url))
        yield page
        assert "could not be drawn" not in page.locator("#trouble").inner_text()
    assert faults == []
