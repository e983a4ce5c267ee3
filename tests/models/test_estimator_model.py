"""EstimatorModel's results for a user's estimator, compared with scikit-learn and shap."""

import joblib
import numpy as np
import pandas as pd
import pytest
import shap
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score, validation_curve
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from skops import io as skops

import diagnostics
from diagnostics import InputError
from diagnostics.models.estimator.loading import load_estimator
from diagnostics.trees.importance import PermutationPlan
from tests.helpers import get_findings_by_code, make_audit, make_signal_frame
from tests.models.user_estimators import (
    CATEGORICAL_COLUMNS,
    NUMERIC_COLUMNS,
    convert_to_categoricals,
    make_forest_pipeline,
    make_lightgbm_estimator,
    make_one_hot_pipeline,
    make_subscribers_frame,
    make_xgboost_classifier,
)

TRAINING, LATER = (
    convert_to_categoricals(make_subscribers_frame(1300)),
    convert_to_categoricals(make_subscribers_frame(400, 1)),
)
X, Y = TRAINING.drop(columns="churned"), (TRAINING["churned"] == "yes").astype(int)
CUSTOMER_IDS = np.random.default_rng(0).permutation(len(TRAINING)) + 5000


def make_estimator_audit(estimator, frame=TRAINING, **settings):
    return make_audit(frame, "churned", estimator=estimator, **{"trees": 4, "folds": 3} | settings)


def make_small_forest_pipeline(**parameters):
    return make_forest_pipeline(n_estimators=5, **parameters)


def get_test_score(audit):
    """Return the main metric on the open test set, without running the checks."""
    return audit.ask("test_scores").scores[0].test.mean


@pytest.fixture(scope="module", params=[make_forest_pipeline, make_xgboost_classifier, make_lightgbm_estimator])
def fitted(request):
    """A fitted estimator, and its audit with a separate test file."""
    model = request.param().fit(X, Y)
    return model, make_estimator_audit(model, test_file=LATER)


def test_fold_scores_match_cross_val_score(fitted):
    model, audit = fitted
    folds = audit.models().folds.query("model == 'yours' and metric == 'roc_auc'")
    np.testing.assert_allclose(folds["score"], cross_val_score(model, X, Y, cv=audit.dataset.folds, scoring="roc_auc"))


def test_fitted_estimator_scores_the_test_file(fitted):
    model, audit = fitted
    audit.open_test()
    expected = roc_auc_score(LATER["churned"], model.predict_proba(LATER[X.columns])[:, 1])
    assert audit.findings().test_score == pytest.approx(expected)


def test_permutation_importance_matches_scikit_learn(fitted):
    model, audit = fitted
    actual = audit.importance().repeats.query("fold == 1").groupby("feature")["permutation"]
    (train_indices, validation_indices), plan = audit.dataset.folds[0], PermutationPlan(X.shape[1] + 2, (), 42)
    refit, row_indices = (
        clone(model).fit(X.iloc[train_indices], Y[train_indices]),
        plan.sample_validation_rows(audit.dataset.matrix, 0),
    )
    reference = permutation_importance(
        refit, X.iloc[validation_indices], Y[validation_indices], scoring="roc_auc", n_repeats=6, random_state=0
    )
    np.testing.assert_allclose(actual.mean()[X.columns], reference.importances_mean, atol=0.025)

    def compute_auc(frame):
        return roc_auc_score(Y[row_indices], refit.predict_proba(frame)[:, 1].round(12))

    sample = X.iloc[row_indices]
    for name in X:  # with the same permutation, the values are equal
        permuted = sample.assign(
            **{name: sample[name].iloc[plan.draw_permutations(len(row_indices), 0)[:, 0]].set_axis(sample.index)}
        )
        assert actual.first()[name] == pytest.approx(compute_auc(sample) - compute_auc(permuted), abs=1e-9)


def test_shap_values_match_tree_explainer_summed_by_input_column(fitted):
    model, audit = fitted
    train_indices, validation_indices = audit.dataset.folds[0]
    refit, sample = clone(model).fit(X.iloc[train_indices], Y[train_indices]), X.iloc[validation_indices[:15]]
    actual = (
        audit.context.get_model()
        .explain_rows(audit.dataset.get_input_rows(audit.dataset.train.iloc[validation_indices[:15]]), 0)
        .shap_values[..., 0]
    )
    if hasattr(refit, "steps"):
        values = shap.TreeExplainer(refit[-1]).shap_values(refit[0].transform(sample))[..., 1]
        lineage = np.array([[name in output_name for output_name in refit[0].get_feature_names_out()] for name in X])
        expected = values @ lineage.T
    else:
        expected = shap.TreeExplainer(refit).shap_values(sample)
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    table = audit.importance().table.set_index("feature")
    assert table["mdi"].sum() == pytest.approx(1)
    assert sorted(table.index[table["probe"]]) == ["coin", "random_id"]
    assert table.loc["late_payment", "shap"] > 2 * table.loc["random_id", "shap"]


