import numpy as np
import pytest
from sklearn._loss import HalfTweedieLoss
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from diagnostics.models.estimator.compiled_boosting import convert_to_compiled, convert_to_sklearn
from diagnostics.trees.jit import SINCE_SKLEARN_1_10


def assert_same_trees_as_sklearn(estimator, x, y, weights=None):
    expected = clone(estimator).fit(x, y, sample_weight=weights)
    actual = convert_to_compiled(estimator).fit(x, y, sample_weight=weights)
    assert (type(actual) is not type(expected)) == SINCE_SKLEARN_1_10
    for actual_trees, expected_trees in zip(actual._predictors, expected._predictors, strict=True):
        for actual_tree, expected_tree in zip(actual_trees, expected_trees, strict=True):
            np.testing.assert_array_equal(actual_tree.nodes, expected_tree.nodes)
    return actual


@pytest.mark.parametrize(
    ("load_table", "estimator"),
    [
        (load_breast_cancer, HistGradientBoostingClassifier()),
        (load_breast_cancer, HistGradientBoostingClassifier(max_depth=2, class_weight="balanced", max_iter=20)),
        (load_digits, HistGradientBoostingClassifier(max_iter=5)),
        (load_diabetes, HistGradientBoostingRegressor(max_iter=30)),
        (load_diabetes, HistGradientBoostingRegressor(max_iter=30, loss="poisson", min_samples_leaf=50)),
        (load_diabetes, HistGradientBoostingRegressor(max_iter=30, loss=HalfTweedieLoss(power=1.5))),
    ],
)
def test_trees_equal_scikit_learns_on_public_tables(load_table, estimator):
    assert_same_trees_as_sklearn(estimator, *load_table(return_X_y=True))


@pytest.mark.parametrize("seed", range(24))
def test_trees_equal_scikit_learns_with_ties_missing_values_and_weights(seed):
    rng = np.random.default_rng(seed)
    row_count = rng.choice([7, 45, 301, 1502])
    x = rng.normal(size=(row_count, 5))
    x[:, 1], x[:, 2], x[:, 3] = x[:, 1].round(), x[:, 0], 1
    signal = np.sign(x[:, 0]) + x[:, 1] + rng.choice([0, 1]) * rng.normal(size=row_count)
    is_missing = rng.random(x.shape) < rng.choice([0, 0.3], size=5)
    x[is_missing] = np.nan
    signal += 2 * is_missing[:, 4]
    weights = rng.lognormal(size=row_count) if seed % 3 == 0 else None
    parameters = {"max_iter": 15, "min_samples_leaf": int(rng.choice([1, 20]))}
    if seed % 2:
        assert_same_trees_as_sklearn(HistGradientBoostingRegressor(**parameters), x, signal, weights)
    else:
        assert_same_trees_as_sklearn(HistGradientBoostingClassifier(**parameters), x, signal > signal.mean(), weights)


def test_early_stopping_ends_at_scikit_learns_iteration():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(10_500, 3))
    y = x[:, 0] + 3 * rng.normal(size=len(x)) > 0
    assert assert_same_trees_as_sklearn(HistGradientBoostingClassifier(random_state=0), x, y).n_iter_ < 100


def test_wrapped_booster_converts_back_to_scikit_learns_class():
    x, y = load_diabetes(return_X_y=True)
    estimator = TransformedTargetRegressor(HistGradientBoostingRegressor(max_iter=3))
    converted = convert_to_sklearn(convert_to_compiled(estimator).fit(x, y))
    assert type(converted.regressor) is type(converted.regressor_) is HistGradientBoostingRegressor
    np.testing.assert_array_equal(converted.predict(x), estimator.fit(x, y).predict(x))
