"""Comparisons whose outcomes or predictions are of an unusual kind."""

from types import SimpleNamespace

import numpy as np

import diagnostics
from benchmarks.decisions import simulate_classes
from diagnostics.analyses.changes.target import EstimatePair, TargetChange
from diagnostics.analyses.uncertainty import Estimate
from diagnostics.checks.changes.target import check_calibration_drift
from diagnostics.core.runner import AnalysisRunner
from diagnostics.views.changes import build_changes_view
from tests.analyses.loans import list_change_codes
from tests.helpers import make_audit, make_signal_frame


def add_predicted_labels(frame, accuracy):
    rng = np.random.default_rng(0)
    return frame.assign(guess=frame["y"].where(rng.random(len(frame)) < accuracy, rng.permutation(frame["y"])))


def test_predicted_labels_of_many_classes_are_compared():
    audit = make_audit(add_predicted_labels(simulate_classes(3000, 0, 3), 0.8), "y", model_scores="guess")
    assert diagnostics.compare(audit, add_predicted_labels(simulate_classes(3000, 1, 3), 0.8)).answer == "holds"
    degraded = diagnostics.compare(audit, add_predicted_labels(simulate_classes(3000, 1, 3), 0.4))
    assert "score-fell" in list_change_codes(degraded)


def test_routing_rule_is_checked_on_new_rows():
    audit, new_rows = make_audit(simulate_classes(2000, 0, 4), trees=40), simulate_classes(2000, 1, 4)
    audit.threshold(min_accuracy=0.8)
    assert "promise-broken" not in list_change_codes(diagnostics.compare(audit, new_rows))
    changes = diagnostics.compare(audit, new_rows.assign(y=add_predicted_labels(new_rows, 0.5)["guess"]))
    assert any("routed rows' accuracy" in finding.message for finding in changes.findings)
    view = build_changes_view(changes)
    assert "Accuracy on covered rows" in [metric.label for metric in view.key_metrics]
    assert f"Recall (“{changes.rows.label}”)" in list(view.tables[0].frame["Measure"])


def test_constant_regression_target_is_an_issue():
    audit = make_audit(make_signal_frame(300, is_regression=True))
    changes = diagnostics.compare(audit, make_signal_frame(300, seed=1, is_regression=True).assign(y=0.0))
    assert list_change_codes(changes) == ["changed-outcomes"]
    assert "“y” is 0 in all 300 new rows" in changes.message


def test_inconclusive_comparison_names_the_smaller_side():
    small_audit, large_audit = (make_audit(make_signal_frame(size), model="linear") for size in (150, 3000))
    assert "audited score is too imprecise" in diagnostics.compare(small_audit, make_signal_frame(3000, 1)).message
    messages = [diagnostics.compare(large_audit, make_signal_frame(60, seed)).message for seed in range(1, 6)]
    assert any("outcomes are too few" in message for message in messages)
    assert not any("too imprecise" in message for message in messages)


def test_comparison_report_has_the_refit_caution(monkeypatch, tmp_path):
    monkeypatch.setattr(AnalysisRunner, "get_refit_caution", lambda _: "The refits differ.")
    monkeypatch.setattr(AnalysisRunner, "list_refit_cautions", lambda _: [])
    changes = diagnostics.compare(make_audit(make_signal_frame(300)), make_signal_frame(300, seed=1))
    diagnostics.write_report(changes, path := tmp_path / "changes.html")
    assert "The refits differ." in path.read_text()


def test_calibration_drift_names_its_class():
    rate, overshoot, no_bias = Estimate(0.06, 0.05, 0.07), Estimate(0.1, 0.09, 0.11), Estimate(0, -0.01, 0.01)
    outcomes = SimpleNamespace(
        target_change=TargetChange("taxi", EstimatePair(rate, rate), 1, 1),
        prediction_bias=EstimatePair(no_bias, overshoot),
    )
    (finding,) = check_calibration_drift(outcomes, is_explained=False)
    assert finding.summary == "The model predicts “taxi” at 16% on average, and the outcomes give 6%"
