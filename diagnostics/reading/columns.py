"""The profile of a typed column."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from diagnostics.config.column_kinds import ColumnKind


@dataclass(frozen=True)
class Column:
    """A column's kind, counts and range, and the format that was inferred when it was parsed."""

    name: str
    kind: ColumnKind
    missing: int = 0
    distinct: int = 0
    min: float | str | None = None
    max: float | str | None = None
    mean: float | None = None
    infinite_count: int = 0
    read_as_missing: dict[str, int] = field(default_factory=dict)  # row count for each non-empty token
    unparsed_count: int = 0  # values that failed to parse and are not a standard missing-value token
    merged: dict[str, tuple[str, ...]] = field(default_factory=dict)  # label -> variants merged into it
    bounds: dict[str, int] = field(default_factory=dict)  # row count for each censored value, such as <0.5
    is_ordered: bool = False  # whether the user specified the order of the categories
    decimal: str | None = None
    unit: str | None = None
    short_time_unit: str | None = None  # whether 45:10 starts with "hours" or "minutes"
    date_order: str | None = None
    ambiguity_note: str | None = None  # message that describes an ambiguous format
    is_ambiguity_significant: bool = False  # whether the other interpretation would change an audit of this column

    @property
    def ambiguity_option(self) -> str:
        """The read option that an InputError for `ambiguity_note` names."""
        return "date_order" if self.kind == ColumnKind.DATE else "decimal"

    @property
    def is_binary_indicator(self) -> bool:
        """Whether the column's distinct values are the numbers 0 and 1."""
        return (self.kind, self.distinct, self.min, self.max) == (ColumnKind.NUMBER, 2, 0, 1)


TypedColumn = tuple[pd.Series, Column]


def profile_column(values: pd.Series, column: Column) -> Column:
    """Return `column` with the missing, distinct and infinite counts, the range and the mean of `values`."""
    non_missing = values.dropna() if values.hasnans else values
    column = replace(column, missing=len(values) - len(non_missing))
    if column.kind in (ColumnKind.CATEGORY, ColumnKind.TEXT):
        return replace(column, distinct=int(np.count_nonzero(np.bincount(non_missing.cat.codes))))
    sorted_values = np.sort(non_missing.to_numpy())
    distinct_count = int(np.count_nonzero(sorted_values[1:] != sorted_values[:-1])) + bool(len(sorted_values))
    column = replace(column, distinct=distinct_count)
    is_finite = np.isfinite(sorted_values)
    finite = sorted_values if is_finite.all() else sorted_values[is_finite]
    infinite_count = len(sorted_values) - len(finite)
    if not len(finite):
        return replace(column, infinite_count=infinite_count)
    if column.kind == ColumnKind.DATE:
        return replace(column, min=format_date(finite[0]), max=format_date(finite[-1]))
    mean = float(np.sum(finite / len(finite)))
    return replace(column, min=finite[0].item(), max=finite[-1].item(), mean=mean, infinite_count=infinite_count)


def format_date(timestamp: object) -> str:
    """Format `timestamp` as ISO 8601, without the time if it is midnight."""
    return str(pd.Timestamp(timestamp).isoformat()).removesuffix("T00:00:00")
