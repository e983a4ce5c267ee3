"""Confidence intervals, and the classification of score differences."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, stdtrit

from diagnostics.config.enums import StringEnum
from diagnostics.metrics import Array, Metric
from diagnostics.weighting import Weights, compute_effective_size, compute_weighted_mean, fill_weights

_MIN_EFFECTIVE_SAMPLE_SIZE = 5  # a mean of fewer independent observations gets no interval; a judgement


class ComparisonOutcome(StringEnum):
    """Classification of a score difference by its 95% interval and the margin."""

    BETTER = "better"
    WORSE = "worse"
    EQUIVALENT = "equivalent"
    UNDECIDED = "too little data"


@dataclass(frozen=True)
class Estimate:
    """A point estimate with its 95% confidence interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class WeightedCount:
    """The weights of a rate's successes, or of its failures. The sums are arrays for several rates at once."""

    total: Array | float
    square_total: Array | float
    typical_weight: float  # of the rows that could have been counted, by `compute_typical_weight`

    @classmethod
    def from_weights(cls, weights: Array, typical_weight: float) -> WeightedCount:
        return cls(float(weights.sum()), float(np.square(weights).sum()), typical_weight)

    def __add__(self, other: WeightedCount) -> WeightedCount:
        typical_weight = max(self.typical_weight, other.typical_weight)
        return WeightedCount(self.total + other.total, self.square_total + other.square_total, typical_weight)

    @property
    def effective_weight(self) -> Array:
        """The total divided by the effective sample size, or `typical_weight` if no row is counted."""
        default = np.full(np.shape(self.total), float(self.typical_weight))
        return np.asarray(np.divide(self.square_total, self.total, out=default, where=np.greater(self.total, 0)))


@dataclass(frozen=True)
class ScoreDifference:
    """A score minus a reference score, with its 95% interval. A difference within `margin` is negligible."""

    difference: float
    low: float
    high: float
    margin: float
    outcome: ComparisonOutcome

    @property
    def is_material(self) -> bool:
        """Whether the difference is both statistically significant and larger than the margin."""
        is_significant = self.outcome in (ComparisonOutcome.BETTER, ComparisonOutcome.WORSE)
        return is_significant and abs(self.difference) > self.margin

    @property
    def is_material_gain(self) -> bool:
        """Whether the score is significantly better than the reference score, by more than the margin."""
        return self.outcome == ComparisonOutcome.BETTER and self.is_material


@dataclass(frozen=True)
class RemedyEffect:
    """The cross-validated score before and after applying a remedy."""

    before: float
    after: float
    gain: ScoreDifference

    @property
    def is_improvement(self) -> bool:
        return self.gain.is_material_gain


def compute_half_width(fold_scores: Array, validation_train_ratio: float) -> float:
    """Compute the half-width of the 95% interval of the mean fold score, or NaN with fewer than two valid folds.

    The variance has Nadeau and Bengio's correction for folds that share training rows.
    """
    valid_scores = fold_scores[~np.isnan(fold_scores)]
    if len(valid_scores) < 2:
        return float("nan")
    variance = (1 / len(valid_scores) + validation_train_ratio) * valid_scores.var(ddof=1)
    return float(stdtrit(len(valid_scores) - 1, 0.975) * np.sqrt(variance))


def estimate_cv_score(fold_scores: Array, metric: Metric, validation_train_ratio: float) -> Estimate:
    """Return the mean of `fold_scores` with its corrected 95% interval, clipped to the metric's bounds."""
    mean, half_width = float(fold_scores.mean()), compute_half_width(fold_scores, validation_train_ratio)
    lower_bound, upper_bound = metric.bounds
    return Estimate(mean, max(mean - half_width, lower_bound), min(mean + half_width, upper_bound))


def classify_symmetric_difference(
    difference: float, half_width: float, metric: Metric, reference_score: float
) -> ScoreDifference:
    """Classify a score difference whose 95% interval is `difference` ± `half_width`."""
    return classify_difference(difference, difference - half_width, difference + half_width, metric, reference_score)


