"""The score of new rows, and scores by period where the table has a time column."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from diagnostics.analyses.changes.weighting import select_comparison_metric
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.holdout_evaluation import HoldoutEvaluation, compare_holdout_with_cv
from diagnostics.analyses.predictions import Predictions
from diagnostics.analyses.score_estimates import bootstrap_pooled_scores
from diagnostics.analyses.uncertainty import Estimate
from diagnostics.config.column_kinds import ColumnKind
from diagnostics.data.encoding import format_value
from diagnostics.weighting import select_weights

# All of these are judgements.
_MAX_DISPLAYED_PERIOD_COUNT = 6
_MIN_PERIOD_ROW_COUNT = 100  # of a displayed period, on average
_MAX_AVERAGED_PERIOD_COUNT = 20


def find_time_column(context: AnalysisContext) -> str | None:
    """Return the name of the configured time column, or else of the first date column, or None."""
    date_columns = (column.name for column in context.dataset.table.columns if column.kind == ColumnKind.DATE)
    return context.settings.time or next(date_columns, None)


def compute_scores_by_period(
    context: AnalysisContext, reference: Predictions, current: Predictions, current_frame: pd.DataFrame
) -> pd.DataFrame:
    """Tabulate the comparison metric and its interval over consecutive periods of the reference and the current rows.

    The table is empty if `current_frame` has no time column.
    """
    time_column = find_time_column(context)
    samples = (("then", reference, context.dataset.train), ("now", current, current_frame))
    records = []
    for sample_name, predictions, frame in samples if time_column in current_frame else ():
        times = _get_prediction_times(predictions, frame[time_column])
        period_count = int(np.clip(len(times) // _MIN_PERIOD_ROW_COUNT, 1, _MAX_DISPLAYED_PERIOD_COUNT))
        for period in _split_into_periods(times, period_count):
            score = _bootstrap_period_scores(context, predictions, period)[select_comparison_metric(context).name]
            ends = (end.floor("D") if isinstance(end, pd.Timestamp) else end for end in (period.min(), period.max()))
            period_label = " to ".join(dict.fromkeys(map(format_value, ends)))
            records.append({"when": sample_name, "period": period_label, "rows": len(period), **asdict(score)})
    return pd.DataFrame(records, columns=["when", "period", "rows", "mean", "low", "high"])


def split_into_fold_sized_periods(
    context: AnalysisContext, current: Predictions, current_frame: pd.DataFrame
) -> list[pd.Series]:
    """Split the new rows' times into periods with about as many rows as a validation fold; none without a time split.

    Pooling a longer span would credit the model for level changes between periods, and inflate its score against CV.
    """
    if context.settings.time not in current_frame:
        return []
    times = _get_prediction_times(current, current_frame[context.settings.time])
    mean_fold_size = np.mean([len(fold.validation) for fold in context.matrix.folds])
    return _split_into_periods(times, int(np.clip(round(len(times) / mean_fold_size), 1, _MAX_AVERAGED_PERIOD_COUNT)))


def evaluate_new_rows(context: AnalysisContext, current: Predictions, current_frame: pd.DataFrame) -> HoldoutEvaluation:
    """Score the labeled new rows as the audit was scored, with the comparison metric first."""
    periods = split_into_fold_sized_periods(context, current, current_frame)
    averaged_scores = _average_period_scores(context, current, periods) if len(periods) > 1 else None
    evaluation = compare_holdout_with_cv(context, current, averaged_scores)
    scores = sorted(evaluation.scores, key=lambda score: score.metric != select_comparison_metric(context).name)
    return replace(evaluation, scores=tuple(scores))


def _average_period_scores(
    context: AnalysisContext, predictions: Predictions, periods: list[pd.Series]
) -> dict[str, Estimate]:
    """Score each of `periods` separately, and return the mean score with its interval, keyed by metric name."""
    scores_by_period = [_bootstrap_period_scores(context, predictions, period) for period in periods]
    return {
        metric.name: _average_estimates([period_scores[metric.name] for period_scores in scores_by_period])
        for metric in context.metrics
    }


def _average_estimates(estimates: list[Estimate]) -> Estimate:
    """Average independent `estimates`, ignoring NaNs and adding their interval half-widths in quadrature."""
    valid_estimates = pd.DataFrame(estimates).dropna(subset="mean")  # one class gives no ROC AUC
    if valid_estimates.empty:
        return estimates[0]
    mean = float(valid_estimates["mean"].mean())
    lower_width, upper_width = (
        float(np.linalg.norm(valid_estimates[end] - valid_estimates["mean"])) / len(valid_estimates)
        for end in ("low", "high")
    )
    return Estimate(mean, mean - lower_width, mean + upper_width)


def _get_prediction_times(predictions: Predictions, time_values: pd.Series) -> pd.Series:
    """Return the non-missing time of each predicted row, indexed by the row's position in `predictions`."""
    return time_values.loc[predictions.rows["row"]].reset_index(drop=True).dropna()


def _split_into_periods(times: pd.Series, period_count: int) -> list[pd.Series]:
    """Split `times` into at most `period_count` consecutive periods of similar size, keeping equal times together."""
    return [period for _, period in times.groupby(period_count * (times.rank(method="min") - 1) // len(times))]


def _bootstrap_period_scores(
    context: AnalysisContext, predictions: Predictions, period: pd.Series
) -> dict[str, Estimate]:
    """Bootstrap every metric on the rows of `predictions` whose positions are the index of `period`."""
    rows = period.index.to_numpy()
    return bootstrap_pooled_scores(
        context,
        predictions.y_true[rows],
        predictions.y_pred[rows],
        predictions.group_ids[rows],
        select_weights(predictions.weights, rows),
        use_fewer_resamples=True,
    )
