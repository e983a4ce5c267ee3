"""Batched tree fitting on the worker pool. Each work item fits a few trees, evaluates them and discards them."""

import copy
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby, pairwise
from typing import Any, Protocol

import numpy as np

from diagnostics.config import limits
from diagnostics.data.matrix import Matrix
from diagnostics.runtime.memory import BoundedCache
from diagnostics.runtime.pool import map_on_pool
from diagnostics.trees.flat import FlatTrees
from diagnostics.trees.grow import TreeBatch, grow_trees
from diagnostics.trees.spec import ModelSpec

# Takes the matrix as it is encoded for the batch's fold.
type BatchFunction[R] = Callable[[Matrix, TreeBatch, FlatTrees], R]

_TARGET_BATCH_SECONDS = 0.3  # a judgement: short enough for the pool to switch between jobs promptly
_MAX_BATCH_PREDICTION_COUNT = 8_000_000  # trees * rows * outputs, or 64 MB of float64; a judgement
# Batches end at round tree counts, so that a larger ensemble starts with exactly the batches of a smaller one.
_BATCH_SIZES = (1, 2, 5, 10, 25, 50)
_EXTRA_BATCH_BOUNDARIES = (20, 30, 40)

_tree_cache = BoundedCache(limits.TREE_CACHE.value * limits.MEGABYTE)
_accumulator_cache = BoundedCache(limits.TOTALS_CACHE.value * limits.MEGABYTE)


class Accumulator(Protocol):
    """Running totals over the first `tree_count` trees of one fold."""

    tree_count: int

    def add_batch(self, batch_result: Any, matrix: Matrix, fold_index: int, final_tree_count: int, /) -> None:
        """Add the batch function's result for the next batch of trees to the totals."""

    def can_warm_start(self, final_tree_count: int) -> bool:
        """Return whether these totals can be extended to an ensemble of `final_tree_count` trees."""


def map_tree_batches[R](
    matrix: Matrix,
    spec: ModelSpec,
    fold_indices: list[int],
    batch_function: BatchFunction[R],
    cache_trees: bool = False,
) -> Iterator[Iterator[R]]:
    """Fit `spec` on each fold, and yield per fold an iterator over the results of `batch_function`, in batch order.

    The trees are discarded afterwards, unless `cache_trees` stores them in a bounded cache.
    """
    return _map_remaining_batches(matrix, spec, dict.fromkeys(fold_indices, 0), batch_function, cache_trees)


def accumulate_tree_batches[T: Accumulator](
    matrix: Matrix,
    spec: ModelSpec,
    fold_indices: list[int],
    batch_function: BatchFunction[Any],
    create_accumulator: Callable[[Matrix, int], T],
    extra_cache_key: Hashable = None,
    cache_trees: bool = False,
) -> Iterator[T]:
    """Fit `spec` on each fold, and yield per fold an accumulator of the results of `batch_function`.

    If the accumulator of a smaller ensemble is cached, only the additional trees are fitted. The caller must not mutate
    an accumulator, because it can be in that cache. `extra_cache_key` identifies any other input of `batch_function`.
    """
    normalized_spec = _normalize_spec(matrix, spec)
    cache_keys = {
        fold_index: (matrix.digest, normalized_spec, fold_index, create_accumulator, extra_cache_key)
        for fold_index in fold_indices
    }
    warm_starts = {
        fold_index: cached
        for fold_index, cache_key in cache_keys.items()
        if (cached := _accumulator_cache.get(cache_key))
        and cached.tree_count < spec.tree_count
        and cached.can_warm_start(spec.tree_count)
    }
    first_tree_by_fold = {index: warm_starts[index].tree_count if index in warm_starts else 0 for index in fold_indices}
    is_extendable = spec.is_ensemble and spec.tree_count in _list_batch_boundaries(matrix, spec)
    results_by_fold = _map_remaining_batches(matrix, spec, first_tree_by_fold, batch_function, cache_trees)
    for fold_index, batch_results in zip(fold_indices, results_by_fold, strict=True):
        if fold_index in warm_starts:
            accumulator = copy.deepcopy(warm_starts.pop(fold_index))
        else:
            accumulator = create_accumulator(matrix, fold_index)
        for batch_result in batch_results:
            accumulator.add_batch(batch_result, matrix, fold_index, spec.tree_count)
        if is_extendable:
            _accumulator_cache.put(cache_keys[fold_index], accumulator)
        yield accumulator


