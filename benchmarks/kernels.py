"""The speedup of each traversal kernel over the library call that it replaces, on the same forest and rows."""

import numpy as np
import shap
import shapiq
from sklearn.inspection import permutation_importance

from benchmarks.measure import measure_min_seconds, measure_seconds, print_table
from benchmarks.sklearn_baseline import get_scoring_name, make_sklearn_models, run_tree_depth_curve
from benchmarks.tables import build_training_matrix, generate_speed_tables
from diagnostics.config.settings import Settings
from diagnostics.models.tree_models import build_default_spec
from diagnostics.trees import depth_traversal
from diagnostics.trees.evaluation import cross_validate_with_curves
from diagnostics.trees.importance import PERMUTATION_REPEAT_COUNT, PermutationPlan
from diagnostics.trees.permutation_traversal import compute_permutation_deltas
from diagnostics.trees.tree_shap import sum_shap_values
from tests.trees.oracle import flatten_sklearn_trees

TREE_COUNT = 50  # every cost here is proportional to the number of trees
SHAP_ROW_COUNT = 200
SHAPIQ_ROW_COUNT = 2  # shapiq explains one row per call, so its time is extrapolated


def measure_shap_speedups(forest, task, x):
    """Return the TreeSHAP kernel's speedup over shap and over shapiq. Converting the trees is not timed."""
    trees, explainer = flatten_sklearn_trees(forest.estimators_, task.class_count), shap.TreeExplainer(forest)
    kernel_seconds = measure_min_seconds(lambda: sum_shap_values(trees, x))
    shapiq_explainer = shapiq.TreeExplainer(forest, max_order=1, min_order=1, index="SV")
    shapiq_row_seconds = (
        sum(measure_seconds(shapiq_explainer.explain, row) for row in x[:SHAPIQ_ROW_COUNT].astype(float))
        / SHAPIQ_ROW_COUNT
    )
    return {
        "SHAP, × shap": measure_seconds(explainer.shap_values, x, check_additivity=False) / kernel_seconds,
        "SHAP, × shapiq": shapiq_row_seconds
        * len(x)
        * task.output_count
        / kernel_seconds,  # shapiq explains one class per call
    }


def measure_permutation_speedup(forest, task, x, y):
    """Return the time of scikit-learn's permutation_importance, divided by that of the permutation kernel."""
    trees = flatten_sklearn_trees(forest.estimators_, task.class_count)

    def score_permutations():
        leaf_indices = depth_traversal.find_leaves(trees, x)
        permutations = PermutationPlan(0, (), 0).draw_permutations(len(x), 0)
        deltas = compute_permutation_deltas(trees, x, leaf_indices, permutations, np.arange(x.shape[1]))
        permuted_sums = np.ascontiguousarray(deltas.transpose(1, 2, 0, 3)) + trees.values[leaf_indices].sum(axis=0)
        task.compute_scores(y, permuted_sums / len(trees))

    sklearn_seconds = measure_seconds(
        permutation_importance, forest, x, y, scoring=get_scoring_name(task), n_repeats=PERMUTATION_REPEAT_COUNT
    )
    return sklearn_seconds / measure_min_seconds(score_permutations)


def measure_depth_curve_speedup(matrix, spec):
    """Return the time of validation_curve over max_depth, divided by that of truncating one tree per fold."""
    sklearn_seconds = measure_min_seconds(lambda: run_tree_depth_curve(matrix), 2)
    return sklearn_seconds / measure_min_seconds(lambda: cross_validate_with_curves(matrix, spec))


def measure_table(name, frame):
    """Return a table row with the SHAP, permutation and depth-curve speedups on `frame`."""
    matrix = build_training_matrix(frame)
    task, (train_rows, validation_rows) = matrix.task, matrix.folds[0]
    forest = (
        make_sklearn_models(task, TREE_COUNT)["forest"]
        .fit(matrix.x[train_rows], matrix.y[train_rows])
        .set_params(n_jobs=1)
    )
    tree_spec = build_default_spec("tree", Settings("y"), task)
    validation_x, validation_y = matrix.x[validation_rows], matrix.y[validation_rows]
    return {
        "table": name,
        **measure_shap_speedups(forest, task, matrix.x[np.concatenate([validation_rows, train_rows])[:SHAP_ROW_COUNT]]),
        "permutation, × scikit-learn": measure_permutation_speedup(forest, task, validation_x, validation_y),
        "tree depth curve, × validation_curve": measure_depth_curve_speedup(matrix, tree_spec),
    }


def main():
    print_table(measure_table(name, frame) for name, frame in generate_speed_tables())
