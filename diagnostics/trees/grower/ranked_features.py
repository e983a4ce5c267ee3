"""The column-major rank encoding of a feature matrix, computed once for all of its trees and folds."""

import threading
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from diagnostics.data.matrix import Matrix
from diagnostics.metrics import Array

MISSING_SENTINEL = np.float32(np.inf)  # replaces NaN so that missing values sort last; no real value is infinite


class RankedFeatures(NamedTuple):
    """Feature values and their dense ranks. A level is one distinct value of a feature."""

    values: Array  # (features, rows)
    ranks: Array  # (features, rows): each value's index in `levels`
    levels: Array  # (features, max level count): the sorted distinct values, padded with MISSING_SENTINEL
    level_counts: Array
    continuous_features: Array  # the indices of the features with so few tied values that a histogram saves little
    sorted_rows: Array  # (continuous features, rows): the row indices in ascending order of value


_features_by_matrix: WeakKeyDictionary[Matrix, RankedFeatures] = WeakKeyDictionary()
_lock = threading.Lock()


def get_ranked_features(matrix: Matrix) -> RankedFeatures:
    """Return the rank encoding of `matrix.x`, which is cached for the lifetime of `matrix`."""
    with _lock:
        if matrix not in _features_by_matrix:
            _features_by_matrix[matrix] = _rank_features(matrix.x)
        return _features_by_matrix[matrix]


def _rank_features(x: Array) -> RankedFeatures:
    """Compute each feature's sorted distinct values and each value's rank. `x` has shape (rows, features)."""
    values = np.ascontiguousarray(np.where(np.isnan(x), MISSING_SENTINEL, x).T)
    ranks = np.empty(values.shape, np.uint32)
    levels_by_feature, mean_tie_counts = [], []
    for feature_index, feature_values in enumerate(values):
        feature_levels, ranks[feature_index], counts = np.unique(
            feature_values, return_inverse=True, return_counts=True
        )
        levels_by_feature.append(feature_levels)
        mean_tie_counts.append(np.square(counts).sum() / len(x))  # the rows that have a random row's value
    level_counts = np.array([len(feature_levels) for feature_levels in levels_by_feature])
    levels = np.full((len(level_counts), level_counts.max()), MISSING_SENTINEL)
    levels[np.arange(level_counts.max()) < level_counts[:, None]] = np.concatenate(levels_by_feature)
    # Below the square root, a node's rows seldom tie at most depths of a balanced tree.
    continuous_features = np.flatnonzero(np.square(mean_tie_counts) < len(x))
    sorted_rows = np.empty((len(continuous_features), len(x)), np.uint32)
    for index, feature_index in enumerate(continuous_features.tolist()):
        sorted_rows[index] = ranks[feature_index].argsort()
    return RankedFeatures(values, ranks, levels, level_counts, continuous_features, sorted_rows)
