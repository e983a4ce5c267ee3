"""Leak detectors for one column that determines an outcome: by a threshold, by its mode, or by being missing."""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from diagnostics.analyses.context import AnalysisContext
from diagnostics.checks.finding import MATERIAL_SKILL_DELTA
from diagnostics.checks.leaks import LeakEvidence, estimate_remaining_skills
from diagnostics.data.encoding import format_value
from diagnostics.formatting import format_percent, quote_name
from diagnostics.metrics import Array

# A perfect split needs this many rows of each class, and non-missing values in this fraction of rows. Judgements.
_MIN_SPLIT_CLASS_ROW_COUNT = 30
_MIN_NON_MISSING_FRACTION = 0.9
_MIN_INDICATOR_SKILL = 0.96  # the gap between two classes' fractions of rows with the mode; a judgement
# The recall is the fraction of a class's rows that meet a condition. Each minimum is a judgement.
_MIN_MODE_RECALL = 2 / 3
_MIN_MISSINGNESS_RECALL = 0.1
_MIN_NON_MODE_RECALL = 0.25
_MIN_CLASS_DEFINING_RECALL = 0.9
# If more columns than this show the non-mode pattern, the pattern is normal for the table. A judgement.
_MAX_NON_MODE_COLUMN_COUNT = 3
# Evidence is conclusive if dropping its columns loses this much skill. A judgement.
_MIN_CONCLUSIVE_SKILL_LOSS = 2 * MATERIAL_SKILL_DELTA
# A condition and its complement each need this many rows, and this fraction of the rows. Judgements.
_MIN_CONDITION_ROW_COUNT = 15
_MIN_CONDITION_ROW_FRACTION = 0.01
# A regression target must separate a condition's rows from the others with a ROC AUC above this. A judgement.
_MIN_CONDITION_ROC_AUC = 0.96
# Other classes may occur among a condition's rows at this fraction of their overall rate. A judgement.
_MAX_RELATIVE_IMPURITY = 0.02
# The probability that so many rows share one class by chance must be below this. A judgement.
_MAX_P_VALUE = 1e-9

# For each column name: a boolean mask of the training rows that meet a condition, and the condition as text.
_ColumnConditions = dict[str, tuple[Array, str]]


def find_perfect_split_leaks(context: AnalysisContext, columns: list[str]) -> list[LeakEvidence]:
    """Return evidence for each column on which one threshold separates a binary target's classes without error."""
    if context.task.class_count != 2:
        return []
    y = context.matrix.y
    evidence = []
    for name in columns:
        values = context.dataset.get_encoded_column(name)
        values_by_class = [values[(y == class_index) & ~np.isnan(values)] for class_index in (0, 1)]
        row_counts = [len(class_values) for class_values in values_by_class]
        if min(row_counts) < _MIN_SPLIT_CLASS_ROW_COUNT or sum(row_counts) < _MIN_NON_MISSING_FRACTION * len(y):
            continue
        lower_values, upper_values = sorted(values_by_class, key=np.min)
        if lower_values.max() < upper_values.min():
            message = (
                f"{quote_name(name)} alone tells the two classes apart in {sum(row_counts):,} training rows, "
                "without one error."
            )
            evidence.append(LeakEvidence((name,), message))
    return evidence


def find_mode_value_leaks(context: AnalysisContext, columns: list[str]) -> list[LeakEvidence]:
    """Return evidence for each column whose most frequent value identifies most rows of one minority class.

    An example is a balance of 0 for every loan that was repaid.
    """
    if not context.task.is_classification:
        return []
    y = context.matrix.y
    evidence = []
    for name in columns:
        mode_mask = _compute_mode_mask(context, name)
        is_minority_class = np.bincount(y[mode_mask]).argmax() != np.bincount(y).argmax()
        condition = f"{quote_name(name)} is {_format_mode_value(context, name, mode_mask)}"
        if is_minority_class and (message := _describe_pure_outcome(context, mode_mask, condition, _MIN_MODE_RECALL)):
            evidence.append(LeakEvidence((name,), message))
    return evidence


def find_mode_indicator_leaks(context: AnalysisContext, columns: list[str]) -> list[LeakEvidence]:
    """Return evidence for each column whose most frequent value all but coincides with one of two classes.

    An example is an amount written off. It is a leak even if other columns make up for it.
    """
    if context.task.class_count != 2 or np.bincount(y := context.matrix.y).min() < _MIN_SPLIT_CLASS_ROW_COUNT:
        return []
    evidence = []
    for name in columns:
        mode_mask = _compute_mode_mask(context, name)
        mode_fractions = np.bincount(y, mode_mask) / np.bincount(y)
        if np.ptp(mode_fractions) >= _MIN_INDICATOR_SKILL:
            high_label, low_label = (
                quote_name(context.dataset.classes[index]) for index in np.argsort(-mode_fractions)
            )
            message = (
                f"{quote_name(name)} is {_format_mode_value(context, name, mode_mask)} in "
                f"{format_percent(mode_fractions.max())} of the {high_label} rows, and in "
                f"{format_percent(mode_fractions.min())} of the {low_label} rows."
            )
            evidence.append(LeakEvidence((name,), message))
    return evidence


