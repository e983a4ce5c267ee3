"""Each result for a user's estimator equals its library's result, or is reported as unsupported with a reason."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.base import clone, is_classifier

import diagnostics
from diagnostics import InputError
from diagnostics.models.estimator.structure import get_chain, list_chains
from diagnostics.models.estimator.template import resolve_searches
from diagnostics.trees.importance import PermutationPlan
from tests.models.estimator_cases import ESTIMATOR_CASES, make_table

TRAINING, TEST = make_table(420, 0), make_table(150, 1)
OTHER_TRAINING_TABLES = make_table(420, 2), make_table(2000, 3)
OOB_MEMBER_COUNT = 17  # the minimum for which each row of TRAINING is out of bag at least once, with random_state=0
pytestmark = pytest.mark.filterwarnings(
    "ignore:X (has|does not have valid) feature names", "ignore:.*(eval_set|logitraw|Cannot compute class prob)"
)


def predict_outputs(estimator, x):
    """Return the estimator's most informative output: probabilities, margins, labels or numbers."""
    if not is_classifier(estimator):
        return estimator.predict(x)
    is_binary = len(estimator.classes_) == 2
    if hasattr(estimator, "predict_proba"):
        outputs = estimator.predict_proba(x)
        return outputs[:, 1] if is_binary and outputs.ndim == 2 else outputs
    return (
        estimator.decision_function(x)
        if is_binary and hasattr(estimator, "decision_function")
        else estimator.predict(x)
    )


def compute_score(metric, estimator, x, y, decimals):
    """Return scikit-learn's `metric` for the estimator on `x` and `y`, with outputs rounded to any `decimals`."""
    if metric == "accuracy":
        return metrics.accuracy_score(y, estimator.predict(x))
    score_roc_auc = partial(metrics.roc_auc_score, multi_class="ovr")
    function = {"roc_auc": score_roc_auc, "log_loss": metrics.log_loss, "r2": metrics.r2_score}[metric]
    outputs = predict_outputs(estimator, x)
    return function(y, outputs.round(decimals) if decimals else outputs)


def fit_clone(case, estimator, table, **fit_arguments):
    """Fit a clone of `estimator` on the case's input and target columns of `table`."""
    return clone(estimator).fit(case.get_input(table), table[case.target], **fit_arguments)


@pytest.fixture(scope="module", params=ESTIMATOR_CASES)
def audited(request, tmp_path_factory):
    """An audit of a fitted estimator from CSV files, and the library's own refit on each fold."""
    case, directory = ESTIMATOR_CASES[request.param], tmp_path_factory.mktemp("parity")
    fitted = fit_clone(case, case.estimator, TRAINING, **case.build_fit_arguments(TRAINING))
    for name, table in (("training.csv", TRAINING), ("test.csv", TEST)):
        table[[*case.columns, *case.settings.values(), case.target]].to_csv(directory / name, index=False)
    settings = {"test_file": directory / "test.csv", "folds": 2, "trees": 2} | case.settings
    audit = diagnostics.audit(directory / "training.csv", case.target, estimator=fitted, **settings)
    folds = [(TRAINING.iloc[fold.train], TRAINING.iloc[fold.validation]) for fold in audit.dataset.folds]
    reference = case.build_reference(fitted) if case.build_reference else case.estimator
    build_fit_arguments = (lambda table: {}) if case.build_reference else case.build_fit_arguments
    refits = [fit_clone(case, reference, training, **build_fit_arguments(training)) for training, _ in folds]

    def score_on_table(estimator, table, metric=audit.context.metric.name, decimals=None):
        return compute_score(metric, estimator, case.get_input(table), table[case.target], decimals)

    return SimpleNamespace(
        case=case,
        fitted=fitted,
        audit=audit,
        settings=settings,
        folds=folds,
        refits=refits,
        compute_score=score_on_table,
        directory=directory,
    )


def test_fold_scores_match_library_refits(audited):
    context = audited.audit.context
    for metric in {context.metric.name, "accuracy"} & {metric.name for metric in context.metrics}:
        expected = [
            audited.compute_score(refit, validation, metric)
            for refit, (_, validation) in zip(audited.refits, audited.folds, strict=True)
        ]
        # A threshold that no attribute records is estimated, to within about one row.
        tolerance = 0.005 if (metric, context.get_model().has_decision_threshold()) == ("accuracy", True) else 1e-6
        np.testing.assert_allclose(context.start_cv().result().scores[metric], expected, atol=tolerance)


def test_new_rows_are_predicted_by_the_fitted_estimator(audited):
    table = audited.audit.score(audited.directory / "test.csv").table
    x = audited.case.get_input(TEST)
    expected = predict_outputs(audited.fitted, x)
    columns = next(
        matches
        for pattern in ("^probability of", "^prediction$", "^(probability|score)$")
        if (matches := list(table.filter(regex=pattern)))
    )
    np.testing.assert_allclose(table[columns].astype(float).squeeze(axis=1), expected, atol=1e-6)
    if audited.audit.review.rule.kind == "model_threshold" and audited.case.target == "churned":
        assert list(table["flag"]) == list(audited.fitted.predict(x) == 1)


