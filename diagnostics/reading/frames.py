"""Conversion of a DataFrame's columns into inputs for type inference."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types as dtypes
lazy import narwhals

from diagnostics.config import limits
from diagnostics.config.column_kinds import ColumnKind
from diagnostics.config.settings import ReadOptions
from diagnostics.errors import InputError
from diagnostics.formatting import format_exact_number
from diagnostics.metrics import Array
from diagnostics.reading.columns import Column, TypedColumn, format_date
from diagnostics.reading.dates import is_placeholder_date, parse_dates
from diagnostics.reading.layout import deduplicate_column_names
from diagnostics.reading.numbers import FLOAT64_INTEGER_LIMIT, MISSING_TOKENS, parse_numbers
from diagnostics.reading.string_column import StringColumn
from diagnostics.reading.times import TIME_UNIT, format_time


def to_pandas(source: Any) -> pd.DataFrame:
    """Convert any eager or lazy dataframe that narwhals supports to a pandas DataFrame."""
    if isinstance(source, pd.DataFrame):
        return source
    frame = narwhals.from_native(source, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, narwhals.DataFrame):
        raise InputError(f"Pass a path or a dataframe, such as pandas' or polars', not a {type(source).__name__}.")
    return frame.to_pandas()


def extract_named_columns(frame: pd.DataFrame) -> dict[str, pd.Series]:
    """Return the columns of `frame` by unique string name, including its index if that is named or holds dates."""
    if frame.empty:
        raise InputError("The table is empty. It needs rows and columns.")
    limits.COLUMN_COUNT.validate_amount(frame.shape[1], f"The table, with {frame.shape[1]:,} columns,")
    if isinstance(frame.index, pd.DatetimeIndex) and frame.index.name is None:
        frame = frame.rename_axis("index")
    named_levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    frame = (frame.reset_index(named_levels) if named_levels else frame).reset_index(drop=True)
    labels = [" ".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in frame.columns]
    names = deduplicate_column_names([label.strip() for label in labels])
    return {name: frame.iloc[:, index] for index, name in enumerate(names)}


def merge_categorical_options(
    options: ReadOptions, columns: dict[str, pd.Series], text_columns: Collection[str]
) -> ReadOptions:
    """Return `options` with the kind and order that each categorical dtype implies. Explicit options take precedence.

    `text_columns` are categorical only to save memory, so their kind is still inferred.
    """
    categoricals = {name: values for name, values in columns.items() if values.dtype == "category"}
    kinds = [(name, ColumnKind.CATEGORY) for name, values in categoricals.items() if values.name not in text_columns]
    orders = [(name, _list_used_labels(values, options)) for name, values in categoricals.items() if values.cat.ordered]
    return replace(options, kinds=(*kinds, *options.kinds), orders=(*orders, *options.orders))


def _list_used_labels(values: pd.Series, options: ReadOptions) -> tuple[str, ...]:
    """Return the categories that occur in `values` as strings, in order, without missing-value tokens."""
    categories = values.cat.remove_unused_categories().cat.categories
    labels = (format_exact_number(label) if isinstance(label, float) else str(label).strip() for label in categories)
    return tuple(label for label in labels if label not in (*MISSING_TOKENS, *options.missing))


def convert_series(
    name: str, values: pd.Series, options: ReadOptions, reference: Column | None
) -> TypedColumn | StringColumn:
    """Return a typed column for a numeric or temporal dtype, and otherwise strings to be parsed like a file's.

    A column whose kind is overridden by `options`, or differs from that of `reference`, is also returned as strings.
    """
    typed_column = _convert_native_dtype(name, values, TIME_UNIT if reference and reference.unit == TIME_UNIT else None)
    if typed_column is None:
        return StringColumn.from_series(name, values)
    typed_values, column = typed_column
    is_overridden = name in dict(options.kinds) or name in dict(options.orders)
    if is_overridden or (reference and reference.kind != column.kind):
        source = typed_values.map(format_time, "ignore") if column.unit == TIME_UNIT else values
        return StringColumn.from_series(name, source)
    return _mask_missing_values(typed_values, column, options, reference)


def _mask_missing_values(
    values: pd.Series, column: Column, options: ReadOptions, reference: Column | None
) -> TypedColumn:
    """Set placeholder dates and the codes in `options.missing` to missing. Codes are compared by value, not as text."""
    is_date = column.kind == ColumnKind.DATE

    def match_tokens(tokens: Iterable[str]) -> Array:
        strings = pa.array(list(tokens), pa.string())
        codes = parse_dates(strings, options.date_order).values if is_date else parse_numbers(strings, ".")
        return np.isin(values, codes)

    is_missing = match_tokens(options.missing) if options.missing else np.zeros(len(values), bool)
    if is_date:
        is_missing |= is_placeholder_date(values.to_numpy())
        is_missing |= match_tokens(reference.read_as_missing if reference else ())
        is_missing &= ~match_tokens(options.not_missing)
    format_value = format_date if is_date else format_exact_number
    counts = {format_value(value): int(count) for value, count in values[is_missing].value_counts().items()}
    return (values.mask(is_missing), replace(column, read_as_missing=counts)) if counts else (values, column)


def _convert_native_dtype(name: str, values: pd.Series, unit: str | None) -> TypedColumn | None:
    """Convert datetimes to naive UTC, timedeltas to seconds, and numbers to float64 with the unit of measure `unit`.

    Return None for any other dtype, and for integers that float64 cannot represent exactly.
    """
    if dtypes.is_datetime64_any_dtype(values):
        utc_dates = pd.to_datetime(values, utc=True).dt.tz_localize(None).astype("datetime64[us]")
        return utc_dates, Column(name, ColumnKind.DATE)
    if dtypes.is_timedelta64_dtype(values):
        return values.dt.total_seconds(), Column(name, ColumnKind.NUMBER, unit=TIME_UNIT)
    inferred_dtype = dtypes.infer_dtype(values)
    if inferred_dtype not in ("floating", "integer", "mixed-integer-float", "decimal"):
        return None
    is_float = inferred_dtype == "floating"
    if is_float and getattr(values.dtype, "itemsize", None) == np.dtype(np.float32).itemsize:
        # Widen through text, to get the value that a CSV export would have: 0.1, not 0.10000000149.
        values = pd.Series(pa.array(values).cast(pa.string()).cast(pa.float64()).to_numpy(zero_copy_only=False))
    floats = pd.Series(values.to_numpy("float64", na_value=np.nan))
    loses_digits = not is_float and floats.abs().max() >= FLOAT64_INTEGER_LIMIT
    return None if loses_digits else (floats, Column(name, ColumnKind.NUMBER, unit=unit))
