"""Parse a second file (a test file, or new rows to score) consistently with the first."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from diagnostics.config.column_kinds import ColumnKind
from diagnostics.config.settings import ReadOptions
from diagnostics.data.encoding import format_value
from diagnostics.data.row_selection import get_label_keys
from diagnostics.errors import InputError
from diagnostics.formatting import quote_name
from diagnostics.reading.columns import Column
from diagnostics.reading.labels import normalize_labels
from diagnostics.reading.raw_frame import attach_raw_frame
from diagnostics.reading.table import Table, TestFile, list_column_notes, parse_table, read_unparsed_frame
from diagnostics.reading.times import TIME_UNIT

_VALUE_OPTIONS = ("missing", "not_missing", "keep_case", "skip_damaged")
_LAYOUT_OPTIONS = ("separator", "sheet", "header_row", "units_rows")
MIN_PERCENT_MEAN = 2  # a judgement: above this mean in %, a file with no value above 1 holds fractions


@dataclass(frozen=True, eq=False)
class NewRows:
    """Unparsed rows. They are parsed when they are scored, since the audit's columns can change before then."""

    source: bytes | pd.DataFrame
    name: str
    options: ReadOptions = field(default_factory=ReadOptions)


def read_with_reference(reference: Table, new_rows: NewRows, columns: Collection[str]) -> Table:
    """Parse `new_rows`, giving those of `columns` that it has the kinds and category labels of `reference`."""
    schema = replace(reference, columns=tuple(reference.get_column(name) for name in columns))
    options = _inherit_unset_options(reference.options, new_rows.options, _VALUE_OPTIONS)
    if isinstance(new_rows.source, bytes):
        options = _select_layout_options(new_rows.source, options, schema)
    table = parse_table(new_rows.source, new_rows.name, options, schema)
    if reference.raw_frame is not None:
        table = attach_raw_frame(table, new_rows.source, schema)
    frame = table.frame.copy(deep=False)
    for column in table.columns:
        if column.name not in columns:
            continue
        if column.ambiguity_note and (column.is_ambiguity_significant or column.kind == ColumnKind.DATE):
            raise InputError(column.ambiguity_note, column.ambiguity_option)
        if column.kind in (ColumnKind.CATEGORY, ColumnKind.TEXT):
            frame[column.name] = _align_categories(reference, column.name, frame[column.name])
    return _align_raw_booleans(reference, replace(table, frame=frame))


def _align_raw_booleans(reference: Table, table: Table) -> Table:
    """Rewrite the raw boolean columns of `table` as `reference` writes them (True for "t"), for a user's estimator."""
    if reference.raw_frame is None or table.raw_frame is None:
        return table
    raw_frame = table.raw_frame.copy(deep=False)
    for name in table.column_names:
        if name not in reference.column_names or reference.get_column(name).distinct != 2:
            continue
        reference_labels, labels = reference.raw_frame[name].dropna().unique(), raw_frame[name].dropna().unique()
        reference_keys = get_label_keys(map(format_value, reference_labels.tolist()))
        reference_label_by_key = dict(zip(reference_keys, reference_labels.tolist(), strict=True))
        keys = get_label_keys(map(format_value, labels.tolist()))
        is_boolean = reference_label_by_key.keys() == {"0", "1"} and set(keys) <= {"0", "1"}
        if is_boolean and not set(labels) <= set(reference_labels):
            replacements = dict(zip(labels, map(reference_label_by_key.get, keys), strict=True))
            raw_frame[name] = raw_frame[name].map(replacements)
    return replace(table, raw_frame=raw_frame)


def read_original_rows(reference: Table, new_rows: NewRows, table: Table) -> pd.DataFrame:
    """Return the unparsed values of `new_rows`, row for row with `table`, its result from `read_with_reference`."""
    frame = (
        new_rows.source
        if isinstance(new_rows.source, pd.DataFrame)
        else read_unparsed_frame(new_rows.source, table.options, reference)
    )
    return frame.iloc[np.delete(np.arange(len(frame)), list(table.reading.total_row_indices))].rename(columns=str)


def inherit_read_options(reference: ReadOptions, options: ReadOptions) -> ReadOptions:
    """Return `options`, with every unset field copied from `reference`."""
    return _inherit_unset_options(reference, options, tuple(vars(options)))


def _inherit_unset_options(reference: ReadOptions, options: ReadOptions, field_names: tuple[str, ...]) -> ReadOptions:
    """Return `options`, with each of `field_names` that is unset (None, empty or False) copied from `reference`."""
    unset = [name for name in field_names if getattr(options, name) in (None, ()) or getattr(options, name) is False]
    return replace(options, **{name: getattr(reference, name) for name in unset})


def _select_layout_options(content: bytes, options: ReadOptions, reference: Table) -> ReadOptions:
    """Return `options` with the layout options of `reference`, if those find most of its columns in `content`.

    Otherwise return `options` unchanged.
    """
    inherited = _inherit_unset_options(reference.options, options, _LAYOUT_OPTIONS)
    if inherited == options:
        return options
    try:
        parsed_names = {name.casefold() for name in read_unparsed_frame(content, inherited, reference).columns}
    except InputError:
        return options
    shared_names = parsed_names & {name.casefold() for name in reference.column_names}
    return inherited if 2 * len(shared_names) > len(reference.column_names) else options


