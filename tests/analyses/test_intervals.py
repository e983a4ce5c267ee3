import numpy as np
import pandas as pd
import pytest

from diagnostics.analyses.intervals import fit_held_out_intervals
from diagnostics.analyses.residuals import summarize_residuals
from diagnostics.analyses.target_limits import infer_target_limits
from tests.analyses.regression_cases import make_regression_predictions
from tests.helpers import get_public_data_path, make_audit, make_signal_frame


def simulate_long_tail(row_count, seed):
    rng = np.random.default_rng(seed)
    predicted = rng.lognormal(3, 1.2, row_count)
    return predicted * rng.lognormal(-0.125, 0.5, row_count), predicted


def measure_coverage_by_quintile(intervals, actual, predicted):
    lows, highs = intervals.compute_bounds(predicted)
    return pd.Series((lows <= actual) & (actual <= highs)).groupby(pd.qcut(predicted, 5, labels=False)).mean()


def test_every_fifth_of_a_long_tail_is_covered():
    held_out, fresh = simulate_long_tail(5000, 0), simulate_long_tail(20_000, 1)
    result = summarize_residuals(make_regression_predictions(*held_out), 0.9, make_regression_predictions(*fresh))
    coverages = measure_coverage_by_quintile(result.intervals, *fresh)
    assert coverages.between(0.87, 0.93).all() and result.coverage_by_fifth["coverage"].between(0.87, 0.93).all()
    assert result.test_coverage.mean == pytest.approx(coverages.mean())
    np.testing.assert_allclose(result.coverage_by_fifth["test_coverage"], coverages, atol=0.005)


def test_weights_correct_a_sample_that_favors_large_residuals():
    actual, predicted = simulate_long_tail(20_000, 0)
    probabilities = np.where(actual > 1.5 * predicted, 1, 0.2)
    rows = np.random.default_rng(2).random(len(actual)) < probabilities
    held_out = make_regression_predictions(actual[rows], predicted[rows], weight=1 / probabilities[rows])
    _, highs = fit_held_out_intervals(held_out, 0.9).compute_bounds(predicted)
    assert np.mean(actual > highs) == pytest.approx(0.05, abs=0.007)


def test_integer_weights_match_repeated_rows():
    actual, predicted = simulate_long_tail(4000, 0)
    counts = np.where(actual > predicted, 3, 1)
    weighted = summarize_residuals(make_regression_predictions(actual, predicted, weight=counts))
    repeated = summarize_residuals(make_regression_predictions(actual.repeat(counts), predicted.repeat(counts)))
    assert weighted.scores == pytest.approx(repeated.scores)
    np.testing.assert_allclose(weighted.histogram["rows"] * counts.mean(), repeated.histogram["rows"], atol=1e-6)
    np.testing.assert_allclose(weighted.offsets, repeated.offsets, rtol=0.02)
    np.testing.assert_allclose(weighted.by_tenth["predicted"], repeated.by_tenth["predicted"], rtol=0.02)


def test_offsets_are_order_statistics_and_too_few_rows_give_no_interval():
    result = summarize_residuals(make_regression_predictions(np.arange(-25.0, 25), np.zeros(50)))
    assert result.offsets == pytest.approx((-24, 23))
    result = summarize_residuals(make_regression_predictions(np.arange(18.0), np.zeros(18)))
    assert result.offsets is result.intervals is result.coverage_by_fifth is None


def test_mostly_zero_amounts_have_a_lower_bound_of_0_and_keep_the_level():
    rng = np.random.default_rng(0)
    predicted = rng.uniform(50, 200, 8000)
    actual = (rng.random(8000) < 0.3) * rng.exponential(predicted / 0.3)
    result = summarize_residuals(make_regression_predictions(actual, predicted))
    assert not result.intervals.compute_bounds(np.linspace(0, 1000, 50))[0].any()
    assert result.coverage_by_fifth["coverage"].between(0.87, 0.93).all()


def test_intervals_with_an_exposure_are_those_of_the_amount():
    actual, predicted = simulate_long_tail(1000, 0)
    years = np.random.default_rng(1).uniform(0.1, 5, 1000)
    rates = make_regression_predictions(actual / years, predicted / years, weight=years, exposure=years)
    expected = fit_held_out_intervals(make_regression_predictions(actual, predicted), 0.9)
    np.testing.assert_allclose(fit_held_out_intervals(rates, 0.9).highs, expected.highs)


@pytest.mark.parametrize(
    ("values", "has_exposure", "unit", "expected"),
    [
        ([-1, 0.5], False, "%", (None, None)),
        ([0, 0.5], False, None, (0, 1)),
        ([0, 0.5], True, None, (0, None)),
        ([0, 0.5], False, "%", (0, 100)),
        ([0, 50], False, None, (0, None)),
        ([0, 150], False, "%", (0, None)),
    ],
)
def test_target_limits(values, has_exposure, unit, expected):
    assert infer_target_limits(np.array(values), has_exposure, unit) == expected


def test_bounds_of_a_percentage_stay_within_0_to_100():
    frame = make_signal_frame(is_regression=True)
    frame["y"] = (50 + 25 * frame["y"]).clip(0, 100).map("{:.1f}%".format)
    table = make_audit(frame, model="linear").predictions()
    assert table["prediction"].max() > 100 and (table["low"].min(), table["high"].max()) == (0, 100)


def test_daily_births_cover_the_largest_state_and_stay_positive_for_the_smallest():
    path = get_public_data_path("business/births_daily_18states.csv.gz")
    table = make_audit(path, "births", time="date").predictions()
    states = pd.read_csv(path)["state"].to_numpy()[table["row"] - 1]
    assert 0.85 < table["births"].astype(float).between(table["low"], table["high"])[states == "CA"].mean() < 0.95
    assert table["low"][states == "WY"].min() > 0 and table["high"][states == "WY"].median() < 40


def test_bounds_of_a_count_never_exclude_a_value_by_a_hair():
    rng = np.random.default_rng(0)
    predicted = rng.lognormal(-2, 1, 5000)
    intervals = fit_held_out_intervals(
        make_regression_predictions(rng.poisson(predicted).astype(float), predicted), 0.9
    )
    _, highs = intervals.compute_bounds(predicted)
    assert ((highs % 1 == 0) | (highs == predicted)).all()
    assert measure_coverage_by_quintile(intervals, rng.poisson(predicted), predicted).min() > 0.87
