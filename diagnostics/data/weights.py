"""The weight and exposure columns. With an exposure, models fit the rate, and the exposure is a further weight."""

import numpy as np
import pandas as pd

from diagnostics.config.column_kinds import ColumnKind
from diagnostics.config.settings import Settings
from diagnostics.data.encoding import format_value
from diagnostics.errors import InputError
from diagnostics.formatting import format_count, quote_name
from diagnostics.metrics import Array
from diagnostics.reading.table import Table
from diagnostics.weighting import Weights, multiply_weights


def get_weighting_columns(settings: Settings) -> dict[str, str]:
    """Return the names of the weight and exposure columns that are set, keyed by the name of their setting."""
    return {role: name for role, name in (("weight", settings.weight), ("exposure", settings.exposure)) if name}


def validate_weighting_kinds(table: Table, settings: Settings) -> None:
    """Raise InputError unless the weight and exposure columns hold numbers."""
    for role, name in get_weighting_columns(settings).items():
        if table.get_column(name).kind != ColumnKind.NUMBER:
            raise InputError(
                f"The {role} column {quote_name(name)} does not hold numbers. Pick another (--{role}).", role
            )


def validate_weighting_values(frame: pd.DataFrame, role: str, name: str) -> None:
    """Raise InputError if the column `name`, whose setting is `role`, has an unusable value or only zeros."""
    values = frame[name].to_numpy(float, na_value=np.nan)
    subject = f"The {role} column {quote_name(name)}"
    for defect, is_invalid in (("missing", np.isnan(values)), ("negative", values < 0), ("infinite", np.isinf(values))):
        if is_invalid.any():
            first_index = is_invalid.argmax()
            example = "" if defect == "missing" else f", {format_value(values[first_index])}"
            raise InputError(
                f"{subject} is {defect} in {format_count(int(is_invalid.sum()), 'row')} (first in row "
                f"{frame.index[first_index] + 1:,}{example}). Give those rows a value of 0 or more, or remove them.",
                role,
            )
    if len(values) and not values.any():
        raise InputError(f"{subject} is 0 in every row. Pick another column (--{role}).", role)


def drop_weightless_rows(frame: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    """Validate the weights and exposures in `frame`, and return it without the rows where either is 0."""
    for role, name in get_weighting_columns(settings).items():
        validate_weighting_values(frame, role, name)
        frame = frame[frame[name] > 0]
    return frame


def extract_exposures(frame: pd.DataFrame, settings: Settings) -> Weights:
    return frame[settings.exposure].to_numpy(float) if settings.exposure else None


def extract_weights(frame: pd.DataFrame, settings: Settings) -> Weights:
    """Return the weight of each row in fits and scores: its sample weight times its exposure."""
    sample_weights = frame[settings.weight].to_numpy(float) if settings.weight else None
    return multiply_weights(sample_weights, extract_exposures(frame, settings))


def convert_to_rates(amounts: Array, frame: pd.DataFrame, settings: Settings) -> Array:
    """Divide `amounts`, of shape (rows,) or (rows, 1) and in the target's unit, by the exposures in `frame`, if any."""
    exposures = extract_exposures(frame, settings)
    return amounts if exposures is None else np.asarray((amounts.T / exposures).T)
