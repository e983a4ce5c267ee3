"""Estimator test cases: how a user would fit each one, and which diagnostics it does not support."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping
from scipy.special import expit
from sklearn import ensemble, linear_model, model_selection, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor

NUMERIC_FEATURES = ["age", "income", "visits"]
CATEGORICAL_FEATURES = ["plan", "store"]
TARGETS = ["churned", "spend", "tier"]
TREE_ONLY_DIAGNOSTICS = frozenset({"depth", "oob", "mdi", "shap"})


def make_table(row_count, seed):
    """Return a customer table with three targets, which all depend on age, income, plan and store.

    The categories' effects are not in alphabetical order.
    """
    rng = np.random.default_rng(seed)
    plan, store = rng.integers(0, 4, row_count), rng.integers(0, 6, row_count)
    table = pd.DataFrame(
        {
            "age": rng.normal(45, 12, row_count).round(1),
            "income": rng.lognormal(10, 0.5, row_count).round(2),
            "visits": rng.poisson(4, row_count),
            "plan": pd.Categorical.from_codes(plan, ["pro", "basic", "plus", "trial"]),
            "store": pd.Categorical(10 * store + 10),
            "postcode": np.array(["007", "010", "120"])[plan % 3],
            "joined": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 700, row_count), "D"),
            "customer": 1000 * seed + np.arange(row_count) // 4,
        }
    )
    margin = (table["age"] - 45) / 9 - np.log(table["income"] / 22_000) + 1.5 * (plan % 2) + store % 2 - 2
    is_churn = rng.random(row_count) < expit(margin)
    keywords = np.where(is_churn == (rng.random(row_count) < 0.85), "refund", "thanks")
    vocabulary = ["order", "late", "parcel", "box", "help", "account", "price", "again"]
    return table.assign(
        message=[" ".join([*rng.choice(vocabulary, 6), keyword]) for keyword in keywords],
        churned=is_churn.astype(int),
        spend=np.exp(4 + margin / 3 + rng.normal(0, 0.2, row_count)).round(2),
        tier=np.digitize(margin + rng.normal(0, 0.7, row_count), [-1.5, 0]),
    )


VALIDATION_TABLE = make_table(200, 7)


@dataclass(frozen=True)
class EstimatorCase:
    """An unfitted estimator, with the columns, target and arguments to fit and audit it with."""

    estimator: object
    unsupported_diagnostics: frozenset | set = frozenset()  # of depth, oob, mdi and shap
    target: str = "churned"
    columns: list = field(default_factory=lambda: NUMERIC_FEATURES)
    convert_input: Callable = lambda frame: frame  # from those columns to what the estimator takes
    build_fit_arguments: Callable = lambda table: {}
    settings: dict = field(default_factory=dict)
    build_reference: Callable | None = None  # from the fitted estimator to the one that refits must equal

    def get_input(self, table):
        """Return the case's columns of `table` in the form that the estimator takes."""
        return self.convert_input(table[self.columns])


class LogTargetForest(ensemble.RandomForestRegressor):
    """A forest whose prediction is not the mean of its trees, since it fits the log of the target."""

    def fit(self, x, y):
        return super().fit(x, np.log(y))

    def predict(self, x):
        return np.exp(super().predict(x))


class HighThresholdClassifier(linear_model.LogisticRegression):
    """A classifier whose `predict` uses a threshold of 0.8 that no attribute records."""

    def predict(self, x):
        return (self.predict_proba(x)[:, 1] >= 0.8).astype(int)


def make_forest(estimator_class=ensemble.RandomForestClassifier, **parameters):
    return estimator_class(**{"n_estimators": 6, "min_samples_leaf": 3, "random_state": 0} | parameters)


def make_forest_regressor(**parameters):
    return make_forest(ensemble.RandomForestRegressor, **parameters)


def make_lightgbm(estimator_class=LGBMClassifier, **parameters):
    return estimator_class(**{"n_estimators": 15, "num_leaves": 6, "verbose": -1, "n_jobs": 1} | parameters)


