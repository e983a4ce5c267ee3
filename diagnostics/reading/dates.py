"""Date parsing. Whether the day or the month comes first is inferred from the whole column."""

from dataclasses import dataclass, replace
from zoneinfo import available_timezones

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from diagnostics.metrics import Array
from diagnostics.reading.numbers import match_pattern, sample_strings

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_TIME = r"(?:(?:[T:-]|,? +)\d{1,2}[:.]\d\d.*)?$"
YEAR_FIRST = rf"^(?:1[6-9]|2\d|99)\d\d(?:[-/.]\d{{1,2}}[-/.]\d{{1,2}}{_TIME}|-(?:0\d|1[0-2])$)"
# With dots and a two-digit year, only the padded form is a date: 1.2.10 is a version.
_YEAR_LAST = rf"^(?:\d\d?(?:/\d\d?/|-\d\d?-)(?:\d{{4}}|\d\d)|\d\d?\.\d\d?\.\d{{4}}|\d\d\.\d\d\.\d\d){_TIME}"
NAMED_MONTH = (
    rf"(?i)^(?:[a-z]{{3,9}},? )?(?:(?:{_DAY}\.?[- /]?{_MONTH}|{_MONTH} {_DAY}),?[- /]?(?:\d{{4}}|\d\d)"
    rf"|{_MONTH}[- ]\d{{4}}|{_MONTH} +\d\d? \d\d:\d\d.* \d{{4}}$){_TIME}"
)
# (pattern, replacement) pairs that produce formats that pandas parses.
NORMALIZATION_RULES = (
    # A month or a quarter is parsed as its first day.
    (r"^(0[1-9]|1[0-2])/(\d{4})$", r"\2-\1"),
    (r"^Q([1-4])[- ](\d{4})$", r"\2Q\1"),
    *((rf"^(\d{{4}})[- ]?Q{quarter + 1}$", rf"\1-{3 * quarter + 1:02}") for quarter in range(4)),
    (rf"(?i)^({_MONTH}-\d\d)$", r"1-\1"),
    # SAS, Apache, Oracle and Db2 join the time with a colon or a hyphen, or write it with dots.
    (r"^([^ :]{5,}\d\d)[:-](\d\d[:.]\d\d[:.]\d\d)", r"\1 \2"),
    (r"(\d,? +\d\d?)\.(\d\d)\.(\d\d)", r"\1:\2:\3"),
    (r"(\d\d,? +\d\d?)\.(\d\d)( |$)", r"\1:\2\3"),
    # dateutil would reverse the sign of GMT+2, as POSIX does.
    (r"(?:GMT|UTC) ?([-+][\d:]+)(?: \(.*\))?", r"\1"),
)
_NEEDS_NORMALIZATION = r"[a-zA-Z]{3}|Q|^\d\d/\d{4}$|[ -]\d\d?\.\d\d|^[^ T]*:"
NUMERIC_DATE_RULES = ((r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3"), (r"^(\d{4})$", r"\1-01-01"))  # 20240305 and 2024
ZONE_NAME = r" (?![AP]M\b)([A-Z]{2,5}|[A-Z]\w+/[\w/+-]+)(?= \d{4}$|$)"
# A time with an unlisted abbreviation, such as the ambiguous IST, is not converted.
UTC_OFFSET_HOURS = {
    **{"PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CST": -6, "CDT": -5, "EST": -5, "EDT": -4, "BST": 1, "WEST": 1},
    **{"CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11},
}
FULL_YEAR = r"(?:^|[^\d:.+]|^\d+\.\d+\.)\d{4}(?:\D|$)"
_MIN_TWO_DIGIT_YEAR = 1930  # the earliest year that a spreadsheet assigns to two digits
_MAX_TWO_DIGIT_YEAR = 2068  # the latest year that POSIX assigns to two digits
_PERIOD = rf"(?i)^(?:(?:0[1-9]|1[0-2])/\d{{4}}|Q[1-4][- ]\d{{4}}|\d{{4}}[- ]?Q[1-4]|{_MONTH}-\d\d)$"
ZERO_DATE = r"^(?:000[01][-/.]\d\d[-/.]\d\d|0?[01][-/.]0?[01][-/.]000[01]|1900-01-00|0?0/0?1/1900)(?:$|[T ])"
EPOCHS = np.array(["1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1970-01-01"], "datetime64[us]")
_NOT_YEAR_FIRST = r"^\d\d[-/.](?:(?:1[3-9]|[23]\d)[-/.]|\d\d?[-/.](?:3[2-9]|[4-9]\d|00)\b)"
_DATE_FIELDS = r"^(\d+)[-/.](\d+)[-/.](\d+)"
_MAX_MONTH, _MAX_DAY = 12, 31
MIN_EPOCH_GAP = np.timedelta64(3652, "D")  # a judgement: an epoch ten years before all other dates is a placeholder
# Judgements: the last field of 23-01-05 may be the day if it has this many distinct values,
_MIN_DISTINCT_DAY_COUNT = 5
_MIN_DAYS_PER_YEAR = 2  # and this many for each distinct value of the first field.


@dataclass(frozen=True)
class ParsedDates:
    values: Array  # datetime64, NaT where a string is not a date
    order: str | None = None  # the field order used for dates such as 01/02/2024
    ambiguous_example: str | None = None  # set if no string in the column determines the field order
    is_order_significant: bool = False  # whether another field order would sort the rows differently


def is_date_like(strings: pa.Array) -> Array:
    """Return a mask of the strings that match a supported date format."""
    return match_pattern(strings, f"{YEAR_FIRST}|{_YEAR_LAST}|(?:{NAMED_MONTH})|(?:{_PERIOD})")


def convert_numeric_dates(strings: pa.Array) -> pa.Array:
    """Rewrite numeric dates (20240305, the year 2024, the spreadsheet serial number 45356) as ISO 8601 strings."""
    for pattern, replacement in NUMERIC_DATE_RULES:
        strings = pc.replace_substring_regex(strings, pattern, replacement)
    is_serial = match_pattern(strings, r"^[1-7]\d{4}([.,]\d+)?$")
    days = np.asarray(pc.replace_substring(strings.filter(is_serial), ",", ".").cast(pa.float64()))
    timestamps = np.datetime64("1899-12-30") + (days * 86_400).round().astype("timedelta64[s]")
    return pc.replace_with_mask(strings, pa.array(is_serial), pa.array(timestamps.astype(str), strings.type))


def is_placeholder_date(values: Array, strings: pa.Array | None = None) -> Array:
    """Return a mask of the dates that databases write for a missing date, such as 9999-12-31.

    An epoch such as 1970-01-01 counts only if it is ten years before every other date. `strings` is the source text
    of `values`, and identifies placeholders that do not parse, such as 0000-00-00.
    """
    is_sentinel = (values >= np.datetime64("9999-01-01")) | (values < np.datetime64("0002-01-01"))
    if strings is not None:
        is_sentinel |= match_pattern(strings, ZERO_DATE)
    is_epoch = np.isin(values, EPOCHS)
    real_dates = values[~(is_sentinel | is_epoch | np.isnat(values))]
    is_isolated_epoch = is_epoch & (values < real_dates.min() - MIN_EPOCH_GAP) if len(real_dates) else False
    return np.asarray(is_sentinel | is_isolated_epoch)


def parse_dates(strings: pa.Array, order: str | None, reference_year: int | None = None) -> ParsedDates:
    """Parse `strings` as UTC timestamps, with the field `order` (such as "day-first") inferred if it is None.

    Two-digit years are placed within 50 years of `reference_year`, or without one in the shortest range of years.
    """
    if match_pattern(sample_strings(strings), _NEEDS_NORMALIZATION).any():
        for pattern, replacement in NORMALIZATION_RULES:
            strings = pc.replace_substring_regex(strings, pattern, replacement)
    dates = _parse_normalized_dates(strings, order)
    has_two_digit_year = ~np.isnat(dates.values) & ~match_pattern(strings, FULL_YEAR)
    if has_two_digit_year.any():
        dates.values[has_two_digit_year] = _assign_centuries(dates.values[has_two_digit_year], reference_year)
    return dates


def _assign_centuries(values: Array, reference_year: int | None) -> Array:
    """Shift dates that were written with two-digit years by whole centuries, into one 100-year window.

    The window is centered on `reference_year`. Without one, it starts after the widest gap between the two-digit
    years, so that 25 to 35 stay in one century.
    """
    months = values.astype("datetime64[M]")
    years = months.astype(int) // 12 + 1970
    if reference_year is None:
        two_digit_years = np.unique(years % 100)
        gaps = np.diff(two_digit_years, prepend=two_digit_years[-1] - 100)
        first_year = _MIN_TWO_DIGIT_YEAR + (two_digit_years[gaps.argmax()] - _MIN_TWO_DIGIT_YEAR) % 100
        last_year = first_year + 100 - gaps.max()
        window_start = first_year - 100 if last_year > _MAX_TWO_DIGIT_YEAR else first_year
    else:
        window_start = reference_year - 50
    year_shifts = window_start + (years - window_start) % 100 - years
    return np.asarray(months + 12 * year_shifts + (values - months))


def _parse_normalized_dates(strings: pa.Array, order: str | None) -> ParsedDates:
    """Parse date strings after normalization. `order` affects only ambiguous formats such as 01/02/24."""
    if order == "year-first" and not match_pattern(strings, _NOT_YEAR_FIRST).any():
        # Rewrite yy-mm-dd as dd/mm/yy.
        strings = pc.replace_substring_regex(strings, r"^(\d\d)([-/.])(\d\d?)[-/.](\d\d?)( |$)", r"\4/\3/\1\5")
    values = np.full(len(strings), np.datetime64("NaT", "us"), "datetime64[us]")
    is_unambiguous = match_pattern(strings, f"{YEAR_FIRST}|(?:{NAMED_MONTH})")
    values[is_unambiguous] = _parse_timestamps(strings.filter(is_unambiguous))
    is_year_last = match_pattern(strings, _YEAR_LAST) & ~match_pattern(strings, ZERO_DATE)
    if not is_year_last.any():
        return ParsedDates(values)
    if order == "year-first" and match_pattern(strings, r"^\d\d?[-/.]\d\d?[-/.]\d{4}").any():
        order = None  # a four-digit year in the last field contradicts it
    year_last_dates = _parse_year_last_dates(strings.filter(is_year_last), order)
    values[is_year_last] = year_last_dates.values
    return replace(year_last_dates, values=values)


def _parse_year_last_dates(strings: pa.Array, order: str | None) -> ParsedDates:
    """Parse dates such as 01/02/2024 as day-first or month-first.

    Fields above 12 determine the order, and take precedence over `order`. If nothing determines it, the result has an
    `ambiguous_example`.
    """
    with_full_years = pc.replace_substring_regex(strings, r"^(\d+\D\d+\D)(\d\d)(\D|$)", r"\120\2\3")
    first, second, third = (
        np.asarray(pc.replace_substring_regex(strings, _DATE_FIELDS + ".*", group).cast(pa.int64()))
        for group in (r"\1", r"\2", r"\3")
    )

    def parse_in_order(field_order: str) -> Array:
        months, iso_template = (first, r"\3-\1-\2") if field_order == "month-first" else (second, r"\3-\2-\1")
        is_valid = months <= _MAX_MONTH
        iso_strings = pc.replace_substring_regex(with_full_years.filter(is_valid), _DATE_FIELDS, iso_template)
        values = np.full(len(strings), np.datetime64("NaT", "us"), "datetime64[us]")
        values[is_valid] = _parse_timestamps(iso_strings)
        return values

    # Days vary more than years, so 23-01-05, 23-01-06 and so on may start with the year.
    could_be_year_first = not order and third.max() <= _MAX_DAY and second.max() <= _MAX_MONTH
    if could_be_year_first and len(set(third)) >= max(_MIN_DISTINCT_DAY_COUNT, _MIN_DAYS_PER_YEAR * len(set(first))):
        return ParsedDates(parse_in_order("day-first"), "day-first", strings[0].as_py(), is_order_significant=True)
    day_first_margin = int((first > _MAX_MONTH).sum() - (second > _MAX_MONTH).sum())
    is_dotted = match_pattern(strings, r"^\d+\.").all()  # dotted dates are day-first by convention
    if day_first_margin:
        order = "day-first" if day_first_margin > 0 else "month-first"
    elif not order and (is_dotted or (first == second).all()):
        order = "day-first"
    if order:
        return ParsedDates(parse_in_order(order), order)
    day_first, month_first = parse_in_order("day-first"), parse_in_order("month-first")
    example = strings.filter(first != second)[0].as_py()
    has_same_row_order = np.array_equal(day_first.argsort(kind="stable"), month_first.argsort(kind="stable"))
    return ParsedDates(month_first, "month-first", example, not has_same_row_order)


def _parse_timestamps(strings: pa.Array) -> Array:
    """Parse unambiguous date strings as naive UTC datetime64 values, with NaT for failures.

    ISO 8601 is tried first because it is vectorized. pandas parses other formats one string at a time.
    """
    series = strings.to_pandas()
    timestamps = pd.to_datetime(series, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us")
    unparsed = series[timestamps.isna()]
    for zone, zone_strings in unparsed.groupby(unparsed.str.extract(ZONE_NAME)[0].fillna("")):
        without_zone = zone_strings.str.replace(ZONE_NAME, "", regex=True)
        local_times = pd.to_datetime(without_zone, format="mixed", errors="coerce", utc=True)
        timestamps[zone_strings.index] = _convert_to_utc(local_times.dt.as_unit("us"), zone)
    return np.asarray(timestamps.dt.tz_localize(None).to_numpy("datetime64[us]"))


def _convert_to_utc(local_times: pd.Series, zone: str) -> pd.Series:
    """Convert times that were written in `zone` (an IANA name or an abbreviation), but labeled as UTC, to UTC."""
    iana_names = available_timezones() if "/" in zone else ()
    iana_name = next((name for name in iana_names if name.lower() == zone.lower()), None)
    if iana_name is None:
        return local_times - pd.Timedelta(hours=UTC_OFFSET_HOURS.get(zone, 0))
    naive_times = local_times.dt.tz_localize(None)
    return naive_times.dt.tz_localize(iana_name, ambiguous=True, nonexistent="shift_forward").dt.tz_convert("UTC")
