"""The verdict sentence: the prediction task, the score to report, and how it compares with the baseline."""

import math

from diagnostics.analyses.baseline import BaselineComparison
from diagnostics.analyses.score_estimates import SCORE_BASIS_PHRASES, ScoreBasis
from diagnostics.analyses.uncertainty import ComparisonOutcome
from diagnostics.checks import holdout_disagreement
from diagnostics.checks.finding import Finding, FindingSubject, Severity
from diagnostics.checks.verdict import Findings
from diagnostics.config.settings import Settings, format_model_with_article
from diagnostics.formatting import (
    capitalize_first,
    format_count,
    format_exact_number,
    format_list,
    format_number,
    format_percent,
    format_short_names,
)
from diagnostics.metrics import DEVIANCE_POWERS, METRICS
from diagnostics.views.holdout_evaluation import format_estimate

# (minimum skill, how the model predicts, how it compares). Skill is 0 at the baseline and 1 at a perfect score. The
# minimums are a judgement.
_SKILL_PHRASES = (
    (0.5, " well", "far better than"),
    (0.3, " moderately well", "clearly better than"),
    (0.15, " weakly", "clearly better than"),
    (0, " weakly", "only a little better than"),
)


def format_verdict(result: Findings, settings: Settings) -> str:
    """Return the audit's verdict: the model and its task, the score, and what that score is conditional on."""
    group_clause = (
        f" for values of {format_short_names(settings.same_subjects)} that it has seen"
        if settings.same_subjects
        else ""
    )
    weight_clause = f", weighted by {format_short_names([settings.weight])}" if settings.weight else ""
    model = capitalize_first(format_model_with_article(result.model))
    task = f"predicts {_describe_prediction_target(settings)}"
    if objection := _format_objection(result):
        return f"{model} {task}{group_clause}{weight_clause}: {objection}{_describe_accuracy(result)}"
    adverb, score = _format_plain_score(result)
    sentences = (
        f"{model} {task}{adverb}{group_clause}{weight_clause}: {score}.{_describe_accuracy(result)}",
        _describe_assumption(result, settings),
        _describe_test_agreement(result),
        _describe_warnings(result),
    )
    return " ".join(filter(None, sentences))


def get_quotable_accuracy(result: Findings) -> BaselineComparison | None:
    """Return the accuracy of a multiclass model, unless the score that the verdict quotes is another model's."""
    has_uncorrected_caveat = list_findings_with_caveats(result) and result.corrected_score is None
    is_other_model = (
        has_uncorrected_caveat
        or get_conditional_finding(result)
        or result.has_refit_mismatch
        or result.has_test_shortfall
    )
    return None if is_other_model else result.accuracy


def _describe_accuracy(result: Findings) -> str:
    """Return a sentence, with a leading space, that sets a multiclass model's accuracy beside the baseline's."""
    if not (accuracy := get_quotable_accuracy(result)):
        return ""
    subject = "Accuracy is then" if result.corrected_score is not None else "Accuracy is"
    scores = f"{format_percent(accuracy.model_score)}, against {format_percent(accuracy.score)}"
    return f" {subject} {scores} for always predicting the commonest class."


def _describe_prediction_target(settings: Settings) -> str:
    """Return the target's name, or a "whether ..." clause if the settings binarize the target."""
    target = format_short_names([settings.target])
    if settings.exposure:
        return f"{target} per unit of {format_short_names([settings.exposure])}"
    if settings.event:
        return f"whether {target} is {format_list((format_short_names([label]) for label in settings.event), 3, 'or')}"
    for direction, threshold in (("above", settings.event_above), ("below", settings.event_below)):
        if threshold is not None:
            return f"whether {target} is {direction} {format_exact_number(threshold)}"
    return target


def list_findings_with_caveats(result: Findings) -> list[Finding]:
    """Return the primary findings that put the cross-validated score in doubt."""
    candidates = [
        finding for finding in result.primary_findings if finding.caveat or finding.severity == Severity.CRITICAL
    ]
    return [finding for finding in candidates if finding.code != holdout_disagreement.CODE]


def get_open_question(result: Findings) -> Finding | None:
    """Return the question about the dominant columns, unless it is answered."""
    return result.question if result.question and not result.question.is_answered else None


def get_conditional_finding(result: Findings) -> Finding | None:
    """Return the finding with a conditional caveat, for which the verdict reports both scores, or None.

    Among several critical findings, return the one with the highest `cost.skill_with`. It was measured first, so
    that score has only the unconditional issues fixed.
    """
    findings = list_findings_with_caveats(result)
    candidates = [finding for finding in findings if finding.severity == Severity.CRITICAL] or findings[:1]
    skills = {
        finding.cost.skill_with: finding
        for finding in candidates
        if finding.cost and finding.caveat and finding.caveat.is_conditional
    }
    return skills[max(skills)] if skills else None


