"""Comparison of an audit with an earlier one: data, settings, score, feature importance and threshold."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from diagnostics.analyses.changes.columns import ColumnChanges, compute_column_changes
from diagnostics.analyses.changes.rows import build_current_rows, read_new_rows, validate_shared_columns
from diagnostics.analyses.changes.target import TargetChange, TargetSample, find_largest_target_change
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.holdout_evaluation import get_audited_score
from diagnostics.analyses.importance import compute_feature_importance
from diagnostics.analyses.predictions import compute_held_out_predictions
from diagnostics.analyses.score_estimates import bootstrap_prediction_scores
from diagnostics.analyses.threshold import ThresholdSelection, choose_threshold
from diagnostics.analyses.uncertainty import (
    Estimate,
    ScoreDifference,
    classify_symmetric_difference,
    compare_paired_scores,
)
from diagnostics.config.enums import StringEnum
from diagnostics.config.options import get_field_options
from diagnostics.config.settings import Settings, ThresholdRule, get_setting_display_name
from diagnostics.data.row_selection import get_label_key
from diagnostics.data.second_file import NewRows
from diagnostics.errors import InputError
from diagnostics.formatting import format_setting_value
from diagnostics.metrics import DEVIANCE_EXPLAINED, DEVIANCE_POWERS, METRICS, Metric
from diagnostics.models.model import Capability
from diagnostics.weighting import fill_weights

_NON_CAUSAL_KEYS = ("row_count", "tuned")  # these only accompany another difference
_WEIGHTING_KEYS = ("weight", "exposure")  # a score under other weights describes another population
_EMPTY_IMPORTANCE_CHANGES = pd.DataFrame(columns=["feature", "then", "now", "moved"])


class ImportanceDirection(StringEnum):
    """Direction of a significant change in a feature's permutation importance."""

    INCREASED = "rose"
    DECREASED = "fell"
    UNCHANGED = ""


IMPORTANCE_DIRECTION_LABELS = {
    ImportanceDirection.INCREASED: "rose",
    ImportanceDirection.DECREASED: "fell",
    ImportanceDirection.UNCHANGED: "",
}


@dataclass(frozen=True, eq=False)
class ScoreChange:
    """The scores of two audits and their difference, which is paired by fold if both have the same folds."""

    metric: str
    reference: Estimate
    current: Estimate
    difference: ScoreDifference
    is_paired: bool


@dataclass(frozen=True, eq=False)
class AuditChanges:
    """The differences between a reference audit and a current audit."""

    differences: pd.DataFrame  # what, then, now: of the data and the settings
    possible_causes: tuple[str, ...]  # labels of the differences that can explain a score change
    columns: ColumnChanges | None  # None for the same table, an unrelated one, or other weighting settings
    score: ScoreChange | None  # None if the target, task, classes or weighting settings differ
    target: TargetChange | None  # None if `score` is, or for the same table
    unmatched_classes: tuple[str, ...]  # classes of a shared target that only one audit has
    importance_changes: pd.DataFrame  # feature, then, now, moved (an ImportanceDirection)
    thresholds: tuple[ThresholdSelection, ThresholdSelection] | None
    weighting_differences: tuple[tuple[str, str, str], ...] = ()  # the `differences` in the weight and exposure columns


def compute_audit_changes(
    reference: AnalysisContext, current: AnalysisContext, rules: tuple[ThresholdRule, ThresholdRule]
) -> AuditChanges:
    """Compare the `current` audit with the `reference` audit. `rules` has their threshold rules, reference first."""
    differences = _find_differences(reference, current)
    weighting_differences = tuple(differences[key] for key in _WEIGHTING_KEYS if key in differences)
    is_same_task = _get_task_signature(reference) == _get_task_signature(current) and not weighting_differences
    thresholds = _choose_thresholds(reference, current, rules) if is_same_task else None
    can_compare_targets = is_same_task and not _have_same_table(reference, current)
    return AuditChanges(
        differences=pd.DataFrame(list(differences.values()), columns=["what", "then", "now"]),
        possible_causes=tuple(label for key, (label, _, _) in differences.items() if key not in _NON_CAUSAL_KEYS),
        columns=None if weighting_differences else _compare_columns(reference, current),
        score=_compare_scores(reference, current) if is_same_task else None,
        target=_compare_targets(reference, current) if can_compare_targets else None,
        unmatched_classes=() if is_same_task else _list_unmatched_classes(reference, current),
        importance_changes=_compare_importances(reference, current) if is_same_task else _EMPTY_IMPORTANCE_CHANGES,
        thresholds=thresholds,
        weighting_differences=weighting_differences,
    )


