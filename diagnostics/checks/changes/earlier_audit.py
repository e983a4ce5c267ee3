"""Comparison of an audit with an earlier audit: the change in the score, and the status of each finding."""

from dataclasses import dataclass

from diagnostics.analyses.changes.audits import (
    IMPORTANCE_DIRECTION_LABELS,
    AuditChanges,
    ImportanceDirection,
    ScoreChange,
    compute_audit_changes,
)
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.uncertainty import ComparisonOutcome, ScoreDifference
from diagnostics.checks.acceptance import Acceptance
from diagnostics.checks.changes import (
    MAX_DROP_IN_MARGINS,
    SCORE_DROP_CODE,
    ChangeAnswer,
    ChangeReport,
    sort_by_severity,
)
from diagnostics.checks.changes.inputs import check_input_changes
from diagnostics.checks.changes.target import check_target_between_audits
from diagnostics.checks.finding import Finding, FindingSubject, Severity
from diagnostics.checks.holdout_disagreement import MATERIAL_MARGIN_MULTIPLIER
from diagnostics.checks.registry import CHECK_TITLES, compute_verdict
from diagnostics.checks.verdict import Findings
from diagnostics.config.pages import Page
from diagnostics.config.settings import ThresholdRule
from diagnostics.formatting import (
    capitalize_first,
    format_list,
    format_names,
    format_number,
    format_short_names,
    quote_name,
)
from diagnostics.metrics import METRICS

_STATUS_PREFIXES = {
    FindingSubject.NEW: "New",
    FindingSubject.FIXED: "Fixed. It was",
    FindingSubject.NO_LONGER_RAISED: "No longer raised. It was",
    FindingSubject.STILL_ACCEPTED: "Still accepted",
    FindingSubject.STILL_OPEN: "Still open",
}


@dataclass(frozen=True)
class ReviewedAudit:
    """An audit's analysis context, with the analyst's review decisions."""

    context: AnalysisContext
    rule: ThresholdRule
    interval_level: float
    is_test_open: bool
    acceptances: tuple[Acceptance, ...]

    @property
    def findings(self) -> Findings:
        return compute_verdict(self.context, self.rule, self.interval_level, self.is_test_open)


def compare_with_earlier_audit(_: AnalysisContext, reference: ReviewedAudit, current: ReviewedAudit) -> ChangeReport:
    """Report how the findings, score, target, inputs and feature importances changed from `reference` to `current`."""
    context = current.context
    changes = compute_audit_changes(reference.context, context, (reference.rule, current.rule))
    reference_findings = reference.findings
    is_inflation_fixed = (
        bool(reference_findings.critical_findings)
        and reference_findings.corrected_score is not None
        and not current.findings.critical_findings
    )
    input_findings = check_input_changes(reference.context, changes.columns) if changes.columns else []
    # The current model was fitted on the changed columns, so its score already shows their whole effect.
    input_findings = [finding.cap_severity(Severity.WARNING) for finding in input_findings]
    status_findings = _compare_finding_statuses(reference, current) if changes.score else []
    has_data_issues = bool(changes.columns and changes.columns.has_harmful_data_issue)
    score_findings = _check_score_change(changes.score, is_inflation_fixed, has_data_issues)
    target_findings = check_target_between_audits(context.settings.target, changes.target)
    importance_findings = _check_importance_changes(changes)
    findings = sort_by_severity(
        [*status_findings, *score_findings, *target_findings, *input_findings, *importance_findings]
    )

    reference_name, current_name = reference.context.dataset.table.name, context.dataset.table.name
    source = f"{'on' if context.dataset.score_columns else 'retrained on'} {quote_name(current_name)}"
    answer, message = _build_audit_conclusion(changes, findings, target_findings, is_inflation_fixed, source)
    metric_name = changes.score.metric if changes.score else context.metric.name
    return ChangeReport(answer, message, findings, reference_name, current_name, metric_name, audits=changes)


