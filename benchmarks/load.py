"""A load test: eight concurrent browser sessions, each with its own files, against one local server."""

import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import psutil

import diagnostics
from benchmarks.interaction import measure_page_load_seconds
from benchmarks.measure import print_table
from diagnostics.data.samples import churn
from diagnostics.formatting import format_number
from tests.browser.driver import DashboardDriver, launch_chromium, run_server

USER_COUNT = 8
ROUND_COUNT = 7
TREE_COUNT = 40
VISIT_LABELS = ("first, with any wait for its result", "finished")
# Scaled down like the tables, so that the 56 audits far exceed the server's memory limits.
MEMORY_LIMITS = {"FOREST_AUDIT_HELD_MB": "60", "FOREST_AUDIT_TREE_CACHE_MB": "60", "FOREST_AUDIT_TOTALS_CACHE_MB": "40"}


def write_user_table(directory, file_index):
    """Write a CSV with a unique column name. Return its path, `file_index` and its locally computed ROC AUC as text."""
    path, frame = Path(directory) / f"table-{file_index}.csv", churn(1500 + 40 * file_index, seed=file_index)
    frame.rename(columns={"late_payment": f"late_{file_index}_"}).to_csv(path, index=False)
    scores = diagnostics.audit(path, "churned", trees=TREE_COUNT).context.start_cv().result().scores
    return path, file_index, format_number(scores["roc_auc"].mean())


def run_round(drivers, url, files):
    """Start one audit per driver in a new session, then visit three pages twice with each while the others run.

    Assert that every session shows its own results, and yield (visit label, page load seconds).
    """
    for driver, (path, _, _) in zip(drivers, files, strict=True):
        driver.page.goto(url)
        driver.wait_until_idle()
        driver.load_table(path, tree_count=TREE_COUNT)
    for driver in drivers:
        driver.main.get_by_text("Run the audit").click()
    for driver, (path, file_index, expected_score) in zip(drivers, files, strict=True):
        driver.expect_text("the baseline scores")
        assert expected_score in driver.headline, (path, driver.headline)
        for visit, page in product(VISIT_LABELS, ("Importance", "Threshold", "Findings")):
            yield visit, measure_page_load_seconds(driver, page)
            if page == "Importance":
                assert f"late_{file_index}_" in driver.main.text_content(), (path, driver.headline)
        assert not driver.page_errors
        assert "unexpected error" not in driver.text


def main():
    with (
        tempfile.TemporaryDirectory() as directory,
        launch_chromium() as browser,
        run_server(env=MEMORY_LIMITS) as process,
    ):
        files = [write_user_table(directory, file_index) for file_index in range(USER_COUNT * ROUND_COUNT)]
        drivers, latencies = [DashboardDriver(browser, process.url) for _ in range(USER_COUNT)], []

        def run_all_rounds():
            """Run each round, record its page latencies, and yield a table row of its time and server memory."""
            for start in range(0, len(files), USER_COUNT):
                start_time = time.perf_counter()
                latencies.extend(run_round(drivers, process.url, files[start : start + USER_COUNT]))
                megabytes = psutil.Process(process.pid).memory_info().rss / 1e6
                yield {
                    "audits": start + USER_COUNT,
                    "seconds": time.perf_counter() - start_time,
                    "server MB": megabytes,
                }

        print_table(run_all_rounds())
    print("No error or mix-up.")
    latencies_by_visit = {visit: [seconds for label, seconds in latencies if label == visit] for visit in VISIT_LABELS}
    print_table(
        {"page": visit, "visits": len(seconds), "median": np.median(seconds), "p95": np.percentile(seconds, 95)}
        for visit, seconds in latencies_by_visit.items()
    )
