"""A large audit shows results from a sample first. They are marked, and never stored or exported."""

import threading

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import diagnostics
from diagnostics.analyses import ablation
from diagnostics.cli.main import main
from diagnostics.core.provisional import create_provisional_audit
from diagnostics.ui.background import BackgroundRunner
from diagnostics.ui.page import get_page_script_path
from tests.helpers import make_audit, make_signal_frame
from tests.pages.driver import AppDriver

MARK = "Provisional, from a sample of 200 of the 1,600 training rows"


@pytest.fixture(autouse=True)
def shrink_sample(monkeypatch):
    monkeypatch.setattr(ablation, "_SCREENING_ROW_COUNT", 200)
    monkeypatch.setattr(ablation, "_MIN_SAMPLED_CLASS_SIZE", 0)


@pytest.fixture
def full_audit_gate(monkeypatch):
    """An event that must be set before any full audit follows its provisional one."""
    gate, submit = threading.Event(), BackgroundRunner._submit_after_provisional
    monkeypatch.setattr(BackgroundRunner, "_submit_after_provisional", lambda *args: gate.wait() and submit(*args))
    yield gate
    gate.set()


def show_provisional_page(app, page):
    app.app_test.switch_page(get_page_script_path(page)).run()
    for job in app.workspace.runner.provisional.jobs:
        job.result()
    assert not app.app_test.run().exception
    return app


def list_download_keys(app):
    return [
        button.key for button in app.app_test.button if str(button.key).startswith("download:") and not button.disabled
    ]


def test_sample_has_only_training_rows_and_leaves_the_audit_unchanged():
    frame = make_signal_frame(2000)
    audit = make_audit(frame)
    provisional = create_provisional_audit(audit)
    assert set(provisional.dataset.train_indices) < set(audit.dataset.train_indices)
    assert not len(provisional.dataset.test)
    truth = roc_auc_score(frame["y"], 1.5 * frame["a"] + frame["b"])
    assert provisional.findings().score.mean == pytest.approx(truth, abs=0.12)
    assert not audit.record.results
    assert (
        diagnostics.to_json(audit, ["findings"])["verdict"]
        == diagnostics.to_json(make_audit(frame), ["findings"])["verdict"]
    )


def test_small_or_finished_audit_has_no_provisional_one():
    assert create_provisional_audit(make_audit(make_signal_frame(600))) is None
    audit = make_audit(make_signal_frame(2000))
    audit.predictions()
    assert create_provisional_audit(audit) is None


def test_sample_holds_enough_rows_of_a_rare_class_for_every_fold():
    frame = make_signal_frame(2000)
    frame["y"] = np.where(np.arange(2000) % 100 == 0, "rare", frame["y"].map({0: "no", 1: "yes"}))
    dataset = create_provisional_audit(make_audit(frame)).dataset
    assert dataset.classes == ("no", "rare", "yes")
    assert all(set(dataset.y[fold.validation]) == {0, 1, 2} for fold in dataset.folds)


def test_pages_are_marked_until_the_full_results_replace_them(full_audit_gate):
    app = AppDriver(make_signal_frame(2000))
    for page in ("Findings", "Models", "Overfitting", "OOB vs CV", "Importance", "Threshold", "Explain", "Tuning"):
        assert MARK in show_provisional_page(app, page).text
        assert "fa-headline" in app.text
        assert not list_download_keys(app)
    assert not app.workspace.audit.record.results
    full_audit_gate.set()
    assert "Provisional" not in app.visit_page("Findings").text
    assert f"{app.workspace.audit.findings().score.mean:.2f}"[:3] in app.text
    assert "Provisional" not in app.visit_page("Models").text
    assert list_download_keys(app)


def test_threshold_rule_chosen_on_the_sample_applies_to_the_full_audit(full_audit_gate):
    app = show_provisional_page(AppDriver(make_signal_frame(2000)), "Threshold")
    app.get_control("Choose by").set_value("manual").run()
    assert app.workspace.runner.provisional.audit.review.rule.kind == "manual"
    assert app.workspace.audit.review.rule.kind == "manual"


def test_cancel_during_the_provisional_audit_stops_the_full_one(full_audit_gate):
    runner = BackgroundRunner(make_audit(make_signal_frame(2000)))
    runner.start_audit()
    assert runner.is_busy
    runner.cancel_audit()
    full_audit_gate.set()
    runner._submit_after_provisional(runner.provisional)
    assert not runner.is_busy and not runner.jobs


def test_command_prints_the_provisional_verdict_on_stderr_only(tmp_path, capsys):
    make_signal_frame(2000).to_csv(path := tmp_path / "t.csv", index=False)
    assert main(["run", str(path), "--target", "y", "--trees", "10", "--only", "findings"]) == 0
    output = capsys.readouterr()
    assert f"{MARK}: " in output.err and "ROC AUC" in output.err
    assert "Provisional" not in output.out


def test_cancelled_audit_shows_no_heading_without_its_table(full_audit_gate):
    app = show_provisional_page(AppDriver(make_signal_frame(2000)), "Models")
    app.workspace.runner.cancel_audit()
    app.app_test.switch_page(get_page_script_path("Findings")).run()
    assert MARK in app.text and "fa-headline" in app.text
    assert "Which columns carry the score?" not in [heading.value for heading in app.app_test.subheader]


def test_fix_applied_on_the_sample_is_confirmed(full_audit_gate):
    frame = make_signal_frame(2000)
    frame.insert(0, "refund", frame["y"])
    app = show_provisional_page(AppDriver(frame), "Findings")
    app.get_button("Leave it out").click().run()
    assert "Applied: Leave it out" in show_provisional_page(app, "Findings").text


def test_provisional_threshold_page_does_not_deny_the_test_set(full_audit_gate):
    app = show_provisional_page(AppDriver(make_signal_frame(2000)), "Threshold")
    assert MARK in app.text and "before you quote any number" in app.text
    assert "no test set" not in app.text
