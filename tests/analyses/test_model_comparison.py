import pandas as pd

from tests.analyses.helpers import get_headline
from tests.helpers import make_audit, make_signal_frame


def test_repeated_cv_narrows_differences_without_changing_scores(monkeypatch):
    repeated = make_audit(make_signal_frame()).models()
    monkeypatch.setattr("diagnostics.analyses.model_comparison.get_cv_repeat_count", lambda rows: 1)
    single = make_audit(make_signal_frame()).models()
    pd.testing.assert_frame_equal(repeated.scores, single.scores)
    pd.testing.assert_frame_equal(repeated.folds, single.folds)
    widths = [
        (comparison.differences["high"] - comparison.differences["low"]).median() for comparison in (repeated, single)
    ]
    assert (repeated.repeat_count, widths[0] < widths[1]) == (3, True)


def test_headline_notes_that_only_the_audited_model_is_tuned():
    assert "only the random forest is tuned" in get_headline(
        make_audit(make_signal_frame(), min_samples_leaf=10), "models"
    )
    assert "tuned" not in get_headline(make_audit(make_signal_frame()), "models")


def test_charts_omit_the_decision_trees_outlying_log_loss():
    frame = make_signal_frame(is_regression=True)
    audit = make_audit(frame.assign(y=pd.qcut(frame["y"], 3, labels=list("pqr"))), trees=60, metric="log_loss")
    scores, depths = (
        audit.runner.build_view(audit.runner.build_request(name)).charts[0] for name in ("models", "depth")
    )
    assert "off the scale" in scores[0].title and "off this scale" in depths[1].title
    assert not any("Decision tree" in str(chart.spec) for chart in (*scores, *depths))
