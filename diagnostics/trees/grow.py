"""Fitting a batch of trees, with the same seeds and bootstrap samples as scikit-learn's forests."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat

import numpy as np

from diagnostics.config.limits import MEGABYTE
from diagnostics.data.matrix import Matrix
from diagnostics.metrics import Array
from diagnostics.runtime.jobs import raise_if_cancelled
from diagnostics.runtime.memory import BoundedCache
from diagnostics.trees.flat import NODE_DTYPE, FlatTrees
from diagnostics.trees.grower.builder import TreeBuffers, TreeSamples, grow_nodes
from diagnostics.trees.grower.ranked_features import RankedFeatures, get_ranked_features
from diagnostics.trees.grower.state import ENTROPY, GINI, RAND_R_MAX, SQUARED_ERROR, GrowerState, TreeParams
from diagnostics.trees.spec import ModelSpec
from diagnostics.weighting import Weights

_VALUES_PER_CANCELLATION_CHECK = 20_000_000  # scanning this many feature values takes about 0.1 s
# Per row of a node, relative to the cost of partitioning one presorted feature. Set from the `grower` benchmark.
_PRESORT_SAVING_PER_SEARCH = 12
_PRESORT_FIXED_COST = 10
_MAX_TOTAL_WEIGHT = 2**26  # the squared class weights in the Gini impurity are then exact in float64
_MAX_CACHED_SEED_COUNT = 10_000
bootstrap_count_cache = BoundedCache(20 * MEGABYTE)
_thread_local = threading.local()


@dataclass(frozen=True)
class TreeBatch:
    """The trees with indices [start, stop) of one model on one fold. They do not depend on the model's tree count."""

    spec: ModelSpec
    fold_index: int
    start: int
    stop: int

    def generate_seeds(self) -> list[int]:
        """Return the random_state that scikit-learn would give to each tree of the batch."""
        if not self.spec.is_ensemble:
            return [self.spec.seed]
        seeds = _get_seeded_random_state(self.spec.seed).randint(RAND_R_MAX, size=self.stop)
        return list(seeds[self.start :].tolist())

    def iter_sample_counts(self, row_count: int, weights: Weights) -> Iterator[Array]:
        """For each tree, yield the integer weight of each row: how often it was drawn, or else its own weight."""
        if not self.spec.bootstrap:
            counts = np.ones(row_count, np.uint8) if weights is None else round_weights(weights)
            return repeat(counts, self.stop - self.start)
        sample_size = max(1, int((self.spec.max_samples or 1) * row_count))
        if weights is None:
            return (_draw_bootstrap_counts(seed, row_count, sample_size) for seed in self.generate_seeds())
        probabilities = weights / weights.sum()
        return (_draw_weighted_counts(seed, probabilities, sample_size) for seed in self.generate_seeds())


def round_weights(weights: Array) -> Array:
    """Return the integer weights that the tree builder takes: `weights` if they are such, or else rescaled ones."""
    is_exact = (weights % 1 == 0).all() and weights.sum() <= _MAX_TOTAL_WEIGHT
    scaled = weights if is_exact else (weights / weights.sum() * _MAX_TOTAL_WEIGHT).round().clip(1)
    return np.asarray(scaled, np.uint32)


def _draw_weighted_counts(seed: int, probabilities: Array, sample_size: int) -> Array:
    """Draw `sample_size` rows in proportion to their weights, as scikit-learn does, and count each row's draws."""
    sampled_rows = _get_seeded_random_state(seed).choice(len(probabilities), sample_size, p=probabilities)
    return np.bincount(sampled_rows, minlength=len(probabilities)).astype(np.uint32)


def _draw_bootstrap_counts(seed: int, row_count: int, sample_size: int) -> Array:
    """Draw `sample_size` rows with replacement, and return how many times each row was drawn.

    The result is cached, because all models and all folds of equal size draw the same samples.
    """
    cache_key = (seed, row_count, sample_size)
    counts: Array | None = bootstrap_count_cache.get(cache_key)
    if counts is None:
        sampled_rows = _get_seeded_random_state(seed).randint(0, row_count, sample_size)
        counts = np.bincount(sampled_rows, minlength=row_count).astype(np.uint8)
        bootstrap_count_cache.put(cache_key, counts)
    return counts


def grow_trees(matrix: Matrix, batch: TreeBatch) -> FlatTrees:
    """Fit the trees of `batch` on the training rows of its fold. Raise JobCancelledError if the job is cancelled."""
    matrix = matrix.encode_fold(batch.fold_index)
    start_time = time.thread_time()
    features, params = get_ranked_features(matrix), _build_tree_params(matrix, batch.spec)
    samples = _draw_tree_samples(matrix, batch)
    state = GrowerState.create_empty(
        y=matrix.scale.transform(matrix.y).astype(float),
        row_count=len(samples.row_indices),
        level_counts=features.level_counts,
        class_count=samples.class_weights.shape[1],
        presorted_features=_select_presorted_features(features, params, samples.row_indices),
    )
    buffers = _allocate_tree_buffers(samples, matrix.task.output_count)
    raise_if_cancelled()
    while not grow_nodes(features, params, samples, state, buffers, _VALUES_PER_CANCELLATION_CHECK):
        raise_if_cancelled()
    node_count = int(state.progress[0]["node_count"])
    for array in (buffers.nodes, buffers.values, buffers.weighted_sample_counts, buffers.impurities):
        array.resize((node_count, *array.shape[1:]), refcheck=False)  # safe in place: no view of the array exists
    return FlatTrees(
        nodes=buffers.nodes,
        root_indices=buffers.root_indices,
        values=matrix.scale.inverse_transform(buffers.values),
        weighted_sample_counts=buffers.weighted_sample_counts,
        impurities=buffers.impurities * matrix.scale.factor**2,
        max_depths=buffers.max_depths,
        fit_seconds=time.thread_time() - start_time,
    )


