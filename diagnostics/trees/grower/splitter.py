"""The split search on one feature of a node: exhaustive (CART) or with one random threshold (Extra-Trees)."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from diagnostics.metrics import Array
from diagnostics.trees.grower.bound import (
    ImprovementBound,
    SampleTotals,
    add_level_to_totals,
    compute_min_gain,
    get_left_totals,
    may_reach_gain,
    may_reach_gain_in_block,
    may_reach_gini_improvement,
)
from diagnostics.trees.grower.histogram import (
    clear_histogram,
    fill_histogram,
    get_histogram_index,
    get_last_class,
    get_previous_class,
)
from diagnostics.trees.grower.impurity import (
    ClassWeightSums,
    compute_proxy_improvement,
    move_samples_left,
    sum_class_weights,
)
from diagnostics.trees.grower.presorted import get_first_row_level, get_sorted_positions
from diagnostics.trees.grower.ranked_features import MISSING_SENTINEL, RankedFeatures
from diagnostics.trees.grower.state import (
    ENTROPY,
    NO_CLASS,
    NOT_PRESORTED,
    RAND_R_MAX,
    SQUARED_ERROR,
    GrowerState,
    NodeSamples,
    SplitRecord,
    TreeParams,
    draw_random_int,
    unpack_row_count,
)
from diagnostics.trees.jit import SINCE_SKLEARN_1_10, jit_inline, select_branchless, to_int64, uint64

_MIN_VALUE_GAP = np.float32(1e-7)  # scikit-learn's FEATURE_THRESHOLD: it does not split between closer values
_BLOCK_SIZE = 12  # levels that one test of the bound can rule out; set from the `grower` benchmark


class _SortedLevels(NamedTuple):
    """The non-empty levels of a histogram, in ascending order of one feature's value."""

    levels: Array  # counted from first_level
    first_level: uint64
    values: Array  # of the feature, indexed by state.value_indices


@jit_inline
def _get_level(sorted_levels: _SortedLevels, index: int) -> uint64:
    return uint64(sorted_levels.first_level + sorted_levels.levels[uint64(index)])


@jit_inline
def _get_value(state: GrowerState, sorted_levels: _SortedLevels, index: int) -> Any:
    """Return the feature's float32 value in the level at `index`."""
    return sorted_levels.values[state.value_indices[_get_level(sorted_levels, index)]]


@jit_inline
def _has_value_gap(state: GrowerState, sorted_levels: _SortedLevels, low_index: int, high_index: int) -> bool:
    """Return whether the values at the two indices are far enough apart for a split between them."""
    low_value = _get_value(state, sorted_levels, low_index)
    return bool(_get_value(state, sorted_levels, high_index) > low_value + _MIN_VALUE_GAP)


@jit_inline
def find_best_split(
    features: RankedFeatures,
    params: TreeParams,
    state: GrowerState,
    node: NodeSamples,
    bound: ImprovementBound,
    feature_index: int,
    best_split: SplitRecord,
) -> tuple[SplitRecord, bool]:
    """Evaluate every threshold of one feature, as scikit-learn's BestSplitter does.

    Return the better of the feature's best split and `best_split`, and whether the feature is non-constant in the node.
    """
    index, presorted_index = uint64(feature_index), state.presorted_indices[uint64(feature_index)]
    if presorted_index == NOT_PRESORTED:
        level_count = fill_histogram(state, node, features.ranks[index], features.level_counts[index])
        sorted_levels = _SortedLevels(state.present_levels[:level_count], uint64(0), features.levels[index])
    else:
        positions = get_sorted_positions(state, node, presorted_index)
        sorted_levels = _SortedLevels(positions, get_first_row_level(state), features.values[index])
    last_index = len(sorted_levels.levels) - 1
    is_non_constant = _has_value_gap(state, sorted_levels, to_int64(0), last_index)
    if is_non_constant:
        # Missing values sort last, so they go right in the first pass. The second pass starts with them on the left.
        for pass_index in range(2 if _get_value(state, sorted_levels, last_index) == MISSING_SENTINEL else 1):
            best_split = _scan_thresholds(
                params, state, node, bound, feature_index, sorted_levels, pass_index == 1, best_split
            )
    if presorted_index == NOT_PRESORTED:
        clear_histogram(state, node, uint64(0), sorted_levels.levels)
    return best_split, is_non_constant


class _LeftChild(NamedTuple):
    """The running totals of a scan. The left child's counts by class are in `state.left_counts`."""

    packed_count: int
    target_sum: float
    weight_sums: ClassWeightSums


class _BestPosition(NamedTuple):
    """The best split of a scan so far."""

    position: int  # of the last level that goes left; negative while no split beats those of earlier features
    improvement: float
    min_gain: float  # the bound that a split must reach to be scored


