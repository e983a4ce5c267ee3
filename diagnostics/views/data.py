"""Views of how a file was parsed, and of the dataset that the audit derives from it."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from diagnostics.config.column_kinds import COLUMN_KIND_LABELS
from diagnostics.config.settings import DECIMAL_MARKS, SEPARATORS, Settings
from diagnostics.data.column_roles import EXCLUSION_REASON_LABELS, ExclusionReason
from diagnostics.data.encoding import format_value
from diagnostics.data.sentinels import mask_sentinels
from diagnostics.formatting import (
    format_count,
    format_exact_number,
    format_list,
    format_names,
    format_number,
    format_percent,
    format_short_names,
    quote_name,
)
from diagnostics.reading.columns import Column, profile_column
from diagnostics.reading.table import Table, list_column_notes
from diagnostics.reading.times import TIME_UNIT, format_time
from diagnostics.views.view import DisplayTable, View, build_display_table, filter_messages
lazy from diagnostics.data.dataset import Dataset  # imports scikit-learn, which `inspect` does not need

_PREVIEW_ROW_COUNT = 20


def describe_read_options(table: Table) -> dict[str, str]:
    """Return the encoding, sheet, separator, header row and decimal mark used to read `table`, where they apply."""
    metadata = table.reading
    separator_names = {character: name for name, character in SEPARATORS.items()}
    decimal_mark_names = {character: name for name, character in DECIMAL_MARKS.items()}
    options = {
        "encoding": metadata.encoding,
        "sheet": metadata.sheet,
        "separator": metadata.separator and separator_names.get(metadata.separator, repr(metadata.separator)),
        "header row": None if metadata.header_row is None else str(metadata.header_row or "none"),
        "decimal mark": decimal_mark_names.get(metadata.decimal or ""),
    }
    return {name: value for name, value in options.items() if value}


def _format_range_bound(value: float | str | None, unit: str | None) -> str:
    """Format a column's minimum or maximum: as a time, an exact integer, 6 significant digits or text."""
    if unit == TIME_UNIT and value is not None:
        return format_time(float(value))
    if isinstance(value, float):
        return format_exact_number(float(f"{value:.15g}")) if value % 1 == 0 else f"{value:.6g}"
    return "" if value is None else str(value)


def _format_column_mean(column: Column) -> str:
    """Format a column's mean with no thousands separator, to match its minimum and maximum and to suit years."""
    if column.unit == TIME_UNIT and column.mean is not None:
        return format_time(round(column.mean))
    return "" if column.mean is None else format_number(column.mean).replace(",", "")


def _format_parsing_remarks(column: Column) -> str:
    """Summarize how a column was parsed: missing-value tokens, merged labels, infinities, date order and unit."""
    remarks = [
        f"{quote_name(token)} ×{count:,} as missing" for token, count in list(column.read_as_missing.items())[:5]
    ]
    remarks += [
        f"{format_names(variants, 3)} merged into {quote_name(label)}"
        for label, variants in list(column.merged.items())[:3]
    ]
    remarks += [f"{quote_name(token)} ×{count:,} as a number" for token, count in list(column.bounds.items())[:3]]
    remarks += filter_messages(
        column.infinite_count > 0 and f"{column.infinite_count:,} infinite",
        not column.is_ambiguity_significant and column.date_order and f"read {column.date_order}",
        column.unit and ("times" if column.unit == TIME_UNIT else f"in {column.unit}"),
        column.is_ordered and "in the order given",
    )
    return "; ".join(remarks)


def _apply_sentinels(table: Table, settings: Settings) -> Table:
    """Return the primary rows of `table` with sentinel values set to missing, and those columns profiled again."""
    primary_rows = table.frame.iloc[: table.primary_row_count]
    columns = {column.name: column for column in table.columns}
    frame = mask_sentinels(primary_rows, settings)
    for name, sentinel in settings.sentinels:
        sentinel_count = int((primary_rows[name] == sentinel).sum())
        missing_counts = columns[name].read_as_missing | {format_exact_number(sentinel): sentinel_count}
        reset_column = replace(columns[name], read_as_missing=missing_counts, min=None, max=None, mean=None)
        columns[name] = profile_column(frame[name], reset_column)
    return replace(table, frame=frame, columns=tuple(columns.values()))


