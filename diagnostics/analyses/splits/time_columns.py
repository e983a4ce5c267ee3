"""The columns that may say when each row was recorded."""

import numpy as np
import pandas as pd

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.splits.groupings import is_subject_column_name
from diagnostics.config.column_kinds import ColumnKind
from diagnostics.data.column_roles import (
    is_epoch_time_column,
    is_identifier_name,
    is_numeric_date_column,
    tokenize_name,
)
from diagnostics.reading.columns import Column

_MAX_COLUMN_COUNT = 3  # bounds the number of fits
_MIN_NON_MISSING_FRACTION = 0.8  # of a time column's rows; a judgement
_MAX_PERIOD_RANGE_RATIO = 1.2  # of a period number's range to its count of values, which allows for gaps; a judgement
_YEAR_RANGE = (1900, 2100)  # plausible calendar years
_YEAR_COLUMN_NAMES = ("year", "yr", "fiscal_year", "fiscal year", "period", "date")
# A date with one of these words describes the row's subject, and does not say when the row was recorded.
_ATTRIBUTE_WORDS = ("birth", "born", "dob", "hire", "joined", "joining", "since", "built", "founded", "expir")


def list_likely_time_columns(context: AnalysisContext) -> list[str]:
    """Return the first few columns along which the rows could be split forward."""
    columns = context.dataset.table.columns
    return [column.name for column in columns if _is_likely_time(context, column)][:_MAX_COLUMN_COUNT]


def _is_likely_time(context: AnalysisContext, column: Column) -> bool:
    """Return whether `column` holds dates, years, timestamps or period numbers that could order the rows."""
    settings, train = context.settings, context.dataset.train
    if column.kind not in (ColumnKind.DATE, ColumnKind.NUMBER) or column.is_ambiguity_significant:
        return False
    values = train[column.name].dropna().sort_index()
    if column.name == settings.target or len(values) < _MIN_NON_MISSING_FRACTION * len(train):
        return False
    is_sorted = values.is_monotonic_increasing or values.is_monotonic_decreasing
    is_attribute = any(word in token for token in tokenize_name(column.name) for word in _ATTRIBUTE_WORDS)
    if (is_attribute and not is_sorted) or values.nunique() <= settings.folds:
        return False
    if column.kind == ColumnKind.DATE:
        return True
    # A year can be a year of birth or construction, so the file must be sorted by it, or its name must denote the time.
    is_year = (is_sorted or column.name.lower() in _YEAR_COLUMN_NAMES) and values.between(*_YEAR_RANGE).all()
    is_date = is_epoch_time_column(values.to_numpy()) or is_numeric_date_column(values.to_numpy())
    return bool(is_year or is_date or (is_sorted and _is_period_number(column.name, values)))


def _is_period_number(name: str, values: pd.Series) -> bool:
    """Return whether `values` are consecutive whole numbers with several rows each, and `name` is no identifier's."""
    period_count = values.nunique()
    is_consecutive = (values % 1 == 0).all() and np.ptp(values.to_numpy()) < _MAX_PERIOD_RANGE_RATIO * period_count
    is_identifier = is_identifier_name(name) or is_subject_column_name(name)
    return bool(is_consecutive and period_count <= len(values) / 2 and not is_identifier)
