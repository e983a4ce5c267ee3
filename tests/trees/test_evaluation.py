"""Cross-validation, OOB scores and importance of the batched tree models, against scikit-learn's estimators."""

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict, cross_val_score, validation_curve
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import diagnostics
from diagnostics.runtime.memory import BoundedCache
from diagnostics.trees import batches
from diagnostics.trees.evaluation import cross_validate_trees, cross_validate_with_curves
from diagnostics.trees.importance import append_probes
from tests.helpers import get_model_score, make_audit, make_signal_frame


def make_sklearn_equivalent(model, is_classification, tree_count=60, **options):
    """Return the unfitted scikit-learn estimator that is equivalent to the built-in model named `model`."""
    suffix = "Classifier" if is_classification else "Regressor"
    if model == "tree":
        return (DecisionTreeClassifier if is_classification else DecisionTreeRegressor)(random_state=0, **options)
    defaults_by_model = {
        "bagging": {"max_features": None},
        "forest": {} if is_classification else {"max_features": 1 / 3},
    }
    defaults = defaults_by_model.get(model, {})
    family = "ExtraTrees" if model == "extra-trees" else "RandomForest"
    return getattr(ensemble, family + suffix)(tree_count, random_state=0, **defaults | options)


def predict_out_of_fold(model, matrix):
    """Return scikit-learn's out-of-fold predictions on the folds of `matrix`, with shape (rows, outputs)."""
    method = "predict_proba" if matrix.task.is_classification else "predict"
    predictions = cross_val_predict(model, matrix.x, matrix.y, cv=matrix.folds, method=method)
    return predictions.reshape(len(matrix.y), -1)[:, -matrix.task.output_count :]


@pytest.mark.parametrize("model", ["tree", "bagging", "forest", "extra-trees"])
def test_out_of_fold_predictions_match_sklearn(task_table, model):
    frame = task_table.copy()
    frame.iloc[::9, 2] = np.nan
    context = make_audit(frame, trees=12).context
    expected = predict_out_of_fold(make_sklearn_equivalent(model, context.task.is_classification, 12), context.matrix)
    np.testing.assert_allclose(
        context.get_result(lambda analysis_context: analysis_context.start_cv(model).result()).predictions,
        expected,
        atol=1e-10,
    )


@pytest.mark.parametrize(
    ("model", "settings", "sklearn_params"),
    [
        ("forest", {"max_samples": 0.4}, None),
        ("tree", {"criterion": "entropy"}, None),
        ("extra-trees", {"extra_trees_bootstrap": True, "max_features": 0.5}, {"bootstrap": True, "max_features": 0.5}),
        ("bagging", {"max_depth": 3, "min_samples_leaf": 4}, None),
    ],
)
def test_hyperparameters_match_sklearn_semantics(model, settings, sklearn_params):
    context = make_audit(make_signal_frame(), model=model, trees=8, **settings).context
    expected = predict_out_of_fold(
        make_sklearn_equivalent(model, True, 8, **sklearn_params or settings), context.matrix
    )
    np.testing.assert_allclose(context.start_cv().result().predictions, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("model", "is_regression", "settings", "sklearn_params"),
    [
        ("forest", True, {}, {}),
        ("tree", True, {}, {}),
        ("forest", False, {"class_weight": "balanced", "max_samples": 0.4}, {"class_weight": "balanced_subsample"}),
        ("tree", False, {"class_weight": "balanced", "criterion": "entropy"}, {}),
    ],
)
def test_scores_match_sklearn_within_seed_noise_when_ties_can_differ(model, is_regression, settings, sklearn_params):
    """Sums of non-integer targets or class weights round differently in scikit-learn's summation order."""
    context = make_audit(make_signal_frame(is_regression=is_regression), model=model, **settings).context
    matrix, name = context.matrix, context.metric.name
    estimator = make_sklearn_equivalent(model, not is_regression, 20, **settings | sklearn_params)
    scores_by_seed = [
        cross_val_score(
            estimator.set_params(random_state=seed), matrix.x, matrix.y, cv=matrix.folds, scoring=name
        ).mean()
        for seed in range(5)
    ]
    assert context.start_cv().result().scores[name].mean() == pytest.approx(
        scores_by_seed[0], abs=np.ptp(scores_by_seed)
    )


