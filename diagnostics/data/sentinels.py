"""Detect and mask sentinels: numbers that represent a missing value, such as -999."""

import re

import numpy as np
import pandas as pd

from diagnostics.config.settings import Settings
from diagnostics.formatting import format_exact_number

_SENTINEL_PATTERN = re.compile(
    r"-?9{2,}[789]?(\.9+)?|-?([78])\2{2,}|-[1-9]0*|-(88|77|98)|-?(32767|32768|65535|2147483647)"
)

# The thresholds below are judgements.
MIN_CONTINUOUS_DISTINCT_COUNT = 30  # a column with fewer distinct values is a rating scale or a count
_MIN_DISTINCT_COUNT = 6  # fewer values give no usable estimate of the spread
_MIN_REPEAT_COUNT, _MIN_REPEAT_FRACTION = 3, 0.002  # of the rows with a sentinel; both are required
_MIN_ZERO_GAP_RATIO = 0.6  # the gap from 0 to the 1st percentile, over the interdecile range
_MIN_NEGATIVE_COUNT_RATIO = 2  # rows with -1 over rows with the next value, if -1 could be the end of a scale


def mask_sentinels(frame: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    """Return a shallow copy of `frame` in which the values in `settings.sentinels` are missing."""
    frame = frame.copy(deep=False)
    for name, value in settings.sentinels:
        if name in frame:
            frame[name] = frame[name].mask(frame[name] == value)
    return frame


def is_sentinel_like(value: float) -> bool:
    """Return whether `value` is a conventional code for a missing value, such as -1, 999 or 65535."""
    return bool(_SENTINEL_PATTERN.fullmatch(format_exact_number(value)))


def has_zero_sentinel(values: pd.Series) -> bool:
    """Return whether a repeated 0 lies far below the other values, as for a blood pressure that was not taken."""
    zero_count, nonzero = int((values == 0).sum()), values[values != 0].dropna()
    min_zero_count = max(_MIN_REPEAT_COUNT, _MIN_REPEAT_FRACTION * len(values))
    if not min_zero_count <= zero_count < len(nonzero) or nonzero.nunique() < MIN_CONTINUOUS_DISTINCT_COUNT:
        return False
    first_percentile, lower_decile, upper_decile = nonzero.quantile([0.01, 0.1, 0.9])
    return bool(nonzero.min() > 0 and first_percentile > _MIN_ZERO_GAP_RATIO * (upper_decile - lower_decile))


def find_sentinels(values: pd.Series) -> list[float]:
    """Return those of the minimum and the maximum that are repeated, sentinel-like and far from the other values."""
    distinct, counts = np.unique(values.dropna().to_numpy(float), return_counts=True)
    if len(distinct) < _MIN_DISTINCT_COUNT:
        return []
    interdecile_range = np.subtract(*np.quantile(distinct[1:-1], [0.9, 0.1]))
    sentinels = []
    for index, neighbor_index in ((0, 1), (-1, -2)):
        value, gap = float(distinct[index]), abs(distinct[index] - distinct[neighbor_index])
        # The only negative value is an outlier however small the gap, unless it continues a scale such as -1, 0, 1.
        is_only_negative = index == 0 and value < 0 <= distinct[1]
        is_off_scale = value < -1 or counts[0] > _MIN_NEGATIVE_COUNT_RATIO * counts[1] or gap > 1
        is_outlier = gap > interdecile_range or (is_only_negative and is_off_scale)
        is_repeated = counts[index] >= max(_MIN_REPEAT_COUNT, _MIN_REPEAT_FRACTION * counts.sum())
        if is_repeated and is_sentinel_like(value) and is_outlier:
            sentinels.append(value)
    return sentinels
