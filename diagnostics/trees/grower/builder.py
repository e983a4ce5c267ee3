"""Depth-first CART tree construction, left child first, as in scikit-learn's DepthFirstTreeBuilder."""

from typing import Any, NamedTuple

import numpy as np

from diagnostics.metrics import Array
from diagnostics.trees.grower.bound import build_improvement_bound
from diagnostics.trees.grower.histogram import clear_histogram
from diagnostics.trees.grower.impurity import (
    ChildImpurities,
    compute_classification_impurities,
    compute_regression_impurities,
    sum_class_weights,
)
from diagnostics.trees.grower.presorted import (
    fill_row_levels,
    get_first_row_level,
    get_sorted_positions,
    has_presorted_features,
    partition_sorted_positions,
    sort_root_positions,
)
from diagnostics.trees.grower.ranked_features import RankedFeatures
from diagnostics.trees.grower.splitter import (
    accumulate_left_child,
    draw_random_split,
    find_best_split,
    gather_feature_values,
)
from diagnostics.trees.grower.state import (
    GINI,
    PACKED_ROW_INCREMENT,
    SQUARED_ERROR,
    GrowerState,
    NodeSamples,
    SplitRecord,
    TreeParams,
    draw_random_int,
    unpack_bootstrap_count,
    unpack_row_count,
)
from diagnostics.trees.jit import jit_inline, jit_inline_ir, jit_no_alloc_kernel, select_branchless, to_int64, uint64

_EPSILON = float(np.finfo(float).eps)  # scikit-learn's tolerance for zero impurity and zero improvement
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_NO_PARENT = -1


class TreeSamples(NamedTuple):
    """The training rows of a batch of trees, sorted by label, and what is drawn at random for each tree."""

    row_indices: Array
    labels: Array
    bootstrap_counts: Array  # (trees, rows)
    class_weights: Array  # (trees, classes)
    seeds: Array


class TreeBuffers(NamedTuple):
    """The output arrays for the fields of FlatTrees. Each tree's nodes follow the previous tree's."""

    nodes: Array
    values: Array
    weighted_sample_counts: Array
    impurities: Array
    root_indices: Array
    max_depths: Array


@jit_no_alloc_kernel
def grow_nodes(
    features: RankedFeatures,
    params: TreeParams,
    samples: TreeSamples,
    state: GrowerState,
    buffers: TreeBuffers,
    value_budget: int,
) -> bool:
    """Build nodes until every tree of `samples` is complete or about `value_budget` feature values have been scanned.

    Return whether the trees are complete. If they are not, the next call resumes them.
    """
    progress = state.progress[0]
    while value_budget > 0:
        if not progress.stack_size:
            if progress.tree_count == len(samples.seeds):
                return True
            _start_next_tree(features, samples, state, buffers)
        value_budget -= params.max_features * _build_next_node(features, params, state, buffers)
    return False


@jit_no_alloc_kernel
def _start_next_tree(features: RankedFeatures, samples: TreeSamples, state: GrowerState, buffers: TreeBuffers) -> None:
    """Reset `state` for the next tree, and push a root node that holds the rows with a positive bootstrap count."""
    progress = state.progress[0]
    tree_index, in_bag_count = progress.tree_count, uint64(0)
    state.stack_class_counts[0] = 0
    for i, count in enumerate(samples.bootstrap_counts[tree_index]):
        packed_count = select_branchless(count > 0, PACKED_ROW_INCREMENT + to_int64(count), 0)
        state.row_indices[0, in_bag_count], state.packed_counts[0, in_bag_count] = samples.row_indices[i], packed_count
        state.stack_class_counts[0, samples.labels[i]] += packed_count
        in_bag_count += uint64(packed_count > 0)
    if has_presorted_features(state):
        sort_root_positions(features, state, state.row_indices[0, :in_bag_count])
    for label in range(len(state.class_weights)):
        state.class_weights[label] = samples.class_weights[tree_index, label]
    for feature_index in range(len(state.feature_order)):
        state.feature_order[feature_index] = feature_index
    buffers.root_indices[tree_index], buffers.max_depths[tree_index] = progress.node_count, 0
    progress.tree_count, progress.random_state = tree_index + 1, samples.seeds[tree_index]
    _push_node(state, to_int64(0), to_int64(0), to_int64(0), to_int64(_NO_PARENT), to_int64(0), 0.0)


