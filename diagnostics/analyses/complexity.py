"""Validation curves over leaf size, cost-complexity pruning and training set size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.curves import build_curve_table, find_simplest_step
from diagnostics.analyses.uncertainty import ScoreDifference, compare_paired_scores
from diagnostics.data.matrix import Matrix
from diagnostics.data.splits import Fold
from diagnostics.metrics import Array
from diagnostics.models.model import Model
from diagnostics.trees.batches import map_tree_batches
from diagnostics.trees.flat import FlatTrees
from diagnostics.trees.grow import TreeBatch
from diagnostics.trees.pruning import iter_pruned_predictions

_LEAF_SIZES = (250, 100, 50, 20, 10, 5, 2, 1)
_MIN_LEAF_COUNT = 8  # a leaf size is tried only if the rows can fill this many leaves; a judgement
_TRAIN_FRACTIONS = (0.1, 0.25, 0.5, 0.75)
_MIN_TRAIN_ROW_COUNT = 15  # a fraction below one half is tried only if it leaves this many rows; a judgement


@dataclass(frozen=True, eq=False)
class ValidationCurve:
    """Training and CV scores at each step of a parameter, from the simplest model or the fewest rows upward."""

    model: str
    metric: str
    table: pd.DataFrame  # step, leaves (a tree), train, cv, their spread, gap, cv_folds
    chosen: int  # index of the simplest step within one standard error of the best; in a learning curve, of 50%
    against_last: ScoreDifference  # the selected step's score minus the last step's


def _build_validation_curve(
    context: AnalysisContext,
    model_name: str,
    steps: Array,
    leaf_counts: Array,
    train_scores: Array,
    cv_scores: Array,
    selected_index: int | None,
) -> ValidationCurve:
    """Build a ValidationCurve from scores of shape (n_folds, n_steps), comparing the selected step with the last.

    If `selected_index` is None, select the simplest step within one standard error of the best.
    """
    if selected_index is None:
        selected_index = find_simplest_step(cv_scores, context.metric)
    difference = compare_paired_scores(
        cv_scores[:, selected_index], cv_scores[:, -1], context.metric, context.matrix.validation_train_ratio
    )
    table = build_curve_table("step", steps, train_scores, cv_scores).assign(leaves=leaf_counts)
    return ValidationCurve(model_name, context.metric.name, table, selected_index, difference)


def _build_curve_from_models(
    context: AnalysisContext,
    model_name: str,
    steps: Sequence[float],
    models: Sequence[Model],
    selected_index: int | None = None,
) -> ValidationCurve:
    """Build a ValidationCurve by cross-validating `models`, which holds one model for each of `steps`."""
    results = [model.score_train_and_validation() for model in models]
    train_scores = np.column_stack([result.train[context.metric.name] for result in results])
    cv_scores = np.column_stack([result.validation[context.metric.name] for result in results])
    leaf_counts = np.array([result.leaf_count for result in results])
    return _build_validation_curve(
        context, model_name, np.array(steps), leaf_counts, train_scores, cv_scores, selected_index
    )


def compute_leaf_size_curve(context: AnalysisContext, model: str) -> ValidationCurve:
    """Cross-validate the built-in tree model `model` at decreasing values of min_samples_leaf."""
    leaf_sizes = [size for size in _LEAF_SIZES if size <= max(2, len(context.matrix.y) / _MIN_LEAF_COUNT)]
    tree_model = context.get_tree_model(model)
    models = [
        replace(tree_model, spec=replace(tree_model.spec, min_samples_leaf=size), cache_trees=False)
        for size in leaf_sizes
    ]
    return _build_curve_from_models(context, model, leaf_sizes, models)


def compute_learning_curve(context: AnalysisContext, model: str) -> ValidationCurve:
    """Cross-validate the built-in `model` on increasing fractions of each fold's training rows."""
    matrix, full_model = context.matrix, context.get_model(model)
    fractions = [
        fraction
        for fraction in _TRAIN_FRACTIONS
        if fraction >= 0.5 or fraction * len(matrix.folds[0].train) >= _MIN_TRAIN_ROW_COUNT
    ]
    subsampled_models = [
        full_model.with_folds(tuple(_subsample_training_rows(context, fold, fraction) for fold in matrix.folds))
        for fraction in fractions
    ]
    models = [*subsampled_models, full_model]
    train_row_counts = [round(np.mean([len(fold.train) for fold in step.matrix.folds])) for step in models]
    return _build_curve_from_models(context, model, train_row_counts, models, fractions.index(0.5))


def _subsample_training_rows(context: AnalysisContext, fold: Fold, fraction: float) -> Fold:
    """Return `fold` with about `fraction` of its training rows, including at least one row of each class.

    Groups and sets of duplicate rows are sampled whole, and the samples for increasing fractions are nested.
    """
    group_ids = context.dataset.group_ids
    group_ranks = np.random.default_rng(context.settings.seed).permutation(group_ids.max() + 1)
    row_ranks = group_ranks[group_ids[fold.train]]
    is_selected = row_ranks <= np.quantile(row_ranks, fraction)
    _, first_indices = np.unique(context.matrix.y[fold.train], return_index=True)
    is_selected[first_indices[: context.task.class_count]] = True
    return Fold(fold.train[is_selected], fold.validation)


def _score_pruned_trees(alphas: Array, metric_name: str, matrix: Matrix, batch: TreeBatch, trees: FlatTrees) -> Array:
    """Prune one fold's tree at each ccp_alpha in `alphas`, and score it.

    Return an array of shape (3, n_alphas): the leaf counts, the training scores and the validation scores.
    """
    fold = matrix.folds[batch.fold_index]
    steps = []
    for leaf_count, predictions in iter_pruned_predictions(trees, alphas, matrix.x):
        scores = (matrix.score_rows(rows, predictions[rows])[metric_name] for rows in fold)
        steps.append([leaf_count, *scores])
    return np.array(steps).T


def compute_pruning_path(context: AnalysisContext) -> ValidationCurve:
    """Cross-validate the decision tree along scikit-learn's ccp_alpha, from a stump or a single leaf to no pruning."""
    matrix, spec = context.matrix, replace(context.get_model_spec("tree"), max_depth=None)
    output_variance = context.task.to_target_outputs(matrix.y).var(axis=0).sum()
    root_impurity = 2 * output_variance if context.task.class_count == 2 else output_variance
    grid = np.geomspace(root_impurity / 5, root_impurity / (10 * len(matrix.y)), 20)
    alphas = np.array([*(float(f"{alpha:.2g}") for alpha in grid), 0])
    score_trees = partial(_score_pruned_trees, alphas, context.metric.name)
    batches_by_fold = map_tree_batches(matrix, spec, list(range(len(matrix.folds))), score_trees)
    results = np.array([next(batches) for batches in batches_by_fold])
    leaf_counts, train_scores, cv_scores = results[:, 0].mean(axis=0), results[:, 1], results[:, 2]
    return _build_validation_curve(context, "tree", alphas, leaf_counts, train_scores, cv_scores, None)
