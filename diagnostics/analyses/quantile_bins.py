"""Bins of about equal weight, in which tied values stay together."""

import numpy as np

from diagnostics.metrics import Array


def assign_quantile_bins(values: Array, weights: Array, bin_count: int) -> Array:
    """Return each value's bin index, below `bin_count`. Ties take the bin of their mean rank, so a bin can be empty."""
    _, tie_indices, tie_sizes = np.unique(values, return_inverse=True, return_counts=True)
    tie_weights = np.bincount(tie_indices, weights)
    mean_weights_below = tie_weights.cumsum() - tie_weights * (tie_sizes + 1) / (2 * tie_sizes)
    # The constant keeps rounding error from moving a value that is exactly on an edge into the bin below.
    bin_indices = (bin_count * mean_weights_below / weights.sum() + 1e-9).astype(int)
    return np.asarray(bin_indices.clip(0, bin_count - 1)[tie_indices])
