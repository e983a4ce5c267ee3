"""End-to-end tests of the dashboard's pages, charts and downloads."""

import csv
import sys

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

from diagnostics.data.samples import SAMPLES, churn
from tests.browser.driver import CHART_SELECTOR, RESULT_PAGE_TITLES, DashboardDriver, count_marks_by_chart, run_server
from tests.helpers import SPECIAL_CHARACTER_STRINGS, make_special_character_frame


def open_report_offline(browser, path):
    """Open the HTML report at `path` offline, and return its page.

    Assert that every chart renders, that no other URL is requested, and that the file is under 3 MB.
    """
    page, request_urls = browser.new_context(offline=True).new_page(), []
    page.on("request", lambda request: request_urls.append(request.url))
    page.goto(path.as_uri())
    expect(page.locator(".chart svg")).to_have_count(page.locator(".chart").count(), timeout=30_000)
    mark_counts = count_marks_by_chart(page, ".chart")
    assert len(mark_counts) >= 18
    assert all(mark_counts), mark_counts
    assert request_urls == [path.as_uri()]
    assert path.stat().st_size < 3_000_000
    return page


def test_review_workflow_from_upload_to_report_survives_save_and_reload(browser, tmp_path):
    frame = churn(900)
    frame.insert(1, "refund", np.where(frame["churned"] == "yes", "paid", "none"))
    frame.to_csv(tmp_path / "churn.csv", index=False)
    with run_server() as first_server:
        driver = DashboardDriver(browser, f"{first_server.url}/Threshold")
        assert driver.main.locator("h1").inner_text() == "Data"
        driver.load_table(tmp_path / "churn.csv", tree_count=40)
        driver.click_text("Run the audit")
        driver.expect_text("recorded with the outcome")
        driver.click_text("Leave it out")
        driver.expect_text("Before: ROC AUC 1.000 with 1 critical finding")
        driver.main.locator("summary").filter(has_text="note").click()
        driver.click_text("Accept as a known risk")
        driver.enter_text("Reason", "Known since March")
        driver.page.keyboard.press("Escape")

        driver.visit_page("Threshold")
        initial_headline = driver.headline
        driver.main.locator(CHART_SELECTOR).first.click(position={"x": 350, "y": 110})
        expect(driver.main.locator(".fa-headline")).not_to_have_text(initial_headline)
        driver.wait_until_idle()
        assert driver.main.get_by_label("Threshold", exact=True).input_value() in driver.headline
        driver.enter_text("Threshold", 0.303)
        driver.expect_text("is 0.303 or more")
        manual_headline = driver.headline
        driver.click_and_confirm("Evaluate on the test set", "Yes, evaluate")
        driver.expect_text("Promised beside observed")
        driver.visit_page("Report")
        driver.enter_text("Your notes, for the report", "Agreed in the meeting.")

        driver.page.reload()
        driver.wait_until_idle()
        expect(driver.main.get_by_label("Your notes, for the report")).to_have_value("Agreed in the meeting.")
        saved_audit_path = driver.download_file("Saved audit", tmp_path / "a.forestaudit")
        old_path_and_query = driver.page.url.removeprefix(first_server.url)

    with run_server() as second_server:
        driver = DashboardDriver(browser, second_server.url + old_path_and_query)
        driver.expect_text("no longer on this server")
        driver.upload_file(saved_audit_path)
        driver.visit_page("Threshold")
        assert driver.headline == manual_headline
        driver.expect_text("The test set was opened on")
        driver.visit_page("Report")
        report = open_report_offline(browser, driver.download_file("Report", tmp_path / "report.html"))
        driver.upload_file(tmp_path / "churn.csv")
        scored_rows_path = driver.download_file("Scored rows", tmp_path / "scored.csv")
    text = report.inner_text("body")
    for expected_text in (manual_headline, "Agreed in the meeting.", "Known since March", "was opened on"):
        assert expected_text in text
    assert report.pdf().startswith(b"%PDF")
    report.emulate_media(media="print")
    assert "Rows are duplicates of each other" in report.inner_text("#findings")  # from the folded list of checks
    assert scored_rows_path.read_text().count("\n") == 901


