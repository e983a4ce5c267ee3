"""The coverage of prediction intervals, measured on rows that did not set their bounds."""

import numpy as np
import pandas as pd

from diagnostics.analyses.intervals import PredictionIntervals, TargetSample, fit_intervals
from diagnostics.analyses.quantile_bins import assign_quantile_bins
from diagnostics.analyses.target_limits import TargetLimits
from diagnostics.analyses.uncertainty import estimate_weighted_rate
from diagnostics.metrics import Array

_FOLD_COUNT = 5
_QUINTILE_COUNT = 5


def cross_fit_coverage(sample: TargetSample, level: float, limits: TargetLimits) -> Array | None:
    """Return a mask of the rows that intervals from the other folds cover, or None if a fold has too few rows."""
    groups, group_indices = np.unique(sample.group_ids, return_inverse=True)
    fold_indices = np.random.default_rng(0).permutation(len(groups))[group_indices] % _FOLD_COUNT
    is_covered = np.zeros(len(fold_indices), bool)
    for fold_index in np.unique(fold_indices):
        is_in_fold = fold_indices == fold_index
        if not (intervals := fit_intervals(sample.select_rows(~is_in_fold), level, limits)):
            return None
        is_covered[is_in_fold] = intervals.compute_coverage_mask(sample.select_rows(is_in_fold))
    return is_covered


def summarize_coverage_by_quintile(
    intervals: PredictionIntervals, level: float, sample: TargetSample, test_sample: TargetSample | None
) -> pd.DataFrame | None:
    """Return the cross-fitted coverage in each fifth of the predictions of `sample`, or None with too few rows.

    The rows of `test_sample` are assigned to the same ranges of the prediction.
    """
    if (is_covered := cross_fit_coverage(sample, level, intervals.limits)) is None:
        return None
    quintiles = assign_quantile_bins(sample.predicted, sample.weights, _QUINTILE_COUNT) + 1
    lows, highs = intervals.compute_bounds(sample.predicted)
    masks = {int(quintile): quintiles == quintile for quintile in np.unique(quintiles)}
    table = pd.DataFrame(
        {
            "fifth": quintile,
            "min_prediction": sample.predicted[mask].min(),
            "max_prediction": sample.predicted[mask].max(),
            "width": np.average((highs - lows)[mask], weights=sample.weights[mask]),
            **_measure_coverage(sample, is_covered, mask),
        }
        for quintile, mask in masks.items()
    )
    if test_sample is None:
        return table
    row_indices = table["min_prediction"].to_numpy()[1:].searchsorted(test_sample.predicted, "right")
    is_test_covered = intervals.compute_coverage_mask(test_sample)
    test_table = pd.DataFrame(_measure_coverage(test_sample, is_test_covered, row_indices == i) for i in table.index)
    return table.join(test_table.add_prefix("test_"))


def _measure_coverage(sample: TargetSample, is_covered: Array, mask: Array) -> dict[str, float]:
    """Return the number of rows in `mask`, and their weighted coverage with its 95% interval."""
    coverage = estimate_weighted_rate(is_covered[mask], sample.group_ids[mask], sample.weights[mask])
    return {"rows": int(mask.sum()), "coverage": coverage.mean, "low": coverage.low, "high": coverage.high}
