"""The flat array representation of fitted trees that all traversals use."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from diagnostics.metrics import Array
from diagnostics.trees.jit import jit_inline

# In a leaf, `left` and `right` are the leaf's own index.
NODE_DTYPE = np.dtype(
    [("threshold", "f4"), ("left", "u4"), ("right", "u4"), ("feature", "u2"), ("missing_right", "?")], align=True
)
# Feature indices are uint16. The two probe features are appended, and the permutation traversal reserves a group.
MAX_FEATURE_COUNT = 2**16 - 3


@jit_inline
def is_routed_right(value: float, threshold: float, missing_go_to_right: bool) -> Any:
    """Return whether a split sends `value` to the right child. NaN follows `missing_go_to_right`."""
    return (value > threshold) | ((value != value) & missing_go_to_right)


@dataclass(frozen=True, eq=False)
class FlatTrees:
    """Fitted trees in concatenated node arrays. Each tree's nodes are in depth-first preorder."""

    nodes: Array
    root_indices: Array
    values: Array  # (nodes, outputs): each node's prediction if it were a leaf
    weighted_sample_counts: Array  # the total weight of the training samples in each node
    impurities: Array
    max_depths: Array  # one per tree
    fit_seconds: float = 0

    def __len__(self) -> int:
        return len(self.root_indices)

    @property
    def is_leaf(self) -> Array:
        """A boolean mask over the nodes that is true at the leaves."""
        return np.asarray(self.nodes["left"] == np.arange(len(self.nodes)))

    def compute_impurity_decreases(self) -> Array:
        """Return each node's sample-weighted impurity minus that of its two children, or 0 for a leaf."""
        weighted = self.weighted_sample_counts * self.impurities
        return np.where(self.is_leaf, 0, weighted - weighted[self.nodes["left"]] - weighted[self.nodes["right"]])

    def compute_mdi(self, feature_count: int) -> Array:
        """Return each feature's impurity-based importance, normalized within each tree and summed over the trees."""
        node_counts = np.diff(self.root_indices, append=len(self.nodes))
        tree_indices = np.repeat(np.arange(len(self)), node_counts)
        flat_indices = tree_indices * feature_count + self.nodes["feature"]
        flat_decreases = np.bincount(flat_indices, self.compute_impurity_decreases(), len(self) * feature_count)
        decreases = flat_decreases.reshape(-1, feature_count)
        tree_totals = decreases.sum(axis=1, keepdims=True)
        return np.asarray((decreases / np.where(tree_totals > 0, tree_totals, 1)).sum(axis=0))
