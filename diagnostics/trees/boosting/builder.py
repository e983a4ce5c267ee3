"""Best-first growth of one boosted tree (scikit-learn's TreeGrower)."""

from typing import Any

import numpy as np

from diagnostics.metrics import Array
from diagnostics.trees.boosting.histogram import build_histogram, subtract_histogram
from diagnostics.trees.boosting.splitter import MIN_HESSIAN, NO_GAIN, compute_node_value, find_best_split
from diagnostics.trees.boosting.state import BIN_WIDTH, GRADIENT, HESSIAN, BoostingParams, BoostingState
from diagnostics.trees.jit import jit_inline, jit_no_alloc_kernel, to_int64


def grow_boosted_tree(
    state: BoostingState, params: BoostingParams, gradients: Array, hessians: Array, node_dtype: np.dtype[Any]
) -> tuple[Array, Array]:
    """Grow one tree. Return its nodes, depth first in scikit-learn's `node_dtype`, and each training row's value."""
    row_count = len(gradients)
    state.row_indices[:] = np.arange(row_count, dtype=np.uint32)
    build_histogram(state, gradients, hessians, 0, row_count, 0)
    nodes, row_values = np.zeros(len(state.nodes), node_dtype), np.empty(row_count)
    node_count = _grow_tree(state, params, gradients, hessians, *_sum_root_derivatives(state), nodes, row_values)
    return nodes[:node_count].copy(), row_values


def _sum_root_derivatives(state: BoostingState) -> tuple[float, float]:
    """Return the total gradient and hessian, summed by NumPy over all codes of the first feature."""
    bins = state.histograms[0, : state.bin_offsets[1]]
    sums_by_code = np.zeros((state.code_count, BIN_WIDTH))
    sums_by_code[: len(bins) - 1], sums_by_code[-1] = bins[:-1], bins[-1]
    return sums_by_code[:, GRADIENT].sum(), sums_by_code[:, HESSIAN].sum()


@jit_no_alloc_kernel
def _grow_tree(
    state: BoostingState,
    params: BoostingParams,
    gradients: Array,
    hessians: Array,
    root_gradient: float,
    root_hessian: float,
    output_nodes: Array,
    row_values: Array,
) -> int:
    """Split the leaf with the highest gain until a limit is reached, fill both outputs, and return the node count."""
    root, zero = state.nodes[0], to_int64(0)
    _initialize_node(root, zero, len(gradients), zero, root_gradient, root_hessian)
    root.value, root.histogram_index = 0, 0
    node_count = 1
    heap_size = _push_if_splittable(state, params, zero, zero) if root_hessian >= MIN_HESSIAN else zero
    while heap_size:
        parent = state.nodes[_pop_heap(state, heap_size)]
        heap_size -= 1
        _split_node(state, parent, node_count)
        node_count += 2
        if node_count == 2 * params.max_leaf_count - 1:
            break
        left_index = parent.left_child
        if _can_split(state.nodes[left_index], params) or _can_split(state.nodes[left_index + 1], params):
            _build_child_histograms(state, parent, gradients, hessians)
            for child_index in (left_index, left_index + 1):
                heap_size = _push_if_splittable(state, params, child_index, heap_size)
    _write_tree(state, node_count, params.learning_rate, output_nodes, row_values)
    return node_count


@jit_inline
def _initialize_node(node: Any, start: int, stop: int, depth: int, gradient: float, hessian: float) -> None:
    """Make `node` a leaf with the rows from `start` to `stop`, and no split."""
    node.start, node.stop, node.depth, node.gradient, node.hessian = start, stop, depth, gradient, hessian
    node.value, node.left_child, node.gain = compute_node_value(gradient, hessian), 0, NO_GAIN


@jit_inline
def _can_split(node: Any, params: BoostingParams) -> bool:
    return bool(node.depth < params.max_depth and node.stop - node.start >= 2 * params.min_samples_leaf)


@jit_inline
def _push_if_splittable(state: BoostingState, params: BoostingParams, node_index: int, heap_size: int) -> int:
    """Find the node's best split and, if it has one, push the node on the heap. Return the new heap size."""
    if _can_split(state.nodes[node_index], params):
        find_best_split(state, node_index, params.min_samples_leaf)
    if state.nodes[node_index].gain == NO_GAIN:
        return heap_size
    _sift_toward_root(state, heap_size, node_index)
    return heap_size + 1


