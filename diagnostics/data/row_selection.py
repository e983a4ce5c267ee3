"""Select rows by a column's value or range: rows to drop, test rows, and rows in which the event occurs."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from diagnostics.config.settings import Settings
from diagnostics.data.encoding import MISSING_LABEL, format_value
from diagnostics.errors import InputError
from diagnostics.formatting import format_names, quote_name
from diagnostics.metrics import Array
from diagnostics.reading.numbers import BOOLEAN_DIGITS, find_boolean_letters
from diagnostics.reading.table import Table

RANGE_SEPARATOR = ".."
_TEST_LABEL_PATTERN = r"1|t|y|oot|(.*[\W_])?(test|testing|hold[\W_]?out|out[\W_]of[\W_]time)([\W_].*)?"
_VALIDATION_LABEL_PATTERN = r"val|valid|validation"
_MAX_TEST_COLUMN_LABEL_COUNT = 12  # a judgement: with more labels, the test value is not inferred
_INSPECTED_CATEGORY_COUNT = 4  # a judgement: a column that names the splits has few categories


def get_label_key(label: str) -> str:
    """Return a canonical form of `label`. It is equal for 1, 01, 1.0 and True, which programs convert between."""
    number = re.fullmatch(r"0*(\d+?)(\.0+)?", label)
    return number[1] if number else BOOLEAN_DIGITS.get(label.lower(), label)


def get_label_keys(labels: Iterable[str], keep_case: bool = False) -> list[str]:
    """Return the `get_label_key` of each label of a column. A column of only t and f, or y and n, is boolean too."""
    trimmed = [label.strip() if keep_case else label.strip().casefold() for label in labels]
    boolean_keys = find_boolean_letters(label.casefold() for label in trimmed)
    return [boolean_keys.get(label.casefold()) or get_label_key(label) for label in trimmed]


def match_selectors(values: pd.Series, selectors: Iterable[str]) -> Array:
    """Return a boolean mask of the `values` that match any of `selectors`.

    A selector is a label, a number, a date, "(missing)", or an inclusive range such as 10..20 or ..17.
    """
    is_match = np.zeros(len(values), bool)
    for selector in selectors:
        if selector in (MISSING_LABEL, ""):
            is_match |= values.isna()
        elif values.dtype == "category":
            is_match |= values.isin(_find_matching_labels(values.cat.categories, selector))
        else:
            is_match |= _match_range(values, selector).to_numpy(bool, na_value=False)
    return np.asarray(is_match)


def _find_matching_labels(labels: pd.Index, selector: str) -> list[str]:
    """Return the label equal to `selector`, or else all labels that match it apart from case and number format."""
    if selector in labels:
        return [selector]
    return [label for label in labels if get_label_key(label.casefold()) == get_label_key(selector.strip().casefold())]


def _match_range(values: pd.Series, selector: str) -> pd.Series:
    """Return a mask of the numbers or dates that equal `selector`, or lie in its inclusive range "low..high"."""
    low, is_range, high = (part.strip() for part in selector.partition(RANGE_SEPARATOR))
    high = high if is_range else low
    try:
        if values.dtype.kind == "M":  # a period, so that 2024-03 ends with the last moment of March
            start = pd.Period(low).start_time if low else None
            end = pd.Period(high).end_time if high else None
        else:
            start, end = (float(get_label_key(bound)) if bound else None for bound in (low, high))
    except ValueError:
        example = "2024-01-01..2024-06-30" if values.dtype.kind == "M" else "10..20"
        raise InputError(
            f"{quote_name(selector)} is not a valid value of {quote_name(values.name)}. "
            f"Specify a value, or a range such as {example}.",
            "drop_rows",
        ) from None
    return values.between(values.min() if start is None else start, values.max() if end is None else end)


def validate_selector_labels(values: pd.Series, selectors: Iterable[str], option: str) -> None:
    """Raise InputError for `option` if a selector matches no category. A misspelling would silently select no rows."""
    for selector in selectors:
        if not match_selectors(values, [selector]).any() and values.dtype == "category":
            labels = format_names(values.cat.categories, 12)
            raise InputError(
                f"No row has {quote_name(selector)} in {quote_name(values.name)}. Its labels are {labels}. "
                f"Use one of those for {option}.",
                option,
            )


def build_dropped_row_mask(frame: pd.DataFrame, settings: Settings) -> Array:
    """Return a boolean mask of the rows that match any selector in `settings.drop_rows`."""
    masks = [match_selectors(frame[name], [selector]) for name, selector in settings.drop_rows if name in frame]
    return np.asarray(np.any([np.zeros(len(frame), bool), *masks], axis=0))


def resolve_test_values(table: Table, settings: Settings) -> tuple[str, ...]:
    """Return the values of `test_column` that mark test rows: `test_value` if set, or else inferred from the labels."""
    if settings.test_value or not settings.test_column:
        return settings.test_value
    distinct_values = table.frame[settings.test_column].dropna().unique()
    labels = list(map(format_value, distinct_values[: _MAX_TEST_COLUMN_LABEL_COUNT + 1]))
    column_name = settings.test_column.lower()
    is_train_indicator = "train" in column_name and "test" not in column_name
    for pattern in ("0|f|n" if is_train_indicator else "", _TEST_LABEL_PATTERN, _VALIDATION_LABEL_PATTERN):
        matches = tuple(label for label in labels if re.fullmatch(pattern, get_label_key(label.lower())))
        has_few_labels = len(labels) <= _MAX_TEST_COLUMN_LABEL_COUNT
        if matches and (len(labels) == 2 or (has_few_labels and not matches[0][0].isdigit())):
            return matches
    raise InputError(
        f"Which value of {quote_name(settings.test_column)} marks the test rows? It has {format_names(labels, 8)}. "
        "Choose one (--test-value).",
        "test_column",
    )


def suggest_test_columns(table: Table, features: list[str]) -> list[str]:
    """Return the categorical `features` that have both a "train" label and a "test" or "validation" label."""

    def has_matching_label(name: str, pattern: str) -> bool:
        labels = table.frame[name].cat.categories[:_INSPECTED_CATEGORY_COUNT]
        return any(re.fullmatch(pattern, label.lower()) for label in labels)

    test_pattern = f"test(ing)?|holdout|{_VALIDATION_LABEL_PATTERN}"
    categorical = [name for name in features if table.frame[name].dtype == "category"]
    return [
        name
        for name in categorical
        if has_matching_label(name, "train(ing)?") and has_matching_label(name, test_pattern)
    ]


def build_user_test_mask(table: Table, settings: Settings) -> pd.Series | None:
    """Return a mask of the rows that a test file or `test_column` puts in the test set, or None if there is neither."""
    if table.test_file and settings.test_column:
        raise InputError(
            f"test_file {quote_name(table.test_file.name)} and test_column {quote_name(settings.test_column)} both "
            "define the test set. Use one (--test-file or --test-column).",
            "test_column",
        )
    if table.test_file:
        return pd.Series(table.frame.index >= table.primary_row_count, table.frame.index)
    if not settings.test_column:
        return None
    values, test_values = table.frame[settings.test_column], resolve_test_values(table, settings)
    is_test = match_selectors(values, test_values)
    if is_test.all() or not is_test.any():
        subject = "Every row has" if is_test.any() else "No row has"
        raise InputError(
            f"{subject} {format_names(test_values)} in {quote_name(values.name)}, so it marks no test set. "
            "Choose a test_value that only the test rows have (--test-value).",
            "test_column",
        )
    return pd.Series(is_test, table.frame.index)
