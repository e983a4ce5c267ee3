"""Workbook size validation. calamine allocates every cell up to the last filled one, and copies shared strings."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
lazy import xlrd
lazy from openpyxl.utils import get_column_letter

from diagnostics.config import limits
from diagnostics.errors import InputError
from diagnostics.reading.containers import CHUNK_BYTES, ZIP_SIGNATURE, open_zip

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?r="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_SHARED_STRING_INDEX = re.compile(rb't="s"[^>]*>\s*<(?:\w+:)?v>(\d+)<')
_STRING_COPY_COUNT = 4  # copies of each cell's text that reading a sheet makes
_ROW_RECORD, _CELL_RECORDS, _SHARED_CELL_RECORD, _STRING_RECORD = 0, range(2, 12), 7, 19  # record types of [MS-XLSB]
_EXCEL_MAX_COLUMN_COUNT = 16_384
# Judgements: a sheet is rejected if its used range is both larger and sparser than these.
_MAX_SPARSE_CELL_COUNT = 2_000_000
_MAX_CELLS_PER_FILLED_CELL = 20


class _SheetSize(NamedTuple):
    row_count: int
    column_count: int
    filled_count: int
    text_bytes: int  # a shared string counts once for each cell that refers to it


def validate_workbook_size(content: bytes) -> None:
    """Raise InputError if a sheet has too much text, or a used range far larger than its filled cells."""
    is_zipped = content.startswith(ZIP_SIGNATURE)
    for size in _measure_zipped_sheets(open_zip(content)) if is_zipped else _measure_xls_sheets(content):
        subject = "The sheet's text, counted for each cell that repeats it,"
        limits.UNPACKED_SIZE.validate_amount(_STRING_COPY_COUNT * size.text_bytes / limits.MEGABYTE, subject)
        max_cell_count = max(_MAX_SPARSE_CELL_COUNT, _MAX_CELLS_PER_FILLED_CELL * size.filled_count)
        if size.row_count * size.column_count > max_cell_count:
            last_cell = f"{get_column_letter(min(size.column_count, _EXCEL_MAX_COLUMN_COUNT))}{size.row_count}"
            raise InputError(
                f"A sheet reaches to cell {last_cell}, far beyond its {size.filled_count:,} filled cells. "
                "Delete the cells outside the table, and save it again."
            )


def _measure_zipped_sheets(archive: zipfile.ZipFile) -> Iterator[_SheetSize]:
    """Yield the size of each sheet of an .xlsx or .xlsb workbook."""
    string_lengths = []
    for name in archive.namelist():
        if name.lower().endswith("sharedstrings.xml"):
            string_lengths += [len(text) for text in re.split(rb"<(?:\w+:)?si\b", archive.read(name))[1:]]
        elif name.lower().endswith("sharedstrings.bin"):
            records = _iter_xlsb_records(archive.read(name))
            string_lengths += [len(body) for record_type, body in records if record_type == _STRING_RECORD]
    for name in archive.namelist():
        if re.search(r"sheets/[^/]*\.(xml|bin)$", name):
            measure_sheet = _measure_xlsx_sheet if name.endswith(".xml") else _measure_xlsb_sheet
            yield measure_sheet(archive, name, np.array(string_lengths or [0]))


def _measure_xlsx_sheet(archive: zipfile.ZipFile, member_name: str, string_lengths: np.ndarray) -> _SheetSize:
    """Measure a sheet by scanning its XML in chunks. `string_lengths` has the length of each shared string.

    A cell that spans two chunks is not counted, which is negligible for the size limits.
    """
    row_count = column_count = filled_count = text_bytes = 0
    with archive.open(member_name) as member:
        while chunk := member.read(CHUNK_BYTES):
            references = _FILLED_CELL.findall(chunk)  # (column letters, row number)
            filled_count += len(references)
            row_count = max(row_count, int(references[-1][1]) if references else 0)
            column_count = max([column_count, *map(_parse_column_letters, {letters for letters, _ in references})])
            string_indices = list(map(int, _SHARED_STRING_INDEX.findall(chunk)))
            text_bytes += int(string_lengths.take(string_indices, mode="clip").sum())
    return _SheetSize(row_count, column_count, filled_count, text_bytes)


def _parse_column_letters(letters: bytes) -> int:
    """Convert spreadsheet column letters to a number: A is 1, and AA is 27."""
    return sum((letter - ord("@")) * 26**power for power, letter in enumerate(reversed(letters)))


def _measure_xlsb_sheet(archive: zipfile.ZipFile, member_name: str, string_lengths: np.ndarray) -> _SheetSize:
    """Measure a sheet from its binary records. `string_lengths` has the length of each shared string."""
    row_index = row_count = column_count = filled_count = text_bytes = 0
    for record_type, body in _iter_xlsb_records(archive.read(member_name)):
        if record_type == _ROW_RECORD:
            row_index = int.from_bytes(body[:4], "little")
        elif record_type in _CELL_RECORDS:
            column_index = int.from_bytes(body[:4], "little")
            row_count, column_count = max(row_count, row_index + 1), max(column_count, column_index + 1)
            filled_count += 1
            if record_type == _SHARED_CELL_RECORD:
                text_bytes += int(string_lengths[int.from_bytes(body[8:12], "little")])
    return _SheetSize(row_count, column_count, filled_count, text_bytes)


def _iter_xlsb_records(content: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the body of each record in a binary part of an .xlsb workbook."""
    stream = io.BytesIO(content)

    def read_varint() -> int:
        """Read a little-endian integer of seven bits per byte, where a set high bit means that more bytes follow."""
        byte = stream.read(1)[0]
        return byte if byte < 0x80 else byte - 0x80 + 0x80 * read_varint()

    while stream.tell() < len(content):
        yield read_varint(), stream.read(read_varint())


def _measure_xls_sheets(content: bytes) -> Iterator[_SheetSize]:
    """Yield the size of each sheet of an .xls workbook. `ragged_rows` keeps xlrd from allocating the empty cells."""
    for sheet in xlrd.open_workbook(file_contents=content, ragged_rows=True, logfile=io.StringIO()):
        values = [value for row_index in range(sheet.nrows) for value in sheet.row_values(row_index) if value != ""]
        text_bytes = sum(len(value) for value in values if isinstance(value, str))
        yield _SheetSize(sheet.nrows, sheet.ncols, len(values), text_bytes)
