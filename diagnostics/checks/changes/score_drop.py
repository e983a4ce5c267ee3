"""Detection of a score drop on new rows, and the interventions that account for it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from diagnostics.analyses.changes.columns import ColumnChanges
from diagnostics.analyses.changes.outcomes import OutcomeChanges
from diagnostics.analyses.changes.target_repairs import MIN_RESTORED_FRACTION, get_skill_metric_score, is_score_restored
from diagnostics.analyses.changes.weighting import convert_to_skill, describe_target_quantity, select_comparison_metric
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.holdout_evaluation import HoldoutScore
from diagnostics.checks.changes import (
    CHANGED_OUTCOMES_CODE,
    CHANGED_RELATION_CODE,
    MAX_DROP_IN_MARGINS,
    SCORE_DROP_CODE,
    build_change_finding,
)
from diagnostics.checks.finding import Finding, FindingSubject, Severity
from diagnostics.checks.holdout_disagreement import (
    MATERIAL_MARGIN_MULTIPLIER,
    compute_shortfall_and_half_width,
    find_score_with_shortfall,
    format_score_estimate,
)
from diagnostics.formatting import capitalize_first, format_names, format_number, quote_name
from diagnostics.metrics import METRICS

# The number of audited periods needed to establish the normal range of scores. A judgement.
_MIN_REFERENCE_PERIOD_COUNT = 3


def describe_score_change(score: HoldoutScore) -> str:
    """Return a clause such as "ROC AUC is 0.810 (0.780 to 0.840), against 0.850 before"."""
    label = METRICS[score.metric].label
    return f"{label} is {format_score_estimate(score.test)}, against {format_number(score.cv.mean)} before"


def find_fallen_score(
    context: AnalysisContext, outcomes: OutcomeChanges, margin_multiplier: float = 1
) -> HoldoutScore | None:
    """Return the first score that fell by more than noise and `margin_multiplier` margins, or None."""
    return find_score_with_shortfall(context, outcomes.evaluation, margin_multiplier)


def is_score_maintained(context: AnalysisContext, outcome_changes: OutcomeChanges) -> bool:
    """Return whether the new rows rule out a large drop in the skill metric, and show no significant drop."""
    score = get_skill_metric_score(context, outcome_changes.evaluation)
    shortfall, half_width = compute_shortfall_and_half_width(score)
    max_plausible_drop = shortfall + max(half_width, score.test.mean - score.test.low)
    is_ruled_out = max_plausible_drop < MAX_DROP_IN_MARGINS * METRICS[score.metric].margin
    return is_ruled_out and not find_fallen_score(context, outcome_changes)


def check_score_drop(
    context: AnalysisContext, column_changes: ColumnChanges, outcomes: OutcomeChanges
) -> list[Finding]:
    """Detect a significant score drop on the new rows, and report the first intervention that accounts for it.

    Without an overall drop, it still reports anomalous target values, or else a degraded latest period.
    """
    anomaly = _describe_target_anomaly(context, outcomes)
    if not (score := find_fallen_score(context, outcomes)):
        if anomaly:
            return [_build_recoded_target_finding(context, anomaly, Severity.WARNING)]
        return _check_latest_period(context, outcomes)
    is_critical = find_fallen_score(context, outcomes, MATERIAL_MARGIN_MULTIPLIER)
    finding = build_change_finding(
        SCORE_DROP_CODE,
        Severity.CRITICAL if is_critical else Severity.WARNING,
        (),
        f"On the {outcomes.evaluation.row_count:,} new rows with outcomes, {describe_score_change(score)}",
        _choose_next_step(column_changes),
    )
    if (repaired := outcomes.repaired_evaluation) and is_score_restored(context, outcomes.evaluation, repaired):
        columns = tuple(column_changes.harmful_repairs)
        sentence = f"With {format_names(columns)} repaired, {describe_score_change(repaired.scores[0])}."
        return [replace(_append_sentence(finding, sentence), columns=columns)]
    if description := outcomes.target_repair.description if outcomes.target_repair else anomaly:
        recoded_finding = _build_recoded_target_finding(context, description, finding.severity)
        return [recoded_finding, replace(finding, next_step=recoded_finding.next_step)]
    return _add_drop_measurements(context, finding, column_changes, outcomes)


def _choose_next_step(column_changes: ColumnChanges) -> str:
    if column_changes.has_harmful_data_issue:
        return "Do not quote that score: check the inputs first, and compare again."
    if column_changes.harmful:
        return "Check that the changed inputs are real. If so, quote the new score, and retrain."
    return "Quote the new score, and retrain."


def _add_drop_measurements(
    context: AnalysisContext, finding: Finding, column_changes: ColumnChanges, outcomes: OutcomeChanges
) -> list[Finding]:
    """Extend `finding`, a score drop that no repair restores, with the first measurement that accounts for most of it.

    The candidates are the data issues, the case mix and recalibration. Failing those, it may add concept drift.
    """
    score = get_skill_metric_score(context, outcomes.evaluation)
    if not find_score_with_shortfall(context, replace(outcomes.evaluation, scores=(score,)), margin_multiplier=1):
        return [finding]  # another metric can fall from a change in the base rate alone
    min_drop, label = MIN_RESTORED_FRACTION * (score.cv.mean - score.test.mean), METRICS[score.metric].label
    skills = convert_to_skill(context, np.array([score.cv.mean, score.test.mean]))
    min_skill_drop = MIN_RESTORED_FRACTION * np.ptp(skills)
    has_data_issue = column_changes.has_harmful_data_issue
    if has_data_issue and (effect := column_changes.combined_effect) and effect.skill_drop >= min_skill_drop:
        loss_text = format_number(abs(effect.score_before - effect.score_after))
        metric_label = select_comparison_metric(context).label
        sentence = f"Given the same changes, the audited rows lose {loss_text} of {metric_label}."
        return [_append_sentence(finding, sentence)]
    if not has_data_issue and (mix := outcomes.case_mix) and mix.score_drop >= min_drop:
        sentence = (
            f"Weighted to the new mix of {quote_name(mix.column_name)}, "
            f"the audited rows lose {format_number(mix.score_drop)} of {label} too."
        )
        next_step = "If that mix is real, quote the new score for rows like these."
        return [replace(_append_sentence(finding.cap_severity(Severity.WARNING), sentence), next_step=next_step)]
    if outcomes.recalibrated_skill_drop is not None and outcomes.recalibrated_skill_drop < min_drop:
        sentence = "With its predictions recalibrated to the new outcomes, most of that fall goes."
        return [replace(_append_sentence(finding, sentence), subject=FindingSubject.LEVEL_SHIFT)]
    has_input_changed = any(change.has_changed for change in column_changes.columns)
    if has_data_issue or (has_input_changed and not outcomes.concept_drift_column):
        return [finding]
    return [finding, _build_concept_drift_finding(outcomes, finding.severity)]


def _append_sentence(finding: Finding, sentence: str) -> Finding:
    """Return a copy of `finding` with `sentence` appended to its message."""
    return replace(finding, message=f"{finding.message} {sentence}")


def _describe_target_anomaly(context: AnalysisContext, outcomes: OutcomeChanges) -> str:
    """Describe missing classes or out-of-range values in the new target, or return "". Neither depends on the score."""
    if missing_classes := outcomes.missing_classes:
        verb = "occurs" if len(missing_classes) == 1 else "occur"
        return (
            f"{format_names(missing_classes)} no longer {verb} among the outcomes, "
            "as if left out or merged with another class"
        )
    if outcomes.out_of_range_description:
        return f"{describe_target_quantity(context.settings)} {outcomes.out_of_range_description}"
    return ""


def _build_recoded_target_finding(context: AnalysisContext, description: str, severity: Severity) -> Finding:
    """Build the finding that the target's encoding changed, with `description` as its message."""
    next_step = "Check the coding, and compare again. Do not quote the new score until then."
    columns = (context.settings.target,)
    return build_change_finding(CHANGED_OUTCOMES_CODE, severity, columns, description, next_step)


