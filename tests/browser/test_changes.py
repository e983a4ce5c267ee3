from diagnostics.data.samples import churn
from tests.browser.driver import DashboardDriver


def test_new_rows_can_be_compared_and_then_audited(browser, server_url, tmp_path):
    frame = churn(4000).drop(columns=["device", "paperless", "region", "data_gb"])
    frame[:2000].assign(visit_id=range(2000)).to_csv(tmp_path / "spring.csv", index=False)
    frame[2000:].assign(late_payment="yes").to_csv(tmp_path / "summer.csv", index=False)
    driver = DashboardDriver(browser, server_url)
    driver.load_table(tmp_path / "spring.csv", tree_count=10)
    driver.click_text("Run the audit")
    driver.visit_page("Changes")
    driver.upload_file(tmp_path / "summer.csv")
    driver.expect_text("It has changed. “late_payment” is constant")
    driver.open_url(driver.page.url)
    assert driver.count_rendered_charts() == 3
    assert "is constant" in driver.download_file("Report", tmp_path / "changes.html").read_text()
    driver.click_text("Audit the new table")
    driver.expect_text("The reference is the audit of “spring.csv”, and the current audit is that of “summer.csv”")
    assert driver.count_rendered_charts() >= 2
    driver.visit_page("Data")
    assert driver.main.locator("h1").inner_text() == "Data"
