import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from benchmarks.guarantees import evaluate_threshold_bounds
from diagnostics import InputError
from diagnostics.analyses.threshold import BoundStatus, choose_threshold
from diagnostics.config.settings import ThresholdRule
from diagnostics.formatting import format_percent
from diagnostics.views.threshold import describe_holdout_rates, format_threshold, format_threshold_headline
from tests.analyses.helpers import make_calibrated_scores, make_predictions
from tests.helpers import make_audit, make_signal_frame


def select_threshold(y, scores, split="shuffled", **rule):
    return choose_threshold(make_predictions(y, scores, split), ThresholdRule().apply_keywords(**rule))


@pytest.mark.parametrize("seed", range(3))
def test_empirical_thresholds_match_exhaustive_search(seed):
    y, scores = make_calibrated_scores(400, seed)
    confusion_matrices = pd.DataFrame(
        [metrics.confusion_matrix(y, scores >= threshold).ravel() for threshold in [*np.unique(scores), 2]],
        columns=["tn", "fp", "fn", "tp"],
    )
    assert select_threshold(y, scores).cut.f1 == pytest.approx(
        confusion_matrices.eval("2 * tp / (2 * tp + fp + fn)").max()
    )
    assert (
        select_threshold(y, scores, max_fpr=0.1, plain=True).cut.tp
        == confusion_matrices.query("fp / (fp + tn) <= 0.1")["tp"].max()
    )
    assert (
        select_threshold(y, scores, min_recall=0.8, plain=True).cut.fp
        == confusion_matrices.query("tp / (tp + fn) >= 0.8")["fp"].min()
    )
    assert (
        select_threshold(y, scores, min_precision=0.5, plain=True).cut.tp
        == confusion_matrices.query("tp >= fp")["tp"].max()
    )
    assert select_threshold(y, scores, capacity=0.2).cut.tp == confusion_matrices.query("tp + fp <= 80")["tp"].max()
    min_cost_point = select_threshold(y, scores, costs=(2, 7)).cut
    assert 2 * min_cost_point.fp + 7 * min_cost_point.fn == confusion_matrices.eval("2 * fp + 7 * fn").min()
    manual_point = select_threshold(y, scores, manual=0.3).cut
    assert [manual_point.tn, manual_point.fp, manual_point.fn, manual_point.tp] == metrics.confusion_matrix(
        y, scores >= 0.3
    ).ravel().tolist()


def test_bounded_max_fpr_matches_order_statistic_rule_with_tied_negatives():
    y, scores = make_calibrated_scores(1000, digits=1)
    negatives = np.sort(scores[y == 0])[::-1]
    max_false_positives = max(k for k in range(100) if stats.binom.cdf(k, len(negatives), 0.1) <= 0.05)
    result = select_threshold(y, scores, max_fpr=0.1)
    assert result.cut.value == scores[scores > negatives[max_false_positives]].min()
    assert result.promise == BoundStatus.GUARANTEED
    expected_interval = stats.binomtest(result.cut.fp, len(negatives)).proportion_ci()
    assert (result.cut.fpr.low, result.cut.fpr.high) == pytest.approx(expected_interval)


def test_bounded_thresholds_hold_on_the_population():
    population_y, population_scores = make_calibrated_scores(200_000, 999, 6)
    is_satisfied = []
    for seed in range(150):
        rules = ({"max_fpr": 0.05}, {"min_recall": 0.8}, {"min_precision": 0.4})
        fpr_flags, recall_flags, precision_flags = (
            population_scores >= select_threshold(*make_calibrated_scores(800, seed, 6), **rule).cut.value
            for rule in rules
        )
        is_satisfied.append(
            [
                fpr_flags[population_y == 0].mean() <= 0.05,
                recall_flags[population_y == 1].mean() >= 0.8,
                population_y[precision_flags].mean() >= 0.4,
            ]
        )
    assert (np.mean(is_satisfied, axis=0) >= 0.93).all()


def test_forest_threshold_bounds_hold_on_new_rows():
    assert np.mean([row["confident"] for seed in range(6) for row in evaluate_threshold_bounds(seed, 50)]) >= 0.93