@jit_inline
def _scan_thresholds(
    params: TreeParams,
    state: GrowerState,
    node: NodeSamples,
    bound: ImprovementBound,
    feature_index: int,
    sorted_levels: _SortedLevels,
    missing_go_to_left: bool,
    best_split: SplitRecord,
) -> SplitRecord:
    """Move `sorted_levels` to the left child one at a time, and score the split after each.

    Return the best of these splits, with its threshold midway between two values, or `best_split` if none is strictly
    better. The first of tied splits wins.
    """
    for class_index in range(node.class_count):
        state.left_counts[class_index] = 0
    left, end = _LeftChild(to_int64(0), 0.0, sum_class_weights(state, node)), len(sorted_levels.levels)
    while missing_go_to_left and _get_value(state, sorted_levels, end - 1) == MISSING_SENTINEL:
        end -= 1
        left = _move_level_left(state, node, left, _get_level(sorted_levels, end))
    best = _BestPosition(
        to_int64(-1), best_split.proxy_improvement, compute_min_gain(bound, best_split.proxy_improvement)
    )
    for block_start in range(0, end - 1, _BLOCK_SIZE):
        block_end = min(block_start + _BLOCK_SIZE, end - 1)
        if not node.has_class_lists and block_start > 0 and block_end == block_start + _BLOCK_SIZE:
            block = _sum_block(state, node, bound, sorted_levels, block_start)
            left_totals = get_left_totals(state, node, left.target_sum)
            if not may_reach_gain_in_block(node, bound, left_totals, block, best.min_gain):
                left = _move_block_left(state, node, left, block)
                continue
        for position in range(block_start, block_end):
            left = _move_level_left(state, node, left, _get_level(sorted_levels, position))
            if _may_beat_best_split(state, node, bound, left, best.improvement, best.min_gain):
                best = _score_position(params, state, node, bound, sorted_levels, position, left, best)
    if best.position < 0:
        return best_split
    lower_value = _get_value(state, sorted_levels, best.position)
    upper_value = _get_value(state, sorted_levels, best.position + 1)
    return SplitRecord(best.improvement, feature_index, lower_value / 2.0 + upper_value / 2.0, missing_go_to_left)


@jit_inline
def _score_position(
    params: TreeParams,
    state: GrowerState,
    node: NodeSamples,
    bound: ImprovementBound,
    sorted_levels: _SortedLevels,
    position: int,
    left: _LeftChild,
    best: _BestPosition,
) -> _BestPosition:
    """Return the split after the level at `position` if it is valid and strictly better, and otherwise `best`."""
    has_value_gap = _has_value_gap(state, sorted_levels, position, position + 1)
    if not has_value_gap & _satisfies_min_samples_leaf(params, node, unpack_row_count(left.packed_count)):
        return best
    weight_sums = left.weight_sums if node.has_class_lists else sum_class_weights(state, node)
    improvement = compute_proxy_improvement(state, node, weight_sums, left.target_sum)
    best_position = select_branchless(improvement > best.improvement, position, best.position)
    best_improvement = max(best.improvement, improvement)
    return _BestPosition(best_position, best_improvement, compute_min_gain(bound, best_improvement))


@jit_inline
def _may_beat_best_split(
    state: GrowerState,
    node: NodeSamples,
    bound: ImprovementBound,
    left: _LeftChild,
    improvement: float,
    min_gain: float,
) -> bool:
    """Return False if the split with the child `left` surely scores below `improvement`. Entropy has no bound."""
    if node.has_class_lists:
        return node.criterion == ENTROPY or may_reach_gini_improvement(left.weight_sums, improvement)
    return may_reach_gain(state, node, bound, left.target_sum, min_gain)


@jit_inline
def _sum_block(
    state: GrowerState, node: NodeSamples, bound: ImprovementBound, sorted_levels: _SortedLevels, start: int
) -> SampleTotals:
    """Return the totals of the _BLOCK_SIZE levels from index `start` on."""
    totals = SampleTotals(to_int64(0), to_int64(0), 0.0, 0.0)
    for offset in range(_BLOCK_SIZE):
        totals = add_level_to_totals(state, node, bound, totals, _get_level(sorted_levels, start + offset))
    return totals


@jit_inline
def _move_block_left(state: GrowerState, node: NodeSamples, left: _LeftChild, block: SampleTotals) -> _LeftChild:
    """Move the samples of `block` to the left child of a node without class lists, and return its new totals."""
    last_class_count = 0 if node.criterion == SQUARED_ERROR else block.last_class_count
    state.left_counts[0] += block.first_class_count
    state.left_counts[uint64(node.class_count - 1)] += last_class_count
    packed_count = left.packed_count + block.first_class_count + last_class_count
    return _LeftChild(packed_count, left.target_sum + block.target_sum, left.weight_sums)


@jit_inline
def _move_level_left(state: GrowerState, node: NodeSamples, left: _LeftChild, level: uint64) -> _LeftChild:
    """Move the samples in one level of the histogram to the left child, and return its new totals."""
    left_packed_count, target_sum, weight_sums = left
    class_index = get_last_class(state, node, level)
    while class_index != NO_CLASS:
        packed_count = state.histogram[get_histogram_index(node, level, class_index)]
        weight_sums = move_samples_left(state, weight_sums, class_index, packed_count)
        left_packed_count += packed_count
        class_index = get_previous_class(state, node, level, class_index)
    if node.criterion == SQUARED_ERROR:
        target_sum += state.level_target_sums[level]
    return _LeftChild(left_packed_count, target_sum, weight_sums)


