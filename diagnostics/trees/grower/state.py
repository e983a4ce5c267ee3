"""The working memory of the tree builder. All state is here, so that building can pause between two nodes and resume.

A packed count is one int64 that holds a row count (high 32 bits) and the sum of those rows' bootstrap counts (low 32
bits), so that one addition updates both. A level is one distinct value of a feature. A node's rows are always sorted
by class. Regression is treated as one class, with a weighted target (bootstrap count times y) beside each packed count.
"""

from typing import NamedTuple

import numpy as np

from diagnostics.metrics import Array
from diagnostics.trees.jit import jit_inline, uint64

GINI, ENTROPY, SQUARED_ERROR = range(3)
PACKED_ROW_INCREMENT = 1 << 32
NO_CLASS = -1  # ends a linked list of classes
NOT_PRESORTED = -1
RAND_R_MAX = 2**31 - 1  # as in scikit-learn

_PROGRESS_DTYPE = np.dtype(
    [
        ("stack_size", "i8"),
        ("tree_count", "i8"),  # including the current tree
        ("node_count", "i8"),  # of all trees in the output buffers
        ("random_state", "i8"),
        ("root_weight", "f8"),
    ]
)
_STACK_RECORD_DTYPE = np.dtype(
    [
        ("start", "i8"),  # of the node's slice of row_indices
        ("buffer_index", "i8"),
        ("depth", "i8"),
        ("right_child_of", "i8"),  # the parent's index; negative for a left child or the root
        ("constant_feature_count", "i8"),
        ("impurity", "f8"),
    ]
)


@jit_inline
def unpack_row_count(packed_count: int) -> int:
    """Return the number of distinct rows, which is the high 32 bits of `packed_count`."""
    return packed_count >> 32


@jit_inline
def unpack_bootstrap_count(packed_count: int) -> int:
    """Return the sum of the rows' bootstrap counts, which is the low 32 bits of `packed_count`."""
    return packed_count & (PACKED_ROW_INCREMENT - 1)


class TreeParams(NamedTuple):
    """Tree hyperparameters, resolved to the plain integers and booleans that the kernels take."""

    criterion: int
    has_random_splits: bool  # Extra-Trees: one random threshold per feature instead of an exhaustive search
    max_features: int
    min_samples_leaf: int
    max_depth: int


class NodeSamples(NamedTuple):
    """The samples of the node being split. Class indices count only the classes that are present in the node."""

    criterion: int
    class_count: int
    buffer_index: int  # of the double buffers
    start: int  # of the node's slice of that buffer
    row_indices: Array
    packed_counts: Array
    weighted_target_sum: float
    has_class_lists: np.bool_  # whether each level has a linked list of its classes; if not, class_count is at most 2


class SplitRecord(NamedTuple):
    """A candidate split of a node."""

    proxy_improvement: float
    feature_index: int  # -1 if no valid split has been found
    threshold: float
    missing_go_to_left: bool