@jit_inline_ir  # otherwise LLVM would optimize the whole split search once more for each caller
def _build_next_node(features: RankedFeatures, params: TreeParams, state: GrowerState, buffers: TreeBuffers) -> int:
    """Pop a node, add it to the tree, and split it and push its children unless a stopping rule applies.

    Return the node's row count.
    """
    progress = state.progress[0]
    progress.stack_size -= 1
    record = state.node_stack[uint64(progress.stack_size)]
    depth, impurity = record.depth, record.impurity
    node, weight, squared_sum = _load_node_samples(params, state, record.buffer_index, record.start)
    row_count = len(node.row_indices)
    if depth == 0:
        impurity, progress.root_weight = _compute_root_impurity(state, node, squared_sum), weight
    node_index = _append_leaf(state, buffers, node, record, weight, impurity)
    if depth >= params.max_depth or row_count < 2 * params.min_samples_leaf or impurity <= _EPSILON:
        return row_count

    split, constant_count = _dispatch_split_search(features, params, state, node, record.constant_feature_count)
    if split.feature_index < 0:
        return row_count
    children, left_row_count, has_missing = _partition_rows(features, state, node, split, squared_sum)
    right_term = children.right_weight / weight * children.right_impurity
    left_term = children.left_weight / weight * children.left_impurity
    improvement = weight / progress.root_weight * (impurity - right_term - left_term)
    if improvement + _EPSILON < 0:
        return row_count

    tree_node = buffers.nodes[uint64(node_index)]
    tree_node.left, tree_node.feature = node_index + 1, split.feature_index
    tree_node.threshold = _round_down_to_float32(split.threshold)
    # If no training value is missing here, missing values go to the larger child.
    tree_node.missing_right = not (split.missing_go_to_left if has_missing else 2 * left_row_count > row_count)
    _store_child_class_counts(state, node)
    right_buffer, right_start = 1 - node.buffer_index, node.start + left_row_count
    _push_node(state, right_buffer, right_start, depth + 1, node_index, constant_count, children.right_impurity)
    _push_node(
        state, node.buffer_index, node.start, depth + 1, to_int64(_NO_PARENT), constant_count, children.left_impurity
    )
    return row_count


@jit_inline
def _load_node_samples(
    params: TreeParams, state: GrowerState, buffer_index: int, start: int
) -> tuple[NodeSamples, float, float]:
    """Load the classes and class counts of the node that was just popped into `state`.

    Return the node's samples, their total weight, and their weighted sum of squared targets (0 in classification).
    """
    counts_by_label = state.stack_class_counts[uint64(state.progress[0].stack_size)]
    class_count, row_count, weight = uint64(0), 0, 0.0
    for label in range(len(counts_by_label)):
        state.node_classes[class_count] = label
        class_count += uint64(counts_by_label[label] > 0)
    for class_index in range(to_int64(class_count)):
        packed_count = counts_by_label[state.node_classes[class_index]]
        class_weight = state.class_weights[state.node_classes[class_index]]
        state.total_counts[class_index], state.node_class_weights[class_index] = packed_count, class_weight
        row_count += unpack_row_count(packed_count)
        weight += unpack_bootstrap_count(packed_count) * class_weight
    row_indices = state.row_indices[uint64(buffer_index), start : start + row_count]
    packed_counts = state.packed_counts[uint64(buffer_index), start : start + row_count]
    target_sum, squared_sum = (
        _sum_weighted_targets(state, row_indices, packed_counts) if params.criterion == SQUARED_ERROR else (0.0, 0.0)
    )
    node = NodeSamples(
        params.criterion,
        to_int64(class_count),
        buffer_index,
        start,
        row_indices,
        packed_counts,
        target_sum,
        np.bool_(True),
    )
    return node, weight, squared_sum


@jit_inline
def _compute_root_impurity(state: GrowerState, node: NodeSamples, squared_sum: float) -> float:
    """Return the root's impurity, as the left impurity of a split that sends every sample left.

    Every other node receives its impurity from its parent's split.
    """
    for class_index in range(node.class_count):
        state.left_counts[class_index] = state.total_counts[class_index]
    if node.criterion == SQUARED_ERROR:
        target_sum = node.weighted_target_sum
        return compute_regression_impurities(state, node, squared_sum, target_sum, squared_sum).left_impurity
    return compute_classification_impurities(state, node, sum_class_weights(state, node)).left_impurity