def _choose_thresholds(
    reference: AnalysisContext, current: AnalysisContext, rules: tuple[ThresholdRule, ThresholdRule]
) -> tuple[ThresholdSelection, ThresholdSelection] | None:
    """Select each audit's threshold by its rule. Return None for a regression, or if predictions are unavailable."""
    has_predictions = (_is_result_available(context, compute_held_out_predictions) for context in (reference, current))
    if not (reference.task.is_classification and all(has_predictions)):
        return None
    return (
        choose_threshold(reference.get_result(compute_held_out_predictions), rules[0]),
        choose_threshold(current.get_result(compute_held_out_predictions), rules[1]),
    )


def _get_task_signature(context: AnalysisContext) -> tuple[str, str, tuple[str, ...]]:
    """Return the target name, task name and normalized class labels, which must match for scores to be comparable.

    In a binary task only the positive label is included, since the negative one just lists whichever other labels
    occur.
    """
    classes = context.dataset.classes
    labels = classes[1:] if len(classes) == 2 else classes
    return context.settings.target, context.task.name, tuple(get_label_key(label.casefold()) for label in labels)


def _list_unmatched_classes(reference: AnalysisContext, current: AnalysisContext) -> tuple[str, ...]:
    """Return the classes that only one audit has, provided that both have the same target and share some class."""
    reference_classes, current_classes = (set(context.dataset.classes) for context in (reference, current))
    is_related = reference_classes & current_classes and reference.settings.target == current.settings.target
    return tuple(sorted(reference_classes ^ current_classes)) if is_related else ()


def _is_result_available(context: AnalysisContext, analysis: Callable[..., Any], *arguments: Hashable) -> bool:
    """Return whether `analysis` can be computed, or is already stored if the user's estimator is not loaded."""
    return not context.is_estimator_missing or context.get_finished_result(analysis, *arguments) is not None


def _describe_audit(context: AnalysisContext, other_context: AnalysisContext) -> dict[str, tuple[str, object]]:
    """Return the label and value of each data property and setting of `context`, by identifier."""
    dataset, table = context.dataset, context.dataset.table
    extra_columns = tuple(name for name in table.column_names if name not in other_context.dataset.table.column_names)
    return {
        "file": ("the file", f"{table.name} ({table.sha256[:8]})"),
        "row_count": ("its rows", f"{table.primary_row_count:,}"),
        "extra_columns": ("columns that the other lacks", extra_columns),
        "test_file": ("the test file", table.test_file and f"{table.test_file.name} ({table.test_file.sha256[:8]})"),
        "estimator": ("the estimator", dataset.estimator and dataset.estimator.description),
        **{f"read_options.{name}": (f"read with {name}", value) for name, value in vars(table.options).items()},
        **{
            name: (get_setting_display_name(name), getattr(context.resolved_settings, name))
            for name in get_field_options(Settings)
        },
        "metric": (get_setting_display_name("metric"), context.metric.label),
    }


def _find_differences(reference: AnalysisContext, current: AnalysisContext) -> dict[str, tuple[str, str, str]]:
    """Return the label and both formatted values of each property that differs, by identifier."""
    reference_properties, current_properties = _describe_audit(reference, current), _describe_audit(current, reference)
    return {
        key: (label, format_setting_value(value), format_setting_value(current_properties[key][1]))
        for key, (label, value) in reference_properties.items()
        if value != current_properties[key][1]
    }


def _have_same_table(reference: AnalysisContext, current: AnalysisContext) -> bool:
    """Return whether both audits were made from tables with the same SHA-256 digest."""
    return reference.dataset.table.sha256 == current.dataset.table.sha256


def _compare_targets(reference: AnalysisContext, current: AnalysisContext) -> TargetChange:
    """Compare the two audits' training targets, and return the change in the mean or in the most changed class."""
    reference_sample, current_sample = (
        TargetSample(context.matrix.y, context.dataset.group_ids, context.matrix.weights)
        for context in (reference, current)
    )
    return find_largest_target_change(current, reference_sample, current_sample, current.positive_class_index)


def _compare_columns(reference: AnalysisContext, current: AnalysisContext) -> ColumnChanges | None:
    """Measure the column shifts between two audits' training rows by their effect on the reference's built-in model.

    Test rows are excluded, since the current test set may be locked. Return None if the tables are identical or
    unrelated.
    """
    if _have_same_table(reference, current) or not reference.dataset.features:
        return None
    surrogate = reference.surrogate_context
    try:
        new_rows = NewRows(current.dataset.train.reset_index(drop=True), current.dataset.table.name)
        table = read_new_rows(surrogate, new_rows, include_outcomes=False)
        validate_shared_columns(surrogate, table)
    except InputError:  # too few shared columns, or a shared name with an incompatible type
        return None
    current_rows = replace(
        build_current_rows(surrogate, replace(table, raw_frame=None)),
        unit_mismatches=None,
        group_ids=current.dataset.group_ids,
    )
    changes = compute_column_changes(surrogate, current_rows, surrogate.positive_class_index)
    return replace(changes, is_measured_by_surrogate=surrogate is not reference)