class GrowerState(NamedTuple):
    """The preallocated buffers and counters for building one tree at a time."""

    y: Array  # the target of every row of the matrix
    class_weights: Array  # of the current tree
    progress: Array  # one record of _PROGRESS_DTYPE

    # Double buffers of shape (2, rows + 1). A node is a contiguous slice of one buffer. A split leaves the left
    # child at the start of that slice, and moves the right child to the end of the same slice in the other buffer.
    row_indices: Array
    packed_counts: Array

    # The stack of nodes to build, and each node's packed counts by label.
    node_stack: Array
    stack_class_counts: Array

    # The feature indices in sampling order, and a copy of its prefix: the features that are constant in an ancestor.
    feature_order: Array
    constant_features: Array

    # Indexed by the classes that are present in the current node.
    node_classes: Array  # the label of each class index
    node_class_weights: Array
    total_counts: Array
    left_counts: Array  # of the left child of the candidate split

    # Indexed by the rows of the current node.
    weighted_targets: Array
    feature_values: Array  # of the feature being evaluated
    goes_left: Array
    child_positions: Array  # each row's position in its child node

    # Indexed by the levels of the feature being evaluated, and then by the rows' own levels. Cleared after use.
    histogram: Array  # packed counts, flattened from shape (levels, node classes)
    level_target_sums: Array
    class_list_heads: Array  # the first class index in each level's linked list
    class_list_links: Array  # for each histogram bin, the next class index in that list
    level_bitmap: Array  # one bit per level, set if the level is present in the node
    word_bitmap: Array  # one bit per 64-bit word of level_bitmap, set if the word is nonzero
    present_levels: Array  # in ascending order
    value_indices: Array  # for a feature's level, the level itself; for a row's own level, the row's index

    # For the presorted features.
    presorted_indices: Array  # each feature's index in sorted_positions, or NOT_PRESORTED
    sorted_positions: Array  # (2, presorted features, rows + 1): a double buffer, like row_indices
    root_positions: Array  # by row of the matrix

    @classmethod
    def create_empty(
        cls, y: Array, row_count: int, level_counts: Array, class_count: int, presorted_features: Array
    ) -> GrowerState:
        """Allocate the buffers for trees on `row_count` rows. `level_counts` has each feature's number of levels."""
        feature_count = len(level_counts)
        presorted_indices = np.full(feature_count, NOT_PRESORTED)
        presorted_indices[presorted_features] = np.arange(len(presorted_features))
        feature_level_count = int(level_counts[presorted_indices == NOT_PRESORTED].max(initial=1))
        level_count = feature_level_count + (row_count if len(presorted_features) else 0)
        return cls(
            y=y,
            class_weights=np.ones(class_count),
            progress=np.zeros(1, _PROGRESS_DTYPE),
            row_indices=np.empty((2, row_count + 1), np.uint32),
            packed_counts=np.empty((2, row_count + 1), np.int64),
            node_stack=np.empty(row_count + 1, _STACK_RECORD_DTYPE),
            stack_class_counts=np.empty((row_count + 1, class_count), np.int64),
            feature_order=np.arange(feature_count),
            constant_features=np.arange(feature_count),
            node_classes=np.empty(class_count, np.uint32),
            node_class_weights=np.empty(class_count),
            total_counts=np.empty(class_count, np.int64),
            left_counts=np.empty(class_count, np.int64),
            weighted_targets=np.empty(row_count),
            feature_values=np.empty(row_count, np.float32),
            goes_left=np.empty(row_count, np.uint8),
            child_positions=np.empty(row_count, np.uint32),
            histogram=np.zeros(level_count * class_count, np.int64),
            level_target_sums=np.zeros(level_count),
            class_list_heads=np.full(level_count, NO_CLASS, np.int32),
            class_list_links=np.empty(level_count * class_count, np.int32),
            level_bitmap=np.zeros(feature_level_count // 64 + 1, uint64),
            word_bitmap=np.zeros(feature_level_count // 64**2 + 1, uint64),
            present_levels=np.empty(feature_level_count + 1, np.uint32),
            value_indices=np.arange(level_count, dtype=np.uint32),
            presorted_indices=presorted_indices,
            sorted_positions=np.empty((2, len(presorted_features), row_count + 1), np.uint32),
            root_positions=np.empty(len(y) if len(presorted_features) else 0, np.uint32),
        )


@jit_inline
def draw_random_int(state: GrowerState) -> int:
    """Return the next integer in [0, RAND_R_MAX] from Marsaglia's 32-bit xorshift (scikit-learn's our_rand_r)."""
    bits: int = state.progress[0].random_state or 1
    bits ^= (bits << 13) & 0xFFFFFFFF
    bits ^= bits >> 17
    bits ^= (bits << 5) & 0xFFFFFFFF
    state.progress[0].random_state = bits
    return bits & RAND_R_MAX
