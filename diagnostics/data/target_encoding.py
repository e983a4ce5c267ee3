"""Target encoding: a category's label is replaced by the mean target of other rows with that label.

The means equal those of scikit-learn's TargetEncoder. That class cannot restrict a row to earlier rows, takes no
weights, and gives one feature for every class.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, combinations, islice

import numpy as np

from diagnostics.data.model_features import ModelFeature, count_encoder_outputs
from diagnostics.data.target_scale import TargetScale
from diagnostics.metrics import Array
from diagnostics.tasks import Task
from diagnostics.weighting import (
    Weights,
    compute_weighted_mean,
    compute_weighted_variance,
    fill_weights,
    select_weights,
)


@dataclass(frozen=True, eq=False)
class CrossFitting:
    """Which rows may encode a training row: those of earlier periods and of other inner folds.

    Each array has one id per row, or is None if that restriction does not apply.
    """

    period_ids: Array | None
    fold_ids: Array | None

    def select_rows(self, row_indices: Array) -> CrossFitting:
        return CrossFitting(*(None if ids is None else ids[row_indices] for ids in (self.period_ids, self.fold_ids)))

    def iter_splits(self) -> Iterator[tuple[Array, Array]]:
        """Yield the indices of source rows and of the rows that they encode. Every row is encoded once."""
        for is_earlier, is_in_period in _list_masks(self.period_ids, np.less):
            for is_other_fold, is_in_fold in _list_masks(self.fold_ids, np.not_equal):
                yield np.flatnonzero(is_earlier & is_other_fold), np.flatnonzero(is_in_period & is_in_fold)


def _list_masks(ids: Array | None, is_source: np.ufunc) -> list[tuple[Array | bool, Array | bool]]:
    """Return, for each distinct id, the mask of its source rows and the mask of its own rows."""
    return [(True, True)] if ids is None else [(is_source(ids, id_), ids == id_) for id_ in np.unique(ids)]


def build_encoder_targets(task: Task, y: Array) -> Array:
    """Return the values to average by label, with shape (rows, count_encoder_outputs(task)).

    With more than two classes, they are class indicators. Once each indicator has a class, further classes are marked
    by a pair, and then by three, so that every class has a pattern of its own.
    """
    if task.output_count == 1:
        return y[:, None].astype(float)
    output_count = count_encoder_outputs(task)
    patterns = chain.from_iterable(combinations(range(output_count), size) for size in range(1, output_count + 1))
    indicators = [np.bincount(pattern, minlength=output_count) for pattern in islice(patterns, task.class_count)]
    return np.array(indicators, float)[y]


def compute_label_means(labels: Array, targets: Array, weights: Weights, label_count: int) -> Array:
    """Return the mean of `targets` for each label code below `label_count`, shrunk toward their overall mean.

    The shrinkage is the empirical Bayes estimate of Micci-Barreca (2001), with each label's effective sample size. A
    label without rows gets the overall mean.
    """
    if not len(labels):
        return np.full(label_count, np.nan)
    row_weights = fill_weights(weights, len(labels))
    label_weights = np.bincount(labels, row_weights, label_count)
    row_fractions = row_weights / label_weights[labels]
    means = np.bincount(labels, row_weights * targets, label_count) / np.where(label_weights > 0, label_weights, 1)
    variances = np.bincount(labels, row_fractions * np.square(targets - means[labels]), label_count)
    sampling_variances = variances * np.bincount(labels, np.square(row_fractions), label_count)
    prior_variance = compute_weighted_variance(targets, weights)
    is_estimable = (label_weights > 0) & (prior_variance > 0)
    credibility = np.divide(
        prior_variance, prior_variance + sampling_variances, out=np.zeros(label_count), where=is_estimable
    )
    return np.asarray(credibility * means + (1 - credibility) * compute_weighted_mean(targets, weights))


@dataclass(frozen=True, eq=False)
class TargetEncoding:
    """The target encoder of one feature matrix. Its inputs `x` hold label codes in the target-encoded features."""

    features: tuple[ModelFeature, ...]  # one for each column of x
    cross_fitting: CrossFitting
    task: Task
    scale: TargetScale  # keeps the means of a very large or very small target distinct in float32
    weights: Weights  # of all rows of the matrix

    def fit_label_means(self, x: Array, y: Array, row_indices: Array) -> dict[int, Array]:
        """Return each target-encoded feature's values by label code, keyed by feature index. Without rows, NaN.

        `x` and `y` hold the matrix's rows `row_indices`.
        """
        weights = select_weights(self.weights, row_indices)
        targets = build_encoder_targets(self.task, self.scale.transform(y))
        return {
            index: compute_label_means(
                x[:, index].astype(int), targets[:, feature.output_index], weights, feature.label_count
            )
            for index, feature in enumerate(self.features)
            if feature.is_target_encoded
        }

    def cross_fit(self, x: Array, y: Array, row_indices: Array) -> Array:
        """Encode each training row from other rows only. `x` and `y` hold the matrix's rows `row_indices`."""
        encoded = np.empty_like(x)
        for source_rows, encoded_rows in self.cross_fitting.select_rows(row_indices).iter_splits():
            label_means = self.fit_label_means(x[source_rows], y[source_rows], row_indices[source_rows])
            encoded[encoded_rows] = apply_label_means(x[encoded_rows], label_means)
        return encoded


def apply_label_means(x: Array, label_means: dict[int, Array]) -> Array:
    """Return `x` with the label codes of each feature in `label_means` replaced by their values."""
    encoded = x.copy() if label_means else x
    for feature_index, values in label_means.items():
        encoded[:, feature_index] = values[x[:, feature_index].astype(int)]
    return encoded