def classify_difference(
    difference: float, low: float, high: float, metric: Metric, reference_score: float
) -> ScoreDifference:
    """Classify a score difference with 95% interval [low, high] as equivalent, better, worse or undecided.

    The equivalence margin is the metric's at `reference_score`.
    """
    margin = metric.compute_margin(reference_score)
    if -margin <= low and high <= margin:
        outcome = ComparisonOutcome.EQUIVALENT
    elif low > 0 or high < 0:
        outcome = ComparisonOutcome.BETTER if metric.sign * difference > 0 else ComparisonOutcome.WORSE
    else:
        outcome = ComparisonOutcome.UNDECIDED
    return ScoreDifference(difference, low, high, margin, outcome)


def compare_paired_scores(
    scores: Array, reference_scores: Array, metric: Metric, validation_train_ratio: float
) -> ScoreDifference:
    """Classify the mean difference of `scores` from `reference_scores`, which come from the same folds."""
    differences = scores - reference_scores
    return classify_symmetric_difference(
        float(differences.mean()),
        compute_half_width(differences, validation_train_ratio),
        metric,
        float(reference_scores.mean()),
    )


def compute_rate_upper_bound(success_count: Array | float, trial_count: Array | float, confidence: float) -> Array:
    """Compute the one-sided Clopper-Pearson upper bound on a binomial rate. The counts may be fractional."""
    failure_count = np.subtract(trial_count, success_count)
    return np.where(
        failure_count > 0, betaincinv(np.add(success_count, 1), np.maximum(failure_count, 1e-9), confidence), 1.0
    )


def compute_rate_lower_bound(success_count: Array | float, trial_count: Array | float, confidence: float) -> Array:
    """Compute the one-sided Clopper-Pearson lower bound on a binomial rate. The counts may be fractional."""
    return 1 - compute_rate_upper_bound(np.subtract(trial_count, success_count), trial_count, confidence)


def reweight_positive_fraction(positive_fraction: Array | float, negative_weight: Array | float) -> Array:
    """Return what `positive_fraction` becomes when each negative row is counted `negative_weight` times."""
    return np.asarray(
        np.divide(positive_fraction, positive_fraction + negative_weight * (1 - np.asarray(positive_fraction)))
    )


def compute_effective_sample_ratio(group_ids: Array, weights: Weights = None) -> float:
    """Compute Kish's effective sample size divided by the row count, taking rows of a group as fully correlated."""
    if not len(group_ids):
        return 1.0
    group_weights = np.bincount(np.unique(group_ids, return_inverse=True)[1], weights).astype(float)
    total = group_weights.sum()
    # In this order of operations, unweighted rows give the last digit that released audits have.
    return float(total / np.square(group_weights).sum() * (total / len(group_ids))) if total else 0.0


def compute_standard_error(values: Array) -> Array:
    """Compute the standard error of the mean of `values` along axis 0."""
    return np.asarray(values.std(axis=0, ddof=1) / np.sqrt(len(values)))


def compute_typical_weight(weights: Array) -> float:
    """Return the sum of `weights` divided by their effective sample size, or 0 if there are none."""
    return float(np.square(weights).sum() / weights.sum()) if weights.any() else 0.0


def compute_group_sample_ratio(group_ids: Array, weights: Weights) -> float:
    """Compute the factor by which groups reduce the effective sample size, beyond what `weights` do."""
    ratio = compute_effective_sample_ratio(group_ids, weights)
    return ratio if weights is None or not len(weights) else ratio * len(weights) / compute_effective_size(weights)


def compute_weighted_upper_bound(
    successes: WeightedCount, failures: WeightedCount, confidence: float, group_sample_ratio: float = 1
) -> Array:
    """Compute a one-sided upper bound on a weighted rate. With equal weights, it is the Clopper-Pearson bound.

    Successes and failures each have their own effective sample size, because one size for both understates the variance
    if the rarer outcome has the larger weights. The bound on those sizes is then converted back to weights.
    """
    success_weight, count_adjustment = _add_heavy_row(successes, group_sample_ratio)
    success_count, failure_count = successes.total / success_weight, failures.total / failures.effective_weight
    trial_count = group_sample_ratio * (success_count + failure_count) + count_adjustment
    bound = compute_rate_upper_bound(group_sample_ratio * success_count + count_adjustment, trial_count, confidence)
    return reweight_positive_fraction(bound, failures.effective_weight / success_weight)


