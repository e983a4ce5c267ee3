"""Parsing of formatted numbers: decimal marks, thousands separators, currencies, percentages and parentheses."""

import re
import string
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from diagnostics.formatting import format_exact_number
from diagnostics.metrics import Array

# Missing in any column. "NA" and "None" are excluded, because they can be categories (North America, no veneer).
MISSING_TOKENS = (
    *("", "?", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "NaT", "\\N"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#NV"),
)
# Missing among numbers or dates, matched case-insensitively.
NUMERIC_MISSING_TOKENS = frozenset(
    {token.lower() for token in MISSING_TOKENS}
    | {"na", "n.a.", "none", "nil", "missing", "unknown", "-", "--", "–", "—", ".", "..", "...", "*"}
    | {f".{letter}" for letter in f"{string.ascii_lowercase}_"}  # Stata's and SAS's
)

FLOAT64_INTEGER_LIMIT = 2**53  # float64 represents every smaller integer exactly
BOOLEAN_DIGITS = {"true": "1", "yes": "1", "false": "0", "no": "0"}  # programs rewrite one as the other
BOOLEAN_LETTER_DIGITS = ({"t": "1", "f": "0"}, {"y": "1", "n": "0"})
_CURRENCY_SYMBOLS = "$€£¥₹"
UNIT_SYMBOLS = f"%{_CURRENCY_SYMBOLS}"  # those that are reported as a column's unit
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_PLAIN_NUMBER = rf"^[-+]?(?:\d+\.?\d*|\.\d+){_EXPONENT}$"
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪฿]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|SEK|NOK|DKK|PLN|CNY|kr\.?|zł)"
_THOUSANDS_SPACE = "[ \u00a0\u202f\u2009'’]"
FORMATTING_RULES = (
    (rf"^(?:{_CURRENCY}\s*[-–]|[-–]\s*{_CURRENCY})$", "0"),  # zero in the accounting format
    (rf"\s*{_CURRENCY}\s*|\s*%|^'", ""),
    ("[−–]", "-"),
    (r"^\(\s*(.*\d)\s*\)$", r"-\1"),
    (r"^(\d.*\d|\d)-$", r"-\1"),
    ("_", "~"),  # a literal underscore is part of a label; the next rule uses it as the thousands separator
    (rf"{_THOUSANDS_SPACE}(\d{{3}})", r"_\1"),
    (r"(?i)^([-+]?)(?:inf|infinity|∞)$", r"\11e999"),
)


def _build_number_pattern(decimal_mark: str, thousands_separator: str) -> str:
    """Return a regular expression that matches an entire number written with these separators."""
    grouped_digits = rf"[1-9]\d{{0,2}}(?:[{thousands_separator}_]\d{{3}})+"
    if thousands_separator == ",":
        grouped_digits += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # lakhs and crores
    return rf"^[-+]?(?:(?:\d+|{grouped_digits})(?:[{decimal_mark}]\d*)?|[{decimal_mark}]\d+){_EXPONENT}$"


NUMBER_PATTERNS = {".": _build_number_pattern(".", ","), ",": _build_number_pattern(",", ".")}
_OPPOSITE_MARKS = {".": ",", ",": "."}
_SAMPLE_SIZE = 2000
_COMMON_UNITS = {"kg", "lb", "lbs", "mg", "cm", "mm", "km", "ml", "°C"}  # unambiguous, unlike the A of 12A
# Judgements: any other suffix is a unit only if it is on more than this many values,
_MIN_SUFFIX_COUNT = 10
_MIN_SUFFIX_FRACTION, _SUFFIX_EXCEPTION_COUNT = 0.9, 3  # and on this fraction of them, less a few exceptions.


@dataclass(frozen=True)
class DecimalMarkEvidence:
    """What one column's strings indicate about its decimal mark."""

    mark: str | None  # None if the strings do not determine it
    ambiguous_example: str | None  # a string such as 1,234, which is valid with either mark


