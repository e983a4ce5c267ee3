"""Comparison of labeled new rows with the reference rows: score, base rate, calibration and threshold rates."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from diagnostics.analyses.changes.columns import ColumnChanges
from diagnostics.analyses.changes.out_of_range import find_out_of_range_values
from diagnostics.analyses.changes.periods import (
    compute_scores_by_period,
    evaluate_new_rows,
    split_into_fold_sized_periods,
)
from diagnostics.analyses.changes.samples import ColumnSample
from diagnostics.analyses.changes.shifts import BinnedColumn, bin_column, describe_out_of_range_values, is_discrete
from diagnostics.analyses.changes.target import (
    EstimatePair,
    TargetChange,
    TargetSample,
    compute_target_change,
    find_largest_target_change,
)
from diagnostics.analyses.changes.target_repairs import TargetRepair, find_target_repair
from diagnostics.analyses.changes.weighting import describe_target_quantity, select_skill_metric
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.holdout_evaluation import HoldoutEvaluation
from diagnostics.analyses.predictions import Predictions
from diagnostics.analyses.residuals import Residuals, summarize_residuals
from diagnostics.analyses.routing import Routing, choose_routing, evaluate_routing
from diagnostics.analyses.threshold import ThresholdSelection, choose_threshold
from diagnostics.analyses.uncertainty import compute_effective_sample_ratio, estimate_mean
from diagnostics.config.settings import ThresholdRule
from diagnostics.data.target import list_unknown_labels
from diagnostics.formatting import format_count, format_names, quote_name
from diagnostics.metrics import Array
from diagnostics.weighting import (
    Weights,
    compute_effective_size,
    compute_weighted_mean,
    compute_weighted_variance,
    fill_weights,
)

_MIN_EXPECTED_CLASS_SIZE = 7  # a class with this many expected rows is absent by chance with probability e**-7, 0.1%
# The remaining thresholds are judgements.
_MAX_UNKNOWN_LABEL_FRACTION = 0.02  # a larger fraction of unknown labels is reported
_MIN_KNOWN_LABEL_FRACTION = 0.8  # with a smaller fraction of known labels, the rows are not scored
_MIN_MIX_ROW_COUNT = 100  # the effective size of the reweighted reference rows
_MIN_CONCEPT_DRIFT_Z_SCORE = 8  # standard deviations of chi-squared; high because its tail is long
_MIN_BIN_ROW_COUNT = 15  # in both samples, for a bin to count toward concept drift


@dataclass(frozen=True)
class CaseMix:
    """What the reference rows lose in ROC AUC, R² or D² when they are weighted to a column's current distribution."""

    column_name: str
    score_drop: float


@dataclass(frozen=True, eq=False)
class OutcomeChanges:
    """The model's performance on labeled new rows, as they are and after each confirmed repair."""

    evaluation: HoldoutEvaluation  # with the new rows as the holdout rows, and the comparison metric first
    repaired_evaluation: HoldoutEvaluation | None  # with the confirmed repairs of the inputs, if there are any
    target_repair: TargetRepair | None
    averaged_period_count: int  # under a time split; with fewer than two, the scores are pooled
    target_change: TargetChange  # of the flagged class
    largest_target_change: TargetChange
    prediction_bias: EstimatePair | None  # the mean prediction minus the mean target; None for a ranking
    recalibrated_skill_drop: float | None  # regression only: the drop in R² or D² that recalibration does not remove
    case_mix: CaseMix | None
    threshold: ThresholdSelection | None
    routing: Routing | None
    residuals: Residuals | None
    concept_drift_column: str | None  # the column along which the model's errors changed most, if significantly
    missing_classes: tuple[str, ...]
    out_of_range_description: str  # of regression targets outside the reference range; empty if there are none
    period_scores: pd.DataFrame  # when (then or now), period, rows, and the score as mean, low, high


