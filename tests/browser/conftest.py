from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.browser.chromium import chromium
from tests.history.conftest import history, history_url, own_servers, site  # noqa: F401

SCREENSHOTS = Path(__file__).parents[2] / "build" / "screenshots"
LAPTOP = {"viewport": {"width": 1440, "height": 900}, "timezone_id": "UTC"}

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def browser_options():
    """A test passes its own with `parametrize`."""
    return {}


@pytest.fixture
def page(browser, browser_options):
    """Fails its test if a script breaks, the content policy blocks anything, or another site is asked for."""
    faults, hosts = [], set()
    with browser.new_context(**LAPTOP | browser_options) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        yield page
    assert faults == []
    assert hosts <= {"127.0.0.1"}


@pytest.fixture
def photograph(page):
    """Saves a screenshot to look at, and checks that the page fits the window's width."""

    def photograph(name):
        page.screenshot(path=SCREENSHOTS / f"{name}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"], name

    return photograph