def find_missingness_leaks(context: AnalysisContext, columns: list[str]) -> list[LeakEvidence]:
    """Return evidence for each column that is missing, or is present, for only one outcome."""
    conditions = {}
    for name in columns:
        missing_mask = np.isnan(context.dataset.get_encoded_column(name))
        for row_mask, state in ((missing_mask, "missing"), (~missing_mask, "filled in")):
            if _describe_pure_outcome(context, row_mask, state, _MIN_MISSINGNESS_RECALL):
                conditions[name] = row_mask, f"{quote_name(name)} is {state}"
    return _build_condition_evidence(context, columns, conditions)


def find_non_mode_value_leaks(context: AnalysisContext, columns: list[str]) -> list[LeakEvidence]:
    """Return evidence for each column that differs from its most frequent value, such as 0, for only one class.

    Legitimate features also do this, so only conclusive evidence is returned.
    """
    if not context.task.is_classification:
        return []
    conditions = {}
    for name in columns:
        mode_mask = _compute_mode_mask(context, name)
        if _describe_pure_outcome(context, ~mode_mask, "", _MIN_NON_MODE_RECALL):
            conditions[name] = ~mode_mask, f"{quote_name(name)} is not {_format_mode_value(context, name, mode_mask)}"
    return [
        evidence
        for evidence in _build_condition_evidence(context, columns, conditions)
        if evidence.is_conclusive and len(conditions) <= _MAX_NON_MODE_COLUMN_COUNT
    ]


def _build_condition_evidence(
    context: AnalysisContext, searched_columns: list[str], conditions: _ColumnConditions
) -> list[LeakEvidence]:
    """Return one LeakEvidence for each column in `conditions`, which maps it to a row mask and a description.

    Evidence is conclusive if the mask nearly equals one of two classes, or if dropping these columns loses much skill.
    """
    if not conditions:
        return []
    skill_with, skill_without = estimate_remaining_skills(context, searched_columns, list(conditions))
    is_loss_large = skill_with - skill_without >= _MIN_CONCLUSIVE_SKILL_LOSS
    evidence = []
    for name, (row_mask, condition) in conditions.items():
        defines_class = context.task.class_count == 2 and bool(
            _describe_pure_outcome(context, row_mask, condition, _MIN_CLASS_DEFINING_RECALL)
        )
        message = _describe_pure_outcome(context, row_mask, condition, min_recall=0)
        evidence.append(LeakEvidence((name,), message, is_conclusive=is_loss_large or defines_class))
    return evidence


def _compute_mode_mask(context: AnalysisContext, column_name: str) -> Array:
    """Return a boolean mask of the training rows that have the column's most frequent value, which may be missing."""
    codes = pd.factorize(context.dataset.get_encoded_column(column_name), use_na_sentinel=False)[0]
    return np.asarray(codes == np.bincount(codes).argmax())


def _format_mode_value(context: AnalysisContext, column_name: str, mode_mask: Array) -> str:
    """Format the column's most frequent value, taken from the first training row in `mode_mask`."""
    value = context.dataset.train[column_name].iloc[mode_mask.argmax()]
    if pd.isna(value):
        return "missing"
    return quote_name(value) if isinstance(value, str) else format_value(value)


def _describe_pure_outcome(context: AnalysisContext, row_mask: Array, condition: str, min_recall: float) -> str:
    """Return a sentence of evidence if the rows in `row_mask` share one outcome, and otherwise "".

    In classification, the rows must be almost all of one class and include `min_recall` of that class. In regression,
    they must have the highest target values. `condition` describes the rows in the sentence.
    """
    y, row_count = context.matrix.y, row_mask.sum()
    if min(row_count, (~row_mask).sum()) < max(_MIN_CONDITION_ROW_COUNT, _MIN_CONDITION_ROW_FRACTION * len(y)):
        return ""
    if not context.task.is_classification:
        has_high_target = roc_auc_score(row_mask, y) > _MIN_CONDITION_ROC_AUC
        return f"{condition} almost only where the target is high." if has_high_target else ""
    class_counts = np.bincount(y[row_mask])
    class_index = int(class_counts.argmax())
    purity = class_counts[class_index] / row_count
    base_rate = np.mean(y == class_index)
    is_pure = 1 - purity <= _MAX_RELATIVE_IMPURITY * (1 - base_rate)
    is_significant = row_count * np.log(base_rate) < np.log(_MAX_P_VALUE)
    meets_recall = class_counts[class_index] >= min_recall * (y == class_index).sum()
    if not (is_pure and is_significant and meets_recall):
        return ""
    return (
        f"Of the {row_count:,} training rows where {condition}, {format_percent(purity)} are "
        f"{quote_name(context.dataset.classes[class_index])}, against {format_percent(base_rate)} of all rows."
    )
