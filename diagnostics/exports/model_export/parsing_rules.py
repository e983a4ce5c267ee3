"""The rules by which predict.py parses one input column, in the format that the audited table has.

The reader infers formats from each file. predict.py infers none: it rejects a value that these rules do not cover.
"""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from diagnostics.config.column_kinds import ColumnKind
from diagnostics.config.settings import ReadOptions, Settings
from diagnostics.data.encoding import Feature
from diagnostics.data.row_selection import get_label_keys
from diagnostics.data.second_file import MIN_PERCENT_MEAN
from diagnostics.exports.model_export.predict import Rules, normalize_label
from diagnostics.formatting import format_exact_number
from diagnostics.reading import dates, numbers, times
from diagnostics.reading.columns import Column
from diagnostics.reading.table import Table

_BOOLEAN_LETTERS = {letter: digit for digits in numbers.BOOLEAN_LETTER_DIGITS for letter, digit in digits.items()}
_FIELD_ORDER_TEMPLATES = {"day-first": r"\3-\2-\1", "month-first": r"\3-\1-\2"}


def build_parsing_rules(feature: Feature, table: Table, settings: Settings) -> Rules:
    """Return the JSON rules that `predict.parse_value` needs for the input column of `feature`."""
    column, options = table.get_column(feature.name), table.options
    rules: Rules = {
        "name": column.name,
        "missing_tokens": sorted({"", *options.missing, *column.read_as_missing}),
        "lowercase_missing_tokens": sorted(numbers.NUMERIC_MISSING_TOKENS),
        "missing_pattern": None,
        "missing_values": [value for name, value in settings.sentinels if name == column.name],
        "is_percentage": column.unit == "%" and (column.mean or 0) > MIN_PERCENT_MEAN,
    }
    if feature.categories is not None:
        return rules | _build_label_rules(feature, table)
    if column.kind == ColumnKind.DATE:
        return rules | _build_date_rules(column, is_utc=not settings.derives_features)
    if column.unit == times.TIME_UNIT:
        return rules | _build_time_rules(column)
    rules["missing_values"] = [*rules["missing_values"], *_list_missing_numbers(options)]
    return rules | _build_number_rules(column, has_large_integers=table.frame[column.name].dtype.kind in "iu")


def _list_missing_numbers(options: ReadOptions) -> list[float]:
    """Return the values of the `missing` read option that are numbers, which match however they are formatted."""
    values = numbers.parse_numbers(pa.array(options.missing, pa.string()), ".")
    return list(values[~np.isnan(values)].tolist())


def _build_label_rules(feature: Feature, table: Table) -> Rules:
    """Return the code of each training label, and the aliases by which a label matches, as "true" matches "1"."""
    assert feature.categories is not None
    options, keep_case = table.options, feature.name in table.options.keep_case
    labels = [normalize_label(label, keep_case) for label in feature.categories]
    codes = {label: code for code, label in enumerate(labels)}
    # As in `second_file._align_categories`, aliases apply only if no two labels of the whole table share one.
    table_labels = [normalize_label(label, keep_case) for label in table.frame[feature.name].cat.categories]
    keys, aliases = get_label_keys(table_labels, keep_case), dict[str, int]()
    if len(set(keys)) == len(keys):
        code_by_key = {key: codes[label] for key, label in zip(keys, table_labels, strict=True) if label in codes}
        booleans = numbers.BOOLEAN_DIGITS | (_BOOLEAN_LETTERS if set(keys) <= {"0", "1"} else {})
        aliases = {key: code for key, code in code_by_key.items() if key.isdecimal()}
        aliases |= {word: code_by_key[digit] for word, digit in booleans.items() if digit in code_by_key}
    kept_tokens = {*options.not_missing, *feature.categories}
    missing_numbers = [format_exact_number(value) for value in _list_missing_numbers(options)]
    return {
        "kind": "label",
        "expected": "a label",
        "missing_tokens": sorted({*numbers.MISSING_TOKENS, *options.missing} - kept_tokens),
        "lowercase_missing_tokens": [],
        "missing_pattern": "|".join(map(_build_padded_number_pattern, missing_numbers)) or None,
        "missing_values": [],
        "keep_case": keep_case,
        "codes": codes,
        "aliases": aliases,
    }


