"""Parsing and formatting of clock times and durations, which are stored as seconds."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from diagnostics.metrics import Array
from diagnostics.reading.numbers import match_pattern

TIME_UNIT = "time"  # the `Column.unit` of times and durations
CLOCK = (
    r"(?i)^(?P<sign>-?)(?:(?P<days>\d+) days?,? )?(?P<first>\d{1,4}):(?P<second>[0-5]\d)"
    r"(?::(?P<third>[0-5]\d))?(?P<fraction>\.\d+)? ?(?:(?P<meridiem>[ap])\.?m\.?)?$"
)
DOTTED_TIME_PATTERN = r"^([01]?\d|2[0-3])\.([0-5]\d)\.([0-5]\d)$"
_SECONDS_PER_UNIT = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_AMOUNT = r"\d+(?:\.\d+)? ?"
_UNIT = r"(?:d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)"
DURATION = rf"^P(?:\d+D)?T(?:\d+[HMS])+$|(?i:^(?:{_AMOUNT}{_UNIT},? ?)+$)"
_HOURS_PER_DAY, _MINUTES_PER_HOUR = 24, 60


def is_time_like(strings: pa.Array) -> Array:
    """Return a mask of the strings that are clock times (18:27) or durations (1h 30m)."""
    return np.asarray(match_pattern(strings, CLOCK) | match_pattern(strings, DURATION))


def has_dotted_times(strings: pa.Array, is_known_time: bool) -> bool:
    """Return whether most `strings` are times such as 18.00.00.

    These could be dates, so unless `is_known_time`, at least one must have a middle field that is not a valid month.
    """
    times = strings.filter(match_pattern(strings, DOTTED_TIME_PATTERN))
    if len(times) <= len(strings) / 2:
        return False
    return is_known_time or bool(match_pattern(times, r"\.(00|1[3-9]|[2-5]\d)\.").any())


def infer_short_time_unit(strings: pa.Array) -> str | None:
    """Return whether two-field times such as 45:10 start with "hours" or "minutes", or None if there are none.

    Fractional seconds indicate minutes, as does a maximum from 25 to 59, which is typical of race times.
    """
    fields = pc.extract_regex(strings.filter(match_pattern(strings, CLOCK)), CLOCK)
    short_times = fields.filter(pc.equal(fields.field("third"), ""))
    if not len(short_times):
        return None
    max_first_field = pc.max(short_times.field("first").cast(pa.int64())).as_py()
    has_fraction = match_pattern(short_times.field("fraction"), ".").any()
    return "minutes" if _HOURS_PER_DAY < max_first_field < _MINUTES_PER_HOUR or has_fraction else "hours"


def parse_times(strings: pa.Array, short_time_unit: str | None) -> Array:
    """Parse times and durations as seconds, with NaN for failures. `short_time_unit` is the unit of 45 in 45:10."""
    seconds = np.full(len(strings), np.nan)
    is_clock_time, is_duration = match_pattern(strings, CLOCK), match_pattern(strings, DURATION)
    seconds[is_clock_time] = _parse_clock_times(strings.filter(is_clock_time), short_time_unit == "minutes")
    seconds[is_duration] = [_parse_duration(text) for text in strings.filter(is_duration).to_pylist()]
    return seconds


def _parse_duration(text: str) -> float:
    """Return the seconds in "1h 30m", "90 minutes" or "PT1H30M". A unit is identified by its first letter."""
    terms = re.findall(r"([\d.]+) ?([dhms])", text.lower())
    return sum(float(amount) * _SECONDS_PER_UNIT[unit] for amount, unit in terms)


def _parse_clock_times(strings: pa.Array, is_short_time_minutes: bool) -> Array:
    """Parse times such as "6:27 PM" or "1 day, 2:00:00" as seconds. Two fields are mm:ss if `is_short_time_minutes`."""
    fields = pc.extract_regex(strings, CLOCK)

    def parse_field(name: str) -> Array:
        """Return the named regular expression group as floats, with 0 where it is empty."""
        return np.asarray(pc.binary_join_element_wise("0", fields.field(name), "").cast(pa.float64()))

    first, meridiem = parse_field("first"), np.asarray(pc.utf8_lower(fields.field("meridiem")), str)
    hours = np.where(meridiem == "", first, first % 12 + 12 * (meridiem == "p"))
    seconds = 86_400 * parse_field("days") + 3600 * hours + 60 * parse_field("second") + parse_field("third")
    is_short = ~match_pattern(fields.field("third"), ".")
    seconds = np.where(is_short & is_short_time_minutes, seconds / 60, seconds) + parse_field("fraction")
    return np.asarray(np.where(match_pattern(fields.field("sign"), "-"), -seconds, seconds))


def format_time(seconds: float) -> str:
    """Format `seconds` as h:mm:ss, with up to three decimals."""
    minutes, remainder = divmod(round(abs(seconds), 3), 60)
    text = f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{remainder:06.3f}".rstrip("0").removesuffix(".")
    return f"-{text}" if seconds < 0 else text
