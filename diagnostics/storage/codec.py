"""Convert dataclasses to and from JSON, with DataFrames and arrays stored separately as Parquet.

Decoding takes types only from the code's annotations, never from the file.
"""

import io
import math
import types
from contextvars import ContextVar
from typing import Any, Protocol, get_args

import cattrs
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as parquet
from pandas.api.types import infer_dtype

from diagnostics.config.enums import StringEnum
from diagnostics.metrics import Array

type Tabular = pd.DataFrame | np.ndarray
_PRIMITIVE_TYPES = (str, int, float, bool, types.NoneType)


class TabularStorage(Protocol):
    """Storage for DataFrames and arrays, by name: a zip archive, or the encrypted store."""

    def write_table(self, value: Tabular) -> str: ...

    def read_table(self, name: str) -> Any: ...


_active_storage: ContextVar[TabularStorage] = ContextVar("active_storage")


def encode_value(value: Any, storage: TabularStorage, annotation: Any = None) -> Any:
    """Convert `value` to JSON-compatible data. Tables and arrays are written to `storage` and replaced by name."""
    with _active_storage.set(storage):
        return _converter.unstructure(value, annotation)


def decode_value(encoded: Any, storage: TabularStorage, annotation: Any) -> Any:
    """Convert `encoded` to an instance of `annotation`. Raise one of DECODE_ERRORS if it does not match that type."""
    with _active_storage.set(storage):
        return _converter.structure(encoded, annotation)


DECODE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, cattrs.errors.ForbiddenExtraKeysError)
_ARRAY_COLUMN = "array of one dimension"


def to_parquet(value: Tabular) -> bytes:
    """Serialize a DataFrame or a 1-D array as Parquet. Columns of mixed types are converted to strings."""
    frame = pd.DataFrame({_ARRAY_COLUMN: value}) if isinstance(value, np.ndarray) else value
    object_columns = frame.columns[frame.dtypes == "object"]
    mixed_columns = [
        name
        for name in object_columns
        if infer_dtype(frame[name]).startswith("mixed") and not isinstance(frame[name].iloc[0], list | np.ndarray)
    ]
    if mixed_columns:  # a user's DataFrame can hold values of any type
        frame = frame.astype(dict.fromkeys(mixed_columns, "str"))
    buffer = io.BytesIO()
    frame.to_parquet(buffer, index=False, compression="zstd")
    return buffer.getvalue()


def from_parquet(content: bytes) -> Tabular:
    """Deserialize the DataFrame or 1-D array that `to_parquet` wrote."""
    frame = parquet.ParquetFile(pa.BufferReader(content)).read().to_pandas()
    return frame[_ARRAY_COLUMN].to_numpy(copy=True) if list(frame.columns) == [_ARRAY_COLUMN] else frame


def _require_instance(value: Any, expected_type: Any) -> Any:
    """Return `value`, or raise TypeError if it is not an instance of `expected_type`."""
    if not isinstance(value, expected_type):
        raise TypeError(f"expected {expected_type}, found {type(value).__name__}")
    return value


def _load_tabular(name_or_value: Any, expected_type: type) -> Any:
    """Read the named table or array from the active storage, and check its type. A migration may pass the value."""
    value = _active_storage.get().read_table(name_or_value) if isinstance(name_or_value, str) else name_or_value
    return _require_instance(value, expected_type)


def _encode_primitive(value: Any) -> Any:
    """Convert a scalar to JSON. A non-finite float, which JSON lacks, becomes a dictionary such as {"float": "inf"}."""
    value = value.item() if isinstance(value, np.generic) else value
    return {"float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _decode_primitive(value: Any, annotation: Any) -> Any:
    """Decode a JSON scalar, and check it against `annotation`. An int is accepted for a float."""
    allowed_types = get_args(annotation) or (annotation,)
    if float not in allowed_types:
        return _require_instance(value, allowed_types)
    return float(value["float"]) if isinstance(value, dict) else _require_instance(value, (*allowed_types, int))


def _is_primitive_type(annotation: Any) -> bool:
    """Return whether `annotation` is str, int, float, bool or None, or a union of those."""
    member_types = get_args(annotation) if isinstance(annotation, types.UnionType) else (annotation,)
    return all(member_type in _PRIMITIVE_TYPES for member_type in member_types)


def _build_converter() -> cattrs.Converter:
    """Build a strict cattrs converter with hooks for primitives, enums, DataFrames, arrays and indexes."""
    converter = cattrs.Converter(detailed_validation=False, forbid_extra_keys=True)
    converter.register_unstructure_hook_func(_is_primitive_type, _encode_primitive)
    converter.register_structure_hook_func(_is_primitive_type, _decode_primitive)
    for primitive_type in (str, int, float, bool):  # cattrs's own hooks for these would coerce any value
        converter.register_unstructure_hook(primitive_type, _encode_primitive)
        converter.register_structure_hook(primitive_type, _decode_primitive)
    converter.register_unstructure_hook(StringEnum, str)
    converter.register_structure_hook(StringEnum, lambda value, enum_type: enum_type(value))
    converter.register_unstructure_hook(np.generic, _encode_primitive)
    converter.register_unstructure_hook_func(
        lambda annotation: annotation in (pd.DataFrame, Array), lambda value: _active_storage.get().write_table(value)
    )
    converter.register_structure_hook(pd.DataFrame, _load_tabular)
    converter.register_structure_hook_func(
        lambda annotation: annotation == Array, lambda name, _: _load_tabular(name, np.ndarray)
    )
    converter.register_unstructure_hook(pd.Index, lambda labels: labels.tolist())
    converter.register_structure_hook(
        pd.Index, lambda labels, _: pd.Index(_require_instance(labels, list), dtype="str")
    )
    return converter


_converter = _build_converter()