def test_oob_predictions_and_mdi_match_sklearn_across_batches(task_table):
    audit = make_audit(task_table, trees=60, folds=2)
    matrix, is_classification = audit.context.matrix, audit.context.task.is_classification
    forest = make_sklearn_equivalent("forest", is_classification, oob_score=True).fit(matrix.x, matrix.y)
    expected = (
        forest.oob_decision_function_[:, -matrix.task.output_count :]
        if is_classification
        else forest.oob_prediction_[:, None]
    )
    np.testing.assert_allclose(audit.context.start_oob().result().predictions, expected, atol=1e-10)

    probed_x = append_probes(matrix, 42).x
    fold_forests = [
        make_sklearn_equivalent("forest", is_classification).fit(probed_x[rows], matrix.y[rows])
        for rows, _ in matrix.folds
    ]
    mdi = np.mean([fold_forest.feature_importances_ for fold_forest in fold_forests], axis=0)
    actual_mdi = audit.importance().table.set_index("feature")["mdi"]
    np.testing.assert_allclose(actual_mdi[[*audit.dataset.feature_names, "random_id", "coin"]], mdi, atol=1e-10)


def test_tree_count_curve_matches_smaller_sklearn_forest():
    context = make_audit(make_signal_frame()).context
    fit, matrix = context.start_cv().result(), context.matrix
    expected = cross_val_score(
        make_sklearn_equivalent("forest", True, 5), matrix.x, matrix.y, cv=matrix.folds, scoring="roc_auc"
    )
    np.testing.assert_allclose(fit.scores_by_tree_count["roc_auc"][:, list(fit.tree_counts).index(5)], expected)


def test_forest_depth_curve_matches_refits_within_seed_noise():
    context = make_audit(make_signal_frame(), trees=40).context
    fit, matrix, depths = context.start_cv().result(), context.matrix, [1, 3, 6]
    options = {"param_name": "max_depth", "param_range": depths, "cv": matrix.folds, "scoring": "roc_auc"}
    train, cv = validation_curve(make_sklearn_equivalent("forest", True, 40), matrix.x, matrix.y, **options)
    for curves, expected_scores in ((fit.train_scores, train), (fit.cv_scores, cv)):
        actual_means = curves["roc_auc"].mean(axis=0)[np.subtract(depths, 1)]
        np.testing.assert_allclose(actual_means, expected_scores.mean(axis=1), atol=0.012)


@pytest.mark.usefixtures("use_default_boosting")
def test_baseline_scores_match_sklearn():
    audit = make_audit(make_signal_frame(), trees=2)
    matrix, scores = audit.context.matrix, audit.models().scores
    models = {
        "linear": make_pipeline(StandardScaler(), LogisticRegression()),
        "boosting": ensemble.HistGradientBoostingClassifier(),
    }
    for name, model in models.items():
        expected = cross_val_score(model, matrix.x, matrix.y, cv=matrix.folds, scoring="roc_auc").mean()
        assert get_model_score(scores, name, "roc_auc") == pytest.approx(expected, abs=1e-4)
    assert get_model_score(scores, "constant", "accuracy") == pytest.approx(1 - matrix.y.mean(), abs=1e-3)


@pytest.fixture(scope="module")
def unscaled_scores():
    """Return the model scores on the regression table with its original target."""
    return make_audit(make_signal_frame(is_regression=True), trees=10).models().scores


@pytest.mark.parametrize(("scale", "offset"), [(1e-10, 0), (1e30, 0), (1, 1.7e9)])
def test_r2_is_invariant_to_target_scale_and_offset(unscaled_scores, scale, offset):
    frame = make_signal_frame(is_regression=True)
    scaled_scores = make_audit(frame.assign(y=frame["y"] * scale + offset), trees=10).models().scores
    for model in ("forest", "linear", "boosting"):
        assert get_model_score(scaled_scores, model, "r2") == pytest.approx(
            get_model_score(unscaled_scores, model, "r2"), abs=0.01
        )


