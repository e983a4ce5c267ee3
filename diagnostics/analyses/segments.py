"""Data segments with significantly higher held-out error: searched on half of the rows, and tested on the rest."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from diagnostics.analyses.conditions import Condition, format_shortest_bound
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.levels import compute_critical_t, list_frequent_values
from diagnostics.analyses.predictions import compute_held_out_predictions
from diagnostics.analyses.threshold import compute_errors_at_threshold
from diagnostics.analyses.uncertainty import Estimate, compute_group_means
from diagnostics.config.settings import ThresholdRule
from diagnostics.metrics import Array
from diagnostics.weighting import (
    Weights,
    compute_effective_size,
    compute_weighted_mean,
    compute_weighted_variance,
    fill_weights,
    select_weights,
)

# All of these are judgements.
_MAX_SEGMENT_COUNT = 5
_BEAM_WIDTH = 8  # the best single conditions, each of which is tried with a second condition
_MAX_MASK_SIZE = 40_000_000  # conditions x rows; bounds the memory of the search
_CONDITIONS_PER_FEATURE = 20  # an upper bound: 18 levels, or 2 sides of 9 deciles, and one for missing values
_MAX_LEVEL_COUNT = 18
_MIN_SEGMENT_ROW_COUNT = 20
_MIN_SEGMENT_FRACTION = 0.01  # of the searched rows
_MIN_Z_SCORE = 3  # of a candidate's excess error on the searched rows
_MIN_SECOND_CONDITION_GAIN = 1.1  # the factor by which a second condition must raise the z-score
_MIN_ERROR_RATIO = 1.25  # a segment's mean error over that of the other rows
_FAMILYWISE_ALPHA = 0.01  # over all candidate segments


@dataclass(frozen=True)
class Segment:
    """The rows that satisfy all `conditions`, with their mean error and that of the other rows."""

    conditions: tuple[Condition, ...]
    row_count: int
    error: Estimate  # on the confirmation half of the rows, as is `complement_error`
    complement_error: float


@dataclass(frozen=True)
class WeakSegments:
    error_label: str
    row_count: int
    overall_error: float
    segments: tuple[Segment, ...]


@dataclass(frozen=True)
class _MeanError:
    """The weighted mean error of some groups of rows."""

    mean: float
    variance: float  # of `mean`, without Bessel's correction
    sample_size: float  # the effective number of groups


def find_weak_segments(context: AnalysisContext, rule: ThresholdRule) -> WeakSegments:
    """Find segments, defined by one or two conditions, whose held-out error is significantly above the other rows'.

    Groups are divided at random into a search half and a confirmation half, so that the search does not bias the test.
    In a binary task, errors are counted at the threshold that `rule` selects.
    """
    predictions = context.get_result(compute_held_out_predictions)
    frame = context.dataset.train.loc[predictions.rows["row"], context.dataset.feature_names]
    errors = compute_errors_at_threshold(predictions, rule, predictions.y_true, predictions.y_pred)
    group_ids, weights = predictions.group_ids, predictions.weights
    is_search_row = np.random.default_rng(context.settings.seed).permutation(group_ids.max() + 1)[group_ids] % 2 == 0
    search_indices = np.flatnonzero(is_search_row)[: _MAX_MASK_SIZE // (_CONDITIONS_PER_FEATURE * frame.shape[1])]
    rules = (
        _search_high_error_rules(
            frame.iloc[search_indices], errors[search_indices], select_weights(weights, search_indices)
        )
        if len(search_indices) >= 2 * _MIN_SEGMENT_ROW_COUNT
        else []
    )
    segments, is_unexplained = [], ~is_search_row

    def confirm_segment(is_in_segment: Array, is_eligible: Array) -> tuple[Estimate, float] | None:
        """Test the segment's error against the other eligible rows' error, with each group as one observation."""
        masks = (is_eligible & is_in_segment, is_eligible & ~is_in_segment)
        if not all(mask.any() for mask in masks):
            return None
        mean_errors = (
            _compute_mean_error(errors[mask], group_ids[mask], select_weights(weights, mask)) for mask in masks
        )
        return _test_segment_error(len(rules), *mean_errors)

    for conditions in rules:
        is_in_segment = np.all([condition.selects(frame) for condition in conditions], axis=0)
        # The error must be high in the whole segment, and also outside its overlap with earlier segments.
        error_estimates = confirm_segment(is_in_segment, ~is_search_row)
        if error_estimates and confirm_segment(is_in_segment, is_unexplained):
            conditions_with_units = tuple(
                replace(condition, unit=context.dataset.get_column_unit(condition.column)) for condition in conditions
            )
            segments.append(Segment(conditions_with_units, int(is_in_segment.sum()), *error_estimates))
            is_unexplained = is_unexplained & ~is_in_segment
    error_label = "error rate at the chosen threshold" if context.task.class_count == 2 else context.task.error_label
    return WeakSegments(error_label, len(errors), float(compute_weighted_mean(errors, weights)), tuple(segments))


def _list_candidate_conditions(values: pd.Series) -> list[Condition]:
    """List the conditions to try on one column: is missing, equals a frequent level, or either side of a decile."""
    name, non_missing = str(values.name), values.dropna()
    conditions = [Condition(name, levels=(), includes_missing=True)] if len(non_missing) < len(values) else []
    if isinstance(values.dtype, pd.CategoricalDtype):
        return conditions + [Condition(name, (level,)) for level in list_frequent_values(values, _MAX_LEVEL_COUNT)]
    sorted_values = non_missing.sort_values()
    decile_indices = [len(sorted_values) * step // 10 for step in range(1, 10)] if len(sorted_values) else []
    for decile in sorted_values.iloc[decile_indices].unique():
        if len(larger_values := sorted_values[sorted_values > decile]):
            bound = format_shortest_bound(decile, larger_values.iloc[0])
            conditions += [Condition(name, at_most=bound), Condition(name, above=bound)]
    return conditions


def _search_high_error_rules(frame: pd.DataFrame, errors: Array, weights: Weights) -> list[tuple[Condition, ...]]:
    """Find rules of one or two conditions that select rows with high `errors`, by greedy beam search.

    Rules are returned in order of discovery. Each is scored on the rows that no earlier rule selects.
    """
    conditions = [condition for _, values in frame.items() for condition in _list_candidate_conditions(values)]
    masks = np.array([condition.selects(frame) for condition in conditions]).reshape(-1, len(frame))
    is_remaining, rules = np.ones(len(frame), bool), list[tuple[Condition, ...]]()
    while len(rules) < _MAX_SEGMENT_COUNT and len(conditions) and is_remaining.sum() >= 2 * _MIN_SEGMENT_ROW_COUNT:
        single_z_scores = _compute_error_z_scores(masks, errors, weights, is_remaining, is_remaining)
        best_indices = [int(single_z_scores.argmax())]
        best_z_score = _MIN_SECOND_CONDITION_GAIN * single_z_scores.max()
        for first_index in np.argsort(-single_z_scores)[:_BEAM_WIDTH]:
            pair_z_scores = _compute_error_z_scores(
                masks, errors, weights, is_remaining & masks[first_index], is_remaining
            )
            if pair_z_scores.max() > best_z_score:
                best_indices, best_z_score = [int(first_index), int(pair_z_scores.argmax())], pair_z_scores.max()
        if best_z_score < _MIN_Z_SCORE:
            break
        rules.append(tuple(conditions[index] for index in best_indices))
        is_remaining &= ~masks[best_indices].all(axis=0)
    return rules


def _compute_error_z_scores(
    masks: Array, errors: Array, weights: Weights, subset_mask: Array, population_mask: Array
) -> Array:
    """Compute, for each mask, the z-score of its rows' mean error against the rest of `population_mask`.

    `masks` has shape (n_conditions, n_rows), and each is first intersected with `subset_mask`. A mask that selects too
    few rows, or more than half of the population's weight, gets 0.
    """
    subset_masks, population_errors = masks[:, subset_mask], errors[population_mask]
    row_weights = fill_weights(weights, len(errors))
    subset_weights, population_weights = row_weights[subset_mask], row_weights[population_mask]
    row_counts = totals = square_totals = subset_masks.sum(axis=1)
    if weights is not None:  # without weights, skipping these sums halves the time of the search
        totals, square_totals = (np.einsum("cr,r->c", subset_masks, subset_weights**power) for power in (1, 2))
    deviations = errors[subset_mask] - compute_weighted_mean(population_errors, population_weights)
    excess_errors = np.einsum("cr,r->c", subset_masks, subset_weights * deviations)
    # An excess error is the sum of the weighted errors times 1 - fraction inside the mask, and -fraction outside it.
    fractions = totals / population_weights.sum()
    outside_square_totals = (np.square(population_weights).sum() - square_totals).clip(0)
    variance_factors = (1 - fractions) ** 2 * square_totals + fractions**2 * outside_square_totals
    standard_errors = np.sqrt(compute_weighted_variance(population_errors, population_weights) * variance_factors)
    min_row_count = max(_MIN_SEGMENT_ROW_COUNT, _MIN_SEGMENT_FRACTION * len(errors))
    is_valid = (row_counts >= min_row_count) & (fractions <= 0.5) & (standard_errors > 0)
    return np.asarray(np.divide(excess_errors, standard_errors, out=np.zeros(len(masks)), where=is_valid))


def _compute_mean_error(errors: Array, group_ids: Array, weights: Weights) -> _MeanError:
    """Average `errors` with each group as one observation, whose weight is the mean weight of its rows."""
    row_weights = fill_weights(weights, len(errors))
    weighted_errors, group_weights = compute_group_means(
        np.column_stack([row_weights * errors, row_weights]), group_ids
    ).T
    group_errors, sample_size = weighted_errors / group_weights, compute_effective_size(group_weights)
    mean = float(compute_weighted_mean(group_errors, group_weights))
    # The effective sample size alone understates the variance if the heavy rows have the extreme errors.
    linearized_variance = np.square(group_weights * (group_errors - mean)).sum() / group_weights.sum() ** 2
    variance = max(float(linearized_variance), compute_weighted_variance(group_errors, group_weights) / sample_size)
    return _MeanError(mean, variance, sample_size)


def _test_segment_error(
    candidate_count: int, segment: _MeanError, complement: _MeanError
) -> tuple[Estimate, float] | None:
    """Test whether a segment's mean error is significantly and materially above that of its complement.

    The test is a one-sided t-test, Bonferroni-corrected for `candidate_count` segments. Return the segment's mean error
    with its 95% interval and the complement's mean error, or None if the test fails.
    """
    if min(segment.sample_size, complement.sample_size) < _MIN_SEGMENT_ROW_COUNT / 2:
        return None
    mean, complement_mean = segment.mean, complement.mean
    standard_error = float(np.sqrt(segment.variance * segment.sample_size / (segment.sample_size - 1)))
    critical_t = compute_critical_t(_FAMILYWISE_ALPHA, candidate_count, segment.sample_size - 1)
    critical_difference = critical_t * np.sqrt(standard_error**2 + complement.variance)
    if mean - complement_mean <= critical_difference or mean < _MIN_ERROR_RATIO * complement_mean:
        return None
    return Estimate(mean, max(0, mean - 1.96 * standard_error), mean + 1.96 * standard_error), complement_mean
