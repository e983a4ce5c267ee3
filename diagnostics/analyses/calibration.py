"""Calibration of predicted probabilities, and classification rates within the levels of a column."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from diagnostics.analyses.binary_sample import BinarySample
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.levels import Levels, assign_held_out_levels
from diagnostics.analyses.predictions import Predictions, compute_held_out_predictions
from diagnostics.analyses.threshold import build_rule_sample, choose_threshold, compute_operating_point
from diagnostics.analyses.uncertainty import (
    WeightedCount,
    compute_group_sample_ratio,
    estimate_rate_from_counts,
    reweight_positive_fraction,
)
from diagnostics.config.settings import ThresholdRule
from diagnostics.errors import InputError
from diagnostics.metrics import Array
from diagnostics.weighting import compute_weighted_mean, select_weights

MAX_CALIBRATION_ERROR = 0.04  # the mean gap between probability and observed rate that is acceptable; a judgement
_SIMULATION_COUNT = 1000  # simulated samples of a perfectly calibrated model
_CRITICAL_ERROR_QUANTILE = 0.99  # of their calibration errors: a test at the conventional 1% level
_CROWDED_BIN_DIVISOR = 5  # a bin with more than 1/5 of the rows is subdivided; a judgement


@dataclass(frozen=True, eq=False)
class ReliabilityCurve:
    """The observed rate against the mean predicted probability, by probability bin."""

    label: str | None  # None: each row's most likely class
    # predicted, rows, and the observed rate as mean, low, high. With weights, also weight: the bin's fraction of them.
    bins: pd.DataFrame
    calibration_error: float  # mean absolute difference of predicted and observed rates, weighted by bin size
    critical_error: float  # the 99th percentile of `calibration_error` under perfect calibration
    positive_fraction: float | None = None  # in deployment; the observed rates are reweighted to it

    @property
    def is_miscalibrated(self) -> bool:
        """Whether the calibration error exceeds both the acceptable error and chance."""
        return self.calibration_error > max(MAX_CALIBRATION_ERROR, self.critical_error)


@dataclass(frozen=True)
class RateGap:
    """A difference in the rate named `rate` between two levels of a column."""

    rate: str
    lower_level: str
    lower: float
    higher_level: str
    higher: float


@dataclass(frozen=True, eq=False)
class LevelRates:
    """The flagged rate, recall, false-positive rate and precision at one threshold, for each level of a column."""

    column: str
    label: str
    threshold: float
    table: pd.DataFrame  # level, rows, rate, mean, low, high

    @property
    def significant_gaps(self) -> list[RateGap]:
        """The gaps, on any rate, between two levels whose 95% intervals do not overlap, largest first."""
        defined_rates = self.table.dropna(subset=["mean"])
        pairs = defined_rates.merge(defined_rates, on="rate", suffixes=("", "_other")).query("high < low_other")
        gaps = [
            RateGap(pair.rate, pair.level, pair.mean, pair.level_other, pair.mean_other) for pair in pairs.itertuples()
        ]
        return sorted(gaps, key=lambda gap: gap.lower - gap.higher)


def analyze_reliability(context: AnalysisContext, label: int | None, share: float | None = None) -> ReliabilityCurve:
    """Compute the held-out reliability curve of class index `label`. `share` is the positive fraction in deployment."""
    return compute_reliability_curve(context.get_result(compute_held_out_predictions), label, share)


def analyze_overall_reliability(context: AnalysisContext) -> ReliabilityCurve:
    """Compute the curve by which the model is judged: of the positive class, or with many, of each row's top class."""
    class_index = 1 if context.task.class_count == 2 else None
    return compute_reliability_curve(context.get_result(compute_held_out_predictions), class_index)


