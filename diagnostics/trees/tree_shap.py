"""Exact path-dependent TreeSHAP by Gauss-Legendre quadrature (arXiv 2605.04497).

Along a root-to-leaf path, a_j (TreeSHAP's "one fraction") is 1 if the row satisfies every split on feature j and 0
otherwise, and b_j (the "zero fraction") is the product of the cover ratios at those splits. A node's cover is its
weighted sample count. With u_j(t) = t a_j + (1 - t) b_j and g_j = (a_j - b_j) / u_j,

    phi_i = sum over leaves of value * integral from 0 to 1 of g_i(t) * product over j of u_j(t) dt.

The integrand is a polynomial whose degree is less than the number of distinct features on the path, so half as many
quadrature points are exact. One depth-first pass propagates the product down and the sum over the leaves back up.
"""

from functools import cache, partial

import numpy as np

from diagnostics.metrics import Array
from diagnostics.trees.depth_traversal import predict_per_tree
from diagnostics.trees.flat import FlatTrees, is_routed_right
from diagnostics.trees.jit import jit_kernel

_MAX_BLOCK_SIZE = 256  # rows that traverse a tree together
_ROWS_PER_VECTOR = 8  # blocks are padded to a multiple of this, because a remainder would run as scalar code
# Sums may be reassociated and fused, but comparisons with NaN must keep their IEEE semantics.
jit_simd_kernel = partial(jit_kernel, fastmath={"contract", "reassoc", "nsz"})


