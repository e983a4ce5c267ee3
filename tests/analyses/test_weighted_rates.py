"""Weighted thresholds, gains, calibration and rates by level, against scikit-learn and repeated rows."""

from dataclasses import astuple, replace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from diagnostics.analyses.calibration import compute_rates_by_level, compute_reliability_curve
from diagnostics.analyses.gains import compute_decile_gains
from diagnostics.analyses.levels import assign_levels
from diagnostics.analyses.threshold import choose_threshold
from diagnostics.analyses.uncertainty import estimate_weighted_rate
from diagnostics.config.settings import ThresholdRule
from diagnostics.views.threshold import describe_holdout_rates, format_threshold_headline
from tests.analyses.helpers import estimate_rate, make_calibrated_scores, make_predictions

RATE_NAMES = ("recall", "fpr", "precision", "flagged")
RULES = [{}, {"max_fpr": 0.1}, {"min_recall": 0.8}, {"min_precision": 0.4}, {"capacity": 0.2}, {"costs": (2, 7)}]


def make_weighted_predictions(y, scores, weights):
    predictions = make_predictions(y, scores)
    return replace(predictions, rows=predictions.rows.assign(weight=weights))


def make_integer_weight_sample(row_count=500):
    """Return labels, scores and integer weights that are larger for low scores and sum to a multiple of 10."""
    y, scores = make_calibrated_scores(row_count)
    weights = np.random.default_rng(1).integers(1, 4, row_count) + 4 * (scores < 0.2)
    weights[0] += -weights.sum() % 10
    return y, scores, weights


def make_biased_sample(seed, is_low_score_heavy):
    """Return predictions whose weights are inverse inclusion probabilities that depend on the score and the label."""
    y, scores = make_calibrated_scores(4000, seed, 6)
    probabilities = 0.03 + scores**2 if is_low_score_heavy else 0.04 + 0.3 * (1 - scores) ** 3 + 0.3 * y
    is_sampled = np.random.default_rng([seed, 1]).random(len(y)) < probabilities
    return make_weighted_predictions(y[is_sampled], scores[is_sampled], 1 / probabilities[is_sampled])


def test_operating_point_matches_scikit_learn_and_keeps_row_counts():
    y, scores = make_calibrated_scores(500)
    weights, is_flagged = np.random.default_rng(1).lognormal(-9, 1, 500), scores >= 0.3
    point = choose_threshold(make_weighted_predictions(y, scores, weights), ThresholdRule("manual", 0.3)).cut
    assert [point.tn, point.fp, point.fn, point.tp] == metrics.confusion_matrix(y, is_flagged).ravel().tolist()
    expected = metrics.precision_recall_fscore_support(y, is_flagged, average="binary", sample_weight=weights)
    assert (point.precision.mean, point.recall.mean, point.f1) == pytest.approx(expected[:3])
    fractions = metrics.confusion_matrix(y, is_flagged, sample_weight=weights, normalize="all").ravel()
    assert [point.per_thousand[name] for name in ("tn", "fp", "fn", "tp")] == pytest.approx(1000 * fractions)


@pytest.mark.parametrize("positive_share", [None, 0.07])
@pytest.mark.parametrize("keywords", RULES)
def test_integer_weights_select_the_threshold_of_repeated_rows(keywords, positive_share):
    y, scores, weights = make_integer_weight_sample()
    rule = replace(ThresholdRule().apply_keywords(**keywords), requires_confidence=False, positive_share=positive_share)
    actual = choose_threshold(make_weighted_predictions(y, scores, weights), rule)
    expected = choose_threshold(make_predictions(y.repeat(weights), scores.repeat(weights)), rule)
    assert actual.cut.value == expected.cut.value
    assert actual.cut.per_thousand == pytest.approx(expected.cut.per_thousand)
    assert actual.cut.table_positive_fraction == pytest.approx(np.average(y, weights=weights))
    pd.testing.assert_frame_equal(actual.histogram, expected.histogram)


@pytest.mark.parametrize("keywords", RULES[:5])
def test_equal_weights_give_the_unweighted_threshold_and_intervals(keywords):
    y, scores = make_calibrated_scores(500, digits=6)
    rule = ThresholdRule().apply_keywords(**keywords)
    actual = choose_threshold(make_weighted_predictions(y, scores, 0.1), rule).cut
    expected = choose_threshold(make_predictions(y, scores), rule).cut
    assert actual.value == expected.value
    for name in RATE_NAMES:
        assert astuple(getattr(actual, name)) == pytest.approx(astuple(getattr(expected, name)))