def compute_weighted_lower_bound(
    successes: WeightedCount, failures: WeightedCount, confidence: float, group_sample_ratio: float = 1
) -> Array:
    """Compute a one-sided lower bound on a weighted rate, by the method of `compute_weighted_upper_bound`.

    It is not written as 1 minus that bound, whose rounding would change the last digit of released audits' intervals.
    """
    failure_weight, count_adjustment = _add_heavy_row(failures, group_sample_ratio)
    success_count, failure_count = successes.total / successes.effective_weight, failures.total / failure_weight
    trial_count = group_sample_ratio * (success_count + failure_count) + count_adjustment
    bound = compute_rate_lower_bound(group_sample_ratio * success_count, trial_count, confidence)
    return reweight_positive_fraction(bound, failure_weight / successes.effective_weight)


def _add_heavy_row(count: WeightedCount, group_sample_ratio: float) -> tuple[Array, Array]:
    """Return the effective weight of `count` with one heavy row added, and that row's effective count minus 1.

    Clopper-Pearson adds one row to the outcome that it bounds from above. As in Fay and Feuer's interval for weighted
    counts, that row gets a large weight, since a sample can miss the few heavy rows of a rare outcome.
    """
    added_weight = np.maximum(count.effective_weight, count.typical_weight)
    square_total = group_sample_ratio * count.square_total + added_weight**2
    effective_weight = square_total / (group_sample_ratio * count.total + added_weight)
    return effective_weight, added_weight / effective_weight - 1


def estimate_rate_from_counts(successes: WeightedCount, failures: WeightedCount, group_sample_ratio: float) -> Estimate:
    """Return the successes' fraction of the total weight with its 95% interval, or NaNs if no row is counted."""
    if not (total := successes.total + failures.total):
        return Estimate(np.nan, np.nan, np.nan)
    low = compute_weighted_lower_bound(successes, failures, 0.975, group_sample_ratio)
    high = compute_weighted_upper_bound(successes, failures, 0.975, group_sample_ratio)
    return Estimate(float(successes.total / total), float(low), float(high))


def estimate_weighted_rate(is_success: Array, group_ids: Array, weights: Weights) -> Estimate:
    """Return the weighted fraction of `is_success`, with a 95% interval that allows for the weights and the groups."""
    row_weights = fill_weights(weights, len(is_success))
    typical_weight = compute_typical_weight(row_weights)
    successes, failures = (
        WeightedCount.from_weights(row_weights[mask], typical_weight) for mask in (is_success, ~is_success)
    )
    return estimate_rate_from_counts(successes, failures, compute_group_sample_ratio(group_ids, weights))


def estimate_mean(values: Array, group_ids: Array, weights: Weights = None) -> Estimate:
    """Return the mean of `values` with a 95% t-interval for the effective sample size, NaN if that is too small."""
    sample_size = len(values) * compute_effective_sample_ratio(group_ids, weights)
    mean, half_width = float(compute_weighted_mean(values, weights)), np.nan
    if sample_size >= _MIN_EFFECTIVE_SAMPLE_SIZE:
        row_weights = fill_weights(weights, len(values))
        variance = (row_weights / row_weights.mean() * np.square(values - mean)).sum() / (len(values) - 1)
        half_width = float(stdtrit(sample_size - 1, 0.975) * np.sqrt(variance) / np.sqrt(sample_size))
    return Estimate(mean, mean - half_width, mean + half_width)


def compute_group_means(values: Array, group_ids: Array) -> Array:
    """Average `values`, of shape (n_rows, n_columns), within each group. The result is (n_groups, n_columns)."""
    _, group_indices, group_sizes = np.unique(group_ids, return_inverse=True, return_counts=True)
    sums = np.column_stack([np.bincount(group_indices, column) for column in values.T])
    return np.asarray(sums / group_sizes[:, None])
