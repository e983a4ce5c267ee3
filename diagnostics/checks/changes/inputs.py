"""Findings for input columns whose distribution has changed."""

from diagnostics.analyses.changes.columns import ColumnChange, ColumnChanges
from diagnostics.analyses.changes.shifts import ShiftKind
from diagnostics.analyses.changes.weighting import select_comparison_metric
from diagnostics.analyses.context import AnalysisContext
from diagnostics.checks.changes import CHANGED_INPUT_CODE, build_change_finding
from diagnostics.checks.finding import Finding, Severity
from diagnostics.formatting import format_number, format_percent

_MAX_HARMLESS_CHANGE_COUNT = 8  # keeps the list of findings readable
# A mean change in predictions below this fraction of their spread is negligible. A judgement.
_NEGLIGIBLE_SPREAD_FRACTION = 0.1
# A score change is mentioned if it is at least the metric's margin divided by this. A judgement.
_REPORTED_MARGIN_DIVISOR = 10


def check_input_changes(
    context: AnalysisContext,
    changes: ColumnChanges,
    is_score_maintained: bool = False,
    cause_columns: tuple[str, ...] = (),
) -> list[Finding]:
    """Return a finding for each harmful column change, and for the first few harmless changes.

    `cause_columns` are the columns whose repair restores a critical drop in the score.
    """
    changed_columns = [change for change in changes.columns if change.has_changed]
    findings = []
    for change in changed_columns[: len(changes.harmful) + _MAX_HARMLESS_CHANGE_COUNT]:
        severity = _get_change_severity(changes, change, is_score_maintained, cause_columns)
        summary, details = f"{change} (PSI {change.psi:.2f})", describe_change_effect(context, changes, change)
        next_step = _describe_next_step(change)
        findings.append(build_change_finding(CHANGED_INPUT_CODE, severity, (change.name,), summary, next_step, details))
    return findings


def _get_change_severity(
    changes: ColumnChanges, change: ColumnChange, is_score_maintained: bool, cause_columns: tuple[str, ...]
) -> Severity:
    """Return the severity of one column's `change`. A shift that is no data issue is never critical."""
    if not change.is_harmful:
        return Severity.NOTE
    is_material_data_issue = change.is_data_issue and change.effect and change.effect.is_material
    is_confirmed = is_material_data_issue and not (changes.is_measured_by_surrogate or is_score_maintained)
    is_critical = change.failure_message or is_confirmed or change.name in cause_columns
    return Severity.CRITICAL if is_critical else Severity.WARNING


def _describe_next_step(change: ColumnChange) -> str:
    """Return the recommended action for a changed column, by whether it harms the model and is a data issue."""
    if not change.is_harmful:
        if change.is_data_issue:
            return "The model can do without it, but it looks like an error in the data: tell whoever makes the file."
        return "Nothing needs doing for the model's sake."
    if not change.is_data_issue:
        return (
            "Find out whether the population has really changed. If so, expect other volumes, and consider retraining."
        )
    if change.kind == ShiftKind.CONSTANT_COLUMN:
        return "Unless the file is meant to hold only such rows, fix it at the source, and compare again."
    if change.kind == ShiftKind.OUT_OF_RANGE:
        return "Check its unit and its codes. Unless those values are real, fix them at the source, and compare again."
    return "Fix it at the source, and compare again."


def describe_change_effect(context: AnalysisContext, changes: ColumnChanges, change: ColumnChange) -> str:
    """Describe how one column's `change`, among all `changes`, affects the model's predictions and score."""
    if change.is_explained_by_base_rate:
        return "That comes with the changed base rate: within each class, it is as it was."
    if not (effect := change.effect):
        return change.failure_message
    if change.is_harmful and not (effect.is_noticeable or effect.has_row_level_impact):
        return "In another unit or coding, it gives noticeably different predictions."
    model_label = "a built-in surrogate model" if changes.is_measured_by_surrogate else "the model"
    prediction_change = effect.mean_prediction_change
    if not change.is_harmful and prediction_change < _NEGLIGIBLE_SPREAD_FRACTION * effect.prediction_spread:
        return f"That hardly matters to {model_label}."
    is_probability = context.task.is_classification and (
        changes.is_measured_by_surrogate or not context.dataset.is_ranking_only
    )
    change_text = f"{100 * prediction_change:.1f} points" if is_probability else format_number(prediction_change)
    message = f"It moves {model_label}'s predictions by {change_text} on average"
    if not change.is_harmful:
        return f"{message}, which biases or harms them too little to matter."
    if sum(other.effect is not None for other in changes.columns) > 1:
        effect_fraction = round(changes.compute_effect_fraction(change), 2)
        message += f", which is {format_percent(effect_fraction)} of what all the changes do"
    metric, score_change = select_comparison_metric(context), abs(effect.score_after - effect.score_before)
    is_reportable = score_change >= metric.compute_margin(effect.score_before) / _REPORTED_MARGIN_DIVISOR
    if not (change.is_data_issue and effect.is_significant and is_reportable):
        return f"{message}."
    return f"{message}. Alone, it would cost about {format_number(score_change)} of {metric.label}."
