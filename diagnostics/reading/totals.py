"""Detection of total rows from typed values. layout.py detects the plainly labeled ones before type inference."""

import re

import numpy as np
import pandas as pd

from diagnostics.config.column_kinds import ColumnKind
from diagnostics.metrics import Array
from diagnostics.reading.columns import TypedColumn
from diagnostics.runtime.pool import map_on_local_threads

_TOTAL_LABEL = re.compile(r"(?i)\b(sub-?)?totals?\b|^all\b")
_SUBTOTAL_LABEL = re.compile(r"(?i)(.+) (?:(?:sub-?)?total|count|average)|(?:sub-?)?total(?::| for)? (.+)")
_MAX_CATEGORY_COUNT = 2000  # bounds the Python loop over a column's labels
_SUM_RTOL = 1e-4  # a judgement that allows for rounded totals
_MIN_MARKED_TERM_COUNT = 2  # for a row that a "Total" label or a blank field marks as a total
_MIN_UNMARKED_TERM_COUNT = 5  # a judgement: a value can equal the sum of fewer terms by chance


def find_total_rows(typed_columns: list[TypedColumn]) -> Array:
    """Return a mask of the labeled subtotal rows, and of a first or last row that is the sum of the others."""
    is_total = np.zeros(len(typed_columns[0][0]), bool)
    for values, column in typed_columns:
        if column.kind == ColumnKind.CATEGORY and len(values.cat.categories) <= _MAX_CATEGORY_COUNT:
            is_total |= _find_labeled_subtotals(values)
    for end in (-1, 0):
        data_indices = np.flatnonzero(~is_total)
        if len(data_indices) > _MIN_MARKED_TERM_COUNT:
            row_index = data_indices[end]
            is_other_row = ~is_total
            is_other_row[row_index] = False
            is_total[row_index] = _is_sum_of_other_rows(typed_columns, row_index, is_other_row)
    return is_total


def _find_labeled_subtotals(values: pd.Series) -> Array:
    """Return a mask of the rows with a label such as "North Total", if every such row ends a run of "North".

    Missing values are skipped, because the subtotals of an inner level leave this column blank.
    """
    labels, non_missing = values.cat.categories, values.dropna()
    is_subtotal = np.zeros(len(values), bool)
    for label in labels:
        if (match := _SUBTOTAL_LABEL.fullmatch(label)) and (group := match[1] or match[2]) in labels:
            ends_run = (non_missing.shift() == group) & (non_missing.shift(-1) != group)
            is_subtotal[np.flatnonzero(values == label)] = ends_run[non_missing == label].all()
    return is_subtotal


def _is_sum_of_other_rows(typed_columns: list[TypedColumn], row_index: int, is_other_row: Array) -> bool:
    """Return whether most numbers in row `row_index` equal the sum of their column over the rows `is_other_row`.

    At least two columns must match if the row has a label that does not read as a total.
    """
    filled_columns = [(values, column.kind) for values, column in typed_columns if pd.notna(values.iloc[row_index])]
    labels = [str(values.iloc[row_index]) for values, kind in filled_columns if kind != ColumnKind.NUMBER]
    numeric_columns = [values for values, kind in filled_columns if kind == ColumnKind.NUMBER]
    has_only_total_labels = all(map(_TOTAL_LABEL.search, labels))
    is_marked = has_only_total_labels and (labels or len(filled_columns) < len(typed_columns))
    min_term_count = _MIN_MARKED_TERM_COUNT if is_marked else _MIN_UNMARKED_TERM_COUNT

    def matches_column_sum(values: pd.Series) -> bool:
        floats = values.to_numpy(float, na_value=np.nan)
        is_term = is_other_row & np.isfinite(floats)
        is_sum = np.isclose(floats[row_index], floats.sum(where=is_term), rtol=_SUM_RTOL, atol=0)
        return bool(is_sum and np.count_nonzero(floats[is_term]) >= min_term_count)

    match_count = sum(map_on_local_threads(matches_column_sum, numeric_columns))
    return match_count > len(numeric_columns) / 2 and (has_only_total_labels or match_count > 1)