def _build_concept_drift_finding(outcomes: OutcomeChanges, severity: Severity) -> Finding:
    """Build the finding that the inputs' relation to the target changed, naming the most affected column if known."""
    drift_column = outcomes.concept_drift_column
    summary = (
        f"The model errs in another way than it did, most of all along {quote_name(drift_column)}"
        if drift_column
        else "The model errs more than it did, though no input is seen to have changed"
    )
    next_step = "Find out what has changed in the world, or in how the outcome is recorded; and retrain on recent rows."
    columns = (drift_column,) if drift_column else ()
    return build_change_finding(CHANGED_RELATION_CODE, severity, columns, summary, next_step)


def find_degraded_latest_period(context: AnalysisContext, outcome_changes: OutcomeChanges) -> pd.Series | None:
    """Return the latest period's row of `period_scores` if it is clearly worse than every audited period, or None.

    The score over all new rows can hide a drop in the latest period.
    """
    periods, metric = outcome_changes.period_scores.dropna(), select_comparison_metric(context)
    reference_periods = periods[periods["when"] == "then"]
    current_periods = periods[periods["when"] == "now"]
    if len(reference_periods) < _MIN_REFERENCE_PERIOD_COUNT or len(current_periods) < 2:
        return None
    latest_period = current_periods.iloc[-1]
    worst_reference_score = (metric.sign * reference_periods["mean"]).min()
    best_plausible_score = max(metric.sign * latest_period["low"], metric.sign * latest_period["high"])
    min_drop = MATERIAL_MARGIN_MULTIPLIER * metric.compute_margin(abs(worst_reference_score))
    return latest_period if worst_reference_score - best_plausible_score > min_drop else None


def _check_latest_period(context: AnalysisContext, outcomes: OutcomeChanges) -> list[Finding]:
    """Return a warning if the latest period of new rows scores clearly worse than every audited period."""
    if (period := find_degraded_latest_period(context, outcomes)) is None:
        return []
    score_text = f"{format_number(period['mean'])} ({format_number(period['low'])} to {format_number(period['high'])})"
    summary = f"The latest period, {period['period']}, is worse than any audited one"
    details = f"{capitalize_first(select_comparison_metric(context).label)} is {score_text}."
    next_step = "Find out what changed then, before relying on the model now."
    return [build_change_finding(SCORE_DROP_CODE, Severity.WARNING, (), summary, next_step, details)]
