"""The exact histogram of a node's samples, with one bin per feature level and class. It replaces sorting the samples.

With many classes most bins are empty, so each level keeps a linked list of the classes that have samples in it.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from diagnostics.metrics import Array
from diagnostics.trees.grower.state import NO_CLASS, SQUARED_ERROR, GrowerState, NodeSamples, unpack_row_count
from diagnostics.trees.jit import jit_inline, select_branchless, to_int64, uint64


@jit_inline
def fill_histogram(state: GrowerState, node: NodeSamples, ranks: Array, level_count: int) -> uint64:
    """Build the node's histogram for the feature with these `ranks`, and return the number of non-empty levels.

    Those levels are written to `state.present_levels`, in ascending order.
    """
    if level_count <= len(node.row_indices):  # then scanning every level costs less than maintaining the bitmap
        _add_rows_to_histogram(state, node, ranks, np.bool_(False))
        return _collect_levels_by_scan(state, node, level_count)
    _add_rows_to_histogram(state, node, ranks, np.bool_(True))
    return _collect_levels_from_bitmap(state, level_count)


@jit_inline
def clear_histogram(state: GrowerState, node: NodeSamples, first_level: uint64, levels: Array) -> None:
    """Reset the bins, class lists and target sums of `levels`, which count from `first_level`."""
    for i in range(len(levels)):
        level = first_level + levels[i]
        class_index = get_last_class(state, node, level)
        while class_index != NO_CLASS:
            state.histogram[get_histogram_index(node, level, class_index)] = 0
            class_index = get_previous_class(state, node, level, class_index)
        if node.has_class_lists:
            state.class_list_heads[level] = NO_CLASS
        if node.criterion == SQUARED_ERROR:
            state.level_target_sums[level] = 0


@jit_inline
def get_last_class(state: GrowerState, node: NodeSamples, level: uint64) -> int:
    """Return the highest class index in the class list of `level`. Without class lists, every class is listed."""
    return to_int64(state.class_list_heads[level]) if node.has_class_lists else node.class_count - 1


@jit_inline
def get_previous_class(state: GrowerState, node: NodeSamples, level: uint64, class_index: int) -> int:
    """Return the next lower class index after `class_index` in the class list of `level`, or NO_CLASS at its end."""
    return (
        to_int64(state.class_list_links[get_histogram_index(node, level, class_index)])
        if node.has_class_lists
        else class_index - 1
    )


@jit_inline
def get_histogram_index(node: NodeSamples, level: uint64, class_index: int) -> uint64:
    """Return the index of the bin (level, class_index) in the flattened histogram."""
    return level * uint64(node.class_count) + uint64(class_index)


@jit_inline
def _add_rows_to_histogram(state: GrowerState, node: NodeSamples, ranks: Array, use_bitmap: np.bool_) -> None:
    """Add each of the node's rows to the bin of its level and class. If `use_bitmap`, also set its level's bit."""
    start = uint64(0)
    for class_index in range(node.class_count):
        end = start + uint64(unpack_row_count(state.total_counts[class_index]))
        for i in range(start, end):
            level = uint64(ranks[node.row_indices[i]])
            add_row_to_bin(state, node, i, level, class_index)
            if use_bitmap:
                _set_bit(state.level_bitmap, level)
                _set_bit(state.word_bitmap, level // uint64(64))
        start = end


@jit_inline
def add_row_to_bin(state: GrowerState, node: NodeSamples, position: int, level: uint64, class_index: int) -> None:
    """Add the row at `position` in the node to the bin (level, class_index)."""
    state.histogram[get_histogram_index(node, level, class_index)] += node.packed_counts[position]
    if node.criterion == SQUARED_ERROR:
        state.level_target_sums[level] += state.weighted_targets[position]
    if node.has_class_lists:
        _prepend_to_class_list(state, node, level, class_index)


@jit_inline
def _prepend_to_class_list(state: GrowerState, node: NodeSamples, level: uint64, class_index: int) -> None:
    """Make `class_index` the head of the linked list of classes of `level`, unless it already is.

    Rows arrive sorted by class, so a class that is not the head is not in the list yet.
    """
    bin_index, head = get_histogram_index(node, level, class_index), state.class_list_heads[level]
    state.class_list_links[bin_index] = select_branchless(head == class_index, state.class_list_links[bin_index], head)
    state.class_list_heads[level] = class_index


@jit_inline
def _collect_levels_by_scan(state: GrowerState, node: NodeSamples, level_count: int) -> uint64:
    """Write the non-empty levels to `state.present_levels` by testing every level, and return their count."""
    present_count = uint64(0)
    for level in range(level_count):
        state.present_levels[present_count] = level
        present_count += uint64(_is_level_present(state, node, uint64(level)))
    return present_count


@jit_inline
def _is_level_present(state: GrowerState, node: NodeSamples, level: uint64) -> bool:
    """Return whether the histogram has any sample at `level`. Without class lists there are at most two classes."""
    if node.has_class_lists:
        return get_last_class(state, node, level) != NO_CLASS
    return bool(
        state.histogram[get_histogram_index(node, level, to_int64(0))]
        | state.histogram[get_histogram_index(node, level, node.class_count - 1)]
    )


@jit_inline
def _collect_levels_from_bitmap(state: GrowerState, level_count: int) -> uint64:
    """Write the levels whose bits are set to `state.present_levels`, clear both bitmaps, and return the count."""
    present_count = uint64(0)
    for block_index in range(level_count // 64**2 + 1):
        nonzero_word_bits, state.word_bitmap[block_index] = state.word_bitmap[block_index], 0
        while nonzero_word_bits:
            word_index = uint64(64 * block_index) + trailing_zeros(nonzero_word_bits)
            level_bits = state.level_bitmap[word_index]
            state.present_levels[present_count] = uint64(64) * word_index + trailing_zeros(level_bits)
            present_count += uint64(1)
            level_bits &= level_bits - uint64(1)  # clears the lowest set bit
            state.level_bitmap[word_index] = level_bits
            nonzero_word_bits &= nonzero_word_bits - uint64(level_bits == uint64(0))
    return present_count


@jit_inline
def _set_bit(bitmap: Array, bit_index: uint64) -> None:
    bitmap[bit_index // uint64(64)] |= uint64(1) << (bit_index % uint64(64))
