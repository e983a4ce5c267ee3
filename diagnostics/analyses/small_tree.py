"""A shallow decision tree, as nodes with readable rules on the user's columns."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from diagnostics.analyses.conditions import Condition, format_shortest_bound
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.overfitting import choose_depth
from diagnostics.analyses.uncertainty import Estimate, estimate_cv_score
from diagnostics.data.calendar_parts import CalendarPart, build_part_labels, extract_part
from diagnostics.data.matrix import ALL_ROWS, Matrix
from diagnostics.errors import InputError
from diagnostics.metrics import Array
from diagnostics.trees.batches import map_tree_batches
from diagnostics.trees.flat import FlatTrees
from diagnostics.trees.grow import TreeBatch
from diagnostics.weighting import compute_weighted_mean

MAX_DEFAULT_TREE_DEPTH = 3  # the drawing of its 8 leaves fits a screen that is 720 pixels high
MAX_SMALL_TREE_DEPTH = 8

type _Rule = dict[tuple[str, CalendarPart | None], Condition]  # one condition for each column and calendar part


@dataclass(frozen=True)
class SmallTreeNode:
    parent_index: int | None
    depth: int
    branch_condition: Condition | None  # on the edge from the parent; None for the root
    rule: tuple[Condition, ...]  # the path from the root, merged into one condition per column
    row_count: int
    value: tuple[float, ...]  # the weighted mean target, or the weighted fraction of each class
    impurity_decrease: float  # of this node's split, weighted by its fraction of the rows
    is_leaf: bool


@dataclass(frozen=True)
class SmallTree:
    """A shallow decision tree fitted on all training rows, with the CV score at its depth."""

    metric: str
    classes: tuple[str, ...]
    depth: int
    recommended_depth: int
    score: Estimate
    nodes: tuple[SmallTreeNode, ...]  # depth first


def _get_fitted_trees(matrix: Matrix, batch: TreeBatch, trees: FlatTrees) -> FlatTrees:
    """Return `trees` unchanged. This is the identity callback for `map_tree_batches`."""
    return trees


def fit_small_tree(context: AnalysisContext, depth: int | None = None) -> SmallTree:
    """Fit a decision tree of `depth` on all training rows.

    The default is the recommended depth, capped at MAX_DEFAULT_TREE_DEPTH so that the tree stays readable.
    """
    if depth is not None and not 1 <= depth <= MAX_SMALL_TREE_DEPTH:
        raise InputError(f"depth must be from 1 to {MAX_SMALL_TREE_DEPTH}, not {depth}.")
    depth_scores = context.get_tree_model("tree").start_depth_curve().result()
    recommended_depth = choose_depth(context, "tree", depth_scores).recommended
    depth = depth or min(recommended_depth, MAX_DEFAULT_TREE_DEPTH)
    spec = replace(context.get_model_spec("tree"), max_depth=depth)
    tree = next(next(map_tree_batches(context.matrix, spec, [ALL_ROWS], _get_fitted_trees)))
    fold_scores = depth_scores.cv_scores[context.metric.name][:, min(depth, len(depth_scores.depths)) - 1]
    score = estimate_cv_score(fold_scores, context.metric, context.matrix.validation_train_ratio)
    return SmallTree(
        context.metric.name, context.dataset.classes, depth, recommended_depth, score, _build_nodes(context, tree)
    )


def _build_nodes(context: AnalysisContext, tree: FlatTrees) -> tuple[SmallTreeNode, ...]:
    """Convert `tree` to SmallTreeNodes in depth-first order, each with its rule and its training row statistics.

    The rows are routed as new rows would be, so that all rows with one label take the same branch.
    """
    nodes: list[SmallTreeNode] = []
    x, y = context.matrix.encode_rows(context.matrix.x, ALL_ROWS), context.matrix.y
    impurity_decreases = tree.compute_impurity_decreases() / tree.weighted_sample_counts[0]
    is_leaf = tree.is_leaf

    def append_subtree(
        node_id: int, parent_index: int | None, condition: Condition | None, rule: _Rule, row_mask: Array
    ) -> None:
        """Append node `node_id` of `tree` and its descendants to `nodes`. `rule` is the parent's."""
        node_id = _skip_one_sided_splits(tree, node_id, x[row_mask])
        if condition:
            key = condition.column, condition.calendar_part
            rule = rule | {key: rule[key].intersect_with(condition) if key in rule else condition}
        weights = context.matrix.get_weights(row_mask)
        if context.task.is_classification:
            class_totals = np.bincount(y[row_mask], weights, context.task.class_count)
            value = class_totals / class_totals.sum()
        else:
            value = np.array([compute_weighted_mean(y[row_mask], weights)])
        node_index = len(nodes)
        nodes.append(
            SmallTreeNode(
                parent_index=parent_index,
                depth=0 if parent_index is None else nodes[parent_index].depth + 1,
                branch_condition=condition,
                rule=tuple(rule.values()),
                row_count=int(row_mask.sum()),
                value=tuple(map(float, value)),
                impurity_decrease=float(impurity_decreases[node_id]),
                is_leaf=bool(is_leaf[node_id]),
            )
        )
        if is_leaf[node_id]:
            return
        node = tree.nodes[node_id]
        is_right = _route_rows(node, x)
        left, right = _build_split_conditions(context, int(node["feature"]), is_right, row_mask)
        append_subtree(int(node["left"]), node_index, left, rule, row_mask & ~is_right)
        append_subtree(int(node["right"]), node_index, right, rule, row_mask & is_right)

    append_subtree(0, None, None, {}, np.ones(len(y), bool))
    return tuple(nodes)


