"""Check for a test set that contradicts cross-validation, a threshold rule or a prediction interval."""

import numpy as np

from diagnostics.analyses.changes.columns import find_harmful_test_set_changes
from diagnostics.analyses.changes.weighting import select_comparison_metric
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.holdout_evaluation import HoldoutEvaluation, HoldoutScore, evaluate_on_test_set
from diagnostics.analyses.refit_mismatch import has_refit_mismatch
from diagnostics.analyses.residuals import Residuals, analyze_residuals
from diagnostics.analyses.routing import Routing, analyze_routing
from diagnostics.analyses.score_estimates import SCORE_BASIS_PHRASES
from diagnostics.analyses.threshold import BOUNDED_RATE_BY_RULE, ThresholdSelection, analyze_threshold
from diagnostics.analyses.uncertainty import Estimate
from diagnostics.checks.finding import Finding, FindingSubject, Severity
from diagnostics.config.pages import Page
from diagnostics.config.settings import ThresholdRule
from diagnostics.formatting import format_number, format_percent
from diagnostics.metrics import METRICS
from diagnostics.models.model import Capability

CODE = "test-disagrees"
TITLE = "The test set disagrees"
# A score difference of this many of the metric's margins is material. A judgement.
MATERIAL_MARGIN_MULTIPLIER = 2.5
# Times the half-width of a 95% interval: z = 2.45, which chance exceeds in under 1% of audits (one-sided).
_HALF_WIDTH_MULTIPLIER = 1.25
# A bound is violated if the error rate is over this many times the rate that the bound allows. A judgement.
_MIN_VIOLATION_RATIO = 1.2
# How far the true coverage of a prediction interval may be below its level by chance. A judgement.
COVERAGE_TOLERANCE = 0.02
_MAX_CAUSE_COUNT = 2  # keeps the message readable
_NO_CAUSE_MESSAGE = (
    "No change in a column is seen to account for it; the columns may bear on the target in another way there."
)
_RATE_LABELS = {"fpr": "false-positive rate", "recall": "recall", "precision": "precision"}


def run_check(context: AnalysisContext, rule: ThresholdRule, interval_level: float) -> list[Finding]:
    """Detect disagreement between the test set and the training rows' estimates, beyond the noise in both.

    It reports a test score below the cross-validated score, a violated threshold `rule`, coverage below
    `interval_level`, and a fitted estimator that scores so well that it may have been trained on the test file.
    """
    findings = _check_trained_on_test_file(context)
    if has_refit_mismatch(context):
        return findings
    return findings + _check_test_performance(context, rule, interval_level)


def _check_trained_on_test_file(context: AnalysisContext) -> list[Finding]:
    """Return a warning if the fitted estimator's test score is significantly better than its refits' CV score."""
    if not (context.has_capability(Capability.ORIGINAL) and context.dataset.test_file_digest):
        return []
    evaluation = context.get_result(evaluate_on_test_set)
    metric = select_comparison_metric(context)
    score = next(score for score in evaluation.scores if score.metric == metric.name)
    shortfall, half_width = compute_shortfall_and_half_width(score)
    material_difference = MATERIAL_MARGIN_MULTIPLIER * metric.compute_margin(score.cv.mean)
    is_significantly_better = -shortfall > max(_HALF_WIDTH_MULTIPLIER * half_width, material_difference)
    if not is_significantly_better:
        return []
    message = (
        f"On the {evaluation.row_count:,} test rows, your fitted model has {metric.label} "
        f"{format_number(score.test.mean)}, against {format_number(score.cv.mean)} for its refits in cross-validation. "
        "It may have been trained on those rows."
    )
    next_step = (
        "Do not quote the test score unless the model was fitted without them, on more or better rows than these."
    )
    subject = FindingSubject.SEEN_IN_TRAINING
    return [Finding(CODE, Severity.WARNING, (), message, next_step, Page.THRESHOLD, subject=subject)]


def _check_test_performance(context: AnalysisContext, rule: ThresholdRule, interval_level: float) -> list[Finding]:
    """Return critical findings for a low test score and for a violated bound, naming the columns that shifted."""
    rows_label = "the test set"
    if context.task.is_classification:
        violation = describe_rule_violation(analyze_threshold(context, rule, opened=True), rows_label)
        if rule.min_accuracy is not None:
            violation = describe_routing_violation(analyze_routing(context, rule, opened=True), rows_label) or violation
    else:
        violation = describe_coverage_violation(analyze_residuals(context, interval_level, opened=True), rows_label)
    shortfall = _describe_test_shortfall(context)
    if not (shortfall or violation):
        return []

    changes = find_harmful_test_set_changes(context)[:_MAX_CAUSE_COUNT]
    if changes:
        cause = f"There, {'; and '.join(map(str, changes))}."
    elif context.dataset.score_columns:
        cause = "No change in a feature accounts for it. Check that its scores were made and scaled as the first were."
    else:
        cause = _NO_CAUSE_MESSAGE
    follow_up = (
        " if that change is real, and fix the test rows if it is an error."
        if changes
        else ", and find out what has changed."
    )
    columns = tuple(change.name for change in changes)
    candidates = (
        (FindingSubject.TEST_SHORTFALL, shortfall, "Quote the test score"),
        (FindingSubject.BOUND_VIOLATION, violation and f"{violation}.", "Quote what the test set shows"),
    )
    return [
        Finding(
            CODE, Severity.CRITICAL, columns, f"{message} {cause}", advice + follow_up, Page.THRESHOLD, subject=subject
        )
        for subject, message, advice in candidates
        if message
    ]


