"""Test that dashboard state survives restarts and navigation, and is isolated between browsers."""

import os
import time

import numpy as np
import pytest
from playwright.sync_api import expect

import diagnostics
from diagnostics.data.samples import churn
from diagnostics.storage.store import Store
from diagnostics.ui.registry import WorkspaceRegistry
from tests.browser.driver import TIMEOUT_MS, DashboardDriver, find_unused_port, run_server
from tests.helpers import make_csv_inputs, make_signal_frame

NOTES_LABEL = "Your notes, for the report"


@pytest.fixture
def write_csv(tmp_path):
    """Return a function that writes a frame to a CSV file in the test's directory and returns its path."""

    def write_frame(frame, name="data.csv"):
        frame.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return write_frame


def open_dashboard_with_table(browser, server_url, path):
    """Open the dashboard in a new browser context, load the table at `path` with 10 trees, and return the driver."""
    driver = DashboardDriver(browser, server_url)
    driver.load_table(path, tree_count=10)
    return driver


def upload_another_table(driver, path):
    """Go to the Data page, and upload `path` in place of the current table."""
    driver.visit_page("Data")
    driver.click_text("Use another table, or a recent audit")
    driver.upload_file(path)


def test_audit_survives_server_kill_and_eviction_until_it_expires(browser, write_csv, tmp_path):
    port, env = find_unused_port(), {"FOREST_AUDIT_STORE": str(tmp_path / "store")}
    with run_server(port=port, env=env) as process:
        driver = open_dashboard_with_table(browser, process.url, write_csv(make_signal_frame()))
        driver.visit_page("Threshold")
        expected_headline = driver.headline
        driver.click_and_confirm("Evaluate on the test set", "Yes, evaluate")
        driver.visit_page("Report")
        driver.enter_text(NOTES_LABEL, "Agreed before the crash.")
        audit_url = driver.page.url

    with run_server(port=port, env=env | {"FOREST_AUDIT_HELD_MB": "0"}) as process:
        notes = driver.main.get_by_label(NOTES_LABEL)
        expect(notes).to_be_enabled(timeout=TIMEOUT_MS)  # the tab was left open, and has reconnected
        driver.wait_until_idle()
        expect(notes).to_have_value("Agreed before the crash.")
        driver.enter_text(NOTES_LABEL, "The first thing after it.")
        driver.open_url(audit_url)
        expect(notes).to_have_value("The first thing after it.")
        other_path = write_csv(make_signal_frame(seed=1), "other.csv")
        other_driver = open_dashboard_with_table(browser, process.url, other_path)  # evicts the first audit
        driver.enter_text(NOTES_LABEL, "Typed after the eviction.")
        driver.visit_page("Threshold")
        assert driver.headline == expected_headline
        assert "The test set was opened on" in driver.text
        other_driver.visit_page("Models")
        driver.open_url(process.url)
        assert "data.csv" in driver.text
        assert "other.csv" not in driver.text
        driver.click_text("Open")
        driver.visit_page("Report")
        expect(driver.main.get_by_label(NOTES_LABEL)).to_have_value("Typed after the eviction.")

    for path in (tmp_path / "store").iterdir():
        os.utime(path, (time.time() - 31 * 86_400,) * 2)
    with run_server(port=port, env=env | {"FOREST_AUDIT_STORE_DAYS": "30"}) as process:
        driver.open_url(audit_url)
        assert "no longer on this server" in driver.text
        assert "Recent audits" not in driver.text


def test_unwritable_store_shows_warning_and_audit_still_runs(browser, write_csv):
    path = write_csv(make_signal_frame())
    with run_server("--store", path / "under a file") as process:
        driver = open_dashboard_with_table(browser, process.url, path)
        driver.visit_page("Threshold")
        assert "not being kept on disk" in driver.text
        assert driver.headline.startswith("Flag rows")


