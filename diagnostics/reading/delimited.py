"""Delimited text: separator detection, and parsing with Arrow."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from diagnostics.config import limits
from diagnostics.config.settings import ReadOptions
from diagnostics.errors import InputError
from diagnostics.reading.containers import MAX_RECORDS_PER_ROW
from diagnostics.reading.layout import (
    HEAD_ROW_COUNT,
    QUERY_FOOTER_PATTERN,
    Row,
    count_nonempty_fields,
    detect_header_layout,
)
from diagnostics.reading.numbers import is_number_like
from diagnostics.reading.records import LINE_BREAK_PATTERN, RawRecords, ReadMetadata, extract_table

UNQUOTED_NA = "<NA>"  # replaces R's unquoted NA, which is missing, whereas a quoted "NA" is a string
_HEAD_BYTES = 1 << 20
_SPACE_SEPARATED_HEAD_BYTES = _HEAD_BYTES // 8
_BLOCK_SIZES_MB = (2, 64)  # small blocks are read faster, but a row must fit in one
_CANDIDATE_SEPARATORS = "\t;|,"  # the comma loses ties, because it also occurs inside numbers
# A space-separated field is a quoted string or one word; or, between wider gaps, words joined by single spaces.
_SPACED_FIELD_PATTERNS = (rb'[ \t]*("[^"]*"|\S+)[ \t]*', rb'[ \t]*("[^"]*"|\S+(?: \S+)*)[ \t]*')
_RULER = re.compile(rb"(?:.*\n){1,3}?(-+(?:(?: +|\+)-+)+) *\r?\n")  # the dashes under a SQL client's header
_MIN_ROW_NAME_COUNT = 3  # a judgement: fewer rows can be one field longer than the header by accident
# Judgements for accepting spaces as the separator.
_MIN_CONSISTENT_ROW_FRACTION = 0.9
_MIN_NUMERIC_FIELD_FRACTION = 0.25
_MIN_FIELD_RATIO_OVER_TABS = 2  # spaces must give more than this many times the fields that tabs give
csv.field_size_limit(max(csv.field_size_limit(), 1 << 30))


class _SplitScore(NamedTuple):
    """How well a separator splits a file's first rows. A greater tuple is a better split."""

    has_multiple_fields: bool
    consistent_row_count: int
    field_count: int


def read_delimited(text: bytes, metadata: ReadMetadata, options: ReadOptions) -> tuple[pa.Table, ReadMetadata]:
    """Parse UTF-8 `text` into a table of strings, and return it with the detected separator and layout."""
    text = _convert_backslash_escapes(text)
    if options.separator in (None, " ") and (ruler := _RULER.match(text[:_HEAD_BYTES])):
        is_bar_separated = b"+" in ruler[1]
        text = text.replace(ruler[1], b"", 1) if is_bar_separated else _convert_fixed_width_to_tabs(text, ruler[1])
        options = replace(options, separator="|" if is_bar_separated else "\t")
    lines = _read_head_lines(text)
    sep_directive = re.fullmatch(r'"?sep=([!#-~\t])"?[,;\t]*\s*', lines[0]) if lines else None
    separator = options.separator or (sep_directive[1] if sep_directive else _detect_separator(text))
    metadata = replace(metadata, separator=separator)
    if separator == " ":
        text, separator = re.sub(_select_field_pattern(text), rb"\1\t", text), "\t"
        lines = _read_head_lines(text)
    head_lines = ["", *lines[1:]] if sep_directive else lines
    head_rows, end_lines = _split_rows(head_lines, separator, HEAD_ROW_COUNT + (options.header_row or 0))
    limits.COLUMN_COUNT.validate_amount(max(map(count_nonempty_fields, head_rows), default=0), "The table")
    if _has_row_names(head_rows):
        head_rows[0] = ["row name", *head_rows[0][: _get_trimmed_width(head_rows[0])]]
    layout = detect_header_layout(head_rows, options)

    skipped_line_count = end_lines[layout.first_data_index - 1] if layout.first_data_index else 0
    body = memoryview(text)[len("".join(lines[:skipped_line_count]).encode()) :]
    header = [] if layout.header_index is None else head_rows[layout.header_index]
    width = max(_get_trimmed_width(header), _find_modal_width(head_rows[layout.first_data_index :]))
    body_line_count = _count_lines(text, lines[0]) - skipped_line_count
    has_quoted_strings = _are_all_strings_quoted(lines) and "NA" not in options.not_missing
    metadata = replace(metadata, has_quoted_strings=has_quoted_strings)
    records = _read_records(body, separator, width, skipped_line_count + 1, body_line_count, has_quoted_strings)
    records.is_multiline = _has_multiline_fields(records.cells, body_line_count)
    if any(f'{separator} "' in line for line in lines[:HEAD_ROW_COUNT]):
        records.cells = _unquote_after_spaces(records.cells)
    return extract_table(head_rows, layout, records, metadata, options)


