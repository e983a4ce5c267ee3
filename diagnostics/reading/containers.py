"""Compressed formats: gzip, zip and Parquet. Sizes are validated first, since a small file can expand to gigabytes."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as parquet

from diagnostics.config import limits
from diagnostics.errors import InputError
from diagnostics.formatting import format_names

GZIP_SIGNATURE = b"\x1f\x8b"
PARQUET_SIGNATURE = b"PAR1"
PARQUET_OPTIONS = {"coerce_int96_timestamp_unit": "us"}  # in nanoseconds, 9999-12-31 overflows
ZIP_SIGNATURE = b"PK\x03\x04"
CHUNK_BYTES = 1 << 24
_BATCH_ROW_COUNT = 16_384
_OFFICE_MEMBER_NAMES = ("[Content_Types].xml", "mimetype")
# Judgements that keep an early row count from rejecting a valid file. The exact count is validated after parsing.
MAX_RECORDS_PER_ROW = 2  # some records are blank lines or footnotes
_MAX_LINES_PER_ROW = 10  # quoted fields can contain line breaks


def decompress_content(content: bytes) -> bytes:
    """Decompress a gzip file or a zip of one table. Return any other `content`, including a workbook, unchanged."""
    try:
        if content.startswith(GZIP_SIGNATURE):
            return _read_within_limits(lambda: gzip.open(io.BytesIO(content)))
        if content.startswith(ZIP_SIGNATURE) and zipfile.is_zipfile(io.BytesIO(content)):
            return _extract_single_table(open_zip(content)) or content
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, RuntimeError) as error:
        file_format = "gzip" if content.startswith(GZIP_SIGNATURE) else "zip"
        message = f"The {file_format} file is damaged, truncated or password-protected. Compress it again."
        raise InputError(message) from error
    return content


def _extract_single_table(archive: zipfile.ZipFile) -> bytes | None:
    """Return the bytes of the only data file in `archive`, or None if the archive is itself a workbook."""
    member_names = archive.namelist()
    if any(name.startswith(("word/", "ppt/")) for name in member_names):
        raise InputError("This file is a Word or PowerPoint document. Save its table as CSV or Excel and try again.")
    if any(name in member_names for name in _OFFICE_MEMBER_NAMES):
        return None
    files = [name for name in member_names if not name.endswith(("/", ".DS_Store")) and "__MACOSX" not in name]
    tables = [name for name in files if "readme" not in name.lower() and not name.lower().endswith((".md", ".pdf"))]
    if len(tables) != 1:
        raise InputError(f"This zip contains {format_names(files) or 'no files'}. Unpack it, and choose one table.")
    return _read_within_limits(lambda: archive.open(tables[0]))


def _read_within_limits(open_stream: Callable[[], IO[bytes] | gzip.GzipFile]) -> bytes:
    """Return a stream's bytes, after a first pass in chunks has validated its size and approximate row count."""
    with open_stream() as stream:
        line_count = record_count = 0
        ends_in_quotes = False
        while chunk := stream.read(CHUNK_BYTES):
            limits.UNPACKED_SIZE.validate_amount(stream.tell() / limits.MEGABYTE, "The file")
            byte_values = np.frombuffer(chunk, np.uint8)
            is_line_break = byte_values == ord("\n" if b"\n" in chunk else "\r")
            is_quoted = np.logical_xor.accumulate(byte_values == ord('"')) ^ ends_in_quotes
            ends_in_quotes = bool(is_quoted[-1])
            line_count += is_line_break.sum()
            record_count += (is_line_break & ~is_quoted).sum()
            # Lines are counted too, because an unmatched quotation mark makes all later lines look quoted.
            min_row_count = max(record_count // MAX_RECORDS_PER_ROW, line_count // _MAX_LINES_PER_ROW)
            limits.ROW_COUNT.validate_amount(min_row_count, "The table")
    with open_stream() as stream:
        return stream.read()


def open_zip(content: bytes) -> zipfile.ZipFile:
    """Open a zip archive. Raise InputError if its declared uncompressed size exceeds the limit."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    declared_bytes = sum(member.file_size for member in archive.infolist())
    limits.UNPACKED_SIZE.validate_amount(declared_bytes / limits.MEGABYTE, "The file")
    return archive


def read_parquet(content: bytes) -> tuple[pd.DataFrame, list[str]]:
    """Read a Parquet file within the size limits, and return its frame and the names of its string columns.

    String columns are loaded as categoricals, so that a repeated string is stored once.
    """
    try:
        open_file = partial(parquet.ParquetFile, **PARQUET_OPTIONS)
        file = open_file(pa.BufferReader(content))
        metadata, schema = file.metadata, file.schema_arrow
        limits.ROW_COUNT.validate_amount(metadata.num_rows, f"The table, with {metadata.num_rows:,} rows,")
        limits.COLUMN_COUNT.validate_amount(metadata.num_columns, f"The table, with {metadata.num_columns:,} columns,")
        declared_bytes = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
        limits.UNPACKED_SIZE.validate_amount(declared_bytes / limits.MEGABYTE, "The file")
        string_types = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
        string_columns = [field.name for field in schema if field.type in string_types]
        file = open_file(pa.BufferReader(content), read_dictionary=string_columns)
        batches, decoded_bytes = [], 0
        # Repeated numbers encode to almost nothing, so the declared size does not bound the decoded size.
        for batch in file.iter_batches(_BATCH_ROW_COUNT):
            batches.append(batch)
            decoded_bytes += sum(getattr(column, "indices", column).nbytes for column in batch.columns)
            limits.UNPACKED_SIZE.validate_amount(decoded_bytes / limits.MEGABYTE, "The file")
        table = pa.Table.from_batches(batches, file.schema_arrow)
        return table.to_pandas(integer_object_nulls=True, date_as_object=False), string_columns
    except (pa.ArrowException, OSError) as error:
        raise InputError("The Parquet file is damaged or truncated. Export it again.") from error
