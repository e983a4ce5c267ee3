"""A regression's lift: actual against predicted values by decile of the prediction, and the Gini coefficient."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.predictions import Predictions, compute_held_out_predictions, predict_test_set
from diagnostics.analyses.residuals import compute_overall_scores
from diagnostics.analyses.uncertainty import Estimate
from diagnostics.metrics import Array
from diagnostics.weighting import compute_effective_size, fill_weights

_DECILE_COUNT = 10
_JACKKNIFE_BLOCK_COUNT = 20
_MIN_EFFECTIVE_GROUP_COUNT = 5  # a mean of fewer gets no interval; a judgement


@dataclass(frozen=True, eq=False)
class Lift:
    """How well the predictions order the rows. With an exposure, the values are rates."""

    deciles: pd.DataFrame  # lowest predictions first: decile, predicted, actual, and its 95% interval low, high
    mean: float  # of the target
    gini: float  # normalized: 0 for a random order and 1 for the target's own; NaN for a constant target
    gini_interval: tuple[float, float]
    lorenz_gini: float | None  # twice the area between the Lorenz curve and the diagonal; None if a target is negative
    scores: dict[str, float]
    test: Lift | None = None


def analyze_lift(context: AnalysisContext, opened: bool) -> Lift:
    """Compute the lift of the held-out predictions, and that of the test set too if it is `opened`."""
    lift = compute_lift(context.get_result(compute_held_out_predictions))
    return replace(lift, test=compute_lift(context.get_result(predict_test_set))) if opened else lift


def compute_lift(predictions: Predictions) -> Lift:
    """Return the deciles and the Gini coefficients of a regression's `predictions`."""
    y, weights = predictions.y_true, fill_weights(predictions.weights, len(predictions.rows))
    prediction_ranks, target_ranks, group_indices = (
        np.unique(values, return_inverse=True)[1] for values in (predictions.y_pred[:, 0], y, predictions.group_ids)
    )
    mean, is_non_negative = float(np.average(y, weights=weights)), y.min() >= 0
    gini = _estimate_gini(y, prediction_ranks, target_ranks, group_indices, weights)
    deciles = _build_decile_table(predictions, prediction_ranks, group_indices, weights)
    covariance = _compute_rank_covariance(y, prediction_ranks, weights)
    return Lift(
        deciles=deciles.assign(low=deciles["low"].clip(0)) if is_non_negative else deciles,
        mean=mean,
        gini=gini.mean,
        gini_interval=(gini.low, gini.high),
        lorenz_gini=2 * covariance / mean if is_non_negative and mean else None,
        scores=compute_overall_scores(predictions),
    )


def _build_decile_table(predictions: Predictions, ranks: Array, group_indices: Array, weights: Array) -> pd.DataFrame:
    """Return the means of ten deciles of exactly equal weight. Rows on an edge, and ties, are shared between them."""
    edges = np.append(0, np.bincount(ranks, weights).cumsum())
    edges = edges * (_DECILE_COUNT / edges[-1])
    widths, records = np.diff(edges).clip(np.finfo(float).tiny), []
    for index in range(_DECILE_COUNT):
        row_fractions = (np.diff(edges.clip(index, index + 1)) / widths)[ranks]
        rows = np.flatnonzero(row_fractions)
        decile_weights = weights[rows] * row_fractions[rows]
        actual = _estimate_clustered_mean(predictions.y_true[rows], group_indices[rows], decile_weights)
        predicted = np.average(predictions.y_pred[rows, 0], weights=decile_weights)
        records.append((index + 1, predicted, actual.mean, actual.low, actual.high))
    return pd.DataFrame(records, columns=["decile", "predicted", "actual", "low", "high"])


def _estimate_clustered_mean(values: Array, group_indices: Array, weights: Array) -> Estimate:
    """Return the weighted mean of `values`, with a 95% interval from the cluster-robust standard error.

    Kish's effective sample size alone would overstate the error of rates, whose variance falls as the exposure grows.
    """
    mean, half_width = float(np.average(values, weights=weights)), np.nan
    group_count = compute_effective_size(np.bincount(group_indices, weights))
    if group_count >= _MIN_EFFECTIVE_GROUP_COUNT:
        group_errors = np.bincount(group_indices, weights * (values - mean)) / weights.sum()
        variance = np.square(group_errors).sum() * group_count / (group_count - 1)
        half_width = float(stdtrit(group_count - 1, 0.975) * np.sqrt(variance))
    return Estimate(mean, mean - half_width, mean + half_width)


def _compute_rank_covariance(y: Array, ranks: Array, weights: Array) -> float:
    """Return the weighted covariance of `y` with the fraction of the weight that has a lower rank, ties by half."""
    fractions = weights / weights.sum()
    rank_fractions = np.bincount(ranks, fractions)
    centered_midranks = rank_fractions.cumsum() - rank_fractions / 2 - 0.5
    return float((fractions * (y - (fractions * y).sum()) * centered_midranks[ranks]).sum())


def _estimate_gini(
    y: Array, prediction_ranks: Array, target_ranks: Array, group_indices: Array, weights: Array
) -> Estimate:
    """Return the normalized Gini coefficient, with a 95% interval from a jackknife over blocks of whole groups."""

    def compute_gini(row_weights: Array) -> float:
        if len(kept_ranks := target_ranks[row_weights > 0]) == 0 or not np.ptp(kept_ranks):
            return np.nan
        best_covariance = _compute_rank_covariance(y, target_ranks, row_weights)
        return _compute_rank_covariance(y, prediction_ranks, row_weights) / best_covariance

    group_count = group_indices.max() + 1
    block_count = min(_JACKKNIFE_BLOCK_COUNT, group_count)
    block_indices = np.random.default_rng(0).permutation(group_count)[group_indices] % block_count
    replicates = [compute_gini(weights * (block_indices != index)) for index in range(block_count)]
    gini = compute_gini(weights)
    half_width = stdtrit(block_count - 1, 0.975) * np.sqrt((block_count - 1) * np.var(replicates))
    return Estimate(gini, *np.clip([gini - half_width, gini + half_width], -1, 1).tolist())
