"""The Data page keeps results, puts choices beside errors, and tells audits apart."""

import pandas as pd
import pytest

from diagnostics.config.pages import PAGE_DESCRIPTIONS, Page
from diagnostics.ui import session
from tests.helpers import forbid_fits, make_signal_frame
from tests.pages.driver import AppDriver


def upload_frame(app, frame):
    app.app_test.file_uploader[0].upload("t.csv", frame.to_csv(index=False).encode()).run()
    return app


def test_every_page_has_a_description():
    assert set(PAGE_DESCRIPTIONS) == set(Page)


def test_results_survive_trying_another_target(monkeypatch):
    app = AppDriver(make_signal_frame(200)).visit_page("Findings")
    findings = app.workspace.audit.runner.get_result("findings")
    app.visit_page("Data").set_control("Target", "a")
    forbid_fits(monkeypatch)
    assert app.set_control("Target", "y").workspace.audit.runner.get_result("findings") is findings


@pytest.mark.parametrize(
    ("label", "expected"), [("Day first: 31/12", "2020-02-01"), ("Month first: 12/31", "2020-01-02")]
)
def test_date_order_is_chosen_beside_its_error(label, expected):
    dates = [f"{1 + index % 12:02}/{1 + (index + 1) % 7:02}/2020" for index in range(200)]
    frame = make_signal_frame(200)
    frame.insert(0, "when", dates)
    app = AppDriver(frame)
    assert app.workspace.settings_error.option == "date_order"
    assert app.click_button(label).workspace.audit.table.frame["when"][0] == pd.Timestamp(expected)


def test_audits_of_one_name_are_told_apart():
    app = upload_frame(AppDriver(make_signal_frame(200)), make_signal_frame(200, seed=1))
    first, second = (text.value.split(" · ")[:3] for text in app.app_test.text if text.value.startswith("t.csv"))
    assert first[:2] == second[:2] == ["t.csv", "200 rows"] and first != second


def test_notice_does_not_follow_the_back_button():
    app = AppDriver(make_signal_frame(200))
    first_token = app.workspace.token
    for _ in range(2):
        upload_frame(app, make_signal_frame(200, seed=1))
    assert "audited this very file before" in app.text
    app.app_test.query_params[session.TOKEN_KEY] = first_token
    assert "audited this very file before" not in app.wait_until_idle().text
    assert app.workspace.token == first_token


def test_data_page_opens_after_landing_on_a_results_page():
    app = AppDriver(make_signal_frame(200)).visit_page("Findings")
    app.app_test.session_state[session.LANDING_REDIRECT_KEY] = True  # as "Audit the new table" leaves it
    assert app.visit_page("Changes").visit_page("Data").get_button("Run the audit")


def test_weight_in_the_last_column_is_not_proposed_as_the_target():
    frame = make_signal_frame().rename(columns={"y": "bought"})
    content = frame.assign(survey_weight=frame["a"].abs()).to_csv(index=False).encode()
    app = AppDriver()
    app.app_test.file_uploader[0].upload("t.csv", content).run()
    assert app.get_control("Target").value == "bought"
