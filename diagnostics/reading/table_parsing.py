"""Type inference across a table's columns, which share a decimal mark and may follow a reference table."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from diagnostics.config import limits
from diagnostics.config.column_kinds import COLUMN_KIND_LABELS, ColumnKind
from diagnostics.config.settings import ReadOptions
from diagnostics.errors import InputError
from diagnostics.formatting import format_names, quote_name
from diagnostics.reading.columns import Column, TypedColumn
from diagnostics.reading.delimited import UNQUOTED_NA
from diagnostics.reading.numbers import DecimalMarkEvidence, detect_decimal_mark
from diagnostics.reading.records import ReadMetadata
from diagnostics.reading.string_column import StringColumn
from diagnostics.reading.type_inference import parse_string_column
from diagnostics.runtime.pool import map_on_local_threads

ColumnSources = Mapping[str, TypedColumn | StringColumn | pa.ChunkedArray]
_PERCENT_SCALE_CUTOFF = 10  # the geometric mean of the two possible scale ratios, 1 and 100


def align_column_names(column_names: list[str], reference_columns: Mapping[str, Column]) -> list[str]:
    """Replace each name that differs from a reference column's name only by case or spacing with that name."""
    unmatched = {_normalize_column_name(name): name for name in reference_columns if name not in column_names}
    return [
        name if name in reference_columns else unmatched.pop(_normalize_column_name(name), name)
        for name in column_names
    ]


def _normalize_column_name(name: str) -> str:
    return " ".join(name.casefold().split())


def parse_columns(
    sources: ColumnSources, metadata: ReadMetadata, options: ReadOptions, reference_columns: Mapping[str, Column]
) -> tuple[list[TypedColumn], ReadMetadata]:
    """Parse the string columns in `sources`, and return all typed columns and `metadata` with the decimal mark.

    A column that is in `reference_columns` takes the kind of its reference column.
    """
    row_count = _count_rows(next(iter(sources.values())))
    limits.ROW_COUNT.validate_amount(row_count, f"The table, with {row_count:,} rows,")
    kinds, orders = dict(options.kinds), dict(options.orders)
    unknown_names = [name for name in (*kinds, *orders, *options.keep_case) if name not in sources]
    if unknown_names and not reference_columns:
        raise InputError(
            f"There is no column {format_names(unknown_names)}. The columns are {format_names(sources, 12)}."
        )

    def encode_and_detect_mark(name: str) -> tuple[StringColumn, DecimalMarkEvidence]:
        source = sources[name]
        strings = source if isinstance(source, StringColumn) else StringColumn.from_arrow(name, source)
        return strings, detect_decimal_mark(strings.unitless_dictionary)

    typed_columns = {name: source for name, source in sources.items() if isinstance(source, tuple)}
    encoded = map_on_local_threads(encode_and_detect_mark, [name for name in sources if name not in typed_columns])
    marks = {evidence.mark for _, evidence in encoded if evidence.mark}
    file_mark = options.decimal or (marks.pop() if len(marks) == 1 else None)  # None if the columns disagree

    def parse_column(encoded_column: tuple[StringColumn, DecimalMarkEvidence]) -> TypedColumn:
        """Parse one column with the first known decimal mark: the user's, its own, the file's or the reference's."""
        strings, evidence = encoded_column
        mark = options.decimal or evidence.mark or file_mark
        if reference := reference_columns.get(strings.name):
            mark = mark or reference.decimal
            values, column = _parse_like_reference(strings, mark or ".", options, reference)
        else:
            default_kind = ColumnKind.CATEGORY if strings.name in orders else None
            kind = ColumnKind(kinds[strings.name]) if strings.name in kinds else default_kind
            values, column = parse_string_column(strings, mark or ".", options, kind)
        column = _check_decimal_mark(column, evidence, mark, metadata.separator)
        return values, _restore_na_token(column) if metadata.has_quoted_strings else column

    typed_columns |= {column.name: (values, column) for values, column in map_on_local_threads(parse_column, encoded)}
    return [typed_columns[name] for name in sources], replace(metadata, decimal=file_mark or ".")


