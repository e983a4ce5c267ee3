"""Leak detectors for a target that was computed from several columns."""

from itertools import combinations

import numpy as np
from scipy.stats import rankdata
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.tree import DecisionTreeClassifier

from diagnostics.analyses.ablation import build_screening_matrix, build_screening_spec, sample_default_screening_rows
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.formula import find_exact_formula
from diagnostics.analyses.single_column import compute_single_column_skills
from diagnostics.checks.finding import MATERIAL_SKILL_DELTA
from diagnostics.checks.leaks import LeakEvidence, estimate_remaining_skills
from diagnostics.config.column_kinds import ColumnKind
from diagnostics.formatting import format_names, format_percent
from diagnostics.metrics import Array

# The candidate inputs of a rule, each of shape (n_sampled_rows,), keyed by the columns that it is computed from.
RuleInputs = dict[tuple[str, ...], Array]

# These four limits bound the run time. Pairs are formed from the strongest single columns.
_MAX_SAMPLE_ROW_COUNT = 5000
_MAX_CLASS_COUNT = 10
_MAX_FIRST_COLUMN_COUNT = 3
_MAX_SECOND_COLUMN_COUNT = 30
# A rule has one leaf per class, plus this many. A judgement of what is a short rule.
_EXTRA_LEAF_COUNT = 5
# On fewer rows, a forest loses to a rule on any oblique class boundary, even a natural one. A judgement.
_MIN_PAIR_ROW_COUNT = 300
# The exponents p in first * second**p: common ratios, such as mass / height², and the product.
_EXPONENTS = (-2, -1, -0.5, 1)
# A rule's error rate is at most this fraction of the majority-class baseline's. A judgement.
_MAX_RELATIVE_ERROR = 0.1
# A rule's error rate may exceed the model's by the maximum error rate divided by this. A judgement.
_ERROR_TOLERANCE_DIVISOR = 10
# An input with no more impurity-based importance than this is not part of the rule. A judgement.
_MIN_INPUT_IMPORTANCE = 0.02
# Each column alone must have over this many times the rule's error rate. A judgement.
_MIN_SINGLE_COLUMN_ERROR_RATIO = 4


def find_formula_leaks(context: AnalysisContext, columns: list[str]) -> list[LeakEvidence]:
    """Return evidence if a weighted sum or product of some of `columns` equals the regression target."""
    if not (formula := find_exact_formula(context, columns)):
        return []
    operation, terms = formula
    verb = "add up" if operation == "sum" else "multiply up"
    message = f"{format_names(terms)} {verb} to the target: a weighted {operation} gives it in all or nearly all rows."
    return [LeakEvidence(tuple(terms), message, is_target_derived=True)]


def find_class_rule_leaks(context: AnalysisContext, columns: list[str]) -> list[LeakEvidence]:
    """Return evidence if a small decision tree on several of `columns` predicts the class almost exactly.

    The tree must be as accurate as a forest, and far more accurate than any one of its columns. Natural classes
    have curved boundaries, on which a forest outperforms any such rule.
    """
    if not 2 <= context.task.class_count <= _MAX_CLASS_COUNT or len(columns) < 2:
        return []
    y = _subsample_rows(context, context.matrix.y)
    model_error_rate = context.get_result(_estimate_forest_error_rate)
    max_error_rate = _MAX_RELATIVE_ERROR * (1 - np.bincount(y).max() / len(y))
    error_threshold = min(max_error_rate, model_error_rate + max_error_rate / _ERROR_TOLERANCE_DIVISOR)
    column_inputs: RuleInputs = {(name,): _get_sampled_column(context, name) for name in columns}
    pair_input = _find_best_pair_input(context, columns) if len(context.matrix.y) >= _MIN_PAIR_ROW_COUNT else {}
    input_sets = (column_inputs, pair_input, column_inputs | pair_input) if pair_input else (column_inputs,)
    for inputs in input_sets:
        selected_keys = _select_rule_inputs(context, inputs)
        rule_columns = list(dict.fromkeys(name for key in selected_keys for name in key))
        if len(rule_columns) < 2:
            continue
        error_rate = _compute_rule_error_rate(context, [inputs[key] for key in selected_keys])
        if error_rate <= error_threshold and _are_jointly_predictive(context, columns, rule_columns, error_rate):
            accuracy_text = format_percent(1 - error_rate)
            message = f"A short rule on {format_names(rule_columns, 8)} gives the class of {accuracy_text} of rows."
            return [LeakEvidence(tuple(rule_columns), message, is_target_derived=True)]
    return []


def _estimate_forest_error_rate(context: AnalysisContext) -> float:
    """Return the misclassification rate of a small forest, which is the same whichever model is audited."""
    row_indices = context.get_result(sample_default_screening_rows)
    matrix = build_screening_matrix(context, context.matrix, context.dataset.splitter, row_indices) or context.matrix
    fit = context.fits.start_cv_scoring(matrix, build_screening_spec(context)).result()
    return float(1 - fit.scores["accuracy"].mean())


