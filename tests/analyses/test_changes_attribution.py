"""Attribution of a change to its cause: a data issue, the target, the case mix or the calendar."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score, roc_auc_score

import diagnostics
from diagnostics.analyses.changes.out_of_range import find_out_of_range_values
from diagnostics.analyses.changes.samples import ColumnSample
from diagnostics.analyses.changes.shifts import ShiftKind, bin_column, detect_shift
from diagnostics.analyses.predictions import compute_held_out_predictions
from tests.analyses.loans import get_column_change, list_change_codes, make_loans_frame, make_three_class_frame
from tests.helpers import get_public_data_path, make_audit, make_signal_frame


@pytest.fixture(scope="module")
def audit():
    return make_audit(make_loans_frame(3000, 0), trees=30, min_samples_leaf=10)


def make_prices_frame(row_count, seed):
    frame = make_signal_frame(row_count, seed, is_regression=True)
    return frame.assign(y=100 + 10 * frame["y"])


@pytest.fixture(scope="module")
def price_audit():
    return make_audit(make_prices_frame(1500, 0), min_samples_leaf=5)


def audit_first_half(name, target, row_count):
    """Sample a public table, and return an audit of the first half with the second half as new rows."""
    table = pd.read_csv(get_public_data_path(f"traps/{name}.csv.gz")).sample(row_count, random_state=0)
    return make_audit(table[: row_count // 2], target), table[row_count // 2 :]


@pytest.fixture(scope="module")
def diamond_audit_and_rows():
    return audit_first_half("diamonds", "price", 4000)


@pytest.mark.parametrize(("sentinel", "stride"), [(9999, 10), (-999, 100), (0, 5), (None, 4)])
def test_sentinel_or_second_unit_in_some_rows_is_out_of_range(audit, sentinel, stride):
    new_rows = make_loans_frame(1500, 1)
    corrupted = new_rows["income"].mask(
        new_rows.index % stride == 0, new_rows["income"] + 100 if sentinel is None else sentinel
    )
    changes = diagnostics.compare(audit, new_rows.assign(income=corrupted))
    percentage, example = re.search(
        r"“income” is outside its range .* in (.*)% of rows, such as (\S+)\.", changes.message
    ).groups()
    assert float(percentage) == pytest.approx(100 / stride, abs=0.2) and sentinel in (None, float(example))
    assert "changed-relation" not in list_change_codes(changes) and "harder" not in changes.message


def test_small_shift_beyond_the_range_is_not_out_of_range():
    months = pd.Series(np.random.default_rng(0).integers(1, 90, 2000).clip(max=72))
    assert not find_out_of_range_values(ColumnSample(months), ColumnSample(months + 3)).any()


def test_sentinel_in_target_is_not_concept_drift(price_audit):
    new_rows = make_prices_frame(1500, 1)
    changes = diagnostics.compare(price_audit, new_rows.assign(y=new_rows["y"].mask(new_rows.index % 100 == 0, -999)))
    assert "“y” is outside its range" in changes.message and "changed-relation" not in list_change_codes(changes)


def test_subpopulation_is_distinguished_from_constant_column():
    audit, new_rows = audit_first_half("california", "median_house_value", 4000)
    narrowed = diagnostics.compare(audit, new_rows.query("ocean_proximity == 'INLAND'"))
    assert get_column_change(narrowed, "ocean_proximity").kind == ShiftKind.SUBPOPULATION
    assert "“ocean_proximity” has narrowed to “INLAND”" in narrowed.message and not narrowed.meets_severity("critical")
    assert "is constant at “INLAND”" in diagnostics.compare(audit, new_rows.assign(ocean_proximity="INLAND")).message


def test_rarer_minority_value_is_a_shift_not_a_constant_column():
    reference, current = (
        ColumnSample(pd.Series(np.arange(5000) < rare_count, dtype=float)) for rare_count in (425, 45)
    )
    assert detect_shift(reference, current, None, 0.01).kind == "shifted"


def test_equal_rows_with_different_identifiers_are_not_seen_rows():
    table = pd.read_csv(get_public_data_path("titanic3.csv")).dropna(subset="survived").sample(frac=1, random_state=0)
    table = table[["name", "pclass", "sex", "age", "sibsp", "parch", "fare", "survived"]].drop_duplicates("name")
    assert diagnostics.compare(make_audit(table[:780]), table[780:]).rows.seen_row_count == 0


def test_renamed_target_is_reported(audit):
    message = diagnostics.compare(audit, make_loans_frame(500, 1).rename(columns={"y": "lost"})).message
    assert "there is no “y” to score (new in the file: “lost”)" in message


def test_zero_imputation_is_detected():
    reference_frame, new_rows = (
        make_loans_frame(2000, seed).assign(income=lambda rows: rows["income"].mask(rows.index % 5 == 0))
        for seed in (0, 1)
    )
    changes = diagnostics.compare(make_audit(reference_frame), new_rows.fillna({"income": 0}))
    assert get_column_change(changes, "income").kind == ShiftKind.IMPUTED_VALUES
    assert changes.answer == "changed" and "“income” has “0” in place of its missing values" in changes.message


def test_missing_column_description_mentions_the_added_column(audit):
    changes = diagnostics.compare(audit, make_loans_frame(800, 4).rename(columns={"income": "salary"}))
    assert get_column_change(changes, "income").kind == ShiftKind.MISSING_COLUMN
    assert changes.rows.added_columns == ("salary",)
    assert "“income” is absent, while “salary” is new" in changes.message


def test_jointly_rescaled_correlated_features_explain_the_score_drop(diamond_audit_and_rows):
    audit, new_rows = diamond_audit_and_rows
    changes = diagnostics.compare(audit, new_rows.assign(**{side: new_rows[side] / 25.4 for side in "xyz"}))
    score_finding = next(finding for finding in changes.findings if finding.code == "score-fell")
    assert (
        "changed-relation" not in list_change_codes(changes)
        and set(score_finding.columns) <= set("xyz")
        and score_finding.columns
    )


@pytest.mark.parametrize(("reference_range", "current_range"), [((2015, 2020), (2020, 2022)), ((1, 30), (30, 40))])
def test_continuing_year_or_counter_is_not_a_data_issue(reference_range, current_range):
    reference_frame, new_rows = (
        make_loans_frame(1000, seed).assign(period=np.random.default_rng(seed).integers(*value_range, 1000))
        for seed, value_range in enumerate((reference_range, current_range))
    )
    period = get_column_change(diagnostics.compare(make_audit(reference_frame, "y", folds=3), new_rows), "period")
    assert (str(period), period.is_data_issue) == ("“period” has moved on with the calendar", False)


def test_more_frequent_label_with_high_error_is_the_case_mix():
    def make_branch_frame(seed, fraction):
        frame, rng = make_prices_frame(1500, seed), np.random.default_rng(seed + 10)
        is_abroad = rng.random(len(frame)) < fraction
        return frame.assign(
            branch=np.where(is_abroad, "abroad", "home"), y=frame["y"] + is_abroad * rng.normal(0, 40, 1500)
        )

    changes = diagnostics.compare(
        make_audit(make_branch_frame(0, 0.02), "y", min_samples_leaf=20), make_branch_frame(1, 0.25)
    )
    drop = next(finding for finding in changes.findings if finding.code == "score-fell")
    assert "Weighted to the new mix of “branch”" in drop.message


def test_narrow_population_is_case_mix_not_concept_drift(price_audit):
    changes = diagnostics.compare(price_audit, make_prices_frame(6000, 1).query("0.2 < a < 0.9"))
    assert changes.rows.outcomes.case_mix.column_name == "a" and "because" not in changes.message
    assert "changed-relation" not in list_change_codes(changes) and not changes.meets_severity("critical")


def test_case_mix_drop_matches_auc_drop_on_similar_rows():
    audit, new_rows = audit_first_half("lending_rare", "Class", 6000)
    high_rate_rows = new_rows[new_rows["int_rate"] > new_rows["int_rate"].quantile(0.7)]
    is_similar = audit.dataset.train["int_rate"].to_numpy() >= high_rate_rows["int_rate"].min()
    y, predicted = audit.context.matrix.y, audit.context.get_result(compute_held_out_predictions).y_pred[:, 0]
    auc_drop = roc_auc_score(y, predicted) - roc_auc_score(y[is_similar], predicted[is_similar])
    mix = diagnostics.compare(audit, high_rate_rows).rows.outcomes.case_mix
    assert mix.score_drop == pytest.approx(auc_drop, abs=0.04)


def test_low_fold_variance_causes_no_false_positive():
    table = diagnostics.read(get_public_data_path("traps/lending_rare.csv.gz")).frame.sample(6000, random_state=17)
    assert not list_change_codes(diagnostics.compare(make_audit(table[:3000], "Class", trees=40), table[3000:]))


def test_filtering_out_missing_values_is_not_imputation():
    audit, new_rows = audit_first_half("credit_data", "Status", 4000)
    changes = diagnostics.compare(audit, new_rows.query("Income <= 100"))
    assert ShiftKind.IMPUTED_VALUES not in [change.kind for change in changes.rows.columns.columns]


def test_filtered_population_has_no_swapped_labels(diamond_audit_and_rows):
    audit, new_rows = diamond_audit_and_rows
    for rows in (new_rows.query("carat > 1"), new_rows.query("carat < 0.5"), new_rows.query("cut != 'Ideal'")):
        assert "swapped" not in [change.kind for change in diagnostics.compare(audit, rows).rows.columns.columns]


def test_scaled_target_is_a_base_rate_change_not_concept_drift(price_audit):
    new_rows = make_prices_frame(1500, 1)
    changes = diagnostics.compare(price_audit, new_rows.assign(y=new_rows["y"] * 1.15))
    assert changes.message.startswith("It has changed. The target's mean is")
    codes = set(list_change_codes(changes))
    assert {"score-fell", "changed-base-rate"} <= codes and "changed-relation" not in codes


def test_merged_class_is_reported_as_missing():
    reference_audit = make_audit(make_three_class_frame(0), folds=3)
    inferred_positive = reference_audit.context.resolved_task_settings["positive"]
    merged = make_three_class_frame(1).replace(
        {"y": {inferred_positive: "low" if inferred_positive == "mid" else "mid"}}
    )
    changes = diagnostics.compare(reference_audit, merged)
    assert (
        changes.findings[0].code == "changed-outcomes" and f"“{inferred_positive}” no longer occurs" in changes.message
    )
    assert (
        f"only one of the two audits has “{inferred_positive}”"
        in diagnostics.compare(reference_audit, reference_audit.again(merged)).message
    )


def test_rows_with_unknown_labels_are_excluded_from_the_score():
    reference_frame, new_rows = (
        make_loans_frame(1500, seed).assign(y=lambda rows: rows["y"].map({0: "paid", 1: "lost"})) for seed in (0, 1)
    )
    new_rows.loc[::10, "y"] = "pending"
    changes = diagnostics.compare(make_audit(reference_frame), new_rows)
    assert (list_change_codes(changes), changes.rows.outcomes.evaluation.row_count) == (["changed-outcomes"], 1350)
    assert not changes.meets_severity("critical")


def test_base_rate_message_reports_the_labeled_fraction(audit):
    new_rows = make_loans_frame(2000, 1)
    is_known = (new_rows["y"] == 1) | (new_rows.index % 4 == 0)
    changes = diagnostics.compare(audit, new_rows.assign(y=new_rows["y"].where(is_known)))
    assert f"Among the {is_known.mean():.0%} of rows that have an outcome" in changes.message


def test_too_few_new_rows_asks_for_more(audit):
    assert diagnostics.compare(audit, make_loans_frame(5, 1)).message.endswith("Compare with more rows.")


def test_table_with_one_shared_column_raises(audit):
    with pytest.raises(diagnostics.InputError, match="only 1 of the audited columns"):
        diagnostics.compare(audit, make_signal_frame(300).assign(height=170))


def test_single_new_label_names_its_bin():
    reference, current = (pd.Series(list(labels), dtype="category") for labels in ("aabb", "abcc"))
    assert list(bin_column(ColumnSample(reference), ColumnSample(current)).to_frame()["cell"]) == ["a", "b", "c"]


def make_dated_frame(row_count, seed, start):
    return make_prices_frame(row_count, seed).assign(day=pd.date_range(start, periods=row_count))


@pytest.fixture(scope="module")
def time_split_audit():
    return make_audit(make_dated_frame(1500, 0, "2010-01-01"), "y", time="day", min_samples_leaf=5)


def test_time_split_averages_scores_over_fold_sized_periods(time_split_audit):
    new_rows = make_dated_frame(800, 1, "2020-01-01")
    new_rows = new_rows.assign(a=new_rows["a"] + np.repeat([-1, 1], 400), y=new_rows["y"] + np.repeat([-15, 15], 400))
    predicted = time_split_audit.score(new_rows).table.filter(like="predict").iloc[:, 0]
    by_period = [
        r2_score(new_rows["y"][start : start + 200], predicted[start : start + 200]) for start in range(0, 800, 200)
    ]
    scores = {
        score.metric: score.test.mean
        for score in diagnostics.compare(time_split_audit, new_rows).rows.outcomes.evaluation.scores
    }
    assert scores["r2"] == pytest.approx(np.mean(by_period))
    assert scores["r2"] < r2_score(new_rows["y"], predicted) - 0.05


def test_score_drop_in_latest_period_is_reported(time_split_audit):
    new_rows = make_dated_frame(1200, 1, "2020-01-01")
    new_rows.loc[:999, "y"] = 100 + 15 * new_rows["a"] + 10 * new_rows["b"] + 6 * new_rows["c"].to_numpy()[::-1]
    new_rows.loc[1000:, "y"] = new_rows["y"].to_numpy()[:200]
    changes = diagnostics.compare(time_split_audit, new_rows)
    assert changes.answer == "changed" and "in the latest period." in changes.message


def test_audit_comparison_detects_rescaled_target(price_audit):
    new_rows = make_prices_frame(1500, 1)
    changes = diagnostics.compare(price_audit, price_audit.again(new_rows.assign(y=new_rows["y"] * 100)))
    assert changes.answer == "changed" and "“y” looks rescaled" in changes.message
    assert "Retrained on “DataFrame”, R² is" in changes.message


def test_audit_comparison_detects_inverted_target():
    reference_audit, new_rows = (
        make_audit(make_loans_frame(1500, 0, intercept=-1), folds=3),
        make_loans_frame(1500, 1, intercept=-1),
    )
    assert "changed-base-rate" in list_change_codes(
        diagnostics.compare(reference_audit, reference_audit.again(new_rows.assign(y=1 - new_rows["y"])))
    )


@pytest.fixture(scope="module")
def house_audit_and_rows():
    return audit_first_half("sacramento", "price", 900)


@pytest.mark.parametrize(("column", "stride", "factor"), [("price", 18, 0), ("price", 3, 0.001), ("sqft", 3, 0.093)])
def test_values_far_below_range_on_log_scale_are_out_of_range(house_audit_and_rows, column, stride, factor):
    audit, new_rows = house_audit_and_rows
    corrupted = new_rows[column].mask(np.arange(len(new_rows)) % stride == 0, new_rows[column] * factor)
    changes = diagnostics.compare(audit, new_rows.assign(**{column: corrupted}))
    assert f"“{column}” is outside its range" in changes.message
    assert "changed-relation" not in list_change_codes(changes)


def test_cap_that_scales_with_the_column_is_not_a_sentinel():
    capped_prices = pd.Series(np.random.default_rng(0).lognormal(12, 0.5, 3000).clip(max=400_000))
    assert not find_out_of_range_values(ColumnSample(capped_prices), ColumnSample(capped_prices * 1.25)).any()


def test_losses_distinguish_subpopulation_from_independent_constant_column():
    def make_shelf_frame(seed):
        frame, is_high = make_prices_frame(1000, seed), np.random.default_rng(seed + 10).random(1000) < 0.5
        return frame.assign(shelf=np.where(is_high, "high", "low"), y=frame["y"] + 30 * is_high)

    audit, new_rows = make_audit(make_shelf_frame(0), "y"), make_shelf_frame(1)
    filtered = diagnostics.compare(audit, new_rows.query("shelf == 'high'"))
    assert get_column_change(filtered, "shelf").kind == ShiftKind.SUBPOPULATION
    assert "“shelf” has narrowed to “high”" in filtered.message and not filtered.meets_severity("critical")
    overwritten = diagnostics.compare(audit, new_rows.assign(shelf="high"))
    primary_change = overwritten.rows.columns.primary_change
    assert (primary_change.name, primary_change.kind) == ("shelf", ShiftKind.CONSTANT_COLUMN)


def test_near_perfect_model_reports_no_scientific_notation():
    table = pd.read_csv(get_public_data_path("mushrooms.csv")).sample(3000, random_state=0)
    audit, new_rows = make_audit(table[:1500], table.columns[0]), table[1500:]
    for rows in (new_rows[new_rows["bruises"] == "t"], new_rows.assign(odor="n")):
        messages = " ".join(finding.message for finding in diagnostics.compare(audit, rows).findings)
        assert messages and "e-0" not in messages
