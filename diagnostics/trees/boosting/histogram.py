"""Histograms of a node's gradients, hessians and row count, by feature and bin."""

import numpy as np

from diagnostics.metrics import Array
from diagnostics.trees.boosting.state import BIN_WIDTH, BoostingState
from diagnostics.trees.jit import add_simd, jit_inline, jit_no_alloc_kernel, uint64

_UNROLLED_ROW_COUNT = 4  # scikit-learn's; the rows that do not fill such a group count as even rows


@jit_no_alloc_kernel
def build_histogram(
    state: BoostingState, gradients: Array, hessians: Array, start: int, stop: int, histogram_index: int
) -> None:
    """Fill `state.histograms[histogram_index]` from the rows `state.row_indices[start:stop]`.

    Like scikit-learn, sum the rows at even and at odd positions separately, and then add the two sums.
    """
    rows, histogram = state.row_indices[start:stop], state.histograms[histogram_index]
    paired_count = len(rows) - len(rows) % _UNROLLED_ROW_COUNT
    _add_rows(state, gradients, hessians, rows[:paired_count:2], state.even_sums)
    _add_rows(state, gradients, hessians, rows[paired_count:], state.even_sums)
    _add_rows(state, gradients, hessians, rows[1:paired_count:2], state.odd_sums)
    sums = histogram.flat
    for index in range(histogram.size):
        sums[index] = state.even_sums[index] + state.odd_sums[index]
        state.even_sums[index] = state.odd_sums[index] = 0


@jit_inline
def _add_rows(state: BoostingState, gradients: Array, hessians: Array, rows: Array, sums: Array) -> None:
    """Add each of `rows` to its bin of every feature in `sums`, which is a flattened histogram."""
    for row in rows:
        addends, row_bins = (np.float64(gradients[row]), np.float64(hessians[row]), 1.0, 0.0), state.row_bins[row]
        for feature in range(len(row_bins)):
            add_simd(sums, uint64(BIN_WIDTH * (state.bin_offsets[feature] + row_bins[feature])), addends)


@jit_inline
def subtract_histogram(state: BoostingState, parent_index: int, child_index: int) -> None:
    """Turn a parent's histogram into that of one child, by subtracting the other child's."""
    parent, child = state.histograms[parent_index].flat, state.histograms[child_index].flat
    for index in range(state.histograms[parent_index].size):
        parent[index] -= child[index]
