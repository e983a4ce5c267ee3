"""Comparison of an audit with new rows and with a later audit."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import diagnostics
from diagnostics.analyses.changes.shifts import ShiftKind
from diagnostics.cli.main import main
from diagnostics.data.samples import churn, scored_churn
from tests.analyses.loans import get_column_change, list_change_codes, make_loans_frame, make_three_class_frame
from tests.helpers import (
    SPECIAL_CHARACTER_STRINGS,
    get_findings_by_code,
    get_public_data_path,
    make_audit,
    make_signal_frame,
    make_special_character_frame,
)
from tests.models.user_estimators import make_forest_pipeline, make_subscribers_frame

CORRUPTIONS_BY_KIND = {
    "rescaled": ("income", lambda values: values / 12),
    "blank": ("income", lambda values: values.mask(values.index % 5 < 3)),
    "stuck": ("grade", lambda values: "poor"),
    "swapped": ("grade", lambda values: values.replace({"good": "poor", "poor": "good"})),
    "new labels": ("grade", lambda values: values.replace({"poor": "C"})),
}


@pytest.fixture(scope="module")
def audit():
    return make_audit(make_loans_frame(3000, 0), trees=30, min_samples_leaf=10)


def test_unshifted_rows_have_no_findings_and_score_matches_sklearn(audit):
    new_rows = make_loans_frame(3000, 1)
    changes, scored = diagnostics.compare(audit, new_rows), audit.score(new_rows).table
    assert (changes.answer, list_change_codes(changes)) == ("holds", [])
    probability = scored.filter(like="probability").iloc[:, -1]
    assert diagnostics.to_json(changes)["verdict"]["score"]["mean"] == pytest.approx(
        roc_auc_score(new_rows["y"], probability)
    )


@pytest.mark.parametrize(
    "new_rows", [make_loans_frame(40, 1), make_loans_frame(2000, 1).drop(columns="y"), make_loans_frame(3000, 0)]
)
def test_few_unlabeled_or_seen_rows_are_inconclusive(audit, new_rows):
    assert diagnostics.compare(audit, new_rows).answer == "cannot tell"


@pytest.mark.parametrize("has_labels", [True, False])
@pytest.mark.parametrize("kind", CORRUPTIONS_BY_KIND)
def test_harmful_column_ranks_above_a_larger_harmless_shift(audit, kind, has_labels):
    new_rows, (column, corrupt) = make_loans_frame(1500, 2), CORRUPTIONS_BY_KIND[kind]
    new_rows = new_rows.assign(**{column: corrupt(new_rows[column]), "height": new_rows["height"] + 12})
    changes = diagnostics.compare(audit, new_rows if has_labels else new_rows.drop(columns="y"))
    top_change = changes.rows.columns.columns[0]
    assert (changes.answer, top_change.name, top_change.kind) == ("changed", column, kind)
    assert changes.findings[0].columns == (column,) and column in changes.message
    assert [finding.severity for finding in changes.findings if finding.columns == ("height",)] == ["note"]


def test_harmless_shift_is_a_note_with_standard_psi(audit):
    changes = diagnostics.compare(audit, make_loans_frame(3000, 3).assign(desk=["east"] * 2700 + ["west"] * 300))
    reference_fractions, current_fractions = (
        audit.dataset.train["desk"].value_counts(normalize=True).sort_index(),
        np.array([0.9, 0.1]),
    )
    assert (changes.answer, list_change_codes(changes, "note")) == ("holds", ["changed-input"])
    assert changes.rows.columns.columns[0].psi == pytest.approx(
        ((current_fractions - reference_fractions) * np.log(current_fractions / reference_fractions)).sum(), rel=0.01
    )


def test_renamed_column_is_reported_as_missing_and_added(audit):
    changes = diagnostics.compare(audit, make_loans_frame(800, 4).rename(columns={"income": "salary"}))
    assert get_column_change(changes, "income").kind == ShiftKind.MISSING_COLUMN
    assert changes.rows.added_columns == ("salary",)


def test_base_rate_change_is_distinguished_from_concept_drift(audit):
    higher_base_rate = diagnostics.compare(audit, make_loans_frame(2000, 5, intercept=1.2))
    assert set(list_change_codes(higher_base_rate)) == {"changed-base-rate"}
    reversed_effect = diagnostics.compare(audit, make_loans_frame(2000, 5, income_effect_sign=-1))
    codes = set(list_change_codes(reversed_effect))
    assert {"score-fell", "changed-relation"} <= codes and "changed-input" not in codes
    assert reversed_effect.rows.outcomes.concept_drift_column == "income"
    assert "most of all along “income”" in reversed_effect.message


def test_regression_is_scored_by_period():
    def make_dated_frame(seed, start):
        return make_signal_frame(900, seed, is_regression=True).assign(day=pd.date_range(start, periods=900))

    new_rows = make_dated_frame(1, "2020-01-01")
    new_rows.loc[600:, "y"] *= -1
    changes = diagnostics.compare(make_audit(make_dated_frame(0, "2016-01-01"), "y", time="day"), new_rows)
    period_scores = changes.rows.outcomes.period_scores.query("when == 'now'")["mean"]
    assert changes.answer == "changed" and period_scores.iloc[:4].min() > 0.5 > 0 > period_scores.iloc[4:].max()


def test_unrelated_table_raises(audit):
    with pytest.raises(diagnostics.InputError, match="none of the audited columns"):
        diagnostics.compare(audit, churn(100))


def test_scoring_new_rows_reports_harmful_column_changes(audit):
    new_rows = make_loans_frame(12, 6).drop(columns="y")
    assert not audit.score(new_rows).changes.harmful
    harmful = audit.score(new_rows.assign(income=np.nan, grade=None)).changes.harmful
    assert {change.name for change in harmful} == {"income", "grade"}


def test_test_set_disagreement_names_the_rescaled_column():
    later_rows = make_loans_frame(1200, 7)
    audit = make_audit(make_loans_frame(1500, 0), test_file=later_rows.assign(income=later_rows["income"] / 12))
    audit.open_test()
    assert "“income” looks rescaled" in get_findings_by_code(audit)["test-disagrees"].message


def test_saved_estimator_audit_requires_the_estimator_and_predicts_with_it(tmp_path):
    reference_frame, new_rows = make_subscribers_frame(1200), make_subscribers_frame(900, 1).assign(late_payment="yes")
    model = make_forest_pipeline().fit(reference_frame.drop(columns="churned"), reference_frame["churned"])
    diagnostics.save(make_audit(reference_frame, estimator=model, folds=3), tmp_path / "a.forestaudit")
    with pytest.raises(diagnostics.InputError, match="estimator"):
        diagnostics.compare(tmp_path / "a.forestaudit", new_rows)
    changes = diagnostics.compare(tmp_path / "a.forestaudit", new_rows, estimator=model)
    expected = roc_auc_score(new_rows["churned"], model.predict_proba(new_rows.drop(columns="churned"))[:, 1])
    scores = {score.metric: score.test.mean for score in changes.rows.outcomes.evaluation.scores}
    assert changes.findings[0].columns == ("late_payment",) and scores["roc_auc"] == pytest.approx(expected)
    uppercased = make_subscribers_frame(900, 1).assign(contract=lambda rows: rows["contract"].str.upper())
    assert (
        "“contract” has values that the model has never seen"
        in diagnostics.compare(tmp_path / "a.forestaudit", uppercased, estimator=model).message
    )


def test_score_column_is_compared_without_features():
    reference_frame, new_rows = (scored_churn(2500, seed).filter(regex="churn") for seed in (1, 2))
    column = reference_frame.columns.drop("churned")[0]
    audit = make_audit(reference_frame, "churned", model_scores=column)
    assert not list_change_codes(diagnostics.compare(audit, new_rows))
    assert "score-fell" in list_change_codes(
        diagnostics.compare(audit, new_rows.assign(**{column: new_rows[column].to_numpy()[::-1]}))
    )
    assert list_change_codes(diagnostics.compare(audit, new_rows.assign(**{column: np.nan}))) == ["cannot-score"]
    for scores in (new_rows[column] * 100, new_rows[column].mask(new_rows.index % 5 < 3)):
        assert list_change_codes(diagnostics.compare(audit, new_rows.assign(**{column: scores}))) == ["cannot-score"]


def test_audits_of_one_table_are_paired_and_removing_a_leak_is_not_critical():
    table = make_signal_frame(900)
    leaky = make_audit(table.assign(refund=table["y"] * 3), "y", folds=3)
    corrected = leaky.with_settings(exclude=["refund"])
    changes = diagnostics.compare(leaky, corrected)
    assert changes.audits.score.is_paired and not changes.meets_severity("critical")
    assert any(finding.code == "target-leak" and finding.message.startswith("Fixed") for finding in changes.findings)
    directions = changes.audits.importance_changes.set_index("feature")["moved"]
    assert directions[["refund", "a"]].tolist() == ["fell", "rose"]
    reverse_changes = diagnostics.compare(corrected, leaky)
    assert (reverse_changes.findings[0].code, reverse_changes.findings[0].severity) == ("target-leak", "critical")


def test_again_reuses_settings_and_threshold_rule(audit):
    first = audit.with_settings(exclude=["desk"])
    first.threshold(max_fpr=0.1)
    first.record.review = replace(first.review, title="First quarter")
    second = first.again(make_loans_frame(3000, 8))
    changes = diagnostics.compare(first, second)
    assert (second.settings.exclude, second.threshold().rule) == (("desk",), first.threshold().rule)
    assert (changes.answer, changes.audits.score.is_paired, second.review.title) == ("holds", False, "")


def test_compare_command_sets_exit_code_and_escapes_column_names(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = make_special_character_frame(1200)
    diagnostics.save(make_audit(table[:600], folds=3), "a.forestaudit")
    table[600:].to_csv("same.csv", index=False)
    table[600:].assign(**{SPECIAL_CHARACTER_STRINGS[0]: 9, SPECIAL_CHARACTER_STRINGS[3]: 4}).to_csv(
        "stuck.csv", index=False
    )
    assert main(["compare", "a.forestaudit", "same.csv", "--fail-on", "warning"]) == 0
    capsys.readouterr()
    assert (
        main(["compare", "a.forestaudit", "stuck.csv", "--fail-on", "critical", "--json", "-", "--html", "c.html"]) == 1
    )
    document = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert (document["verdict"]["answer"], document["findings"][0]["columns"]) == (
        "changed",
        [SPECIAL_CHARACTER_STRINGS[3]],
    )
    assert SPECIAL_CHARACTER_STRINGS[0] not in (tmp_path / "c.html").read_text()
    assert main(["compare", "a.forestaudit", "a.forestaudit", "--fail-on", "warning"]) == 0


def test_again_accepts_a_table_without_an_excluded_column(audit):
    later_audit = audit.with_settings(exclude=["desk"]).again(make_loans_frame(300, 8).drop(columns="desk"))
    assert later_audit.settings.exclude == ()


def test_again_keeps_the_positive_class(audit):
    assert audit.dataset.classes == audit.again(make_loans_frame(600, 8, intercept=3)).dataset.classes == ("0", "1")


@pytest.mark.parametrize(
    "rewrite", [lambda income: income, lambda income: income.round(), lambda income: income + 0.01]
)
def test_seen_rows_are_excluded_from_scoring_and_shift_detection(rewrite):
    old_rows, new_rows = (
        make_loans_frame(rows, seed).assign(weight=make_signal_frame(rows, seed)["a"])
        for rows, seed in ((900, 0), (300, 9))
    )
    combined = pd.concat([old_rows, new_rows.assign(grade="poor")], ignore_index=True)
    changes = diagnostics.compare(make_audit(old_rows, "y"), combined.assign(income=rewrite(combined["income"])))
    assert (changes.rows.seen_row_count, changes.rows.outcomes.evaluation.row_count) == (900, 300)
    primary_change = changes.rows.columns.primary_change
    assert (primary_change.name, primary_change.kind) == ("grade", ShiftKind.CONSTANT_COLUMN)


def test_matched_rows_with_new_targets_are_predicted_out_of_fold():
    reference_frame = make_loans_frame(2000, 0)
    audit, later_rows = make_audit(reference_frame), reference_frame.copy()
    later_rows.loc[::4, "y"] = 1 - later_rows["y"]
    scores = diagnostics.compare(audit, later_rows).rows.outcomes.evaluation
    held_out = audit.context.start_cv().result().predictions[:, 0]
    expected = roc_auc_score(later_rows["y"][audit.dataset.train_indices], held_out)
    assert (scores.row_count, scores.scores[0].test.mean) == (2000, pytest.approx(expected, abs=0.015))


def test_seen_rows_with_corrected_targets_remain_seen(audit):
    old_rows = make_loans_frame(3000, 0)
    old_rows.loc[::20, "y"] = 1 - old_rows["y"]
    rows = diagnostics.compare(audit, pd.concat([old_rows, make_loans_frame(400, 1)], ignore_index=True)).rows
    assert (rows.seen_row_count, rows.outcomes.evaluation.row_count) == (3000, 400)
    assert "though 150 have another outcome now" in rows.notes[0]


def test_harmless_data_issue_appears_in_the_message(audit):
    new_rows = make_loans_frame(3000, 1).assign(desk="east")
    for rows, answer in ((new_rows, "holds"), (new_rows.drop(columns="y"), "cannot tell")):
        changes = diagnostics.compare(audit, rows)
        assert changes.answer == answer and "But check the file: “desk” is constant" in changes.message


def test_probability_bins_are_labeled_as_percentages():
    bin_labels = diagnostics.compare(
        make_audit(make_loans_frame(900, 0), trees=30), make_loans_frame(300, 1)
    ).rows.prediction_drift.shares["cell"]
    assert list(bin_labels[:2]) == ["up to 3.3%", "3.3% to 6.7%"]


def test_swapped_pair_of_three_classes_is_reported():
    new_rows = make_three_class_frame(1)
    changes = diagnostics.compare(
        make_audit(make_three_class_frame(0)), new_rows.assign(y=new_rows["y"].replace({"low": "top", "top": "low"}))
    )
    assert changes.findings[0].code == "changed-outcomes" and "“low” and “top” for each other" in changes.message


@pytest.mark.parametrize("pair", [("q5", "q6"), ("q5", "q7")])
def test_similar_rare_classes_are_not_included_in_a_swapped_pair(pair):
    wine = (
        pd.read_csv(get_public_data_path("winequality_white.csv"), sep=";").drop_duplicates().query("4 <= quality <= 8")
    )
    wine = wine.assign(quality="q" + wine["quality"].astype(str)).sample(3000, random_state=0)
    new_rows = wine[1500:].replace({"quality": dict(zip(pair, pair[::-1], strict=True))})
    repair = diagnostics.compare(make_audit(wine[:1500]), new_rows).rows.outcomes.target_repair
    assert f"takes “{pair[0]}” and “{pair[1]}” for each other" in repair.description


def test_large_insignificant_score_drop_is_reported():
    credit = pd.read_csv(get_public_data_path("german_credit.csv"))
    changes = diagnostics.compare(
        make_audit(credit[:600], "class", trees=60), credit[600:].drop(columns="checking_status")
    )
    assert "worse, though chance could explain that." in changes.message


def test_stable_score_with_target_leak_has_a_caveat():
    reference_frame, new_rows = (
        make_loans_frame(1500, seed).assign(refund=lambda frame: frame["y"]) for seed in (0, 1)
    )
    changes = diagnostics.compare(make_audit(reference_frame, "y", folds=3), new_rows)
    assert changes.answer == "holds" and "do not quote that: the audit found a leak in “refund”" in changes.message


def test_stable_score_at_baseline_level_has_a_caveat():
    reference_frame, new_rows = (make_signal_frame(4000, seed)[["c", "d", "y"]] for seed in (0, 1))
    changes = diagnostics.compare(make_audit(reference_frame, trees=10), new_rows)
    assert changes.answer == "holds" and "never shown to beat the baseline's 0.500" in changes.message


def test_corrected_targets_of_seen_rows_are_reported(audit):
    old_rows = make_loans_frame(3000, 0)
    old_rows.loc[::20, "y"] = 1 - old_rows["y"]
    changes = diagnostics.compare(audit, old_rows)
    assert changes.rows.corrected_row_count == 150
    assert "150 old rows have another outcome now" in changes.message


def test_shared_identifier_note_applies_only_to_unmatched_rows():
    reference_frame = make_loans_frame(900, 0).assign(customer_id=[f"C{number}" for number in range(900)])
    audit = make_audit(reference_frame, "y")

    def has_shared_identifier_note(new_rows):
        return any("can inflate" in note for note in diagnostics.compare(audit, new_rows).rows.notes)

    updated_rows = reference_frame.assign(**make_loans_frame(900, 1)[["income", "term", "height", "y"]])
    relabeled = reference_frame.assign(y=make_loans_frame(900, 1)["y"])
    assert [has_shared_identifier_note(new_rows) for new_rows in (reference_frame, relabeled, updated_rows)] == [
        False,
        False,
        True,
    ]


def test_again_maps_no_and_yes_to_0_and_1(audit):
    new_rows = make_loans_frame(3000, 1)
    later_audit = audit.again(new_rows.assign(y=new_rows["y"].map({0: "No", 1: "Yes"})))
    assert (later_audit.dataset.classes, diagnostics.compare(audit, later_audit).answer) == (("No", "Yes"), "holds")
    with pytest.raises(diagnostics.InputError, match="no class “yes”"):
        make_audit(new_rows.assign(y=new_rows["y"] + 1), positive="yes")


def test_compare_maps_no_and_yes_to_0_and_1_and_rejects_other_labels(audit):
    new_rows = make_loans_frame(600, 1)
    respelled = diagnostics.compare(audit, new_rows.assign(y=new_rows["y"].map({0: "No", 1: "Yes"})))
    assert respelled.message == diagnostics.compare(audit, new_rows).message
    with pytest.raises(diagnostics.InputError, match=r"“y” holds numbers in the first table.*“paid”"):
        diagnostics.compare(audit, new_rows.assign(y=new_rows["y"].map({0: "paid", 1: "lost"})))


@pytest.mark.parametrize(
    ("recode", "expected_phrase"),
    [(lambda y: 0 * y, "in all 600"), (lambda y: 2 * y, "does not know"), (lambda y: 1 - y, "backwards")],
)
def test_recoded_target_is_not_attributed_to_a_feature(audit, recode, expected_phrase):
    new_rows = make_loans_frame(600, 10)
    changes = diagnostics.compare(audit, new_rows.assign(y=recode(new_rows["y"])))
    assert changes.findings[0].code == "changed-outcomes" and expected_phrase in changes.message


def test_seasonal_shift_is_not_a_data_issue_but_rescaled_target_is_reported():
    days = pd.date_range("2020-01-01", periods=1461 + 59)
    temperature = 12 - 9 * np.cos(days.day_of_year / 58) + make_signal_frame(len(days))["a"]
    table = pd.DataFrame({"day": days, "month": days.month, "year": days.year, "warmth": temperature})
    table["sun"] = np.exp(temperature / 6 + make_signal_frame(len(days))["c"] / 2)
    table["y"] = 40 * temperature + 30 * make_signal_frame(len(days))["b"]
    audit = make_audit(table[:1461])
    assert not any(change.is_data_issue for change in diagnostics.compare(audit, table[1461:]).rows.columns.columns)
    rescaled = diagnostics.compare(audit, table[1461:].assign(y=table["y"] / 1000))
    assert rescaled.rows.outcomes.target_change.is_rescaled and "“y” looks rescaled" in rescaled.message


def test_reference_flagged_rate_matches_the_threshold_analysis(audit):
    point = audit.threshold().cut
    flagged = diagnostics.compare(audit, make_loans_frame(500, 1)).rows.prediction_drift.flagged.reference.mean
    assert flagged == pytest.approx((point.tp + point.fp) / len(audit.dataset.train))


def test_audited_table_is_all_seen_rows_despite_drift_and_open_test_set():
    table = make_loans_frame(900, 0).sort_values("income").assign(day=pd.date_range("2020-01-01", periods=900))
    audit = make_audit(table, "y", time="day")
    audit.open_test()
    changes = diagnostics.compare(audit, table)
    assert (changes.answer, changes.rows.seen_row_count, changes.findings) == ("cannot tell", 900, ())


def test_column_outside_its_range_is_reported_without_a_cause(audit):
    new_rows = make_loans_frame(500, 1)
    changes = diagnostics.compare(audit, new_rows.assign(income=new_rows["income"] + 140))
    assert "“income” has left its range in 100% of rows" in changes.message and "Check its unit" in changes.message
    assert get_column_change(changes, "income").repair is None