def make_xgboost(estimator_class=XGBClassifier, **parameters):
    return estimator_class(**{"n_estimators": 15, "max_depth": 3, "enable_categorical": True, "n_jobs": 1} | parameters)


def make_histogram_booster(estimator_class=ensemble.HistGradientBoostingClassifier, **parameters):
    return estimator_class(max_iter=12, max_leaf_nodes=6, learning_rate=0.3, random_state=0, **parameters)


def make_scaled_pipeline(predictor):
    return make_pipeline(preprocessing.StandardScaler(), predictor)


def make_encoded_pipeline(predictor, encoder=None, columns=None):
    """Return a Pipeline that encodes `columns` before `predictor`; by default, one-hot encodes the categoricals."""
    columns = columns or make_column_selector(dtype_include="category")
    encoder = encoder or preprocessing.OneHotEncoder(handle_unknown="ignore")
    return make_pipeline(make_column_transformer((encoder, columns), remainder="passthrough"), predictor)


def add_rare_flag(frame):
    return frame.assign(is_extreme=(frame["age"] > 74) & (frame["visits"] > 1))


def extract_month(frame):
    return frame.assign(joined=frame["joined"].dt.month)


def compute_logistic_gradients(y, margins):
    """Return the gradients and hessians of the log loss, as a custom boosting objective."""
    return expit(margins) - y, expit(margins) * expit(-margins)


def make_eval_set_factory(target, **fit_arguments):
    """Return a `build_fit_arguments` function that passes VALIDATION_TABLE as the eval_set."""
    return lambda table: {"eval_set": [(VALIDATION_TABLE[NUMERIC_FEATURES], VALIDATION_TABLE[target])], **fit_arguments}


MIXED_COLUMNS_OPTIONS = {"columns": NUMERIC_FEATURES + CATEGORICAL_FEATURES}
SPEND_TARGET_OPTIONS = {"target": "spend"}
UNSUPPORTED_BY_BOOSTING = {"oob"}
SEEDED_FOLDS = model_selection.StratifiedKFold(5, shuffle=True, random_state=0)
PANDAS_PASSTHROUGH = make_column_transformer((SimpleImputer(), NUMERIC_FEATURES), remainder="passthrough").set_output(
    transform="pandas"
)

