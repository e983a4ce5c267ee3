"""A cache of fitting jobs, so that analyses and settings that need the same fit of a table share it."""

from diagnostics.config import limits
from diagnostics.data.matrix import Matrix
from diagnostics.metrics import Array
from diagnostics.runtime.jobs import Job, JobCache, PoolUsage
from diagnostics.runtime.memory import estimate_nbytes
from diagnostics.trees.column_ranking import predict_and_rank_columns
from diagnostics.trees.evaluation import (
    CvResult,
    OobScores,
    TreeCvResult,
    compute_oob_scores,
    cross_validate_trees,
    cross_validate_with_curves,
)
from diagnostics.trees.importance import ImportanceMeasurements, PermutationPlan, measure_tree_importance
from diagnostics.trees.spec import ModelSpec

_MAX_CACHED_BYTES = 200 * limits.MEGABYTE  # the memory budget for finished results; a judgement


class FitCache:
    """Starts each fitting job once, and returns the existing job when the same one is requested again."""

    def __init__(self) -> None:
        self.jobs = JobCache(PoolUsage())

    def start_cross_validation(self, matrix: Matrix, spec: ModelSpec, cache_trees: bool = False) -> Job[TreeCvResult]:
        """Start cross-validating `spec`, including its curves by tree count and by depth."""
        return self.jobs.start_job(
            ("folds", *_get_fit_key(matrix, spec)), lambda: cross_validate_with_curves(matrix, spec, cache_trees)
        )

    def start_cv_scoring(self, matrix: Matrix, spec: ModelSpec, cache_trees: bool = False) -> Job[CvResult]:
        """Start cross-validating `spec` without curves, or reuse the job with curves if that already exists."""
        if ("folds", *_get_fit_key(matrix, spec)) in self.jobs:
            return self.start_cross_validation(matrix, spec, cache_trees)
        return self.jobs.start_job(
            ("scores", *_get_fit_key(matrix, spec)), lambda: cross_validate_trees(matrix, spec, cache_trees)
        )

    def start_oob_scoring(self, matrix: Matrix, spec: ModelSpec, cache_trees: bool = False) -> Job[OobScores]:
        """Start fitting `spec` on all training rows and scoring its out-of-bag predictions."""
        return self.jobs.start_job(
            ("oob", *_get_fit_key(matrix, spec)), lambda: compute_oob_scores(matrix, spec, cache_trees)
        )

    def start_importance(self, matrix: Matrix, spec: ModelSpec, plan: PermutationPlan) -> Job[ImportanceMeasurements]:
        """Start measuring the feature importances of `spec` on each fold."""
        return self.jobs.start_job(
            (plan, *_get_fit_key(matrix, spec)), lambda: measure_tree_importance(matrix, spec, plan)
        )

    def start_column_ranking(self, matrix: Matrix, spec: ModelSpec) -> Job[tuple[Array, Array]]:
        """Start computing the out-of-fold predictions of `spec`, and a cheap permutation importance of each column."""
        return self.jobs.start_job(
            ("ranking", *_get_fit_key(matrix, spec)), lambda: predict_and_rank_columns(matrix, spec)
        )

    def evict_over_budget(self) -> None:
        """Evict the least recently used results until the rest fit in the memory budget."""
        total_bytes = 0
        for key, result in reversed(self.jobs.get_results().items()):
            total_bytes += estimate_nbytes(result)
            if total_bytes > _MAX_CACHED_BYTES:
                self.jobs.evict_jobs([key])


def _get_fit_key(matrix: Matrix, spec: ModelSpec) -> tuple[str, ModelSpec]:
    """Return the cache key of fitting `spec` on `matrix`. Equivalent values of max_features share a key."""
    return matrix.digest, spec.with_resolved_max_features(matrix)
