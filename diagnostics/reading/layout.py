"""Detection of the rows around a file's data: titles, header, units rows, totals and footnotes."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import pyarrow as pa

from diagnostics.config.settings import ReadOptions
from diagnostics.errors import InputError
from diagnostics.reading.dates import is_date_like
from diagnostics.reading.numbers import NUMERIC_MISSING_TOKENS, is_number_like, is_year
from diagnostics.reading.times import is_time_like

Row = list[str]
HEAD_ROW_COUNT = 200
_TOTAL_LABEL = re.compile(
    r"(?i)((grand |sub-? ?)?total(s|e|es)?|grand count|sum|summe|gesamt|average|mean|итого|合[计計])\W*(\(.*\))?"
)
_AVERAGE_LABEL = re.compile(r"(?i)average|mean")
QUERY_FOOTER_PATTERN = r"\(?\d+ rows?\b( affected| selected| returned|\))|Completion time:"
_NOTE_PREFIX = re.compile(rf"(?i){QUERY_FOOTER_PATTERN}|[#*©]|(sources?|notes?|exported|generated|printed|report)\b")
# The thresholds below are judgements.
_MAX_HEADER_CANDIDATE_COUNT = 30  # non-blank rows; any later row is assumed to be data
_MAX_UNITS_ROW_COUNT = 3
_MIN_VALUES_PER_TEXT_FIELD = 3  # a numeric column has more than this many values for each text field
_MIN_ROWS_PER_CATEGORY = 3  # a categorical column repeats each label this often, on average
_MIN_HEADER_FILL_FRACTION = 0.75  # of a data row's non-empty field count
_MAX_TITLE_FIELD_COUNT = 2  # a title, or a key and its value, fills only the leftmost fields
_MIN_PROGRESSION_LENGTH = 4  # a shorter row of data can be evenly spaced by chance
_MIN_ROWS_PER_TOTAL = 3  # a label such as "Total" that recurs more often is a category


@dataclass(frozen=True)
class HeaderLayout:
    """The position of the header and the data among a file's rows. Indices start at 0."""

    header_index: int | None
    units_row_count: int
    first_data_index: int


def count_nonempty_fields(row: Row) -> int:
    return sum(map(bool, row))


def _list_nonblank_indices(rows: list[Row]) -> list[int]:
    return [index for index, row in enumerate(rows) if count_nonempty_fields(row)]


def detect_header_layout(rows: list[Row], options: ReadOptions) -> HeaderLayout:
    """Locate the header, the units rows and the first data row in a file's first `rows`, unless `options` set them."""
    nonblank_indices = _list_nonblank_indices(rows)
    if not nonblank_indices:
        raise InputError("The file is empty. Choose a file that contains a table.")
    detector = _HeaderDetector(rows)
    if options.header_row == 0:
        return HeaderLayout(None, 0, detector.first_wide_index)
    if options.header_row is not None and options.header_row > len(rows):
        raise InputError(f"header_row={options.header_row} is past the last row. Choose an earlier row (--header-row).")
    header_index = options.header_row - 1 if options.header_row else detector.find_header_index()
    if header_index is None:
        return HeaderLayout(None, 0, detector.first_wide_index)
    indices_below = [index for index in nonblank_indices if index > header_index]
    units_row_count = options.units_rows
    if units_row_count is None:
        units_row_count = len(list(takewhile(detector.is_units_row, indices_below[:-1][:_MAX_UNITS_ROW_COUNT])))
    units_row_count = min(units_row_count, len(indices_below))
    last_skipped_index = indices_below[units_row_count - 1] if units_row_count else header_index
    return HeaderLayout(header_index, units_row_count, last_skipped_index + 1)


