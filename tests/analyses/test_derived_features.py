"""Results on tables whose columns give several model features. Every result must be by input column."""

import re
import zipfile

import numpy as np
import pytest
import shap

import diagnostics
from diagnostics.data.calendar_parts import CalendarPart
from diagnostics.data.matrix import ALL_ROWS
from diagnostics.trees.importance import PermutationPlan, append_probes
from tests.checks.helpers import list_finding_codes
from tests.helpers import make_audit, make_orders_frame

COLUMNS = ["placed", "shop", "agent", "noise"]


@pytest.fixture(scope="module")
def audit():
    return make_audit(make_orders_frame(class_count=0), folds=3)


def test_derived_features_find_the_signal_that_ordinal_codes_miss(audit):
    ordinal_audit = audit.with_settings(feature_encoding="ordinal")
    assert ordinal_audit.context.get_fold_scores()["r2"].mean() < 0.3
    assert audit.context.get_fold_scores()["r2"].mean() > 0.6  # the noise leaves about 0.8


def test_importance_by_column_matches_scikit_learn_and_shap():
    audit = make_audit(make_orders_frame(400, class_count=3), folds=2, trees=5)
    matrix = append_probes(audit.dataset.matrix, audit.settings.seed)
    plan, estimator = PermutationPlan(6, (), audit.settings.seed), audit.context.get_model().with_matrix(matrix)
    mdi, abs_shap, accuracy_drops = [], [], []
    for fold_index, (train, _) in enumerate(matrix.folds):
        x, rows = matrix.encode_fold(fold_index).x, plan.sample_validation_rows(matrix, fold_index)
        forest = estimator.build_sklearn_estimator().fit(x[train], matrix.y[train])
        is_date = matrix.column_indices == 0
        mdi.append(forest.feature_importances_[is_date].sum())
        abs_shap.append(np.abs(shap.TreeExplainer(forest).shap_values(x[rows])[:, is_date].sum(axis=1)))
        for donors in plan.draw_permutations(len(rows), fold_index).T:
            permuted = np.where(is_date, x[rows][donors], x[rows])
            accuracy_drops.append(forest.score(x[rows], matrix.y[rows]) - forest.score(permuted, matrix.y[rows]))
    importance = audit.with_settings(metric="accuracy").importance()
    assert sorted(importance.table_without_probes["feature"]) == sorted(COLUMNS)
    expected = [np.mean(mdi), np.concatenate(abs_shap).mean(), np.mean(accuracy_drops)]
    assert list(importance.get_feature_row("placed")[["mdi", "shap", "permutation"]]) == pytest.approx(expected)


@pytest.mark.parametrize("model", ["forest", "boosting", "linear"])
def test_planted_columns_beat_noise_and_many_label_noise_does_not(audit, model):
    table = audit.importance(model).table_without_probes
    assert set(table.loc[table["beats_noise"], "feature"]) - {"noise"} == {"placed", "shop"}
    assert set(table.nlargest(2, "shap")["feature"]) == {"placed", "shop"}


@pytest.mark.parametrize("settings", [{}, {"time": "placed"}])
def test_rules_use_labels_weekdays_and_hours_and_select_their_rows(settings):
    frame = make_orders_frame(class_count=0)
    frame.loc[::15, "shop"] = None
    audit = make_audit(frame, **settings)
    tree = audit.ask("small_tree", depth=5)
    for node in tree.nodes[1:]:
        assert (
            np.all([condition.selects(audit.dataset.train) for condition in node.rule], axis=0).sum() == node.row_count
        )
    conditions = [node.branch_condition for node in tree.nodes[1:]]
    assert "placed (hour) > 16:00" in map(str, conditions)
    assert ("Saturday", "Sunday") in [c.levels for c in conditions if c.calendar_part == CalendarPart.WEEKDAY]
    assert all(condition.levels is not None for condition in conditions if condition.column == "shop")


def test_dependence_on_a_date_leads_with_the_part_that_matters_most(audit):
    view = audit.runner.build_view(audit.runner.build_request("dependence", feature="placed"))
    hours = [int(hour) for hour in re.findall(r"“(\d+):00”", view.headline)]
    assert view.headline.startswith("“placed (hour)”") and hours[0] < 17 <= hours[1]
    assert len(view.charts) == 5


