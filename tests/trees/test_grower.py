"""The tree builder against scikit-learn's trees, node for node."""

import os
from dataclasses import replace

import numpy as np
import pytest
from sklearn import ensemble, tree

from diagnostics.data.matrix import ALL_ROWS, Matrix
from diagnostics.data.splits import Fold
from diagnostics.data.target_scale import TargetScale
from diagnostics.runtime.jobs import JobCache, JobCancelledError, JobHandle, PoolUsage
from diagnostics.tasks import Classification, Regression
from diagnostics.trees import grow as grow_module
from diagnostics.trees.batches import map_tree_batches
from diagnostics.trees.grow import TreeBatch, grow_trees
from diagnostics.trees.spec import ModelSpec
from tests.trees.oracle import flatten_sklearn_trees

CASE_COUNT = int(os.environ.get("GROWER_CASES", "400"))


def make_random_column(rng, row_count):
    """Return a float32 column from a randomly chosen edge-case distribution, with a random fraction of NaN."""
    generators = [
        lambda: rng.normal(size=row_count),
        lambda: rng.normal(size=row_count).round(1),
        lambda: rng.integers(0, rng.integers(2, 6), row_count),
        lambda: np.full(row_count, 3.0),
        lambda: rng.exponential(size=row_count) * (rng.random(row_count) < 0.1),
        lambda: rng.integers(0, 12, row_count) * rng.choice([3e-8, 9e-8, 1.1e-7]),  # gaps near FEATURE_THRESHOLD
        lambda: rng.choice([0.5, 1, 2]) + rng.integers(0, 5, row_count) * 2.0**-23,  # adjacent float32 values
        lambda: rng.normal(size=row_count) * 1e30,
    ]
    values = rng.choice(generators)().astype(np.float32)
    values[rng.random(row_count) < rng.choice([0, 0, 0, 0.05, 0.5, 0.97, 1])] = np.nan
    return values


def make_random_matrix(rng):
    """Return a Matrix with a random shape and task, whose target depends on its first column."""
    row_count = int(rng.choice([2, 7, 40, 300, 5000], p=[0.03, 0.07, 0.4, 0.45, 0.05]))
    x = np.column_stack([make_random_column(rng, row_count) for _ in range(rng.integers(1, 10))])
    signal = (x[:, 0] > np.sort(x[:, 0])[row_count // 3]) + rng.normal(size=row_count) * rng.choice([0.01, 0.5, 3])
    class_count = int(rng.choice([0, 0, 2, 2, 3, 12, 70]))
    if not class_count:
        y = rng.choice(
            [signal, signal.round(), np.maximum(signal, 1.1), (signal * 1000).round(), 1013 + signal.round(1)]
        )
        return Matrix.from_array(Regression(), x, y, (), TargetScale.create_for_trees(Regression(), y))
    y = np.argsort(np.argsort(signal)) * class_count // row_count
    if rng.random() < 0.2:
        y[y == 1] = 0  # an absent class
    return Matrix.from_array(Classification(class_count), x, y, (), TargetScale())


def make_random_spec(rng):
    """Return random hyperparameters for a decision tree, a random forest or Extra-Trees."""
    family = rng.choice(["tree", "forest", "extra"])
    bootstrap = family == "forest" or (family == "extra" and rng.random() < 0.3)
    return ModelSpec(
        is_ensemble=family != "tree",
        has_random_splits=bool(family == "extra"),
        tree_count=1 if family == "tree" else 3,
        bootstrap=bootstrap,
        max_features=["all", "sqrt", "log2", 1, 0.5][rng.integers(5)],
        seed=int(rng.integers(2**32)),
        min_samples_leaf=int(rng.choice([1, 1, 2, 5])),
        max_depth=rng.choice([None, None, 1, 4]),
        max_samples=rng.choice([None, 0.6]) if bootstrap else None,
        criterion=rng.choice(["gini", "entropy"]),
    )


def fit_sklearn_trees(matrix, spec, **options):
    """Fit the scikit-learn estimator that is equivalent to `spec` on `matrix`, and return its trees as FlatTrees."""
    suffix = "Classifier" if matrix.task.is_classification else "Regressor"
    options |= {name: getattr(spec, name) for name in ("min_samples_leaf", "max_depth")}
    options |= {"random_state": spec.seed, "max_features": None if spec.max_features == "all" else spec.max_features}
    if matrix.task.is_classification:
        options["criterion"] = spec.criterion
    x, y = matrix.x, matrix.scale.transform(matrix.y)
    if not spec.is_ensemble:
        return flatten_sklearn_trees(
            [getattr(tree, f"DecisionTree{suffix}")(**options).fit(x, y)], matrix.task.class_count
        )
    family = getattr(ensemble, ("ExtraTrees" if spec.has_random_splits else "RandomForest") + suffix)
    forest = family(spec.tree_count, bootstrap=spec.bootstrap, max_samples=spec.max_samples, **options).fit(x, y)
    for estimator in forest.estimators_ if matrix.task.is_classification else []:
        estimator.classes_ = forest.classes_
    return flatten_sklearn_trees(forest.estimators_, matrix.task.class_count)


def assert_trees_match_sklearn(matrix, spec, case_label="", **options):
    """Assert that grow_trees and scikit-learn give identical nodes and values, and equal impurities up to rounding."""
    actual = grow_trees(matrix, TreeBatch(spec, ALL_ROWS, 0, spec.tree_count))
    expected = fit_sklearn_trees(matrix, spec, **options)
    for field in ("nodes", "root_indices", "max_depths", "weighted_sample_counts"):
        np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field), f"{case_label}: {field}")
    np.testing.assert_array_equal(actual.values, matrix.scale.inverse_transform(expected.values), case_label)
    impurities = expected.impurities * matrix.scale.factor**2
    np.testing.assert_allclose(actual.impurities, impurities, rtol=0, atol=1e-12 * impurities.max(), err_msg=case_label)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("presort_cost", [-np.inf, np.inf], ids=["presorted", "histograms"])
