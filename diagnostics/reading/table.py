"""The typed Table, and the functions that build one from a file or a DataFrame."""

import hashlib
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from diagnostics.config import limits
from diagnostics.config.column_kinds import COLUMN_KIND_LABELS, ColumnKind
from diagnostics.config.settings import ReadOptions
from diagnostics.errors import InputError
from diagnostics.formatting import format_count, format_names, quote_name
from diagnostics.reading import containers
from diagnostics.reading.columns import Column, TypedColumn, profile_column
from diagnostics.reading.decoding import decode_content
from diagnostics.reading.delimited import read_delimited
from diagnostics.reading.frames import convert_series, extract_named_columns, merge_categorical_options, to_pandas
from diagnostics.reading.numbers import match_pattern, parse_numbers
from diagnostics.reading.records import ReadMetadata
from diagnostics.reading.table_parsing import align_column_names, parse_columns
from diagnostics.reading.times import TIME_UNIT
from diagnostics.reading.totals import find_total_rows
from diagnostics.reading.utc_offsets import compute_utc_offsets
from diagnostics.reading.workbooks import WORKBOOK_SIGNATURES, read_workbook
from diagnostics.runtime.pool import map_on_local_threads

_FORMAT_SAMPLE_ROW_COUNT = 2000  # checked for formatted integers


@dataclass(frozen=True, eq=False)
class TestFile:
    """A separate file of test rows that was appended to a Table."""

    name: str
    sha256: str
    row_count: int
    missing_columns: tuple[str, ...]  # the primary table's columns that this file lacks
    notes: tuple[str, ...]
    raw_frame: pd.DataFrame | None = None