def reset_tree_caches(monkeypatch):
    """Replace the tree cache and the accumulator cache with empty ones."""
    for cache in ("_tree_cache", "_accumulator_cache"):
        monkeypatch.setattr(batches, cache, BoundedCache(10**9))


@pytest.fixture
def fitted_trees(monkeypatch):
    """Reset the caches, and return a list that records (matrix digest, spec, fold, index) for each tree fitted."""
    tree_keys, original_grow_trees = [], batches.grow_trees

    def record_and_grow_trees(matrix, batch):
        tree_indices = range(batch.start, batch.stop)
        tree_keys.extend((matrix.digest, batch.spec, batch.fold_index, index) for index in tree_indices)
        return original_grow_trees(matrix, batch)

    reset_tree_caches(monkeypatch)
    monkeypatch.setattr(batches, "grow_trees", record_and_grow_trees)
    return tree_keys


def test_each_tree_is_fitted_once_and_setting_changes_refit_only_dependents(fitted_trees):
    audit = make_audit(make_signal_frame(), trees=25)
    for result in (audit.models, audit.depth, audit.oob, audit.importance, audit.threshold):
        result()
    cv_tree_count = (1 + 4 + 25 * 3) * 5  # one full tree, four shallow trees and three ensembles, on five folds
    importance_tree_count = depth_refit_tree_count = 25 * 5
    oob_tree_count = 25 * 2
    # On a small table, cross-validation is repeated three times.
    total_tree_count = 3 * cv_tree_count + importance_tree_count + depth_refit_tree_count + oob_tree_count
    assert len(fitted_trees) == len(set(fitted_trees)) == total_tree_count
    audit.with_settings(metric="brier").depth()
    audit.threshold(max_fpr=0.1)
    assert len(fitted_trees) == total_tree_count
    audit.with_settings(min_samples_leaf=5).models()
    assert len(fitted_trees) == total_tree_count + 3 * 5 * 25


@pytest.mark.parametrize(("initial_count", "final_count"), [(20, 80), (200, 250)])
def test_warm_start_fits_only_new_trees_and_matches_cold_start(
    task_table, fitted_trees, monkeypatch, initial_count, final_count
):
    steps = ("models", "depth", "oob", "importance", "threshold")
    audit = make_audit(task_table[:150], trees=initial_count, folds=2)
    diagnostics.to_json(audit, steps)
    fitted_trees.clear()
    warm_started = diagnostics.to_json(audit.with_settings(trees=final_count), steps)
    # A larger forest can recommend another max_depth, whose refit is a different model.
    new_tree_indices = {index for _, spec, _, index in fitted_trees if spec.max_depth is None}
    assert new_tree_indices == set(range(initial_count, final_count))
    reset_tree_caches(monkeypatch)
    assert warm_started == diagnostics.to_json(make_audit(task_table[:150], trees=final_count, folds=2), steps)


def test_cross_validation_predictions_do_not_depend_on_curves(task_table):
    context = make_audit(task_table).context
    without_curves = cross_validate_trees(context.matrix, context.get_model_spec())
    with_curves = cross_validate_with_curves(context.matrix, context.get_model_spec())
    np.testing.assert_array_equal(without_curves.predictions, with_curves.predictions)


def test_multi_pass_importance_equals_single_pass(monkeypatch):
    frame = make_signal_frame(200).assign(correlated=lambda rows: rows["a"] + 0.01 * rows["c"])
    expected = make_audit(frame, "y").importance()
    monkeypatch.setattr("diagnostics.trees.importance.MAX_BUFFERED_VALUE_COUNT", 1000)
    actual = make_audit(frame, "y").importance()
    pd.testing.assert_frame_equal(actual.table, expected.table)
    assert actual.clusters == expected.clusters != ()