def _normalize_spec(matrix: Matrix, spec: ModelSpec) -> ModelSpec:
    """Return `spec` with an integer max_features and tree_count=0, so that ensembles of any size share cache keys."""
    return replace(spec.with_resolved_max_features(matrix), tree_count=0)


def _list_batch_boundaries(matrix: Matrix, spec: ModelSpec) -> list[int]:
    """Return the tree counts, up to `spec.tree_count`, at which a batch ends in this and in any larger ensemble."""
    max_size_by_time = _TARGET_BATCH_SECONDS / spec.estimate_seconds_per_tree(matrix)
    max_size_by_memory = _MAX_BATCH_PREDICTION_COUNT / (len(matrix.y) * matrix.task.output_count)
    max_size = max(1, min(max_size_by_time, max_size_by_memory))
    batch_size = max(size for size in _BATCH_SIZES if size <= max_size)
    extra_boundaries = [boundary for boundary in _EXTRA_BATCH_BOUNDARIES if boundary <= spec.tree_count]
    return sorted({*range(batch_size, spec.tree_count + 1, batch_size), *extra_boundaries})


def _map_remaining_batches[R](
    matrix: Matrix,
    spec: ModelSpec,
    first_tree_by_fold: dict[int, int],
    batch_function: BatchFunction[R],
    cache_trees: bool,
) -> Iterator[Iterator[R]]:
    """Fit each fold's trees from index `first_tree_by_fold[fold]` on, and yield per fold the results of its batches."""
    boundaries = sorted({0, *_list_batch_boundaries(matrix, spec), spec.tree_count})
    normalized_spec = _normalize_spec(matrix, spec)
    batches = [
        TreeBatch(normalized_spec, fold_index, start, stop)
        for fold_index, first_tree in first_tree_by_fold.items()
        for start, stop in pairwise(boundaries)
        if start >= first_tree
    ]
    tree_count = sum(batch.stop - batch.start for batch in batches)
    estimated_seconds = spec.estimate_seconds_per_tree(matrix) * tree_count
    process_batch = partial(_fit_and_evaluate_batch, batch_function, cache_trees)
    results = map_on_pool(process_batch, matrix, batches, estimated_seconds)
    for _, fold_pairs in groupby(zip(batches, results, strict=True), lambda pair: pair[0].fold_index):
        yield (result for _, result in fold_pairs)


def _fit_and_evaluate_batch[R](
    batch_function: BatchFunction[R], cache_trees: bool, matrix: Matrix, batch: TreeBatch
) -> R:
    """Fit the trees of `batch`, or take them from the cache, and return the result of `batch_function` on them."""
    cache_key = (matrix.digest, batch)
    trees = _tree_cache.get(cache_key)
    if trees is None:
        trees = grow_trees(matrix, batch)
        if cache_trees:
            _tree_cache.put(cache_key, _copy_trees_for_cache(trees, batch))
    return batch_function(matrix.encode_fold(batch.fold_index), batch, trees)


def _copy_trees_for_cache(trees: FlatTrees, batch: TreeBatch) -> FlatTrees:
    """Return a deep copy of `trees`, without the impurities if they belong to an ensemble.

    Caching the original arrays would fragment the heap. Impurities are a fifth of the bytes, and are needed again only
    to prune or plot a single tree.
    """
    return copy.deepcopy(replace(trees, impurities=np.empty(0)) if batch.spec.is_ensemble else trees)
