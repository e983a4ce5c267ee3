"""Check for a user's fitted estimator that its refits do not reproduce."""

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.refit_mismatch import compare_with_refits
from diagnostics.checks.finding import Finding, FindingSubject, Severity, require_capability
from diagnostics.config.pages import Page
from diagnostics.formatting import format_names, format_number, format_percent, quote_name
from diagnostics.metrics import METRICS, OutputKind
from diagnostics.models.model import Capability
from diagnostics.models.refit_comparison import RefitComparison

CODE = "refit-mismatch"
TITLE = "Refits do not reproduce your fitted model"


def run_check(context: AnalysisContext) -> list[Finding]:
    """Detect a fitted estimator whose predictions or score differ from those of its clones refitted on this table."""
    require_capability(context, Capability.ORIGINAL)
    comparison = context.get_result(compare_with_refits)
    if not comparison.is_mismatch:
        return []
    message = (
        f"{_describe_mismatch(context, comparison)} The likely causes are sample weights or resampling, a transformed "
        "target, a step outside the Pipeline such as a scaler or an encoder, or another column order."
    )
    fails_on_table = comparison.scores_worse or bool(comparison.error_message or comparison.swapped_columns)
    subject = FindingSubject.FAILS_ON_TABLE if fails_on_table else FindingSubject.NONE
    return [Finding(CODE, Severity.CRITICAL, (), message, _describe_next_step(context), Page.DATA, subject=subject)]


def _describe_next_step(context: AnalysisContext) -> str:
    """Return advice on how to audit a model that its refits do not reproduce."""
    pipeline_advice = (
        "class_weight in place of weights"
        if context.task.is_classification
        else "a TransformedTargetRegressor if needed"
    )
    next_step = f"Audit a Pipeline that holds every step, with {pipeline_advice}, or audit a column of its scores."
    if not context.dataset.test_file_digest:
        next_step += " If it takes the table as it is, a test file gives its own score."
    return next_step


def _describe_mismatch(context: AnalysisContext, comparison: RefitComparison) -> str:
    """Describe the most specific difference that was found between the fitted estimator and its refits."""
    if comparison.error_message:
        return f"Refits run on this table, and the fitted model does not. {comparison.error_message.removesuffix('.')}."
    if comparison.swapped_columns:
        columns = format_names(comparison.swapped_columns)
        return f"Your fitted model predicts the training rows clearly better with {columns} swapped."
    if comparison.scores_worse:
        return (
            f"On a sample of the training rows, your fitted model has {METRICS[context.task.skill_metric].label} "
            f"{format_number(comparison.fitted_score)}, and refits that have not seen them have "
            f"{format_number(comparison.refit_score)}."
        )
    if comparison.mean_differs:
        return _describe_mean_predictions(context, comparison)
    return (
        f"Your fitted model's predictions differ from its refits' by {format_number(comparison.distance)} on average, "
        f"where refits on separate rows differ by {format_number(comparison.refit_distance)}."
    )


def _describe_mean_predictions(context: AnalysisContext, comparison: RefitComparison) -> str:
    """Return a sentence that compares the mean prediction of the fitted estimator with that of its refits."""
    classes = context.dataset.classes
    means = (comparison.fitted_mean, comparison.refit_mean)
    if classes and context.dataset.output_kind != OutputKind.RANKING:
        class_index = 1 if len(classes) == 2 else comparison.output_index
        quantity = f"prediction of {quote_name(classes[class_index])}"
        fitted_mean, refit_mean = map(format_percent, means)
    else:
        quantity = "prediction"
        fitted_mean, refit_mean = map(format_number, means)
    return f"On the same rows, your fitted model's mean {quantity} is {fitted_mean}, and its refits' is {refit_mean}."
