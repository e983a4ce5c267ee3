"""Feature importance of tree models: MDI, validation permutation importance and SHAP, all from the same trees."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from diagnostics.data.matrix import Matrix
from diagnostics.metrics import Array, Scores, stack_scores
from diagnostics.tasks import compute_squared_loss
from diagnostics.trees import depth_traversal
from diagnostics.trees.batches import accumulate_tree_batches
from diagnostics.trees.flat import FlatTrees
from diagnostics.trees.grow import TreeBatch
from diagnostics.trees.permutation_traversal import NOT_PERMUTED, compute_permutation_deltas
from diagnostics.trees.spec import ModelSpec
from diagnostics.trees.tree_shap import sum_shap_values
from diagnostics.weighting import compute_weighted_mean

PROBE_NAMES = ("random_id", "coin")
PERMUTATION_REPEAT_COUNT = 10
SHAP_ROW_COUNT = 1000
MAX_BUFFERED_VALUE_COUNT = 8_000_000  # permuted predictions or SHAP values in memory per fold (64 MB); a judgement
_MIN_PERMUTED_ROW_COUNT = 200  # the memory limit never reduces a fold's sample below this; a judgement


@dataclass(frozen=True)
class PermutationPlan:
    """The rows, permutations and column groups for permutation importance. Groups are the columns, then clusters."""

    column_count: int  # including the probe features
    clusters: tuple[tuple[int, ...], ...]  # correlated columns, which are also permuted jointly
    seed: int

    def sample_validation_rows(self, matrix: Matrix, fold_index: int) -> Array:
        """Return the fold's validation indices in random order, truncated to fit the memory limit."""
        group_count = self.column_count + len(self.clusters)
        values_per_row = group_count * PERMUTATION_REPEAT_COUNT * matrix.task.output_count
        shuffled_rows = np.random.default_rng([self.seed, fold_index]).permutation(matrix.folds[fold_index].validation)
        return shuffled_rows[: max(_MIN_PERMUTED_ROW_COUNT, MAX_BUFFERED_VALUE_COUNT // values_per_row)]

    def draw_permutations(self, row_count: int, fold_index: int) -> Array:
        """Return one random permutation of the rows per repeat, with shape (rows, repeats)."""
        rng = np.random.default_rng([self.seed, fold_index, 1])
        return np.column_stack([rng.permutation(row_count) for _ in range(PERMUTATION_REPEAT_COUNT)])

    def split_groups(self, matrix: Matrix) -> list[range]:
        """Split the group indices into one range per pass over the trees, so that each pass fits the memory limit.

        One pass is enough unless there are very many classes.
        """
        row_count = max(len(self.sample_validation_rows(matrix, fold)) for fold in range(len(matrix.folds)))
        group_count = self.column_count + len(self.clusters)
        pass_size = get_max_group_count(matrix, row_count)
        return [range(start, min(start + pass_size, group_count)) for start in range(0, group_count, pass_size)]

    def build_feature_group_mappings(self, groups: range) -> list[Array]:
        """Return up to two column-to-group mappings: for the single columns in `groups`, and for its clusters.

        Each mapping numbers its groups from 0, and has NOT_PERMUTED for all other columns.
        """
        cluster_groups = np.full(self.column_count, NOT_PERMUTED)
        for group, cluster in enumerate(self.clusters, self.column_count):
            cluster_groups[list(cluster)] = group
        groupings = (np.arange(self.column_count), cluster_groups)
        selections = [(feature_groups, np.isin(feature_groups, groups)) for feature_groups in groupings]
        return [
            np.where(is_selected, feature_groups - feature_groups[is_selected].min(), NOT_PERMUTED)
            for feature_groups, is_selected in selections
            if is_selected.any()
        ]


def get_max_group_count(matrix: Matrix, row_count: int) -> int:
    """Return how many column groups can have their permuted predictions in memory at once."""
    return max(1, MAX_BUFFERED_VALUE_COUNT // (row_count * PERMUTATION_REPEAT_COUNT * matrix.task.output_count))


@dataclass(frozen=True, eq=False)
class ImportanceMeasurements:
    """A model's importance measures over all folds. The groups are the single columns, followed by the clusters."""

    mdi: Array
    mean_abs_shap: Array
    shap_row_count: int
    score_deltas: Scores  # (folds, groups, repeats): the permuted score minus the unpermuted score
    row_indices: Array
    loss_increase: Array  # (rows, groups): the increase in squared loss from permuting, averaged over the repeats
    caveat: str = ""  # which measures are unavailable for a user's model, and why
    is_shap_in_log_odds: bool = False


def get_shap_row_count_per_fold(matrix: Matrix) -> int:
    """Return how many rows to explain per fold: SHAP_ROW_COUNT divided by the fold count, rounded up."""
    return -(-SHAP_ROW_COUNT // len(matrix.folds))


@dataclass(eq=False)
class ArraySumAccumulator:
    """The element-wise running sums of a list of arrays over batches of trees."""

    tree_count: int = 0
    sums: list[Array] = field(default_factory=list)

    @classmethod
    def create_empty(cls, *_: object) -> ArraySumAccumulator:
        return cls()

    def add_batch(self, batch_result: tuple[int, list[Array]], *_: object) -> None:
        """Add a batch's tree count and arrays to the totals. The first batch's arrays become the totals."""
        tree_count, batch_sums = batch_result
        self.tree_count += tree_count
        for total, batch_sum in zip(self.sums, batch_sums, strict=False):
            total += batch_sum
        self.sums = self.sums or batch_sums

    def can_warm_start(self, final_tree_count: int) -> bool:
        """Return True: plain sums can be extended to any tree count."""
        return True


@dataclass(frozen=True)
class _ImportancePass:
    """One pass over the trees, which covers the column groups in `groups` and chunk `index` of the SHAP rows."""

    plan: PermutationPlan
    groups: range
    index: int
    pass_count: int


def _compute_batch_importance_sums(
    importance_pass: _ImportancePass, matrix: Matrix, batch: TreeBatch, trees: FlatTrees
) -> tuple[int, list[Array]]:
    """Return the tree count, and the importance measures on the fold's validation sample, summed over `trees`.

    The list holds the MDI and the SHAP values by input column, the unpermuted predictions, and then the permutation
    deltas of each of the pass's column groupings.
    """
    plan = importance_pass.plan
    x = matrix.x[plan.sample_validation_rows(matrix, batch.fold_index)]
    shap_x = np.array_split(x[: get_shap_row_count_per_fold(matrix)], importance_pass.pass_count)[importance_pass.index]
    permutations = plan.draw_permutations(len(x), batch.fold_index)
    leaf_indices = depth_traversal.find_leaves(trees, x)
    mdi_sum = trees.compute_mdi(x.shape[1])
    shap_sum = sum_shap_values(trees, shap_x) if len(shap_x) else np.zeros((0, x.shape[1], matrix.task.output_count))
    prediction_sum = trees.values.take(leaf_indices, axis=0).sum(axis=0)
    delta_sums = [
        compute_permutation_deltas(trees, x, leaf_indices, permutations, column_groups[matrix.column_indices])
        for column_groups in plan.build_feature_group_mappings(importance_pass.groups)
    ]
    return len(trees), [
        matrix.sum_by_column(mdi_sum, 0),
        matrix.sum_by_column(shap_sum, 1),
        prediction_sum,
        *delta_sums,
    ]


def generate_probe_values(row_count: int, seed: int) -> Array:
    """Return two noise features with shape (rows, 2): a random unique ID and a random binary value."""
    # A separate random stream, so that data generated from the same seed cannot coincide with the probes.
    rng = np.random.default_rng([seed, 0x9B0BE5])
    return np.column_stack([rng.permutation(row_count), rng.integers(0, 2, row_count)])


def append_probes(matrix: Matrix, seed: int) -> Matrix:
    """Return `matrix` with the two random probe features appended as its last columns."""
    return matrix.append_columns(generate_probe_values(len(matrix.y), seed))


def build_permuted_predictions(prediction_deltas: list[Array], unpermuted: Array, tree_count: int) -> Array:
    """Return the ensemble's predictions under permutation, with shape (groups, repeats, rows, outputs).

    `prediction_deltas` are results of `compute_permutation_deltas`, summed over `tree_count` trees. `unpermuted` is
    the mean prediction, with shape (rows, outputs).
    """
    permuted = np.concatenate([deltas.transpose(1, 2, 0, 3) for deltas in prediction_deltas])
    permuted /= tree_count
    permuted += unpermuted
    return permuted


def compute_permutation_losses(
    matrix: Matrix, row_indices: Array, unpermuted: Array, permuted: Array
) -> tuple[Scores, Array]:
    """Return each metric's score change (groups, repeats) and the mean increase in squared loss (rows, groups).

    `unpermuted` (rows, outputs) and `permuted` (groups, repeats, rows, outputs) are predictions for `row_indices`.
    """
    task, y = matrix.task, matrix.y[row_indices]
    permuted, unpermuted = task.round_predictions(permuted), task.round_predictions(unpermuted)
    baseline_scores = matrix.score_rows(row_indices, unpermuted)
    permuted_scores = matrix.score_rows(row_indices, permuted)
    score_deltas = {name: permuted_scores[name] - baseline_scores[name] for name in baseline_scores}
    loss_deltas = compute_squared_loss(task, y, permuted) - compute_squared_loss(task, y, unpermuted)
    return score_deltas, loss_deltas.mean(axis=1).T


@dataclass(frozen=True, eq=False)
class FoldImportance:
    """A model's importance measures on one fold."""

    mdi: Array
    abs_shap: Array  # (rows, columns), for the first of `row_indices`
    row_indices: Array
    score_deltas: Scores
    loss_increase: Array
    caveat: str = ""
    is_shap_in_log_odds: bool = False


def concatenate_permutation_losses(parts: Iterable[tuple[Scores, Array]]) -> tuple[Scores, Array]:
    """Concatenate the results of `compute_permutation_losses` for consecutive column groups."""
    score_parts, loss_parts = zip(*parts, strict=True)
    score_deltas = {name: np.concatenate([part[name] for part in score_parts]) for name in score_parts[0]}
    return score_deltas, np.hstack(loss_parts)


def aggregate_fold_importances(matrix: Matrix, fold_importances: list[FoldImportance]) -> ImportanceMeasurements:
    """Combine the folds: average the normalized MDI and the absolute SHAP values, and stack the permutation results."""
    abs_shap = np.concatenate([fold.abs_shap for fold in fold_importances])
    shap_rows = np.concatenate([fold.row_indices[: len(fold.abs_shap)] for fold in fold_importances])
    return ImportanceMeasurements(
        mdi=np.mean([fold.mdi / (np.nansum(fold.mdi) or 1) for fold in fold_importances], axis=0),
        mean_abs_shap=compute_weighted_mean(abs_shap, matrix.get_weights(shap_rows), axis=0),
        shap_row_count=len(abs_shap),
        score_deltas=stack_scores([fold.score_deltas for fold in fold_importances]),
        row_indices=np.concatenate([fold.row_indices for fold in fold_importances]),
        loss_increase=np.concatenate([fold.loss_increase for fold in fold_importances]),
        caveat=max(fold.caveat for fold in fold_importances),
        is_shap_in_log_odds=fold_importances[0].is_shap_in_log_odds,
    )


def measure_tree_importance(matrix: Matrix, spec: ModelSpec, plan: PermutationPlan) -> ImportanceMeasurements:
    """Compute the cross-validated MDI, SHAP and permutation importance of `spec`. `matrix` must include the probes."""
    group_ranges = plan.split_groups(matrix)
    results_by_pass = [
        _run_importance_pass(matrix, spec, _ImportancePass(plan, groups, index, len(group_ranges)))
        for index, groups in enumerate(group_ranges)
    ]
    results_by_fold = zip(*results_by_pass, strict=True)
    return aggregate_fold_importances(matrix, [_merge_pass_results(pass_results) for pass_results in results_by_fold])


def _run_importance_pass(matrix: Matrix, spec: ModelSpec, importance_pass: _ImportancePass) -> list[FoldImportance]:
    """Fit `spec` on every fold, and return each fold's importances for the groups and SHAP rows of one pass."""
    fold_indices = list(range(len(matrix.folds)))
    batch_function = partial(_compute_batch_importance_sums, importance_pass)
    accumulators = accumulate_tree_batches(
        matrix, spec, fold_indices, batch_function, ArraySumAccumulator.create_empty, extra_cache_key=importance_pass
    )
    fold_importances = []
    for fold_index, accumulator in enumerate(accumulators):
        mdi, shap_values, unpermuted = (total / spec.tree_count for total in accumulator.sums[:3])
        row_indices = importance_pass.plan.sample_validation_rows(matrix, fold_index)
        permuted = build_permuted_predictions(accumulator.sums[3:], unpermuted, spec.tree_count)
        score_deltas, loss_increase = compute_permutation_losses(matrix, row_indices, unpermuted, permuted)
        abs_shap = np.abs(shap_values).mean(axis=2)
        fold_importances.append(FoldImportance(mdi, abs_shap, row_indices, score_deltas, loss_increase))
    return fold_importances


def _merge_pass_results(pass_results: tuple[FoldImportance, ...]) -> FoldImportance:
    """Merge one fold's results from all passes, concatenating their column groups and their SHAP rows."""
    losses = [(result.score_deltas, result.loss_increase) for result in pass_results]
    score_deltas, loss_increase = concatenate_permutation_losses(losses)
    abs_shap = np.concatenate([result.abs_shap for result in pass_results])
    return replace(pass_results[0], abs_shap=abs_shap, score_deltas=score_deltas, loss_increase=loss_increase)
