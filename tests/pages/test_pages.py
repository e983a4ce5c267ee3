"""Test the pages' logic with Streamlit's AppTest. The browser tests check that charts render."""

import os
import re
import threading
from dataclasses import replace

import pytest

from diagnostics.analyses import oob
from diagnostics.checks import overfit
from diagnostics.checks import registry as check_registry
from diagnostics.config.settings import ThresholdRule
from diagnostics.core.catalogue import CATALOGUE
from diagnostics.runtime.jobs import wait_for_partial_result
from diagnostics.ui import page as page_module
from diagnostics.ui.background import FINDINGS_REQUEST, BackgroundRunner
from diagnostics.ui.page import PAGE_ICONS
from diagnostics.ui.registry import get_registry
from diagnostics.ui.row_controls import ExplainMode
from diagnostics.ui.settings_controls import SettingsSection
from diagnostics.ui.workspace_files import COMPARISON_FILE_ROLE, attach_file, update_file_read_options
from diagnostics.ui.workspace_settings import replace_settings, update_settings
from diagnostics.ui.workspace_state import SettingsSuggestion
from diagnostics.views import importance as importance_view
from tests.helpers import REPOSITORY_ROOT, get_findings_by_code, make_audit, make_covered_leaks_frame, make_signal_frame
from tests.pages.driver import AppDriver


def test_every_page_and_follow_up_analysis_renders_for_every_task(task_table):
    app = AppDriver(task_table)
    for page in PAGE_ICONS:
        app.visit_page(page)
        button_groups = app.app_test.get("button_group")
        selectors = [widget for widget in button_groups if widget.label in ("Next question", "Explain")]
        selections = [
            (selector.key, value)
            for selector in selectors
            for value in (ExplainMode if selector.label == "Explain" else CATALOGUE)
            if selector.format_func(value) in selector.options
        ]
        assert len(selections) == sum(len(selector.options) for selector in selectors)
        for key, option in [(None, None), *selections]:
            if key:
                app.set_control(key.removeprefix("control:"), option)
            assert "fa-headline" in app.text, (page, option)
            assert "unexpected error" not in app.text, (page, option)


@pytest.mark.parametrize("page", list(PAGE_ICONS)[1:])
def test_results_page_without_data_redirects_to_data_page(page):
    assert AppDriver(page=page).app_test.title[0].value == "Data"


def test_sample_button_loads_and_configures_the_dataset():
    app = AppDriver().click_button("Diabetes")
    audit = app.workspace.audit
    assert (audit.settings.target, len(audit.dataset.feature_names)) == ("progression", 10)
    assert "Predict the number “progression” from 10 columns" in app.text


def test_settings_persist_across_pages_and_apply_to_results():
    app = AppDriver(make_signal_frame().assign(key=range(600)).iloc[:, [5, 0, 1, 2, 3, 4]])
    assert app.get_control("Columns to leave out").value == ["key"]
    app.set_control("Columns to leave out", ["a"]).set_control("Metric", "brier").set_control(
        "Audited model", "extra-trees"
    )
    assert re.search("scores (best, with )?Brier score", app.visit_page("Models").text)
    assert app.workspace.audit.dataset.feature_names == ["key", "b", "c", "d"]
    app.visit_page("Data")
    assert [app.get_control(key).value for key in ("Columns to leave out", "Metric", "Trees")] == [["a"], "brier", 6]
    assert app.set_control("Target", "b").get_control("Metric").value == "r2"


def test_single_class_target_shows_error_and_redirects_to_data_page():
    app = AppDriver(make_signal_frame().assign(y=1))
    assert "only one class" in app.text
    assert app.visit_page("Models").app_test.title[0].value == "Data"


def test_skip_damaged_control_resolves_malformed_row_error():
    app = AppDriver()
    app.app_test.file_uploader[0].upload("t.csv", (make_signal_frame().to_csv(index=False) + "1,2\n").encode()).run()
    assert "line 602" in app.text
    assert "Left out 1 damaged row" in app.set_control("Leave out damaged rows", True).text


def test_critical_finding_warns_on_other_pages_until_remedy_is_applied():
    app = AppDriver(make_signal_frame().assign(d=lambda frame: frame["y"]))
    assert "unreliable" in app.visit_page("Models").text
    assert [finding.code for finding in app.workspace.audit.findings().critical_findings] == ["target-leak"]
    app.visit_page("Findings").click_button("Leave it out")
    assert "Before: ROC AUC 1.000 with 1 critical finding. After: ROC AUC 0." in app.text
    assert "unreliable" not in app.visit_page("Models").text
    assert (app.workspace.audit.settings.exclude, app.workspace.audit.findings().critical_findings) == (("d",), [])


def test_adopting_grid_candidate_marks_scores_as_optimistic():
    app = AppDriver(make_signal_frame(200)).visit_page("Tuning").click_button("Adopt for the whole audit")
    assert app.workspace.audit.settings.tuned
    assert "slightly optimistic" in app.visit_page("Models").text


