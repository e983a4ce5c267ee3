"""The overall answer of a comparison with new rows, and its summary message."""

from diagnostics.analyses.changes.outcomes import OutcomeChanges
from diagnostics.analyses.changes.repair_trials import MIN_LABELED_ROW_COUNT
from diagnostics.analyses.changes.rows import RowChanges
from diagnostics.analyses.changes.weighting import select_comparison_metric
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.uncertainty import ComparisonOutcome
from diagnostics.checks import target_leak
from diagnostics.checks.changes import (
    CANNOT_SCORE_CODE,
    CHANGED_BASE_RATE_CODE,
    CHANGED_INPUT_CODE,
    CHANGED_OUTCOMES_CODE,
    CHANGED_PREDICTIONS_CODE,
    CHANGED_RELATION_CODE,
    SCORE_DROP_CODE,
    ChangeAnswer,
)
from diagnostics.checks.changes.score_drop import (
    describe_score_change,
    find_degraded_latest_period,
    find_fallen_score,
    is_score_maintained,
)
from diagnostics.checks.finding import Finding, Severity
from diagnostics.checks.holdout_disagreement import compute_shortfall_and_half_width
from diagnostics.checks.registry import run_checks
from diagnostics.formatting import (
    capitalize_first,
    format_count,
    format_number,
    format_percent,
    format_short_names,
    quote_name,
)
from diagnostics.metrics import METRICS


def build_conclusion(
    context: AnalysisContext, row_changes: RowChanges, findings: tuple[Finding, ...]
) -> tuple[ChangeAnswer, str]:
    """Return whether the audited result holds on the new rows, and a summary. `findings` must be sorted by severity."""
    outcomes = row_changes.outcomes
    if severe_findings := [finding for finding in findings if finding.severity != Severity.NOTE]:
        return ChangeAnswer.CHANGED, _describe_change(context, row_changes, severe_findings)
    if outcomes and is_score_maintained(context, outcomes):
        rows_text = format_count(outcomes.evaluation.row_count, "new row")
        sentences = [
            f"The model still holds: on {rows_text}, {describe_score_change(outcomes.evaluation.scores[0])}.",
            _describe_audit_caveat(context),
            _describe_data_issue(row_changes),
        ]
        return ChangeAnswer.HOLDS, " ".join(filter(None, sentences))
    reason, advice = _explain_inconclusive_result(context, row_changes)
    message = f"It cannot be told yet: {reason}. {_describe_data_issue(row_changes) or advice}"
    return ChangeAnswer.INCONCLUSIVE, message.rstrip()


def _describe_change(context: AnalysisContext, changes: RowChanges, severe_findings: list[Finding]) -> str:
    """Return the summary of a change: what moved, the score, and what to do."""
    outcomes, finding = changes.outcomes, _select_leading_finding(changes, severe_findings)
    clauses = [_describe_input_changes(changes) if finding.code == CHANGED_INPUT_CODE else finding.summary]
    if not outcomes:
        clauses.append(_describe_unknown_score(changes, severe_findings))
    elif finding.code != SCORE_DROP_CODE or find_fallen_score(context, outcomes) is not outcomes.evaluation.scores[0]:
        clauses.append(_describe_new_score(context, changes, outcomes))
    is_real_shift = finding.code == CHANGED_INPUT_CODE and not changes.columns.has_harmful_data_issue
    drop_findings = [other for other in severe_findings if other.code == SCORE_DROP_CODE and is_real_shift]
    next_step = (drop_findings or [finding])[0].next_step
    return " ".join(["It has changed.", *(f"{capitalize_first(clause)}." for clause in clauses), next_step])


def _describe_new_score(context: AnalysisContext, changes: RowChanges, outcomes: OutcomeChanges) -> str:
    """Return a clause that compares the new rows' score, repaired if it can be, with the audited score."""
    score = outcomes.evaluation.scores[0]
    score_text = describe_score_change(score)
    if repaired := outcomes.repaired_evaluation or (outcomes.target_repair and outcomes.target_repair.evaluation):
        unrepaired_text = f"as the file stands it is {format_number(score.test.mean)}"
        columns = changes.columns.harmful_repairs if outcomes.repaired_evaluation else [context.settings.target]
        repaired_text = f"with {format_short_names(columns, 3)} repaired, {describe_score_change(repaired.scores[0])}"
        return f"{repaired_text}; {unrepaired_text}"
    if find_fallen_score(context, outcomes):
        return score_text
    if (latest_period := find_degraded_latest_period(context, outcomes)) is not None:
        return f"{score_text}, but {format_number(latest_period['mean'])} in the latest period"
    shortfall, _ = compute_shortfall_and_half_width(score)
    exceeds_margin = shortfall > METRICS[score.metric].compute_margin(score.cv.mean)
    return f"{score_text}: {'worse, though chance could explain that' if exceeds_margin else 'no clear fall'}"


