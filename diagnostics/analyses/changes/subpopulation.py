"""Tests that distinguish a file filtered to one subpopulation from a file with an overwritten, constant column."""

import numpy as np

from diagnostics.analyses.changes.samples import compute_mean_and_standard_error
from diagnostics.analyses.changes.shifts import BinnedColumn
from diagnostics.formatting import format_percent, quote_name
from diagnostics.metrics import Array
from diagnostics.weighting import Weights, select_weights

# All of these are judgements.
_MIN_ROW_COUNT = 20  # reference rows in the subpopulation
_MIN_ERROR_RATIO = 1.2  # if overwriting the column raises the error less, the losses cannot distinguish the cases
_MIN_DISTANCE_RATIO = 4  # the distance to all reference rows over the distance to the subpopulation
_MIN_Z_SCORE = 8  # standard deviations of the distance, assuming independent columns


def find_matching_subpopulation(constant_column: BinnedColumn, other_columns: list[BinnedColumn]) -> Array | None:
    """Return a mask of the reference rows with the constant column's current value, if the current rows match them.

    They match if `other_columns` are distributed much more like those rows than like all reference rows. Otherwise
    return None.
    """
    subpopulation_mask = constant_column.reference_codes == constant_column.counts[1].argmax()
    if subpopulation_mask.sum() < _MIN_ROW_COUNT or not other_columns:
        return None
    distance_to_all, distance_to_subpopulation = (
        sum(_compute_hellinger_distance(bins.select_reference_rows(reference_mask)) for bins in other_columns)
        for reference_mask in (np.ones_like(subpopulation_mask), subpopulation_mask)
    )
    degrees_of_freedom = sum(np.count_nonzero(bins.counts[0]) - 1 for bins in other_columns)
    sample_sizes = constant_column.select_reference_rows(subpopulation_mask).counts.sum(axis=1)
    distance_std = np.sqrt(2 * degrees_of_freedom) * (1 / sample_sizes).sum() / 4
    min_distance = _MIN_DISTANCE_RATIO * max(distance_to_subpopulation, 0) + _MIN_Z_SCORE * distance_std
    return subpopulation_mask if distance_to_all > min_distance else None


def _compute_hellinger_distance(bins: BinnedColumn) -> float:
    """Compute the bias-corrected squared Hellinger distance between the reference rows and the current rows."""
    reference_fractions, current_fractions = bins.fractions
    bias = (np.count_nonzero(reference_fractions + current_fractions) - 1) * (1 / bins.counts.sum(axis=1)).sum() / 4
    return float(np.square(np.sqrt(reference_fractions) - np.sqrt(current_fractions)).sum() - bias)


def is_subpopulation_confirmed_by_losses(error_ratio: float, relative_losses: Array | None, weights: Weights) -> bool:
    """Return whether the observed losses are significantly closer to the reference loss than to an overwritten one.

    `error_ratio` is the loss expected if the column was overwritten. It and `relative_losses` are relative to the
    reference loss.
    """
    if relative_losses is None or error_ratio < _MIN_ERROR_RATIO:
        return False
    is_labeled = np.isfinite(relative_losses)
    mean, standard_error = compute_mean_and_standard_error(
        relative_losses[is_labeled], select_weights(weights, is_labeled)
    )
    return mean + 2 * standard_error < (1 + error_ratio) / 2


def describe_subpopulation(label: str, reference_fraction: float, evidence_source: str) -> str:
    """Return a phrase that says that a column now has only `label`, and that `evidence_source` confirms a filter."""
    return (
        f"has narrowed to {quote_name(label)}, which was {format_percent(reference_fraction)} of rows, "
        f"and {evidence_source} bear that out"
    )