def sum_shap_values(trees: FlatTrees, x: Array, attributed_features: Array | None = None) -> Array:
    """Return the SHAP values of `x`, summed over the trees, with shape (rows, features, outputs).

    `attributed_features` holds, for each node, the feature that its split is attributed to. The default is the column
    of `x` that the split tests.
    """
    feature_count = x.shape[1] if attributed_features is None else int(attributed_features.max()) + 1
    attributed_features = np.ascontiguousarray(
        trees.nodes["feature"] if attributed_features is None else attributed_features, np.uint32
    )
    block_count = -(-len(x) // _MAX_BLOCK_SIZE)
    block_size = _ROWS_PER_VECTOR * -(-len(x) // (_ROWS_PER_VECTOR * block_count))
    padded_x = np.zeros((block_count * block_size, x.shape[1]), np.float32)
    padded_x[: len(x)] = x
    x_blocks = np.ascontiguousarray(padded_x.reshape(block_count, block_size, -1).transpose(0, 2, 1))
    shap_values = np.zeros((block_count, feature_count, trees.values.shape[1], block_size))
    max_depth = int(trees.max_depths.max())
    previous_split_depths, max_distinct_counts = _find_repeated_features(
        trees.nodes, attributed_features, trees.root_indices, max_depth
    )
    point_counts = np.maximum(1, (max_distinct_counts + 1) // 2)
    for point_count in np.unique(point_counts):
        _accumulate_shap_values(
            trees.nodes,
            attributed_features,
            trees.values,
            trees.weighted_sample_counts,
            previous_split_depths,
            trees.root_indices[point_counts == point_count],
            max_depth,
            *_compute_quadrature_rule(point_count),
            x_blocks,
            shap_values,
        )
    return shap_values.transpose(0, 3, 1, 2).reshape(block_count * block_size, feature_count, -1)[: len(x)]


def sum_tree_explanations(trees: FlatTrees, x: Array) -> tuple[Array, Array, Array]:
    """Return the SHAP values, the base value and the predictions for `x`, each summed over the trees."""
    return sum_shap_values(trees, x), compute_base_value(trees), predict_per_tree(trees, x).sum(axis=0)


def compute_base_value(trees: FlatTrees) -> Array:
    """Return the SHAP base value: the cover-weighted mean of each tree's leaf values, summed over the trees.

    The value stored at the root is no substitute, because it can be a median, or clipped.
    """
    node_counts = np.diff(trees.root_indices, append=len(trees.nodes))
    root_covers = np.repeat(trees.weighted_sample_counts[trees.root_indices], node_counts)
    cover_fractions = trees.weighted_sample_counts / root_covers
    return np.asarray(cover_fractions[trees.is_leaf] @ trees.values[trees.is_leaf])


@cache
def _compute_quadrature_rule(point_count: int) -> tuple[Array, Array]:
    """Return the Gauss-Legendre points and weights for the interval [0, 1]."""
    points, weights = np.polynomial.legendre.leggauss(point_count)
    return (points + 1) / 2, weights / 2


@jit_kernel
def _find_repeated_features(
    nodes: Array, attributed_features: Array, root_indices: Array, max_depth: int
) -> tuple[Array, Array]:
    """Find the splits on a feature that an ancestor has already split on.

    Return, for each node, 1 + the depth of its nearest ancestor that splits on the same feature (0 if there is none),
    and, for each tree, the maximum number of distinct features on a root-to-leaf path.
    """
    previous_split_depths, node_depths = np.zeros(len(nodes), np.int32), np.zeros(len(nodes), np.int32)
    max_distinct_counts = np.zeros(len(root_indices), np.int64)
    path_features, distinct_counts = np.zeros(max_depth + 1, np.int64), np.zeros(max_depth + 2, np.int64)
    tree_index = -1
    for node_index in range(len(nodes)):
        node, depth = nodes[node_index], node_depths[node_index]
        tree_index += depth == 0
        if node.left != node_index:
            node_depths[node.left] = node_depths[node.right] = depth + 1
            path_features[depth] = attributed_features[node_index]
            for ancestor_depth in range(depth):
                if path_features[ancestor_depth] == attributed_features[node_index]:
                    previous_split_depths[node_index] = ancestor_depth + 1
            distinct_counts[depth + 1] = distinct_counts[depth] + (previous_split_depths[node_index] == 0)
            max_distinct_counts[tree_index] = max(max_distinct_counts[tree_index], distinct_counts[depth + 1])
    return previous_split_depths, max_distinct_counts


@jit_simd_kernel
def _accumulate_shap_values(
    nodes: Array,
    attributed_features: Array,
    values: Array,
    covers: Array,
    previous_split_depths: Array,
    root_indices: Array,
    max_depth: int,
    points: Array,
    weights: Array,
    x_blocks: Array,
    shap_values: Array,
) -> None:
    """Add the SHAP values of the trees at `root_indices` to `shap_values`, in one depth-first pass per tree and block.

    `x_blocks` has shape (blocks, columns, rows) and `shap_values` has shape (blocks, features, outputs, rows). `points`
    and `weights` are the quadrature rule. The module docstring defines a (one fraction), b (zero fraction), u and g.
    This is a single function because numba counts references on every array that is sliced or passed to a callee.
    """
    point_count, output_count, block_size = len(points), values.shape[1], x_blocks.shape[2]
    # These arrays are indexed by depth on the current path. The fractions at a depth belong to the feature of the edge
    # that leads to it. Depth 0 keeps a = b = 1, which stands for a feature that has not been split on.
    path_nodes, visited_child_counts = np.empty(max_depth + 1, np.int64), np.empty(max_depth + 1, np.int64)
    one_fractions, zero_fractions = np.ones((max_depth + 1, block_size)), np.ones(max_depth + 1)
    inverse_u = np.ones((max_depth + 1, point_count))  # 1 / u for a = 1
    u_products = np.empty((max_depth + 1, point_count, block_size))  # quadrature weight * product of u_j
    subtree_sums = np.zeros((max_depth + 1, output_count, point_count, block_size))  # of leaf value * u_products
    has_subtree_sum = np.zeros((max_depth + 1, output_count), np.bool_)  # most subtrees contain few of the classes
    integral_if_satisfied, integral_if_violated = np.zeros(block_size), np.zeros(block_size)
    g_if_violated = -1 / (1 - points)  # g for a = 0
    for point in range(point_count):
        for row in range(block_size):
            u_products[0, point, row] = weights[point]

    for pass_index in range(len(root_indices) * len(x_blocks)):
        block = pass_index % len(x_blocks)
        depth, path_nodes[0], visited_child_counts[0] = 0, root_indices[pass_index // len(x_blocks)], 0
        while depth >= 0:
            node = nodes[path_nodes[depth]]
            is_leaf = node.left == path_nodes[depth]
            if not is_leaf and visited_child_counts[depth] < 2:
                # Descend to the next child. In the product, the feature's new u replaces its u from depth `previous`.
                is_right_child = visited_child_counts[depth] == 1
                previous, child = previous_split_depths[path_nodes[depth]], depth + 1
                visited_child_counts[depth] += 1
                path_nodes[child], visited_child_counts[child] = node.right if is_right_child else node.left, 0
                can_contribute = nodes[path_nodes[child]].left != path_nodes[child]
                for output in range(output_count):
                    has_subtree_sum[child, output] = False
                    can_contribute |= values[path_nodes[child], output] != 0
                if not can_contribute:  # a leaf whose values are all zero
                    continue
                cover_ratio = covers[path_nodes[child]] / covers[path_nodes[depth]]
                zero_fractions[child] = zero_fractions[previous] * cover_ratio
                feature, threshold, missing_right = node.feature, node.threshold, node.missing_right
                for row in range(block_size):
                    is_right = is_routed_right(x_blocks[block, feature, row], threshold, missing_right)
                    one_fractions[child, row] = one_fractions[previous, row] * (is_right == is_right_child)
                for point in range(point_count):
                    t = points[point]
                    inverse_u[child, point] = 1 / (t + (1 - t) * zero_fractions[child])
                    previous_coefficient = (1 - t) * zero_fractions[child] * inverse_u[previous, point] - cover_ratio
                    child_coefficient = t * inverse_u[previous, point]
                    for row in range(block_size):
                        u_ratio = (
                            cover_ratio
                            + one_fractions[previous, row] * previous_coefficient
                            + one_fractions[child, row] * child_coefficient
                        )
                        u_products[child, point, row] = u_products[depth, point, row] * u_ratio
                depth = child
                continue

            # Ascend. Add the subtree's sum to the parent's, and attribute the edge's change in g to its feature.
            parent = depth - 1
            for output in range(output_count if depth else 0):
                value = values[path_nodes[depth], output]
                if not (value != 0 if is_leaf else has_subtree_sum[depth, output]):
                    continue
                feature, previous = attributed_features[path_nodes[parent]], previous_split_depths[path_nodes[parent]]
                keep_factor = 1.0 if has_subtree_sum[parent, output] else 0.0  # 0 discards a stale sum
                has_subtree_sum[parent, output] = True
                for point in range(point_count):
                    previous_g = (1 - zero_fractions[previous]) * inverse_u[previous, point]
                    g_change_if_satisfied = (1 - zero_fractions[depth]) * inverse_u[depth, point] - previous_g
                    g_change_if_violated = g_if_violated[point] - previous_g
                    for row in range(block_size):
                        subtree_sum = (
                            value * u_products[depth, point, row]
                            if is_leaf
                            else subtree_sums[depth, output, point, row]
                        )
                        sibling_sum = keep_factor * subtree_sums[parent, output, point, row]
                        subtree_sums[parent, output, point, row] = sibling_sum + subtree_sum
                        integral_if_satisfied[row] += subtree_sum * g_change_if_satisfied
                        integral_if_violated[row] += subtree_sum * g_change_if_violated
                for row in range(block_size):
                    contribution = (
                        one_fractions[depth, row] * integral_if_satisfied[row]
                        + (one_fractions[previous, row] - one_fractions[depth, row]) * integral_if_violated[row]
                    )
                    shap_values[block, feature, output, row] += contribution
                    integral_if_satisfied[row] = integral_if_violated[row] = 0
            depth = parent