def _route_rows(node: np.void, x: Array) -> Array:
    """Return a mask of the rows of `x` that the split of `node` sends to the right child."""
    values = x[:, node["feature"]]
    return np.asarray(np.where(np.isnan(values), node["missing_right"], values > node["threshold"]))


def _skip_one_sided_splits(tree: FlatTrees, node_id: int, x: Array) -> int:
    """Return the first node from `node_id` down that is a leaf or divides the rows of `x`.

    A split can separate the cross-fitted encodings of a single label, and then sends all new rows one way.
    """
    node = tree.nodes[node_id]
    if node["left"] == node_id or len(sides := np.unique(_route_rows(node, x))) == 2:
        return node_id
    return _skip_one_sided_splits(tree, int(node["right" if sides[0] else "left"]), x)


def _build_split_conditions(
    context: AnalysisContext, feature_index: int, is_right: Array, row_mask: Array
) -> tuple[Condition, Condition]:
    """Translate a split on a model feature into (left, right) conditions on its input column.

    `is_right` is the side of every training row, and `row_mask` selects the rows that reach the split.
    """
    model_feature = context.matrix.features[feature_index]
    feature, part = context.dataset.features[model_feature.column_index], model_feature.calendar_part
    values = context.dataset.train[feature.name]
    is_missing = values.isna().to_numpy()
    base = Condition(feature.name, calendar_part=part)
    if feature.categories is not None or part == CalendarPart.WEEKDAY:
        labels = build_part_labels(part, values) if part else values
        left, right = (
            replace(base, levels=_list_levels(labels[row_mask & side], model_feature.is_target_encoded))
            for side in (~is_right, is_right)
        )
    elif not (is_right & ~is_missing).any():
        left, right = base, replace(base, levels=())
    else:
        values = pd.Series(extract_part(part, values), dtype=float) if part else values
        left_max, right_min = values[~is_right].max(), values[is_right].min()
        bound = str(left_max) if part else format_shortest_bound(left_max, right_min)
        base = replace(base, unit=context.dataset.get_column_unit(feature.name))
        left, right = replace(base, at_most=bound), replace(base, above=bound)
    missing_sides = is_right[row_mask & is_missing]
    left = replace(left, includes_missing=False in missing_sides)
    right = replace(right, includes_missing=True in missing_sides)
    return left, right


def _list_levels(labels: pd.Series, is_by_frequency: bool) -> tuple[str, ...]:
    """Return the labels that occur in `labels`, in category order or with the most frequent first."""
    row_counts = labels.value_counts(sort=is_by_frequency)
    return tuple(row_counts.index[row_counts > 0])