def test_failed_analysis_does_not_affect_other_pages_and_can_be_retried(monkeypatch):
    monkeypatch.setattr(oob, "publish_partial_result", lambda *_: 1 / 0)
    app = AppDriver(make_signal_frame())
    assert "ZeroDivisionError" in app.visit_page("OOB vs CV").text
    assert re.search("scores (best, with )?ROC AUC", app.visit_page("Models").text)
    monkeypatch.undo()
    assert "out-of-bag (OOB) score" in app.visit_page("OOB vs CV").click_button("Try again").text


def test_expired_audit_shows_not_found_notice(monkeypatch):
    app = AppDriver(make_signal_frame())
    monkeypatch.setenv("FOREST_AUDIT_IDLE_MINUTES", "0")
    get_registry().run_maintenance()
    monkeypatch.setenv("FOREST_AUDIT_STORE_DAYS", "1")
    for path in get_registry().store.directory.iterdir():
        os.utime(path, (0, 0))
    assert "no longer on this server" in app.visit_page("Models").text


def test_explained_class_is_independent_of_flagged_class():
    app = AppDriver(make_signal_frame().assign(y=lambda frame: frame["a"].round().clip(-1, 1)))
    app.visit_page("Threshold").set_control("decision", "threshold").set_control("Class to flag", "0")
    app.visit_page("Explain").set_control("Class to explain", "1")
    assert "probability of “0”" in app.visit_page("Threshold").text
    assert (
        "probability of “-1”" in app.visit_page("Data").set_control("Positive class", "-1").visit_page("Threshold").text
    )


def test_failed_check_can_be_retried(monkeypatch):
    monkeypatch.setattr(overfit, "run_check", lambda context: 1 / 0)
    app = AppDriver(make_signal_frame()).visit_page("Findings")
    assert "the audit is incomplete" in app.text
    assert not app.workspace.runner.poll_findings()[0].is_complete
    monkeypatch.undo()
    assert "the baseline scores" in app.click_button("Run that check again").text
    assert app.workspace.runner.poll_findings()[0].is_complete


def test_setting_change_after_eviction_applies_to_reloaded_workspace(monkeypatch):
    app = AppDriver(make_signal_frame())
    with monkeypatch.context() as patch:
        patch.setenv("FOREST_AUDIT_IDLE_MINUTES", "0")
        get_registry().run_maintenance()
    assert app.workspace is None
    assert app.set_control("Trees", 9).workspace.audit.settings.trees == 9


def test_pages_import_no_analysis_or_check():
    for page in (REPOSITORY_ROOT / "pages").glob("*.py"):
        assert not re.search(r"diagnostics\.(analyses|checks)", page.read_text(encoding="utf-8")), page.name


def test_dominant_feature_question_can_be_answered_and_retracted():
    app = AppDriver(make_covered_leaks_frame()).visit_page("Findings")
    assert "Check that they are known at prediction time" in app.text
    assert "has answered that" in app.click_button("Yes, they are known").text
    assert set(app.workspace.audit.settings.known) == {"p", "q"}
    assert "Check that they are known at prediction time" in app.click_button("Take the answer back").text
    assert app.workspace.audit.settings.known == ()
    assert set(app.click_button("No: leave them out").workspace.audit.settings.exclude) == {"p", "q"}


def test_holdout_disagreement_appears_in_verdict_and_on_other_pages():
    frame = make_signal_frame(2000).assign(t=lambda rows: rows.index / 7)[["t", "a", "b", "y"]]
    frame.loc[1600:, "y"] = 1 - frame["y"]
    app = AppDriver(frame).set_control("Time column", "t").visit_page("Threshold").click_button("Yes, evaluate")
    assert "Every metric" in app.text
    assert "The test set disagrees: quote" in app.visit_page("Findings").text
    assert "The test set disagrees" in app.visit_page("Models").text
    assert "test-disagrees" in get_findings_by_code(app.workspace.audit)


def test_max_fpr_percentage_is_converted_to_exact_fraction():
    app = (
        AppDriver(make_signal_frame())
        .visit_page("Threshold")
        .set_control("Choose by", "max_fpr")
        .set_control("rule max_fpr", 0.1)
    )
    assert app.workspace.audit.review.rule.value == 0.001


def test_settings_error_expands_its_section_and_omits_cli_flags():
    app = AppDriver(make_signal_frame().assign(y=["rare"] * 7 + ["a", "b"] * 296 + ["a"])).set_control("Folds", 9)
    assert "fewer than the 9 folds" in app.text
    assert app.app_test.session_state[f"section:{SettingsSection.EVENT_AND_FILTER}"] is True
    assert len(app.click_button("Leave out the 1 rare class").workspace.audit.dataset.classes) == 2
    app.set_control("Columns to leave out", list("abcd")).set_control("Folds", 3)
    assert "Put a column back or add one" in app.text
    assert "(--" not in app.text


def test_locked_test_row_offers_worst_prediction_instead():
    app = (
        AppDriver(make_signal_frame())
        .visit_page("Explain")
        .set_control("Explain", "One row")
        .set_control("Pick a row by", "Row number")
    )
    assert "held-out test set" in app.set_control("Row", int(app.workspace.audit.dataset.test.index[0]) + 1).text
    assert "the actual value is" in app.click_button("Show the worst mistake").text


