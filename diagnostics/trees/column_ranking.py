"""A cheap permutation importance, with one repeat, from the same fit as the out-of-fold predictions."""

import numpy as np

from diagnostics.data.matrix import Matrix
from diagnostics.metrics import Array
from diagnostics.tasks import compute_squared_loss
from diagnostics.trees import depth_traversal
from diagnostics.trees.batches import accumulate_tree_batches
from diagnostics.trees.evaluation import merge_fold_predictions
from diagnostics.trees.flat import FlatTrees
from diagnostics.trees.grow import TreeBatch
from diagnostics.trees.importance import MAX_BUFFERED_VALUE_COUNT, ArraySumAccumulator, build_permuted_predictions
from diagnostics.trees.permutation_traversal import compute_permutation_deltas
from diagnostics.trees.spec import ModelSpec
from diagnostics.weighting import fill_weights


def predict_and_rank_columns(matrix: Matrix, spec: ModelSpec) -> tuple[Array, Array]:
    """Return the out-of-fold predictions, and each input column's total increase in squared loss when permuted."""
    fold_indices = list(range(len(matrix.folds)))
    accumulators = accumulate_tree_batches(matrix, spec, fold_indices, _sum_batch, ArraySumAccumulator.create_empty)
    fold_predictions, loss_increases = [], np.zeros(matrix.column_count)
    for fold, accumulator in zip(matrix.folds, accumulators, strict=True):
        prediction_sum, delta_sum = accumulator.sums
        fold_predictions.append(matrix.task.round_predictions(prediction_sum / spec.tree_count))
        positions = _sample_permuted_positions(matrix, len(fold.validation))
        unpermuted, rows = fold_predictions[-1][positions], fold.validation[positions]
        permuted = build_permuted_predictions([delta_sum], unpermuted, spec.tree_count)[:, 0]
        permuted_loss, loss = (
            compute_squared_loss(matrix.task, matrix.y[rows], side) for side in (permuted, unpermuted)
        )
        loss_increases += (permuted_loss - loss) @ fill_weights(matrix.get_weights(rows), len(rows))
    return merge_fold_predictions(matrix, fold_predictions), loss_increases


def _sample_permuted_positions(matrix: Matrix, row_count: int) -> Array:
    """Return the positions, in random order, of as many of a fold's validation rows as fit the memory limit."""
    max_row_count = MAX_BUFFERED_VALUE_COUNT // (matrix.column_count * matrix.task.output_count)
    return np.random.default_rng(0).permutation(row_count)[:max_row_count]


def _sum_batch(matrix: Matrix, batch: TreeBatch, trees: FlatTrees) -> tuple[int, list[Array]]:
    """Return the tree count, and the fold's validation predictions and permutation deltas, summed over `trees`."""
    x = matrix.x[matrix.folds[batch.fold_index].validation]
    leaf_indices, positions = depth_traversal.find_leaves(trees, x), _sample_permuted_positions(matrix, len(x))
    permutation = np.roll(np.arange(len(positions)), 1)[:, None]  # the rows are already in random order
    permuted_leaves = np.ascontiguousarray(leaf_indices[:, positions])
    deltas = compute_permutation_deltas(trees, x[positions], permuted_leaves, permutation, matrix.column_indices)
    return len(trees), [trees.values.take(leaf_indices, axis=0).sum(axis=0), deltas]
