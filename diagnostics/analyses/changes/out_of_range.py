"""Detection of numeric values outside the reference range, such as sentinel values or values in a second unit."""

import numpy as np
import pandas as pd

from diagnostics.analyses.changes.samples import ColumnSample
from diagnostics.metrics import Array
from diagnostics.weighting import fill_weights

# All of these are judgements.
_FAR_DISTANCE = 3  # from the reference range, in multiples of its width
_MODERATE_DISTANCE = 0.5  # likewise
_MIN_ROW_COUNT = 5
_MIN_ROW_FRACTION = 0.005
_MAX_ROW_FRACTION = 0.9  # if more rows are out of range, the whole column has shifted
_MIN_EXCESS_FACTOR = 10  # times the rows expected beyond one end of a sample's range by chance
_MIN_SENTINEL_FRACTION = 0.8  # of the out-of-range rows, that must have the same value
_MIN_SENTINEL_SPACINGS = 3  # a sentinel's distance from the range, in median spacings of the reference values
_STABLE_MEDIAN_QUANTILES = (0.35, 0.65)  # the reference quantiles between which an unshifted median lies


def find_out_of_range_values(reference: ColumnSample, current: ColumnSample) -> Array:
    """Return a mask of the `current` values that are anomalously far outside the range of `reference`.

    The mask is all False if few values are outside the range, or if the column has shifted as a whole.
    """
    reference, values = _remove_infinite_values(reference, current)
    reference_values, weights = reference.values, fill_weights(current.weights, len(values))
    range_width = reference_values.max() - reference_values.min()
    distances = np.fmax(reference_values.min() - values, values - reference_values.max())
    is_outside = distances > 0
    reference_weights = fill_weights(reference.weights, len(reference_values))
    # A heavy row stands for many unsampled ones, which can lie beyond it.
    reference_size = reference_weights.sum() / reference_weights.max()
    min_row_count = max(
        _MIN_ROW_COUNT, _MIN_ROW_FRACTION * len(values), _MIN_EXCESS_FACTOR * len(values) / reference_size
    )

    def count_rows(row_mask: Array) -> float:
        """Count the rows in `row_mask`, discounted if they are oversampled. One heavy row still counts as one."""
        return float(min(row_mask.sum(), weights[row_mask].sum() / weights.mean()))

    is_mostly_outside = weights[is_outside].sum() > _MAX_ROW_FRACTION * weights[~np.isnan(values)].sum()
    if count_rows(is_outside) < min_row_count or is_mostly_outside:
        return np.zeros(len(values), bool)
    lower_quantile, upper_quantile = reference.compute_quantiles(_STABLE_MEDIAN_QUANTILES, "linear")
    is_median_stable = lower_quantile <= current.select_rows(distances <= 0).compute_median("linear") <= upper_quantile
    is_far_below = _is_far_below_on_log_scale(reference_values, values)
    is_well_outside = (distances > _MODERATE_DISTANCE * range_width) | is_far_below
    if is_median_stable and count_rows(is_well_outside) >= _MIN_ROW_COUNT:
        return np.asarray(is_outside)
    modal_value = current.select_rows(is_outside).compute_mode()
    min_sentinel_distance = _MIN_SENTINEL_SPACINGS * _compute_median_spacing(reference_values)
    is_sentinel = (values == modal_value) & (distances > min_sentinel_distance)
    could_be_cap = modal_value > 0 and not is_median_stable  # a cap rises along with the other values
    min_sentinel_count = max(min_row_count, _MIN_SENTINEL_FRACTION * count_rows(is_outside))
    if count_rows(is_sentinel) >= min_sentinel_count and not could_be_cap:
        return np.asarray(is_sentinel)
    is_far = distances > _FAR_DISTANCE * range_width
    return np.asarray(is_far & (count_rows(is_far) >= min_row_count))


def _remove_infinite_values(reference: ColumnSample, current: ColumnSample) -> tuple[ColumnSample, Array]:
    """Return the finite `reference` rows, and the `current` values with NaN for an infinity that both have."""
    reference_values, values = (sample.values.astype(float).to_numpy() for sample in (reference, current))
    is_known_infinity = np.isin(values, reference_values[np.isinf(reference_values)])
    finite_reference = ColumnSample(pd.Series(reference_values), reference.weights)
    return finite_reference.select_rows(np.isfinite(reference_values)), np.where(is_known_infinity, np.nan, values)


def _is_far_below_on_log_scale(reference: pd.Series, values: Array) -> Array:
    """Return a mask of the `values` that are more than half the reference range below it, on a log scale.

    A positive quantity cannot be that far below on a linear scale. The mask is all False unless `reference` is
    positive.
    """
    if reference.min() <= 0:
        return np.zeros(len(values), bool)
    return np.asarray(values < reference.min() * (reference.min() / reference.max()) ** _MODERATE_DISTANCE)


def _compute_median_spacing(values: pd.Series) -> float:
    """Return the median difference between consecutive distinct `values`."""
    return float(np.median(np.diff(np.unique(values))))