def test_share_link_gives_isolated_copy_of_one_audit_and_can_be_revoked(browser, server_url, write_csv, tmp_path):
    owner = open_dashboard_with_table(browser, server_url, write_csv(make_signal_frame()))
    owner.visit_page("Threshold")
    expected_headline = owner.headline
    owner.page.get_by_role("button", name="Share").click()
    share_link = owner.page.locator("code").inner_text()
    owner.page.keyboard.press("Escape")
    upload_another_table(owner, write_csv(churn(300), "secret.csv"))

    recipient = DashboardDriver(browser, share_link)
    assert recipient.headline == expected_headline
    assert "secret.csv" not in recipient.page.inner_text("body")
    recipient.select_option("Choose by", "Review capacity")
    recipient.visit_page("Explain")
    recipient.click_text("One row")
    recipient.visit_page("Data")
    recipient.click_text("Splits")
    recipient.enter_text("Seed of the splits", 7)
    recipient.visit_page("Threshold")
    recipient.click_and_confirm("Evaluate on the test set", "Yes, evaluate")
    recipient.expect_text("Promised beside observed")

    recipient.open_url(share_link)
    recipient.page.get_by_role("button", name="Open your earlier copy").click()
    recipient.expect_text("The rule is a review capacity")

    owner.open_url(share_link)
    assert owner.headline == expected_headline
    assert "A copy of this audit opened its test set" in owner.text
    assert not any(text in owner.text for text in ("Chosen after", "redrawn", "Promised beside observed"))
    owner.visit_page("Report")
    owner.click_text("Let the report show rows of the table")
    assert "<h2>One row" not in owner.download_file("Report", tmp_path / "r.html").read_text(encoding="utf-8")

    owner.page.get_by_role("button", name="Share").click()
    owner.page.get_by_role("button", name="Revoke this link").last.click()
    owner.page.wait_for_url(lambda url: share_link.partition("?")[2] not in url)
    recipient.open_url(share_link)
    assert "no longer on this server" in recipient.text

    owner.open_url(server_url)
    owner.click_and_confirm("Delete", "Yes, delete it")
    assert "data.csv" not in owner.text
    assert "secret.csv" in owner.text


def test_download_includes_notes_typed_immediately_before_click(browser, server_url, write_csv, tmp_path):
    driver = open_dashboard_with_table(browser, server_url, write_csv(make_signal_frame(200)))
    driver.visit_page("Report")
    for attempt, click_delay_ms in enumerate((0, 30, 100, 100, 100, 200)):
        driver.main.get_by_label(NOTES_LABEL).fill(notes := f"Typed {attempt} times before.")
        if attempt % 2:
            report_path = driver.download_file("Report", tmp_path / "r.html", click_delay_ms)
            assert notes in report_path.read_text(encoding="utf-8")
        else:
            saved_audit_path = driver.download_file("Saved audit", tmp_path / "a", click_delay_ms)
            assert diagnostics.load(saved_audit_path).review.notes == notes


def test_changes_after_opening_test_set_are_flagged_and_earlier_save_stays_open(
    browser, server_url, write_csv, tmp_path
):
    driver = open_dashboard_with_table(browser, server_url, write_csv(make_signal_frame(is_regression=True).round(1)))
    driver.visit_page("Report")
    earlier_save_path = driver.download_file("Saved audit", tmp_path / "a.forestaudit")
    driver.visit_page("Threshold")
    driver.click_and_confirm("Evaluate on the test set", "Yes, evaluate")
    driver.click_text("80%")
    driver.expect_text("Chosen after the test set was seen: the interval level.")
    driver.visit_page("Data")
    driver.click_text("How the file is read")
    driver.enter_text("Footer rows", 1)
    driver.visit_page("Threshold")
    driver.expect_text("how the file is read and the interval level")
    upload_another_table(driver, earlier_save_path)
    driver.visit_page("Threshold")
    driver.expect_text("The test set was opened on")


