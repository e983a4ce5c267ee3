"""Plain-text formatting shared by messages, findings and views. No function returns markup."""

import math
import re
from collections.abc import Iterable

# Display conventions.
_MAX_NAME_LENGTH = 32
_MIN_FIXED_POINT, _MAX_FIXED_POINT = 1e-5, 1e15  # magnitudes outside this range use scientific notation
_MAX_ROUNDING_NOISE = 1e-14  # a magnitude up to this prints as 0.000
_DECIMALS_BY_MIN_MAGNITUDE = {1000: 0, 100: 1, 10: 2, 1e-3: 3, 1e-4: 4, _MIN_FIXED_POINT: 5, 0: 3}
_MIN_DISPLAYED_FRACTION, _MAX_DISPLAYED_FRACTION = 0.0005, 0.9995  # beyond these, a fraction rounds to 0% or 100%
_MAX_COUNT_IN_SMALLER_UNIT = 90  # seconds before switching to minutes, and minutes before switching to hours


def quote_name(name: object) -> str:
    """Enclose `name` in typographic double quotes."""
    return f"“{name}”"


def format_list(items: Iterable[object], max_items: int = 5, conjunction: str = "and") -> str:
    """Join `items` as "a, b and c", replacing two or more beyond `max_items` with a count such as "2 more"."""
    texts = [str(item) for item in items]
    if len(texts) > max_items + 1:
        texts = [*texts[:max_items], f"{len(texts) - max_items:,} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def format_names(items: Iterable[object], max_items: int = 5) -> str:
    """Quote `items` and join them as "“a”, “b” and “c”", replacing those beyond `max_items` with a count."""
    return format_list(map(quote_name, items), max_items)


def format_short_names(items: Iterable[str], max_items: int = 4) -> str:
    """Quote and join names for a headline. Long names lose their middle, since they often differ only at the end."""
    short_names = (name if len(name) <= _MAX_NAME_LENGTH else f"{name[:20]}…{name[-8:]}" for name in items)
    return format_names(short_names, max_items)


def format_count(number: int, noun: str, plural: str = "") -> str:
    """Return a phrase such as "1 row" or "1,200 rows". `plural` defaults to `noun` plus "s"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def format_ordinal(number: int) -> str:
    """Return an ordinal such as "1st", "12th" or "23rd"."""
    suffix = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"


def format_number(value: float, signed: bool = False) -> str:
    """Format `value` with a precision that suits its magnitude, and NaN as "n/a". `signed` adds "+" to positives."""
    if math.isnan(value):
        return "n/a"
    sign = "+" if signed else ""
    magnitude = abs(value)
    if magnitude >= _MAX_FIXED_POINT or _MAX_ROUNDING_NOISE < magnitude < _MIN_FIXED_POINT:
        return f"{value:{sign}.2e}"
    decimals = next(count for minimum, count in _DECIMALS_BY_MIN_MAGNITUDE.items() if magnitude >= minimum)
    return f"{value:{sign}z,.{decimals}f}"


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage with at most one decimal, never rounding to exactly 0% or 100%."""
    if math.isnan(fraction):
        return "n/a"
    if 0 < fraction < _MIN_DISPLAYED_FRACTION or _MAX_DISPLAYED_FRACTION <= fraction < 1:
        return "under 0.1%" if fraction < 0.5 else "over 99.9%"
    return f"{fraction:.1%}".replace(".0%", "%")


def format_exact_number(value: float) -> str:
    """Format `value` at full precision, without a trailing ".0"."""
    return str(value).removesuffix(".0")


def format_duration(seconds: float) -> str:
    """Return a rounded duration such as "40 seconds", "12 minutes" or "2.5 hours"."""
    if seconds < _MAX_COUNT_IN_SMALLER_UNIT:
        return format_count(max(1, round(seconds)), "second")
    if seconds < 60 * _MAX_COUNT_IN_SMALLER_UNIT:
        return format_count(round(seconds / 60), "minute")
    return f"{seconds / 3600:.1f} hours"


def capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def format_setting_value(value: object) -> str:
    """Format a setting for display: a tuple as a list, a pair in it as "key = value", a boolean as "yes" or "no"."""
    if isinstance(value, tuple):
        items = (" = ".join(map(format_setting_value, item)) if isinstance(item, tuple) else item for item in value)
        return ", ".join(items) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "none" if value is None else str(value)


def strip_cli_flags(message: str) -> str:
    """Remove hints such as " (--keep)" from `message` for the dashboard, except inside quoted user text."""
    return re.sub(r"(“[^”]*”)| \(--[^()]*\)", lambda match: match[1] or "", message)
