import numpy as np
import pytest
from sklearn import metrics

import diagnostics
from diagnostics.analyses.lift import compute_lift
from diagnostics.exports.report_sections import build_report_requests
from tests.analyses.regression_cases import make_claims_frame, make_regression_predictions
from tests.helpers import make_audit, make_signal_frame


def test_normalized_gini_of_zeros_and_ones_is_twice_the_auc_minus_1():
    rng = np.random.default_rng(0)
    predicted, weights = rng.random(500).round(1), rng.lognormal(size=500)
    actual = (rng.random(500) < predicted).astype(float)
    lift = compute_lift(make_regression_predictions(actual, predicted, weight=weights))
    assert lift.gini == pytest.approx(2 * metrics.roc_auc_score(actual, predicted, sample_weight=weights) - 1)
    assert lift.gini_interval[0] < lift.gini < lift.gini_interval[1]


def test_lorenz_gini_is_twice_the_area_and_only_the_normalized_one_is_shift_invariant():
    rng = np.random.default_rng(0)
    predicted = np.sort(rng.lognormal(size=400))
    actual = rng.poisson(predicted).astype(float)
    lift, shifted = (compute_lift(make_regression_predictions(actual + shift, predicted)) for shift in (0, -50))
    lorenz_curve = np.append(0, actual.cumsum()) / actual.sum()
    assert lift.lorenz_gini == pytest.approx(1 - 2 * metrics.auc(np.linspace(0, 1, 401), lorenz_curve))
    assert shifted.gini == pytest.approx(lift.gini) and shifted.lorenz_gini is None
    np.testing.assert_allclose(lift.deciles["actual"], actual.reshape(10, -1).mean(axis=1))


def test_integer_weights_match_repeated_rows():
    rng = np.random.default_rng(0)
    predicted, counts = rng.normal(size=203).round(1), rng.integers(1, 6, 203)
    actual = predicted + rng.normal(size=203)
    weighted = compute_lift(make_regression_predictions(actual, predicted, weight=counts))
    repeated = compute_lift(make_regression_predictions(actual.repeat(counts), predicted.repeat(counts)))
    assert weighted.gini == pytest.approx(repeated.gini)
    np.testing.assert_allclose(weighted.deciles[["actual", "predicted"]], repeated.deciles[["actual", "predicted"]])


def test_decile_intervals_cover_the_true_rate_95_percent_of_the_time():
    rng, is_covered = np.random.default_rng(0), []
    for _ in range(40):
        rates, years = rng.lognormal(size=1500), rng.uniform(0.02, 1, 1500)
        predictions = make_regression_predictions(rng.poisson(rates * years) / years, rates, weight=years)
        deciles = compute_lift(predictions).deciles
        is_covered.extend(deciles["predicted"].between(deciles["low"], deciles["high"]))
    assert 0.92 < np.mean(is_covered) < 0.98


def test_constant_predictions_and_targets_and_few_rows():
    lift = compute_lift(make_regression_predictions(np.arange(3.0), np.ones(3)))
    assert lift.gini == pytest.approx(0) and np.allclose(lift.deciles["actual"], 1)
    assert np.isnan(compute_lift(make_regression_predictions(np.zeros(30), np.arange(30.0))).gini)


def test_lift_leads_under_a_deviance_and_names_the_rate():
    audit = make_audit(make_claims_frame(), exposure="years")
    assert diagnostics.to_json(audit, only=["threshold"])["lift"]["test"] is None
    audit.open_test()
    request = build_report_requests(audit, ["threshold"])[0]
    view = audit.runner.build_view(request)
    assert request.name == "lift" and len(view.charts[0]) == 2
    assert "“claims” per unit of “years”" in view.headline and "deviance" in view.headline
    assert diagnostics.to_json(audit, only=["threshold"])["lift"]["test"]["gini"] == audit.lift().test.gini


def test_lift_follows_the_errors_without_a_deviance():
    audit = make_audit(make_signal_frame(is_regression=True))
    assert [request.name for request in build_report_requests(audit, ["threshold"])][:2] == ["residuals", "lift"]
