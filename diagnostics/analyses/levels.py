"""The levels of a column, which are its labels or its bins, and the statistics that compare rows across them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from diagnostics.analyses.predictions import Predictions
from diagnostics.analyses.uncertainty import Estimate, estimate_mean, estimate_weighted_rate
from diagnostics.data.encoding import MISSING_LABEL, format_value
from diagnostics.metrics import Array
from diagnostics.weighting import select_weights

OTHER_LEVELS_LABEL = "(all others)"
_MAX_LEVEL_COUNT = 12  # that one chart can show; a judgement
_OTHER_LEVELS_KEY, _MISSING_KEY = 1000, 1001  # sort after every other level


@dataclass(frozen=True, eq=False)
class Levels:
    """A partition of rows by one column: its bins or most frequent labels in order, the rest, and missing values."""

    values: pd.Series
    codes: Array  # each row's level index
    keys: Array  # of each level

    @property
    def count(self) -> int:
        return len(self.keys)

    def build_masks(self, format_level: Callable[[Any], str] = format_value) -> dict[str, Array]:
        """Return each level's row mask by its label. `format_level` formats a label, or the end of a bin."""
        masks = (self.codes == code for code in range(self.count))
        return {self._format_label(key, mask, format_level): mask for key, mask in zip(self.keys, masks, strict=True)}

    def _format_label(self, key: int, mask: Array, format_level: Callable[[Any], str]) -> str:
        if key >= _OTHER_LEVELS_KEY:
            return MISSING_LABEL if key == _MISSING_KEY else OTHER_LEVELS_LABEL
        members = self.values[mask]
        ends = [members.iloc[0]] if members.dtype == "category" else [members.min(), members.max()]
        return " to ".join(dict.fromkeys(map(format_level, ends)))


def assign_levels(values: pd.Series, bin_count: int = 5) -> Levels:
    """Partition rows by `values`. Numbers or dates with many distinct values get `bin_count` bins of equal size."""
    if values.dtype != "category" and values.nunique() > _MAX_LEVEL_COUNT:
        row_keys = (bin_count * (values.rank(method="min").to_numpy(float) - 1) / values.count()) // 1
    else:
        row_keys = list_frequent_values(values, _MAX_LEVEL_COUNT).sort_values().get_indexer(values)
    row_keys = np.where(values.isna(), _MISSING_KEY, np.where(row_keys < 0, _OTHER_LEVELS_KEY, row_keys))
    codes, keys = pd.factorize(row_keys.astype(int), sort=True)
    return Levels(values, codes, keys)


def assign_held_out_levels(train: pd.DataFrame, column: str, predictions: Predictions, bin_count: int = 5) -> Levels:
    """Partition the rows of `predictions` by their values in the column `column` of `train`."""
    return assign_levels(train[column].loc[predictions.rows["row"]], bin_count)


def list_frequent_values(values: pd.Series, max_count: int) -> pd.Index:
    """Return up to `max_count` distinct values, the most frequent first."""
    counts = values.value_counts()
    return counts.index[counts > 0][:max_count]


def estimate_outcome_mean(predictions: Predictions, outcomes: Array, mask: Array) -> Estimate:
    """Return the weighted mean of `outcomes` in `mask`, with a 95% interval that is exact if they are booleans."""
    if not mask.any():
        return Estimate(np.nan, np.nan, np.nan)
    estimate = estimate_weighted_rate if outcomes.dtype == bool else estimate_mean
    return estimate(outcomes[mask], predictions.group_ids[mask], select_weights(predictions.weights, mask))


def compute_critical_t(one_sided_alpha: float, test_count: int, degrees_of_freedom: Any = np.inf) -> Any:
    """Return the t statistic that chance exceeds in any of `test_count` tests with probability `one_sided_alpha`."""
    return stdtrit(degrees_of_freedom, 1 - one_sided_alpha / test_count)
