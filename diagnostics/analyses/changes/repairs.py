"""A repair: a change of unit or a mapping of labels that may undo the shift of one column."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from diagnostics.data.dataset import InputRows

_MIN_IMPLAUSIBLE_FACTOR = 7  # a judgement
_DECIMAL_COUNT = 9  # removes the rounding error of a division, so that whole numbers come back whole


@dataclass(frozen=True)
class Repair:
    """Maps each (current, reference) pair in `labels`, or without any, computes (value - offset) / divisor."""

    description: str  # of the shift that it undoes, as a phrase that follows the column name
    restores_column: bool  # whether the repaired values are distributed like the reference values
    divisor: float = 1
    offset: float = 0
    labels: tuple[tuple[str, str], ...] = ()  # typed values, converted to strings
    ambiguous_description: str = ""  # replaces `description` if another pairing of the labels does as well

    @property
    def factor(self) -> float:
        return max(self.divisor, 1 / self.divisor)

    @property
    def could_be_real_shift(self) -> bool:
        """Whether a season or a filter could move a column as far as this change of unit does."""
        return not self.offset and self.factor < _MIN_IMPLAUSIBLE_FACTOR

    def convert_values(self, values: Any) -> Any:
        return np.round((values - self.offset) / self.divisor, _DECIMAL_COUNT)


def apply_repairs(current: InputRows, reference: InputRows, repairs: dict[str, Repair]) -> InputRows:
    """Return a copy of `current` with `repairs` applied, by column name. Labels are spelled as in `reference`."""
    typed, raw = current.typed.copy(), None if current.raw is None else current.raw.copy()
    frame_pairs = [(typed, reference.typed)]
    if raw is not None and reference.raw is not None:
        frame_pairs.append((raw, reference.raw))
    for name, repair in repairs.items():
        for frame, reference_frame in frame_pairs:
            if not repair.labels and frame[name].dtype.kind in "if":
                frame[name] = repair.convert_values(frame[name])
            for current_label, reference_label in repair.labels:
                value = reference_frame[name][_match_label(reference.typed[name], reference_label)].iloc[0]
                frame[name] = _replace_values(frame[name], _match_label(current.typed[name], current_label), value)
    return replace(current, typed=typed, raw=raw)


def _match_label(values: pd.Series, label: str) -> Any:
    """Return a mask of the `values` whose string form is `label`."""
    return values.isin([value for value in values.unique() if str(value) == label]).to_numpy()


def _replace_values(values: pd.Series, row_mask: Any, value: Any) -> pd.Series:
    if values.dtype == "category" and value not in values.cat.categories:
        values = values.cat.add_categories([value])
    return values.mask(row_mask, value)