@jit_inline
def _satisfies_min_samples_leaf(params: TreeParams, node: NodeSamples, left_row_count: int) -> bool:
    """Return whether both children have at least `min_samples_leaf` rows."""
    return min(left_row_count, len(node.row_indices) - left_row_count) >= params.min_samples_leaf


@jit_inline
def draw_random_split(
    features: RankedFeatures,
    params: TreeParams,
    state: GrowerState,
    node: NodeSamples,
    feature_index: int,
    best_split: SplitRecord,
) -> tuple[SplitRecord, bool]:
    """Evaluate one threshold drawn uniformly from the feature's range in the node, as RandomSplitter does.

    Return the better of that split and `best_split`, and whether the feature is non-constant in the node.
    """
    min_value, max_value, has_missing = gather_feature_values(state, node, features.values[uint64(feature_index)])
    is_non_constant = min_value < MISSING_SENTINEL if has_missing else max_value > min_value + _MIN_VALUE_GAP
    if not is_non_constant:
        return best_split, False
    threshold_draw = draw_random_int(state)
    missing_side_draw = draw_random_int(state) if has_missing else 0
    if has_missing and SINCE_SKLEARN_1_10:
        threshold_draw, missing_side_draw = missing_side_draw, threshold_draw
    low, high = np.float64(min_value), np.float64(max_value)
    threshold = (high - low) * threshold_draw / RAND_R_MAX + low
    missing_go_to_left = missing_side_draw % 2 == 1
    if threshold == high:
        threshold = low
    left_row_count, left_target_sum = accumulate_left_child(state, node, threshold, missing_go_to_left)
    improvement = compute_proxy_improvement(state, node, sum_class_weights(state, node), left_target_sum)
    is_better = _satisfies_min_samples_leaf(params, node, left_row_count) & (improvement > best_split.proxy_improvement)
    candidate_split = SplitRecord(improvement, feature_index, threshold, missing_go_to_left)
    return select_branchless(is_better, candidate_split, best_split), True


@jit_inline
def gather_feature_values(state: GrowerState, node: NodeSamples, values: Array) -> tuple[np.float32, np.float32, bool]:
    """Copy one feature's `values` for the node's rows to `state.feature_values`.

    Return the minimum and maximum of the non-missing values, and whether any value is missing.
    """
    min_value, max_value = MISSING_SENTINEL, -MISSING_SENTINEL
    row_count = len(node.row_indices)
    for i in range((row_count + 1) // 2):  # two rows at a time, which halves the chain of dependent comparisons
        j = uint64(row_count - 1 - i)
        first = state.feature_values[i] = values[node.row_indices[i]]
        second = state.feature_values[j] = values[node.row_indices[j]]
        min_value = _select_min(min_value, _select_min(first, second))
        max_value = _select_max(max_value, _select_max(first, second))
    if max_value < MISSING_SENTINEL:
        return min_value, max_value, False
    max_value = min_value
    for i in range(len(node.row_indices)):
        value = select_branchless(state.feature_values[i] < MISSING_SENTINEL, state.feature_values[i], min_value)
        max_value = _select_max(max_value, value)
    return min_value, max_value, True


@jit_inline
def _select_min(first: np.float32, second: np.float32) -> np.float32:
    """Return the smaller value. This compiles to one instruction, unlike min(), which must allow for NaN."""
    return first if first < second else second


@jit_inline
def _select_max(first: np.float32, second: np.float32) -> np.float32:
    return first if first > second else second


@partial(jit_inline, fastmath={"reassoc", "nsz"})  # the sums are exact, so they may be vectorized
def accumulate_left_child(
    state: GrowerState, node: NodeSamples, threshold: float | np.float32, missing_go_to_left: bool
) -> tuple[int, float]:
    """Set `state.left_counts` to the class counts of the rows whose `state.feature_values` are at most `threshold`.

    Return the row count and the weighted target sum of that left child. If `missing_go_to_left`, missing values are
    first overwritten with -inf.
    """
    if missing_go_to_left:
        for i in range(len(node.row_indices)):
            is_missing = state.feature_values[i] == MISSING_SENTINEL
            state.feature_values[i] = select_branchless(is_missing, -MISSING_SENTINEL, state.feature_values[i])
    start, left_row_count, left_target_sum = uint64(0), 0, 0.0
    for class_index in range(node.class_count):
        end, packed_count = start + uint64(unpack_row_count(state.total_counts[class_index])), 0
        for i in range(start, end):
            is_left = state.feature_values[i] <= threshold
            packed_count += select_branchless(is_left, node.packed_counts[i], 0)
            if node.criterion == SQUARED_ERROR:
                left_target_sum += select_branchless(is_left, state.weighted_targets[i], 0.0)
        state.left_counts[class_index] = packed_count
        start, left_row_count = end, left_row_count + unpack_row_count(packed_count)
    return left_row_count, left_target_sum
