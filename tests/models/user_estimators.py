"""Factories for typical user estimators, and a churn table to fit them on."""

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

from diagnostics.data.samples import churn

CATEGORICAL_COLUMNS = ["late_payment", "contract"]
NUMERIC_COLUMNS = ["tenure_months", "monthly_fee", "support_calls", "age"]


def make_subscribers_frame(row_count=1600, seed=0):
    """Return a churn table with the positive class oversampled and some values of monthly_fee missing."""
    frame = churn(3 * row_count, seed)
    frame = frame.sort_values("churned", ascending=False, kind="stable")[:row_count].sample(frac=1, random_state=0)
    frame = frame[[*CATEGORICAL_COLUMNS, *NUMERIC_COLUMNS, "churned"]].reset_index(drop=True)
    return frame.assign(monthly_fee=frame["monthly_fee"].mask(np.arange(row_count) % 37 == 0))


def make_one_hot_pipeline(predictor, **transformer_options):
    numeric_pipeline = make_pipeline(SimpleImputer(), StandardScaler())
    encoder = OneHotEncoder(handle_unknown="ignore")
    steps = [
        ("labels", encoder, make_column_selector(dtype_exclude="number")),
        ("numbers", numeric_pipeline, NUMERIC_COLUMNS),
    ]
    return make_pipeline(ColumnTransformer(steps, **transformer_options), predictor)


def make_forest_pipeline(**parameters):
    return make_one_hot_pipeline(
        ensemble.RandomForestClassifier(**{"n_estimators": 20, "random_state": 0} | parameters)
    )


def make_xgboost_classifier(**parameters):
    return XGBClassifier(**{"n_estimators": 15, "max_depth": 3, "enable_categorical": True, "n_jobs": 1} | parameters)


def make_lightgbm_estimator(estimator_class=LGBMClassifier):
    return estimator_class(n_estimators=15, num_leaves=8, verbose=-1, n_jobs=1)


def convert_to_categoricals(frame):
    return frame.astype(dict.fromkeys(CATEGORICAL_COLUMNS, "category"))


ESTIMATOR_FACTORIES = {
    "forest": lambda: make_forest_pipeline(n_estimators=8),
    "sparse forest": lambda: make_one_hot_pipeline(
        ensemble.ExtraTreesClassifier(8, max_leaf_nodes=20), sparse_threshold=1
    ),
    "bagging": lambda: make_one_hot_pipeline(ensemble.BaggingClassifier(n_estimators=8, max_features=0.7)),
    "xgboost": make_xgboost_classifier,
    "lightgbm": make_lightgbm_estimator,
    "gradient boosting": lambda: make_one_hot_pipeline(ensemble.GradientBoostingClassifier(n_estimators=4)),
    "linear": lambda: make_one_hot_pipeline(LogisticRegression()),
    "margins": lambda: make_one_hot_pipeline(LinearSVC()),
    "regressor": lambda: make_lightgbm_estimator(LGBMRegressor),
    "three classes": make_xgboost_classifier,
}
