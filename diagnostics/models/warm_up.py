"""Compiles the Numba kernels, or loads them from the disk cache, before the first audit needs them."""

import threading

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from diagnostics.data.matrix import ALL_ROWS, Matrix
from diagnostics.data.target_scale import TargetScale
from diagnostics.models.estimator.compiled_boosting import convert_to_compiled
from diagnostics.tasks import Regression
from diagnostics.trees.depth_traversal import find_leaves
from diagnostics.trees.grow import TreeBatch, grow_trees
from diagnostics.trees.jit import set_compile_callback
from diagnostics.trees.permutation_traversal import compute_permutation_deltas
from diagnostics.trees.spec import ModelSpec
from diagnostics.trees.tree_shap import sum_shap_values

_compilation_started, _warm_up_finished = threading.Event(), threading.Event()


def warm_up_kernels() -> None:
    """Compile or load every kernel, and record the progress for `is_compiling`."""
    set_compile_callback(_compilation_started.set)
    try:
        _call_each_kernel()
    finally:
        _warm_up_finished.set()


def is_compiling() -> bool:
    """Return whether the warm-up has started to compile a kernel and has not finished."""
    return _compilation_started.is_set() and not _warm_up_finished.is_set()


def _call_each_kernel() -> None:
    """Call each kernel on a tiny input to trigger its compilation, in the order in which an audit needs them."""
    x, y = np.arange(8, dtype=np.float32).reshape(4, 2), np.arange(4.0)
    spec = ModelSpec(
        is_ensemble=False, has_random_splits=False, tree_count=1, bootstrap=False, max_features="all", seed=0
    )
    trees = grow_trees(Matrix.from_array(Regression(), x, y, (), TargetScale()), TreeBatch(spec, ALL_ROWS, 0, 1))
    leaves = find_leaves(trees, x)
    compute_permutation_deltas(trees, x, leaves, np.zeros((4, 2), int), np.arange(2))
    sum_shap_values(trees, x)
    convert_to_compiled(HistGradientBoostingRegressor(max_iter=1)).fit(x, y)