def to_scalar_outcomes(predictions: Predictions, class_index: int | None) -> tuple[Array, Array]:
    """Return the targets and the predictions as 1D arrays. For a class, these are its indicator and its probability."""
    if class_index is None:
        return predictions.y_true, predictions.y_pred[:, 0]
    is_positive, scores = predictions.to_one_vs_rest(class_index)
    return is_positive.astype(float), scores


def compute_outcome_changes(
    context: AnalysisContext,
    held_out_predictions: Predictions,
    reference: Predictions,
    current: Predictions,
    current_frame: pd.DataFrame,
    rule: ThresholdRule,
    interval_level: float,
    column_changes: ColumnChanges,
    repaired: Predictions | None,
) -> OutcomeChanges:
    """Score the labeled new rows in `current`, and compare their targets and errors with the reference rows'.

    `reference` is the subset of `held_out_predictions` with the class balance in deployment. `current_frame` has the
    new rows' values, indexed by `current.rows["row"]`. `repaired` has the predictions of the repaired rows, if any.
    """
    classes = reference.classes
    class_index = reference.get_rule_class_index(rule)
    samples, biases = [], []
    for predictions in (reference, current):
        group_ids, weights = predictions.group_ids, predictions.weights
        y_true, y_pred = to_scalar_outcomes(predictions, class_index)
        biases.append(estimate_mean(y_pred - y_true, group_ids, weights))
        samples.append(TargetSample(predictions.y_true, group_ids, weights))
    reference_sample, current_sample = samples
    evaluation = evaluate_new_rows(context, current, current_frame)
    skill_drop = None if classes else _compute_recalibrated_skill(reference) - _compute_recalibrated_skill(current)
    missing_class_indices = (
        _find_missing_classes(reference.y_true, reference.weights, current.y_true, current.weights) if classes else ()
    )
    shifted_columns = [change.name for change in column_changes.columns if change.effect and not change.is_data_issue]
    return OutcomeChanges(
        evaluation=evaluation,
        repaired_evaluation=evaluate_new_rows(context, repaired, current_frame) if repaired else None,
        target_repair=find_target_repair(context, reference, current, current_frame, evaluation),
        averaged_period_count=len(split_into_fold_sized_periods(context, current, current_frame)),
        target_change=compute_target_change(context, reference_sample, current_sample, class_index),
        largest_target_change=find_largest_target_change(context, reference_sample, current_sample, class_index),
        prediction_bias=None if reference.ranking else EstimatePair(*biases),
        recalibrated_skill_drop=skill_drop,
        case_mix=_find_costliest_mix(context, reference, current, current_frame, shifted_columns),
        threshold=choose_threshold(held_out_predictions, rule, current) if classes else None,
        routing=_evaluate_routing_rule(held_out_predictions, rule, current),
        residuals=None if classes else summarize_residuals(held_out_predictions, interval_level, current),
        concept_drift_column=_find_concept_drift_column(context, reference, current, current_frame, class_index),
        missing_classes=tuple(classes[index] for index in missing_class_indices),
        out_of_range_description="" if classes else _describe_out_of_range_targets(context, reference, current),
        period_scores=compute_scores_by_period(context, held_out_predictions, current, current_frame),
    )


def _evaluate_routing_rule(held_out: Predictions, rule: ThresholdRule, current: Predictions) -> Routing | None:
    """Return the audit's routing threshold with its effect on `current`, or None if it has no such threshold."""
    routing = None if rule.min_accuracy is None else choose_routing(held_out, rule)
    return replace(routing, test=evaluate_routing(current, routing.cut.value)) if routing and routing.cut else None


def _find_missing_classes(
    reference_y: Array, reference_weights: Weights, current_y: Array, current_weights: Weights = None
) -> Array:
    """Return the indices of the classes that are absent from `current_y`, though too frequent to be so by chance."""
    class_totals = np.bincount(reference_y, reference_weights)
    current_size = compute_effective_size(fill_weights(current_weights, len(current_y)))
    expected_counts = current_size * class_totals / class_totals.sum()
    return np.setdiff1d(np.flatnonzero(expected_counts >= _MIN_EXPECTED_CLASS_SIZE), current_y)


