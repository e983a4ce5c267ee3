"""The overhead of auditing a user's estimator, relative to the same fits and predictions in plain scikit-learn."""

from functools import partial

from joblib import Parallel, delayed
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import diagnostics
from benchmarks.measure import measure_min_seconds, measure_seconds, print_table
from diagnostics.data.samples import churn
from diagnostics.models.warm_up import warm_up_kernels


def make_one_hot_pipeline(estimator):
    """Return a pipeline that one-hot encodes categorical columns, scales numeric ones, and ends in `estimator`."""
    categorical_step = (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number"))
    return make_pipeline(make_column_transformer(categorical_step, remainder=StandardScaler()), estimator)


MODELS = {
    "one-hot forest": make_one_hot_pipeline(RandomForestClassifier(100, random_state=0)),
    "one-hot logistic": make_one_hot_pipeline(LogisticRegression()),
    "XGBoost": XGBClassifier(enable_categorical=True, n_jobs=1),
    "LightGBM": LGBMClassifier(verbose=-1, n_jobs=1),
}


def make_churn_frame(row_count, seed):
    """Return the churn sample without its ID column, with a 0/1 target and categorical dtypes."""
    frame = churn(row_count, seed).drop(columns="customer_id")
    frame = frame.assign(churned=(frame["churned"] == "yes").astype(int))
    return frame.astype(dict.fromkeys(frame.select_dtypes("str"), "category"))


def run_with_sklearn(model, x, y, folds, test_frame, with_importance):
    """Cross-validate `model` with one thread per fold and predict `test_frame`, using only scikit-learn."""

    def evaluate_fold(train_rows, validation_rows):
        """Fit and score a clone of the model on one fold, with permutation importance if requested."""
        fitted = clone(model).fit(x.iloc[train_rows], y[train_rows])
        validation_x, validation_y = x.iloc[validation_rows], y[validation_rows]
        roc_auc_score(validation_y, fitted.predict_proba(validation_x)[:, 1])
        if with_importance:
            permutation_importance(fitted, validation_x, validation_y, scoring="roc_auc", n_repeats=10, random_state=0)

    Parallel(-1, prefer="threads")(delayed(evaluate_fold)(*fold) for fold in folds)
    model.predict_proba(test_frame[x.columns])


def run_with_audit(model, train_frame, test_frame, with_importance, with_refit_check=True):
    """Cross-validate `model` and predict `test_frame` through an audit, optionally with threshold and importance."""
    audit = diagnostics.audit(train_frame, "churned", estimator=model, test_file=test_frame)
    if with_refit_check:
        audit.runner.get_result("refit_comparison")
    audit.context.start_cv().result()
    audit.context.get_model().predict(audit.dataset.get_input_rows(audit.dataset.test))
    if with_importance:
        audit.open_test()
        audit.threshold()
        audit.importance()


def measure_overhead(name, model, row_count):
    """Return a table row with the scikit-learn time of each workload, and the audit's time as a multiple of it."""
    train_frame, test_frame = make_churn_frame(row_count, 0), make_churn_frame(row_count // 4, 1)
    x, y = train_frame.drop(columns="churned"), train_frame["churned"]
    model, folds = clone(model).fit(x, y), diagnostics.audit(train_frame, "churned", test_size=0).dataset.folds
    result_row = {"model": name, "rows": row_count}
    for workload, with_importance in (("fits and predictions", False), ("with importance", True)):
        sklearn_seconds = measure_seconds(run_with_sklearn, model, x, y, folds, test_frame, with_importance)
        audit_seconds = measure_seconds(run_with_audit, model, train_frame, test_frame, with_importance)
        result_row |= {
            f"{workload}, by itself": sklearn_seconds,
            f"{workload}, ours × that": audit_seconds / sklearn_seconds,
        }
    checked_seconds, unchecked_seconds = (
        measure_min_seconds(partial(run_with_audit, model, train_frame, test_frame, False, with_refit_check))
        for with_refit_check in (True, False)
    )
    return result_row | {"with the refit check × without": checked_seconds / unchecked_seconds}


def main():
    warm_up_kernels()
    # An untimed run, which imports shap.
    run_with_audit(MODELS["XGBoost"], make_churn_frame(500, 0), make_churn_frame(200, 1), True, with_refit_check=False)
    print_table(
        measure_overhead(name, model, row_count) for row_count in (2000, 20_000) for name, model in MODELS.items()
    )