def _select_rule_inputs(context: AnalysisContext, inputs: RuleInputs) -> list[tuple[str, ...]]:
    """Fit a small decision tree on `inputs`, and return the keys of the inputs that the tree relies on."""
    y = _subsample_rows(context, context.matrix.y)
    tree = _build_rule_tree(context).fit(np.column_stack(list(inputs.values())), y)
    importances = zip(inputs, tree.feature_importances_, strict=True)
    return [key for key, importance in importances if importance > _MIN_INPUT_IMPORTANCE]


def _find_best_pair_input(context: AnalysisContext, columns: list[str]) -> RuleInputs:
    """Return the ratio, product, sum or difference of two numeric columns that best separates the classes.

    The result has one entry, or none if there is no pair of numeric columns without missing values.
    """
    kind_by_name = {feature.name: feature.kind for feature in context.dataset.features}
    ranked_names = context.get_result(compute_single_column_skills)
    numeric_names = [name for name in ranked_names if name in columns and kind_by_name[name] != ColumnKind.CATEGORY]
    numeric_names = numeric_names[:_MAX_SECOND_COLUMN_COUNT]
    values_by_name = {name: _get_sampled_column(context, name).astype(float) for name in numeric_names}
    complete_names = [name for name, values in values_by_name.items() if not np.isnan(values).any()]
    candidates = [
        ((first, second), ranks)
        for first, second in combinations(complete_names, 2)
        if first in numeric_names[:_MAX_FIRST_COLUMN_COUNT]
        for ranks in _rank_arithmetic_combinations(values_by_name[first], values_by_name[second])
    ]
    if not candidates:
        return {}
    y = _subsample_rows(context, context.matrix.y)
    best_pair, best_ranks = max(candidates, key=lambda candidate: _compute_class_separation(candidate[1], y))
    return {best_pair: best_ranks}


def _rank_arithmetic_combinations(first: Array, second: Array) -> list[Array]:
    """Return the ranks of two columns' sum and difference and, if both are positive, of their ratios and product.

    Ranks suffice because a tree's splits depend only on the order of values.
    """
    combined_columns = [first + second, first - second]
    if min(first.min(), second.min()) > 0:
        combined_columns += [np.log(first) + exponent * np.log(second) for exponent in _EXPONENTS]
    return [rankdata(values) for values in combined_columns]


def _compute_class_separation(ranks: Array, y: Array) -> float:
    """Return the between-class sum of squares of `ranks`, up to a constant. `y` holds class indices."""
    return float((np.bincount(y, ranks) ** 2 / np.bincount(y).clip(1)).sum())


def _are_jointly_predictive(
    context: AnalysisContext, searched_columns: list[str], rule_columns: list[str], rule_error_rate: float
) -> bool:
    """Return whether none of `rule_columns` nears `rule_error_rate` alone, and dropping all loses material skill."""
    best_single_error_rate = min(
        _compute_rule_error_rate(context, [_get_sampled_column(context, name)]) for name in rule_columns
    )
    if best_single_error_rate <= _MIN_SINGLE_COLUMN_ERROR_RATIO * rule_error_rate:
        return False
    skill_with, skill_without = estimate_remaining_skills(context, searched_columns, rule_columns)
    return skill_with - skill_without >= MATERIAL_SKILL_DELTA


def _compute_rule_error_rate(context: AnalysisContext, inputs: list[Array]) -> float:
    """Return the cross-validated misclassification rate of a small decision tree on the subsampled `inputs`."""
    y = _subsample_rows(context, context.matrix.y)
    folds = KFold(3, shuffle=True, random_state=0)
    y_pred = cross_val_predict(_build_rule_tree(context), np.column_stack(inputs), y, cv=folds)
    return float(np.mean(y_pred != y))


def _build_rule_tree(context: AnalysisContext) -> DecisionTreeClassifier:
    """Return an unfitted decision tree with only a few more leaves than there are classes."""
    leaf_count = context.task.class_count + _EXTRA_LEAF_COUNT
    return DecisionTreeClassifier(criterion="entropy", max_leaf_nodes=leaf_count, random_state=0)


def _get_sampled_column(context: AnalysisContext, column_name: str) -> Array:
    """Return a feature's encoded values on the subsampled training rows."""
    return _subsample_rows(context, context.dataset.get_encoded_column(column_name))


def _subsample_rows(context: AnalysisContext, values: Array) -> Array:
    """Return evenly spaced entries of `values`, which has one per training row: at most _MAX_SAMPLE_ROW_COUNT."""
    stride = 1 + len(context.matrix.y) // _MAX_SAMPLE_ROW_COUNT
    return values[::stride]
