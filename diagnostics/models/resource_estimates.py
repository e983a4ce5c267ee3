"""Estimates of an audit's peak memory, computed before it starts."""

import numpy as np
import psutil

from diagnostics.config import limits
from diagnostics.config.settings import TREE_MODELS, Settings
from diagnostics.data.matrix import Matrix
from diagnostics.errors import InputError
from diagnostics.models.tree_models import build_model_spec
from diagnostics.runtime.pool import WORKER_COUNT
from diagnostics.trees.depth_traversal import TRUNCATION_DEPTHS
from diagnostics.trees.evaluation import get_max_depth_curve_row_count
from diagnostics.trees.flat import MAX_FEATURE_COUNT
from diagnostics.trees.importance import MAX_BUFFERED_VALUE_COUNT, PERMUTATION_REPEAT_COUNT

LIBRARY_BYTES = 500 * limits.MEGABYTE  # rounded up from the smallest peak in the `growth` benchmark
_MAX_REPEATED_CV_ROW_COUNT = 1200  # the largest table that counts as small for repeated cross-validation; a judgement
_SMALL_TABLE_REPEAT_COUNT = 3
# The next three are estimates, set so that the forecast exceeds each peak in the `growth` benchmark.
_RESULTS_PER_WORKER = 8  # two in the pool's window, a fold's totals and a copy to score, for each of two jobs
_ROWS_PER_MINORITY_ROW = 5  # a tree that isolates a rare class is as large as a full tree on this many times its rows
_PREDICTION_ARRAY_COUNT = 60  # held-out predictions of the models, the checks' refits, and the tables made from them


def get_cv_repeat_count(row_count: int) -> int:
    """Return how often to repeat cross-validation. On a small table, one run leaves most comparisons undecided."""
    return _SMALL_TABLE_REPEAT_COUNT if row_count <= _MAX_REPEATED_CV_ROW_COUNT else 1


def estimate_audit_bytes(matrix: Matrix, settings: Settings) -> int:
    """Return an upper estimate of the audit's peak memory, beyond the LIBRARY_BYTES that all audits share."""
    row_count, output_count = len(matrix.y), matrix.task.output_count
    full_tree_bytes = 2 * row_count * (150 + 32 * output_count)  # the grower's buffers, and the tree in its batch
    batch_result_bytes = _estimate_batch_result_bytes(matrix)
    feature_copy_bytes = 7 * matrix.x.nbytes  # the linear model and boosting make 64-bit copies
    presorted_bytes = 2 * matrix.x.nbytes
    worker_bytes = feature_copy_bytes + presorted_bytes + full_tree_bytes + _RESULTS_PER_WORKER * batch_result_bytes
    prediction_bytes = _PREDICTION_ARRAY_COUNT * row_count * output_count * 8
    fit_count = len(matrix.folds) + 1
    minority_row_count = row_count - int(np.unique(matrix.y, return_counts=True)[1].max())
    tree_row_count = min(row_count, _ROWS_PER_MINORITY_ROW * minority_row_count)
    tree_count = build_model_spec(settings.tree_model, settings, matrix.task).tree_count
    tree_bytes = fit_count * tree_count * tree_row_count * (24 + 8 * output_count)
    tree_cache_bytes = min(tree_bytes, limits.TREE_CACHE.value * limits.MEGABYTE)
    totals_bytes = len(TREE_MODELS) * fit_count * batch_result_bytes
    totals_cache_bytes = min(totals_bytes, limits.TOTALS_CACHE.value * limits.MEGABYTE)
    table_bytes = 4 * (matrix.x.nbytes + 8 * matrix.x.shape[1] ** 2)  # copies of x and of the association matrix
    all_worker_bytes = WORKER_COUNT.value * worker_bytes
    return int(table_bytes + prediction_bytes + tree_cache_bytes + totals_cache_bytes + all_worker_bytes)


def _estimate_batch_result_bytes(matrix: Matrix) -> int:
    """Return the size of the largest array that a batch of trees yields: its depth curve or its permutations."""
    (row_count, column_count), output_count = matrix.x.shape, matrix.task.output_count
    depth_value_count = (
        min(row_count, 2 * get_max_depth_curve_row_count(matrix)) * len(TRUNCATION_DEPTHS) * output_count
    )
    permuted_value_count = min(
        MAX_BUFFERED_VALUE_COUNT,
        row_count // len(matrix.folds) * column_count * PERMUTATION_REPEAT_COUNT * output_count,
    )
    return 8 * max(depth_value_count, permuted_value_count)


def validate_audit_size(matrix: Matrix, settings: Settings) -> None:
    """Raise InputError if the audit exceeds the feature limit, the memory limit or the available memory."""
    if matrix.x.shape[1] > MAX_FEATURE_COUNT:
        raise InputError(
            f"The table has {matrix.x.shape[1]:,} feature columns, and the models can use at most "
            f"{MAX_FEATURE_COUNT:,} columns. Exclude some (--exclude)."
        )
    required_bytes = estimate_audit_bytes(matrix, settings)
    message_prefix = f"This audit would need about {required_bytes / limits.MEGABYTE:,.0f} MB, which"
    limits.WORKING_MEMORY.validate_amount(required_bytes / limits.MEGABYTE, message_prefix)
    if required_bytes > psutil.virtual_memory().available:
        raise InputError(
            f"{message_prefix} is more than this machine has free. {limits.WORKING_MEMORY.remedy}.", "sample_rows"
        )
