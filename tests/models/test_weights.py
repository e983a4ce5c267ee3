"""Fits under a weight or an exposure column, against plain scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import shap
from sklearn import config_context, metrics
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import diagnostics
from diagnostics.data.matrix import ALL_ROWS
from diagnostics.errors import InputError
from diagnostics.exports.provenance import find_weighting_proposals, list_general_cautions
from diagnostics.trees.grow import round_weights
from diagnostics.trees.importance import PermutationPlan, append_probes
from tests.checks.helpers import get_verdict_text
from tests.helpers import get_findings_by_code, make_audit, make_signal_frame


def make_weighted_frame(row_count=400, **options):
    frame = make_signal_frame(row_count, **options)
    return frame.assign(w=np.random.default_rng(1).lognormal(8, 1, row_count))


def make_claims_frame(row_count=6000):
    """Return policies whose claim count is Poisson, at a yearly rate that depends on age and region."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.integers(18, 80, row_count), "region": rng.choice(list("abc"), row_count)})
    frame["years"] = rng.uniform(0.05, 1, row_count)
    frame["rate"] = 0.6 * np.exp(-0.04 * (frame["age"] - 18) + 0.7 * (frame["region"] == "a"))
    return frame.assign(y=rng.poisson(frame["rate"] * frame["years"]))


@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize("model", ["forest", "bagging", "linear", "boosting"])
def test_out_of_fold_predictions_match_scikit_learn(model, is_regression):
    audit = make_audit(make_weighted_frame(is_regression=is_regression), "y", weight="w", model=model, folds=2, trees=5)
    matrix, estimator = audit.dataset.matrix, audit.context.get_model().build_sklearn_estimator()
    assert audit.dataset.feature_names == list("abcd")
    (train, validation), x = matrix.folds[0], matrix.x.astype(float)
    is_forest = model in ("forest", "bagging")
    weights = matrix.weights[train] / (1 if is_forest else matrix.weights.mean())
    y = matrix.scale.inverse_transform(matrix.scale.transform(matrix.y)) if is_forest else matrix.y
    parameter = f"{estimator.steps[-1][0]}__sample_weight" if model == "linear" else "sample_weight"
    estimator.fit(x[train], matrix.scale.transform(y[train]) if is_forest else y[train], **{parameter: weights})
    expected = estimator.predict(x[validation]) if is_regression else estimator.predict_proba(x[validation])[:, 1]
    expected = matrix.scale.inverse_transform(expected) if is_forest else expected
    result = audit.context.start_cv().result()
    np.testing.assert_allclose(result.predictions[validation, 0], expected, atol=1e-9)
    score = metrics.r2_score if is_regression else metrics.roc_auc_score
    expected_score = score(matrix.y[validation], expected, sample_weight=matrix.weights[validation])
    assert result.scores[audit.context.metric.name][0] == pytest.approx(expected_score)


@pytest.mark.parametrize("has_integer_weights", [False, True])
@pytest.mark.parametrize("model", ["tree", "extra-trees"])
def test_trees_without_a_bootstrap_match_scikit_learn_on_the_rounded_weights(model, has_integer_weights):
    frame = make_weighted_frame()
    audit = make_audit(
        frame.assign(w=frame["w"].round()) if has_integer_weights else frame, "y", weight="w", model=model
    )
    matrix, audited_model = audit.dataset.matrix, audit.context.get_model()
    rounded = round_weights(matrix.weights)
    np.testing.assert_allclose(rounded / rounded.sum(), matrix.weights / matrix.weights.sum(), rtol=1e-3)
    assert np.array_equal(rounded, matrix.weights) == has_integer_weights
    estimator = audited_model.build_sklearn_estimator().fit(matrix.x, matrix.y, sample_weight=rounded)
    test_rows = audit.dataset.get_input_rows(audit.dataset.test)
    expected = estimator.predict_proba(audit.dataset.build_model_input(test_rows))[:, 1]
    np.testing.assert_allclose(audited_model.predict(test_rows)[:, 0], expected, atol=1e-12)


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
def test_oob_matches_scikit_learn_when_one_row_is_drawn_over_255_times():
    frame = make_weighted_frame(800)
    frame.loc[0, "w"] = frame["w"].sum()
    audit = make_audit(frame, "y", weight="w", test_size=0)
    matrix = audit.dataset.matrix
    forest = RandomForestClassifier(20, random_state=0, oob_score=True).fit(matrix.x, matrix.y, matrix.weights)
    has_votes = forest.oob_decision_function_.sum(axis=1) > 0
    expected = metrics.roc_auc_score(
        matrix.y[has_votes], forest.oob_decision_function_[has_votes, 1], sample_weight=matrix.weights[has_votes]
    )
    assert audit.context.start_oob().result().scores_by_tree_count["roc_auc"][-1] == pytest.approx(expected)
    finding = get_findings_by_code(audit)["concentrated-weights"]
    assert finding.columns == ("w",) and "1 row of the 800" in finding.message


