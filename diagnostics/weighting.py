"""Statistics of weighted rows. Everywhere, `weights=None` means that each row has the weight 1."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Weights = NDArray[Any] | None


def select_weights(weights: Weights, selector: Any) -> Weights:
    """Return the weights of the rows that `selector`, a mask or indices, selects."""
    return None if weights is None else weights[selector]


def fill_weights(weights: Weights, row_count: int) -> NDArray[Any]:
    """Return `weights` as an array, with 1 for each of `row_count` rows if there are none."""
    return np.ones(row_count) if weights is None else weights


def multiply_weights(first: Weights, second: Weights) -> Weights:
    if first is None or second is None:
        return second if first is None else first
    return np.asarray(first * second)


def compute_weighted_mean(values: NDArray[Any], weights: Weights, axis: int = -1) -> Any:
    """Return the mean of `values` along `axis`, which runs over the rows."""
    return np.average(values, axis, weights)


def compute_weighted_variance(values: NDArray[Any], weights: Weights) -> float:
    """Return the mean squared distance of one-dimensional `values` from their mean."""
    return float(compute_weighted_mean(np.square(values - compute_weighted_mean(values, weights)), weights))


def compute_effective_size(weights: NDArray[Any]) -> float:
    """Return Kish's effective sample size: the number of equally weighted rows whose mean is as precise."""
    return float(np.square(weights.sum()) / np.square(weights).sum()) if weights.any() else 0.0
