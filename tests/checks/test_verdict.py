import numpy as np
import pandas as pd
import pytest

from benchmarks import fault_injection
from diagnostics.analyses.uncertainty import ComparisonOutcome
from diagnostics.checks.finding import FindingSubject
from diagnostics.core.derivation import copy_audit
from tests.checks.helpers import get_verdict_text, list_finding_codes, make_repeated_subjects_frame
from tests.helpers import get_findings_by_code, make_audit, make_signal_frame


@pytest.fixture(scope="module")
def clean_audit():
    return make_audit(make_signal_frame(), trees=100, known=["a", "b"])


def test_clean_verdict_states_target_score_and_baseline(clean_audit):
    result = clean_audit.findings()
    score = result.score.mean
    assert (result.honest_score, result.baseline.score) == (score, 0.5)
    assert result.baseline.model_advantage.outcome == ComparisonOutcome.BETTER
    verdict_text = get_verdict_text(clean_audit)
    assert verdict_text.startswith(f"The random forest predicts “y” well: ROC AUC {score:.3f} (")
    assert "where the baseline scores 0.500. That assumes its other columns are known" in verdict_text


def test_verdict_warns_if_main_metric_is_worse_than_the_baseline():
    audit = make_audit(make_signal_frame(), model="tree", metric="log_loss")
    assert audit.findings().baseline.model_advantage.outcome == ComparisonOutcome.WORSE
    assert "worse than the baseline's" in get_verdict_text(audit)
    assert "no proven use" in get_verdict_text(audit)


def test_drift_masked_by_a_leak_is_detected_and_combined_remedy_fixes_both():
    frame = fault_injection.inject_drift(make_signal_frame(1500, is_regression=True), np.random.default_rng(0), 1.0)
    audit = make_audit(frame.assign(leak=2 * frame["y"]), "y", max_features="all")
    result = audit.findings()
    assert set(list_finding_codes(audit, "critical")) == {"target-leak", "time-order"}
    assert "with 1 critical issue fixed, R² is" in get_verdict_text(audit)
    fixed_audit = audit.with_settings(**result.mend_all.changes)
    assert list_finding_codes(fixed_audit, "critical") == []
    assert result.honest_score == pytest.approx(fixed_audit.findings().score.mean, abs=0.15)


def test_simpler_model_finding_caused_by_a_leak_is_secondary():
    frame = make_signal_frame().assign(
        y=lambda rows: (rows["a"] * rows["b"] + rows["c"] * rows["d"] > 0).astype(int), leak=lambda rows: rows["y"]
    )
    ties = [finding for finding in make_audit(frame, "y").findings().findings if finding.code == "simpler-model-ties"]
    assert {(finding.follows, finding.severity, finding.remedy) for finding in ties} == {("target-leak", "note", None)}


def test_warning_with_negligible_cost_becomes_a_note():
    frame = make_signal_frame()
    audit = make_audit(frame.iloc[[*range(600), *range(9)]].reset_index(drop=True), split="random", trees=60)
    assert "duplicate-rows" in list_finding_codes(audit, "note")


def test_findings_do_not_depend_on_test_row_features():
    frame = make_signal_frame().assign(leak=lambda rows: rows["y"] + rows["c"] / 99)
    audit = make_audit(frame, "y")
    frame.loc[audit.dataset.test.index, ["a", "b", "c", "d", "leak"]] = 0.5
    assert make_audit(frame, "y").findings() == audit.findings()


def test_answered_finding_masked_by_a_leak_is_kept_and_qualifies_the_verdict():
    frame = make_repeated_subjects_frame()
    audit = make_audit(frame.assign(leak=frame["y"]), "y", same_subjects=["c"])
    assert [finding.code for finding in audit.findings().primary_findings if finding.is_answered] == [
        "repeated-subjects"
    ]
    assert "predicts “y” for values of “c” that it has seen:" in get_verdict_text(audit)


def test_verdict_mentions_a_capped_target():
    audit = make_audit(make_signal_frame(is_regression=True).assign(y=lambda rows: rows["y"].clip(upper=2)))
    assert get_findings_by_code(audit)["sentinel-values"].subject == FindingSubject.CAPPED_TARGET
    assert "looks capped" in get_verdict_text(audit)


def test_clean_verdict_states_the_test_score_once_opened(clean_audit):
    audit = copy_audit(clean_audit)
    audit.open_test()
    result = audit.findings()
    assert (result.has_test_shortfall, result.honest_score) == (False, result.score.mean)
    assert f"On the test set, ROC AUC is {result.test_score:.3f}" in get_verdict_text(audit)


def test_findings_repr_is_one_short_line():
    findings = make_audit(make_signal_frame()).findings()
    assert repr(findings).startswith(f"<Findings of forest: roc_auc {findings.honest_score:.3g}, findings [")


@pytest.mark.parametrize(("noise", "phrase"), [(0.3, "” well"), (2.2, "” moderately well"), (4.5, "” weakly")])
def test_verdict_grades_the_score(noise, phrase):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=4000)
    frame = pd.DataFrame({"a": signal, "b": rng.normal(size=4000), "y": signal + noise * rng.normal(size=4000) > 0})
    assert phrase in get_verdict_text(make_audit(frame, model="linear"))
