"""The baseline for the speed benchmarks: the core audit written with scikit-learn and shap, using every core."""

import numpy as np
import shap
from sklearn import ensemble, tree
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_validate, validation_curve
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

from benchmarks.measure import measure_seconds
from diagnostics.trees.importance import append_probes

FOREST_DEPTHS = [2, 4, 6, 8, 12, 16, 24, None]


def make_sklearn_models(task, tree_count=200):
    """Return the unfitted scikit-learn equivalent of each built-in tree model, by model name."""
    suffix = "Classifier" if task.is_classification else "Regressor"
    forest, extra_trees = (getattr(ensemble, family + suffix) for family in ("RandomForest", "ExtraTrees"))
    ensemble_params = {"n_estimators": tree_count, "random_state": 0, "n_jobs": -1}
    return {
        "tree": getattr(tree, f"DecisionTree{suffix}")(random_state=0),
        "bagging": forest(max_features=None, **ensemble_params),
        "forest": forest(max_features="sqrt" if task.is_classification else 1 / 3, **ensemble_params),
        "extra-trees": extra_trees(**ensemble_params),
    }


def make_other_models(task):
    """Return the unfitted linear model and gradient boosting, which the audit also cross-validates."""
    linear = LogisticRegression(max_iter=1000) if task.is_classification else Ridge()
    boosting = getattr(ensemble, f"HistGradientBoosting{'Classifier' if task.is_classification else 'Regressor'}")
    return [make_pipeline(SimpleImputer(), StandardScaler(), linear), boosting(random_state=0)]


def add_target_encoder(matrix, model):
    """Return `model` behind a TargetEncoder for the columns that the audit target-encodes. Its step is "model"."""
    # With many classes, the matrix repeats such a column once for each class, and TargetEncoder expands one of them.
    index_by_column = {
        feature.column_index: index for index, feature in enumerate(matrix.features) if feature.is_target_encoded
    }
    plain_indices = [index for index, feature in enumerate(matrix.features) if not feature.is_target_encoded]
    encoder = TargetEncoder(target_type="auto" if matrix.task.is_classification else "continuous")
    columns = make_column_transformer((encoder, list(index_by_column.values())), ("passthrough", plain_indices))
    return Pipeline([("columns", columns if index_by_column else "passthrough"), ("model", model)])


def get_scoring_name(task):
    """Return scikit-learn's `scoring` name for the default metric of `task`."""
    return "roc_auc_ovr" if task.class_count > 2 else task.default_metric


def run_tree_depth_curve(matrix):
    """Run scikit-learn's validation_curve for a decision tree over max_depth 1 to 30, and discard the result."""
    options = {"cv": matrix.folds, "scoring": get_scoring_name(matrix.task), "n_jobs": -1}
    validation_curve(
        add_target_encoder(matrix, make_sklearn_models(matrix.task)["tree"]),
        matrix.x,
        matrix.y,
        param_name="model__max_depth",
        param_range=range(1, 31),
        **options,
    )


def measure_baseline_seconds(matrix, tree_count):
    """Return the seconds that each step of the core audit takes with scikit-learn and shap, by step name."""
    x, y, task = matrix.x, matrix.y, matrix.task
    options = {"cv": matrix.folds, "scoring": get_scoring_name(task)}
    models = {name: add_target_encoder(matrix, model) for name, model in make_sklearn_models(task, tree_count).items()}
    other_models = [add_target_encoder(matrix, model) for model in make_other_models(task)]
    probed_x = append_probes(matrix, 42).encode_fold(0).x
    train_rows, validation_rows = matrix.folds[0]
    forest = make_sklearn_models(task, tree_count)["forest"]

    def run_permutation_importance():
        forest.fit(probed_x[train_rows], y[train_rows]).set_params(n_jobs=1)
        permutation_importance(
            forest,
            probed_x[validation_rows],
            y[validation_rows],
            scoring=get_scoring_name(task),
            n_repeats=10,
            n_jobs=-1,
        )

    def run_shap():
        shap.TreeExplainer(forest).shap_values(probed_x[shap_rows], check_additivity=False)

    def run_depth_curves():
        run_tree_depth_curve(matrix)
        validation_curve(models["forest"], x, y, param_name="model__max_depth", param_range=FOREST_DEPTHS, **options)

    def run_oob_fits():
        for name in ("bagging", "forest"):
            models[name].set_params(model__oob_score=True).fit(x, y)

    shap_rows = np.concatenate([validation_rows, train_rows])[
        : min(1000, len(y))
    ]  # as many rows as the product explains
    return {
        "CV": sum(
            measure_seconds(cross_validate, model, x, y, **options) for model in (*models.values(), *other_models)
        ),
        "depth": measure_seconds(run_depth_curves),
        "OOB": measure_seconds(run_oob_fits),
        "permutation": measure_seconds(run_permutation_importance),  # fits `forest`, which the next step explains
        "SHAP": measure_seconds(run_shap),
    }
