"""The time from Run to the first verdict on screen, for large tables over that for 10,000 rows."""

import tempfile
from pathlib import Path

from benchmarks.interaction import VERDICT_TEXT, measure_click_to_text_seconds
from benchmarks.measure import measure_seconds, print_table
from diagnostics.data.samples import churn
from tests.browser.driver import DashboardDriver, launch_chromium, run_server

ROW_COUNTS = (10_000, 300_000, 2_000_000)
WARM_UP_ROW_COUNT = 300  # the first audit on a server also imports the libraries


def measure_table(browser, server_url, directory, row_count):
    """Upload churn with `row_count` rows, and return the seconds until it can be run, and from Run to the verdict."""
    churn(row_count).to_parquet(path := Path(directory) / f"{row_count}.parquet")
    driver = DashboardDriver(browser, server_url)
    load_seconds = measure_seconds(driver.load_table, path)
    verdict_seconds = measure_click_to_text_seconds(driver, "Run the audit", VERDICT_TEXT)
    if (cancel_button := driver.page.get_by_role("button", name="Cancel")).count():
        cancel_button.click()
    driver.wait_until_idle()
    driver.page.close()
    return load_seconds, verdict_seconds


def main():
    with tempfile.TemporaryDirectory() as directory, launch_chromium() as browser, run_server() as process:
        measure_table(browser, process.url, directory, WARM_UP_ROW_COUNT)
        seconds = {count: measure_table(browser, process.url, directory, count) for count in ROW_COUNTS}
    print_table(
        {
            "rows": count,
            "upload": load,
            "Run to verdict": verdict,
            "over the first": verdict / seconds[ROW_COUNTS[0]][1],
        }
        for count, (load, verdict) in seconds.items()
    )