@dataclass(frozen=True, eq=False)
class Table:
    """A parsed dataset. `frame` contains floats (integers where floats lose digits), categoricals and datetimes.

    In `frame`, the rows of `test_file` follow the primary rows. `columns` profiles only the primary rows.
    """

    name: str
    sha256: str
    frame: pd.DataFrame
    columns: tuple[Column, ...]
    reading: ReadMetadata
    options: ReadOptions
    test_file: TestFile | None = None
    raw_frame: pd.DataFrame | None = None  # the primary rows as input for the user's estimator, if there is one
    # The primary rows' source text, for the columns whose typed values print differently.
    original_strings: pd.DataFrame | None = None
    # Seconds from UTC to the clock as it was written, for each row of `frame` and each date column that has a zone.
    utc_offsets: pd.DataFrame | None = None

    @property
    def primary_row_count(self) -> int:
        """The number of rows that do not come from the test file."""
        return len(self.frame) - (self.test_file.row_count if self.test_file else 0)

    def get_raw_rows(self, row_indices: pd.Index) -> pd.DataFrame | None:
        """Return rows as input for the user's estimator, or None if there is no raw frame.

        `row_indices` index `frame`, and must be all primary rows or all test file rows.
        """
        raw_frame = self.raw_frame
        if self.test_file and len(row_indices) and row_indices[0] >= self.primary_row_count:
            raw_frame, row_indices = self.test_file.raw_frame, row_indices - self.primary_row_count
        return None if raw_frame is None else raw_frame.iloc[row_indices]

    def convert_to_local_time(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return `rows`, a subset of `frame`, with each date at the clock time that was written instead of in UTC."""
        if self.utc_offsets is None:
            return rows
        local_rows = rows.copy(deep=False)
        for name, offsets in self.utc_offsets.loc[rows.index].items():
            local_rows[name] += offsets.to_numpy("timedelta64[s]")
        return local_rows

    @cached_property
    def columns_by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    @property
    def column_names(self) -> list[str]:
        return list(self.columns_by_name)

    @property
    def column_names_digest(self) -> str:
        """A hash of the column names that does not depend on their order."""
        return hashlib.sha256(repr(sorted(self.column_names)).encode()).hexdigest()

    def get_column(self, name: str) -> Column:
        """Return the profile of column `name`, or raise InputError with the closest existing name."""
        if name in self.columns_by_name:
            return self.columns_by_name[name]
        names_by_lowercase = {column_name.lower(): column_name for column_name in self.column_names}
        if matches := get_close_matches(name.lower(), names_by_lowercase, 1):
            hint = f"Did you mean {quote_name(names_by_lowercase[matches[0]])}?"
        else:
            hint = f"The columns are {format_names(self.column_names, 12)}."
        raise InputError(f"There is no column {quote_name(name)}. {hint}")


def read_file_bytes(path: str | Path, limit: limits.Limit = limits.FILE_SIZE) -> bytes:
    """Return a file's bytes. Raise InputError if it cannot be read or its size in MB exceeds `limit`."""
    if not isinstance(path, str | Path):
        raise InputError(f"Pass a path, not a {type(path).__name__}.")
    try:
        limit.validate_amount(Path(path).stat().st_size / limits.MEGABYTE, "The file")
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot open {quote_name(path)}: {error.strerror}.") from error


def load_source(source: object, limit: limits.Limit = limits.FILE_SIZE) -> tuple[bytes | pd.DataFrame, str]:
    """Return the content and display name of `source`: bytes for a path, a pandas DataFrame for any dataframe."""
    if isinstance(source, str | Path):
        return read_file_bytes(source, limit), Path(source).name
    return to_pandas(source), "DataFrame"


def parse_table(
    content: bytes | pd.DataFrame, name: str, options: ReadOptions | None = None, reference: Table | None = None
) -> Table:
    """Parse file bytes or a DataFrame into a Table, with the column types and formats of `reference` if it is set."""
    if isinstance(content, pd.DataFrame):
        return parse_table_frame(content, name, options, reference)
    return parse_table_bytes(content, name, options, reference)


def read_table(source: object, options: ReadOptions | None = None) -> Table:
    """Read a path or a dataframe into a Table."""
    return parse_table(*load_source(source), options)


def _read_string_table(content: bytes, options: ReadOptions, reference: Table | None) -> tuple[pa.Table, ReadMetadata]:
    """Read a workbook or delimited text into a table of strings. `reference` supplies a fallback encoding."""
    if content.startswith(WORKBOOK_SIGNATURES):
        return read_workbook(content, options)
    text, metadata = decode_content(content, options.encoding, reference.reading.encoding if reference else None)
    return read_delimited(text, metadata, options)


def _validate_and_decompress(content: bytes) -> bytes:
    """Return `content`, decompressed if necessary. Raise InputError if it is empty or exceeds the size limits."""
    limits.FILE_SIZE.validate_amount(len(content) / limits.MEGABYTE, "The file")
    if not (content := containers.decompress_content(content)):
        raise InputError("The file is empty. Choose a file that contains a table.")
    return content


def read_unparsed_frame(content: bytes, options: ReadOptions, reference: Table | None = None) -> pd.DataFrame:
    """Return a file's data rows without type inference: as strings, or for Parquet with the stored types."""
    if (content := _validate_and_decompress(content)).startswith(containers.PARQUET_SIGNATURE):
        return containers.read_parquet(content)[0]
    return _read_string_table(content, replace(options, not_missing=("NA",)), reference)[0].to_pandas()


def parse_table_bytes(
    content: bytes, name: str, options: ReadOptions | None = None, reference: Table | None = None
) -> Table:
    """Parse a file's bytes into a Table, hashing them in a background thread.

    `reference` is an earlier table. It supplies the column kinds, and the formats that `content` leaves ambiguous.
    """
    with ThreadPoolExecutor(1) as executor:
        hash_future = executor.submit(hashlib.sha256, content)
        table = _parse_decompressed_bytes(_validate_and_decompress(content), name, options or ReadOptions(), reference)
    return replace(table, sha256=hash_future.result().hexdigest())


def _parse_decompressed_bytes(content: bytes, name: str, options: ReadOptions, reference: Table | None) -> Table:
    """Parse Parquet, a workbook or delimited text into a Table, whose `sha256` the caller must set."""
    if content.startswith(containers.PARQUET_SIGNATURE):
        frame, string_columns = containers.read_parquet(content)
        table = parse_table_frame(frame, name, options, reference, string_columns)
        return replace(table, reading=ReadMetadata("parquet"))
    strings, metadata = _read_string_table(content, options, reference)
    reference_columns = reference.columns_by_name if reference else {}
    sources = dict(zip(align_column_names(strings.column_names, reference_columns), strings.columns, strict=True))
    typed_columns, metadata = parse_columns(sources, metadata, options, reference_columns)
    utc_offsets = _build_utc_offsets(typed_columns, lambda column_name: sources[column_name].to_pandas())
    if options.footer_rows is None and (is_total := find_total_rows(typed_columns)).any():
        typed_columns = [(_drop_rows(values, is_total), column) for values, column in typed_columns]
        utc_offsets = None if utc_offsets is None else utc_offsets[~is_total].reset_index(drop=True)
        note = f"Skipped {format_count(int(is_total.sum()), 'row')} of totals (--footer-rows 0 keeps them)."
        metadata = replace(metadata, total_row_indices=tuple(np.flatnonzero(is_total).tolist())).append_notes(note)
    original_strings = {
        column.name: sources[column.name].to_pandas()
        for _, column in typed_columns
        if _needs_original_strings(column, sources[column.name])
    }
    del strings
    sources.clear()
    pa.default_memory_pool().release_unused()  # otherwise Arrow keeps its buffers, many times the file's size
    return replace(_build_table(name, typed_columns, metadata, options, original_strings), utc_offsets=utc_offsets)


def _build_utc_offsets(typed_columns: list[TypedColumn], get_source: Callable[[str], pd.Series]) -> pd.DataFrame | None:
    """Return `Table.utc_offsets`. `get_source` returns the unparsed values of a column by name."""
    offsets_by_column = {
        column.name: offsets
        for values, column in typed_columns
        if column.kind == ColumnKind.DATE
        and (offsets := compute_utc_offsets(get_source(column.name), values, column)) is not None
    }
    return pd.DataFrame(offsets_by_column) if offsets_by_column else None


def _needs_original_strings(column: Column, strings: pa.ChunkedArray) -> bool:
    """Return whether `column` has merged labels, or is all integers with some formatted like 1.0 or 1,001."""
    if column.kind != ColumnKind.NUMBER or column.unit or column.bounds:
        return bool(column.merged)
    sample = strings[:_FORMAT_SAMPLE_ROW_COUNT].combine_chunks()
    values = parse_numbers(sample, column.decimal or ".")
    if np.nansum(np.abs(np.modf(values)[0])):
        return False
    return bool((~np.isnan(values) & ~match_pattern(sample, r"^\s*-?\d+\s*$")).any())


def parse_table_frame(
    frame: pd.DataFrame,
    name: str,
    options: ReadOptions | None = None,
    reference: Table | None = None,
    text_columns: Collection[str] = (),
) -> Table:
    """Convert `frame` into a Table, with the column types and formats of `reference` if it is set.

    `text_columns` are categorical only to save memory, so their kind is inferred as for any strings.
    """
    options = options or ReadOptions()
    reference_columns = reference.columns_by_name if reference else {}
    columns = extract_named_columns(frame)
    columns = dict(zip(align_column_names(list(columns), reference_columns), columns.values(), strict=True))
    sources = {
        column_name: convert_series(column_name, values, options, reference_columns.get(column_name))
        for column_name, values in columns.items()
    }
    merged_options = merge_categorical_options(options, columns, text_columns)
    typed_columns, metadata = parse_columns(sources, ReadMetadata("frame"), merged_options, reference_columns)
    original_strings = {column.name: columns[column.name].astype("str") for _, column in typed_columns if column.merged}
    table = _build_table(name, typed_columns, metadata, options, original_strings)
    table = replace(table, utc_offsets=_build_utc_offsets(typed_columns, columns.__getitem__))
    row_hashes = pd.util.hash_pandas_object(table.frame).values.tobytes()
    return replace(table, sha256=hashlib.sha256(repr(table.column_names).encode() + row_hashes).hexdigest())


def _drop_rows(values: pd.Series, is_dropped: np.ndarray) -> pd.Series:
    """Return `values` without the masked rows, reindexed from 0 and without unused categories."""
    remaining = values[~is_dropped].reset_index(drop=True)
    return remaining.cat.remove_unused_categories() if remaining.dtype == "category" else remaining


def _build_table(
    name: str,
    typed_columns: list[TypedColumn],
    metadata: ReadMetadata,
    options: ReadOptions,
    original_strings: dict[str, pd.Series],
) -> Table:
    """Profile `typed_columns` and combine them into a Table with an empty `sha256`."""
    string_frame = None
    if original_strings:
        string_frame = pd.DataFrame(original_strings).drop(index=list(metadata.total_row_indices), errors="ignore")
        string_frame = string_frame.reset_index(drop=True).astype("category")
    frame = pd.DataFrame({column.name: values for values, column in typed_columns}, copy=False)
    if len(typed_columns) == 1:
        metadata = metadata.append_notes(
            "The table has one column, so there is nothing to learn from. "
            "If it should have more, choose its separator (--separator)."
        )
    columns = tuple(map_on_local_threads(lambda typed_column: profile_column(*typed_column), typed_columns))
    return Table(name, "", frame, columns, metadata, options, original_strings=string_frame)


def list_column_notes(column: Column) -> list[str]:
    """Return notes on what parsing changed or assumed in `column`, apart from standard missing-value tokens."""
    name = quote_name(column.name)
    notes = [column.ambiguity_note] if column.ambiguity_note else []
    if column.unparsed_count:
        count_text = format_count(column.unparsed_count, "cell")
        notes.append(f"{name}: {count_text} with no {COLUMN_KIND_LABELS[column.kind]} counted as missing.")
    if column.bounds:
        count_text, examples = format_count(sum(column.bounds.values()), "cell"), format_names(column.bounds, 2)
        notes.append(f"{name}: {count_text} such as {examples} counted as a number just past the bound.")
    if column.unit == TIME_UNIT:
        note = f"{name} holds times or durations, which the models and their errors count in seconds."
        if column.short_time_unit:
            note += f" One such as 12:30 is read as starting with {column.short_time_unit}."
        notes.append(note)
    if column.merged:
        label, variants = next(iter(column.merged.items()))
        example = f", such as {format_names(variants, 3)} with {quote_name(label)}"
        notes.append(f"{name}: merged spellings that differ only by case or spacing{example} (--keep-case).")
    return notes
