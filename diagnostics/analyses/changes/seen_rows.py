"""Detection of already audited rows in a refreshed file. They would inflate the score and hide data issues."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from diagnostics.data.overlap import find_overlapping_rows
from diagnostics.metrics import Array

# All of these are judgements.
_MAX_IGNORED_COLUMN_COUNT = 3  # columns that may have been rewritten, as by rounding, in a matching row
_MAX_CANDIDATE_COLUMN_COUNT = 60  # columns that are tried as rewritten ones; bounds the run time
_MIN_OVERLAP_FRACTION = 0.05
_MIN_UNIQUE_ROW_COUNT = 20
_MAX_CHANCE_ALLOWANCE = 0.2  # caps the safety margin that is added to the overlap expected by chance
# Target mismatches, relative to those of randomly paired rows. Corrections and late labels cause fewer than this.
_MAX_CORRECTED_RATIO = 1 / 3
NO_MATCH = -1


@dataclass(frozen=True, eq=False)
class SeenRows:
    """Which current rows also occur in the reference table. Each array has one entry per current row."""

    is_seen: Array
    corrected_row_count: int  # seen rows whose target has changed
    matched_indices: Array  # the reference position of a row with the same features and a new target, or NO_MATCH


def find_seen_rows(
    reference: pd.DataFrame,
    current: pd.DataFrame,
    features: list[str],
    target: str | None,
    identifier_columns: list[str],
) -> SeenRows:
    """Find the `current` rows that also occur in `reference`, even if a few columns have been rewritten.

    If the matching rows' targets differ too often to be corrections, they are new observations of the same subjects,
    and are reported in `matched_indices` instead of `is_seen`.
    """
    is_seen, matched_indices = np.zeros(len(current), bool), np.full(len(current), NO_MATCH)
    if (pairs := _match_rows_by_features(reference, current, features)) is None:
        # Equal rows with different text identifiers are different subjects. A numeric one may be just a row number.
        text_identifiers = [name for name in identifier_columns if reference[name].dtype.kind not in "if"]
        compared_columns = [*features, *text_identifiers, *filter(None, [target])]
        if compared_columns:
            is_seen = find_overlapping_rows(reference, current, compared_columns, identifier_columns)
        return SeenRows(is_seen, 0, matched_indices)
    unique_pairs = pairs[pairs["is_unique"]]
    mismatch_count, random_mismatch_count = (
        _count_target_mismatches(reference[target], current[target], unique_pairs) if target else (0, 0)
    )
    if mismatch_count > _MAX_CORRECTED_RATIO * random_mismatch_count:
        matched_indices[pairs["current"]] = pairs["reference"]
        return SeenRows(is_seen, 0, matched_indices)
    is_seen[pairs["current"]] = True
    return SeenRows(is_seen, mismatch_count, matched_indices)


def _count_target_mismatches(reference_y: pd.Series, current_y: pd.Series, pairs: pd.DataFrame) -> tuple[int, int]:
    """Count the labeled row `pairs` whose targets differ, and the count if the rows were paired at random."""
    reference_targets = reference_y.astype(object).to_numpy()[pairs["reference"]]
    current_targets = current_y.astype(object).to_numpy()[pairs["current"]]
    is_labeled = pd.notna(current_targets)
    reference_targets, current_targets = reference_targets[is_labeled], current_targets[is_labeled]
    shuffled_targets = np.random.default_rng(0).permutation(reference_targets)
    return int((reference_targets != current_targets).sum()), int((shuffled_targets != current_targets).sum())


def _match_rows_by_features(reference: pd.DataFrame, current: pd.DataFrame, features: list[str]) -> pd.DataFrame | None:
    """Pair reference and current rows that have equal `features`, ignoring up to a few rewritten columns.

    Return a table with the row positions in "reference" and "current", and "is_unique" for pairs whose values no other
    pair has. Return None unless the overlap is far larger than expected by chance.
    """
    if not features:
        return None
    all_rows = pd.concat([reference[features], current[features]], ignore_index=True)
    column_hashes = [
        pd.util.hash_pandas_object(values, index=False).to_numpy() * np.uint64(2 * column_index + 1)
        for column_index, (_, values) in enumerate(all_rows.items())
    ]
    row_hashes = np.sum(column_hashes, axis=0)
    overlap = _compute_excess_overlap(row_hashes, len(reference))
    candidate_hashes = column_hashes[:_MAX_CANDIDATE_COLUMN_COUNT]
    for _ in range(min(_MAX_IGNORED_COLUMN_COUNT, len(features) // 3)):
        overlaps = [_compute_excess_overlap(row_hashes - column, len(reference)) for column in candidate_hashes]
        best_index = int(np.argmax(overlaps))
        if overlaps[best_index] < overlap + _MIN_OVERLAP_FRACTION:
            break
        overlap, row_hashes = overlaps[best_index], row_hashes - candidate_hashes.pop(best_index)
    if overlap < _MIN_OVERLAP_FRACTION:
        return None
    reference_table, current_table = (
        pd.DataFrame(
            {"hash": hashes, name: np.arange(len(hashes)), "occurrence": pd.Series(hashes).groupby(hashes).cumcount()}
        )
        for name, hashes in (("reference", row_hashes[: len(reference)]), ("current", row_hashes[len(reference) :]))
    )
    pairs = reference_table.merge(current_table)
    return pairs.assign(is_unique=~pairs["hash"].duplicated(keep=False))


def _compute_excess_overlap(row_hashes: Array, reference_row_count: int) -> float:
    """Return the fraction of unique reference rows that recur among the current rows, in excess of chance.

    `row_hashes` has the reference rows first. The allowance for chance is up to twice the Good-Turing estimate.
    """
    counts = pd.Series(row_hashes[:reference_row_count]).value_counts()
    singleton_hashes, doubleton_count = counts.index[counts == 1], int((counts == 2).sum())
    if len(singleton_hashes) < _MIN_UNIQUE_ROW_COUNT:
        return 0
    current_hashes = row_hashes[reference_row_count:]
    recurrence_rate = 2 * (doubleton_count + 2) / len(singleton_hashes)
    expected_overlap = 1 - np.exp(-recurrence_rate * len(current_hashes) / reference_row_count)
    chance_allowance = min(2 * expected_overlap, _MAX_CHANCE_ALLOWANCE + expected_overlap)
    return float(singleton_hashes.isin(current_hashes).mean() - chance_allowance)