@jit_inline
def _split_node(state: BoostingState, parent: Any, left_index: int) -> None:
    """Apply the best split of `parent`, creating its children at `left_index` and the next index."""
    middle, depth = _partition_rows(state, parent), parent.depth + 1
    right_gradient, right_hessian = parent.gradient - parent.left_gradient, parent.hessian - parent.left_hessian
    _initialize_node(state.nodes[left_index], parent.start, middle, depth, parent.left_gradient, parent.left_hessian)
    _initialize_node(state.nodes[left_index + 1], middle, parent.stop, depth, right_gradient, right_hessian)
    parent.left_child = left_index
    if not state.has_missing[parent.feature]:  # then a missing value in new rows goes to the larger child
        parent.is_missing_left = middle - parent.start > parent.stop - middle


@jit_inline
def _partition_rows(state: BoostingState, node: Any) -> int:
    """Move the node's rows that go left before the others, keeping their order. Return where the others start."""
    bins, rows = state.row_bins[:, node.feature], state.row_indices[node.start : node.stop]
    missing_bin = state.bin_offsets[node.feature + 1] - state.bin_offsets[node.feature] - 1
    last_left_bin, is_missing_left = node.bin, node.is_missing_left
    left_count = right_count = 0
    for row in rows:
        goes_left = (bins[row] <= last_left_bin) | (is_missing_left & (bins[row] == missing_bin))
        rows[left_count] = state.right_rows[right_count] = row  # writing both avoids an unpredictable branch
        left_count += goes_left
        right_count += 1 - goes_left
    for position in range(right_count):
        rows[left_count + position] = state.right_rows[position]
    return int(node.start + left_count)


@jit_inline
def _build_child_histograms(state: BoostingState, parent: Any, gradients: Array, hessians: Array) -> None:
    """Build the smaller child's histogram from its rows. The larger child takes over the parent's, minus that."""
    left, right = state.nodes[parent.left_child], state.nodes[parent.left_child + 1]
    smaller, larger = (left, right) if left.stop - left.start < right.stop - right.start else (right, left)
    smaller.histogram_index = (parent.left_child + 1) // 2  # the number of splits so far
    larger.histogram_index = parent.histogram_index
    build_histogram(state, gradients, hessians, smaller.start, smaller.stop, smaller.histogram_index)
    subtract_histogram(state, larger.histogram_index, smaller.histogram_index)


# These two follow Python's heapq step by step, because its order among equal gains decides which leaves are split.


@jit_inline
def _sift_toward_root(state: BoostingState, position: int, node_index: int) -> None:
    """Insert `node_index` at the vacant heap `position`, or above it past every ancestor with a lower gain."""
    heap = state.heap
    while position and state.nodes[node_index].gain > state.nodes[heap[(position - 1) // 2]].gain:
        heap[position] = heap[(position - 1) // 2]
        position = (position - 1) // 2
    heap[position] = node_index


@jit_inline
def _pop_heap(state: BoostingState, heap_size: int) -> int:
    """Remove the node with the highest gain from the heap, and return its index."""
    heap, new_size = state.heap, heap_size - 1
    best_index, position = heap[0], to_int64(0)
    while 2 * position + 1 < new_size:
        child = 2 * position + 1
        if child + 1 < new_size and state.nodes[heap[child]].gain <= state.nodes[heap[child + 1]].gain:
            child += 1
        heap[position], position = heap[child], child
    _sift_toward_root(state, position, heap[new_size])
    return int(best_index)


@jit_inline
def _number_depth_first(nodes: Array) -> None:
    """Set the `output_index` of each node to its position in depth-first order. Children follow their parents."""
    for index in range(len(nodes) - 1, -1, -1):
        left = nodes[index].left_child
        nodes[index].subtree_size = 1 + (nodes[left].subtree_size + nodes[left + 1].subtree_size if left else 0)
    nodes[0].output_index = 0
    for node in nodes:
        left = node.left_child
        if left:
            nodes[left].output_index = node.output_index + 1
            nodes[left + 1].output_index = node.output_index + 1 + nodes[left].subtree_size


@jit_inline
def _write_tree(
    state: BoostingState, node_count: int, learning_rate: float, output_nodes: Array, row_values: Array
) -> None:
    """Copy the tree to the zeroed `output_nodes`, and each row's leaf value to `row_values`."""
    nodes = state.nodes[:node_count]
    _number_depth_first(nodes)
    for node in nodes:
        output = output_nodes[node.output_index]
        output.count, output.depth, output.gain = node.stop - node.start, node.depth, node.gain
        left = node.left_child
        if left:
            output.value, output.feature_idx, output.bin_threshold = node.value, node.feature, node.bin
            output.num_threshold = state.thresholds[state.bin_offsets[node.feature] + node.bin]
            output.missing_go_to_left = node.is_missing_left
            output.left, output.right = nodes[left].output_index, nodes[left + 1].output_index
        else:
            output.value, output.is_leaf = node.value * learning_rate, True
            for row in state.row_indices[node.start : node.stop]:
                row_values[row] = output.value
