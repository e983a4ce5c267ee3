"""Detection and removal of the Sum and Count rows below each group of a grouped report."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from diagnostics.metrics import Array
from diagnostics.reading.numbers import parse_numbers

_NAMES = ("subtotal", "sub-total", "sub total", "total", "grand total", "sum", "count", "avg", "average", "min", "max")
_LABELS = pa.array([recase(name) for name in _NAMES for recase in (str.lower, str.upper, str.title, str.capitalize)])
_LABEL_COLUMN_COUNT = 4  # searching every column would slow a large file
_AGGREGATE_RTOL = 1e-3  # a judgement that allows for rounded aggregates


def find_subtotal_rows(cells: pa.Table) -> Array:
    """Return a mask of the subtotal rows in a table of strings.

    Candidates contain only numbers and labels such as "Sum". They are accepted together, if there are several runs of
    them and most runs contain the sum, mean or count of the rows above.
    """
    label_columns = cells.columns[:_LABEL_COLUMN_COUNT]
    is_candidate = np.any([np.asarray(pc.is_in(column, _LABELS)) for column in label_columns], axis=0)
    if not 0 < is_candidate.sum() < len(cells) / 2:
        return np.zeros(len(cells), bool)
    columns = [pc.utf8_trim_whitespace(column).combine_chunks() for column in cells.columns]
    values = np.column_stack([parse_numbers(column, ".") for column in columns])
    labels_and_blank = pa.concat_arrays([_LABELS, pa.array([""])])
    is_label_or_blank = np.column_stack([np.asarray(pc.is_in(column, labels_and_blank)) for column in columns])
    is_candidate &= (is_label_or_blank | ~np.isnan(values)).all(axis=1)
    runs = np.split(values, np.flatnonzero(np.diff(is_candidate, prepend=False)))  # data and candidates alternate
    is_confirmed = [_has_group_aggregate(summary, group) for group, summary in zip(runs[::2], runs[1::2], strict=False)]
    return np.asarray(is_candidate & (len(is_confirmed) > 1 and np.mean(is_confirmed) > 0.5))


def _has_group_aggregate(summary: Array, group: Array) -> bool:
    """Return whether most numbers in some row of `summary` are the column sums, means or row count of `group`.

    Both arrays have shape (rows, columns), with NaN for fields that are not numbers.
    """
    sums, number_counts = np.nansum(group, axis=0), (~np.isnan(summary)).sum(axis=1)
    aggregates = (sums, sums / max(1, len(group)), len(group))
    match_counts = (np.isclose(summary, aggregate, rtol=_AGGREGATE_RTOL).sum(axis=1) for aggregate in aggregates)
    return any((counts > number_counts / 2).any() for counts in match_counts)


def drop_subtotal_rows(cells: pa.Table, is_subtotal: Array, is_named_column: list[bool]) -> pa.Table:
    """Drop the subtotal rows and any unnamed column that becomes blank, and forward-fill the group labels.

    A column of group labels is one that is filled only in the first row of each group.
    """
    is_group_start = np.append(True, is_subtotal[:-1])[~is_subtotal]
    data_columns = cells.filter(~is_subtotal).columns
    columns = {}
    for name, column, is_named in zip(cells.column_names, data_columns, is_named_column, strict=True):
        is_filled = np.asarray(pc.not_equal(column, ""))
        if np.array_equal(is_filled, is_group_start):
            column = column.take(np.flatnonzero(is_group_start)[is_group_start.cumsum() - 1])
        if is_named or is_filled.any():
            columns[name] = column
    return pa.table(columns)
