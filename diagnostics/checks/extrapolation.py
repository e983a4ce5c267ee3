"""Check for later rows that a tree model cannot predict, because it cannot go beyond the targets that it has seen."""

from dataclasses import replace

import numpy as np

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.model_comparison import compare_models
from diagnostics.analyses.uncertainty import ComparisonOutcome
from diagnostics.checks.finding import (
    MATERIAL_SKILL_DELTA,
    CheckNotApplicableError,
    Finding,
    Severity,
    require_capability,
)
from diagnostics.config.pages import Page
from diagnostics.data.column_roles import ExclusionReason
from diagnostics.data.matrix import Matrix
from diagnostics.data.splits import Fold
from diagnostics.data.target_scale import TargetScale
from diagnostics.formatting import format_number, format_percent, quote_name
from diagnostics.metrics import Array
from diagnostics.models.model import Capability
from diagnostics.trees.evaluation import CvResult

CODE = "extrapolation"
TITLE = "Later rows go beyond what the model has seen"
DESCRIBES_MODEL = True
# Targets out of range are reported from these fractions of the later rows and of their squared error. Judgements.
_MIN_OUTSIDE_ROW_FRACTION = 0.05
_MIN_OUTSIDE_ERROR_FRACTION = 0.1
_LINEAR_MODEL_PHRASES = {
    ComparisonOutcome.BETTER: "does better",
    ComparisonOutcome.WORSE: "does worse",
    ComparisonOutcome.EQUIVALENT: "does no better",
    ComparisonOutcome.UNDECIDED: "is not shown to do better",
}


def run_check(context: AnalysisContext) -> list[Finding]:
    """Detect forward error that comes from targets outside the training range, or from a trend in the target."""
    if context.task.is_classification or not context.settings.time:
        raise CheckNotApplicableError("It needs a numeric target and a time column.")
    require_capability(context, Capability.TREES)
    if not (evidence := [text for text in (_describe_outside_rows(context), _describe_trend(context)) if text]):
        return []
    sentences, remedy = ["Trees cannot predict beyond the targets that they have seen.", *evidence], None
    next_step = "Predict the change from an earlier period instead of the level, or refit often."
    if context.dataset.excluded_columns.get(context.settings.time) == ExclusionReason.TIME_COLUMN:
        next_step += (
            f" A linear model can follow a trend only with {quote_name(context.settings.time)} put back (--keep)."
        )
    comparison = context.get_result(compare_models)
    if linear := next((other for other in comparison.list_alternatives() if other.candidate.model == "linear"), None):
        scores = f"{format_number(linear.score)} against {format_number(comparison.audited_score)}"
        phrase = _LINEAR_MODEL_PHRASES[linear.difference.outcome]
        sentences.append(f"The linear model {phrase}: {context.metric.label} {scores}.")
        if linear.is_clearly_better and linear.has_signal:
            next_step, remedy = "Use the linear model for later rows.", linear.candidate.build_remedy(context)
    columns = (context.settings.time,)
    return [Finding(CODE, Severity.WARNING, columns, " ".join(sentences), next_step, Page.MODELS, remedy=remedy)]


def _describe_outside_rows(context: AnalysisContext) -> str | None:
    """Return a sentence on the later targets outside their fold's training range, or None if those matter little."""
    y, folds = context.matrix.y, context.matrix.folds
    rows = np.concatenate([fold.validation for fold in folds])
    nearest_seen = np.concatenate([y[validation].clip(y[train].min(), y[train].max()) for train, validation in folds])
    row_fraction = np.mean(y[rows] != nearest_seen)
    unavoidable_error = np.square(y[rows] - nearest_seen).sum()
    total_error = np.square(y[rows] - context.start_cv().result().predictions[rows, 0]).sum()
    if row_fraction < _MIN_OUTSIDE_ROW_FRACTION or unavoidable_error < _MIN_OUTSIDE_ERROR_FRACTION * total_error:
        return None
    return (
        f"In {format_percent(round(row_fraction, 2))} of the later rows, {quote_name(context.settings.target)} "
        "lies outside the range of the earlier rows."
    )


def _describe_trend(context: AnalysisContext) -> str | None:
    """Return a sentence on the score with a linear trend removed, or None unless that is materially better.

    The trend is fitted on each fold's training rows, subtracted from the target, and added to the predictions.
    """
    if not context.has_capability(Capability.BUILT_IN):
        return None
    matrix, model, before = context.matrix, context.get_model(), context.start_cv().result()
    trends = [_fit_trend(np.asarray(context.dataset.splitter.times), matrix.y, fold) for fold in matrix.folds]
    jobs = [
        model.with_matrix(_subtract_trend(matrix, trend, fold)).start_cv_scoring()
        for trend, fold in zip(trends, matrix.folds, strict=True)
    ]
    fold_predictions = [
        (job.result().predictions + trend[:, None])[fold.validation]
        for job, trend, fold in zip(jobs, trends, matrix.folds, strict=True)
    ]
    after = CvResult.from_fold_predictions(matrix, fold_predictions, before.cost)
    skill_gains = after.scores[context.task.skill_metric] - before.scores[context.task.skill_metric]
    if not min(np.mean(skill_gains), np.median(skill_gains)) >= MATERIAL_SKILL_DELTA:  # not from one fold alone
        return None
    score_before, score_after = (format_number(fit.scores[context.metric.name].mean()) for fit in (before, after))
    return (
        "A trend explains part of the forward error: with a straight line over time taken out before fitting and "
        f"added back after, {context.metric.label} goes from {score_before} to {score_after}."
    )


def _fit_trend(times: Array, y: Array, fold: Fold) -> Array:
    """Fit a straight line to `y` over `times` on the fold's training rows, and return its value for every row."""
    if times.dtype.kind not in "Mif":  # ordered labels, such as quarters
        times = np.unique(times, return_inverse=True)[1]
    elapsed = (times - times.min()).astype(float)
    basis = np.column_stack([np.ones(len(y)), elapsed / elapsed.max()])
    return np.asarray(basis @ np.linalg.lstsq(basis[fold.train], y[fold.train])[0])


def _subtract_trend(matrix: Matrix, trend: Array, fold: Fold) -> Matrix:
    """Return a matrix with `trend` subtracted from the target, and with only `fold`."""
    residuals = matrix.y - trend
    return replace(matrix, y=residuals, folds=(fold,), scale=TargetScale.create_for_trees(matrix.task, residuals))
