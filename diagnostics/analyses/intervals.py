"""Prediction intervals whose width follows the prediction.

Held-out residuals are divided by their typical size at their prediction. Their quantiles within bins of the prediction
give the bounds at a few knots, between which the bounds are interpolated.
"""

from dataclasses import dataclass

import numpy as np

from diagnostics.analyses.predictions import Predictions
from diagnostics.analyses.quantile_bins import assign_quantile_bins
from diagnostics.analyses.target_limits import TargetLimits, infer_target_limits
from diagnostics.errors import InputError
from diagnostics.metrics import Array
from diagnostics.weighting import compute_effective_size, fill_weights

# All of these are judgements.
_MAX_BIN_COUNT = 20
_MIN_TAIL_ROWS_PER_BIN = 5  # beyond each bound, so a bin has 100 rows for a 90% interval
_MIN_OUTER_SCALE_RATIO = 0.5  # of the scale at the smallest prediction to that of the first bin


@dataclass(frozen=True, eq=False)
class TargetSample:
    """Actual and predicted values in the target's own unit: with an exposure, counts or amounts and not rates."""

    actual: Array
    predicted: Array
    weights: Array  # the sample weights, without the exposure
    group_ids: Array

    @classmethod
    def from_predictions(cls, predictions: Predictions) -> TargetSample:
        row_count = len(predictions.rows)
        exposures = fill_weights(predictions.exposures, row_count)
        weights = fill_weights(predictions.weights, row_count) / exposures
        amounts = predictions.y_true * exposures
        # A count that was divided by its exposure comes back with a rounding error.
        actual = np.where(np.isclose(amounts, amounts.round(), rtol=1e-12, atol=0), amounts.round(), amounts)
        return cls(actual, predictions.y_pred[:, 0] * exposures, weights, predictions.group_ids)

    @property
    def residuals(self) -> Array:
        return np.asarray(self.actual - self.predicted)

    def select_rows(self, selector: Array | slice) -> TargetSample:
        return TargetSample(*(values[selector] for values in vars(self).values()))

    def compute_weight_fraction(self, mask: Array) -> float:
        return float(self.weights[mask].sum() / self.weights.sum())


@dataclass(frozen=True, eq=False)
class PredictionIntervals:
    """The bounds at a few predictions, the knots. exports/model_export/predict.py applies them in the same way."""

    knots: Array  # in ascending order
    lows: Array
    highs: Array
    limits: TargetLimits
    is_whole: bool = False  # the target is whole numbers, so a bound of 0.99 would exclude 1 by a hair

    def compute_bounds(self, predicted: Array) -> tuple[Array, Array]:
        """Return the lower and upper bounds for each of `predicted`, which are in the target's own unit."""
        lows = np.minimum(self._interpolate_bounds(predicted, self.lows), predicted)
        highs = np.maximum(self._interpolate_bounds(predicted, self.highs), predicted)
        return np.clip(lows, *self.limits), np.clip(highs, *self.limits)

    def _interpolate_bounds(self, predicted: Array, knot_bounds: Array) -> Array:
        """Interpolate `knot_bounds`. Beyond the outer knots, a bound moves with the prediction unless at a limit."""
        bounds = np.interp(predicted, self.knots, knot_bounds)
        overshoot = predicted - predicted.clip(self.knots[0], self.knots[-1])
        bounds = np.where(np.isin(bounds, np.array(self.limits, float)), bounds, bounds + overshoot)
        return bounds.round() if self.is_whole else bounds

    def compute_coverage_mask(self, sample: TargetSample) -> Array:
        """Return a mask of the rows of `sample` whose actual value is inside their interval."""
        lows, highs = self.compute_bounds(sample.predicted)
        return np.asarray((lows <= sample.actual) & (sample.actual <= highs))


def get_target_limits(held_out: Predictions) -> TargetLimits:
    """Return the limits of the training targets. An audit saved without them has only its held-out rows' targets."""
    return held_out.target_limits or infer_target_limits(held_out.y_true, held_out.exposures is not None)


def fit_held_out_intervals(held_out: Predictions, level: float) -> PredictionIntervals | None:
    """Return intervals with coverage `level` from the residuals of `held_out`, or None if it has too few rows."""
    if not 0 < level < 1:
        raise InputError(f"The interval level must be between 0 and 1, not {level!r}.")
    return fit_intervals(TargetSample.from_predictions(held_out), level, get_target_limits(held_out))


def fit_intervals(sample: TargetSample, level: float, limits: TargetLimits) -> PredictionIntervals | None:
    """Return intervals with coverage `level` and bounds within `limits`, or None if `sample` has too few rows."""
    tail_fraction = (1 - level) / 2
    if not _compute_tail_rank(sample.weights, tail_fraction):
        return None
    sample = sample.select_rows(np.argsort(sample.predicted))
    edges = _find_bin_edges(sample, tail_fraction)
    knots, scales, bin_indices = _estimate_scales(sample, edges)
    row_scales = np.interp(sample.predicted, knots, scales)
    scaled_residuals = np.divide(sample.residuals, row_scales, out=np.zeros(len(row_scales)), where=row_scales > 0)
    bins = [slice(edges[index], edges[index + 1]) for index in bin_indices]
    lows, highs = np.transpose(
        [
            _compute_knot_bounds(knot, scale * scaled_residuals[rows], sample.select_rows(rows), tail_fraction, limits)
            for knot, scale, rows in zip(knots, scales, bins, strict=True)
        ]
    )
    is_whole = bool((sample.actual % 1 == 0).all())
    return PredictionIntervals(knots, np.clip(lows, *limits), np.clip(highs, *limits), limits, is_whole)


