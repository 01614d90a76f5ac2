"""Chromium and axe-core, to use a page as a person does. `make test-full` installs both, so mark such tests `full`.

@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started

def test_something(browser):
    with open_page(browser, url, PHONE) as page:
        assert not accessibility_faults(page)
"""

import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 375, "height": 667}, "is_mobile": True, "has_touch": True}
AXE = Path(sys.prefix, "node_modules/axe-core/axe.min.js")
_LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"


@contextmanager
def chromium():
    """Hold it for a module at most: while it runs, this thread cannot start another event loop."""
    program = shutil.which("chromium")
    assert program, "Chromium is not installed: run `make browser`"
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=[_LOOPBACK_ONLY]) as browser,
    ):
        yield browser


@contextmanager
def open_page(browser, url, device=DESKTOP):
    """A Playwright page. A script's error, or a breach of the page's own security policy, fails the test."""
    errors = []
    with browser.new_context(**device) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        page.goto(url)
        yield page
    assert not errors


def accessibility_faults(page):
    """What axe-core finds serious or critical in the page as it is now: for each rule, the elements that break it."""
    assert AXE.is_file(), "axe-core is not installed: run `make browser`"
    page.evaluate(AXE.read_text("utf-8"))
    violations = page.evaluate("axe.run({preload: false, resultTypes: ['violations']}).then(found => found.violations)")
    return {
        each["id"]: [node["html"][:200] for node in each["nodes"]]
        for each in violations
        if each["impact"] in ("serious", "critical")
    }
