"""A cheap test that rules out most candidate splits before they are scored. It never changes which split wins.

With two classes or a numeric target, a split's proxy improvement is `unsplit_improvement + d**2 * scale / (L * R)`.
L and R are the children's weights, and d is the left child's sum of weighted deviations from the node's mean. That
form needs no division, but it rounds differently from scikit-learn's, so it is used with a tolerance.
The same form also rules out a whole block of consecutive splits from the block's totals.
"""

from functools import partial
from typing import NamedTuple

from diagnostics.trees.grower.histogram import get_histogram_index
from diagnostics.trees.grower.impurity import ClassWeightSums
from diagnostics.trees.grower.state import SQUARED_ERROR, GrowerState, NodeSamples, unpack_bootstrap_count
from diagnostics.trees.jit import jit_inline, to_int64, uint64

_RELATIVE_TOLERANCE = 1e-9  # several orders of magnitude above the rounding error of either form
jit_with_fma = partial(jit_inline, fastmath={"contract", "nsz"})  # the tolerance covers fused multiply-add


class ImprovementBound(NamedTuple):
    """The terms of the formula that are constant in a node."""

    first_class_weight: float
    second_class_weight: float
    total_weight: float
    mean: float  # of the target, or the weighted fraction of the second class
    unsplit_improvement: float  # plus the tolerance
    inverse_scale: float


class SampleTotals(NamedTuple):
    """Sums over some of a node's samples. In regression, the first class is also the last."""

    first_class_count: int  # packed
    last_class_count: int
    target_sum: float
    positive_deviation_sum: float  # in regression, over the levels whose mean exceeds the node's


@jit_inline
def build_improvement_bound(state: GrowerState, node: NodeSamples) -> ImprovementBound:
    if node.criterion == SQUARED_ERROR:
        weight = float(unpack_bootstrap_count(state.total_counts[0]))
        mean = node.weighted_target_sum / weight
        unsplit_improvement = mean * node.weighted_target_sum
        return ImprovementBound(1.0, 0.0, weight, mean, unsplit_improvement * (1 + _RELATIVE_TOLERANCE), 1 / weight)
    first, second = state.node_class_weights[0], state.node_class_weights[1]
    second_total = second * unpack_bootstrap_count(state.total_counts[1])
    weight = first * unpack_bootstrap_count(state.total_counts[0]) + second_total
    mean = second_total / weight
    unsplit_improvement = -2 * second_total * (1 - mean)
    return ImprovementBound(
        first, second, weight, mean, unsplit_improvement + _RELATIVE_TOLERANCE * weight, 0.5 / weight
    )


@jit_inline
def compute_min_gain(bound: ImprovementBound, improvement: float) -> float:
    """Return the value of `d**2 / (L * R)` below which a split surely scores less than `improvement`."""
    return (improvement - bound.unsplit_improvement) * ((1 - _RELATIVE_TOLERANCE) * bound.inverse_scale)


@jit_with_fma
def may_reach_gain(
    state: GrowerState, node: NodeSamples, bound: ImprovementBound, left_target_sum: float, min_gain: float
) -> bool:
    """Return False if the split in `state.left_counts` surely falls short of `min_gain`."""
    weight, deviation = _compute_weight_and_deviation(node, bound, get_left_totals(state, node, left_target_sum))
    return bool(deviation * deviation >= min_gain * (weight * (bound.total_weight - weight)))


@jit_with_fma
def may_reach_gini_improvement(weight_sums: ClassWeightSums, improvement: float) -> bool:
    """Return False if a split with any number of classes surely scores below `improvement`, without dividing."""
    left_weight, left_squared_sum, right_weight, right_squared_sum = weight_sums
    min_purity = improvement + (left_weight + right_weight) * (1 - _RELATIVE_TOLERANCE)
    scaled_purity = left_squared_sum * right_weight + right_squared_sum * left_weight
    return not scaled_purity < min_purity * (left_weight * right_weight)


@jit_with_fma
def may_reach_gain_in_block(
    node: NodeSamples, bound: ImprovementBound, left: SampleTotals, block: SampleTotals, min_gain: float
) -> bool:
    """Return False if every split surely falls short of `min_gain` while the samples of `block` join those of `left`.

    In any order, they move d by at most their positive deviations upward, and by their negative ones downward.
    """
    start_weight, start_deviation = _compute_weight_and_deviation(node, bound, left)
    block_weight, block_deviation = _compute_weight_and_deviation(node, bound, block)
    if node.criterion == SQUARED_ERROR:
        rise = block.positive_deviation_sum
    else:
        rise = (1 - bound.mean) * bound.second_class_weight * unpack_bootstrap_count(block.last_class_count)
    max_deviation = max(start_deviation + rise, rise - block_deviation - start_deviation)
    end_weight = start_weight + block_weight
    min_product = min(
        start_weight * (bound.total_weight - start_weight), end_weight * (bound.total_weight - end_weight)
    )
    return not max_deviation * max_deviation < min_gain * min_product


@jit_with_fma
def add_level_to_totals(
    state: GrowerState, node: NodeSamples, bound: ImprovementBound, totals: SampleTotals, level: uint64
) -> SampleTotals:
    """Return `totals` plus the samples in one level of the histogram."""
    first_count = state.histogram[get_histogram_index(node, level, to_int64(0))]
    last_count = state.histogram[get_histogram_index(node, level, node.class_count - 1)]
    target_sum, deviation = 0.0, 0.0
    if node.criterion == SQUARED_ERROR:
        target_sum = state.level_target_sums[level]
        deviation = target_sum - unpack_bootstrap_count(first_count) * bound.mean
    return SampleTotals(
        totals.first_class_count + first_count,
        totals.last_class_count + last_count,
        totals.target_sum + target_sum,
        totals.positive_deviation_sum + (deviation if deviation > 0 else 0.0),
    )


@jit_inline
def get_left_totals(state: GrowerState, node: NodeSamples, left_target_sum: float) -> SampleTotals:
    return SampleTotals(state.left_counts[0], state.left_counts[uint64(node.class_count - 1)], left_target_sum, 0.0)


@jit_with_fma
def _compute_weight_and_deviation(
    node: NodeSamples, bound: ImprovementBound, totals: SampleTotals
) -> tuple[float, float]:
    """Return the samples' total weight, and the sum of their weighted deviations from the node's mean."""
    if node.criterion == SQUARED_ERROR:
        weight, target_sum = float(unpack_bootstrap_count(totals.first_class_count)), totals.target_sum
    else:
        target_sum = bound.second_class_weight * unpack_bootstrap_count(totals.last_class_count)
        weight = bound.first_class_weight * unpack_bootstrap_count(totals.first_class_count) + target_sum
    return weight, target_sum - weight * bound.mean