def test_oob_score_matches_scikit_learn():
    model = make_forest_pipeline(n_estimators=40, oob_score=True)
    expected = roc_auc_score(Y, clone(model).fit(X, Y)[-1].oob_decision_function_[:, 1])
    assert make_estimator_audit(model, test_size=0).oob().verdicts[0].oob == pytest.approx(expected)


def test_booster_depth_curve_matches_validation_curve_and_reports_overfit():
    audit = make_estimator_audit(make_xgboost_classifier(max_depth=12, learning_rate=0.9), test_size=0)
    curve = audit.depth().curves.query("model == 'yours' and metric == 'roc_auc'").set_index("depth").loc[[2, 6]]
    options = {"param_name": "max_depth", "param_range": [2, 6], "cv": audit.dataset.folds, "scoring": "roc_auc"}
    train_indices, cv = validation_curve(make_xgboost_classifier(learning_rate=0.9), X, Y, **options)
    np.testing.assert_allclose(curve[["train", "cv"]], np.column_stack([train_indices.mean(axis=1), cv.mean(axis=1)]))
    assert get_findings_by_code(audit)["overfit"].remedy is None


class RecordingClassifier(LogisticRegression):
    """A classifier that records the arguments of each call on any of its instances in `calls`."""

    calls = None

    def fit(self, x, y):
        RecordingClassifier.calls.append(("fit", id(self), x, y))
        return super().fit(x[["n"]], y)

    def predict_proba(self, x):
        RecordingClassifier.calls.append(("predict", id(self), x, None))
        return super().predict_proba(x[["n"]])


def test_estimator_input_equals_pandas_read_of_a_standard_csv(tmp_path):
    rng = np.random.default_rng(0)
    clean = pd.DataFrame(
        {"n": rng.normal(size=200).round(2), "count": rng.integers(0, 9, 200), "y": ["Bad", "Good"] * 100}
    )
    clean = clean.assign(
        sex=rng.choice(["Male", "male", "Female"], 200), flag=rng.random(200) < 0.5, rate="12%", day="2024-01-05"
    )
    clean.to_csv(tmp_path / "clean.csv", index=False)
    clean.to_csv(tmp_path / "german.csv", index=False, sep=";", decimal=",", encoding="utf-16")
    expected, RecordingClassifier.calls = pd.read_csv(tmp_path / "clean.csv"), []
    audit = make_audit(tmp_path / "german.csv", "y", estimator=RecordingClassifier(), test_size=0)
    audit.predictions()
    _, _, x, y = next(call for call in RecordingClassifier.calls if call[0] == "fit")
    pd.testing.assert_frame_equal(x, expected.drop(columns="y").loc[x.index])
    assert list(y) == list(expected["y"][x.index])


def test_primary_table_is_scored_by_refits_and_not_by_the_fitted_estimator():
    frame = make_signal_frame()
    x, model = frame.drop(columns="y"), DecisionTreeClassifier(random_state=0)
    unfitted, fitted = (
        make_audit(frame, estimator=estimator, trees=2) for estimator in (model, clone(model).fit(x, frame["y"]))
    )
    for audit in (unfitted, fitted):
        audit.open_test()
    pd.testing.assert_frame_equal(fitted.predictions(), unfitted.predictions())
    assert get_test_score(fitted) == get_test_score(unfitted) < 0.9
    assert list(fitted.score(x).table["probability"]) == list(frame["y"])


@pytest.mark.parametrize("label_encoded_as_one", ["gone", "stays"])
def test_integer_classes_are_matched_to_target_labels_in_either_order(label_encoded_as_one):
    training, later = (
        table.assign(churned=table["churned"].map({"yes": "gone", "no": "stays"})) for table in (TRAINING, LATER)
    )
    audit = make_estimator_audit(
        make_xgboost_classifier().fit(X, (training["churned"] == label_encoded_as_one).astype(int)),
        training,
        test_file=later,
    )
    audit.open_test()
    assert get_test_score(audit) > 0.75


def test_used_leak_is_critical_and_its_remedy_gives_the_reported_score():
    frame = TRAINING.assign(customer_id=CUSTOMER_IDS, refund=20.0 * Y)
    forest = RandomForestClassifier(4, max_features=None, max_depth=4, random_state=0)
    model = make_one_hot_pipeline(forest, remainder="passthrough").fit(frame.drop(columns="churned"), frame["churned"])
    audit = make_estimator_audit(model, frame, folds=2)
    leak = get_findings_by_code(audit)["target-leak"]
    assert (leak.severity, leak.columns) == ("critical", ("refund",))
    corrected_audit = audit.with_settings(**leak.remedy.changes)
    assert corrected_audit.findings().score.mean == pytest.approx(leak.cost.without_fault)
    assert leak.cost.without_fault < 0.9


