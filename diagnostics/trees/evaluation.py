"""Cross-validation and out-of-bag (OOB) evaluation of tree models. Only predictions, scores and curves are retained."""

from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from diagnostics.data.matrix import ALL_ROWS, Matrix
from diagnostics.metrics import Array, Scores, stack_scores
from diagnostics.trees import depth_traversal
from diagnostics.trees.batches import accumulate_tree_batches, map_tree_batches
from diagnostics.trees.depth_traversal import TRUNCATION_DEPTHS
from diagnostics.trees.flat import FlatTrees
from diagnostics.trees.grow import TreeBatch
from diagnostics.trees.spec import ModelSpec

_CURVE_TREE_COUNTS = (1, 2, 3, 5, 10, 15, 20, 30, 50, 75, 100, 150, 200, 300, 500, 1000, 2000, 5000)
# A warm-started ensemble needs the score at half of its size, which is a multiple of 25 if its size is one of 50.
_CHECKPOINT_INTERVAL = 25
# Bounds rows * outputs in a prediction chunk, and in each subset of a fold on the depth curve; a judgement.
_MAX_PREDICTION_VALUE_COUNT = 100_000


@dataclass(frozen=True, eq=False)
class FitCost:
    """The fit time, node count and maximum depth of a set of trees."""

    seconds: float
    nodes: float
    depth: int

    def __add__(self, other: FitCost) -> FitCost:
        return FitCost(self.seconds + other.seconds, self.nodes + other.nodes, max(self.depth, other.depth))

    def average_over_fits(self, fit_count: int) -> FitCost:
        """Return this total with its seconds and nodes divided by `fit_count`. The depth stays the maximum."""
        return FitCost(self.seconds / fit_count, self.nodes / fit_count, self.depth)

    @classmethod
    def from_trees(cls, trees: FlatTrees) -> FitCost:
        return cls(trees.fit_seconds, len(trees.nodes), int(trees.max_depths.max()))


@dataclass(frozen=True, eq=False)
class CvResult:
    """The cross-validation result of one model, with one score per metric and fold."""

    predictions: Array  # out-of-fold; NaN for a row that is in no validation set
    scores: Scores
    cost: FitCost  # the mean seconds and nodes per fit

    @staticmethod
    def from_fold_predictions(matrix: Matrix, fold_predictions: list[Array], cost: FitCost) -> CvResult:
        """Score and merge `fold_predictions`, which holds each fold's predictions for its validation rows."""
        fold_scores = [
            matrix.score_rows(fold.validation, predictions)
            for fold, predictions in zip(matrix.folds, fold_predictions, strict=True)
        ]
        return CvResult(merge_fold_predictions(matrix, fold_predictions), stack_scores(fold_scores), cost)


@dataclass(frozen=True, eq=False)
class EnsembleCvResult(CvResult):
    """The cross-validation result of an averaging ensemble. Its score curves have shape (folds, tree counts)."""

    tree_counts: Array
    scores_by_tree_count: Scores
    tree_variance: float  # the variance of the predictions across trees, averaged over the rows


@dataclass(frozen=True, eq=False)
class DepthScores:
    """Training and validation scores by maximum depth, with shape (folds, depths)."""

    depths: Array
    train_scores: Scores
    cv_scores: Scores


@dataclass(frozen=True, eq=False)
class TreeCvResult(EnsembleCvResult, DepthScores):
    """A cross-validation result with a tree-count curve and a depth curve, both computed from the same trees."""


@dataclass(frozen=True, eq=False)
class OobScores:
    """The out-of-bag predictions of a bagged ensemble, and its OOB scores by tree count."""

    predictions: Array  # NaN for a row that is in every bootstrap sample
    vote_counts: Array
    tree_counts: Array
    scores_by_tree_count: Scores
    cost: FitCost


