"""Regression residuals: their distribution, prediction intervals, and bias by decile of the target."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.interval_coverage import summarize_coverage_by_quintile
from diagnostics.analyses.intervals import (
    PredictionIntervals,
    TargetSample,
    compute_interval_offsets,
    fit_held_out_intervals,
)
from diagnostics.analyses.predictions import Predictions, compute_held_out_predictions, predict_test_set
from diagnostics.analyses.quantile_bins import assign_quantile_bins
from diagnostics.analyses.uncertainty import Estimate, estimate_weighted_rate

_BIN_COUNT = 40  # of the histogram, and of each axis of the density plot


@dataclass(frozen=True, eq=False)
class Residuals:
    """A summary of held-out residuals. A residual is the actual value minus the prediction.

    With an exposure, the scores are those of the rate, and all else is of the count or amount.
    """

    scores: dict[str, float]
    level: float
    offsets: tuple[float, float] | None  # add to a prediction for an interval of one width; None with too few rows
    is_exchangeable: bool
    density: pd.DataFrame  # 2D bins of predicted (x) against actual (y): x, x2, y, y2, rows
    histogram: pd.DataFrame  # low, high, rows
    by_tenth: pd.DataFrame  # of the actual value: tenth, actual, predicted, residual, low, high, mae, rows
    predicted_range: tuple[float, float]
    actual_range: tuple[float, float]
    test_scores: dict[str, float] | None = None
    test_coverage: Estimate | None = None  # of `intervals`
    intervals: PredictionIntervals | None = None  # whose width follows the prediction; None with too few rows
    # By fifth of the predictions: fifth, min_prediction, max_prediction, width, rows, coverage, low, high. With test
    # predictions, also test_rows, test_coverage, test_low and test_high.
    coverage_by_fifth: pd.DataFrame | None = None


def analyze_residuals(context: AnalysisContext, level: float, opened: bool) -> Residuals:
    """Summarize the held-out residuals with intervals of coverage `level`, and the test set's too if it is `opened`."""
    return summarize_residuals(
        context.get_result(compute_held_out_predictions),
        level,
        context.get_result(predict_test_set) if opened else None,
    )


def summarize_residuals(
    predictions: Predictions, level: float = 0.9, test_predictions: Predictions | None = None
) -> Residuals:
    """Summarize the residuals of `predictions`, and compute prediction intervals with coverage `level`.

    If `test_predictions` is given, also compute their scores and the fraction that the intervals cover.
    """
    intervals, sample = fit_held_out_intervals(predictions, level), TargetSample.from_predictions(predictions)
    test_sample = None if test_predictions is None else TargetSample.from_predictions(test_predictions)
    coverage = None
    if intervals and test_sample:
        is_covered = intervals.compute_coverage_mask(test_sample)
        coverage = estimate_weighted_rate(is_covered, test_sample.group_ids, test_sample.weights)
    return Residuals(
        scores=compute_overall_scores(predictions),
        level=level,
        offsets=compute_interval_offsets(sample, level),
        is_exchangeable=predictions.is_exchangeable,
        density=_build_density_table(sample),
        histogram=_build_histogram(sample),
        by_tenth=_summarize_by_target_decile(sample),
        predicted_range=(float(sample.predicted.min()), float(sample.predicted.max())),
        actual_range=(float(sample.actual.min()), float(sample.actual.max())),
        test_scores=None if test_predictions is None else compute_overall_scores(test_predictions),
        test_coverage=coverage,
        intervals=intervals,
        coverage_by_fifth=summarize_coverage_by_quintile(intervals, level, sample, test_sample) if intervals else None,
    )


def compute_overall_scores(predictions: Predictions) -> dict[str, float]:
    """Compute every metric of the task on all rows of `predictions` pooled."""
    scores = predictions.task.compute_scores(predictions.y_true, predictions.y_pred, predictions.weights)
    return {name: float(score) for name, score in scores.items()}


def _build_histogram(sample: TargetSample) -> pd.DataFrame:
    """Return the histogram of the residuals. Its weighted row counts sum to the number of rows."""
    counts, edges = np.histogram(sample.residuals, _BIN_COUNT, weights=sample.weights / sample.weights.mean())
    return pd.DataFrame({"low": edges[:-1], "high": edges[1:], "rows": counts})


def _build_density_table(sample: TargetSample) -> pd.DataFrame:
    """Return the non-empty bins of predicted (x to x2) against actual values (y to y2), with weighted row counts."""
    edges = np.histogram_bin_edges(np.append(sample.predicted, sample.actual), _BIN_COUNT)
    weights = sample.weights / sample.weights.mean()
    counts = np.histogram2d(sample.predicted, sample.actual, [edges, edges], weights=weights)[0]
    x, y = np.nonzero(counts)
    return pd.DataFrame({"x": edges[x], "x2": edges[x + 1], "y": edges[y], "y2": edges[y + 1], "rows": counts[x, y]})


def _summarize_by_target_decile(sample: TargetSample) -> pd.DataFrame:
    """Return the weighted mean target, prediction, residual (with its 95% interval) and MAE by decile of the target."""
    rows = pd.DataFrame({"actual": sample.actual, "predicted": sample.predicted, "residual": sample.residuals})
    rows["mae"] = rows["residual"].abs()
    deciles = pd.Series(assign_quantile_bins(sample.actual, sample.weights, 10) + 1, name="tenth")
    relative_weights = sample.weights / pd.Series(sample.weights).groupby(deciles).transform("mean")
    table = rows.mul(relative_weights, axis=0).groupby(deciles).mean()
    # The plain mean of these terms has the value and, to first order, the standard error of the weighted mean.
    terms = relative_weights * rows["residual"] + (1 - relative_weights) * deciles.map(table["residual"])
    half_width = 1.96 * terms.groupby(deciles).sem()
    low, high = table["residual"] - half_width, table["residual"] + half_width
    return table.assign(low=low, high=high, rows=deciles.value_counts()).reset_index()