@jit_inline
def _append_leaf(
    state: GrowerState, buffers: TreeBuffers, node: NodeSamples, record: Any, weight: float, impurity: float
) -> int:
    """Append `node` to `buffers` as a leaf, link it to its parent if it is a right child, and return its index.

    `record` is the node's stack record. The leaf's value is the mean target, or the weighted class fractions.
    """
    progress = state.progress[0]
    node_index: int = progress.node_count
    progress.node_count, tree_index = node_index + 1, uint64(progress.tree_count - 1)
    buffers.max_depths[tree_index] = max(buffers.max_depths[tree_index], record.depth)
    if record.right_child_of != _NO_PARENT:
        buffers.nodes[uint64(record.right_child_of)].right = node_index
    leaf, values = buffers.nodes[uint64(node_index)], buffers.values[uint64(node_index)]
    leaf.left, leaf.right, leaf.feature, leaf.threshold, leaf.missing_right = node_index, node_index, 0, 0, False
    buffers.weighted_sample_counts[uint64(node_index)], buffers.impurities[uint64(node_index)] = weight, impurity
    if node.criterion == SQUARED_ERROR:
        values[0] = node.weighted_target_sum / weight
        return node_index
    values[:] = 0
    for class_index in range(node.class_count):
        output_index = state.node_classes[class_index] - (len(state.node_classes) - len(values))
        if output_index >= 0:  # in binary classification, only the second class has an output
            sample_count = unpack_bootstrap_count(state.total_counts[class_index])
            values[uint64(output_index)] = sample_count * state.node_class_weights[class_index] / weight
    return node_index


@jit_inline_ir
def _dispatch_split_search(
    features: RankedFeatures, params: TreeParams, state: GrowerState, node: NodeSamples, known_constant_count: int
) -> tuple[SplitRecord, int]:
    """Return the node's best split and constant feature count, from the search that is specialized for its criterion.

    The search is compiled three times (regression, binary Gini, general), because it runs twice as fast when the
    criterion and the class count are compile-time constants.
    """
    _, class_count, buffer_index, start, row_indices, packed_counts, target_sum, _ = node
    if node.criterion == SQUARED_ERROR:
        regression_node = NodeSamples(
            to_int64(SQUARED_ERROR),
            to_int64(1),
            buffer_index,
            start,
            row_indices,
            packed_counts,
            target_sum,
            np.bool_(False),
        )
        return _search_random_features(features, params, state, regression_node, known_constant_count)
    if node.criterion == GINI and class_count == 2:
        binary_node = NodeSamples(
            to_int64(GINI), to_int64(2), buffer_index, start, row_indices, packed_counts, target_sum, np.bool_(False)
        )
        return _search_random_features(features, params, state, binary_node, known_constant_count)
    return _search_random_features(features, params, state, node, known_constant_count)


@jit_inline
def _search_random_features(
    features: RankedFeatures, params: TreeParams, state: GrowerState, node: NodeSamples, known_constant_count: int
) -> tuple[SplitRecord, int]:
    """Return the best split among `max_features` randomly drawn features, and the new count of constant features.

    This is the Fisher-Yates sampling of scikit-learn's node_split_best. `state.feature_order` holds, in order: the
    `known_constant_count` features that were constant in an ancestor (those already drawn come first), the constant
    features found in this node, the unvisited features, and the evaluated features. A constant feature counts toward
    `max_features`, but sampling continues until a non-constant feature has been evaluated.
    """
    if has_presorted_features(state):
        fill_row_levels(state, node)
    feature_order, bound = state.feature_order, build_improvement_bound(state, node)
    best_split = SplitRecord(-np.inf, to_int64(-1), 0.0, bool(np.bool_(False)))
    unvisited_end, drawn_constant_count, found_constant_count, visited_count = len(feature_order), 0, 0, 0
    while unvisited_end > known_constant_count + found_constant_count and (
        visited_count < params.max_features or visited_count <= found_constant_count + drawn_constant_count
    ):
        visited_count += 1
        candidate_count = np.uint32(unvisited_end - found_constant_count - drawn_constant_count)
        position = drawn_constant_count + to_int64(np.uint32(draw_random_int(state)) % candidate_count)
        if position < known_constant_count:
            _swap_items(feature_order, position, drawn_constant_count)
            drawn_constant_count += 1
            continue
        position += found_constant_count
        feature_index = feature_order[uint64(position)]
        if params.has_random_splits:
            best_split, is_non_constant = draw_random_split(features, params, state, node, feature_index, best_split)
        else:
            best_split, is_non_constant = find_best_split(
                features, params, state, node, bound, feature_index, best_split
            )
        if is_non_constant:
            unvisited_end -= 1
            _swap_items(feature_order, position, unvisited_end)
        else:
            _swap_items(feature_order, position, known_constant_count + found_constant_count)
            found_constant_count += 1
    for i in range(known_constant_count):  # sibling nodes rely on the original order of the known constant features
        feature_order[i] = state.constant_features[i]
    for i in range(known_constant_count, known_constant_count + found_constant_count):
        state.constant_features[uint64(i)] = feature_order[uint64(i)]
    if has_presorted_features(state):
        clear_histogram(state, node, get_first_row_level(state), get_sorted_positions(state, node, to_int64(0)))
    return best_split, known_constant_count + found_constant_count


