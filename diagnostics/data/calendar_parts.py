"""Calendar features: the parts of a date that repeat, such as its hour and its weekday."""

import calendar
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from diagnostics.config.enums import StringEnum
from diagnostics.metrics import Array

_MAX_DAYS_IN_MONTH = 31
_MIN_RECURRING_ROW_FRACTION = 0.5  # a judgement; for the time of year, it is reached after about 16 months


class CalendarPart(StringEnum):
    """A repeating part of a date."""

    HOUR = "hour"
    WEEKDAY = "weekday"
    DAY_OF_MONTH = "day_of_month"
    TIME_OF_YEAR = "time_of_year"


def _extract_time_of_year(dates: pd.Series) -> pd.Series:
    """Return the month, from 1 to 12, with the day as its fraction. A date has the same value in a leap year."""
    return dates.dt.month + (dates.dt.day - 1) / _MAX_DAYS_IN_MONTH


def _format_time_of_year(value: float) -> str:
    """Format a result of `_extract_time_of_year` as "25 Dec"."""
    month = int(value)
    return f"{round((value - month) * _MAX_DAYS_IN_MONTH) + 1} {calendar.month_abbr[month]}"


@dataclass(frozen=True)
class _PartDefinition:
    """How to compute and display one calendar part."""

    label: str
    cycle: str  # the pandas period within which the part runs through its values
    extract_values: Callable[[pd.Series], pd.Series]
    format_value: Callable[[float], str]


_DEFINITIONS = {
    CalendarPart.HOUR: _PartDefinition("hour", "D", lambda dates: dates.dt.hour, lambda hour: f"{hour:.0f}:00"),
    CalendarPart.WEEKDAY: _PartDefinition(
        "weekday", "W", lambda dates: dates.dt.day_of_week, lambda weekday: calendar.day_name[int(weekday)]
    ),
    CalendarPart.DAY_OF_MONTH: _PartDefinition("day of month", "M", lambda dates: dates.dt.day, "{:.0f}".format),
    CalendarPart.TIME_OF_YEAR: _PartDefinition("time of year", "Y", _extract_time_of_year, _format_time_of_year),
}


def extract_part(part: CalendarPart, dates: pd.Series) -> Array:
    """Return `part` of each of `dates` as float32, or NaN for a missing date. Monday is weekday 0."""
    return np.asarray(_DEFINITIONS[part].extract_values(dates), np.float32)


def get_part_label(part: CalendarPart) -> str:
    return _DEFINITIONS[part].label


def format_part_name(column_name: str, part: CalendarPart) -> str:
    """Return a name such as "Date (weekday)"."""
    return f"{column_name} ({get_part_label(part)})"


def build_part_labels(part: CalendarPart, dates: pd.Series) -> pd.Series:
    """Return `part` of each of `dates` as a category in calendar order. The time of year is given by its month."""
    values = pd.Series(np.floor(extract_part(part, dates)), dates.index, "category")
    if part == CalendarPart.TIME_OF_YEAR:
        return values.cat.rename_categories(lambda month: calendar.month_name[int(month)])
    if part == CalendarPart.DAY_OF_MONTH:  # a label may be shown without the name of its part
        return values.cat.rename_categories("day {:.0f}".format)
    return values.cat.rename_categories(_DEFINITIONS[part].format_value)


def format_part_value(part: CalendarPart, value: float) -> str:
    """Format a result of `extract_part`, such as "17:00", "Monday" or "25 Dec"."""
    return _DEFINITIONS[part].format_value(float(value))


def select_calendar_parts(dates: pd.Series) -> tuple[CalendarPart, ...]:
    """Return the parts that vary and recur in a column's training `dates`."""
    present_dates = dates.dropna()
    return tuple(part for part in CalendarPart if _varies_and_recurs(part, present_dates))


def _varies_and_recurs(part: CalendarPart, dates: pd.Series) -> bool:
    """Return whether `part` takes several values within one cycle, and most rows' value occurs in several cycles.

    The weekday of monthly data varies only between weeks, and the months of a single year never recur. The time of
    year is compared by its month, since weekly dates fall on other days each year.
    """
    rows = pd.DataFrame(
        {"value": np.floor(extract_part(part, dates)), "cycle": dates.dt.to_period(_DEFINITIONS[part].cycle).array.asi8}
    )
    distinct_pairs = rows.drop_duplicates()
    varies = distinct_pairs["cycle"].duplicated().any()
    recurring_values = distinct_pairs.loc[distinct_pairs["value"].duplicated(), "value"]
    return bool(varies and rows["value"].isin(recurring_values).mean() >= _MIN_RECURRING_ROW_FRACTION)
