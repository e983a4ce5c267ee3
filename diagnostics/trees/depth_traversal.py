"""Tree traversal that finds each row's leaf, and the predictions of the trees truncated at a series of depths."""

from typing import NamedTuple

import numpy as np

from diagnostics.metrics import Array
from diagnostics.trees.flat import FlatTrees, is_routed_right
from diagnostics.trees.jit import jit_inline, jit_no_alloc_kernel, to_int64, uint64

# Every depth up to 30, then increasing steps. The last entry means no truncation.
TRUNCATION_DEPTHS = np.array([*range(1, 31), 35, 40, 50, 60, 80, 100, 150, 2**31 - 1])


def find_leaves(trees: FlatTrees, x: Array) -> Array:
    """Return the node index of the leaf that each row of `x` reaches, with shape (trees, rows)."""
    return _traverse_trees(trees, x, TRUNCATION_DEPTHS[:0])[0]


def predict_per_tree(trees: FlatTrees, x: Array) -> Array:
    """Return each tree's predictions for `x`, with shape (trees, rows, outputs)."""
    return np.asarray(trees.values.take(find_leaves(trees, x), axis=0))


def sum_predictions_by_depth(trees: FlatTrees, x: Array) -> tuple[Array, Array]:
    """Return the leaf indices (trees, rows), and the summed predictions of the truncated trees (rows, depths, outputs).

    The depths are TRUNCATION_DEPTHS, up to and including the first that truncates no tree.
    """
    depth_count = TRUNCATION_DEPTHS.searchsorted(trees.max_depths.max()) + 1
    return _traverse_trees(trees, x, TRUNCATION_DEPTHS[:depth_count])


class _TraversalBuffers(NamedTuple):
    """Scratch arrays that are reused for every tree."""

    row_indices: Array  # (2, rows): a node is a slice of buffer `depth % 2`, and is partitioned into the other buffer
    node_stack: Array  # (capacity, 4): node index, slice start, slice end, depth
    # (paths, depths * outputs): the predictions along the path to each leaf reached so far, then to the current node
    path_predictions: Array
    path_index_by_row: Array


