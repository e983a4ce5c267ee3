import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.inspection import partial_dependence
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import diagnostics
from benchmarks.decisions import SCENARIOS, measure_naming_rate, simulate_classes, simulate_well_specified_audit
from diagnostics.exports.report import render_audit_report
from tests.helpers import forbid_fits, make_audit, make_orders_frame, make_signal_frame


def build_bias_view(audit, **arguments):
    return audit.runner.build_view(audit.runner.build_request("bias", **arguments))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_well_specified_model_is_not_called_biased(scenario):
    assert measure_naming_rate(scenario, run_count=6) <= 1 / 6


@pytest.mark.parametrize("scenario", ["probabilities", "weights", "counts with an exposure"])
def test_planted_bias_is_named_with_the_levels_weighted_means(scenario):
    audit = simulate_well_specified_audit(scenario, seed=2, planted_effect=1.0)
    result, rows = audit.bias(), audit.dataset.train.query("region == 'c'")
    assert (result.column, result.worst_level["level"], result.worst_level["rows"]) == ("region", "c", len(rows))
    weights, exposures = rows.get("w", 1), rows.get("years", pd.Series(1, rows.index))
    outcomes = rows["y"] if result.label is None else rows["y"] == result.label
    assert result.worst_level["actual"] == pytest.approx((weights * outcomes).sum() / (weights * exposures).sum())
    assert "partial_dependence" not in result.table
    assert build_bias_view(audit).headline.startswith("The model is most off where “region” is “c”: it predicts")


def test_bias_of_the_whole_model_names_no_column():
    frame = make_signal_frame(2000, is_regression=True)
    audit = make_audit(frame.assign(score=1.5 * frame["a"] + frame["b"] + 1), "y", model_scores="score")
    assert audit.bias().biased_columns == () and audit.bias().has_overall_bias
    assert build_bias_view(audit).headline.startswith("No column shows a bias of its own")


def test_ranking_score_is_off_by_the_column_that_it_lacks():
    frame = make_signal_frame(3000)
    result = make_audit(frame.assign(points=600 - 50 * frame["a"]), "y", model_scores="points").bias()
    assert result.biased_columns == ("b",) and result.is_calibrated_score


def test_excluded_column_is_not_searched_but_can_be_chosen():
    frame = make_signal_frame(is_regression=True)
    audit = make_audit(frame.assign(leak=frame["y"]), "y", exclude="leak", model="linear")
    assert audit.bias().biased_columns == () and audit.bias("leak").worst_level is not None
    with pytest.raises(diagnostics.InputError, match="is the target"):
        audit.bias("y")


def test_many_classes_open_on_the_class_that_is_off():
    frame = simulate_classes(2000, 0, 4).assign(branch=np.arange(2000) % 10)
    frame.loc[frame["branch"] == 3, "y"] = "class 2"
    audit = make_audit(frame, "y", protected="branch", model="linear")
    assert (audit.bias().column, audit.bias().label, audit.bias().worst_level["level"]) == ("branch", "class 2", "3")
    assert audit.bias(label="class 0").label == "class 0"


def test_partial_dependence_of_the_forest_matches_scikit_learn():
    audit = make_audit(make_signal_frame(500))
    matrix, values = audit.dataset.matrix, np.sort(audit.dataset.train["a"])
    medians = values.reshape(10, -1)[:, 20]
    forest = RandomForestClassifier(20, random_state=0).fit(matrix.x, matrix.y)
    expected = partial_dependence(forest, matrix.x, [0], custom_values={0: medians})["average"][0]
    np.testing.assert_allclose(audit.bias("a").table["partial_dependence"], expected)


def test_weighted_partial_dependence_of_an_estimator_matches_scikit_learn():
    frame = make_signal_frame(500, is_regression=True).assign(w=np.arange(500) % 7 + 1.0)
    pipeline = make_pipeline(PolynomialFeatures(), Ridge())
    audit = make_audit(frame.assign(a=frame["a"].round()), "y", weight="w", estimator=pipeline)
    x, y, weights = (audit.dataset.train[names].astype(float) for names in (list("abcd"), "y", "w"))
    pipeline.fit(x, y, ridge__sample_weight=weights)
    expected = partial_dependence(pipeline, x, ["a"], sample_weight=weights)["average"][0]
    np.testing.assert_allclose(audit.bias("a").table["partial_dependence"], expected)


def test_chosen_column_is_saved_and_reported_without_a_refit(tmp_path, monkeypatch):
    audit = make_audit(make_orders_frame(400))
    for column in ("placed", "shop"):
        assert audit.bias(column).table["partial_dependence"].notna().all()
    report = render_audit_report(audit)
    diagnostics.save(audit, tmp_path / "saved")
    forbid_fits(monkeypatch)
    loaded = diagnostics.load(tmp_path / "saved")
    assert diagnostics.to_json(loaded)["bias"] == diagnostics.to_json(audit)["bias"]
    assert diagnostics.to_json(loaded)["bias"]["column"] == "shop" and "By “shop”" in report


def test_score_by_period_is_each_folds_and_then_the_test_sets():
    frame = make_signal_frame(1000, is_regression=True).assign(day=pd.date_range("2024-01-01", periods=1000))
    frame.loc[700:, "y"] = -frame["y"]
    audit = make_audit(frame.assign(old=frame["a"]), "y", time="day", challenger_scores="old")
    audit.open_test()
    periods = dict(list(audit.periods().table.groupby("model")))
    expected = [*audit.context.get_fold_scores()["r2"], audit.findings().test_score]
    np.testing.assert_allclose(periods["forest"]["mean"], expected)
    assert periods["forest"]["end"].iloc[-1] == "2026-09-26"
    assert periods["challenger:old"]["mean"].iloc[-1] == pytest.approx(r2_score(frame["y"][800:], frame["a"][800:]))
    view = audit.runner.build_view(audit.runner.build_request("periods"))
    assert "more than chance explains" in view.headline and len(view.charts[0][0].spec["datasets"]["table0"]) == 12