def _describe_out_of_range_targets(context: AnalysisContext, reference: Predictions, current: Predictions) -> str:
    """Describe the current regression targets that are outside the reference range, or return "" if there are none."""
    reference_y, current_y = (ColumnSample(pd.Series(sample.y_true), sample.weights) for sample in (reference, current))
    if is_discrete(reference_y.values):
        return ""
    is_out_of_range = find_out_of_range_values(reference_y, current_y)
    unit = context.dataset.get_column_unit(context.settings.target)
    return describe_out_of_range_values(reference_y, current_y, is_out_of_range, unit) if is_out_of_range.any() else ""


def _compute_recalibrated_skill(predictions: Predictions) -> float:
    """Compute R² after the best linear recalibration with a non-negative slope, or D² after matching the mean."""
    task, weights = predictions.task, predictions.weights
    y_true, y_pred = predictions.y_true, predictions.y_pred[:, 0]
    if not np.ptp(y_pred):
        return 0.0
    if task.deviance_power:
        factor = compute_weighted_mean(y_true, weights) / compute_weighted_mean(y_pred, weights)
        return float(task.compute_scores(y_true, factor * predictions.y_pred, weights)[task.skill_metric])
    covariances = np.cov(y_true, y_pred, aweights=weights)
    return max(0.0, float(covariances[0, 1] / np.sqrt(covariances.diagonal()).prod())) ** 2


def _find_costliest_mix(
    context: AnalysisContext,
    reference: Predictions,
    current: Predictions,
    current_frame: pd.DataFrame,
    names: list[str],
) -> CaseMix | None:
    """Weight the reference rows to the current distribution of each column in `names`, and return the largest drop."""
    metric, weights = select_skill_metric(context), fill_weights(reference.weights, len(reference.rows))
    original_score = context.task.compute_scores(reference.y_true, reference.y_pred, reference.weights)[metric]
    mixes = []
    for name in names:
        bins = _bin_scored_rows(context, reference, current, current_frame, name)
        reference_fractions, current_fractions = bins.fractions[:, bins.reference_codes]
        mix_weights = weights * current_fractions / reference_fractions
        if mix_weights.any() and compute_effective_size(mix_weights) >= _MIN_MIX_ROW_COUNT:
            score = context.task.compute_scores(reference.y_true, reference.y_pred, mix_weights)[metric]
            mixes.append(CaseMix(name, float(original_score - score)))
    return max((mix for mix in mixes if mix.score_drop > 0), key=lambda mix: mix.score_drop, default=None)


def _bin_scored_rows(
    context: AnalysisContext,
    reference: Predictions,
    current: Predictions,
    current_frame: pd.DataFrame,
    column_name: str,
) -> BinnedColumn:
    """Bin one column's values for the rows that have predictions in `reference` and in `current`."""
    return bin_column(
        ColumnSample(context.dataset.train[column_name].loc[reference.rows["row"]], reference.weights),
        ColumnSample(current_frame[column_name].loc[current.rows["row"]], current.weights),
    )


def has_mostly_known_labels(context: AnalysisContext, current_frame: pd.DataFrame, y_true: Array | None) -> bool:
    """Return whether most labels of the new rows are known classes, and no class has disappeared.

    This distinguishes a few extra labels, such as "pending", from a renamed class. `y_true` is NaN for unknown labels.
    """
    if y_true is None or not context.task.is_classification:
        return False
    known_labels = y_true[~np.isnan(y_true)].astype(int)
    has_every_class = not len(_find_missing_classes(context.matrix.y, context.matrix.weights, known_labels))
    min_known_count = _MIN_KNOWN_LABEL_FRACTION * current_frame[context.settings.target].count()
    return bool(has_every_class and len(known_labels) >= min_known_count)


