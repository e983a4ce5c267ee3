"""How often the `refit-mismatch` finding is raised on public tables, by the way the user's model was fitted."""

import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, linear_model, neighbors, tree
from sklearn.base import clone, is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import diagnostics
from benchmarks.measure import print_table

TARGET_BY_FILE = {
    "adult.csv": "target",
    "telco_churn.csv": "Churn",
    "german_credit.csv": "class",
    "bank_additional.csv": "y",
    "breast_cancer_kaggle.csv": "diagnosis",
    "penguins.csv": "species",
    "house_prices.csv": "SalePrice",
    "winequality_white.csv": "quality",
    "parkinsons_updrs.csv": "total_UPDRS",
}
LIGHTGBM_PARAMS = {"n_estimators": 60, "verbose": -1, "n_jobs": 1}
CLASSIFIERS = (
    ensemble.RandomForestClassifier(50),
    LGBMClassifier(**LIGHTGBM_PARAMS),
    make_pipeline(StandardScaler(), linear_model.LogisticRegression()),
    tree.DecisionTreeClassifier(max_depth=5),
    make_pipeline(StandardScaler(), neighbors.KNeighborsClassifier(15)),
)
REGRESSORS = (
    ensemble.RandomForestRegressor(50, max_features=1 / 3),
    LGBMRegressor(**LIGHTGBM_PARAMS),
    make_pipeline(StandardScaler(), linear_model.Ridge()),
    tree.DecisionTreeRegressor(max_depth=5),
    make_pipeline(StandardScaler(), neighbors.KNeighborsRegressor(15)),
)
MAX_ROW_COUNT = 1500


def load_table(name, target):
    """Return a public table's numeric, median-imputed features, its target, and whether the task is regression."""
    frame = diagnostics.read(Path(os.environ["FOREST_AUDIT_PUBLIC_DATA"]) / name).frame
    y, x = frame[target], frame.drop(columns=target).dropna(axis=1, how="all")
    x = x.apply(lambda values: values.cat.codes if values.dtype == "category" else values).select_dtypes("number")
    x = x.fillna(x.median()).astype(float).rename(columns=lambda column: "".join(filter(str.isalnum, column)))
    is_regression = y.dtype != "category" and y.nunique() > 2
    return x, y if is_regression else pd.Series(pd.factorize(y, sort=True)[0]), is_regression


def fit_with_weights(estimator, x, y, weight):
    """Fit `estimator` with sample weight `weight` on the rarest class or on the top quartile of a numeric target.

    Return None for nearest-neighbor estimators, which take no sample weights.
    """
    is_upweighted = y == y.value_counts().idxmin() if is_classifier(estimator) else y > y.quantile(0.75)
    name, final_estimator = estimator.steps[-1] if hasattr(estimator, "steps") else ("", estimator)
    if hasattr(final_estimator, "n_neighbors"):
        return None
    return estimator.fit(x, y, **{f"{name}__sample_weight".lstrip("_"): np.where(is_upweighted, weight, 1)})


def fit_variants(estimator, x, y, audited_rows, other_rows, rng):
    """Return `estimator` fitted with other rows, preprocessing or weights, by name (None if unsupported)."""
    audited_x, audited_y = x.iloc[audited_rows], y.iloc[audited_rows]
    row_sets = {
        "the same rows": audited_rows,
        "other rows": other_rows[: len(audited_rows)],
        "more rows": np.append(audited_rows, other_rows),
        "half as many other rows": other_rows[: len(audited_rows) // 2],
    }
    return {name: clone(estimator).fit(x.iloc[rows], y.iloc[rows]) for name, rows in row_sets.items()} | {
        "another column order": clone(estimator).fit(rng.permutation(audited_x.to_numpy(), axis=1), audited_y),
        "a scaler outside": clone(estimator).fit(
            (audited_x - audited_x.mean()) / audited_x.std().replace(0, 1), audited_y
        ),
        "weight 8 on some rows": fit_with_weights(clone(estimator), audited_x, audited_y, 8),
        "weight 3 on some rows": fit_with_weights(clone(estimator), audited_x, audited_y, 3),
        "a log target": None if is_classifier(estimator) else clone(estimator).fit(audited_x, np.log1p(audited_y)),
    }


def run_refit_checks(name, target, seed):
    """Audit every fitted variant of every estimator on one table, and yield a row with each refit comparison."""
    x, y, is_regression = load_table(name, target)
    rng = np.random.default_rng(seed)
    audited_rows, other_rows = np.split(rng.permutation(len(x))[: 4 * MAX_ROW_COUNT], [min(len(x) // 2, MAX_ROW_COUNT)])
    table = x.iloc[audited_rows].assign(target=y.iloc[audited_rows])
    for estimator in REGRESSORS if is_regression else CLASSIFIERS:
        for variant, fitted in fit_variants(estimator, x, y, audited_rows, other_rows, rng).items():
            if fitted is not None:
                audit = diagnostics.audit(table, "target", estimator=fitted, test_size=0, seed=seed)
                comparison = audit.runner.get_result("refit_comparison")
                yield {"table": name, "model": audit.dataset.estimator.name, "fitted with": variant} | {
                    "raised": comparison.is_mismatch,
                    **vars(comparison),
                }


def run_all_refit_checks(seeds):
    """Return a DataFrame of the refit comparisons for all tables and `seeds`."""
    warnings.simplefilter("ignore")
    return pd.DataFrame(
        row for seed in seeds for item in TARGET_BY_FILE.items() for row in run_refit_checks(*item, seed)
    )


def main():
    flags_by_variant = run_all_refit_checks([1]).groupby("fitted with", sort=False)["raised"]
    print_table(
        {"fitted with": name, "models": len(flags), "raised": int(flags.sum())} for name, flags in flags_by_variant
    )
