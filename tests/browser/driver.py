"""Run a dashboard server and drive it with Chromium, for the browser tests and the benchmarks."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

_CHROMIUM_CANDIDATES = map(shutil.which, ("chromium-headless-shell", "chromium", "chromium-browser"))  # lightest first
CHROMIUM_PATH = os.environ.get("FOREST_AUDIT_CHROMIUM") or next(filter(None, _CHROMIUM_CANDIDATES), None)
RESULT_PAGE_TITLES = (
    "Findings",
    "Models",
    "Overfitting",
    "OOB vs CV",
    "Importance",
    "Threshold",
    "Explain",
    "Tuning",
    "Changes",
    "Report",
)
CHART_SELECTOR = '[data-testid="stVegaLiteChart"]'
TIMEOUT_MS = 120_000
_NO_BACKGROUND_NETWORK_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
# Counts data marks only, because an empty chart also has axes, legends and dashed guide lines.
_COUNT_MARKS_SCRIPT = """charts => charts.map(chart => [...chart.querySelectorAll('g.role-mark:not(.mark-rule) > *')]
    .filter(mark => { const box = mark.getBBox(); return box.width + box.height > 0; }).length)"""


def find_unused_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for_port(port, process):
    """Wait up to about 60 seconds for the loopback `port` to accept connections. Fail if `process` exits first."""
    for _ in range(600):
        assert process.poll() is None, f"the server exited with code {process.returncode}"
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise TimeoutError(f"no server is listening on port {port}")


@contextmanager
def run_server(*arguments, command=None, env=None, cwd=None, log_file=subprocess.DEVNULL, port=None):
    """Start a dashboard server, yield its process with an added `url` attribute, and kill it afterwards.

    The server uses a temporary store unless `env` sets FOREST_AUDIT_STORE.
    """
    port, store_directory = port or find_unused_port(), tempfile.TemporaryDirectory()
    command = command or [sys.executable, "-m", "diagnostics.cli"]
    environment = (
        os.environ | {"STREAMLIT_SERVER_HEADLESS": "true", "FOREST_AUDIT_STORE": store_directory.name} | (env or {})
    )
    process = subprocess.Popen(
        [*command, *map(str, arguments), "--port", str(port)],
        env=environment,
        cwd=cwd,
        stdout=log_file,
        stderr=log_file,
    )
    try:
        wait_for_port(port, process)
        process.url = f"http://127.0.0.1:{port}"
        yield process
    finally:
        process.kill()
        process.wait()
        store_directory.cleanup()


@contextmanager
def launch_chromium(*flags):
    """Yield a Playwright browser launched with the extra command-line `flags`, and close it afterwards."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM_PATH, args=[*_NO_BACKGROUND_NETWORK_FLAGS, *flags]
        )
        yield browser
        browser.close()


def count_marks_by_chart(page, selector=CHART_SELECTOR):
    """Return the number of visible data marks in each chart that matches `selector`."""
    return page.locator(selector).evaluate_all(_COUNT_MARKS_SCRIPT)


