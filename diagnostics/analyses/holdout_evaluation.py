"""Scores on the test set, with their intervals, compared with the cross-validated scores."""

from dataclasses import dataclass

import numpy as np

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.model_comparison import compare_models
from diagnostics.analyses.predictions import Predictions, compute_held_out_predictions, predict_test_set
from diagnostics.analyses.score_estimates import (
    ScoreBasis,
    bootstrap_prediction_scores,
    estimate_model_scores,
    get_score_basis,
)
from diagnostics.analyses.uncertainty import Estimate, compute_standard_error
from diagnostics.metrics import Array


@dataclass(frozen=True)
class HoldoutScore:
    """One metric's estimates in cross-validation and on the holdout rows."""

    metric: str
    cv: Estimate
    cv_standard_error: float  # over the folds, or from a row bootstrap if larger: a few folds can agree by chance
    test: Estimate  # NaN if undefined on the test rows, such as ROC AUC with one class


@dataclass(frozen=True)
class HoldoutEvaluation:
    """Every metric on the holdout rows: the test set, or new labeled rows."""

    row_count: int
    scores: tuple[HoldoutScore, ...]  # the main metric first
    score_basis: ScoreBasis = ScoreBasis.CROSS_VALIDATION  # how each `HoldoutScore.cv` was estimated


def evaluate_on_test_set(context: AnalysisContext) -> HoldoutEvaluation:
    """Score the audited model on the test set, and pair each score with its cross-validated estimate."""
    return compare_holdout_with_cv(context, context.get_result(predict_test_set))


def compare_holdout_with_cv(
    context: AnalysisContext, holdout_predictions: Predictions, holdout_scores: dict[str, Estimate] | None = None
) -> HoldoutEvaluation:
    """Pair each metric's score on `holdout_predictions` with the audited model's cross-validated estimate.

    `holdout_scores`, keyed by metric name, replaces the default of bootstrapping the pooled holdout rows.
    """
    holdout_scores = holdout_scores or bootstrap_prediction_scores(context, holdout_predictions)
    predictions = context.get_result(compute_held_out_predictions)
    bootstrap_scores = bootstrap_prediction_scores(context, predictions, use_fewer_resamples=True)
    scores = []
    for metric in context.metrics:
        cv_score, fold_scores = get_audited_score(context, metric.name)
        interval = bootstrap_scores[metric.name]
        bootstrap_error = (interval.high - interval.low) / 4  # a 95% interval spans about 4 standard errors
        standard_error = np.fmax(compute_standard_error(fold_scores), bootstrap_error)
        scores.append(HoldoutScore(metric.name, cv_score, float(standard_error), holdout_scores[metric.name]))
    return HoldoutEvaluation(len(holdout_predictions.rows), tuple(scores), get_score_basis(context))


def get_audited_score(context: AnalysisContext, metric_name: str) -> tuple[Estimate, Array]:
    """Return the audited model's score estimate and its fold scores for `metric_name`.

    A finished model comparison is used if there is one, so that a reopened audit is not refitted.
    """
    if not (comparison := context.get_finished_result(compare_models)):
        estimates = context.get_result(estimate_model_scores, context.audited_model_name)
        return estimates[metric_name], context.start_cv().result().scores[metric_name]
    score_rows, fold_rows = (
        table[(table["model"] == context.audited_model_name) & (table["metric"] == metric_name)]
        for table in (comparison.scores, comparison.folds)
    )
    return Estimate(*score_rows[["mean", "low", "high"]].iloc[0].tolist()), fold_rows["score"].to_numpy()