def _format_objection(result: Findings) -> str:
    """Return the verdict's sentences if an issue qualifies the score, starting with the most severe, or else ""."""
    metric = METRICS[result.metric]
    if result.has_refit_mismatch:
        return _describe_refit_mismatch(result)
    if finding := result.unmeasured_finding:
        return f"there is no score to quote. {finding.message} {finding.next_step}"
    if findings := list_findings_with_caveats(result):
        return f"{_describe_inflated_score(result, findings)} {_describe_assumed_columns(result)}".strip()
    if result.has_test_shortfall:
        audit_score = f"{format_number(result.score.mean)} {SCORE_BASIS_PHRASES[result.score_basis]}"
        scores = f"{audit_score} but {format_number(result.honest_score)} on the test set"
        advice = _format_score_advice(result, result.honest_score)
        return f"{metric.label} is {scores}. The test set disagrees: {advice}."
    if objection := _describe_usage_objection(result):
        score = f"{format_estimate(result.score)}{_format_baseline_comparison(result, result.score.mean)}"
        return f"{metric.label} is {score}. {objection}"
    return ""


def _format_plain_score(result: Findings) -> tuple[str, str]:
    """Return an adverb, with a leading space, and the score beside the baseline's, for a model that beats that."""
    metric, baseline = METRICS[result.metric], result.baseline
    assert baseline
    score = f"{metric.label} {format_estimate(result.score)}"
    if metric.name in DEVIANCE_POWERS:
        return "", score + _format_baseline_comparison(result, result.score.mean)
    adverb, _ = _get_skill_phrases(result, result.score.mean)
    if get_open_question(result):
        adverb = ""
    return adverb, f"{score}, where the baseline scores {format_number(baseline.score)}"


def _get_skill_phrases(result: Findings, score: float) -> tuple[str, str]:
    """Return the adverb and the comparison of `_SKILL_PHRASES` for `score`, which beats the baseline."""
    metric = METRICS[result.metric]
    assert result.baseline
    perfect_score = metric.bounds[1] if metric.sign > 0 else metric.bounds[0]
    gain, max_gain = abs(score - result.baseline.score), abs(perfect_score - result.baseline.score)
    return next(
        (adverb, comparison) for min_skill, adverb, comparison in _SKILL_PHRASES if gain >= min_skill * max_gain
    )


def _describe_assumption(result: Findings, settings: Settings) -> str:
    """Return the sentence on what the score assumes, which no table can show."""
    if result.score_basis != ScoreBasis.CROSS_VALIDATION:
        return "" if settings.scores_held_out else "That holds only if the model had not seen these rows."
    subject = "its other columns are" if settings.known else "every column is"
    return _describe_assumed_columns(result) or f"That assumes {subject} known at prediction time."


def _describe_assumed_columns(result: Findings) -> str:
    """Return a sentence that names the columns that carry the score, and asks about them if they look like leaks."""
    if (question := get_open_question(result)) and question.cost:
        pronoun, subject = ("it", "it is") if len(question.columns) == 1 else ("them", "they are")
        return (
            f"Much of it comes from {format_short_names(question.columns, 3)}: without {pronoun} the score is "
            f"{format_number(question.cost.without_fault)}. Check that {subject} known at prediction time."
        )
    leading_finding = get_conditional_finding(result)
    named_columns = leading_finding.columns if leading_finding else ()
    if not (columns := [name for name in result.assumed_columns if name not in named_columns]):
        return ""
    verb = "is" if len(columns) == 1 else "are"
    opening = "That also assumes" if named_columns else "That assumes"
    return f"{opening} {format_short_names(columns, 3)} {verb} known at prediction time."


def _describe_warnings(result: Findings) -> str:
    count = sum(finding.severity == Severity.WARNING for finding in result.primary_findings)
    return f"There {'is' if count == 1 else 'are'} {format_count(count, 'warning')} to read." if count else ""


def _describe_refit_mismatch(result: Findings) -> str:
    """Return the verdict's main clause for a fitted user model that refits do not reproduce.

    The fitted model scores only the test file, so no other score is reported.
    """
    mismatch, *other_findings = result.critical_findings
    fails_on_table = mismatch.subject == FindingSubject.FAILS_ON_TABLE
    next_step = "Audit a Pipeline that holds every step, or a column of its scores."
    if not (result.holdout_evaluation and result.has_test_file):
        if result.has_test_file and not fails_on_table:
            next_step = "Evaluate on the test set, which it scores itself."
        return f"there is no score to quote yet, because refits do not reproduce the fitted model. {next_step}"
    test_score = format_estimate(result.holdout_evaluation.scores[0].test)
    score = f"{METRICS[result.metric].label} is {test_score} on the test file"
    if fails_on_table:
        return f"{score}, but it underperforms on its training rows, so the audit probably lacks a step. {next_step}"
    if result.is_test_seen_in_training or other_findings:
        return f"{score}. Do not quote it until the findings below are dealt with."
    return (
        f"{score}. Quote only that: refits do not reproduce the fitted model, so cross-validation does not describe it."
    )


