"""Detect rows derived from other rows, by editing one or two values or by oversampling."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
lazy from sklearn.neighbors import NearestNeighbors  # slow to load, and planning seldom needs it

from diagnostics.data.duplicates import hash_values
from diagnostics.metrics import Array

_COLUMN_BLOCK_COUNT = 6  # the search for edited rows makes one pass for each pair of blocks
_PROBE_ROW_COUNT = 200  # per class, to estimate its interpolated fraction
_BATCH_SIZE = 200  # rows; bounds the memory of the pairwise cosines
_MIN_NORM = 1e-12  # avoids dividing by the zero distance from a point to itself
_MIN_COLLINEAR_POINT_COUNT = 3  # two endpoints and a point between them

# The thresholds below are judgements.
_MAX_EDITED_VALUE_COUNT = 2  # per row
_MAX_TARGET_MISMATCH_RATIO = 0.15  # target mismatch rate of near-duplicate pairs, over that of random pairs
_COLLINEAR_NEIGHBOR_COUNT = 100  # neighbors searched for the endpoints of a segment
_MAX_DISCRETE_VALUE_COUNT = 20  # a column with more distinct values counts as continuous
_MIN_DIMENSION_COUNT = 3  # in fewer dimensions, too many points are collinear by chance
_MIN_INTERPOLATED_FRACTION = 0.1  # of an oversampled class
_MIN_INTERPOLATED_RATIO = 5  # that fraction over the lowest one among classes at least half as large
_MAX_ANGLE_RADIANS = 0.05  # deviation from a straight line
_CHANCE_COLLINEAR_PROBABILITY = 1e-6  # approximate, per pair of neighbors; narrows the angle in few dimensions
_LOCAL_NEIGHBOR_COUNT = 10  # the distance to this neighbor is the local scale
_MAX_RELATIVE_DISTANCE = 0.15  # from a near-duplicate to its original, over the local scale


def find_near_duplicates(frame: pd.DataFrame, is_classification: bool) -> Array:
    """Return a boolean mask of the edited and the oversampled rows. The last column of `frame` is the target."""
    return np.asarray(find_edited_rows(frame) | (is_classification and find_interpolated_rows(frame)))


def find_edited_rows(frame: pd.DataFrame) -> Array:
    """Return a boolean mask of the rows that equal an earlier row in all but one or two features.

    The mask is all False unless such pairs nearly always have the same target, the last column of `frame`.
    """
    hashes = hash_values(frame)
    original_indices, targets = _find_original_indices(hashes[:, :-1]), hashes[:, -1]
    is_edited = original_indices >= 0
    chance_mismatch_rate = 1 - np.exp(-_compute_surprisal(targets)).mean()
    mismatch_count = np.count_nonzero(targets[is_edited] != targets[original_indices[is_edited]])
    max_mismatch_count = _MAX_TARGET_MISMATCH_RATIO * chance_mismatch_rate * is_edited.sum()
    return np.asarray(is_edited & (mismatch_count <= max_mismatch_count))


def _find_original_indices(hashes: Array) -> Array:
    """Return, for each row, the index of an earlier row that it nearly duplicates, or -1.

    `hashes` has shape (n_rows, n_features). The values on which two rows match must be too rare to match by chance.
    """
    row_count, column_count = hashes.shape
    row_hashes = hashes.sum(axis=1)
    surprisal = np.column_stack([_compute_surprisal(column) for column in hashes.T])
    min_surprisal = 2 * np.log(row_count)  # there are about row_count**2 pairs of rows
    block_ids = np.arange(column_count) % _COLUMN_BLOCK_COUNT
    block_hashes = [hashes[:, block_ids == block_id].sum(axis=1) for block_id in np.unique(block_ids)]
    original_indices, is_in_dense_bucket = np.full(row_count, -1), np.zeros(row_count, bool)
    # Two edited values lie in at most two blocks, so a row and its near-duplicate match outside some pair of blocks.
    for first_block, second_block in combinations(block_hashes, _MAX_EDITED_VALUE_COUNT):
        bucket_ids = pd.factorize(row_hashes - first_block - second_block)[0]
        first_in_bucket = np.unique(bucket_ids, return_index=True)[1][bucket_ids]
        candidates = np.flatnonzero(row_hashes != row_hashes[first_in_bucket])
        is_equal = hashes[candidates] == hashes[first_in_bucket[candidates]]
        is_near = (~is_equal).sum(axis=1) <= _MAX_EDITED_VALUE_COUNT
        is_significant = (surprisal[candidates] * is_equal).sum(axis=1) > min_surprisal
        edited_indices = candidates[is_near & is_significant]
        original_indices[edited_indices] = first_in_bucket[edited_indices]
        # In a bucket whose rows differ in any number of values, two differences are no evidence of an edit.
        is_in_dense_bucket |= np.isin(bucket_ids, bucket_ids[candidates[~is_near]])
    return np.where(is_in_dense_bucket, -1, original_indices)


def _compute_surprisal(column: Array) -> Array:
    """Return, for each row, the negative log of the fraction of rows that have its value."""
    codes = pd.factorize(column)[0]
    return np.asarray(np.log(len(codes) / np.bincount(codes), dtype=np.float32)[codes])


def find_interpolated_rows(frame: pd.DataFrame) -> Array:
    """Return a boolean mask of the rows that lie on a segment between two rows of their class, as SMOTE's rows do.

    Chance collinearity affects all classes alike, whereas oversampling leaves a large class unchanged. A class is
    therefore flagged only if its collinear fraction far exceeds another's. The last column of `frame` is the target.
    """
    is_synthetic = np.zeros(len(frame), bool)
    points = _standardize_continuous_columns(frame.iloc[:, :-1])
    indices_by_label = frame.groupby(frame.columns[-1], observed=True).indices
    class_rows = [indices for indices in indices_by_label.values() if len(indices) >= _MIN_COLLINEAR_POINT_COUNT]
    if points.shape[1] < _MIN_DIMENSION_COUNT or len(class_rows) < 2:
        return is_synthetic
    fractions = []
    for indices in class_rows:
        probe_indices = indices[:: 1 + len(indices) // _PROBE_ROW_COUNT]
        fractions.append(_is_between_neighbors(points[indices], points[probe_indices]).mean())
    for indices, fraction in zip(class_rows, fractions, strict=True):
        chance_fraction = min(
            other_fraction
            for other_indices, other_fraction in zip(class_rows, fractions, strict=True)
            if len(other_indices) >= len(indices) / 2
        )
        if fraction >= max(_MIN_INTERPOLATED_FRACTION, _MIN_INTERPOLATED_RATIO * chance_fraction):
            is_synthetic[indices] = _is_between_neighbors(points[indices], points[indices])
            remaining_indices = indices[~is_synthetic[indices]]
            is_synthetic[remaining_indices] = _is_near_earlier_point(points[remaining_indices])
    return is_synthetic


def _standardize_continuous_columns(features: pd.DataFrame) -> Array:
    """Return the z-scores of the numeric columns with many distinct values. Missing and infinite values become 0."""
    numbers = features.select_dtypes("number").astype(float).replace([-np.inf, np.inf], np.nan)
    continuous = numbers.loc[:, numbers.nunique() > _MAX_DISCRETE_VALUE_COUNT]
    continuous = continuous / continuous.abs().max()  # the squares of extreme values would overflow or underflow
    return np.asarray(((continuous - continuous.mean()) / continuous.std()).fillna(0))


def _is_between_neighbors(points: Array, query_points: Array) -> Array:
    """Return, for each query point, whether two of its nearest neighbors in `points` lie in opposite directions."""
    neighbor_index = _fit_nearest_neighbors(points, _COLLINEAR_NEIGHBOR_COUNT)
    max_angle = min(_MAX_ANGLE_RADIANS, _CHANCE_COLLINEAR_PROBABILITY ** (1 / (points.shape[1] - 1)))
    masks = []
    for batch in np.split(query_points, range(_BATCH_SIZE, len(query_points), _BATCH_SIZE)):
        offsets = points[neighbor_index.kneighbors(batch, return_distance=False)] - batch[:, None]
        directions = offsets / np.maximum(np.linalg.norm(offsets, axis=2, keepdims=True), _MIN_NORM)
        cosines = directions @ directions.swapaxes(1, 2)
        masks.append(cosines.min(axis=(1, 2)) < -np.cos(max_angle))
    return np.concatenate(masks)


def _is_near_earlier_point(points: Array) -> Array:
    """Return, for each point, whether an earlier point is much closer to it than its other neighbors are.

    This finds interpolated points next to an endpoint of their segment, where rounding hides the direction.
    """
    distances, neighbor_indices = _fit_nearest_neighbors(points, _LOCAL_NEIGHBOR_COUNT).kneighbors(points)
    is_earlier = neighbor_indices < np.arange(len(points))[:, None]
    is_close = distances < _MAX_RELATIVE_DISTANCE * distances[:, -1:]
    return np.asarray((is_earlier & is_close).any(axis=1))


def _fit_nearest_neighbors(points: Array, neighbor_count: int) -> Any:
    """Fit a search that returns up to `neighbor_count` neighbors of a point, in addition to the point itself."""
    return NearestNeighbors(n_neighbors=min(neighbor_count + 1, len(points)), algorithm="brute").fit(points)