def find_boolean_letters(labels: Iterable[str]) -> dict[str, str]:
    """Map each letter to "1" or "0" if the lowercase `labels` are only t and f, or y and n. Otherwise return {}.

    All labels are checked because "f" next to "m" is not a boolean.
    """
    non_missing = set(labels) - {token.lower() for token in MISSING_TOKENS}
    return next((digits for digits in BOOLEAN_LETTER_DIGITS if non_missing <= digits.keys()), {})


def match_pattern(strings: pa.Array, pattern: str) -> Array:
    """Return a mask of the strings that contain a match of the regular expression `pattern`."""
    return np.asarray(pc.match_substring_regex(strings, pattern))


def strip_number_formatting(strings: pa.Array) -> pa.Array:
    """Remove currency and percent signs, and normalize negatives, digit grouping, infinity and full-width digits."""
    if not match_pattern(strings, r"[^-\d.,]|-$").any():
        return strings
    strings = pc.utf8_normalize(strings, "NFKC") if match_pattern(strings, "[０-９]").any() else strings
    for pattern, replacement in FORMATTING_RULES:
        strings = pc.replace_substring_regex(strings, pattern, replacement)
    return strings


def split_unit_suffix(strings: pa.Array, force: bool = False) -> tuple[pa.Array, str | None]:
    """Return `strings` without their common unit suffix ("12 kg"), and the unit; or `strings` and None.

    An uncommon unit must be on nearly every string, unless `force` is set.
    """
    sample = sample_strings(strings)
    matches = pc.extract_regex(sample, r"^[-+]?[\d.,]*\d ?(?P<unit>[a-zA-Z°µ][a-zA-Z/²³]*)$").drop_null()
    units = pc.unique(matches.field("unit"))
    if len(units) != 1:
        return strings, None
    unit = units[0].as_py()
    count_threshold = max(_MIN_SUFFIX_COUNT, _MIN_SUFFIX_FRACTION * len(sample) - _SUFFIX_EXCEPTION_COUNT)
    if not (len(matches) > count_threshold or force or unit in _COMMON_UNITS):
        return strings, None
    return pc.replace_substring_regex(strings, f" ?{unit}$", ""), unit


def find_unit_symbol(strings: pa.Array) -> str | None:
    """Return the first percent or currency sign in a sample of `strings`, or None."""
    matches = pc.extract_regex(sample_strings(strings), f"(?P<sign>[{UNIT_SYMBOLS}])").drop_null()
    return str(matches[0]["sign"]) if len(matches) else None


