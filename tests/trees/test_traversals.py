"""The traversal kernels against scikit-learn and shap, on forests with missing values, ties and class weights."""

import numpy as np
import pytest
import shap
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from diagnostics.trees import depth_traversal
from diagnostics.trees.permutation_traversal import compute_permutation_deltas
from diagnostics.trees.pruning import iter_pruned_predictions
from diagnostics.trees.tree_shap import sum_shap_values
from tests.trees.oracle import flatten_sklearn_trees

FORESTS = {
    "two classes": (2, RandomForestClassifier(6)),
    "weighted": (2, RandomForestClassifier(6, class_weight="balanced_subsample", min_samples_leaf=3)),
    "four classes": (4, ExtraTreesClassifier(6, class_weight="balanced")),
    "regression": (0, RandomForestRegressor(6, max_features=2)),
    "extra regression": (0, ExtraTreesRegressor(6, max_depth=7)),
    "no splits": (2, RandomForestClassifier(2, min_samples_leaf=500)),
}


def predict_outputs(model, class_count, x):
    """Return the predictions of a scikit-learn `model` with shape (rows, outputs). Two classes have one output."""
    return model.predict_proba(x)[:, 1 if class_count == 2 else 0 :] if class_count else model.predict(x)[:, None]


@pytest.fixture(params=[(name, seed) for name in FORESTS for seed in range(2)], ids=str, scope="module")
def forest_case(request):
    """Return a fitted scikit-learn forest, its class count (0 for regression), its FlatTrees, and unseen rows."""
    name, seed = request.param
    rng, (class_count, forest) = np.random.default_rng(seed), FORESTS[name]
    x = rng.normal(size=(570, 6)).astype(np.float32)
    x[:, 1:3] = x[:, 1:3].round()
    y = x[:, 0] + x[:, 1] * x[:, 3] + rng.normal(size=570)
    x[:, :2][rng.random((570, 2)) < 0.15] = np.nan
    x[300:, 5][rng.random(270) < 0.2] = np.nan  # missing only in new rows
    y = np.digitize(y, [0.8] if class_count == 2 else [-1, 0, 1.5]) if class_count else y
    forest = clone(forest).set_params(random_state=seed).fit(x[:300], y[:300])
    return forest, class_count, flatten_sklearn_trees(forest.estimators_, class_count), x[300:]


def test_predictions_match_sklearn(forest_case):
    forest, class_count, trees, x = forest_case
    np.testing.assert_allclose(
        depth_traversal.predict_per_tree(trees, x).mean(axis=0), predict_outputs(forest, class_count, x), atol=1e-12
    )


def test_shap_values_match_shap_library_and_are_additive(forest_case):
    forest, class_count, trees, x = forest_case
    actual = sum_shap_values(trees, x) / len(trees)
    expected = shap.TreeExplainer(forest).shap_values(x, check_additivity=False).reshape(*x.shape, -1)
    np.testing.assert_allclose(actual, expected[..., -actual.shape[2] :], rtol=0, atol=1e-9)
    base_value = trees.values[trees.root_indices].mean(axis=0)
    np.testing.assert_allclose(
        base_value + actual.sum(axis=1), predict_outputs(forest, class_count, x), rtol=0, atol=1e-9
    )


def test_shap_values_are_additive_beyond_depth_100():
    rng = np.random.default_rng(0)
    categories = rng.integers(0, 220, 1500)
    x, y = np.eye(220, dtype=np.float32)[categories], rng.integers(0, 2, 220)[categories]
    forest = RandomForestClassifier(3, random_state=0).fit(x, y)
    trees = flatten_sklearn_trees(forest.estimators_, 2)
    explained_x = np.vstack([x[:15], rng.integers(0, 2, (5, 220)).astype(np.float32)])
    assert trees.max_depths.max() > 100
    expected_sums = forest.predict_proba(explained_x)[:, 1] - trees.values[trees.root_indices].mean()
    np.testing.assert_allclose(
        sum_shap_values(trees, explained_x).sum(axis=(1, 2)) / 3, expected_sums, rtol=0, atol=1e-9
    )


@pytest.mark.parametrize("feature_groups", [np.arange(6), np.array([0, 1, -1, 0, -1, 1])])
def test_permutation_deltas_match_predictions_on_permuted_rows(forest_case, feature_groups):
    forest, class_count, trees, x = forest_case
    permutations = np.column_stack([np.random.default_rng(repeat).permutation(len(x)) for repeat in range(3)])
    leaf_indices = depth_traversal.find_leaves(trees, x)
    deltas = compute_permutation_deltas(trees, x, leaf_indices, permutations, feature_groups) / len(trees)
    unpermuted = predict_outputs(forest, class_count, x)
    for group, repeat in np.ndindex(deltas.shape[1:3]):
        permuted_x = np.where(feature_groups == group, x[permutations[:, repeat]], x)
        actual = unpermuted + deltas[:, group, repeat]
        np.testing.assert_allclose(actual, predict_outputs(forest, class_count, permuted_x), atol=1e-12)


def test_truncated_tree_matches_refit_with_max_depth_when_no_splits_tie():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 4)).astype(np.float32)
    y = x[:, 0] * x[:, 1] + rng.normal(size=900)

    def fit_tree(depth):
        return DecisionTreeRegressor(max_depth=depth, min_samples_leaf=15, random_state=0).fit(x[:600], y[:600])

    full_tree = fit_tree(None)
    _, sums_by_depth = depth_traversal.sum_predictions_by_depth(flatten_sklearn_trees([full_tree]), x[600:])
    truncated_predictions = sums_by_depth.swapaxes(0, 1)
    assert len(truncated_predictions) == full_tree.get_depth()
    for depth_index, depth in enumerate(depth_traversal.TRUNCATION_DEPTHS[: len(truncated_predictions)]):
        np.testing.assert_allclose(truncated_predictions[depth_index, :, 0], fit_tree(depth).predict(x[600:]))


@pytest.mark.parametrize(("class_count", "estimator_type"), [(0, DecisionTreeRegressor), (2, DecisionTreeClassifier)])
def test_pruned_tree_matches_refit_with_ccp_alpha(class_count, estimator_type):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 3)).astype(np.float32)
    y = x[:, 0] + rng.normal(size=400)
    y, alphas = y > 0 if class_count else y, np.array([0.0, 0.0013, 0.0047, 0.021, 5.0])
    pruned = iter_pruned_predictions(
        flatten_sklearn_trees([estimator_type(random_state=0).fit(x, y)], class_count), alphas, x
    )
    for alpha, (leaf_count, predictions) in zip(alphas, pruned, strict=True):
        refit = estimator_type(ccp_alpha=alpha, random_state=0).fit(x, y)
        assert leaf_count == refit.get_n_leaves()
        np.testing.assert_allclose(predictions, predict_outputs(refit, class_count, x))
