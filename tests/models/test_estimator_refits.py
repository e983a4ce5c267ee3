"""Refits reuse what a fitted estimator records of its fit, and what its caller configured."""

import json

import numpy as np
import pandas as pd
import pytest
import shap
import sklearn
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.feature_selection import SelectKBest, mutual_info_classif
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    GroupKFold,
    KFold,
    TunedThresholdClassifierCV,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler, TargetEncoder
from skops import io as skops

import diagnostics
from diagnostics import InputError
from diagnostics.cli.main import main
from diagnostics.models.estimator import histogram_boosting, traversal
from diagnostics.models.estimator.loading import load_estimator
from tests.helpers import make_audit
from tests.models.estimator_cases import (
    CATEGORICAL_FEATURES,
    NUMERIC_FEATURES,
    make_encoded_pipeline,
    make_forest,
    make_forest_regressor,
    make_histogram_booster,
    make_lightgbm,
    make_scaled_pipeline,
    make_table,
)

TRAINING, LATER = make_table(500, 0), make_table(300, 1)
X, Y = TRAINING[NUMERIC_FEATURES], TRAINING["churned"]


def make_estimator_audit(estimator, target="churned", columns=NUMERIC_FEATURES, table=TRAINING, **settings):
    return make_audit(table[[*columns, target]], target, estimator=estimator, **{"trees": 2, "folds": 3} | settings)


@pytest.mark.parametrize(
    "estimator",
    [
        make_encoded_pipeline(make_forest(random_state=None, n_estimators=5), TargetEncoder()),
        make_encoded_pipeline(
            GridSearchCV(LogisticRegression(), {"alpha": np.logspace(3, -3, 9)}, cv=KFold(2, shuffle=True))
        ),
        make_encoded_pipeline(make_pipeline(SelectKBest(mutual_info_classif, k=5), make_forest(n_estimators=5))),
    ],
)
@pytest.mark.filterwarnings("ignore:lbfgs failed")
def test_every_step_is_seeded(estimator):
    first, second = (
        make_estimator_audit(estimator, columns=NUMERIC_FEATURES + CATEGORICAL_FEATURES).predictions() for _ in range(2)
    )
    pd.testing.assert_frame_equal(first, second)


def test_scikit_learn_config_is_propagated_to_the_pool():
    select_age = make_column_transformer((StandardScaler(), ["age"]))  # which needs the imputer's output to have names
    with sklearn.config_context(transform_output="pandas"):
        model = make_pipeline(SimpleImputer(), select_age, LogisticRegression())
        audit = make_estimator_audit(model, test_size=0)
        expected = cross_val_score(model, X, Y, cv=audit.dataset.folds, scoring="roc_auc")
        fitted = clone(model).fit(X, Y)
        probabilities = fitted.predict_proba(LATER[NUMERIC_FEATURES])[:, 1]
    np.testing.assert_allclose(audit.context.get_fold_scores()["roc_auc"], expected)
    np.testing.assert_allclose(
        make_estimator_audit(fitted).score(LATER[NUMERIC_FEATURES]).table["probability"], probabilities
    )


@pytest.mark.parametrize("positive", ["0", "1"])
@pytest.mark.parametrize(
    "wrapper",
    [
        FixedThresholdClassifier(make_forest(n_estimators=30), threshold=0.55),
        FixedThresholdClassifier(make_forest(n_estimators=30), threshold=0.8, pos_label=0),
        TunedThresholdClassifierCV(make_scaled_pipeline(LogisticRegression()), cv=2),
    ],
)
def test_estimator_threshold_is_the_default_rule(wrapper, positive):
    fitted = clone(wrapper).fit(X, Y)
    audit = make_estimator_audit(fitted, positive=positive)
    assert list(audit.score(LATER[NUMERIC_FEATURES]).table["flag"]) == list(
        fitted.predict(LATER[NUMERIC_FEATURES]) == int(positive)
    )
    assert audit.threshold(max_fpr=0.1).cut.fpr.mean <= 0.1
    assert audit.threshold(model_threshold=True).rule.kind == "model_threshold"


def test_default_rule_is_best_f1_without_an_estimator_threshold():
    assert make_estimator_audit(make_forest().fit(X, Y)).review.rule.kind == "best_f1"


def test_lightgbm_categorical_feature_argument_is_applied_to_refits():
    table = TRAINING.assign(store=TRAINING["store"].astype(int))
    x, declared = table[[*NUMERIC_FEATURES, "store"]], {"categorical_feature": ["store"]}
    audit = make_estimator_audit(make_lightgbm().fit(x, Y, **declared), columns=list(x), table=table, test_size=0)
    expected = cross_val_score(make_lightgbm(), x, Y, cv=audit.dataset.folds, scoring="roc_auc", params=declared)
    np.testing.assert_allclose(audit.context.get_fold_scores()["roc_auc"], expected)


def test_category_absent_from_the_table_is_preserved_for_the_fitted_estimator():
    columns = NUMERIC_FEATURES + CATEGORICAL_FEATURES
    fitted = make_lightgbm().fit(TRAINING[columns], Y)
    table = TRAINING.query("plan != 'trial'").astype({"plan": "str"})
    actual = make_estimator_audit(fitted, columns=columns, table=table).score(LATER[columns]).table["probability"]
    np.testing.assert_allclose(actual, fitted.predict_proba(LATER[columns])[:, 1])


