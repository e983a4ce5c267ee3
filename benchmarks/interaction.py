"""Dashboard latencies during an audit of 50,000 rows. The browser runs on the same machine as the server."""

import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.measure import measure_seconds, print_table
from diagnostics.data.samples import churn
from tests.browser.driver import CHART_SELECTOR, DashboardDriver, launch_chromium, run_server

VERDICT_TEXT = "predicts “churned”"
_MAX_IDLE_CPU_PERCENT = 40  # of one core; a judgement
# Runs `action` in the page. Returns the seconds until the headline changes, the rerun ends and every chart is drawn.
_TIME_ACTION_SCRIPT = """async action => {
    const headline = () => document.querySelector('[data-stale="false"] .fa-headline')?.textContent;
    const before = headline(), started = performance.now();
    eval(action);
    const drawn = () => !document.querySelector('[data-stale="true"], [data-test-script-state="running"]')
        && [...document.querySelectorAll('[data-testid="stVegaLiteChart"]')].every(c => c.querySelector('.role-mark'));
    while (!headline() || headline() === before || !drawn()) await new Promise(next => setTimeout(next, 10));
    await new Promise(requestAnimationFrame);
    return (performance.now() - started) / 1000;
}"""


def measure_page_load_seconds(driver, page_title):
    """Click the sidebar link to `page_title`, and return the seconds until the page is fully rendered."""
    click_script = (
        f"document.querySelector('[data-testid=stSidebar] a[href^=\"{page_title.replace(' ', '_')}\"]').click()"
    )
    return driver.page.evaluate(_TIME_ACTION_SCRIPT, click_script)


def measure_threshold_step_seconds(driver):
    """Lower the threshold by one key press, and return the seconds until the page is fully rendered."""
    driver.main.get_by_label("Threshold", exact=True).focus()
    key_script = "document.activeElement.dispatchEvent(new KeyboardEvent('{}', {{key: 'ArrowDown', bubbles: true}}))"
    return driver.page.evaluate(_TIME_ACTION_SCRIPT, f"{key_script.format('keydown')}; {key_script.format('keyup')}")


def _repeat_with_pauses(measure, repeat_count):
    """Return the results of `measure(step)` for `repeat_count` steps, sleeping for one second before each."""
    samples = []
    for step in range(repeat_count):
        time.sleep(1)
        samples.append(measure(step))
    return samples


def _measure_seconds_until_idle(process):
    """Return the seconds until the CPU usage of `process` falls to the idle level."""
    start_time = time.perf_counter()
    while psutil.Process(process.pid).cpu_percent(0.25) > _MAX_IDLE_CPU_PERCENT:
        pass
    return time.perf_counter() - start_time


def measure_interaction_latencies(driver, process):
    """Start an audit, interact with the dashboard while it runs, and yield (interaction, list of seconds)."""
    driver.main.get_by_text("Run the audit").click()
    first_chart = driver.page.locator(CHART_SELECTOR).get_by_text("Decision tree")
    yield "first model chart", [measure_seconds(first_chart.wait_for)]
    driver.page.get_by_role("button", name="Cancel").click()
    yield "cancel, until the server is idle", [_measure_seconds_until_idle(process)]
    driver.page.get_by_role("button", name="Resume").first.click()
    driver.visit_page("Threshold")
    driver.select_option("Choose by", "By hand")
    yield "moving the threshold", _repeat_with_pauses(lambda _: measure_threshold_step_seconds(driver), 10)
    driver.visit_page("Importance")
    yield (
        "opening a finished page",
        _repeat_with_pauses(lambda step: measure_page_load_seconds(driver, ("Threshold", "Importance")[step % 2]), 10),
    )
    driver.visit_page("Report")


def measure_verdict_latencies():
    """Yield (scenario, seconds until the verdict appears) for a clean table, a target leak, and the leak's removal."""
    frame = churn(50_000)
    with tempfile.TemporaryDirectory() as directory, launch_chromium() as browser, run_server() as process:
        frame.to_csv(table_path := Path(directory) / "t.csv", index=False)
        driver = DashboardDriver(browser, process.url)
        driver.load_table(table_path)
        yield "after Run", measure_click_to_text_seconds(driver, "Run the audit", VERDICT_TEXT)
        driver.page.get_by_role("button", name="Cancel").click()
        frame.assign(refund=frame["churned"]).iloc[:, [*range(13), 14, 13]].to_csv(table_path, index=False)
        driver.open_url(process.url)
        driver.load_table(table_path)
        yield (
            "after Run, with a leak",
            measure_click_to_text_seconds(driver, "Run the audit", "recorded with the outcome"),
        )
        new_verdict_pattern = f"{VERDICT_TEXT}.*Applied:"
        yield "after leaving the leak out", measure_click_to_text_seconds(driver, "Leave it out", new_verdict_pattern)


def measure_click_to_text_seconds(driver, button_label, text_pattern):
    """Click the button `button_label`, and return the seconds until the page's text matches `text_pattern`."""
    driver.main.get_by_text(button_label, exact=True).click()
    predicate = "pattern => new RegExp(pattern, 's').test(document.body.innerText)"
    return measure_seconds(driver.page.wait_for_function, predicate, arg=text_pattern, polling=100)


def main():
    with tempfile.TemporaryDirectory() as directory, launch_chromium() as browser, run_server() as process:
        churn(50_000).to_csv(table_path := Path(directory) / "t.csv", index=False)
        driver = DashboardDriver(browser, process.url)
        driver.load_table(table_path)
        latencies = dict(measure_interaction_latencies(driver, process))
        audit_path = driver.download_file("Saved audit", Path(directory) / "a.forestaudit")
        second_driver = DashboardDriver(browser, process.url)
        second_driver.main.locator("input[type=file]").set_input_files(audit_path)
        latencies["reopening the saved audit"] = [measure_seconds(second_driver.expect_text, VERDICT_TEXT)]
    print_table(
        {"wait": name, "median": float(np.median(samples)), "longest": float(max(samples))}
        for name, samples in latencies.items()
    )
