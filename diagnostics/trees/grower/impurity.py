"""The split criteria (Gini, entropy, squared error), evaluated for the split that `state.left_counts` describes.

The order of operations is scikit-learn's. Rearranging a formula would break ties differently.
"""

import math
from functools import partial
from typing import NamedTuple

from diagnostics.trees.grower.state import ENTROPY, SQUARED_ERROR, GrowerState, NodeSamples, unpack_bootstrap_count
from diagnostics.trees.jit import jit_inline, uint64


class ChildImpurities(NamedTuple):
    """The total sample weight and the impurity of each child of a split."""

    left_weight: float
    left_impurity: float
    right_weight: float
    right_impurity: float


class ClassWeightSums(NamedTuple):
    """For each child of a split, the sum of its weighted class counts and the sum of their squares."""

    left_sum: float
    left_squared_sum: float
    right_sum: float
    right_squared_sum: float


@jit_inline
def compute_proxy_improvement(
    state: GrowerState, node: NodeSamples, weight_sums: ClassWeightSums, left_target_sum: float
) -> float:
    """Return the candidate split's impurity decrease without the terms that are constant in the node.

    Higher is better. This is scikit-learn's proxy_impurity_improvement.
    """
    if node.criterion == SQUARED_ERROR:
        left_weight = unpack_bootstrap_count(state.left_counts[0])
        right_weight = unpack_bootstrap_count(state.total_counts[0] - state.left_counts[0])
        right_target_sum = node.weighted_target_sum - left_target_sum
        return left_target_sum * left_target_sum / left_weight + right_target_sum * right_target_sum / right_weight
    children = compute_classification_impurities(state, node, weight_sums)
    return -children.right_weight * children.right_impurity - children.left_weight * children.left_impurity


@jit_inline
def compute_classification_impurities(
    state: GrowerState, node: NodeSamples, weight_sums: ClassWeightSums
) -> ChildImpurities:
    """Return the weight and the Gini impurity or entropy of each child of the candidate split."""
    left_weight, left_squared_sum, right_weight, right_squared_sum = weight_sums
    if node.criterion != ENTROPY:
        left_gini = 1 - left_squared_sum / (left_weight * left_weight)
        right_gini = 1 - right_squared_sum / (right_weight * right_weight)
        return ChildImpurities(left_weight, left_gini, right_weight, right_gini)
    left_entropy = right_entropy = 0.0
    for class_index in range(node.class_count):
        class_left, class_right = _get_weighted_class_counts(state, class_index)
        left_entropy -= _compute_p_log2_p(class_left / left_weight)
        right_entropy -= _compute_p_log2_p(class_right / right_weight)
    return ChildImpurities(left_weight, left_entropy, right_weight, right_entropy)


@jit_inline
def compute_regression_impurities(
    state: GrowerState, node: NodeSamples, squared_sum: float, left_target_sum: float, left_squared_sum: float
) -> ChildImpurities:
    """Return the weight and the target variance of each child of the candidate split.

    `squared_sum` and `left_squared_sum` are sum(w * y**2) over the node and over its left child.
    """
    left_weight = float(unpack_bootstrap_count(state.left_counts[0]))
    right_weight = float(unpack_bootstrap_count(state.total_counts[0] - state.left_counts[0]))
    left_variance = left_squared_sum / left_weight - (left_target_sum / left_weight) ** 2
    right_target_sum = node.weighted_target_sum - left_target_sum
    right_variance = (squared_sum - left_squared_sum) / right_weight - (right_target_sum / right_weight) ** 2
    return ChildImpurities(left_weight, left_variance, right_weight, right_variance)


@partial(jit_inline, fastmath={"reassoc", "nsz"})  # sums of integers are exact, so they may be vectorized
def sum_class_weights(state: GrowerState, node: NodeSamples) -> ClassWeightSums:
    """Return the sum and the sum of squares of the weighted class counts in each child of the candidate split."""
    left_sum = right_sum = left_squared_sum = right_squared_sum = 0.0
    for class_index in range(node.class_count):
        class_left, class_right = _get_weighted_class_counts(state, class_index)
        left_sum, left_squared_sum = left_sum + class_left, left_squared_sum + class_left * class_left
        right_sum, right_squared_sum = right_sum + class_right, right_squared_sum + class_right * class_right
    return ClassWeightSums(left_sum, left_squared_sum, right_sum, right_squared_sum)


@jit_inline
def move_samples_left(
    state: GrowerState, weight_sums: ClassWeightSums, class_index: int, packed_count: int
) -> ClassWeightSums:
    """Move `packed_count` samples of one class to the left child, and return `weight_sums` updated in constant time."""
    moved_weight = unpack_bootstrap_count(packed_count) * state.node_class_weights[uint64(class_index)]
    class_left, class_right = _get_weighted_class_counts(state, class_index)
    state.left_counts[uint64(class_index)] += packed_count
    left_squared_sum = weight_sums.left_squared_sum + moved_weight * (2 * class_left + moved_weight)
    right_squared_sum = weight_sums.right_squared_sum - moved_weight * (2 * class_right - moved_weight)
    left_sum, right_sum = weight_sums.left_sum + moved_weight, weight_sums.right_sum - moved_weight
    return ClassWeightSums(left_sum, left_squared_sum, right_sum, right_squared_sum)


@jit_inline
def _get_weighted_class_counts(state: GrowerState, class_index: int) -> tuple[float, float]:
    """Return one class's sample count times its class weight, in the left child and in the right child."""
    index = uint64(class_index)
    left_count = unpack_bootstrap_count(state.left_counts[index])
    right_count = unpack_bootstrap_count(state.total_counts[index] - state.left_counts[index])
    return left_count * state.node_class_weights[index], right_count * state.node_class_weights[index]


@jit_inline
def _compute_p_log2_p(probability: float) -> float:
    """Return p * log2(p), one term of the negative entropy, or 0 if p is 0."""
    return probability * (math.log(probability) / math.log(2.0)) if probability > 0 else 0.0
