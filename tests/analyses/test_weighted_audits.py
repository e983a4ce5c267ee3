"""The analyses, checks and views of an audit with a weight column."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import mean_absolute_error

import diagnostics
from diagnostics.checks import imbalance, miscalibration, oob_disagreement, too_few_trees
from diagnostics.checks.finding import Severity
from tests.helpers import get_public_data_path, make_audit, make_signal_frame


def make_weighted_audit(is_regression=False, **settings):
    frame = make_signal_frame(is_regression=is_regression)
    frame = frame.assign(w=np.exp(frame["a"]), level=np.where(frame["c"] > 0, "p", "q"))
    return make_audit(frame, "y", weight="w", **settings)


def build_view(audit, name, **arguments):
    return audit.runner.build_view(audit.runner.build_request(name, **arguments))


@pytest.mark.parametrize("is_regression", [False, True])
def test_small_tree_root_has_the_weighted_mean_and_the_row_count(is_regression):
    audit = make_weighted_audit(is_regression)
    root, train = audit.ask("small_tree").nodes[0], audit.dataset.train
    assert root.value[-1] == pytest.approx(np.average(audit.context.matrix.y, weights=train["w"]))
    assert root.row_count == len(train)


def test_ensemble_errors_and_correlation_match_scikit_learn():
    audit = make_weighted_audit(is_regression=True, trees=5)
    matrix, result = audit.context.matrix, audit.ensemble()
    tree_errors, correlations = [], []
    for train, validation in matrix.folds:
        forest = RandomForestRegressor(5, max_features=1, random_state=audit.settings.model_seed)
        forest.fit(matrix.x[train], matrix.y[train], matrix.weights[train])
        y, weights = matrix.y[validation], matrix.weights[validation]
        predictions = np.array([tree.predict(matrix.x[validation]) for tree in forest.estimators_])
        tree_errors += [mean_absolute_error(y, values, sample_weight=weights) for values in predictions]
        covariance = np.cov(predictions - y, aweights=weights)
        scales = np.sqrt(covariance.diagonal())
        correlations.append((covariance / np.outer(scales, scales))[np.triu_indices(5, 1)].mean())
    actual = result.by_max_features.set_index("max_features").loc[1]
    assert actual["tree_error"] == pytest.approx(np.mean(tree_errors), rel=0.02)
    assert actual["correlation"] == pytest.approx(np.mean(correlations), abs=0.02)


def test_stability_discounts_unstable_rows_with_small_weights():
    frame = make_signal_frame(is_regression=True)
    is_noisy = frame["a"] > 0
    frame = frame.assign(y=is_noisy * (100 + frame["y"]), w=np.where(is_noisy, 0.05, 1))
    weighted, unweighted = (
        audit.stability().prediction_changes["change"].median()
        for audit in (make_audit(frame, "y", weight="w", trees=3), make_audit(frame.drop(columns="w"), "y", trees=3))
    )
    assert weighted < unweighted / 2


def test_shap_ranking_and_mean_effects_are_weighted():
    audit = make_weighted_audit()
    result = audit.ask("explanations")
    weights = audit.dataset.train.loc[result.rows["row"], "w"].to_numpy()
    magnitudes = result.shap_values.abs().mul(weights, axis=0).sum()
    assert result.ranked_features == list(magnitudes.sort_values(ascending=False).index)
    is_level = audit.dataset.train.loc[result.rows["row"], "level"].to_numpy() == "p"
    expected = [np.average(result.shap_values["level"][mask], weights=weights[mask]) for mask in (is_level, ~is_level)]
    table = build_view(audit, "explanations").tables[0].frame.set_index("Column")
    assert list(table.loc["level", ["Mean effect there", "Mean effect"]]) == pytest.approx(sorted(expected))


def test_protected_column_errors_are_weighted():
    audit = make_weighted_audit(is_regression=True, protected=["level"])
    predictions = audit.ask("held_out")
    mask = audit.dataset.train["level"].to_numpy() == "p"
    expected = mean_absolute_error(
        predictions.y_true[mask], predictions.y_pred[mask], sample_weight=predictions.weights[mask]
    )
    actual = audit.ask("protected").columns[0].table.query("level == 'p' and rate == 'mae'").iloc[0]
    assert (actual["mean"], actual["rows"]) == (pytest.approx(expected), mask.sum())


def test_weak_segment_is_found_only_if_its_large_errors_have_weight():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=4000), "level": rng.choice(list("pqrs"), 4000)})
    is_noisy = (frame["level"] == "p") & (rng.random(4000) < 0.3)
    frame = frame.assign(score=frame["x"], y=frame["x"] + rng.normal(size=4000) * np.where(is_noisy, 5, 1))
    light, heavy = (
        make_audit(frame.assign(w=np.where(is_noisy, weight, 1)), "y", weight="w", model_scores="score").weak_segments()
        for weight in (0.01, 5)
    )
    assert not light.segments
    assert heavy.segments[0].conditions[0].levels == ("p",)
    assert heavy.segments[0].error.low < 0.8 * (5 * 1.5 + 0.7) / 2.2 < heavy.segments[0].error.high


def test_imbalance_uses_weighted_fractions_and_effective_sample_sizes():
    frame = make_signal_frame()
    weights = np.where(frame["y"], 0.01, 1)
    weights[np.flatnonzero(frame["y"])[:3]] = 0.5
    audit = make_audit(frame.assign(w=weights), "y", weight="w", test_size=0)
    rare_class, accuracy = imbalance.run_check(audit.context)
    assert "effective sample size of only" in rare_class.message
    assert "always saying “0” is right 98.9%" in accuracy.message


def test_weights_remove_the_miscalibration_of_an_undersampled_table():
    rng = np.random.default_rng(0)
    scores = rng.beta(1, 3, 8000)
    frame = pd.DataFrame({"score": scores, "y": (rng.random(8000) < scores).astype(int)})
    frame = frame[(frame["y"] == 1) | (rng.random(8000) < 0.25)]
    assert miscalibration.run_check(make_audit(frame, model_scores="score").context)
    weighted = make_audit(frame.assign(w=4 - 3 * frame["y"]), "y", weight="w", model_scores="score")
    assert not miscalibration.run_check(weighted.context)


def test_heavy_rows_explain_the_oob_score_and_do_not_ask_for_more_trees():
    frame = make_signal_frame(1500)
    frame = frame.assign(w=np.where(np.arange(1500) % 20, 1, 30))
    audit = make_audit(frame, "y", weight="w", trees=60, min_samples_leaf=5)
    assert (audit.context.start_oob().result().vote_counts == 0).mean() > 0.02
    assert not too_few_trees.run_check(audit.context)
    for finding in oob_disagreement.run_check(audit.context):
        assert finding.severity == Severity.NOTE
        assert "large weight are seldom out of bag" in finding.message


def test_weighted_survey_gets_no_warning_about_oob_or_the_tree_count():
    path = get_public_data_path("business/nhanes_adults.csv.gz")
    context = diagnostics.audit(path, "Diabetes", weight="WTMEC2YR").context
    assert not too_few_trees.run_check(context)
    assert all(finding.severity == Severity.NOTE for finding in oob_disagreement.run_check(context))


def test_views_state_the_weights_and_survive_saving(tmp_path):
    audit = make_weighted_audit(protected=["level"], trees=5)
    for name in ("threshold", "gains", "reliability", "protected", "small_tree", "explanations", "weak_segments"):
        view = build_view(audit, name)
        assert any("weighted by “w”" in note for note in view.notes), name
        assert view.charts is not None
    assert any("seldom out of bag" in note for note in build_view(audit, "oob").notes)
    diagnostics.save(audit, tmp_path / "saved.audit")
    assert diagnostics.load(tmp_path / "saved.audit").threshold().cut == audit.threshold().cut
