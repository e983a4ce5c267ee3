"""SHAP values and split gains of HistGradientBoosting, whose categorical splits shap does not follow.

scikit-learn has no public access to these trees. The caller checks that the values add up to the predictions.
"""

from typing import Any

import numpy as np

from diagnostics.metrics import Array
from diagnostics.runtime.jobs import raise_if_cancelled
from diagnostics.trees.flat import NODE_DTYPE, FlatTrees
from diagnostics.trees.tree_shap import compute_base_value, sum_shap_values


def compute_gains(booster: Any) -> Array:
    """Return the total gain of the splits on each feature."""
    nodes = np.concatenate([tree.nodes for iteration in booster._predictors for tree in iteration])
    splits = nodes[nodes["is_leaf"] == 0]
    return np.bincount(_get_input_indices(booster)[splits["feature_idx"]], splits["gain"], booster.n_features_in_)


def compute_shap(booster: Any, design: Any) -> tuple[Array, Array]:
    """Return the SHAP values (rows, features, raw outputs) and the base value (raw outputs)."""
    x, input_indices = np.asarray(booster._preprocess_X(design, reset=False), float), _get_input_indices(booster)
    shap_values = np.zeros((len(x), booster.n_features_in_, booster.n_trees_per_iteration_))
    base_values = np.ravel(booster._baseline_prediction).astype(float)
    for iteration in booster._predictors:
        raise_if_cancelled()
        for output_index, tree in enumerate(iteration):
            flat_tree, feature_indices = _flatten_tree(tree.nodes), input_indices[tree.nodes["feature_idx"]]
            tree_values = sum_shap_values(flat_tree, _evaluate_splits(tree, x), feature_indices)
            shap_values[:, : tree_values.shape[1], output_index] += tree_values[..., 0]
            base_values[output_index] += compute_base_value(flat_tree)[0]
    return shap_values, base_values


def _get_input_indices(booster: Any) -> Array:
    """Return the input index of each internal feature. The booster moves its categorical features to the front."""
    if booster.is_categorical_ is None:
        return np.arange(booster.n_features_in_)
    return np.argsort(~booster.is_categorical_, kind="stable")


def _flatten_tree(nodes: Array) -> FlatTrees:
    """Convert one tree's depth-first `nodes` to FlatTrees, where node i splits on column i of `_evaluate_splits`."""
    indices, is_leaf = np.arange(len(nodes)), nodes["is_leaf"] == 1
    flat_nodes = np.zeros(len(nodes), NODE_DTYPE)
    flat_nodes["left"], flat_nodes["right"] = (np.where(is_leaf, indices, nodes[side]) for side in ("left", "right"))
    flat_nodes["feature"], flat_nodes["threshold"] = indices, 0.5
    node_values, covers = nodes["value"][:, None].copy(), nodes["count"].astype(float)
    depths = np.array([int(nodes["depth"].max())])
    return FlatTrees(flat_nodes, np.zeros(1, int), node_values, covers, np.zeros(len(nodes)), depths)


def _evaluate_splits(tree: Any, x: Array) -> Array:
    """Return (rows, nodes): 1 where the row would go right at that node. An unseen category is NaN in `x`."""
    nodes = tree.nodes
    feature_values = x[:, nodes["feature_idx"]]
    goes_right = feature_values > nodes["num_threshold"]
    for index in np.flatnonzero(nodes["is_categorical"]):
        left_categories = tree.raw_left_cat_bitsets[nodes["bitset_idx"][index]]  # 32 categories in each word
        codes = np.nan_to_num(feature_values[:, index]).astype(int)
        goes_right[:, index] = (left_categories[codes // 32] >> (codes % 32)) & 1 == 0
    return np.asarray(np.where(np.isnan(feature_values), nodes["missing_go_to_left"] == 0, goes_right), np.float32)
