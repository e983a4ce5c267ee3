"""Conversion of values to strict JSON, and the serializers for a parsed table."""

import json
import math
from dataclasses import is_dataclass
from functools import singledispatch
from typing import Any

import numpy as np
import pandas as pd

from diagnostics.reading.columns import Column
from diagnostics.reading.records import ReadMetadata
from diagnostics.reading.table import Table

JsonDocument = dict[str, Any]


@singledispatch
def serialize(value: object) -> JsonDocument:
    """Return a dataclass's public keys. Each class registers its own, so that renaming a field changes no key."""
    raise TypeError(f"{type(value).__name__} has no JSON serializer. Register one in exports/serializers.py.")


@serialize.register
def _serialize_reading(reading: ReadMetadata) -> JsonDocument:
    return {
        "format": reading.format,
        "encoding": reading.encoding,
        "separator": reading.separator,
        "sheet": reading.sheet,
        "sheets": reading.sheets,
        "header_row": reading.header_row,
        "units_rows": reading.units_rows,
        "footer_rows": reading.footer_rows,
        "total_rows": reading.total_row_indices,
        "damaged_lines": reading.damaged_lines,
        "encoding_guess": reading.encoding_note,
        "quotes_its_text": reading.has_quoted_strings,
        "decimal": reading.decimal,
        "notes": reading.notes,
    }


@serialize.register
def _serialize_column(column: Column) -> JsonDocument:
    return {
        "name": column.name,
        "kind": column.kind,
        "missing": column.missing,
        "distinct": column.distinct,
        "min": column.min,
        "max": column.max,
        "mean": column.mean,
        "infinite": column.infinite_count,
        "read_as_missing": column.read_as_missing,
        "strays": column.unparsed_count,
        "merged": column.merged,
        "bounds": column.bounds,
        "is_ordered": column.is_ordered,
        "decimal": column.decimal,
        "unit": column.unit,
        "short_times": column.short_time_unit,
        "date_order": column.date_order,
        "guess": column.ambiguity_note,
        "guess_matters": column.is_ambiguity_significant,
    }


def to_json_compatible(value: Any) -> Any:
    """Recursively convert dataclasses, DataFrames and NumPy values to JSON types. NaN and infinity become None."""
    if is_dataclass(value):
        return to_json_compatible(serialize(value))
    if isinstance(value, pd.DataFrame):
        return to_json_compatible(value.to_dict("records"))
    if isinstance(value, dict):
        return {key: to_json_compatible(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [to_json_compatible(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def format_json(document: JsonDocument) -> str:
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def serialize_table(table: Table) -> JsonDocument:
    """Return the "data" key of the JSON document: the file's name, digest, read options and column profiles."""
    data = {"file": table.name, "sha256": table.sha256, "rows": table.primary_row_count, **serialize(table.reading)}
    if test_file := table.test_file:
        data["test_file"] = {"file": test_file.name, "sha256": test_file.sha256, "rows": test_file.row_count}
    return {"data": to_json_compatible(data | {"columns": table.columns})}