class _HeaderDetector:
    """Classifies a file's first rows by comparing them with the column types that the later rows show.

    A field is a value (a number, time or date), text, or missing. A numeric column is one of mostly values.
    `fields`, `is_value` and `is_text` have shape (rows, columns); `is_numeric` and `is_categorical`, (columns,).
    """

    def __init__(self, rows: list[Row]) -> None:
        nonblank_indices = _list_nonblank_indices(rows)
        data_indices = nonblank_indices[min(len(nonblank_indices) // 2, _MAX_HEADER_CANDIDATE_COUNT) :]
        self.rows = rows
        self.filled_counts = np.array([count_nonempty_fields(row) for row in rows])
        self.median_filled_count = float(np.median(self.filled_counts[data_indices]))
        self.first_wide_index = next(
            index for index in nonblank_indices if self.filled_counts[index] > self.median_filled_count / 2
        )
        table_indices = [index for index in nonblank_indices if index >= self.first_wide_index]
        self.candidate_indices = table_indices[:_MAX_HEADER_CANDIDATE_COUNT]

        width = max(map(len, rows))
        self.fields = np.array([row + [""] * (width - len(row)) for row in rows], dtype=object)
        strings = pa.array(self.fields.ravel(), pa.string())
        is_number = (is_number_like(strings) | is_time_like(strings)).reshape(self.fields.shape)
        is_date = is_date_like(strings).reshape(self.fields.shape)
        # A date above a column of numbers, such as 2024-01, is that column's name.
        is_date_column = is_date[data_indices].sum(axis=0) >= is_number[data_indices].sum(axis=0)
        self.is_value = is_number | (is_date & is_date_column)
        is_missing = np.vectorize(lambda field: field.lower() in NUMERIC_MISSING_TOKENS)(self.fields)
        self.is_text = ~self.is_value & ~is_missing
        value_counts, text_counts = self.is_value[data_indices].sum(axis=0), self.is_text[data_indices].sum(axis=0)
        self.is_numeric = value_counts > _MIN_VALUES_PER_TEXT_FIELD * text_counts
        self.column_counters: list[Counter[str]] = [Counter(column) for column in self.fields.T]
        distinct_counts = np.array([len(counter) for counter in self.column_counters])
        self.is_categorical = ~self.is_numeric & (distinct_counts <= len(nonblank_indices) / _MIN_ROWS_PER_CATEGORY)

    def _match_recurring_fields(self, row_index: int) -> np.ndarray:
        """Return a mask of the row's fields that recur in their column. Exact duplicates of the row do not count."""
        duplicate_count = self.rows.count(self.rows[row_index])
        pairs = zip(self.column_counters, self.fields[row_index], strict=True)
        return np.array([counter[field] > duplicate_count for counter, field in pairs])

    def _has_duplicate_fields(self, row_index: int) -> bool:
        """Return whether a non-empty string occurs twice in the row."""
        return bool(len(set(self.rows[row_index]) - {""}) < self.filled_counts[row_index])

    def is_label_row(self, row_index: int) -> bool:
        """Return whether the row has text but no values in the numeric columns, and no recurring text in the others."""
        if (self.is_value[row_index] & self.is_numeric).any():
            return False
        is_text = self.is_text[row_index]
        has_recurring_text = (is_text & ~self.is_numeric & self._match_recurring_fields(row_index)).any()
        return bool((is_text & self.is_numeric).any() and not has_recurring_text)

    def is_units_row(self, row_index: int) -> bool:
        """Return whether a row below the header contains units, dashes or a second header, rather than data.

        A full row with text in only one numeric column is data, as is a row with a censored value such as <0.5.
        """
        row = self.rows[row_index]
        if len(row) > 1 and not "".join(row).strip("-–—=+"):
            return True
        non_numbers = self.fields[row_index][self.is_text[row_index] & self.is_numeric]
        is_full = count_nonempty_fields(row) >= self.median_filled_count
        has_one_invalid_value = is_full and len(non_numbers) == 1 and not re.match(r"[(\[]", non_numbers[0])
        has_censored_value = any(re.match(r"[<>≤≥~]", field) for field in non_numbers)
        if has_one_invalid_value or has_censored_value:
            return False
        return self.is_label_row(row_index) or self._is_second_header(row_index)

    def _is_second_header(self, row_index: int) -> bool:
        """Return whether the row has no values and mostly text that never recurs below it, as survey tools export."""
        recurs_below = (self.fields[row_index + 1 :] == self.fields[row_index]).any(axis=0)
        is_unique_text = self.is_text[row_index] & ~recurs_below
        recurring_count = (self.is_text[row_index] & recurs_below).sum()
        has_no_values = self.is_numeric.any() and not (self.is_value[row_index] & self.is_numeric).any()
        has_unknown_categories = (is_unique_text & self.is_categorical).sum() >= max(1, recurring_count)
        unexpected_count = (is_unique_text & (self.is_numeric | self.is_categorical)).sum()
        return bool(has_no_values and has_unknown_categories and unexpected_count > 1)

    def _is_header_like(self, row_index: int) -> bool:
        """Return whether at least as many of the row's fields look like column names as look like data."""
        is_text, is_recurring = self.is_text[row_index], self._match_recurring_fields(row_index)
        header_votes = (is_text & (self.is_numeric | self.is_categorical) & ~is_recurring).sum()
        data_votes = (is_text & is_recurring).sum()
        has_value = self.is_value[row_index] & self.is_numeric
        values, last_row_values = list(self.fields[row_index][has_value]), list(self.fields[-1][has_value])
        if _are_numeric_column_names(values) and not _are_numeric_column_names(last_row_values):
            header_votes += len(values)
        else:
            data_votes += len(values)
        return bool(header_votes >= data_votes)

    def find_header_index(self) -> int | None:
        """Return the index of the header row, or None if the file has none.

        The header is the first row that is as full as a data row, or a row of labels above it. Titles are sparser.
        """
        filled_counts = self.filled_counts[self.candidate_indices]
        is_full = filled_counts >= min(self.median_filled_count, filled_counts.max())
        full_index = self.candidate_indices[int(np.argmax(is_full))]
        if self._is_header_like(full_index) and not self._has_header_above(full_index):
            return self._skip_full_width_titles(full_index)
        min_filled_count = _MIN_HEADER_FILL_FRACTION * self.median_filled_count
        header_indices = [
            index
            for index in self.candidate_indices
            if index < full_index
            and self._is_header_like(index)
            and (self.is_label_row(index) or self.filled_counts[index] >= min_filled_count)
        ]
        if not header_indices:
            return self._find_sparse_header()
        return max(header_indices, key=lambda index: (self.filled_counts[index], index))

    def _find_sparse_header(self) -> int | None:
        """Return the index of the row directly above the data if it names only some of the columns, or else None.

        Unlike a title, such a header extends beyond the leftmost columns.
        """
        index = self.first_wide_index - 1
        if index < 0 or self.filled_counts[index] <= 1 or self.is_value[index].any():
            return None
        has_many_names = self.filled_counts[index] > _MAX_TITLE_FIELD_COUNT
        return index if has_many_names or self.is_text[index, _MAX_TITLE_FIELD_COUNT:].any() else None

    def _skip_full_width_titles(self, row_index: int) -> int:
        """Return the index of the header at or below `row_index`, skipping titles and group names as full as it is.

        Such a row has duplicate fields or a blank row below it, and the next non-blank row looks like a header.
        """
        next_index = next((index for index in self.candidate_indices if index > row_index), None)
        if next_index is None:
            return row_index
        if self.filled_counts[next_index] < self.filled_counts[row_index] or self._has_duplicate_fields(next_index):
            return row_index
        is_next_header = self.is_label_row(next_index) or (
            not self.is_numeric.any()
            and (self.is_text[next_index] & self.is_categorical).any()
            and not self._match_recurring_fields(next_index).any()
        )
        is_title = next_index > row_index + 1 or self._has_duplicate_fields(row_index)
        return self._skip_full_width_titles(next_index) if is_next_header and is_title else row_index

    def _has_header_above(self, row_index: int) -> bool:
        """Return whether the previous row is a header that leaves only its first field blank, in a table of text."""
        previous_index = row_index - 1
        if previous_index < 0 or self.fields[previous_index][0]:
            return False
        name_count = self.filled_counts[previous_index]
        is_one_field_short = name_count > 1 and name_count == self.filled_counts[row_index] - 1
        return bool(is_one_field_short and not self.is_label_row(row_index))


def _are_numeric_column_names(fields: list[str]) -> bool:
    """Return whether `fields` are all years, or evenly increasing integers such as 0, 1, 2 or wavelengths."""
    if len(fields) <= 1 or not all(field.isdecimal() for field in fields):
        return False
    steps = set(np.diff([int(field) for field in fields]))
    is_progression = len(steps) == 1 and min(steps) > 0
    is_long_enough = len(fields) >= _MIN_PROGRESSION_LENGTH or fields in (["0", "1", "2"], ["1", "2", "3"])
    return (is_progression and is_long_enough) or all(map(is_year, fields))


def count_footer_rows(tail_rows: list[Row]) -> int:
    """Count the non-blank rows at the end of `tail_rows` that are totals or footnotes."""
    nonblank_indices = _list_nonblank_indices(tail_rows)
    filled_counts = [count_nonempty_fields(row) for row in tail_rows]
    width = max(filled_counts, default=0)
    last_full_index = max((index for index in nonblank_indices if filled_counts[index] > width / 2), default=0)

    def is_footer_row(index: int) -> bool:
        """Return whether the row is a labeled total, or a partly filled row that starts with a note."""
        row = tail_rows[index]
        follows_blank_row = 0 in filled_counts[last_full_index:index]
        has_note_prefix = _NOTE_PREFIX.match(row[0]) and not is_number_like(pa.array(row[1:], pa.string())).any()
        max_data_spaces = max((data_row[0].count(" ") for data_row in tail_rows[: last_full_index + 1]), default=0)
        is_phrase = ":" in row[0] or row[0].count(" ") > max_data_spaces + 1
        is_lone_phrase = is_phrase and filled_counts[index] == 1 and width > _MAX_TITLE_FIELD_COUNT
        is_partial_text = re.search(r"[^\W\d]", row[0]) and filled_counts[index] < width
        is_note = is_partial_text and (follows_blank_row or is_lone_phrase or has_note_prefix)
        return bool(is_note) or _is_labeled_total(row, tail_rows)

    return len(list(takewhile(is_footer_row, reversed(nonblank_indices[1:]))))


def _is_labeled_total(row: Row, tail_rows: list[Row]) -> bool:
    """Return whether `row` has a label such as "Total" that is rare in `tail_rows`, and otherwise only numbers."""
    label_indices = [index for index, field in enumerate(row) if _TOTAL_LABEL.fullmatch(field)]
    if not label_indices:
        return False
    label_count = sum(other_row[label_indices[0]] == row[label_indices[0]] for other_row in tail_rows)
    if label_count > len(tail_rows) / _MIN_ROWS_PER_TOTAL + 1:
        return False
    # "Average" is also a common rating. It is a summary only if it is unique, and stands before the numbers.
    is_first_field = not any(row[: label_indices[0]])
    if _AVERAGE_LABEL.match(row[label_indices[0]]) and not (label_count == 1 and is_first_field):
        return False
    other_fields = [field for index, field in enumerate(row) if index not in label_indices]
    non_missing = [field for field in other_fields if field.lower() not in NUMERIC_MISSING_TOKENS]
    return bool(is_number_like(pa.array(non_missing, pa.string())).all()) and len(row) > 1


def deduplicate_column_names(header: Row) -> list[str]:
    """Return unique column names: an empty name becomes "column 3", and a repeated one "price (2)"."""
    original_names = set(header)
    names: list[str] = []
    assigned_names: set[str] = set()
    for column_number, original_name in enumerate(header, 1):
        base_name = name = original_name or f"column {column_number}"
        suffix = 1
        while name in assigned_names or (name != original_name and name in original_names):
            suffix += 1
            name = f"{base_name} ({suffix})"
        names.append(name)
        assigned_names.add(name)
    return names