def compute_reliability_curve(
    predictions: Predictions, class_index: int | None, positive_fraction: float | None = None
) -> ReliabilityCurve:
    """Bin the predicted probabilities, and compare each bin's mean with its observed rate.

    If `class_index` is None, use each row's most probable class. If `positive_fraction` is given, reweight the
    observed rates to that fraction of positives.
    """
    sample = BinarySample.from_predictions(predictions, class_index, positive_fraction)
    sample_ratio = compute_group_sample_ratio(predictions.group_ids, predictions.weights)
    bin_ids = _assign_probability_bins(sample.scores)
    masks = [bin_ids == bin_id for bin_id in np.unique(bin_ids)]
    counts = [(rows.count_class(True), rows.count_class(False)) for rows in map(sample.select_rows, masks)]
    bins = pd.DataFrame(
        {
            "predicted": compute_weighted_mean(sample.scores[mask], select_weights(predictions.weights, mask)),
            "rows": int(mask.sum()),
            **asdict(estimate_rate_from_counts(positives, negatives, sample_ratio)),
        }
        for mask, (positives, negatives) in zip(masks, counts, strict=True)
    )
    bin_weights = np.array([positives.total + negatives.total for positives, negatives in counts])
    bin_weights /= bin_weights.sum()
    predicted_rates = bins["predicted"].to_numpy()
    simulated_rates = _simulate_calibrated_rates(predicted_rates, counts, sample_ratio)
    simulated_errors = (np.abs(simulated_rates - predicted_rates) * bin_weights).sum(axis=1)
    return ReliabilityCurve(
        label=None if class_index is None else predictions.classes[class_index],
        bins=bins if sample.weights is None else bins.assign(weight=bin_weights),
        calibration_error=float((np.abs(bins["mean"] - predicted_rates) * bin_weights).sum()),
        critical_error=float(np.quantile(simulated_errors, _CRITICAL_ERROR_QUANTILE)),
        positive_fraction=positive_fraction,
    )


def _simulate_calibrated_rates(
    predicted_rates: Array, counts: list[tuple[WeightedCount, WeightedCount]], sample_ratio: float
) -> Array:
    """Simulate the bins' observed rates if `predicted_rates` were exact. The shape is (simulations, bins).

    `counts` has each bin's positives and negatives. A bin is simulated with its effective sample size.
    """
    totals = np.array([[count.total for count in pair] for pair in counts])
    effective_weights = np.array([[count.effective_weight for count in pair] for pair in counts])
    trial_counts = np.maximum(1, ((totals / effective_weights).sum(axis=1) * sample_ratio).round().astype(int))
    weight_ratios = effective_weights[:, 1] / effective_weights[:, 0]
    unweighted_rates = reweight_positive_fraction(predicted_rates.clip(0, 1), 1 / weight_ratios)
    success_counts = np.random.default_rng(0).binomial(trial_counts, unweighted_rates, (_SIMULATION_COUNT, len(counts)))
    return reweight_positive_fraction(success_counts / trial_counts, weight_ratios)


def _assign_probability_bins(scores: Array) -> Array:
    """Return an ordered bin id for each probability in `scores`.

    Bins have width 0.1. A bin with more than a fifth of the rows, as for a rare class, is subdivided at the deciles of
    `scores`.
    """
    uniform_bins = np.minimum(scores * 10, 9).astype(int)
    is_crowded = np.bincount(uniform_bins)[uniform_bins] > len(scores) / _CROWDED_BIN_DIVISOR
    deciles = np.searchsorted(np.quantile(scores, np.arange(1, 10) / 10), scores)
    return np.asarray(10 * uniform_bins + deciles * is_crowded)


def analyze_rates_by_column(context: AnalysisContext, column: str, rule: ThresholdRule) -> LevelRates:
    """Compute the held-out classification rates for each level of `column`, at the threshold that `rule` selects."""
    predictions = context.get_result(compute_held_out_predictions)
    levels = assign_held_out_levels(context.dataset.train, context.dataset.table.get_column(column).name, predictions)
    point = choose_threshold(predictions, rule).cut
    if point is None:
        raise InputError(
            f"The threshold rule {rule.kind}={rule.value:g} cannot be met, so there are no rates. Choose another rule."
        )
    return compute_rates_by_level(predictions, rule, point.value, levels)


def compute_rates_by_level(
    predictions: Predictions, rule: ThresholdRule, threshold: float, levels: Levels
) -> LevelRates:
    """Compute the flagged rate, recall, false-positive rate and precision at `threshold` for each level of a column.

    `levels` partitions the rows of `predictions`. `rule` gives the class and the class balance.
    """
    sample, class_index = build_rule_sample(predictions, rule), predictions.get_flagged_class_index(rule.label)
    records = []
    for level, mask in levels.build_masks().items():
        point = compute_operating_point(threshold, sample.select_rows(mask), predictions.score_sign)
        for rate_name in ("flagged", "recall", "fpr", "precision"):
            records.append(
                {"level": level, "rows": point.row_count, "rate": rate_name, **asdict(getattr(point, rate_name))}
            )
    return LevelRates(str(levels.values.name), predictions.classes[class_index], threshold, pd.DataFrame(records))
