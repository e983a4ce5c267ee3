"""The working memory that all trees of one boosting fit share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from diagnostics.metrics import Array

GRADIENT, HESSIAN, COUNT = range(3)  # the last axis of a histogram
BIN_WIDTH = 4  # its length, padded so that a bin is one SIMD vector
_CACHE_LINE_BYTES = 64
_NODE_DTYPE = np.dtype(
    [
        ("start", "i8"),  # of the node's slice of row_indices
        ("stop", "i8"),
        ("depth", "i8"),
        ("histogram_index", "i8"),
        ("gradient", "f8"),  # summed over the node's rows, like the hessian
        ("hessian", "f8"),
        ("value", "f8"),  # before the learning rate is applied
        ("left_child", "i8"),  # 0 for a leaf; the right child follows the left
        # The best split. A leaf may have one that was never applied.
        ("gain", "f8"),
        ("feature", "i8"),
        ("bin", "i8"),  # the last that goes left
        ("is_missing_left", "?"),
        ("left_gradient", "f8"),
        ("left_hessian", "f8"),
        # For the conversion to depth-first order.
        ("subtree_size", "i8"),
        ("output_index", "i8"),
    ],
    align=True,
)


class BoostingParams(NamedTuple):
    """The hyperparameters of one tree."""

    max_leaf_count: int
    max_depth: int
    min_samples_leaf: int
    learning_rate: float


class BoostingState(NamedTuple):
    """The binned training rows, and the buffers in which a tree is grown.

    A histogram holds the bins of all features end to end. Each feature's last bin is for its missing values.
    """

    row_bins: Array  # (rows, features), uint8: each value's index among its feature's bins
    code_count: int  # scikit-learn's n_bins, whose last code means missing
    has_missing: Array  # by feature
    bin_offsets: Array  # each feature's first bin in a histogram, and then the total bin count
    thresholds: Array  # each bin's upper edge
    histograms: Array  # (leaves, bins, BIN_WIDTH)
    even_sums: Array  # a flattened histogram, which is zero between uses
    odd_sums: Array
    row_indices: Array  # ordered so that each node's rows are one slice
    right_rows: Array  # a buffer for partitioning
    nodes: Array
    heap: Array  # the indices of the nodes that can be split, by descending gain


def create_state(codes: Array, code_count: int, bin_edges: Sequence[Array], max_leaf_count: int) -> BoostingState:
    """Allocate the state for scikit-learn's binned (rows, features) `codes`. `bin_edges` are the inner edges."""
    thresholds = [np.append(edges, [np.inf, np.inf]) for edges in bin_edges]
    bin_offsets = np.cumsum([0, *map(len, thresholds)])
    missing_bins = (np.diff(bin_offsets) - 1).astype(np.uint8)
    return BoostingState(
        row_bins=np.minimum(codes, missing_bins, order="C"),
        code_count=code_count,
        has_missing=(codes == code_count - 1).any(axis=0),
        bin_offsets=bin_offsets,
        thresholds=np.concatenate(thresholds),
        histograms=np.empty((max_leaf_count, bin_offsets[-1], BIN_WIDTH)),
        even_sums=_allocate_aligned_zeros(bin_offsets[-1] * BIN_WIDTH),
        odd_sums=_allocate_aligned_zeros(bin_offsets[-1] * BIN_WIDTH),
        row_indices=np.empty(len(codes), np.uint32),
        right_rows=np.empty(len(codes), np.uint32),
        nodes=np.zeros(2 * max_leaf_count - 1, _NODE_DTYPE),
        heap=np.empty(max_leaf_count, np.int64),
    )


def _allocate_aligned_zeros(size: int) -> Array:
    """Return `size` zeros that start on a cache line, so that no bin straddles two."""
    buffer = np.zeros(size + _CACHE_LINE_BYTES)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES // buffer.itemsize
    return buffer[start : start + size]