def test_t_and_f_strings_are_passed_to_the_estimator_as_booleans():
    training, later = (table[NUMERIC_FEATURES].assign(is_old=table["age"] > 50) for table in (TRAINING, LATER))
    fitted = make_forest().fit(training, Y)
    audit = make_estimator_audit(fitted, columns=list(training), table=training.assign(churned=Y))
    scored = audit.score(later.assign(is_old=later["is_old"].map({True: "t", False: "f"})))
    np.testing.assert_allclose(scored.table["probability"], fitted.predict_proba(later)[:, 1])
    assert not scored.unfamiliar["unseen"].any()


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (make_lightgbm(early_stopping_rounds=5), "Pass the fitted model"),
        (GridSearchCV(make_forest(), {"max_depth": [2]}, cv=GroupKFold(2)), "--group"),
        (GridSearchCV(make_forest(), {"max_depth": [2]}, refit=False), "refit=False"),
        (GridSearchCV(make_forest(), {"max_depth": [2]}, cv=KFold(2).split(X)), "cannot be refitted"),
    ],
)
def test_estimator_that_cannot_be_refitted_raises_with_the_fix(estimator, message):
    with pytest.raises(InputError, match=message):
        make_estimator_audit(estimator)


def test_traversal_is_not_used_if_it_does_not_reproduce_predictions(monkeypatch):
    expected = make_estimator_audit(make_forest()).importance().table_without_probes.set_index("feature")["permutation"]
    convert_trees = traversal.convert_sklearn_trees

    def convert_with_shifted_thresholds(*arguments):
        trees = convert_trees(*arguments)
        trees.nodes["threshold"] += 1
        return trees

    monkeypatch.setattr(traversal, "convert_sklearn_trees", convert_with_shifted_thresholds)
    audit = make_estimator_audit(make_forest())
    result = audit.importance()
    pd.testing.assert_series_equal(result.table_without_probes.set_index("feature")["permutation"], expected)
    assert result.available_methods == ["mdi", "permutation"] and audit.context.get_model().needs_refit_per_depth


def test_rare_derived_flag_is_traced_to_its_input_column():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(4000, 2)), columns=["noise", "reading"])

    def flag_narrow_band(frame):
        return frame[["noise"]].assign(is_in_band=frame["reading"].between(0.3, 0.313))

    table["y"] = 30 * flag_narrow_band(table)["is_in_band"] + table["noise"]
    model = make_pipeline(FunctionTransformer(flag_narrow_band), make_forest_regressor(n_estimators=3, max_depth=3))
    repeats = make_audit(table, estimator=model, trees=2).importance().repeats.query("feature == 'reading'")
    assert (repeats.groupby("fold")["permutation"].mean() > 0.3).all()


def test_histogram_boosting_shap_matches_tree_explainer():
    x = X.mask(np.random.default_rng(0).random(X.shape) < 0.1)
    booster = make_histogram_booster().fit(x, TRAINING["tier"])
    values, base_values = histogram_boosting.compute_shap(booster, x[:40])
    explainer = shap.TreeExplainer(booster)
    np.testing.assert_allclose(values, explainer.shap_values(x[:40]), atol=1e-9)
    np.testing.assert_allclose(base_values, explainer.expected_value, atol=1e-9)


def test_histogram_boosting_shap_attributes_a_categorical_split_to_its_column():
    x = TRAINING[["visits", "plan"]]
    effect = 10.0 * x["plan"].isin(["pro", "plus"])
    booster = HistGradientBoostingRegressor(max_iter=1, learning_rate=1).fit(x, effect)
    values, _ = histogram_boosting.compute_shap(booster, x)
    np.testing.assert_allclose(values[..., 0], np.column_stack([np.zeros(len(x)), effect - effect.mean()]), atol=1e-4)
    assert histogram_boosting.compute_gains(booster).argmax() == 1


@pytest.mark.parametrize("estimator", [make_histogram_booster(), make_forest(categorical_features="from_dtype")])
def test_skops_file_of_a_categorical_model_loads_without_the_trust_flag(estimator, tmp_path):
    x = TRAINING[NUMERIC_FEATURES + CATEGORICAL_FEATURES]
    skops.dump(fitted := clone(estimator).fit(x, Y), tmp_path / "m.skops")
    np.testing.assert_array_equal(load_estimator(tmp_path / "m.skops").predict_proba(x), fitted.predict_proba(x))


def test_estimator_prints_do_not_corrupt_json_on_stdout(tmp_path, capsys):
    model = CalibratedClassifierCV(make_lightgbm(verbose=1), cv=2).fit(X, Y)
    skops.dump(make_pipeline(FunctionTransformer(print_and_return), model), tmp_path / "m.skops")
    TRAINING[[*NUMERIC_FEATURES, "churned"]].to_csv(tmp_path / "t.csv", index=False)
    capsys.readouterr()
    flags = ["--estimator", str(tmp_path / "m.skops"), "--trust-estimator", "--only", "threshold", "--json", "-"]
    assert main(["run", str(tmp_path / "t.csv"), "--target", "churned", *flags]) == 0
    captured = capsys.readouterr()
    assert json.loads(captured.out)["threshold"]["status"] == "ok" and "[LightGBM]" not in captured.err


def print_and_return(frame):
    print("transforming")
    return frame


def test_loaded_regression_audit_warns_when_refit_predictions_differ(tmp_path):
    audit = make_estimator_audit(make_forest_regressor(), "spend")
    audit.predictions()
    audit.runner.get_result("held_out").outputs.iloc[0] += 0.4 * TRAINING["spend"].std()
    diagnostics.save(audit, tmp_path / "a.forestaudit")
    reopened = diagnostics.load(tmp_path / "a.forestaudit", estimator=make_forest_regressor())
    with pytest.warns(UserWarning, match="differ from the saved ones"):
        reopened.importance()
