"""Test the dashboard with a user's model, supplied as a score column or as an estimator."""

import psutil

from diagnostics.data.samples import scored_churn
from diagnostics.ui import dashboard_process
from tests.browser.driver import RESULT_PAGE_TITLES, DashboardDriver
from tests.helpers import make_audit
from tests.models.user_estimators import make_forest_pipeline, make_subscribers_frame


def test_score_column_is_audited_and_evaluated_on_test_file(browser, server_url, tmp_path):
    scored_churn(1600).to_csv(tmp_path / "first.csv", index=False)
    scored_churn(700, 2).to_csv(tmp_path / "later.csv", index=False)
    driver = DashboardDriver(browser, server_url)
    driver.load_table(tmp_path / "first.csv", tree_count=10)
    driver.click_text("The model to audit")
    driver.click_text("Your own test set")
    driver.main.locator("input[type=file]").last.set_input_files(tmp_path / "later.csv")
    driver.expect_text("1,600 rows are judged and 700 are set aside")
    driver.open_url(driver.page.url)
    driver.click_text("Run the audit")
    driver.expect_text("Your model predicts “churned”")
    driver.visit_page("Overfitting")
    assert "a column of scores cannot be refitted" in driver.headline
    driver.visit_page("Threshold")
    driver.click_and_confirm("Evaluate on the test set", "Yes, evaluate")
    driver.expect_text("On the 700 test rows")
    assert driver.count_rendered_charts() == 5
    driver.visit_page("Report")
    assert "later.csv" in driver.download_file("Report", tmp_path / "report.html").read_text()


def test_show_serves_estimator_audit_on_loopback_and_exits_when_stdin_closes(browser, monkeypatch):
    monkeypatch.setenv("STREAMLIT_SERVER_HEADLESS", "true")
    audit = make_audit(make_subscribers_frame(1600), estimator=make_forest_pipeline(n_estimators=5), trees=3, folds=2)
    dashboard_url = audit.show(wait=False)
    server = dashboard_process._server_processes.pop()
    try:
        driver = DashboardDriver(browser, dashboard_url)
        for page_title in RESULT_PAGE_TITLES[1:5]:
            driver.visit_page(page_title)
            assert "your model" in driver.headline.lower()
            assert driver.count_rendered_charts()
        assert {connection.laddr.ip for connection in psutil.Process(server.pid).net_connections()} == {"127.0.0.1"}
    finally:
        server.stdin.close()
        assert server.wait(20) == 0
