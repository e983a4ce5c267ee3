"""Infer whether a numeric target holds class codes or a quantity."""

import numpy as np
import pandas as pd

from diagnostics.config import limits
from diagnostics.config.column_kinds import ColumnKind
from diagnostics.data.column_roles import tokenize_name
from diagnostics.metrics import Array
from diagnostics.reading.columns import Column
from diagnostics.reading.times import TIME_UNIT

_CLASS_TOKENS = {"class", "type", "label", "category", "kind", "species", "variety", "cluster", "segment", "code"}
_COUNT_TOKENS = {"count", "counts", "visits", "days", "hours", "years", "age", "quantity", "qty"}

# The thresholds below are judgements.
_MAX_AMBIGUOUS_VALUE_COUNT = 20  # up to this many distinct integers can be either classes or a quantity
_MIN_CLASS_ROW_COUNT = 10  # a value with fewer rows is rare
_MAX_SHORT_SCALE_VALUE_COUNT = 5  # so few values are classes unless the minimum or the maximum is rare
# The largest ratio of the most frequent value's row count to a rare one's that still suggests classes.
_MAX_IMBALANCE_SHORT_SCALE, _MAX_IMBALANCE_FEW_VALUES, _MAX_IMBALANCE_MANY_VALUES = 5, 3, 1.25
_MAX_MULTIMODAL_RANGE = 12  # over a wider range, gaps between values are no evidence of classes
_MIN_DIP_Z_SCORE = 3  # the depth of a dip between two modes, in Poisson standard deviations


def propose_task(values: pd.Series, column: Column) -> str:
    """Return "classification" or "regression" for the target `values`."""
    if column.unit == TIME_UNIT and column.distinct > 2:
        return "regression"
    if column.kind != ColumnKind.NUMBER:
        return "classification"
    is_classification = _is_class_code_distribution(values.value_counts().sort_index(), column.name)
    return "classification" if is_classification else "regression"


def is_task_ambiguous(values: pd.Series, column: Column) -> bool:
    """Return whether the target has a few distinct integers, which could be either class codes or a quantity."""
    if column.kind != ColumnKind.NUMBER or not 2 < values.nunique() <= _MAX_AMBIGUOUS_VALUE_COUNT:
        return False
    return bool((values.dropna() % 1 == 0).all())


def _is_class_code_distribution(value_counts: pd.Series, column_name: str) -> bool:
    """Return whether a numeric target's `value_counts`, sorted by value, suggest class codes rather than a quantity.

    Counts and grades have one mode and thin tails. Class codes are all frequent, or frequent and rare in no order.
    """
    values, counts = value_counts.index.to_numpy(float), value_counts.to_numpy()
    if len(counts) <= 2:
        return True
    if len(counts) > limits.CLASS_COUNT.value or (values % 1 != 0).any():
        return False
    if len(counts) > _MAX_AMBIGUOUS_VALUE_COUNT:
        return bool(counts.min() >= max(_MIN_CLASS_ROW_COUNT, counts.max() / _MAX_IMBALANCE_MANY_VALUES))
    tokens = set(tokenize_name(column_name))
    if tokens & (_CLASS_TOKENS | _COUNT_TOKENS):
        return not tokens & _COUNT_TOKENS
    min_tail_count = min(_MIN_CLASS_ROW_COUNT, counts.max() / _MAX_IMBALANCE_SHORT_SCALE)
    if len(counts) <= _MAX_SHORT_SCALE_VALUE_COUNT and min(counts[0], counts[-1]) >= min_tail_count:
        return True
    is_balanced = counts.min() >= max(_MIN_CLASS_ROW_COUNT, counts.max() / _MAX_IMBALANCE_FEW_VALUES)
    return bool(is_balanced) or _is_multimodal(values, counts)


def _is_multimodal(values: Array, counts: Array) -> bool:
    """Return whether the `counts` of the sorted integer `values` dip significantly between two peaks.

    The count of a minimum of 0 is ignored, since count data are often zero-inflated.
    """
    if np.ptp(values) > _MAX_MULTIMODAL_RANGE:
        return False
    histogram = np.bincount((values - values[0]).astype(int), counts)
    histogram = histogram[1:] if values[0] == 0 else histogram
    left_peaks, right_peaks = np.maximum.accumulate(histogram), np.maximum.accumulate(histogram[::-1])[::-1]
    lower_peaks = np.minimum(left_peaks, right_peaks)
    return bool((lower_peaks - histogram > _MIN_DIP_Z_SCORE * np.sqrt(lower_peaks + histogram)).any())