def test_flag_none_infeasible_and_unbounded_rules_are_reported():
    y, scores = make_calibrated_scores(300)
    y[scores >= np.sort(scores)[-3]] = 0
    flag_none, infeasible = (
        select_threshold(y, scores, max_fpr=0, plain=True),
        select_threshold(y, scores, min_precision=0.99),
    )
    assert flag_none.cut.value > 1
    assert format_threshold_headline(flag_none).startswith("Flag nobody")
    assert infeasible.cut is None
    assert "cannot be met" in format_threshold_headline(infeasible)
    assert select_threshold(*make_calibrated_scores(40), max_fpr=0.01).promise == BoundStatus.TOO_FEW_ROWS
    assert select_threshold(y, scores, "group", max_fpr=0.2).promise == BoundStatus.NOT_EXCHANGEABLE


def test_formatted_threshold_flags_the_same_rows():
    y, scores = make_calibrated_scores(20_000, digits=7)
    result = select_threshold(y, scores)
    assert (scores >= float(format_threshold(result, result.cut))).sum() == result.cut.tp + result.cut.fp


def test_test_set_is_locked_until_opened_and_later_changes_are_logged():
    audit = make_audit(make_signal_frame())
    assert audit.threshold(max_fpr=0.2).test is None
    with pytest.raises(InputError, match="held-out test set"):
        audit.explain_row(audit.dataset.test.index[0])
    audit.open_test()
    assert (audit.threshold().test.row_count, audit.changes_after_test_opened) == (120, [])
    audit.threshold(max_fpr=0.3)
    assert audit.changes_after_test_opened == ["the threshold rule"]
    redrawn = audit.with_settings(seed=1)
    assert (redrawn.threshold().test, redrawn.changes_after_test_opened[0]) == (None, "seed")
    assert [event.kind for event in redrawn.record.holdout_log.events] == ["drawn", "opened", "redrawn"]


def test_multiclass_threshold_is_one_vs_rest():
    frame = make_signal_frame().assign(
        y=lambda frame: pd.cut(frame["a"] + frame["c"] / 3, [-9, -1.2, 0.3, 9], labels=["low", "mid", "high"])
    )
    audit = make_audit(frame)
    assert audit.threshold().label == "low"
    point = audit.threshold(label="mid").cut
    assert point.tp + point.fn == (audit.dataset.train["y"] == "mid").sum()


def test_holdout_description_reports_whether_a_shortfall_is_significant():
    held_out, rule = make_predictions(*make_calibrated_scores(2000)), ThresholdRule().apply_keywords(min_recall=0.8)
    y, scores = make_calibrated_scores(2000, 1)
    stable, drifted = (
        choose_threshold(held_out, rule, make_predictions(y, test_scores)) for test_scores in (scores, scores / 2)
    )
    assert drifted.test.recall.high < 0.8 <= stable.test.recall.mean
    assert "meets the floor of 80%" in describe_holdout_rates(stable)
    assert "by more than chance explains" in describe_holdout_rates(drifted)


def test_updating_one_rule_field_preserves_the_others():
    audit = make_audit(
        make_signal_frame().assign(y=lambda frame: pd.cut(frame["a"], [-9, -1, 0.3, 9], labels=["low", "mid", "high"]))
    )
    audit.threshold(max_fpr=0.2)
    assert audit.threshold(label="mid").rule == ThresholdRule("max_fpr", 0.2, True, "mid")
    assert audit.threshold(plain=True).rule == ThresholdRule("max_fpr", 0.2, False, "mid")
    assert audit.threshold(min_recall=0.7).rule == ThresholdRule("min_recall", 0.7, True, "mid")
    with pytest.raises(InputError, match="no class"):
        audit.threshold(label="none such")
    assert audit.threshold(label=None).rule == ThresholdRule("min_recall", 0.7, True, None)


def test_headline_says_when_every_row_is_flagged():
    audit = make_audit(make_signal_frame(300))
    headlines = [format_threshold_headline(audit.threshold(manual=value)) for value in (0.0, 0.5)]
    assert ["same as using no model" in headline for headline in headlines] == [True, False]


def test_headline_says_when_the_flags_are_no_better_than_random():
    y, scores = make_calibrated_scores(400, 0)
    noise = np.random.default_rng(1).random(400)
    assert "at random" not in format_threshold_headline(select_threshold(y, scores, capacity=0.3))
    headline = format_threshold_headline(select_threshold(y, noise, min_recall=0.9))
    assert f"no clear gain on the {format_percent(y.mean())} of flagging rows at random" in headline