def _compare_finding_statuses(reference: ReviewedAudit, current: ReviewedAudit) -> list[Finding]:
    """Return both audits' findings, each labeled as new, still open, still accepted, fixed or no longer raised.

    Notes vary with the random seed, so they are included only if they were accepted.
    """
    reference_by_key = {finding.key: finding for finding in reference.findings.primary_findings}
    current_by_key = {finding.key: finding for finding in current.findings.primary_findings}
    target = current.context.settings.target
    acceptances = (*current.acceptances, *reference.acceptances)
    findings = []
    for key, finding in current_by_key.items():
        acceptance = next((candidate for candidate in acceptances if candidate.covers_finding(finding, target)), None)
        if acceptance:
            next_step = f"It was accepted because: {acceptance.reason}"
            findings.append(_build_status_finding(FindingSubject.STILL_ACCEPTED, finding, Severity.NOTE, next_step))
        elif finding.severity != Severity.NOTE:
            earlier = reference_by_key.get(key)
            is_new = earlier is None or earlier.severity not in (finding.severity, Severity.CRITICAL)
            status = FindingSubject.NEW if is_new else FindingSubject.STILL_OPEN
            severity = finding.severity if is_new else Severity.NOTE
            findings.append(_build_status_finding(status, finding, severity, finding.next_step))
    for key, finding in reference_by_key.items():
        is_resolved = key not in current_by_key or current_by_key[key].severity == Severity.NOTE
        if finding.severity != Severity.NOTE and is_resolved:
            findings.append(_build_resolved_finding(finding, reference.context, current.context))
    return findings


def _build_resolved_finding(finding: Finding, reference: AnalysisContext, current: AnalysisContext) -> Finding:
    """Return a note that an earlier `finding` is fixed, or is only no longer raised.

    A warning counts as fixed only if the settings changed or its columns were removed, because a warning near its
    threshold can disappear with different rows.
    """
    has_removed_columns = not set(finding.columns) <= set(current.dataset.table.column_names)
    was_addressed = has_removed_columns or reference.resolved_settings != current.resolved_settings
    if was_addressed or finding.severity == Severity.CRITICAL:
        return _build_status_finding(FindingSubject.FIXED, finding, Severity.NOTE, "It is no longer an issue.")
    next_step = "The settings are the same, so the data has changed, or it was near its limit."
    return _build_status_finding(FindingSubject.NO_LONGER_RAISED, finding, Severity.NOTE, next_step)


def _build_status_finding(status: FindingSubject, finding: Finding, severity: Severity, next_step: str) -> Finding:
    """Return a copy of `finding`, without its remedy, that has `status` as its subject and as its message's prefix."""
    message = f"{_STATUS_PREFIXES[status]}: {finding.message}"
    return Finding(
        finding.code, severity, finding.columns, message, next_step, finding.page, finding.cost, subject=status
    )


def _describe_audit_scores(score: ScoreChange) -> str:
    """Return a clause such as "ROC AUC is 0.810, against 0.850 before"."""
    current, reference = format_number(score.current.mean), format_number(score.reference.mean)
    return f"{METRICS[score.metric].label} is {current}, against {reference} before"


def _check_score_change(score: ScoreChange | None, is_inflation_fixed: bool, has_data_issues: bool) -> list[Finding]:
    """Return a finding if the score rose or fell materially between two audits.

    A drop is only a note if `is_inflation_fixed`: a critical issue inflated the earlier score, and is now fixed.
    """
    if not (score and score.difference.is_material):
        return []
    difference = score.difference
    method_text = "Fold by fold, on the same rows" if score.is_paired else "On other rows or folds"
    message = (
        f"{capitalize_first(_describe_audit_scores(score))}. {method_text}, the difference is "
        f"{format_number(difference.low, signed=True)} to {format_number(difference.high, signed=True)}."
    )
    if difference.outcome == ComparisonOutcome.BETTER:
        next_step = "Make sure that no new leak is the cause."
        return [Finding("score-rose", Severity.NOTE, (), message, next_step, Page.CHANGES)]
    if is_inflation_fixed:
        next_step = "The earlier score had an issue that is now fixed. Quote the new one."
        return [Finding(SCORE_DROP_CODE, Severity.NOTE, (), message, next_step, Page.CHANGES)]
    is_critical = abs(difference.difference) > MATERIAL_MARGIN_MULTIPLIER * difference.margin
    severity = Severity.CRITICAL if is_critical else Severity.WARNING
    next_step = (
        "Fix the changed inputs, and audit again."
        if has_data_issues
        else "Quote the new score, and see what else has changed."
    )
    return [Finding(SCORE_DROP_CODE, severity, (), message, next_step, Page.CHANGES)]


