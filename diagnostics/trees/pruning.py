"""Minimal cost-complexity pruning of one fitted tree for many values of ccp_alpha, without refitting."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from diagnostics.metrics import Array
from diagnostics.trees import depth_traversal
from diagnostics.trees.flat import FlatTrees


def iter_pruned_predictions(tree: FlatTrees, ccp_alphas: Array, x: Array) -> Iterator[tuple[int, Array]]:
    """For each of `ccp_alphas`, yield the pruned tree's leaf count and its predictions (rows, outputs) for `x`."""
    left, right, is_leaf = tree.nodes["left"], tree.nodes["right"], tree.is_leaf
    splits_by_depth, frontier = [], np.array([0])
    while len(frontier := frontier[~is_leaf[frontier]]):
        splits_by_depth.append(frontier)
        frontier = np.concatenate([left[frontier], right[frontier]])
    for alpha in ccp_alphas:
        # Each node starts with its cost as a leaf. Bottom-up, it takes the cost of its subtree if that is lower.
        costs = tree.weighted_sample_counts * tree.impurities / tree.weighted_sample_counts[0] + alpha
        leaf_counts = np.ones(len(left), int)
        nodes = tree.nodes.copy()
        for splits in reversed(splits_by_depth if alpha else []):
            subtree_costs = costs[left[splits]] + costs[right[splits]]
            is_kept = subtree_costs < costs[splits]
            kept_splits, pruned_splits = splits[is_kept], splits[~is_kept]
            costs[kept_splits] = subtree_costs[is_kept]
            leaf_counts[kept_splits] = leaf_counts[left[kept_splits]] + leaf_counts[right[kept_splits]]
            nodes["left"][pruned_splits] = nodes["right"][pruned_splits] = pruned_splits
        leaf_count = int(leaf_counts[0] if alpha else is_leaf.sum())
        yield leaf_count, depth_traversal.predict_per_tree(replace(tree, nodes=nodes), x)[0]