def test_clearing_column_kind_override_restores_inferred_kind():
    app = AppDriver(make_signal_frame().round()).set_control("Read it as", "category")
    assert app.workspace.table.get_column("a").kind == "category"
    assert app.set_control("Read it as", None).workspace.table.get_column("a").kind == "number"


def test_cancel_click_is_handled_when_new_finding_triggers_rerun(monkeypatch):
    app = AppDriver(make_signal_frame())
    runner = app.workspace.runner
    monkeypatch.setattr(BackgroundRunner, "is_busy", True)
    app.app_test.run()
    states = iter([(False, None), (False, "a new finding")])
    monkeypatch.setattr(page_module, "_poll_verdict_state", lambda _: next(states, (False, "a new finding")))
    app.get_button("Cancel").click().run()
    assert runner.is_cancelled


def test_progress_never_decreases(monkeypatch):
    fractions = iter([0.4, 0.2, 0.5])
    monkeypatch.setattr("diagnostics.runtime.progress.compute_progress", lambda _: next(fractions))
    runner = BackgroundRunner(make_audit(make_signal_frame()))
    assert [runner.compute_progress() for _ in range(3)] == [0.4, 0.4, 0.5]


def test_invalid_threshold_rule_in_a_settings_suggestion_shows_an_error():
    app = AppDriver(make_signal_frame())
    config = replace(app.workspace.audit.record.evaluation_config, rule=ThresholdRule("manual", 7.0))
    app.workspace.ui_state.settings_suggestion = SettingsSuggestion("earlier.csv", config)
    app.app_test.run()
    app.get_button("Carry those settings over").click().run()
    assert not app.app_test.exception
    assert "must be between 0 and 1, not 7" in app.text
    assert app.workspace.audit.review.rule == ThresholdRule()


@pytest.mark.parametrize("is_mostly_zero", [False, True])
def test_threshold_page_of_a_regression_leads_with_the_lift_under_a_deviance(is_mostly_zero):
    frame = make_signal_frame(is_regression=True)
    frame["y"] = frame["y"].clip(1) - 1 if is_mostly_zero else frame["y"]
    text = AppDriver(frame).visit_page("Threshold").text
    assert (text.index("Normalized Gini") < text.index("Predictions miss by")) == is_mostly_zero


def test_cached_view_is_rebuilt_once_the_checks_find_no_signal(monkeypatch):
    app = AppDriver(make_signal_frame(300)).visit_page("Importance")
    assert "may be noise" not in app.text
    for module in (page_module, importance_view):
        monkeypatch.setattr(module, "is_known_to_lack_signal", lambda _: True)
    assert "importances may be noise" in app.visit_page("Importance").text


def test_protected_columns_with_non_latin_names_each_get_a_table():
    frame = make_signal_frame(300)
    frame.insert(0, "пол", ["м", "ж"] * 150)
    frame.insert(0, "возраст", ["a", "b", "c"] * 100)
    app = AppDriver(frame)
    replace_settings(app.workspace, app.workspace.ui_state.setting_values | {"protected": ("пол", "возраст")})
    assert "unexpected error" not in app.visit_page("Threshold").text
    assert sum("пол" in str(button.key) or "возраст" in str(button.key) for button in app.app_test.button) >= 2


def test_audit_of_the_new_table_keeps_its_read_options():
    app = AppDriver(make_signal_frame(300))
    attach_file(app.workspace, COMPARISON_FILE_ROLE, "new.csv", make_signal_frame(300, 1).to_csv(index=False).encode())
    update_file_read_options(app.workspace, COMPARISON_FILE_ROLE, footer_rows=10)
    app.visit_page("Changes").click_button("Audit the new table")
    assert (app.workspace.table.name, len(app.workspace.table.frame)) == ("new.csv", 290)


def test_cancel_keeps_a_verdict_whose_checks_had_not_finished(monkeypatch):
    gate, publish = threading.Event(), check_registry.publish_partial_result

    def publish_and_block(findings):
        publish(findings)
        assert not findings.has_verdict or gate.wait(60)

    monkeypatch.setattr(check_registry, "publish_partial_result", publish_and_block)
    app = AppDriver(make_signal_frame(300))
    app.app_test.switch_page(page_module.get_page_script_path("Findings")).run()
    runner = app.workspace.runner
    assert wait_for_partial_result(runner.get_job(FINDINGS_REQUEST), lambda findings: findings.has_verdict)
    runner.cancel_audit()
    app.app_test.run()
    gate.set()
    assert "was cancelled" in app.text and "The random forest predicts" in app.text


def test_confidence_toggle_is_off_under_a_split_that_allows_no_bound():
    app = AppDriver(make_signal_frame()).visit_page("Threshold").set_control("Choose by", "min_recall")
    assert app.get_control("With 95% confidence").value
    update_settings(app.workspace, split="blocks")
    (toggle,) = app.visit_page("Threshold").app_test.toggle
    assert (toggle.value, toggle.disabled) == (False, True)
