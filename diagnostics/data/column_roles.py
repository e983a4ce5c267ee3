"""Detect the columns that are unusable as features: identifiers, free text and constants."""

import re

import numpy as np
import pandas as pd

from diagnostics.config.column_kinds import ColumnKind
from diagnostics.config.enums import StringEnum
from diagnostics.metrics import Array
from diagnostics.reading.columns import Column

_IDENTIFIER_TOKENS = {"id", "key", "uuid", "guid", "no", "nr", "number", "index", "row", "serial", "ref", "code"}
_EPOCH_SECONDS_MIN, _EPOCH_SECONDS_MAX = 1.0e9, 2.2e9  # the years 2001 and 2039
_TICKS_PER_SECOND = (1, 1e3, 1e6, 1e9)  # from seconds to nanoseconds
_MIN_YYYYMM, _MIN_YYYYMMDD, _MAX_YYYYMMDD = 190001, 19000000, 21001231  # the years 1900 to 2100
_INT64_BOUND = 2.0**63

# The thresholds below are judgements.
_MIN_IDENTIFIER_VALUE_COUNT = 15  # fewer values can all differ by chance
_MIN_DISTINCT_FRACTION = 0.6  # of a categorical identifier's non-missing values
_MAX_ROWS_PER_TIMESTAMP = 3  # on average
_MAX_NAMED_REPEAT_FRACTION = 0.1  # of the values of a column that is named as an identifier
_MAX_REPEAT_FRACTION = 0.01  # of the values of any other column
_MIN_ADJACENT_COUNT, _MIN_ADJACENT_FRACTION = 16, 0.6  # adjacent values that make a sequence; either suffices
_MIN_ADJACENT_PER_REPEAT = 25  # a measurement has about 2
_MAX_GAP_FACTOR = 3  # the largest of n uniformly random gaps is of the order of log(n) times their median
_MAX_COUNTER_STEP = 100  # median step of an increasing counter
_MIN_FIXED_WIDTH_DIGIT_COUNT = 7  # shorter numbers are often amounts
_MIN_FIXED_WIDTH_RANGE_RATIO = 4  # maximum over minimum; random keys span most values of their width


class ExclusionReason(StringEnum):
    """Why a column is not a feature of the built-in models."""

    IDENTIFIER = "identifier"
    FREE_TEXT = "free text"
    CONSTANT = "constant"
    USER_EXCLUDED = "your choice"
    UNUSED_BY_MODEL = "not used by your model"
    PROTECTED = "protected"
    MODEL_SCORES = "the model's scores"
    CHALLENGER_SCORES = "a challenger's scores"
    MODEL_OUTPUT = "looks like a model's output"
    TEST_COLUMN = "it marks the test rows"
    GROUP_COLUMN = "group column"
    TIME_COLUMN = "time column"
    WEIGHT_COLUMN = "weight column"
    EXPOSURE_COLUMN = "exposure column"


EXCLUSION_REASON_LABELS = {
    ExclusionReason.IDENTIFIER: "identifier",
    ExclusionReason.FREE_TEXT: "free text",
    ExclusionReason.CONSTANT: "constant",
    ExclusionReason.USER_EXCLUDED: "your choice",
    ExclusionReason.UNUSED_BY_MODEL: "not used by your model",
    ExclusionReason.PROTECTED: "protected",
    ExclusionReason.MODEL_SCORES: "the model's scores",
    ExclusionReason.CHALLENGER_SCORES: "a challenger's scores",
    ExclusionReason.MODEL_OUTPUT: "looks like a model's output",
    ExclusionReason.TEST_COLUMN: "it marks the test rows",
    ExclusionReason.GROUP_COLUMN: "group column",
    ExclusionReason.TIME_COLUMN: "time column",
    ExclusionReason.WEIGHT_COLUMN: "weight column",
    ExclusionReason.EXPOSURE_COLUMN: "exposure column",
}


def find_unusable_columns(frame: pd.DataFrame, columns: list[Column]) -> dict[str, ExclusionReason]:
    """Return the exclusion reason of each unusable column. Rows that are equal in every column count once."""
    is_first_occurrence = ~pd.util.hash_pandas_object(frame, index=False).duplicated().to_numpy()
    reasons = {
        column.name: _infer_exclusion_reason(frame[column.name][is_first_occurrence], column) for column in columns
    }
    return {name: reason for name, reason in reasons.items() if reason}


def list_identifier_columns(unusable_columns: dict[str, ExclusionReason]) -> list[str]:
    """Return the names of the unusable columns that are identifiers or free text."""
    return [
        name
        for name, reason in unusable_columns.items()
        if reason in (ExclusionReason.IDENTIFIER, ExclusionReason.FREE_TEXT)
    ]