def describe_outcome_issue(context: AnalysisContext, current_frame: pd.DataFrame, y_true: Array | None) -> str:
    """Describe why the new rows' targets may give a misleading score, or return "" if they do not.

    The issues are many unknown labels, and a single value in all rows. `y_true` is NaN for unknown labels.
    """
    target_name, classes = context.settings.target, context.dataset.classes
    if target_name not in current_frame:
        return ""
    is_known = np.zeros(len(current_frame), bool) if y_true is None else ~np.isnan(y_true)
    unknown_count = int(current_frame[target_name][~is_known].count())
    if classes and unknown_count > _MAX_UNKNOWN_LABEL_FRACTION * current_frame[target_name].count():
        labels = format_names(list_unknown_labels(current_frame[target_name], is_known), 3)
        row_count_text = format_count(unknown_count, "new row")
        return f"{quote_name(target_name)} has labels that the audit does not know in {row_count_text}: {labels}"
    known_values = np.zeros(0) if y_true is None else y_true[is_known]
    if not (row_count := len(known_values)) or np.ptp(known_values):
        return ""
    other_value_fraction = compute_weighted_mean(context.matrix.y != known_values[0], context.matrix.weights)
    if row_count * other_value_fraction < _MIN_EXPECTED_CLASS_SIZE:
        return ""
    value = quote_name(classes[int(known_values[0])]) if classes else f"{known_values[0]:g}"
    return f"{describe_target_quantity(context.settings)} is {value} in all {row_count:,} new rows that have an outcome"


def _compute_percentile_ranks(values: Array, weights: Weights) -> Array:
    """Return the fraction of the weight below each of `values`, counting half of its ties."""
    value_indices = np.unique(values, return_inverse=True)[1]
    totals = np.bincount(value_indices, weights)
    return np.asarray((totals.cumsum() - totals / 2)[value_indices] / totals.sum())


def _average_by_bin(values: Array, codes: Array, weights: Weights, bin_count: int) -> Array:
    """Return the weighted mean of `values` in each bin, or 0 for an empty bin."""
    totals = np.bincount(codes, weights, bin_count)
    sums = np.bincount(codes, values * fill_weights(weights, len(values)), bin_count)
    return np.asarray(sums / np.where(totals > 0, totals, 1))


def _find_concept_drift_column(
    context: AnalysisContext,
    reference: Predictions,
    current: Predictions,
    current_frame: pd.DataFrame,
    class_index: int | None,
) -> str | None:
    """Return the feature whose relation to the target has changed most, or None if no change is significant.

    For each feature, a chi-squared statistic compares the mean centered residual per bin between the two samples.
    """
    centered_residuals, residual_variances = [], []
    for predictions in (reference, current):
        y_true, y_pred = to_scalar_outcomes(predictions, class_index)
        weights = predictions.weights
        residuals = y_true - (_compute_percentile_ranks(y_pred, weights) if predictions.ranking else y_pred)
        centered_residuals.append(residuals - compute_weighted_mean(residuals, weights))
        sample_ratio = compute_effective_sample_ratio(predictions.group_ids)  # the bin counts allow for the weights
        residual_variances.append(compute_weighted_variance(residuals, weights) / sample_ratio)
    reference_residuals, current_residuals = centered_residuals
    z_scores = {}
    for name in context.dataset.feature_names:
        if name == context.settings.time:  # later rows share no period with the reference rows
            continue
        bins = _bin_scored_rows(context, reference, current, current_frame, name)
        is_valid_bin = (bins.counts >= _MIN_BIN_ROW_COUNT).all(axis=0)
        reference_means = _average_by_bin(
            reference_residuals, bins.reference_codes, reference.weights, len(bins.labels)
        )
        current_means = _average_by_bin(current_residuals, bins.current_codes, current.weights, len(bins.labels))
        variances = np.array(residual_variances) @ (1 / bins.counts.clip(1))
        chi_squared = (np.square(current_means - reference_means) / variances)[is_valid_bin].sum()
        degrees_of_freedom = max(1, int(is_valid_bin.sum()) - 1)
        z_scores[name] = (chi_squared - degrees_of_freedom) / np.sqrt(2 * degrees_of_freedom)
    top_feature = max(z_scores, key=z_scores.__getitem__, default=None)
    return top_feature if top_feature and z_scores[top_feature] > _MIN_CONCEPT_DRIFT_Z_SCORE else None