def _check_importance_changes(changes: AuditChanges) -> list[Finding]:
    """Return a note that lists the features whose permutation importance rose or fell, if there are any."""
    importances = changes.importance_changes
    columns: list[str] = []
    clauses = []
    for direction in (ImportanceDirection.INCREASED, ImportanceDirection.DECREASED):
        if features := list(importances.loc[importances["moved"] == direction, "feature"]):
            columns += features
            clauses.append(f"{format_names(features)} {IMPORTANCE_DIRECTION_LABELS[direction]}")
    if not clauses:
        return []
    message = f"In permutation importance, {'; '.join(clauses)}."
    next_step = "Check that the new important columns make sense."
    return [Finding("changed-drivers", Severity.NOTE, tuple(columns), message, next_step, Page.CHANGES)]


def _describe_significance(difference: ScoreDifference) -> str:
    """Return a phrase that says whether a score difference is a gain, a loss, inconclusive or immaterial."""
    if difference.is_material:
        return f"a real {'gain' if difference.outcome == ComparisonOutcome.BETTER else 'loss'}"
    if difference.outcome == ComparisonOutcome.UNDECIDED:
        return "which could be chance"
    return "which is no material difference"


def _describe_target_mismatch(changes: AuditChanges) -> str:
    """Return a clause that says why two audits' scores are not comparable: their weights, classes or targets differ."""
    if changes.weighting_differences:
        return ", and ".join(
            f"{label} is {current}, against {reference} before"
            for label, reference, current in changes.weighting_differences
        )
    if changes.unmatched_classes:
        return f"only one of the two audits has {format_names(changes.unmatched_classes, 3)} among its classes"
    return "the two audits predict different things"


def _describe_new_findings(findings: list[Finding]) -> str:
    """Return a clause that counts the new `findings`, and names the first."""
    first = findings[0]
    columns_text = f" ({format_short_names(first.columns, 2)})" if first.columns else ""
    count_text = "is 1 new finding," if len(findings) == 1 else f"are {len(findings)} new findings, first"
    return f"there {count_text} {quote_name(CHECK_TITLES[first.code])}{columns_text}"


def _build_audit_conclusion(
    changes: AuditChanges,
    findings: tuple[Finding, ...],
    target_findings: list[Finding],
    is_inflation_fixed: bool,
    source: str,
) -> tuple[ChangeAnswer, str]:
    """Return whether the earlier audit's result still holds, and a summary that names the most important change.

    `source` is a phrase that says where the current score comes from, if the table differs.
    """
    if not (score := changes.score):
        message = f"It cannot be told: {_describe_target_mismatch(changes)}, so their scores cannot be compared."
        return ChangeAnswer.INCONCLUSIVE, message
    difference = score.difference
    source_text = f"{source}, " if changes.target else ""
    score_clause = f"{source_text}{_describe_audit_scores(score)}, {_describe_significance(difference)}"
    score_sentence = f"{capitalize_first(score_clause)}."

    column_change = changes.columns.primary_change if changes.columns else None
    new_findings = [finding for finding in findings if finding.subject == FindingSubject.NEW]
    is_new_finding_critical = any(finding.severity == Severity.CRITICAL for finding in new_findings)
    if column_change and column_change.is_data_issue and not (is_new_finding_critical or is_inflation_fixed):
        return ChangeAnswer.CHANGED, f"It has changed. {column_change}. {score_sentence} Check that this is intended."
    if new_findings:
        findings_text, next_step = _describe_new_findings(new_findings), new_findings[0].next_step
        return ChangeAnswer.CHANGED, f"It has changed: {findings_text}. {score_sentence} {next_step}"
    if is_inflation_fixed:
        message = f"It has changed: an issue that distorted the earlier score is fixed. {score_sentence}"
        return ChangeAnswer.CHANGED, message
    has_target_changed = target_findings and target_findings[0].severity != Severity.NOTE
    if has_target_changed and not (column_change and column_change.is_data_issue):
        return ChangeAnswer.CHANGED, f"It has changed. {target_findings[0].message} {score_sentence}"
    if column_change:
        return ChangeAnswer.CHANGED, f"It has changed. {column_change}. {score_sentence}"
    if difference.is_material:
        causes_text = format_list(changes.possible_causes, 3) or "nothing else that is recorded"
        return ChangeAnswer.CHANGED, f"It has changed: {score_clause}. The audits differ in {causes_text}."
    max_plausible_drop = -difference.low if METRICS[score.metric].sign > 0 else difference.high
    if max_plausible_drop < MAX_DROP_IN_MARGINS * difference.margin:
        return ChangeAnswer.HOLDS, f"It still holds: {score_clause}, and there is no new finding."
    message = f"It cannot be told yet: there are too few rows to rule out a fall. {score_sentence}"
    return ChangeAnswer.INCONCLUSIVE, message