def _infer_exclusion_reason(values: pd.Series, column: Column) -> ExclusionReason | None:
    """Return whether the column is constant, free text or an identifier, or None if it is usable."""
    non_missing = values.dropna()
    distinct_count = non_missing.nunique()
    has_missing = len(non_missing) < len(values)
    if distinct_count + has_missing <= 1:
        return ExclusionReason.CONSTANT
    if column.kind == ColumnKind.TEXT:
        return ExclusionReason.FREE_TEXT
    if len(non_missing) < _MIN_IDENTIFIER_VALUE_COUNT or distinct_count <= len(values) / 2:
        return None
    if column.kind == ColumnKind.DATE or column.unit:
        return None
    if column.kind == ColumnKind.CATEGORY:
        is_mostly_distinct = distinct_count > _MIN_DISTINCT_FRACTION * len(non_missing)
        is_identifier = distinct_count >= _MIN_IDENTIFIER_VALUE_COUNT and is_mostly_distinct
    else:
        is_identifier = _is_numeric_identifier(non_missing.sort_index().to_numpy(), column.name)
    return ExclusionReason.IDENTIFIER if is_identifier else None


def tokenize_name(name: str) -> list[str]:
    """Split a snake_case or camelCase name into lowercase alphabetic tokens. "#" is a token too."""
    return [token.lower() for token in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|#", name)]


def is_identifier_name(name: str) -> bool:
    """Return whether the column name starts with "id" or ends with a token such as "key" or "number"."""
    tokens = tokenize_name(name)
    return bool(tokens) and (tokens[-1] in _IDENTIFIER_TOKENS | {"#"} or tokens[0] == "id")


def is_epoch_time_column(values: Array) -> bool:
    """Return whether all values are Unix times from 2001 to 2039, in seconds, ms, µs or ns."""
    return any(
        values.min() > _EPOCH_SECONDS_MIN * ticks and values.max() < _EPOCH_SECONDS_MAX * ticks
        for ticks in _TICKS_PER_SECOND
    )


def is_numeric_date_column(values: Array) -> bool:
    """Return whether all values are valid dates written as YYYYMMDD, or all are months written as YYYYMM."""
    if not len(values) or values.min() < _MIN_YYYYMM or values.max() > _MAX_YYYYMMDD or (values % 1 != 0).any():
        return False
    days = values if values.min() > _MIN_YYYYMMDD else 100 * values + 1
    dates = pd.to_datetime(pd.unique(days).astype(int).astype(str), format="%Y%m%d", errors="coerce")
    return bool(dates.notna().all())


def is_timestamp(values: pd.Series, column: Column) -> bool:
    """Return whether the column holds dates or Unix times so fine that few rows share one.

    Such a column remains a feature, but duplicate detection ignores it, since a duplicate row gets a new timestamp.
    """
    is_coarse = column.distinct <= len(values) / _MAX_ROWS_PER_TIMESTAMP
    if column.kind not in (ColumnKind.DATE, ColumnKind.NUMBER) or is_coarse or not values.count():
        return False
    return column.kind == ColumnKind.DATE or is_epoch_time_column(values.dropna().to_numpy())


def _is_numeric_identifier(values: Array, name: str) -> bool:
    """Return whether `values`, in file order, are integers that were assigned as keys rather than measured."""
    if not (np.abs(values) < _INT64_BOUND).all() or (values % 1 != 0).any():
        return False
    integers = values.astype(np.int64)
    gaps = np.diff(np.sort(integers))
    repeat_count = int((gaps == 0).sum())
    if is_identifier_name(name) and repeat_count <= _MAX_NAMED_REPEAT_FRACTION * len(integers):
        return True
    if is_epoch_time_column(integers) or is_numeric_date_column(integers):
        return False

    # A measurement repeats a value about half as often as it takes two adjacent values. A key never repeats.
    adjacent_count = int((gaps == np.gcd.reduce(gaps)).sum())
    is_sequence = adjacent_count >= min(_MIN_ADJACENT_COUNT, _MIN_ADJACENT_FRACTION * len(integers))
    if is_sequence and repeat_count <= adjacent_count / _MIN_ADJACENT_PER_REPEAT:
        return True
    if repeat_count > _MAX_REPEAT_FRACTION * len(integers):
        return False

    is_uniform = gaps.max() <= _MAX_GAP_FACTOR * np.log(len(gaps)) * np.median(gaps)
    is_counter = bool((np.diff(integers) > 0).all()) and np.median(gaps) <= _MAX_COUNTER_STEP
    minimum, maximum = int(integers.min()), int(integers.max())
    is_fixed_width = minimum > 0 and len(str(maximum)) == len(str(minimum)) >= _MIN_FIXED_WIDTH_DIGIT_COUNT
    has_wide_range = maximum > _MIN_FIXED_WIDTH_RANGE_RATIO * minimum
    return bool(is_uniform and (is_counter or (is_fixed_width and has_wide_range)))
