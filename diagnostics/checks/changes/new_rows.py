"""Comparison of an audit with new rows: whether the model's result still holds, and what has changed."""

from dataclasses import replace

from diagnostics.analyses.changes.outcomes import OutcomeChanges
from diagnostics.analyses.changes.rows import PredictionDrift, RowChanges, compute_row_changes
from diagnostics.analyses.changes.target import MIN_MATERIAL_TARGET_CHANGE, EstimatePair
from diagnostics.analyses.changes.weighting import select_comparison_metric
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.refit_mismatch import has_refit_mismatch
from diagnostics.checks import refit_mismatch
from diagnostics.checks.changes import (
    CANNOT_SCORE_CODE,
    CHANGE_TITLES,
    CHANGED_OUTCOMES_CODE,
    CHANGED_PREDICTIONS_CODE,
    ChangeAnswer,
    ChangeReport,
    build_change_finding,
    sort_by_severity,
)
from diagnostics.checks.changes.conclusion import build_conclusion
from diagnostics.checks.changes.inputs import check_input_changes
from diagnostics.checks.changes.score_drop import check_score_drop, is_score_maintained
from diagnostics.checks.changes.target import check_base_rate, check_calibration_drift
from diagnostics.checks.finding import Finding, FindingSubject, Severity
from diagnostics.checks.holdout_disagreement import (
    describe_coverage_violation,
    describe_routing_violation,
    describe_rule_violation,
)
from diagnostics.config.pages import Page
from diagnostics.config.settings import ThresholdRule
from diagnostics.data.second_file import NewRows
from diagnostics.formatting import format_count, format_names, format_number, format_percent
from diagnostics.metrics import METRICS

# The conventional population stability index (PSI) of a major shift.
_MAJOR_SHIFT_PSI = 0.25
# The significance level of a shift in the predictions. A judgement.
_MAX_SHIFT_P_VALUE = 0.001
# A larger increase in the fraction of rows with a missing score is a warning. A judgement.
_MAX_UNSCORED_FRACTION_INCREASE = 0.05
# The flagged fraction must change by this much, and by this much of min(fraction, 1 - fraction). Judgements.
_MIN_FLAG_RATE_CHANGE = 0.01
_MIN_RELATIVE_FLAG_RATE_CHANGE = 1.2 * MIN_MATERIAL_TARGET_CHANGE


def compare_with_new_rows(
    context: AnalysisContext, new: NewRows, rule: ThresholdRule, level: float, opened: bool
) -> ChangeReport:
    """Report how the inputs, predictions, outcomes and score of the `new` rows differ from the audited rows.

    `level` is the coverage level of prediction intervals, and `opened` is whether the test set is open.
    """
    changes = compute_row_changes(context, new, rule, level, opened)
    if has_refit_mismatch(context):
        answer, message = ChangeAnswer.INCONCLUSIVE, _describe_refit_mismatch(changes)
        changes = replace(changes, outcomes=None, prediction_drift=None)
        findings = sort_by_severity([*refit_mismatch.run_check(context), *_check_row_changes(context, changes)])
    else:
        findings = sort_by_severity(_check_row_changes(context, changes))
        answer, message = build_conclusion(context, changes, findings)
    reference_name, metric = context.dataset.table.name, select_comparison_metric(context)
    return ChangeReport(answer, message, findings, reference_name, new.name, metric.name, rows=changes)


def _describe_refit_mismatch(changes: RowChanges) -> str:
    """Explain that no comparison is possible, and give the fitted model's score on the new rows if they are labeled.

    The audited scores and predictions come from refits, so the fitted model has no reference values.
    """
    message = "It cannot be told, because the audit's refits do not reproduce your fitted model."
    if not changes.outcomes:
        return message
    evaluation = changes.outcomes.evaluation
    score = evaluation.scores[0]
    return (
        f"{message} On {format_count(evaluation.row_count, 'new row')}, the fitted model alone has "
        f"{METRICS[score.metric].label} {format_number(score.test.mean)}."
    )


