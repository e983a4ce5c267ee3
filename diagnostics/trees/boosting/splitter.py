"""The search for a node's best split in its histogram."""

from typing import Any

from diagnostics.metrics import Array
from diagnostics.trees.boosting.state import COUNT, GRADIENT, HESSIAN, BoostingState
from diagnostics.trees.jit import jit_inline, jit_no_alloc_kernel

NO_GAIN = -1.0  # scikit-learn's gain for a node without a valid split
MIN_HESSIAN = 1e-3  # of each child; scikit-learn's min_hessian_to_split
_HESSIAN_EPSILON = 1e-15  # scikit-learn's
_BOUND_TOLERANCE = 1e-9  # relative; far above the rounding error of a gain


@jit_inline
def compute_node_value(gradient: float, hessian: float) -> float:
    """Return the Newton step for rows whose derivatives sum to `gradient` and `hessian`."""
    return -gradient / (hessian + _HESSIAN_EPSILON)


@jit_no_alloc_kernel
def find_best_split(state: BoostingState, node_index: int, min_samples_leaf: int) -> None:
    """Store in the node the first split with the highest gain, if any has a positive gain."""
    node = state.nodes[node_index]
    histogram = state.histograms[node.histogram_index]
    for feature in range(len(state.has_missing)):
        bins = histogram[state.bin_offsets[feature] : state.bin_offsets[feature + 1]]
        for is_missing_left in range(1 + state.has_missing[feature]):
            _scan_bins(node, feature, bins, state.has_missing[feature], bool(is_missing_left), min_samples_leaf)


@jit_inline
def _scan_bins(
    node: Any, feature: int, bins: Array, has_missing: bool, is_missing_left: bool, min_samples_leaf: int
) -> None:
    """Try a split after each of one feature's `bins`, and store in `node` any that beats its best so far."""
    left_gradient = left_hessian = left_count = 0.0
    if is_missing_left:
        left_gradient, left_hessian, left_count = bins[-1, GRADIENT], bins[-1, HESSIAN], bins[-1, COUNT]
    gradient, hessian, max_left_count = node.gradient, node.hessian, node.stop - node.start - min_samples_leaf
    node_loss = gradient * node.value
    min_reduction = _compute_min_reduction(node.gain, node_loss)
    # A split after the last value separates the missing values from all others.
    for bin_index in range(len(bins) - 2 + (has_missing and not is_missing_left)):
        left_gradient += bins[bin_index, GRADIENT]
        left_hessian += bins[bin_index, HESSIAN]
        left_count += bins[bin_index, COUNT]
        right_gradient, right_hessian = gradient - left_gradient, hessian - left_hessian
        # The children's loss reduction is the sum of gradient² / hessian. This rules out most splits without dividing.
        scaled_reduction = left_gradient**2 * right_hessian + right_gradient**2 * left_hessian
        if scaled_reduction <= min_reduction * left_hessian * right_hessian:
            continue
        if not min_samples_leaf <= left_count <= max_left_count or min(left_hessian, right_hessian) < MIN_HESSIAN:
            continue
        gain = node_loss - left_gradient * compute_node_value(left_gradient, left_hessian)
        gain -= right_gradient * compute_node_value(right_gradient, right_hessian)
        if gain > max(node.gain, 0):
            node.gain, node.feature, node.bin, node.is_missing_left = gain, feature, bin_index, is_missing_left
            node.left_gradient, node.left_hessian = left_gradient, left_hessian
            min_reduction = _compute_min_reduction(gain, node_loss)


@jit_inline
def _compute_min_reduction(best_gain: float, node_loss: float) -> float:
    """Return the children's loss reduction below which a split cannot beat `best_gain`, even by rounding."""
    return (max(best_gain, 0) - node_loss) * (1 - _BOUND_TOLERANCE)
