"""Extraction of the data rows from a file's string records, and the metadata that describes how it was read."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import dropwhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from diagnostics.config import limits
from diagnostics.config.settings import ReadOptions
from diagnostics.errors import InputError
from diagnostics.formatting import format_count, format_list
from diagnostics.metrics import Array
from diagnostics.reading.layout import (
    HeaderLayout,
    Row,
    count_footer_rows,
    count_nonempty_fields,
    deduplicate_column_names,
)
from diagnostics.reading.numbers import match_pattern
from diagnostics.reading.subtotals import drop_subtotal_rows, find_subtotal_rows

_TAIL_ROW_COUNT = 50  # searched for footers
LINE_BREAK_PATTERN = r"\r\n|\r|\n"
_MAX_ROWS_PER_UNNAMED_VALUE = 20  # a judgement: a sparser unnamed column is overflow from damaged rows
_MAX_PATTERN_SEPARATOR_COUNT = 500  # keeps the repetition count within RE2's limit of 1,000
_MIN_CONCLUSIVE_SEPARATOR_COUNT = 3  # a judgement: ordinary multiline text can have fewer separators in a line


@dataclass(frozen=True)
class ReadMetadata:
    """The format and layout that were detected or specified for a file as a whole."""

    format: str
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    sheets: tuple[str, ...] = ()
    header_row: int | None = None  # counted from 1; 0 means no header
    units_rows: int = 0
    footer_rows: int = 0
    total_row_indices: tuple[int, ...] = ()  # total rows that were dropped after type inference
    damaged_lines: tuple[int, ...] = ()  # line numbers of the skipped damaged rows
    encoding_note: str | None = None  # set if the encoding is uncertain; also in `notes`
    has_quoted_strings: bool = False
    decimal: str | None = None
    notes: tuple[str, ...] = ()

    def append_notes(self, *notes: str) -> ReadMetadata:
        """Return a copy with `notes` added."""
        return replace(self, notes=self.notes + notes)


@dataclass
class RawRecords:
    """Every record below the header as strings, including blank ones, so that record indices map to line numbers."""

    cells: pa.Table
    first_line: int  # the line number of the first record
    irregular_rows: dict[int, Row] = field(default_factory=dict)  # all fields of each record of another width
    irregular_line_counts: dict[int, int] = field(default_factory=dict)  # the lines that each such record spans
    line_count: int = 0  # from `first_line` to the end of the file
    is_multiline: bool = False  # whether any field contains a line break

    def get_line_ranges(self, record_indices: list[int]) -> list[range]:
        """Return the range of file line numbers that each of the records spans."""
        break_counts = np.zeros(len(self.cells), int)
        for column in self.cells.columns if self.is_multiline else []:
            break_counts += np.asarray(pc.count_substring_regex(column, LINE_BREAK_PATTERN))
        for index, line_count in self.irregular_line_counts.items():
            break_counts[index] = line_count - 1
        ends = self.first_line + (break_counts + 1).cumsum()
        starts = ends - break_counts - 1
        # An unclosed quotation mark also absorbs the file's final line break.
        ends[-1] = min(ends[-1], self.first_line + self.line_count)
        return [range(starts[index], ends[index]) for index in record_indices]


def extract_table(
    head_rows: list[Row], layout: HeaderLayout, records: RawRecords, metadata: ReadMetadata, options: ReadOptions
) -> tuple[pa.Table, ReadMetadata]:
    """Return the data rows of `records` with column names, and `metadata` with notes on what was dropped.

    Blank rows, footers, repeated headers, subtotals and empty unnamed columns are dropped. Damaged rows raise
    InputError unless `options.skip_damaged` is set. `head_rows` are the file's first rows, which `layout` indexes.
    """
    header = [] if layout.header_index is None else head_rows[layout.header_index]
    is_data = _match_nonblank_records(records)
    footer_indices = _find_footer_indices(records, is_data, options.footer_rows)
    is_data[footer_indices] = False
    repeated_header_indices = _find_repeated_headers(records.cells, header)
    is_data[repeated_header_indices] = False
    notes = _describe_layout(head_rows, layout, len(footer_indices), len(repeated_header_indices))
    separator = "\t" if metadata.separator == " " else metadata.separator
    if damaged_indices := _find_damaged_records(records, is_data, header, separator):
        line_ranges = records.get_line_ranges(damaged_indices)
        if not options.skip_damaged:
            raise InputError(
                f"Too many or too few fields on {_format_line_numbers([lines.start for lines in line_ranges])}. "
                "An extra separator or an unclosed quotation mark is the usual cause. "
                "Fix the file, or choose “Leave out damaged rows” (--skip-damaged).",
                option="skip_damaged",
            )
        # A record with an unclosed quotation mark spans the lines below it, which are dropped with it.
        damaged_lines = tuple(line for lines in line_ranges for line in lines)
        metadata = replace(metadata, damaged_lines=damaged_lines)
        damaged_rows = format_count(len(damaged_lines), "damaged row")
        notes.append(f"Left out {damaged_rows}: {_format_line_numbers(damaged_lines)}.")
        is_data[damaged_indices] = False
    if not is_data.any():
        raise InputError("The file has a header but no rows. Export it again with its data.")

    table = records.cells if is_data.all() else records.cells.filter(is_data)
    header = header + [""] * (table.num_columns - len(header))
    kept_indices = [index for index, column in enumerate(table.columns) if header[index] or _is_nonblank(column).any()]
    limits.COLUMN_COUNT.validate_amount(len(kept_indices), f"The table, with {len(kept_indices):,} columns,")
    metadata = replace(
        metadata,
        header_row=0 if layout.header_index is None else layout.header_index + 1,
        units_rows=layout.units_row_count,
        footer_rows=len(footer_indices),
    )
    names = [header[index] for index in kept_indices]
    table = table.select(kept_indices).rename_columns(deduplicate_column_names(names))
    if options.footer_rows is None and (is_subtotal := find_subtotal_rows(table)).any():
        table = drop_subtotal_rows(table, is_subtotal, [bool(name) for name in names])
        subtotal_rows = format_count(int(is_subtotal.sum()), "row")
        notes.append(f"Skipped {subtotal_rows} of subtotals (--footer-rows 0 keeps them).")
    return table, metadata.append_notes(*notes)


def _is_nonblank(column: pa.ChunkedArray) -> Array:
    """Return a mask of the strings that contain more than whitespace."""
    return np.asarray(pc.not_equal(pc.utf8_trim_whitespace(column), ""))


def _match_nonblank_records(records: RawRecords) -> Array:
    """Return a mask of the records with at least one non-blank field."""
    is_nonblank = np.zeros(len(records.cells), bool)
    for column in records.cells.columns:
        if not is_nonblank.all():
            blank_indices = np.flatnonzero(~is_nonblank)
            is_nonblank[blank_indices] = _is_nonblank(column.take(blank_indices))
    for index, row in records.irregular_rows.items():
        is_nonblank[index] = count_nonempty_fields(row) > 0
    return is_nonblank


def _find_footer_indices(records: RawRecords, is_nonblank: Array, footer_row_count: int | None) -> Array:
    """Return the indices of the last `footer_row_count` non-blank records. The count is detected if it is None."""
    nonblank_indices = np.flatnonzero(is_nonblank)
    if footer_row_count is None and len(nonblank_indices):
        end = nonblank_indices[-1] + 1
        columns = [column.to_pylist() for column in records.cells[max(0, end - _TAIL_ROW_COUNT) : end].columns]
        columns = list(dropwhile(lambda column: not "".join(column).strip(), columns))  # a sheet's left margin
        footer_row_count = count_footer_rows([[text.strip() for text in row] for row in zip(*columns, strict=True)])
    return nonblank_indices[max(0, len(nonblank_indices) - (footer_row_count or 0)) :]


def _find_repeated_headers(table: pa.Table, header: Row) -> Array:
    """Return the indices of the rows that equal `header`, as in concatenated files.

    A header of one field or only integers matches nothing, because a data row could equal it.
    """
    is_distinctive = len(header) > 1 and any(name and not name.isdecimal() for name in header)
    indices = np.arange(len(table) if is_distinctive else 0)
    for name, column in zip(header, table.columns, strict=False):
        indices = indices[np.asarray(pc.equal(pc.utf8_trim_whitespace(column.take(indices)), name))]
    return indices


def _find_damaged_records(records: RawRecords, is_data: Array, header: Row, separator: str | None) -> list[int]:
    """Return the indices of the data records whose fields cannot be assigned to columns with certainty.

    These have too many or too few fields, or an unclosed quotation mark. A workbook (no `separator`) has none.
    """
    if separator is None:
        return []
    columns = records.cells.columns
    column_count = max((index + 1 for index, name in enumerate(header) if name), default=len(columns))
    damaged_indices: set[int] = set()
    for column_index in range(column_count, len(columns)):
        is_filled = _is_nonblank(columns[column_index]) & is_data
        if column_index >= len(header) or is_filled.sum() <= is_data.sum() // _MAX_ROWS_PER_UNNAMED_VALUE:
            damaged_indices.update(np.flatnonzero(is_filled).tolist())
        else:
            column_count = column_index + 1  # a real column that only lacks a name
    if irregular_rows := {index: row for index, row in records.irregular_rows.items() if is_data[index]}:
        is_regular = is_data.copy()
        is_regular[list(irregular_rows)] = False
        last_column_has_blanks = not _is_nonblank(columns[column_count - 1])[is_regular].all()
        for index, row in irregular_rows.items():
            if not _differs_only_by_trailing_separators(row, column_count, len(columns), last_column_has_blanks):
                damaged_indices.add(index)
    if records.is_multiline:
        damaged_indices.update(np.flatnonzero(_match_unclosed_quotes(records.cells, separator) & is_data).tolist())
    return sorted(damaged_indices)


def _differs_only_by_trailing_separators(
    row: Row, column_count: int, regular_width: int, last_column_has_blanks: bool
) -> bool:
    """Return whether `row`, which does not have `regular_width` fields, still aligns with the `column_count` columns.

    If the last column has blanks, an extra blank field could be one of them, shifted by a misplaced separator.
    """
    if len(row) < column_count or count_nonempty_fields(row[column_count:]):
        return False
    if len(row) < regular_width:
        return bool(row[column_count - 1]) or last_column_has_blanks
    return not last_column_has_blanks


def _match_unclosed_quotes(table: pa.Table, separator: str) -> Array:
    """Return a mask of the records with a field that contains a whole table row, as after an unclosed quote."""
    escaped = f"\\x{ord(separator):02x}"
    separator_count = min(table.num_columns - 1, _MAX_PATTERN_SEPARATOR_COUNT)
    pattern = rf"[\r\n](?:[^\r\n{escaped}]*{escaped}){{{separator_count}}}"
    if separator_count < _MIN_CONCLUSIVE_SEPARATOR_COUNT:
        pattern += rf"[^\r\n{escaped}]*[\r\n]"
    return np.asarray(np.any([match_pattern(column, pattern) for column in table.columns], axis=0))


def _format_line_numbers(line_numbers: Sequence[int]) -> str:
    """Return a phrase such as "line 5" or "lines 5 and 15"."""
    return f"{'line' if len(line_numbers) == 1 else 'lines'} {format_list(line_numbers, 20)}"


def _describe_layout(
    head_rows: list[Row], layout: HeaderLayout, footer_row_count: int, repeated_header_count: int
) -> list[str]:
    """Return a note for each kind of row that was skipped, and one if the file has no header."""
    table_start = layout.first_data_index if layout.header_index is None else layout.header_index
    title_row_count = sum(count_nonempty_fields(row) > 0 for row in head_rows[:table_start])
    skipped_counts = {
        "above the table, as titles or notes (--header-row)": title_row_count,
        "under the header, as units or a second header (--units-rows)": layout.units_row_count,
        "at the foot, as totals or notes (--footer-rows)": footer_row_count,
        "repeating the header": repeated_header_count,
    }
    notes = [f"Skipped {format_count(count, 'row')} {reason}." for reason, count in skipped_counts.items() if count]
    if layout.header_index is None:
        notes.append("The file is read as having no header, so its columns are numbered (--header-row).")
    return notes
