import numpy as np
import pytest

from benchmarks import fault_injection, faults
from diagnostics.checks import mdi_bias, overfit
from diagnostics.checks.registry import CHECK_TITLES
from diagnostics.checks.verdict import CheckStatus
from diagnostics.config.settings import Settings
from diagnostics.views.findings import build_finding_cards, describe_lapsed_acceptances
from diagnostics.views.verdict import format_verdict
from tests.checks.helpers import get_verdict_text
from tests.helpers import REPOSITORY_ROOT, get_findings_by_code, make_audit, make_signal_frame


def test_leak_identifier_and_duplicates_are_all_reported():
    frame = fault_injection.inject_duplicate_rows(make_signal_frame(), np.random.default_rng(0), 0.3)
    result = make_audit(frame.assign(leak=frame["y"]), "y").findings()
    assert {"target-leak", "identifier", "duplicate-rows"} <= {finding.code for finding in result.findings}
    assert result.findings[0].columns == ("leak",)
    assert result.honest_score < 0.9 < result.score.mean
    assert "with “leak”" in format_verdict(result, Settings("y"))


@pytest.mark.parametrize("name", ["churn", "wine", "diabetes", "regions", "one strong cause", "skewed with gaps"])
def test_clean_tables_have_no_critical_finding(name):
    assert faults.find_false_positives(name, 1) == []


def test_scoring_only_fit_matches_the_full_cross_validation():
    context = make_audit(make_signal_frame(), "y").context
    fold_scores = context.get_fold_scores()["roc_auc"]
    assert [key[0] for key in context.fits.jobs.get_results()] == ["scores"]
    np.testing.assert_allclose(fold_scores, context.start_cv().result().scores["roc_auc"])


def test_failing_check_has_error_status_and_marks_the_verdict_incomplete(monkeypatch):
    monkeypatch.setattr(overfit, "run_check", lambda context: 1 / 0)
    audit = make_audit(make_signal_frame())
    assert [check.code for check in audit.findings().checks if check.status == CheckStatus.ERROR] == ["overfit"]
    assert "Do not quote it yet: the audit is incomplete" in get_verdict_text(audit)


def test_every_check_is_documented():
    documentation = (REPOSITORY_ROOT / "docs/checks.md").read_text()
    assert [code for code in CHECK_TITLES if f"## {code}\n" not in documentation] == []


def get_acceptance_reasons(audit):
    """Return the acceptance reason of each accepted finding, by finding key."""
    cards = build_finding_cards(audit.findings(), audit.review.accepted, audit.settings.target)
    return {card.finding.key: card.acceptance_reason for card in cards if card.acceptance_reason}


def get_lapsed_acceptance_text(audit):
    return " ".join(
        describe_lapsed_acceptances(audit.findings(), audit.review.accepted, audit.settings.target).values()
    )


def test_acceptance_applies_only_to_its_finding_and_target():
    frame = make_signal_frame().assign(key=range(600), other=lambda rows: (rows["c"] > 0).astype(int))
    audit = make_audit(frame, "y", trees=40)
    finding = next(finding for finding in audit.findings().findings if finding.code == "identifier")
    audit.accept(finding, "Known.")
    assert get_acceptance_reasons(audit.with_settings(trees=50)) == {finding.key: "Known."}
    other_target_audit = audit.with_settings(target="other")
    assert get_acceptance_reasons(other_target_audit) == {}
    assert "given for the target “y”" in get_lapsed_acceptance_text(other_target_audit)
    assert get_acceptance_reasons(other_target_audit.with_settings(target="y")) == {finding.key: "Known."}
    audit.accept(finding, " ")
    assert audit.review.accepted == ()


def test_acceptance_lapses_when_its_finding_becomes_critical_or_disappears():
    audit = make_audit(
        fault_injection.inject_duplicate_rows(make_signal_frame(), np.random.default_rng(0), 0.5), "y", trees=8
    )
    audit.accept(next(finding for finding in audit.findings().findings if finding.code == "duplicate-rows"), "Known.")
    audit.accept(next(finding for finding in audit.findings().findings if finding.code == "too-few-trees"), "Slow.")
    shuffled_audit, larger_audit = audit.with_settings(split="random"), audit.with_settings(trees=200)
    assert get_findings_by_code(shuffled_audit)["duplicate-rows"].severity == "critical"
    assert list(get_acceptance_reasons(shuffled_audit).values()) == ["Slow."]
    assert "now critical. Its reason was “Known.”" in get_lapsed_acceptance_text(shuffled_audit)
    assert "too-few-trees" not in get_findings_by_code(larger_audit)
    assert list(get_acceptance_reasons(larger_audit).values()) == ["Known."]
    assert "no longer raised. Its reason was “Slow.”" in get_lapsed_acceptance_text(larger_audit)


def test_two_findings_of_one_check_are_accepted_independently():
    audit = make_audit(make_signal_frame().assign(y=lambda frame: (frame["a"] > 0).astype(int)), known=["a"])
    linear, tree = (finding for finding in audit.findings().findings if finding.code == "simpler-model-ties")
    audit.accept(linear, "Not allowed here.")
    assert list(get_acceptance_reasons(audit)) == [linear.key] != [tree.key]


def test_verdict_is_published_before_the_importance_checks_run(monkeypatch):
    audit, published_results = make_audit(make_signal_frame()), []

    def record_partial_result(context):
        published_results.append(audit.runner.start_request(audit.runner.build_request("findings")).partial_result)
        return []

    monkeypatch.setattr(mdi_bias, "run_check", record_partial_result)
    final = audit.findings()
    assert published_results[0].has_verdict
    assert format_verdict(published_results[0], audit.settings) == format_verdict(final, audit.settings)