class DashboardDriver:
    """Simulate one user of the dashboard, in a separate browser context."""

    def __init__(self, browser, url, height=720, **options):
        self.page = browser.new_context(viewport={"width": 1280, "height": height}, **options).new_page()
        self.page.set_default_timeout(TIMEOUT_MS)
        self.request_urls, self.page_errors = [], []
        self.page.on("request", lambda request: self.request_urls.append(request.url))
        self.page.on("pageerror", lambda error: self.page_errors.append(str(error)))
        self.main = self.page.get_by_test_id("stMain")
        self.open_url(url)

    def wait_until_idle(self):
        """Wait until the script run has ended and the main area shows no progress bar, for six consecutive polls."""
        self.main.locator("h1").wait_for()
        self.page.wait_for_function(
            """() => {
                const busy = document.querySelector('[data-testid="stMain"] [data-testid="stProgress"]')
                    || document.querySelector('[data-stale="true"], [data-testid="stSkeleton"]')
                    || !document.querySelector('[data-test-script-state="notRunning"]');
                window.idlePollCount = busy ? 0 : (window.idlePollCount || 0) + 1;
                return window.idlePollCount > 5 && !(window.idlePollCount = 0);
            }""",
            polling=60,
        )

    def expect_text(self, text):
        """Wait until `text` is visible in the main area, and fail on timeout."""
        expect(self.main.get_by_text(text).first).to_be_visible(timeout=TIMEOUT_MS)

    def upload_file(self, path):
        """Upload `path` through the page's first file input, and wait until the page is idle."""
        self.main.locator("input[type=file]").first.set_input_files(path)
        self.page.wait_for_timeout(300)
        self.wait_until_idle()

    def start_navigation(self, page_title):
        """Click a sidebar link and wait for the page's title, but not for its results."""
        self.page.get_by_test_id("stSidebar").get_by_role("link", name=page_title).click()
        expect(self.main.locator("h1")).to_have_text(page_title, timeout=TIMEOUT_MS)

    def visit_page(self, page_title):
        self.start_navigation(page_title)
        self.wait_until_idle()

    def click_text(self, text):
        self.main.get_by_text(text, exact=True).first.click()
        self.wait_until_idle()

    def select_option(self, label, option):
        """Select `option` in the select box whose label contains `label`, and wait until the page is idle."""
        field = self.main.get_by_role("combobox", name=label).first
        field.click()
        field.fill(option)
        self.page.get_by_role("option", name=option, exact=True).click()
        self.wait_until_idle()

    def enter_text(self, label, text):
        """Fill the input labelled `label`, submit it, and wait until the page is idle."""
        field = self.page.get_by_label(label, exact=True).last
        field.fill(str(text))
        field.press("Control+Enter" if field.evaluate("box => box.tagName") == "TEXTAREA" else "Enter")
        self.wait_until_idle()

    def download_file(self, label, path, click_delay_ms=0):
        """Press the download button `label` for `click_delay_ms`, save the file to `path`, and return `path`."""
        with self.page.expect_download() as download_info:
            self.main.get_by_role("button", name=re.compile(f"^(download )?{label}$")).first.click(delay=click_delay_ms)
        download_info.value.save_as(path)
        return path

    def click_and_confirm(self, button_label, confirmation_label):
        """Click a button that opens a confirmation popover, and then its confirmation button."""
        self.main.get_by_role("button", name=button_label).first.click()
        self.page.get_by_role("button", name=confirmation_label).click()
        self.wait_until_idle()

    def open_url(self, url):
        self.page.goto(url)
        self.wait_until_idle()

    @property
    def headline(self):
        return self.main.locator(".fa-headline").first.inner_text()

    @property
    def text(self):
        return self.main.inner_text()

    def count_rendered_charts(self):
        """Return the page's chart count, asserting that every chart has data marks and that no error is shown."""
        for _ in range(100):
            if all(mark_counts := count_marks_by_chart(self.page)):
                break
            self.page.wait_for_timeout(100)
        assert all(mark_counts), mark_counts
        assert "unexpected error" not in self.text, self.text
        assert not self.page.get_by_test_id("stException").count()
        return len(mark_counts)

    def load_table(self, path, tree_count=None):
        """Upload the table at `path` on the Data page, and set the number of trees if `tree_count` is given."""
        self.upload_file(path)
        self.expect_text("Run the audit")
        if tree_count:
            self.click_text("Model")
            self.enter_text("Trees", tree_count)

    def count_charts_by_follow_up(self):
        """Select each follow-up analysis on the page in turn, and return the page's chart count by label."""
        button_groups = self.main.get_by_test_id("stButtonGroup").filter(has_text=re.compile("Next question|All rows"))
        chart_counts = {}
        for label in button_groups.locator("button").all_inner_texts():
            if label != "All rows":
                self.click_text(label)
                chart_counts[label] = self.count_rendered_charts()
        return chart_counts

    def list_external_requests(self, base_url):
        """Return the requested URLs that are not under `base_url`, ignoring data: and blob: URLs."""
        return [url for url in self.request_urls if not url.startswith((base_url + "/", "data:", "blob:"))]