def test_acceptance_survives_tree_count_change_and_double_click_applies_remedy_once(browser, server_url, write_csv):
    frame = make_signal_frame().assign(key=range(600), leak=lambda rows: np.where(rows["y"], "paid", "none"))
    driver = open_dashboard_with_table(browser, server_url, write_csv(frame))
    driver.click_text("Run the audit")
    driver.click_text("Accept as a known risk")
    driver.enter_text("Reason", "Known since March")
    driver.page.keyboard.press("Escape")
    driver.visit_page("Data")
    driver.click_text("Model")
    driver.enter_text("Trees", 12)
    driver.visit_page("Findings")
    driver.expect_text("Accepted as a known risk: Known since March")

    driver.main.get_by_role("button", name="Leave it out", exact=True).dblclick(delay=60)
    driver.expect_text("has lapsed: that finding is no longer raised")
    driver.wait_until_idle()
    driver.click_text("Undo the last change")
    assert "recorded with the outcome" in driver.headline
    assert "Undo the last change" not in driver.text

    driver.visit_page("Tuning")
    driver.select_option("candidate", "max_features 2, min_samples_leaf 3")
    driver.click_text("Adopt for the whole audit")
    driver.visit_page("Data")
    driver.click_text("Model")
    driver.select_option("Audited model", "Bagging")
    expect(driver.main.get_by_role("textbox", name="max_features")).to_have_value("")


def test_second_upload_creates_separate_audit(browser, server_url, write_csv):
    driver = open_dashboard_with_table(browser, server_url, write_csv(make_signal_frame()))
    driver.visit_page("Threshold")
    driver.select_option("Choose by", "Review capacity")
    first_audit_query = driver.page.url.partition("?")[2]
    path = write_csv(make_signal_frame())
    path.write_text(path.read_text() + "1,2\n")
    upload_another_table(driver, path)
    driver.page.get_by_test_id("stSidebar").get_by_role("link", name="Findings").click()
    driver.wait_until_idle()
    assert driver.main.locator("h1").inner_text() == "Data"
    assert "line 602" in driver.text
    driver.click_text("Back to the earlier audit")
    driver.expect_text("the baseline scores")

    upload_another_table(driver, write_csv(make_signal_frame(seed=1)))
    driver.expect_text("the target “y”, trees (10) and the threshold rule (a review capacity of 10% of rows)")
    run_button = driver.main.get_by_role("button", name="Run the audit").bounding_box()
    assert run_button["y"] + run_button["height"] + driver.main.evaluate("main => main.scrollTop") <= 720
    driver.click_text("Carry those settings over")
    driver.visit_page("Threshold")
    driver.expect_text("carried over from an earlier audit")
    driver.expect_text("The rule is a review capacity")

    while first_audit_query not in driver.page.url:
        driver.page.go_back()
        driver.wait_until_idle()
    driver.visit_page("Threshold")
    assert first_audit_query in driver.page.url
    assert "carried over" not in driver.text


def test_browser_secret_migrates_from_cookie_to_local_storage(browser, tmp_path):
    secret, registry = "ab" * 24, WorkspaceRegistry(Store(tmp_path))
    workspace = registry.create_workspace(make_csv_inputs(make_signal_frame(), "earlier.csv"), secret)
    registry.save_workspace(workspace, secret).result()
    with run_server(env={"FOREST_AUDIT_STORE": str(tmp_path)}) as process:
        cookie = {"name": "forest-audit-browser", "value": secret, "domain": "127.0.0.1", "path": "/", "expires": -1}
        browser_state = {"cookies": [cookie | {"httpOnly": True, "secure": False, "sameSite": "Lax"}], "origins": []}
        driver = DashboardDriver(browser, process.url, storage_state=browser_state)
        driver.expect_text("earlier.csv")
        assert secret not in str(driver.page.context.cookies())
        driver.open_url(process.url)
        driver.expect_text("earlier.csv")
        stranger = DashboardDriver(browser, process.url)
        stranger_secret = stranger.page.evaluate("localStorage.getItem('forest-audit-browser')")
        assert "earlier.csv" not in stranger.text
        assert stranger_secret not in (secret, None)
        assert stranger_secret not in str(stranger.page.context.cookies())