def _draw_tree_samples(matrix: Matrix, batch: TreeBatch) -> TreeSamples:
    """Return the training rows of the batch's fold, with each tree's bootstrap counts, class weights and seed."""
    row_indices, class_count = matrix.get_train_indices(batch.fold_index), max(1, matrix.task.class_count)
    labels = matrix.y[row_indices] if matrix.task.is_classification else np.zeros(len(row_indices), int)
    counts = np.array(list(batch.iter_sample_counts(len(row_indices), matrix.get_weights(row_indices))))
    class_weights = np.ones((len(counts), class_count))
    if batch.spec.is_class_balanced:
        class_weights[:] = [_compute_balanced_class_weights(np.bincount(labels, row, class_count)) for row in counts]
    class_order = np.argsort(labels.astype(np.min_scalar_type(class_count)), kind="stable")  # a radix sort
    return TreeSamples(
        row_indices=row_indices[class_order].astype(np.uint32),
        labels=labels[class_order].astype(np.uint32),
        bootstrap_counts=counts.take(class_order, axis=1).astype(np.uint32),
        class_weights=class_weights,
        seeds=np.array([_draw_splitter_seed(seed) for seed in batch.generate_seeds()]),
    )


@lru_cache(maxsize=_MAX_CACHED_SEED_COUNT)
def _draw_splitter_seed(tree_seed: int) -> int:
    """Return the seed that a scikit-learn tree with random_state=`tree_seed` gives to its splitter."""
    return int(_get_seeded_random_state(tree_seed).randint(0, RAND_R_MAX))


def _allocate_tree_buffers(samples: TreeSamples, output_count: int) -> TreeBuffers:
    """Return buffers for trees with one leaf per in-bag row. The part that stays unused takes no physical memory."""
    capacity, tree_count = 2 * np.count_nonzero(samples.bootstrap_counts), len(samples.seeds)
    return TreeBuffers(
        nodes=np.empty(capacity, NODE_DTYPE),
        values=np.empty((capacity, output_count)),
        weighted_sample_counts=np.empty(capacity),
        impurities=np.empty(capacity),
        root_indices=np.empty(tree_count, int),
        max_depths=np.empty(tree_count, int),
    )


def _select_presorted_features(features: RankedFeatures, params: TreeParams, row_indices: Array) -> Array:
    """Return the continuous features, or none if too few of them are tried at a split to repay keeping them sorted.

    Presorting gives each row one entry, so it is also ruled out if `row_indices` is a resample that repeats rows.
    """
    continuous_count = len(features.continuous_features)
    search_count = 0 if params.has_random_splits else params.max_features * continuous_count / len(features.values)
    is_faster = search_count * _PRESORT_SAVING_PER_SEARCH > continuous_count + _PRESORT_FIXED_COST
    can_presort = is_faster and np.bincount(row_indices).max() == 1
    return features.continuous_features if can_presort else features.continuous_features[:0]


def _build_tree_params(matrix: Matrix, spec: ModelSpec) -> TreeParams:
    """Resolve the hyperparameters in `spec` to the integers that the tree builder takes."""
    criterion = {"gini": GINI, "entropy": ENTROPY}[spec.criterion] if matrix.task.is_classification else SQUARED_ERROR
    max_features = spec.resolve_max_features(matrix)
    max_depth = spec.max_depth or len(matrix.y)
    return TreeParams(criterion, spec.has_random_splits, max_features, spec.min_samples_leaf, max_depth)


def _get_seeded_random_state(seed: int) -> np.random.RandomState:
    """Return this thread's RandomState, reseeded with `seed`. It is valid until the thread's next call.

    The instance is reused because constructing one costs as much as fitting a small tree.
    """
    if not hasattr(_thread_local, "random_state"):
        _thread_local.random_state = np.random.RandomState()
    random_state: np.random.RandomState = _thread_local.random_state
    random_state.seed(seed)
    return random_state


def _compute_balanced_class_weights(class_counts: Array) -> Array:
    """Return weights inversely proportional to a bootstrap sample's `class_counts`, as "balanced_subsample" does.

    scikit-learn's "balanced" weights the bootstrap sampling instead, so that rows of rare classes get no OOB votes.
    """
    return np.asarray(class_counts.sum() / (np.count_nonzero(class_counts) * np.maximum(class_counts, 1)))