def test_every_chart_renders_and_user_text_is_escaped(browser, server_url, tmp_path):
    path = tmp_path / "![x](x) <b>x `a` =1+1.csv"
    make_special_character_frame().to_csv(path, index=False)
    driver = DashboardDriver(browser, server_url)
    driver.load_table(path, tree_count=10)
    injected_markup_selector = "img[src*='127.0.0.1:9'], a[href*='127.0.0.1:9'], b:text-is('x'), i:text-is('y'), .katex"
    assert path.name in driver.text
    chart_counts = {}
    for page_title in RESULT_PAGE_TITLES:
        driver.visit_page(page_title)
        if page_title == "Changes":
            numeric_column, categorical_column = SPECIAL_CHARACTER_STRINGS[:2]
            constant_values = {numeric_column: 9, categorical_column: SPECIAL_CHARACTER_STRINGS[0]}
            make_special_character_frame(500).assign(**constant_values).to_csv(path, index=False)
            driver.upload_file(path)
        chart_counts[page_title] = driver.count_rendered_charts()
        if page_title == "Importance":
            labels = driver.main.locator("svg text").all_text_contents()
            expected_labels = {"a.b", "x[0]", "$a$", "</script><b>x", "random_id", "random_id (probe)", "coin (probe)"}
            assert expected_labels <= set(labels)
        chart_counts |= driver.count_charts_by_follow_up()
        assert not driver.page.locator(injected_markup_selector).count()
    titles_without_charts = {title for title, chart_count in chart_counts.items() if not chart_count}
    assert titles_without_charts <= {"Report", "Weak segments"}, chart_counts
    assert len(chart_counts) == 24, chart_counts
    assert [chart_counts[title] for title in ("Overfitting", "Importance", "Threshold")] == [5, 5, 5], chart_counts

    driver.enter_text("Your notes, for the report", "\n".join(SPECIAL_CHARACTER_STRINGS))
    report = open_report_offline(browser, driver.download_file("Report", tmp_path / "report.html"))
    assert "\n".join(SPECIAL_CHARACTER_STRINGS) in report.inner_text("body")
    assert not report.locator(injected_markup_selector).count()
    driver.visit_page("Data")
    with driver.download_file("Download CSV", tmp_path / "columns.csv").open(encoding="utf-8-sig", newline="") as file:
        column_names = [row[0] for row in csv.reader(file)]
    assert column_names[1:5] == [*SPECIAL_CHARACTER_STRINGS[:2], "'=1+1", SPECIAL_CHARACTER_STRINGS[3]]
    assert (driver.list_external_requests(server_url), driver.page_errors) == ([], [])


@pytest.mark.parametrize("sample", SAMPLES[2:4], ids=lambda sample: sample.target)
def test_multiclass_and_regression_charts_render(browser, server_url, sample):
    driver = DashboardDriver(browser, server_url, color_scheme="dark")
    driver.click_text(sample.title)
    driver.click_text("Model")
    driver.enter_text("Trees", 8)
    for page_title in ("Threshold", "Explain"):
        driver.visit_page(page_title)
        assert driver.count_rendered_charts()
        chart_counts = driver.count_charts_by_follow_up()
        chart_counts.pop("Weak segments", None)  # it has no chart if no segment is found
        assert chart_counts
        assert all(chart_counts.values()), chart_counts
    for page_title in ("Overfitting", "OOB vs CV", "Importance"):
        driver.visit_page(page_title)
        assert driver.count_rendered_charts() >= 4
    driver.page.set_viewport_size({"width": 800, "height": 720})
    driver.wait_until_idle()
    boxes = [chart.bounding_box() for chart in driver.main.locator(CHART_SELECTOR).all()]
    assert [box["y"] for box in boxes[1:3]] == pytest.approx([boxes[0]["y"]] * 2, abs=1)  # these share axis labels
    assert boxes[3]["width"] > 400


def test_audit_can_be_cancelled_and_resumed(browser, server_url):
    driver = DashboardDriver(browser, server_url)
    driver.click_text("Subscription churn")
    driver.click_text("Model")
    driver.enter_text("Trees", 900)
    driver.start_navigation("Models")
    driver.expect_text("Cross-validated score")  # the fast models finish while the others are running
    driver.page.get_by_role("button", name="Cancel").click()
    driver.expect_text("The audit was cancelled")
    driver.main.get_by_role("button", name="Resume").click()
    driver.expect_text("Working:")
    driver.page.get_by_role("button", name="Cancel").click()
    driver.expect_text("The audit was cancelled")


def test_progress_bars_are_labelled_and_report_first_compilation(browser, tmp_path):
    with run_server(env={"NUMBA_CACHE_DIR": str(tmp_path)}) as process:
        driver = DashboardDriver(browser, process.url)
        driver.click_text("Subscription churn")
        driver.start_navigation("Findings")
        for expected_text in ("is being compiled", "Running the checks:", "Comparing the models:"):
            driver.expect_text(expected_text)


@pytest.mark.skipif(sys.platform != "linux", reason="io_counters().write_chars is available only on Linux")
def test_upload_is_not_written_to_disk_or_logged_when_store_is_off(browser, tmp_path):
    churn(40_000).assign(region="a-private-cell").to_csv(tmp_path / "t.csv", index=False)
    with (tmp_path / "log").open("w") as log, run_server("--store", "off", log_file=log) as process:
        driver = DashboardDriver(browser, process.url)
        initial_written_bytes = psutil.Process(process.pid).io_counters().write_chars
        driver.load_table(tmp_path / "t.csv")
        driver.select_option("Target", "region")
        driver.expect_text("a-private-cell")
        written_bytes = psutil.Process(process.pid).io_counters().write_chars - initial_written_bytes
    assert written_bytes < (tmp_path / "t.csv").stat().st_size / 2
    assert "a-private-cell" not in (tmp_path / "log").read_text()
