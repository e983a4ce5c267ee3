"""Dictionary encoding of a string column, so that a repeated string is parsed once."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from diagnostics.formatting import format_exact_number
from diagnostics.metrics import Array
from diagnostics.reading import numbers

_MAX_REPORTED_STRING_COUNT = 20
_MAX_COUNTED_ENTRY_COUNT = 10_000  # bounds the Python loop in count_occurrences
# Judgements: deduplication saves nothing if a sample has more distinct strings than both of these.
_MAX_ENCODED_DISTINCT_COUNT = 1500
_MAX_ENCODED_DISTINCT_FRACTION = 0.9


def _format_value(value: Any, format_float: Callable[[float], str]) -> str:
    """Convert a DataFrame value to a string, using `format_float` for floats and fractional Decimals."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    # A whole Decimal can be an identifier with more digits than a float holds.
    is_fractional_decimal = isinstance(value, Decimal) and value != value.to_integral_value()
    return format_float(float(value)) if is_fractional_decimal or isinstance(value, float) else str(value)


@dataclass(frozen=True)
class StringColumn:
    """A dictionary-encoded string column. The methods' masks have one element for each dictionary entry."""

    name: str
    dictionary: pa.Array  # whitespace-trimmed strings, not necessarily unique
    codes: Array  # each row's index into `dictionary`
    counts: Array  # the row count of each dictionary entry
    unitless_dictionary: pa.Array  # `dictionary` without the suffix `unit`
    unit: str | None

    @classmethod
    def from_arrow(cls, name: str, values: pa.ChunkedArray) -> StringColumn:
        """Encode Arrow strings. A column of nearly unique strings gets one dictionary entry for each row."""
        strings = values.combine_chunks()
        sample = numbers.sample_strings(strings)
        if len(pc.unique(sample)) > max(_MAX_ENCODED_DISTINCT_COUNT, _MAX_ENCODED_DISTINCT_FRACTION * len(sample)):
            return cls._from_codes(name, strings, np.arange(len(strings), dtype=np.int32))
        encoded = strings.dictionary_encode()
        return cls._from_codes(name, encoded.dictionary, np.asarray(encoded.indices))

    @classmethod
    def from_series(cls, name: str, values: pd.Series) -> StringColumn:
        """Encode a Series of any dtype as strings, with "" for a missing value.

        Except in an object column, each distinct value is formatted once, so a long repeated string is not copied.
        """
        if values.dtype == object:  # the values may be lists, which cannot be hashed
            filled = values.where(values.notna(), "")
            strings = [_format_value(value, numbers.format_unambiguous_float) for value in filled]
            return cls.from_arrow(name, pa.chunked_array([strings], pa.string()))
        codes, unique_values = pd.factorize(values)
        strings = [_format_value(value, format_exact_number) for value in unique_values]
        if (codes < 0).any():
            codes, strings = np.where(codes < 0, len(strings), codes), [*strings, ""]
        return cls._from_codes(name, pa.array(strings, pa.string()), codes)

    @classmethod
    def _from_codes(cls, name: str, dictionary: pa.Array, codes: Array) -> StringColumn:
        """Build a column from `dictionary` and each row's index into it, trimming whitespace and detecting a unit."""
        trimmed = pc.utf8_trim_whitespace(dictionary)
        return cls(name, trimmed, codes, np.bincount(codes), *numbers.split_unit_suffix(trimmed))

    def convert_booleans_to_digits(self) -> StringColumn:
        """Return a copy with true/false, yes/no, t/f and y/n replaced by "1" and "0"."""
        lowercase = pc.utf8_lower(self.dictionary)
        sample = numbers.sample_strings(lowercase).to_pylist()
        digits_by_token = numbers.BOOLEAN_DIGITS | numbers.find_boolean_letters(sample)
        token_indices = pc.index_in(lowercase, pa.array(digits_by_token))
        digits = pa.array(digits_by_token.values(), self.dictionary.type).take(token_indices)
        return self._from_codes(self.name, pc.coalesce(digits, self.dictionary), self.codes)

    def match_values(self, tokens: tuple[str, ...], decimal_mark: str) -> Array:
        """Return a mask of the dictionary entries that equal a token as text or as a number: -200 matches -200,0."""
        token_values = numbers.parse_numbers(pa.array(tokens, pa.string()), ".")
        if np.isnan(token_values).all():
            return self.match_strings(tokens)
        entry_values = numbers.parse_numbers(self.unitless_dictionary, decimal_mark)
        return np.asarray(self.match_strings(tokens) | np.isin(entry_values, token_values))

    def match_strings(self, strings: tuple[str, ...]) -> Array:
        """Return a mask of the dictionary entries that are in `strings`."""
        if not strings:
            return np.zeros(len(self.dictionary), bool)
        return np.asarray(pc.is_in(self.dictionary, pa.array(strings, self.dictionary.type)))

    def count_occurrences(self, mask: Array) -> dict[str, int]:
        """Return the row counts of the most frequent non-empty dictionary entries that `mask` selects."""
        most_frequent = np.argsort(-self.counts[mask], kind="stable")[:_MAX_COUNTED_ENTRY_COUNT]
        row_counts: Counter[str] = Counter()
        for index in np.flatnonzero(mask)[most_frequent]:
            row_counts[self.dictionary[index].as_py()] += int(self.counts[index])
        del row_counts[""]
        return dict(row_counts.most_common(_MAX_REPORTED_STRING_COUNT))
