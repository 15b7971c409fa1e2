import os
import shutil
from pathlib import Path

import pytest
from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect, sync_playwright

from tests.browser.steps import sign_in
from tests.support.commands import running_demo
from tests.support.waiting import PATIENCE_SECONDS

SCREENSHOT_DIR = os.environ.get("SCREENSHOT_DIR")
CHROMIUM_NAMES = (
    # It draws no windows, and so takes much less of the processor.
    "chromium-headless-shell",
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
)
CHROMIUM_OPTIONS = [
    "--disable-quic",
    "--disable-gpu",
    # These save a quarter of the processor's time, as no page here lives for long.
    "--in-process-gpu",
    "--enable-features=NetworkServiceInProcess2",
    "--num-raster-threads=1",
    "--js-flags=--no-opt --no-maglev --single-threaded-gc --min-semi-space-size=32",
]
GRAVE_VIOLATIONS = """async () => {
  // A violation has the impact of its rule, so the milder rules need not run.
  const mild = axe._audit.rules.filter((each) => ["minor", "moderate"].includes(each.impact));
  const rules = Object.fromEntries(mild.map((each) => [each.id, { enabled: false }]));
  const { violations } = await axe.run({ resultTypes: ["violations"], rules });
  return violations
    .filter((each) => ["serious", "critical"].includes(each.impact))
    .map((each) => [each.id, each.nodes[0].html]);
}"""


@pytest.fixture(scope="package")
def demo(tmp_path_factory):
    with running_demo(tmp_path_factory.mktemp("demo")) as running:
        # These tests count blocks, and a sweep would mine one of its own. So there is no gas.
        for each in running.shop.items("/balance"):
            if each["asset"] == "ETH":
                chain = running.chain(each["network"])
                chain.rpc("anvil_setBalance", each["gas_wallet_address"], "0x0")
                chain.mine()
        yield running


@pytest.fixture(scope="package")
def browser():
    expect.set_options(timeout=1000 * PATIENCE_SECONDS)
    with sync_playwright() as playwright:
        program = next(filter(None, map(shutil.which, CHROMIUM_NAMES)))
        yield playwright.chromium.launch(executable_path=program, args=CHROMIUM_OPTIONS)


@pytest.fixture
def open_page(browser):
    """Fails the test on a script error, or on anything that the page's policy blocks."""
    contexts, faults = [], []

    def open_page(url, width=460, **options):
        screen = {
            "viewport": {"width": width, "height": 800},
            "device_scale_factor": 2 if SCREENSHOT_DIR else 1,
            "reduced_motion": "reduce",
        }
        contexts.append(browser.new_context(**screen, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on(
            "console", lambda line: "Content Security" in line.text and faults.append(line.text)
        )
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def open_dashboard(demo, open_page):
    def open_dashboard(**options):
        login = demo.info["dashboard"]
        page = open_page(login["url"], **{"width": 1280, **options})
        sign_in(page, login["email"].upper(), login["password"])
        return page

    return open_dashboard


@pytest.fixture
def shoot():
    """Checks a page with axe, and saves a screenshot if $SCREENSHOT_DIR is set."""

    def shoot(page, name):
        # A click returns as the next page begins, when it may still lack its styles and scripts.
        page.wait_for_load_state()
        if SCREENSHOT_DIR:
            page.screenshot(path=Path(SCREENSHOT_DIR, f"{name}.png"), full_page=True)
        assert page.locator("html").evaluate("page => page.scrollWidth <= innerWidth")
        # This way Chromium keeps the compiled script from one page to the next.
        tools = page.context.new_cdp_session(page)
        tools.send("Runtime.evaluate", {"expression": AXE_SCRIPT})
        tools.detach()
        assert page.evaluate(GRAVE_VIOLATIONS) == []
        return page

    return shoot