ESTIMATOR_CASES = {
    # These two have more trees, so that the refit comparison is also tested where refits differ little by chance.
    "forest": EstimatorCase(make_forest(n_estimators=30)),
    "forest on an array": EstimatorCase(make_forest(n_estimators=30), convert_input=lambda frame: frame.to_numpy()),
    "forest with three classes": EstimatorCase(make_forest(), target="tier"),
    "forest with class weights": EstimatorCase(make_forest(class_weight="balanced_subsample")),
    "forest with categorical splits": EstimatorCase(
        make_forest_regressor(categorical_features="from_dtype"),
        {"shap"},
        **SPEND_TARGET_OPTIONS,
        **MIXED_COLUMNS_OPTIONS,
    ),
    "tree with categorical splits": EstimatorCase(
        DecisionTreeRegressor(min_samples_leaf=8, categorical_features=CATEGORICAL_FEATURES, random_state=0),
        {"oob", "shap"},
        **SPEND_TARGET_OPTIONS,
        **MIXED_COLUMNS_OPTIONS,
    ),
    # With 6 trees, the refit comparison reports a false mismatch for this case and for "log target wrapper".
    "forest that overrides predict": EstimatorCase(
        make_forest(LogTargetForest, n_estimators=30), {"oob", "shap"}, **SPEND_TARGET_OPTIONS
    ),
    "forest on absolute error": EstimatorCase(
        make_forest_regressor(criterion="absolute_error"), **SPEND_TARGET_OPTIONS
    ),
    "monotonic forest": EstimatorCase(make_forest_regressor(monotonic_cst=[1, -1, 0]), **SPEND_TARGET_OPTIONS),
    "pruned tree": EstimatorCase(DecisionTreeClassifier(ccp_alpha=0.005, random_state=0), {"oob"}),
    "extra trees with few leaves": EstimatorCase(
        make_forest(ensemble.ExtraTreesClassifier, max_leaf_nodes=12), {"oob"}
    ),
    "bagged trees": EstimatorCase(ensemble.BaggingClassifier(n_estimators=6, max_features=0.7, random_state=0)),
    "bagged neighbours": EstimatorCase(
        make_scaled_pipeline(ensemble.BaggingClassifier(KNeighborsClassifier(), 6, random_state=0)),
        {"depth", "mdi", "shap"},
    ),
    "one-hot by dtype": EstimatorCase(make_encoded_pipeline(make_forest()), **MIXED_COLUMNS_OPTIONS),
    "one-hot postcodes": EstimatorCase(
        make_encoded_pipeline(make_forest(), columns=["postcode"]), columns=[*NUMERIC_FEATURES, "postcode"]
    ),
    "target encoder": EstimatorCase(
        make_encoded_pipeline(make_forest(), preprocessing.TargetEncoder(cv=SEEDED_FOLDS)), **MIXED_COLUMNS_OPTIONS
    ),
    "rare derived flag": EstimatorCase(make_pipeline(preprocessing.FunctionTransformer(add_rare_flag), make_forest())),
    "parsed dates": EstimatorCase(
        make_pipeline(preprocessing.FunctionTransformer(extract_month), make_forest()),
        columns=[*NUMERIC_FEATURES, "joined"],
    ),
    "principal components": EstimatorCase(make_scaled_pipeline(make_pipeline(PCA(), make_forest())), {"mdi", "shap"}),
    "text": EstimatorCase(
        make_pipeline(TfidfVectorizer(), make_forest()),
        columns=["message"],
        convert_input=lambda frame: frame["message"],
    ),
    "histogram boosting": EstimatorCase(make_histogram_booster(), UNSUPPORTED_BY_BOOSTING),
    "histogram boosting with categories": EstimatorCase(
        make_histogram_booster(), UNSUPPORTED_BY_BOOSTING, "tier", **MIXED_COLUMNS_OPTIONS
    ),
    "histogram boosting of a number": EstimatorCase(
        make_histogram_booster(ensemble.HistGradientBoostingRegressor),
        UNSUPPORTED_BY_BOOSTING,
        **SPEND_TARGET_OPTIONS,
        **MIXED_COLUMNS_OPTIONS,
    ),
    "histogram boosting with a log link": EstimatorCase(
        make_histogram_booster(ensemble.HistGradientBoostingRegressor, loss="gamma"), {"oob"}, **SPEND_TARGET_OPTIONS
    ),
    "gradient boosting": EstimatorCase(
        ensemble.GradientBoostingClassifier(n_estimators=8, random_state=0), UNSUPPORTED_BY_BOOSTING
    ),
    "lightgbm with categories": EstimatorCase(make_lightgbm(), UNSUPPORTED_BY_BOOSTING, **MIXED_COLUMNS_OPTIONS),
    "lightgbm behind a transformer": EstimatorCase(
        make_pipeline(PANDAS_PASSTHROUGH, make_lightgbm()), UNSUPPORTED_BY_BOOSTING, **MIXED_COLUMNS_OPTIONS
    ),
    "lightgbm that stopped early": EstimatorCase(
        make_lightgbm(LGBMRegressor, n_estimators=200, learning_rate=0.4),
        UNSUPPORTED_BY_BOOSTING,
        **SPEND_TARGET_OPTIONS,
        build_fit_arguments=make_eval_set_factory("spend", callbacks=[early_stopping(3, verbose=False)]),
        build_reference=lambda fitted: make_lightgbm(
            LGBMRegressor, n_estimators=fitted.best_iteration_, learning_rate=0.4
        ),
    ),
    "xgboost with categories": EstimatorCase(
        make_xgboost(XGBRegressor), UNSUPPORTED_BY_BOOSTING, **SPEND_TARGET_OPTIONS, **MIXED_COLUMNS_OPTIONS
    ),
    "xgboost that stopped early": EstimatorCase(
        make_xgboost(n_estimators=200, early_stopping_rounds=3),
        UNSUPPORTED_BY_BOOSTING,
        build_fit_arguments=make_eval_set_factory("churned", verbose=False),
        build_reference=lambda fitted: make_xgboost(n_estimators=fitted.best_iteration + 1),
    ),
    "lightgbm with a custom objective": EstimatorCase(
        make_lightgbm(objective=compute_logistic_gradients), UNSUPPORTED_BY_BOOSTING
    ),
    "xgboost with a raw objective": EstimatorCase(make_xgboost(objective="binary:logitraw"), UNSUPPORTED_BY_BOOSTING),
    "search over a forest": EstimatorCase(
        model_selection.GridSearchCV(make_forest(), {"max_depth": [2, 5]}, cv=2), {"oob"}
    ),
    "search over a booster with categories": EstimatorCase(
        model_selection.GridSearchCV(make_lightgbm(), {"num_leaves": [3, 6]}, cv=2),
        UNSUPPORTED_BY_BOOSTING,
        **MIXED_COLUMNS_OPTIONS,
    ),
    "search over group folds": EstimatorCase(
        model_selection.GridSearchCV(
            make_scaled_pipeline(make_forest()),
            {"randomforestclassifier__min_samples_leaf": [3, 20]},
            cv=model_selection.GroupKFold(2),
        ),
        {"oob"},
        build_fit_arguments=lambda table: {"groups": table["customer"]},
        settings={"group": "customer"},
    ),
    "calibrated ensemble": EstimatorCase(CalibratedClassifierCV(make_forest(), cv=2), {"oob", "shap"}),
    "calibrated booster": EstimatorCase(
        CalibratedClassifierCV(make_histogram_booster(), cv=2, ensemble=False), UNSUPPORTED_BY_BOOSTING
    ),
    "log target wrapper": EstimatorCase(
        TransformedTargetRegressor(make_forest_regressor(n_estimators=30), func=np.log, inverse_func=np.exp),
        {"oob", "shap"},
        **SPEND_TARGET_OPTIONS,
    ),
    "scaled target wrapper": EstimatorCase(
        TransformedTargetRegressor(make_forest_regressor(), transformer=preprocessing.StandardScaler()),
        {"oob"},
        **SPEND_TARGET_OPTIONS,
    ),
    "fixed threshold": EstimatorCase(model_selection.FixedThresholdClassifier(make_forest(), threshold=0.7)),
    "custom threshold": EstimatorCase(make_scaled_pipeline(HighThresholdClassifier()), TREE_ONLY_DIAGNOSTICS),
    "hard voting": EstimatorCase(
        ensemble.VotingClassifier([("forest", make_forest()), ("bayes", GaussianNB())]), TREE_ONLY_DIAGNOSTICS
    ),
    "stacking": EstimatorCase(
        ensemble.StackingClassifier(
            [("booster", make_lightgbm()), ("linear", make_encoded_pipeline(GaussianNB(), None))], cv=2
        ),
        TREE_ONLY_DIAGNOSTICS,
        **MIXED_COLUMNS_OPTIONS,
    ),
    "support vector margins": EstimatorCase(make_scaled_pipeline(LinearSVC(random_state=0)), TREE_ONLY_DIAGNOSTICS),
    "ridge labels of three classes": EstimatorCase(
        make_scaled_pipeline(linear_model.RidgeClassifier()), TREE_ONLY_DIAGNOSTICS, "tier"
    ),
    "linear regression": EstimatorCase(linear_model.LinearRegression(), TREE_ONLY_DIAGNOSTICS, **SPEND_TARGET_OPTIONS),
}
