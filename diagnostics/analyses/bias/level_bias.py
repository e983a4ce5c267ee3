"""The mean residual of each level of a column, with a standard error that holds for rare and dependent outcomes."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression
from scipy.sparse import csr_array

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.predictions import Predictions
from diagnostics.analyses.quantile_bins import assign_quantile_bins
from diagnostics.metrics import Array
from diagnostics.weighting import compute_weighted_mean, fill_weights

_MIN_CLUSTER_COUNT = 5  # a mean of fewer independent observations gets no standard error; a judgement
_VARIANCE_BIN_COUNT = 10  # bins of the prediction, within which residuals are taken to have one variance


@dataclass(frozen=True, eq=False)
class HeldOutErrors:
    """Held-out predictions and outcomes. The arrays have shape (rows, outputs), except `weights`."""

    predictions: Array
    outcomes: Array
    weights: Array
    residuals: Array  # prediction minus outcome
    expected_squares: Array  # of the weighted residuals, judging by the rows with similar predictions
    clusterings: tuple[Array, ...]  # each gives the rows cluster codes; rows that share one may be dependent


@dataclass(frozen=True, eq=False)
class LevelBias:
    """The weighted mean residual of each level. The arrays have shape (levels, outputs)."""

    means: Array
    standard_errors: Array  # NaN for a level with too few independent rows
    degrees_of_freedom: Array


def build_held_out_errors(context: AnalysisContext, held_out: Predictions) -> HeldOutErrors:
    """Pair the predictions with the outcomes. Ranking scores are first calibrated by isotonic regression."""
    outcomes = held_out.task.to_target_outputs(held_out.y_true)
    weights = fill_weights(held_out.weights, len(held_out.rows))
    predictions = held_out.y_pred
    if held_out.ranking:
        pairs = zip(predictions.T, outcomes.T, strict=True)
        predictions = np.column_stack([_calibrate_scores(scores, outcome, weights) for scores, outcome in pairs])
    residuals, exposures = predictions - outcomes, fill_weights(held_out.exposures, len(weights))
    # With an exposure, the variance follows the predicted amount and not the rate.
    amount_pairs = zip(predictions.T * exposures, residuals.T * exposures, strict=True)
    variances = np.column_stack([_estimate_variances(*pair) for pair in amount_pairs])
    expected_squares = variances * np.square(weights / exposures)[:, None]
    clusterings = _list_clusterings(context, held_out)
    return HeldOutErrors(predictions, outcomes, weights, residuals, expected_squares, clusterings)


def _calibrate_scores(scores: Array, outcomes: Array, weights: Array) -> Array:
    """Return the isotonic regression of `outcomes` on `scores`."""
    ranks = np.unique(scores, return_inverse=True)[1]
    totals = np.bincount(ranks, weights)
    return np.asarray(isotonic_regression(np.bincount(ranks, weights * outcomes) / totals, weights=totals).x[ranks])


def _estimate_variances(predictions: Array, residuals: Array) -> Array:
    """Return for each row the mean squared residual of the rows with similar predictions."""
    bins = assign_quantile_bins(predictions, np.ones(len(predictions)), _VARIANCE_BIN_COUNT)
    return np.asarray(np.bincount(bins, np.square(residuals))[bins] / np.bincount(bins)[bins])


def _list_clusterings(context: AnalysisContext, held_out: Predictions) -> tuple[Array, ...]:
    """Return the codes of the groups and, if the rows are ordered, of about √n blocks of consecutive rows."""
    clusterings, splitter = [pd.factorize(held_out.group_ids)[0]], context.dataset.splitter
    order = splitter.file_row_indices if splitter.times is None else splitter.times
    if order is not None:
        order = order[context.dataset.train.index.get_indexer(held_out.rows["row"])]
        clusterings.append(assign_quantile_bins(order, np.ones(len(order)), math.isqrt(len(order))))
    return tuple(clusterings)


def estimate_level_bias(errors: HeldOutErrors, codes: Array) -> LevelBias:
    """Estimate the mean residual of each level in `codes`, which has each row's level index.

    The variance is the largest of the cluster-robust ones and of that expected from the predictions. A level that
    happens to hold no case of a rare outcome has almost no variance of its own.
    """
    totals = np.bincount(codes, errors.weights)[:, None]
    means = _sum_by_code(codes, errors.weights[:, None] * errors.residuals) / totals
    deviations = errors.weights[:, None] * (errors.residuals - means[codes])
    variances, cluster_counts = _sum_by_code(codes, errors.expected_squares), np.full(totals.shape, np.inf)
    for clusters in errors.clusterings:
        clustered_variances, counts = _compute_clustered_variances(codes, clusters, deviations)
        variances, cluster_counts = np.maximum(variances, clustered_variances), np.minimum(cluster_counts, counts)
    standard_errors = np.where(cluster_counts >= _MIN_CLUSTER_COUNT, np.sqrt(variances) / totals, np.nan)
    return LevelBias(means, standard_errors, np.broadcast_to(np.maximum(cluster_counts - 1, 1), means.shape))


def _compute_clustered_variances(codes: Array, clusters: Array, deviations: Array) -> tuple[Array, Array]:
    """Return the cluster-robust variance of each level's sum of `deviations`, and its number of clusters."""
    cluster_count = int(clusters.max()) + 1
    if cluster_count < len(clusters):  # otherwise each row is its own cluster
        cell_codes, cells = pd.factorize(codes * cluster_count + clusters)
        codes, deviations = cells // cluster_count, _sum_by_code(cell_codes, deviations)
    counts = np.bincount(codes)[:, None]
    return _sum_by_code(codes, np.square(deviations)) * counts / np.maximum(counts - 1, 1), counts


def _sum_by_code(codes: Array, values: Array) -> Array:
    """Sum the rows of `values`, of shape (rows, outputs), that share a code. The result is (codes, outputs)."""
    indicators = csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))
    return np.asarray(indicators.T @ values)


def compute_overall_means(errors: HeldOutErrors) -> Array:
    return np.asarray(compute_weighted_mean(errors.residuals, errors.weights, axis=0))
