"""The strength of an ensemble's individual trees, and the correlation of their errors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from diagnostics.analyses.context import AnalysisContext
from diagnostics.data.matrix import Matrix
from diagnostics.metrics import Array
from diagnostics.trees import depth_traversal
from diagnostics.trees.batches import map_tree_batches
from diagnostics.trees.flat import FlatTrees
from diagnostics.trees.grow import TreeBatch
from diagnostics.trees.spec import ModelSpec
from diagnostics.weighting import Weights, compute_weighted_mean


@dataclass(frozen=True, eq=False)
class EnsembleDiagnostics:
    """Held-out scores of single trees and of their ensemble, and error statistics by max_features."""

    model: str
    metric: str
    error_label: str
    tree_count: int
    max_features: int  # the configured value
    tree_scores: pd.DataFrame  # fold, score: each tree alone, on held-out rows
    ensemble_score: float
    # max_features, tree_error, correlation, forest_error, and `floor`: the fraction of one tree's error
    # variance that no number of trees removes; `removable`: the fraction that more trees would remove
    by_max_features: pd.DataFrame


def _predict_validation_per_tree(matrix: Matrix, batch: TreeBatch, trees: FlatTrees) -> Array:
    """Predict the validation rows of the batch's fold with each tree. The shape is (n_trees, n_rows, n_outputs)."""
    return depth_traversal.predict_per_tree(trees, matrix.x[matrix.folds[batch.fold_index].validation])


def analyze_ensemble(context: AnalysisContext) -> EnsembleDiagnostics:
    """Measure single-tree error, error correlation and ensemble error over a grid of max_features.

    If the configured model is not an ensemble of built-in trees, analyze the random forest.
    """
    model_name = context.settings.tree_model if context.get_model_spec().is_ensemble else "forest"
    spec = context.get_model_spec(model_name)
    feature_count = context.matrix.x.shape[1]
    max_features = spec.resolve_max_features(context.matrix)
    cv_job = context.start_cv(model_name)
    grid = sorted({1, max_features, max(1, int(np.sqrt(feature_count))), max(1, feature_count // 3), feature_count})
    jobs = {
        value: context.start_analysis(_cross_validate_individual_trees, replace(spec, max_features=value))
        for value in grid
    }
    table = pd.DataFrame([{"max_features": value, **job.result()[0].mean()} for value, job in jobs.items()])
    table["floor"] = table["correlation"].clip(lower=0)
    table["removable"] = (1 - table["floor"]) / spec.tree_count
    _, tree_scores = jobs[max_features].result()
    return EnsembleDiagnostics(
        model=model_name,
        metric=context.metric.name,
        error_label=context.task.error_label,
        tree_count=spec.tree_count,
        max_features=max_features,
        tree_scores=tree_scores,
        ensemble_score=float(cv_job.result().scores[context.metric.name].mean()),
        by_max_features=table,
    )


def _cross_validate_individual_trees(context: AnalysisContext, spec: ModelSpec) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Fit `spec` on every fold. Return a table of error statistics by fold, and one of each tree's validation score."""
    batches_by_fold = map_tree_batches(
        context.matrix, spec, list(range(len(context.matrix.folds))), _predict_validation_per_tree
    )
    fold_results = [
        _compute_fold_tree_statistics(context, fold, batches) for fold, batches in enumerate(batches_by_fold)
    ]
    score_tables = [
        pd.DataFrame({"fold": fold, "score": tree_scores}) for fold, (_, tree_scores) in enumerate(fold_results, 1)
    ]
    return pd.DataFrame([summary for summary, _ in fold_results]), pd.concat(score_tables, ignore_index=True)


def _compute_fold_tree_statistics(
    context: AnalysisContext, fold_index: int, batches: Iterator[Array]
) -> tuple[dict[str, float], Array]:
    """Return one fold's mean tree error, mean pairwise error correlation and ensemble error, and each tree's score.

    `batches` yields validation predictions of shape (n_trees, n_rows, n_outputs).
    """
    row_indices = context.matrix.folds[fold_index].validation
    task, y, weights = context.task, context.matrix.y[row_indices], context.matrix.get_weights(row_indices)
    prediction_sum, standardized_error_sum = np.zeros((len(y), task.output_count)), np.zeros(len(y))
    tree_errors: list[float] = []
    tree_scores, nonconstant_tree_count = [], 0
    for predictions in batches:
        prediction_sum += predictions.sum(axis=0)
        tree_scores.append(task.compute_scores(y, predictions, weights)[context.metric.name])
        errors = task.compute_errors(y, predictions)
        tree_errors.extend(compute_weighted_mean(np.abs(errors), weights))
        errors = errors[errors.std(axis=1) > 0]
        standardized_error_sum += _standardize_errors(errors, weights).sum(axis=0)
        nonconstant_tree_count += len(errors)
    # The mean square of a sum of standardized errors is the number of trees plus every pair's correlation.
    pair_count = nonconstant_tree_count * (nonconstant_tree_count - 1)
    mean_square = compute_weighted_mean(standardized_error_sum**2, weights)
    forest_errors = np.abs(task.compute_errors(y, prediction_sum / len(tree_errors)))
    summary = {
        "tree_error": float(np.mean(tree_errors)),
        "correlation": float((mean_square - nonconstant_tree_count) / pair_count) if pair_count else np.nan,
        "forest_error": float(compute_weighted_mean(forest_errors, weights)),
    }
    return summary, np.concatenate(tree_scores)


def _standardize_errors(errors: Array, weights: Weights) -> Array:
    """Scale each tree's `errors`, of shape (n_trees, n_rows), to a weighted mean of 0 and a weighted variance of 1."""
    if not len(errors):
        return errors
    deviations = errors - compute_weighted_mean(errors, weights)[:, None]
    return np.asarray(deviations / np.sqrt(compute_weighted_mean(deviations**2, weights))[:, None])
