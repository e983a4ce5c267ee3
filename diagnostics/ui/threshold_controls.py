"""Controls for the threshold rule and the test set."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import streamlit as st

from diagnostics.analyses.predictions import Predictions
from diagnostics.analyses.threshold import BOUNDED_RATE_BY_RULE, ThresholdSelection
from diagnostics.config.settings import ThresholdRule
from diagnostics.core.audit import Audit
from diagnostics.data.splits import DEPENDENT_SPLITS
from diagnostics.ui.registry import get_registry
from diagnostics.ui.session import make_callback
from diagnostics.ui.widgets import render_control, render_optional_number_input, render_selector
from diagnostics.ui.workspace import Workspace
from diagnostics.ui.workspace_review import update_review, update_threshold_rule


class _RuleControl(NamedTuple):
    """How one kind of threshold rule is presented."""

    title: str
    value_label: str  # empty if the rule takes no value
    initial_value: float


_RULE_CONTROLS = {
    "best_f1": _RuleControl("Best F1", "", ThresholdRule.value),
    "max_fpr": _RuleControl("Cap the false-positive rate", "At most, in %", 0.05),
    "min_recall": _RuleControl("Floor on recall", "At least, in %", 0.8),
    "min_precision": _RuleControl("Floor on precision", "At least, in %", 0.8),
    "costs": _RuleControl("Costs of the two errors", "False alarms that a miss is worth", 5.0),
    "capacity": _RuleControl("Review capacity", "Rows that can be reviewed, in %", 0.1),
    "manual": _RuleControl("By hand", "Threshold", 0.5),
    "model_threshold": _RuleControl("The model's own decision", "", ThresholdRule.value),
}
_MULTICLASS_ANALYSIS_LABELS = {
    "confusion_matrix": "Confusion matrix",
    "routing": "Route by confidence",
    "threshold": "One class against the rest",
}


def render_threshold_rule_controls(audit: Audit) -> None:
    """Render the controls for the threshold rule: its kind, value, class, confidence bound and prevalence."""
    rule = audit.review.rule
    render_control(
        st.selectbox,
        "Choose by",
        rule.kind,
        lambda workspace, kind: update_threshold_rule(workspace, kind=kind, value=_get_initial_rule_value(audit, kind)),
        options=[kind for kind in _RULE_CONTROLS if kind != "model_threshold" or _has_model_threshold(audit)],
        format_func=lambda kind: _RULE_CONTROLS[kind].title,
    )
    if label := _RULE_CONTROLS[rule.kind].value_label:
        _render_rule_value_control(rule, label, audit.dataset.is_ranking_only)
    if len(classes := audit.dataset.classes) > 2:
        flagged_class = rule.label or classes[audit.dataset.positive_index]
        render_control(st.selectbox, "Class to flag", flagged_class, _make_rule_field_setter("label"), options=classes)
    if rule.kind in BOUNDED_RATE_BY_RULE:
        _render_confidence_toggle(audit)
    _render_prevalence_control(audit)


def select_decision_analysis(audit: Audit) -> str:
    """Return the analysis that the Threshold page shows first. With many classes, render a selector of it."""
    runner = audit.runner
    if len(audit.dataset.classes) <= 2:
        return runner.get_primary_analysis_name("threshold")
    names = [name for name in _MULTICLASS_ANALYSIS_LABELS if runner.is_applicable(name)] or ["confusion_matrix"]
    widget_options = {"options": names, "format_func": _MULTICLASS_ANALYSIS_LABELS.get, "label_visibility": "collapsed"}
    return str(render_selector(st.segmented_control, "Show", names[0], "decision", required=True, **widget_options))


def render_routing_controls(audit: Audit) -> None:
    """Render the input for the routing rule's floor on accuracy, and the toggle for its confidence bound."""

    def set_min_accuracy(workspace: Workspace, percent: float | None) -> None:
        update_threshold_rule(workspace, min_accuracy=_convert_percent_to_fraction(percent))

    rule = audit.review.rule
    percent = None if rule.min_accuracy is None else float(round(100 * rule.min_accuracy, 8))
    input_options: dict[str, Any] = {"min_value": 0.0, "max_value": 100.0, "step": 1.0, "format": "%g", "width": 240}
    label = "Accuracy of at least, in %"
    render_control(
        render_optional_number_input, label, percent, set_min_accuracy, placeholder="Such as 95", **input_options
    )
    _render_confidence_toggle(audit)


def _convert_percent_to_fraction(percent: float | None) -> float | None:
    """Return `percent` / 100, rounded to remove floating-point error, or None for an empty input."""
    return None if percent is None else round(percent / 100, 10)


