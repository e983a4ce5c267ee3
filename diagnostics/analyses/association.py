"""Pairwise association between features, and clusters of strongly associated features."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from diagnostics.config.column_kinds import ColumnKind
from diagnostics.data.dataset import Dataset
from diagnostics.metrics import Array

MIN_CLUSTER_ASSOCIATION = 0.8  # mean association at which features form a cluster; a judgement
_SAMPLE_ROW_COUNT = 5000  # larger tables are subsampled with a stride, to bound the run time
_PERFECT_CORRELATION = 0.999  # 1, with a tolerance
# Cramér's V is unreliable for sparse contingency tables, so columns beyond these limits are skipped. Judgements.
_MAX_COLUMN_LEVEL_COUNT = 50
_MIN_ROWS_PER_LEVEL = 5
_MAX_TOTAL_LEVEL_COUNT = 3000  # over all columns; bounds the memory of the joint contingency table


def compute_association_matrix(dataset: Dataset) -> Array:
    """Compute the association of every pair of features, from 0 to 1, with shape (n_features, n_features).

    It is the absolute Spearman correlation for two ordered features, and Cramér's V if either is categorical.
    """
    if not dataset.features:
        return np.zeros((0, 0))
    x = dataset.column_codes[:: max(1, len(dataset.train) // _SAMPLE_ROW_COUNT)]
    is_categorical = dataset.get_feature_mask(ColumnKind.CATEGORY)
    ranks = pd.DataFrame(x).rank()
    centered_ranks = (ranks - ranks.mean()).fillna(0).to_numpy()
    normalized_ranks = centered_ranks / np.maximum(np.linalg.norm(centered_ranks, axis=0), 1e-12)
    associations = np.abs(normalized_ranks.T @ normalized_ranks)
    if is_categorical.any():
        is_categorical_pair = is_categorical[:, None] | is_categorical
        associations = np.where(
            is_categorical_pair & (associations < _PERFECT_CORRELATION), _compute_pairwise_cramers_v(x), associations
        )
    return np.asarray(associations.round(9).clip(0, 1))


def compute_cramers_v(first_codes: Array, second_codes: Array) -> float:
    """Compute the bias-corrected Cramér's V of two arrays of category codes, or 0 if either is constant."""
    counts = pd.crosstab(first_codes, second_codes).to_numpy()
    if min(counts.shape) < 2:
        return 0.0
    phi_squared = (counts**2 / np.outer(counts.sum(axis=1), counts.sum(axis=0))).sum() - 1
    bias = (counts.shape[0] - 1) * (counts.shape[1] - 1) / len(first_codes)
    return float(np.sqrt(max(0, phi_squared - bias) / (min(counts.shape) - 1)))


def _compute_pairwise_cramers_v(x: Array) -> Array:
    """Compute a bias-corrected Cramér's V for every pair of columns of `x`, with shape (n_columns, n_columns).

    It is normalized by the larger level count of the pair, not the smaller, so that only a one-to-one recoding reaches
    1. Constant columns and columns with too many levels get 0.
    """
    codes = [pd.factorize(column, use_na_sentinel=False)[0] for column in x.T]
    level_counts = np.array([column_codes.max() + 1 for column_codes in codes])
    max_level_count = min(_MAX_COLUMN_LEVEL_COUNT, len(x) / _MIN_ROWS_PER_LEVEL)
    selected_columns = np.flatnonzero((level_counts > 1) & (level_counts <= max_level_count))
    selected_columns = selected_columns[level_counts[selected_columns].cumsum() <= _MAX_TOTAL_LEVEL_COUNT]
    associations = np.zeros((x.shape[1], x.shape[1]))
    if len(selected_columns) < 2:
        return associations
    selected_level_counts = level_counts[selected_columns]
    level_offsets = selected_level_counts.cumsum() - selected_level_counts
    one_hot_indices = (np.column_stack([codes[column] for column in selected_columns]) + level_offsets).ravel()
    row_pointers = np.arange(0, len(one_hot_indices) + 1, len(selected_columns))
    one_hot = sparse.csr_array((np.ones(len(one_hot_indices)), one_hot_indices, row_pointers))
    joint_counts = (one_hot.T @ one_hot).toarray()
    terms = joint_counts**2 / np.outer(joint_counts.diagonal(), joint_counts.diagonal())
    phi_squared = np.add.reduceat(np.add.reduceat(terms, level_offsets), level_offsets, axis=1) - 1
    bias = np.outer(selected_level_counts - 1, selected_level_counts - 1) / len(x)
    corrected_phi_squared = (phi_squared - bias).clip(0)
    associations[np.ix_(selected_columns, selected_columns)] = np.sqrt(
        corrected_phi_squared / (np.maximum.outer(selected_level_counts, selected_level_counts) - 1)
    )
    return associations


def cluster_correlated_features(association_matrix: Array) -> tuple[tuple[int, ...], ...]:
    """Cluster features by average linkage, and return the feature indices of each cluster with two or more members."""
    if len(association_matrix) < 2:
        return ()
    dendrogram = linkage(squareform(1 - association_matrix, checks=False), "average")
    labels = fcluster(dendrogram, 1 - MIN_CLUSTER_ASSOCIATION, "distance")
    clusters = (tuple(np.flatnonzero(labels == label).tolist()) for label in dict.fromkeys(labels))
    return tuple(cluster for cluster in clusters if len(cluster) > 1)