def _build_padded_number_pattern(number: str) -> str:
    """Return a regular expression that matches `number` with any padding by zeros, and either decimal mark."""
    integer_part, _, decimals = number.partition(".")
    sign = "-" if integer_part.startswith("-") else ""
    return f"{sign}0*{re.escape(integer_part.lstrip('-'))}" + (f"[.,]{decimals}0*" if decimals else "([.,]0*)?")


def _build_number_rules(column: Column, has_large_integers: bool) -> Rules:
    """Return the decimal mark, and the replacements that remove the column's own unit but no other."""
    decimal_mark, unit = column.decimal or ".", column.unit or ""
    replacements = [(f" ?{re.escape(unit)}$", "")] if unit and unit not in numbers.UNIT_SYMBOLS else []
    if column.is_binary_indicator:
        replacements += [
            (f"(?i)^{word}$", digit) for word, digit in (numbers.BOOLEAN_DIGITS | _BOOLEAN_LETTERS).items()
        ]
    # A value with another symbol is made invalid, since the reader's rules would remove that symbol too.
    replacements.append((f".*[{numbers.UNIT_SYMBOLS.replace(unit, '')}].*", "invalid"))
    # Python's re would read RE2's \11 as group 11.
    replacements += [(pattern, text.replace(r"\11", r"\g<1>1")) for pattern, text in numbers.FORMATTING_RULES]
    return {
        "kind": "number",
        "expected": f"a number{f' in {unit}' if unit else ''} with the decimal mark {decimal_mark!r}",
        "pattern": numbers.NUMBER_PATTERNS[decimal_mark],
        "thousands_separator": "," if decimal_mark == "." else ".",
        "replacements": replacements,
        "has_large_integers": has_large_integers,
    }


def _build_time_rules(column: Column) -> Rules:
    return {
        "kind": "time",
        "expected": "a time or a duration",
        "pattern": times.CLOCK,
        "duration_pattern": times.DURATION,
        "replacements": [(times.DOTTED_TIME_PATTERN, r"\1:\2:\3")],
        "short_time_unit": column.short_time_unit,
    }


def _build_date_rules(column: Column, is_utc: bool) -> Rules:
    """Return the replacements that put a date's year first, its century, its placeholders and its clock."""
    min_date, max_date = pd.Timestamp(column.min), pd.Timestamp(column.max)
    epochs = dates.EPOCHS[min_date.to_datetime64() - dates.MIN_EPOCH_GAP > dates.EPOCHS]
    order_clause = f", or one written {column.date_order}" if column.date_order else ""
    return {
        "kind": "date",
        "expected": f"a date such as 2024-12-31{order_clause}",
        "patterns": [dates.YEAR_FIRST, dates.NAMED_MONTH],
        "replacements": _list_date_replacements(column.date_order),
        "full_year_pattern": rf"{dates.FULL_YEAR}|^\d{{5,8}}([.,]\d+)?$",
        "min_year": (min_date.year + max_date.year) // 2 - 50,  # of the century for two-digit years
        "placeholder_pattern": dates.ZERO_DATE,
        "placeholders": [pd.Timestamp(epoch).isoformat() for epoch in epochs],
        "missing_values": [],
        "is_utc": is_utc,
        "zone_pattern": dates.ZONE_NAME,
        "utc_offset_hours": dates.UTC_OFFSET_HOURS,
    }


def _list_date_replacements(date_order: str | None) -> list[tuple[str, str]]:
    """Return the replacements after which a date has either its year first or the name of its month."""
    replacements = [*dates.NUMERIC_DATE_RULES, *dates.NORMALIZATION_RULES]
    if date_order == "year-first":
        return [*replacements, (r"^(\d\d)[-/.](\d\d?)[-/.](\d\d?)(?!\d)", r"20\1-\2-\3")]
    if date_order:
        add_century = (r"^(\d\d?[-/.]\d\d?[-/.])(\d\d)(?!\d)", r"\g<1>20\2")
        return [*replacements, add_century, (r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})", _FIELD_ORDER_TEMPLATES[date_order])]
    return replacements
