"""Converts a scikit-learn forest to FlatTrees for the traversal kernels, and verifies the converted predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from diagnostics.config import limits
from diagnostics.data.estimator_metadata import FOREST
from diagnostics.data.matrix import Matrix
from diagnostics.metrics import Array
from diagnostics.models.estimator.fitting import CallConvention, FittedEstimator, RefitSetup
from diagnostics.models.estimator.structure import BAGGING_TYPES, get_tree_kind, list_chains
from diagnostics.runtime.jobs import raise_if_cancelled
from diagnostics.trees import depth_traversal
from diagnostics.trees.evaluation import FoldAccumulator, FoldSummary, traverse_fold
from diagnostics.trees.flat import MAX_FEATURE_COUNT, FlatTrees
from diagnostics.trees.from_sklearn import convert_sklearn_trees

CHECK_ROW_COUNT = 200  # rows on which derived predictions are compared with the estimator's; a judgement
_MAX_BATCH_VALUES = 4_000_000  # trees times rows times outputs, which is 32 MB of float64; a judgement
_MAX_BATCH_SIZE = 25  # trees
_DENSE_BYTES_PER_VALUE = 12  # allows for a float64 value and its float32 copy
_TOLERANCE = 1e-9  # relative; the same leaf values are summed in another order


@dataclass(frozen=True, eq=False)
class FlatForest:
    """A forest as batches of FlatTrees, with the design matrix to traverse it on."""

    batches: list[FlatTrees]
    x: Array  # the design matrix, as float32

    @property
    def tree_count(self) -> int:
        return sum(map(len, self.batches))

    def reproduces_predictions(self, predictions: Array) -> bool:
        """Return whether the traversal gives `predictions` for the first rows of `x`."""
        x = self.x[: len(predictions)]
        prediction_sum = sum(depth_traversal.predict_per_tree(trees, x).sum(axis=0) for trees in self.batches)
        return are_same_predictions(np.asarray(prediction_sum / self.tree_count), predictions)


def are_same_predictions(actual: Array, expected: Array, tolerance: float = _TOLERANCE) -> bool:
    """Return whether the arrays have one shape and agree within `tolerance` times the largest expected magnitude."""
    scale = np.abs(expected).max()
    return actual.shape == expected.shape and bool(np.allclose(actual, expected, rtol=0, atol=tolerance * scale))


def list_members(predictor: Any) -> list[tuple[Any, Array]]:
    """Return each member with the indices of the features that it was given. A single tree is its own member."""
    members = getattr(predictor, "estimators_", [predictor])
    all_features = [np.arange(predictor.n_features_in_)] * len(members)
    return list(zip(members, getattr(predictor, "estimators_features_", all_features), strict=True))


def flatten_forest(predictor: Any, convention: CallConvention, design: Any) -> FlatForest | None:
    """Convert a forest and its design matrix, or return None if the kernels cannot take them. Nothing is checked."""
    if get_tree_kind(predictor) != FOREST or (x := _to_dense(design)) is None:
        return None
    members = list_members(predictor)
    output_count = 1 if convention.labels is None else len(convention.labels)
    if any(getattr(tree, "is_categorical_", None) is not None for tree, _ in members):  # splits on sets of categories
        return None
    batch_size = int(np.clip(_MAX_BATCH_VALUES // (len(x) * output_count), 1, _MAX_BATCH_SIZE))
    batches = []
    for start in range(0, len(members), batch_size):
        raise_if_cancelled()
        trees, feature_indices = zip(*members[start : start + batch_size], strict=True)
        node_outputs = [_get_node_outputs(predictor, convention, tree) for tree in trees]
        batches.append(convert_sklearn_trees(trees, node_outputs, feature_indices))
    return FlatForest(batches, x)


def _to_dense(design: Any) -> Array | None:
    """Return `design` as a dense float32 array, or None if it is too large or not numeric."""
    row_count, column_count = np.shape(design)
    dense_bytes = _DENSE_BYTES_PER_VALUE * row_count * column_count
    if column_count > MAX_FEATURE_COUNT or dense_bytes > limits.WORKING_MEMORY.value * limits.MEGABYTE:
        return None
    try:
        return np.ascontiguousarray(design.astype(np.float32).toarray() if sparse.issparse(design) else design, "f4")
    except TypeError, ValueError:
        return None


def _get_node_outputs(predictor: Any, convention: CallConvention, tree: Any) -> Array:
    """Return the prediction (nodes, outputs) at each node of `tree`, which is `predictor` or one of its members.

    A member's classes are indices into the ensemble's classes.
    """
    values = tree.tree_.value[:, 0]
    if convention.labels is not None and tree is not predictor:
        by_class = np.zeros((len(values), len(predictor.classes_)))
        by_class[:, tree.classes_.astype(int)] = values
        values = by_class
    return convention.reorder_classes(predictor, values)


def flatten_and_verify_forest(fitted: FittedEstimator, frame: pd.DataFrame) -> FlatForest | None:
    """Return the forest inside `fitted` if traversing it reproduces the whole estimator's predictions, else None."""
    chain, *other_chains = list_chains(fitted.estimator)
    if other_chains or get_tree_kind(chain.predictor) != FOREST:
        return None
    forest = flatten_forest(chain.predictor, fitted.convention, fitted.transform(frame))
    if forest is None:
        return None
    expected = fitted.predict(frame[:CHECK_ROW_COUNT])
    return forest if forest.reproduces_predictions(expected) else None


def score_truncated_trees(setup: RefitSetup, request: tuple[int, FittedEstimator]) -> FoldSummary | None:
    """Score one fold's forest truncated at each depth. Return None if it cannot be traversed."""
    fold_index, fitted = request
    if (forest := flatten_and_verify_forest(fitted, setup.frame)) is None:
        return None
    matrix = Matrix.from_array(
        setup.matrix.task, forest.x, setup.matrix.y, setup.matrix.folds, setup.matrix.scale, setup.matrix.weights
    )
    accumulator = FoldAccumulator.create_empty(matrix, fold_index)
    for trees in forest.batches:
        raise_if_cancelled()
        accumulator.add_batch(traverse_fold(matrix, fold_index, trees), matrix, fold_index, forest.tree_count)
    return accumulator.build_summary(matrix, fold_index)


def can_truncate_trees(predictor: Any) -> bool:
    """Return whether a tree truncated at a depth is the tree that `max_depth` would grow.

    Pruning and a budget of leaves both choose splits by what lies below them.
    """
    if get_tree_kind(predictor) != FOREST:
        return False
    tree = predictor.estimator if isinstance(predictor, BAGGING_TYPES) else predictor
    return not tree.ccp_alpha and tree.max_leaf_nodes is None


def get_max_depth(fitted: FittedEstimator) -> int:
    """Return the depth of the deepest tree in a forest."""
    members = (tree for chain in list_chains(fitted.estimator) for tree, _ in list_members(chain.predictor))
    return max(int(tree.get_depth()) for tree in members)