def test_trees_match_sklearn_on_random_tables_and_hyperparameters(presort_cost, monkeypatch):
    monkeypatch.setattr(grow_module, "_PRESORT_FIXED_COST", presort_cost)
    for seed in range(CASE_COUNT):
        rng = np.random.default_rng(seed)
        assert_trees_match_sklearn(make_random_matrix(rng), make_random_spec(rng), f"seed {seed}")


def make_binary_matrix(row_count, feature_count=5):
    """Return a Matrix of normal features, with 25% positives that depend on the first feature."""
    x = np.random.default_rng(0).normal(size=(row_count, feature_count)).astype(np.float32)
    y = np.zeros(row_count, np.int64)
    y[np.argsort(x[:, 0] + np.random.default_rng(1).normal(size=row_count))[: row_count // 4]] = 1
    return Matrix.from_array(Classification(2), x, y, (), TargetScale())


DECISION_TREE_SPEC = ModelSpec(
    is_ensemble=False, has_random_splits=False, tree_count=1, bootstrap=False, max_features="all", seed=0
)


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_tree_matches_sklearn_with_exactly_representable_class_weights(criterion, monkeypatch):
    monkeypatch.setattr(grow_module, "_compute_balanced_class_weights", lambda class_counts: [0.75, 2.5])
    spec = replace(DECISION_TREE_SPEC, is_class_balanced=True, criterion=criterion)
    assert_trees_match_sklearn(make_binary_matrix(600), spec, class_weight={0: 0.75, 1: 2.5})


def test_tree_matches_sklearn_when_the_training_rows_repeat():
    matrix, rows = make_binary_matrix(600), np.random.default_rng(0).integers(0, 600, 600)
    actual = grow_trees(replace(matrix, folds=(Fold(rows, rows),)), TreeBatch(DECISION_TREE_SPEC, 0, 0, 1))
    resampled = Matrix.from_array(matrix.task, matrix.x[rows], matrix.y[rows], (), matrix.scale)
    np.testing.assert_array_equal(actual.nodes, fit_sklearn_trees(resampled, DECISION_TREE_SPEC).nodes)


def test_tree_matches_sklearn_when_paused_after_every_node(monkeypatch):
    monkeypatch.setattr(grow_module, "_VALUES_PER_CANCELLATION_CHECK", 1)
    assert_trees_match_sklearn(make_binary_matrix(600), DECISION_TREE_SPEC)


def test_cancellation_interrupts_a_partially_built_tree(monkeypatch):
    handle, completion_flags, grow_nodes = JobHandle(), [], grow_module.grow_nodes

    def grow_and_cancel_on_third_call(*arguments):
        completion_flags.append(grow_nodes(*arguments))
        if len(completion_flags) == 3:
            handle.release()
        return completion_flags[-1]

    monkeypatch.setattr(grow_module, "_VALUES_PER_CANCELLATION_CHECK", 1000)
    monkeypatch.setattr(grow_module, "grow_nodes", grow_and_cancel_on_third_call)
    fold_results = map_tree_batches(make_binary_matrix(5000), DECISION_TREE_SPEC, [ALL_ROWS], lambda *_: None)
    with pytest.raises(JobCancelledError):
        JobCache(PoolUsage()).start_job("a tree", lambda: list(next(fold_results)), handle).result()
    assert completion_flags == [False] * 3


@pytest.mark.parametrize("outlier", [1e3, 1e9, 1e30])
def test_target_scale_keeps_precision_despite_one_outlier(outlier):
    y = np.append(np.random.default_rng(0).normal(size=999), outlier)
    scale = TargetScale.create_for_trees(Regression(), y)
    assert np.abs(scale.inverse_transform(scale.transform(y)) - y)[:-1].max() < 1e-4


def test_integer_target_is_not_rescaled():
    assert TargetScale.create_for_trees(Regression(), np.array([120_000.0, 755_000.0, 34_900.0])) == TargetScale()
