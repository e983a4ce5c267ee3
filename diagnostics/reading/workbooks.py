"""Reading of an Excel sheet into a table of strings."""

import io
import re
import warnings
from collections import Counter
from datetime import timedelta
from typing import cast

import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum
lazy import openpyxl

from diagnostics.config import limits
from diagnostics.config.settings import ReadOptions
from diagnostics.errors import InputError
from diagnostics.formatting import format_names, quote_name
from diagnostics.reading.containers import ZIP_SIGNATURE, open_zip
from diagnostics.reading.layout import HEAD_ROW_COUNT, Row, detect_header_layout
from diagnostics.reading.numbers import format_unambiguous_float
from diagnostics.reading.records import RawRecords, ReadMetadata, extract_table
from diagnostics.reading.times import format_time
from diagnostics.reading.workbook_size import validate_workbook_size

WORKBOOK_SIGNATURES = (ZIP_SIGNATURE, b"\xd0\xcf\x11\xe0")
_MAX_HEADING_ROW_COUNT = 10  # a judgement: a horizontal merge further down is not a heading
_MIN_SHEET_SIZE_FRACTION = 0.25  # of the largest sheet; a judgement that skips cover sheets and notes


def read_workbook(content: bytes, options: ReadOptions) -> tuple[pa.Table, ReadMetadata]:
    """Read one sheet of a workbook into a table of strings, and return it with the sheet name and detected layout."""
    head_row_count = HEAD_ROW_COUNT + (options.header_row or 0)
    try:
        validate_workbook_size(content)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheet_names = tuple(workbook.sheet_names)
        sheet = workbook.get_sheet_by_name(_select_sheet_name(workbook, options.sheet), load_merged_cells=True)
        percent_columns, formula_columns = _find_percent_and_formula_columns(content, sheet.name, head_row_count)
    except InputError, MemoryError:
        raise
    except Exception as error:  # each parser raises its own exception types for a damaged file
        raise InputError(
            "This file is not a readable Excel workbook. If it has a password, remove that; otherwise save it again "
            "as .xlsx or CSV."
        ) from error
    limits.COLUMN_COUNT.validate_amount(sheet.width, "The sheet")
    rows = _read_sheet_rows(sheet, percent_columns)
    head_rows = rows[:head_row_count]
    layout = detect_header_layout(head_rows, options)
    data_rows, width = rows[layout.first_data_index :], len(rows[0])
    columns = {str(index): pa.array([row[index] for row in data_rows], pa.string()) for index in range(width)}
    metadata = ReadMetadata("workbook", sheet=sheet.name, sheets=sheet_names)
    if len(sheet_names) > 1:
        metadata = metadata.append_notes(
            f"Read the sheet {quote_name(sheet.name)}, one of {format_names(sheet_names)} (--sheet)."
        )
    header = head_rows[layout.header_index or 0]
    uncached_names = [
        header[index] for index in formula_columns if index < width and not any(row[index] for row in data_rows)
    ]
    if uncached_names:
        metadata = metadata.append_notes(
            f"The formulas in {format_names(uncached_names)} were saved with no results, so those "
            "cells are blank. Open the workbook in a spreadsheet and save it again."
        )
    records = RawRecords(pa.table(columns), layout.first_data_index + 1)
    return extract_table(head_rows, layout, records, metadata, options)


def _find_percent_and_formula_columns(content: bytes, sheet_name: str, row_count: int) -> tuple[set[int], list[int]]:
    """Return the indices of the columns that are mostly formatted as percentages, and of those that have formulas.

    calamine exposes neither, so openpyxl reads the first `row_count` rows. Both are empty except for .xlsx files.
    """
    if not content.startswith(ZIP_SIGNATURE) or "xl/styles.xml" not in open_zip(content).namelist():
        return set(), []
    with warnings.catch_warnings(action="ignore"):  # openpyxl warns about features that it would drop on saving
        sheet = openpyxl.load_workbook(io.BytesIO(content), read_only=True)[sheet_name]
        sheet.reset_dimensions()
        cells = [cell for row in sheet.iter_rows(max_row=row_count) for cell in row if cell.value is not None]
    percent_votes: Counter[int] = Counter()
    for cell in cells:
        if cell.data_type in ("n", "f"):
            format_without_literals = re.sub(r'"[^"]*"|[\\_].', "", cell.number_format)
            percent_votes[cell.column - 1] += 1 if "%" in format_without_literals else -1
    return set(+percent_votes), sorted({cell.column - 1 for cell in cells if cell.data_type == "f"})


def _read_sheet_rows(sheet: CalamineSheet, percent_columns: set[int]) -> list[Row]:
    """Return the rows of `sheet` as strings, with each vertically merged cell repeated in all of its rows.

    A horizontally merged cell is a heading, and stays in its first column.
    """
    cell_rows = sheet.to_python(skip_empty_area=False)
    rows = [[_format_cell(cell, index in percent_columns) for index, cell in enumerate(row)] for row in cell_rows]
    merged_ranges = sheet.merged_cell_ranges or []
    heading_indices = {
        top for (top, left), (bottom, right) in merged_ranges if right > left and top == bottom < _MAX_HEADING_ROW_COUNT
    }
    for (top, left), (bottom, _) in merged_ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
        if top in heading_indices:  # a column name next to a heading belongs only in the header row below
            for row in rows[top:bottom]:
                row[left : left + 1] = [""]
    return rows


def _format_cell(cell: object, is_percentage: bool) -> str:
    """Convert a cell's value to a string. If `is_percentage`, the number 0.089 becomes "8.9%"."""
    if is_percentage and type(cell) in (int, float):
        percentage = float(f"{100 * cast(float, cell):.15g}")  # a spreadsheet keeps 15 significant digits
        return f"{format_unambiguous_float(percentage)}%"
    if isinstance(cell, timedelta):
        return format_time(cell.total_seconds())
    return format_unambiguous_float(cell) if isinstance(cell, float) else str(cell).strip()


def _select_sheet_name(workbook: CalamineWorkbook, requested_name: str | None) -> str:
    """Validate and return `requested_name`, or else the first visible sheet not much smaller than the largest."""
    if requested_name is None:
        visible_names = [
            metadata.name
            for metadata in workbook.sheets_metadata
            if metadata.typ == SheetTypeEnum.WorkSheet and metadata.visible == SheetVisibleEnum.Visible
        ]
        names = visible_names or workbook.sheet_names
        sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        sizes = {sheet.name: sheet.height * sheet.width for sheet in sheets}
        return next(name for name, size in sizes.items() if size >= _MIN_SHEET_SIZE_FRACTION * max(sizes.values()))
    if requested_name not in workbook.sheet_names:
        raise InputError(
            f"There is no sheet {quote_name(requested_name)}. The sheets are {format_names(workbook.sheet_names, 20)}.",
            "sheet",
        )
    return requested_name