def test_importance_matches_scikit_learn_and_shap():
    audit = make_audit(make_weighted_frame(), "y", weight="w", folds=2, trees=5, metric="brier")
    matrix, plan = append_probes(audit.dataset.matrix, audit.settings.seed), PermutationPlan(6, (), audit.settings.seed)
    mdi, abs_shap, shap_weights, score_drops = [], [], [], []
    for fold_index, (train, _) in enumerate(matrix.folds):
        forest = RandomForestClassifier(5, random_state=0).fit(matrix.x[train], matrix.y[train], matrix.weights[train])
        rows = plan.sample_validation_rows(matrix, fold_index)
        x, y, weights = matrix.x[rows], matrix.y[rows], matrix.weights[rows]
        mdi.append(forest.feature_importances_[0])
        abs_shap.extend(np.abs(shap.TreeExplainer(forest).shap_values(x)[:, 0, 1]))
        shap_weights.extend(weights)
        for donors in plan.draw_permutations(len(rows), fold_index).T:
            before, after = (
                metrics.brier_score_loss(y, forest.predict_proba(values)[:, 1], sample_weight=weights)
                for values in (x, np.column_stack([x[donors, 0], x[:, 1:]]))
            )
            score_drops.append(after - before)
    expected = [np.mean(mdi), np.average(abs_shap, weights=shap_weights), np.mean(score_drops)]
    assert list(audit.importance().get_feature_row("a")[["mdi", "shap", "permutation"]]) == pytest.approx(expected)


def test_target_encoding_is_the_weighted_mean():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": rng.choice(list("abcdefghijkl"), 6000), "y": rng.integers(0, 2, 6000)})
    frame["w"] = np.where((frame["shop"] == "a") & (frame["y"] == 1), 9, 1)
    label_means = make_audit(frame, "y", weight="w", positive="1").dataset.matrix.fit_label_means(ALL_ROWS)[0]
    assert label_means[:2] == pytest.approx([0.9, 0.5], abs=0.05)


@pytest.mark.parametrize(
    ("estimator", "parameter"),
    [
        (LogisticRegression(), "sample_weight"),
        (make_pipeline(StandardScaler(), LogisticRegression()), "logisticregression__sample_weight"),
        (GridSearchCV(LogisticRegression(), {"alpha": [1e4, 1]}, cv=2), "sample_weight"),
        (CalibratedClassifierCV(LogisticRegression(), cv=2), "sample_weight"),
        (KNeighborsClassifier(), None),
    ],
)
def test_user_estimator_gets_sample_weight_or_is_told_that_it_cannot(estimator, parameter):
    audit = make_audit(make_weighted_frame(), "y", weight="w", estimator=estimator, folds=2)
    rows, (train, validation) = audit.dataset.train, audit.dataset.folds[0]
    x, fit_arguments = rows[list("abcd")], {parameter: rows["w"].iloc[train].to_numpy()} if parameter else {}
    expected = (
        clone(estimator).fit(x.iloc[train], rows["y"].iloc[train], **fit_arguments).predict_proba(x.iloc[validation])
    )
    np.testing.assert_allclose(audit.context.start_cv().result().predictions[validation, 0], expected[:, 1], atol=1e-6)
    assert any("takes no sample_weight" in caution for caution in list_general_cautions(audit)) == (not parameter)


def test_weights_follow_a_user_estimators_metadata_routing():
    frame = make_weighted_frame()
    plain = make_audit(frame, "y", weight="w", estimator=make_pipeline(LogisticRegression()))
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(LogisticRegression().set_fit_request(sample_weight=True))
        routed = make_audit(frame, "y", weight="w", estimator=pipeline)
    np.testing.assert_allclose(routed.context.get_fold_scores()["brier"], plain.context.get_fold_scores()["brier"])


@pytest.mark.parametrize(
    ("replace_weights", "message"),
    [
        (lambda weights: weights.mask(weights.index == 6), r"missing in 1 row \(first in row 7\)"),
        (lambda weights: weights.mask(weights.index == 6, -2), r"negative in 1 row \(first in row 7, -2\)"),
        (lambda weights: weights * 0, "is 0 in every row"),
        (lambda weights: "heavy", "does not hold numbers"),
    ],
)
def test_unusable_weights_are_rejected(replace_weights, message):
    frame = make_weighted_frame()
    with pytest.raises(InputError, match=message) as error:
        make_audit(frame.assign(w=replace_weights(frame["w"])), "y", weight="w")
    assert error.value.option == "weight"


def test_rows_of_weight_zero_are_left_out_and_counted():
    frame = make_weighted_frame()
    dataset = make_audit(frame.assign(w=frame["w"].mask(frame.index < 30, 0)), "y", weight="w").dataset
    assert len(dataset.train) + len(dataset.test) == 370
    assert "Left out 30 rows whose weight is 0." in dataset.notes


