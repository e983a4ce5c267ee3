"""Comparison of a model with the constant baseline, which decides whether the model has found any signal."""

from dataclasses import astuple, dataclass

import numpy as np

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.score_estimates import ScoreBasis, estimate_model_scores, get_score_basis
from diagnostics.analyses.uncertainty import (
    ComparisonOutcome,
    Estimate,
    ScoreDifference,
    classify_difference,
    compare_paired_scores,
    estimate_cv_score,
)
from diagnostics.config.settings import CONSTANT_MODEL
from diagnostics.data.splits import SplitKind
from diagnostics.metrics import DEVIANCE_EXPLAINED, DEVIANCE_POWERS, METRICS, Metric, Scores

_EXPLAINED_FRACTIONS = ("r2", DEVIANCE_EXPLAINED)


@dataclass(frozen=True)
class BaselineComparison:
    """The constant baseline's score on one metric, and a model's difference from that score."""

    score: float
    model_advantage: ScoreDifference

    @property
    def model_score(self) -> float:
        return self.score + self.model_advantage.difference


def compare_with_baseline(context: AnalysisContext, metric_name: str) -> BaselineComparison:
    """Compare the audited score's own interval with the baseline, so that no verdict can contradict that interval."""
    metric = METRICS[metric_name]
    if metric_name in DEVIANCE_POWERS:
        return _compare_deviance(context, metric)
    if get_score_basis(context) == ScoreBasis.CROSS_VALIDATION:
        return _compare_fold_scores(context, context.get_fold_scores(), metric)
    score = context.get_result(estimate_model_scores, context.audited_model_name)[metric_name]
    return _compare_estimate(context, score, metric)


def has_signal(context: AnalysisContext, fold_scores: Scores | None = None) -> bool:
    """Return whether the audited model, or the model with `fold_scores`, beats the baseline by ROC AUC, R² or D².

    The main metric is not used, because accuracy and log loss can hide real signal.
    """
    metric_name = context.task.skill_metric
    if fold_scores is None:
        comparison = compare_with_baseline(context, metric_name)
    else:
        comparison = _compare_fold_scores(context, fold_scores, METRICS[metric_name])
    return comparison.model_advantage.outcome == ComparisonOutcome.BETTER


def follows_drift(context: AnalysisContext, fold_scores: Scores) -> bool:
    """Return whether a regression on ordered rows clearly beats the constant that is fitted on the other rows.

    R² and D² compare it with each fold's own mean, which no model is told, so under drift they can miss that gain.
    """
    if context.task.is_classification or context.dataset.split not in (SplitKind.TIME, SplitKind.BLOCKS):
        return False
    # Under drift, both R² and the size of the errors vary too much between folds for a paired test.
    error_ratios = fold_scores["mae"] / context.get_fold_scores(CONSTANT_MODEL)["mae"]
    difference = compare_paired_scores(
        error_ratios, np.ones_like(error_ratios), METRICS["mae"], context.matrix.validation_train_ratio
    )
    return difference.is_material_gain


def _compare_fold_scores(context: AnalysisContext, fold_scores: Scores, metric: Metric) -> BaselineComparison:
    score = estimate_cv_score(fold_scores[metric.name], metric, context.matrix.validation_train_ratio)
    return _compare_estimate(context, score, metric)


def _compare_estimate(context: AnalysisContext, score: Estimate, metric: Metric) -> BaselineComparison:
    if metric.name in _EXPLAINED_FRACTIONS:  # under drift the training mean is a poorer baseline than they assume
        baseline = 0.0
    else:
        baseline = float(context.get_fold_scores(CONSTANT_MODEL)[metric.name].mean())
    difference, low, high = (value - baseline for value in astuple(score))
    return BaselineComparison(baseline, classify_difference(difference, low, high, metric, baseline))


def _compare_deviance(context: AnalysisContext, metric: Metric) -> BaselineComparison:
    """Compare the audited deviance with the baseline's, with the interval of the fraction that is removed.

    A deviance varies far more between samples of rows than between models, so its own interval would hide the gain.
    """
    scores = context.get_result(estimate_model_scores, context.audited_model_name)
    deviance, explained = scores[metric.name].mean, scores[DEVIANCE_EXPLAINED]
    baseline = float(context.get_fold_scores(CONSTANT_MODEL)[metric.name].mean())
    low, high = -baseline * explained.high, -baseline * explained.low
    return BaselineComparison(baseline, classify_difference(deviance - baseline, low, high, metric, baseline))
