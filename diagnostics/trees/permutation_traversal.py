"""Predictions for permutation importance. A row is traversed again only from where a permuted value changes its path.

A path state stands for one row, one permuted feature group and a set of repeats. Those repeats descend together until
their permuted values fall on different sides of a split. A state is packed into one uint64: the row (bits 0 to 31), the
group (bits 32 to 47) and a mask of the repeats (bits 48 to 63). Each row also has one state for its unpermuted path.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from diagnostics.metrics import Array
from diagnostics.trees.flat import FlatTrees, is_routed_right
from diagnostics.trees.jit import (
    SIMD_LANE_COUNT,
    compare_simd_greater,
    jit_inline,
    jit_no_alloc_kernel,
    select_branchless,
    uint64,
)

NOT_PERMUTED = -1
_GROUP_SHIFT, _REPEAT_MASK_SHIFT = uint64(32), uint64(48)
_UNPERMUTED_PATH = 0xFFFF  # the group of a state that follows the row's unpermuted path
_NO_GROUP = 0xFFFE  # the group of a feature that is never permuted


class _PermutedFeatures(NamedTuple):
    """Column-major feature values, before and after permutation."""

    original_values: Array  # (features, rows)
    permuted_values: Array  # (features, rows * repeats + padding): a row's repeats are contiguous
    feature_groups: Array
    repeat_count: int


class _TraversalBuffers(NamedTuple):
    """Scratch arrays that are reused for every tree."""

    path_states: Array  # (2, capacity): two buffers that hold the states of the nodes on the stack
    node_stack: Array  # (capacity, 5): the arguments of _push_node
    unpermuted_rows: Array  # the rows whose unpermuted path passes through the current node
    diverged_masks: Array  # (groups, rows): the repeats that have left the row's unpermuted path


def compute_permutation_deltas(
    trees: FlatTrees, x: Array, leaf_indices: Array, permutations: Array, feature_groups: Array, group_count: int = 0
) -> Array:
    """Return the change in the summed tree predictions when each feature group is permuted.

    The result has shape (rows, groups, repeats, outputs). `leaf_indices` (trees, rows) are the leaves of the unpermuted
    rows. In repeat r, row i takes the group's values from row `permutations[i, r]`. `feature_groups` holds each
    feature's group, or NOT_PERMUTED. `group_count` is needed only if the last groups have no feature.
    """
    group_count = group_count or int(feature_groups.max()) + 1
    repeat_count, max_depth = permutations.shape[1], int(trees.max_depths.max())
    assert repeat_count <= SIMD_LANE_COUNT
    original_values = np.ascontiguousarray(x.T)
    # The padding lets the last row be loaded as a full SIMD vector too.
    source_rows = np.append(permutations.ravel(), np.zeros(SIMD_LANE_COUNT, int))
    features = _PermutedFeatures(
        original_values=original_values,
        permuted_values=original_values.take(source_rows, axis=1),
        feature_groups=np.where(feature_groups == NOT_PERMUTED, _NO_GROUP, feature_groups).astype(uint64),
        repeat_count=repeat_count,
    )
    max_state_count = len(x) * (1 + min(max_depth, group_count) * repeat_count)
    buffers = _TraversalBuffers(
        path_states=np.empty((2, max_state_count + 1), uint64),
        node_stack=np.empty((max_depth + 2, 5), uint64),
        unpermuted_rows=np.empty(len(x), np.uint32),
        diverged_masks=np.empty((group_count, len(x)), np.uint16),
    )
    deltas = np.zeros((len(x), group_count, repeat_count, trees.values.shape[1]))
    for root_index, unpermuted_leaves in zip(trees.root_indices, leaf_indices, strict=True):
        buffers.diverged_masks.fill(0)
        _add_tree_deltas(trees.nodes, trees.values, uint64(root_index), unpermuted_leaves, features, buffers, deltas)
    return deltas


@jit_no_alloc_kernel
def _add_tree_deltas(
    nodes: Array,
    values: Array,
    root_index: uint64,
    unpermuted_leaves: Array,
    features: _PermutedFeatures,
    buffers: _TraversalBuffers,
    deltas: Array,
) -> None:
    """Traverse one tree depth first, and add its permuted minus unpermuted predictions to `deltas`.

    A split writes the left child's path states over its own, and the right child's to the other buffer.
    """
    for row in range(len(unpermuted_leaves)):
        buffers.path_states[0, row] = _pack_path_state(uint64(row), uint64(_UNPERMUTED_PATH), uint64(0))
    stack, row_count = buffers.node_stack, uint64(len(unpermuted_leaves))
    stack_size = _push_node(stack, uint64(0), root_index, uint64(0), uint64(0), row_count, uint64(0))
    while stack_size:
        stack_size -= uint64(1)
        record = stack[stack_size]
        node_index, buffer, start, state_count, other_start = record[0], record[1], record[2], record[3], record[4]
        node, other_buffer = nodes[node_index], uint64(1) - buffer
        states, right_states = buffers.path_states[buffer, start:], buffers.path_states[other_buffer, other_start:]
        if node.left == node_index:
            _add_leaf_deltas(states[:state_count], values, node_index, unpermuted_leaves, deltas)
            continue
        left_count, right_count, unpermuted_count = _partition_path_states(
            node, states, state_count, right_states, features, buffers.unpermuted_rows
        )
        if features.feature_groups[node.feature] != uint64(_NO_GROUP):
            unpermuted_rows = buffers.unpermuted_rows[:unpermuted_count]
            left_count, right_count = _append_diverging_states(
                node, unpermuted_rows, states, left_count, right_states, right_count, features, buffers.diverged_masks
            )
        stack_size = _push_node(stack, stack_size, uint64(node.left), buffer, start, left_count, other_start)
        stack_size = _push_node(
            stack, stack_size, uint64(node.right), other_buffer, other_start, right_count, start + left_count
        )


@jit_inline
def _partition_path_states(
    node: Any,
    states: Array,
    state_count: uint64,
    right_states: Array,
    features: _PermutedFeatures,
    unpermuted_rows: Array,
) -> tuple[uint64, uint64, uint64]:
    """Route `states` through the split at `node`: the left child's stay in `states`, the others go to `right_states`.

    A state whose group contains the split feature is routed by its permuted values, and can go to both children. The
    rows of the unpermuted states are written to `unpermuted_rows`. Return the left, right and unpermuted counts.
    States arrive in runs of one group, so the branches on the group are predictable.
    """
    original_values, permuted_values = features.original_values[node.feature], features.permuted_values[node.feature]
    split_group = features.feature_groups[node.feature]
    threshold, missing_right = node.threshold, node.missing_right
    left_count = right_count = unpermuted_count = uint64(0)
    for i in range(state_count):
        state = states[i]
        row, group, repeat_mask = _unpack_path_state(state)
        if group == split_group:
            offset = row * uint64(features.repeat_count)
            right_mask = repeat_mask & uint64(compare_simd_greater(permuted_values, offset, threshold, missing_right))
            states[left_count] = _pack_path_state(row, group, repeat_mask ^ right_mask)
            right_states[right_count] = _pack_path_state(row, group, right_mask)
            left_count += uint64(right_mask != repeat_mask)
            right_count += uint64(right_mask != uint64(0))
            continue
        is_right = uint64(is_routed_right(original_values[row], threshold, missing_right))
        states[left_count] = right_states[right_count] = state  # the unused copy is overwritten later
        left_count, right_count = left_count + uint64(1) - is_right, right_count + is_right
        if group == uint64(_UNPERMUTED_PATH):
            unpermuted_rows[unpermuted_count] = row
            unpermuted_count += uint64(1)
    return left_count, right_count, unpermuted_count


@jit_inline
def _append_diverging_states(
    node: Any,
    unpermuted_rows: Array,
    left_states: Array,
    left_count: uint64,
    right_states: Array,
    right_count: uint64,
    features: _PermutedFeatures,
    diverged_masks: Array,
) -> tuple[uint64, uint64]:
    """For each row, create a path state for the repeats that first leave its unpermuted path at `node`.

    The state is appended to the child that the unpermuted row does not go to, and its repeats are recorded in
    `diverged_masks`. Return the new left and right state counts.
    """
    original_values, permuted_values = features.original_values[node.feature], features.permuted_values[node.feature]
    group = features.feature_groups[node.feature]
    threshold, missing_right = node.threshold, node.missing_right
    all_repeats_mask = uint64((1 << features.repeat_count) - 1)
    for i in range(len(unpermuted_rows)):
        row = uint64(unpermuted_rows[i])
        is_original_right = uint64(is_routed_right(original_values[row], threshold, missing_right))
        offset = row * uint64(features.repeat_count)
        permuted_right_mask = uint64(compare_simd_greater(permuted_values, offset, threshold, missing_right))
        original_right_mask = select_branchless(is_original_right != uint64(0), all_repeats_mask, uint64(0))
        opposite_side_mask = (permuted_right_mask ^ original_right_mask) & all_repeats_mask
        diverging_mask = opposite_side_mask & ~uint64(diverged_masks[group, row])
        diverged_masks[group, row] |= diverging_mask
        left_states[left_count] = right_states[right_count] = _pack_path_state(row, group, diverging_mask)
        is_diverging = uint64(diverging_mask != uint64(0))
        left_count += is_diverging & is_original_right
        right_count += is_diverging & ~is_original_right
    return left_count, right_count


@jit_inline
def _add_leaf_deltas(states: Array, values: Array, leaf_index: uint64, unpermuted_leaves: Array, deltas: Array) -> None:
    """For each repeat of each path state, add this leaf's value minus the row's unpermuted leaf value to `deltas`."""
    for i in range(len(states)):
        row, group, repeat_mask = _unpack_path_state(states[i])
        for output in range(values.shape[1]):
            delta = values[leaf_index, output] - values[unpermuted_leaves[row], output]
            remaining_mask = repeat_mask if delta else uint64(0)
            while remaining_mask:
                deltas[row, group, trailing_zeros(remaining_mask), output] += delta
                remaining_mask &= remaining_mask - uint64(1)


@jit_inline
def _push_node(
    stack: Array,
    stack_size: uint64,
    node_index: uint64,
    buffer: uint64,
    start: uint64,
    state_count: uint64,
    other_start: uint64,
) -> uint64:
    """Push a node unless no path state reaches it, and return the new stack size.

    The node's states begin at `start` in `buffer` (0 or 1). `other_start` is the first free index of the other buffer.
    """
    record = stack[stack_size]
    record[0], record[1], record[2], record[3], record[4] = node_index, buffer, start, state_count, other_start
    return stack_size + uint64(state_count > uint64(0))


@jit_inline
def _pack_path_state(row: uint64, group: uint64, repeat_mask: uint64) -> uint64:
    """Pack a row index, a feature group and a bit mask of repeats into one uint64."""
    return row | group << _GROUP_SHIFT | repeat_mask << _REPEAT_MASK_SHIFT


@jit_inline
def _unpack_path_state(state: uint64) -> tuple[uint64, uint64, uint64]:
    """Return the row index, the feature group and the bit mask of repeats that are packed in `state`."""
    return uint64(np.uint32(state)), uint64(np.uint16(state >> _GROUP_SHIFT)), state >> _REPEAT_MASK_SHIFT