def build_column_profile_table(
    table: Table, exclusion_reasons: dict[str, ExclusionReason] | None = None, include_values: bool = True
) -> DisplayTable:
    """Build a table with one row of statistics per column. If `include_values` is False, it reveals no data value."""
    profile = pd.DataFrame([asdict(column) for column in table.columns])
    profile["kind"] = [COLUMN_KIND_LABELS[column.kind] for column in table.columns]
    profile["min"] = [_format_range_bound(column.min, column.unit) for column in table.columns]
    profile["max"] = [_format_range_bound(column.max, column.unit) for column in table.columns]
    profile["mean"] = list(map(_format_column_mean, table.columns))
    profile["remarks"] = list(map(_format_parsing_remarks, table.columns))
    headings = {"name": "Column", "kind": "Kind", "missing": "Missing", "distinct": "Distinct"}
    if exclusion_reasons is not None:
        profile["left_out"] = [
            EXCLUSION_REASON_LABELS[exclusion_reasons[name]] if name in exclusion_reasons else ""
            for name in table.column_names
        ]
        headings["left_out"] = "Left out as"
    if include_values:
        headings |= {"min": "Lowest", "max": "Highest", "mean": "Mean", "remarks": "Remarks"}
    return build_display_table("Columns", profile, headings)


def build_table_preview(title: str, table: Table) -> DisplayTable:
    """Return the first rows of `table` as text, with time-of-day and duration columns formatted as times."""
    time_columns = {
        column.name: table.frame[column.name].head(_PREVIEW_ROW_COUNT).map(format_time, "ignore")
        for column in table.columns
        if column.unit == TIME_UNIT
    }
    return build_frame_preview(
        title, table.frame.head(min(_PREVIEW_ROW_COUNT, table.primary_row_count)).assign(**time_columns)
    )


def build_frame_preview(title: str, frame: pd.DataFrame) -> DisplayTable:
    """Return the first rows of `frame` as text, so that no digit is rounded and missing values are visible."""
    return DisplayTable(title, frame.head(_PREVIEW_ROW_COUNT).astype(object).map(format_value).reset_index(drop=True))


def build_table_view(table: Table) -> View:
    """Build the view of a parsed file: its shape, column profiles and read options."""
    read_options = "; ".join(f"{name} {value}" for name, value in describe_read_options(table).items())
    shape = f"{format_count(table.primary_row_count, 'row')} and {format_count(len(table.columns), 'column')}"
    return View(
        title="Data",
        headline=f"{table.name} has {shape}.",
        tables=(build_column_profile_table(table),),
        notes=(
            *([f"Read with {read_options}."] if read_options else []),
            *table.reading.notes,
            *(note for column in table.columns for note in list_column_notes(column)),
        ),
    )


def build_dataset_view(dataset: Dataset, settings: Settings, include_values: bool = True) -> View:
    """Build the view of the prediction task, the train/test split and the column profiles."""
    target = settings.target
    if dataset.classes:
        class_fractions = np.bincount(dataset.matrix.y) / len(dataset.matrix.y)
        task_text = f"which of {len(class_fractions)} classes {quote_name(target)} is"
        if len(class_fractions) == 2:
            prevalence = format_percent(class_fractions[1])
            task_text = f"whether {quote_name(target)} is {quote_name(dataset.classes[1])} ({prevalence} of rows)"
    else:
        task_text = f"the number {quote_name(target)}"
    rows_text, columns_text = format_count(len(dataset.train), "row"), format_count(len(dataset.features), "column")
    opening = f"Predict {task_text} from {columns_text}"
    split_clauses = [f"{rows_text} train in {len(dataset.matrix.folds)} folds"]
    if dataset.estimator:
        opening = f"Predict {task_text} with your model, {dataset.estimator.name}"
    elif dataset.score_columns:
        opening = f"Audit how well {format_short_names(dataset.score_columns.columns, 3)} can predict {task_text}"
        split_clauses = [f"{rows_text} are judged"]
    if len(dataset.test):
        split_clauses.append(f"{len(dataset.test):,} are set aside as the test set")
    return View(
        title="Data",
        headline=f"{opening}: {format_list(split_clauses)}.",
        tables=(
            build_column_profile_table(
                _apply_sentinels(dataset.table, settings), dataset.excluded_columns, include_values
            ),
        ),
        notes=dataset.notes,
    )