def test_no_refit_mismatch_when_fitted_on_same_other_or_more_rows(audited):
    case = audited.case
    assert not audited.audit.runner.get_result("refit_comparison").is_mismatch
    for table in OTHER_TRAINING_TABLES:
        other_estimator = fit_clone(case, case.estimator, table, **case.build_fit_arguments(table))
        audit = diagnostics.audit(
            audited.directory / "training.csv", case.target, estimator=other_estimator, folds=3, **case.settings
        )
        comparison = audit.runner.get_result("refit_comparison")
        assert not comparison.is_mismatch, comparison


def test_permutation_importance_matches_permuting_the_estimator_input(audited):
    audit, refit = audited.audit, audited.refits[0]
    plan, sign = PermutationPlan(len(audited.case.columns) + 2, (), audit.settings.seed), audit.context.metric.sign
    table = TRAINING.iloc[plan.sample_validation_rows(audit.dataset.matrix, 0)]
    actual = audit.importance().repeats.query("fold == 1 and repeat == 1").set_index("feature")["permutation"]
    for name in audited.case.columns:
        permuted = table.assign(
            **{name: table[name].iloc[plan.draw_permutations(len(table), 0)[:, 0]].set_axis(table.index)}
        )
        expected = sign * (
            audited.compute_score(refit, table, decimals=12) - audited.compute_score(refit, permuted, decimals=12)
        )
        assert actual[name] == pytest.approx(expected, abs=1e-6), name


def test_mdi_and_shap_are_available_or_have_a_caveat(audited):
    result, unsupported = audited.audit.importance(), audited.case.unsupported_diagnostics
    assert set(result.available_methods) == {"permutation", "mdi", "shap"} - set(unsupported)
    assert "because" in result.caveat or not {"mdi", "shap"} & unsupported
    if "mdi" not in unsupported:
        mdi = result.table.set_index("feature")["mdi"]
        assert mdi.sum() == pytest.approx(1) and mdi[audited.case.columns[0]] > 0.1


def test_shap_values_sum_to_library_predictions(audited):
    audit, validation = audited.audit, audited.folds[0][1][:25]
    if "shap" in audited.case.unsupported_diagnostics:
        with pytest.raises(InputError, match=r"SHAP (does not apply|cannot be given)"):
            audit.explain()
        return
    explanation = audit.context.get_model().explain_rows(
        audit.dataset.get_input_rows(audit.dataset.train.loc[validation.index]), 0
    )
    total = explanation.base_values + explanation.shap_values.sum(axis=1)
    if explanation.is_in_log_odds and not audit.dataset.classes:
        total = np.exp(total)
    elif explanation.is_in_log_odds and not audit.dataset.is_ranking_only:
        total = expit(total) if total.shape[1] == 1 else softmax(total, axis=1)
    expected = predict_outputs(audited.refits[0], audited.case.get_input(validation))
    np.testing.assert_allclose(total.squeeze(), expected, rtol=1e-5, atol=1e-5)


def test_oob_predictions_match_the_library(audited):
    case, audit = audited.case, audited.audit
    if "oob" in case.unsupported_diagnostics:
        if not audit.runner.get_skip_reason("oob"):
            result = audit.oob()
            assert "yours" not in [verdict.model for verdict in result.verdicts]
            assert "OOB cannot be given" in result.caveat
        return
    estimator = clone(case.estimator)
    get_chain(estimator).predictor.set_params(n_estimators=OOB_MEMBER_COUNT)
    fitted = fit_clone(case, estimator, TRAINING)
    audit = diagnostics.audit(audited.directory / "training.csv", case.target, estimator=fitted, **audited.settings)
    assert "yours" in [verdict.model for verdict in audit.oob().verdicts]
    reference = resolve_searches(estimator)
    get_chain(reference).predictor.set_params(oob_score=True)
    forest = get_chain(fit_clone(case, reference, TRAINING)).predictor
    expected = forest.oob_prediction_[:, None] if case.target == "spend" else forest.oob_decision_function_
    actual = audit.context.start_oob().result().predictions
    np.testing.assert_allclose(actual, expected[:, -actual.shape[1] :], atol=1e-9)


def test_depth_curve_matches_library_refits(audited):
    audit = audited.audit
    if "depth" in audited.case.unsupported_diagnostics:
        assert "has no depth" in audit.runner.get_skip_reason("depth")
        return
    model = audit.context.get_model()
    curve = model.start_depth_curve().result()
    scores = pd.Series(curve.cv_scores[audit.context.metric.name][0], curve.depths)
    expected_depths = {2: 2} if model.needs_refit_per_depth else {}  # truncation uses other random draws than a refit
    expected_depths |= {curve.depths[-1]: model.depth_curve_limit}
    for depth, limit in expected_depths.items():
        reference = resolve_searches(audited.refits[0])
        for chain in list_chains(reference):
            is_bagging = hasattr(chain.predictor, "bootstrap_features")
            chain.predictor.set_params(**({} if is_bagging else {"max_depth": limit}))
        training, validation = audited.folds[0]
        assert scores[depth] == pytest.approx(
            audited.compute_score(fit_clone(audited.case, reference, training), validation), abs=1e-6
        )
