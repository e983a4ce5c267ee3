"""Distinguish duplicate rows from independent rows that are equal by chance. A frame's last column is the target."""

import numpy as np
import pandas as pd

from diagnostics.metrics import Array

_MIN_RATIO_TO_CHANCE = 3  # a judgement: repeated rows over the chance count plus its Poisson standard deviation


def factorize_rows(frame: pd.DataFrame) -> Array:
    """Return an integer code for each row, shared by equal rows."""
    return np.asarray(pd.factorize(pd.util.hash_pandas_object(frame, index=False))[0])


def assign_duplicate_ids(frame: pd.DataFrame, is_classification: bool) -> Array:
    """Return an id for each row, shared by the duplicates that a split must keep together.

    Classification ignores the target. Otherwise a held-out row's only matches in training would have another class.
    """
    return factorize_rows(frame.iloc[:, :-1] if is_classification else frame)


def has_duplicate_rows(frame: pd.DataFrame) -> bool:
    """Return whether rows are equal in all columns, including the target, far more often than by chance."""
    if frame.shape[1] < 2:
        return False
    hashes = hash_values(frame)
    row_hashes = hashes.sum(axis=1)
    match_counts = _count_matching_rows(row_hashes)
    repeated_count = np.count_nonzero(match_counts)
    if not repeated_count:
        return False
    feature_hashes = row_hashes - hashes[:, -1]
    different_target_count = np.count_nonzero(_count_matching_rows(feature_hashes)) - repeated_count
    estimates = [_estimate_chance_repeats(row_hashes, match_counts, column_hashes) for column_hashes in hashes.T]
    chance_count = max(_count_repeats_after_shuffle(hashes), *estimates)
    exceeds_chance = repeated_count > _MIN_RATIO_TO_CHANCE * (chance_count + np.sqrt(chance_count))
    return bool(repeated_count > different_target_count and exceeds_chance)


def hash_values(frame: pd.DataFrame) -> Array:
    """Return a random uint64 for each value, of shape (n_rows, n_columns), shared by equal values in a column.

    The sum over any subset of the columns is therefore a hash of the row's values in those columns.
    """
    rng = np.random.default_rng(0)
    codes_by_column = (pd.factorize(values, use_na_sentinel=False)[0] for _, values in frame.items())
    return np.array([rng.integers(2**64, size=codes.max() + 1, dtype=np.uint64)[codes] for codes in codes_by_column]).T


def _count_matching_rows(keys: Array) -> Array:
    """Return, for each row, the number of other rows with the same key."""
    codes = pd.factorize(keys)[0]
    return np.asarray(np.bincount(codes)[codes] - 1)


def _count_repeats_after_shuffle(hashes: Array) -> int:
    """Count the rows that equal another row after each column of `hashes` is shuffled independently."""
    shuffled = np.random.default_rng(0).permuted(hashes, axis=0)
    return int(np.count_nonzero(_count_matching_rows(shuffled.sum(axis=1))))


def _estimate_chance_repeats(row_hashes: Array, match_counts: Array, column_hashes: Array) -> float:
    """Estimate how many rows repeat by chance, from the rows that match in all columns except this one.

    Unlike shuffling, this preserves dependence between columns, such as a route and its length. `match_counts` is the
    number of exact matches of each row.
    """
    near_match_counts = _count_matching_rows(row_hashes - column_hashes) - match_counts
    value_counts = _count_matching_rows(column_hashes) + 1
    match_odds = value_counts / np.maximum(len(column_hashes) - value_counts, 1)
    return float(np.minimum(near_match_counts * match_odds, 1).sum())