@pytest.fixture(scope="module")
def claims_audit():
    return make_audit(make_claims_frame(), exposure="years", exclude=["rate"], folds=4)


@pytest.mark.usefixtures("use_default_boosting")
@pytest.mark.parametrize("model", ["forest", "linear", "boosting"])
def test_exposure_models_recover_the_planted_rate(model):
    audit = make_audit(make_claims_frame(), exposure="years", exclude=["rate"], folds=3, model=model)
    rates = audit.context.start_cv().result().predictions[:, 0]
    train = audit.dataset.train
    assert np.corrcoef(train["rate"], rates)[0, 1] > 0.8 and rates.min() > 0
    assert rates @ train["years"] == pytest.approx(train["y"].sum(), rel=0.05)
    assert audit.importance().table.set_index("feature")["shap"].idxmax() == "age"


def test_claims_model_is_judged_by_poisson_deviance(claims_audit, tmp_path):
    findings = claims_audit.findings()
    assert findings.metric == "poisson_deviance" and not findings.has_no_signal
    assert f"{1 - findings.score.mean / findings.baseline.score:.1%} below the baseline's" in get_verdict_text(
        claims_audit
    )
    assert claims_audit.context.get_model_spec().min_samples_leaf > 50
    diagnostics.save(claims_audit, tmp_path / "a.forestaudit")
    assert diagnostics.load(tmp_path / "a.forestaudit").context.metric.name == "poisson_deviance"


def test_metric_and_leaf_size_override_the_deviance_defaults(claims_audit):
    context = claims_audit.with_settings(metric="r2").context
    assert (context.task.deviance_power, context.get_model_spec().min_samples_leaf) == (None, 1)
    assert claims_audit.with_settings(min_samples_leaf=1).context.get_model_spec().min_samples_leaf == 1


def test_score_column_of_counts_is_scored_as_a_rate():
    frame = make_claims_frame()
    frame = frame.assign(expected=frame["rate"] * frame["years"]).drop(columns="rate")
    audit = make_audit(frame, "y", exposure="years", model_scores=["expected"])
    rows = audit.dataset.train
    count_deviance = metrics.mean_poisson_deviance(rows["y"], rows["expected"])
    assert audit.findings().score.mean == pytest.approx(count_deviance / rows["years"].mean())
    assert audit.findings().baseline.model_advantage.outcome == "better"


@pytest.mark.parametrize(
    ("transform_counts", "expected_metric"),
    [
        (lambda counts: counts, "poisson_deviance"),
        (lambda counts: counts * 700, "tweedie_deviance"),
        (lambda counts: counts * 0.37, "tweedie_deviance"),
        (lambda counts: counts + 0.5, "r2"),
        (lambda counts: -counts, "r2"),
    ],
)
def test_default_metric_without_an_exposure_follows_the_target(transform_counts, expected_metric):
    frame = make_claims_frame(600)
    assert (
        make_audit(frame.assign(y=transform_counts(frame["y"])), task="regression").context.metric.name
        == expected_metric
    )


def test_deviance_of_a_negative_target_and_exposure_of_classes_are_rejected():
    with pytest.raises(InputError, match="needs a target of 0 or more"):
        make_audit(make_signal_frame(is_regression=True), metric="poisson_deviance")
    with pytest.raises(InputError, match="needs a count or an amount"):
        make_audit(make_claims_frame(600), exposure="years", task="classification")


@pytest.mark.parametrize(
    ("name", "decimal_count", "expected_role"),
    [
        ("WTMEC2YR", 2, "weight"),
        ("fnlwgt", 0, "weight"),
        ("sample_weight", 1, "weight"),
        ("weight", 6, "weight"),
        ("weight", 1, None),  # a mass
        ("birth weight", 6, None),
        ("Exposure", 2, "exposure"),
        ("policy_years", 2, "exposure"),
    ],
)
def test_weighting_role_is_proposed_until_it_is_answered(name, decimal_count, expected_role):
    frame = make_claims_frame(300).drop(columns=["years", "rate"])
    frame.insert(0, name, np.random.default_rng(0).uniform(1, 90, 300).round(decimal_count))
    audit = make_audit(frame, task="regression")
    assert find_weighting_proposals(audit) == ({expected_role: name} if expected_role else {})
    if expected_role:
        assert f"(--{expected_role})" in list_general_cautions(audit)[0]
        for answer in ({expected_role: name}, {"keep": [name]}):
            assert find_weighting_proposals(audit.with_settings(**answer)) == {}


def test_a_few_huge_weights_are_reported_even_if_they_hold_under_half():
    frame = make_signal_frame(1000).assign(w=np.where(np.arange(1000) < 3, 200.0, 1.0))
    codes = [finding.code for finding in make_audit(frame, "y", weight="w", test_size=0).findings().findings]
    assert "concentrated-weights" in codes and "imbalance" not in codes