def _describe_audit_caveat(context: AnalysisContext) -> str:
    """Return a warning sentence if the audit has an unfixed leak or never beat the baseline, and otherwise "".

    In those cases a score that holds on new rows is still not useful.
    """
    audited = context.get_result(run_checks)
    leaking_columns = [
        name for finding in audited.critical_findings if finding.code == target_leak.CODE for name in finding.columns
    ]
    if leaking_columns:
        columns_text = format_short_names(leaking_columns)
        return f"But do not quote that: the audit found a leak in {columns_text}, which is not fixed."
    if audited.baseline and audited.baseline.model_advantage.outcome != ComparisonOutcome.BETTER:
        metric_text = "" if select_comparison_metric(context) is context.metric else f"{context.metric.label} of "
        return f"But it was never shown to beat the baseline's {metric_text}{format_number(audited.baseline.score)}."
    return ""


def _describe_data_issue(changes: RowChanges) -> str:
    """Return a sentence about the first column with a data issue, or "" if there is none.

    Even an issue that does not harm the model can affect other users of the file.
    """
    data_issues = [change for change in changes.columns.columns if change.is_data_issue]
    return f"But check the file: {data_issues[0]}." if data_issues else ""


def _explain_imprecise_comparison(outcomes: OutcomeChanges) -> tuple[str, str]:
    """Return a clause that names the less precise of the two scores, and a sentence on what to do."""
    score = outcomes.evaluation.scores[0]
    score_text = capitalize_first(describe_score_change(score))
    if 4 * score.cv_standard_error > score.test.high - score.test.low:  # a 95% interval spans 4 standard errors
        reason = "no drop is evident, but the audited score is too imprecise to rule out a fall"
        return reason, f"{score_text}. Audit a table with more rows."
    count_text = format_count(outcomes.evaluation.row_count, "outcome is", "outcomes are")
    reason = f"no drop is evident, but {count_text} too few to rule out a fall"
    return reason, f"{score_text}. Compare again when there are more."


def _explain_inconclusive_result(context: AnalysisContext, changes: RowChanges) -> tuple[str, str]:
    """Return a clause on why the new rows cannot confirm the score, and a follow-up sentence, which may be empty."""
    if outcomes := changes.outcomes:
        return _explain_imprecise_comparison(outcomes)
    new_row_count = changes.row_count - changes.seen_row_count
    if new_row_count < MIN_LABELED_ROW_COUNT:
        if new_row_count:
            reason = f"only {format_count(new_row_count, 'row is', 'rows are')} new"
        else:
            reason = "every row is in the audited table too"
        if changes.corrected_row_count:
            count_text = format_count(changes.corrected_row_count, "old row has", "old rows have")
            return reason, f"But {count_text} another outcome now: audit the new table."
        if changes.seen_row_count:
            return reason, "Compare with rows that the audit has not seen."
        return reason, "Compare with more rows."
    if changes.labeled_row_count:
        return f"{format_count(changes.labeled_row_count, 'outcome is', 'outcomes are')} too few to score", ""
    missing_target_text = _describe_missing_target(context, changes)
    return (
        f"nothing that matters to the model has changed in the inputs, but {missing_target_text}",
        "Only outcomes can show a changed base rate, or a changed relation to the target.",
    )


def _describe_missing_target(context: AnalysisContext, changes: RowChanges) -> str:
    """Return a clause that says the new rows have no target, naming any added columns in case it was renamed."""
    if not changes.added_columns:
        return "there are no outcomes to score"
    added_text = format_short_names(changes.added_columns, 2)
    return f"there is no {quote_name(context.settings.target)} to score (new in the file: {added_text})"


def _describe_unknown_score(changes: RowChanges, severe_findings: list[Finding]) -> str:
    """Return a clause that says the new rows cannot be scored, with the flagged fraction if that adds information."""
    if changes.labeled_row_count or changes.outcome_issue:
        return "Its score cannot be known from these rows"
    flag_rate = changes.prediction_drift.flagged if changes.prediction_drift else None
    if flag_rate and severe_findings[0].code != CHANGED_PREDICTIONS_CODE:
        return (
            f"It flags {format_percent(flag_rate.current.mean)} of rows, "
            f"against {format_percent(flag_rate.reference.mean)}; with no outcomes, its score cannot be known"
        )
    return "With no outcomes to score, its score cannot be known"


def _select_leading_finding(changes: RowChanges, severe_findings: list[Finding]) -> Finding:
    """Return the finding that the summary states first: a possible cause of a score drop, or else the most severe.

    `severe_findings` are the warnings and critical findings, the most severe first.
    """
    first_by_code = {finding.code: finding for finding in reversed(severe_findings)}
    codes = [
        CANNOT_SCORE_CODE,
        CHANGED_OUTCOMES_CODE,
        CHANGED_RELATION_CODE,
        CHANGED_INPUT_CODE,
        CHANGED_BASE_RATE_CODE,
    ]
    column_change = changes.columns.primary_change
    if column_change and column_change.is_data_issue:
        codes.insert(0, CHANGED_INPUT_CODE)
    return next((first_by_code[code] for code in codes if code in first_by_code), severe_findings[0])


def _describe_input_changes(changes: RowChanges) -> str:
    """Return a clause on the primary change, which also names the other columns whose change is harmful."""
    leading_change = changes.columns.primary_change
    if not (other_columns := [change.name for change in changes.columns.harmful if change is not leading_change]):
        return str(leading_change)
    verb = "has" if len(other_columns) == 1 else "have"
    return f"{leading_change}; {format_short_names(other_columns, 2)} {verb} changed too"