def _render_confidence_toggle(audit: Audit) -> None:
    """Render the toggle for the confidence bound. It is off and disabled under a split that allows no bound."""
    label = "With 95% confidence"
    if audit.dataset.split in DEPENDENT_SPLITS:
        st.toggle(label, disabled=True, help="No bound holds under a group, time or block split.")
    else:
        on_change = _make_rule_field_setter("requires_confidence")
        render_control(st.toggle, label, audit.review.rule.requires_confidence, on_change)


def _has_model_threshold(audit: Audit) -> bool:
    """Return whether to offer the "model_threshold" rule.

    It is offered if it is selected, or if the cached predictions are labels or have the model's decision threshold.
    """
    if audit.review.rule.kind == "model_threshold":
        return True
    predictions: Predictions | None = audit.runner.get_cached_result(audit.runner.build_request("held_out"))
    if not predictions:
        return False
    return predictions.decision_threshold is not None or bool(predictions.ranking and predictions.ranking.is_labels)


def _get_initial_rule_value(audit: Audit, kind: str) -> float:
    """Return the value that a threshold rule of `kind` takes when it is first selected.

    A ranking score has no natural threshold, so its manual rule starts from the current decision threshold.
    """
    if kind != "manual" or not audit.dataset.is_ranking_only:
        return _RULE_CONTROLS[kind].initial_value
    selection: ThresholdSelection = audit.runner.get_result("threshold")
    operating_point = selection.cut
    return operating_point.value if operating_point and math.isfinite(operating_point.value) else 0.0


def _render_prevalence_control(audit: Audit) -> None:
    """Render an optional input for the percentage of positives in deployment, the rule's `positive_share`."""

    def set_prevalence(workspace: Workspace, percent: float | None) -> None:
        update_threshold_rule(workspace, positive_share=_convert_percent_to_fraction(percent))

    prevalence = audit.review.rule.positive_share
    help_text = "If the table was undersampled, precision, counts and costs are corrected to this share."
    input_options: dict[str, Any] = {"min_value": 0.001, "max_value": 99.0, "step": 1.0, "format": "%g"}
    render_control(
        render_optional_number_input,
        "True cases in use, in %",
        prevalence and round(100 * prevalence, 8),
        set_prevalence,
        placeholder="As weighted" if audit.settings.weight else "As in the table",
        help=help_text,
        **input_options,
    )


def _make_rule_field_setter(field_name: str) -> Callable[[Workspace, Any], None]:
    """Return a change handler that sets the field `field_name` of the threshold rule to a control's new value."""
    return lambda workspace, value: update_threshold_rule(workspace, **{field_name: value})


def _render_rule_value_control(rule: ThresholdRule, label: str, is_ranking_only: bool) -> None:
    """Render the number input for `rule.value`. Rates are entered as percentages.

    Values are rounded to remove the floating-point error that scaling and stepping introduce.
    """
    scale, max_value, step = {"costs": (1, 1e9, 1.0), "manual": (1, 1.0, 0.01)}.get(rule.kind, (100, 100.0, 1.0))

    def set_rule_value(workspace: Workspace, entered_value: float) -> None:
        update_threshold_rule(workspace, value=round(entered_value / scale, 10))

    displayed_value = float(round(rule.value * scale, 8))
    is_unbounded = is_ranking_only and rule.kind == "manual"
    input_options = {"step": 1.0} if is_unbounded else {"min_value": 0.0, "max_value": max_value, "step": step}
    key = f"rule {rule.kind}"
    render_control(st.number_input, label, displayed_value, set_rule_value, key, format="%g", **input_options)


def set_manual_threshold(workspace: Workspace, threshold: float) -> None:
    """Switch the threshold rule to a fixed decision threshold of `threshold`."""
    update_threshold_rule(workspace, kind="manual", value=threshold)


def render_interval_control(audit: Audit) -> None:
    """Render a selector for the coverage level of a regression's prediction interval."""
    level = audit.review.interval_level
    render_control(
        st.segmented_control,
        "Prediction interval",
        level,
        lambda workspace, new_level: update_review(workspace, interval_level=new_level),
        options=sorted({0.5, 0.8, 0.9, 0.95, 0.99, level}),
        format_func=lambda option: f"{option:.0%}",
        required=True,
    )


def render_evaluate_test_button(audit: Audit) -> None:
    """Render a button, with confirmation, that opens the test set, unless it is open, empty or cannot be scored."""
    if audit.is_test_set_open or not len(audit.dataset.test) or audit.context.is_estimator_missing:
        return
    with st.popover("Evaluate on the test set", icon=":material/lock_open:"):
        st.write(
            f"{len(audit.dataset.test):,} rows are held out. Evaluate on them when your choices are final: "
            "this cannot be undone, and anything changed afterwards is marked as chosen after the test was seen."
        )
        st.button("Yes, evaluate", type="primary", on_click=make_callback(get_registry().evaluate_test_set))
