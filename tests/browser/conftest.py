import pytest

from tests.browser.driver import CHROMIUM_PATH, launch_chromium, run_server


@pytest.fixture(scope="module")
def browser():
    """Yield a Chromium instance for the module, or skip if Chromium is not installed."""
    if not CHROMIUM_PATH:
        pytest.skip("install Chromium, or set FOREST_AUDIT_CHROMIUM to its path")
    # Disable the optimizing JavaScript compiler, because a test's pages are too short-lived to benefit from it.
    with launch_chromium("--js-flags=--max-optimized-bytecode-size=0") as chromium:
        yield chromium


@pytest.fixture(scope="session")
def server_url():
    """Yield the URL of a dashboard server that all tests share."""
    with run_server() as process:
        yield process.url


@pytest.fixture(autouse=True)
def close_browser_contexts(browser):
    """Close every context after a test, because an open page keeps polling its server and slows later tests."""
    yield
    for context in browser.contexts:
        context.close()
