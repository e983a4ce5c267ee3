"""Conversion of fitted scikit-learn trees to FlatTrees."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import depth_first_order

from diagnostics.metrics import Array
from diagnostics.trees.flat import NODE_DTYPE, FlatTrees


def convert_sklearn_trees(
    estimators: Sequence[Any], node_values: Sequence[Array], feature_indices: Sequence[Array]
) -> FlatTrees:
    """Convert fitted scikit-learn decision trees to one FlatTrees.

    For each estimator, `node_values` holds its predictions with shape (nodes, outputs), and `feature_indices` maps the
    features that it was fitted on to columns of the full matrix.
    """
    trees = [estimator.tree_ for estimator in estimators]

    def concatenate_attribute(name: str) -> Array:
        return np.concatenate([getattr(tree, name) for tree in trees])

    node_counts = np.array([tree.node_count for tree in trees])
    root_indices = node_counts.cumsum() - node_counts
    node_indices, offsets = np.arange(node_counts.sum()), np.repeat(root_indices, node_counts)
    left_children = concatenate_attribute("children_left")
    is_leaf = left_children < 0
    split_features = [columns[tree.feature.clip(0)] for tree, columns in zip(trees, feature_indices, strict=True)]
    nodes = np.zeros(len(node_indices), NODE_DTYPE)
    nodes["left"] = np.where(is_leaf, node_indices, left_children + offsets)
    nodes["right"] = np.where(is_leaf, node_indices, concatenate_attribute("children_right") + offsets)
    nodes["feature"] = np.where(is_leaf, 0, np.concatenate(split_features))
    nodes["threshold"] = np.where(is_leaf, 0, _round_down_to_float32(concatenate_attribute("threshold")))
    nodes["missing_right"] = ~is_leaf & (concatenate_attribute("missing_go_to_left") == 0)

    order = np.concatenate([root + _compute_preorder(tree) for root, tree in zip(root_indices, trees, strict=True)])
    nodes, new_indices = nodes[order], np.argsort(order)
    nodes["left"], nodes["right"] = new_indices[nodes["left"]], new_indices[nodes["right"]]
    return FlatTrees(
        nodes=nodes,
        root_indices=root_indices,
        values=np.concatenate(node_values)[order],
        weighted_sample_counts=concatenate_attribute("weighted_n_node_samples")[order],
        impurities=concatenate_attribute("impurity")[order],
        max_depths=np.array([tree.max_depth for tree in trees]),
    )


def _compute_preorder(tree: Any) -> Array:
    """Return the node indices in depth-first preorder. With max_leaf_nodes, scikit-learn numbers them best first."""
    splits = np.flatnonzero(tree.children_left >= 0)
    edges = np.tile(splits, 2), np.append(tree.children_left[splits], tree.children_right[splits])
    graph = csr_array((np.ones(2 * len(splits)), edges), shape=(tree.node_count, tree.node_count))
    return np.asarray(depth_first_order(graph, 0, return_predecessors=False))


def _round_down_to_float32(thresholds: Array) -> Array:
    """Return the largest float32 that is at most each threshold. Both split float32 values identically."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)
