"""How much the tree and the forest change when refitted on bootstrap samples of the same rows."""

from collections import Counter
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from diagnostics.analyses.context import AnalysisContext
from diagnostics.data.matrix import Matrix
from diagnostics.data.splits import Fold
from diagnostics.metrics import Array
from diagnostics.trees import depth_traversal
from diagnostics.trees.batches import map_tree_batches
from diagnostics.trees.flat import FlatTrees
from diagnostics.trees.grow import TreeBatch
from diagnostics.weighting import compute_weighted_mean

REFIT_COUNT_BY_MODEL = {"tree": 30, "forest": 8}
_MIN_VALIDATION_ROW_COUNT = 500  # validation rows on which to compare the refits; a judgement


@dataclass(frozen=True, eq=False)
class Stability:
    """The variation in predictions and top splits between bootstrap refits."""

    is_classification: bool
    # model, refit, change: against each other refit, the fraction of labels that differ or the mean absolute change
    prediction_changes: pd.DataFrame
    root_splits: pd.DataFrame  # model, feature, share; for a forest, the most frequent root feature of its trees
    top_split_change_rate: float  # how often two refits of the tree differ in a column of their first three splits
    row_count: int


@dataclass(frozen=True, eq=False)
class _BootstrapRefits:
    """The results of refitting one model on bootstrap samples of one fold's training rows."""

    top_split_features: list[tuple[int, ...]]  # the feature indices of each refit's top splits
    predictions: Array  # point predictions of shape (n_refits, n_validation_rows)


def _extract_top_splits_and_predictions(matrix: Matrix, batch: TreeBatch, trees: FlatTrees) -> tuple[Array, Array]:
    """Return the input columns that each tree's root and its children split, and the summed validation predictions.

    The column indices have shape (n_trees, 3), with -1 for a leaf.
    """
    roots = trees.nodes[trees.root_indices]
    top_nodes = np.column_stack([trees.root_indices, roots["left"], roots["right"]])
    column_indices = np.where(trees.is_leaf[top_nodes], -1, matrix.column_indices[trees.nodes["feature"][top_nodes]])
    x = matrix.x[matrix.folds[batch.fold_index].validation]
    return column_indices, depth_traversal.predict_per_tree(trees, x).sum(axis=0)


def analyze_stability(context: AnalysisContext) -> Stability:
    """Refit the tree and the forest on bootstrap samples, and measure how their predictions and top splits vary."""
    folds, rng = _select_last_folds(context.matrix), np.random.default_rng(context.settings.seed)
    refits_by_fold = [_refit_on_bootstrap_samples(context, fold, rng) for fold in folds]
    feature_names = [*context.dataset.feature_names, "(no split)"]
    weights = context.matrix.get_weights(np.concatenate([fold.validation for fold in folds]))
    changes, root_splits = [], []
    for model_name in REFIT_COUNT_BY_MODEL:
        predictions = np.hstack([refits[model_name].predictions for refits in refits_by_fold])
        for refit_index, refit_predictions in enumerate(predictions):
            other_predictions = np.delete(predictions, refit_index, axis=0)
            differences = (
                other_predictions != refit_predictions
                if context.task.is_classification
                else np.abs(other_predictions - refit_predictions)
            )
            change = compute_weighted_mean(differences, weights).mean()
            changes.append({"model": model_name, "refit": refit_index + 1, "change": change})
        root_counts = Counter(
            feature_names[features[0]]
            for refits in refits_by_fold
            for features in refits[model_name].top_split_features
        )
        root_splits += [
            {"model": model_name, "feature": name, "share": count / root_counts.total()}
            for name, count in root_counts.most_common()
        ]
    top_split_change_rate = np.mean(
        [_compute_pairwise_disagreement(refits["tree"].top_split_features) for refits in refits_by_fold]
    )
    row_count = sum(len(fold.validation) for fold in folds)
    return Stability(
        context.task.is_classification,
        pd.DataFrame(changes),
        pd.DataFrame(root_splits),
        float(top_split_change_rate),
        row_count,
    )


def _select_last_folds(matrix: Matrix) -> list[Fold]:
    """Select folds, from the last backward, until they have _MIN_VALIDATION_ROW_COUNT validation rows in total.

    With fewer rows, two or three borderline predictions would dominate the result.
    """
    cumulative_row_counts = np.cumsum([len(fold.validation) for fold in reversed(matrix.folds)])
    return list(matrix.folds[::-1][: cumulative_row_counts.searchsorted(_MIN_VALIDATION_ROW_COUNT) + 1])


def _refit_on_bootstrap_samples(
    context: AnalysisContext, fold: Fold, rng: np.random.Generator
) -> dict[str, _BootstrapRefits]:
    """Refit the tree and the forest on the same bootstrap samples of `fold.train`. Keyed by model name."""
    sample_count = max(REFIT_COUNT_BY_MODEL.values())
    resamples = [Fold(rng.choice(fold.train, len(fold.train)), fold.validation) for _ in range(sample_count)]
    matrix = context.matrix.replace_folds(tuple(resamples))

    def refit_model(model_name: str) -> _BootstrapRefits:
        """Fit the model on each resample, and collect its most frequent top splits and its predictions."""
        spec = context.get_model_spec(model_name)
        split_count = 3 if model_name == "tree" else 1
        resample_indices = list(range(REFIT_COUNT_BY_MODEL[model_name]))
        top_split_features, mean_outputs = [], []
        for batches in map_tree_batches(matrix, spec, resample_indices, _extract_top_splits_and_predictions):
            split_features, prediction_sums = zip(*batches, strict=True)
            split_counts = Counter(map(tuple, np.concatenate(split_features)[:, :split_count]))
            top_split_features.append(split_counts.most_common(1)[0][0])
            mean_outputs.append(sum(prediction_sums) / spec.tree_count)
        return _BootstrapRefits(top_split_features, context.task.to_point_predictions(np.array(mean_outputs)))

    return {model_name: refit_model(model_name) for model_name in REFIT_COUNT_BY_MODEL}


def _compute_pairwise_disagreement(top_split_features: list[tuple[int, ...]]) -> float:
    """Return the fraction of all pairs of refits whose top split features differ."""
    return float(np.mean([first != second for first, second in combinations(top_split_features, 2)]))
