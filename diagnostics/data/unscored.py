"""Detect the values in a score column that mean "not scored", such as -1 among probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from diagnostics.config import limits
from diagnostics.config.column_kinds import ColumnKind
from diagnostics.data.encoding import format_value
from diagnostics.data.row_selection import get_label_keys, match_selectors
from diagnostics.data.sentinels import find_sentinels, has_zero_sentinel, is_sentinel_like
from diagnostics.metrics import Array
from diagnostics.reading.table import Table

_MAX_CODE_COUNT = 2  # a judgement: more distinct outlying values are scores rather than "not scored" codes
# A judgement: a column of predicted labels has at most this many times the class limit in distinct values.
MAX_LABEL_TO_CLASS_LIMIT_RATIO = 2
_BINARY_VALUE_COUNT = 2  # by definition; also the fewest distinct values that a usable score column has


def find_unscored_values(table: Table, target_name: str, columns: Sequence[str]) -> tuple[str, ...]:
    """Return, as strings, the values of one model's score `columns` that mean "not scored".

    Only the target's set of labels is used, never an individual row's target.
    """
    unscored_values: list[str] = []
    frame = table.frame.iloc[: table.primary_row_count]
    target = frame[target_name]
    for name in columns:
        values, column = frame[name].dropna(), table.get_column(name)
        if column.kind == ColumnKind.NUMBER:
            codes = _find_numeric_unscored_codes(values, target, 100 if column.unit == "%" else 1)
            unscored_values += map(format_value, codes)
        elif column.kind == ColumnKind.CATEGORY:
            unscored_values += map(format_value, _find_non_target_labels(values, target))
    return tuple(text for text in dict.fromkeys(unscored_values) if text not in table.options.not_missing)


def is_unscored(frame: pd.DataFrame, columns: Sequence[str], unscored_values: Sequence[str]) -> Array:
    """Return a boolean mask of the rows that have one of `unscored_values` in any of `columns`."""
    masks = [match_selectors(frame[name], unscored_values) for name in columns]
    return np.asarray(np.any([np.zeros(len(frame), bool), *masks], axis=0))


def _find_non_target_labels(values: pd.Series, target: pd.Series) -> list[Any]:
    """Return the distinct `values` that are not labels of `target`, provided that at least two others are."""
    if max(values.nunique(), target.nunique()) > MAX_LABEL_TO_CLASS_LIMIT_RATIO * limits.CLASS_COUNT.value:
        return []
    counts, labels = values.value_counts(), target.dropna().unique().tolist()
    distinct, target_keys = counts.index[counts > 0].tolist(), set(get_label_keys(map(format_value, labels)))
    texts = list(map(format_value, distinct))
    keys = get_label_keys(texts[:2]) + get_label_keys(texts)[2:]  # Y and N are booleans beside a rarer third label
    non_target = [value for value, key in zip(distinct, keys, strict=True) if key not in target_keys]
    return non_target if len(distinct) - len(non_target) >= _BINARY_VALUE_COUNT else []


def _find_numeric_unscored_codes(values: pd.Series, target: pd.Series, max_probability: float) -> list[float]:
    """Return the "not scored" codes in a numeric score column. `max_probability` is 1, or 100 for percentages.

    Try sentinel-like values outside the probability range, then those that are not target labels, and then outliers.
    """
    is_probability = values.between(0, max_probability)
    has_probabilities = values[is_probability].nunique() >= _BINARY_VALUE_COUNT
    out_of_range = values[~is_probability].unique().tolist() if has_probabilities else []
    for candidates in (out_of_range, _find_non_target_labels(values, target)):
        if 0 < len(candidates) <= _MAX_CODE_COUNT and all(map(is_sentinel_like, candidates)):
            return _drop_target_values(candidates, target)
    has_zero_code = not is_probability.all() and has_zero_sentinel(values)
    return _drop_target_values([*find_sentinels(values), *([0.0] if has_zero_code else [])], target)


def _drop_target_values(codes: list[float], target: pd.Series) -> list[float]:
    """Return `codes` without those that occur in a numeric, non-binary `target`, since these are valid predictions.

    A binary target is exempt: its 0 does not make 0 a valid credit score.
    """
    is_quantity = target.dtype != "category" and target.nunique() > _BINARY_VALUE_COUNT
    return [code for code in codes if not (is_quantity and (target == code).any())]