def _count_rows(source: TypedColumn | StringColumn | pa.ChunkedArray) -> int:
    if isinstance(source, tuple):
        return len(source[0])
    return len(source.codes if isinstance(source, StringColumn) else source)


def _parse_like_reference(
    strings: StringColumn, decimal_mark: str, options: ReadOptions, reference: Column
) -> TypedColumn:
    """Parse `strings` with the kind, date order, placeholder dates and scale of the column `reference`."""
    placeholders = tuple(reference.read_as_missing) if reference.kind == ColumnKind.DATE else ()
    date_order = options.date_order or reference.date_order
    options = replace(options, date_order=date_order, missing=options.missing + placeholders)
    if reference.is_binary_indicator:
        strings = strings.convert_booleans_to_digits()
    try:
        values, column = parse_string_column(strings, decimal_mark, options, reference.kind, reference)
    except InputError as error:
        if error.option != "kinds":
            raise
        examples = format_names(strings.count_occurrences(np.ones(len(strings.dictionary), bool)), 3)
        raise InputError(
            f"{quote_name(strings.name)} holds {COLUMN_KIND_LABELS[reference.kind]}s in the first table, "
            f"and values such as {examples} here. Use the format of the first table."
        ) from error
    return _rescale_percentages(values, column, reference)


def _rescale_percentages(values: pd.Series, column: Column, reference: Column) -> TypedColumn:
    """Convert 8.9% to 0.089 if `reference` has unitless numbers whose magnitude is nearer to that than to 8.9."""
    if column.unit != "%" or reference.unit or not isinstance(reference.max, float | int):
        return values, column
    reference_magnitude = max(abs(float(reference.min or 0)), abs(reference.max))
    if reference_magnitude < values.abs().max() / _PERCENT_SCALE_CUTOFF:
        return values / 100, replace(column, unit=None)
    return values, column


def _restore_na_token(column: Column) -> Column:
    """Return `column` with the internal marker for an unquoted NA renamed to "NA" in `read_as_missing`."""
    counts = {"NA" if token == UNQUOTED_NA else token: count for token, count in column.read_as_missing.items()}
    return replace(column, read_as_missing=counts)


def _check_decimal_mark(
    column: Column, evidence: DecimalMarkEvidence, decimal_mark: str | None, separator: str | None
) -> Column:
    """Return `column`, flagged as ambiguous if it needs a `decimal_mark` and none is known.

    Raise InputError if the column's `evidence` contradicts `decimal_mark`.
    """
    if column.kind != ColumnKind.NUMBER:
        return column
    if evidence.mark not in (None, decimal_mark):
        raise InputError(
            f"The numbers in {quote_name(column.name)} are written with {quote_name(evidence.mark)}, and cannot be "
            f"read with the decimal mark {quote_name(decimal_mark)}. Choose the other mark, or neither (--decimal).",
            "decimal",
        )
    if evidence.ambiguous_example and not decimal_mark and not column.ambiguity_note:
        return _flag_ambiguous_decimal_mark(column, evidence.ambiguous_example, separator)
    return column


def _flag_ambiguous_decimal_mark(column: Column, example: str, separator: str | None) -> Column:
    """Return `column` with a message that a number like `example` (1,234) is ambiguous, unless convention resolves it.

    A decimal point is the convention, except in files that avoid the comma as their field `separator`.
    """
    is_significant = separator == ";" or ("," in example and separator not in (",", None))
    if not is_significant and "," not in example:
        return column
    message = (
        f"Nothing in the file says whether {example} in {quote_name(column.name)} has a decimal mark or a "
        "thousands separator. Set the decimal mark (--decimal point or comma)."
    )
    return replace(column, ambiguity_note=message, is_ambiguity_significant=is_significant)