def _compare_scores(reference: AnalysisContext, current: AnalysisContext) -> ScoreChange:
    """Compare two audits' scores on a metric that both have, paired by fold if their folds are identical."""
    is_paired = _have_same_folds(reference, current)
    metric = _select_shared_metric(reference, current, is_paired)
    reference_score, reference_fold_scores = get_audited_score(reference, metric.name)
    current_score, current_fold_scores = get_audited_score(current, metric.name)
    if is_paired:
        difference = compare_paired_scores(
            current_fold_scores, reference_fold_scores, metric, current.matrix.validation_train_ratio
        )
    else:
        half_width = math.hypot(
            _estimate_score_half_width(reference, reference_score, metric.name),
            _estimate_score_half_width(current, current_score, metric.name),
        )
        difference = classify_symmetric_difference(
            current_score.mean - reference_score.mean, half_width, metric, reference_score.mean
        )
    return ScoreChange(metric.name, reference_score, current_score, difference, is_paired)


def _select_shared_metric(reference: AnalysisContext, current: AnalysisContext, is_paired: bool) -> Metric:
    """Return the first metric that means the same in both audits, with D² in place of an unpaired deviance."""
    has_same_power = reference.task.deviance_power == current.task.deviance_power
    metric = next(
        metric
        for metric in current.metrics
        if metric in reference.metrics and (has_same_power or metric.name != DEVIANCE_EXPLAINED)
    )
    is_unpaired_deviance = metric.name in DEVIANCE_POWERS and not is_paired
    return METRICS[DEVIANCE_EXPLAINED] if is_unpaired_deviance and has_same_power else metric


def _estimate_score_half_width(context: AnalysisContext, score: Estimate, metric_name: str) -> float:
    """Return the half-width of the 95% interval of `score`, from a row bootstrap where possible.

    A few folds give too imprecise an interval for a comparison. Under a time split the fold interval is kept, because
    only the folds reflect drift.
    """
    if _is_result_available(context, compute_held_out_predictions) and not context.settings.time:
        predictions = context.get_result(compute_held_out_predictions)
        score = bootstrap_prediction_scores(context, predictions)[metric_name]
    return float(max(score.high - score.mean, score.mean - score.low))


def _have_same_folds(reference: AnalysisContext, current: AnalysisContext) -> bool:
    """Return whether both audits have identical training row indices, targets, weights and validation folds."""
    reference_arrays, current_arrays = (
        [
            dataset.train_indices,
            dataset.y,
            fill_weights(dataset.matrix.weights, len(dataset.y)),
            *(fold.validation for fold in dataset.folds),
        ]
        for dataset in (reference.dataset, current.dataset)
    )
    if len(reference_arrays) != len(current_arrays):
        return False
    return all(map(np.array_equal, reference_arrays, current_arrays, strict=True))


def _compare_importances(reference: AnalysisContext, current: AnalysisContext) -> pd.DataFrame:
    """Tabulate each feature's permutation importance in both audits, with the direction of any significant change.

    The table is empty if the main metrics differ, or if either audit's importances are unavailable.
    """
    is_same_metric = reference.metric == current.metric and reference.task.deviance_power == current.task.deviance_power
    if not is_same_metric or not all(
        context.has_capability(Capability.REFIT)
        and _is_result_available(context, compute_feature_importance, context.audited_model_name)
        for context in (reference, current)
    ):
        return _EMPTY_IMPORTANCE_CHANGES
    importances = (
        context.get_result(compute_feature_importance, context.audited_model_name) for context in (reference, current)
    )
    reference_table, current_table = (result.table_without_probes.set_index("feature") for result in importances)
    features = reference_table.index.union(current_table.index)
    reference_table, current_table = (
        table[["permutation", "high"]].reindex(features, fill_value=0) for table in (reference_table, current_table)
    )
    change = current_table["permutation"] - reference_table["permutation"]
    half_width = np.hypot(*(table["high"] - table["permutation"] for table in (reference_table, current_table)))
    current_score, _ = get_audited_score(current, current.metric.name)
    is_significant = change.abs() > np.maximum(half_width, current.metric.compute_margin(current_score.mean))
    directions = np.where(change > 0, ImportanceDirection.INCREASED, ImportanceDirection.DECREASED)
    table = pd.DataFrame(
        {
            "feature": features,
            "then": reference_table["permutation"],
            "now": current_table["permutation"],
            "moved": np.where(is_significant, directions, ImportanceDirection.UNCHANGED),
        }
    )
    max_importances = table[["then", "now"]].max(axis=1).to_numpy()
    return table.iloc[np.argsort(-max_importances, kind="stable")].reset_index(drop=True)
