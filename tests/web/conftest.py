import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

BROWSERS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    # Playwright's event loop must be gone before any async test runs, so it lasts for one module.
    program = next(filter(None, map(shutil.which, BROWSERS)), None)
    if program is None and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=30_000)
    environment = {"HOME": str(tmp_path_factory.mktemp("browser")), "PATH": os.defpath}
    environment["DBUS_SYSTEM_BUS_ADDRESS"] = environment["DBUS_SESSION_BUS_ADDRESS"] = "disabled:"
    arguments = [*OFFLINE, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program or "chromium", args=arguments, env=environment
        )


@pytest.fixture
def server(cortexfs, model_server):
    cortexfs.use_profile(model_server.profile())
    return cortexfs.serve()


@pytest.fixture
def page(browser, server):
    """Signed in. The test fails on a script error, a blocked resource or a request to anywhere else."""
    with browser.new_context(viewport={"width": 1200, "height": 800}, base_url=server.url) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(server.url) or faults.append(sent.url))
        page.goto(f"/#token={server.token}")
        expect(page.get_by_role("heading", name="Threads")).to_be_visible()
        yield page
        assert faults == []
