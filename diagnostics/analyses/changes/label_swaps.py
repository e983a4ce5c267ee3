"""Proposed mappings of labels: renamed ones, and swapped ones, whose rows resemble the reference rows of another."""

from itertools import permutations

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components

from diagnostics.analyses.changes.repairs import Repair
from diagnostics.analyses.changes.samples import ColumnSample
from diagnostics.analyses.changes.shifts import MAX_DISCRETE_VALUE_COUNT, BinnedColumn
from diagnostics.data.encoding import format_value
from diagnostics.formatting import format_list, format_names, quote_name
from diagnostics.metrics import Array
from diagnostics.weighting import Weights, compute_weighted_mean, select_weights

# All of these are judgements.
_MIN_LEVEL_ROW_COUNT = 8  # in both the reference and the current rows
_CRITICAL_CHI_SQUARED = 25  # five standard deviations, at one degree of freedom
_MIN_IMPROVEMENT_RATIO = 4  # the cost that a swap removes, over the cost beyond chance that it leaves
_MAX_COVARIATE_COUNT = 60
_MAX_INDICATOR_COUNT = 3  # for each discrete column
_MAX_PERMUTED_LABEL_COUNT = 3  # more renamed labels are matched by frequency alone


def propose_renamings(reference: ColumnSample, current: ColumnSample) -> list[Repair]:
    """Return the mappings from unseen labels to as many vanished ones, starting with the match by frequency."""
    reference_fractions, fractions = (
        sample.convert_to_objects().compute_frequencies() for sample in (reference, current)
    )
    unseen = [label for label in fractions.index if label not in reference_fractions.index]
    vanished = [label for label in reference_fractions.index if label not in fractions.index][: len(unseen)]
    is_permuted = len(vanished) <= _MAX_PERMUTED_LABEL_COUNT
    orders = permutations(vanished) if is_permuted else [tuple(vanished)]
    new_names = format_names(map(format_value, unseen[: len(vanished)]), 3)
    old_names = format_names(map(format_value, vanished), 3)
    unpaired_description = f"looks renamed: it has {new_names} in place of {old_names}, in some order"
    repairs = []
    for order in filter(None, orders):
        pairs = list(zip(unseen, order, strict=False))
        phrases = (f"{quote_name(format_value(new))} for {quote_name(format_value(old))}" for new, old in pairs)
        labels = tuple((str(new), str(old)) for new, old in pairs)
        description = f"looks renamed: it has {format_list(phrases, 3)}" if is_permuted else unpaired_description
        repairs.append(Repair(description, False, labels=labels, ambiguous_description=unpaired_description))
    return repairs


def build_swap_repair(
    reference: ColumnSample, current: ColumnSample, bins: BinnedColumn, swapped_bins: dict[int, int]
) -> Repair:
    """Return the repair that undoes `swapped_bins`, a map from reference bin to current bin."""
    labels = tuple(
        (
            str(current.values.iloc[np.argmax(bins.current_codes == current_bin)]),
            str(reference.values.iloc[np.argmax(bins.reference_codes == reference_bin)]),
        )
        for reference_bin, current_bin in swapped_bins.items()
    )
    names = format_names(bins.labels[bin_index] for bin_index in swapped_bins)
    return Repair(f"looks as if {names} have changed places", True, labels=labels)


def build_swap_covariates(columns: list[BinnedColumn], discrete_flags: list[bool]) -> tuple[Array, Array, Array]:
    """Build numeric covariates from `columns`: bin codes, or indicators of a discrete column's most frequent levels.

    Return the reference and the current matrix, each of shape (n_rows, n_covariates) and standardized separately,
    and the index in `columns` that each covariate comes from.
    """
    covariates = []
    for column_index, (bins, is_discrete) in enumerate(zip(columns, discrete_flags, strict=True)):
        if is_discrete:
            indicator_count = min(_MAX_INDICATOR_COUNT, np.count_nonzero(bins.counts[0]) - 1)
            frequent_codes = np.argsort(-bins.counts[0])[:indicator_count]
            pairs = [(bins.reference_codes == code, bins.current_codes == code) for code in frequent_codes]
        else:
            pairs = [(bins.reference_codes, bins.current_codes)]
        for reference, current in pairs:
            if np.ptp(reference.astype(int)) and np.ptp(current.astype(int)):
                covariates.append((column_index, reference, current))
    if not covariates:
        reference_row_count, current_row_count = len(columns[0].reference_codes), len(columns[0].current_codes)
        return np.zeros((reference_row_count, 0)), np.zeros((current_row_count, 0)), np.zeros(0, int)
    column_indices, *covariate_values = zip(*covariates[:_MAX_COVARIATE_COUNT], strict=True)
    reference, current = (np.array(values, np.float32).T for values in covariate_values)
    return (
        _standardize_columns(reference, columns[0].reference_weights),
        _standardize_columns(current, columns[0].current_weights),
        np.array(column_indices),
    )


