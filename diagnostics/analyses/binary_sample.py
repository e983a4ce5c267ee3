"""Held-out rows as positives and negatives of one class, with the weights that their rates use."""

from dataclasses import dataclass, replace

import numpy as np

from diagnostics.analyses.predictions import Predictions
from diagnostics.analyses.uncertainty import WeightedCount, compute_typical_weight
from diagnostics.metrics import Array
from diagnostics.weighting import Weights, fill_weights, multiply_weights, select_weights


@dataclass(frozen=True, eq=False)
class BinarySample:
    """Labels, scores and weights of rows. Higher scores mean positive."""

    is_positive: Array
    scores: Array
    group_ids: Array
    weights: Weights  # the sample weights, those of the negatives times `negative_factor`
    negative_factor: float
    typical_weights: tuple[float, float] = (1, 1)  # of a negative row and of a positive row

    @classmethod
    def from_predictions(
        cls, predictions: Predictions, class_index: int | None, positive_fraction: float | None = None
    ) -> BinarySample:
        """Take the class `class_index` as positive, or if it is None, each row's most probable class.

        If `positive_fraction` is given, rescale the negatives' weights so that the positives have that fraction.
        """
        if class_index is None:
            is_positive = predictions.task.to_point_predictions(predictions.y_pred) == predictions.y_true
            scores = predictions.y_pred.max(axis=1)
        else:
            is_positive, scores = predictions.to_one_vs_rest(class_index)
        factor = _compute_negative_factor(is_positive, predictions.weights, positive_fraction)
        weights = multiply_weights(predictions.weights, None if factor == 1 else np.where(is_positive, 1, factor))
        return cls(is_positive, scores, predictions.group_ids, weights, factor)._update_typical_weights()

    def select_rows(self, mask: Array) -> BinarySample:
        return replace(
            self,
            is_positive=self.is_positive[mask],
            scores=self.scores[mask],
            group_ids=self.group_ids[mask],
            weights=select_weights(self.weights, mask),
        )._update_typical_weights()

    def count_class(self, is_positive: bool, mask: Array | bool = True) -> WeightedCount:
        """Return the weighted count of the positives, or of the negatives, among the rows in `mask`."""
        weights = fill_weights(self.weights, len(self.scores))[(self.is_positive == is_positive) & mask]
        return WeightedCount.from_weights(weights, self.typical_weights[is_positive])

    def _update_typical_weights(self) -> BinarySample:
        """Return a copy with the typical weights of its own rows. A class without rows keeps its current one."""
        if self.weights is None:
            return self
        negative, positive = (compute_typical_weight(self.weights[self.is_positive == flag]) for flag in (False, True))
        return replace(self, typical_weights=(negative or self.typical_weights[0], positive or self.typical_weights[1]))


def _compute_negative_factor(is_positive: Array, weights: Weights, positive_fraction: float | None) -> float:
    """Return the factor on the negatives' weights that makes the positives `positive_fraction` of the total weight.

    Return 1 if `positive_fraction` is None, or if only one class is present.
    """
    if positive_fraction is None or is_positive.all() or not is_positive.any():
        return 1
    negative_total, positive_total = np.bincount(is_positive, weights)
    return float(positive_total * (1 - positive_fraction) / (positive_fraction * negative_total))