def _convert_fixed_width_to_tabs(text: bytes, ruler: bytes) -> bytes:
    """Convert fixed-width text to tab-separated text, with one field for each run of dashes in the line `ruler`.

    Fields may be blank or contain spaces. Ruler lines become blank lines.
    """
    starts = [0, *(match.start() for match in re.finditer(rb"(?<=- )-|(?<=  )-", ruler))]
    field_slices = [slice(start, end) for start, end in zip(starts, [*starts[1:], None], strict=True)]

    def convert_line(line: str) -> str:
        fields = [line] if re.match(QUERY_FOOTER_PATTERN, line) else [line[span] for span in field_slices]
        return "" if line.rstrip().encode() == ruler else "\t".join(field.strip() for field in fields)

    return "\n".join(map(convert_line, text.decode().split("\n"))).encode()


def _read_head_lines(text: bytes, field_pattern: bytes | None = None) -> list[str]:
    """Return the first complete lines of `text`. With `field_pattern`, tabs replace the spaces between fields."""
    byte_count = _HEAD_BYTES if field_pattern is None else _SPACE_SEPARATED_HEAD_BYTES
    head = text[:byte_count] if field_pattern is None else re.sub(field_pattern, rb"\1\t", text[:byte_count])
    lines = io.StringIO(head.decode(errors="ignore"), newline="").readlines()
    is_truncated = len(lines) > 1 and len(text) > byte_count
    return lines[:-1] if is_truncated else lines


def _convert_backslash_escapes(text: bytes) -> bytes:
    """Convert backslash-escaped quotation marks to the doubled ones of standard CSV, if `text` uses that dialect.

    A backslash before a field's closing quotation mark, as in a Windows path, is not evidence of the dialect.
    """
    head = text[:_HEAD_BYTES]
    if not re.search(rb'\\"(?![,;|\t\r\n"]|$)', head) or re.search(rb'[^\\,;|\t\r\n]""', head):
        return text
    return re.sub(rb'\\(["\\])', lambda escape: b'""' if escape[1] == b'"' else b"\\", text)


def _has_row_names(head_rows: list[Row]) -> bool:
    """Return whether the header is one field short and the first column is unique, as when R writes row names."""
    data_rows = [row for row in head_rows[1:] if count_nonempty_fields(row)]
    if len(data_rows) < _MIN_ROW_NAME_COUNT:
        return False
    header = head_rows[0]
    header_width = _get_trimmed_width(header)
    is_header_complete = len(header) > 1 and count_nonempty_fields(header) == header_width
    is_first_column_unique = len({row[0] for row in data_rows}) == len(data_rows)
    has_extra_field = all(_get_trimmed_width(row) == header_width + 1 and len(row) > len(header) for row in data_rows)
    return is_header_complete and is_first_column_unique and has_extra_field


def _are_all_strings_quoted(lines: list[str]) -> bool:
    """Return whether the first `lines` quote everything except numbers and R's literals, such as NA and TRUE."""
    head = "".join(lines[:HEAD_ROW_COUNT])
    unquoted_text = re.sub(r'"[^"]*"|\b(NA|NaN|Inf|TRUE|FALSE)\b|\d[eE][-+]?\d', "", head)
    return head.startswith('"') and not re.search(r"[^\W\d]", unquoted_text)


def _count_lines(text: bytes, first_line: str) -> int:
    """Count the lines of `text`. The ending of `first_line` shows whether a lone carriage return ends a line."""
    break_count = text.count(b"\n")
    if first_line.endswith("\r"):
        break_count = max(break_count, text.count(b"\r"))
    return break_count if text.endswith((b"\r", b"\n")) else break_count + 1


