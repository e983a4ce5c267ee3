"""Type inference for one string column: numbers, times, dates or labels."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from diagnostics.config.column_kinds import COLUMN_KIND_LABELS, ColumnKind
from diagnostics.config.settings import ReadOptions
from diagnostics.errors import InputError
from diagnostics.formatting import format_names, quote_name
from diagnostics.metrics import Array
from diagnostics.reading import numbers
from diagnostics.reading.columns import Column, TypedColumn
from diagnostics.reading.dates import convert_numeric_dates, is_date_like, is_placeholder_date, parse_dates
from diagnostics.reading.labels import parse_labels
from diagnostics.reading.string_column import StringColumn
from diagnostics.reading.times import (
    DOTTED_TIME_PATTERN,
    TIME_UNIT,
    has_dotted_times,
    infer_short_time_unit,
    is_time_like,
    parse_times,
)

_INT64_LIMIT = 2**63
# The thresholds below are judgements. First, for whether a parser is worth trying:
_MAX_STRINGS_PER_TIME = 3
_MIN_NUMERIC_FRACTION = 0.25
_SMALL_DICTIONARY_SIZE = 200  # below this, one number is enough, because parsing is cheap
# Distinct values that separate an ordinal scale from a continuous measurement:
_MAX_ORDINAL_LEVEL_COUNT = 10
_MIN_CONTINUOUS_VALUE_COUNT = 20
_DISTINCT_SAMPLE_SIZE = 5000
# Invalid strings that may be treated as missing:
_MAX_INVALID_FRACTION = 0.05
_SHORT_COLUMN_MAX_INVALID_COUNT, _SHORT_COLUMN_MIN_VALID_PER_INVALID = 3, 3
_MAX_INVALID_TOKEN_COUNT, _MIN_DISTINCT_VALUES_PER_TOKEN = 10, 7  # distinct tokens, in a continuous column
_MAX_FORCED_INVALID_PER_VALID = 9  # a forced kind must parse at least 10% of the values
# In an ordinal column, an invalid string that is this frequent is one of the levels:
_MIN_LEVEL_ROW_COUNT, _MAX_VALID_ROWS_PER_LEVEL_ROW = 5, 100


def parse_string_column(
    strings: StringColumn,
    decimal_mark: str,
    options: ReadOptions,
    kind: ColumnKind | None,
    reference: Column | None = None,
) -> TypedColumn:
    """Parse `strings` as `kind`. If that is None, use times, numbers or dates if nearly all parse, or else labels.

    `reference` is the same column in a reference table, whose time format and century are reused.
    """
    is_forced, allows_numbers = kind is not None, kind in (None, ColumnKind.NUMBER)
    is_known_time = bool(reference and reference.unit == TIME_UNIT)
    if allows_numbers and has_dotted_times(numbers.sample_strings(strings.dictionary), is_known_time):
        with_colons = pc.replace_substring_regex(strings.dictionary, DOTTED_TIME_PATTERN, r"\1:\2:\3")
        strings = replace(strings, dictionary=with_colons)
    sample = numbers.sample_strings(strings.dictionary)
    typed_column = None
    if allows_numbers and _may_be_times(sample):
        short_time_unit = (reference and reference.short_time_unit) or infer_short_time_unit(strings.dictionary)
        typed_column = _try_parse_times(strings, options, is_forced, short_time_unit)
    elif kind == ColumnKind.NUMBER or (
        kind is None and _may_be_numbers(numbers.sample_strings(strings.unitless_dictionary))
    ):
        typed_column = _try_parse_numbers(strings, decimal_mark, options, is_forced)
    if kind == ColumnKind.DATE or (kind is None and not typed_column and is_date_like(sample).any()):
        typed_column = _try_parse_dates(strings, options, is_forced, reference)
    return typed_column or parse_labels(strings, decimal_mark, options, kind)


def _may_be_times(sample: pa.Array) -> bool:
    """Return whether enough of `sample` looks like times or durations to try parsing the column as times.

    One must have several fields or be ISO 8601: "12 min" is a number with a unit, and "5m" could be meters or millions.
    """
    times = sample.filter(is_time_like(sample))
    has_unambiguous_time = numbers.match_pattern(times, r":|^P|[a-zA-Z],? ?\d").any()
    return bool(len(times) > len(sample) / _MAX_STRINGS_PER_TIME and has_unambiguous_time)


def _try_parse_times(
    strings: StringColumn, options: ReadOptions, is_forced: bool, short_time_unit: str | None
) -> TypedColumn | None:
    """Parse `strings` as seconds. Unless `is_forced`, return None if too many are invalid."""
    seconds, is_missing_code = parse_times(strings.dictionary, short_time_unit), strings.match_strings(options.missing)
    seconds[is_missing_code] = np.nan
    column = _build_column_if_valid(strings, ColumnKind.NUMBER, seconds, is_missing_code, options, is_forced)
    if column is None:
        return None
    return pd.Series(seconds[strings.codes]), replace(column, unit=TIME_UNIT, short_time_unit=short_time_unit)


def _may_be_numbers(sample: pa.Array) -> bool:
    """Return whether enough of `sample` looks numeric to try parsing the column as numbers."""
    is_number = numbers.is_number_like(sample)
    return bool(is_number.any() and (is_number.mean() > _MIN_NUMERIC_FRACTION or len(sample) < _SMALL_DICTIONARY_SIZE))


def _try_parse_numbers(
    strings: StringColumn, decimal_mark: str, options: ReadOptions, is_forced: bool
) -> TypedColumn | None:
    """Parse `strings` as numbers. Unless `is_forced`, return None if too many are invalid or they are identifiers."""
    unitless, unit = strings.unitless_dictionary, strings.unit
    if is_forced:
        unitless, unit = numbers.split_unit_suffix(strings.dictionary, force=True)
    values = numbers.parse_numbers(unitless, decimal_mark)
    is_missing_code = strings.match_values(options.missing, decimal_mark)
    is_unparsed = np.isnan(values) & ~is_missing_code
    is_censored = np.zeros(len(values), bool)
    if is_unparsed.any() and (is_forced or _count_distinct_in_sample(values) > _MAX_ORDINAL_LEVEL_COUNT):
        values[is_unparsed] = numbers.parse_bounds(unitless.filter(is_unparsed), decimal_mark)
        is_censored = is_unparsed & ~np.isnan(values)
    values[is_missing_code] = np.nan
    column = _build_column_if_valid(strings, ColumnKind.NUMBER, values, is_missing_code, options, is_forced)
    if column is None or (not is_forced and _are_zero_padded_codes(strings.dictionary)):
        return None
    unit = unit or numbers.find_unit_symbol(unitless)
    column = replace(column, decimal=decimal_mark, unit=unit, bounds=strings.count_occurrences(is_censored))
    if not is_forced and (examples := numbers.find_mixed_unit_examples(strings.dictionary)):
        message = (
            f"{quote_name(strings.name)} mixes {examples[0]} with {examples[1]}, which are not on one scale. Make them "
            "alike, leave the column out, or set its kind to number (--kind) to take the figures as they stand."
        )
        column = replace(column, ambiguity_note=message, is_ambiguity_significant=True)
    integers = numbers.parse_large_integers(unitless, values)
    if integers is not None:
        if np.nanmax(np.abs(values)) < _INT64_LIMIT:
            return pd.Series(pd.array(integers, "Int64")[strings.codes]), column
        if not is_forced:
            return None  # integers beyond int64 are identifiers
    return pd.Series(values[strings.codes], copy=False), column


def _count_distinct_in_sample(values: Array) -> int:
    """Count the distinct values among the first few thousand non-missing `values`."""
    return len(np.unique(values[~pd.isna(values)][:_DISTINCT_SAMPLE_SIZE]))


def _are_zero_padded_codes(strings: pa.Array) -> bool:
    """Return whether no string has decimals and some integer has a leading zero, as in 007."""
    if _has_decimals(numbers.sample_strings(strings)):  # avoids scanning a whole column of floats
        return False
    zero_prefixed = strings.filter(pc.starts_with(strings, "0"))
    has_padding = pc.any(pc.and_(pc.ascii_is_decimal(zero_prefixed), pc.not_equal(zero_prefixed, "0"))).as_py()
    return bool(has_padding) and not _has_decimals(strings)


def _has_decimals(strings: pa.Array) -> bool:
    """Return whether any string has a point or a comma between two digits."""
    return bool(numbers.match_pattern(strings, r"\d[.,]\d").any())


def _try_parse_dates(
    strings: StringColumn, options: ReadOptions, is_forced: bool, reference: Column | None
) -> TypedColumn | None:
    """Parse `strings` as dates. Unless `is_forced`, return None if too many are invalid.

    Placeholder dates become missing. Two-digit years are placed near the middle of the range of `reference`.
    """
    reference_year = None
    if reference and reference.min:
        reference_year = (int(str(reference.min)[:4]) + int(str(reference.max)[:4])) // 2
    date_strings = convert_numeric_dates(strings.dictionary) if is_forced else strings.dictionary
    dates = parse_dates(date_strings, options.date_order, reference_year)
    is_placeholder = is_placeholder_date(dates.values, strings.dictionary) & ~strings.match_strings(options.not_missing)
    is_missing_code = strings.match_strings(options.missing) | is_placeholder
    dates.values[is_missing_code] = np.datetime64("NaT", "us")
    column = _build_column_if_valid(strings, ColumnKind.DATE, dates.values, is_missing_code, options, is_forced)
    if column is None:
        return None
    column = replace(column, date_order=dates.order)
    if dates.ambiguous_example:
        message = (
            f"Nothing in {quote_name(strings.name)} says whether {dates.ambiguous_example} has the day, the month or "
            "the year first. Set the date order (--date-order day-first, month-first or year-first)."
        )
        column = replace(column, ambiguity_note=message, is_ambiguity_significant=dates.is_order_significant)
    return pd.Series(dates.values[strings.codes]), column


def _build_column_if_valid(
    strings: StringColumn,
    kind: ColumnKind,
    values: Array,
    is_missing_code: Array,
    options: ReadOptions,
    is_forced: bool,
) -> Column | None:
    """Return a Column of `kind` that records the strings that became missing, or None if too many did not parse.

    `values` (NaN or NaT where unparsed) and `is_missing_code` have one element for each dictionary entry of `strings`.
    If `is_forced`, never return None, but raise InputError if almost nothing parsed.
    """
    is_unparsed = pd.isna(values)
    missing_tokens = numbers.NUMERIC_MISSING_TOKENS | {token.lower() for token in options.missing}
    missing_tokens -= {token.lower() for token in options.not_missing}
    is_invalid = is_unparsed & ~is_missing_code
    lowercase = pc.utf8_lower(strings.dictionary.filter(is_invalid))
    is_invalid[is_invalid] = ~np.asarray(pc.is_in(lowercase, pa.array(sorted(missing_tokens), lowercase.type)))
    invalid_count = int(strings.counts[is_invalid].sum())
    valid_count = len(strings.codes) - int(strings.counts[is_unparsed].sum())
    if is_forced and invalid_count > _MAX_FORCED_INVALID_PER_VALID * valid_count:
        examples = format_names(strings.count_occurrences(is_invalid), 3)
        raise InputError(
            f"{quote_name(strings.name)} cannot be read as {COLUMN_KIND_LABELS[kind]}s: "
            f"values such as {examples} do not parse, so the column would be missing. "
            "Choose another kind (--kind), or fix the values.",
            "kinds",
        )
    if not is_forced:
        loses_kept_token = strings.match_strings(options.not_missing)[is_unparsed].any()
        if not valid_count or loses_kept_token or not _can_ignore_invalid(strings, is_invalid, values, valid_count):
            return None
    return Column(
        strings.name, kind, read_as_missing=strings.count_occurrences(is_unparsed), unparsed_count=invalid_count
    )


def _can_ignore_invalid(strings: StringColumn, is_invalid: Array, values: Array, valid_count: int) -> bool:
    """Return whether the dictionary entries `is_invalid` can be treated as missing values.

    They can if they are on few rows, or are a few tokens such as "pending" among many distinct `values`. They cannot
    if one is a frequent level of an ordinal scale, such as "3+" after 0, 1 and 2. `valid_count` rows did parse.
    """
    invalid_counts, distinct_count = strings.counts[is_invalid], _count_distinct_in_sample(values)
    min_level_rows = max(_MIN_LEVEL_ROW_COUNT, valid_count / _MAX_VALID_ROWS_PER_LEVEL_ROW)
    if distinct_count <= _MAX_ORDINAL_LEVEL_COUNT and invalid_counts.max(initial=0) >= min_level_rows:
        return False
    invalid_count = int(invalid_counts.sum())
    if invalid_count <= _MAX_INVALID_FRACTION * (valid_count + invalid_count):
        return True
    if invalid_count <= min(_SHORT_COLUMN_MAX_INVALID_COUNT, valid_count // _SHORT_COLUMN_MIN_VALID_PER_INVALID):
        return True
    token_count = len(pc.unique(strings.dictionary.filter(is_invalid)))
    has_few_tokens = token_count <= min(_MAX_INVALID_TOKEN_COUNT, distinct_count / _MIN_DISTINCT_VALUES_PER_TOKEN)
    return invalid_count < valid_count and distinct_count > _MIN_CONTINUOUS_VALUE_COUNT and has_few_tokens
