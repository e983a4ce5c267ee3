"""Prepare rows that are scored after the audit, and compare their values with the training rows."""

import pandas as pd

from diagnostics.config.column_kinds import COLUMN_KIND_LABELS
from diagnostics.config.settings import Settings
from diagnostics.data.dataset import Dataset, InputRows
from diagnostics.data.encoding import MISSING_LABEL
from diagnostics.data.planning import apply_model_clock
from diagnostics.data.second_file import NewRows, read_with_reference, validate_matching_units
from diagnostics.data.sentinels import mask_sentinels
from diagnostics.errors import InputError
from diagnostics.formatting import format_names, quote_name
from diagnostics.reading.table import Table


def build_new_input_rows(table: Table, settings: Settings) -> InputRows:
    """Return the rows of `table`, a second file, as model input with the sentinels masked."""
    typed = apply_model_clock(mask_sentinels(table.frame, settings), table, settings)
    return InputRows(typed, table.raw_frame, is_from_second_file=True)


def count_unfamiliar_values(
    dataset: Dataset, table: Table, frame: pd.DataFrame, columns: list[str], time_column: str | None
) -> pd.DataFrame:
    """Count the unseen categories and the out-of-range, unparsed and missing values in each of `columns`.

    `table` holds the new rows, and `frame` is its typed frame. The result has one row for each column. The values
    of `time_column` are never out of range, since new rows are expected to be later.
    """
    records = []
    for name in columns:
        values = frame[name]
        unseen_count = int(is_unseen_category(dataset, name, values).sum())
        outside_count = 0 if name == time_column else int(is_outside_training_range(dataset, name, values).sum())
        records.append(
            (name, unseen_count, outside_count, table.get_column(name).unparsed_count, int(values.isna().sum()))
        )
    return pd.DataFrame(records, columns=["column", "unseen", "outside", "unreadable", "missing"])


def is_unseen_category(dataset: Dataset, name: str, values: pd.Series) -> pd.Series:
    """Return a mask of the `values` that no training row has in the column `name`; all False unless categorical."""
    train_values = dataset.train[name]
    if train_values.dtype != "category":
        return pd.Series(False, values.index)
    return values.notna() & ~values.isin(train_values.dropna().unique())


def is_outside_training_range(dataset: Dataset, name: str, values: pd.Series) -> pd.Series:
    """Return a mask of the `values` outside the training range of the column `name`; all False if categorical."""
    train_values = dataset.train[name]
    if train_values.dtype == "category":
        return pd.Series(False, values.index)
    return (values < train_values.min()) | (values > train_values.max())


def parse_user_value(dataset: Dataset, settings: Settings, name: str, text: str) -> pd.Series:
    """Parse `text` as a value of the column `name`, and return it as a Series of length 1.

    Raise InputError if the value has the wrong kind or unit, or is a category that no training row has.
    """
    new_row = NewRows(pd.DataFrame({name: ["" if text == MISSING_LABEL else text]}), name)
    try:
        table = read_with_reference(dataset.table, new_row, [name])
    except InputError as error:
        if error.option in ("decimal", "date_order"):
            raise InputError(str(error)) from error
        kind_label = COLUMN_KIND_LABELS[dataset.table.get_column(name).kind]
        raise InputError(
            f"{quote_name(text)} is not a {kind_label}, as {quote_name(name)} needs. Enter a {kind_label}."
        ) from error
    if table.columns[0].unit:
        validate_matching_units(dataset.table, table, [name])
    values = apply_model_clock(table.frame, table, settings)[name]
    if is_unseen_category(dataset, name, values).any():
        categories = dataset.train[name].cat.remove_unused_categories().cat.categories
        raise InputError(
            f"The model has never seen {quote_name(text)} in {quote_name(name)}. "
            f"Use one of the training categories: {format_names(categories)}."
        )
    return values


def to_raw_value(dataset: Dataset, name: str, typed_value: pd.Series, text: str) -> pd.Series:
    """Convert `typed_value`, parsed from `text`, to the raw form that a user's estimator takes in the column `name`.

    Use the raw value of a training row with the same typed value, if there is one. Both Series have length 1.
    """
    train_values, value = dataset.train[name], typed_value.iloc[0]
    is_match = train_values.isna() if pd.isna(value) else train_values == value
    raw_rows = dataset.table.get_raw_rows(train_values.index[is_match][:1])
    assert raw_rows is not None
    if len(raw_rows):
        return raw_rows[name]
    raw_dtype = raw_rows[name].dtype
    if raw_dtype.kind in "ifM":
        return typed_value
    return pd.Series([None if pd.isna(value) else text], dtype=raw_dtype)
