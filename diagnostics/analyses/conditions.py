"""Conditions on the user's columns, in their original units. Tree rules and weak segments are tuples of them."""

from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR, Decimal

import numpy as np
import pandas as pd

from diagnostics.data.calendar_parts import (
    CalendarPart,
    build_part_labels,
    extract_part,
    format_part_name,
    format_part_value,
)
from diagnostics.data.encoding import format_value
from diagnostics.formatting import quote_name
from diagnostics.metrics import Array
from diagnostics.reading.times import TIME_UNIT, format_time


@dataclass(frozen=True)
class Condition:
    """A predicate on one column: membership of `levels`, or `above` < value <= `at_most`.

    The bounds are strings, which lose no digit of a long integer or a date.
    """

    column: str
    levels: tuple[str, ...] | None = None  # for a categorical column; empty if only missing values match
    above: str | None = None
    at_most: str | None = None
    includes_missing: bool = False  # whether missing values match
    unit: str | None = None
    calendar_part: CalendarPart | None = None  # set if the predicate is on this part of a date column

    def selects(self, frame: pd.DataFrame) -> Array:
        """Return a boolean mask of the rows of `frame` that satisfy this condition."""
        values = labels = frame[self.column]
        if self.calendar_part:
            labels = build_part_labels(self.calendar_part, values)
            values = pd.Series(extract_part(self.calendar_part, values), values.index, float)
        is_match = values.notna() if self.levels is None else labels.isin(self.levels)
        parse_bound = {"M": pd.Timestamp, "i": int}.get(values.dtype.kind, float)
        if self.above is not None:
            is_match &= values > parse_bound(self.above)
        if self.at_most is not None:
            is_match &= values <= parse_bound(self.at_most)
        return np.asarray(is_match.to_numpy(bool, na_value=False) | (self.includes_missing & values.isna().to_numpy()))

    def intersect_with(self, child: Condition) -> Condition:
        """Return the conjunction of this condition and `child`, a later split on the same column."""
        levels = self.levels if child.levels is None else child.levels
        if self.levels is not None and child.levels is not None:
            levels = tuple(level for level in self.levels if level in set(child.levels))
        above, at_most = child.above or self.above, child.at_most or self.at_most
        return replace(
            self,
            levels=levels,
            above=above,
            at_most=at_most,
            includes_missing=self.includes_missing and child.includes_missing,
        )

    def _format_bound(self, bound: str) -> str:
        if self.calendar_part:
            return format_part_value(self.calendar_part, float(bound))
        return format_time(float(bound)) if self.unit == TIME_UNIT else bound

    def __str__(self) -> str:
        name = format_part_name(self.column, self.calendar_part) if self.calendar_part else self.column
        above, at_most = (bound and self._format_bound(bound) for bound in (self.above, self.at_most))
        if self.levels is not None:
            if not self.levels:
                return f"{name} is missing"
            labels = ", ".join(map(quote_name, self.levels))
            clause = f"{name} is one of {labels}" if len(self.levels) > 1 else f"{name} is {labels}"
        elif self.above and self.at_most:
            clause = f"{above} < {name} ≤ {at_most}"
        elif self.above or self.at_most:
            clause = f"{name} > {above}" if above else f"{name} ≤ {at_most}"
        else:
            clause = f"{name} is present"
        return f"({clause} or missing)" if self.includes_missing else clause


def format_conditions(conditions: tuple[Condition, ...]) -> str:
    return " and ".join(map(str, conditions)) or "all rows"


def format_shortest_bound(low: object, high: object) -> str:
    """Format the number with the fewest significant digits in [low, high). For non-floats, format `low`."""
    if isinstance(low, float) and isinstance(high, float) and np.isfinite([low, high]).all():
        midpoint = Decimal(str(low)) / 2 + Decimal(str(high)) / 2
        for digit_count in range(1, 17):
            step = Decimal(1).scaleb(midpoint.adjusted() - digit_count + 1)
            floor = midpoint.quantize(step, ROUND_FLOOR)
            for bound in (float(floor), float(floor + step)):
                if low <= bound < high:
                    return format_value(bound)
    return format_value(low)
