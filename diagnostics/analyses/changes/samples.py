"""One column's values in the reference rows or the current rows, and their weighted statistics."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from diagnostics.metrics import Array
from diagnostics.weighting import Weights, compute_weighted_mean, select_weights


@dataclass(frozen=True, eq=False)
class ColumnSample:
    """The values of one column, with a positive weight for each. Quantiles require that no value is missing."""

    values: pd.Series
    weights: Weights = None
    effective_sample_ratio: float = 1  # the effective sample size divided by the row count, due to groups alone

    def select_rows(self, row_mask: Array | pd.Series) -> ColumnSample:
        row_mask = np.asarray(row_mask)
        return replace(self, values=self.values[row_mask], weights=select_weights(self.weights, row_mask))

    def drop_missing(self) -> ColumnSample:
        return self.select_rows(self.values.notna())

    def compute_mean(self, row_values: Array | pd.Series) -> float:
        """Return the weighted mean of `row_values`, one for each row. For a mask, that is the fraction it selects."""
        return float(compute_weighted_mean(np.asarray(row_values), self.weights))

    def compute_quantiles(self, levels: Any, interpolation: str = "lower") -> pd.Series:
        """Return the quantiles at `levels`. With weights they invert the distribution function, never interpolated."""
        if self.weights is None or not len(self.values):
            return self.values.quantile(levels, interpolation=interpolation)
        order = np.argsort(self.values.to_numpy())
        cumulative_weights = self.weights[order].cumsum()
        return self.values.iloc[order[cumulative_weights.searchsorted(np.multiply(levels, cumulative_weights[-1]))]]

    def compute_median(self, interpolation: str = "lower") -> Any:
        return self.compute_quantiles([0.5], interpolation).iloc[0]

    def compute_frequencies(self) -> pd.Series:
        """Return the weighted fraction of each value that occurs, the largest first. Missing values are ignored."""
        if self.weights is None:
            totals = self.values.value_counts()
        else:
            weights_by_value = pd.Series(self.weights).groupby(self.values.reset_index(drop=True))
            totals = weights_by_value.sum().sort_values(ascending=False)
        return totals[totals > 0] / totals.sum()

    def compute_mode(self) -> Any:
        """Return the most frequent value, and the smallest one if several are equally frequent."""
        return self.compute_frequencies().sort_index().idxmax()

    def convert_to_objects(self) -> ColumnSample:
        """Return the sample with plain objects as values, so that they align with those of other categories."""
        return replace(self, values=self.values.astype(object))


def compute_mean_and_standard_error(values: Array, weights: Weights) -> tuple[float, float]:
    """Return the weighted mean of `values` and its linearized standard error, for independent rows."""
    mean = float(compute_weighted_mean(values, weights))
    deviations = values - mean if weights is None else (values - mean) * weights / weights.mean()
    return mean, float(np.linalg.norm(deviations) / len(values))