@pytest.mark.parametrize("success_count", [0, 7, 40])
def test_rate_with_equal_weights_has_the_clopper_pearson_interval(success_count):
    actual = estimate_weighted_rate(np.arange(40) < success_count, np.arange(40) // 2, np.full(40, 3.5))
    assert astuple(actual) == pytest.approx(astuple(estimate_rate(success_count, 40, 0.5)))


def test_precision_interval_allows_for_heavy_negatives_that_were_not_sampled():
    y, scores = np.repeat([1, 0], 100), np.repeat([0.9, 0.1], 100)
    point = choose_threshold(make_weighted_predictions(y, scores, np.where(y, 1, 25)), ThresholdRule()).cut
    assert point.precision.mean == 1
    assert point.precision.low < 0.55


@pytest.mark.parametrize("is_low_score_heavy", [True, False])
def test_bounded_thresholds_from_a_biased_sample_hold_on_the_population(is_low_score_heavy):
    y, scores = make_calibrated_scores(200_000, 999, 6)
    rules = (ThresholdRule("max_fpr", 0.1), ThresholdRule("min_recall", 0.7), ThresholdRule("min_precision", 0.35))
    is_satisfied = []
    for seed in range(100):
        sample = make_biased_sample(seed, is_low_score_heavy)
        fpr_flags, recall_flags, precision_flags = (
            scores >= choose_threshold(sample, rule).cut.value for rule in rules
        )
        is_satisfied.append(
            [fpr_flags[y == 0].mean() <= 0.1, recall_flags[y == 1].mean() >= 0.7, y[precision_flags].mean() >= 0.35]
        )
    assert (np.mean(is_satisfied, axis=0) >= 0.93).all()


def test_weighted_gains_match_scikit_learn_and_repeated_rows():
    y, scores, weights = make_integer_weight_sample()
    actual = compute_decile_gains("1", y == 1, scores, weights)
    expected = compute_decile_gains("1", y.repeat(weights) == 1, scores.repeat(weights))
    assert actual.gini == pytest.approx(2 * metrics.roc_auc_score(y, scores, sample_weight=weights) - 1)
    assert actual.ks == pytest.approx(expected.ks)
    pd.testing.assert_frame_equal(*(gains.deciles.drop(columns=["rows", "cases"]) for gains in (actual, expected)))


def test_weighted_reliability_matches_repeated_rows_with_wider_intervals():
    rng = np.random.default_rng(0)
    scores, weights = rng.random(1000), rng.integers(1, 6, 1000)
    y = (rng.random(1000) < scores**2).astype(int)
    actual = compute_reliability_curve(make_weighted_predictions(y, scores, weights), 1)
    expected = compute_reliability_curve(make_predictions(y.repeat(weights), scores.repeat(weights)), 1)
    pd.testing.assert_frame_equal(actual.bins[["predicted", "mean"]], expected.bins[["predicted", "mean"]])
    assert actual.calibration_error == pytest.approx(expected.calibration_error)
    assert actual.bins["rows"].sum() == 1000
    assert (actual.bins["high"] > expected.bins["high"]).all()


@pytest.mark.parametrize("is_low_score_heavy", [True, False])
def test_calibrated_scores_in_a_biased_sample_seldom_exceed_the_critical_error(is_low_score_heavy):
    curves = [compute_reliability_curve(make_biased_sample(seed, is_low_score_heavy), 1) for seed in range(100)]
    assert sum(curve.calibration_error > curve.critical_error for curve in curves) <= 4


def test_weighted_rates_by_level_match_repeated_rows():
    y, scores, weights = make_integer_weight_sample()
    levels, rule = np.arange(500) % 3, ThresholdRule(positive_share=0.1)
    actual = compute_rates_by_level(
        make_weighted_predictions(y, scores, weights), rule, 0.3, assign_levels(pd.Series(levels))
    )
    repeated = make_predictions(y.repeat(weights), scores.repeat(weights))
    expected = compute_rates_by_level(repeated, rule, 0.3, assign_levels(pd.Series(levels.repeat(weights))))
    np.testing.assert_allclose(actual.table["mean"], expected.table["mean"])
    assert set(actual.table["rows"]) == {166, 167}


def test_text_separates_weights_from_row_counts():
    y, scores = np.array([1, 0, 1, 0]), np.array([0.9, 0.6, 0.5, 0.1])
    predictions = make_weighted_predictions(y, scores, 50.0)
    result = choose_threshold(predictions, ThresholdRule("capacity", 0.1), predictions)
    assert "top score is shared" not in format_threshold_headline(result)
    assert describe_holdout_rates(result).startswith("On the 4 test rows with their weights")