def sample_strings(strings: pa.Array) -> pa.Array:
    """Return an evenly spaced sample of at most a few thousand strings, for inferring a column's format."""
    return strings[:: max(1, len(strings) // _SAMPLE_SIZE)]


def is_number_like(strings: pa.Array) -> Array:
    """Return a mask of the strings that are formatted numbers with either decimal mark."""
    stripped = strip_number_formatting(strings)
    return np.asarray(match_pattern(stripped, NUMBER_PATTERNS["."]) | match_pattern(stripped, NUMBER_PATTERNS[","]))


def detect_decimal_mark(strings: pa.Array) -> DecimalMarkEvidence:
    """Find the decimal mark that parses more of a sample of `strings`. A mostly non-numeric column has no mark."""
    stripped = strip_number_formatting(sample_strings(strings))
    fits_point, fits_comma = (match_pattern(stripped, NUMBER_PATTERNS[mark]) for mark in ".,")
    if (fits_point | fits_comma).mean() < 0.5:
        return DecimalMarkEvidence(None, None)
    point_margin = int(fits_point.sum() - fits_comma.sum())
    mark = None
    if point_margin:
        mark = "." if point_margin > 0 else ","
    ambiguous = stripped.filter(fits_point & fits_comma & match_pattern(stripped, "[.,]"))
    return DecimalMarkEvidence(mark, ambiguous[0].as_py() if ambiguous else None)


def parse_numbers(strings: pa.Array, decimal_mark: str) -> Array:
    """Parse `strings` as floats, with NaN for failures. The other mark is tried where `decimal_mark` fails."""
    if decimal_mark == ".":
        with suppress(pa.ArrowInvalid):  # the fast path succeeds only if every string is a plain number
            return np.array(strings.cast(pa.float64()))
    values = np.full(len(strings), np.nan)
    is_plain = match_pattern(strings, _PLAIN_NUMBER if decimal_mark == "." else r"^-?\d+$")
    values[is_plain] = np.asarray(strings.filter(is_plain).cast(pa.float64()))
    unparsed_indices, unparsed = np.flatnonzero(~is_plain), strip_number_formatting(strings.filter(~is_plain))
    for mark in (decimal_mark, _OPPOSITE_MARKS[decimal_mark]):
        is_valid = match_pattern(unparsed, NUMBER_PATTERNS[mark])
        ungrouped = pc.replace_substring_regex(unparsed.filter(is_valid), f"[{_OPPOSITE_MARKS[mark]}_]", "")
        values[unparsed_indices[is_valid]] = np.asarray(pc.replace_substring(ungrouped, ",", ".").cast(pa.float64()))
        unparsed_indices, unparsed = unparsed_indices[~is_valid], unparsed.filter(~is_valid)
    return values


def parse_bounds(strings: pa.Array, decimal_mark: str) -> Array:
    """Parse censored values as numbers that satisfy their bound, with NaN for any other string.

    "<x" and "≤x" are 50% below x, ">x" is 1% above x, and "≥x" and "x+" are x.
    """
    values = np.full(len(strings), np.nan)
    is_censored = match_pattern(strings, r"^[<>≤≥]|\d\+$")
    censored = strings.filter(is_censored)
    bounds = parse_numbers(pc.replace_substring_regex(censored, r"^[<>≤≥]=? ?|\+$", ""), decimal_mark)
    magnitudes = np.where(bounds == 0, 1, np.abs(bounds))
    is_below, is_above = match_pattern(censored, "^[<≤]"), match_pattern(censored, "^>[^=]")
    values[is_censored] = np.select([is_below, is_above], [bounds - magnitudes / 2, bounds + magnitudes / 100], bounds)
    return values


def parse_large_integers(strings: pa.Array, values: Array) -> Array | None:
    """Return `strings` as an object array of Python integers if their float `values` lose digits, or else None."""
    is_finite = np.isfinite(values)
    max_magnitude = max(-values.min(where=is_finite, initial=0), values.max(where=is_finite, initial=0))
    if max_magnitude < FLOAT64_INTEGER_LIMIT or not match_pattern(strings.filter(is_finite), r"^[-+]?\d+$").all():
        return None
    pairs = zip(strings.to_pylist(), is_finite, strict=True)
    return np.array([int(text) if is_number else None for text, is_number in pairs], object)


def format_unambiguous_float(value: float) -> str:
    """Format `value` so that its point cannot be parsed as a thousands separator: 1.234 becomes "1.2340"."""
    text = format_exact_number(value)
    return text + "0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text) else text


def find_mixed_unit_examples(strings: pa.Array) -> list[str]:
    """Return two non-zero numbers with different currencies, or with and without "%", or [] if there are none."""
    sample = sample_strings(strings)
    if not match_pattern(sample, f"[{UNIT_SYMBOLS}]").any():
        return []
    nonzero_numbers = sample.filter(is_number_like(sample) & match_pattern(sample, "[1-9]")).to_pylist()
    by_currency = {match[0]: text for text in nonzero_numbers if (match := re.search(f"[{_CURRENCY_SYMBOLS}]", text))}
    by_percent = {"%" in text: text for text in nonzero_numbers}
    return next((list(examples.values())[:2] for examples in (by_currency, by_percent) if len(examples) > 1), [])


def is_year(text: str) -> bool:
    """Return whether `text` is a year from 1900 to 2099."""
    return bool(re.fullmatch(r"(19|20)\d\d", text))