def compute_interval_offsets(sample: TargetSample, level: float) -> tuple[float, float] | None:
    """Return the (lower, upper) offsets of a conformal interval with one width for all rows, or None with too few."""
    if not (tail_rank := _compute_tail_rank(sample.weights, (1 - level) / 2)):
        return None
    tail_fraction = tail_rank / (compute_effective_size(sample.weights) + 1)
    return (
        _compute_lower_quantile(sample.residuals, sample.weights, tail_fraction),
        -_compute_lower_quantile(-sample.residuals, sample.weights, tail_fraction),
    )


def _compute_tail_rank(weights: Array, tail_fraction: float) -> int:
    """Return the rank, in effective rows, that at most `tail_fraction` of new values are below. 0 if there is none."""
    return int(tail_fraction * (compute_effective_size(weights) + 1) + 1e-9)


def _compute_lower_quantile(values: Array, weights: Array, tail_fraction: float) -> float:
    """Return the weighted quantile of `values` that `tail_fraction` of new values are expected to be below.

    It is interpolated between order statistics, since rounding the rank down would over-cover in every small bin.
    """
    order, size = np.argsort(values), compute_effective_size(weights)
    sorted_weights = weights[order] * (size / weights.sum())
    ranks = sorted_weights.cumsum() + (1 - sorted_weights) / 2  # 1, 2, 3 and so on for equal weights
    return float(np.interp(round(tail_fraction * (size + 1), 9), ranks, values[order]))


def _find_bin_edges(sample: TargetSample, tail_fraction: float) -> list[int]:
    """Return the row indices, from 0 to the row count, that split the sorted `sample` into bins of similar weight."""
    tail_row_count = tail_fraction * compute_effective_size(sample.weights) + 1e-9
    # With the square root, more rows give both narrower bins and more precise bounds.
    bin_count = max(1, int(min(tail_row_count / _MIN_TAIL_ROWS_PER_BIN, np.sqrt(tail_row_count), _MAX_BIN_COUNT)))
    bin_indices = assign_quantile_bins(sample.predicted, sample.weights, bin_count)
    # Ties and large weights can leave a bin with few effective rows. It then joins its neighbor.
    min_size, edges = _MIN_TAIL_ROWS_PER_BIN / tail_fraction / 2, [0]
    for edge in np.flatnonzero(np.diff(bin_indices)) + 1:
        if min(map(compute_effective_size, (sample.weights[edges[-1] : edge], sample.weights[edge:]))) >= min_size:
            edges.append(int(edge))
    return [*edges, len(bin_indices)]


def _estimate_scales(sample: TargetSample, edges: list[int]) -> tuple[Array, Array, Array]:
    """Return the knots, the mean absolute residual at each, and the index of each knot's bin.

    Each bin has a knot at its mean prediction. An outer bin can span a wide range, so where the residuals grow with the
    prediction, the smallest and the largest prediction are knots too, with an extrapolated scale.
    """
    bin_weights = np.add.reduceat(sample.weights, edges[:-1])
    knots, scales = (
        np.add.reduceat(sample.weights * values, edges[:-1]) / bin_weights
        for values in (sample.predicted, np.abs(sample.residuals))
    )
    rows, last_index = list(zip(knots, scales, range(len(knots)), strict=True)), len(knots) - 1
    for index, prediction, other_index in (
        (0, sample.predicted[0], (last_index + 1) // 2),
        (last_index, sample.predicted[-1], last_index // 2),
    ):
        power = _estimate_growth_power(knots[[index, other_index]], scales[[index, other_index]])
        if power and prediction > 0 and not np.isclose(prediction, knots[index], atol=0):
            ratio = max((prediction / knots[index]) ** power, _MIN_OUTER_SCALE_RATIO)
            rows.append((prediction, ratio * scales[index], index))
    knots, scales, bin_indices = np.transpose(sorted(rows))
    return knots, scales, bin_indices.astype(int)


def _estimate_growth_power(knots: Array, scales: Array) -> float:
    """Return the power of the prediction, from 0 to 1, with which the scale grows between two knots."""
    if knots.min() <= 0 or scales.min() <= 0 or knots[0] == knots[1]:
        return 0
    return float(np.clip(np.log(scales[1] / scales[0]) / np.log(knots[1] / knots[0]), 0, 1))


def _compute_knot_bounds(
    knot: float, residuals: Array, sample: TargetSample, tail_fraction: float, limits: TargetLimits
) -> tuple[float, float]:
    """Return the bounds at `knot` from its bin `sample`, whose `residuals` are rescaled to that knot.

    A bound is the limit itself if a whole tail of the targets equals that, as the zeros of a count do. An interval
    also includes its prediction. A side that misses fewer rows for either reason leaves the rest to the other side.
    """
    low, high = (
        limit if limit is not None and sample.compute_weight_fraction(sample.actual == limit) >= tail_fraction else None
        for limit in limits
    )
    missed_below = min(tail_fraction, sample.compute_weight_fraction(residuals < 0)) if low is None else 0
    missed_above = min(tail_fraction, sample.compute_weight_fraction(residuals > 0)) if high is None else 0
    if low is None:
        low = knot + min(0, _compute_lower_quantile(residuals, sample.weights, 2 * tail_fraction - missed_above))
    if high is None:
        high = knot - min(0, _compute_lower_quantile(-residuals, sample.weights, 2 * tail_fraction - missed_below))
    return low, high