def _describe_test_shortfall(context: AnalysisContext) -> str:
    """Describe a test score that is significantly worse than the audited score, or return "" if there is none."""
    evaluation = context.get_result(evaluate_on_test_set)
    if not (score := find_score_with_shortfall(context, evaluation)):
        return ""
    label = METRICS[score.metric].label
    return (
        f"On the {evaluation.row_count:,} test rows, {label} is {format_score_estimate(score.test)}, "
        f"against {format_number(score.cv.mean)} {SCORE_BASIS_PHRASES[evaluation.score_basis]}. "
        "Chance does not explain that."
    )


def find_score_with_shortfall(
    context: AnalysisContext, evaluation: HoldoutEvaluation, margin_multiplier: float = MATERIAL_MARGIN_MULTIPLIER
) -> HoldoutScore | None:
    """Return the first holdout score that is worse than CV by more than noise and `margin_multiplier` margins, or None.

    It considers the main metric, and also ROC AUC or R², because accuracy can hide a large drop in those.
    """
    metric_names = (select_comparison_metric(context).name, context.task.skill_metric)
    scores = (score for score in evaluation.scores if score.metric in metric_names)
    return next((score for score in scores if _has_significant_shortfall(score, margin_multiplier)), None)


def compute_shortfall_and_half_width(score: HoldoutScore) -> tuple[float, float]:
    """Return how much worse the holdout score is than the CV score, and the half-width of that gap's 95% interval."""
    metric, test = METRICS[score.metric], score.test
    test_half_width = test.high - test.mean if metric.sign > 0 else test.mean - test.low
    half_width = np.hypot(test_half_width, 2 * score.cv_standard_error)
    return metric.sign * (score.cv.mean - test.mean), float(half_width)


def _has_significant_shortfall(score: HoldoutScore, margin_multiplier: float) -> bool:
    """Return whether the holdout score is worse than CV by more than noise and `margin_multiplier` margins."""
    shortfall, half_width = compute_shortfall_and_half_width(score)
    margin = METRICS[score.metric].compute_margin(score.cv.mean)
    return bool(shortfall > _HALF_WIDTH_MULTIPLIER * half_width and shortfall > margin_multiplier * margin)


def describe_rule_violation(result: ThresholdSelection, rows_label: str) -> str:
    """Return a clause on how the rows named by `rows_label` violate the threshold rule, or "" if they do not."""
    rule = result.rule
    rate_name = BOUNDED_RATE_BY_RULE.get(rule.kind)
    if not (rate_name and result.cut and result.test):
        return ""
    expected, observed = getattr(result.cut, rate_name), getattr(result.test, rate_name)
    is_upper_bound = rule.kind == "max_fpr"
    if not _violates_bound(observed, rule.value, expected, is_upper_bound):
        return ""
    return (
        f"On {rows_label}, the threshold's {_RATE_LABELS[rate_name]} is {_format_rate_estimate(observed)}, against a "
        f"{'cap' if is_upper_bound else 'floor'} of {format_percent(rule.value)}"
    )


def describe_routing_violation(result: Routing, rows_label: str) -> str:
    """Return a clause on how the rows named by `rows_label` miss the routing rule's floor, or "" if they do not."""
    if not (result.min_accuracy and result.cut and result.test):
        return ""
    if not _violates_bound(result.test.accuracy, result.min_accuracy, result.cut.accuracy, is_upper_bound=False):
        return ""
    return (
        f"On {rows_label}, the routed rows' accuracy is {_format_rate_estimate(result.test.accuracy)}, against a "
        f"floor of {format_percent(result.min_accuracy)}"
    )


def describe_coverage_violation(result: Residuals, rows_label: str) -> str:
    """Return a clause on how the prediction interval under-covers the rows named by `rows_label`, or else ""."""
    coverage, level = result.test_coverage, result.level
    expected = Estimate(level, level - COVERAGE_TOLERANCE, level)
    if not coverage or not _violates_bound(coverage, level, expected, is_upper_bound=False):
        return ""
    coverage_text = _format_rate_estimate(coverage)
    return f"The {format_percent(level)} prediction interval holds only {coverage_text} of {rows_label}"


def _violates_bound(observed: Estimate, bound: float, expected: Estimate, is_upper_bound: bool) -> bool:
    """Return whether the `observed` rate misses `bound` both materially and significantly.

    The observed interval must also clear the interval `expected` from the training rows, to allow for the sampling
    error of both the test rows and the threshold selection.
    """
    if is_upper_bound:
        return observed.mean > _MIN_VIOLATION_RATIO * bound and observed.low > max(bound, expected.high)
    return 1 - observed.mean > _MIN_VIOLATION_RATIO * (1 - bound) and observed.high < min(bound, expected.low)


def format_score_estimate(score: Estimate) -> str:
    """Format a score and its interval, such as "0.810 (0.780 to 0.840)"."""
    return f"{format_number(score.mean)} ({format_number(score.low)} to {format_number(score.high)})"


def _format_rate_estimate(rate: Estimate) -> str:
    """Format a rate and its interval, such as "12% (9% to 15%)"."""
    return f"{format_percent(rate.mean)} ({format_percent(rate.low)} to {format_percent(rate.high)})"
