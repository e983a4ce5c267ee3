"""The ordinal code of each input column. Encoders are fitted on the training rows, without the target."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from diagnostics.config.column_kinds import ColumnKind
from diagnostics.data.calendar_parts import CalendarPart
from diagnostics.formatting import format_exact_number
from diagnostics.metrics import Array
from diagnostics.reading.columns import format_date
from diagnostics.reading.times import TIME_UNIT, format_time

MISSING_LABEL = "(missing)"
_FEATURE_THRESHOLD = 1e-7  # scikit-learn's trees treat closer values as equal
_MICROSECONDS_PER_DAY = 86_400e6
_FLOAT32_CLIP_BOUND = 1e38  # just below the largest float32, 3.4e38
_MAX_SUMMABLE_MAGNITUDE = 1e30  # scikit-learn sums a column in float32, and the sum must stay finite
# Judgements: the fractions of the rows, and of the distinct values, that a cast to float32 may merge.
_MAX_MERGED_ROW_FRACTION, _MAX_MERGED_VALUE_FRACTION = 0.02, 0.1


@dataclass(frozen=True, eq=False)
class Feature:
    """The fitted encoder of one input column: by category code, by rank or by value, and what is derived from it."""

    name: str
    kind: ColumnKind
    categories: pd.Index | None = None  # in the order of their codes
    rank_values: Array | None = None  # the sorted training values, for a column that is coded by rank
    calendar_parts: tuple[CalendarPart, ...] = ()
    is_target_encoded: bool = False

    @property
    def label_code_count(self) -> int:
        """The number of codes that `encode_labels` can return."""
        assert self.categories is not None
        return len(self.categories) + 2

    def encode_labels(self, values: pd.Series) -> Array:
        """Return the category codes of `values`. The last two codes are for an unseen label and a missing value."""
        unseen_code = self.label_code_count - 2
        return np.where(values.isna(), unseen_code + 1, np.nan_to_num(self.encode_values(values), nan=unseen_code))

    def encode_values(self, values: pd.Series) -> Array:
        """Encode `values` as float32. Missing values and unseen categories become NaN."""
        if self.categories is not None:
            codes = np.append(self.categories.get_indexer(values.cat.categories), -1)[values.cat.codes]
            return np.where(codes < 0, np.nan, codes).astype(np.float32)
        is_present = values.notna().to_numpy()
        non_missing = values[is_present].to_numpy()
        encoded = np.full(len(values), np.nan, np.float32)
        if self.rank_values is None:
            encoded[is_present] = np.clip(_convert_to_float(non_missing), -_FLOAT32_CLIP_BOUND, _FLOAT32_CLIP_BOUND)
        else:
            left_ranks = self.rank_values.searchsorted(non_missing)
            right_ranks = self.rank_values.searchsorted(non_missing, "right")
            encoded[is_present] = (left_ranks + right_ranks - 1) / 2
        return encoded


def fit_feature(name: str, kind: ColumnKind, values: pd.Series) -> Feature:
    """Fit an encoder on a column's training `values`. Numbers and dates are encoded by rank if float32 is lossy."""
    if kind in (ColumnKind.CATEGORY, ColumnKind.TEXT):
        return Feature(name, ColumnKind.CATEGORY, categories=values.cat.remove_unused_categories().cat.categories)
    distinct, counts = np.unique(values.dropna().to_numpy(), return_counts=True)
    is_lossy = _is_lossy_in_float32(_convert_to_float(distinct), counts)
    return Feature(name, kind, rank_values=distinct if is_lossy else None)


def _convert_to_float(values: Array) -> Array:
    """Convert numbers to float64, and dates to days since 1970."""
    if values.dtype.kind == "M":
        return values.astype("datetime64[us]").astype(np.int64) / _MICROSECONDS_PER_DAY
    return values.astype(float)


def _is_lossy_in_float32(distinct_values: Array, counts: Array) -> bool:
    """Return whether float32 would overflow on the sorted `distinct_values`, or merge too many of them.

    `counts` is the number of rows with each value.
    """
    if np.abs(distinct_values).max(initial=0) > _MAX_SUMMABLE_MAGNITUDE:
        return True
    is_merged = np.diff(distinct_values.astype(np.float32)) <= _FEATURE_THRESHOLD
    merged_row_count = np.minimum(counts[1:], counts[:-1])[is_merged].sum()
    return bool(
        merged_row_count > _MAX_MERGED_ROW_FRACTION * counts.sum()
        or is_merged.sum() > _MAX_MERGED_VALUE_FRACTION * len(distinct_values)
    )


def encode_columns(features: tuple[Feature, ...], frame: pd.DataFrame) -> Array:
    """Return the ordinal codes of `frame` as float32, with shape (rows, input columns)."""
    x = np.empty((len(frame), len(features)), np.float32)
    for feature_index, feature in enumerate(features):
        x[:, feature_index] = feature.encode_values(frame[feature.name])
    return x


def format_value(value: object, unit: str | None = None) -> str:
    """Format a table value for display. `unit` is its column's, and identifies a number that represents a time."""
    if pd.isna(value):
        return MISSING_LABEL
    if unit == TIME_UNIT and isinstance(value, float):
        return format_time(value)
    if isinstance(value, pd.Timestamp | np.datetime64):
        return format_date(value)
    return format_exact_number(value) if isinstance(value, float) else str(value)


def bin_into_quintiles(values: pd.Series, unit: str | None = None) -> pd.Series:
    """Return each value's quintile as a category labeled "min to max", in ascending order. Ties share a quintile."""
    quintiles = (5 * (values.rank(method="min") - 1) / values.count()) // 1
    labels = {}
    for quintile, members in values.groupby(quintiles):
        low, high = format_value(members.min(), unit), format_value(members.max(), unit)
        labels[quintile] = low if low == high else f"{low} to {high}"
    return quintiles.map(labels).astype(pd.CategoricalDtype(list(labels.values())))
