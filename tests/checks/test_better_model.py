import numpy as np
import pytest

from diagnostics import Audit
from diagnostics.analyses.alternatives import Alternative, Candidate
from diagnostics.analyses.uncertainty import ComparisonOutcome, ScoreDifference
from diagnostics.checks import better_model
from diagnostics.checks.finding import FindingSubject
from tests.checks.helpers import get_verdict_text
from tests.helpers import get_findings_by_code, make_audit, make_signal_frame


def test_findings_and_models_offer_one_remedy_that_delivers_its_score():
    audit = make_audit(make_signal_frame(2000, is_regression=True))
    findings = get_findings_by_code(audit)
    remedy = findings["better-model"].remedy
    assert remedy == audit.runner.build_view(audit.runner.build_request("models")).action
    assert FindingSubject.LINEAR_MODEL not in [finding.subject for finding in findings.values()]
    switched = Audit.from_table(audit.table, audit.with_settings(**remedy.changes).settings)
    assert switched.settings.model == "linear"
    assert switched.findings().score.mean == pytest.approx(audit.models().recommended_alternative.score)
    assert "better-model" not in get_findings_by_code(switched)


def test_default_settings_are_recommended_over_harmful_ones():
    frame = make_signal_frame(1500, is_regression=True)
    frame = frame.assign(y=np.sin(2 * frame["a"]) + frame["b"] * frame["c"])
    audit = make_audit(frame, model="extra-trees", max_depth=2)
    (finding,) = better_model.run_check(audit.context)
    assert (finding.remedy.changes["model"], finding.remedy.changes["max_depth"]) == ("extra-trees", None)
    view = audit.runner.build_view(audit.runner.build_request("models"))
    name = "Extra-Trees with its default settings"
    assert view.headline.startswith(name)
    assert view.tables[0].frame.set_index("Model").loc[name, "It is"] == "better"
    assert "default settings" in str(view.charts[0][1].spec)


def test_one_failing_model_is_not_reported_as_no_signal():
    frame = make_signal_frame(1500, is_regression=True)
    audit = make_audit(frame.assign(y=frame["a"] * frame["b"]), model="linear")
    findings = get_findings_by_code(audit)
    assert "no-signal" not in findings and findings["better-model"].subject == FindingSubject.SIGNAL_ELSEWHERE
    assert "the table has signal, and another model finds it" in get_verdict_text(audit)


def test_no_model_is_recommended_and_importance_advice_folds_away_on_noise():
    audit = make_audit(make_signal_frame(is_regression=True).drop(columns=["a", "b"]))
    assert audit.models().get_difference("linear").is_material  # the forest fits noise
    assert list(get_findings_by_code(audit).keys() & {"no-signal", "better-model", "mdi-bias"}) == ["no-signal"]
    models_view, importance_view = (
        audit.runner.build_view(audit.runner.build_request(name)) for name in ("models", "importance")
    )
    assert models_view.action is None and "may be noise" in importance_view.headline


def test_challenger_that_uses_a_leak_is_not_recommended_over_a_score_column():
    frame = make_signal_frame()
    audit = make_audit(frame.assign(score=frame["a"], leak=frame["y"]), "y", model_scores=["score"])
    assert get_findings_by_code(audit).keys() & {"target-leak", "better-model"} == {"target-leak"}


@pytest.mark.parametrize(("low", "expected"), [(0.001, "though perhaps by little"), (0.02, "clearly beats")])
def test_win_is_called_clear_only_if_its_interval_is_beyond_the_margin(low, expected):
    difference = ScoreDifference(0.05, low, 0.1 - low, 0.01, ComparisonOutcome.BETTER)
    assert expected in better_model._describe_advantage(Alternative(Candidate("linear"), 0.7, difference, True))
