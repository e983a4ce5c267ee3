"""Findings for a change in the target's mean or scale, and for predictions that are biased on new rows."""

from diagnostics.analyses.changes.outcomes import OutcomeChanges
from diagnostics.analyses.changes.rows import RowChanges
from diagnostics.analyses.changes.target import TargetChange
from diagnostics.checks.changes import CHANGED_BASE_RATE_CODE, CHANGED_OUTCOMES_CODE, build_change_finding
from diagnostics.checks.finding import Finding, Severity
from diagnostics.formatting import capitalize_first, format_number, format_percent, quote_name

# If a larger fraction of the new rows is unlabeled, the labeled rows may not be representative. A judgement.
_MAX_UNLABELED_FRACTION = 0.02
# The model predicts a target shift if its bias changes by less than the shift divided by this. A judgement.
_PREDICTED_SHIFT_DIVISOR = 3


def _format_target_mean(target: TargetChange, value: float) -> str:
    """Format `value` as a number for a regression target, or as a percentage for a class."""
    return format_number(value) if target.label is None else format_percent(value)


def describe_target_level_change(target: TargetChange) -> str:
    """Return a clause that compares the current and reference target mean or class fraction."""
    regression_quantity = target.rate_name or "the target's mean"
    quantity = regression_quantity if target.label is None else f"the share of {quote_name(target.label)}"
    current = _format_target_mean(target, target.mean.current.mean)
    reference = _format_target_mean(target, target.mean.reference.mean)
    return f"{quantity} is {current}, against {reference} before"


def describe_target_rescaling(target_name: str, target: TargetChange) -> str:
    """Return a clause that says the target looks rescaled, with its current and reference standard deviations."""
    deviations_text = f"{format_number(target.current_std)}, against {format_number(target.reference_std)}"
    quantity = target.rate_name or quote_name(target_name)
    return f"{quantity} looks rescaled: its standard deviation is {deviations_text} before"


def check_target_between_audits(target_name: str, target: TargetChange | None) -> list[Finding]:
    """Return a finding if the target's mean differs significantly between two audits, as a rescaling or a shift.

    A retrained model learns any encoding, so its score cannot reveal that the target's meaning changed.
    """
    if not (target and target.mean.is_significant):
        return []
    next_step = "Check that the outcome is recorded as it was. If so, expect other volumes."
    if target.is_rescaled:
        summary = describe_target_rescaling(target_name, target)
        return [build_change_finding(CHANGED_OUTCOMES_CODE, Severity.WARNING, (target_name,), summary, next_step)]
    severity = Severity.WARNING if target.is_material_change(target.mean.change) else Severity.NOTE
    summary = capitalize_first(describe_target_level_change(target))
    return [build_change_finding(CHANGED_BASE_RATE_CODE, severity, (), summary, next_step)]


def check_base_rate(row_changes: RowChanges, outcome_changes: OutcomeChanges, causes_score_drop: bool) -> list[Finding]:
    """Return a finding if the target's mean or a class's fraction changed significantly on the new rows.

    It is a warning if the change is material or `causes_score_drop`, and otherwise a note.
    """
    target = outcome_changes.largest_target_change
    if not target.mean.is_significant:
        return []
    change_text = describe_target_level_change(target)
    response_text, next_step = _describe_model_response(outcome_changes)
    labeled_fraction = row_changes.labeled_row_count / (row_changes.row_count - row_changes.seen_row_count)
    if labeled_fraction < 1 - _MAX_UNLABELED_FRACTION:
        change_text = f"among the {format_percent(labeled_fraction)} of rows that have an outcome, {change_text}"
        next_step = "First find out which rows lack one: the rest may not stand for them."
    severity = Severity.WARNING if causes_score_drop or target.is_material_change(target.mean.change) else Severity.NOTE
    summary = capitalize_first(change_text)
    return [build_change_finding(CHANGED_BASE_RATE_CODE, severity, (), summary, next_step, response_text)]


def _describe_model_response(outcomes: OutcomeChanges) -> tuple[str, str]:
    """Return a sentence on whether the predictions follow the target's shift ("" if unknown), and the next step."""
    target, bias = outcomes.target_change, outcomes.prediction_bias
    is_regression = target.label is None
    next_step = (
        "Expect other totals." if is_regression else "Expect other precision and volumes, and set the threshold anew."
    )
    if not bias or outcomes.largest_target_change.label != target.label:
        return "", next_step
    if not bias.is_significant or abs(bias.change) < abs(target.mean.change) / _PREDICTED_SHIFT_DIVISOR:
        return "The model foresees that from its inputs.", next_step
    predicted_text = _format_target_mean(target, target.mean.current.mean + bias.current.mean)
    advice = "Retrain on recent rows." if is_regression else "Recalibrate the probabilities."
    return f"The model does not foresee that: it predicts {predicted_text}.", f"{next_step} {advice}"


def check_calibration_drift(outcome_changes: OutcomeChanges, is_explained: bool) -> list[Finding]:
    """Return a finding if the mean prediction's bias grew significantly and materially on the new rows.

    It is only a note if `is_explained`, which means that another finding accounts for the bias.
    """
    target, bias = outcome_changes.target_change, outcome_changes.prediction_bias
    if not (bias and bias.is_significant and target.is_material_change(bias.change)):
        return []
    has_bias_grown = abs(bias.current.mean) > abs(bias.reference.mean)
    if not has_bias_grown:
        return []
    actual_mean = target.mean.current.mean
    class_text = "" if target.label is None else f"{quote_name(target.label)} at "
    summary = (
        f"The model predicts {class_text}{_format_target_mean(target, actual_mean + bias.current.mean)} on average, "
        f"and the outcomes give {_format_target_mean(target, actual_mean)}"
    )
    remedy = "retrained" if target.label is None else "recalibrated or retrained"
    next_step = f"Do not quote its predictions until it is {remedy} on recent rows."
    severity = Severity.NOTE if is_explained else Severity.WARNING
    return [build_change_finding("changed-calibration", severity, (), summary, next_step)]