def test_what_if_recomputes_calendar_parts_and_encodings(audit):
    row = int(audit.dataset.train_indices[0])
    weekday_morning, weekend_evening = (
        audit.ask("waterfall", row=row, edits=(("placed", date), ("shop", "shop 3")))
        for date in ("2023-06-07 09:00", "2023-06-10 20:00")
    )
    assert weekend_evening.prediction - weekday_morning.prediction > 2  # the planted difference is 3.5
    assert list(weekend_evening.contributions["feature"]) == COLUMNS
    assert list(weekend_evening.contributions["value"][:2]) == ["Saturday 2023-06-10 20:00:00", "shop 3"]


@pytest.mark.parametrize("settings", [{}, {"time": "placed"}])
def test_stronger_model_is_not_taken_for_a_leak(settings):
    audit = make_audit(make_orders_frame(), **settings)
    assert not {"target-leak", "time-order", "oob-disagrees"} & set(list_finding_codes(audit, "critical", "warning"))


def test_later_dates_are_not_a_change_under_a_time_split():
    frame = make_orders_frame(1500)
    changes = diagnostics.compare(make_audit(frame[:1100], time="placed"), frame[1100:])
    assert not [finding for finding in changes.findings if "placed" in finding.columns]


@pytest.mark.parametrize(
    ("class_count", "settings"),
    [
        (2, {}),
        (0, {"time": "placed", "model": "extra-trees"}),
        (3, {"group": "agent", "model": "boosting"}),
        (0, {"model": "linear"}),
    ],
)
def test_exported_script_reproduces_the_score(class_count, settings, tmp_path, capsys):
    audit = make_audit(make_orders_frame(400, class_count=class_count), trees=5, folds=2, **settings)
    diagnostics.write_script(audit, tmp_path / "s.zip")
    zipfile.ZipFile(tmp_path / "s.zip").extractall(tmp_path)
    namespace = {"__file__": str(tmp_path / "reproduce.py")}
    exec((tmp_path / "reproduce.py").read_text(), namespace)
    printed_score = float(capsys.readouterr().out.splitlines()[0].rpartition(" ")[2])
    assert printed_score == pytest.approx(audit.context.get_fold_scores()[audit.context.metric.name].mean(), abs=1e-9)
    if audit.context.get_model().target_encoding:
        np.testing.assert_allclose(namespace["x_train"], audit.dataset.matrix.encode_fold(ALL_ROWS).x, rtol=1e-6)


def test_dependence_names_the_same_extreme_labels_as_the_summary_and_charts_them():
    audit = make_audit(make_orders_frame(class_count=0), model="linear")
    summary, dependence = (
        audit.runner.build_view(request)
        for request in (
            audit.runner.build_request("explanations"),
            audit.runner.build_request("dependence", feature="shop"),
        )
    )
    levels = dependence.tables[0].frame["Value"]
    summary_row = " ".join(map(str, summary.tables[0].frame.set_index("Column").loc["shop"]))
    for level in levels.iloc[[0, -1]]:
        assert level in summary_row and f"“{level}”" in dependence.headline


def test_interaction_color_is_never_a_many_label_column_nor_given_to_an_additive_model():
    audit = make_audit(make_orders_frame())
    assert audit.ask("dependence", feature="placed").interaction_feature == "noise"
    assert audit.with_settings(model="linear").ask("dependence", feature="placed").interaction_feature is None


@pytest.mark.parametrize("class_count", [2, 3])
def test_row_explained_in_log_odds_has_its_out_of_fold_probability(class_count):
    audit = make_audit(make_orders_frame(class_count=class_count), model="boosting")
    waterfall = audit.explain_row(audit.dataset.train.index[0], label=audit.dataset.classes[-1])
    assert waterfall.probabilities[0] == pytest.approx(audit.context.start_cv().result().predictions[0, -1])


def test_oob_page_does_not_advise_quoting_another_models_score():
    audit = make_audit(make_orders_frame(), model="linear")
    view = audit.runner.build_view(audit.runner.build_request("oob"))
    assert "quote" not in view.headline.lower() and view.action is None