def test_used_identifier_and_protected_column_are_reported():
    model = make_small_forest_pipeline().set_params(columntransformer__remainder="passthrough")
    audit = make_estimator_audit(model, TRAINING.assign(customer_id=CUSTOMER_IDS), protected=["age"], folds=2)
    findings = get_findings_by_code(audit)
    assert (findings["identifier"].severity, findings["protected-column"].columns) == ("warning", ("age",))


def test_leak_dropped_by_the_pipeline_is_not_reported():
    frame = TRAINING.assign(refund=20.0 * Y)
    drop_leak = FunctionTransformer(lambda x: x.drop(columns="refund"))
    for model in (make_small_forest_pipeline(), make_pipeline(drop_leak, make_small_forest_pipeline())):
        assert not make_estimator_audit(model, frame, folds=2).findings().critical_findings


@pytest.mark.parametrize(
    ("model", "message_pattern"),
    [
        (LogisticRegression(), r"failed on “late_payment”.*could not convert string"),
        (
            make_pipeline(ColumnTransformer([("n", "passthrough", NUMERIC_COLUMNS)]), LogisticRegression()),
            "on “monthly_fee”.*NaN",
        ),
        (
            make_pipeline(ColumnTransformer([("n", OneHotEncoder(), ["absent"])]), LogisticRegression()),
            "needs “absent”",
        ),
        (LinearRegression(), "Regression needs numbers"),
        (FrozenEstimator(make_small_forest_pipeline().fit(X, Y)), "frozen"),
        (PCA(), "neither a classifier"),
        ({"model": 1}, "not an estimator"),
    ],
)
def test_estimator_error_names_the_cause_and_the_column(model, message_pattern):
    with pytest.raises(InputError, match=message_pattern):
        make_estimator_audit(model, make_subscribers_frame(300)).models()


def test_only_permutation_importance_is_available_when_steps_mix_columns():
    result = make_audit(
        make_signal_frame(), estimator=make_pipeline(PCA(), DecisionTreeClassifier(max_depth=3)), folds=2
    ).importance()
    assert result.available_methods == ["permutation"] and "mix the columns" in result.caveat
    assert result.table["feature"][0] == "a"


def test_loaded_audit_requires_the_estimator_only_for_new_results(tmp_path):
    audit = make_estimator_audit(make_small_forest_pipeline(), make_subscribers_frame(500), folds=2)
    score = audit.findings().score
    diagnostics.save(audit, path := tmp_path / "a.forestaudit")
    reopened = diagnostics.load(path)
    assert reopened.findings().score == score
    for operation in (
        reopened.explain,
        reopened.open_test,
        lambda: reopened.with_settings(folds=4),
        lambda: reopened.score(X),
    ):
        with pytest.raises(InputError, match="--estimator"):
            operation()
    reopened_with_estimator = diagnostics.load(path, estimator=make_small_forest_pipeline())
    np.testing.assert_allclose(reopened_with_estimator.explain().values, audit.explain().values)
    assert reopened_with_estimator.runner.get_refit_caution() is None
    assert diagnostics.load(path, estimator=make_small_forest_pipeline(max_depth=2)).findings().score != score


@pytest.mark.parametrize(
    "make_estimator",
    [
        make_xgboost_classifier,
        make_lightgbm_estimator,
        lambda: make_pipeline(
            ColumnTransformer([("c", OneHotEncoder(), CATEGORICAL_COLUMNS)]), RandomForestClassifier(3)
        ),
    ],
)
def test_skops_file_with_only_trusted_types_loads(make_estimator, tmp_path):
    skops.dump(model := make_estimator().fit(X, Y), tmp_path / "m.skops")
    np.testing.assert_array_equal(load_estimator(tmp_path / "m.skops").predict_proba(X), model.predict_proba(X))


def test_pickle_or_untrusted_type_requires_the_trust_flag(tmp_path):
    joblib.dump(LogisticRegression(), tmp_path / "m.joblib")
    skops.dump(make_pipeline(FunctionTransformer(np.load), LogisticRegression()), tmp_path / "function.skops")
    skops.dump(make_pipeline(FunctionTransformer(pd.isna), LogisticRegression()), tmp_path / "foreign.skops")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="--trust-estimator"):
            load_estimator(path)
        assert hasattr(load_estimator(path, trusted=True), "fit")
