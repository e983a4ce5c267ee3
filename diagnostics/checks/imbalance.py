"""Check for class imbalance: a class too rare to evaluate, or accuracy that the majority class explains."""

import numpy as np

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.refit_mismatch import has_refit_mismatch
from diagnostics.checks.concentrated_weights import are_weights_concentrated
from diagnostics.checks.finding import CheckNotApplicableError, Finding, FindingSubject, Severity
from diagnostics.config.pages import Page
from diagnostics.config.settings import Remedy
from diagnostics.formatting import format_count, format_percent, quote_name
from diagnostics.metrics import METRICS
from diagnostics.weighting import compute_effective_size, fill_weights

CODE = "imbalance"
TITLE = "A class is rare"
# The conventional minimum sample size for estimating a rate.
_MIN_CLASS_ROW_COUNT = 30
# From this majority class fraction, accuracy can mislead. A judgement.
_MIN_MAJORITY_FRACTION = 0.8


def run_check(context: AnalysisContext) -> list[Finding]:
    """Detect, from the class counts, a class with too few rows, and accuracy near the majority-class baseline."""
    if not context.task.is_classification:
        raise CheckNotApplicableError("The target has no classes.")
    weights = fill_weights(context.matrix.weights, len(context.matrix.y))
    weights_by_class = [weights[context.matrix.y == class_index] for class_index in range(context.task.class_count)]
    has_accuracy = METRICS["accuracy"] in context.metrics and not has_refit_mismatch(context)
    findings = _check_rare_class(context, weights_by_class)
    if has_accuracy:
        class_totals = np.array([class_weights.sum() for class_weights in weights_by_class])
        findings += _check_misleading_accuracy(context, class_totals)
    return findings


def _check_rare_class(context: AnalysisContext, weights_by_class: list[np.ndarray]) -> list[Finding]:
    """Return a warning if the effective sample size of a class is too small to estimate its recall."""
    has_extreme_weights = are_weights_concentrated(np.concatenate(weights_by_class))  # another check reports those
    sample_sizes = [
        len(weights) if has_extreme_weights else round(compute_effective_size(weights)) for weights in weights_by_class
    ]
    class_index = int(np.argmin(sample_sizes))
    sample_size, weights = sample_sizes[class_index], weights_by_class[class_index]
    if sample_size >= _MIN_CLASS_ROW_COUNT:
        return []
    class_name, rows_text = quote_name(context.dataset.classes[class_index]), format_count(len(weights), "training row")
    effect_text = f"moves its recall by {format_percent(weights.max(initial=0) / weights.sum())}"
    message = f"The class {class_name} has only {rows_text}: each one {effect_text}."
    if sample_size < len(weights):
        message = (
            f"The class {class_name} has {rows_text}, but their weights give an effective sample size of only "
            f"{sample_size}: the heaviest one {effect_text}."
        )
    next_step = "Quote intervals, not scores, and collect more rows of this class."
    columns, subject = (context.settings.target,), FindingSubject.RARE_CLASS
    return [Finding(CODE, Severity.WARNING, columns, message, next_step, Page.THRESHOLD, subject=subject)]


def _check_misleading_accuracy(context: AnalysisContext, class_totals: np.ndarray) -> list[Finding]:
    """Return a finding if one class dominates and the model does not halve the majority-class baseline's error rate."""
    majority_fraction = class_totals.max() / class_totals.sum()
    accuracy = context.get_fold_scores()["accuracy"].mean()
    if majority_fraction < _MIN_MAJORITY_FRACTION or 1 - accuracy < (1 - majority_fraction) / 2:
        return []
    majority_class = context.dataset.classes[class_totals.argmax()]
    message = (
        f"The model's accuracy is {format_percent(accuracy)}, but always saying "
        f"{quote_name(majority_class)} is right {format_percent(majority_fraction)} of the time."
    )
    is_main_metric = context.metric.name == "accuracy"
    # None restores the default metric. For predicted labels, that default is accuracy itself.
    new_metric = None if context.settings.metric else "balanced_accuracy"
    label = "Use balanced accuracy" if new_metric else "Use the proposed metric"
    remedy = Remedy(label, {"metric": new_metric}) if is_main_metric else None
    next_step = "Do not quote accuracy. Quote recall and precision at a chosen threshold."
    severity = Severity.WARNING if is_main_metric else Severity.NOTE
    columns, subject = (context.settings.target,), FindingSubject.MISLEADING_ACCURACY
    return [Finding(CODE, severity, columns, message, next_step, Page.THRESHOLD, remedy=remedy, subject=subject)]
