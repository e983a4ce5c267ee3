"""The audited built-in model, fitted on all training rows, as a scikit-learn object without any class of ours."""

from functools import partial
from typing import Any

import numpy as np

from diagnostics.data.matrix import ALL_ROWS, Matrix
from diagnostics.metrics import Array
from diagnostics.models.estimator.compiled_boosting import convert_to_sklearn
from diagnostics.models.estimator.refitted import RefittedModel
from diagnostics.models.model import Model
from diagnostics.models.tree_models import TreeModel
from diagnostics.trees.batches import map_tree_batches
from diagnostics.trees.flat import FlatTrees
from diagnostics.trees.grow import TreeBatch, grow_trees

# scikit-learn's codes for a leaf's children, for its feature and threshold, and for `split_kind` (since 1.10).
_TREE_LEAF, _TREE_UNDEFINED = -1, -2
_SPLIT_LEAF, _SPLIT_NUMERIC = -1, 0


def build_fitted_estimator(model: Model) -> Any:
    """Return the fitted estimator that takes the model features after any target encoding. Requires BUILT_IN."""
    if isinstance(model, TreeModel):
        return _convert_tree_model(model)
    assert isinstance(model, RefittedModel)
    estimator = model.get_clone(ALL_ROWS).estimator
    return convert_to_sklearn(estimator[-1] if model.target_encoding else estimator)


def _convert_tree_model(model: TreeModel) -> Any:
    """Return a scikit-learn tree or forest that holds the audited trees.

    A refit in scikit-learn would be slow, and with class weights it would break ties between splits differently.
    """
    estimator = _fit_placeholder_estimator(model)
    members = estimator.estimators_ if model.spec.is_ensemble else [estimator]
    convert_batch = partial(_convert_batch, members[0].tree_.__reduce__())
    batches = next(map_tree_batches(model.matrix, model.spec, [ALL_ROWS], convert_batch, model.cache_trees))
    for member, tree in zip(members, (tree for batch in batches for tree in batch), strict=True):
        member.tree_ = tree
    return estimator


def _fit_placeholder_estimator(model: TreeModel) -> Any:
    """Fit the scikit-learn equivalent on a few constant rows, which sets every attribute except for the trees."""
    estimator, matrix = model.build_sklearn_estimator(), model.matrix
    y = np.arange(max(2, matrix.task.class_count)).repeat(2)
    # Sampling and weighting so few rows would only cause warnings.
    deferred = {
        name: value for name, value in estimator.get_params().items() if name in ("max_samples", "class_weight")
    }
    estimator.set_params(**dict.fromkeys(deferred)).fit(np.zeros((len(y), len(matrix.features))), y)
    if model.spec.is_ensemble:  # `estimators_samples_` draws the bootstrap samples again from these sizes
        estimator._n_samples = len(matrix.y)
        if model.spec.bootstrap:
            estimator._n_samples_bootstrap = max(1, int((model.spec.max_samples or 1) * len(matrix.y)))
    return estimator.set_params(**deferred)


def _convert_batch(template: tuple[Any, ...], matrix: Matrix, batch: TreeBatch, trees: FlatTrees) -> list[Any]:
    """Convert `trees` to scikit-learn Tree objects. `template` is the `__reduce__()` of one with the same shape."""
    if not len(trees.impurities):  # the cache drops them, and `feature_importances_` needs them
        trees = grow_trees(matrix, batch)
    tree_type, arguments, state = template
    values = np.hstack([1 - trees.values, trees.values]) if matrix.task.class_count == 2 else trees.values
    stops = [*trees.root_indices[1:], len(trees.nodes)]
    sample_counts = batch.iter_sample_counts(len(matrix.y), matrix.weights)
    converted = []
    for start, stop, depth, counts in zip(trees.root_indices, stops, trees.max_depths, sample_counts, strict=True):
        nodes = _convert_nodes(trees, start, stop, state["nodes"].dtype)
        tree = tree_type(*arguments)
        tree.__setstate__(
            state | {"max_depth": depth, "node_count": len(nodes), "nodes": nodes, "values": values[start:stop, None]}
        )
        # Our trees keep only weighted counts.
        tree.n_node_samples[:] = np.bincount(tree.decision_path(matrix.x[counts > 0]).indices, minlength=len(nodes))
        converted.append(tree)
    return converted


def _convert_nodes(trees: FlatTrees, start: int, stop: int, dtype: np.dtype[Any]) -> Array:
    """Return the nodes [start, stop) of `trees`, which form one tree, in scikit-learn's node `dtype`."""
    source, nodes = trees.nodes[start:stop], np.zeros(stop - start, dtype)
    is_leaf = source["left"] == np.arange(start, stop)
    nodes["left_child"] = np.where(is_leaf, _TREE_LEAF, source["left"].astype(int) - start)
    nodes["right_child"] = np.where(is_leaf, _TREE_LEAF, source["right"].astype(int) - start)
    nodes["feature"] = np.where(is_leaf, _TREE_UNDEFINED, source["feature"].astype(int))
    nodes["threshold"] = np.where(is_leaf, _TREE_UNDEFINED, source["threshold"])
    nodes["missing_go_to_left"] = ~is_leaf & ~source["missing_right"]
    nodes["impurity"] = trees.impurities[start:stop]
    nodes["weighted_n_node_samples"] = trees.weighted_sample_counts[start:stop]
    if "split_kind" in (dtype.names or ()):
        nodes["split_kind"] = np.where(is_leaf, _SPLIT_LEAF, _SPLIT_NUMERIC)
    return nodes
