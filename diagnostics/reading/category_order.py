"""Sort order of a categorical column's labels, which determines their integer codes."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from diagnostics.metrics import Array
from diagnostics.reading.numbers import match_pattern

_PLAIN_NUMBER = r"^-?\d+(\.\d+)?$"
_AMOUNT = r"[$€£]?(-?\d+(?:,\d{3})*(?:\.\d+)?)([km]\b)?%?"
_BELOW = r"[<≤]=?|under|below|less than|up to"
_ABOVE = r"[>≥]=?|over|above|more than"
_OPEN_END = r"(?: ?\+| (?:or|and) (?:more|over|above|older|up))?"
_RANGE = rf"[\[(]?{_AMOUNT}(?: ?(?:[-–,]|to) ?{_AMOUNT}[\])]?)?"
_INTERVAL = re.compile(rf"(?:({_BELOW})|({_ABOVE}))? ?{_RANGE}{_OPEN_END}(?: ([a-z]+?)s?)?{_OPEN_END}")
# Magnitude suffixes, and time units in days.
_MULTIPLIERS = {"k": 1e3, "m": 1e6, "minute": 1 / 1440, "hour": 1 / 24, "week": 7, "month": 30, "year": 360}
_MAX_INTERVAL_COUNT = 100  # a judgement: a column with more labels is not a binned quantity


def rank_category_keys(keys: pa.Array) -> Array:
    """Return each key's dense rank from 0: by value for numbers and intervals ("0-5"), otherwise alphabetical."""
    alphabetical_ranks = np.asarray(pc.rank(keys, tiebreaker="dense"), int) - 1
    if len(keys) and match_pattern(keys, _PLAIN_NUMBER).all():
        return _rank_by_value(np.asarray(keys.cast(pa.float64())), alphabetical_ranks)
    starts = _parse_interval_starts(keys)
    return np.asarray(alphabetical_ranks) if starts is None else _rank_by_value(starts, alphabetical_ranks)


def are_interval_labels(keys: pa.Array) -> bool:
    """Return whether the labels are the bins of a quantity, such as "0-5" and "6-10", and not just numeric codes."""
    return not match_pattern(keys, _PLAIN_NUMBER).all() and _parse_interval_starts(keys) is not None


def _parse_interval_starts(keys: pa.Array) -> Array | None:
    """Return each label's sort key, with shape (labels, 2), or None unless most labels are intervals."""
    if len(keys) > _MAX_INTERVAL_COUNT:
        return None
    starts = [_parse_interval_start(key.lower()) for key in keys.to_pylist()]
    is_interval = np.array([start is not None for start in starts], bool)
    if is_interval.sum() <= (~is_interval).sum() + 1 or match_pattern(keys.filter(~is_interval), r"\d").any():
        return None
    # The few labels without a number, such as "Prefer not to say", sort last.
    return np.array([start or (np.inf, 0) for start in starts])


def _rank_by_value(values: Array, tiebreakers: Array) -> Array:
    """Return the dense rank of each row of `values`, with ties ordered by `tiebreakers`."""
    return np.asarray(np.unique(np.column_stack([values, tiebreakers]), axis=0, return_inverse=True)[1])


def _parse_interval_start(label: str) -> tuple[float, int] | None:
    """Return the sort key of an interval label such as "0-5", "under 18" or "$40k+", or None for any other label.

    The key is the first number times its unit, then -1 for a prefix such as "under", 1 for "over" and 0 for none.
    """
    if not (match := _INTERVAL.fullmatch(label)):
        return None
    below_prefix, above_prefix, number, lower_suffix, upper_number, upper_suffix, unit = match.groups()
    low, high = (float(text.replace(",", "")) for text in (number, upper_number or number))
    shared_suffix = upper_suffix if low <= high else ""  # "10-20k" starts at 10,000, and "500-1k" at 500
    start = low * _MULTIPLIERS.get(lower_suffix or shared_suffix, 1) * _MULTIPLIERS.get(unit, 1)
    return start, -1 if below_prefix else int(bool(above_prefix))