@jit_inline
def _partition_rows(
    features: RankedFeatures, state: GrowerState, node: NodeSamples, split: SplitRecord, squared_sum: float
) -> tuple[ChildImpurities, int, bool]:
    """Stably partition the node's rows by `split`, between the two row buffers.

    Return the children's impurities, the left child's row count, and whether any value of the feature is missing.
    """
    # An infinite threshold separates non-missing from missing values.
    threshold = _round_down_to_float32(min(split.threshold, _FLOAT32_MAX))
    has_missing = gather_feature_values(state, node, features.values[uint64(split.feature_index)])[2]
    left_row_count, left_target_sum = accumulate_left_child(state, node, threshold, split.missing_go_to_left)
    _move_rows_to_children(state, node, threshold, left_row_count)
    if has_presorted_features(state):
        partition_sorted_positions(state, node, threshold, left_row_count)
    if node.criterion != SQUARED_ERROR:
        children = compute_classification_impurities(state, node, sum_class_weights(state, node))
        return children, left_row_count, has_missing
    left_rows, left_counts = node.row_indices[:left_row_count], node.packed_counts[:left_row_count]
    left_squared_sum = _sum_weighted_targets(state, left_rows, left_counts)[1]
    children = compute_regression_impurities(state, node, squared_sum, left_target_sum, left_squared_sum)
    return children, left_row_count, has_missing


@jit_inline
def _move_rows_to_children(state: GrowerState, node: NodeSamples, threshold: np.float32, left_row_count: int) -> None:
    """Keep the rows whose `state.feature_values` are at most `threshold` in the node's buffer, and move the others."""
    buffer_index, start = uint64(1 - node.buffer_index), node.start + left_row_count
    right_rows, right_counts = state.row_indices[buffer_index, start:], state.packed_counts[buffer_index, start:]
    end, left_count = uint64(len(node.row_indices) - left_row_count), uint64(0)
    next_node_sample = right_rows[end], right_counts[end]
    for i in range(uint64(len(node.row_indices))):
        # Writing to both sides costs less than a branch. The unused copy is overwritten later, or restored below.
        node.row_indices[left_count] = right_rows[i - left_count] = node.row_indices[i]
        node.packed_counts[left_count] = right_counts[i - left_count] = node.packed_counts[i]
        left_count += uint64(state.feature_values[i] <= threshold)
    right_rows[end], right_counts[end] = next_node_sample


@jit_inline
def _sum_weighted_targets(state: GrowerState, row_indices: Array, packed_counts: Array) -> tuple[float, float]:
    """Return sum(w * y) and sum(w * y**2), where w is the bootstrap count. Store w * y in `state.weighted_targets`."""
    target_sum = squared_sum = 0.0
    for i in range(len(row_indices)):
        target = state.y[row_indices[i]]
        weighted_target = state.weighted_targets[i] = unpack_bootstrap_count(packed_counts[i]) * target
        target_sum, squared_sum = target_sum + weighted_target, squared_sum + weighted_target * target
    return target_sum, squared_sum


@jit_inline
def _store_child_class_counts(state: GrowerState, node: NodeSamples) -> None:
    """Write both children's class counts to the stack: the right child's over the parent's, the left child's above."""
    stack_index = uint64(state.progress[0].stack_size)
    right_counts = state.stack_class_counts[stack_index]
    left_counts = state.stack_class_counts[stack_index + uint64(1)]
    for label in range(len(left_counts)):
        left_counts[label] = 0
    for class_index in range(node.class_count):
        left_counts[state.node_classes[class_index]] = state.left_counts[class_index]
        right_counts[state.node_classes[class_index]] -= state.left_counts[class_index]


@jit_inline
def _push_node(
    state: GrowerState,
    buffer_index: int,
    start: int,
    depth: int,
    right_child_of: int,
    constant_feature_count: int,
    impurity: float,
) -> None:
    """Push a node onto the stack of nodes to build. `right_child_of` is its parent's index if it is a right child."""
    record = state.node_stack[uint64(state.progress[0].stack_size)]
    record.buffer_index, record.start = buffer_index, start
    record.depth, record.right_child_of = depth, right_child_of
    record.constant_feature_count, record.impurity = constant_feature_count, impurity
    state.progress[0].stack_size += 1


@jit_inline
def _round_down_to_float32(threshold: float) -> np.float32:
    """Return the largest float32 that is at most `threshold`. Both split float32 values identically."""
    nearest = np.float32(threshold)
    bits = nearest.view(np.int32)  # nextafter would cost a call and an unpredictable branch
    next_lower = np.int32(bits + select_branchless(bits < 0, to_int64(1), to_int64(-1))).view(np.float32)
    return np.float32(select_branchless(nearest <= threshold, nearest, next_lower))


@jit_inline
def _swap_items(items: Array, i: int, j: int) -> None:
    items[uint64(i)], items[uint64(j)] = items[uint64(j)], items[uint64(i)]