def _describe_test_agreement(result: Findings) -> str:
    """Return a sentence with the test score, or an empty string if it is missing or contaminated."""
    score = result.holdout_evaluation.scores[0].test.mean if result.holdout_evaluation else math.nan
    if math.isnan(score) or result.is_test_seen_in_training or not result.is_test_clean:
        return ""
    return f"On the test set, {METRICS[result.metric].label} is {format_number(score)}."


def _describe_usage_objection(result: Findings) -> str | None:
    """Return the first reason not to rely on the model although its score is not inflated, or None."""
    if result.critical_findings:
        return f"The score holds, but the promise for new rows does not. {result.critical_findings[0].message}"
    if not result.is_complete:
        return "Do not quote it yet: the audit is incomplete, because a check could not run."
    if misread := [finding for finding in result.primary_findings if finding.subject == FindingSubject.MISREAD_SCORES]:
        return f"Do not quote it yet. {misread[0].next_step}"
    if result.has_no_signal:
        return "Do not use this model yet: it may have learned nothing."
    if any(finding.subject == FindingSubject.FOLLOWS_DRIFT for finding in result.primary_findings):
        return "That baseline knows each period's mean. The model follows the level, and may explain nothing else."
    if any(finding.subject == FindingSubject.SIGNAL_ELSEWHERE for finding in result.primary_findings):
        return "Do not use this model: the table has signal, and another model finds it."
    if not result.baseline:
        return "It was checked by an earlier release, which saw less: audit the table afresh before you quote it."
    if result.baseline.model_advantage.outcome != ComparisonOutcome.BETTER:
        return "The model has found some signal, but by this metric it is of no proven use."
    if any(finding.subject == FindingSubject.CAPPED_TARGET for finding in result.primary_findings):
        return "But the target looks capped, so that score says nothing of values above the cap."
    return None


def _describe_inflated_score(result: Findings, findings: list[Finding]) -> str:
    """Return the verdict's main clause with the apparent and the corrected score.

    The correction covers the critical `findings` if there are any, and otherwise the first, which costs the most.
    """
    first = findings[0]
    critical_count = sum(finding.severity == Severity.CRITICAL for finding in findings)
    if (conditional := get_conditional_finding(result)) and conditional.cost and conditional.caveat:
        caveat = conditional.caveat
        scores = conditional.cost.format_clause(caveat.with_issue_label, caveat.without_issue_label)
        fixed_count = sum(
            not (finding.caveat and finding.caveat.is_conditional) for finding in findings[:critical_count]
        )
        prefix = f"with {format_count(fixed_count, 'critical issue')} fixed, " if fixed_count else ""
        return f"{prefix}{scores}. {caveat.reason}"
    qualifier = " at best" if len(findings) > max(critical_count, 1) else ""
    if critical_count <= 1 and first.cost and first.caveat:
        scores = first.cost.format_clause(first.caveat.with_issue_label, first.caveat.without_issue_label)
        return f"{scores}. {first.caveat.reason} {_format_score_advice(result, first.cost.without_fault, qualifier)}."
    apparent = f"{METRICS[result.metric].label} is {format_number(result.score.mean)} as it stands"
    corrected = f"{format_number(result.honest_score)} with {format_count(critical_count, 'critical issue')} fixed"
    advice = _format_score_advice(result, result.honest_score, qualifier)
    return f"{apparent} and {corrected}. Do not trust the first: {advice}."


def _format_score_advice(result: Findings, score: float, qualifier: str = "") -> str:
    """Return a clause that tells the reader to report `score`, and compares it with the baseline."""
    return f"quote {format_number(score)}{qualifier}{_format_baseline_comparison(result, score)}"


def _format_baseline_comparison(result: Findings, score: float) -> str:
    """Return a clause, with a leading comma, that compares `score` with the baseline's. It is empty without one."""
    if not (baseline := result.baseline):
        return ""
    metric, advantage = METRICS[result.metric], baseline.model_advantage
    gain = metric.sign * (score - baseline.score)
    # The interval of `advantage` applies only to the score that it was computed for.
    has_interval = math.isclose(score - baseline.score, advantage.difference, abs_tol=1e-9)
    if gain <= 0:
        is_worse = advantage.outcome == ComparisonOutcome.WORSE if has_interval else -gain > advantage.margin
        relation = "worse than" if is_worse else "no better than"
    elif score != result.honest_score:  # only honest_score was tested against the baseline
        relation = "against"
    elif advantage.outcome == ComparisonOutcome.EQUIVALENT:
        relation = "practically the same as"
    elif advantage.outcome != ComparisonOutcome.BETTER:
        relation = "not shown to be better than"
    elif metric.name in DEVIANCE_POWERS:  # even a good model removes only a few percent
        removed = format_percent(round(gain / baseline.score, 3))
        return f", {removed} below the baseline's {format_number(baseline.score)}, a gain that is beyond chance"
    else:
        _, relation = _get_skill_phrases(result, score)
    return f", {relation} the baseline's {format_number(baseline.score)}"
