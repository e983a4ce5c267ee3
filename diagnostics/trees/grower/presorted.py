"""Continuous features, whose rows are sorted once for each tree and stay sorted through every split.

A histogram of such a feature has about one row in each level, and outgrows the CPU cache. So each row instead gets a
level of its own, which is filled once for each node and shared by all these features. That level follows from the row's
position in the node, so a node's levels are contiguous in memory.
"""

import numpy as np

from diagnostics.metrics import Array
from diagnostics.trees.grower.histogram import add_row_to_bin
from diagnostics.trees.grower.ranked_features import RankedFeatures
from diagnostics.trees.grower.state import GrowerState, NodeSamples, unpack_row_count
from diagnostics.trees.jit import jit_inline, jit_inline_ir, select_branchless, uint64

_OUT_OF_BAG = np.uint32(2**32 - 1)


@jit_inline
def has_presorted_features(state: GrowerState) -> bool:
    return bool(state.sorted_positions.shape[1] > 0)


@jit_inline
def get_first_row_level(state: GrowerState) -> uint64:
    """Return the level of the row at position 0 of any node. The features' levels come before it."""
    return uint64(len(state.present_levels) - 1)


@jit_inline
def sort_root_positions(features: RankedFeatures, state: GrowerState, in_bag_rows: Array) -> None:
    """For each presorted feature, list the positions in `in_bag_rows` in ascending order of the rows' values."""
    state.root_positions[:] = _OUT_OF_BAG
    for position in range(len(in_bag_rows)):
        state.root_positions[in_bag_rows[position]] = position
    for index in range(state.sorted_positions.shape[1]):
        positions, rows, count = state.sorted_positions[0, index], features.sorted_rows[index], uint64(0)
        for i in range(len(rows)):
            positions[count] = root_position = state.root_positions[rows[i]]
            count += uint64(root_position != _OUT_OF_BAG)


@jit_inline
def fill_row_levels(state: GrowerState, node: NodeSamples) -> None:
    """Add each of the node's rows to the histogram, in the row's own level."""
    start = uint64(0)
    for class_index in range(node.class_count):
        end = start + uint64(unpack_row_count(state.total_counts[class_index]))
        for position in range(start, end):
            level = get_first_row_level(state) + position
            add_row_to_bin(state, node, position, level, class_index)
            state.value_indices[level] = node.row_indices[position]
        start = end


@jit_inline_ir  # without reference counting, a compiled function cannot return a slice
def get_sorted_positions(state: GrowerState, node: NodeSamples, index: int) -> Array:
    """Return the positions of the node's rows, in ascending order of the presorted feature `index`."""
    end = node.start + len(node.row_indices)
    return state.sorted_positions[uint64(node.buffer_index), uint64(index), node.start : end]


@jit_inline
def _assign_child_positions(state: GrowerState, row_count: uint64, threshold: np.float32) -> None:
    """Fill `state.goes_left` and `state.child_positions`, by comparing `state.feature_values` with `threshold`."""
    left_count = uint64(0)
    for i in range(row_count):
        is_left = state.goes_left[i] = state.feature_values[i] <= threshold
        state.child_positions[i] = select_branchless(is_left, left_count, i - left_count)
        left_count += uint64(is_left)


@jit_inline
def partition_sorted_positions(
    state: GrowerState, node: NodeSamples, threshold: np.float32, left_row_count: int
) -> None:
    """Split each feature's sorted positions between the children, as the node's rows are split, and renumber them."""
    row_count = uint64(len(node.row_indices))
    _assign_child_positions(state, row_count, threshold)
    for index in range(state.sorted_positions.shape[1]):
        positions = get_sorted_positions(state, node, index)
        right_positions = state.sorted_positions[uint64(1 - node.buffer_index), index, node.start + left_row_count :]
        end = row_count - uint64(left_row_count)
        next_node_position, left_count = right_positions[end], uint64(0)
        for i in range(row_count):
            position = positions[i]
            positions[left_count] = right_positions[i - left_count] = state.child_positions[position]
            left_count += uint64(state.goes_left[position])
        right_positions[end] = next_node_position
