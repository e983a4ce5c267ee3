"""The input for a user's estimator: the original DataFrame, or what pandas reads from a cleaned copy of the file."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype, is_string_dtype

from diagnostics.config.column_kinds import ColumnKind
from diagnostics.reading import containers
from diagnostics.reading.frames import extract_named_columns
from diagnostics.reading.table import Table, read_unparsed_frame


def attach_raw_frame(table: Table, content: bytes | pd.DataFrame, reference: Table | None = None) -> Table:
    """Return `table` with `raw_frame` set. `content` and `reference` are the arguments that it was parsed with."""
    if isinstance(content, bytes):
        decompressed = containers.decompress_content(content)
        if not decompressed.startswith(containers.PARQUET_SIGNATURE):
            return replace(table, raw_frame=_read_with_pandas(table, content, reference))
        content = pd.read_parquet(io.BytesIO(decompressed), **containers.PARQUET_OPTIONS)
    columns = dict(zip(table.column_names, extract_named_columns(content).values(), strict=True))
    return replace(table, raw_frame=pd.DataFrame(columns))


def _read_with_pandas(table: Table, content: bytes, reference: Table | None) -> pd.DataFrame:
    """Return the data rows of the file `content` with the dtypes that `pd.read_csv` infers from a cleaned copy.

    `table` is the parsed `content`. Columns that are strings in the raw frame of `reference` stay strings.
    """
    strings = read_unparsed_frame(content, table.options, reference).drop(index=list(table.reading.total_row_indices))
    reference_frame = reference.raw_frame if reference and reference.raw_frame is not None else pd.DataFrame()
    is_workbook = table.reading.format == "workbook"
    frame = pd.read_csv(
        io.StringIO(strings.to_csv(index=False, header=False)),
        names=table.column_names,
        dtype={name: "str" for name, values in reference_frame.items() if is_string_dtype(values)},
        na_values=list(table.options.missing),
        skip_blank_lines=False,
        low_memory=False,
    )
    for column in table.columns:
        name = column.name
        # The estimator may expect a unit as written, such as "45%".
        if column.kind == ColumnKind.NUMBER and not column.unit:
            frame[name] = _reconcile_numbers(frame[name], table.frame[name])
        elif column.unit == "%":
            expects_fractions = is_numeric_dtype(reference_frame[name]) if name in reference_frame else is_workbook
            if expects_fractions:
                frame[name] = table.frame[name] / 100  # as pd.read_excel reads a percentage
    return frame


def _reconcile_numbers(pandas_values: pd.Series, parsed_values: pd.Series) -> pd.Series:
    """Return `pandas_values` if they equal `parsed_values`, and otherwise `parsed_values`, as int64 if all are whole.

    The two differ where the file has decimal commas, thousands separators or missing-value tokens unknown to pandas.
    """
    floats = parsed_values.astype(float)
    if is_numeric_dtype(pandas_values) and np.allclose(pandas_values, floats, rtol=1e-12, atol=0, equal_nan=True):
        return pandas_values
    return floats.astype(np.int64) if (floats % 1 == 0).all() else floats
