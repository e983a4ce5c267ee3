"""Changes in the target's distribution: its mean and standard deviation, or its class fractions."""

from dataclasses import dataclass

import numpy as np

from diagnostics.analyses.changes.weighting import describe_target_quantity
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.uncertainty import Estimate, estimate_mean, estimate_weighted_rate
from diagnostics.metrics import Array
from diagnostics.weighting import Weights, compute_weighted_variance

MIN_MATERIAL_TARGET_CHANGE = 0.25  # of a class fraction, or of the target's standard deviation; a judgement
_CRITICAL_Z_SCORE = 3.2  # two-sided, about 1 false positive in 700
_MIN_RESCALED_STD_RATIO = 4  # a standard deviation that changes by this factor suggests another unit; a judgement


@dataclass(frozen=True)
class EstimatePair:
    """Estimates of one quantity on the reference rows and on the current rows."""

    reference: Estimate
    current: Estimate

    @property
    def change(self) -> float:
        return self.current.mean - self.reference.mean

    @property
    def is_significant(self) -> bool:
        """Whether the change exceeds _CRITICAL_Z_SCORE standard errors."""
        return self.is_significant_among(1)

    def is_significant_among(self, comparison_count: int) -> bool:
        """Return whether the change is significant after an approximate correction for `comparison_count` tests."""
        lower, higher = sorted((self.reference, self.current), key=lambda estimate: estimate.mean)
        standard_error = np.hypot(lower.high - lower.mean, higher.mean - higher.low) / 1.96
        return bool(abs(self.change) > np.sqrt(_CRITICAL_Z_SCORE**2 + 2 * np.log(comparison_count)) * standard_error)


@dataclass(frozen=True, eq=False)
class TargetSample:
    y: Array  # class indices or regression targets
    group_ids: Array
    weights: Weights


@dataclass(frozen=True)
class TargetChange:
    """The change in one class's fraction, or in a regression target's mean and standard deviation."""

    label: str | None  # of one class; None for a regression
    mean: EstimatePair  # that class's fraction, or the target's mean
    reference_std: float
    current_std: float
    is_non_negative: bool = False  # True for counts or amounts that are judged by a deviance
    rate_name: str = ""  # with an exposure, a phrase such as '"claims" per unit of "years"'

    def is_material_change(self, change: float) -> bool:
        """Return whether `change` is large relative to the reference standard deviation, or minority class fraction.

        A rare count varies by many times its mean, so like a class it is judged against the mean.
        """
        mean = self.mean.reference.mean
        if self.label is not None:
            scale = min(mean, 1 - mean)
        else:
            scale = min(mean, self.reference_std) if self.is_non_negative else self.reference_std
        return abs(change) >= MIN_MATERIAL_TARGET_CHANGE * scale

    @property
    def is_rescaled(self) -> bool:
        """Whether a regression target's standard deviation has changed enough to suggest another unit."""
        min_std, max_std = self.reference_std / _MIN_RESCALED_STD_RATIO, self.reference_std * _MIN_RESCALED_STD_RATIO
        return self.label is None and not min_std < self.current_std < max_std


def compute_target_change(
    context: AnalysisContext, reference: TargetSample, current: TargetSample, class_index: int | None
) -> TargetChange:
    """Compare the fraction of class `class_index` between two samples, or the mean target if `class_index` is None."""
    samples = (reference, current)
    if class_index is None:
        label, means = None, [estimate_mean(sample.y, sample.group_ids, sample.weights) for sample in samples]
    else:
        label = context.dataset.classes[class_index]
        means = [
            estimate_weighted_rate(sample.y == class_index, sample.group_ids, sample.weights) for sample in samples
        ]
    reference_std, current_std = (compute_weighted_variance(sample.y, sample.weights) ** 0.5 for sample in samples)
    return TargetChange(
        label,
        EstimatePair(*means),
        reference_std,
        current_std,
        is_non_negative=bool(context.task.deviance_power),
        rate_name=describe_target_quantity(context.settings) if context.settings.exposure else "",
    )


def find_largest_target_change(
    context: AnalysisContext, reference: TargetSample, current: TargetSample, flagged_class_index: int | None
) -> TargetChange:
    """In a multiclass task, return the significant change in a class fraction that is relatively largest.

    If there is none, or in another task, return the change of `flagged_class_index`, or of the mean if that is None.
    """
    if (class_count := len(context.dataset.classes)) > 2:
        changes = (compute_target_change(context, reference, current, index) for index in range(class_count))
        if significant_changes := [change for change in changes if change.mean.is_significant_among(class_count)]:
            return max(significant_changes, key=lambda change: _compute_relative_change(change.mean))
    return compute_target_change(context, reference, current, flagged_class_index)


def _compute_relative_change(fractions: EstimatePair) -> float:
    """Return the absolute change between two class fractions, divided by the larger of them."""
    return abs(fractions.change) / max(fractions.reference.mean, fractions.current.mean)