def _has_multiline_fields(table: pa.Table, line_count: int) -> bool:
    """Return whether any field of `table`, which was parsed from `line_count` lines, contains a line break."""
    if line_count != len(table):
        return True
    # An unclosed quotation mark on the last line absorbs the final line break, and the counts still agree.
    return len(table) > 0 and "\n" in table.columns[-1][-1].as_py()


def _split_rows(lines: list[str], separator: str, max_row_count: int) -> tuple[list[Row], list[int]]:
    """Parse the first CSV records of `lines`, and return their stripped fields and the line number where each ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    records = [([field.strip() for field in row], reader.line_num) for row in islice(reader, max_row_count)]
    return [row for row, _ in records], [end_line for _, end_line in records]


def _split_nonblank_rows(lines: list[str], separator: str) -> list[Row]:
    """Parse the first CSV records of `lines`, and return those with a non-empty field."""
    return [row for row in _split_rows(lines, separator, HEAD_ROW_COUNT)[0] if count_nonempty_fields(row)]


def _get_trimmed_width(row: Row) -> int:
    """Return the number of fields in `row` without its trailing empty ones, and at least 1."""
    return max((index + 1 for index, field in enumerate(row) if field), default=1)


def _find_modal_width(rows: list[Row]) -> int:
    """Return the most frequent field count of the non-blank `rows`. The larger count wins a tie."""
    frequencies = Counter(len(row) for row in rows if count_nonempty_fields(row))
    return max(frequencies, key=lambda width: (frequencies[width], width), default=1)


def _score_separator(lines: list[str], separator: str) -> _SplitScore:
    """Score how consistently `separator` splits `lines`, ignoring differences in trailing separators."""
    rows = _split_nonblank_rows(lines, separator)
    modal_width = _find_modal_width(rows)
    field_count = max((_get_trimmed_width(row) for row in rows if len(row) == modal_width), default=1)
    consistent_row_count = sum(_get_trimmed_width(row) <= field_count <= len(row) for row in rows)
    return _SplitScore(modal_width > 1, consistent_row_count if field_count > 1 else 0, field_count)


def _select_field_pattern(text: bytes) -> bytes:
    """Return the regular expression for a space-separated field that splits `text` most consistently."""
    return max(_SPACED_FIELD_PATTERNS, key=lambda pattern: _score_separator(_read_head_lines(text, pattern), "\t"))


def _detect_separator(text: bytes) -> str:
    """Return the separator that splits the most rows consistently, or a comma if none splits them.

    Spaces qualify only if enough fields are numeric, since phrases contain spaces too.
    """
    lines = _read_head_lines(text)
    best_separator = max(_CANDIDATE_SEPARATORS, key=lambda separator: _score_separator(lines, separator)[:2])
    best_score = _score_separator(lines, best_separator)
    if best_score.has_multiple_fields and best_separator != "\t":
        return best_separator
    spaced_lines = _read_head_lines(text, _select_field_pattern(text))
    rows, spaced_score = _split_nonblank_rows(spaced_lines, "\t"), _score_separator(spaced_lines, "\t")
    numeric_fraction = is_number_like(pa.array([field for row in rows for field in row if field] or [""])).mean()
    field_threshold = _MIN_FIELD_RATIO_OVER_TABS * best_score.field_count if best_score.has_multiple_fields else 1
    is_consistent = spaced_score.consistent_row_count >= _MIN_CONSISTENT_ROW_FRACTION * len(rows) - 1
    if spaced_score.field_count > field_threshold and is_consistent and numeric_fraction >= _MIN_NUMERIC_FIELD_FRACTION:
        return " "
    return best_separator if best_score.has_multiple_fields else ","


def _read_records(
    body: memoryview, separator: str, width: int, first_line: int, line_count: int, is_unquoted_na_missing: bool
) -> RawRecords:
    """Parse `body` into `width` string columns, keeping the records that have another field count in position.

    `body` has `line_count` lines, and starts at line number `first_line` of the file.
    """
    schema = pa.schema([(str(index), pa.string()) for index in range(width)])
    if not body:
        return RawRecords(schema.empty_table(), first_line)
    for block_mb in _BLOCK_SIZES_MB:
        with suppress(pa.ArrowInvalid):
            table, rejected_texts = _parse_with_arrow(body, separator, schema, is_unquoted_na_missing, block_mb)
            is_largest_block = block_mb == _BLOCK_SIZES_MB[-1]
            if not is_largest_block or _measure_longest_row(table, rejected_texts) <= block_mb * limits.MEGABYTE:
                break
    else:
        raise InputError(
            f"A row is over the limit of {block_mb} MB. If no field is that long, a quotation mark is never closed."
        )
    rejected_rows, line_counts = {}, {}
    for index, text in rejected_texts.items():
        rejected_rows[index] = next(iter(_split_rows([text], separator, 1)[0]), [])
        line_counts[index] = len(re.split(LINE_BREAK_PATTERN, text.rstrip("\r\n")))
    irregular_rows = {index: row for index, row in rejected_rows.items() if len(row) != width}
    return RawRecords(_insert_rows(table, rejected_rows), first_line, irregular_rows, line_counts, line_count)


def _measure_longest_row(table: pa.Table, rejected_texts: dict[int, str]) -> int:
    """Return the length in bytes of the longest record. Arrow itself accepts a row that straddles two blocks."""
    lengths = np.sum([np.asarray(pc.binary_length(column)) for column in table.columns], axis=0, dtype=np.int64)
    return max([int(lengths.max(initial=0)), *map(len, rejected_texts.values())])


def _parse_with_arrow(
    body: memoryview, separator: str, schema: pa.Schema, is_unquoted_na_missing: bool, block_mb: int
) -> tuple[pa.Table, dict[int, str]]:
    """Return a table of the CSV records that have the width of `schema`, and the others' text by record index."""
    rejected_texts: dict[int, str] = {}

    def collect_invalid_row(row: arrow_csv.InvalidRow) -> str:
        rejected_texts[row.number - 1] = row.text  # Arrow provides row.number only with use_threads=False
        return "skip"

    read_options = arrow_csv.ReadOptions(
        column_names=schema.names, use_threads=False, block_size=block_mb * limits.MEGABYTE
    )
    parse_options = arrow_csv.ParseOptions(
        delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=collect_invalid_row
    )
    convert_options = arrow_csv.ConvertOptions(
        column_types=schema,
        check_utf8=False,
        null_values=["NA"],
        strings_can_be_null=is_unquoted_na_missing,
        quoted_strings_can_be_null=False,
    )
    batches, record_count = [], 0
    for batch in arrow_csv.open_csv(pa.BufferReader(pa.py_buffer(body)), read_options, parse_options, convert_options):
        batches.append(batch)
        record_count += len(batch)
        limits.ROW_COUNT.validate_amount((record_count + len(rejected_texts)) // MAX_RECORDS_PER_ROW, "The table")
    table = pa.Table.from_batches(batches, schema)
    if is_unquoted_na_missing:
        table = pa.table([column.fill_null(UNQUOTED_NA) for column in table.columns], schema=schema)
    return table, rejected_texts


def _insert_rows(table: pa.Table, rows_by_index: dict[int, Row]) -> pa.Table:
    """Insert rows into `table`, truncated or padded to its width. The keys are ascending indices in the result."""
    if not rows_by_index:
        return table
    rows = rows_by_index.values()
    columns = [[row[index] if index < len(row) else "" for row in rows] for index in range(table.num_columns)]
    is_inserted = np.zeros(len(table) + len(rows), bool)
    is_inserted[list(rows_by_index)] = True
    source_indices = np.argsort(np.argsort(is_inserted, kind="stable"))
    return pa.concat_tables([table, pa.table(columns, schema=table.schema)]).take(source_indices)


def _unquote_after_spaces(table: pa.Table) -> pa.Table:
    """Unquote fields with spaces before the quotation mark, as in `a, "b"`, which Arrow treats as unquoted."""

    def unquote_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
        unquoted = pc.replace_substring_regex(column, r'^ +"(.*)" *$', r"\1")
        return pc.if_else(pc.equal(unquoted, column), column, pc.replace_substring(unquoted, '""', '"'))

    return pa.table([unquote_column(column) for column in table.columns], schema=table.schema)
