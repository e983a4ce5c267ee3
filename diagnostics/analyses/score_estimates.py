"""A model's scores with 95% intervals: from the folds if it can be refitted, and otherwise from a bootstrap."""

from dataclasses import dataclass

import numpy as np

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.predictions import Predictions, compute_held_out_predictions
from diagnostics.analyses.uncertainty import Estimate, ScoreDifference, classify_difference, estimate_cv_score
from diagnostics.config.enums import StringEnum
from diagnostics.metrics import METRICS, Array, Metric, Scores, stack_scores
from diagnostics.tasks import Task
from diagnostics.weighting import Weights, select_weights

# Both trade the precision of a bootstrap interval against run time. Judgements.
_RESAMPLE_COUNT = 300
_MAX_SAMPLED_GROUP_COUNT = 5000


class ScoreBasis(StringEnum):
    """How a score was estimated: per fold, or pooled over all training rows."""

    CROSS_VALIDATION = "in cross-validation"
    TRAINING_ROWS = "on the audited rows"


SCORE_BASIS_PHRASES = {
    ScoreBasis.CROSS_VALIDATION: "in cross-validation",
    ScoreBasis.TRAINING_ROWS: "on the audited rows",
}


@dataclass(frozen=True, eq=False)
class BootstrapScores:
    """A model's scores on all rows pooled, and on each bootstrap resample."""

    pooled: Scores
    resampled: Scores
    width_scale: float  # corrects intervals for resamples that are smaller than the table

    def estimate_score(self, metric: Metric) -> Estimate:
        return self._build_percentile_interval(self.pooled[metric.name], self.resampled[metric.name], metric.bounds)

    def compare_with(self, reference: BootstrapScores, metric: Metric) -> ScoreDifference:
        """Classify the paired difference of this model's score from that of `reference`, on the same resamples."""
        name = metric.name
        difference = self._build_percentile_interval(
            self.pooled[name] - reference.pooled[name], self.resampled[name] - reference.resampled[name]
        )
        return classify_difference(
            difference.mean, difference.low, difference.high, metric, float(reference.pooled[name])
        )

    def _build_percentile_interval(
        self, pooled_value: Array, resampled_values: Array, bounds: tuple[float, float] = (-np.inf, np.inf)
    ) -> Estimate:
        """Return `pooled_value` with the 95% percentile interval, which is clipped to `bounds` and contains it."""
        value, valid_values = float(pooled_value), resampled_values[~np.isnan(resampled_values)]
        percentiles = np.quantile(valid_values, [0.025, 0.975]) if len(valid_values) else np.full(2, np.nan)
        low, high = np.clip(value + self.width_scale * (percentiles - value), *bounds)
        return Estimate(value, float(np.minimum(low, value)), float(np.maximum(high, value)))


def get_score_basis(context: AnalysisContext, model_name: str | None = None) -> ScoreBasis:
    """Return how the scores of the model (by default the audited one) are estimated.

    Precomputed predictions belong to no fold, so they are scored on all training rows pooled, as their owner would.
    """
    is_pooled = context.get_model(model_name).has_precomputed_predictions
    return ScoreBasis.TRAINING_ROWS if is_pooled else ScoreBasis.CROSS_VALIDATION


def estimate_model_scores(context: AnalysisContext, model_name: str) -> dict[str, Estimate]:
    """Return the model's score and 95% interval for each metric, keyed by metric name."""
    fit = context.start_cv(model_name).result()
    if get_score_basis(context, model_name) == ScoreBasis.TRAINING_ROWS:
        return bootstrap_pooled_scores(
            context, context.matrix.y, fit.predictions, context.dataset.group_ids, context.matrix.weights
        )
    return {
        metric.name: estimate_cv_score(fit.scores[metric.name], metric, context.matrix.validation_train_ratio)
        for metric in context.metrics
    }


def bootstrap_pooled_scores(
    context: AnalysisContext,
    y_true: Array,
    y_pred: Array,
    group_ids: Array,
    weights: Weights,
    use_fewer_resamples: bool = False,
) -> dict[str, Estimate]:
    """Score the audited model on all rows pooled, with 95% cluster bootstrap intervals. Keyed by metric name."""
    bootstrap = run_bootstrap(
        context, get_audited_task(context), y_true, y_pred, group_ids, weights, use_fewer_resamples
    )
    metrics = dict.fromkeys([*context.metrics, METRICS[context.task.skill_metric]])  # the checks use the skill metric
    return {metric.name: bootstrap.estimate_score(metric) for metric in metrics}


def bootstrap_prediction_scores(
    context: AnalysisContext, predictions: Predictions, use_fewer_resamples: bool = False
) -> dict[str, Estimate]:
    """Call `bootstrap_pooled_scores` on all rows of `predictions`."""
    return bootstrap_pooled_scores(
        context, predictions.y_true, predictions.y_pred, predictions.group_ids, predictions.weights, use_fewer_resamples
    )


def get_audited_task(context: AnalysisContext) -> Task:
    """Return the task that scores the audited model. An estimator's includes its own decision threshold."""
    return context.get_result(compute_held_out_predictions).task if context.dataset.estimator else context.task


def run_bootstrap(
    context: AnalysisContext,
    task: Task,
    y_true: Array,
    y_pred: Array,
    group_ids: Array,
    weights: Weights,
    use_fewer_resamples: bool = False,
) -> BootstrapScores:
    """Score all rows, and resamples of whole groups. Equal `group_ids` give equal resamples, which pairs two models.

    With very many groups, each resample draws only m of the n groups, and intervals are scaled by sqrt(m / n).
    `use_fewer_resamples` gives faster, less precise intervals.
    """
    rows_by_group = np.argsort(group_ids, kind="stable")
    _, group_starts, group_sizes = np.unique(group_ids[rows_by_group], return_index=True, return_counts=True)
    rng = np.random.default_rng(context.settings.seed)
    sample_size = min(
        len(group_sizes), _MAX_SAMPLED_GROUP_COUNT // 5 if use_fewer_resamples else _MAX_SAMPLED_GROUP_COUNT
    )
    scores = []
    for _ in range(_RESAMPLE_COUNT // 3 if use_fewer_resamples else _RESAMPLE_COUNT):
        sampled_groups = rng.integers(len(group_sizes), size=sample_size)
        sample_ends = group_sizes[sampled_groups].cumsum()
        offsets = np.repeat(
            group_starts[sampled_groups] + group_sizes[sampled_groups] - sample_ends, group_sizes[sampled_groups]
        )
        rows = rows_by_group[offsets + np.arange(sample_ends[-1])]  # every row of each sampled group
        scores.append(task.compute_scores(y_true[rows], y_pred[rows], select_weights(weights, rows)))
    width_scale = float(np.sqrt(sample_size / len(group_sizes))) if len(group_sizes) > 1 else np.nan
    return BootstrapScores(task.compute_scores(y_true, y_pred, weights), stack_scores(scores), width_scale)