@cache
def list_scored_tree_counts(final_tree_count: int) -> tuple[int, ...]:
    """Return the ensemble sizes on the tree-count curve: a fixed grid, half of `final_tree_count`, and all of it."""
    smaller_counts = [count for count in _CURVE_TREE_COUNTS if count < final_tree_count]
    return tuple(sorted({*smaller_counts, max(1, final_tree_count // 2), final_tree_count}))


def get_max_depth_curve_row_count(matrix: Matrix) -> int:
    """Return the maximum number of training rows, and of validation rows, that the depth curve scores per fold."""
    return _MAX_PREDICTION_VALUE_COUNT // matrix.task.output_count


def _subsample_rows(row_indices: Array, max_count: int) -> Array:
    """Return a sorted, deterministic random sample of `max_count` of `row_indices`, or all if there are no more."""
    if len(row_indices) <= max_count:
        return row_indices
    return np.sort(np.random.default_rng(0).choice(row_indices, max_count, replace=False))


def sample_depth_curve_rows(matrix: Matrix, fold_index: int) -> list[Array]:
    """Return the fold's training indices and validation indices, each subsampled to the depth curve's row limit."""
    max_count = get_max_depth_curve_row_count(matrix)
    return [_subsample_rows(row_indices, max_count) for row_indices in matrix.folds[fold_index]]


def score_predicted_rows(matrix: Matrix, predictions: Array, row_indices: Array | None = None) -> Scores:
    """Score the rows (by default all) whose prediction is not NaN. With fewer than two, every score is NaN."""
    scored_rows = np.flatnonzero(~np.isnan(predictions[:, 0]))
    if row_indices is not None:
        scored_rows = row_indices[np.isin(row_indices, scored_rows)]
    if len(scored_rows) < 2:
        return {metric.name: np.array(np.nan) for metric in matrix.task.metrics}
    return matrix.score_rows(scored_rows, predictions[scored_rows])


@dataclass(eq=False)
class _PredictionAccumulator:
    """A running sum of tree predictions. Trees are added one at a time, so that rounding matches scikit-learn's."""

    prediction_sum: Array
    tree_count: int = 0
    cost: FitCost = FitCost(0, 0, 0)
    scores: dict[int, Scores] = field(default_factory=dict)  # by tree count

    def is_at_checkpoint(self, final_tree_count: int) -> bool:
        """Return whether to record scores at the current tree count, for this curve or for a later warm start."""
        is_on_curve = self.tree_count in list_scored_tree_counts(final_tree_count)
        return is_on_curve or self.tree_count % _CHECKPOINT_INTERVAL == 0

    def can_warm_start(self, final_tree_count: int) -> bool:
        """Return whether every score so far that the curve for `final_tree_count` trees needs was recorded."""
        curve_counts = list_scored_tree_counts(final_tree_count)
        return all(count in self.scores for count in curve_counts if count <= self.tree_count)

    def stack_scores_by_tree_count(self) -> Scores:
        """Return, for each metric, an array of the recorded scores at the tree counts of the curve."""
        return stack_scores([self.scores[count] for count in list_scored_tree_counts(self.tree_count)])


def traverse_fold(matrix: Matrix, fold_index: int, trees: FlatTrees) -> tuple[FitCost, Array, Array]:
    """Evaluate `trees` on one fold, and return the input of FoldAccumulator.add_batch.

    That is the fit cost, the validation predictions (trees, rows, outputs), and the summed predictions by depth (rows,
    depths, outputs) for the depth curve's training rows followed by its validation rows.
    """
    validation_rows = matrix.folds[fold_index].validation
    train_sample, validation_sample = sample_depth_curve_rows(matrix, fold_index)
    sampled_x = matrix.x.take(np.append(train_sample, validation_sample), axis=0)
    leaf_indices, sums_by_depth = depth_traversal.sum_predictions_by_depth(trees, sampled_x)
    if len(validation_sample) == len(validation_rows):
        validation_leaves = leaf_indices[:, len(train_sample) :]
    else:
        validation_leaves = depth_traversal.find_leaves(trees, matrix.x[validation_rows])
    return FitCost.from_trees(trees), trees.values.take(validation_leaves, axis=0), sums_by_depth


def _traverse_batch_fold(matrix: Matrix, batch: TreeBatch, trees: FlatTrees) -> tuple[FitCost, Array, Array]:
    """Return the fit cost, validation predictions and depth-curve sums of `trees` on the fold of `batch`."""
    return traverse_fold(matrix, batch.fold_index, trees)


@dataclass(eq=False)
class FoldAccumulator(_PredictionAccumulator):
    """One fold's running totals for the validation predictions, the tree variance and both curves."""

    sum_of_squares: float = 0.0
    sums_by_depth: Array | None = None  # (rows, depths, outputs): the training rows, then the validation rows

    @classmethod
    def create_empty(cls, matrix: Matrix, fold_index: int) -> FoldAccumulator:
        """Return an accumulator with a zero sum for each validation row of the fold."""
        return cls(np.zeros((len(matrix.folds[fold_index].validation), matrix.task.output_count)))

    def add_batch(
        self, batch_result: tuple[FitCost, Array, Array | None], matrix: Matrix, fold_index: int, final_tree_count: int
    ) -> None:
        """Add a result of `traverse_fold` to the totals, and record the validation scores at each checkpoint."""
        cost, tree_predictions, sums_by_depth = batch_result
        self.cost += cost
        self.sum_of_squares += float(np.square(tree_predictions - matrix.scale.offset).sum())
        if self.sums_by_depth is None or sums_by_depth is None:
            self.sums_by_depth = sums_by_depth
        else:
            self.sums_by_depth = _add_depth_sums(self.sums_by_depth, sums_by_depth)
        for predictions in tree_predictions:
            self.prediction_sum += predictions
            self.tree_count += 1
            if self.is_at_checkpoint(final_tree_count):
                rows = matrix.folds[fold_index].validation
                self.scores[self.tree_count] = matrix.score_rows(rows, self.prediction_sum / self.tree_count)

    def build_summary(self, matrix: Matrix, fold_index: int) -> FoldSummary:
        """Convert the totals to the fold's mean predictions, score curves and variance across trees."""
        predictions = self.prediction_sum / self.tree_count
        variance_sum = self.sum_of_squares / self.tree_count - np.square(predictions - matrix.scale.offset).sum()
        scores_by_depth = []
        if self.sums_by_depth is not None:
            scores_by_depth = _score_depth_sums(matrix, fold_index, self.sums_by_depth, self.tree_count)
        return FoldSummary(
            predictions=predictions,
            cost=self.cost,
            tree_count=self.tree_count,
            scores_by_tree_count=self.stack_scores_by_tree_count(),
            scores_by_depth=scores_by_depth,
            tree_variance=max(0.0, variance_sum / len(predictions)),
        )


def _add_depth_sums(first: Array, second: Array) -> Array:
    """Add two arrays of shape (rows, depths, outputs) in place into the one with more depths, and return it.

    The other array is extended with its last depth, because its trees have no deeper nodes.
    """
    shallow, deep = sorted((first, second), key=lambda sums: sums.shape[1])
    shared_depth_count = shallow.shape[1]
    deep[:, :shared_depth_count] += shallow
    deep[:, shared_depth_count:] += shallow[:, -1:]
    return deep


def _score_depth_sums(matrix: Matrix, fold_index: int, sums_by_depth: Array, tree_count: int) -> list[Scores]:
    """Return the fold's training scores and validation scores at each depth, from predictions summed over the trees."""
    train_rows, validation_rows = sample_depth_curve_rows(matrix, fold_index)
    train_sums, validation_sums = np.split(sums_by_depth, [len(train_rows)])
    return [
        matrix.score_rows(row_indices, sums.swapaxes(0, 1) / tree_count)
        for row_indices, sums in ((train_rows, train_sums), (validation_rows, validation_sums))
    ]


@dataclass(frozen=True, eq=False)
class FoldSummary:
    """An ensemble's validation predictions and score curves on one fold."""

    predictions: Array
    cost: FitCost
    tree_count: int
    scores_by_tree_count: Scores
    scores_by_depth: list[Scores]  # [training, validation], or empty if the trees were not traversed by depth
    tree_variance: float


def build_ensemble_cv_result(matrix: Matrix, fold_summaries: list[FoldSummary]) -> EnsembleCvResult:
    """Combine the folds' predictions, costs and tree-count curves into one cross-validation result."""
    scores_by_tree_count = stack_scores([fold.scores_by_tree_count for fold in fold_summaries])
    total_cost = sum((fold.cost for fold in fold_summaries), FitCost(0, 0, 0))
    return EnsembleCvResult(
        predictions=merge_fold_predictions(matrix, [fold.predictions for fold in fold_summaries]),
        scores={name: curve[:, -1] for name, curve in scores_by_tree_count.items()},
        cost=total_cost.average_over_fits(len(fold_summaries)),
        tree_counts=np.array(list_scored_tree_counts(fold_summaries[0].tree_count)),
        scores_by_tree_count=scores_by_tree_count,
        tree_variance=float(np.mean([fold.tree_variance for fold in fold_summaries])),
    )


def build_depth_scores(fold_summaries: list[FoldSummary]) -> DepthScores:
    """Stack the folds' depth curves on a common grid of depths that ends at the deepest tree."""
    max_depth = max(fold.cost.depth for fold in fold_summaries)
    depths = np.append(TRUNCATION_DEPTHS[max_depth > TRUNCATION_DEPTHS], max(1, max_depth))

    def pad_curves(curves: Scores) -> Scores:
        """Repeat each curve's last score up to the grid's length: a greater depth gives the untruncated model."""
        return {name: curve.take(np.arange(len(depths)), mode="clip") for name, curve in curves.items()}

    train_scores = stack_scores([pad_curves(fold.scores_by_depth[0]) for fold in fold_summaries])
    cv_scores = stack_scores([pad_curves(fold.scores_by_depth[1]) for fold in fold_summaries])
    return DepthScores(depths, train_scores, cv_scores)


def cross_validate_with_curves(matrix: Matrix, spec: ModelSpec, cache_trees: bool = False) -> TreeCvResult:
    """Cross-validate `spec`, and compute its scores by tree count and by depth from the same trees."""
    fold_indices = list(range(len(matrix.folds)))
    accumulators = accumulate_tree_batches(
        matrix, spec, fold_indices, _traverse_batch_fold, FoldAccumulator.create_empty, cache_trees=cache_trees
    )
    summaries = [accumulator.build_summary(matrix, fold_index) for fold_index, accumulator in enumerate(accumulators)]
    return TreeCvResult(**vars(build_ensemble_cv_result(matrix, summaries)), **vars(build_depth_scores(summaries)))


def _predict_validation_rows(matrix: Matrix, batch: TreeBatch, trees: FlatTrees) -> tuple[FitCost, Array]:
    """Return the fit cost, and the predictions (trees, rows, outputs) for the validation rows of the batch's fold."""
    validation_x = matrix.x[matrix.folds[batch.fold_index].validation]
    return FitCost.from_trees(trees), depth_traversal.predict_per_tree(trees, validation_x)


@dataclass(eq=False)
class _ValidationSumAccumulator(_PredictionAccumulator):
    """One fold's running sum of validation predictions, without curves."""

    @classmethod
    def create_empty(cls, matrix: Matrix, fold_index: int) -> _ValidationSumAccumulator:
        """Return an accumulator with a zero sum for each validation row of the fold."""
        return cls(np.zeros((len(matrix.folds[fold_index].validation), matrix.task.output_count)))

    def add_batch(self, batch_result: tuple[FitCost, Array], *_: object) -> None:
        """Add a batch's fit cost and per-tree predictions to the totals."""
        cost, tree_predictions = batch_result
        self.cost += cost
        self.prediction_sum = sum(tree_predictions, self.prediction_sum)
        self.tree_count += len(tree_predictions)

    def can_warm_start(self, final_tree_count: int) -> bool:
        """Return True: a plain sum can be extended to any tree count."""
        return True


def cross_validate_trees(matrix: Matrix, spec: ModelSpec, cache_trees: bool = False) -> CvResult:
    """Cross-validate `spec` without curves, for a refit that is only compared. The depth curve would cost 50% more."""
    fold_indices = list(range(len(matrix.folds)))
    create_accumulator = _ValidationSumAccumulator.create_empty
    accumulators = list(
        accumulate_tree_batches(
            matrix, spec, fold_indices, _predict_validation_rows, create_accumulator, cache_trees=cache_trees
        )
    )
    total_cost = sum((accumulator.cost for accumulator in accumulators), FitCost(0, 0, 0))
    fold_predictions = [accumulator.prediction_sum / accumulator.tree_count for accumulator in accumulators]
    return CvResult.from_fold_predictions(matrix, fold_predictions, total_cost.average_over_fits(len(accumulators)))


def merge_fold_predictions(matrix: Matrix, fold_predictions: list[Array]) -> Array:
    """Return the out-of-fold predictions (rows, outputs), with NaN for a row that is in no validation set."""
    predictions = np.full((len(matrix.y), matrix.task.output_count), np.nan)
    for fold, validation_predictions in zip(matrix.folds, fold_predictions, strict=True):
        predictions[fold.validation] = validation_predictions
    return predictions


def _predict_oob_rows(matrix: Matrix, batch: TreeBatch, trees: FlatTrees) -> tuple[FitCost, Array, Array]:
    """Return the fit cost, the predictions (trees, rows, outputs) with in-bag rows zeroed, and the out-of-bag mask."""
    is_oob = np.array([counts == 0 for counts in batch.iter_sample_counts(len(matrix.y), matrix.weights)])
    oob_predictions = depth_traversal.predict_per_tree(trees, matrix.x) * is_oob[:, :, None]
    return FitCost.from_trees(trees), oob_predictions, is_oob


@dataclass(eq=False, kw_only=True)
class OobAccumulator(_PredictionAccumulator):
    """Each row's running sum and count of predictions from the trees for which it is out of bag."""

    vote_counts: Array

    @classmethod
    def create_empty(cls, matrix: Matrix, _: int) -> OobAccumulator:
        """Return an accumulator with a zero sum and vote count for each row of `matrix`."""
        return cls(np.zeros((len(matrix.y), matrix.task.output_count)), vote_counts=np.zeros(len(matrix.y), int))

    @property
    def predictions(self) -> Array:
        """The mean OOB prediction of each row, or NaN for a row without votes."""
        return np.asarray(self.prediction_sum / np.where(self.vote_counts > 0, self.vote_counts, np.nan)[:, None])

    def add_batch(
        self, batch_result: tuple[FitCost, Array, Array], matrix: Matrix, _: int, final_tree_count: int
    ) -> None:
        """Add each tree's OOB predictions and votes to the totals, and record the OOB scores at each checkpoint."""
        cost, tree_predictions, oob_masks = batch_result
        self.cost += cost
        for predictions, is_oob in zip(tree_predictions, oob_masks, strict=True):
            self.prediction_sum += predictions
            self.vote_counts += is_oob
            self.tree_count += 1
            if self.is_at_checkpoint(final_tree_count):
                self.scores[self.tree_count] = score_predicted_rows(matrix, self.predictions)

    def build_summary(self) -> OobScores:
        """Convert the totals to the OOB predictions and the OOB scores by tree count."""
        return OobScores(
            predictions=self.predictions,
            vote_counts=self.vote_counts,
            tree_counts=np.array(list_scored_tree_counts(self.tree_count)),
            scores_by_tree_count=self.stack_scores_by_tree_count(),
            cost=self.cost,
        )


def compute_oob_scores(matrix: Matrix, spec: ModelSpec, cache_trees: bool = False) -> OobScores:
    """Fit `spec` on all rows of `matrix`, and return its out-of-bag predictions and scores."""
    (accumulator,) = accumulate_tree_batches(
        matrix, spec, [ALL_ROWS], _predict_oob_rows, OobAccumulator.create_empty, cache_trees=cache_trees
    )
    return accumulator.build_summary()


def _sum_tree_predictions(x: Array, matrix: Matrix, batch: TreeBatch, trees: FlatTrees) -> Array:
    """Return the predictions (rows, outputs) for `x`, summed over `trees`. Rows are chunked to bound memory."""
    chunk_size = max(1, _MAX_PREDICTION_VALUE_COUNT // matrix.task.output_count)
    chunks = (x[start : start + chunk_size] for start in range(0, len(x), chunk_size))
    return np.concatenate([depth_traversal.predict_per_tree(trees, chunk).sum(axis=0) for chunk in chunks])


def predict_with_trees(matrix: Matrix, spec: ModelSpec, x: Array, fold_index: int = ALL_ROWS) -> Array:
    """Return the predictions (rows, outputs) for `x` of `spec` fitted on the training rows of `fold_index`."""
    x = matrix.encode_rows(x, fold_index)
    batch_sums = next(map_tree_batches(matrix, spec, [fold_index], partial(_sum_tree_predictions, x), cache_trees=True))
    return np.asarray(sum(batch_sums) / spec.tree_count)