def _traverse_trees(trees: FlatTrees, x: Array, truncation_depths: Array) -> tuple[Array, Array]:
    """Return the leaf indices (trees, rows), and the predictions (rows, depths, outputs) summed over the trees."""
    output_count, max_depth = trees.values.shape[1], int(trees.max_depths.max())
    leaf_indices = np.empty((len(trees), len(x)), np.uint32)
    prediction_sums = np.zeros((len(x), len(truncation_depths) * output_count))
    x_by_feature = np.ascontiguousarray(x.T)
    truncation_index_by_depth = truncation_depths.searchsorted(np.arange(max_depth + 1))
    max_node_count = int(np.diff(trees.root_indices, append=len(trees.nodes)).max())
    max_reached_leaf_count = min(len(x), max_node_count // 2 + 1)
    buffers = _TraversalBuffers(
        row_indices=np.empty((2, len(x)), np.uint32),
        node_stack=np.empty((max_depth + 2, 4), int),
        path_predictions=np.empty((max_reached_leaf_count + 1, prediction_sums.shape[1])),
        path_index_by_row=np.empty(len(x), np.uint32),
    )
    _traverse_each_tree(
        trees.nodes,
        trees.values,
        trees.root_indices,
        x_by_feature,
        truncation_index_by_depth,
        buffers,
        leaf_indices,
        prediction_sums,
    )
    return leaf_indices, prediction_sums.reshape(len(x), len(truncation_depths), output_count)


@jit_no_alloc_kernel
def _traverse_each_tree(
    nodes: Array,
    values: Array,
    root_indices: Array,
    x_by_feature: Array,
    truncation_index_by_depth: Array,
    buffers: _TraversalBuffers,
    leaf_indices: Array,
    prediction_sums: Array,
) -> None:
    """Call `_traverse_tree` for each root. On a small table, one call from Python costs as much as one tree."""
    for index, root in enumerate(root_indices):
        leaves = leaf_indices[index]
        _traverse_tree(nodes, values, root, x_by_feature, truncation_index_by_depth, buffers, leaves, prediction_sums)


@jit_inline
def _traverse_tree(
    nodes: Array,
    values: Array,
    root_index: int,
    x_by_feature: Array,
    truncation_index_by_depth: Array,
    buffers: _TraversalBuffers,
    leaf_indices: Array,
    prediction_sums: Array,
) -> None:
    """Route all rows down one tree, write their `leaf_indices`, and add the tree's predictions to `prediction_sums`.

    `prediction_sums` has shape (rows, depths * outputs). It is updated at the end, in row order, for cache locality.
    """
    for row in range(len(leaf_indices)):
        buffers.row_indices[0, row] = row
    stack, paths = buffers.node_stack, buffers.path_predictions
    stack_size = _push_node(stack, uint64(0), root_index, to_int64(0), len(leaf_indices), to_int64(0))
    path_index = uint64(0)
    while stack_size:
        stack_size -= uint64(1)
        node_index, start, end = stack[stack_size, 0], stack[stack_size, 1], stack[stack_size, 2]
        depth = stack[stack_size, 3]
        node, node_rows = nodes[uint64(node_index)], buffers.row_indices[uint64(depth % 2), start:end]
        is_leaf = node.left == node_index
        truncation_index = truncation_index_by_depth[uint64(depth)]
        _write_node_prediction(paths[path_index], truncation_index, values[uint64(node_index)], is_leaf)
        if is_leaf:
            for i in range(len(node_rows)):
                leaf_indices[node_rows[i]], buffers.path_index_by_row[node_rows[i]] = node_index, path_index
            for i in range(prediction_sums.shape[1]):  # the next path shares its ancestors with this one
                paths[path_index + uint64(1), i] = paths[path_index, i]
            path_index += uint64(1)
            continue
        child_rows = buffers.row_indices[uint64((depth + 1) % 2), start:end]
        feature_values = x_by_feature[node.feature]
        middle = start + _partition_rows(node_rows, child_rows, feature_values, node.threshold, node.missing_right)
        stack_size = _push_node(stack, stack_size, to_int64(node.right), middle, end, depth + 1)
        stack_size = _push_node(stack, stack_size, to_int64(node.left), start, middle, depth + 1)
    for row in range(len(prediction_sums)):
        row_sums, path = prediction_sums[row], paths[buffers.path_index_by_row[row]]
        for i in range(len(row_sums)):
            row_sums[i] += path[i]


@jit_inline
def _write_node_prediction(path: Array, truncation_index: int, node_value: Array, is_leaf: bool) -> None:
    """Write `node_value` to `path` (depths * outputs) at `truncation_index`, and for a leaf at all greater depths."""
    start = truncation_index * len(node_value)
    end = len(path) if is_leaf else min(start + len(node_value), len(path))
    for output in range(len(node_value)):
        index = start + output
        while index < end:  # a range with a step would divide to find its length
            path[uint64(index)] = node_value[output]
            index += len(node_value)


@jit_inline
def _partition_rows(
    row_indices: Array, destination: Array, feature_values: Array, threshold: float, missing_go_to_right: bool
) -> int:
    """Copy the left child's rows to the start of `destination` and the others to its end. Return the left count."""
    next_left, next_right = uint64(0), uint64(len(row_indices) - 1)
    for i in range(len(row_indices)):
        row = row_indices[i]
        is_right = uint64(is_routed_right(feature_values[row], threshold, missing_go_to_right))
        # Writing to both ends costs less than a branch. The unused copy is overwritten later.
        destination[next_left] = destination[next_right] = row
        next_left, next_right = next_left + uint64(1) - is_right, next_right - is_right
    return to_int64(next_left)


@jit_inline
def _push_node(stack: Array, size: uint64, node_index: int, start: int, end: int, depth: int) -> uint64:
    """Push a node with the row slice [start, end), unless the slice is empty. Return the new stack size."""
    stack[size, 0], stack[size, 1], stack[size, 2], stack[size, 3] = node_index, start, end, depth
    return size + uint64(end > start)