def _check_row_changes(context: AnalysisContext, changes: RowChanges) -> list[Finding]:
    """Run every check on the new rows, and return the unsorted findings.

    Calibration and prediction drift are checked last, because they are only notes if another finding explains them.
    """
    outcomes = changes.outcomes
    drop_findings = check_score_drop(context, changes.columns, outcomes) if outcomes else []
    is_drop_critical = drop_findings and drop_findings[0].severity == Severity.CRITICAL
    cause_columns = drop_findings[0].columns if is_drop_critical else ()
    is_maintained = bool(outcomes and is_score_maintained(context, outcomes))
    findings = check_input_changes(context, changes.columns, is_maintained, cause_columns)
    if changes.failure_message:
        next_step = "Fix the new rows, and compare again."
        message, summary = changes.failure_message, changes.failure_summary or CHANGE_TITLES[CANNOT_SCORE_CODE]
        findings.append(
            Finding(CANNOT_SCORE_CODE, Severity.CRITICAL, (), message, next_step, Page.CHANGES, summary=summary)
        )
    if changes.outcome_issue:
        columns, summary = (context.settings.target,), changes.outcome_issue
        next_step = "Find out how the outcome is recorded now, and whether these rows have had time to show it."
        severity = Severity.WARNING if outcomes else Severity.CRITICAL
        findings.append(build_change_finding(CHANGED_OUTCOMES_CODE, severity, columns, summary, next_step))
    findings += _check_missing_scores(context, changes)
    if outcomes:
        is_level_shift = any(finding.subject == FindingSubject.LEVEL_SHIFT for finding in drop_findings)
        base_rate_findings = check_base_rate(changes, outcomes, causes_score_drop=is_level_shift)
        if any(finding.code == CHANGED_OUTCOMES_CODE for finding in drop_findings):
            base_rate_findings = [finding.cap_severity(Severity.NOTE) for finding in base_rate_findings]
        findings += [*drop_findings, *_check_bound_violation(outcomes), *base_rate_findings]
        findings += check_calibration_drift(outcomes, is_explained=_has_warning_or_critical(findings))
    if drift := changes.prediction_drift:
        findings += _check_prediction_drift(drift, is_explained=_has_warning_or_critical(findings))
    if changes.added_columns:
        summary = f"The new rows have {format_names(changes.added_columns)}, which the audited table did not"
        next_step = "The model does not use them."
        findings.append(build_change_finding("new-columns", Severity.NOTE, changes.added_columns, summary, next_step))
    return findings


def _has_warning_or_critical(findings: list[Finding]) -> bool:
    return any(finding.severity != Severity.NOTE for finding in findings)


def _check_missing_scores(context: AnalysisContext, changes: RowChanges) -> list[Finding]:
    """Return a finding if new rows lack a model score: a warning if clearly more do than in the audited table."""
    if not changes.unscored_row_count:
        return []
    current_fraction = changes.unscored_row_count / (changes.row_count - changes.seen_row_count)
    reference_fraction = context.dataset.table.frame[context.get_model().required_columns].isna().any(axis=1).mean()
    summary = (
        f"The model's scores are missing in {format_percent(current_fraction)} of the new rows, "
        f"against {format_percent(reference_fraction)} before"
    )
    next_step = "Find out which rows go unscored: the rest may not stand for them."
    has_increased = current_fraction - reference_fraction > _MAX_UNSCORED_FRACTION_INCREASE
    severity = Severity.WARNING if has_increased else Severity.NOTE
    return [build_change_finding(CANNOT_SCORE_CODE, severity, (), summary, next_step, "Those are left out.")]


def _check_bound_violation(outcomes: OutcomeChanges) -> list[Finding]:
    """Return a critical finding if the new rows violate the threshold rule, routing rule or interval coverage."""
    rows_label = "the new rows"
    if outcomes.threshold:
        routing_summary = outcomes.routing and describe_routing_violation(outcomes.routing, rows_label)
        summary = routing_summary or describe_rule_violation(outcomes.threshold, rows_label)
    elif outcomes.residuals:
        summary = describe_coverage_violation(outcomes.residuals, rows_label)
    else:
        return []
    next_step = "Check the inputs, and set it anew on recent rows before you rely on it."
    return [build_change_finding("promise-broken", Severity.CRITICAL, (), summary, next_step)] if summary else []


def _has_flag_rate_changed(flag_rate: EstimatePair) -> bool:
    """Return whether the fraction of rows predicted positive changed both significantly and materially."""
    minority_fraction = min(flag_rate.reference.mean, 1 - flag_rate.reference.mean)
    min_change = max(_MIN_FLAG_RATE_CHANGE, _MIN_RELATIVE_FLAG_RATE_CHANGE * minority_fraction)
    return flag_rate.is_significant and abs(flag_rate.change) >= min_change


def _check_prediction_drift(drift: PredictionDrift, is_explained: bool) -> list[Finding]:
    """Return a finding if the flagged fraction or the distribution of predictions changed.

    It is only a note if `is_explained`, which means that another finding accounts for the change.
    """
    flag_rates = (drift.flagged, drift.flagged_by_folds)
    has_flag_rate_changed = all(rate is not None and _has_flag_rate_changed(rate) for rate in flag_rates)
    has_distribution_changed = drift.psi > _MAJOR_SHIFT_PSI and drift.p_value < _MAX_SHIFT_P_VALUE
    if not (has_flag_rate_changed or has_distribution_changed):
        return []
    psi_text = f"The predictions have a PSI of {drift.psi:.2f} against the audited ones"
    summary, details = psi_text, ""
    if drift.flagged:
        details = f"{psi_text}."
        summary = (
            f"The model flags {format_percent(drift.flagged.current.mean)} of the new rows, "
            f"against {format_percent(drift.flagged.reference.mean)} before"
        )
    next_step = (
        "See the findings above."
        if is_explained
        else "Find out whether those volumes are real: no change in one input is seen to move them."
    )
    is_warning = not is_explained and (has_flag_rate_changed or drift.mean.is_significant)
    severity = Severity.WARNING if is_warning else Severity.NOTE
    return [build_change_finding(CHANGED_PREDICTIONS_CODE, severity, (), summary, next_step, details)]
