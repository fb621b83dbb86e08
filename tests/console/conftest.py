import contextlib
import shutil
from urllib.parse import urlencode

import pytest
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect, sync_playwright

from tests.console.browsing import DESK
from tests.console.harness import POLICY, Office, write_files
from tests.languages.tools import require

# The page asks for news every two seconds, which the tests need not sit through.
HURRY = "const wait = setTimeout; window.setTimeout = (call, ms) => wait(call, Math.min(ms, 250))"
# Chromium heeds only its last list, so this repeats what matters of Playwright's.
DISABLED_FEATURES = (
    *("AvoidCorsURLLoaderRestartOnRedirect", "AvoidUnnecessaryBeforeUnloadCheckSync"),
    *("DestroyProfileOnBrowserClose", "HttpsFirstBalancedModeAutoEnable", "HttpsUpgrades"),
    *("AimEnabled", "MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints"),
    *("PaintHolding", "PreconnectToSearch"),
    # Each window would start a process for its address bar, and another to spare.
    *("WebUIOmniboxAimPopup", "WebUIOmniboxPopup", "SpareRendererForSitePerProcess"),
)
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def portal():
    """It ends with the module, since gRPC's event loops would take each other's events."""
    with start_blocking_portal() as running:
        yield running


@pytest.fixture(scope="module")
def open_office(portal, tmp_path_factory):
    with contextlib.ExitStack() as offices:

        def open_(policy=POLICY, *, masks=True):
            write_files(folder := tmp_path_factory.mktemp("office"), policy, masks=masks)
            return offices.enter_context(Office(portal, folder))

        yield open_


@pytest.fixture(scope="module")
def office(open_office):
    return open_office(masks=False)


@pytest.fixture(scope="module")
def lead(office):
    return office.person("lead")


@pytest.fixture(scope="module")
def browser():
    """It ends with the module, since no asyncio test can run beside Playwright's loop."""
    require("chromium")
    flags = ["--disable-gpu", "--disable-software-rasterizer"]
    flags.append(f"--disable-features={','.join(DISABLED_FEATURES)}")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture(scope="module")
def tabs():
    """Those that no test is using, by whether they run scripts. A new one costs most of a test."""
    return {True: [], False: []}


@pytest.fixture
def visit(browser, office, tabs):
    """Open a page as someone. A script's error, a blocked load or a call elsewhere fails."""
    used = []

    def new_tab(script):
        page = browser.new_page(base_url=office.url, java_script_enabled=script)
        page.add_init_script(HURRY)
        page.faults = faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
        page.on("request", lambda r: r.url.startswith(office.url) or faults.append(r.url))
        return page

    def open_page(token, path, *, script=True, viewport=DESK, **query):
        used.append((script, page := tabs[script].pop() if tabs[script] else new_tab(script)))
        page.context.add_cookies(office.person(token).cookies())
        page.set_viewport_size(viewport)
        page.goto(f"{path}?{urlencode(query)}")
        return page

    yield open_page
    for script, page in used:
        assert not page.faults
        page.mouse.move(0, 0)
        # It asks for no news, and the tab keeps its process.
        page.goto("/sign-in")
        tabs[script].append(page)