def _standardize_columns(matrix: Array, weights: Weights) -> Array:
    """Return `matrix`, of shape (n_rows, n_columns), with a weighted mean of 0 and variance of 1 in each column."""
    centered = matrix - compute_weighted_mean(matrix, weights, axis=0)
    return np.asarray(centered / np.sqrt(compute_weighted_mean(np.square(centered), weights, axis=0)))


def _compute_level_means(covariates: Array, codes: Array, weights: Weights, levels: Array) -> Array:
    """Return the weighted mean of each covariate in the rows of each level, with shape (n_levels, n_covariates)."""
    if not covariates.size:
        return np.zeros((len(levels), 0))
    masks = (codes == level for level in levels)
    return np.array([compute_weighted_mean(covariates[mask], select_weights(weights, mask), axis=0) for mask in masks])


def find_swapped_labels(
    bins: BinnedColumn,
    reference_covariates: Array,
    current_covariates: Array,
    effective_sample_ratios: tuple[float, float],
) -> dict[int, int]:
    """Return a map from reference bin to current bin for the labels that appear swapped; empty if none do.

    Labels are matched by linear assignment, with a chi-squared cost on their frequencies and their covariate means.
    """
    levels = np.flatnonzero((bins.counts[:, :-2] >= _MIN_LEVEL_ROW_COUNT).all(axis=0))
    if not 2 <= len(levels) <= MAX_DISCRETE_VALUE_COUNT:
        return {}
    effective_counts = bins.counts * np.array(effective_sample_ratios)[:, None]
    reference_means = _compute_level_means(reference_covariates, bins.reference_codes, bins.reference_weights, levels)
    current_means = _compute_level_means(current_covariates, bins.current_codes, bins.current_weights, levels)
    difference_variances = np.add.outer(1 / effective_counts[0, levels], 1 / effective_counts[1, levels])
    covariate_costs = np.square(reference_means[:, None] - current_means).sum(axis=2) / difference_variances
    angles = 2 * np.arcsin(np.sqrt(bins.fractions[:, levels]))  # after this transform, a fraction has variance 1/n
    frequency_costs = np.square(np.subtract.outer(*angles)) / (1 / effective_counts.sum(axis=1)).sum()
    costs = covariate_costs + frequency_costs
    assignment = linear_sum_assignment(costs)[1]
    cycles = connected_components(np.eye(len(levels))[assignment], directed=False)[1]

    def is_significant_cycle(members: Array) -> bool:
        """Return whether permuting the labels `members` removes nearly all the cost beyond that of sampling error.

        A true swap does. In a different population, a permutation fits only slightly better.
        """
        identity_cost, assigned_cost = costs[members, members].sum(), costs[members, assignment[members]].sum()
        expected_cost = len(members) * (reference_covariates.shape[1] + 1)
        min_improvement = max(
            _CRITICAL_CHI_SQUARED + expected_cost / 2, _MIN_IMPROVEMENT_RATIO * (assigned_cost - expected_cost)
        )
        is_much_better = identity_cost - assigned_cost > min_improvement
        return bool(is_much_better and frequency_costs[members, assignment[members]].max() < _CRITICAL_CHI_SQUARED)

    swapped_indices = [
        index for index, cycle in enumerate(cycles) if is_significant_cycle(np.flatnonzero(cycles == cycle))
    ]
    return {int(levels[index]): int(levels[assignment[index]]) for index in swapped_indices}