def describe_unit_mismatch(reference: Column, current: Column) -> str | None:
    """Return a phrase that describes how the unit of `current` differs from that of `reference`, or None."""
    lacks_percent_sign = reference.unit == "%" and current.distinct and not current.unit
    if lacks_percent_sign and float(current.max or 0) <= 1 and (reference.mean or 0) > MIN_PERCENT_MEAN:
        return "as fractions, and the model learned it in %"
    units = [(column.unit or "").lower() for column in (reference, current)]
    if current.distinct and units[0] != units[1] and (all(units) or TIME_UNIT in units):
        reference_text, current_text = (
            {"": "as plain numbers", TIME_UNIT: "as times"}.get(unit, f"in {unit}") for unit in units
        )
        return f"{current_text}, and the model learned it {reference_text}"
    return None


def validate_matching_units(
    reference: Table, current: Table, columns: Collection[str], rows_label: str = "new rows"
) -> None:
    """Raise InputError if one of `columns` has another unit of measure in `current` than in `reference`."""
    for name in columns:
        if difference := describe_unit_mismatch(reference.get_column(name), current.get_column(name)):
            raise InputError(f"The {rows_label} give {quote_name(name)} {difference}. Convert them.")


def _align_categories(reference: Table, name: str, values: pd.Series) -> pd.Series:
    """Recode `values` to the categories of the column `name` in `reference`, followed by any new categories.

    Labels are matched in normalized form, and failing that by `get_label_keys`, so that "01" matches "1".
    """
    reference_labels, labels = reference.frame[name].cat.categories, values.cat.categories
    keep_case = name in reference.options.keep_case
    reference_normalized = pd.Index(normalize_labels(reference_labels, keep_case))
    normalized = pd.Index(normalize_labels(labels, keep_case))
    indices = reference_normalized.get_indexer(normalized)
    reference_keys = pd.Index(get_label_keys(reference_normalized, keep_case))
    if reference_keys.is_unique:
        indices = np.where(indices < 0, reference_keys.get_indexer(get_label_keys(normalized, keep_case)), indices)
    is_new = indices < 0
    indices[is_new] = len(reference_labels) + np.arange(is_new.sum())
    codes = np.append(indices, -1)[values.cat.codes]
    return pd.Series(pd.Categorical.from_codes(codes, reference_labels.append(labels[is_new])), values.index)


def attach_test_file(table: Table, file: NewRows | None) -> Table:
    """Return `table` with the rows of `file` appended as its test file, replacing any other. None removes it."""
    if table.test_file:
        primary_rows = slice(table.primary_row_count)
        utc_offsets = None if table.utc_offsets is None else table.utc_offsets[primary_rows]
        table = replace(table, frame=table.frame[primary_rows], test_file=None, utc_offsets=utc_offsets)
    if file is None:
        return table
    try:
        test_table = read_with_reference(table, file, table.column_names)
    except InputError as error:
        raise InputError(f"The test file {quote_name(file.name)}: {error}", error.option) from error
    shared_columns = [name for name in table.column_names if name in test_table.column_names]
    validate_matching_units(table, test_table, shared_columns, "test rows")
    notes = [
        *test_table.reading.notes,
        *(note for name in shared_columns for note in list_column_notes(test_table.get_column(name))),
    ]
    missing_columns = tuple(name for name in table.column_names if name not in shared_columns)
    metadata = TestFile(
        file.name, test_table.sha256, len(test_table.frame), missing_columns, tuple(notes), test_table.raw_frame
    )
    frame = pd.DataFrame(
        {name: _concatenate_column(table.frame[name], test_table.frame, name) for name in table.column_names}
    )
    return replace(table, frame=frame, test_file=metadata, utc_offsets=_concatenate_utc_offsets(table, test_table))


def _concatenate_utc_offsets(table: Table, test_table: Table) -> pd.DataFrame | None:
    """Return the UTC offsets of the rows of `table` and then of `test_table`, for the columns of `table`."""
    parts = [
        pd.DataFrame(part.utc_offsets, index=part.frame.index).filter(table.column_names)
        for part in (table, test_table)
    ]
    offsets = pd.concat(parts, ignore_index=True).fillna(0).astype("int32")
    return offsets if len(offsets.columns) else None


def _concatenate_column(values: pd.Series, test_frame: pd.DataFrame, name: str) -> pd.Series:
    """Append the column `name` of `test_frame` to `values`, or missing values if `test_frame` lacks that column."""
    if name not in test_frame:
        return values.reindex(range(len(values) + len(test_frame)))
    if values.dtype == "category":
        values = values.cat.set_categories(test_frame[name].cat.categories)
    return pd.concat([values, test_frame[name]], ignore_index=True)
